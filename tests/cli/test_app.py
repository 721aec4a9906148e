import subprocess
import sys

import pytest

from tests.cli.conftest import Exit
from tightrope.cli import app
from tightrope.files.specs import Spec


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8", check=True)


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "tightrope", "--help")
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "backtest" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "polars", "pydantic", "scipy", "matplotlib", "rich", "fastapi"}


@pytest.mark.parametrize("command", [command.callback.__name__ for command in app.app.registered_commands])
def test_every_command_has_help(run, command):
    assert run(command, "--help").out.startswith(f"Usage: tightrope {command}")


def test_output_is_utf8_in_any_locale(tmp_path, monkeypatch):
    (table := tmp_path / "table.csv").write_text("reward:é,reward:中\n1,2\n", "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert Spec.from_toml(python("-m", "tightrope", "init", table).stdout).actions == ["é", "中"]


def test_a_missing_file(run):
    assert run("init", "none.csv") == Exit(1, "", "Error: none.csv: No such file or directory\n")


def test_a_name_cannot_command_the_terminal(run):
    assert run("init", "\x1b[2J[red].csv").err == "Error: \\x1b[2J[red].csv: No such file or directory\n"


def test_init_prints_a_spec_or_writes_a_new_file(run, example):
    printed = run("init", "simulated_routing.csv").out
    assert Spec.from_toml(printed).actions == ["small", "medium", "large"]
    assert run("init", "simulated_routing.csv", "-o", "new.toml") == Exit(0, "", "Wrote new.toml\n")
    assert (example / "new.toml").read_text() == printed


def test_init_never_replaces_a_file(run, example):
    before = (example / "routing.toml").read_text()
    assert run("init", "simulated_routing.csv", "-o", "routing.toml").err == "Error: routing.toml: File exists\n"
    assert (example / "routing.toml").read_text() == before


def test_compiling_is_announced_once_and_loading_is_not(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import numba\n"
        "from tightrope.cli.output import compile_notice\n"
        "@numba.njit(cache=True)\n"
        "def double(x): return 2 * x\n"
        "with compile_notice(): double(1), double(1.5)\n"
    )
    assert [python(script).stderr.count("Compiling") for _ in range(2)] == [1, 0]
