import pytest

from tests.files.samples import LOG, TABLE, assert_is_the_table
from tightrope.files.drafts import draft_spec
from tightrope.files.logs import read_log
from tightrope.files.rounds import read_rounds
from tightrope.files.specs import Spec
from tightrope.files.tables import read_table


def test_a_wide_table(save):
    spec = Spec.from_toml(draft_spec(path := save(TABLE)))
    assert (spec.actions, spec.maximize, spec.features) == (["small", "llama3:8b"], "quality", TABLE[0][:2])
    assert (spec.constraints[0].outcome, spec.constraints[0].total) == ("usd", 0.0025)  # 0.0003 + (0.009 - 0.0003) / 4
    assert_is_the_table(read_rounds(path, spec.model_copy(update={"features": None})))


def test_a_log(save):
    spec = Spec.from_toml(draft_spec(path := save(LOG)))
    assert (spec.outcomes, spec.features) == (("quality", "usd"), ["topic"])
    assert len(read_log(path, spec)) == 3


def test_a_long_table_with_integer_actions_and_only_a_cost():
    spec = Spec.from_toml(draft_spec({"round": [1, 1], "action": [10, 2], "size": [1, 2], "cost": [3, 4]}))
    assert (spec.actions, spec.minimize, spec.features) == ([2, 10], "cost", ["size"])


def test_any_name_is_written_as_valid_toml():
    actions = ['a"\\b', "c\nseed = 1", "é👩\x7f"]
    spec = Spec.from_toml(draft_spec({f"{o}:{a}": [1] for o in ("reward", "cost") for a in actions}))
    assert (spec.actions, spec.seed) == (actions, None)


def test_a_table_of_no_known_layout():
    with pytest.raises(ValueError, match="OUTCOME:ACTION"):
        draft_spec({"a": [1], "b": [2]})


def test_codes_keep_their_zeros_however_late_they_come(save):
    codes = ["10115"] * 200 + ["01067"]
    path = save([["zip", "size", "reward:a"], *([code, 10, 1] for code in codes)])
    spec = Spec.from_toml(draft_spec(path))
    assert spec.categorical == ["zip"]
    assert read_rounds(path, spec).contexts["zip"].to_list() == codes
    assert read_table(path).row(-1) == ("01067", 10, 1)


def test_prompts_are_text_and_ids_are_left_out():
    rows = range(500)
    table = {"prompt": [f"what is {n} times four?" for n in rows], "user": [f"u{n}" for n in rows], "reward:a": rows}
    spec = Spec.from_toml(draft_spec(table))
    assert (spec.features, spec.text, spec.build().settings["text"]) == (["prompt"], ["prompt"], ("prompt",))
    assert read_rounds(table, spec).contexts["prompt"][7] == "what is 7 times four?"


def test_a_key_of_the_context_is_never_taken_for_an_outcome():
    spec = Spec.from_toml(draft_spec({"context.score": [1], "action": [0], "probability": [1], "reward": [1]}))
    assert (spec.outcomes, spec.features) == (("reward",), ["context.score"])


def test_a_code_that_differs_in_every_row_is_left_out():
    table = {"customer": [f"{row:06}" for row in range(300)], "reward:a": [0] * 300, "reward:b": [1] * 300}
    assert "features = []" in draft_spec(table)
