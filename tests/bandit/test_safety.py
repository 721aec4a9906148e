"""No signal, fork, user's class or file crashes the process or leaves a bandit half changed."""

import contextlib
import copy
import itertools
import os
import random
import signal
import sys
import threading

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.worlds import Clock, limit, play
from tightrope._persist.archive import Instance
from tightrope._persist.schema import Invalid
from tightrope.bandit.calls import saving

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and interval timers")


def busy_bandit(**settings):
    limits = [
        tr.Budget("usd", 1e6, 2, "day"),
        tr.Budget("usd", 1e5, 2, "day", by="tenant"),
        tr.Average("usd", at_most=1, by="tenant", name="mean"),
        tr.Quantile("reward", 0.1, at_least=0),
        tr.Parity("reward", by="group"),
        tr.Share("a", at_least=0.1),
    ]
    return tr.Bandit(["a", "b"], constraints=limits, seed=0, clock=Clock(), **settings)


def context(t):
    return {"x": t % 7, f"key {t % 3}": 1.0, "tenant": f"t{t % 5}", "group": t % 2}


def check_whole(bandit):
    """The loader checks every array against every other, and the ledger must equal its records."""
    core = saving.from_document(saving.document(bandit._core))
    records, status = core.records, bandit.status()
    assert status.decisions == sum(status.actions.values())
    stands = np.arange(records.oldest, records.made) % len(records.action)
    stands = stands[records.state[stands] != 2]
    is_reported = records.source[stands, 1] == 4
    for budget in status.constraints[:2]:
        assert budget.spent == pytest.approx(records.value[stands, 1][is_reported].sum())
        assert budget.reserved == pytest.approx(2 * (~is_reported).sum())
    assert np.isnan(bandit._core.engine.report).all()


CALLS = {
    "decide": lambda b, d: b.decide(context(4) | {"new": 1, "tenant": "new", "group": 2}, id="mine"),
    "learn": lambda b, d: b.learn(d, reward=0.5, usd=1.0),
    "decide_many": lambda b, d: b.decide_many([context(t) for t in range(20)], ids=range(20)),
    "correct": lambda b, d: b.correct(d, reward=0.5, usd=1.0),
    "add_action": lambda b, d: b.add_action("c"),
    "add_constraint": lambda b, d: b.add_constraint(tr.Average("seconds", at_most=1)),
    "set_limit": lambda b, d: b.set_limit("usd by tenant", key="new", total=5),
}


@pytest.mark.parametrize("call", CALLS)
def test_an_interrupt_at_any_line_leaves_the_bandit_whole(call):
    """A real signal is raised before one line of the call after another. The next `learn` sets off a refit."""
    original = busy_bandit()
    play(original, 11, lambda d: {"reward": d.context["x"] / 7, "usd": 1.0}, context)
    decision = original.decide(context(0))

    def interrupted(at):
        bandit, lines = original.copy(), itertools.count()

        def trace(frame, event, _):
            if "tightrope" not in frame.f_code.co_filename:
                return None
            if event == "line" and next(lines) == at:
                signal.raise_signal(signal.SIGINT)
            return trace

        previous = sys.gettrace()
        with pytest.raises(KeyboardInterrupt) if at >= 0 else contextlib.nullcontext():
            sys.settrace(trace)
            try:
                CALLS[call](bandit, decision)
            finally:
                sys.settrace(previous)
        return bandit, next(lines)

    interrupted(-1)  # compile
    done, lines = interrupted(-1)
    for at in random.Random(0).sample(range(lines - 12), min(lines - 12, 30)):
        bandit, _ = interrupted(at)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        check_whole(bandit)
        assert (bandit.status().decisions, bandit.status().totals) in [
            (each.status().decisions, each.status().totals) for each in (original, done)
        ]
        if call.startswith("decide"):  # a retry is charged once
            CALLS[call](bandit, decision)
            assert bandit.status().decisions == done.status().decisions


@posix
def test_signals_from_a_timer_are_never_lost():
    class Interrupt(BaseException):
        pass

    def handle(*_):
        raise Interrupt

    rng, x = random.Random(0), np.random.default_rng(0).random((20_000, 4))
    tr.Bandit(range(3)).decide_many(x)  # compile
    previous = signal.signal(signal.SIGALRM, handle)
    try:
        for trial in range(60):
            bandit = tr.Bandit(range(3), constraints=[tr.Budget("usd", 1e9, 1)], horizon=10**9, seed=trial)
            with pytest.raises(Interrupt):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 0.01))
                for row in itertools.islice(itertools.cycle(x), 10**7):
                    if trial % 2:
                        bandit.learn(bandit.decide(row), reward=row.item(0), usd=0.5)
                    else:
                        bandit.learn_many(bandit.decide_many(x), reward=x[:, 0], usd=x[:, 1])
            status = bandit.status()
            assert limit(bandit).reserved == status.open and (trial % 2 or status.decisions % len(x) == 0)
            saving.from_document(saving.document(bandit._core))
            bandit.learn(bandit.decide(x[0]), reward=1, usd=0.5)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_decides_works_and_has_ids_of_its_own():
    bandit, stop, issued = tr.Bandit(["a", "b"], expire_after=10**6), threading.Event(), set()
    bandit.decide_many(1)

    def work():
        while not stop.wait(0.0005):
            issued.update(bandit.decide_many(2000).ids.tolist())

    (thread := threading.Thread(target=work)).start()
    try:
        for _ in range(5):
            read, write = os.pipe()
            if not (child := os.fork()):
                signal.alarm(60)
                os.write(write, str(bandit.decide().id).encode())
                os._exit(0)
            os.close(write)
            assert os.waitpid(child, 0)[1] == 0
            issued.add(bandit.decide().id)
            assert int(os.read(read, 100)) not in issued
            os.close(read)
    finally:
        stop.set()
        thread.join()


def test_ids_never_repeat_after_a_crash(tmp_path):
    bandit = tr.Bandit(["a"])
    saved = bandit.decide()
    bandit.save(tmp_path / "saved")
    lost, loaded = bandit.decide(), tr.load(tmp_path / "saved")
    assert tr.load(tmp_path / "saved").redo("a", probability=1) == lost
    again = loaded.decide_many(2)
    with pytest.raises(tr.UnknownDecision):
        loaded.learn(lost, reward=1)
    loaded.learn_many(np.array([saved.id, *again.ids]), reward=[1, 2, 3])
    assert loaded.status().totals["reward"] == 6


class Brittle(tr.Model):
    def resize(self, layout):
        self.arms = layout.arms
        if layout.arms > 2 or len(layout.labels) > 1:
            raise RuntimeError("no room")

    def predict(self, x, actions):
        return np.zeros(self.arms)[actions], 1.0

    def learn(self, x, action, value):
        pass


@pytest.mark.parametrize("change", [lambda b: b.add_action("c"), lambda b: b.decide({"x": 1, "y": 2})])
def test_a_models_failure_to_resize_changes_nothing(change):
    limits = [tr.Budget("usd", 100)]
    bandit = tr.Bandit(["a", "b"], constraints=limits, horizon=100, model={"usd": Brittle()}, seed=0)
    play(bandit, 20, lambda _: {"reward": 1.0, "usd": 0.5}, lambda t: {"x": t})
    twin = bandit.copy()
    with pytest.raises(RuntimeError, match="no room"):
        change(bandit)
    runs = [play(each, 20, lambda _: {"reward": 1.0, "usd": 0.5}, lambda t: {"x": t}) for each in (bandit, twin)]
    assert runs[0] == runs[1] and bandit.actions == ("a", "b") and bandit._core.models[1].arms == 2


class Vandal(tr.Policy):
    def resize(self, round):
        self.kept = None
        round.shared = True

    def choose(self, round):
        round.allowed[:], round.mean[:], round.known[:], round.accounts[:] = True, -1, 0, 10**9
        round.probabilities[:], round.shared, round.focus = [0, 1], True, 10**9


def test_nothing_that_a_policy_writes_overrules_a_budget():
    bandit = tr.Bandit(["free", "dear"], constraints=[tr.Budget("usd", 5, [0, 1])], horizon=50, policy=Vandal())
    play(bandit, 50, lambda d: {"reward": 1.0, "usd": d.action == "dear"})
    assert limit(bandit).spent == 5


@pytest.mark.parametrize("base", [tr.AutoOptimistic3, tr.Linear])
def test_a_subclass_that_skips_the_resizing_is_refused(base):
    part = type("Forgetful", (base,), {"resize": lambda self, _: None, "__module__": __name__})()
    with pytest.raises(TypeError, match=r"Forgetful\.resize must call super"):
        tr.Bandit(["a"], constraints=[tr.Share("a", at_least=0)], **{"model" if base is tr.Linear else "policy": part})


@pytest.mark.parametrize("call", [lambda b: b.add_action("c"), lambda b: b.decide(), lambda b: b.learn(1, reward=1.0)])
def test_a_policy_cannot_change_its_bandit(call):
    class Meddler(tr.Policy):
        def choose(self, round):
            assert bandit.status().decisions == 0
            call(bandit)

    bandit = tr.Bandit(["a", "b"], policy=Meddler())
    with pytest.raises(RuntimeError, match="from within its own model or policy"):
        bandit.decide()
    assert (bandit.actions, bandit.status().decisions) == (("a", "b"), 0)


def places(node):
    if isinstance(node, Instance):
        yield from places(node.fields)
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(value)


def damaged(value, rng):
    if isinstance(value, np.ndarray) and value.size and rng.random() < 0.8:
        if rng.random() < 0.4:
            return rng.choice([value[:-1], value[..., :-1], np.concatenate([value, value]), value[None]])
        (value := value.copy()).flat[rng.randrange(value.size)] = np.array(
            rng.choice([-1, 100, 2**30, -(2**30)])
        ).astype(value.dtype)
        return value
    return rng.choice([None, -1, 0, 10**9, 2**70, 0.5, np.inf, np.nan, "text", True, [], {}, np.zeros(3)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("policy", [None, tr.Optimistic3()], ids=["default", "published"])
def test_an_edited_document_is_refused_or_harmless(policy):
    bandit, rng, refused = busy_bandit(policy=policy, model=tr.Linear(), defaults={"reward": 0}), random.Random(0), 0
    play(bandit, 40, lambda d: {"reward": d.context["x"] / 7, "usd": 1.0}, context)
    waiting, original = bandit.decide(context(0)), saving.document(bandit._core)
    for _ in range(120):
        node, key = rng.choice(list(places(document := copy.deepcopy(original))))
        if isinstance(node, dict) and rng.random() < 0.1:
            node["renamed"] = node.pop(key)
        else:
            node[key] = damaged(node[key], rng)
        try:
            loaded = tr.Bandit._from_document(document, clock=Clock())
        except Invalid:
            refused += 1
            continue
        with contextlib.suppress(ValueError, ArithmeticError, tr.BudgetExhausted):
            loaded.learn(waiting, reward=1, usd=1)
            play(loaded, 30, lambda _: {"reward": 0.5, "usd": 1.0}, context)
            loaded.status()
    assert refused > 70
