"""The Optimizer beside methods made for constraints that are revealed each round.

    python benchmarks/optimizer_revealed.py      # after `make peers`

The rivals are Sinha and Vaze (2024), RECOO (Guo, Liu, Wei and Ying, 2022) and COLDQ (Wang, Yan and Liu, 2025). They aim
at the *excess*, the sum of each round's overrun, and tightrope at the signed sum, or *violation*. Each rival has two
constants searched on other draws: once for the least loss with a violation of at most √T times a row's spread, and
once for the least excess while making at least a third of the best fixed point's gain over the start.
"""

import itertools
import time
from functools import partial

import daqp
import numpy as np
from scipy.optimize import LinearConstraint
from threadpoolctl import threadpool_limits

import tightrope as tr

ROUNDS = 2000
GRID = list(itertools.product((0.1, 1, 10, 100), 10.0 ** np.arange(-3, 4)))  # multiply the step and the rows' weight


def least_squares(random):
    """The test of COLDQ's paper. A loss is |H x − y|² / 2."""
    H = random.uniform(-1, 1, (ROUNDS, 4, 10))
    y = H.sum(axis=2) + random.normal(size=(ROUNDS, 4))
    losses = [lambda x, H=H, y=y: ((miss := H @ x - y) @ miss / 2, miss @ H) for H, y in zip(H, y, strict=True)]
    return 5.0, losses, random.random((ROUNDS, 2, 10)), random.random((ROUNDS, 2))


def capacities(random):
    """A linear gain from 10 jobs, whose use of three resources varies by a tenth."""
    gains = random.uniform(0.5, 1.5, 10) + random.normal(0, 0.5, (ROUNDS, 10))
    uses = random.random((3, 10)) * random.normal(1, 0.1, (ROUNDS, 3, 10))
    return 1.0, [lambda x, gain=gain: (-gain @ x, -gain) for gain in gains], uses, np.full((ROUNDS, 3), 2.0)


class Ours:
    def __init__(self, high, rows):
        self.optimizer = tr.Optimizer(tr.Box(np.zeros(10), high), start=np.zeros(10))
        self.x = self.optimizer.decide()

    def learn(self, t, gradient, A, b):
        self.optimizer.learn(gradient, LinearConstraint(A, ub=b))
        self.x = self.optimizer.decide()


class SinhaVaze:
    def __init__(self, high, rows, step, weight):
        self.high, self.x, self.queue, self.squares = high, np.zeros(10), 0.0, 0.0
        self.step, self.rate = step * high * np.sqrt(10), weight / (2 * np.sqrt(ROUNDS))
        self.scale = 1 / (2 * np.sqrt(10) * high * np.sqrt(10))  # 1 / 2GD

    def learn(self, t, gradient, A, b):
        excess = A @ self.x - b
        if excess[worst := excess.argmax()] > 0:
            self.queue += self.scale * excess[worst]
            gradient = gradient + self.rate * np.exp(min(self.rate * self.queue, 100)) * A[worst]
        self.squares += gradient @ gradient
        self.x = np.clip(self.x - self.step * gradient / np.sqrt(2 * self.squares), 0, self.high)


class Proximal:
    """Solves min gradient·y + alpha |y − x|² + Σ price [A y − b]+ over the box, with a slack for each row."""

    def __init__(self, high, rows, step, weight):
        self.x, self.queues, self.step, self.weight = np.zeros(10), np.zeros(rows), step, weight
        self.hessian, self.slacks = np.diag(np.r_[np.ones(10), np.full(rows, 1e-3)]), -np.eye(rows)
        self.upper = np.r_[np.full(10, high), np.full(rows, 1e30), np.zeros(rows)]
        self.lower = np.r_[np.zeros(10 + rows), np.full(rows, -1e30)]

    def solve(self, gradient, alpha, prices, A, b):
        self.upper[-len(b) :] = b
        linear = np.concatenate([gradient / (2 * alpha) - self.x, np.minimum(prices / (2 * alpha), 1e3)])
        found, _, flag, _ = daqp.solve(self.hessian, linear, np.hstack([A, self.slacks]), self.upper, self.lower)
        assert flag > 0
        self.x = found[:10]


class RECOO(Proximal):
    def learn(self, t, gradient, A, b):
        gamma = self.weight * t**0.51
        self.queues = np.maximum(self.queues + gamma * np.maximum(A @ self.x - b, 0), np.sqrt(t))
        self.solve(gradient, np.sqrt(t) / self.step, gamma * self.queues, A, b)


class COLDQ(Proximal):
    def learn(self, t, gradient, A, b):
        floor = self.weight * ROUNDS / 100
        self.queues = np.maximum((1 - 1 / ROUNDS) * self.queues + np.maximum(A @ self.x - b, 0), floor)
        self.solve(gradient, np.sqrt(t) / self.step, self.queues, A, b)


def play(kind, problem):
    """The mean loss, the violation and excess of the worst row, and µs a round."""
    high, losses, A, b = problem
    learner, total, excess, start = kind(high, b.shape[1]), 0.0, np.zeros_like(b), time.process_time()
    for t, loss in enumerate(losses):
        value, gradient = loss(learner.x)
        total, excess[t] = total + value, A[t] @ learner.x - b[t]
        learner.learn(t + 1, gradient, A[t], b[t])
    spent = time.process_time() - start
    return total / ROUNDS, excess.sum(axis=0).max(), excess.clip(0).sum(axis=0).max(), 1e6 * spent / ROUNDS


def best_fixed(problem):
    high, losses, A, b = problem
    rows = LinearConstraint(A.mean(axis=0), ub=b.mean(axis=0))
    result = tr.backtest(tr.Optimizer(tr.Box(np.zeros(10), high), rows), losses)
    return result.best_loss / ROUNDS, (A @ result.best - b).std(axis=0).max()


def searched(kind, problem):
    best, spread = best_fixed(problem)
    close = best + 2 / 3 * (np.mean([loss(np.zeros(10))[0] for loss in problem[1]]) - best)
    found = {point: play(partial(kind, step=point[0], weight=point[1]), problem) for point in GRID}
    return {
        "loss": min(GRID, key=lambda point: (max(found[point][1], spread * np.sqrt(ROUNDS)), found[point][0])),
        "excess": min(GRID, key=lambda point: (max(found[point][0], close), found[point][2])),
    }


if __name__ == "__main__":
    with threadpool_limits(1):
        for make in least_squares, capacities:
            search, *problems = (make(np.random.default_rng(seed)) for seed in range(4))
            entrants = {"tightrope": Ours}
            for kind in SinhaVaze, RECOO, COLDQ:
                for aim, (step, weight) in searched(kind, search).items():
                    entrants[f"{kind.__name__}, for {aim} ({step:g}, {weight:g})"] = partial(
                        kind, step=step, weight=weight
                    )
            print(f"\n{make.__name__:<36}{'Loss':>8}{'Violation':>11}{'Excess':>8}{'µs':>6}")
            play(Ours, search)
            for name, kind in entrants.items():
                loss, violation, excess, spent = np.mean([play(kind, problem) for problem in problems], axis=0)
                print(f"{name:<36}{loss:>8.3f}{violation:>11.0f}{excess:>8.0f}{spent:>6.0f}", flush=True)
            print(f"{'Best fixed point':<36}{np.mean([best_fixed(problem)[0] for problem in problems]):>8.3f}")
