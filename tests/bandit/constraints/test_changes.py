"""Constraints come and go while a bandit runs."""

import pytest

import tightrope as tr
from tests.bandit.ledger.test_budgets import until_refused
from tests.bandit.worlds import limit, taken, tiled


def test_a_constraint_on_a_new_outcome_counts_from_when_it_is_added(tmp_path):
    bandit, reward = tr.Bandit(range(2), seed=0), tiled(4000, [0, 1], 0.1)
    bandit.replay(None, {"reward": reward})
    earlier = bandit.decide()
    bandit.add_constraint(tr.Average("seconds", at_most=2))
    bandit.learn(earlier, reward=1, seconds=100)
    bandit.save(tmp_path / "saved")
    bandit, seconds = tr.load(tmp_path / "saved"), tiled(4000, [1, 3], 0.1)
    trace = bandit.replay(None, {"reward": reward, "seconds": seconds})
    assert limit(bandit).level == pytest.approx(taken(trace, seconds).mean()) == pytest.approx(1.97, abs=0.04)


def test_a_removed_constraint_stops_steering_and_the_others_keep_their_prices():
    limits = [tr.Share(0, at_least=0.5), tr.Average("seconds", at_most=2)]
    bandit = tr.Bandit(range(3), constraints=limits, model={"seconds": tr.Mean()}, seed=0)
    outcomes = {"reward": tiled(3000, [0, 0.5, 1], 0.1), "seconds": tiled(3000, [1, 1, 5], 0.1)}
    bandit.replay(None, outcomes)
    price = limit(bandit, 1).shadow_price
    bandit.remove_constraint("0")
    assert bandit.decide().prices == {"seconds": pytest.approx(price, rel=0.3)}
    assert (bandit.replay(None, outcomes).actions == 0).mean() < 0.05
    bandit.remove_constraint("seconds")
    assert (bandit.replay(None, outcomes).actions == 2).mean() > 0.95
    assert bandit.fresh().outcomes == ("reward", "seconds") and bandit.decide().prices == {}


def test_a_budget_added_again_starts_from_nothing():
    bandit = tr.Bandit(["a"], constraints=[budget := tr.Budget("usd", 2, 1, horizon=5)])
    first, _ = until_refused(bandit)
    bandit.remove_constraint("usd")
    bandit.add_constraint(budget)
    bandit.learn(first, usd=1)
    assert len(until_refused(bandit)) == 2 and bandit.status().totals["usd"] == 1


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (tr.Average("x", at_least=2), "contradictory"),
        (tr.Budget("usd", 1), "needs a horizon"),
        (tr.Share("b", at_least=0.1), "unknown action"),
        (tr.Average("y", at_most=1, name="x"), "two constraints are named"),
    ],
)
def test_a_refused_constraint_changes_nothing(constraint, message):
    bandit = tr.Bandit(["a"], constraints=[tr.Average("x", at_most=1)])
    before = bandit.settings
    with pytest.raises(ValueError, match=message):
        bandit.add_constraint(constraint)
    assert bandit.settings == before and bandit.decide().prices == {"x": 0}
