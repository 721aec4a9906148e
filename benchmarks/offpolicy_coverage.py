"""How often tr.evaluate's 95% intervals hold the truth, on simulated logs whose click rates and costs are known."""

import argparse

import numpy as np
import polars as pl

import tightrope as tr
from tightrope.evaluation.comparison import seeds
from tightrope.evaluation.report.page import Report, Table

LIFT = np.array([[0.5, 1.0, 2.0], [1.5, 1.0, 0.7]])  # of the click rate, by segment and action
COST = np.array([1.0, 2.0, 4.0])
CASES = [  # click rate, rows, the logger's probabilities
    (0.2, 2_000, [1 / 3, 1 / 3, 1 / 3]),
    (0.2, 2_000, [0.9, 0.05, 0.05]),
    (0.003, 10_000, [1 / 3, 1 / 3, 1 / 3]),
    (0.003, 10_000, [0.9, 0.05, 0.05]),
]


def trial(rate: float, rows: int, logger: list[float], seed: int) -> list[bool]:
    rng = np.random.default_rng(seed)
    segments, actions = rng.integers(2, size=rows), rng.choice(3, rows, p=logger)
    clicks, chances = rate * LIFT[segments], np.array(logger)[actions]
    seen = {"click": 1.0 * (rng.random(rows) < clicks[np.arange(rows), actions]), "usd": rng.exponential(COST[actions])}
    contexts = pl.DataFrame({"segment": np.array(["a", "b"])[segments]})
    constraints = [tr.Average("usd", at_most=2.5), tr.Average("usd", per="click", at_most=10 / rate, name="cpc")]
    bandit = tr.Bandit(range(3), maximize="click", constraints=constraints, seed=seed)
    result = tr.evaluate(bandit, {**contexts.to_dict(), "action": actions, "probability": chances, **seen})

    # The same rehearsal again gives the bandit's probabilities, and with the true rates, its true value.
    policy = bandit.copy(seeds(bandit, None, 1)[0]).rehearse(contexts, actions, seen).probabilities
    click, usd = (policy * clicks).sum(), (policy @ COST).sum()
    pairs = [
        pair
        for score in (result.doubly_robust, result.self_normalised)
        for pair in (
            (score.totals["click"], click),
            (score.levels["usd"], usd / rows),
            (score.levels["cpc"], usd / click),
        )
    ]
    plain = result.self_normalised.totals["click"].mean
    weights = policy[np.arange(rows), actions] / chances
    margin = 1.96 * np.linalg.norm(weights / weights.mean() * (seen["click"] - plain / rows))
    return [estimate.low <= truth <= estimate.high for estimate, truth in pairs] + [abs(plain - click) <= margin]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    logs, rows = parser.parse_args().logs, []
    for rate, length, logger in CASES:
        covered = []
        for seed in range(logs):
            try:
                covered.append(trial(rate, length, logger, seed))
            except ValueError as error:
                if "cannot support" not in str(error):
                    raise
        rows.append([f"{rate:.1%}", length, f"{max(logger):.0%}", logs - len(covered), *100 * np.mean(covered, 0)])
    columns = ["Click rate", "Rows", "Logger's favourite", "Refused"]
    columns += [f"{method} {name}" for method in ("DR", "SN") for name in ("clicks", "cost", "cost/click")]
    print(Report(f"{logs} logs each", [Table("Intervals that hold the truth (%)", [*columns, "Plain normal"], rows)]))


if __name__ == "__main__":
    main()
