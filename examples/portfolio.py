"""Grow a portfolio's log wealth while its realised volatility stays under a limit.

    python examples/portfolio.py PRICES [--volatility 0.15] [--report FILE.html]

PRICES is a table with a row for each trading day and a column for each asset: its closing price over the day
before's. Trading costs are left out.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import NonlinearConstraint

import tightrope as tr
from tightrope.files.tables import read_table

DAYS_A_YEAR = 252


def loss(ratios):
    """Minus the day's log growth, and its gradient."""
    return lambda x: (-np.log(ratios @ x), -ratios / (ratios @ x))


def risk(returns, volatility):
    """The day's squared return as a share of its limit, so that a violation of 1 is one day's allowance."""
    scaled = returns * np.sqrt(DAYS_A_YEAR) / volatility
    return NonlinearConstraint(lambda x: (scaled @ x) ** 2, -np.inf, 1, jac=lambda x: 2 * (scaled @ x) * scaled)


def rivals(ratios, volatility):
    """Each is told what its formulas ask for, taken from the whole history."""
    days, scaled = len(ratios), (ratios - 1) * np.sqrt(DAYS_A_YEAR) / volatility
    gradients = ratios / ratios.min(axis=1, keepdims=True)
    F = np.linalg.norm(gradients, axis=1).max()
    G, R = 2 * (scaled**2).sum(axis=1).max(), (scaled**2).max()
    variation = (np.diff(ratios / ratios.mean(axis=1, keepdims=True), axis=0) ** 2).sum()
    return [
        tr.OptimisticCOCO(F=F**2, G=G, R=R),
        tr.baselines.Mahdavi(days, F=F, G=G, D=R),
        tr.baselines.YuNeelyWei(days),
        tr.baselines.YuNeely(days, beta=G),
        tr.baselines.Qiu(variation, Lf=F**2, Lg=G, C=R, H=G),
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prices", type=Path)
    parser.add_argument("--volatility", type=float, default=0.15, help="the limit, as a yearly standard deviation")
    parser.add_argument("--report", type=Path)
    options = parser.parse_args(arguments)
    ratios = read_table(options.prices).to_numpy().astype(float)

    result = tr.backtest(
        tr.Optimizer(tr.Simplex(ratios.shape[1])),
        [loss(day) for day in ratios],
        constraints=[risk(day - 1, options.volatility) for day in ratios],
        against=rivals(ratios, options.volatility),
    )

    print(result, f"\n{'':<18}{'Wealth':>8}{'Volatility':>12}", sep="\n")
    for name, run in result.runs.items():
        print(f"{name:<18}{np.exp(-run.loss):>8.1f}{options.volatility * run.status.levels[0] ** 0.5:>12.2%}")
    for name, x in ("Best fixed point", result.best), ("Equal weights", tr.Simplex(ratios.shape[1]).center):
        if x is not None:
            print(
                f"{name:<18}{np.prod(ratios @ x):>8.1f}{np.sqrt(DAYS_A_YEAR * np.mean((ratios @ x - 1) ** 2)):>12.2%}"
            )
    if options.report:
        options.report.write_text(result.report().html(), encoding="utf-8")
    return result


if __name__ == "__main__":
    main()
