"""What a policy must do."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tightrope._jit.state import State, step, user_step
from tightrope._persist.settings import Setting
from tightrope.bandit.estimates import Estimates
from tightrope.bandit.round import Feedback, Round

Encoder = Callable[[Any], tuple[np.ndarray, np.ndarray]]  # from contexts to their rows and accounts


class Policy(Setting, State):
    """Turns a round's estimates into probabilities. Subclass it and write `choose`.

    The constraints' masks, forcing and exploration floor apply on top of any policy.
    """

    optimism = 1.0  # standard errors added to the reward
    cost_optimism = 1.0  # standard errors taken off each cost
    tapers: ClassVar[bool] = False  # optimism follows the time that is left, and shrinks while trials are under way
    screens: ClassVar[bool] = False  # it all but ignores actions whose priced score is far from the best
    hears: ClassVar[bool] = False  # `hear` is called

    def floor(self, memory: float) -> float:
        """The exploration floor, unless the user gives one."""
        return 0.0

    def start(self, encode: Encoder, estimates: Estimates) -> None:
        """Called once, for a policy that must encode contexts of its own or ask the models about them."""

    def resize(self, round: Round) -> None:
        """Called before the first round, and whenever there are more actions, rows or columns."""

    @user_step
    def choose(self, round: Round) -> None:
        """Write `round.probabilities`, and `round.price` if the policy has prices."""
        raise NotImplementedError(f"{type(self).__name__} needs a choose(round) method")

    @step
    def hear(self, feedback: Feedback) -> None:
        """Take in a decision whose outcomes are all in."""
