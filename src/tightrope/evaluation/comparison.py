"""What backtests and off-policy estimates share: a bandit's score beside those of simpler policies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope._utils.validation import whole
from tightrope.bandit.bandit import Bandit
from tightrope.evaluation.limits.base import Limit
from tightrope.evaluation.report.page import Result, plain
from tightrope.evaluation.scores import Score

ACTIONS_SHOWN = 8
_PART_ROWS, _PART_NUMBERS = 2**15, 2**20


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    rounds: int
    objective: str
    maximizes: bool
    bandit: Score
    always: dict[Any, Score]
    limits: Sequence[Limit]

    @property
    def totals(self) -> dict[str, float]:
        """The bandit's sum of each outcome."""
        return {name: total.mean for name, total in self.bandit.totals.items()}

    @property
    def kept(self) -> bool | None:
        """Whether the bandit kept every limit, or None if that is unclear."""
        return self.bandit.kept

    @property
    def goal(self) -> str:
        return f"{'Maximize' if self.maximizes else 'Minimize'} {self.objective}"

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`, and the same for the same seed."""
        data = {name: getattr(self, name) for name in ("rounds", "objective", "totals", "kept")}
        data |= {"constraints": [limit.to_dict() for limit in self.limits], "bandit": self.bandit.to_dict()}
        return dict(plain(data | {"always": {action: each.to_dict() for action, each in self.always.items()}}))

    def best_actions(self) -> list[Score]:
        """All of the single actions if they are few. Otherwise the best, with those that keep the limits first."""
        scores, sign = list(self.always.values()), 1 if self.maximizes else -1
        if len(scores) > ACTIONS_SHOWN:
            scores.sort(key=lambda each: (each.kept is False, -sign * each.totals[self.objective].mean))
        return scores[:ACTIONS_SHOWN]

    def bounds(self) -> dict[str, Score | None]:
        """The best that could have been done within the limits, where that is known."""
        return {}

    def scope(self) -> str:
        raise NotImplementedError

    def notes(self) -> list[str]:
        shown = f"The best {ACTIONS_SHOWN} of the {len(self.always):,} single actions are shown."
        return [shown] * (len(self.always) > ACTIONS_SHOWN) + [note for limit in self.limits for note in limit.notes]


def seeds(bandit: Bandit, seed: int | None, count: int) -> list[int]:
    """A seed for each trial. More trials add to the list and leave its start as it was."""
    seed = bandit.settings["seed"] if seed is None else whole("seed", seed, at_least=0, at_most=math.inf)
    return [int(word) for word in np.random.SeedSequence(seed or 0).generate_state(count)]


def parts_of(rounds: int, numbers: int) -> list[slice]:
    """Runs of rows, with this many numbers in each row, that are small enough to copy."""
    length = min(_PART_ROWS, _PART_NUMBERS // numbers + 1)
    return [slice(start, start + length) for start in range(0, rounds, length)]
