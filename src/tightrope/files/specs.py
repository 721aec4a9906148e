"""The TOML file that describes a bandit. Its keys are the arguments of `Bandit`."""

import os
import re
import tomllib
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from reprlib import repr as brief
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

import tightrope
from tightrope._utils.validation import unknown
from tightrope.files import components
from tightrope.files.formats.content import MOST_NESTING, as_utf8

_LARGEST_FILE = 1 << 22
# tomllib's memory grows with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(\.[ \t]*+([\w-]++|"([^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MOST_NESTING}}}""")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}


def _count(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value  # TOML's 1e6 is a float


def duration(text: str) -> timedelta | None:
    """The length of time that "90s", "2 hours" or "7d" stands for, or None for any other text."""
    if found := re.fullmatch(r"(\d{1,7}(?:\.\d+)?)\s*([a-z]+)", text.strip().lower()):
        word = found[2].removesuffix("s") if len(found[2]) > 2 else found[2]  # "ms" is no plural of "m"
        for unit, seconds in _SECONDS.items():
            if unit.startswith(word):
                return timedelta(seconds=float(found[1]) * seconds)
    return None


def _period(value: object) -> object:
    return (isinstance(value, str) and duration(value)) or value


def _count_or_duration(value: object) -> object:
    if not isinstance(value, str):
        return _count(value)
    if (length := duration(value)) is not None:
        return length
    raise ValueError(f'must be a count of decisions or a duration such as "90s", "2 hours" or "7d", not {brief(value)}')


Action = str | int
Count = Annotated[int | None, BeforeValidator(_count)]
Moment = datetime | date | str | None


class _Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_misspelt_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                if key in Spec.model_fields:
                    raise ValueError(f"{key} belongs to the whole bandit: move it above the first line in [brackets]")
                raise unknown("key", key, cls.model_fields)
        return given


class _Constraint(_Section):
    name: str | None = None

    def build(self, actions: Sequence[Action] | None = None) -> Any:
        arguments = self.model_dump(exclude_none=True)
        named = {str(action): action for action in actions or ()}  # TOML's keys are text, even for integer actions
        for field in ("max_cost", "total") if arguments.get("by") == "action" else ("max_cost",):
            if isinstance(values := arguments.get(field), dict):
                arguments[field] = {named.get(key, key): value for key, value in values.items()}
        return getattr(tightrope, arguments.pop("kind").title())(**arguments)


class BudgetSpec(_Constraint):
    kind: Literal["budget"]
    outcome: str
    total: float | dict[str, float]
    by: str | None = None
    default: float | None = None
    max_cost: float | list[float] | dict[str, float] | None = None
    horizon: Count = None
    period: Annotated[str | timedelta | None, BeforeValidator(_period)] = None
    timezone: str | None = None
    start: Moment = None
    until: Moment = None
    rollover: bool | None = None


class AverageSpec(_Constraint):
    kind: Literal["average"]
    outcome: str
    at_most: float | None = None
    at_least: float | None = None
    per: str | None = None
    by: str | None = None


class QuantileSpec(_Constraint):
    kind: Literal["quantile"]
    outcome: str
    q: float
    at_most: float | None = None
    at_least: float | None = None


class ShareSpec(_Constraint):
    kind: Literal["share"]
    action: Action
    at_least: float | None = None
    at_most: float | None = None


class ParitySpec(_Constraint):
    kind: Literal["parity"]
    outcome: str
    by: str
    tolerance: float | None = None


def _name_unknown_kind(given: Any) -> Any:
    kinds = [get_args(each.model_fields["kind"].annotation)[0] for each in _Constraint.__subclasses__()]
    if isinstance(given, dict) and "kind" not in given:
        raise ValueError(f"each needs a kind, one of {', '.join(map(repr, kinds))}")
    if isinstance(given, dict) and given["kind"] not in kinds:
        raise unknown("kind", given["kind"], kinds)
    return given


ConstraintSpec = Annotated[
    BudgetSpec | AverageSpec | QuantileSpec | ShareSpec | ParitySpec,
    Field(discriminator="kind"),
    BeforeValidator(_name_unknown_kind),
]


class Spec(_Section):
    """A bandit's settings. It can describe one whose horizon is not yet known."""

    actions: Annotated[list[Action] | None, BeforeValidator(lambda value: None if value == "any" else value)]
    maximize: str | None = None
    minimize: str | None = None
    constraints: list[ConstraintSpec] = []
    horizon: Count = None
    seed: int | None = None
    features: list[str | int] | None = None
    categorical: list[str | int] = []
    text: list[str] | None = None
    model: str | dict[str, Any] | None = None
    policy: str | dict[str, Any] | None = None
    fallback: Action | None = None
    expire_after: Annotated[int | timedelta | None, BeforeValidator(_count_or_duration)] = None
    defaults: dict[str, float] | None = None
    memory: Annotated[float, Field(allow_inf_nan=True)] | None = None
    explore: float | None = None
    track: list[str] = []
    log_text: bool = False  # the service's own: whether its log holds the words of text features

    @field_validator("constraints", mode="before")
    @classmethod
    def _are_listed(cls, given: Any) -> Any:
        if isinstance(given, dict):
            raise ValueError("start each one with [[constraints]], in double brackets")
        return given

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The names of the outcomes, the objective first."""
        limited = [getattr(constraint, key, None) for constraint in self.constraints for key in ("outcome", "per")]
        return tuple(dict.fromkeys(filter(None, [self.minimize or self.maximize or "reward", *limited, *self.track])))

    @property
    def settings(self) -> dict[str, Any]:
        """As `Bandit.settings`, so that a reader of tables can take either."""
        return dict(self)

    def build(self, **changes: Any) -> "tightrope.Bandit":
        """Make the bandit, with `changes` in place of the spec's own arguments."""
        arguments = {key: value for key, value in self if value is not None or key == "actions"}
        del arguments["log_text"]
        arguments["constraints"] = [constraint.build(self.actions) for constraint in self.constraints]
        if self.model is not None:
            arguments["model"] = components.model(self.model)
        if self.policy is not None:
            arguments["policy"] = components.policy(self.policy)
        return tightrope.Bandit(**arguments | changes)

    @classmethod
    def from_toml(cls, text: str) -> Self:
        try:
            if _DEEP_KEY.search(text):
                raise RecursionError
            given = tomllib.loads(text)
            return cls.model_validate(given)
        except tomllib.TOMLDecodeError as error:
            found = re.search(r"line (\d+)", str(error))
            line = ": " + repr(text.split("\n")[int(found[1]) - 1][:100]) if found else ""
            raise ValueError(f"it is not valid TOML: {error}{line}") from None
        except RecursionError:
            raise ValueError(f"it is nested too deeply: the limit is {MOST_NESTING} levels") from None
        except ValidationError as error:
            raise ValueError(_explain(error, given)) from None


def read_spec(path: str | os.PathLike[str]) -> Spec:
    with Path(path).open("rb") as file:
        try:
            if len(content := file.read(_LARGEST_FILE + 1)) > _LARGEST_FILE:
                raise ValueError("it is over the limit of 4 MB for a spec")
            return Spec.from_toml("\n".join(line.decode() for line in as_utf8(content).splitlines()))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _explain(error: ValidationError, given: dict[str, Any]) -> str:
    """The first fault, in one line. pydantic reports it once for each type that the key could have."""
    faults = [(_place(fault["loc"], given), fault) for fault in error.errors()]
    place, first = max((each for each in faults if each[0].startswith(faults[0][0])), key=lambda each: len(each[0]))
    if first["type"] == "missing":
        cause = f"the key {first['loc'][-1]!r} is missing"
    elif first["type"] == "value_error":
        cause = str(first["ctx"]["error"])
    else:
        kinds = (re.sub("^Input should be |valid ", "", fault["msg"]) for at, fault in faults if at == place)
        wanted = " or ".join(dict.fromkeys(kinds)).replace("a integer", "an integer").replace("dictionary", "table")
        cause = f"must be {wanted}, not {brief(first['input'])}"
    return f"{place}{' ' if cause.startswith('must') else ': '}{cause}" if place else cause


def _place(location: tuple[int | str, ...], given: Any) -> str:
    """The keys that lead to a fault, without the names of types that pydantic puts between them."""
    place = ""
    for step in location:
        if isinstance(given, list) and isinstance(step, int):
            given, place = given[step], f"{place} #{step + 1}"
        elif isinstance(given, dict) and step in given:
            given, place = given[step], f"{place}, {step}"
    return place.removeprefix(", ")
