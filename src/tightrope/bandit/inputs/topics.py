"""Free text as a few numbers: latent semantic analysis of its terms, kept up to date as texts arrive.

Each block of new texts updates a truncated SVD of all the TF-IDF rows so far (Brand's incremental SVD). The models and
the open decisions hold rows from before the update, so the new components are rotated to lie as near as they can to
the old ones (orthogonal Procrustes). A column's meaning therefore changes only as slowly as the topics do.
"""

import math
from array import array
from typing import ClassVar, Self

import numpy as np

from tightrope._persist.schema import Each, Plain, Sizes, Stored, expect, reals, wholes
from tightrope._utils.arrays import grown
from tightrope._utils.blas import one_thread
from tightrope.bandit.inputs.words import BUCKETS, Digest

COMPONENTS = 24
WIDTH = COMPONENTS + 1  # the last column is the length
_RANK = 32  # the spare directions are where a new topic grows until it counts
_BLOCK = 64  # texts between updates
_MEMORY = 10_000  # texts
_SHRINK = 0.1  # the share of the weakest direction that each update takes from all, as in Frequent Directions
_NOISE = 1e-3  # a frequency or a squared singular value below this counts as 0
# Zero is a text that is like no other, where NaN would cost the models a flag for each column.
_UNFITTED = array("d", [0.0] * COMPONENTS + [math.nan])


class Topics(Stored):
    """What one key's texts have taught. It is never changed, only replaced by `after`."""

    _schema: ClassVar = {
        "count": reals(at_least=0),
        "frequency": reals("buckets", at_least=0),
        "directions": reals(f"buckets {_RANK}"),
        "mixing": reals(f"{_RANK} {COMPONENTS}"),
        "codes": Plain("checksums", lambda saved: type(saved) is list and all(type(code) is int for code in saved)),
        "waiting": Each("waiting", wholes("terms", below=BUCKETS)),
    }

    def __init__(self) -> None:
        self.count = 0.0  # texts taken in, faded
        self.frequency = self.idf = np.zeros(0, np.float32)  # how many of them had each term
        self.directions = np.zeros((0, _RANK), np.float32)  # singular vectors times their values
        self.mixing = np.zeros((_RANK, COMPONENTS))  # from the directions to the columns
        self.codes: list[int] = []  # of the texts that wait for the next update
        self.waiting: list[np.ndarray] = []

    def _restored(self, sizes: Sizes) -> None:
        expect(len(self.frequency) == BUCKETS * (self.count > 0), f"{BUCKETS} terms")
        expect((self.frequency <= 1.01 * self.count).all(), "no term in more texts than there were")
        expect(len(self.codes) == len(self.waiting) < _BLOCK, f"a checksum for each of under {_BLOCK} waiting texts")
        expect(self.frequency.dtype == self.directions.dtype == np.float32 != self.mixing.dtype, "other precisions")
        self.idf = _idf(self.frequency, self.count)

    def read(self, text: Digest) -> "array[float]":
        if not self.count:
            return _UNFITTED
        weights = self.idf.take(text.terms)
        # einsum, unlike BLAS, rounds alike on any number of threads.
        along = np.einsum("t,td", weights, self.directions.take(text.terms, 0))
        row = array("d", (along @ self.mixing / (math.sqrt(weights @ weights) or 1)).tobytes())
        row.append(text.length)
        return row

    def after(self, text: Digest, is_declared: bool) -> Self:
        """The topics with this text among them.

        A repeat within a block is skipped. So a few long labels are never fitted unless they are declared as text,
        and a flood of one prompt does not wash out the topics.
        """
        if text.code in self.codes and (self.count or not is_declared):
            return self
        topics = object.__new__(type(self))
        vars(topics).update(vars(self), codes=[*self.codes, text.code], waiting=[*self.waiting, text.terms])
        if len(topics.codes) == _BLOCK:
            with one_thread():
                topics._update()
        return topics

    def _update(self) -> None:
        terms, place = np.unique(np.concatenate(self.waiting), return_inverse=True)
        rows = np.zeros((_BLOCK, len(terms)), np.float32)
        rows[np.repeat(np.arange(_BLOCK), list(map(len, self.waiting))), place] = 1
        self.codes, self.waiting = [], []

        fading = math.exp(-_BLOCK / _MEMORY)
        before = grown(self.directions, BUCKETS, _RANK)
        self.count, self.frequency = fading * self.count + _BLOCK, fading * grown(self.frequency, BUCKETS)
        self.frequency[terms] += rows.sum(0)
        self.idf = _idf(self.frequency, self.count)
        rows *= self.idf[terms]
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)

        # Fading alone would keep a new topic out for thousands of texts, as the weakest directions grow with the rest.
        squares = np.einsum("td,td->d", before, before)
        scale = np.sqrt(fading - _SHRINK * squares.min() / np.maximum(squares, _NOISE))

        # The SVD of the faded directions stacked on the new rows, through their Gram matrix.
        cross = rows @ before[terms]
        gram = np.block([[np.diag(scale**2 * squares), (scale * cross).T], [scale * cross, rows @ rows.T]])
        values, vectors = np.linalg.eigh(gram.astype(float))
        of_old, of_new = np.vsplit(vectors[:, : -_RANK - 1 : -1].astype(np.float32), [_RANK])
        of_old = scale[:, None] * of_old
        self.directions = before @ of_old
        self.directions[terms] += rows.T @ of_new
        gone = (self.frequency > 0) & (self.frequency < _NOISE)  # before they fade into slow subnormal numbers
        self.frequency[gone] = self.directions[gone] = 0

        values = values[: -COMPONENTS - 1 : -1]
        leading = np.eye(_RANK, COMPONENTS) * (values > _NOISE) / np.sqrt(np.maximum(values, _NOISE))
        overlap = leading.T @ (of_old.T * squares + of_new.T @ cross) @ self.mixing
        left, _, right = np.linalg.svd(overlap)
        self.mixing = leading @ left @ right


def _idf(frequency: np.ndarray, count: float) -> np.ndarray:
    return np.asarray(np.log((count + 1) / (frequency + 0.5)))
