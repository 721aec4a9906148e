"""How long a new process takes to show its help, and to decide with and without compiled code on disk."""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tightrope

BANDIT = """
import tightrope as tr
bandit = tr.Bandit(["small", "large"], constraints=[tr.Budget("usd", total=50)], horizon=1000)
bandit.decide({"topic": "math", "tokens": 212})
"""
OPTIMIZER = """
import tightrope as tr
optimizer = tr.Optimizer(tr.Simplex(3))
optimizer.learn(optimizer.decide())
"""


def measure(name: str, command: list, cache: str, repeats: int) -> None:
    # Python's own bytecode is cached too, as it is by default, whatever this shell says.
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    environment |= {"PYTHONPATH": cache, "XDG_CACHE_HOME": cache}
    times = []
    for _ in range(repeats):
        start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append((time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime))
    elapsed, cpu = map(min, zip(*times, strict=True))
    print(f"| {name} | {elapsed:.2f} | {cpu:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="the best is shown; a cold start is timed once")
    repeats = parser.parse_args().repeats
    print("| From starting Python to | Elapsed, s | CPU, s |\n| --- | --: | --: |")
    with tempfile.TemporaryDirectory() as cache:
        measure("`tightrope --help`", [Path(sys.executable).with_name("tightrope"), "--help"], cache, repeats)
        measure("`import numba`, for comparison", [sys.executable, "-c", "import numba"], cache, repeats)
    for name, script in (("a `Bandit`'s first decision", BANDIT), ("an `Optimizer`'s first round", OPTIMIZER)):
        with tempfile.TemporaryDirectory() as cache:
            # Compiled code is also looked for beside the source, so this runs a copy that has none.
            source = Path(tightrope.__file__).parent
            shutil.copytree(source, Path(cache, source.name), ignore=shutil.ignore_patterns("__pycache__"))
            measure(f"{name}, cold", [sys.executable, "-c", script], cache, 1)
            measure(f"{name}, warm", [sys.executable, "-c", script], cache, repeats)


if __name__ == "__main__":
    main()
