"""What `Trees` and `Regressor` share: a fit for each arm, redone from its latest rows as they grow."""

import math
from typing import ClassVar

import numpy as np

from tightrope._jit.compiling import inlined
from tightrope._jit.simd import aligned, padded
from tightrope._jit.state import Int, Ints, Real, Reals, Reals2, Singles, python_step, step
from tightrope._persist.schema import Each, Entry, Part, Sizes, expect, reals, wholes
from tightrope._utils.arrays import grown
from tightrope.bandit.models.base import Layout, Model
from tightrope.bandit.models.basis.expansion import Basis, expand
from tightrope.bandit.models.basis.selection import is_stale, linear_basis
from tightrope.bandit.models.history import History, remember
from tightrope.bandit.models.overall import Overall, admit, limit_unit
from tightrope.bandit.models.rare_gains import least_noise, rarity_of, widening
from tightrope.bandit.models.work import finish
from tightrope.bandit.round import Observation, Round

FEWEST = 12  # an arm with fewer rows is predicted by their mean
_GROWTH = 0.3  # an arm is refitted when this fraction of its rows is new, or too old
_ROWS, _CELLS = 8192, 2**23  # kept for one arm; numbers kept for all of them
_DIMENSIONS = 12  # a fit is taken to have at most this many free parameters, for its width
_UNTRIED = 10.0  # the width of an arm with no rows, in standard deviations of the outcome


class Fitted(Model):
    """Arrays are by arm. A subclass writes `fit`, `fitted` and `predict_round`.

    A width is the arm's error on rows that it had not yet seen, times the root of a diagonal leverage, which grows
    away from the contexts in which the arm was tried.
    """

    products: ClassVar[bool] = True  # the design has products of context and action features

    basis: Basis
    history: History
    phi: Singles
    next_review: Int
    due: Ints  # new rows until the next fit

    level: Reals  # the mean outcome, NaN if there is none
    count: Reals
    n_errors: Reals  # on rows not yet seen, faded
    squared_errors: Reals
    centre: Reals2
    precision: Reals2
    overall: Overall
    memory: Real

    layout: tuple[int, np.ndarray, np.ndarray, float]
    rows: list[np.ndarray]  # each arm's rows at its last fit: time, value, then the features
    taken: np.ndarray  # the history's length at that fit
    chosen: int  # and when the basis was chosen
    reviewed: int

    _schema: ClassVar[dict[str, Entry]] = {
        "due": wholes("arms", at_least=-(2**62)),
        "taken": wholes("arms"),
        "history": Part(),
        "basis": Part(),
        "rows": Each("arms", reals("length width", missing=True)),
        **dict.fromkeys(("n_errors", "squared_errors"), reals("arms", at_least=0)),
        "overall": Part(),
        **dict.fromkeys(("next_review", "chosen", "reviewed"), wholes()),
    }

    def _restored(self, sizes: Sizes) -> None:
        history, arms, columns = self.history, self.layout[0], len(self.layout[1])
        expect((sizes["outcomes"], sizes["arms"]) == (1, arms), "one outcome, and an entry for each arm")
        expect({rows.shape[1] - 2 for rows in self.rows} | {sizes["inputs"]} == {columns}, f"rows of {columns} columns")
        expect(not any(np.isnan(rows[:, :2]).any() for rows in self.rows), "a time and a value in each row")
        expect(max(self.reviewed, *self.taken) <= history.rows, "no fit in the future")
        history.make_room(max(self.next_review, history.rows + 1), columns)
        self._use(self.basis)
        for arm in range(arms):
            self._summarise(arm)

    def fit(self, arm: int, design: np.ndarray, values: np.ndarray) -> None:
        """Replace an arm's fit. Given no rows, drop it."""
        raise NotImplementedError

    def fitted(self, arm: int, design: np.ndarray) -> np.ndarray:
        """An arm's predictions."""
        raise NotImplementedError

    def resize(self, layout: Layout) -> None:
        arms, columns = layout.arms, len(layout.labels)
        if not len(self.due):
            self.basis, self.history, self.phi = Basis(), History(1), aligned(padded(1))
            self.rows, self.taken, self.chosen, self.reviewed = [], np.zeros(0, int), 0, 0
            self.next_review, self.overall = FEWEST, Overall(1)
        self.layout = arms, layout.labels, layout.of_action & self.products, layout.memory
        self.memory = layout.memory
        self.history.make_room(self.next_review, columns)
        self.rows = (self.rows + [np.zeros((0, 2))] * arms)[:arms]
        self.rows = [grown(rows, len(rows), 2 + columns, fill=np.nan) for rows in self.rows]
        self.due, self.taken = grown(self.due, arms, fill=1), grown(self.taken, arms)
        self.level, self.count = grown(self.level, arms, fill=np.nan), grown(self.count, arms)
        self.n_errors, self.squared_errors = grown(self.n_errors, arms), grown(self.squared_errors, arms)
        self.centre, self.precision = (grown(a, arms, len(self.basis.kinds)) for a in (self.centre, self.precision))

    def revise(self, number: int, outcome: int, action: int, old: float, new: float) -> None:
        for at in self.history.find(number) if outcome == self.outcomes[0] else ():
            self._replace(at, new)

    @step
    def update_from(self, observation: Observation) -> None:
        admit(self.overall, 0, observation.values[self.outcomes[0]], self.count[observation.arm], self.memory)
        if remember(self.history, observation, self.overall.values, observation.arm):
            self.due[observation.arm] -= 1
        if self.due[observation.arm] <= 0 or self.history.rows >= self.next_review:
            self.refit(observation)

    @python_step
    def refit(self, observation: Observation) -> None:
        self.history.make_room(self.history.rows + 1, self.history.x.shape[1])
        history = self.history
        at = self.overall.wild_in_hindsight(0, history.y[: history.rows, 0], history.arm, self.outcomes[0] == 0)
        if at >= 0:
            self._replace(at, np.nanmedian(history.y[: history.rows, 0]))
        basis, arms = self._review() if self.history.rows >= self.next_review else (self.basis, [observation.arm])
        for arm in arms:
            self._take_rows(arm)
        if basis is not self.basis:
            for arm in arms:  # so that no fit outlives its basis, even if the next one raises
                self.fit(arm, np.zeros((0, 1)), np.zeros(0))
            self._use(basis)
        self._fit_arms(arms)

    def _replace(self, at: int, value: float) -> None:
        """Put a value in place of a stored one."""
        history, arm = self.history, int(self.history.arm[at])
        rows, old, history.y[at, 0] = self.rows[arm], history.y[at, 0], value
        self.overall.recompute(0, history.y[: history.rows, 0])
        if (found := rows[:, 0] == history.rows - (history.rows - 1 - at) % history.capacity).any():
            rows[found, 1] = value
            if (value - old) ** 2 > self.squared_errors[arm] / 4:  # it made up much of the arm's error
                self.n_errors[arm] = self.squared_errors[arm] = 0
            self._fit_arms([arm])

    def _use(self, basis: Basis) -> None:
        size = len(basis.kinds)
        phi, (self.centre, self.precision) = aligned(padded(size)), np.zeros((2, len(self.rows), size))
        self.basis, self.phi = basis, phi

    def _fit_arms(self, arms: list[int]) -> None:
        for arm in arms:
            self._summarise(arm)
        for arm in arms:
            self.fit(arm, *self.training(arm))

    def training(self, arm: int) -> tuple[np.ndarray, np.ndarray]:
        """The design and values of an arm's fit; no rows if they would teach no more than their mean does."""
        rows = self.rows[arm]
        if len(rows) < FEWEST or len(self.basis.kinds) == 1 or not np.ptp(rows[:, 1]):
            rows = rows[:0]
        return self.basis.matrix(rows[:, 2:]), rows[:, 1]

    def _review(self) -> tuple[Basis, list[int]]:
        """Choose the basis anew if it is time, and find the arms that need a fit."""
        history, layout, basis = self.history, Layout(*self.layout), self.basis
        doubled = 2 * self.chosen <= history.rows <= history.capacity
        if doubled or is_stale(basis, history.x, history.places(self.reviewed), layout):
            basis, self.chosen = finish(linear_basis(history.ring, history.places(), layout, 1024)), history.rows
        self.reviewed = history.rows
        self.next_review = history.rows + int(min(history.rows, history.capacity / 4, max(layout.memory / 4, FEWEST)))
        history.make_room(self.next_review, len(layout.labels))
        return basis, [
            arm
            for arm, rows in enumerate(self.rows)
            if basis is not self.basis
            or self.due[arm] <= 0
            or history.rows - self.taken[arm] > history.capacity / 2  # before the history drops its new rows
            or (rows[:, 0] <= history.rows - layout.memory).sum() > _GROWTH * len(rows)
        ]

    def _take_rows(self, arm: int) -> None:
        """Score the present fit on the arm's new rows, then add them to its own and drop the oldest."""
        sample, rows = self.history.since(self.taken[arm]), self.rows[arm]
        time = np.arange(1 - len(sample.arm), 1) + self.history.rows
        new = np.column_stack([part[sample.arm == arm] for part in (time, sample.y, sample.x)])
        if len(new) and len(rows):
            errors = new[:, 1] - self.fitted(arm, self.basis.matrix(new[:, 2:]))
            fading = math.exp(-2 * len(new) / max(len(rows), FEWEST))
            self.n_errors[arm] = fading * self.n_errors[arm] + len(new)
            self.squared_errors[arm] = fading * self.squared_errors[arm] + errors @ errors
        most = min(_ROWS, max(_CELLS // (len(self.rows) * rows.shape[1]), 64))
        rows = np.concatenate([rows, new])[-most:]
        self.rows[arm] = rows = rows[rows[:, 0] > self.history.rows - self.layout[-1]]
        self.taken[arm], self.due[arm] = self.history.rows, max(_GROWTH * len(rows), 1)

    def _summarise(self, arm: int) -> None:
        rows = self.rows[arm]
        self.count[arm], self.level[arm] = len(rows), rows[:, 1].mean() if len(rows) else math.nan
        if len(rows):
            design = self.basis.matrix(rows[:, 2:]).astype(float)
            self.centre[arm] = design.mean(0)
            self.precision[arm] = min(_DIMENSIONS / design.shape[1], 1) / (len(rows) * design.var(0) + 4)


@inlined
def noise(model: Fitted, arm: int) -> float:
    """An arm's error variance. Until it has errors of its own, the outcome's overall variance stands in."""
    stand_in = model.overall.scale[0] / max(model.count[arm] / FEWEST, 1.0)
    return float((model.squared_errors[arm] + stand_in) / (model.n_errors[arm] + 0.5))


@inlined
def outline(model: Fitted, round: Round, action: int) -> int:
    """Set an action's width, and its mean as if there were no fit. Returns its arm. `phi` must hold its design."""
    arm, outcome = 0 if round.shared else action, model.outcomes[0]
    if outcome == 0:
        round.trials[action] = 0
        limit_unit(model.overall, 0, round)
    if model.count[arm] == 0:
        round.mean[outcome, action], round.width[outcome, action] = (
            model.overall.mean[0],
            _UNTRIED * math.sqrt(model.overall.scale[0]),
        )
        return arm
    leverage, phi, centre, precision = 1 / model.count[arm], model.phi, model.centre[arm], model.precision[arm]
    for j in range(len(centre)):
        leverage += (phi[j] - centre[j]) ** 2 * precision[j]
    error, variance, count = noise(model, arm), model.overall.scale[0], model.count[arm]
    if outcome == 0:
        rarity = rarity_of(round.direction * model.overall.third[0], variance)
        round.trials[action] = count
        leverage *= widening(count, rarity)
        error = max(error, least_noise(variance, count, rarity))
    round.mean[outcome, action], round.width[outcome, action] = model.level[arm], math.sqrt(error * leverage)
    return arm


@inlined
def look_at(model: Fitted, round: Round, action: int) -> bool:
    """Bring `phi` to an action's design, when going through all the actions in order. Returns if it is allowed."""
    if round.allowed[action] if round.shared else action == 0:
        expand(model.basis, round.x[action], model.phi)
    return bool(round.allowed[action])
