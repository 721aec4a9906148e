"""Does a renewing budget hold, and get spent, on traffic as it comes?

Three actions cost 0.0002, 0.002 and 0.02 times a random factor, and the dearer ones gain more in some contexts. Each
shape of traffic is crossed with light and heavy tails of cost, prompt and late reports, and `max_cost` given or not.
The bandit is told nothing of the traffic. Figures are for each period from the third on. The told pacer knows the true
number of requests and every mean, and spends exactly the total.
"""

import argparse
import itertools
from collections import deque
from dataclasses import dataclass

import numpy as np

import tightrope as tr

HOUR, DAY = 3600, 86400
MONDAY = 1_798_416_000  # 2026-12-28, in UTC
MEANS = np.array([0.0002, 0.002, 0.02])
RATE = 0.002  # the budget for each request of an average period
DELAY = 20  # requests, or ten minutes if that comes first
CAPS = {"light": 1.5, "heavy": 12.0}  # of the random factor


@dataclass
class Shape:
    day: object  # from a generator and the day's number to the seconds at which its requests come
    period: str = "day"
    days: int = 16
    batch: int = 0  # rows in each call of `decide_many`, if it is used
    held_out: bool = False


def spread(random, count, weight):
    weights = weight(np.arange(1440) / 60)
    count = random.poisson(count)
    return 60 * (random.choice(1440, count, p=weights / weights.sum()) + random.random(count))


def flat(hour):
    return np.ones_like(hour)


def office(hour):
    return 1.0 * ((hour >= 9) & (hour < 17))


def peak(at, width=8, floor=0.2):
    return lambda hour: floor + np.exp(-((hour - at) ** 2) / width)


def burst(random, count, start, seconds):
    return start + seconds * random.random(int(count))


SHAPES = {
    "steady": Shape(lambda r, d: spread(r, 3000, flat)),
    "afternoon peak": Shape(lambda r, d: spread(r, 3000, peak(15))),
    "late-night peak": Shape(lambda r, d: spread(r, 3000, peak(22.5, 4, 0.04))),
    "office hours": Shape(lambda r, d: spread(r, 3000, office)),
    "quiet weekends": Shape(lambda r, d: spread(r, 3600 if d % 7 < 5 else 1500, peak(14))),
    "growth of 7% a day": Shape(lambda r, d: spread(r, 1700 * 1.07**d, peak(15))),
    "busy and slow days": Shape(lambda r, d: spread(r, 3000 * r.lognormal(0, 0.25), office)),
    "burst at 02:00": Shape(lambda r, d: burst(r, r.poisson(3000), 2 * HOUR, 300)),
    "job at any pace": Shape(lambda r, d: burst(r, 3000, r.uniform(2, 3) * HOUR, r.uniform(200, 600))),
    "daily batch": Shape(lambda r, d: np.full(int(3000 * r.uniform(0.7, 1.3)), 9.0 * HOUR), batch=10**6),
    "hourly budget": Shape(lambda r, d: spread(r, 48_000, peak(15, floor=1)), "hour", 2),
    "monthly, busy weekdays": Shape(
        lambda r, d: spread(r, 500 if d % 7 < 5 else 50, office), "month", 4 + 31 + 28 + 31
    ),
    "burst over a trickle": Shape(
        lambda r, d: np.r_[spread(r, 1000, flat), burst(r, 2000, r.uniform(13, 13.3) * HOUR, 600)]
    ),
    "office hours, then a job": Shape(
        lambda r, d: np.r_[spread(r, 1500, office), burst(r, r.uniform(1200, 1800), r.uniform(20, 20.7) * HOUR, 900)]
    ),
    "two peaks": Shape(lambda r, d: spread(r, 3000, lambda h: peak(8, 1, 0.02)(h) + peak(19, 2, 0)(h)), held_out=True),
    "batch in chunks": Shape(lambda r, d: 9 * HOUR + 20.0 * (np.arange(3000) // 250), batch=250, held_out=True),
    "decline of 5% a day": Shape(lambda r, d: spread(r, 4400 * 0.95**d, office), held_out=True),
    "weekly budget": Shape(lambda r, d: spread(r, 900 if d % 7 < 5 else 300, peak(11)), "week", 35, held_out=True),
}


def play(bandit, clock, times, x, reward, cost, late, batch):
    """Each request's action, or -1 if it was refused."""
    actions, waiting = np.full(len(times), -1), deque()

    def report(until, made):
        while waiting and (not late or made - waiting[0][0][-1] >= DELAY or until - times[waiting[0][0][-1]] > 600):
            rows, decisions = waiting.popleft()
            if batch:
                bandit.learn_many(decisions, reward=reward[rows, actions[rows]], usd=cost[rows, actions[rows]])
            else:
                action = decisions.action
                bandit.learn(decisions, reward=reward.item(rows[0], action), usd=cost.item(rows[0], action))

    firsts = np.flatnonzero(np.diff(times, prepend=0)) if batch else range(len(times))
    for first, stop in itertools.pairwise([*firsts, len(times)]):
        clock[0] = times.item(first)
        report(clock[0], first)
        try:
            decisions = bandit.decide_many(x[first:stop]) if batch else bandit.decide(x[first])
        except tr.BudgetExhausted:
            continue
        actions[first:stop] = decisions.actions if batch else decisions.action
        waiting.append((range(first, stop), decisions))
    return actions


def told(mean, total):
    """The most that can be earned in expectation, by bisection on the price."""
    low, high = 0.0, 1e4
    for _ in range(40):
        price = (low + high) / 2
        chosen = (mean - price * MEANS).argmax(1)
        low, high = (price, high) if MEANS[chosen].sum() > total else (low, price)
    return np.take_along_axis(mean, chosen[:, None], 1).sum()


def run(shape, tail, late, bounded, seed):
    random = np.random.default_rng(seed)
    times = MONDAY + np.concatenate([day * DAY + np.sort(shape.day(random, day)) for day in range(shape.days)])
    x = random.random((len(times), 1))
    mean = 0.3 + x * [0, 0.45, 0.6] + x**2 * [0, 0, 0.1]
    factor = random.uniform(0.5, 1.5, mean.shape) if tail == "light" else random.lognormal(-0.5, 1, mean.shape)
    cost, reward = (
        MEANS * np.minimum(factor, CAPS[tail] if bounded else np.inf),
        mean + 0.1 * random.normal(size=mean.shape),
    )
    calendar = tr.Budget("usd", 1, period=shape.period).calendar
    first = calendar.period(times[0])
    ends = [calendar.bounds(period)[1] for period in range(first, calendar.period(times[-1]) + 1)]
    periods = np.searchsorted(ends, times, "right")
    total = RATE * np.bincount(periods)[2:].mean()
    budget, clock = tr.Budget("usd", total, CAPS[tail] * MEANS if bounded else None, shape.period), [0.0]
    bandit = tr.Bandit(range(3), constraints=[budget], model=tr.Linear(), seed=seed, clock=lambda: clock[0])
    if shape.batch and not bounded:  # a first batch is refused while no cost is known, so it starts from a small trial
        rows, tried = np.arange(90), np.arange(90) % 3
        bandit.warm_start(
            {"action": tried, "context": x[rows], "reward": reward[rows, tried], "usd": cost[rows, tried]}
        )
    actions = play(bandit, clock, times, x, reward, cost, late, shape.batch)

    made, rows = actions >= 0, np.arange(len(times))
    spent, earned = cost[rows, actions] * made, mean[rows, actions] * made
    before = np.where(actions[:, None] == np.arange(3), cost, 0)
    before = np.maximum.accumulate(np.r_[np.zeros((1, 3)), before[:-1]])
    excess = np.maximum(spent - before[rows, actions], 0) * (not bounded)  # above all the action's earlier costs
    found = []
    for period in range(periods.max() + 1):
        inside = periods == period
        could_last = cost[inside, 0].sum() < total
        over = spent[inside].sum() - excess[inside].sum() - total
        gain = earned[inside].sum() / told(mean[inside], total)
        found.append((spent[inside].sum() / total, gain, (~made[inside]).sum() * could_last, max(over, 0) / total))
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", action="store_true", help="print every period of every case")
    arguments = parser.parse_args()
    print("| Traffic | Spent, light tails | Spent, heavy tails | Earned | Periods under 95% | Refused | Overspent |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.shapes:
        cases = list(itertools.product(CAPS, (False, True), (True, False)))
        runs = np.array([run(SHAPES[name], *case, arguments.seed) for case in cases])
        for case, each in zip(cases, runs, strict=True) if arguments.each else ():
            print(case, *(100 * each[:, 0]).round().astype(int), "|", *each[:, 2].astype(int))
        spent, earned, refused, _ = runs[:, 2:].T
        cells = [f"{100 * each.mean():.1f} ({100 * each.min():.0f})" for each in (spent[:, :4], spent[:, 4:], earned)]
        cells += [f"{((spent < 0.95) | (earned < 0.95)).sum()} of {spent.size}", f"{refused.sum():.0f}"]
        cells += [f"{(runs[..., 3] > 1e-9).sum()}"]
        print(f"| {name}{' †' * SHAPES[name].held_out} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
