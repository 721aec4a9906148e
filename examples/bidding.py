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
parser.add_argument("--report", type=Path, help="write an HTML page here")
options = parser.parse_args()

auctions = pl.read_parquet(options.auctions)
table = auctions.select(
    "pctr",
    *((pl.col("click") * (pl.col("price") < bid)).alias(f"click:{bid}") for bid in BIDS),
    *((pl.col("price") * (pl.col("price") < bid)).alias(f"spend:{bid}") for bid in BIDS),
)
budget = tr.Budget("spend", total=round(options.budget * auctions["price"].sum()), max_cost=BIDS)
bidder = tr.Bandit(BIDS, maximize="click", constraints=[budget], horizon=len(table))
result = tr.backtest(bidder, table, shuffle=False)
print(result)
if options.report:
    options.report.write_text(result.report().html(), encoding="utf-8")
