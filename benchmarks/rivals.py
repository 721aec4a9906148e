"""The learners that regret.py compares.

Each is made from a problem. Its `play(rate, order, scored, seed, **setting)` meets the rows in that order, hears the
rewards of the scored rounds and returns its actions, -1 for none. `grid` holds the settings to search, each one's
starting value first. A learner that cannot keep to a total has a `dial`, whose values are in rising order of spending.
"""

import logging
import math
import os
import random
from typing import ClassVar

import numpy as np
import polars as pl
from problems import Problem, prepared
from scipy.special import expit

import tightrope as tr


class HelpedDualDescent(tr.baselines.DualDescent):
    """With the default policy's optimism and floors on costs, so that the two differ only in prices and choices."""

    tapers = screens = True


class Tightrope:
    """Raw features, raw units and no settings."""

    grid: ClassVar[dict] = {}

    def __init__(self, problem: Problem, model: type | None = None, embedded: bool = False) -> None:
        self.problem, self.model, self.features = problem, model, problem.embedded() if embedded else problem.features
        if problem.embedding is not None and not embedded:  # read alike, and cut into terms once for all the runs
            self.features = self.features.with_columns(pl.col("prompt").map_elements(tr.redact, pl.String))

    def play(self, rate, order, scored, seed, **setting):
        problem = self.problem
        bandit = tr.Bandit(
            range(problem.reward.shape[1]),
            constraints=[tr.Budget("cost", rate * len(order))],
            horizon=len(order),
            seed=seed,
            model=self.model() if self.model else None,
            policy=HelpedDualDescent(**setting) if setting else None,
        )
        outcomes = {"reward": np.where(scored[:, None], problem.reward[order], np.nan), "cost": problem.cost[order]}
        return bandit.replay(self.features[order], outcomes).actions


class DualDescent(Tightrope):
    """The same models and ledger under the usual policy: greedy optimism, paced by dual descent."""

    grid: ClassVar[dict] = {"step": (1, 0.1, 0.3, 3), "width": (1, 0.5, 2)}


class Vowpal:
    """Vowpal Wabbit's `--cb_explore_adf --squarecb`, learning the reward less the priced cost.

    It has no budgets, so dual descent sets the price, aiming at what is left for each round to come. It is told each
    action's mean cost, and passes over actions that seem to cost more than is left.
    """

    grid: ClassVar[dict] = {
        "learning_rate": (0.6, 0.02, 0.06, 0.2, 2, 6),
        "landmarks": (0, 32),
        "gamma": (10, 1, 3, 30, 300),
        "step": (0.3, 0.03, 0.1, 1),
    }

    def __init__(self, problem: Problem) -> None:
        self.reward = (problem.reward - problem.reward.mean()) / problem.reward.std()
        self.cost, self.fees = problem.cost, problem.cost.mean(0).tolist()
        self.lines = {
            landmarks: [
                "|x " + " ".join(f"f{column}:{row[column]:.3g}" for column in np.flatnonzero(row))
                for row in prepared(problem.features, landmarks)
            ]
            for landmarks in self.grid["landmarks"]
        }

    def play(self, rate, order, scored, seed, landmarks, learning_rate, step, gamma):
        from vowpalwabbit import Workspace

        assert scored.all(), "it is not set up for missing scores"
        self.workspace = Workspace(f"{self.start(gamma)} --learning_rate {learning_rate} --quiet")
        lines, rng, rounds = self.lines[landmarks], random.Random(seed), len(order)
        actions, left, price = [], rate * rounds, 0.0
        for t, row in enumerate(order):
            chances, costs = self.predict(lines[row], price / rate, t)
            chances = [chance * (cost <= left) for chance, cost in zip(chances, costs, strict=True)]
            if not any(chances):
                chances[costs.index(min(costs))] = 1
            action = rng.choices(range(len(chances)), chances)[0]
            reward, cost = self.reward.item(row, action), self.cost.item(row, action)
            self.learn(lines[row], action, chances[action] / sum(chances), reward, cost, price / rate)
            price = max(price + step / math.sqrt(rounds) * (cost - left / (rounds - t)) / rate, 0)
            left -= cost
            actions.append(action)
            if left < 0:
                break
        self.workspace.finish()
        return actions

    def start(self, gamma) -> str:
        self.menu = [f"|a a{action}" for action in range(len(self.fees))]
        return f"--cb_explore_adf --squarecb --gamma_scale {gamma} -q xa"

    def predict(self, line, price, t):
        return self.workspace.predict([f"shared {line}", *self.menu]), self.fees

    def learn(self, line, action, probability, reward, cost, price) -> None:
        menu = self.menu.copy()
        menu[action] = f"0:{price * cost - reward}:{probability} {menu[action]}"
        self.workspace.learn([f"shared {line}", *menu])


class VowpalSplit(Vowpal):
    """More work for its user, and stronger: rewards and costs are learned apart, so that a new price acts at once.

    `--csoaa` is a regressor for each class, here for each action's reward and cost. SquareCB's rule is applied outside.
    """

    def start(self, gamma) -> str:
        self.gamma, self.classes = gamma, " ".join(str(place + 1) for place in range(2 * len(self.fees)))
        return f"--csoaa {2 * len(self.fees)}"

    def predict(self, line, price, t):
        count, example = len(self.fees), self.workspace.parse(f"{self.classes} {line}")
        self.workspace.predict(example)
        values = [example.get_costsensitive_partial_prediction(place) for place in range(2 * count)]
        self.workspace.finish_example(example)
        costs = [fee * max(1 + excess, 0) for fee, excess in zip(self.fees, values[count:], strict=True)]
        scores = [reward - price * cost for reward, cost in zip(values[:count], costs, strict=True)]
        best, sharpness = max(scores), self.gamma * math.sqrt(t)
        chances = [1 / (count + sharpness * (best - score)) for score in scores]
        chances[scores.index(best)] += 1 - sum(chances)
        return chances, costs

    def learn(self, line, action, probability, reward, cost, price) -> None:
        excess = cost / self.fees[action] - 1 if self.fees[action] else 0
        self.workspace.learn(f"{action + 1}:{reward} {len(self.fees) + action + 1}:{excess} {line}")


class Pareto:
    """ParetoBandit with its own pacer, driven as in its demo: from a cold start, and told each request's real cost.

    It sees a prompt as 25 principal components of its MiniLM embedding, as it does by default. A `spread` of 5 gives
    them about the variance that its own whitening does.
    """

    grid: ClassVar[dict] = {
        "alpha": (0.3, 0.05, 0.15, 1.0),
        "spread": (1, 0.3, 5),
        "mode": ("adaptive", "soft"),
        "lr": (0.01, 0.0005, 0.002, 0.05),
        "forgetting": (1.0, 0.999, 0.997),
    }
    dial = (0.3, 0.6, 0.8, 0.9, 0.97, 1.03, 1.1, 1.25, 1.6, 3)  # its pacer's target, as a share of the budget

    def __init__(self, problem: Problem) -> None:
        logging.getLogger("pareto_bandit").setLevel(logging.ERROR)
        self.problem, self.x = problem, prepared(problem.embedded())

    def play(self, rate, order, scored, seed, dial, alpha, spread, forgetting, lr, mode):
        from pareto_bandit import BanditRouter, FeatureService
        from pareto_bandit.budget_pacer import BudgetPacer, PacingMode

        # For a million tokens, which puts them in its market's range: it cannot tell apart prices under $0.10.
        fees = self.problem.cost.mean(0)
        prices, x = fees * max(1e6 / 300, 0.1 / fees.min()), np.c_[spread * self.x, np.ones(len(self.x))]
        pacer = BudgetPacer(dial * rate, PacingMode(mode), lr=lr)
        router = BanditRouter.create(
            {str(a): {"input_cost_per_m": price, "output_cost_per_m": price} for a, price in enumerate(prices)},
            feature_service=FeatureService.for_precomputed(x.shape[1]),
            priors="none",
            alpha=alpha,
            forgetting_factor=forgetting,
            cost_penalty=0.0,
            budget_pacer=pacer,
            bandit_seed=seed,
        )
        actions = []
        for row, is_scored in zip(order, scored, strict=True):
            model, log = router.route(x[row])
            actions.append(int(model))
            log.cost_usd = self.problem.cost.item(row, int(model))
            if is_scored:
                router.process_feedback(log.request_id, self.problem.reward.item(row, int(model)))
            else:  # by itself it hears of a cost only with a score
                pacer.observe(log.cost_usd)
        return actions


class LiteLLM:
    """LiteLLM's adaptive router, through its own classifier, priors, updates and Thompson sampling.

    It is given the real scores, where a proxy would guess them from the conversation, and each model's mean cost. With
    `tiers` it is also told which third of the models each one is in, by its true mean quality.
    """

    grid: ClassVar[dict] = {"tiers": (True, False)}
    dial = tuple(expit(np.linspace(7, -5, 31)))  # the weight of cost, which is all that controls its spending

    def __init__(self, problem: Problem) -> None:
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        from litellm.router_strategy.adaptive_router.classifier import classify_prompt

        self.problem, self.kinds = problem, list(map(classify_prompt, problem.features["prompt"]))

    def play(self, rate, order, scored, seed, dial, tiers):
        from litellm.router_strategy.adaptive_router.bandit import apply_delta, initial_cell, pick_best
        from litellm.types.router import AdaptiveRouterPreferences

        reward, rng = self.problem.reward, random.Random(seed)
        fees, ranks = dict(enumerate(self.problem.cost.mean(0).tolist())), reward.mean(0).argsort().argsort()
        beliefs = [AdaptiveRouterPreferences(quality_tier=1 + 3 * r // len(fees) if tiers else 2) for r in ranks]
        cells = {kind: {a: initial_cell(beliefs[a], kind) for a in fees} for kind in set(self.kinds)}
        actions = []
        for row, is_scored in zip(order, scored, strict=True):
            own = cells[self.kinds[row]]
            actions.append(action := pick_best(own, fees, 1 - float(dial), float(dial), rng))
            if is_scored:
                own[action] = apply_delta(own[action], quality := reward.item(row, action), 1 - quality)
        return actions
