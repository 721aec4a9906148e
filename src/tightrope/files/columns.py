"""Finds a table's columns by name and reads their cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.basics.checks import unknown


class BanditLike(Protocol):
    """A `Bandit` or a `Spec`."""

    @property
    def actions(self) -> Sequence[Any] | None: ...
    @property
    def outcomes(self) -> Sequence[str]: ...
    @property
    def constraints(self) -> Sequence[Any]: ...
    @property
    def settings(self) -> dict[str, Any]: ...


@dataclass
class Table:
    frame: pl.DataFrame
    name: str

    def column(self, name: str) -> pl.Series:
        if name not in self.frame.columns:
            raise ValueError(f"{self.name}: {unknown('column', name, self.frame.columns)}")
        return self.frame[name]

    def numbers(self, name: str) -> NDArray[np.float64]:
        return self.column(name).cast(pl.Float64).to_numpy()

    def positions(self, name: str, actions: Sequence[Any]) -> NDArray[np.int64]:
        index = {str(action): position for position, action in enumerate(actions)}
        return self.column(name).cast(pl.String).replace_strict(index, return_dtype=pl.Int64).to_numpy()

    def times(self, name: str) -> NDArray[np.float64]:
        return self.numbers(name)

    def contexts(self, bandit: BanditLike, others: Sequence[str]) -> pl.DataFrame:
        features = bandit.settings.get("features")
        groups = [constraint.by for constraint in bandit.constraints if hasattr(constraint, "by")]
        return pl.DataFrame(
            [self.column(n) for n in dict.fromkeys([*(others if features is None else features), *groups])]
        )
