"""Bid in second-price ad auctions under a budget.

The data is a Parquet file with a row for each auction, in time order: `click` (0 or 1), `price` (the highest rival
bid) and `pctr` (a predicted click rate). iPinYou's logs, as prepared for RLB by Cai et al., have this form.
"""

import argparse
from pathlib import Path

import polars as pl

import tightrope as tr

BIDS = [0, 6, 12, 25, 50, 100, 300]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("auctions", type=Path)
parser.add_argument("--budget", type=float, default=1 / 8, help="as a share of what winning every auction would cost")
parser.add_argument("--maximize", choices=["value", "click"], default="value", help="predicted clicks, or real ones")
parser.add_argument("--shuffle", action="store_true", help="take the auctions in random order")
parser.add_argument("--report", type=Path, help="write an HTML page here")
options = parser.parse_args()

auctions = pl.read_parquet(options.auctions)
if_won = {"value": pl.col("pctr"), "click": pl.col("click"), "spend": pl.col("price")}
table = auctions.select(
    "pctr", **{f"{name}:{bid}": gain * (pl.col("price") < bid) for name, gain in if_won.items() for bid in BIDS}
)
bidder = tr.Bandit(
    BIDS,
    maximize=options.maximize,
    constraints=[tr.Budget("spend", total=round(options.budget * auctions["price"].sum()), max_cost=BIDS)],
    horizon=len(table),
    features=["pctr"],
    track=["click" if options.maximize == "value" else "value"],
)
result = tr.backtest(bidder, table, shuffle=options.shuffle)
print(result)
print(f"The best fixed mix gets {result.best_mix.totals['click'].mean:.1f} real clicks.")
if options.report:
    options.report.write_text(result.report().html(), encoding="utf-8")
