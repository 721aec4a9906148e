"""Leave out each part of the default bandit in turn, and show the share of the reward that is lost."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from problems import Problem, catalogue
from threadpoolctl import threadpool_limits

import tightrope as tr
from tightrope.bandit.models.basis import nystroem, selection
from tightrope.bandit.models.bayes import neighbours, refit, regression, renewal, schedule

WITHOUT = {
    "Kernel features": (renewal, {"add_kernel": lambda *_: None}),
    "Stretching along known slopes": (nystroem, {"_RELEVANT": 0}),
    "A finer kernel in few dimensions": (nystroem, {"_FINER": 0}),
    "Trees": (schedule, {"trees_are_due": lambda model, _: np.zeros(len(model.outcomes), bool)}),
    "Ranks of skewed numbers": (selection, {"_SKEWED": math.inf, "_HEAVY_TAILED": math.inf}),
    "Fitted priors": (regression, {"_likeliest": lambda *_: np.ones(regression.KINDS)}),
    "Sharing": (regression, {"_ALIKE": math.inf}),
    "The test for whether to share": (regression, {"_ALIKE": -math.inf}),
    "Log-odds": (refit, {"_relink": lambda *_: False}),
    "Change": (refit, {"_forget": lambda *_: None}),
    "Neighbours": (neighbours, {"_FEWEST": math.inf}),
    "Optimism that follows the time left": (tr.AutoOptimistic3, {"tapers": False}),
    "Optimism about costs": (tr.AutoOptimistic3, {"cost_optimism": 0.0}),
}


def bidding(table: pl.DataFrame, bids: np.ndarray, rate: float) -> Problem:
    won = table.select("price").to_numpy() < bids
    return Problem(table.select("pctr"), *(won * table.select(name).to_numpy() for name in ("pctr", "price")), (rate,))


def runs(data: Path, seeds: int) -> Iterator[tuple[str, list[Problem]]]:
    """Each problem, with its rows in the order of each run."""
    for name in ("nonlinear", "sales", "llm", "pendigits", "covertype", "census"):
        problem = catalogue(data)[name]()
        yield name, [problem.shuffled(seed, 6000) for seed in range(seeds)]

    table = pl.read_parquet(data / "eleven_models.parquet")
    outcomes = (table.select(f"^{name}:.*$").to_numpy().astype(float) for name in ("quality", "usd"))
    eleven = Problem(table.select("source", "prompt_chars"), *outcomes, (2.5e-4,))
    yield "11 models", [eleven.shuffled(seed, 3000) for seed in range(seeds)]

    table = pl.read_parquet(data / "auctions.parquet")
    yield "auctions in order", [bidding(table[30_000:70_000], np.array([0, 8, 16, 32, 64, 128]), 4)] * seeds
    many = bidding(table[:10_000], np.arange(0, 301, 5), 3)
    yield "61 bids", [many.shuffled(seed) for seed in range(seeds)]


def earned(problem: Problem, seed: int) -> float:
    rounds, actions = problem.reward.shape
    budget = tr.Budget("cost", problem.rates[0] * rounds)
    bandit = tr.Bandit(range(actions), constraints=[budget], horizon=rounds, seed=seed)
    chosen = bandit.replay(problem.features, {"reward": problem.reward, "cost": problem.cost}).actions
    return float(problem.worth[np.arange(rounds), chosen][chosen >= 0].sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder of the files named here and in problems.py"
    )
    parser.add_argument("--seeds", type=int, default=6)
    options = parser.parse_args()
    problems = dict(runs(options.data, options.seeds))

    def rewards() -> np.ndarray:
        return np.array([[earned(run, seed) for seed, run in enumerate(each)] for each in problems.values()])

    whole = rewards()
    print("| Left out | Reward lost, % | Most lost on | There, % |\n|---|--:|---|--:|")
    for name, (owner, changes) in WITHOUT.items():
        with patch.multiple(owner, **changes):
            loss = 100 * (whole - rewards()) / whole.mean(1, keepdims=True)
        mean, error = loss.mean(1), loss.std(1, ddof=1) / math.sqrt(options.seeds)
        worst, overall = np.argmax(mean - error), f"{mean.mean():.1f} ± {np.linalg.norm(error) / len(error):.1f}"
        print(f"| {name} | {overall} | {list(problems)[worst]} | {mean[worst]:.1f} ± {error[worst]:.1f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
