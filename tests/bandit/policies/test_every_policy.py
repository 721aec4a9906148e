"""One seeded set of checks over every public policy."""

import inspect

import numpy as np
import pytest

import tightrope as tr

FOUND = [
    found
    for module in (tr, tr.baselines)
    for found in (getattr(module, name) for name in dir(module) if name[0].isupper())
    if inspect.isclass(found) and issubclass(found, tr.Policy) and found is not tr.Policy
]
GROUPS = ["early", "often", "late"]
MIX = [
    tr.Budget("usd", total=300, max_cost=[0, 1, 1]),
    tr.Average("seconds", at_most=0.6, at_least=0.1),
    tr.Average("usd", at_most=0.9, per="reward"),
    tr.Share(1, at_least=0.2, at_most=0.6),
    tr.Parity("usd", by="group", tolerance=0.2),
]


def exact():
    return tr.Optimistic3(contexts=[{"group": group} for group in GROUPS])


@pytest.fixture(params=[*FOUND, exact], ids=lambda make: make.__name__)
def policy(request):
    return request.param()


def build(policy, horizon, constraints=(), actions=(0, 1, 2), **more):
    settings = {"model": tr.Mean(), "features": [], "seed": 0} | more
    return tr.Bandit(actions, constraints=constraints, horizon=horizon, policy=policy, **settings)


def table(rounds, **means):
    random = np.random.default_rng(1)
    return {name: mean + random.uniform(-0.1, 0.1, (rounds, len(mean))) for name, mean in means.items()}


def taken(outcomes, trace):
    return outcomes[np.arange(len(outcomes)), trace.actions]


def test_all_are_found():
    assert len(FOUND) >= 7


def test_it_learns_the_best_action_in_either_direction(policy):
    outcomes = table(20_000, reward=[0.1, 0.9, 0.5])
    assert np.mean(build(policy, 20_000).replay(None, outcomes).actions[10_000:] == 1) > 0.8
    assert np.mean(build(policy, 20_000, minimize="reward").replay(None, outcomes).actions[10_000:] == 0) > 0.8


@pytest.mark.parametrize("delay", [0, 30])
def test_it_trades_reward_for_a_limit(policy, delay):
    """Ignoring the limit costs 0.7 a round, and never spending earns 0.1; the optimum earns 0.52."""
    outcomes = table(60_000, reward=[0.1, 0.8, 0.2], cost=[-0.9, 0.7, 0.5])
    trace = build(policy, 60_000, [tr.Average("cost", at_most=0.05)]).replay(None, outcomes, delay=delay)
    assert taken(outcomes["cost"], trace)[30_000:].mean() < 0.12
    assert taken(outcomes["reward"], trace)[30_000:].mean() > 0.45


def test_an_action_that_is_seldom_available_is_not_favoured_for_it(policy):
    outcomes, available = table(20_000, reward=[0.3, 0.7, 0.2]), np.ones((20_000, 3), bool)
    available[:, 2] = np.arange(20_000) % 20 == 0
    actions = build(policy, 20_000).replay(None, outcomes, available=available).actions
    assert not (actions[~available[:, 2]] == 2).any()
    assert np.mean(actions[10_000::20] == 2) < 0.2


def test_an_impossible_limit_is_shown_capped_and_left_behind(policy):
    bandit = build(policy, 30_000, [tr.Average("cost", at_most=0)])
    trace = bandit.replay(None, table(15_000, reward=[0.1, 0.9, 0.5], cost=[0.6, 1.0, 0.9]))
    assert bandit.status().constraints[0].state == "infeasible"
    assert trace.prices[100:].max() < 30 * 0.5 / 0.5
    bandit.add_action(3)
    trace = bandit.replay(None, table(15_000, reward=[0.1, 0.9, 0.5, 0.0], cost=[0.6, 1.0, 0.9, -1.0]))
    assert np.mean(trace.actions[:3000] == 3) > 0.3


def live(bandit, start, stop, pending):
    """Late reports, a changing menu, known costs and a group that comes late. Returns what was decided."""
    log = []
    for t in range(start, stop):
        random = np.random.default_rng(t)
        if t == 150:
            bandit.add_action(3, max_cost=1)
        if t == 400:
            bandit.remove_action(2)
        among = [a for a in bandit.actions if a < 2 or random.random() < 0.7]
        known = {"seconds": [0.2 * (a + 1) for a in among]} if t % 3 == 0 else None
        group = GROUPS[random.integers(2 + (t > 250))]
        decision = bandit.decide({"group": group}, among=among, known=known, explain=True)
        chances = {a: each["probability"] for a, each in decision.explanation.items()}
        assert sum(chances[a] for a in among) == pytest.approx(1)
        assert 0 < decision.probability == chances[decision.action]
        a = decision.action
        usd = a / 3 * random.uniform(0.5, 1)
        pending.append((decision.id, {"reward": 0.3 + 0.2 * a, "usd": usd, "seconds": 0.2 * (a + 1)}))
        if len(pending) > 10:
            bandit.learn(*pending.pop(random.integers(5)))
        log.append((a, decision.probability))
    return log


def test_a_mix_of_constraints_in_live_use_survives_saving(policy, tmp_path):
    bandit, pending = build(policy, 600, MIX), []
    first = live(bandit, 0, 200, pending)
    bandit.save(tmp_path / "saved")
    rest = live(bandit, 200, 600, pending.copy())
    assert live(tr.load(tmp_path / "saved"), 200, 600, pending) == rest
    assert live(build(policy, 600, MIX), 0, 200, []) == first
    budget, _, _, share, parity = statuses = bandit.status().constraints
    assert budget.level <= 300 and 0.2 - 10 / 600 <= share.level <= 0.6 + 10 / 600 and len(parity.groups) == 3
    assert all(0 <= each.shadow_price < np.inf for each in statuses)


def test_one_action_is_enough(policy):
    trace = build(policy, 1, [tr.Average("reward", at_most=0)], ["only"]).replay(None, table(50, reward=[1.0]))
    assert (trace.probabilities == 1).all()


@pytest.mark.parametrize(
    ("settings", "missing"), [({"horizon": None}, "a horizon"), ({"actions": None}, "named actions")]
)
def test_it_runs_or_says_what_it_lacks(policy, settings, missing):
    try:
        bandit = build(policy, **{"horizon": 100, "constraints": [tr.Average("reward", at_most=0.5)]} | settings)
    except ValueError as error:
        assert f"{type(policy).__name__} needs {missing}" in str(error)
        return
    for t in range(40):
        rows = None if bandit.actions else np.arange(2.0 + t % 5)[:, None]
        decision = bandit.decide(action_features=rows)
        assert decision.action < len(bandit.actions or rows)
        bandit.learn(decision, reward=decision.action / 3)
