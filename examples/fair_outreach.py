"""Choose whom to contact under a budget, with and without parity by sex and by race.

The data is a Parquet file of the UCI Adult census records (Becker and Kohavi), with the columns `sex`, `race` and
`salary` among others. The outreach is simulated: a contact costs 1, and those who earn over 50K respond.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import tightrope as tr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("census", type=Path)
parser.add_argument("--budget", type=float, default=0.2, help="the share of people who can be contacted")
parser.add_argument("--tolerance", type=float, default=0.1)
parser.add_argument("--trials", type=int, default=10)
options = parser.parse_args()

people = pl.read_parquet(options.census).with_columns(responds=pl.col("salary").str.starts_with(">"))
# A parity can only be met by treating groups differently, so the model has to see them.
features = [name for name in people.columns if name not in ("salary", "responds")]
budget = tr.Budget("contacts", total=round(options.budget * len(people)), max_cost={"skip": 0, "contact": 1})


def campaign(keys: list[str], seed: int) -> list[float]:
    """The responses, the contacts, and the widest gap of a group's contact rate by sex and by race."""
    order = people.sample(fraction=1, shuffle=True, seed=seed)
    limits = [budget, *(tr.Parity("contacts", by=key, tolerance=options.tolerance) for key in keys)]
    bandit = tr.Bandit(
        ["skip", "contact"], maximize="responses", constraints=limits, features=features, horizon=len(order), seed=seed
    )
    contacts = np.tile([0, 1], (len(order), 1))
    outcomes = {"responses": contacts * order["responds"].to_numpy()[:, None], "contacts": contacts}
    contacted = bandit.replay(order, outcomes, known=["contacts"]).actions == 1
    ratios = order.with_columns(ratio=contacted / contacted.mean())
    gaps = [(ratios.group_by(key).agg(pl.mean("ratio"))["ratio"] - 1).abs().max() for key in ("sex", "race")]
    return [*bandit.status().totals.values(), *gaps]


print(f"{'Parity by':<14}{'Responses':>10}{'Cost':>8}{'Contacts':>10}{'Worst gap, sex':>16}{'race':>8}")
for keys in ([], ["sex"], ["race"], ["sex", "race"]):
    runs = np.array([campaign(keys, seed) for seed in range(options.trials)])
    (responses, contacts), (sex, race) = runs[:, :2].mean(0), runs[:, 2:].max(0)
    if not keys:
        unconstrained = responses
    label, cost = " and ".join(keys) or "nothing", 1 - responses / unconstrained
    print(f"{label:<14}{responses:>10,.0f}{cost:>8.1%}{contacts:>10,.0f}{sex:>16.1%}{race:>8.1%}")
