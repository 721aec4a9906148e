"""When a refused caller is told to come back."""

from types import SimpleNamespace

import pytest

pytest.importorskip("litellm", reason="it needs litellm[proxy]: run make test-litellm")
from tightrope.litellm.shortfall import HELD_WAIT, Shortfall


def budget(**changes):
    spent = {"by": None, "limit": 10, "spent": 9, "remaining": 1, "renews": 1100, "ends": None}
    return SimpleNamespace(**spent | changes)


@pytest.mark.parametrize(
    ("budgets", "wait"),
    [
        ([budget(), budget(renews=1500.5), budget(renews=9000, spent=0, remaining=10)], 501),
        ([budget(spent=1)], HELD_WAIT),
        ([budget(), budget(renews=None)], None),
        ([budget(limit=1, spent=0)], None),
        ([budget(), budget(ends=900, spent=0, remaining=10)], None),
        ([], None),
    ],
)
def test_the_wait_is_until_every_budget_could_pay(budgets, wait):
    assert Shortfall(budgets, needed=2, now=1000).retry_after == wait
