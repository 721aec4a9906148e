"""`Parity`: each group's mean stays near the overall mean."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.moments import spread
from tightrope._jit.state import Reals, step
from tightrope._utils.arrays import LARGEST
from tightrope._utils.validation import number
from tightrope.bandit.constraints.base import Constraint, Layout, Limit
from tightrope.bandit.constraints.means import MeanLimit, steer
from tightrope.bandit.ledger.records import Records
from tightrope.bandit.ledger.totals import Sums
from tightrope.bandit.pacing.steering import spare_exploring
from tightrope.bandit.round import UNFAIR, Round, narrow
from tightrope.bandit.status import ConstraintStatus

_WIDENED = 0.25  # of the noise: a band much narrower is widened, or every choice would be forced
_NUDGE = 0.3  # of a unit: forcing hides the debt, but a price would choose better, so this raises it


@dataclass(frozen=True)
class Parity(Constraint):
    """Each group's mean outcome stays within `tolerance` (a fraction) of the overall mean.

    `by` is the key of the context that holds the group.
    """

    outcome: str
    by: str
    tolerance: float = 0.1
    name: str | None = None

    priority: ClassVar[int] = 2

    def __post_init__(self) -> None:
        self._check_names("outcome", "by")
        self._set(tolerance=number("tolerance", self.tolerance, at_least=0, at_most=LARGEST))

    @property
    def by_action(self) -> bool:
        return False

    def default_names(self) -> list[str]:
        return [f"{self.outcome} by {self.by}"]

    def start_limit(self, records: Records, memory: float) -> Limit:
        return ParityLimit(self, records)


class ParityLimit(MeanLimit):
    """Rows 2g and 2g + 1 keep the group of account g + 1 from going above and below."""

    leeway: Reals  # the most that a decision in each row's group may cost

    most_keys, makes_rows_by_key = 200, True

    def bounds(self) -> list[tuple[int, int, float]]:
        return [(0, sign, self.constraint.tolerance) for _ in self.keys.index for sign in (1, -1)]

    def row_count(self) -> int:
        return 2 * len(self.keys.index)

    def resize(self, layout: Layout) -> None:
        super().resize(layout)
        self.leeway = np.zeros(len(self.sign))

    def fill_rows(self, prior: np.ndarray) -> None:
        rows, own = self.rows, self.own_rows
        rows.outcome[own], rows.member_weight[own] = self.sums.outcomes[0], self.sign
        rows.account[own] = np.arange(len(own)) // 2 + 1

    def row_sum(self, i: int) -> float:
        return _excess(self.sums, i // 2 + 1, self.sign[i], self.bound[i])

    def status(self, prices: np.ndarray, now: float, key: Any) -> ConstraintStatus:
        means, tolerance = self.sums.means().tolist(), self.constraint.tolerance
        groups = {name: means[account] for name, account in self.keys.index.items() if not math.isnan(means[account])}
        level = max(abs(mean / means[0] - 1) for mean in groups.values()) if groups and means[0] else None
        return self._judged(prices, (level or 0) > tolerance + 1e-9, limit=tolerance, level=level, groups=groups)

    @step
    def open(self, round: Round) -> None:
        sums, rows, outcome = self.sums, self.rows, self.sums.outcomes[0]
        count, unit = max(sums.decisions[0], 1), spread(self.moments.variance[outcome], self.moments.mean[outcome])
        overall = sums.booked[0, 0] / count
        for i, r in enumerate(self.own_rows):
            sign, tolerance, account = self.sign[i], self.bound[i], i // 2 + 1
            share, factor = sums.decisions[account] / count, 1 + sign * math.copysign(tolerance, overall)
            rows.weight[r], rows.member_offset[r] = -sign * factor * share, -sign * factor * overall
            rows.offset[r] = -rows.weight[r] * overall
            total, band = _excess(sums, account, sign, tolerance), 2 * tolerance * abs(overall) * share * count
            debt = steer(round, r, total - self.forgiven[i], unit, count, band, share)
            round.incurred[r], self.forgiven[i] = total - self.seen[i], total - debt
            leeway = max(_WIDENED * unit * math.sqrt(min(count, round.memory) * share) - band / 2, 0.0) - debt
            self.leeway[i] = leeway if leeway < band / 2 else math.inf
            if self.leeway[i] < unit and round.accounts[self.id] == account:
                round.arrears[r] += _NUDGE * unit

    @step
    def restrict(self, round: Round) -> None:
        for i, r in enumerate(self.own_rows):
            spare_exploring(round, r, self.rows.best[r])
            # A small group is seen too seldom for its price alone to keep up.
            if round.accounts[self.id] == i // 2 + 1 and self.leeway[i] < math.inf:
                lowest, costs = math.inf, round.cost[r]
                for a in range(len(costs)):
                    lowest = min(lowest, costs[a] if round.allowed[a] else math.inf)
                for a in range(len(costs)):
                    if round.allowed[a] and costs[a] > max(lowest, self.leeway[i]):
                        round.left_out[a] = UNFAIR
                narrow(round)


@inlined
def _excess(sums: Sums, account: int, sign: float, tolerance: float) -> float:
    fair = sums.booked[0, 0] * sums.decisions[account] / max(sums.decisions[0], 1)
    return float(sign * (sums.booked[account, 0] - fair) - tolerance * abs(fair))
