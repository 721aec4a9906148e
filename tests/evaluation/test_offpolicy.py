import json
import pickle

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tests.evaluation.tables import ACTIONS, logged, router, routing

TABLE = routing(2000)
LOG = logged(TABLE)


def test_both_estimates_agree_with_a_backtest_on_the_whole_table():
    bandit = router(tr.Budget("usd", total=4000), tr.Share("small", at_least=0.1), rounds=2000)
    before = pickle.dumps(bandit)
    result, truth = tr.evaluate(bandit, LOG), tr.backtest(bandit, TABLE, trials=2)
    assert pickle.dumps(bandit) == before
    for estimate in (result.doubly_robust, result.self_normalised):
        assert estimate.totals["quality"].mean == pytest.approx(truth.totals["quality"], rel=0.03)
        assert estimate.levels["usd"].low < truth.totals["usd"] < estimate.levels["usd"].high
        assert estimate.levels["small"].mean == pytest.approx(0.75, abs=0.03)
    assert result.logged.totals["usd"].mean == pytest.approx(LOG["usd"].sum())
    assert result.logged.kept is False
    assert 950 < result.effective_sample_size < 1500
    assert json.dumps(result.to_dict(), allow_nan=False) == json.dumps(tr.evaluate(bandit, LOG).to_dict())
    assert "effective sample size" in result.report().html()


def test_ratios_and_parity_are_estimated():
    bandit = router(
        tr.Average("usd", per="quality", at_most=10), tr.Parity("quality", by="topic", name="fair"), features=["topic"]
    )
    result = tr.evaluate(bandit, LOG).doubly_robust
    assert result.levels["usd"].mean == pytest.approx(result.totals["usd"].mean / result.totals["quality"].mean)
    assert result.levels["fair"].high < 0.1
    assert result.kept is True


def test_columns_may_have_other_names():
    renamed = LOG.rename({"action": "model", "probability": "p"})
    bandit = router(rounds=2000)
    assert tr.evaluate(bandit, renamed, action="model", probability="p").totals == tr.evaluate(bandit, LOG).totals


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (logged(TABLE, small=1), "never took 'large'"),
        (LOG[:20], "effective sample size"),
        (LOG.with_columns(probability=1.0), "gave no chance"),
        (LOG.with_columns(probability=0.25), "weights average"),
        (LOG.with_columns(quality=pl.when(action="small").then("quality")), "'quality' is missing"),
    ],
)
def test_a_log_that_cannot_support_the_estimate_is_refused(log, words):
    with pytest.raises(ValueError, match=f"cannot support an estimate.*{words}"):
        tr.evaluate(router(rounds=2000), log)


def test_a_log_of_clicks_alone_needs_a_default():
    clicked = np.random.default_rng(1).random(2000) < 0.2
    log = LOG.select("action", "probability", click=pl.when(pl.Series(clicked)).then(1.0))
    with pytest.raises(ValueError, match="defaults="):
        tr.evaluate(tr.Bandit(ACTIONS, maximize="click"), log)
    total = tr.evaluate(tr.Bandit(ACTIONS, maximize="click", defaults={"click": 0}), log).doubly_robust.totals["click"]
    assert total.low < 400 < total.high


def test_outcomes_missing_for_one_action_more_than_another_bias_nothing():
    lost = pl.Series(np.random.default_rng(1).random(2000) < 0.7) & (LOG["action"] == "small")
    result = tr.evaluate(router(rounds=2000), LOG.with_columns(quality=pl.when(~lost).then("quality")))
    total = result.logged.totals["quality"]
    assert total.low < LOG["quality"].sum() < total.high
    assert "is missing in" in repr(result)


def test_single_actions_and_lifts_are_those_of_an_ab_test():
    result = tr.evaluate(router(rounds=2000), LOG, baseline="small")
    small, large = (LOG.filter(action=name)["quality"] for name in ACTIONS)
    assert result.always["large"].totals["quality"].mean == pytest.approx(2000 * large.mean())
    mean, low, high = result.always["large"].lift["quality"]
    assert mean == pytest.approx(2000 * (large.mean() - small.mean()))
    welch = 1.96 * 2000 * np.sqrt(small.var() / len(small) + large.var() / len(large))
    assert (high - low) / 2 == pytest.approx(welch, rel=0.1)
    assert result.lift["quality"].mean == pytest.approx(result.totals["quality"] - 2000 * small.mean())
    assert result.always["small"].lift["quality"] == (0, 0, 0)
    with pytest.raises(ValueError, match="did you mean 'small'"):
        tr.evaluate(router(), LOG, baseline="smal")


def test_a_rule_in_a_column_is_judged_and_is_no_feature():
    log = LOG.with_columns(by_topic=pl.col("topic").replace({"hard": "large", "easy": "small"}))
    result = tr.evaluate(router(rounds=2000), log, rules="by_topic", baseline="by_topic")
    assert result.totals == tr.evaluate(router(rounds=2000), LOG).totals
    _, low, high = result.rules["by_topic"].totals["quality"]
    assert low < 0.8 * 2000 < high
    assert result.lift["quality"].high < 0 and result.lift["usd"].high < 0  # it has a budget to keep


def test_an_action_that_the_log_seldom_took_gets_no_estimate():
    result = tr.evaluate(router(tr.Share("large", at_most=0.001), features=["topic"]), logged(TABLE, small=0.99))
    assert list(result.always) == ["small"]
    assert "too little about always choosing 'large'" in repr(result)
