"""Whatever is done to a file, it is read or refused with a message."""

import os
import random
import re

import pytest

from tests.files.samples import LOG, SPEC, TABLE, text
from tests.files.test_tables import FORMS, LINES
from tests.files.test_vowpal import DSJSON, PLAIN, WITH_FEATURES
from tightrope.files.drafts import draft_spec
from tightrope.files.logs import read_recorded
from tightrope.files.specs import Spec, read_spec

TRIES = int(os.environ.get("TIGHTROPE_FUZZ", 15))
OFFER = ['["small","llama3:8b"]', '[{"size":1},{"size":8}]', '{"usd":[1,2]}', '{"usd":3}']
COLUMNS = ["decision.among", "decision.action_features", "decision.known", "decision.max_cost"]
SAMPLES = {
    "table": text(TABLE),
    "decimal commas": FORMS["decimal commas"],
    "log": text([LOG[0] + COLUMNS, *(row + OFFER for row in LOG[1:])]),
    "json": LINES,
    "nested": '{"a": {"b": [1, 2], "c": [{"d": 1}]}, "action": 1, "probability": 1, "reward": 1}\n' * 3,
    "plain": PLAIN,
    "action features": WITH_FEATURES,
    "dsjson": DSJSON,
    "spec": SPEC
    + '[[constraints]]\nkind = "budget"\noutcome = "usd"\ntotal = 1\nperiod = "2 days"\nstart = 2026-01-01',
}
PIECES = [
    *"\"'[]{}|:,;=\n\t .-$%é\0",
    "null",
    "true",
    "[]",
    "{}",
    '""',
    "nan",
    "1e999",
    "-1",
    "9" * 25,
    "[[1]]",
    '{"a":1}',
]


def damaged(sample, rng):
    tokens = re.findall(r'"[^"\s]*"|[\w.]+|.', sample, re.DOTALL)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(tokens))
        tokens[start : start + rng.choice([0, 1, 1, 1, 4])] = [rng.choice([*PIECES, "", *rng.choices(tokens, k=10)])]
    return "".join(tokens)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused_by_name(save, name):
    rng = random.Random(name)
    clean = None if name == "spec" else Spec.from_toml(draft_spec(save(SAMPLES[name])))
    time = "time" if name in ("log", "dsjson") else None
    for _ in range(TRIES):
        path = save(content := damaged(SAMPLES[name], rng))
        uses = [draft_spec, lambda path: read_recorded(path, clean, time, action="action", probability="probability")]
        for use in uses if clean else [read_spec]:
            try:
                use(path)
            except ValueError as error:
                assert str(error).startswith(str(path)), content
