import math
import uuid
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.linalg import subspace_angles

import tightrope as tr
from tests.bandit.inputs.prompts import STYLES, prompts, topics
from tightrope._persist.schema import dump
from tightrope.bandit.inputs.columns import encode_many
from tightrope.bandit.inputs.features import ACTION, Features
from tightrope.bandit.inputs.topics import COMPONENTS, WIDTH, Topics
from tightrope.bandit.inputs.words import BUCKETS, digest


def new(text=(), categorical=()):
    return Features(None, categorical, text)


def encoded(features, contexts):
    return encode_many(features, contexts)


def words_of(texts, features=None):
    return encoded(features or new(), {"prompt": texts})[:, 1 : 1 + COMPONENTS]


def accuracy(rows, labels, train, test):
    """Of least squares, fitted on some rows and scored on others."""
    x = np.c_[rows, np.ones(len(rows))]
    weights = np.linalg.solve(x[train].T @ x[train] + 0.1 * np.eye(x.shape[1]), x[train].T @ np.eye(3)[labels[train]])
    return ((x[test] @ weights).argmax(1) == labels[test]).mean()


def play(bandit, texts, right):
    """Each topic has its own right action."""
    actions = []
    for text, topic in zip(texts, right, strict=True):
        decision = bandit.decide({"prompt": text})
        bandit.learn(decision, reward=float(decision.action == topic))
        actions.append(decision.action)
    return np.array(actions)


@pytest.mark.parametrize("style", STYLES)
def test_a_raw_prompt_is_read_as_text_with_nothing_set(style):
    right = topics(700)
    actions = play(tr.Bandit(range(3), horizon=700, seed=0), prompts(right, style), right)
    assert (actions == right)[-300:].mean() > 0.95


def test_short_texts_are_read_where_they_are_declared():
    right, rng = topics(700), np.random.default_rng(0)
    texts = [" ".join(rng.choice(STYLES["english"][1 + topic].split(), 3)) for topic in right]
    assert encoded(new(), {"prompt": texts}).shape[1] == 1
    assert accuracy(words_of(texts, new(["prompt"])), right, slice(500), slice(500, None)) > 0.95


def test_the_first_fit_is_the_svd_of_the_tf_idf_rows():
    texts, fit = [digest(text) for text in prompts(topics(64))], Topics()
    rows = np.zeros((64, BUCKETS))
    for row, text in zip(rows, texts, strict=True):
        row[text.terms], fit = 1, fit.after(text, False)
    rows *= np.log(65 / (rows.sum(0) + 0.5))
    left, values, _ = np.linalg.svd(rows / np.linalg.norm(rows, axis=1, keepdims=True), full_matrices=False)
    read = np.array([fit.read(text) for text in texts])
    np.testing.assert_allclose(abs(read[:, :-1]), abs(left * values)[:, :COMPONENTS], atol=1e-3)
    assert read[:, -1].tolist() == [text.length for text in texts]


def test_updates_find_the_leading_directions_of_all_the_texts():
    texts = prompts(topics(1280))
    rows = np.array([np.bincount(digest(text).terms, minlength=BUCKETS) for text in texts], float)
    rows = rows[:, rows.any(0)] * np.log(len(rows) / rows.sum(0)[rows.any(0)])
    left = np.linalg.svd(rows / np.linalg.norm(rows, axis=1, keepdims=True), full_matrices=False)[0]
    words_of(texts, features := new())
    assert subspace_angles(words_of(texts, features.frozen()), left[:, :3]).max() < 0.05


def test_early_rows_keep_their_meaning_after_many_updates():
    right = topics(3000)
    assert accuracy(words_of(prompts(right)), right, slice(64, 400), slice(-500, None)) > 0.97


@pytest.mark.parametrize("style", ["chinese", "code"])
def test_topics_that_arrive_late_are_told_apart_and_the_old_ones_still_are(style):
    right = topics(4500)
    texts = prompts(right[:3000]) + prompts(right[3000:4200], style) + prompts(right[4200:], seed=1)
    rows = words_of(texts)
    assert accuracy(rows, right, slice(3000, 3900), slice(3900, 4200)) > 0.95
    assert accuracy(rows, right, slice(3000), slice(4200, None)) > 0.9


def test_a_shared_preamble_and_a_flood_of_one_prompt_hide_nothing():
    right, preamble = topics(600), " ".join(STYLES["hindi"] + STYLES["code"])
    texts = [f"{preamble} {text}" for text in prompts(right)]
    rows = words_of(texts[:300] + ["are you still there ?"] * 3000 + texts[300:])
    assert accuracy(np.delete(rows, slice(300, 3300), 0), right, slice(64, 300), slice(300, None)) > 0.95


def test_text_is_found_among_greetings_and_in_a_key_that_held_labels():
    right = topics(900)
    texts = ["hi"] * 100 + [text if i % 2 else "thanks" for i, text in enumerate(prompts(right))]
    assert accuracy(np.nan_to_num(words_of(texts))[101::2], right[1::2], slice(300), slice(300, None)) > 0.95


@pytest.mark.parametrize(
    "values",
    [
        ["New York", "Salt Lake City", "Paris"] * 200,
        [str(uuid.UUID(int=i * 7**40)) for i in range(600)],
        [f"customer number {i}" for i in range(600)],
        [f"Saint Vincent and the {i}" if i % 10 == 9 else f"Town {i}" for i in range(2000)],
    ],
    ids=["cities", "ids", "numbered", "some long names"],
)
def test_labels_and_ids_stay_one_column(values):
    assert encoded(new(), {"key": values}).shape[1] == encoded(new(), [{"key": v} for v in values]).shape[1] == 1


def test_long_labels_that_repeat_are_never_fitted_and_categorical_ones_are_never_read():
    assert not words_of(prompts(topics(40)) * 20).any()
    assert encoded(new(categorical=["prompt"]), {"prompt": prompts(topics(200))}).shape[1] == 1


@pytest.mark.parametrize("texts", [[""], ["the very same words"], ["", "!", 42, "a b"]], ids=str)
def test_declared_texts_with_little_in_them_give_finite_rows(texts):
    rows = words_of(texts * 100 + prompts(topics(200)), new(["prompt"]))
    assert np.isfinite(rows).all() and abs(rows).max() <= 1.001 and rows[-1].any()


def mixed(count=400):
    texts = [None if i % 7 == 3 else "ok" if i < 5 else text for i, text in enumerate(prompts(topics(count)))]
    return {"prompt": texts, "city": ["New York", "Oslo"] * (count // 2), "n": list(range(count))} | {
        "title": prompts(topics(count, 1), "code")
    }


@pytest.mark.parametrize("text", [(), ("prompt",)])
@pytest.mark.parametrize("form", [dict, pl.DataFrame, pd.DataFrame, "pieces", "redacted"])
def test_tables_give_the_rows_and_the_state_of_single_calls(form, text):
    table, single, batch = mixed(), new(text), new(text)
    expected = encoded(single, pl.DataFrame(table).to_dicts())
    if form == "pieces":
        rows = np.vstack([encoded(batch, piece) for piece in pl.DataFrame(table).iter_slices(37)])
    elif form == "redacted":
        table |= {key: [value and tr.redact(value) for value in table[key]] for key in ("prompt", "city", "title")}
        rows = encoded(batch, table)
    else:
        rows = encoded(batch, form(table))
    assert rows.shape == (400, 4 + 2 * WIDTH)
    np.testing.assert_array_equal(rows, expected)
    np.testing.assert_equal(dump(batch), dump(single))


@pytest.mark.parametrize("before", [0, 30, 100])
def test_undo_and_a_frozen_copy_leave_nothing_behind(before):
    features, untouched, table = new(), new(), pl.DataFrame(mixed())
    for each in features, untouched:
        encoded(each, table[:before])
        each.accept()
    encoded(features.frozen(), table.with_columns(other=pl.col("title")))
    np.testing.assert_equal(dump(features), dump(untouched))
    encoded(features, table.with_columns(other=pl.col("title")))
    features.undo()
    np.testing.assert_equal(dump(features), dump(untouched))


def test_a_frozen_copy_gives_the_row_that_a_decision_would():
    features, texts = new(), prompts(topics(200))
    words_of(texts[:150], features)
    np.testing.assert_array_equal(words_of(texts[::-1], features.frozen())[0], words_of(texts[-1:], features)[0])


def test_action_features_are_text_only_where_declared():
    rows = [{(ACTION, "title"): text} for text in prompts(topics(100))]
    assert encoded(new(), rows).shape[1] == 1
    assert encoded(features := new(["title"]), rows)[-1].all() and features.kinds()[1].all()


def test_a_replay_and_redacted_prompts_make_the_choices_of_single_calls():
    right = topics(500)
    texts, bandit = prompts(right), tr.Bandit(range(3), horizon=500, seed=1)
    expected = play(bandit.fresh(), texts, right)
    np.testing.assert_array_equal(play(bandit.fresh(), map(tr.redact, texts), right), expected)
    np.testing.assert_array_equal(bandit.replay({"prompt": texts}, {"reward": np.eye(3)[right]}).actions, expected)


def test_a_warm_start_from_redacted_prompts_serves_raw_ones():
    right, taken, bandit = topics(700), topics(600, 1), tr.Bandit(range(3), horizon=700, seed=0)
    texts = prompts(right)
    bandit.warm_start({"prompt": list(map(tr.redact, texts[:600])), "action": taken, "reward": taken == right[:600]})
    assert (bandit.decide_many({"prompt": texts[600:]}).actions == right[600:]).mean() > 0.95


def test_a_refused_request_changes_no_later_choice():
    right = topics(300)
    texts, bandit, twin = prompts(right), *(tr.Bandit(range(3), horizon=300, seed=0) for _ in range(2))
    np.testing.assert_array_equal(play(bandit, texts[:100], right[:100]), play(twin, texts[:100], right[:100]))
    with pytest.raises(ValueError, match="infinite"):
        bandit.decide_many([{"prompt": text} for text in prompts(right, "code")] + [{"size": math.inf}])
    with pytest.raises(ValueError, match="nothing"):
        bandit.decide({"prompt": "some more words to learn"}, among=["nothing"])
    np.testing.assert_array_equal(play(bandit, texts[100:], right[100:]), play(twin, texts[100:], right[100:]))


def test_a_saved_bandit_holds_no_words_and_carries_on_alike(tmp_path):
    right, bandit = topics(400), tr.Bandit(range(3), horizon=400, seed=0, text=["prompt"])
    texts = prompts(right)
    play(bandit, texts[:200], right[:200])
    bandit.decide({"prompt": texts[0]})
    bandit.save(tmp_path / "saved")
    with zipfile.ZipFile(tmp_path / "saved") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not [word for word in STYLES["english"][2].split() if len(word) > 4 and word.encode() in content]
    loaded = tr.load(tmp_path / "saved")
    np.testing.assert_array_equal(play(loaded, texts[200:], right[200:]), play(bandit, texts[200:], right[200:]))


def test_a_policy_that_lists_its_contexts_still_knows_them():
    contexts = [{"prompt": text} for text in prompts(topics(80))]
    bandit = tr.Bandit(range(2), horizon=200, policy=tr.Optimistic3(contexts=contexts))
    assert len(bandit.decide_many(contexts * 2)) == 160


def test_mistakes_about_text_are_named():
    with pytest.raises(ValueError, match="both text and categorical"):
        tr.Bandit(range(2), text=["prompt"], categorical=["prompt"])
    with pytest.raises(TypeError, match="text must be a list"):
        tr.Bandit(range(2), text="prompt")
    with pytest.raises(ValueError, match="text lists 'prompt', but the context has 'Prompt'"):
        tr.Bandit(range(2), text=["prompt"]).decide({"Prompt": "hello"})
    with pytest.raises(TypeError, match="must be one string"):
        tr.Bandit(range(2), text=["prompt"]).decide({"prompt": [{"role": "user", "content": "hello"}]})


def test_predicting_reads_text_and_changes_no_later_choice():
    right = topics(600)
    texts, bandit, twin = prompts(right), *(tr.Bandit(range(3), horizon=600, seed=0) for _ in range(2))
    np.testing.assert_array_equal(play(bandit, texts[:400], right[:400]), play(twin, texts[:400], right[:400]))
    assert (bandit.predict({"prompt": texts[400:]})["reward"].argmax(1) == right[400:]).mean() > 0.9
    np.testing.assert_array_equal(play(bandit, texts[400:], right[400:]), play(twin, texts[400:], right[400:]))
