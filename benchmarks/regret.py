"""Regret under a budget: the share of a fully informed policy's reward that each learner fails to earn.

tightrope gets raw features and no settings. The others get settings searched for each problem and budget, on the very
runs that are reported. A run is cut at the first cost that it cannot pay. The routers cannot keep to a total, so they
are never cut, and are scored at a spend equal to the budget.

The peers' results and the informed policy's are read from peers.json. To measure them again, which is needed after a
change to a problem, run `make peers` and pass `--again` or `--search`.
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
    "embedded": partial(rivals.Tightrope, embedded=True),
    "linear": partial(rivals.Tightrope, model=tr.Linear),
    "dual": rivals.DualDescent,
    "linear-dual": partial(rivals.DualDescent, model=tr.Linear),
    "vowpal": rivals.Vowpal,
    "vowpal-split": rivals.VowpalSplit,
    "pareto": rivals.Pareto,
    "litellm": rivals.LiteLLM,
}
PEERS = ("vowpal", "vowpal-split", "pareto", "litellm")
KEPT = Path(__file__).with_name("peers.json")
FLOOR = 0.5  # a regret below this many percent is noise, and must not carry a geometric mean
SEEDS = 12
HEAT = 4  # shuffles on which the best few settings are compared


def takes_part(name: str, title: str) -> bool:
    is_text = title.startswith("text")
    if name == "pareto":  # it routes between language models only
        return is_text or title in ("embeddings", "llm", "mmlu")
    return is_text if name in ("litellm", "embedded") else not (is_text and name.startswith("vowpal"))


def score(problem: Problem, rate: float, learner, seeds: int, start: dict, search: bool) -> dict:
    """The mean reward, the number of cut runs and the setting that gave them.

    A search varies one setting at a time on the first shuffle. Its best three then play a few shuffles, and the
    winner and the start play them all.
    """
    budget = rate * len(problem.reward)

    @cache
    def run(values: tuple, seed: int, **dial: float) -> tuple[float, float, bool]:
        """The reward, the spend and whether the run was cut."""
        order, scored = problem.run(seed)
        setting = dict(zip(learner.grid, values, strict=True))
        actions = np.asarray(learner.play(rate, order, scored, seed, **setting, **dial))
        rows, actions = order[: len(actions)][actions >= 0], actions[actions >= 0]
        paid = problem.cost[rows, actions].cumsum() <= (np.inf if dial else budget * (1 + 1e-9))
        return problem.worth[rows, actions][paid].sum(), problem.cost[rows, actions][paid].sum(), not paid.all()

    def mean(values: tuple, seeds: int, **dial: float) -> np.ndarray:
        return np.mean([run(values, seed, **dial) for seed in range(seeds)], axis=0)

    def result(values: tuple, seeds: int) -> tuple[float, float]:
        if not hasattr(learner, "dial"):
            return tuple(mean(values, seeds)[::2])
        start = turn(lambda dial: mean(values, 1, dial=dial)[1], learner.dial, budget, len(learner.dial) // 2)
        place = turn(lambda dial: mean(values, seeds, dial=dial)[1], learner.dial, budget, start)
        points = [mean(values, seeds, dial=dial)[:2] for dial in learner.dial[max(place - 1, 0) : place + 1]]
        if place == 0:  # it overspends at every value, so it is mixed with the cheapest model
            cheapest = problem.cost.mean(0).argmin()
            points.insert(0, (problem.worth[:, cheapest].sum(), problem.cost[:, cheapest].sum()))
        earned, spent = np.transpose(points)
        return max(np.interp(budget, spent, earned), earned[0]), 0

    ranked = first = [tuple(start.get(name, values[0]) for name, values in learner.grid.items())]
    for place, values in enumerate(learner.grid.values() if search else ()):
        changed = [(*ranked[0][:place], value, *ranked[0][place + 1 :]) for value in values if value != first[0][place]]
        ranked = sorted(ranked + changed, key=lambda setting: -result(setting, 1)[0])
    winner = max(ranked[:3], key=lambda setting: result(setting, min(HEAT, seeds))[0])
    best = max(*first, winner, key=lambda setting: result(setting, seeds)[0])
    earned, cut = result(best, seeds)
    setting = dict(zip(learner.grid, best, strict=True))
    return {"earned": float(f"{earned:.7g}"), "cut": round(cut * seeds), "runs": seeds, "setting": setting}


def turn(spend, dial: tuple, budget: float, place: int) -> int:
    """Walk along a dial to the first place that overspends, or past its end."""
    while place < len(dial) and spend(dial[place]) <= budget:
        place += 1
    while place > 0 and spend(dial[place - 1]) > budget:
        place -= 1
    return place


def keep(key: str, result: object) -> None:
    kept = json.loads(KEPT.read_text()) | {key: result}
    lines = (f'  "{key}": {json.dumps(kept[key], sort_keys=True)}' for key in sorted(kept))
    KEPT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def geometric_mean(regrets: list[float]) -> float:
    return np.exp(np.log(np.maximum(regrets, FLOOR)).mean())


def summarise(regrets: dict[str, dict], results: dict[str, list]) -> None:
    """Each learner over its own rows, beside the first learner on the same rows."""
    first, ours = next(iter(regrets.items()))

    def ratio(rows: dict) -> str:
        shared = [row for row in rows if row in ours]
        means = [geometric_mean([each[row] for row in shared]) for each in (ours, rows) if shared]
        return f"{means[0] / means[1]:.2f}" if shared else ""

    columns = regrets.values()
    show("**Geometric mean**", "", "", *(f"{geometric_mean([*rows.values()]):.2f}" if rows else "" for rows in columns))
    show(f"**{first}'s ratio to it**", "", "", *map(ratio, columns))
    cuts = (f"{sum(r['cut'] for r in rows)} of {sum(r['runs'] for r in rows)}" for rows in results.values())
    show("**Runs cut**", "", "", *cuts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the files named in problems.py")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=["tightrope", *PEERS])
    parser.add_argument("--problems", nargs="+", default=[""], metavar="START", help="those whose names start so")
    parser.add_argument("--seeds", type=int, default=SEEDS, help="how many shuffles of the rows")
    parser.add_argument("--again", action="store_true", help="run the peers again, with their kept settings")
    parser.add_argument("--search", action="store_true", help="search on from the peers' kept settings")
    options = parser.parse_args()
    problems, names, again = catalogue(options.data), options.learners, options.again or options.search
    for start in options.problems:
        if not any(title.startswith(start) for title in problems):
            parser.error(f"no problem starts with {start!r}; the real tables need --data")
    if again and options.seeds != SEEDS:
        parser.error(f"the peers' kept results are over {SEEDS} shuffles")

    show("Regret, %", "Rounds", "Budget a round", *names)
    show("---", *["--:"] * (2 + len(names)))
    kept, regrets, results = json.loads(KEPT.read_text()), {name: {} for name in names}, {name: [] for name in names}
    for title in (title for title in problems if title.startswith(tuple(options.problems))):
        problem = problems[title]()
        learner, references = cache(lambda name, p=problem: LEARNERS[name](p)), cache(partial(informed, problem))
        for place, rate in enumerate(problem.rates):
            row = f"{title} {rate:g}"
            if again or (reference := kept.get(f"{row} informed")) is None:
                keep(f"{row} informed", reference := float(f"{references()[place]:.7g}"))
            for name in (name for name in names if takes_part(name, title)):
                result = kept.get(f"{row} {name}")
                if name not in PEERS:
                    result = score(problem, rate, learner(name), options.seeds, {}, search=True)
                elif again or result is None:
                    start = result["setting"] if result else {}
                    result = score(problem, rate, learner(name), SEEDS, start, options.search or not result)
                    keep(f"{row} {name}", result)
                regrets[name][row] = 100 * (1 - result["earned"] / reference)
                results[name].append(result)
            cells = (f"{rows[row]:.2f}" if row in rows else "" for rows in regrets.values())
            show(title, f"{len(problem.reward):,}", f"{rate:g}", *cells)
    summarise(regrets, results)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
