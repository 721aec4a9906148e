"""Ten million rounds of `decide` and `learn` on features that break careless linear algebra.

The contexts hold a label, the same label one-hot (which sums to a constant), a number of size 1e9 and its double, a
clock that never stops rising, and a constant. There is no horizon, so old evidence fades. The script fails unless
every number stays finite, and memory, time a round and regret stay flat. It needs psutil, which comes with Dask.
"""

import argparse
import json
import sys
import time

import numpy as np
import psutil

import tightrope as tr

KINDS, LIMIT, CHUNK = 6, 2.0, 5000
FEES = np.array([1.0, 2.0, 3.0, 4.0])
EFFECTS = np.random.default_rng(0).normal(0, 0.2, (KINDS + 1, len(FEES)))


def draw(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    kinds, sizes = rng.integers(KINDS, size=count), rng.normal(size=count)
    return kinds, 1e9 * (5 + sizes), 0.4 + 0.1 * FEES + EFFECTS[kinds] + sizes[:, None] * EFFECTS[-1]


def best_price(means: np.ndarray) -> float:
    """The price of cost at which a policy that knows the truth just keeps the limit."""
    return next(p for p in np.arange(0, 1, 0.001) if FEES[(means - p * FEES).argmax(1)].mean() <= LIMIT)


def play(bandit: tr.Bandit, rng: np.random.Generator, start: int, price: float) -> np.ndarray:
    """Over one chunk: CPU seconds, expected reward, the best policy's expected reward, and cost."""
    kinds, sizes, means = draw(rng, CHUNK)
    hot = [{f"is{k}": float(k == kind) for k in range(KINDS)} | {"kind": f"k{kind}"} for kind in range(KINDS)]
    contexts = [
        hot[kind] | {"bytes": size, "twice": 2 * size, "clock": 1.7e9 + start + t, "constant": 1e9}
        for t, (kind, size) in enumerate(zip(kinds.tolist(), sizes.tolist(), strict=True))
    ]
    rewards, fees, actions = (means + rng.normal(0, 0.2, means.shape)).tolist(), FEES.tolist(), []
    began = time.process_time()
    for context, reward in zip(contexts, rewards, strict=True):
        decision = bandit.decide(context)
        bandit.learn(decision, reward=reward[decision.action], usd=fees[decision.action])
        actions.append(decision.action)
    seconds = time.process_time() - began
    probe = bandit.decide(contexts[-1], explain=True)
    bandit.cancel(probe)
    json.dumps(probe.explanation, allow_nan=False)  # raises on a prediction, width or charge that is not finite
    best = (means - price * (FEES - LIMIT)).max(1)
    return np.array([seconds, means[np.arange(CHUNK), actions].sum(), best.sum(), FEES[actions].sum()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10_000_000)
    parser.add_argument("--model", choices=["Kernel", "Linear"], default="Kernel")
    options = parser.parse_args()
    rng, tenth = np.random.default_rng(1), max(options.rounds // 10 // CHUNK, 1) * CHUNK
    price = best_price(draw(rng, 50_000)[2])
    limit, model = tr.Average("usd", at_most=LIMIT), getattr(tr, options.model)()
    bandit = tr.Bandit(range(len(FEES)), constraints=[limit], model=model, seed=0)
    print(f"| Rounds | µs a round | Memory, MB | Regret, % | Mean cost (limit {LIMIT:g}) |\n|" + " --: |" * 5)
    rows = []
    for start in range(0, 10 * tenth, tenth):
        seconds, earned, best, cost = sum(play(bandit, rng, t, price) for t in range(start, start + tenth, CHUNK))
        rows.append([1e6 * seconds / tenth, psutil.Process().memory_info().rss / 1e6, 100 * (1 - earned / best)])
        print("| {:,} | {:.1f} | {:.0f} | {:.2f} | {:.4f} |".format(start + tenth, *rows[-1], cost / tenth), flush=True)
    early, late = np.median(rows[1:4], axis=0), np.median(rows[-3:], axis=0)
    grown = np.array(["time", "memory", "regret"])[late > early * [1.5, 1.05, 1.5]]
    if len(grown):
        sys.exit(f"not flat: {', '.join(grown)}")


if __name__ == "__main__":
    main()
