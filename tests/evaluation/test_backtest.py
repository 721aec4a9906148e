import json
import pickle
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tests.evaluation.tables import logged, router, routing

TABLE = routing()
DAY = 86_400


@pytest.fixture(scope="module")
def result():
    return tr.backtest(router(), TABLE, trials=3)


def test_the_bandit_lands_between_the_best_mix_and_hindsight(result):
    best_mix, ours, bound = (each.totals["quality"].mean for each in (result.best_mix, result.bandit, result.hindsight))
    assert best_mix + 20 < ours < bound
    assert result.kept
    assert 1100 < result.totals["usd"] <= 1200


def test_rivals_match_sums_over_the_table(result):
    small, large = TABLE["quality:small"].to_numpy(), TABLE["quality:large"].to_numpy()
    assert result.always["small"].totals["quality"].mean == pytest.approx(small.sum())
    assert result.always["large"].verdict == "no: usd at 2.5 times its limit"
    assert result.random.totals["quality"].mean == pytest.approx((small + large).sum() / 2)
    assert result.mix == pytest.approx({"small": 0.75, "large": 0.25})
    floor = tr.backtest(router(fallback="small"), TABLE, trials=1)  # with a fallback, no round may be skipped
    assert floor.hindsight.totals["quality"].mean == pytest.approx(small.sum() + np.sort(large - small)[-150:].sum())


def test_totals_match_a_loop_over_decide_and_learn():
    bandit = router()
    expected = tr.backtest(bandit, TABLE, trials=1, shuffle=False, seed=5).totals
    bandit = bandit.fresh(seed=int(np.random.SeedSequence(5).generate_state(1)[0]))
    for row in TABLE.iter_rows(named=True):
        try:
            decision = bandit.decide({"topic": row["topic"]})
        except tr.BudgetExhausted:
            continue
        bandit.learn(decision, {name: row[f"{name}:{decision.action}"] for name in expected})
    assert bandit.status().totals == pytest.approx(expected)


def test_the_same_seed_gives_the_same_json_and_the_bandit_is_unchanged(result):
    bandit, done = router(), []
    before = pickle.dumps(bandit)
    data = tr.backtest(bandit, TABLE, trials=3, progress=done.append).to_dict()
    assert pickle.dumps(bandit) == before
    assert json.dumps(data, allow_nan=False) == json.dumps(result.to_dict())
    assert (data["rounds"], list(data["totals"]), done[-1]) == (600, ["quality", "usd"], 1)
    assert done == sorted(done)
    assert tr.backtest(bandit, TABLE, trials=3, seed=1).totals != result.totals


def test_every_objective_is_shown_with_whether_the_limits_were_kept(result):
    table = result.report().tables[0]
    assert table.columns[-1] == "Limits kept"
    assert [row[-1].partition(":")[0] for row in table.rows] == ["yes", "yes", "no", "no", "yes", "yes"]
    assert "Random choice (breaks a limit)" in result._repr_html_()
    assert "Hindsight optimum (a bound)" in repr(result)


def test_every_kind_of_constraint_at_once():
    table = TABLE.with_columns(group=pl.int_range(600) % 3)
    bandit = router(
        tr.Budget("usd", total=1500, name="budget"),
        tr.Average("quality", at_least=0.55),
        tr.Average("usd", per="quality", at_most=4, name="value"),
        tr.Share("small", at_least=0.5),
        tr.Parity("usd", by="group", tolerance=0.3, name="fair"),
    )
    result = tr.backtest(bandit, table, trials=1)
    levels, totals, decided = result.bandit.levels, result.totals, 600 - result.bandit.refused.mean
    assert levels["budget"].mean == totals["usd"]
    assert levels["quality"].mean == pytest.approx(totals["quality"] / decided)
    assert levels["value"].mean == pytest.approx(totals["usd"] / totals["quality"])
    assert levels["small"].mean == pytest.approx((5 * decided - totals["usd"]) / 4 / decided)
    assert result.hindsight.kept
    assert len(result.plot().axes) == 12


def test_a_daily_budget_follows_the_clock_of_the_table():
    table = TABLE.with_columns(at=20_000 * DAY + pl.int_range(600) * DAY / 200)
    bandit = router(tr.Budget("usd", total=400, period="day", max_cost=[1, 5]), horizon=None)
    result = tr.backtest(bandit, table, trials=2, time="at")
    assert not result.shuffled
    assert result.kept
    assert 1000 < result.totals["usd"] <= 1200
    assert result.always["large"].levels["usd"].mean == 1000
    assert "3 periods" in result.report().html()
    with pytest.raises(ValueError, match="runs on the clock"):
        tr.backtest(bandit, TABLE)
    with pytest.raises(ValueError, match="cannot be shuffled"):
        tr.backtest(bandit, table, time="at", shuffle=True)


def test_outcomes_that_arrive_after_the_end_teach_nothing():
    bandit = tr.Bandit(["small", "large"], maximize="quality", features=["topic"])
    prompt, late = (tr.backtest(bandit, TABLE, trials=2, delay=delay).totals["quality"] for delay in (0, 600))
    assert prompt > 460 > 420 > late


def test_known_costs_make_the_budget_a_guarantee():
    costs = np.random.default_rng(0).lognormal(0, 2, (2, 600))
    table = TABLE.with_columns(pl.Series("usd:small", costs[0]), pl.Series("usd:large", costs[1]))
    assert tr.backtest(router(tr.Budget("usd", total=300)), table, trials=3, known="usd").kept


def test_refused_rounds_and_impossible_limits_are_reported():
    starved = tr.backtest(router(tr.Budget("usd", total=100, max_cost=[1, 5])), TABLE, trials=1)
    assert starved.bandit.refused.mean >= 500
    assert "Refused" in starved.report().tables[0].columns
    impossible = tr.backtest(router(tr.Average("usd", at_most=0.5)), TABLE, trials=1)
    assert (impossible.kept, impossible.hindsight) == (False, None)
    assert "Even in hindsight" in repr(impossible)


def test_minimizing():
    bandit = router(tr.Average("quality", at_least=0.7), maximize=None, minimize="usd")
    result = tr.backtest(bandit, TABLE, trials=1)
    assert result.hindsight.totals["usd"].mean < result.totals["usd"] < result.best_mix.totals["usd"].mean


def test_one_row_and_many_actions():
    result = tr.backtest(tr.Bandit(range(30)), {f"reward:{action}": [action] for action in range(30)}, trials=2)
    assert result.hindsight.totals["reward"].mean == 29
    assert result.report().tables[0].rows[1][0] == "Always 29"
    assert "The other 22" in result.report().html()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"trials": 0}, "trials"), ({"delay": -1}, "delay"), ({"seed": -1}, "seed"), ({"known": ["used"]}, "'usd'")],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        tr.backtest(router(), TABLE, **options)


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="did you mean 'trials'"):
        tr.backtest(router(), TABLE, trails=3)


def test_spending_is_drawn_against_its_pace_in_a_few_periods_and_by_period_in_many():
    table = TABLE.with_columns(time=20_000 * DAY + pl.int_range(600) * DAY / 200)
    for period, points in ("day", 200), ("hour", 72):
        bandit = router(tr.Budget("usd", total=400, period=period), horizon=None)
        result = tr.backtest(bandit, table, trials=1)
        spent = result.report().charts[2].lines[0].y
        assert len(spent) == points
        assert max(spent) == pytest.approx(result.bandit.levels["usd"].mean, abs=10)


def test_a_long_table_is_taken_in_parts_with_the_same_result(result, monkeypatch):
    log = logged(TABLE)
    whole = tr.evaluate(router(), log)
    monkeypatch.setattr("tightrope.evaluation.comparison._PART_ROWS", 77)
    assert tr.backtest(router(), TABLE, trials=3).to_dict() == result.to_dict()
    assert tr.evaluate(router(), log).to_dict() == whole.to_dict()


def test_a_used_bandit_keeps_what_it_learned_and_starts_with_its_whole_budget():
    bandit = router(features=["topic"])
    bandit.replay(TABLE.select("topic"), {name: TABLE.select(f"^{name}:.*$").to_numpy() for name in bandit.outcomes})
    spent = bandit.status().totals["usd"]
    assert 1100 < tr.backtest(bandit, TABLE, trials=1).totals["usd"] <= 1200
    assert bandit.status().totals["usd"] == spent > 1100
    late = [tr.backtest(each, TABLE, trials=1, delay=600).totals["quality"] for each in (bandit, bandit.fresh())]
    assert late[0] > late[1] + 20


def test_the_long_layout_with_varying_candidates():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"round": np.sort(rng.integers(300, size=1200)), "score": rng.random(1200)})
    table = table.with_columns(reward="score", usd=pl.col("score") ** 2)
    result = tr.backtest(
        tr.Bandit(None, features=["score"], constraints=[tr.Average("usd", at_most=1)]), table, trials=2
    )
    by_round = table.group_by("round").agg(best=pl.max("reward"), mean=pl.mean("reward")).sum()
    assert result.hindsight.totals["reward"].mean == pytest.approx(by_round["best"][0])
    assert result.random.totals["reward"].mean == pytest.approx(by_round["mean"][0])
    assert result.totals["reward"] > 0.95 * by_round["best"][0]


def test_levels_agree_with_the_ledger_where_some_groups_are_missing():
    table = TABLE.with_columns(group=pl.when(pl.col("topic") == "easy").then(pl.int_range(600) % 3))
    bandit = router(tr.Parity("usd", by="group", tolerance=5, name="fair"))
    result = tr.backtest(bandit, table, trials=1, shuffle=False)
    twin = bandit.copy(int(np.random.SeedSequence(0).generate_state(1)[0]))
    twin.replay(
        table.select("topic", "group"), {name: table.select(f"^{name}:.*$").to_numpy() for name in twin.outcomes}
    )
    assert result.bandit.levels["fair"].mean == pytest.approx(twin.status().constraints[0].level)


def test_a_budget_with_an_end_date():
    table = TABLE.with_columns(at=datetime(2030, 1, 1, tzinfo=UTC).timestamp() + pl.int_range(600) * DAY / 200)
    ending = {day: router(tr.Budget("usd", total=2400, until=f"2030-01-0{day}"), horizon=None) for day in (2, 3, 6)}
    assert [tr.backtest(ending[day], table, trials=1, time="at").limits[0].high for day in (3, 6)] == [2400, 1200]
    with pytest.raises(ValueError, match="ends on 2030-01-02, before 200 of"):
        tr.backtest(ending[2], table, time="at")


def test_an_optimizer_is_handed_over_and_anything_else_refused():
    assert tr.backtest(tr.Optimizer(tr.Simplex(2)), np.tile([1.0, 0.0], (50, 1))).to_dict()["rounds"] == 50
    with pytest.raises(TypeError, match="not a DataFrame"):
        tr.backtest(TABLE, router())
