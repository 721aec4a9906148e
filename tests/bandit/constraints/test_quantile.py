import numpy as np
import pytest
from scipy.stats import norm

import tightrope as tr
from tests.bandit.worlds import limit, taken, tiled


def latencies(rounds, seed=0):
    """The better action is over 2 seconds in a fifth of its calls, and the other in a hundredth."""
    medians = 2 / np.exp(0.5 * norm.isf([0.01, 0.2]))
    return medians * np.random.default_rng(seed).lognormal(0, 0.5, (rounds, 2))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_percentile_is_kept_by_the_best_mixture(sign):
    quantile = tr.Quantile("seconds", 0.95, at_most=2) if sign > 0 else tr.Quantile("seconds", 0.05, at_least=-2)
    bandit, seconds = tr.Bandit(range(2), constraints=[quantile], seed=0), sign * latencies(20_000)
    trace = bandit.replay(None, {"reward": tiled(20_000, [0, 1], 0.1), "seconds": seconds})
    level = np.quantile(taken(trace, seconds), quantile.q)
    assert 1.9 < sign * level <= 2.01 and trace.actions.mean() == pytest.approx(0.04 / 0.19, abs=0.04)
    assert limit(bandit).level == pytest.approx(level, rel=0.012) and limit(bandit).state in ("ok", "binding")
    assert bandit.outcomes == ("reward", "seconds")


def test_a_new_limit_holds_from_then_on():
    bandit = tr.Bandit(range(2), constraints=[tr.Quantile("seconds", 0.95, at_most=0.5)], seed=0)
    bandit.replay(None, {"reward": tiled(3000, [0, 1], 0.1), "seconds": latencies(3000)})
    assert limit(bandit).state == "infeasible"
    bandit.set_limit("seconds", at_most=10)
    trace = bandit.replay(None, {"reward": tiled(3000, [0, 1], 0.1), "seconds": latencies(3000, 1)})
    assert limit(bandit).state == "ok" and trace.actions[1000:].mean() > 0.95


def test_known_defaulted_and_corrected_values_count():
    bandit = tr.Bandit(
        ["a"], constraints=[tr.Quantile("seconds", 0.5, at_most=2)], defaults={"seconds": 9}, expire_after=2
    )
    bandit.learn(first := bandit.decide(), seconds=1)
    assert (limit(bandit).level, limit(bandit).state) == (pytest.approx(1, rel=0.01), "ok")
    bandit.correct(first, seconds=3)
    assert (limit(bandit).level, limit(bandit).state) == (pytest.approx(3, rel=0.01), "violated")
    bandit.decide()
    for _ in range(3):
        bandit.decide(known={"seconds": [1]})
    assert (limit(bandit).level, limit(bandit).state) == (pytest.approx(1, rel=0.01), "ok")


@pytest.mark.parametrize("q", [0, 1, 95])
def test_q_is_a_fraction(q):
    with pytest.raises(ValueError, match="between 0 and 1"):
        tr.Quantile("seconds", q, at_most=2)
