"""A sample of the logged rows that a bandit has learned from, as checksums, so that it is not judged on them."""

import math
from typing import ClassVar

import numpy as np

from tightrope._persist.schema import Stored, wholes

_KEPT = 1024  # the lowest checksums, which are a random sample of the distinct rows
_EVIDENCE = 4  # standard errors
_ODD = np.uint64(0x9E3779B97F4A7C15)


class LearnedRows(Stored):
    _schema: ClassVar = {"checksums": wholes("learned_rows", below=2**63)}

    def __init__(self) -> None:
        self.checksums = np.zeros(0, np.int64)

    def add(self, checksums: np.ndarray) -> None:
        self.checksums = np.union1d(self.checksums, checksums)[:_KEPT]

    def overlap(self, checksums: np.ndarray) -> bool:
        """Whether more of the sample is among these rows than new rows of the same kind would explain.

        A new row equals one of them about as often as they equal each other (Good and Turing).
        """
        distinct, counts = np.unique(checksums, return_counts=True)
        rows, kept = max(len(checksums), 1), len(self.checksums)
        chance = min((rows - np.sum(counts == 1) + 2) / rows, 1)
        error = math.sqrt(kept * chance * (1 - chance) * (1 + 2 * kept / rows))
        return bool(np.isin(self.checksums, distinct).sum() > kept * chance + _EVIDENCE * error)


def checksums(columns: dict[int, np.ndarray]) -> np.ndarray:
    """One for each row. Missing values add nothing, so that a column added later changes none."""
    total = np.zeros(len(next(iter(columns.values()))), np.uint64)
    for place, values in columns.items():
        mixed = (values + 0.0).view(np.uint64) ^ np.uint64(place % 2**32)
        for _ in range(3):
            mixed = (mixed ^ (mixed >> np.uint64(32))) * _ODD
        total += mixed * ~np.isnan(values)
    return (total >> np.uint64(1)).astype(np.int64)
