"""Random sequences of every call, checked after each against a plain tally and against twins."""

import contextlib
import pickle
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

import tightrope as tr
from tests.bandit.worlds import Clock

BOUNDS = {"a": 0.5, "b": 1.0, "c": 3.0, "d": 2.0}
EXPIRY, DAY = 25, 86400


@dataclass
class Entry:
    decision: tr.Decision
    day: int
    bound: float
    known: float | None
    tenant: str
    reported: dict = field(default_factory=dict)
    cancelled: bool = False


class Run:
    """`bandit` is never saved. `reloaded` is saved and loaded at random, and `redone` has its choices dictated."""

    def __init__(self, seed, folder):
        self.rng, self.clock, self.path = random.Random(seed), Clock(), folder / "saved"
        self.daily, self.total, self.bounded = seed % 2, 30.0, seed % 3 > 0
        self.defaults = {"reward": 0.0} if seed % 4 > 1 else {}
        self.menu, self.entries, self.adjustments, self.extra = ["a", "b", "c"], [], [], None
        self.rollover, self.first_day = seed % 4 == 3, self.clock.now // DAY
        costs = {a: BOUNDS[a] for a in self.menu} if self.bounded else None
        self.bandit = tr.Bandit(
            self.menu,
            constraints=[
                tr.Budget(
                    "usd", self.total, max_cost=costs, period="day" if self.daily else None, rollover=self.rollover
                ),
                tr.Budget("usd", 1e4, max_cost=costs, period="day", by="tenant"),
                tr.Average("seconds", at_most=0.4),
                tr.Share("a", at_least=0.2),
                tr.Parity("reward", by="group", tolerance=0.2),
            ],
            horizon=None if self.daily else 150,
            expire_after=EXPIRY,
            defaults=self.defaults,
            seed=seed,
            clock=self.clock,
        )
        self.reloaded, self.redone = self.bandit.copy(), self.bandit.copy()
        self.decide()  # a refused request's new keys would reach the twin that redoes it only later

    def everyone(self, call, error=None):
        for bandit in (self.bandit, self.reloaded, self.redone):
            with pytest.raises(error) if error else contextlib.nullcontext():
                call(bandit)

    def request(self):
        rng = self.rng
        among = rng.sample(self.menu, rng.randint(1, len(self.menu)))
        context = {"x": rng.random(), "kind": rng.choice("pq"), "group": rng.choice("fm") if self.entries else None}
        context["tenant"], costs = rng.choice("stu"), {"usd": [rng.random() * BOUNDS[a] for a in among]}
        given = None if self.bounded and rng.random() < 0.6 else rng.choice(["known", "max_cost"])
        return context, {"among": among} | {
            keyword: costs if keyword == given else None for keyword in ("known", "max_cost")
        }

    def note(self, decision, context, keywords, id=None, to_come=0):
        assert decision.action in keywords["among"]
        assert 0 < decision.probability <= 1
        costs = keywords["known"] or keywords["max_cost"]
        bound = costs["usd"][keywords["among"].index(decision.action)] if costs else BOUNDS[decision.action]
        again = self.redone.redo(
            decision.action, context, probability=decision.probability, id=id, to_come=to_come, **keywords
        )
        assert again == decision
        known = bound if keywords["known"] else None
        self.entries.append(Entry(decision, self.clock.now // DAY, bound, known, context["tenant"]))

    def decide(self):
        context, keywords = self.request()
        id = self.rng.choice([None, f"id{len(self.entries)}", len(self.entries)])
        costs = keywords["known"] or keywords["max_cost"]
        if min(costs["usd"] if costs else map(BOUNDS.get, keywords["among"])) > self.left():
            for bandit in (self.bandit, self.reloaded):
                with pytest.raises(tr.BudgetExhausted):
                    bandit.decide(context, id=id, **keywords)
            self.redone.redo_refusal(context, **keywords)
            assert self.bandit.status().constraints[0].state == "exhausted"
            self.early = len(self.entries) + 1  # it has already expired what the next decision would
            return
        decision = self.bandit.decide(context, id=id, **keywords)
        assert self.reloaded.decide(context, id=id, explain=True, **keywords) == decision
        self.note(decision, context, keywords, id)

    def decide_many(self):
        if self.left() < 9:
            return
        contexts, keywords = zip(*(self.request() for _ in range(3)), strict=True)
        columns = {key: [each[key] for each in keywords] for key in keywords[0]}
        decisions = self.bandit.decide_many(contexts, **columns)
        assert list(self.reloaded.decide_many(contexts, **columns)) == list(decisions)
        for row, (decision, context, given) in enumerate(zip(decisions, contexts, keywords, strict=True)):
            self.note(decision, context, given, to_come=2 - row)

    early = 0

    def is_live(self, index):
        return index >= max(len(self.entries), self.early) - EXPIRY

    def pick(self):
        index = self.rng.randrange(max(len(self.entries) - EXPIRY - 5, 0), len(self.entries))
        return self.entries[index], self.is_live(index)

    def outcomes(self, entry):
        low = -0.3 if self.rng.random() < 0.1 else 0
        values = {"reward": self.rng.random(), "seconds": self.rng.random()}
        return values | {"usd": self.rng.uniform(low, entry.bound)} | entry.reported

    def learn(self):
        entry, live = self.pick()
        values = dict(self.rng.sample(sorted(self.outcomes(entry).items()), self.rng.randint(1, 3)))
        if not live or entry.cancelled:
            self.everyone(lambda b: b.learn(entry.decision.id, values), tr.UnknownDecision)
        elif entry.reported and self.rng.random() < 0.3:
            name, value = next(iter(entry.reported.items()))
            self.everyone(lambda b: b.learn(entry.decision, values | {name: value + 1}), ValueError)
        else:
            self.everyone(lambda b: b.learn(entry.decision, **values))
            entry.reported |= values

    def learn_many(self):
        picked = list({id(entry): (entry, live) for entry, live in (self.pick() for _ in range(3))}.values())
        rows, ids = [self.outcomes(entry) for entry, _ in picked], [entry.decision.id for entry, _ in picked]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        if not all(live and not entry.cancelled for entry, live in picked):
            self.everyone(lambda b: b.learn_many(ids, columns), tr.UnknownDecision)
            return
        self.bandit.learn_many(ids, columns)
        for (entry, _), row in zip(picked, rows, strict=True):
            self.reloaded.learn(entry.decision, row)
            self.redone.learn(entry.decision, row)
            entry.reported = row

    def correct(self):
        entry, live = self.pick()
        values = {
            "usd": min(self.rng.uniform(0, entry.bound), entry.reported.get("usd", entry.bound)),
            "reward": self.rng.random(),
        }
        error = None if live and not entry.cancelled else tr.UnknownDecision
        self.everyone(lambda b: b.correct(entry.decision, values), error)
        entry.reported |= {} if error else values

    def fail(self):
        entry, live = self.pick()
        if live and not (entry.cancelled or entry.reported):
            self.everyone(lambda b: b.fail(entry.decision, reward=0, usd=0))
            entry.reported = {"reward": 0, "usd": 0}

    def adjust(self):
        amount = self.rng.uniform(-1, min(self.left(), 2))
        self.everyone(lambda b: b.adjust("usd", amount))
        self.adjustments.append((self.clock.now // DAY, amount))

    def change_constraints(self):
        if self.extra:
            self.everyone(lambda b: b.remove_constraint("extra"))
            self.extra = None
            return
        self.extra = self.rng.choice(
            [
                tr.Quantile("seconds", 0.9, at_most=0.8, name="extra"),
                tr.Average("seconds", at_most=0.6, by="tenant", name="extra"),
                tr.Budget("usd", 1e4, 3, "week", by="action", name="extra"),
            ]
        )
        self.everyone(lambda b: b.add_constraint(self.extra))

    def cancel(self):
        entry, live = self.pick()
        error = tr.UnknownDecision if not live else ValueError if entry.reported else None
        self.everyone(lambda b: b.cancel(entry.decision), error)
        entry.cancelled |= error is None

    def retry(self):
        entry, live = self.pick()
        if live and not entry.cancelled:
            assert self.bandit.decide({}, id=entry.decision.id) == entry.decision

    def change_menu(self):
        action = self.rng.choice("bcd")
        if action in self.menu:
            self.everyone(lambda b: b.remove_action(action))
            self.menu.remove(action)
        else:
            self.everyone(lambda b: b.add_action(action, BOUNDS[action] if self.bounded else None))
            self.menu.append(action)

    def set_limits(self):
        self.total, at_most = self.total + self.rng.uniform(0, 8) * (not self.rollover), self.rng.uniform(0.3, 0.7)
        self.everyone(lambda b: (b.set_limit("usd", total=self.total), b.set_limit("seconds", at_most=at_most)))

        self.everyone(lambda b: b.set_limit("usd by tenant", key="s", total=1e4 + self.total, horizon=100))

    def warm_start(self):
        self.everyone(lambda b: b.warm_start([{"action": "a", "x": 0.5, "reward": 0.3, "usd": 0.2}]))

    def wait(self):
        self.clock.now += self.rng.expovariate(1 / 9000)

    def reload(self):
        if self.rng.random() < 0.5:
            self.reloaded.save(self.path)
            self.reloaded = tr.load(self.path, clock=self.clock)
        else:
            self.reloaded = pickle.loads(pickle.dumps(self.reloaded))
            self.reloaded.clock = self.clock

    def used(self, is_counted=None, tenant=None):
        is_counted = is_counted or (lambda day: day == self.clock.now // DAY or not self.daily)
        counted = [e for e in self.entries if not e.cancelled and is_counted(e.day) and tenant in (None, e.tenant)]
        adjusted = sum(amount for day, amount in self.adjustments if is_counted(day) and tenant is None)
        return sum(e.reported.get("usd", e.bound) for e in counted) + adjusted

    def left(self):
        if self.rollover:
            return self.total * (self.clock.now // DAY - self.first_day + 1) - self.used(lambda day: True)
        return self.total - self.used()

    def check(self):
        status = self.bandit.status()
        assert status == self.reloaded.status() == self.redone.status()
        budget, totals, unsettled = status.constraints[0], dict.fromkeys(status.totals, 0.0), 0
        assert budget.spent + budget.reserved == pytest.approx(self.used(), abs=1e-9)
        assert budget.limit - budget.level == pytest.approx(self.left(), abs=1e-9) and self.left() >= -1e-9
        own = self.bandit.status(tenant := self.rng.choice("stu")).constraints[1]
        assert own.level == pytest.approx(self.used(lambda day: day == self.clock.now // DAY, tenant), abs=1e-9)
        for index, entry in enumerate(self.entries):
            values = ({} if entry.known is None else {"usd": entry.known}) | entry.reported
            if not entry.cancelled:
                unsettled += self.is_live(index) and len(values) < 3
                for name, value in values.items():
                    totals[name] += value
        standing = [entry.decision.action for entry in self.entries if not entry.cancelled]
        assert (status.decisions, status.open) == (len(standing), unsettled)
        assert +Counter(status.actions) == Counter(standing)
        assert status.totals == pytest.approx(totals, abs=1e-9)


CALLS = {"decide": 30, "learn": 30, "decide_many": 4, "learn_many": 6, "cancel": 6, "retry": 4, "wait": 8}
CALLS |= {"change_menu": 2, "set_limits": 2, "warm_start": 1, "reload": 3}
CALLS |= {"correct": 5, "fail": 4, "adjust": 2, "change_constraints": 2}


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=pytest.mark.repeats) for n in range(4, 12))])
def test_the_books_equal_a_plain_tally_and_twins_agree_bit_for_bit(seed, tmp_path):
    run = Run(seed, tmp_path)
    for call in run.rng.choices(list(CALLS), list(CALLS.values()), k=400):
        getattr(run, call)()
        run.check()
