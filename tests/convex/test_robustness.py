"""No signal, fork, function or file may crash an optimizer or leave it half changed."""

import contextlib
import copy
import multiprocessing
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import tightrope as tr
from tests.convex.problems import METHODS, build, cube, play
from tests.convex.test_kept_files import DOMAIN, FIXED, KEPT, ROUNDS
from tightrope._persist import archive

ROW = LinearConstraint([0, 0, 0, 1, 1], ub=0.4)


def trained(method=None):
    optimizer = tr.Optimizer(DOMAIN, FIXED, method=method)
    play(optimizer, ROUNDS[0][:5], ROUNDS[1][:5])
    for _ in range(2):
        optimizer.learn(np.ones(5), [ROW], at=optimizer.decide(hint=np.ones(5)))
    return optimizer


def future(optimizer):
    return optimizer.status(), play(optimizer, [lambda x: x + 1] * 3, [[ROW, ROW]] * 3).tolist()


def interrupted(call, at):
    """Send Ctrl-C when `call` reaches its `at`th line of the package. Return how many it ran."""
    lines, package = 0, str(Path(tr.__file__).parent)

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        if lines == at and event == "line":
            signal.raise_signal(signal.SIGINT)
        return trace if frame.f_code.co_filename.startswith(package) else None

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return lines


@pytest.mark.parametrize(
    "learn",
    [
        lambda optimizer: optimizer.learn(np.ones(5), [ROW]),
        lambda optimizer: optimizer.learn(lambda x: x - 2, [ROW, ROW]),
        lambda optimizer: optimizer.learn(np.ones(5), [ROW], at=DOMAIN.center),
    ],
)
def test_an_interrupt_at_any_line_leaves_the_round_undone_or_done(learn):
    original = trained()
    learn(done := copy.copy(original))
    outcomes, seen = [future(copy.copy(original)), future(done)], set()
    fresh = copy.copy(original)
    lines = interrupted(lambda: learn(fresh), -1)
    for at in np.random.default_rng(0).choice(np.arange(1, lines - 8), 50, replace=False):
        optimizer = copy.copy(original)
        with pytest.raises(KeyboardInterrupt):
            interrupted(lambda optimizer=optimizer: learn(optimizer), at)
        seen.add(outcomes.index(future(optimizer)))
    assert seen == {0, 1}


def test_so_does_an_interrupt_of_a_gradient_function_under_fixed_rows():
    def learn(optimizer):
        optimizer.learn(lambda x: x**2 - 2)

    original = tr.Optimizer(DOMAIN, ROW)
    learn(done := copy.copy(original))
    outcomes, fresh = [future(copy.copy(original)), future(done)], copy.copy(original)
    for at in range(1, interrupted(lambda: learn(fresh), -1) - 8):
        optimizer = copy.copy(original)
        with pytest.raises(KeyboardInterrupt):
            interrupted(lambda optimizer=optimizer: learn(optimizer), at)
        assert future(optimizer) in outcomes


def test_a_function_cannot_learn_within_a_round():
    optimizer = trained()
    with pytest.raises(RuntimeError, match="within another call"):
        optimizer.learn(lambda x: optimizer.learn(x, [ROW, ROW]))
    assert future(optimizer) == future(trained())


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_can_learn_after_a_fork_during_another_threads_round():
    optimizer, inside = tr.Optimizer(cube(2)), threading.Event()

    def slow(x):
        inside.set()
        threading.Event().wait(0.1)
        return x

    def child():
        optimizer.learn([1, 1])
        sys.exit(optimizer.status().decisions)

    (thread := threading.Thread(target=optimizer.learn, args=[slow])).start()
    inside.wait()
    (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
    process.join(120)
    thread.join()
    assert process.exitcode == 2


def places(value):
    """Every container of a document, with each of its keys."""
    value = value.fields if isinstance(value, archive.Instance) else value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged(value, random):
    options = [None, "text", -1, 10**9, 1e300, np.nan, True, [], {}, np.zeros(3), np.zeros((2, 2), int)]
    options += [archive.Instance(name, {"arguments": {}, "attributes": {}}) for name in ("Method", "Domain", "Box")]
    if isinstance(value, np.ndarray) and value.size and random.random() < 0.8:
        changed = value.copy()
        changed.flat[random.integers(value.size)] = random.choice([-1, 7, 10**9])
        options = [changed, changed, value[:-1], value[None], np.concatenate([value, value]), value.astype(str)]
    return options[random.integers(len(options))]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_edited_file_is_refused_by_name_or_works(tmp_path):
    random, path, refused = np.random.default_rng(0), tmp_path / "edited", 0
    originals = [trained(build(kind)) for kind in METHODS]
    for _ in range(200):
        document = originals[random.integers(len(originals))]._document()
        container, key = (found := list(places(document)))[random.integers(len(found))]
        container[key] = damaged(container[key], random)
        if random.random() < 0.1:
            del container[key]
        archive.write(path, document)
        try:
            optimizer = tr.load(path, constraints=FIXED)
        except ValueError as error:
            assert "edited: it is damaged" in str(error) or "saved with" in str(error)
            refused += 1
        else:  # a number changed to another that could be right
            with contextlib.suppress(ValueError):
                future(optimizer)
    assert 120 < refused < 200


def test_every_array_cut_short_and_every_field_renamed_is_refused(tmp_path):
    document = trained()._document()
    for container, key in list(places(document["state"])):
        value = container[key]
        if isinstance(value, np.ndarray):
            container[key] = value[:-1]
        elif isinstance(container, dict):
            container["renamed"] = container.pop(key)
        else:
            continue
        archive.write(tmp_path / "edited", document)
        with pytest.raises(ValueError, match="edited: it is damaged"):
            tr.load(tmp_path / "edited", constraints=FIXED)
        container[key] = value
        if isinstance(container, dict):
            container.pop("renamed", None)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_damaged_bytes_are_refused_by_name_or_change_nothing(version, tmp_path):
    trained().save(path := tmp_path / "file")
    data = (path if version == 3 else KEPT / f"version-{version}" / "AutoCOCO.tightrope").read_bytes()
    path.write_bytes(data)
    expected = future(tr.load(path, constraints=FIXED))
    for at in np.random.default_rng(0).integers(len(data), size=40).tolist():
        path.write_bytes(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :] * (at % 5 > 0))
        try:
            loaded = tr.load(path, constraints=FIXED)
        except ValueError as error:
            assert "file: it is damaged" in str(error)
        else:  # the bit was in a date or some such field of the zip
            assert future(loaded) == expected


def test_a_newer_version_says_to_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 99)
        trained().save(tmp_path / "file")
    with pytest.raises(ValueError, match=r"file: it has format version 99.*upgrade"):
        tr.load(tmp_path / "file")
