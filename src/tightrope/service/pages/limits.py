"""A constraint's status in plain words."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tightrope.service.pages.charts import Chart, Timeline
from tightrope.service.pages.rendering import amount, length, moment, percent

TONES = ("bad", "warn", "good")  # worst first
_VERDICTS = {
    "ok": ("Kept", "good"),
    "binding": ("Kept", "good"),
    "violated": ("Not kept", "bad"),
    "infeasible": ("Cannot be kept", "bad"),
    "exhausted": ("Used up", "bad"),
}
_TROUBLES = {  # by a key's verdict, what is said of one key and of several
    "Overspent": ("has gone over its limit", "have gone over their limits"),
    "Used up": ("has used up its limit", "have used up their limits"),
    "Not kept": ("is outside its limit", "are outside their limits"),
    "Cannot be kept": ("has a limit that cannot be kept", "have limits that cannot be kept"),
}
_NAMED = 3  # keys in a headline
_ON_PACE = 0.05  # of a budget's total, on either side of the plan


@dataclass
class Card:
    name: str
    verdict: str
    tone: str
    headline: str
    notes: list[str] = field(default_factory=list)
    brief: str = ""  # the headline, for a list of keys
    alert: str = ""  # what the top of the page says if the tone is not good
    used: float | None = None  # this and the next are fractions of a budget
    planned: float | None = None
    nearest: list["Card"] = field(default_factory=list)
    chart: Chart | None = None


def card(state: dict[str, Any], constraint: Any, timeline: Timeline) -> Card:
    if state["keys"] is not None:
        return _keyed(state, constraint, timeline.end)
    made = _single(state["name"], state, constraint, timeline.end)
    made.alert = f"{made.name}: {made.verdict.lower()}. {made.headline}"
    title = "Spent and reserved" if state["kind"] == "budget" else "Level since the start"
    made.chart = timeline.limit(state["name"], title, _form(state))
    return made


def _single(name: str, state: dict[str, Any], constraint: Any, now: float) -> Card:
    made = Card(name, *_VERDICTS[state["state"]], headline="")
    if state["kind"] == "budget":
        _describe_budget(made, state, constraint, now)
    else:
        _describe_level(made, state, constraint)
    if state["state"] == "infeasible":
        made.notes.append("No mix of the actions on offer meets it, so ease it or add an action.")
    return made


def _describe_budget(made: Card, state: dict[str, Any], constraint: Any, now: float) -> None:
    total, used = state["limit"], state["level"]
    if used > total * (1 + 1e-9):
        made.verdict, made.tone = "Overspent", "bad"
        made.brief = f"{amount(used - total)} over its {amount(total)}"
    else:
        made.brief = f"{amount(state['remaining'])} left of {amount(total)}"
    made.headline = f"{made.brief}{_each(constraint)}."
    made.notes += _until(state, now)
    if state["ends"] and state["ends"] <= now and made.verdict != "Overspent":
        made.verdict = "Ended"
    if constraint.calendar.start > now:
        made.verdict, made.tone = "Not begun", "warn"
        made.notes = [f"It begins on {moment(constraint.calendar.start)}."]
    made.used = min(max(used / total, 0), 1) if total > 0 else 1
    if total > 0 and state["pace"] is not None and made.tone == "good":
        made.planned, ahead = min(state["pace"] / total, 1), (used - state["pace"]) / total
        pace = "On pace" if abs(ahead) <= _ON_PACE else "Ahead of pace" if ahead > 0 else "Below pace"
        made.notes.append(f"{pace}: {amount(used)} used, where the plan has {amount(state['pace'])} by now.")
        if ahead > 3 * _ON_PACE:
            made.verdict, made.tone = "Spending fast", "warn"
    if state["reserved"] > 0.01 * total:
        made.notes.append(f"{amount(state['reserved'])} is reserved for costs that are not yet reported.")


def _describe_level(made: Card, state: dict[str, Any], constraint: Any) -> None:
    form, low, high = _form(state), state["at_least"], state["at_most"]
    match state["kind"]:
        case "share":
            subject = f"The share of {constraint.action}"
        case "parity":
            subject, low, high = f"The widest gap in {constraint.outcome} by {constraint.by}", None, state["limit"]
        case "quantile":
            subject = f"Percentile {amount(100 * constraint.q)} of {constraint.outcome}"
        case _:
            subject = f"Mean {constraint.outcome}" + (f" per {constraint.per}" if constraint.per else "")
    if low is not None and high is not None:
        bounds = f"between {form(low)} and {form(high)}"
    else:
        bounds = f"at least {form(low)}" if low is not None else f"at most {form(state['limit'])}"
    level = "not yet measured" if state["level"] is None else form(state["level"])
    made.headline = f"{subject} is {level}, and must be {bounds}."
    made.brief = f"{level} ({bounds})"
    if state["state"] == "binding":
        made.notes.append("This limit is steering the choices.")


def _keyed(state: dict[str, Any], constraint: Any, now: float) -> Card:
    counts = state["keys"]
    troubles = {
        _VERDICTS[key][0].lower(): count for key, count in counts.items() if count and _VERDICTS[key][1] == "bad"
    }
    headline = f"A separate limit{_each(constraint)} for each {constraint.by}, with {sum(counts.values()):,} in use."
    made = Card(state["name"], "Kept", "good", headline, _until(state, now))
    made.nearest = [_single(str(each["key"]) or "(none)", each, constraint, now) for each in state["nearest"] or ()]
    if troubles:
        verdict, count = max(troubles.items(), key=lambda item: item[1])
        made.verdict, made.tone = f"{count:,} {verdict}", "warn"
        words = _in_trouble(made.nearest, sum(troubles.values()), constraint.by)
        made.headline, made.alert = f"{words}. {headline}", f"{words} ({made.name})."
    if any(each.verdict == "Overspent" for each in made.nearest) or set(troubles) - {"used up"}:
        made.tone = "bad"
    return made


def _in_trouble(nearest: list[Card], count: int, by: str) -> str:
    named = [each for each in nearest if each.verdict in _TROUBLES][:_NAMED]
    clauses = []
    for verdict, (of_one, of_several) in _TROUBLES.items():
        if names := [each.name for each in named if each.verdict == verdict]:
            *others, last = names
            clauses.append(f"{', '.join(others)} and {last} {of_several}" if others else f"{last} {of_one}")
    if (rest := count - len(named)) > 0:
        clauses.append(f"{rest:,}{' more' * bool(named)} {'is' if rest == 1 else 'are'} in trouble")
    return f"The {by} " * (count == len(named) == 1) + ", and ".join(clauses)


def _each(constraint: Any) -> str:
    if (period := getattr(constraint, "period", None)) is None:
        return ""
    return f" each {period if isinstance(period, str) else length(period.total_seconds()).removeprefix('1 ')}"


def _until(state: dict[str, Any], now: float) -> list[str]:
    renews, ends = state["renews"], state["ends"]
    if ends and ends <= now:
        return [f"It ended on {moment(ends)}."]
    if renews and not (ends and ends <= renews):
        return [f"Renews in {length(renews - now)}, on {moment(renews)}."]
    if ends:
        return [f"Ends in {length(ends - now)}, on {moment(ends)}."]
    return ["It does not renew."] if state["kind"] == "budget" and state["keys"] is None else []


def _form(state: dict[str, Any]) -> Callable[[float], str]:
    return percent if state["kind"] in ("share", "parity") else amount
