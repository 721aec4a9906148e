"""What becomes of an edited spec at a restart."""

import pytest

from tests.service.conftest import SPEC
from tightrope.service import calls
from tightrope.service.keeper import Keeper

EACH = (
    SPEC.replace("max_cost = 4", "max_cost = [1, 4]")
    + '[[constraints]]\nkind = "share"\naction = "small"\nat_most = 0.9'
)


def reopened(folder, spec, call=None, **body):
    """Start, make a call, and stop as a crash would. Returns the bandit."""
    held = Keeper(folder / "demo", spec)
    if call:
        call(held.bandit, held.journal, body)
        held.store.commit()
    held.store.close()
    return held.bandit


def test_new_limits_and_actions_are_applied_and_spending_is_kept(tmp_path):
    reopened(tmp_path, EACH, calls.decide, among=["large"])
    edited = EACH.replace("2000", "3000").replace("0.9", "0.8").replace('"large"]', '"large", "huge"]')
    for _ in range(2):
        bandit = reopened(tmp_path, "# a comment\n" + edited.replace("[1, 4]", "{huge = 9, small = 1, large = 4}"))
        assert (bandit.constraints[0].total, bandit.constraints[1].at_most) == (3000, 0.8)
        assert bandit.constraints[0].max_cost == {"small": 1, "large": 4, "huge": 9}
        assert bandit.status().constraints[0].level == 4


@pytest.mark.parametrize("actions", [["small", "large"], [7, 8]])
def test_a_new_max_cost_is_reserved_from_then_on(tmp_path, actions):
    reserved = 0
    for max_cost, dearest in ("4", 4), ("[1, 5]", 5), ("[2, 6]", 6), ("7", 7):
        spec = SPEC.replace('["small", "large"]', repr(actions)).replace("max_cost = 4", f"max_cost = {max_cost}")
        reserved += dearest
        assert reopened(tmp_path, spec, calls.decide, among=actions[1:]).status().constraints[0].level == reserved


def test_a_change_over_http_stands_until_that_line_is_edited(tmp_path):
    reopened(tmp_path, EACH, calls.set_limit, name="usd", limits={"total": 10})
    reopened(tmp_path, EACH, calls.add_action, name="huge", max_cost=9)
    reopened(tmp_path, EACH, calls.remove_action, name="large")
    for spec in EACH, EACH.replace("0.9", "0.95"):
        bandit = reopened(tmp_path, spec)
        assert (bandit.constraints[0].total, bandit.actions) == (10, ("small", "huge"))
    bandit = reopened(tmp_path, EACH.replace("2000", "20").replace("large", "huge").replace("4]", "9]"))
    assert (bandit.constraints[0].total, bandit.actions) == (20, ("small", "huge"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"quality"', '"clicks"', "maximize has changed from 'quality' to 'clicks'"),
        ("horizon = 1000", "horizon = 5000", "horizon has changed"),
        ('"usd"', '"eur"', "outcome of the constraint 'usd' has changed"),
        ("max_cost = [1, 4]", "", "max_cost of the constraint 'usd' has changed"),
        ("at_most = 0.9", "at_least = 0.1", "at_least of the constraint 'small' has changed"),
        ("0.9", '0.9\n[[constraints]]\nkind = "average"\noutcome = "usd"\nat_most = 1', "number of constraints"),
        ('"large"]', '"big"]', "no longer lists 'large'"),
        ('"large"]', '"large", "huge"]', "max_cost"),
        ("0.9", "7", "at_most"),
    ],
)
def test_an_unsafe_edit_is_refused_by_name_and_nothing_of_it_is_applied(tmp_path, old, new, cause):
    reopened(tmp_path, EACH)
    with pytest.raises(ValueError, match=cause):
        reopened(tmp_path, EACH.replace(old, new).replace("2000", "3000"))
    assert reopened(tmp_path, EACH).constraints[0].total == 2000


def test_actions_keep_their_order(tmp_path):
    reopened(tmp_path, SPEC)
    with pytest.raises(ValueError, match="new ones last"):
        reopened(tmp_path, SPEC.replace('"small", ', '"small", "medium", '))
