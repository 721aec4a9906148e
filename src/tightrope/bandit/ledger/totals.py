"""Counts and sums of decisions and outcomes: the bandit's in all, and a constraint's for each of its accounts."""

from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.state import Int, Ints, Reals, Reals2, State
from tightrope._persist.schema import reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.ledger.records import KNOWN, PRESUMED, Records, is_open


class Totals(State):
    """Over all periods. Cancelled decisions count nowhere."""

    requests: Int  # refused ones too
    refusals: Int
    decisions: Int
    fallbacks: Int
    chosen: Ints  # (actions,)
    sums: Reals  # (outcomes,): of the values that were reported or known
    counts: Ints
    open: Int  # decisions with an outcome still to come
    awaited: Ints  # (outcomes,)

    _schema: ClassVar = {
        **dict.fromkeys(("requests", "refusals", "decisions", "fallbacks", "open"), wholes()),
        "chosen": wholes("actions"),
        "sums": reals("outcomes"),
        **dict.fromkeys(("counts", "awaited"), wholes("outcomes")),
    }

    def resize(self, actions: int, outcomes: int) -> None:
        self.chosen = grown(self.chosen, actions)
        self.sums, self.counts, self.awaited = (grown(a, outcomes) for a in (self.sums, self.counts, self.awaited))


@inlined
def book_total(totals: Totals, outcome: int, source: int, value: float, sign: int) -> None:
    totals.awaited[outcome] += sign * is_open(source)
    if source >= KNOWN:
        totals.sums[outcome] += sign * value
        totals.counts[outcome] += sign


class Sums(State):
    """The sums of a few outcomes, called terms. Account 0 is everyone's."""

    outcomes: Ints
    decisions: Ints  # (accounts,)
    booked: Reals2  # (accounts, terms): with a prediction wherever there is no report
    observed: Reals2  # without
    n_observed: Reals2

    _schema: ClassVar = {
        "decisions": wholes("accounts"),
        **dict.fromkeys(("booked", "observed", "n_observed"), reals("accounts terms")),
    }

    def resize(self, accounts: int) -> None:
        self.decisions, shape = grown(self.decisions, accounts), (accounts, max(len(self.outcomes), 1))
        self.booked, self.observed = grown(self.booked, *shape), grown(self.observed, *shape)
        self.n_observed = grown(self.n_observed, *shape)

    def means(self, term: int = 0) -> np.ndarray:
        """Each account's observed mean, or NaN."""
        counts = self.n_observed[:, term]
        return np.asarray(self.observed[:, term] / np.where(counts > 0, counts, np.nan))


@inlined
def book_sums(sums: Sums, account: int, records: Records, at: int, outcome: int, sign: int) -> None:
    """Book one outcome of a record or, for -1, the whole decision."""
    sums.decisions[account] += sign * (outcome < 0)
    for term, each in enumerate(sums.outcomes):
        if outcome < 0 or outcome == each:
            value = sign * records.value[at, each]
            sums.booked[account, term] += value
            if records.source[at, each] >= PRESUMED:
                sums.observed[account, term] += value
                sums.n_observed[account, term] += sign
