"""A thread for each bandit, so that one's refit, snapshot or commit holds up neither the others nor the web server."""

import asyncio
import threading
from collections import Counter
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from tightrope.service.runner import FOLLOW, Job, Runner

_Waiting = tuple[Job, asyncio.Future[Any]]
_GATHER = 4  # turns of the loop for which a growing group may wait


class Worker:
    """Jobs that arrive while the runner is busy make up its next group, and share one commit."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.replies: Counter[tuple[str, int]] = Counter()  # by call and HTTP status
        self._arrived: list[_Waiting] = []
        self._queue: SimpleQueue[list[_Waiting] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=f"tightrope {runner.name}")
        self._thread.start()

    async def run(self, job: Job) -> Any:
        loop = asyncio.get_running_loop()
        if not self._arrived:
            loop.call_soon(self._gather, 0, _GATHER)
        self._arrived.append((job, future := loop.create_future()))
        if isinstance(result := await future, Exception):
            raise result.with_traceback(None)
        return result

    def stop(self) -> None:
        """Finish the waiting jobs, and leave the runner to the caller."""
        self._queue.put(None)
        self._thread.join()

    def _gather(self, size: int, turns: int) -> None:
        """Hand over once a turn of the loop has added nobody, since each handover costs more than a decision."""
        if turns and len(self._arrived) > size:
            asyncio.get_running_loop().call_soon(self._gather, len(self._arrived), turns - 1)
        else:
            self._queue.put(self._arrived)
            self._arrived = []

    def _work(self) -> None:
        wait, stopping = FOLLOW, False
        while not stopping:
            handed = []
            with suppress(Empty):
                handed.append(self._queue.get(timeout=wait))
                while True:
                    handed.append(self._queue.get_nowait())
            stopping = None in handed
            if group := [waiting for each in handed for waiting in each or ()]:
                jobs, futures = zip(*group, strict=True)
                results = self.runner.run(jobs)
                with suppress(RuntimeError):  # the loop has closed, and nobody waits
                    futures[0].get_loop().call_soon_threadsafe(_deliver, futures, results)
            wait = self.runner.tend()


def _deliver(futures: tuple[asyncio.Future[Any], ...], results: list[Any]) -> None:
    for future, result in zip(futures, results, strict=True):
        if not future.cancelled():
            future.set_result(result)
