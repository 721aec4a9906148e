import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tightrope

CALLEE = """
from tightrope._jit.compiling import routine
from tightrope.elsewhere.constants import FACTOR

@routine
def scaled(x):
    return FACTOR * x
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
READ_ONLY = """
import os, sys
def refuse(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise PermissionError("read-only file system")
sys.addaudithook(refuse)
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
    for name, source in ("toy/callee", CALLEE), ("toy/caller", CALLER), ("elsewhere/constants", "FACTOR = 2"):
        (package / name).parent.mkdir(exist_ok=True)
        (package / f"{name}.py").write_text(source)
    (home := tmp_path / "home").touch()  # file modes do not stop root, but nobody can make a folder where a file stands
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    return package / "toy", environment | {"PYTHONPATH": str(tmp_path)}


def test_a_second_process_compiles_nothing():
    exec(LEARNERS, {})
    assert run(LEARNERS) == (300, 0)


def test_an_edit_to_anything_imported_is_compiled_and_no_other_is(toy):
    folder, environment = toy
    assert run(TOY, environment)[0] == 20
    (folder.parent / "elsewhere" / "unused.py").write_text("import numba")
    assert run(TOY, environment) == (20, 0)
    (folder.parent / "elsewhere" / "constants.py").write_text("FACTOR = 3.0")
    assert run(TOY, environment)[0] == 45


def test_a_cache_is_read_where_nothing_can_be_written_and_mended_when_damaged(toy):
    folder, environment = toy
    assert run(READ_ONLY + TOY, environment)[0] == 20
    assert not list(folder.rglob("*.nbc"))
    run(TOY, environment)
    first, second = folder.rglob("*.nbc")
    first.write_bytes(b"")
    stored = bytearray(second.read_bytes())
    stored[len(stored) // 2] ^= 1
    second.write_bytes(stored)
    result, compiled = run(TOY, environment)
    assert result == 20 and compiled >= 2
    assert run(READ_ONLY + TOY, environment) == (20, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no limit on a file's size to set")
def test_a_write_that_fails_half_way_leaves_nothing(toy):
    folder, environment = toy
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(full_disk + TOY, environment | {"PYTHONDONTWRITEBYTECODE": "1"})[0] == 20
    assert not list(folder.glob("__pycache__/*"))
