"""Budgets for each tenant and campaign: what they earn, and what they cost in time and memory."""

import argparse
import gc
import time
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl

import tightrope as tr

DAY = 86400
RATES = (0.0003, 0.0007)  # USD for each request, of the two halves of the tenants


def tenants(data, seed, count=200, requests=40_000):
    """The share of the pooled bandits' gain over the cheap model, the share refused, and the tenants over budget."""
    random, table = np.random.default_rng(seed), pl.read_csv(data / "mmlu_routing.csv")
    table = table[random.integers(len(table), size=requests)]
    weights = np.arange(1, count + 1) ** -0.8
    tenant = random.choice(count, requests, p=weights / weights.sum())
    outcomes = {name: table.select(pl.selectors.starts_with(name)).to_numpy() * 1.0 for name in ("correct", "usd")}
    contexts, totals = table.select("subject", "prompt_chars"), np.bincount(tenant) * np.resize(RATES, count)

    def earned(rows, budget, contexts):
        bandit = tr.Bandit(range(2), maximize="correct", constraints=[budget], horizon=len(rows), seed=seed)
        actions = bandit.replay(contexts[rows], {name: each[rows] for name, each in outcomes.items()}).actions
        correct, usd = (each[rows, actions] * (actions >= 0) for each in outcomes.values())
        return correct.sum() - outcomes["correct"][rows, 0].sum(), usd, actions < 0

    halves = [np.flatnonzero(tenant % 2 == half) for half in range(2)]
    pooled = sum(
        earned(rows, tr.Budget("usd", rate * len(rows)), contexts)[0] for rows, rate in zip(halves, RATES, strict=True)
    )
    budget = tr.Budget("usd", dict(enumerate(totals)), by="tenant")
    gain, usd, refused = earned(np.arange(requests), budget, contexts.with_columns(tenant=tenant))
    return (
        gain / pooled,
        refused.mean(),
        (np.bincount(tenant, usd) > totals * (1 + 1e-9)).sum(),
        usd.sum() / totals.sum(),
    )


class Market:
    """Campaigns pay a known price for each impression. A click depends on the campaign and its fit to the user."""

    def __init__(self, seed, campaigns=500, candidates=20, days=4, daily=25_000, traits=6):
        random, count = np.random.default_rng(seed), days * daily
        hours = 0.3 + np.exp(-((np.arange(24) - 15) ** 2) / 12)
        seconds = 3600 * (random.choice(24, count, p=hours / hours.sum()) + random.random(count))
        self.times = 1_798_416_000 + np.sort(np.arange(count) // daily * DAY + seconds)
        self.price, kind = random.lognormal(0, 0.4, campaigns), random.normal(size=(campaigns, traits))
        self.totals = self.price * daily / campaigns * random.lognormal(-0.2, 0.7, campaigns)
        self.among = np.array([random.choice(campaigns, candidates, replace=False) for _ in range(count)])
        self.features = kind[self.among] * random.normal(size=(count, 1, traits)) / np.sqrt(traits)
        appeal = random.normal(-2.8, 0.5, campaigns)[self.among] + self.features @ random.uniform(0.3, 1.2, traits)
        self.chance, self.luck = 1 / (1 + np.exp(-appeal)), random.random(count)


def ours(market, seed):
    """Expected clicks. The last action shows nothing, and is free."""
    campaigns, clock, clicks = len(market.price), [0.0], 0.0
    budget = tr.Budget("usd", dict(enumerate(market.totals)), by="action", period="day")
    bandit = tr.Bandit(range(campaigns + 1), maximize="click", constraints=[budget], seed=seed, clock=lambda: clock[0])
    price, nothing = np.append(market.price, 0), np.full((1, market.features.shape[2]), np.nan)
    for clock[0], among, features, chance, luck in zip(
        market.times.tolist(), market.among.tolist(), market.features, market.chance, market.luck, strict=True
    ):
        among = [*among, campaigns]
        decision = bandit.decide(among=among, action_features=np.r_[features, nothing], known={"usd": price[among]})
        clicks += (own := chance[among.index(decision.action)] if decision.action < campaigns else 0.0)
        bandit.learn(decision, click=luck < own, usd=price[decision.action])
    assert bandit.status().constraints[0].keys["violated"] == 0
    return clicks


def linucb(market, width, step):
    """Hybrid LinUCB, with shared slopes and a level for each campaign, and a dual price for each campaign.

    It is told the true number of requests, and shows nothing where no candidate is worth its price.
    """
    campaigns, traits = len(market.price), market.features.shape[2]
    inverse, moment = np.eye(traits + 1), np.zeros(traits + 1)
    shown, missed, dual, clicks, day = np.zeros(campaigns), np.zeros(campaigns), np.zeros(campaigns), 0.0, None
    days = market.times // DAY
    pace = market.totals / (market.among.size / campaigns / len(np.unique(days)))  # for each time it is a candidate
    for today, among, features, chance, luck in zip(
        days, market.among, market.features, market.chance, market.luck, strict=True
    ):
        if today != day:
            day, left = today, market.totals.copy()
        x, price = np.c_[np.ones(len(among)), features], market.price[among]
        shared, evidence = x @ (inverse @ moment), shown[among] + 50
        score = shared + missed[among] / evidence + width * np.sqrt(((x @ inverse) * x).sum(1) + 1 / evidence)
        score = np.where(left[among] >= price, score - dual[among] * price, -np.inf)
        best, spent = score.argmax(), np.zeros(len(among))
        if score[best] > 0:
            click, campaign, gain = luck < chance[best], among[best], inverse @ x[best]
            clicks, spent[best] = clicks + chance[best], price[best]
            left[campaign], shown[campaign] = left[campaign] - price[best], shown[campaign] + 1
            missed[campaign] += click - shared[best]
            inverse -= np.outer(gain, gain / (1 + gain @ x[best]))
            moment += click * x[best]
        dual[among] = np.maximum(dual[among] + step * (spent - pace[among]), 0)
    return clicks


def round_time(keys, rounds=100_000):
    """Microseconds of CPU for a decision and its learning, once every key has been seen. 0 keys is a single budget."""
    random = np.random.default_rng(0)
    x, names = random.normal(size=(rounds, 8)), [f"tenant {key}" for key in random.integers(max(keys, 1), size=rounds)]
    reward, cost = x @ random.normal(size=(8, 4)) / 3, np.linspace(0.2, 2, 4) * random.uniform(0.8, 1.2, (rounds, 4))
    contexts = [
        dict(zip("abcdefgh", row, strict=True), tenant=name) for row, name in zip(x.tolist(), names, strict=True)
    ]
    budget = tr.Budget("usd", 0.7 * 50 * (1 if keys else rounds), max_cost=2.4, by="tenant" if keys else None)
    bandit = tr.Bandit(range(4), constraints=[budget], horizon=50 * rounds, features=list("abcdefgh"), seed=0)
    for key in range(keys):
        bandit.adjust("usd by tenant", 0, f"tenant {key}")
    rows = list(zip(contexts, reward.tolist(), cost.tolist(), strict=True))
    gc.collect()
    began = time.process_time()
    for context, rewards, costs in rows:
        decision = bandit.decide(context)
        bandit.learn(decision, reward=rewards[decision.action], usd=costs[decision.action])
    return (time.process_time() - began) / rounds * 1e6


def bytes_for_a_key(keys):
    """And the seconds that a status takes."""
    bandit = tr.Bandit(
        ["a"], constraints=[tr.Budget("usd", 1, 1, "day", by="tenant")], expire_after=1000, clock=lambda: 0.5
    )
    tracemalloc.start()
    for first in range(0, keys, 1000):
        bandit.decide_many({"tenant": [f"tenant {key}" for key in range(first, first + 1000)]})
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    began = time.process_time()
    bandit.status()
    return size / keys, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with mmlu_routing.csv")
    parser.add_argument("parts", nargs="*", default=["tenants", "campaigns", "scale"])
    parser.add_argument("--seeds", type=int, default=8)
    arguments = parser.parse_args()
    if "tenants" in arguments.parts:
        gain, refused, over, spent = np.array([tenants(arguments.data, seed) for seed in range(arguments.seeds)]).T
        print(f"Tenants: {gain.mean():.1%} ± {gain.std() / len(gain) ** 0.5:.1%} of the pooled gain, ", end="")
        print(f"{spent.mean():.1%} spent, {refused.mean():.2%} refused, {over.sum():.0f} over")
    if "campaigns" in arguments.parts:
        market = Market(0)
        print(f"Campaigns: {ours(market, 0):.0f} clicks", flush=True)
    if "peer" in arguments.parts or arguments.parts == parser.get_default("parts"):
        settings = [(width, step) for width in (0.03, 0.2) for step in (0.01, 0.03, 0.1)]
        found = {setting: round(linucb(Market(0), *setting)) for setting in settings}
        print(f"LinUCB, by width and step: {found}")
    if "scale" in arguments.parts:
        single, keyed = np.median([[round_time(keys) for keys in (0, 100_000)] for _ in range(3)], axis=0)
        print(f"A round: {single:.2f} µs with one budget, {keyed:.2f} µs with 100,000 keys ({keyed / single:.2f}×)")
        print("A million keys: {:.0f} bytes each, and {:.2f} s for a status".format(*bytes_for_a_key(1_000_000)))


if __name__ == "__main__":
    main()
