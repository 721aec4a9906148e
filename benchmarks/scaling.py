"""CPU time of each part of a bandit, at a usual size and at ten times that.

Unless its row says otherwise, a bandit has the default model, 5 actions, 10 features and a budget that binds. A round
is one `decide` and its `learn`, averaged over a bandit's first 5,000 so that refits count.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

import tightrope as tr

ROUNDS = 5000


class World:
    """A bandit, and simulated rounds for it."""

    def __init__(self, actions=5, features=10, rows=ROUNDS, limits=(), **settings) -> None:
        rng, self.rows = np.random.default_rng(0), rows
        self.x = rng.normal(size=(rows, features))
        fees = np.linspace(0.1, 2, actions)
        signal = self.x @ rng.normal(size=(features, actions)) / np.sqrt(features)
        self.reward = fees + signal + rng.normal(size=signal.shape)
        self.cost = fees * rng.lognormal(0, 0.2, signal.shape)
        constraints = [tr.Budget("usd", total=rows), *limits]
        self.bandit = tr.Bandit(range(actions), constraints=constraints, horizon=rows, seed=0, **settings)

    def play(self, contexts=None, more=None, lag=0, ids=False, **keywords) -> float:
        """Seconds a round."""
        bandit, decisions, more = self.bandit, [], more or {}
        start = time.process_time()
        for t, context in enumerate(self.x if contexts is None else contexts):
            decisions.append(bandit.decide(context, id=f"request-{t}" if ids else None, **keywords))
            if t >= lag:
                decision = decisions[t - lag]
                cell = t - lag, decision.action
                bandit.learn(decision, reward=self.reward.item(cell), usd=self.cost.item(cell), **more)
                decisions[t - lag] = None
        return (time.process_time() - start) / self.rows

    def trained(self) -> tr.Bandit:
        self.bandit.replay(self.x, {"reward": self.reward, "usd": self.cost})
        return self.bandit

    def table(self) -> pl.DataFrame:
        outcomes = {"reward": self.reward, "usd": self.cost}
        columns = {f"{name}:{a}": column for name, table in outcomes.items() for a, column in enumerate(table.T)}
        return pl.DataFrame(self.x).with_columns(**columns)

    def log(self) -> pl.DataFrame:
        count = self.reward.shape[1]
        cells = np.arange(self.rows), np.random.default_rng(1).integers(count, size=self.rows)
        columns = {"action": cells[1], "reward": self.reward[cells], "usd": self.cost[cells]}
        return pl.DataFrame(self.x).with_columns(**columns, probability=1 / count)


def timed(function, *arguments, repeats=1, **keywords) -> float:
    start = time.process_time()
    for _ in range(repeats):
        function(*arguments, **keywords)
    return (time.process_time() - start) / repeats


def modelled(model, features):
    return World(features=features, model={"reward": model, "usd": tr.Linear()}).play()


def clicks(model, features):
    world = World(features=features, model={"reward": model, "usd": tr.Linear()})
    world.reward = (world.reward > 2).astype(float)
    return world.play()


def labels(count):
    return World().play([{"city": f"c{code}"} for code in np.random.default_rng(2).integers(count, size=ROUNDS)])


def averages(count):
    more = {f"load{place}": 0.5 for place in range(count)}
    return World(limits=[tr.Average(name, at_most=1) for name in more]).play(more=more)


def shares(count):
    return World(actions=50, limits=[tr.Share(action, at_least=0.01) for action in range(count)]).play()


def parity(groups):
    world = World(limits=[tr.Parity("usd", by="group")])
    return world.play([{"x": x, "group": f"g{t % groups}"} for t, x in enumerate(world.x)])


def shared(rows):
    return World(actions=rows).play(action_features=np.random.default_rng(2).normal(size=(rows, 5)))


def saving(size, load=False):
    bandit = World(actions=size).trained()
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(bandit.save, path := Path(folder, "saved"), repeats=3)
        return timed(tr.load, path, repeats=3) if load else seconds


def saving_ids(count):
    (world := World(rows=count)).play(ids=True)
    with tempfile.TemporaryDirectory() as folder:
        return timed(world.bandit.save, path := Path(folder, "saved")) + timed(tr.load, path)


def whole(rows, work, source, **keywords):
    world = World(rows=rows)
    return timed(work, world.bandit, source(world), **keywords)


def late(lag: int) -> float:
    """A log tells the costs first, since decisions of unknown cost are rationed."""
    world = World(rows=100_000)
    log = world.log()[:200].select("action", "reward", "usd").to_dict(as_series=False)
    world.bandit.warm_start(log | {"context": world.x[:200]})
    return world.play(lag=lag)


CASES = [  # what is timed, what grows, its usual size, and a function from the size to seconds
    ("a round, `Mean`", "actions", 5, lambda n: World(actions=n, model=tr.Mean()).play()),
    ("a round, `Linear`", "features", 10, lambda n: World(features=n, model=tr.Linear()).play()),
    ("a round, `Kernel`", "features", 10, lambda n: World(features=n).play()),
    ("a round, `Logistic`", "features", 10, lambda n: clicks(tr.Logistic(), n)),
    ("a round, `Trees`", "features", 10, lambda n: modelled(tr.Trees(), n)),
    ("a round, `Regressor(Ridge())`", "features", 10, lambda n: modelled(tr.Regressor(Ridge()), n)),
    ("a round, an embedding", "numbers", 384, lambda n: World(features=n).play()),
    ("a round, one label", "values", 100, labels),
    ("a round", "actions", 100, lambda n: World(actions=n).play()),
    ("a round, `Average`", "constraints", 5, averages),
    ("a round, `Share`, 50 actions", "constraints", 5, shares),
    ("a round, `Parity`", "groups", 20, parity),
    ("a round, `among` half", "actions", 10, lambda n: World(actions=n).play(among=list(range(0, n, 2)))),
    ("a round, `known`", "actions", 10, lambda n: World(actions=n).play(known={"usd": np.linspace(0.1, 2, n)})),
    ("a round, `action_features`", "actions", 10, shared),
    ("a round, `explain`", "actions", 5, lambda n: World(actions=n).play(explain=True)),
    ("a round of 100,000", "open decisions", 1000, late),
    ("a round, caller's ids", "rounds", 20_000, lambda n: World(rows=n).play(ids=True)),
    ("`status`", "actions", 10, lambda n: timed(World(actions=n).trained().status, repeats=100)),
    ("`save`", "actions", 10, saving),
    ("`load`", "actions", 10, partial(saving, load=True)),
    ("`save` and `load`", "caller's ids", 10_000, saving_ids),
    ("`warm_start`", "rows", 20_000, partial(whole, work=tr.Bandit.warm_start, source=World.log)),
    ("`evaluate`", "rows", 20_000, partial(whole, work=tr.evaluate, source=World.log)),
    ("`backtest`, 2 trials", "rows", 20_000, partial(whole, work=tr.backtest, source=World.table, trials=2)),
]


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the rows that hold one of these")
    words = parser.parse_args().words or [""]
    print("| Work | Size | Usual | Ten times | Growth |\n| --- | --- | --: | --: | --: |")
    for name, unit, size, case in CASES:
        if any(word in f"{name} {size} {unit}" for word in words):
            usual, large = min(case(size), case(size)), case(10 * size)  # the very first may compile
            print(
                f"| {name} | {size:,} {unit} | {duration(usual)} | {duration(large)} | {large / usual:.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
