import json

import numpy as np
import pytest

import tightrope as tr
from tests.evaluation.tables import logged, router, routing

TABLE = routing()


def test_each_point_is_the_backtest_with_that_limit():
    bandit = router()
    result = tr.sweep(bandit, TABLE, "usd", [1800, 900], trials=2)
    alone = tr.backtest(router(tr.Budget("usd", total=900, max_cost=[1, 5])), TABLE, trials=2)
    assert list(result.backtests) == [900, 1800]
    assert result.backtests[900].to_dict() == alone.to_dict()
    assert result.backtests[1800].totals["quality"] > alone.totals["quality"] + 50
    assert bandit.constraints[0].total == 1200
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["backtests"][0]["value"] == 900


def test_by_default_the_values_span_the_single_actions():
    result = tr.sweep(router(), TABLE, trials=1)
    assert (min(result.backtests), max(result.backtests)) == (750, 3000)
    assert [row[-1] for row in result.report().tables[1].rows] == ["at every value", "from 3,000"]
    assert "Always large" in result._repr_html_()


@pytest.mark.parametrize(
    ("constraint", "bound"),
    [
        (tr.Average("usd", at_least=2, at_most=3), "at_most"),
        (tr.Share("small", at_least=0.5), None),
        (tr.Parity("usd", by="topic"), None),
    ],
)
def test_a_looser_limit_never_lowers_the_bound(constraint, bound):
    result = tr.sweep(router(constraint), TABLE, bound=bound, trials=1)
    best = [round(each.hindsight.totals["quality"].mean, 3) for each in result.backtests.values()]
    assert best == sorted(best, reverse=result.bound == "at_least")
    assert len(set(best)) > 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("used", [1]), "did you mean 'usd'"), (("usd", []), "at least one"), (("usd", [-1]), "total")],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        tr.sweep(router(), TABLE, *arguments)


def test_two_bounds_need_a_choice():
    with pytest.raises(ValueError, match="two bounds"):
        tr.sweep(router(tr.Average("usd", at_least=2, at_most=3)), TABLE)


def test_with_a_longer_horizon_the_figures_are_those_that_go_in_the_spec():
    result = tr.sweep(router(rounds=12_000), TABLE, values=[18_000, 30_000], trials=1)
    report = result.report()
    buys, used = (chart.lines[0] for chart in report.charts)
    assert buys.x == pytest.approx([20 * each.totals["usd"] for each in result.backtests.values()])
    assert (used.x, [*used.y]) == ([18_000, 30_000], buys.x)
    assert [row[2].mean for row in report.tables[0].rows] == buys.x


def test_a_log_sizes_a_budget_about_as_the_whole_table_does():
    table, bandit = routing(3000), router(rounds=3000, fallback="small")
    estimates = tr.sweep(bandit, logged(table), values=[4000, 8000], baseline="small")
    truths = tr.sweep(bandit, table, values=[4000, 8000], trials=1)
    for value, each in estimates.evaluations.items():
        assert each.totals == pytest.approx(truths.backtests[value].totals, rel=0.04)
    assert "Lift" in estimates.report().html()
    assert (min(default := tr.sweep(bandit, logged(table)).results), max(default)) == pytest.approx(
        (3750, 15_000), 0.02
    )
    with pytest.raises(TypeError, match="option for a log 'trials'"):
        tr.sweep(bandit, logged(table), trials=3)


def test_a_limit_within_an_estimates_interval_is_unclear_and_not_broken():
    log = logged(routing(3000))
    log = log.with_columns(usd=log["usd"] * np.random.default_rng(0).uniform(0.5, 1.5, 3000))
    bandit = router(tr.Budget("usd", total=4000), rounds=3000, fallback="small")
    level = round(tr.evaluate(bandit, log).always["large"].totals["usd"].mean)
    result = tr.sweep(bandit, log, values=[level // 2, level, 20_000])
    assert result.report().tables[1].rows[1][-1] == f"from 20,000; unclear at {level:,}"
