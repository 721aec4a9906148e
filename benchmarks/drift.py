"""How quickly the defaults, with no horizon, follow a change at round 100,000.

The gain is the best mean reward after the change, less that of carrying on as before. The table gives the share
of it earned in the 2,000 rounds that end 10,000 rounds after the change.
"""

import argparse

import numpy as np
from scipy.optimize import linprog

import tightrope as tr

BEFORE, AFTER, WINDOW = 100_000, 10_000, 2_000
TEN = np.linspace(0.3, 0.7, 10)

# The chance of a reward and the mean cost of each action, before and after; the limit on the mean cost.
CHANGES = {
    "the dearest price falls tenfold": ([0.6, 0.75, 0.9], [1, 5, 25], None, [1, 5, 2.5], 3),
    "a price falls tenfold, from 30 times the limit": ([0.6, 0.75, 0.9], [0.1, 2, 30], None, [0.1, 2, 3], 1),
    "the worst of 3 becomes the best": ([0.3, 0.5, 0.6], [1, 1, 1], [0.8, 0.5, 0.6], None, 2),
    "the best of 3 becomes the worst": ([0.3, 0.5, 0.6], [1, 1, 1], [0.3, 0.5, 0.2], None, 2),
    "the best of 3 slips to second": ([0.3, 0.5, 0.6], [1, 1, 1], [0.3, 0.5, 0.4], None, 2),
    "the worst of 10 becomes the best": (TEN, np.ones(10), [0.9, *TEN[1:]], None, 2),
}


def best_mix(chance, cost, limit):
    return linprog(-np.asarray(chance), [cost], [limit], [np.ones(len(cost))], [1]).x


def recovered(chance, cost, new_chance, new_cost, limit, seed):
    random = np.random.default_rng(seed)
    new_chance, new_cost = np.array(new_chance or chance), np.array(new_cost or cost)
    bandit = tr.Bandit(range(len(cost)), constraints=[tr.Average("cost", at_most=limit)], seed=seed)
    for rounds, means, costs in ((BEFORE, chance, cost), (AFTER, new_chance, new_cost)):
        shape = rounds, len(cost)
        outcomes = {"reward": random.random(shape) < means, "cost": costs * random.lognormal(-0.08, 0.4, shape)}
        actions = bandit.replay(random.normal(size=(rounds, 3)), outcomes).actions
    as_before, best = (best_mix(*case, limit) @ new_chance for case in ((chance, cost), (new_chance, new_cost)))
    return (new_chance[actions[-WINDOW:]].mean() - as_before) / (best - as_before)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    print("| Change | Gain recovered, mean | Runs above 90% |\n|---|--:|--:|")
    for name, change in CHANGES.items():
        shares = np.array([recovered(*change, seed) for seed in seeds])
        print(f"| {name} | {shares.mean():.0%} | {(shares > 0.9).sum()} of {len(seeds)} |", flush=True)
