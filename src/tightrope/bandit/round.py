"""The arrays that pass between the ledger, the models and the policy."""

import numpy as np

from tightrope._jit.state import Flag, Flags, Int, Ints, Message, Real, Reals, Reals2
from tightrope._utils.arrays import grown


class Round(Message):
    """One decision in the making, for K actions, O outcomes and R rows.

    A row is a constraint in the one form that policies know: the sum of its cost stays at or below zero. All
    values are in the user's units. Entries of actions that are not allowed are finite and mean nothing.
    """

    t: Int  # decisions so far
    horizon: Real  # infinite if there is none
    memory: Real
    direction: Real  # 1 if the objective, outcome 0, is maximised, and -1 if it is minimised

    # The request.
    shared: Flag  # each action has its own features, and one model serves them all
    x: Reals2  # (K if shared else 1, columns): numbers as given, labels as codes, NaN if missing
    groups: Ints  # the context's group under each Parity, or -1
    known: Reals2  # (O, K): outcomes given beforehand, else NaN
    offered: Flags  # (K,): available
    allowed: Flags  # (K,): available, and not ruled out by the ledger

    # From the models.
    mean: Reals2  # (O, K)
    width: Reals2  # (O, K): one standard error of the mean
    focus: Int  # the action that a model is asked to sharpen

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

    def resize(self, actions: int, outcomes: int, rows: int, columns: int, parities: int) -> None:
        """Make every array anew, keeping only the prices."""
        self.x = np.full((actions if self.shared else 1, columns), np.nan)
        self.groups = np.full(parities, -1)
        self.known = np.full((outcomes, actions), np.nan)
        self.offered, self.allowed = np.ones((2, actions), bool)
        self.mean, self.width = np.zeros((2, outcomes, actions))
        self.reward, self.probabilities = np.zeros((2, actions))
        self.cost = np.zeros((rows, actions))
        self.unit, self.incurred, self.arrears, self.ceiling = np.zeros((4, rows))
        self.price = grown(self.price, rows)


class Observation(Message):
    """Outcomes of one past decision, for the models."""

    t: Int  # decisions so far
    number: Int  # the decision's, or -1 for a row of a log
    x: Reals
    action: Int
    arm: Int  # the action, or 0 under a shared model
    values: Reals  # (O,): NaN where not observed


class Feedback(Message):
    """A decision whose outcomes are all in, for a policy that keeps its own estimates."""

    at: Int  # its place in the records
    action: Int
    probability: Real
    reward: Real
    cost: Reals  # (R,)
