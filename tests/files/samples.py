"""A small table and log, and ways to write them."""

import csv
import io

import numpy as np

from tightrope.files.specs import Spec

SPEC = """
actions = ["small", "llama3:8b"]
maximize = "quality"
track = ["usd"]
"""

TABLE = [
    ["topic", "prompt_tokens", "quality:small", "quality:llama3:8b", "usd:small", "usd:llama3:8b"],
    ["café", 1200, 0.25, 1, 1.5e-12, 0.004],
    ['say "hi", then; go', 80, 0.5, 0.75, 0.0001, 0.002],
    ["café", 7, 1, 0, 0.0002, 0.003],
]

LOG = [
    ["id", "time", "topic", "action", "probability", "is_fallback", "quality", "usd"],
    [1, "2026-03-01T00:00:00Z", "math", "small", 0.5, "false", 0.25, 0.001],
    [2, "2026-03-01T00:00:10Z", "chat", "llama3:8b", 0.25, "false", "", 0.004],
    [3, "2026-03-01T00:01:00Z", "math", "small", 1, "true", 1, 0.002],
]
MARCH = 1_772_323_200


def spec(more=""):
    return Spec.from_toml(SPEC + more)


def text(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return out.getvalue()


def columns(rows):
    return {name: [row[place] for row in rows[1:]] for place, name in enumerate(rows[0])}


def changed(rows, row, column, value):
    rows = [list(each) for each in rows]
    rows[row][rows[0].index(column)] = value
    return rows


def assert_is_the_table(rounds):
    assert rounds.contexts.rows() == [(1200, "café"), (80, 'say "hi", then; go'), (7, "café")]
    np.testing.assert_array_equal(rounds.outcomes["quality"], [[0.25, 1], [0.5, 0.75], [1, 0]])
    np.testing.assert_array_equal(rounds.outcomes["usd"], [[1.5e-12, 0.004], [0.0001, 0.002], [0.0002, 0.003]])
