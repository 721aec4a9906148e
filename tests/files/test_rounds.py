import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.files.samples import LOG, MARCH, TABLE, changed, columns, spec
from tightrope.files.rounds import read_rounds
from tightrope.files.specs import Spec

PARITY = '[[constraints]]\nkind = "parity"\noutcome = "usd"\nby = "{}"'
LONG = [
    ["round", "action", "topic", "size", "maker", "quality", "usd"],
    [10, "llama3:8b", "chat", 8, "m", 0.5, 4],
    [9, "llama3:8b", "math", 8, "m", 0.75, 3],
    [9, "small", "math", 1, "a", 0.25, 1],
]


def test_outcomes_never_become_features():
    more = ["seconds:small", "quality:other", "seconds:other", "seconds:third", "quality", "round", "user:age"]
    table = columns(TABLE) | {name: [1, 2, 3] for name in more} | {"day": ["2026-03-01"] * 3}
    assert read_rounds(table, spec()).contexts.columns == ["prompt_tokens", "topic", "user:age"]


@pytest.mark.parametrize("setting", ['features = ["USD:small"]', 'categorical = ["usd:small"]', PARITY.format("usd")])
def test_an_outcome_cannot_be_listed_as_a_feature(setting):
    with pytest.raises(ValueError, match="known only after a decision"):
        read_rounds(columns(TABLE) | {"usd": [1, 2, 3]}, spec(setting))


def test_contexts_hold_the_features_and_groups_as_the_spec_spells_them(save):
    rounds = read_rounds(save(TABLE), spec('features = ["Prompt tokens"]\n' + PARITY.format("TOPIC")))
    assert rounds.contexts.columns == ["Prompt tokens", "TOPIC"]


def test_a_table_without_features_still_has_its_length(save):
    assert len(read_rounds(save(TABLE), spec("features = []"))) == 3


def test_categorical_text_stays_text(save):
    rows = changed(TABLE, 1, "prompt_tokens", "007")
    rounds = read_rounds(save(rows), spec('categorical = ["prompt_tokens"]'))
    assert rounds.contexts["prompt_tokens"].to_list() == ["007", "80", "7"]


def test_actions_that_differ_only_in_case_need_a_column_each():
    both = Spec(actions=["a", "A"])
    assert_array_equal(read_rounds({"reward:A": [1], "reward:a": [2]}, both).outcomes["reward"], [[2, 1]])
    with pytest.raises(ValueError, match="need a column each"):
        read_rounds({"reward:a": [2]}, both)
    with pytest.raises(ValueError, match="could be 'REWARD:A' or 'REWARD:a'"):
        read_rounds({"REWARD:A": [1], "REWARD:a": [2]}, both)


def test_integer_actions():
    rounds = read_rounds({"reward:1": [5], "reward:-1": [6], "reward:10": [7]}, Spec(actions=[10, -1, 1]))
    assert rounds.actions == (10, -1, 1)
    assert_array_equal(rounds.outcomes["reward"], [[7, 6, 5]])


def test_an_empty_outcome_takes_its_default(save):
    rounds = read_rounds(save(changed(TABLE, 1, "quality:small", "")), spec("defaults = {quality = -1}"))
    assert rounds.outcomes["quality"][0, 0] == -1


def test_a_missing_column_is_named_with_a_guess(save):
    with pytest.raises(ValueError, match=r"column 'usd:small' is missing; .*Did you mean 'usd:smal'"):
        read_rounds(save(changed(TABLE, 0, "usd:small", "usd:smal")), spec())


@pytest.mark.parametrize(
    ("setting", "message"),
    [('features = ["topic"]\ncategorical = ["topik"]', "'topik' is missing"), ('expire_after = "1h"', "with --time")],
)
def test_a_column_that_a_setting_needs_must_be_there(setting, message):
    with pytest.raises(ValueError, match=message):
        read_rounds(columns(TABLE), spec(setting))


def test_a_log_is_sent_to_evaluate(save):
    with pytest.raises(ValueError, match="for a log, use evaluate"):
        read_rounds(save(LOG), spec())


def test_a_row_of_totals_is_not_replayed(save):
    rows = [TABLE[0], *TABLE[1:] * 4, ["Summe", 5148, 7, 7, 0.0012, 0.036]]
    with pytest.raises(ValueError, match="row 14 holds the totals"):
        read_rounds(save(rows), spec())


def test_a_retyped_label_and_an_empty_feature_are_mentioned(save):
    with pytest.warns(UserWarning, match="'café' and 'Café.'"):
        read_rounds(save(changed(TABLE, 3, "topic", "Café.")), spec())
    with pytest.warns(UserWarning, match="count as two labels"):
        read_rounds(save(changed(TABLE, 3, "topic", "say “hi”, then; go")), spec())
    with pytest.warns(UserWarning, match="'topic' is empty"):
        read_rounds(columns(TABLE) | {"topic": [None] * 3}, spec())


def test_rounds_go_in_order_of_time():
    rounds = read_rounds(columns(TABLE) | {"at": [MARCH + 2, MARCH, MARCH]}, spec(), time="at")
    assert rounds.contexts.columns == ["prompt_tokens", "topic"]
    assert rounds.contexts["prompt_tokens"].to_list() == [80, 7, 1200]
    assert_array_equal(rounds.outcomes["quality"][:, 0], [0.5, 1, 0.25])
    assert_array_equal(rounds.times - MARCH, [0, 0, 2])


def test_the_long_layout_separates_context_from_action_features(save):
    rounds = read_rounds(save(LONG), spec('features = ["topic", "size", "maker"]'))
    assert rounds.contexts.rows() == [("math",), ("chat",)]
    assert_array_equal(rounds.available, [[True, True], [False, True]])
    assert_array_equal(rounds.outcomes["usd"], [[1, 3], [0, 4]])
    assert_array_equal(rounds.action_features, [[[1, 1, 0], [8, 0, 1]], [[0, 0, 0], [8, 0, 1]]])


def test_the_long_layout_gives_what_the_wide_one_does():
    wide = read_rounds(columns(TABLE), spec())
    rows = [
        {
            "round": f"r{-n}",
            "action": action,
            "topic": row[0],
            "prompt_tokens": row[1],
            "quality": row[2 + k],
            "usd": row[4 + k],
        }
        for k, action in enumerate(wide.actions)
        for n, row in enumerate(TABLE[1:], -10)
    ]
    long = read_rounds(rows, spec())
    assert long.contexts.equals(wide.contexts)
    assert long.available is long.action_features is None
    np.testing.assert_equal(long.outcomes, wide.outcomes)


def test_unnamed_candidates_are_numbered_within_their_round():
    table = {"round": [1, 2, 1], "vector": np.array([[1, 2], [3, 4], [5, 6]]), "reward": [7, 8, 9]}
    rounds = read_rounds(table, Spec.from_toml('actions = "any"\nfeatures = ["vector"]'))
    assert_array_equal(rounds.outcomes["reward"], [[7, 9], [8, 0]])
    assert_array_equal(rounds.action_features, [[[1, 2], [5, 6]], [[3, 4], [0, 0]]])


@pytest.mark.parametrize(
    ("rows", "setting", "message"),
    [
        (LONG, "", "'maker' differs between the actions of a round"),
        (LONG, 'features = ["usd"]', "known only after"),
        (LONG, "features = []\n" + PARITY.format("maker"), "row 4, column 'maker': 'a' is not the group of its round"),
        (changed(LONG, 1, "round", 9), "", "row 3, column 'action': 'llama3:8b' already has a row"),
        (changed(LONG, 1, "round", ""), "", "row 2, column 'round': an empty cell names no round"),
        (changed(LONG, 3, "action", "smal"), "", "row 4, column 'action': .* did you mean 'small'"),
        (changed(LONG, 3, "size", ""), 'features = ["size"]', "row 4, column 'size': an empty cell"),
    ],
)
def test_faults_of_a_long_table(save, rows, setting, message):
    with pytest.raises(ValueError, match=message):
        read_rounds(save(rows), spec(setting))


def test_long_ids_stay_apart(save):
    rows = [["round", "action", "quality", "usd"], *([10**18 + n, "small", n, 0] for n in range(100, 0, -1))]
    assert_array_equal(read_rounds(save(rows), spec()).outcomes["quality"][:, 0], range(1, 101))
