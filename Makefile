PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: example test lint peers

example: .venv/runs
	$(BIN)/python examples/simulated_routing.py build/example
	$(BIN)/tightrope backtest build/example/routing.toml build/example/simulated_routing.csv

test: .venv/develops
	$(BIN)/pytest -q -n 2

lint: .venv/develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: .venv/develops
	$(INSTALL) --group peers

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/runs: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

.venv/develops: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e '.[service,trees,cluster]' --group test --group lint
	touch $@
