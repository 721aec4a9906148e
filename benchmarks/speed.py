"""Time one decision and its learning beside the peers, on one core. Needs `make peers`.

Contexts are N(0, I/d) and rewards linear with weights N(0, I) and noise 0.1. tightrope also keeps to a budget that
binds, and learns each action's noisy cost; the peers have no constraint. Every learner starts from nothing, so
tightrope's refits are in its time. The peers' input strings are built beforehand. In the race with edges, each reward
is a step in one feature plus a bend in another, so the default model grows its trees.
"""

import argparse
import gc
import time

import numpy as np
import vowpalwabbit
from contextualbandits.online import LinUCB
from river.bandit import UCB
from threadpoolctl import threadpool_limits

import tightrope as tr

BATCH = 256


class Work:
    def __init__(self, features, actions, rounds, edges=False):
        random = np.random.default_rng(0)
        self.actions, self.rounds = actions, rounds
        self.x = random.normal(size=(rounds, features)) / np.sqrt(max(features, 1))
        mean = self.x @ random.normal(size=(features, actions)) if features else np.linspace(0, 1, actions)
        if edges:
            step, bend = (self.x[:, random.integers(features, size=actions)] * np.sqrt(features) for _ in range(2))
            mean = (step > random.normal(size=actions) / 2) + abs(bend) / 2
        self.reward = mean + 0.1 * random.normal(size=(rounds, actions))
        self.cost = np.linspace(0, 2, actions) * random.uniform(0.8, 1.2, (rounds, actions))
        self.draws = random.random(rounds).tolist()

    def bandit(self, model=None, max_cost=None):
        budget = tr.Budget("cost", 0.7 * self.rounds, max_cost)
        return tr.Bandit(range(self.actions), constraints=[budget], horizon=self.rounds, model=model, seed=0)

    def strings(self):
        return [" ".join(f"f{j}:{value:.5f}" for j, value in enumerate(row)) for row in self.x.tolist()]


def singly(work, contexts, model):
    bandit, rows = work.bandit(model), list(zip(contexts, work.reward.tolist(), work.cost.tolist(), strict=True))
    yield
    for context, rewards, costs in rows:
        decision = bandit.decide(context)
        bandit.learn(decision, reward=rewards[decision.action], cost=costs[decision.action])
    yield


def linear(work):
    return singly(work, work.x, tr.Linear())


def default_on_mappings(work):
    names = [f"f{j}" for j in range(work.x.shape[1])]
    return singly(work, [dict(zip(names, row, strict=True)) for row in work.x.tolist()], None)


def without_context(work):
    return singly(work, [None] * work.rounds, None)


def linear_batches(work):
    bandit = work.bandit(tr.Linear(), work.cost.max(0).tolist())  # a whole batch is open before any cost is known
    yield
    for rows in np.arange(work.rounds).reshape(-1, BATCH):
        decisions = bandit.decide_many(work.x[rows])
        chosen = rows, decisions.actions
        bandit.learn_many(decisions, reward=work.reward[chosen], cost=work.cost[chosen])
    yield


def draw(probabilities, left):
    for action, probability in enumerate(probabilities):
        left -= probability
        if left < 0:
            return action
    return action


def cb_explore(work):
    learner = vowpalwabbit.Workspace(f"--cb_explore {work.actions} --quiet")
    rows = list(zip([f"| {text}" for text in work.strings()], work.reward.tolist(), work.draws, strict=True))
    yield
    for text, rewards, chance in rows:
        probabilities = learner.predict(text)
        action = draw(probabilities, chance)
        learner.learn(f"{action + 1}:{-rewards[action]}:{probabilities[action]} {text}")
    yield


def squarecb(work):
    learner = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q xa --quiet")
    actions = [f"|a a{action}" for action in range(work.actions)]
    rows = list(
        zip([[f"shared |x {text}", *actions] for text in work.strings()], work.reward.tolist(), work.draws, strict=True)
    )
    yield
    for lines, rewards, chance in rows:
        probabilities = learner.predict(lines)
        action = draw(probabilities, chance)
        lines[action + 1] = f"0:{-rewards[action]}:{probabilities[action]} {actions[action]}"
        learner.learn(lines)
    yield


def linucb_batches(work):
    learner = LinUCB(work.actions, method="sm", use_float=True, njobs=1, random_state=1)
    yield
    for rows in np.arange(work.rounds).reshape(-1, BATCH):
        x = work.x[rows]
        actions = learner.predict(x)
        learner.partial_fit(x, actions, work.reward[rows, actions])
    yield


def river_ucb(work):
    learner, actions, rows = UCB(delta=1, seed=0), list(range(work.actions)), work.reward.tolist()
    yield
    for rewards in rows:
        action = learner.pull(actions)
        learner.update(action, rewards[action])
    yield


RACES = {
    "single": ("decide and learn, `Linear()`", linear, "Vowpal Wabbit `--cb_explore`", cb_explore),
    "batch": ("batches of 256, `Linear()`", linear_batches, "contextualbandits `LinUCB`", linucb_batches),
    "default": ("default model, mappings", default_on_mappings, "Vowpal Wabbit `--squarecb`", squarecb),
    "edges": ("default model, mappings, edges", default_on_mappings, "Vowpal Wabbit `--squarecb`", squarecb),
    "blind": ("no context", without_context, "river `UCB`", river_ucb),
}


def microseconds(learner, work):
    """Each learner is a generator that prepares, yields, plays every round and yields before it frees its input."""
    run = learner(work)
    next(run)
    gc.collect()
    start = time.process_time()
    next(run)
    return 1e6 * (time.process_time() - start) / work.rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=f"any of {', '.join(RACES)}")
    parser.add_argument("--rounds", type=int, default=51_200)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Work | Features × actions | tightrope, µs | Peer | Peer, µs | Ratio |\n|---|---|--:|---|--:|--:|")
    for race in arguments.races:
        title, ours, name, peer = RACES[race]
        for size in [(0, 10)] if ours is without_context else [(20, 10), (100, 50)]:
            microseconds(ours, Work(*size, 2 * BATCH))  # load the compiled code
            work = Work(*size, arguments.rounds // BATCH * BATCH, edges=race == "edges")
            times = [[microseconds(learner, work) for learner in (ours, peer)] for _ in range(arguments.repeats)]
            own, other = np.median(times, axis=0)
            print(
                f"| {title} | {size[0]} × {size[1]} | {own:.2f} | {name} | {other:.2f} | {other / own:.2f}× |",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
