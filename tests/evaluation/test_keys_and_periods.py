"""Backtests and estimates of limits by key and by action, of percentiles, and of budgets that roll over."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tests.evaluation.tables import logged, router, routing

DAY = 86_400
TABLE = routing().with_columns(
    tenant=pl.Series(["acme", "acme", "b", "c"] * 150), time=20_000 * DAY + pl.int_range(600) * DAY / 200
)
LOG = logged(TABLE).with_columns(TABLE["tenant"], TABLE["time"])
START = datetime.fromtimestamp(20_000 * DAY, UTC)
HALF_DAYS = {"period": timedelta(hours=12), "start": START}
CASES = {  # a constraint, and its level for always choosing the large model
    "tenants": (tr.Budget("usd", total=500, by="tenant", max_cost=[1, 5]), 1500),
    "totals": (tr.Budget("usd", total={"acme": 1000}, default=250, by="tenant", max_cost=[1, 5]), 3),
    "actions": (tr.Budget("usd", total={"small": 600, "large": 500}, by="action", max_cost=[1, 5]), 6),
    "tenants by day": (tr.Budget("usd", total=200, by="tenant", period="day", max_cost=[1, 5]), 500),
    "own horizon": (tr.Budget("usd", total=12_000, horizon=6000, max_cost=[1, 5]), 3000),
    "own period": (tr.Budget("usd", total=200, max_cost=[1, 5], **HALF_DAYS), 500),
    "rollover": (tr.Budget("usd", total=200, rollover=True, max_cost=[1, 5], **HALF_DAYS), 3000 - 5 * 200),
    "average by tenant": (tr.Average("usd", at_most=2, by="tenant"), 5),
    "average by action": (tr.Average("usd", at_most=4, by="action"), 5),
    "quantile": (tr.Quantile("usd", 0.8, at_most=2), 1),
}


@pytest.mark.parametrize("case", CASES)
def test_a_backtest_and_an_estimate_measure_the_limit_alike(case):
    constraint, level = CASES[case]
    bandit = router(constraint, features=["topic"])
    result, estimate = tr.backtest(bandit, TABLE, trials=1), tr.evaluate(bandit, LOG)
    name = bandit.constraints[0].name
    assert result.always["large"].levels[name].mean == pytest.approx(level)
    assert estimate.always["large"].levels[name].mean == pytest.approx(level)
    assert (result.always["large"].kept, estimate.always["large"].kept, result.hindsight.kept) == (False, False, True)
    assert result.totals["quality"] <= result.hindsight.totals["quality"].mean + 1e-6 or not result.kept
    assert estimate.totals["usd"] == pytest.approx(result.totals["usd"], rel=0.2)
    assert result.kept or constraint.kind != "budget" or case == "own horizon"
    assert result.report().charts and estimate.report().charts


def test_the_bandits_level_is_the_ledgers():
    bandit = router(tr.Budget("usd", total=500, by="tenant"), features=["topic"])
    result = tr.backtest(bandit, TABLE, trials=1, shuffle=False)
    twin = bandit.copy(int(np.random.SeedSequence(0).generate_state(1)[0]))
    twin.replay(
        TABLE.select("topic", "tenant"), {name: TABLE.select(f"^{name}:.*$").to_numpy() for name in twin.outcomes}
    )
    spent = [twin.status(key=key).constraints[0].spent for key in ("acme", "b", "c")]
    assert result.bandit.levels[bandit.constraints[0].name].mean == max(spent)


@pytest.mark.parametrize("constraint", [CASES["tenants"][0], CASES["quantile"][0]], ids=lambda each: each.kind)
def test_they_can_be_swept(constraint):
    result = tr.sweep(router(constraint, features=["topic"]), TABLE, trials=1)
    earned = [each.totals["quality"] for each in result.backtests.values()]
    assert earned[-1] > earned[0] + 50
    assert "buys" in result.report().html()


def test_an_outcome_that_is_seldom_scored_teaches_less_and_counts_in_full():
    bandit = tr.Bandit(["small", "large"], maximize="quality", features=["topic"])
    never, some, always = (tr.backtest(bandit, TABLE, trials=3, scored={"quality": part}) for part in (0, 0.1, 1))
    assert 290 < never.totals["quality"] < some.totals["quality"] - 20
    assert always.totals == tr.backtest(bandit, TABLE, trials=3).totals
    assert "for 10% of its decisions" in repr(some)
    with pytest.raises(ValueError, match="at most 1"):
        tr.backtest(bandit, TABLE, scored={"quality": 5})
