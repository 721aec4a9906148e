PYTHON ?= python3
BIN = .venv/bin
# A Python that may not save its own bytecode would compile every import at each start.
INSTALL = $(BIN)/uv pip install --quiet $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode) --python $(BIN)/python

.PHONY: example test test-bounds test-litellm lint peers

example: .venv/runs
	$(BIN)/python examples/simulated_routing.py build/example
	$(BIN)/tightrope backtest build/example/routing.toml build/example/simulated_routing.csv

test: .venv/develops
	$(BIN)/pytest -q -n 2 --dist worksteal

test-bounds: .venv/develops
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -m 'not repeats' tests/bandit tests/convex

# LiteLLM's proxy holds back several of our dependencies, so it has an environment of its own.
test-litellm: .venv/litellm/ready
	$(BIN)/uv pip install --quiet --dry-run --resolution lowest-direct --reinstall --python .venv/litellm -e '.[litellm]' 'litellm[proxy]>=1.108'
	.venv/litellm/bin/pytest -q tests/litellm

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

.venv/litellm/ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/litellm
	$(BIN)/uv pip install --quiet --python .venv/litellm -e '.[litellm]' 'litellm[proxy]' pytest
	touch $@
