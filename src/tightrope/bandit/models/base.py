"""What a model must do, and the bridge from compiled rounds to one written in plain Python."""

from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tightrope._jit.state import Ints, State, step, user_step
from tightrope._persist.settings import Setting
from tightrope.bandit.round import Observation, Round


class Layout(NamedTuple):
    """The shape of a bandit's data. It only ever grows."""

    arms: int  # the actions, or 1 under a shared model
    labels: np.ndarray  # (columns,): whether each holds a label's code
    of_action: np.ndarray  # (columns,): whether each is an action feature
    memory: float
    named: int = 0  # actions that have a name


class Model(Setting, State):
    """Predicts one outcome. Subclass it and write `predict` and `learn`; each outcome gets its own copy.

    `x` holds the context's numbers as given, a code for each label and NaN for what is missing. It grows longer
    when new keys appear. Actions are numbered from 0. With action features, `x` includes them and the action is 0.
    """

    joint: ClassVar[bool] = False  # whether one copy serves several outcomes
    outcomes: Ints

    def predict(self, x: np.ndarray, actions: np.ndarray) -> tuple[ArrayLike, ArrayLike]:
        """Return the mean outcome of each of `actions`, and one standard error of that mean."""
        raise NotImplementedError(f"{type(self).__name__} needs a predict(x, actions) method")

    def learn(self, x: np.ndarray, action: int, value: float) -> None:
        """Take in one observed outcome."""
        raise NotImplementedError(f"{type(self).__name__} needs a learn(x, action, value) method")

    def resize(self, layout: Layout) -> None:
        """Called before the first round, and whenever there are more actions or columns."""

    def revise(self, number: int, outcome: int, action: int, old: float, new: float) -> None:
        """Called when a value that was learned from the decision with this number is corrected."""

    def check(self, outcome: str, values: np.ndarray) -> None:
        """Raise if the model cannot learn from these values. Only called if overridden."""

    @user_step
    def predict_round(self, round: Round) -> None:
        """Fill `round.mean` and `round.width` for the allowed actions. See also `exact_width`."""
        outcome, allowed = self.outcomes[0], np.flatnonzero(round.allowed)
        asks = (
            [(round.x[a], [a], np.zeros(1, int)) for a in allowed] if round.shared else [(round.x[0], allowed, allowed)]
        )
        for x, where, actions in asks:
            mean, width = (np.asarray(values, float) for values in self.predict(x.copy(), actions.copy()))
            if mean.shape not in ((), actions.shape) or width.shape not in ((), actions.shape):
                raise ValueError(f"{type(self).__name__}.predict must give a mean and a width for each action asked")
            if not (np.isfinite(mean + width).all() and (width >= 0).all()):
                raise ValueError(f"{type(self).__name__}.predict must give finite means and widths of at least 0")
            round.mean[outcome, where], round.width[outcome, where] = mean, width

    @step
    def exact_width(self, round: Round) -> None:
        """Make the widths of the action `round.focus` exact, if `predict_round` set `round.is_rough`."""

    @user_step
    def update_from(self, observation: Observation) -> None:
        if not np.isnan(value := observation.values[self.outcomes[0]]):
            self.learn(observation.x.copy(), observation.arm, float(value))
