"""The messages that pass between the engine, the models, the constraints and the policy."""

import numpy as np

from tightrope._jit.arrays import copy
from tightrope._jit.compiling import inlined, routine
from tightrope._jit.state import Flag, Flags, Int, Ints, Message, Real, Reals, Reals2

REASONS = (
    None,
    "not available",
    "the budget cannot pay for it",
    "its cost is still unknown, and a trial is under way",
    "the budget would not last",
    "it has had its greatest share",
    "another action is owed its share",
    "it would take this group outside its parity",
)
UNAVAILABLE, UNAFFORDABLE, ON_TRIAL, TOO_DEAR, HAD_SHARE, OTHER_OWED, UNFAIR = range(1, 8)


class Round(Message):
    """One decision in the making, for K actions, O outcomes, C constraints and R rows.

    A row is a constraint in the one form that policies know: the sum of its cost stays at or below zero. All
    values are in the user's units. Entries of actions that are not allowed are finite and mean nothing.
    """

    t: Int  # decisions so far
    horizon: Real  # infinite if there is none
    memory: Real
    direction: Real  # 1 if the objective, outcome 0, is maximised, and -1 if it is minimised

    # The request.
    now: Real
    to_come: Int  # further requests of its batch
    plain: Flag  # it offers every action, and tells nothing of their outcomes
    shared: Flag  # each action has its own features, and one model serves them all
    x: Reals2  # (K if shared else 1, columns): numbers as given, labels as codes, NaN if missing
    accounts: Ints  # (C,): that of the request's key under each constraint, or 0
    known: Reals2  # (O, K): outcomes given beforehand, else NaN
    max_cost: Reals2  # (O, K): this request's bounds, else NaN
    offered: Flags  # (K,): available

    # From the models.
    mean: Reals2  # (O, K)
    width: Reals2  # (O, K): one standard error of the mean
    trials: Reals  # (K,): how many values stand behind the objective's mean, or NaN if its model does not say
    is_rough: Flag  # some widths are
    focus: Int  # the action whose exact width a model is asked for

    # From the constraints.
    allowed: Flags  # (K,): available, and not ruled out
    left_out: Ints  # (K,): the reason, or 0
    explore: Reals  # (K,): the share that each action gets of its even part of the exploration floor
    narrowing: Reals  # (K,): the share of each width that trials under way will leave, or -1 for pessimism
    charge: Reals  # (K,): what constraints that go by key take off the reward
    owed: Int  # the action that is furthest behind its share, or -1
    owed_by: Real

    # For the policy.
    reward: Reals  # (K,): the objective's optimistic bound, signed so that more is better
    cost: Reals2  # (R, K): each row's optimistic bound
    reward_unit: Real  # the objective's spread; positive
    unit: Reals  # (R,): the size of a typical cost; positive
    incurred: Reals  # (R,): cost booked since the last round: its charge, and what reports have corrected since
    arrears: Reals  # (R,): what each coming round must save for the row to end within its limit
    ceiling: Reals  # (R,): the highest useful price

    # From the policy.
    probabilities: Reals  # (K,)
    price: Reals  # (R,): objective given up for one unit of cost; it persists between rounds

    # The decision.
    number: Int
    action: Int

    def resize(self, actions: int, outcomes: int, rows: int, columns: int, constraints: int) -> None:
        """Make every array anew."""
        self.x = np.full((actions if self.shared else 1, columns), np.nan)
        self.accounts = np.zeros(constraints, int)
        self.known, self.max_cost = np.full((2, outcomes, actions), np.nan)
        self.offered, self.allowed = np.ones((2, actions), bool)
        self.left_out = np.zeros(actions, int)
        self.mean, self.width = np.zeros((2, outcomes, actions))
        self.trials = np.full(actions, np.nan)
        self.reward, self.probabilities, self.charge = np.zeros((3, actions))
        self.explore, self.narrowing = np.ones((2, actions))
        self.cost = np.zeros((rows, actions))
        self.incurred, self.arrears, self.ceiling, self.price = np.zeros((4, rows))
        self.unit = np.ones(rows)


class Observation(Message):
    """Outcomes of one past decision, to learn from."""

    t: Int  # decisions so far
    number: Int  # the decision's, or -1 for a row of a log
    x: Reals
    action: Int
    arm: Int  # the action, or 0 under a shared model
    values: Reals  # (O,): NaN where not observed
    predicted: Reals  # (O,): what was expected at the decision, or NaN


class Entry(Message):
    """Add (sign 1) or take back (sign -1) what a decision's record says."""

    number: Int
    outcome: Int  # -1 for the whole decision
    sign: Int
    expires: Flag  # nothing is taken back: what is still open becomes final


class Feedback(Message):
    """A decision whose outcomes are all in, for a policy that keeps its own estimates."""

    action: Int
    probability: Real
    reward: Real
    cost: Reals  # (R,)


@routine
def narrow(round: Round) -> bool:
    """Disallow the actions newly given a reason, unless none would remain. Returns whether any does."""
    reasons, allowed, remains = round.left_out, round.allowed, False
    for a in range(len(allowed)):
        if reasons[a] == 0:
            remains = True
            break
    for a in range(len(allowed)):
        if remains:
            allowed[a] = reasons[a] == 0
        elif allowed[a] and reasons[a] != UNAFFORDABLE:
            reasons[a] = 0
    return remains


@inlined
def lagrangian(round: Round, score: np.ndarray) -> None:
    """Each action's reward less its costs at the current prices."""
    reward = round.reward
    for a in range(len(score)):
        score[a] = reward[a]
    for r in range(len(round.price)):
        price, cost = round.price[r], round.cost[r]
        if price > 0:
            for a in range(len(score)):
                score[a] -= price * cost[a]


@routine
def copy_round(source: Round, target: Round) -> None:
    """Copy what a policy reads."""
    target.t, target.reward_unit, target.shared = source.t, source.reward_unit, source.shared
    target.horizon, target.memory = source.horizon, source.memory
    for mine, theirs in (
        (source.x, target.x),
        (source.known, target.known),
        (source.mean, target.mean),
        (source.width, target.width),
        (source.cost, target.cost),
    ):
        for i in range(len(mine)):
            copy(mine[i], theirs[i])
    for row, other in (
        (source.reward, target.reward),
        (source.unit, target.unit),
        (source.incurred, target.incurred),
        (source.arrears, target.arrears),
        (source.ceiling, target.ceiling),
        (source.price, target.price),
        (source.probabilities, target.probabilities),
    ):
        copy(row, other)
    copy(source.allowed, target.allowed)
    copy(source.offered, target.offered)
    copy(source.accounts, target.accounts)
