"""Actions that were written off: one that has improved, and one whose first cost was a mistake."""

import numpy as np
import pytest

import tightrope as tr

ROUNDS = 12_000


def coins(seed, rise, delay=0, **settings):
    """The actions taken, if the worst of three rises by this much after a third of the rounds."""
    random, chances = np.random.default_rng(seed), np.tile([0.6, 0.5, 0.3], (ROUNDS, 1))
    chances[ROUNDS // 3 :, 2] += rise
    values, x = 1.0 * (random.random(chances.shape) < chances), random.normal(size=(ROUNDS, 2))
    table = {"loss": -values} if "minimize" in settings else {"reward": values}
    return tr.Bandit(range(3), horizon=ROUNDS, seed=seed, **settings).replay(x, table, delay=delay).actions


@pytest.mark.parametrize("settings", [{}, {"delay": 100}, {"minimize": "loss"}], ids=["prompt", "late", "loss"])
def test_a_dropped_action_that_improves_is_taken_up_again(settings):
    assert all((coins(seed, 0.6, **settings)[-2000:] == 2).mean() > 0.9 for seed in range(6))


@pytest.mark.parametrize("delay", [0, 500])
def test_retrials_of_an_action_that_stays_poor_are_few(delay):
    assert np.mean([(coins(seed, 0, delay)[2000:] == 2).mean() for seed in range(6)]) < 0.01


def test_retrials_follow_up_on_an_outcome_that_waits_for_its_default():
    random = np.random.default_rng(0)
    for seed in range(4):
        bandit = tr.Bandit(list("abcd"), horizon=ROUNDS, defaults={"reward": 0}, expire_after=300, seed=seed)
        for t in range(ROUNDS):
            decision = bandit.decide()
            if random.random() < {"a": 0.6, "b": 0.2 if t < 3000 else 0.85}.get(decision.action, 0.3):
                bandit.learn(decision, reward=1)
        assert bandit.status().actions["b"] > 3000


def test_a_bandit_that_has_more_values_than_decisions_retries_and_saves(tmp_path):
    bandit = tr.Bandit(range(2), horizon=ROUNDS, seed=0)
    bandit.warm_start({"action": 1 * (np.arange(5000) > 50), "reward": 0.5 * (np.arange(5000) > 50)})
    for _ in range(40):
        decision = bandit.decide()
        bandit.learn(decision, reward=1 - 0.5 * decision.action)
        bandit.save(tmp_path / "saved")
        bandit = tr.load(tmp_path / "saved")
    assert bandit.status().actions[0] > 1


def test_there_are_no_retrials_without_a_floor():
    assert not (coins(0, 0, explore=0)[-4000:] == 2).any()


def dear_at_first(limit, dear_calls, cost, seed):
    """How often the better action is taken in 3,000 rounds, if its first calls cost this much and the rest 1."""
    bandit, random = tr.Bandit(["poor", "good"], constraints=[limit], horizon=3000, seed=seed), np.random.default_rng(0)
    taken = 0
    for _ in range(3000):
        decision = bandit.decide()
        is_good = decision.action == "good"
        usd = cost if is_good and taken < dear_calls else random.uniform(0.9, 1.1)
        bandit.learn(decision, reward=is_good + 0.1 * random.normal(), usd=usd)
        taken += is_good
    return taken


@pytest.mark.parametrize("limit", [tr.Budget("usd", 3600), tr.Average("usd", at_most=1.2)], ids=["budget", "average"])
@pytest.mark.parametrize("seed", range(2))
def test_one_huge_first_cost_does_not_retire_an_action(limit, seed):
    assert dear_at_first(limit, 1, 150, seed) > 2400


def test_a_huge_cost_that_repeats_is_believed():
    assert dear_at_first(tr.Budget("usd", 3400), np.inf, 150, 0) == 2


def test_a_cost_is_not_tried_again_if_that_would_risk_much_of_the_budget():
    assert dear_at_first(tr.Budget("usd", 4600), np.inf, 1000, 0) == 1
