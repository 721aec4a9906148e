"""What becomes of an edited spec at a restart."""

import pytest

from tests.service.conftest import SPEC, call, look, on_both

pytestmark = on_both
EACH = (
    SPEC.replace("max_cost = 4", "max_cost = [1, 4]")
    + '[[constraints]]\nkind = "share"\naction = "small"\nat_most = 0.9'
)


@pytest.fixture
def reopened(runners):
    def reopened(spec, request=None, /, **body):
        """Start after a crash, make a call, and return the bandit."""
        runner = runners(spec)
        if request:
            call(runner, request, **body)
        return look(runner, lambda bandit, _: bandit)

    return reopened


def test_new_limits_and_actions_are_applied_and_spending_is_kept(reopened):
    reopened(EACH, "decide", among=["large"])
    edited = EACH.replace("2000", "3000").replace("0.9", "0.8").replace('"large"]', '"large", "huge"]')
    for _ in range(2):
        bandit = reopened("# a comment\n" + edited.replace("[1, 4]", "{huge = 9, small = 1, large = 4}"))
        assert (bandit.constraints[0].total, bandit.constraints[1].at_most) == (3000, 0.8)
        assert bandit.constraints[0].max_cost == {"small": 1, "large": 4, "huge": 9}
        assert bandit.status().constraints[0].level == 4


@pytest.mark.parametrize("actions", [["small", "large"], [7, 8]])
def test_a_new_max_cost_is_reserved_from_then_on(reopened, actions):
    reserved = 0
    for max_cost, dearest in ("4", 4), ("[1, 5]", 5), ("[2, 6]", 6), ("7", 7):
        spec = SPEC.replace('["small", "large"]', repr(actions)).replace("max_cost = 4", f"max_cost = {max_cost}")
        reserved += dearest
        assert reopened(spec, "decide", among=actions[1:]).status().constraints[0].level == reserved


def test_a_change_over_http_stands_until_that_line_is_edited(reopened):
    reopened(EACH, "set_limit", name="usd", limits={"total": 10})
    reopened(EACH, "add_action", name="huge", max_cost=9)
    reopened(EACH, "remove_action", name="large")
    for spec in EACH, EACH.replace("0.9", "0.95"):
        bandit = reopened(spec)
        assert (bandit.constraints[0].total, bandit.actions) == (10, ("small", "huge"))
    bandit = reopened(EACH.replace("2000", "20").replace("large", "huge").replace("4]", "9]"))
    assert (bandit.constraints[0].total, bandit.actions) == (20, ("small", "huge"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"quality"', '"clicks"', "maximize has changed from 'quality' to 'clicks'"),
        ("horizon = 1000", "horizon = 5000", "horizon has changed"),
        ('"usd"', '"eur"\nname = "usd"', "outcome of the constraint 'usd' has changed"),
        ("max_cost = [1, 4]", "", "max_cost of the constraint 'usd' has changed"),
        ("at_most = 0.9", "at_least = 0.1", "at_least of the constraint 'small' has changed"),
        ('outcome = "usd"', 'outcome = "usd"\nname = "money"', "would forget what it spent"),
        ('"large"]', '"big"]', "no longer lists 'large'"),
        ('"large"]', '"large", "huge"]', "max_cost"),
        ("0.9", "7", "at_most"),
    ],
)
def test_an_unsafe_edit_is_refused_by_name_and_nothing_of_it_is_applied(reopened, old, new, cause):
    reopened(EACH)
    with pytest.raises(ValueError, match=cause):
        reopened(EACH.replace(old, new).replace("2000", "3000"))
    assert reopened(EACH).constraints[0].total == 2000


def test_actions_keep_their_order(reopened):
    reopened(SPEC)
    with pytest.raises(ValueError, match="new ones last"):
        reopened(SPEC.replace('"small", ', '"small", "medium", '))


def test_constraints_come_and_go_and_the_others_keep_what_they_spent(reopened):
    daily = '\n[[constraints]]\nkind = "budget"\nname = "daily"\noutcome = "usd"\ntotal = 50\nperiod = "36 hours"'
    daily += "\nmax_cost = [1, 4]\nstart = 2020-01-01"
    reopened(EACH, "decide", among=["large"])
    for spec, levels in [
        (EACH + daily, {"usd": 8, "small": 0, "daily": 4}),
        (SPEC.replace("max_cost = 4", "max_cost = [1, 4]") + daily.replace("50", "60"), {"usd": 12, "daily": 8}),
    ]:
        bandit = reopened(spec, "decide", among=["large"])
        assert {each.name: each.level for each in bandit.status().constraints} == levels
    reopened(spec, "remove_constraint", name="daily")
    assert [each.name for each in reopened(spec).constraints] == ["usd"]


def test_only_the_edited_totals_of_keys_are_applied(reopened):
    spec = SPEC.replace("total = 2000", 'name = "each"\nby = "tenant"\ntotal = {a = 10, b = 20, c = 30}\ndefault = 5')
    reopened(spec, "set_limit", name="each", limits={"key": "a", "total": 11})
    bandit = reopened(spec.replace("b = 20, c = 30", "b = 21, d = 40"))
    assert [bandit.status(key=key).constraints[0].limit for key in "abcde"] == [11, 21, 5, 40, 5]
