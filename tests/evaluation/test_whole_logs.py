"""Whatever a live bandit does, its log can be evaluated and learned from, in any format."""

import json

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tightrope.files.tables import read_table

ROUNDS = 900
QUALITY, USD = {"a": 0.2, "b": 0.5, 3: 0.9, "d": 0.6}, {"a": 1.0, "b": 2.0, 3: 3.0, "d": 2.0}
HABITS = ["among", "mappings", "arrays", "unnamed", "known", "max_cost", "clock", "tenants", "changes", "failures"]


def live(habits, rng):
    """A bandit that has run with these habits, a twin that has not, and the log."""
    now, unnamed = [1.8e9], "unnamed" in habits
    more = {"period": "day"} if "clock" in habits else {}
    more |= {"by": "tenant"} if "tenants" in habits else {}
    budget = tr.Budget("usd", total=10 * ROUNDS, **more)
    actions, rows = None if unnamed else ["a", "b", 3], []
    bandit = tr.Bandit(actions, constraints=[budget], horizon=ROUNDS, explore=0.5, seed=1, clock=lambda: now[0])
    for round in range(ROUNDS):
        now[0] += 200
        if "changes" in habits and not unnamed and round in (300, 600):
            bandit.add_action("d") if round == 300 else bandit.remove_action("a")
        offered, keywords = list(bandit.actions or QUALITY), {}
        if "among" in habits:
            offered = [offered[k] for k in rng.permutation(len(offered))[: rng.integers(1, 4)]]
            keywords |= {} if unnamed else {"among": offered}
        if "mappings" in habits:
            keywords["action_features"] = [{"size": QUALITY[name], "maker": str(name)} for name in offered]
        elif "arrays" in habits or unnamed:
            keywords["action_features"] = np.array([[QUALITY[name], USD[name]] for name in offered])
        if "known" in habits and round % 3:
            keywords["known"] = {"usd": [USD[name] for name in offered]}
        if "max_cost" in habits:
            keywords["max_cost"] = {"usd": 4}
        context = {"time": rng.random(), "id": "x"} | ({"tenant": f"t{round % 3}"} if "tenants" in habits else {})
        decision = bandit.decide(context, **keywords)
        name = offered[decision.action] if unnamed else decision.action
        outcomes = {"reward": QUALITY[name] + rng.normal(0, 0.1), "usd": USD[name]}
        if "failures" in habits and rng.random() < 0.05:
            bandit.fail(decision, outcomes := {"reward": 0.0, "usd": USD[name]})
        else:
            bandit.learn(decision, outcomes)
        rows.append(decision.log_row(outcomes) | {"best": max(QUALITY[each] for each in offered)})
    return bandit, bandit.fresh(explore=None), rows


@pytest.mark.parametrize("seed", range(14))
def test_any_log_can_be_evaluated_and_learned_from(seed, tmp_path):
    rng = np.random.default_rng(seed)
    habits = {habit for habit in HABITS if rng.random() < 0.35} | set(HABITS[seed:][:1])
    bandit, heir, rows = live(habits, rng)
    best = np.sum([row.pop("best") for row in rows]) * (0.95 if "failures" in habits else 1)
    path = tmp_path / "log"
    if seed % 3:
        frame = pl.DataFrame(rows, infer_schema_length=None)
        frame.write_csv(path) if seed % 3 == 1 else frame.write_parquet(path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))

    result = tr.evaluate(heir, path)
    assert result.totals == pytest.approx(tr.evaluate(heir, rows).totals), habits
    if "changes" not in habits:  # after which the heir lacks an action that the log had
        assert result.totals["reward"] == pytest.approx(best, rel=0.07), habits
    assert "fresh" in repr(tr.evaluate(bandit, rows))

    heir.warm_start(read_table(path))
    names = list(heir.actions or QUALITY)
    features = [
        {"size": QUALITY[name], "maker": str(name)} if "mappings" in habits else [QUALITY[name], USD[name]]
        for name in names
    ]
    shared = habits & {"mappings", "arrays", "unnamed"}
    predicted = heir.predict([{"time": 0.5, "id": "x"}], action_features=[features] if shared else None)["reward"][0]
    assert predicted == pytest.approx([QUALITY[name] for name in names], abs=0.1), habits


def test_a_batch_is_logged_as_single_decisions_are():
    contexts, among = [{"n": 1.0}, {"n": 2.0}], [["b", "a"], ["b"]]
    known = [{"usd": [2, 1]}, {"usd": [2]}]
    one, many = (tr.Bandit(["a", "b"], track=["usd"], seed=0) for _ in range(2))
    singles = [one.decide(c, among=a, known=k) for c, a, k in zip(contexts, among, known, strict=True)]
    rows = many.decide_many(contexts, among=among, known=known).log_rows(pl.DataFrame(contexts), reward=[0, 1])
    assert rows == [decision.log_row(reward=reward) for reward, decision in enumerate(singles)]
    assert (rows[0]["decision.among"], rows[1]["decision.known"]) == ('["b","a"]', '{"usd":[2.0]}')


def noise(seed, rounds=1500):
    rng = np.random.default_rng(seed)
    columns = {f"x{k}": rng.random(rounds) for k in range(4)}
    return pl.DataFrame(
        columns | {"action": rng.integers(2, size=rounds), "reward": rng.normal(size=rounds)}
    ).with_columns(probability=0.5)


@pytest.mark.parametrize("model", [tr.Trees, tr.Kernel])
def test_rows_that_a_bandit_has_learned_from_do_not_flatter_it(model, tmp_path):
    log, bandit = noise(0), tr.Bandit([0, 1], model=model())
    bandit.warm_start(log)
    bandit.save(tmp_path / "saved")
    again = log.sample(1000, shuffle=True, seed=0)
    for each in bandit, tr.load(tmp_path / "saved"):
        assert tr.evaluate(each, again).totals == tr.evaluate(bandit.fresh(), again).totals
    with pytest.raises(ValueError, match="has already learned from"):
        tr.evaluate(bandit, log, frozen=True)
    _, low, high = tr.evaluate(bandit, noise(1), frozen=True).bandit.totals["reward"]
    assert low < 0 < high


def test_new_rows_that_look_like_old_ones_are_not_taken_for_them():
    def log(seed):
        rng = np.random.default_rng(seed)
        return {
            "n": rng.integers(300, size=2000),
            "action": rng.integers(2, size=2000),
            "probability": [0.5] * 2000,
            "reward": rng.integers(2, size=2000),
        }

    bandit = tr.Bandit([0, 1])
    bandit.warm_start(log(0))
    for seed in range(1, 6):
        tr.evaluate(bandit, log(seed), frozen=True)


def test_a_frozen_bandit_keeps_to_what_it_knew():
    def log(best):
        actions = np.random.default_rng(best).integers(2, size=1000)
        return {
            "action": actions,
            "probability": [0.5] * 1000,
            "reward": (actions == best) + np.linspace(0, 0.01, 1000),
        }

    bandit = tr.Bandit([0, 1], memory=200)
    bandit.warm_start(log(0))
    frozen, learning = (tr.evaluate(bandit, log(1), frozen=each).totals["reward"] for each in (True, False))
    assert frozen < 100 < 500 < learning


def test_a_warm_start_takes_a_full_table():
    x = np.linspace(0, 1, 300)
    bandit = tr.Bandit(["up", "llama3:8b"])
    bandit.warm_start({"x": x, "round": range(300), "reward:up": x, "reward:llama3:8b": 1 - x, "seconds:up": x})
    assert bandit.predict([{"x": 0.1}, {"x": 0.8}])["reward"] == pytest.approx(
        np.array([[0.1, 0.9], [0.8, 0.2]]), abs=0.03
    )


def test_failures_stand_only_for_themselves_where_scores_are_rare():
    rng = np.random.default_rng(0)
    failed, scored = rng.random(4000) < 0.1, rng.random(4000) < 0.1
    reward = np.where(failed, 0, np.where(scored, rng.normal(1, 0.05, 4000), np.nan))
    log = {"action": [0] * 4000, "probability": [1.0] * 4000, "reward": reward, "decision.failed": failed}
    bandit = tr.Bandit([0])
    assert tr.evaluate(bandit, log).totals["reward"] == pytest.approx(0.9 * 4000, rel=0.02)
    bandit.warm_start(log)
    assert bandit.predict(1)["reward"][0, 0] == pytest.approx(0.9, abs=0.05)
