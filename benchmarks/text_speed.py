"""Time a whole round on a 600-character prompt, beside embedding that prompt with MiniLM, on one core.

The prompts are passages of Python's language reference, which mixes prose and code. The bandit starts from nothing, so
all its refits are in its time. Needs `make peers`, and downloads the model.
"""

import argparse
import runpy
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from threadpoolctl import threadpool_limits

import tightrope as tr

LENGTH, ACTIONS, BATCH, EMBEDDED = 600, 10, 256, 200


class Work:
    """Each chapter has its own best actions, and the budget binds."""

    def __init__(self, rounds):
        rng, chapters = np.random.default_rng(0), [" ".join(text.split()) for text in topics.values()]
        chapters = [text for text in chapters if len(text) > 3 * LENGTH]
        chosen = rng.integers(len(chapters), size=rounds)
        self.prompts = [chapters[c][rng.integers(len(chapters[c]) - LENGTH) :][:LENGTH] for c in chosen]
        self.reward = rng.random((len(chapters), ACTIONS))[chosen] + rng.normal(0, 0.1, (rounds, ACTIONS))
        self.cost = np.linspace(0, 2, ACTIONS) * rng.uniform(0.8, 1.2, (rounds, ACTIONS))

    def bandit(self):
        rounds = len(self.prompts)
        budget = tr.Budget("cost", 0.7 * rounds, max_cost=self.cost.max(0).tolist())
        return tr.Bandit(range(ACTIONS), constraints=[budget], horizon=rounds, seed=0)

    def singly(self):
        bandit = self.bandit()
        for t, prompt in enumerate(self.prompts):
            decision = bandit.decide({"prompt": prompt})
            bandit.learn(decision, reward=self.reward.item(t, decision.action), cost=self.cost.item(t, decision.action))

    def in_batches(self):
        bandit = self.bandit()
        for start in range(0, len(self.prompts), BATCH):
            decisions = bandit.decide_many({"prompt": self.prompts[start : start + BATCH]})
            taken = start + np.arange(len(decisions)), decisions.actions
            bandit.learn_many(decisions, reward=self.reward[taken], cost=self.cost[taken])


def microseconds(run, count):
    start = time.process_time()
    run()
    return 1e6 * (time.process_time() - start) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, nargs="+", default=[12_800, 51_200])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    embed = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "embedding.py"))["Embedder"]()
    Work(4 * BATCH).singly(), Work(4 * BATCH).in_batches()  # load the compiled code
    print("| Rounds | Single calls, µs | Batches of 256, µs | MiniLM, µs | Ratio to single calls |")
    print("|--:|--:|--:|--:|--:|")
    for rounds in arguments.rounds:
        work = Work(rounds)
        runs = (
            (work.singly, rounds),
            (work.in_batches, rounds),
            (lambda work=work: list(map(embed, work.prompts[:EMBEDDED])), min(rounds, EMBEDDED)),
        )
        single, batch, peer = np.median([[microseconds(*run) for run in runs] for _ in range(arguments.repeats)], 0)
        print(f"| {rounds:,} | {single:.0f} | {batch:.0f} | {peer:,.0f} | {peer / single:.0f}× |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
