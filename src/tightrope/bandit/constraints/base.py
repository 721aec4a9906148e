"""What a kind of constraint must say: as a user states it (`Constraint`), and as it runs (`Limit`)."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tightrope._jit.moments import Moments
from tightrope._jit.state import Flag, Int, Ints, Real, State, step
from tightrope._persist.schema import Part, Sizes, expect, wholes
from tightrope._persist.settings import Setting
from tightrope._utils import signals
from tightrope._utils.validation import number, unknown
from tightrope.bandit.inputs.features import is_missing, text
from tightrope.bandit.ledger.keys import LONGEST_KEY, MOST_KEYS, Keys
from tightrope.bandit.ledger.records import Records
from tightrope.bandit.round import Entry, Observation, Round
from tightrope.bandit.rows import Rows
from tightrope.bandit.status import STATES, ConstraintStatus

BY_ACTION = "action"
NEAREST = 10  # keys listed in a status


class Indicator(NamedTuple):
    """An outcome that is worked out from another: 1 where sign·(outcome − threshold) is positive, else 0."""

    outcome: str
    sign: int
    threshold: float


@dataclass(frozen=True)
class Layout:
    """The bandit as a constraint must know it."""

    slots: Mapping[Hashable, int]  # removed actions too
    active: np.ndarray
    outcomes: Sequence[Hashable]


class Constraint(Setting):
    """A limit that holds over the whole stream of decisions. A kind is a frozen dataclass."""

    name: str | None
    priority: ClassVar[int] = 1  # where constraints leave out different actions, a lower number goes first

    def start_limit(self, records: Records, memory: float) -> "Limit":
        raise NotImplementedError

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The outcomes that it reads."""
        return tuple(name for field in ("outcome", "per") if (name := getattr(self, field, None)) is not None)

    @property
    def costs(self) -> tuple[str, ...]:
        """Those that are money."""
        return ()

    @property
    def indicators(self) -> dict[Hashable, Indicator]:
        return {}

    @property
    def by_action(self) -> bool:
        return getattr(self, "by", None) == BY_ACTION

    @property
    def context_key(self) -> str | None:
        """The key of the context that it goes by."""
        return None if self.by_action else getattr(self, "by", None)

    @property
    def bounds(self) -> list[str]:
        """The names of the bounds that it has."""
        names = "total", "at_most", "at_least", "tolerance"
        return [name for name in names if getattr(self, name, None) is not None]

    @property
    def changeable(self) -> list[str]:
        """What `set_limit` takes."""
        return self.bounds

    def default_names(self) -> list[str]:
        return [self.outcomes[0], f"{self.outcomes[0]} {self.kind}"]

    def mean_range(self, horizon: int | None) -> tuple[Hashable, float | None, float | None] | None:
        """What mean it bounds, and from below and above, so that contradictions can be found."""
        return None

    def checked(self, actions: Sequence[Hashable] | None, removed: Iterable[Hashable], horizon: int | None) -> Self:
        """Itself, checked against the bandit's settings."""
        if self.by_action and actions is None:
            raise ValueError(f'{type(self).__name__} with by="action" needs named actions')
        return self

    @classmethod
    def check_together(cls, constraints: list[Any], actions: Sequence[Hashable]) -> None:
        """Raise if these constraints, all of this kind, contradict each other."""

    def applies_to(self, actions: Sequence[Hashable]) -> bool:
        return True

    def with_action(self, action: Hashable, max_cost: float | None) -> Self:
        return self

    def without_action(self, action: Hashable) -> Self:
        return self

    def changed(self, limits: dict[str, Any], actions: Sequence[Hashable]) -> Self:
        return replace(self, **limits)  # type: ignore[type-var]

    @property
    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _check_names(self, *required: str, optional: Sequence[str] = ("name",)) -> None:
        for field in (*required, *optional):
            value = getattr(self, field)
            if not (isinstance(value, str) and value) and not (value is None and field in optional):
                raise TypeError(f"{type(self).__name__}'s {field} must be a name, not {value!r}")

    def _check_bounds(self, **bounds: float) -> None:
        given = {side: getattr(self, side) for side in ("at_least", "at_most") if getattr(self, side) is not None}
        if not given:
            raise ValueError(f"{type(self).__name__} needs at_most, at_least or both")
        self._set(**{side: number(side, value, **bounds) for side, value in given.items()})
        if len(given) == 2 and given["at_least"] > given["at_most"]:
            raise ValueError(f"contradictory limits: at_least {given['at_least']} is above at_most {given['at_most']}")


class Limit(State):
    """A constraint as it runs. The engine calls its steps in the order below.

    It has account 0 and, if it goes by key, an account for each key or action. Its arrays are by account.
    """

    id: Int  # its place among the constraints, which is never used again
    first: Int  # the first decision that it counts
    by_action: Flag
    records: Records
    moments: Moments  # of each outcome
    rows: Rows
    own_rows: Ints
    price: Real  # at the latest decision, where that is not its rows'

    most_keys: ClassVar[int] = MOST_KEYS
    makes_rows_by_key: ClassVar[bool] = False
    missing_key: ClassVar[str | None] = None  # what a key of None counts as; with none, it is in no account
    _schema: ClassVar = {"first": wholes(), "keys": Part()}

    def __init__(self, constraint: Any, records: Records) -> None:
        self.constraint, self.records, self.keys = constraint, records, Keys()
        self.first, self.by_action = records.made, constraint.by_action

    @step
    def open(self, round: Round) -> None:
        """Fill in its rows, and give a reason for each action that may not be taken at all."""

    @step
    def restrict(self, round: Round) -> None:
        """Narrow the allowed actions, never to none, and spare those that exploring should."""

    @step
    def charge(self, round: Round) -> None:
        """Note the decision, which is then booked."""

    @step
    def book(self, entry: Entry) -> None:
        """Bring its accounts into line with a record."""

    @step
    def observe(self, observation: Observation) -> None:
        """Learn from outcomes."""

    def row_count(self) -> int:
        return 0

    def resize(self, layout: Layout) -> None:
        """Fit its arrays to the bandit and to its keys."""
        self.layout = layout

    def fill_rows(self, prior: np.ndarray) -> None:
        """Say what its rows read, and in `prior` what an outcome is taken to be until it is first observed."""

    def double_ring(self, length: int) -> None:
        """The records are about to double."""

    def change(self, limits: dict[str, Any], now: float) -> None:
        """These limits of its constraint have just been changed."""

    def change_key(self, key: Any, limits: dict[str, Any], now: float) -> None:
        raise NotImplementedError

    def current(self) -> Any:
        """The constraint, with what has been set for single keys."""
        return self.constraint

    def own_limits(self) -> dict[Hashable, dict[str, Any]]:
        """What has been set for single keys that `current` cannot say, as `change_key` takes it."""
        return {}

    def adjust(self, key: Any, amount: float, now: float) -> None:
        raise ValueError(
            f"only a budget can be adjusted, and {self.constraint.name!r} is of the kind {self.constraint.kind}"
        )

    def correct(self, outcome: int, action: int, old: float, new: float) -> None:
        """A value that it observed was wrong."""

    def carry_over(self, former: Any) -> None:
        """Keep what a limit like this one had learned of the outcomes, and nothing that it had spent."""

    def status(self, prices: np.ndarray, now: float, key: Any) -> ConstraintStatus:
        """`prices` are those of all the rows."""
        raise NotImplementedError

    def refusal(self, round: Round) -> str | None:
        """How it stands, for a request that was refused."""
        return None

    def charges(self) -> Any:
        """What it took off each action's reward in the latest round."""
        return 0.0

    @property
    def needs_clock(self) -> bool:
        return False

    @property
    def size(self) -> int:
        return len(self.layout.active) + 1 if self.by_action else len(self.keys.names)

    @property
    def has_keys(self) -> bool:
        """Whether each key has a limit of its own."""
        return self.constraint.by_action or bool(self.constraint.context_key and not self.makes_rows_by_key)

    def takes(self, key: Any) -> bool:
        return self.has_keys and (not self.by_action or str(key) in map(str, self.layout.slots))

    def prepare(self, now: float) -> None:
        """Called before the keys of a request are looked up. Only here may an account be closed."""

    def key_name(self, value: object) -> str | None:
        if is_missing(value):
            return self.missing_key
        if len(name := text(self.constraint.by, value)) > LONGEST_KEY:
            raise ValueError(f"a value of {self.constraint.by!r} may have at most {LONGEST_KEY} characters")
        return name

    def find(self, key: Any) -> int:
        """A key's account, or 0 if it has none."""
        if not self.by_action:
            return self.keys.index.get(self.key_name(key), 0)  # type: ignore[arg-type]
        slots = {str(action): slot for action, slot in self.layout.slots.items()} | dict(self.layout.slots)
        if not isinstance(key, Hashable) or key not in slots:
            raise unknown("action", key, self.layout.slots)
        return slots[key] + 1

    def check_room(self, names: Iterable[str | None]) -> None:
        if len(self.keys.index) + len({*names} - {None} - self.keys.index.keys()) > self.most_keys:
            limit, by = self.constraint, self.constraint.by
            raise ValueError(f"{by!r} has more than {self.most_keys:,} values, the limit for {limit.name!r}")

    def account(self, name: str | None) -> int:
        """The account of a key's name, which is opened if it is new."""
        if name is None or name in self.keys.index:
            return self.keys.index.get(name, 0)  # type: ignore[arg-type]
        if len(self.keys.index) >= self.most_keys:
            self.check_room([name])
        if not self.keys.free:
            signals.hold(self._grow)
        return self.keys.add(name)

    def opened(self, key: Any) -> int:
        return self.find(key) or self.account(self.key_name(key))

    def _grow(self) -> None:
        self.keys.resize(min(len(self.keys.names) * 3 // 2 + 4, self.most_keys + 1))
        self.resize(self.layout)

    def _restored(self, sizes: Sizes) -> None:
        expect(sizes.get("accounts", self.size) == self.size, "an account for each key")
        expect((self.records.accounts[:, self.id] < self.size).all(), "each decision in one of its accounts")

    def _key_of(self, account: int) -> Hashable:
        return list(self.layout.slots)[account - 1] if self.by_action else self.keys.names[account]

    def _keyed(self) -> np.ndarray:
        """The accounts that have a key."""
        if self.by_action:
            return np.flatnonzero(self.layout.active) + 1
        return np.fromiter(self.keys.index.values(), int, len(self.keys.index))

    def _entry(self, **fields: Any) -> ConstraintStatus:
        stated = self.constraint
        known: dict[str, Any] = {name: getattr(stated, name, None) for name in ("outcome", "by", "at_least", "at_most")}
        return ConstraintStatus(stated.name, stated.kind, **known | fields)


def tally_states(states: np.ndarray) -> tuple[dict[str, int], str]:
    """The count of keys in each state, and the worst state."""
    counts = np.bincount(states, minlength=len(STATES)).tolist()
    return dict(zip(STATES, counts, strict=True)), STATES[states.max(initial=0)]


def nearest(accounts: np.ndarray, closeness: np.ndarray) -> list[int]:
    """The accounts that are nearest to their limits, the nearest first."""
    top = np.argpartition(-closeness, NEAREST)[:NEAREST] if len(accounts) > NEAREST else np.arange(len(accounts))
    return accounts[top[np.lexsort((accounts[top], -closeness[top]))]].tolist()  # type: ignore[no-any-return]
