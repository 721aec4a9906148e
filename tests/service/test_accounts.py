"""Corrections, adjustments, keys and constraints that come and go, through the client."""

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tightrope as tr
from tests.service.conftest import SPEC, call, job, on_both, status
from tightrope.files.specs import Spec
from tightrope.files.tables import read_table
from tightrope.service import export

DAY, NOON = 86_400, 20_000.5 * 86_400
TENANTS = (
    SPEC + '[[constraints]]\nkind = "budget"\nname = "each"\noutcome = "usd"\nby = "tenant"\ntotal = 40\nmax_cost = 4\n'
)


@on_both
def test_the_calls_on_accounts_match_a_local_bandit_across_a_restart(start, state, tmp_path):
    service, twin = start(TENANTS), Spec.from_toml(TENANTS).build()
    for each in service.client, twin:
        each.add_constraint(tr.Quantile("seconds", 0.9, at_most=2))
        each.add_constraint(tr.Budget("usd", {"small": 90, "large": 60}, 4, by="action", name="models"))
        for step in range(12):
            context = {"tenant": ["acme", 7][step % 2], "size": step / 12}
            made = each.decide(context, max_cost={"usd": [2, 3]}, id=f"d{step}")
            assert set(made.prices) == {"usd", "each", "seconds", "models"}
            each.fail(made, quality=0, usd=0) if step == 5 else each.learn(made, usd=2, quality=step % 3, seconds=1)
        each.decide_many([{"tenant": "acme"}] * 2, max_cost={"usd": [[1, 1], [0.5, 0.5]]}, ids=["a", "b"])
        each.correct("d0", usd=1)
        each.adjust("each", 2.5, key="acme")
        each.set_limit("each", key=7, total=15, horizon=50)
        each.set_limit("models", key="large", total=70)
        each.remove_constraint("seconds")
    client = start(TENANTS).client
    for key in None, "acme", 7, "large":
        ours, theirs = client.status(key=key).constraints, twin.status(key=key).constraints
        assert [(c.name, c.level, c.limit) for c in ours] == [(c.name, c.level, c.limit) for c in theirs]
    assert client.status(key="acme").constraints[1].level == 1 + 5 * 2 + 1.5 + 2.5
    ours, theirs = (each.predict([{"size": 0.5}]) for each in (client, twin))
    np.testing.assert_array_equal(ours["quality"], theirs["quality"])
    assert (client.lookup("d5")["failed"], client.lookup("d0")["outcomes"]["usd"]) == (True, 1)

    export.write_log(state, None, tmp_path / "log.parquet")
    rows = read_table(tmp_path / "log.parquet").to_dicts()
    assert (rows[0]["usd"], rows[0]["seconds"], rows[0]["decision.max_cost"]) == (1, 1, '{"usd":[2.0,3.0]}')
    assert [row["id"] for row in rows if row["decision.failed"]] == ["d5"]


@on_both
def test_a_correction_after_expiry_mends_the_budgets_of_its_own_period(runners):
    spec, now = "expire_after = 1\n" + TENANTS + 'period = "day"', NOON
    runner = runners(spec, clock=lambda: now)

    def levels():
        return [each.spent for each in status(runners(spec, clock=lambda: now)).constraints]

    for id in "wrong", "unreported", *range(4):
        call(runner, "decide", id=id, context={"tenant": "acme"}, max_cost={"usd": 0})
        if id != "unreported":
            call(runner, "learn", id=id, outcomes={"usd": 4 * (id == "wrong")})
    call(runner, "add_constraint", constraint={"kind": "budget", "outcome": "usd", "total": 9, "name": "later"})
    before = levels()
    for _ in range(2):
        call(runner, "correct", id="wrong", outcomes={"usd": 3})
        assert levels() == [before[0] - 1, before[1] - 1, 0]
    now += DAY
    call(runner, "correct", id="wrong", outcomes={"usd": 1})
    assert levels() == [before[0] - 3, 0, 0]
    with pytest.raises(ValueError, match="expired before its 'usd' was reported, so use adjust"):
        call(runner, "correct", id="unreported", outcomes={"usd": 1})


def test_one_clock_reading_a_year_ahead_does_not_stop_a_budget_from_renewing(runners):
    spec, now = SPEC.replace("2000", "8") + 'period = "day"', NOON
    runner = runners(spec, clock=lambda: now)

    def spend_all():
        for count in range(10):
            try:
                call(runner, "learn", id=call(runner, "decide")["id"], outcomes={"usd": 4})
            except tr.BudgetExhausted:
                return count
        return None

    assert spend_all() == 2
    now += 365 * DAY
    runner.run([job("decide")])
    now -= 365 * DAY
    assert spend_all() == 0
    runner = runners(spec, clock=lambda: now)
    for _ in range(2):
        now += DAY
        assert spend_all() == 2


def test_the_status_the_metrics_and_the_page_stay_small_with_many_keys(start):
    service = start(TENANTS.replace("total = 2000", "total = 1e9"))
    service.client.decide_many([{"tenant": f"t{n}"} for n in range(3000)])
    service.client.adjust("each", 36, key="t77")
    texts = [service.http.get(url).text for url in ("status", f"{service.url}/metrics", service.url)]
    assert max(map(len, texts)) < 20_000
    families = text_string_to_metric_families(texts[1])
    samples = {(each.name, *sorted(each.labels.values())): each.value for one in families for each in one.samples}
    assert samples["tightrope_constraint_keys", "demo", "each", "exhausted"] == 1
    assert samples["tightrope_nearest_key_level", "demo", "each", "t77"] == 40
    assert "The tenant t77 has used up its limit (each)." in texts[2]
    service.client.adjust("each", 50, key="t1")
    assert "t1 has gone over its limit, and t77 has used up its limit (each)." in service.http.get(service.url).text
    for n in 2, 3:
        service.client.adjust("each", 50 - n, key=f"t{n}")
    assert "t1, t2 and t3 have gone over their limits, and 1 more is in trouble" in service.http.get(service.url).text
