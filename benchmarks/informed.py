"""The reference for regret: a policy fitted on every action's outcome in the other rows, priced to spend the budget.

It is a strong rival and not a bound, so a learner can pass it.
"""

import numpy as np
from problems import Problem, prepared
from scipy.sparse import csr_array, hstack
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

FOLDS = KFold(5, shuffle=True, random_state=0)


def informed(problem: Problem) -> list[float]:
    """For each of the problem's budgets, what the best of several cross-fitted policies earns."""
    designs = [prepared(problem.embedded(), landmarks) for landmarks in (0, 200)]
    eras = np.array_split(np.arange(len(problem.reward)), problem.eras)

    def fits(outcome: np.ndarray) -> list[np.ndarray]:
        by_era = (regressions(*(x[rows] for x in designs), outcome[rows]) for rows in eras)
        found = list(map(np.vstack, zip(*by_era, strict=True)))
        if problem.embedding is not None:  # the words tell some things that the embedding does not
            words = TfidfVectorizer(min_df=3, sublinear_tf=True).fit_transform(problem.features["prompt"])
            x = hstack([csr_array(designs[0]), words], format="csr")
            found.append(np.vstack([cross_val_predict(Ridge(10), x[rows], outcome[rows], cv=FOLDS) for rows in eras]))
        return found

    rewards = fits(problem.reward)
    if (
        problem.eras == 1 and np.isin(problem.reward, (0, 1)).all()
    ):  # least squares wastes most of what rare clicks tell
        rewards.append(np.column_stack([logistic(csr_array(designs[0]), column) for column in problem.reward.T]))
    costs = fits(problem.cost) if np.ptp(problem.cost, axis=0).any() else [problem.cost]
    return [max(priced(problem, reward, cost, rate) for reward in rewards for cost in costs) for rate in problem.rates]


def regressions(flat: np.ndarray, curved: np.ndarray, outcome: np.ndarray) -> list[np.ndarray]:
    scaler = StandardScaler().fit(outcome)
    ridge = RidgeCV(np.logspace(-2, 4, 7), alpha_per_target=True)
    trees = ExtraTreesRegressor(30, min_samples_leaf=max(len(flat) // 800, 2), max_features=0.3, random_state=0)
    common = flat[:, (flat != 0).mean(0) > 0.005]  # rare labels would take most of the time, and tell little
    fits = [(ridge, common), (ridge, curved[:, (curved != 0).mean(0) > 0.005]), (trees, common)]
    return [scaler.inverse_transform(cross_val_predict(fit, x, scaler.transform(outcome), cv=FOLDS)) for fit, x in fits]


def logistic(x: csr_array, y: np.ndarray) -> np.ndarray:
    if not y.any():
        return y
    models = (LogisticRegression(C=c, max_iter=500, tol=1e-3) for c in (0.3, 10))
    fits = [cross_val_predict(model, x, y, cv=FOLDS, method="predict_proba")[:, 1] for model in models]
    return min(fits, key=lambda fit: log_loss(y, fit))


def priced(problem: Problem, reward: np.ndarray, cost: np.ndarray, rate: float) -> float:
    """Find by bisection the price that spends the budget, and mix the policies on either side of it."""
    rows, cost = np.arange(len(reward)), np.maximum(cost, 0)

    def play(price: float) -> tuple[float, float]:
        actions = (reward - price * cost).argmax(1)
        return problem.cost[rows, actions].mean(), problem.worth[rows, actions].sum()

    low, high = np.array([1e-6, 1e6]) * reward.std() / rate
    for _ in range(25):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if play(middle)[0] > rate else (low, middle)
    (under, modest), (over, lavish) = play(high), play(low)
    return float(np.interp(rate, [under, over], [modest, lavish])) if under <= rate else 0.0
