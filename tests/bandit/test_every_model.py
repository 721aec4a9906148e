"""One set of checks for every model that the package exports, and for a user's own."""

import inspect
import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import tightrope as tr
from tests.bandit.worlds import beliefs, limit, taken


class Averages(tr.Model):
    def __init__(self):
        self.sums = {}

    def predict(self, x, actions):
        count, total = np.array([self.sums.get(a, (0, 0.0)) for a in actions]).T
        return total / np.maximum(count, 1), 1 / np.sqrt(count + 0.1)

    def learn(self, x, action, value):
        count, total = self.sums.get(action, (0, 0.0))
        self.sums[action] = count + 1, total + value


class PricedGreedy(tr.Policy):
    def choose(self, round):
        round.price[:] = np.maximum(round.price + 0.02 * round.incurred, 0)
        scores = np.where(round.allowed, round.reward - round.price @ round.cost, -np.inf)
        round.probabilities[:] = scores == scores.max()


EXPORTS = [getattr(tr, name) for name in tr.__all__ if name[0].isupper()]
MODELS = [each for each in EXPORTS if issubclass(each, tr.Model) and each is not tr.Model]
CONTEXTUAL = [each for each in MODELS if getattr(each, "contextual", True)]


def over(classes):
    return pytest.mark.parametrize("kind", classes, ids=lambda kind: kind.__name__)


def build(kind, actions=range(2), **settings):
    model = kind(Ridge()) if "estimator" in inspect.signature(kind.__init__).parameters else kind()
    return tr.Bandit(actions, model=model, **{"seed": 0} | settings)


def coins(chances, seed=0):
    return 1.0 * (np.random.default_rng(seed).random(np.shape(chances)) < chances)


def teach(bandit, chances, rows=1000, **features):
    actions = np.arange(rows) % len(chances)
    bandit.warm_start({"action": actions, "reward": coins(np.array(chances)[actions], rows), **features})


@over(MODELS)
def test_widths_are_standard_errors(kind):
    bandit, rng = build(kind, range(20)), np.random.default_rng(0)
    teach(bandit, [0.3] * 20, 4000, x=rng.normal(size=4000))
    told = bandit.decide({"x": 0.5}, explain=True).explanation.values()
    errors = [(entry["predictions"]["reward"] - 0.3) / entry["widths"]["reward"] for entry in told]
    assert 0.1 < np.sqrt(np.mean(np.square(errors))) < 2
    assert max(entry["widths"]["reward"] for entry in told) < 0.15


@over(CONTEXTUAL)
def test_it_learns_from_raw_contexts_under_a_budget(kind):
    rng, rounds = np.random.default_rng(0), 1200
    keen = rng.random(rounds) < 0.5
    contexts = {
        "topic": np.where(keen, "p", "q"),
        "noise": np.where(coins([0.2] * rounds), np.nan, 1e9 * rng.random(rounds)),
    }
    chances = np.column_stack([np.full(rounds, 0.3), np.where(keen, 0.9, 0.35)])
    bandit = build(kind, constraints=[tr.Budget("usd", 500)], horizon=rounds)
    trace = bandit.replay(contexts, {"reward": coins(chances, 1), "usd": np.tile([0, 1], (rounds, 1))})
    assert 480 <= limit(bandit).spent <= 500
    assert taken(trace, chances).mean() > 0.5  # the best is 0.55, and a choice blind to the context earns 0.435


@over(CONTEXTUAL)
def test_it_learns_from_action_features(kind):
    rows = np.random.default_rng(0).random((800, 5, 2))
    trace = build(kind, None).replay(None, {"reward": coins(rows[..., 0], 1)}, action_features=rows)
    assert taken(trace, rows[..., 0])[400:].mean() > 0.72  # the best is 0.83, and chance 0.5


@over(MODELS)
def test_old_evidence_fades(kind):
    bandit = build(kind, memory=300)
    teach(bandit, [0.9, 0.1], 6000)
    teach(bandit, [0.2, 0.7], 1500)
    assert beliefs(bandit) == pytest.approx({0: 0.2, 1: 0.7}, abs=0.12)


@over(MODELS)
def test_collinear_and_huge_features_with_forgetting_stay_finite(kind):
    bandit, t = build(kind, memory=500), np.arange(10_000)
    teach(bandit, [0.2, 0.7], len(t), p=t % 3 == 0, q=t % 3 != 0, big=1e9 * (t % 3 == 0), same=np.ones(len(t)))
    assert beliefs(bandit, {"p": True, "q": False, "big": 1e9}) == pytest.approx({0: 0.2, 1: 0.7}, abs=0.2)


@over([*MODELS, Averages])
def test_copies_agree_bit_for_bit_as_actions_and_columns_are_added(kind, tmp_path):
    bandit = build(kind)
    twin, rng = bandit.fresh(), np.random.default_rng(0)
    for t in range(150):
        if t % 40 == 0:
            twin.save(tmp_path / "saved")
            twin = pickle.loads(pickle.dumps(twin)) if t == 80 else tr.load(tmp_path / "saved")
        if t == 60:
            bandit.add_action(2), twin.add_action(2)
        context = {"x": rng.normal()} | ({"late": "pq"[t % 2]} if t > 70 else {})
        ours, theirs = bandit.decide(context, explain=True), twin.decide(context, explain=True)
        assert (ours, ours.explanation) == (theirs, theirs.explanation)
        for each in (bandit, twin):
            each.learn(ours, reward=context["x"] * (ours.action - 0.5) > 0)
    assert bandit.status().actions[2] > 0


def test_each_outcome_may_have_its_own_model():
    models = {"reward": tr.Linear(), "usd": tr.Mean()}
    bandit, x = tr.Bandit(["a"], model=models, constraints=[tr.Average("usd", at_most=9)]), np.arange(200) % 5
    bandit.warm_start({"action": ["a"] * 200, "x": x, "reward": x, "usd": x})
    told = bandit.decide({"x": 4}, explain=True).explanation["a"]["predictions"]
    assert told == pytest.approx({"reward": 4, "usd": 2}, abs=0.05)


@pytest.mark.parametrize("parts", [{"model": Averages()}, {"policy": PricedGreedy()}], ids=list)
def test_a_users_own_class_runs_in_a_backtest(parts):
    table = {"reward:a": coins([0.2] * 1000), "reward:b": coins([0.8] * 1000), "usd:a": [0] * 1000, "usd:b": [1] * 1000}
    bandit = tr.Bandit(["a", "b"], constraints=[tr.Average("usd", at_most=0.5)], **parts)
    assert tr.backtest(bandit, table, trials=2, seed=0, jobs=1).totals == pytest.approx(
        {"reward": 500, "usd": 500}, 0.1
    )


@pytest.mark.parametrize("step", ["predict", "learn", "choose"])
def test_an_error_in_a_users_class_reaches_the_caller_and_harms_nothing(step, monkeypatch):
    bandit = tr.Bandit(["a"], model=Averages(), policy=PricedGreedy())
    with monkeypatch.context() as patch:
        patch.setattr(PricedGreedy if step == "choose" else Averages, step, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            bandit.learn(bandit.decide(), reward=2.0)
    bandit.learn(bandit.decide(), reward=2.0)
    assert bandit.status().totals["reward"] == 2 * bandit.status().decisions == (4 if step == "learn" else 2)
