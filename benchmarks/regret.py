"""Regret under a budget: the share of a fully informed policy's reward that each learner fails to earn.

tightrope gets raw features and no settings. The others get settings searched for each problem and budget, on the very
runs that are reported. A run is cut at the first cost that it cannot pay. The peers need `make peers`.
"""

import argparse
import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import rivals
from informed import informed
from problems import Problem, catalogue
from threadpoolctl import threadpool_limits

import tightrope as tr

LEARNERS = {
    "tightrope": rivals.Tightrope,
    "linear": partial(rivals.Tightrope, model=tr.Linear),
    "dual": rivals.DualDescent,
    "linear-dual": partial(rivals.DualDescent, model=tr.Linear),
    "vowpal": rivals.Vowpal,
    "vowpal-split": rivals.VowpalSplit,
    "pareto": rivals.Pareto,
}
PEERS = ("vowpal", "vowpal-split", "pareto")
TUNED = Path(__file__).with_name("tuned.json")  # their best settings so far; DualDescent's are searched on each run
ROUTING = ("embeddings", "llm", "mmlu")  # ParetoBandit routes between language models only
FLOOR = 0.5  # a regret below this many percent is noise, and must not carry a geometric mean


def score(problem: Problem, rate: float, learner, seeds: int, start: dict, search: bool) -> tuple[float, int, dict]:
    """The mean reward, the number of cut runs and the setting that gave them.

    A search varies one setting at a time on the first shuffle. Its start and its best two then play every shuffle.
    """

    @cache
    def run(values: tuple, seed: int) -> tuple[float, bool]:
        order = np.random.default_rng(seed).permutation(len(problem.reward))
        actions = np.asarray(learner.play(rate, order, seed, **dict(zip(learner.grid, values, strict=True))))
        rows, actions = order[: len(actions)][actions >= 0], actions[actions >= 0]
        paid = problem.cost[rows, actions].cumsum() <= rate * len(order) * (1 + 1e-9)
        return problem.worth[rows, actions][paid].sum(), not paid.all()

    ranked = first = [tuple(start.get(name, values[0]) for name, values in learner.grid.items())]
    for place, values in enumerate(learner.grid.values() if search else ()):
        changed = [(*ranked[0][:place], value, *ranked[0][place + 1 :]) for value in values if value != first[0][place]]
        ranked = sorted(ranked + changed, key=lambda setting: -run(setting, 0)[0])
    results = {each: np.sum([run(each, seed) for seed in range(seeds)], axis=0) for each in first + ranked[:2]}
    best = max(results, key=lambda setting: results[setting][0])
    return results[best][0] / seeds, int(results[best][1]), dict(zip(learner.grid, best, strict=True))


def keep(tuned: dict) -> None:
    lines = (f'  "{key}": {json.dumps(tuned[key], sort_keys=True)}' for key in sorted(tuned))
    TUNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def geometric_mean(regrets: list[float]) -> str:
    return f"{np.exp(np.log(np.maximum(regrets, FLOOR)).mean()):.2f}" if regrets else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the files named in problems.py")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--problems", nargs="+", choices=catalogue(Path()))
    parser.add_argument("--seeds", type=int, default=12, help="how many shuffles of the rows")
    parser.add_argument("--search", action="store_true", help=f"search on from the peers' settings in {TUNED.name}")
    options = parser.parse_args()
    problems, names = catalogue(options.data), options.learners
    if missing := set(options.problems or ()) - set(problems):
        parser.error(f"--data is needed for {', '.join(sorted(missing))}")

    show("Regret, %", "Rounds", "Budget a round", *names)
    show("---", *["--:"] * (2 + len(names)))
    results, tuned = {name: [] for name in names}, json.loads(TUNED.read_text())
    for title in options.problems or problems:
        problem = problems[title]()
        learners = {name: LEARNERS[name](problem) for name in names if name != "pareto" or title in ROUTING}
        for rate, reference in zip(problem.rates, informed(problem), strict=True):
            cells = dict.fromkeys(names, "")
            for name, learner in learners.items():
                key = f"{name} {title} {rate:g}"
                search = options.search or key not in tuned
                earned, cuts, setting = score(problem, rate, learner, options.seeds, tuned.get(key, {}), search)
                if options.search and name in PEERS:
                    tuned[key] = setting
                    keep(tuned)
                regret = 100 * (1 - earned / reference)
                results[name].append((title, regret, cuts))
                cells[name] = f"{regret:.2f}"
            show(title, f"{len(problem.reward):,}", f"{rate:g}", *cells.values())
    columns = results.values()
    overall = (geometric_mean([r for _, r, _ in rows if name != "pareto"]) for name, rows in results.items())
    show("**Geometric mean**", "", "", *overall)
    show(
        "**The same, routing**", "", "", *(geometric_mean([r for t, r, _ in rows if t in ROUTING]) for rows in columns)
    )
    show("**Runs cut**", "", "", *(f"{sum(c for *_, c in rows)} of {len(rows) * options.seeds}" for rows in columns))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
