import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tightrope

CALLEE = """
from tightrope._jit.compiling import routine

@routine
def scaled(x):
    return 2 * x
"""
CALLER = """
from tightrope._jit.compiling import compiled
from tightrope._jit.state import Message, Real, State, step
from tightrope.toy.callee import scaled

class Reading(Message):
    value: Real

class Tally(State):
    total: Real

    @step
    def add(self, reading: Reading) -> None:
        self.total += scaled(reading.value)

@compiled
def feed(tally, reading):
    reading.value = scaled(5.0)
    tally.add(reading)
"""
TOY = """
from tightrope.toy.caller import Reading, Tally, feed
feed(tally := Tally(), Reading())
result = tally.total
"""
LEARNERS = """
import tightrope as tr
bandit = tr.Bandit(["a", "b"], constraints=[tr.Budget("usd", 500)], horizon=300, seed=0)
optimizer = tr.Optimizer(tr.Simplex(3))
for t in range(300):
    bandit.learn(bandit.decide({"size": t % 7, "kind": "xy"[t % 2]}), reward=t % 3, usd=1.0)
    optimizer.learn(optimizer.decide())
result = bandit.status().totals["usd"]
"""


def run(script, environment=None):
    """The script's `result` in a new process, and how many functions that process compiled."""
    program = (
        "from numba.core.event import install_recorder\n"
        f"with install_recorder('numba:run_pass') as passes: exec({script!r})\n"
        "print(result, len({event.data['qualname'] for _, event in passes.buffer}))"
    )
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    result, compiled = done.stdout.split()
    return float(result), int(compiled)


@pytest.fixture
def toy(tmp_path):
    """A folder with a small kernel and its callee, in a copy of the package, and an environment that imports it."""
    package = tmp_path / "tightrope"
    shutil.copytree(Path(tightrope.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (folder := package / "toy").mkdir()
    (folder / "callee.py").write_text(CALLEE)
    (folder / "caller.py").write_text(CALLER)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return folder, environment | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}


def test_a_second_process_compiles_nothing():
    exec(LEARNERS, {})
    assert run(LEARNERS) == (300, 0)


def test_editing_a_callee_gives_its_callers_fresh_cache_names(toy):
    folder, environment = toy
    result, compiled = run(TOY, environment)
    assert result == 20 and compiled > 0
    before = set(folder.rglob("*.nbi"))
    (folder / "callee.py").write_text(CALLEE.replace("2 * x", "3 * x"))
    assert run(TOY, environment)[0] == 45
    assert len(set(folder.rglob("*.nbi")) - before) == len(before) > 0


@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache folder is not set by the environment")
def test_both_learners_run_where_no_cache_folder_can_be_made(toy, tmp_path):
    # File modes do not stop root, but nobody can make a folder where a file stands.
    folder, environment = toy
    for place in {path.parent for path in folder.parent.rglob("*.py")}:
        (place / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    assert run(LEARNERS, environment | {"HOME": str(home), "XDG_CACHE_HOME": str(home)})[0] == 300
    assert not list(tmp_path.rglob("*.nb[ic]"))
