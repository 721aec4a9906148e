"""The CPU time of the longest single call in a default bandit's first rounds, which is a task of a refit.

Runs repeat exactly, so each call counts with the shorter of its two times. That leaves out the machine's own pauses.
"""

import argparse
import time

import numpy as np
from scaling import World
from text_speed import Work

import tightrope as tr


def numbers(features, actions, rounds):
    world = World(actions, features, rounds)
    return list(world.x), world.reward + (world.x[:, :actions] > 0), world.cost  # with steps, so that trees grow


def prompts(rounds):
    work = Work(rounds)
    return [{"prompt": prompt} for prompt in work.prompts], work.reward, work.cost


def seconds(contexts, reward, cost):
    rounds, actions = reward.shape
    bandit = tr.Bandit(range(actions), constraints=[tr.Budget("usd", 0.7 * rounds)], horizon=rounds, seed=0)
    for t, context in enumerate(contexts):
        start = time.thread_time()
        decision = bandit.decide(context)
        middle = time.thread_time()
        bandit.learn(decision, reward=reward.item(t, decision.action), usd=cost.item(t, decision.action))
        yield max(middle - start, time.thread_time() - middle)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12_800)
    rounds = parser.parse_args().rounds
    cases = {
        f"{size[0]} numbers, {size[1]} actions": numbers(*size, rounds) for size in ((20, 10), (100, 50), (384, 5))
    }
    print("| Context | Longest call, ms | Calls over 10 ms |\n|---|--:|--:|")
    for name, case in ({"A prompt, 10 actions": prompts(rounds)} | cases).items():
        times = 1e3 * np.minimum(list(seconds(*case)), list(seconds(*case)))
        print(f"| {name} | {times.max():.1f} | {(times > 10).sum()} |", flush=True)
