"""Keeps one bandit in step with its log: commits in groups, takes snapshots, and recovers.

Everything runs on the server's one thread, commits included. Requests that arrive during a commit wait in their
sockets and make up the next group, so no change is ever built on a write whose fate is unknown.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import tightrope as tr
from tightrope.files.specs import Spec
from tightrope.service import edits
from tightrope.service.events import Journal, replay
from tightrope.service.store import StorageError, Store

T = TypeVar("T")
logger = logging.getLogger("tightrope")

SNAPSHOT_AFTER = 1.0  # seconds of work, which is about what a restart would have to repeat
GATHER = 4  # turns of the loop for which a growing group may wait
PAUSE = 1.0  # seconds without writes after one has failed, so that a full disk does not cause a reload at every request


class Keeper:
    def __init__(self, folder: Path, toml: str, clock: Callable[[], float] = time.time) -> None:
        """Recover the bandit in `folder`, or start it, and bring it into line with the spec's text."""
        self.name = folder.name
        self.store = Store(folder)
        self.journal = Journal(self.store, clock)
        self.commits = 0
        self.replies: Counter[tuple[str, int]] = Counter()
        self._bandit: tr.Bandit | None = None
        self._waiting: list[asyncio.Future[None]] = []
        self._failure: tuple[str, float] | None = None  # what went wrong, and when to try again
        self._work, self._snapshot_took = 0.0, 0.0
        self._started = self._next_sample = self.journal.tick()
        try:
            self._adopt(toml)
        except BaseException:
            self.store.close()
            raise

    @property
    def bandit(self) -> "tr.Bandit":
        if self._bandit is None:
            self._bandit = self._recover()
        return self._bandit

    def status(self) -> dict[str, Any]:
        return asdict(self.bandit.status()) | {"menu": self.bandit.actions}

    async def read(self, look: Callable[[], T]) -> T:
        """Return what `look` finds, once all that it may have seen is durable."""
        self.journal.tick()
        try:
            return look()
        finally:
            if self._waiting:
                await self._group()

    async def write(self, change: Callable[["tr.Bandit"], T]) -> T:
        """Return what `change` returns, once it is durable. If it raises, memory is rebuilt from the log."""
        self.check_health()
        try:
            bandit = self.bandit
            self.journal.tick()
            began = time.perf_counter()
            result = change(bandit)
            self._work += time.perf_counter() - began
        except Exception as error:
            self._abandon(error)
            raise
        await self._group()
        return result

    def check_health(self) -> None:
        """Raise `StorageError` from a failed write until one succeeds again."""
        if self._failure is None:
            return
        message, again = self._failure
        if time.monotonic() < again:
            raise StorageError(message)
        try:
            self.store.probe()
        except StorageError as error:
            self._abandon(error)
            raise
        self._failure = None

    def close(self) -> None:
        if self._bandit is not None and self.store.last()[0] not in self.store.snapshots():
            self._try_snapshot()
        self.store.close()

    def _group(self) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._gather, 0, GATHER)
        self._waiting.append(loop.create_future())
        return self._waiting[-1]

    def _gather(self, size: int, turns: int) -> None:
        """Commit once a turn of the loop has added nobody to the group."""
        if turns and len(self._waiting) > size:
            asyncio.get_running_loop().call_soon(self._gather, len(self._waiting), turns - 1)
        else:
            self._commit()

    def _commit(self) -> None:
        if not self._waiting:
            return
        try:
            self._sample()
            self.store.commit()
        except Exception as error:
            self._abandon(error)
            return
        self.commits += 1
        self._release(None)
        # However large the state, snapshots take at most a twentieth of the time.
        if self._work > max(SNAPSHOT_AFTER, 20 * self._snapshot_took):
            self._try_snapshot()

    def _abandon(self, error: Exception) -> None:
        """Refuse the whole open group, and forget what it did to the bandit."""
        self._bandit = None
        if isinstance(error, StorageError):
            if self._failure is None:
                logger.error("%s; refusing changes until it can be written", error)
            self._failure = str(error), time.monotonic() + PAUSE
        else:
            logger.error("%s failed, and returns to its last commit", self.name, exc_info=error)
        self._release(f"nothing was recorded: {error}")
        self.store.rollback()

    def _release(self, failure: str | None) -> None:
        waiting, self._waiting = self._waiting, []
        for future in waiting:
            if future.cancelled():
                continue
            if failure:
                future.set_exception(StorageError(failure))
            else:
                future.set_result(None)

    def _sample(self) -> None:
        """Note the status for the status page: often at first, and later once a minute."""
        now = self.journal.now()
        if now >= self._next_sample:
            self.store.add_sample(now, self.status())
            self._next_sample = now + min(60, 0.1 + (now - self._started) / 100)

    def _adopt(self, toml: str) -> None:
        before, spec = self.store.spec(), Spec.from_toml(toml)
        if before is None:
            # Starting afresh would hand out the budget a second time.
            if set(self.store.folder.glob("snapshot-*.zip")) - {self._snapshot_path(0)}:
                raise StorageError(f"{self.store.folder} has snapshots but no log; restore it, or remove the folder")
            self._bandit = spec.build(clock=self.journal.now)
        else:
            spec.build()  # so that an edit is checked as a new spec would be
            bandit = self.bandit
            self.journal.tick()
            for words in edits.apply(bandit, self.journal, Spec.from_toml(before), spec):
                logger.warning("%s: %s", self.name, words)
        if toml != before:
            self.store.add_spec(self.journal.now(), toml)
        if before is None:
            self._snapshot()
        self.store.commit()

    def _snapshot_path(self, seq: int) -> Path:
        return self.store.folder / f"snapshot-{seq}.zip"

    def _snapshot(self) -> None:
        seq, _ = self.store.last()
        self.bandit.save(self._snapshot_path(seq))
        self.store.add_snapshot(seq)
        self.store.commit()
        kept = {self._snapshot_path(seq) for seq in self.store.snapshots()}
        for path in set(self.store.folder.glob("*snapshot-*")) - kept:  # a crash may have left drafts too
            path.unlink()

    def _try_snapshot(self) -> None:
        """The log already holds everything, so a snapshot that fails costs only time at the next start."""
        began = time.perf_counter()
        try:
            self._snapshot()
        except OSError as error:
            logger.error("%s: cannot take a snapshot: %s", self.name, error)
            self.store.rollback()
        self._work, self._snapshot_took = 0.0, time.perf_counter() - began

    def _recover(self) -> "tr.Bandit":
        problems = []
        for seq in self.store.snapshots():
            try:
                bandit: tr.Bandit = tr.load(self._snapshot_path(seq), clock=self.journal.now)
            except (OSError, ValueError) as error:
                logger.error("%s", error)
                problems.append(str(error))
                continue
            began = time.perf_counter()
            replay(bandit, self.journal, after=seq)
            self._work = time.perf_counter() - began
            return bandit
        raise StorageError(f"no snapshot of {self.name} can be loaded: {'; '.join(problems)}")
