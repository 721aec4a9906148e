"""Vouchers under a budget, on Hillstrom's e-mail experiment: a warm-started bandit against uplift models.

The experiment has no costs, so each e-mail is given a voucher that costs only if it is redeemed. Every policy learns
from a random half of the customers and is judged on the other half, by the same self-normalised estimate.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

import tightrope as tr
from tightrope.evaluation.report.page import Estimate, Report, Table
from tightrope.evaluation.trials import interval

ACTIONS = ["No E-Mail", "Mens E-Mail", "Womens E-Mail"]
FEATURES = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
CASES = {"visit": ("visit", 1.0), "spend": ("conversion", 10.0)}  # objective: what redeems a voucher, and its cost
SHARE = 1 / 3  # of what mailing everyone would cost
LEARNERS = {
    "Uplift, ridge": lambda: RidgeCV(np.geomspace(1, 1e5, 11)),
    "Uplift, boosted trees": lambda: HistGradientBoostingRegressor(
        learning_rate=0.05, max_depth=3, min_samples_leaf=200, early_stopping=True, random_state=0
    ),
}


def uplift_rule(learner, x_train, train, x_test, objective, budget):
    """A model of each outcome under each action, and the price per dollar at which the best offers fit the budget."""
    arms = [(train["action"] == action).to_numpy() for action in ACTIONS]
    gain, cost = (
        np.transpose([learner().fit(x_train[arm], train[name].to_numpy()[arm]).predict(x_test) for arm in arms])
        for name in (objective, "usd")
    )
    cost, low, high = np.maximum(cost, 0), 0.0, 1e6
    for _ in range(50):
        price = (low + high) / 2
        spent = np.take_along_axis(cost, (gain - price * cost).argmax(1)[:, None], 1).sum()
        low, high = (price, high) if spent > budget else (low, price)
    return np.array(ACTIONS)[(gain - high * cost).argmax(1)]


def trial(log, objective, seed):
    """Each policy's lift over sending nothing, and the fraction of the budget that it spends."""
    log = log.sample(fraction=1.0, shuffle=True, seed=seed)
    half = len(log) // 2
    train, test = log[:half], log[half:]
    budget = SHARE * len(test) * train.filter(pl.col("action") != ACTIONS[0])["usd"].mean()
    x = log.select(FEATURES).with_columns(pl.col("history").log()).to_dummies(["zip_code", "channel"]).to_numpy()
    x = (x - x.mean(0)) / x.std(0)
    rules = {name: uplift_rule(each, x[:half], train, x[half:], objective, budget) for name, each in LEARNERS.items()}

    limit = tr.Budget("usd", total=budget)
    bandit = tr.Bandit(
        ACTIONS, maximize=objective, constraints=[limit], horizon=len(test), features=FEATURES, fallback=ACTIONS[0]
    )
    bandit.warm_start(train)
    test = test.with_columns(pl.Series(name, rule) for name, rule in rules.items())
    frozen, learning = (
        tr.evaluate(bandit, test, rules=list(rules), baseline=ACTIONS[0], frozen=each, seed=seed)
        for each in (True, False)
    )
    scores = {"Bandit, frozen": frozen.self_normalised, "Bandit, learning": learning.self_normalised} | frozen.rules
    return {name: (each.lift[objective].mean, each.totals["usd"].mean / budget) for name, each in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds email_experiment.parquet")
    parser.add_argument("--splits", type=int, default=20)
    options = parser.parse_args()
    data = pl.read_parquet(options.data / "email_experiment.parquet").rename({"segment": "action"})
    tables = []
    for objective, (redeemed, voucher) in CASES.items():
        log = data.with_columns(probability=1 / 3, usd=voucher * pl.col(redeemed) * (pl.col("action") != ACTIONS[0]))
        trials = [trial(log, objective, seed) for seed in range(options.splits)]
        ours, rows = np.array([each["Bandit, frozen"][0] for each in trials]), []
        for name in trials[0]:
            lifts, spent = np.transpose([each[name] for each in trials])
            rows.append([name, *(Estimate(*interval(values)) for values in (lifts, 100 * spent, lifts - ours))])
        columns = ["Policy", f"Lift in {objective}", "Budget spent (%)", "Lift less the frozen bandit's"]
        tables.append(Table(f"Maximize {objective}; a voucher costs ${voucher:g} on each {redeemed}", columns, rows))
    notes = ["Intervals are 95% over the splits, and leave out the sampling of the customers themselves."]
    print(Report(f"{options.splits} random splits into halves", tables, notes=notes))


if __name__ == "__main__":
    main()
