from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import routing
from tests.bandit.worlds import beliefs, play, taken

# Each maps a hidden bit, and a random generator, to a context that gives the bit away.
KINDS = {
    "array": lambda bit, rng: np.array([bit, rng.random()]),
    "integer array": lambda bit, rng: np.array([bit, 3]),
    "single precision": lambda bit, rng: np.array([bit, 3], np.float32),
    "list with a gap": lambda bit, rng: [bit, None],
    "boolean": lambda bit, rng: {"on": bool(bit)},
    "NumPy scalars": lambda bit, rng: {"on": np.bool_(bit), "size": np.int8(3), "word": np.str_("x")},
    "decimal": lambda bit, rng: {"price": Decimal("0.1") * bit},
    "text": lambda bit, rng: {"topic": ["", "数学"][bit], "user": f"never seen before {rng.random()}"},
    "tiny": lambda bit, rng: {"size": 1e-12 * bit},
    "huge, with an offset": lambda bit, rng: {"stamp": 1e15 + 1e3 * bit},
    "skewed": lambda bit, rng: {"size": np.exp(8 * bit + 6 * rng.random() ** 2)},
    "missing or not": lambda bit, rng: {"size": rng.random() if bit else [None, np.nan, pd.NA][rng.integers(3)]},
    "absent or not": lambda bit, rng: {"topic": "x"} if bit else None,
    "nested array": lambda bit, rng: {"embedding": (bit, 1 - bit, rng.random()), "topic": "x"},
    "row of a frame": lambda bit, rng: pd.Series({"on": bit, "topic": "x"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_context_is_learned_from_and_survives_a_log(kind):
    rng, bandit, log = np.random.default_rng(0), tr.Bandit(range(2), seed=0), []
    for bit in rng.integers(2, size=300).tolist():
        decision = bandit.decide(KINDS[kind](bit, rng))
        bandit.learn(decision, reward=(reward := (decision.action == bit) + 0.1 * rng.normal()))
        log.append(decision.log_row(reward=reward))
    assert np.mean([row["reward"] for row in log[200:]]) > 0.85
    heir = bandit.fresh()
    heir.warm_start(log)
    for bit in (0, 1):
        context = KINDS[kind](bit, rng)
        assert beliefs(heir, context) == pytest.approx(beliefs(bandit, context), abs=0.1)


def test_categorical_numbers_are_labels_however_they_are_written():
    bandit = tr.Bandit(["a"], categorical=["zip"], model=tr.Linear())
    bandit.warm_start({"action": ["a"] * 300, "zip": [1, 2, 3] * 100, "reward": [0, 5, 1] * 100})
    assert [beliefs(bandit, {"zip": code})["a"] for code in (2, 2.0, "2", 3)] == pytest.approx([5, 5, 5, 1], abs=0.05)


def test_only_the_listed_features_are_seen():
    bandit = tr.Bandit(["a"], features=["x"])
    bandit.warm_start({"action": ["a"] * 100, "x": [1] * 100, "leak": [0, 2] * 50, "reward": [0, 2] * 50})
    assert beliefs(bandit, {"x": 1, "leak": 2, "anything": object()}) == beliefs(bandit, {"x": 1})


def test_a_key_that_appears_late_is_learned():
    bandit = tr.Bandit(range(2), seed=0)
    play(bandit, 1000, lambda d: {"reward": 0.5}, lambda t: {"x": t % 7})
    late = play(bandit, 1500, lambda d: {"reward": d.action == d.context["new"]}, lambda t: {"new": t % 2, "x": t % 7})
    assert np.mean([d.action == d.context["new"] for d in late[-300:]]) > 0.9


ROWS = [
    {"size": None if t % 5 == 4 else t / 7, "topic": [*"pq", None][t % 3], "on": [True, False, None, True][t % 4]}
    | {"zip": [10, 20, None][t % 3], "vector": None if t == 9 else [t % 2, 0.5], "sex": "fm"[t % 2]}
    for t in range(60)
]
TABLES = {
    "rows": lambda: ROWS,
    "columns": lambda: {key: [row[key] for row in ROWS] for key in ROWS[0]},
    "pandas": lambda: pd.DataFrame(ROWS, index=range(100, 40, -1)),
    "pandas, nullable": lambda: pd.DataFrame(ROWS).convert_dtypes().astype({"topic": "category"}),
    "polars": lambda: pl.DataFrame(ROWS, strict=False),
    "polars, typed": lambda: pl.DataFrame(ROWS, strict=False).cast(
        {"topic": pl.Categorical, "vector": pl.Array(pl.Float64, 2)}
    ),
}


@pytest.mark.parametrize("table", TABLES)
def test_a_batch_in_any_form_equals_single_calls(table):
    limits = [tr.Budget("usd", 150, max_cost=1), tr.Parity("usd", by="sex")]
    single = tr.Bandit(["a", "b"], constraints=limits, categorical=["zip"], horizon=200, seed=0)
    batch, rng = single.fresh(), np.random.default_rng(0)
    for _ in range(3):
        decisions = [single.decide(row) for row in ROWS]
        many = batch.decide_many(TABLES[table]())
        assert list(many) == decisions
        outcomes = pd.DataFrame({"reward": rng.random(60), "usd": rng.random(60) * (1 + (many.actions == "b")) / 2})
        batch.learn_many(many, outcomes)
        for decision, row in zip(decisions, outcomes.to_dict("records"), strict=True):
            single.learn(decision, row)
    assert batch.status() == single.status()


def test_a_backtest_equals_single_calls():
    x, reward, usd = routing(600)
    single = tr.Bandit(range(3), constraints=[tr.Budget("usd", 300)], horizon=600, seed=0)
    batch, decisions = single.fresh(), []
    trace = batch.replay(x, {"reward": reward, "usd": usd}, delay=5)
    for t in range(605):
        if t < 600:
            decisions.append(single.decide(x[t]) if trace.actions[t] >= 0 else None)
        if t >= 5 and (decision := decisions[t - 5]):
            single.learn(decision, reward=reward[t - 5, decision.action], usd=usd[t - 5, decision.action])
    assert [d.probability for d in decisions if d] == trace.probabilities[trace.actions >= 0].tolist()
    assert batch.status().totals == single.status().totals


def test_a_batch_that_runs_out_is_cancelled_whole():
    bandit = tr.Bandit(["a"], constraints=[tr.Budget("usd", 3, max_cost=1)], horizon=10)
    with pytest.raises(tr.BudgetExhausted) as caught:
        bandit.decide_many(4, ids=list("pqrs"))
    assert (len(caught.value.cancelled), bandit.status().decisions) == (3, 0)
    assert len(bandit.decide_many(0)) == 0
    assert list(bandit.decide_many(3, ids=list("pqr")).ids) == list("pqr")


@pytest.mark.parametrize("known", [(), ("usd",)], ids=str)
@pytest.mark.parametrize(
    "limit",
    [tr.Budget("usd", 2500), tr.Average("usd", at_most=0.5), tr.Parity("usd", by="group", tolerance=0.05)],
    ids=lambda limit: limit.kind,
)
def test_units_do_not_matter(limit, known):
    x, reward, usd = routing(5000)
    results = []
    for feature, gain, cost in ((1, 1, 1), (1e9, 100, 1e6), (1e-9, 1e-6, 1e-9)):
        scaled = replace(limit, **{k: getattr(limit, k) * cost for k in ("total", "at_most") if hasattr(limit, k)})
        bandit = tr.Bandit(range(3), constraints=[scaled], horizon=5000, features=["x"], seed=0)
        contexts = {"x": x[:, 0] * feature, "group": x[:, 0] > 0.3}
        trace = bandit.replay(contexts, {"reward": reward * gain, "usd": usd * cost}, known=known)
        results.append(taken(trace, reward).sum())
    assert results == pytest.approx([results[0]] * 3, rel=0.005)


def test_arguments_can_be_given_by_name():
    bandit = tr.Bandit(["a"])
    bandit.learn(decision=bandit.decide(), outcomes={"reward": 1})
    bandit.learn_many(decisions=bandit.decide_many(2), outcomes={"reward": [2, 3]})
    assert bandit.status().totals["reward"] == 6


@pytest.mark.parametrize("setting", ["features", "categorical"])
@pytest.mark.parametrize("slip", ["user_topik", "User Topic", "user_topics", "user_tpic", "user_tpoic", "usertopic"])
def test_a_misspelt_feature_is_not_ignored(setting, slip):
    bandit = tr.Bandit(["a"], **{setting: [slip]})
    for call in (lambda: bandit.decide({"user_topic": 1}), lambda: bandit.decide_many({"user_topic": [1]})):
        with pytest.raises(ValueError, match=f"{setting} lists '{slip}', but the context has 'user_topic'"):
            call()
    assert bandit.status().decisions == 0
    bandit.decide({"user_topic": 1, slip: None})
    bandit.decide_many({"user_topic": [1], slip: [None]})


@pytest.mark.parametrize(("listed", "other"), [("x1", "x2"), ("price_a", "price_b"), ("min_price", "max_price")])
def test_a_listed_feature_may_be_absent_beside_its_kin(listed, other):
    assert tr.Bandit(["a"], features=[listed]).decide({other: 1}).action == "a"


def test_a_frame_with_a_repeated_column_is_refused_by_name():
    with pytest.raises(ValueError, match="more than one column named 'size'"):
        tr.Bandit(["a"]).decide_many(pd.DataFrame([[1, 2]], columns=["size", "size"]))


def test_a_row_of_numbers_reads_alike_in_any_order_and_is_held_to_the_limit():
    bandit, row = tr.Bandit(range(2)), {key: float(j) for j, key in enumerate("abcdef")}
    bandit.decide(row)
    encode = bandit._core.features.encode
    assert list(encode(row)) == list(encode(dict(reversed(row.items())))) == [0, 1, 2, 3, 4, 5]
    np.testing.assert_array_equal(encode(row | {"c": np.nan}), [0, 1, np.nan, 3, 4, 5])
    for bad in (np.inf, -1e31):
        with pytest.raises(ValueError, match="'c'"):
            bandit.decide(row | {"c": bad})
