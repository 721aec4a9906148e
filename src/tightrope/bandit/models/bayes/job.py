"""A refit under way: one task of a few milliseconds follows each observation.

Tasks are sized by counts and never by the clock, so runs can be repeated. The work depends only on what stands still
meanwhile, so a copy or a saved file needs just the count of tasks, and does those again.
"""

from collections.abc import Callable
from typing import Any, ClassVar, cast

import numpy as np

from tightrope._persist.schema import Entry, Stored, reals, wholes
from tightrope.bandit.models.history import History
from tightrope.bandit.models.work import T, Work

_TASK = 1.2e7  # multiply-adds
_MARGIN = 16  # the oldest 1 / this of a full history is not read, since new rows replace it meanwhile


class Job(Stored):
    first: int  # the oldest row that it reads
    rows: int  # of the history, at the start
    columns: int
    weights: np.ndarray  # of the posterior then, around which a logistic outcome is linearised
    tasks = 0  # done
    _work: Work[Any] | None = None

    _schema: ClassVar[dict[str, Entry]] = {
        **dict.fromkeys(("first", "rows", "columns", "tasks"), wholes()),
        "weights": reals("outcomes arms length"),
    }

    def begin(self, history: History, weights: np.ndarray, at_once: bool) -> "Job":
        self.first = max(history.rows - history.capacity + (0 if at_once else history.capacity // _MARGIN), 0)
        self.rows, self.columns, self.weights = history.rows, history.x.shape[1], weights.copy()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_work": None}

    def places(self, history: History) -> np.ndarray:
        """Those in the ring that the job may read, oldest first."""
        return np.arange(self.first, self.rows) % history.capacity

    def advance(self, start: Callable[[], Work[T]], history: History, to_end: bool) -> T | None:
        """Do the next task, and return the result if it was the last."""
        work, self._work = self._work, None  # an error ends a generator
        work, tasks = (work, 1) if work else (start(), self.tasks + 1)
        to_end |= history.rows - self.first >= history.capacity
        try:
            while tasks or to_end:
                spent, tasks = 0.0, max(tasks - 1, 0)
                while spent < _TASK:
                    spent += next(work)
        except StopIteration as end:
            return cast(T, end.value)
        self._work, self.tasks = work, self.tasks + 1
        return None
