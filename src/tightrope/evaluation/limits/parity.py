"""Parity: a group's value is its mean over the overall mean, and the level is the widest gap from 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tightrope.evaluation.limits.base import Ints, Limit, Rows
from tightrope.evaluation.report.page import Estimate
from tightrope.evaluation.trials import Floats


def limits(parity: Any, rows: Rows) -> list[Limit]:
    groups, keys = rows.groups(parity.by)
    note = (
        f"The level of {parity.name!r} is the widest gap between a group's mean and the overall mean, "
        "as a fraction of the overall mean."
    )
    limit = ParityLimit(
        *(parity.name, parity.kind, parity.outcome, parity.outcome, groups),
        high=parity.tolerance,
        exempt=keys[0] is None,
        measure="Widest gap",
        notes=[note],
        usual=[0.02, 0.05, 0.1, 0.2, 0.4, 0.8],
        sign=-1.0 if np.nansum(rows.outcomes[parity.outcome]) < 0 else 1.0,
    )
    return [limit]


@dataclass(frozen=True)
class ParityLimit(Limit):
    sign: float = 1.0  # of the overall mean

    is_linear, pools_per = False, True

    def values(self, sums: Floats, sizes: Ints) -> Floats:
        return np.asarray(sums * (sizes.sum(-1, keepdims=True) / sizes))

    def worst(self, values: Floats, like: Floats | None = None) -> Floats:
        return np.asarray(np.fmax.reduce(abs(values[..., int(self.exempt) :] - 1), axis=-1, initial=0.0))

    def interval(self, mean: Floats, low: Floats, high: Floats) -> Estimate:
        nearest, furthest = np.clip(1, low, high), np.where(1 - low > high - 1, low, high)
        return super().interval(mean, nearest, furthest)

    def rows(self) -> tuple[Any, Any, Floats]:
        own = np.diag(self.sign * self.values(np.ones(len(self.sizes)), self.sizes))[int(self.exempt) :]
        bounds = np.repeat([-1 - self.high, 1 - self.high], len(own))
        pooled = np.outer(self.sign * bounds, np.ones(len(self.sizes)))
        return sparse.csr_array(np.r_[own, -own]), sparse.csr_array(pooled), np.zeros(len(bounds))
