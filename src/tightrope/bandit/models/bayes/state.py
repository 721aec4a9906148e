"""What a Bayesian model holds, and which of it is saved."""

from typing import Any, ClassVar

import numpy as np

from tightrope._jit.simd import aligned, padded
from tightrope._jit.state import Flag, Int, Ints2, Real, Reals, Reals2, Singles, Singles3, Singles4
from tightrope._persist.schema import Each, Entry, Part, Sizes, dump, expect, reals, wholes
from tightrope.bandit.models.base import Model
from tightrope.bandit.models.basis.expansion import Basis
from tightrope.bandit.models.bayes.drift import Changes
from tightrope.bandit.models.bayes.job import Job
from tightrope.bandit.models.bayes.regression import Regression
from tightrope.bandit.models.forest.predict import Forest
from tightrope.bandit.models.history import History
from tightrope.bandit.models.overall import Overall
from tightrope.bandit.models.saving import as_vectors


class _Job:
    """Saved only while there is one."""

    def dump(self, value: Job | None) -> Any:
        return value and dump(value)

    def load(self, saved: Any, current: Any, sizes: Sizes) -> Any:
        return None if saved is None else Part(Job).load(saved, None, sizes)


class BayesState(Model):
    """Arrays are by this model's outcome, then by arm."""

    joint = True
    contextual: ClassVar[bool] = True
    curved: ClassVar[bool] = False  # add kernel features and trees
    link: ClassVar[str] = "identity"  # "logistic", or "either": logistic for an outcome that is 0 or one other value

    # From the layout.
    arms: int
    labels: np.ndarray
    of_action: np.ndarray
    memory: Real
    pooled: Flag  # one arm serves every action

    basis: Basis
    history: History
    overall: Overall
    changes: Changes
    forest: Forest
    regressions: list[Regression]
    origin: Reals2  # each arm's first value; the weights predict the difference from it
    positive_value: Reals  # a logistic outcome's value besides 0; 0 for the other outcomes

    # The posterior, which moves with every observation.
    weights: Singles3
    diagonal: Singles3  # of the covariance
    root: Singles4
    gradient: Singles3  # the sum of error × basis over the rows that wait to be taken in
    n_pending: Ints2
    count: Reals2
    residual: Reals2

    next_refit: Int
    job: "Job | None"  # the refit under way
    absorbed: Int  # rows that the posterior holds
    reviewed: int  # rows when the basis was last checked
    solved: int  # rows when the posterior was last rebuilt
    chosen: int  # rows when the basis was chosen

    # Scratch.
    last_x: Reals
    phi: Singles  # the basis there
    squares: Singles
    half: Singles
    gain: Singles

    _schema: ClassVar[dict[str, Entry]] = {
        "count": reals("outcomes arms", at_least=0),
        "residual": reals("outcomes arms", at_least=0),
        "origin": reals("outcomes arms", missing=True),
        "positive_value": reals("outcomes"),
        **dict.fromkeys(("history", "basis", "overall", "changes", "forest"), Part()),
        "regressions": Each("outcomes", Part(lambda: Regression(False))),
        **dict.fromkeys(("weights", "diagonal", "gradient"), reals("outcomes arms length")),
        "root": reals("outcomes arms entries length"),
        "n_pending": wholes("outcomes arms"),
        "job": _Job(),
        **dict.fromkeys(("next_refit", "absorbed", "reviewed", "solved", "chosen"), wholes()),
    }

    def _restored(self, sizes: Sizes) -> None:
        history, inputs = self.history, len(self.labels) * self.contextual
        expect(self.count.shape == (len(self.outcomes), self.arms), "an entry for each outcome and arm")
        expect(sizes["inputs"] == inputs, f"stored rows of {inputs} columns")
        expect(history.rows - history.capacity <= self.absorbed <= history.rows, "a posterior of the stored rows")
        if job := self.job:
            expect(
                job.rows <= min(history.rows, job.first + history.capacity) and job.columns <= inputs,
                "a refit of the stored rows",
            )
        for regression in self.regressions:
            expect(regression.moments.shape[1] == len(self.basis.kinds) + 1, "moments of the basis and the outcome")
        for name in ("weights", "diagonal", "root", "gradient"):
            setattr(self, name, as_vectors(getattr(self, name), sizes["entries"], name))
        history.make_room(max(self.next_refit, history.rows + 1), inputs)
        self.make_scratch()

    def make_scratch(self) -> None:
        self.phi, self.squares, self.half, self.gain = aligned(4, padded(len(self.basis.kinds)))
        self.last_x = np.zeros(self.history.x.shape[1])
