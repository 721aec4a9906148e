"""Time and peak memory of a backtest, its hindsight optimum and an off-policy estimate, on simulated rows.

Memory is sampled over this process and its workers (Linux and macOS; it needs psutil, which comes with Dask).
"""

import argparse
import threading
import time
from contextlib import suppress

import numpy as np
import polars as pl
import psutil

import tightrope as tr
from tightrope.evaluation.backtest import hindsight
from tightrope.evaluation.backtest.bandit import problem_of
from tightrope.files.rounds import read_rounds

ACTIONS, FEATURES = 5, 10


def simulate(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    columns = {f"x{place}": rng.normal(size=rows) for place in range(FEATURES)}
    for action in range(ACTIONS):
        columns[f"reward:{action}"] = 0.2 * action + 0.3 * columns[f"x{action}"] + rng.normal(size=rows)
        columns[f"usd:{action}"] = (1 + action) * rng.lognormal(0, 0.5, rows)
    return pl.DataFrame(columns)


def measure(name: str, work) -> None:
    process, peak, finished = psutil.Process(), [0], threading.Event()

    def watch() -> None:
        while not finished.wait(0.02):
            with suppress(psutil.NoSuchProcess):
                peak[0] = max(peak[0], sum(each.memory_info().rss for each in (process, *process.children())))

    threading.Thread(target=watch).start()
    start, cpu = time.perf_counter(), time.process_time()
    try:
        work()
    finally:
        finished.set()
    elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(f"{name:<26}{elapsed:7.2f} s{cpu:7.2f} s of CPU here{peak[0] / 1e6:7.0f} MB at most", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--delay", type=int, default=0)
    options = parser.parse_args()
    rows, table = options.rows, simulate(options.rows)
    bandit = tr.Bandit(range(ACTIONS), constraints=[tr.Budget("usd", total=2 * rows)], horizon=rows)
    tr.backtest(bandit, table[:2000], trials=1)  # compile
    measure(
        f"backtest, {options.trials} trials",
        lambda: tr.backtest(bandit, table, trials=options.trials, jobs=options.jobs, delay=options.delay),
    )
    measure("hindsight optimum", lambda: hindsight.optimum(problem_of(bandit, read_rounds(table, bandit))))

    actions = pl.Series("action", np.random.default_rng(1).integers(ACTIONS, size=rows))
    outcomes = {
        name: pl.coalesce(pl.when(actions == action).then(f"{name}:{action}") for action in range(ACTIONS))
        for name in bandit.outcomes
    }
    log = table.select("^x.*$", actions, probability=1 / ACTIONS, **outcomes)
    tr.evaluate(bandit, log[:2000])
    measure("evaluate", lambda: tr.evaluate(bandit, log))


if __name__ == "__main__":
    main()
