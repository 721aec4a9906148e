"""Runs independent trials, here or on a cluster, and sums up their spread."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import joblib
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from tightrope._utils.errors import require
from tightrope._utils.validation import whole

R = TypeVar("R")
Floats = NDArray[np.float64]

_WORTH_WORKERS = 5.0  # seconds of work; a new process takes about two to import and load its kernels


def run(
    function: Callable[..., R],
    arguments: Sequence[tuple[Any, ...]],
    *,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Callable[[int], object] | None = None,
    threads: bool = False,
) -> list[R]:
    """Return `[function(*each) for each in arguments]`, calling `progress(1)` as each one ends.

    `jobs` is the number of processes. By default every core is used, once the work has proved long enough to pay for
    starting them. `cluster` is a Dask client or a scheduler's address. The results depend on neither.
    Work that releases the interpreter's lock may ask for `threads`, which start at once and share its arguments.
    """
    if jobs is not None:
        jobs = whole("jobs", jobs)
        if cluster is not None:
            raise ValueError("give jobs or cluster, not both: a cluster uses all of its workers")
    if cluster is not None:
        coming = _on_dask(function, arguments, cluster)
    else:
        coming = (_on_threads if threads else _on_processes)(function, arguments, jobs)
    results = []
    for result in coming:
        results.append(result)
        if progress:
            progress(1)
    return results


def interval(values: ArrayLike, axis: int = 0) -> tuple[Floats, Floats, Floats]:
    """The mean along an axis and the ends of its 95% Student interval. A single value is its own interval."""
    values = np.asarray(values, float)
    count, mean = values.shape[axis], values.mean(axis)
    if count < 2:
        return mean, mean, mean
    margin = stdtrit(count - 1, 0.975) * values.std(axis, ddof=1) / np.sqrt(count)
    return mean, mean - margin, mean + margin


def _on_threads(function: Callable[..., R], arguments: Sequence[tuple[Any, ...]], jobs: int | None) -> Iterator[R]:
    # The limit is process-wide, so it is held once around them all.
    with threadpool_limits(1), ThreadPoolExecutor(jobs or joblib.cpu_count()) as pool:
        yield from pool.map(lambda each: function(*each), arguments)


def _on_processes(function: Callable[..., R], arguments: Sequence[tuple[Any, ...]], jobs: int | None) -> Iterator[R]:
    done, quickest = 0, np.inf
    while done < len(arguments) and jobs in (None, 1):
        start = time.perf_counter()
        result = _call(function, arguments[done])
        quickest = min(quickest, time.perf_counter() - start)  # the first call may include compiling
        done += 1
        yield result
        left = len(arguments) - done
        if jobs is None and left > 1 and quickest * left > _WORTH_WORKERS:
            jobs = joblib.cpu_count()
    if jobs and done < len(arguments):
        parallel = joblib.Parallel(min(jobs, len(arguments) - done), return_as="generator", mmap_mode="c")
        yield from parallel(joblib.delayed(_call)(function, each) for each in arguments[done:])


def _on_dask(function: Callable[..., R], arguments: Sequence[tuple[Any, ...]], cluster: Any) -> Iterator[R]:
    distributed = require("distributed", "cluster")
    delayed = require("dask", "cluster").delayed
    with ExitStack() as stack:
        client = cluster
        if not isinstance(cluster, distributed.Client):
            client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        # An argument that the tasks share is sent once. Tasks wait for workers, however few there are so far.
        shared = {id(each): delayed(each, traverse=False) for task in arguments for each in task}
        tasks = [delayed(_call)(function, tuple(shared[id(each)] for each in task)) for task in arguments]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # scattering, its remedy, needs workers at hand
            futures = client.compute(tasks, optimize_graph=False)
        stack.callback(client.cancel, futures)
        yield from (future.result() for future in futures)


def _call(function: Callable[..., R], arguments: tuple[Any, ...]) -> R:
    with threadpool_limits(1):  # BLAS rounds differently with more threads, and one bit can change a decision
        return function(*arguments)
