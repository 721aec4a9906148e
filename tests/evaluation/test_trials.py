import os

import numpy as np
import pytest
from scipy import stats

from tightrope.evaluation import trials


def test_interval_is_students():
    values = np.random.default_rng(0).normal(size=7)
    mean, low, high = trials.interval(values)
    assert (low, high) == pytest.approx(stats.t.interval(0.95, 6, mean, stats.sem(values)))
    assert trials.interval([3.0]) == (3, 3, 3)


def test_short_work_starts_no_process(monkeypatch):
    monkeypatch.setattr(trials, "_WORTH_WORKERS", float("inf"))
    ticks = []
    assert trials.run(os.getpid, [()] * 3, progress=ticks.append) == [os.getpid()] * 3
    assert ticks == [1, 1, 1]


def test_long_work_moves_to_other_processes_and_keeps_its_order(monkeypatch):
    monkeypatch.setattr(trials, "_WORTH_WORKERS", -1.0)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    results = trials.run(lambda n: (n, os.getpid()), [(n,) for n in range(5)])
    assert [n for n, *_ in results] == [0, 1, 2, 3, 4]
    assert [pid == os.getpid() for _, pid in results] == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("options", "words"), [({"jobs": 0}, "jobs must be"), ({"jobs": 2, "cluster": "x"}, "not both")]
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        trials.run(os.getpid, [()], **options)
