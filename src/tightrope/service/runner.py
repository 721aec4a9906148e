"""Keeps one bandit in memory in step with its log: runs calls in groups, takes snapshots, and recovers.

There is no leader among replicas. Each takes turns: it gets the log's lock, replays what the others have written, runs
its own group of calls, and commits. So every call sees every earlier one, and no change is built on a write whose fate
is unknown. With SQLite there is one server, and never anything to replay.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import tightrope as tr
from tightrope.files.specs import Spec
from tightrope.service import edits, events
from tightrope.service.history import Sampler
from tightrope.service.journal import Journal
from tightrope.service.retention import Trimmer
from tightrope.service.storage.base import Head, StorageError, Store

logger = logging.getLogger("tightrope")

SNAPSHOT_AFTER = 1.0  # seconds of work, which is about what a restart would have to repeat
SNAPSHOT_SHARE = 1 / 20  # of the working time, however large the state
FOLLOW = 0.5  # seconds after which an idle replica looks for the others' events
PAUSE = 1.0  # seconds without writes after one has failed, so that a full disk does not cause a reload at every request
REFUSALS = (tr.BudgetExhausted, ValueError, TypeError)  # the errors of a call that leave memory and log in step


class Job(NamedTuple):
    """A call, with the decisions and the idempotency key that it will look up."""

    work: Callable[[tr.Bandit, Journal], Any]
    writes: bool = False
    ids: Sequence[int | str] = ()
    key: str | None = None


class Runner:
    """One thread at a time may use it."""

    def __init__(
        self, store: Store, toml: str, *, keep: float | None = None, clock: Callable[[], float] | None = None
    ) -> None:
        """Recover the store's bandit, or start it, and bring it into line with the spec's text.

        `keep` is the log's length in seconds. The clock is the database's, so that replicas agree, unless one is given.
        """
        self.name, self.store, self.clock = store.name, store, clock
        self.spec = Spec.from_toml(toml)
        self.journal = Journal(store)
        self.commits = 0
        self.failure: str | None = None  # why the log cannot be written
        self._bandit: tr.Bandit | None = None
        self._retry_at = self._follow_at = 0.0
        self._work = self._snapshot_took = 0.0
        self._last_snapshot = 0
        try:
            self._adopt(toml)
        except BaseException:
            store.close()
            raise
        self._sampler = Sampler(store)
        self._trimmer = None if keep is None else Trimmer(store, keep, self.journal.time)

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        """Return the result or the error of each job, once all that they did or saw is durable."""
        self._probe()
        if self.failure:
            return [_unrecorded(self.failure) if job.writes else self._read_only(job) for job in jobs]
        ids = [str(id) for job in jobs for id in job.ids]
        try:
            with self._turn(len(jobs), ids, [job.key for job in jobs if job.key]) as bandit:
                began = time.perf_counter()
                results = [self._attempt(job, bandit) for job in jobs]
                self._work += time.perf_counter() - began
                self._sampler.note(bandit, self.journal)
        except StorageError as error:
            return [error] * len(jobs)
        except Exception as error:
            logger.error("%s failed, and returns to its last commit", self.name, exc_info=error)
            return [RuntimeError("a call in its group failed")] * len(jobs)
        return results

    def tend(self) -> float:
        """Do whatever upkeep is due, and return the seconds until the next call."""
        self._probe()
        if self.failure:
            return PAUSE
        try:
            if time.monotonic() >= self._follow_at:
                self._follow_when_idle()
            if self._work > max(SNAPSHOT_AFTER, self._snapshot_took / SNAPSHOT_SHARE):
                self.snapshot(unless_another_did=True)
            if self._trimmer and self._trimmer.wait() == 0:
                if self._trimmer.is_starting():
                    self.snapshot()  # only what the snapshots hold can go
                with self._turn() as bandit:
                    self._trimmer.step(bandit, self.journal)
        except StorageError:
            return max(self._retry_at - time.monotonic(), 0.0)
        except Exception as error:
            logger.error("%s: upkeep failed", self.name, exc_info=error)
            return PAUSE
        return min(FOLLOW, self._trimmer.wait()) if self._trimmer else FOLLOW

    def snapshot(self, unless_another_did: bool = False) -> None:
        """The log already holds everything, so a snapshot that fails costs only time at the next start."""
        began, seq = time.perf_counter(), self.journal.head.seq
        try:
            newest = self.store.snapshots()[0]
            if self._bandit and newest < seq and not (unless_another_did and newest != self._last_snapshot):
                self.store.begin()
                self.store.add_snapshot(seq, self._bandit.save)
                self.store.commit()
                self.store.drop_old_snapshots()
                newest, self._snapshot_took = seq, time.perf_counter() - began
            self._last_snapshot = newest
        except Exception as error:
            self.store.rollback()
            logger.warning("%s: cannot take a snapshot: %s", self.name, error)
        self._work = 0.0

    def close(self) -> None:
        if not self.failure:
            self.snapshot()
        self.store.close()

    @contextmanager
    def _turn(self, size: int = 1, ids: Sequence[str] = (), keys: Sequence[str] = ()) -> Iterator[tr.Bandit]:
        """Hold the lock with the bandit up to date, and then commit what the journal has recorded, or else nothing."""
        changing = committing = False
        try:
            if self._bandit is None:  # loading takes long, so it is done before the lock is taken
                self._follow()
            head, now = self._lock()
            bandit = self._follow(head)
            self.journal.begin(now, size, ids, keys)
            changing = True
            yield bandit
            self.journal.write()
            committing = True
            self.store.commit()
        except BaseException as error:
            self.store.rollback()
            if changing:
                self._bandit = None
            if not isinstance(error, StorageError):
                raise
            self._fail(error)
            raise (_in_doubt if committing else _unrecorded)(error) from None
        self.commits += bool(self.journal.new_events)
        self._follow_at = time.monotonic() + FOLLOW

    def _lock(self) -> tuple[Head, float]:
        while not (locked := self.store.lock()):
            if self._bandit:  # so that there is little left to replay while the others wait in turn
                self._follow()
        head, now = locked
        return head, self.clock() if self.clock else now

    def _attempt(self, job: Job, bandit: tr.Bandit) -> Any:
        try:
            return job.work(bandit, self.journal)
        except REFUSALS as error:
            return error

    def _read_only(self, job: Job) -> Any:
        """A full disk can still be read."""
        try:
            bandit = self._follow()
            self.journal.begin((self.clock or time.time)())
            return self._attempt(job, bandit)
        except Exception as error:
            self.store.rollback()
            return error

    def _follow_when_idle(self) -> None:
        try:
            self._follow()
        except StorageError as error:
            self._fail(error)
            raise
        self._follow_at = time.monotonic() + FOLLOW
        if self._sampler.is_waiting():
            with self._turn() as bandit:
                self._sampler.note(bandit, self.journal)

    def _follow(self, head: Head | None = None) -> tr.Bandit:
        """Bring the bandit in memory up to the head of the log, at least."""
        head = head or self.store.head()
        bandit, self._bandit = self._bandit, None  # if this fails halfway, there is none
        if bandit is None or (head != self.journal.head and not self._replay(bandit, head)):
            bandit = self._recover(head)
        self._bandit = bandit
        return bandit

    def _replay(self, bandit: tr.Bandit, head: Head, from_snapshot: bool = False) -> bool:
        """False if the log does not continue from what the bandit has seen, since it was trimmed or restored."""
        began, journal = time.perf_counter(), self.journal
        stored = self.store.events(max(journal.head.seq - 1, 0))
        if journal.head.seq:
            seq, logged_at, *_ = next(stored, Head())
            if seq != journal.head.seq or not (from_snapshot or logged_at == journal.head.time):
                return False
            journal.head = Head(seq, logged_at)
        for seq, logged_at, kind, body in stored:
            if seq != journal.head.seq + 1:
                return False
            journal.time = logged_at
            try:
                events.apply(bandit, kind, body)
            except REFUSALS as error:
                raise StorageError(f"cannot replay event {seq} of {self.name}: {error}") from error
            journal.head = Head(seq, logged_at)
        self._work += time.perf_counter() - began
        return journal.head.seq >= head.seq

    def _recover(self, head: Head) -> tr.Bandit:
        problems = []
        for seq in self.store.snapshots():
            try:
                with self.store.snapshot(seq) as path:
                    bandit: tr.Bandit = tr.load(path, clock=self.journal.now)
            except StorageError:
                raise
            except (OSError, ValueError) as error:
                logger.error("%s", error)
                problems.append(str(error))
                continue
            self.journal.head, self._last_snapshot, self._work = Head(seq), seq, 0.0
            if self._replay(bandit, head, from_snapshot=True):
                return bandit
            problems.append(f"the log lacks events after {seq}")
        raise StorageError(f"no snapshot of {self.name} can be loaded: {'; '.join(problems)}")

    def _fail(self, error: Exception) -> None:
        self.store.rollback()
        if self.failure is None:
            logger.error("%s; refusing changes until it can be written", error)
        pause = PAUSE if self.failure or self._bandit is None else 0  # a connection that was cut is made again at once
        self.failure, self._retry_at = str(error), time.monotonic() + pause

    def _probe(self) -> None:
        if self.failure and time.monotonic() >= self._retry_at:
            try:
                self.store.probe()
                self._follow()
                self.failure = None
            except Exception as error:
                self._fail(error)

    def _adopt(self, toml: str) -> None:
        first = self.spec.build(clock=self.journal.now)  # an edit is checked as a new spec would be
        if self.store.specs():
            self._follow()
        head, now = self._lock()
        if applied := self.store.specs():
            bandit = self._follow(head)
            self.journal.begin(now)
            for words in edits.apply(bandit, self.journal, applied[-1], toml):
                logger.warning("%s: %s", self.name, words)
            self.journal.write()
        else:
            self._bandit = first
            self.journal.begin(now)
            self.store.add_snapshot(0, first.save)
        if [toml] != applied[-1:]:
            self.store.add_spec(now, toml)
        self.store.commit()


def _unrecorded(cause: object) -> StorageError:
    return StorageError(f"nothing was recorded: {cause}")


def _in_doubt(cause: object) -> StorageError:
    """A commit that reports failure may still have reached the disk."""
    return StorageError(f"this may have been recorded, so repeat it with the same Idempotency-Key or id: {cause}")
