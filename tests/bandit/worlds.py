"""Helpers that the bandit's tests share."""

import numpy as np


class Clock:
    def __init__(self, now=1.8e9):
        self.now = now

    def __call__(self):
        return self.now


def limit(bandit, index=0):
    return bandit.status().constraints[index]


def beliefs(bandit, context=None, outcome="reward", **keywords):
    """Each action's predicted outcome, asked of a copy."""
    told = bandit.copy().decide(context, explain=True, **keywords).explanation
    return {action: entry["predictions"].get(outcome) for action, entry in told.items()}


def play(bandit, rounds, outcomes, context=lambda t: None):
    """Decide and learn at once. Returns the decisions."""
    decisions = []
    for t in range(rounds):
        decisions.append(decision := bandit.decide(context(t)))
        bandit.learn(decision, outcomes(decision))
    return decisions


def taken(trace, table):
    """The chosen entry of each row of a table, and 0 where there was no decision."""
    return np.where(trace.actions >= 0, table[np.arange(len(table)), trace.actions], 0)


def tiled(rounds, means, noise=0.0, seed=0):
    return np.tile(np.array(means, float), (rounds, 1)) + noise * np.random.default_rng(seed).normal(size=(rounds, 1))
