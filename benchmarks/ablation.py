"""Leave out each rule of the default bandit in turn, and show by what factor the regret grows."""

import argparse
import json
import math
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from informed import informed
from problems import Problem, catalogue
from threadpoolctl import threadpool_limits

import tightrope as tr
from tightrope._jit.cache import DiskCache
from tightrope._jit.compiling import inlined
from tightrope.bandit import estimates
from tightrope.bandit.constraints.budget import single
from tightrope.bandit.exploration import retrials, zooming
from tightrope.bandit.inputs import topics
from tightrope.bandit.models import overall
from tightrope.bandit.models.basis import nystroem, selection
from tightrope.bandit.models.bayes import drift, mending, model, regression, renewal, schedule, update
from tightrope.bandit.pacing import affordable, reservations
from tightrope.bandit.policies import auto

FLOOR = 0.005  # a regret below this is noise
STANDARD = (
    *("linear", "nonlinear", "sparse", "sales", "llm", "mmlu", "auctions", "pendigits", "covertype"),
    *("auctions-in-order", "text-11-seasons"),
)

IN_PYTHON = {
    "Kernel features": (renewal, {"add_kernel": lambda *_: ()}),
    "A finer kernel in few dimensions": (nystroem, {"_FINER": 0}),
    "Trees": (schedule, {"trees_are_due": lambda *_: []}),
    "Young trees at every refit": (schedule, {"_YOUNG": 0}),
    "Ranks of skewed numbers": (selection, {"_SKEWED": math.inf, "_HEAVY_TAILED": math.inf}),
    "Fitted priors": (regression, {"_likeliest": lambda *_: np.ones(regression.KINDS)}),
    "Solving again after a tight prior": (regression, {"_MOST_PASSES": 1}),
    "Sharing": (regression, {"_ALIKE": math.inf}),
    "The test for whether to share": (regression, {"_ALIKE": -math.inf}),
    "Log-odds": (mending, {"_relink": lambda *_: False}),
    "Change": (mending, {"_forget": lambda *_: None}),
    "Zooming": (zooming, {"_FEWEST": math.inf}),
    "Room for new topics": (topics, {"_SHRINK": 0}),
    "Optimism that follows the time left": (tr.AutoOptimistic3, {"tapers": False}),
    "Optimism about costs": (tr.AutoOptimistic3, {"cost_optimism": 0.0}),
}
COMPILED = {
    "Leaves that go on learning": (update, {"add_error": inlined(lambda forest, i, arm, error, hessian: None)}),
    "The allowance for a chosen action": (drift, {"_FAVOUR": 0.0}),
    "More optimism about an action's level": (estimates, {"_MOST_LEVEL_ERRORS": 0.0}),
    "Retrials of neglected actions": (retrials, {"_WAIT": math.inf}),
    "Less optimism about costs among many actions": (estimates, {"_FEW_ARMS": 10**6}),
    "Price cuts": (drift, {"_DROP": 0.0}),
    "Rare gains": (model, {"rarity_of": inlined(lambda third, variance: 0.0)}),
    "Wild values": (overall, {"_FENCE": 1e100}),
    "The floor under a cost's bound": (reservations, {"_FLOOR_DOUBT": 1e9}),
    "Narrower widths during trials": (single, {"narrow_widths": inlined(lambda costs, round: None)}),
    "Less exploring of dear actions": (affordable, {"_EXPLORING": 1e9}),
    "Steps that grow with the price": (auto, {"_STEP_OF_PRICE": 0.0}),
    "Longer early steps": (auto, {"_EARLY_STEP": 0.0}),
    "Longer steps for errors of one sign": (auto, {"_LONGEST_STEP": 1.0}),
    "More weight on recent errors": (auto, {"_RECENCY": 1.0}),
    "Arrears that act at once": (auto, {"_MOST_PUSH": 0.0}),
}


def cases(data: Path) -> Iterator[tuple[str, Problem, dict, float]]:
    """A name, a problem, how it is played, and the informed policy's reward at its first budget."""
    kept = json.loads(Path(__file__).with_name("peers.json").read_text())
    problems = {name: catalogue(data)[name]() for name in STANDARD}
    references = {name: kept[f"{name} {problem.rates[0]:g} informed"] for name, problem in problems.items()}
    yield from ((name, problem, {}, references[name]) for name, problem in problems.items())
    yield "mmlu, 300 late", problems["mmlu"], {"delay": 300}, references["mmlu"]
    llm = problems["llm"]
    wild = np.where(np.arange(len(llm.reward))[:, None] % 2000 == 0, -9999, llm.reward)
    yield "llm, wild scores", replace(llm, reward=wild, expected=llm.worth), {}, references["llm"]

    table = pl.read_parquet(data / "eleven_models.parquet")
    outcomes = (table.select(f"^{name}:.*$").to_numpy().astype(float) for name in ("quality", "usd"))
    eleven = Problem(table.select("source", "prompt_chars"), *outcomes, (2.5e-4,)).shuffled(0, 6000)
    late = np.arange(len(llm.cost)) >= len(llm.cost) // 2
    cut = replace(llm, cost=llm.cost / np.where(np.outer(late, [0, 1, 0]), 10, 1), time=late, eras=2)
    table = pl.read_parquet(data / "auctions.parquet")[:10_000]
    won = table.select("price").to_numpy() < np.arange(0, 301, 5)
    bids = Problem(table.select("pctr"), *(won * table.select(name).to_numpy() for name in ("pctr", "price")), (3,))
    more = {"11 models": eleven, "few scores": replace(eleven, scored=0.1), "a price cut": cut, "61 bids": bids}
    yield from ((name, problem, {}, informed(problem)[0]) for name, problem in more.items())

    random = np.random.default_rng(3)
    for name, rounds, dearest in (("an average, 300 rounds", 300, 8), ("an average, a very dear action", 3000, 80)):
        x = random.normal(size=(rounds, 3))
        means = [0.5, 0.7, 0.8] + x[:, :1] * [0.1, 0, -0.1]
        outcomes = random.normal(means, 0.2), [1, 3, dearest] * random.lognormal(0, 0.3, means.shape)
        problem = Problem(pl.DataFrame(x), *outcomes, (2.2,), means)
        yield name, problem, {"on_average": True}, informed(problem)[0]


def long_cases(data: Path) -> Iterator[tuple[str, Problem, dict, float]]:
    """For the rules that short runs seldom call on."""
    table = pl.read_parquet(data / "auctions.parquet")[30_000:90_000]
    won = table.select("price").to_numpy() < np.array([0, 8, 16, 32, 64, 128])
    outcomes = (won * table.select(name).to_numpy() for name in ("pctr", "price"))
    in_order = Problem(table.select("pctr"), *outcomes, (4,), time=np.arange(len(table)), eras=4)

    random, late = np.random.default_rng(9), np.arange(30_000) >= 10_000
    chance, fees = np.tile([0.6, 0.75, 0.9], (len(late), 1)), np.where(late[:, None], [1, 5, 2.5], [1, 5, 25])
    outcomes = random.binomial(1, chance), fees * random.lognormal(0, 0.4, chance.shape)
    cut = Problem(pl.DataFrame(random.normal(size=(len(late), 3))), *outcomes, (3,), chance, time=late, eras=2)

    chance = np.where(late[:, None], [0.6, 0.75, 0.9], [0.6, 0.75, 0.4])
    outcomes = random.binomial(1, chance), [1, 2, 2] * random.lognormal(0, 0.4, chance.shape)
    better = Problem(cut.features, *outcomes, (1.8,), chance, time=late, eras=2)

    problems = {name: catalogue(data)[name]() for name in ("clicks", "digits", "census")}
    problems |= {"60,000 auctions in order": in_order, "a tenfold price cut": cut, "a dropped action improves": better}
    yield from ((name, problem, {}, informed(problem)[0]) for name, problem in problems.items())


def earned(problem: Problem, seed: int, delay: int = 0, on_average: bool = False) -> float:
    (rounds, actions), (order, scored) = problem.reward.shape, problem.run(seed)
    rate = problem.rates[0]
    limit = tr.Average("cost", at_most=rate) if on_average else tr.Budget("cost", rate * rounds)
    bandit = tr.Bandit(np.arange(float(actions)).tolist(), constraints=[limit], horizon=rounds, seed=seed)  # as bids
    outcomes = {"reward": np.where(scored[:, None], problem.reward[order], np.nan), "cost": problem.cost[order]}
    chosen = bandit.replay(problem.features[order], outcomes, delay=delay).actions
    return float(problem.worth[order, chosen][chosen >= 0].sum())


def regrets(problems: list[tuple], seeds: int, rule: str | None) -> np.ndarray:
    """By problem and seed. It needs a new process, as compiled code keeps its constants."""
    if rule:
        owner, changes = (IN_PYTHON | COMPILED)[rule]
        patch.multiple(owner, **changes).start()
    if rule in COMPILED:
        patch.object(DiskCache, "_folders", lambda _: []).start()
    with threadpool_limits(1):
        return np.array(
            [[1 - earned(problem, seed, **how) / best for seed in range(seeds)] for _, problem, how, best in problems]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", default=[""], metavar="START", help="the rules whose names start so")
    parser.add_argument("--data", type=Path, required=True, help="the folder of the files named in problems.py")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--long", action="store_true", help="on six other problems, which take longer")
    options = parser.parse_args()
    problems = list((long_cases if options.long else cases)(options.data))
    rules = [rule for rule in IN_PYTHON | COMPILED if rule.startswith(tuple(options.rules))]
    print("| Left out | Regret grows by | Most clearly on | There by |\n|---|--:|---|--:|")
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        results = pool.map(partial(regrets, problems, options.seeds), [None, *rules])
        whole = next(results)
        for rule, without in zip(rules, results, strict=True):
            before, after = np.maximum([whole.mean(1), without.mean(1)], FLOOR)
            growth = np.log(after / before)
            error = (without / after[:, None] - whole / before[:, None]).std(1, ddof=1) / math.sqrt(options.seeds)
            worst = np.argmax(growth - 2 * error)
            mean, there = factor(growth.mean(), np.linalg.norm(error) / len(error)), factor(growth[worst], error[worst])
            print(f"| {rule} | {mean} | {problems[worst][0]} | {there} |", flush=True)


def factor(logarithm: float, error: float) -> str:
    return f"{math.exp(logarithm):.2f} ± {error * math.exp(logarithm):.2f}"


if __name__ == "__main__":
    main()
