"""A learner's lock, which survives a fork."""

import os
import threading
import weakref
from itertools import chain
from typing import Any

_PATIENCE = 0.1  # seconds
_locks: "weakref.WeakSet[Any]" = weakref.WeakSet()
_registering = threading.RLock()
_taken: list[Any] = []


def new_lock() -> Any:
    """A fork waits for the calls under way, so the child gets whole learners and free locks."""
    lock = threading.RLock()
    with _registering:
        _locks.add(lock)
    return lock


def _take_all() -> None:
    # Waiting long for one lock while holding others could deadlock with a call that uses a second learner.
    busy: Any = _registering
    while busy is not None:
        busy.acquire()
        taken, busy = [busy], None
        for lock in chain([_registering], _locks):
            if not lock.acquire(timeout=_PATIENCE):
                busy = lock
                break
            taken.append(lock)
        if busy is not None:
            for lock in taken:
                lock.release()
    _taken.extend(taken)


def _release_all() -> None:
    taken = _taken.copy()
    _taken.clear()
    for lock in reversed(taken):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
