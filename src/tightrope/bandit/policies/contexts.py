"""Requests that a policy keeps, so that it can take an expectation over contexts with today's estimates."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flags2, Ints2, Reals, Reals3, State
from tightrope._persist.schema import Sizes, expect, flags, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.estimates import Estimates, make_all_exact, predict
from tightrope.bandit.round import Round


class Contexts(State):
    """Each entry is a request as a `Round` holds it. `probe` is a round of its own, in which the models answer."""

    x: Reals3
    accounts: Ints2
    known: Reals3
    offered: Flags2
    weights: Reals
    estimates: Estimates
    probe: Round

    _schema: ClassVar = {
        "x": reals("kept feature_rows columns", missing=True),
        "accounts": wholes("kept constraints"),
        "known": reals("kept outcomes actions", missing=True),
        "offered": flags("kept actions"),
    }

    def __init__(self, estimates: Estimates, weights: np.ndarray) -> None:
        self.estimates, self.weights, self.probe = estimates, weights, Round()

    def _restored(self, sizes: Sizes) -> None:
        expect(self.x.shape[:2] == (len(self.weights), len(self.probe.x)), "a row of features for each kept context")

    def resize(self, round: Round, offered: bool) -> None:
        """`offered` says whether the entries would have offered an action that is new."""
        count, (outcomes, actions) = len(self.weights), round.known.shape
        self.x = grown(self.x, count, *round.x.shape, fill=np.nan)
        self.accounts = grown(self.accounts, count, len(round.accounts))
        self.known = grown(self.known, count, outcomes, actions, fill=np.nan)
        self.offered = grown(self.offered, count, actions, fill=offered)
        self.probe.shared = round.shared
        self.probe.resize(actions, outcomes, len(round.price), round.x.shape[1], len(round.accounts))


@inlined
def matches(contexts: Contexts, i: int, round: Round) -> bool:
    for column, value in enumerate(round.x[0]):
        kept = contexts.x[i, 0, column]
        if kept != value and not (math.isnan(kept) and math.isnan(value)):
            return False
    same = not round.shared
    for c, account in enumerate(round.accounts):
        same &= contexts.accounts[i, c] == account
    return same


@routine
def keep(contexts: Contexts, i: int, round: Round) -> None:
    for row in range(len(round.x)):
        copy(round.x[row], contexts.x[i, row])
    for outcome in range(len(round.known)):
        copy(round.known[outcome], contexts.known[i, outcome])
    copy(round.accounts, contexts.accounts[i])
    copy(round.offered, contexts.offered[i])


@routine
def ask(contexts: Contexts, i: int, every_action: bool) -> None:
    """Fill the probe with today's bounds for an entry, and allow the actions that the entry offered."""
    probe = contexts.probe
    for row in range(len(probe.x)):
        copy(contexts.x[i, row], probe.x[row])
    for outcome in range(len(probe.known)):
        copy(contexts.known[i, outcome], probe.known[outcome])
    copy(contexts.accounts[i], probe.accounts)
    for a, offered in enumerate(contexts.offered[i]):
        probe.allowed[a] = offered or every_action
    predict(contexts.estimates, probe)
    make_all_exact(contexts.estimates, probe)
    copy(contexts.offered[i], probe.allowed)
