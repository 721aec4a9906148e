"""Optimistic³ as published: optimistic estimates, a mirror step for every context, and an optimistic dual step."""

import copy
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Flag, Int, Real, Reals, Reals2, python_step, step
from tightrope._persist.schema import Part, Sizes, expect, flags, reals, wholes
from tightrope._utils.arrays import grown
from tightrope._utils.validation import number, whole
from tightrope.bandit.estimates import Estimates
from tightrope.bandit.inputs.columns import as_columns
from tightrope.bandit.inputs.features import is_missing, numeric
from tightrope.bandit.policies.auto import softmax
from tightrope.bandit.policies.base import Encoder
from tightrope.bandit.policies.contexts import Contexts, ask, keep, matches
from tightrope.bandit.policies.pricing import Priced, bounded, expected
from tightrope.bandit.round import Round, lagrangian

_KEPT_AT_CAP = 0.9  # without this fading, the past's high prices would outlast an impossible limit many times over


class Optimistic3(Priced):
    """The paper's algorithm, in the user's units. It expects rewards in [0, 1] and costs in [−1, 1].

    Given every possible context, it keeps a table of log-weights, which is the paper exactly. Otherwise it averages
    over recent contexts and puts today's estimates in the place of past ones, which the theorem does not cover.
    Either way, a round asks the models about every context that it keeps.

    Args:
        alpha: α, the weight of the last policy. The theorem needs at least 2.
        contexts: Every context that can occur, as `decide_many` takes them; `[None]` if there are none.
        probabilities: The chance of each. The default is equal chances.
        width: Standard errors added to each reward and taken off each cost.
        window: How many recent contexts stand in for `contexts`.
        capped: Whether prices stop at the ledger's ceiling, where the policy also forgets its past quickly.
    """

    alpha: Real
    exact: Flag
    kept: Contexts
    last_cost: Reals  # (rows,): the expectation that the dual step took last
    cost: Reals
    log_weights: Reals2  # the exact form's table: (contexts, actions)
    played: Int
    rounds: Real  # the window's t and its sum of the queues, both fading with the bandit's memory
    queues: Reals
    stuck: Flag

    _schema: ClassVar = {
        "kept": Part(),
        **dict.fromkeys(("last_cost", "queues"), reals("rows")),
        "log_weights": reals("listed actions"),
        "played": wholes(),
        "rounds": reals(),
        "stuck": flags(),
    }

    def __init__(
        self,
        alpha: float = 2,
        contexts: Any = None,
        probabilities: ArrayLike | None = None,
        *,
        width: float = 2.0,
        window: int = 32,
        capped: bool = True,
    ) -> None:
        super().__init__(capped, alpha=alpha, width=width, window=window)
        self.alpha, self.exact = number("alpha", alpha, above=0), contexts is not None
        self.optimism = self.cost_optimism = number("width", width, at_least=0)
        self.window = whole("window", window, at_most=10_000)
        if probabilities is not None and not self.exact:
            raise ValueError("probabilities are the chances of contexts, which are not given")
        self.chances = None if probabilities is None else numeric("probabilities", probabilities, 1).copy()
        if self.chances is not None and not ((self.chances >= 0).all() and abs(self.chances.sum() - 1) < 1e-6):
            raise ValueError("probabilities must be at least 0 and sum to 1")
        self._arguments |= {"contexts": _plain(contexts), "probabilities": self.chances}

    def _restored(self, sizes: Sizes) -> None:
        expect(sizes["listed"] == sizes["kept"] * self.exact, "log-weights for each listed context")

    def start(self, encode: Encoder, estimates: Estimates) -> None:
        if not self.exact:
            self.kept = Contexts(estimates, np.ones(self.window))
            return
        x, accounts = encode(self._arguments["contexts"])
        if not len(x):
            raise ValueError("contexts is empty; for a bandit that has no contexts, give [None]")
        if self.chances is not None and len(self.chances) != len(x):
            raise ValueError(f"there are {len(self.chances)} probabilities for {len(x)} contexts")
        self.kept = Contexts(estimates, np.ones(len(x)) if self.chances is None else self.chances)
        self.kept.x, self.kept.accounts = x[:, None], accounts

    def resize(self, round: Round) -> None:
        super().resize(round)
        if self.exact and round.shared and not self.log_weights.size:
            raise ValueError("Optimistic3 needs named actions when it is given contexts")
        self.kept.resize(round, offered=self.exact)
        self.log_weights = grown(self.log_weights, len(self.kept.weights) * self.exact, len(round.allowed))
        for name in ("last_cost", "cost", "queues"):
            setattr(self, name, grown(getattr(self, name), len(round.price)))

    @step
    def choose(self, round: Round) -> None:
        kept, probe, here = self.kept, self.kept.probe, -1
        for i in range(len(self.log_weights)):
            if matches(kept, i, round):
                keep(kept, here := i, round)
        if self.exact and here < 0:
            self.refuse(round)
            return
        fading = _KEPT_AT_CAP if self.stuck else 1 - 1 / round.memory
        self.rounds = fading * self.rounds + 1
        for r, queue in enumerate(self.queue):
            self.queues[r], self.cost[r] = fading * self.queues[r] + queue, 0.0
            round.price[r] = probe.price[r] = queue if self.exact else self.queues[r] / self.rounds
        if not self.exact:
            keep(kept, self.played % len(kept.weights), round)
        self.played += 1

        total = 0.0
        for i in range(len(kept.weights) if self.exact else min(self.played, len(kept.weights))):
            if self.exact or len(self.queue):
                ask(kept, i, self.exact)
                if probe.failed:
                    self.refuse(round)
                    return
                lagrangian(probe, probe.probabilities)
                if self.exact:
                    _mirror_step(self, i, fading)
                _weigh(self, probe, i)
                total += kept.weights[i]
                for r in range(len(self.queue)):
                    self.cost[r] += kept.weights[i] * expected(probe, r)
        lagrangian(round, round.probabilities)
        _weigh(self, round, here)

        self.stuck = False
        for r, queue in enumerate(self.queue):
            cost = self.cost[r] / total
            self.queue[r] = bounded(self, queue + 2 * cost - self.last_cost[r], round.ceiling[r])
            self.last_cost[r] = cost
            self.stuck |= self.capped and self.queue[r] >= round.ceiling[r]

    @python_step
    def refuse(self, round: Round) -> None:
        self.kept.probe.raise_failure()
        if round.shared:
            raise ValueError("Optimistic3 takes no action_features when it is given contexts")
        raise ValueError("the context is not one of those given to Optimistic3")


@inlined
def _mirror_step(policy: Optimistic3, i: int, fading: float) -> None:
    """Equation 7 for one context, from the scores in the probe. The largest log-weight is kept at 0."""
    logs, top = policy.log_weights[i], -np.inf
    for a, score in enumerate(policy.kept.probe.probabilities):
        logs[a] = fading * logs[a] + score / policy.alpha
        top = max(top, logs[a])
    for a in range(len(logs)):
        logs[a] -= top


@inlined
def _weigh(policy: Optimistic3, round: Round, i: int) -> None:
    if policy.exact:
        for a in range(len(round.allowed)):
            round.probabilities[a] = policy.log_weights[i, a]
    softmax(round, 1.0 if policy.exact else policy.rounds / policy.alpha)


def _plain(contexts: Any) -> Any:
    """A copy that a saved file can hold: a data frame becomes lists."""
    columns = as_columns(contexts)
    if columns is None:
        return list(contexts) if getattr(contexts, "dtype", None) == np.dtype(object) else copy.deepcopy(contexts)
    return {name: [None if is_missing(value) else value for value in column] for name, column in columns.items()}
