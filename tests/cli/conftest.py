import runpy
from pathlib import Path
from typing import NamedTuple

import pytest

from tightrope.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "simulated_routing.py"


class Exit(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in a folder of its own. Any traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return Exit(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def example(tmp_path):
    """The folder, holding routing.toml with a budget of 2 and simulated_routing.csv with 1,000 rows."""
    runpy.run_path(EXAMPLE)["main"](tmp_path, 1000)
    return tmp_path
