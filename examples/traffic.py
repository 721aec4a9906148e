"""Split each pair's traffic over a few paths, to keep routes short while no link's mean load passes a limit.

    python examples/traffic.py DEMAND LINKS [--scale 8] [--load 0.5] [--report FILE.html]

DEMAND has a row for each interval and a column "source>target" for each pair. LINKS has the columns source, target,
weight (the length) and capacity_kbps. Nodes are numbered from 0, and demand is in the capacity's unit.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint
from scipy.sparse.csgraph import yen

import tightrope as tr
from tightrope.files.tables import read_table

PATHS = 3  # for each pair


def routes(links, pairs):
    """Which links each path uses, and which pair each path serves."""
    ends = links["source"].to_numpy().astype(np.int32), links["target"].to_numpy().astype(np.int32)
    graph = sparse.csr_array((links["weight"].to_numpy().astype(float), ends), (np.max(ends) + 1,) * 2)
    numbers = {link: number for number, link in enumerate(zip(*ends, strict=True))}
    uses, owners = [], []
    for owner, (source, target) in enumerate(pairs):
        for before in yen(graph, source, target, PATHS, return_predecessors=True)[1]:
            nodes = [target]
            while nodes[0] != source:
                nodes.insert(0, before[nodes[0]])
            uses.append(np.isin(range(len(links)), [numbers[link] for link in pairwise(nodes)]))
            owners.append(owner)
    return np.transpose(uses), np.array(owners)


def rivals(losses, loads, limit):
    """Each is told what its formulas ask for, taken from the whole history."""
    rounds, F = len(losses), np.linalg.norm(losses, axis=1).max()
    worst = np.maximum.reduce([load.toarray() for load in loads])
    G, rows, excess = np.linalg.norm(worst, 2), np.linalg.norm(worst, axis=1), np.abs(worst.sum(axis=1) - limit)
    return [
        tr.OptimisticCOCO(F=F, G=G, R=np.linalg.norm(excess)),
        tr.baselines.Mahdavi(rounds, F=F, G=rows.max(), D=excess.max()),
        tr.baselines.YuNeelyWei(rounds),
        tr.baselines.YuNeely(rounds, beta=G),
        tr.baselines.Qiu((np.diff(losses, axis=0) ** 2).sum(), H=rows.sum()),
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("demand", type=Path)
    parser.add_argument("links", type=Path)
    parser.add_argument("--scale", type=float, default=8, help="multiplies the demand")
    parser.add_argument(
        "--load", type=float, default=0.5, help="the limit on a link's mean load, as a share of capacity"
    )
    parser.add_argument("--report", type=Path)
    options = parser.parse_args(arguments)
    demand, links = read_table(options.demand), read_table(options.links)
    uses, owners = routes(links, [map(int, pair.split(">")) for pair in demand.columns])

    # A decision holds each path's share of its pair's traffic. The loss is the traffic's total length, as a multiple
    # of the mean that shortest paths would give.
    traffic = options.scale * demand.to_numpy()[:, owners]
    losses = traffic * (links["weight"].to_numpy() @ uses)
    shortest = np.diff(owners, prepend=-1) > 0
    losses /= (losses @ shortest).mean()
    shares = uses / links["capacity_kbps"].to_numpy()[:, None]
    loads = [sparse.csr_array(shares * interval) for interval in traffic]
    domain = tr.Product(*map(tr.Simplex, np.bincount(owners)))

    result = tr.backtest(
        tr.Optimizer(domain, start=shortest),
        losses,
        constraints=[LinearConstraint(load, ub=options.load) for load in loads],
        against=rivals(losses, loads, options.load),
    )

    print(result, f"\n{'':<18}{'Mean length':>12}{'Busiest link':>14}", sep="\n")
    for name, run in result.runs.items():
        print(f"{name:<18}{run.loss / len(losses):>12.4f}{run.status.levels.max():>14.1%}")
    for name, x in ("Best fixed point", result.best), ("Shortest paths", shortest):
        if x is not None:
            print(f"{name:<18}{(losses @ x).mean():>12.4f}{(shares @ (traffic.mean(axis=0) * x)).max():>14.1%}")
    if options.report:
        options.report.write_text(result.report().html(), encoding="utf-8")
    return result


if __name__ == "__main__":
    main()
