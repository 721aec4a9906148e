"""Small simulated tables whose answers can be worked out by hand."""

import numpy as np
import polars as pl

import tightrope as tr

ACTIONS = ["small", "large"]


def routing(rounds=600, seed=0):
    """The large model costs five times as much, and is better on the hard prompts only."""
    rng = np.random.default_rng(seed)
    hard = rng.random(rounds) < 0.5
    return pl.DataFrame(
        {
            "topic": np.where(hard, "hard", "easy"),
            "quality:small": np.where(hard, 0.2, 0.8) + rng.normal(0, 0.05, rounds),
            "quality:large": 0.8 + rng.normal(0, 0.05, rounds),
            "usd:small": np.ones(rounds),
            "usd:large": np.full(rounds, 5.0),
        }
    )


def router(*constraints, rounds=600, **settings):
    constraints = constraints or [tr.Budget("usd", total=2 * rounds, max_cost=[1, 5])]
    return tr.Bandit(ACTIONS, **{"maximize": "quality", "constraints": constraints, "horizon": rounds} | settings)


def logged(table, small=0.5, seed=7):
    """What would have been logged from choosing the small model with this probability."""
    picked = np.random.default_rng(seed).random(len(table)) < small
    columns = {name: np.where(picked, table[f"{name}:small"], table[f"{name}:large"]) for name in ("quality", "usd")}
    choice = {"action": np.where(picked, *ACTIONS), "probability": np.where(picked, small, 1 - small)}
    return pl.DataFrame({"topic": table["topic"]} | choice | columns)
