"""Reads the text format of MSLR and LETOR: `2 qid:10 1:0.5 2:7 # comment`, a line for each document."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tightrope._utils.arrays import grown
from tightrope._utils.errors import require
from tightrope.bandit.inputs.features import MOST_COLUMNS

_CHUNK = 2**21  # bytes of text held at a time


class Documents(NamedTuple):
    relevance: np.ndarray
    queries: np.ndarray
    features: np.ndarray  # single precision: 2 GB for the 3.8 million rows of MSLR-WEB30K


def read_letor(path: str | os.PathLike[str]) -> Documents:
    """Stream a plain or gzipped file. A feature that a line leaves out is 0. Needs the `trees` extra."""
    relevance, queries, features = [], [], np.zeros((0, 0), np.float32)
    try:
        for part in _parts(path):
            start, width = len(features), max(features.shape[1], part.features.shape[1])
            if width > features.shape[1]:
                features = grown(features, start, width)
            features.resize((start + len(part.features), width), refcheck=False)  # in place, so it is never held twice
            features[start:, : part.features.shape[1]] = part.features
            relevance.append(part.relevance)
            queries.append(part.queries)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: it is damaged or cut short ({error})") from None
    if not len(features):
        raise ValueError(f"{path}: it has no documents")
    return Documents(np.concatenate(relevance), np.concatenate(queries), features)


def _parts(path: str | os.PathLike[str]) -> Iterator[Documents]:
    with open(path, "rb") as raw:
        file, first = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw, 1
        while lines := file.readlines(_CHUNK):
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            if (part := _parse(lines)) is None:
                number, line = next((n, line) for n, line in enumerate(lines, first) if _parse([line]) is None)
                raise ValueError(
                    f"{path}, line {number}: expected a relevance of 0 or more, a query and finite features numbered "
                    f"upward from 1 to at most {MOST_COLUMNS}, as in '2 qid:10 1:0.5 2:7', "
                    f"but found {line[:60].decode(errors='replace').strip()!r}"
                )
            yield part
            first += len(lines)


def _parse(lines: list[bytes]) -> Documents | None:
    """None if a line is at fault."""
    load = require("sklearn.datasets", "trees").load_svmlight_file
    try:
        features, relevance, queries = load(
            io.BytesIO(b"".join(lines)), dtype=np.float32, zero_based=False, query_id=True
        )
    except (ValueError, OverflowError):
        return None
    sound = np.isfinite(features.data).all() and ((relevance >= 0) & (relevance < np.inf)).all()
    if not sound or len(queries) != len(relevance) or features.shape[1] > MOST_COLUMNS:
        return None
    return Documents(relevance, queries, features.toarray())
