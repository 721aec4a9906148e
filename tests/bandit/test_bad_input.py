"""Bad input gets one message that names the cause, and changes nothing."""

import threading
from datetime import date, timedelta
from math import inf, nan

import numpy as np
import pytest

import tightrope as tr
from tests.bandit.worlds import play

GOOD = {"size": 1.0, "topic": "maths", "vector": [0.0, 1.0], "sex": "f"}
NEW = {"fresh": 1.0} | GOOD | {"sex": "x"}  # a refused request must not leave its key and group behind


@pytest.fixture(scope="module")
def running():
    limits = [tr.Budget("usd", 100, max_cost=[1, 2]), tr.Parity("usd", by="sex"), tr.Share("a", at_least=0.1)]
    bandit = tr.Bandit(["a", "b"], constraints=limits, horizon=100, seed=0, explore=0.5)
    play(bandit, 20, lambda _: {"reward": 0.5, "usd": 0.5}, lambda _: GOOD)
    bandit.decide_many([GOOD] * 2, ids=["open", "half"])
    bandit.learn("half", usd=0.5)
    return bandit


CALLS = [
    ("'reward' must be finite", lambda b: b.learn("open", usd=0.5, reward=nan)),
    ("'usd' must be finite", lambda b: b.learn("open", reward=0.5, usd=-inf)),
    ("'usd' must be at most 1e.30", lambda b: b.learn("open", usd=1e200)),
    ("'usd' must be finite", lambda b: b.learn("open", usd=10**400)),
    ("'usd' must be a number, not '0.5'", lambda b: b.learn("open", usd="0.5")),
    ("'usd' must be a number, not None", lambda b: b.learn("open", usd=None)),
    ("'usd' must be a number", lambda b: b.learn("open", usd=np.ones(2))),
    ("unknown outcome 'rewrad': did you mean 'reward'", lambda b: b.learn("open", usd=0.5, rewrad=1)),
    ("outcomes must be named", lambda b: b.learn("open", 1.0)),
    ("no outcome is given", lambda b: b.learn("open")),
    ("'usd' is given twice", lambda b: b.learn("open", {"usd": 1}, usd=1)),
    ("id must be text or a whole number", lambda b: b.learn(1.5, usd=1)),
    ("already has a different 'usd'", lambda b: b.learn("half", reward=1, usd=1)),
    ("'usd' at position 1 must be finite", lambda b: b.learn_many(["open", "half"], usd=[0.5, nan])),
    ("'usd' must have 2 values, not 3", lambda b: b.learn_many(["open", "half"], usd=[0.5] * 3)),
    ("'half' already has a different", lambda b: b.learn_many(["open", "half"], usd=[1, 1])),
    ("listed twice", lambda b: b.learn_many(["open", "open"], usd=[1, 0.5])),
    ("'other' was not made", lambda b: b.learn_many(["open", "other"], usd=[1, 1])),
    ("decisions must be", lambda b: b.learn_many("open", usd=[1])),
    ("a context must be a mapping", lambda b: b.decide("maths")),
    ("a context must be a mapping", lambda b: b.decide(3.0)),
    ("a context must be a mapping", lambda b: b.decide({1.0, 2.0})),
    ("a context must be a mapping", lambda b: b.decide(np.array(3.0))),
    ("earlier contexts had named features", lambda b: b.decide(np.ones(4))),
    ("has no 'sex'", lambda b: b.decide({"fresh": 1})),
    ("'size' is infinite", lambda b: b.decide(NEW | {"size": inf})),
    ("'size' is infinite or beyond", lambda b: b.decide(NEW | {"size": 10**400})),
    ("'size' was a number before and is text now", lambda b: b.decide(NEW | {"size": "big"})),
    ("'vector' has length 3, but had length 2", lambda b: b.decide(NEW | {"vector": [1, 2, 3]})),
    ("'vector' must hold numbers", lambda b: b.decide(NEW | {"vector": ["p", "q"]})),
    ("'vector' must be a 1-D array", lambda b: b.decide(NEW | {"vector": np.eye(2)})),
    ("'day' must be a number, text", lambda b: b.decide(NEW | {"day": date(2030, 1, 1)})),
    ("'day' must be a number, text", lambda b: b.decide(NEW | {"day": np.datetime64("2030-01-01")})),
    ("'user' must be a number, text", lambda b: b.decide(NEW | {"user": {"age": 3}})),
    ("'sex' must be a label", lambda b: b.decide(NEW | {"sex": ["f"]})),
    ("limit of 4,096", lambda b: b.decide(NEW | {"wide": np.ones(5000)})),
    ("unknown action 'c'", lambda b: b.decide(NEW, among=["c"])),
    ("among is empty", lambda b: b.decide(NEW, among=[])),
    ("among must be a list", lambda b: b.decide(NEW, among="a")),
    ("among lists an action twice", lambda b: b.decide(NEW, among=["a", "a"])),
    ("not a set", lambda b: b.decide(NEW, among={"a", "b"}, known={"usd": [1, 2]})),
    ("has 1 values for 2 available", lambda b: b.decide(NEW, known={"usd": [1]})),
    ("known.'usd'. at position 0 must be finite", lambda b: b.decide(NEW, known={"usd": [nan, 1]})),
    ("known.'usd'. has no value for 'b'", lambda b: b.decide(NEW, known={"usd": {"a": 1}})),
    ("unknown outcome 'eur'", lambda b: b.decide(NEW, known={"eur": [1, 1]})),
    ("known must map", lambda b: b.decide(NEW, known=[1, 1])),
    ("earlier decisions had none", lambda b: b.decide(NEW, action_features=np.eye(2))),
    ("at most 256 characters", lambda b: b.decide(NEW, id="x" * 300)),
    ("'size' is infinite", lambda b: b.decide_many([NEW, NEW | {"size": inf}])),
    ("columns differ in length", lambda b: b.decide_many({"fresh": [1, 2], "sex": ["f"]})),
    ("must be a column", lambda b: b.decide_many(NEW)),
    ("must be a 2-D array", lambda b: b.decide_many(np.ones(3))),
    ("more than 200 values", lambda b: b.decide_many({"sex": range(300)})),
    ("2 ids for 1 contexts", lambda b: b.decide_many([NEW], ids=[1, 2])),
    ("lists an id twice", lambda b: b.decide_many([NEW, NEW], ids=[1, 1])),
    ("an entry for each of the 2", lambda b: b.decide_many([NEW, NEW], among=[["a"]])),
    ("unknown action 'c'", lambda b: b.decide_many([NEW, NEW], among=[["a"], ["c"]])),
    ("raise expire_after or split it", lambda b: b.decide_many(10**12)),
    ("carried out", lambda b: b.cancel("half")),
    ("'a' is listed twice", lambda b: b.add_action("a", 1)),
    ("no max_cost for the action 'c'", lambda b: b.add_action("c")),
    ("max_cost must be at least 0", lambda b: b.add_action("c", -1)),
    ("an action must be a name", lambda b: b.add_action(["c"], 1)),
    ("unknown action 'c'", lambda b: b.remove_action("c")),
    ("is owed a share", lambda b: b.remove_action("a")),
    ("unknown constraint 'uds': did you mean 'usd'", lambda b: b.set_limit("uds", total=1)),
    ("has no 'at_most' to change", lambda b: b.set_limit("usd", at_most=1)),
    ("total must be at least 0", lambda b: b.set_limit("usd", total=-1)),
    ("unknown action in max_cost 'c'", lambda b: b.set_limit("usd", max_cost={"c": 1})),
    ("at_least must be at most 1", lambda b: b.set_limit("a", at_least=10)),
    ("no 'action' column", lambda b: b.warm_start([NEW | {"usd": 1}])),
    ("none of the outcomes", lambda b: b.warm_start([NEW | {"action": "a"}])),
    ("unknown action in the log 'c'", lambda b: b.warm_start([NEW | {"action": "c", "usd": 1}])),
    ("'usd' at position 0 must be finite", lambda b: b.warm_start([NEW | {"action": "a", "usd": inf}])),
    ("'size' is infinite", lambda b: b.warm_start([NEW | {"action": "a", "usd": 1, "size": inf}])),
    ("read a file first", lambda b: b.warm_start("log.csv")),
    ("unknown action 'c'", lambda b: b.redo("c", NEW, probability=0.5)),
    ("probability must be above 0", lambda b: b.redo("a", NEW, probability=0)),
    ("'usd' is missing", lambda b: b.replay([NEW], {"reward": [[1, 1]]})),
    ("must have 1 × 2 values", lambda b: b.replay([NEW], {"reward": [[1, 1]], "usd": [[1]]})),
]


@pytest.mark.parametrize(("message", "call"), CALLS, ids=[message for message, _ in CALLS])
def test_a_refused_call_changes_nothing(running, message, call):
    bandit, twin = running.copy(), running.copy()
    with pytest.raises((ValueError, TypeError), match=message):
        call(bandit)
    for each in (bandit, twin):
        each.learn("open", reward=0.25)
    assert bandit.status() == twin.status()
    assert bandit.settings == twin.settings
    assert vars(bandit._core.features) == vars(twin._core.features)
    after, expected = (each.decide(GOOD, explain=True) for each in (bandit, twin))
    assert (after, after.explanation) == (expected, expected.explanation)


SETTINGS = [
    ("list of actions is empty", {"actions": []}),
    ("actions must be a list", {"actions": "ab"}),
    ("actions must be a list", {"actions": 3}),
    ("'a' is listed twice", {"actions": ["a", "a"]}),
    ("an action must be a name or a number, not nan", {"actions": ["a", nan]}),
    ("the limit is 100,000", {"actions": range(10**9)}),
    ("not both", {"maximize": "x", "minimize": "y"}),
    ("needs a horizon", {"constraints": [tr.Budget("usd", 1)]}),
    ("constraints must be a list", {"constraints": tr.Budget("usd", 1)}),
    ("must be a Budget, Average", {"constraints": ["usd"]}),
    ("1 numbers for 2 actions", {"constraints": [tr.Budget("usd", 1, [1])], "horizon": 5}),
    ("unknown action in a Share", {"constraints": [tr.Share("c", at_most=0.5)]}),
    ("two constraints are named", {"constraints": [tr.Average("x", 1, name="n"), tr.Average("y", 1, name="n")]}),
    ("horizon must be at least 1", {"horizon": 0}),
    ("horizon must be a whole number", {"horizon": 1.5}),
    ("seed must be at least 0", {"seed": -1}),
    ("features must be a list", {"features": "size"}),
    ("features must list keys", {"features": [["size"]]}),
    ("instance of tr.Model", {"model": tr.Linear}),
    ("unknown outcome in model", {"model": {"usd": tr.Linear()}}),
    ("instance of tr.Policy", {"policy": "auto"}),
    ("unknown fallback action", {"fallback": "c"}),
    ("expire_after, in seconds, must be above 0", {"expire_after": timedelta(0)}),
    ("unknown outcome in defaults", {"defaults": {"click": 0}}),
    ("default of 'reward' must be finite", {"defaults": {"reward": nan}}),
    ("memory must be at least 10", {"memory": 0.9}),
    ("explore must be at most 1", {"explore": 5}),
    ("clock must be a function", {"clock": 5}),
]


@pytest.mark.parametrize(("message", "settings"), SETTINGS, ids=[message for message, _ in SETTINGS])
def test_bad_settings_are_named(message, settings):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.Bandit(**{"actions": ["a", "b"]} | settings)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("total must be finite", lambda: tr.Budget("usd", inf)),
        ("Budget.s outcome must be a name", lambda: tr.Budget(50, "usd")),
        ("unknown period 'dayly': did you mean 'day'", lambda: tr.Budget("usd", 1, period="dayly")),
        ("unknown timezone", lambda: tr.Budget("usd", 1, period="day", timezone="Mars/Olympus")),
        ("until must be a date", lambda: tr.Budget("usd", 1, until="next week")),
        ("needs at_most, at_least or both", lambda: tr.Average("x")),
        ("per itself", lambda: tr.Average("x", 1, per="x")),
        ("tolerance must be at least 0", lambda: tr.Parity("x", "sex", -1)),
    ],
)
def test_bad_constraints_are_named(message, make):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_clock_in_milliseconds_is_refused():
    bandit = tr.Bandit(["a"], constraints=[tr.Budget("usd", 1, period="day")], clock=lambda: 1.8e12)
    with pytest.raises(ValueError, match="in epoch seconds"):
        bandit.decide()


@pytest.mark.parametrize("context", [np.array([1, inf]), np.ones(3), {"size": 1}, np.ones((2, 2))], ids=str)
def test_arrays_are_checked_on_the_quick_path_too(context):
    bandit = tr.Bandit(["a", "b"], seed=0)
    bandit.decide(np.ones(2))
    twin = bandit.copy()
    with pytest.raises(ValueError, match="context"):
        bandit.decide(context)
    assert bandit.decide(np.ones(2)) == twin.decide(np.ones(2))


@pytest.mark.parametrize("call", [lambda bandit: bandit.decide(), lambda bandit: bandit.learn(1, reward=1.0)])
def test_an_interrupt_while_waiting_for_another_thread_stays_an_interrupt(call):
    class Busy(type(threading.RLock())):
        def acquire(self):
            raise KeyboardInterrupt

    bandit = tr.Bandit(["a"])
    bandit._lock = Busy()
    with pytest.raises(KeyboardInterrupt):
        call(bandit)
