"""The TOML file that describes a bandit. Its keys are the arguments of `Bandit`."""

import os
import tomllib
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

import tightrope
from tightrope.basics.checks import unknown

Action = str | int


class _Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_misspelt_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return given


class _Constraint(_Section):
    name: str | None = None

    def build(self) -> Any:
        arguments = self.model_dump(exclude_none=True)
        return getattr(tightrope, arguments.pop("kind").title())(**arguments)


class BudgetSpec(_Constraint):
    kind: Literal["budget"]
    outcome: str
    total: float
    max_cost: float | list[float] | dict[str, float] | None = None
    period: str | None = None
    timezone: str | None = None
    until: datetime | date | None = None


class AverageSpec(_Constraint):
    kind: Literal["average"]
    outcome: str
    at_most: float | None = None
    at_least: float | None = None
    per: str | None = None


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


class Spec(_Section):
    """A bandit's settings. It can describe one whose horizon is not yet known."""

    actions: list[Action] | None
    maximize: str | None = None
    minimize: str | None = None
    constraints: list[Annotated[BudgetSpec | AverageSpec | ShareSpec | ParitySpec, Field(discriminator="kind")]] = []
    horizon: int | None = None
    seed: int | None = None
    features: list[str] | None = None
    categorical: list[str] = []
    fallback: Action | None = None
    expire_after: int | timedelta | None = None
    defaults: dict[str, float] | None = None
    memory: int | None = None
    explore: float | None = None
    track: list[str] = []

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The names of the outcomes, the objective first."""
        limited = [getattr(constraint, key, None) for constraint in self.constraints for key in ("outcome", "per")]
        return tuple(dict.fromkeys(filter(None, [self.minimize or self.maximize or "reward", *limited, *self.track])))

    @property
    def settings(self) -> dict[str, Any]:
        """As `Bandit.settings`, so that a reader of tables can take either."""
        return dict(self)

    def build(self, **changes: Any) -> Any:
        """Make the bandit, with `changes` in place of the spec's own arguments."""
        arguments = {key: value for key, value in self if value is not None or key == "actions"}
        arguments["constraints"] = [constraint.build() for constraint in self.constraints]
        return getattr(tightrope, "Bandit")(**arguments | changes)  # noqa: B009

    @classmethod
    def from_toml(cls, text: str) -> Self:
        try:
            return cls.model_validate(tomllib.loads(text))
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def read_spec(path: str | os.PathLike[str]) -> Spec:
    try:
        return Spec.from_toml(Path(path).read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
