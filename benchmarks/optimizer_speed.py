"""Time a round of the Optimizer beside projected gradient descent with DAQP, and as sparse problems grow.

    python benchmarks/optimizer_speed.py      # after `make peers`

Times are CPU time on one core, through the Python interface.
"""

import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import daqp
import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint
from threadpoolctl import threadpool_limits

import tightrope as tr


def seconds(function, times=1):
    start = time.process_time()
    for _ in range(times):
        function()
    return (time.process_time() - start) / times


def play(optimizer, gradients, **keywords):
    for gradient in gradients:
        optimizer.decide()
        optimizer.learn(gradient, **keywords)


class Projecting:
    """Gradient descent with steps of D / (G √t) that projects onto the box and the rows, from the last active set."""

    def __init__(self, A, b):
        d = A.shape[1]
        self.point, self.rounds, self.model = np.zeros(d), 0, daqp.Model()
        upper, lower = np.r_[np.ones(d), b], np.r_[-np.ones(d), np.full(len(b), -1e30)]
        self.model.setup(np.eye(d), self.point, A, upper, lower)

    def play(self, gradients, rate):
        for gradient in gradients:
            self.rounds += 1
            self.model.update(f=rate / self.rounds**0.5 * gradient - self.point)
            self.point, _, flag, _ = self.model.solve()
            assert flag > 0


def dense(d, m, rounds):
    """The paper's constraints, and a noisy loss that presses against them."""
    random = np.random.default_rng(0)
    A, b = random.uniform(0.1, 0.5, (m, d)), random.uniform(0, 0.2, m)
    gradients = -random.uniform(0, 1, d) + random.normal(size=(2 * rounds, d))
    rate = 2 * np.sqrt(d) / np.linalg.norm(gradients, axis=1).max()
    optimizer, peer = tr.Optimizer(tr.Box(-np.ones(d), 1), [LinearConstraint(A, ub=b)]), Projecting(A, b)
    warm, timed = list(gradients[:rounds]), list(gradients[rounds:])
    play(optimizer, warm)
    peer.play(warm, rate)
    ours, theirs = seconds(lambda: play(optimizer, timed)), seconds(lambda: peer.play(timed, rate))
    print(f"{d:>9,} {m:>6,} {1e6 * ours / rounds:>12,.1f} {1e6 * theirs / rounds:>10,.1f} {theirs / ours:>8,.1f}x")


def growing(d):
    """One row of 50 entries for every ten coordinates."""
    random, m = np.random.default_rng(0), d // 10
    entries = random.uniform(0.1, 0.5, 50 * m), random.integers(d, size=50 * m), np.arange(m + 1) * 50
    constraint = LinearConstraint(sparse.csr_array(entries, (m, d)), ub=random.uniform(0, 0.2, m))
    gradients = -random.uniform(0, 1, d) + random.normal(size=(10, d))
    build = partial(tr.Optimizer, tr.Box(-np.ones(d), 1), [constraint])
    tracemalloc.start()
    optimizer = build()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    play(optimizer, gradients)
    optimizer.status()
    each = seconds(lambda: play(optimizer, gradients), max(1, 200_000 // d)) / len(gradients)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "saved")
        optimizer.save(path)
        tr.load(path)
        others = [
            seconds(job) for job in (build, optimizer.status, lambda: optimizer.save(path), lambda: tr.load(path))
        ]
    print(f"{d:>9,} {50 * m:>10,} {1e3 * each:>9.3f} {1e9 * each / (50 * m):>11.1f} {held / (50 * m):>14.0f}", end="")
    print("".join(f"{1e3 * other:>10.0f}" for other in others))


def other_calls(d=100, m=20):
    random = np.random.default_rng(0)
    rows = LinearConstraint(random.uniform(0.1, 0.5, (m, d)), ub=random.uniform(0.25, 0.3, m))
    gradients = list(random.normal(size=(3000, d)))
    functions = [lambda x, gradient=gradient: gradient for gradient in gradients]
    box, simplex = tr.Box(-np.ones(d), 1), tr.Simplex(d)
    jobs = {
        "on a simplex": partial(play, tr.Optimizer(simplex, [rows]), gradients),
        "on 25 simplices": partial(play, tr.Optimizer(tr.Product(*[tr.Simplex(4, 0.04)] * 25), [rows]), gradients),
        "a gradient function": partial(play, tr.Optimizer(box, [rows]), functions),
        "revealed constraints": partial(play, tr.Optimizer(box), gradients, constraints=[rows]),
        "in a backtest, solver included": partial(tr.backtest, tr.Optimizer(box, [rows]), np.array(gradients)),
    }
    for name, job in jobs.items():
        job()
        print(f"{name:<32} {1e6 * seconds(job) / len(gradients):>6.1f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        print(f"{'d':>9} {'m':>6} {'tightrope µs':>12} {'DAQP µs':>10} {'ratio':>9}")
        for size in (2, 3, 20_000), (100, 20, 5000), (1000, 100, 500):
            dense(*size)
        print(f"\n{'d':>9} {'non-zeros':>10} {'round ms':>9} {'ns an entry':>11} {'bytes an entry':>14}", end="")
        print("".join(f"{name + ' ms':>10}" for name in ("build", "status", "save", "load")))
        for d in 1000, 10_000, 100_000, 1_000_000:
            growing(d)
        print("\nµs a round at d = 100, m = 20")
        other_calls()
