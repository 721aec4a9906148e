"""Bid in second-price ad auctions under a budget, by dividing each auction's value by the budget's shadow price.

The data is a Parquet file with a row for each auction, in time order: `click` (0 or 1), `price` (the highest rival
bid) and `pctr` (a predicted click rate). iPinYou's logs, as prepared for RLB by Cai et al., have this form.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import tightrope as tr

HIGHEST = 300
BIDS = [0, 6, 12, 25, 50, 100, HIGHEST]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("auctions", type=Path)
parser.add_argument("--budget", type=float, default=1 / 8, help="as a share of what winning every auction would cost")
parser.add_argument("--cpc", type=float, help="the most to spend for each predicted click")
options = parser.parse_args()

auctions = pl.read_parquet(options.auctions)
values, rivals, clicks = (auctions[name].to_numpy().astype(float) for name in ("pctr", "price", "click"))
total = round(options.budget * rivals.sum())
limits = [tr.Average("spend", per="value", at_most=options.cpc, name="cpc")] if options.cpc else []


def bandit(actions, max_cost):
    constraints = [tr.Budget("spend", total, max_cost), *limits]
    return tr.Bandit(actions, maximize="value", constraints=constraints, horizon=len(values), seed=0)


def by_price():
    bidder, won = bandit(["bid"], HIGHEST), np.zeros(len(values), bool)
    for i, (value, rival) in enumerate(zip(values.tolist(), rivals.tolist(), strict=True)):
        try:
            decision = bidder.decide()
        except tr.BudgetExhausted:
            break
        price, cpc_price = decision.prices["spend"], decision.prices.get("cpc", 0)
        bid = value * (1 + cpc_price * (options.cpc or 0)) / max(price + cpc_price, 1e-12)
        won[i] = wins = min(bid, HIGHEST) > rival
        bidder.learn(decision, value=value * wins, spend=rival * wins)
    return won


def among_bids():
    wins = np.array(BIDS) > rivals[:, None]
    outcomes = {"value": wins * values[:, None], "spend": wins * rivals[:, None]}
    return wins[np.arange(len(wins)), bandit(BIDS, BIDS).replay({"pctr": values}, outcomes).actions]


def in_hindsight():
    order, won = np.argsort(rivals / values), np.zeros(len(values), bool)
    spend = rivals[order].cumsum()
    won[order] = (spend <= total) & (spend <= (options.cpc or np.inf) * values[order].cumsum())
    return won


print(f"{'':24}{'predicted clicks':>18}{'real clicks':>13}{'budget spent':>14}{'cost of one':>13}")
for name, play in (("value / price", by_price), ("seven bids", among_bids), ("best in hindsight", in_hindsight)):
    won = play()
    value, spend = values[won].sum(), rivals[won].sum()
    print(f"{name:24}{value:18.1f}{clicks[won].sum():13.0f}{spend / total:14.1%}{spend / value:13.0f}")
