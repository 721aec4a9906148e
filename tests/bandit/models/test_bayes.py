"""Mean, Linear, Kernel and Logistic against closed forms, SciPy and known truths."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import tightrope as tr
from tightrope.bandit.models.basis.expansion import CONSTANT, NUMBER
from tightrope.bandit.models.bayes.regression import Regression
from tightrope.bandit.models.work import finish


def taught(model, x, y, **settings):
    bandit = tr.Bandit([0, 1], model=model, horizon=10**6, seed=0, **settings)
    features = x if isinstance(x, dict) else {"context": x}
    bandit.warm_start(features | {"action": np.zeros(len(y), int), "reward": y})
    return bandit


def belief(bandit, context):
    """The prediction and its width. Cancelling leaves the bandit as it was."""
    decision = bandit.decide(context, explain=True)
    bandit.cancel(decision)
    entry = decision.explanation[0]
    return entry["predictions"]["reward"], entry["widths"]["reward"]


def error(bandit, x, truth):
    return np.sqrt(np.mean([(belief(bandit, row)[0] - value) ** 2 for row, value in zip(x, truth, strict=True)]))


def test_the_posterior_is_ridge_regression_under_its_own_prior():
    random = np.random.default_rng(0)
    design = np.column_stack([np.ones(40), random.normal(size=(40, 3))])
    y = design @ [1, 2, 0, -1] + random.normal(size=40)
    regression = Regression(logistic=False)
    regression.resize(1)
    regression.clear(4)
    regression.moments[0], regression.count[0] = np.c_[design, y].T @ np.c_[design, y], 40
    posterior = finish(regression._solve(np.array([CONSTANT, NUMBER, NUMBER, NUMBER])))

    covariance = np.linalg.inv(design.T @ design + np.diag([0.01, 200, 200, 200]))  # three slopes share 0.015
    np.testing.assert_allclose(posterior.weights[0], covariance @ design.T @ y, rtol=1e-7)
    np.testing.assert_allclose(posterior.root[0].T @ posterior.root[0], covariance, rtol=1e-7)


@pytest.mark.parametrize("rows", [700, 20_000])
def test_mean_gives_the_average_and_its_standard_error(rows):
    y = 1e9 + np.random.default_rng(0).normal(size=rows)
    mean, width = belief(taught(tr.Mean(), {}, y), None)
    assert mean == pytest.approx(y.mean(), abs=1e-3)
    assert width == pytest.approx(y.std() / np.sqrt(rows), rel=0.01)


@pytest.mark.parametrize("rows", [2_500, 30_000])  # between refits, and beyond the rows that are kept
def test_linear_agrees_with_least_squares_in_any_units(rows):
    random = np.random.default_rng(1)
    z = random.normal(size=(rows, 4))
    x, y = z * [1e-6, 1, 1e3, 1e9] + [0, 5, 1e7, 0], z @ [1, -2, 0.5, 3] + random.normal(size=rows)
    design = np.column_stack([np.ones(rows), z])
    weights, squares = np.linalg.lstsq(design, y)[:2]
    bandit = taught(tr.Linear(), x, y, policy=tr.baselines.DualDescent())  # a policy that wants every width exact
    for row in range(5):
        mean, width = belief(bandit, x[row])
        variance = squares[0] / rows * design[row] @ np.linalg.solve(design.T @ design, design[row])
        assert mean == pytest.approx(design[row] @ weights, abs=0.01)
        assert width == pytest.approx(np.sqrt(variance), rel=0.02)


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_rows_taken_in_together_leave_the_fit_close_to_least_squares(correlation):
    random = np.random.default_rng(1)
    x = random.normal(size=(5_400, 12)) + correlation * random.normal(size=(5_400, 1))  # just before a refit
    design = np.column_stack([np.ones(len(x)), x])
    y = design @ random.normal(size=13) + random.normal(size=len(x))
    bandit = taught(tr.Linear(), x, y, policy=tr.baselines.DualDescent())
    model = bandit._core.engine.estimates.first
    assert model.gradient.any() and len(x) > 2 * model.solved

    means, widths = np.transpose([belief(bandit, row) for row in x[:100]])
    exact = np.sqrt(np.einsum("ij,ji->i", design[:100], np.linalg.solve(design.T @ design, design[:100].T)))
    assert np.std((means - design[:100] @ np.linalg.lstsq(design, y)[0]) / exact) < 0.2  # standard errors
    np.testing.assert_allclose(widths, exact, rtol=0.12)


def test_outcomes_that_share_rows_are_fitted_as_if_apart():
    random = np.random.default_rng(0)
    x, gaps = random.normal(size=(900, 3)), np.arange(900) % 3 == 0
    values = {name: x @ random.normal(size=3) + random.normal(size=900) for name in ("reward", "a", "b", "c")}
    values["b"][gaps] = np.nan
    limits = [tr.Average(name, at_most=9) for name in "abc"]
    bandit = tr.Bandit([0], model=tr.Linear(), constraints=limits, horizon=10**6)
    bandit.warm_start({"context": x, "action": np.zeros(900, int)} | values)
    predictions = bandit.decide(x[0], explain=True).explanation[0]["predictions"]
    for name, y in values.items():
        design = np.column_stack([np.ones(900), x])
        weights = np.linalg.lstsq(design[~np.isnan(y)], y[~np.isnan(y)])[0]
        assert predictions[name] == pytest.approx(design[0] @ weights, abs=0.01)


@pytest.mark.parametrize("model", [tr.Kernel(), tr.Linear(), tr.Logistic()], ids=["Kernel", "Linear", "Logistic"])
def test_an_action_can_be_added_at_any_point_between_refits(model):
    random = np.random.default_rng(0)
    bandit = tr.Bandit([0, 1], model=model, seed=0)
    for t in range(110):
        context = {"x": random.random(), "y": random.random()} | ({"late": random.random()} if t > 60 else {})
        bandit.learn(bandit.decide(context), reward=random.random() < context["x"])
        twin = bandit.copy()
        twin.add_action("new")
        assert twin.decide(context, among=["new"]).action == "new"


@pytest.mark.parametrize(("rate", "rows", "tolerance"), [(0.3, 5_000, 0.03), (0.003, 200_000, 0.1)])
def test_logistic_agrees_with_maximum_likelihood(rate, rows, tolerance):
    random = np.random.default_rng(2)
    x = random.normal(size=(rows, 2))
    design = np.column_stack([np.ones(rows), x])
    y = random.random(rows) < expit(design @ [np.log(rate), 0.8, -0.4])
    weights = minimize(lambda w: np.mean(np.logaddexp(0, design @ w) - y * (design @ w)), np.zeros(3), tol=1e-9).x
    bandit = taught(tr.Logistic(), x, y)
    for point in ([0, 0], [1, -1], [1.5, 0.5]):
        assert belief(bandit, np.array(point))[0] == pytest.approx(expit(weights @ [1, *point]), rel=tolerance)


def test_the_default_finds_curves_and_pays_little_where_there_are_none():
    random = np.random.default_rng(3)
    x, noise = random.uniform(-1, 1, (3_100, 3)), 0.3 * random.normal(size=3_000)

    def errors(truth):
        bandits = [taught(model, x[:3_000], truth[:3_000] + noise) for model in (None, tr.Linear())]
        return [error(bandit, x[3_000:], truth[3_000:]) for bandit in bandits]

    default, linear = errors(np.sin(3 * x[:, 0]) * x[:, 1])
    assert default < linear / 3
    default, linear = errors(x @ [1, 0.5, 0])
    assert max(default, linear) < 0.03  # a tenth of the noise


@pytest.mark.parametrize("length", [384, 1_536])
def test_the_default_learns_from_embeddings(length):
    random = np.random.default_rng(4)
    topics = random.normal(size=(1_600, 6))
    x = topics @ random.normal(size=(6, length)) + random.normal(size=(1_600, length))
    bandit = taught(None, x[:1_500], topics[:1_500, 0] + random.normal(size=1_500))
    assert error(bandit, x[1_500:], topics[1_500:, 0]) < 0.25


def test_a_two_valued_outcome_may_turn_out_to_have_other_values():
    random = np.random.default_rng(5)
    y = np.append(5.0 * (random.random(300) < 0.5), np.full(5, 20.0))
    bandit = taught(None, {}, y[:300])
    assert belief(bandit, None)[0] == pytest.approx(y[:300].mean(), abs=0.05)
    bandit.warm_start({"action": [0] * 5, "reward": y[300:]})
    assert belief(bandit, None)[0] == pytest.approx(y.mean(), abs=0.01)


def test_a_label_and_a_key_that_come_late_are_learned_without_losing_the_past():
    random = np.random.default_rng(6)
    kinds = random.choice(["a", "b"], 20_000)
    bandit = taught(tr.Linear(), {"kind": kinds}, (kinds == "a") + random.normal(size=20_000))
    kinds, size = random.choice(["a", "c"], 16_000), random.normal(size=16_000)
    y = (kinds == "a") + 3 * (kinds == "c") + size + random.normal(size=16_000)
    bandit.warm_start({"kind": kinds, "size": size, "action": np.zeros(16_000, int), "reward": y})
    for context, expected in [({"kind": "a"}, 1), ({"kind": "b"}, 0), ({"kind": "c", "size": 1.0}, 4)]:
        assert belief(bandit, context)[0] == pytest.approx(expected, abs=0.25)


def test_mean_tells_named_actions_apart_under_action_features():
    bandit = tr.Bandit(["a", "b"], model=tr.Mean(), seed=0)
    bandit.replay(None, {"reward": np.tile([0.2, 0.7], (200, 1))}, action_features=np.ones((200, 2, 1)))
    explanation = bandit.decide(action_features=np.ones((2, 1)), explain=True).explanation
    assert [entry["predictions"]["reward"] for entry in explanation.values()] == pytest.approx([0.2, 0.7])


def test_collinear_and_huge_features_stay_sound_under_forgetting():
    random = np.random.default_rng(7)
    hot = np.eye(4)[random.integers(4, size=60_000)]
    x = np.column_stack([hot, hot[:, :2].sum(1), 1e9 * random.normal(size=60_000)])
    bandit = tr.Bandit(range(4), model=tr.Linear(), memory=500, explore=0.01, seed=0)
    actions = bandit.replay(x, {"reward": hot + 0.1 * random.normal(size=hot.shape)}).actions
    assert (actions == hot.argmax(1))[-5_000:].mean() > 0.97


@pytest.mark.parametrize(
    ("chances", "costs", "best"), [([0.6, 0.75, 0.9], [1, 5, 2.5], 2), ([0.95, 0.75, 0.9], [1, 5, 25], 0)]
)
def test_the_defaults_follow_a_late_change(chances, costs, best):
    random = np.random.default_rng(8)
    bandit = tr.Bandit(range(3), constraints=[tr.Average("cost", at_most=3)], seed=0)
    for rounds, chance, cost in ((100_000, [0.6, 0.75, 0.9], [1, 5, 25]), (10_000, chances, costs)):
        shape = rounds, 3
        outcomes = {"reward": random.random(shape) < chance, "cost": cost * random.lognormal(-0.08, 0.4, shape)}
        actions = bandit.replay(None, outcomes).actions
    assert (actions[-2_000:] == best).mean() > 0.9


def test_a_run_of_bad_luck_does_not_hide_the_best_of_rare_clicks():
    best = []
    for seed in range(12):
        clicks = np.random.default_rng(seed).random((30_000, 3)) < [0.004, 0.005, 0.012]
        best.append(
            (tr.Bandit(range(3), horizon=30_000, seed=seed).replay(None, {"reward": clicks}).actions == 2).mean()
        )
    assert min(best) > 0.5


@pytest.mark.parametrize("limit", [tr.Budget("usd", 3_000), tr.Average("usd", at_most=1)], ids=["budget", "average"])
def test_one_cheap_draw_of_a_dear_action_earns_a_few_retrials_however_late_they_report(limit):
    bandit = tr.Bandit([0, 1], constraints=[limit], horizon=3_000, explore=0, seed=0)
    actions = np.arange(400) % 40 == 0
    bandit.warm_start({"action": actions * 1, "reward": 0.5 + 0.4 * actions, "usd": np.where(actions, 60, 0.9)})
    bandit.replay(None, {"reward": np.tile([0.5, 0.9], (500, 1)), "usd": np.tile([0.99, 60], (500, 1))})
    bandit.warm_start({"action": [1], "reward": [0.9], "usd": [1]})
    assert 1 <= sum(bandit.decide().action for _ in range(300)) <= 6


@pytest.mark.parametrize(
    ("model", "before", "key", "rounds"),
    [(tr.Linear(), {"x": 0}, "new", 300), (tr.Kernel(), {}, "new", 300), (tr.Linear(), {"kind": "old"}, "kind", 2_000)],
    ids=["key", "first key", "label"],
)
def test_what_appears_late_is_soon_used(model, before, key, rounds):
    random = np.random.default_rng(0)
    past = {name: random.random(6_200) if value == 0 else [value] * 6_200 for name, value in before.items()}
    bandit = taught(model, past, 0.1 * random.normal(size=6_200))
    bits = np.arange(rounds) % 2
    later = {name: column[:rounds] for name, column in past.items()} | {key: np.array(["off", "on"])[bits]}
    bandit.warm_start(later | {"action": np.zeros(rounds, int), "reward": bits - 0.5})
    on, off = (belief(bandit, before | {key: label})[0] for label in ("on", "off"))
    assert on - off == pytest.approx(1, abs=0.15)


def test_memory_counts_each_outcomes_own_values():
    random, rows = np.random.default_rng(0), 40_000
    scores = np.where(random.random(rows) < 0.05, random.normal(size=rows), np.nan)
    bandit = tr.Bandit([0], constraints=[tr.Average("usd", at_most=9)], memory=1000)
    bandit.warm_start({"action": np.zeros(rows, int), "reward": scores, "usd": random.random(rows)})
    scored, priced = bandit._core.engine.estimates.first.count[:, 0]
    assert scored == pytest.approx(1000 * (1 - np.exp(-2)), rel=0.06)
    assert 1000 <= priced <= 1510  # it fades at refits


@pytest.mark.parametrize("features, actions", [(40, 30), (20, 10)])
def test_a_steady_world_is_not_taken_to_have_changed(features, actions):
    """Each action is chosen where its fit errs in its favour, and the cheapest have next to no noise in their cost."""
    random, rounds = np.random.default_rng(0), 8000
    x = random.normal(size=(rounds, features))
    reward = x @ random.normal(size=(features, actions)) / np.sqrt(features) + 0.1 * random.normal(
        size=(rounds, actions)
    )
    cost = np.linspace(0, 2, actions) * random.uniform(0.8, 1.2, reward.shape)
    bandit = tr.Bandit(range(actions), constraints=[tr.Budget("cost", 0.7 * rounds)], horizon=rounds, seed=0)
    bandit.replay(x, {"reward": reward, "cost": cost})
    assert not bandit._core.models[0].changes.alarms.any()


def test_a_change_in_the_action_in_use_reopens_the_others():
    """Both improve, the one that is seldom tried by more."""
    random = np.random.default_rng(0)
    means = np.repeat([[1.0, 0.0], [3.0, 4.0]], [6000, 2000], axis=0)
    bandit = tr.Bandit([0, 1], horizon=8000, explore=0, seed=0)
    assert bandit.replay(None, {"reward": means + 0.5 * random.normal(size=means.shape)}).actions[-1500:].mean() > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_best_action_is_tried_again_after_unlucky_first_trials(seed):
    random, rounds = np.random.default_rng(seed), 8000
    bandit = tr.Bandit([0, 1], horizon=rounds, explore=0, seed=seed)
    for action, rewards in enumerate((np.arange(300) % 5 < 3, np.arange(30) % 15 < 7)):
        for reward in rewards:
            bandit.learn(bandit.redo(action, probability=0.5), reward=float(reward))
    actions = bandit.replay(None, {"reward": random.random((rounds - 330, 2)) < [0.6, 0.7]}).actions
    assert actions[-2000:].mean() > 0.9
