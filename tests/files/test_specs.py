from datetime import UTC, date, datetime, timedelta

import pytest

from tests.files.samples import SPEC, spec
from tightrope.files.specs import Spec, read_spec

BUDGET = '[[constraints]]\nkind = "budget"\noutcome = "usd"\n'


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("500", 500),
        ("1e4", 10_000),
        ('"90s"', timedelta(seconds=90)),
        ('"15 min"', timedelta(minutes=15)),
        ('"1.5 Hours"', timedelta(minutes=90)),
        ('"7d"', timedelta(days=7)),
    ],
)
def test_expiry_is_a_count_or_a_duration(written, meant):
    assert spec(f"expire_after = {written}").expire_after == meant


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2026-03-31", date(2026, 3, 31)),
        ('"2026-03-31"', date(2026, 3, 31)),
        ("2026-03-31T18:00:00Z", datetime(2026, 3, 31, 18, tzinfo=UTC)),
        ('"2026-03-31 18:00"', datetime(2026, 3, 31, 18)),
    ],
)
def test_a_budget_can_end_on_a_date(written, meant):
    assert spec(f"{BUDGET}total = 1\nuntil = {written}").constraints[0].build().until == meant


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('feature = ["a"]', "unknown key 'feature': did you mean 'features'?"),
        (BUDGET + "totl = 1", "constraints #1: unknown key 'totl': did you mean 'total'?"),
        (BUDGET, "constraints #1: the key 'total' is missing"),
        (BUDGET + 'total = "2"', "constraints #1, total must be a number or a table, not '2'"),
        (BUDGET + "total = nan", "constraints #1, total must be a finite number or a table, not nan"),
        (BUDGET + "total = 1\nmax_cost = [1, true]", "constraints #1, max_cost #2 must be a number, not True"),
        (BUDGET + "total = 1\nseed = 1", "seed belongs to the whole bandit: move it above"),
        (BUDGET + "total = 2,5", "line 8, column 10): 'total = 2,5'"),
        (BUDGET.replace("budget", "budjet"), "unknown kind 'budjet': did you mean 'budget'?"),
        ('[[constraints]]\noutcome = "usd"', "each needs a kind"),
        ('[constraints]\nkind = "budget"', "double brackets"),
        ("fallback = 1.5", "fallback must be a string or an integer, not 1.5"),
        ('features = "topic"', "features must be a list, not 'topic'"),
        ("horizon = 2.5", "horizon must be an integer, not 2.5"),
        ('expire_after = "5 ms"', "expire_after must be a count of decisions or a duration"),
        ('expire_after = "1 month"', "expire_after must be a count of decisions or a duration"),
    ],
)
def test_a_fault_is_named_in_one_line(save, more, message):
    with pytest.raises(ValueError, match=r"^[^\n]*CSV: [^\n]*$") as caught:
        read_spec(save(SPEC + more))
    assert message in str(caught.value)


def test_a_spec_saved_on_windows(save):
    assert read_spec(save(SPEC.replace("\n", "\r\n").encode("utf-8-sig"))) == spec()


def test_outcomes_are_listed_once_with_the_objective_first():
    limit = '[[constraints]]\nkind = "average"\noutcome = "usd"\nper = "click"\nat_most = 1'
    assert Spec.from_toml(f'actions = [1]\nminimize = "click"\ntrack = ["a"]\n{limit}').outcomes == (
        "click",
        "usd",
        "a",
    )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_a_spec_from_windows(save, encoding):
    assert read_spec(save('actions = ["café"]\r\nseed = 1\r\n'.encode(encoding))).actions == ["café"]


def test_a_very_long_dotted_key_is_refused_at_once(save):
    with pytest.raises(ValueError, match="nested too deeply"):
        read_spec(save("a." * 30_000 + "b = 1"))
