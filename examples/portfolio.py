"""Grow a portfolio's log wealth while its realised volatility stays under a limit.

    python examples/portfolio.py PRICES [--volatility 0.15] [--report FILE.html]

PRICES is a table with a row for each trading day and a column for each asset: its closing price over the day
before's. Trading costs are left out.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import NonlinearConstraint, nnls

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


def newton_step(ratios):
    """The Online Newton Step as Agarwal, Hazan, Kale and Schapire (2006) ran it. It keeps no limit."""
    n = ratios.shape[1]
    A, b, x, points = np.eye(n), np.zeros(n), np.full(n, 1 / n), []
    for day in ratios:
        points.append(x)
        gradient = day / (day @ x)
        A, b = A + np.outer(gradient, gradient), b + 2 * gradient
        # The projection of A⁻¹b / 8 in the norm of A. A heavy last row makes the weights add up to 1.
        root = cholesky(A)
        x = nnls(np.vstack([root, np.full(n, 1e6)]), np.append(solve_triangular(root, b / 8, trans="T"), 1e6))[0]
    return np.array(points)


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
    equal = tr.Simplex(ratios.shape[1]).center
    for name, x in (
        ("Best fixed point", result.best),
        ("Equal weights", equal),
        ("Online Newton Step", newton_step(ratios)),
    ):
        if x is not None:
            growth = (ratios * x).sum(axis=1)
            print(f"{name:<18}{growth.prod():>8.1f}{np.sqrt(DAYS_A_YEAR * np.mean((growth - 1) ** 2)):>12.2%}")
    if options.report:
        options.report.write_text(result.report().html(), encoding="utf-8")
    return result


if __name__ == "__main__":
    main()
