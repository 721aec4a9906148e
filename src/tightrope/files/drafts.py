"""Drafts a commented spec from the columns of a table or a log."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tightrope.bandit.inputs.leaks import leaking
from tightrope.bandit.inputs.words import looks_like_text
from tightrope.bandit.log_columns import ACTION_FEATURES, AMONG, CONTEXT_PREFIX, RESERVED
from tightrope.bandit.log_offers import named_in
from tightrope.files.cells import are_codes, are_records, folded
from tightrope.files.columns import Table
from tightrope.files.dates import are_dates
from tightrope.files.logs import is_log
from tightrope.files.tables import open_table

_GAINS = {"reward", "quality", "click", "clicks", "conversion", "revenue", "profit", "correct", "score", "relevance"}
_COSTS = {"usd", "eur", "gbp", "cost", "spend", "price", "paid", "dollars", "cents"}
_DELAYS = {"seconds", "latency", "ms", "delay", "loss", "error"}
_MOST_LABELS = 200
_MOST_NAMED = 200  # with more actions than this, each is better known by its features


def draft_spec(source: Any, *, action: str = "action", probability: str = "probability") -> str:
    """The text of a spec that runs as it stands. What it had to guess, it says in a comment."""
    table = open_table(source, verbatim=None)
    if table.find(action) and (table.find("round") or table.find(probability)):
        actions, means, others = _from_rows(table, action, probability)
    else:
        actions, means, others = _from_pairs(table)
    gain = _first(means, _GAINS) or next((name for name in means if not _first([name], _COSTS | _DELAYS)), None)
    objective = gain or next(iter(means))
    rest = [name for name in means if name != objective]
    cost = _first(rest, _COSTS) or next(iter(rest), None)
    rounds = table.column("round").n_unique() if table.find("round") else table.frame.height
    left_out = {name: why for name in others if (why := _unfit(table, name))}
    if is_log(table, action, probability):
        columns = {name: table.typed(name, strict=False) for name in others if name not in left_out}
        late = leaking(columns, table.positions(action, actions), table.numbers(probability, 1).clip(1e-100))
        left_out |= dict.fromkeys(late, "follows the chosen action, so it was measured afterwards")
    features = {name: table.column(name) for name in others if name not in left_out}
    codes = [name for name, column in features.items() if are_codes(column)]
    texts = [name for name, column in features.items() if _is_text(column)]
    unnamed = ACTION_FEATURES in table.frame and (AMONG not in table.frame or len(actions) > _MOST_NAMED)
    lines = [
        f"# A starting spec for {_toml(table.name)}. The objective and the limits are guesses: check them.",
        'actions = "any"  # each row brings its own, with their features' if unnamed else f"actions = {_toml(actions)}",
        f"{'maximize' if gain else 'minimize'} = {_toml(objective)}  # or {'minimize' if gain else 'maximize'}",
        *([f"track = {_toml(rest)}  # other outcomes, which are added up"] if rest else []),
        "",
        "# What is known before each decision. Remove any column that is not.",
        f"features = {_toml(list(features))}",
        *(f"# Left out: {_toml(name)}, which {why}." for name, why in left_out.items()),
        f"{'' if codes else '# '}categorical = {_toml(codes)}  # numbers that are labels, such as postal codes",
        *([f"text = {_toml(texts)}  # free text, such as a prompt"] if texts else []),
        "",
        f"# horizon = {rounds}  # the decisions that a budget must last; a backtest takes the table's length",
    ]
    if cost:
        cheapest = actions[int(np.nanargmin(means[cost]))]
        lines += [] if unnamed else [f"# fallback = {_toml(cheapest)}  # chosen when nothing is affordable"]
        lines += _limits(cost, means[cost], rounds)
    if not unnamed:
        lines += ["", "# [[constraints]]", '# kind = "share"', f"# action = {_toml(actions[0])}", "# at_least = 0.1"]
    return "\n".join(lines) + "\n"


def _limits(cost: str, means: list[float], rounds: int) -> list[str]:
    """A budget between the cheapest action's cost and the dearest's, where the choice matters."""
    low, high = np.nanmin(means), np.nanmax(means)
    mean = low + (high - low) / 4
    budget = [
        f"# Always the cheapest action would spend {low * rounds:.4g}, and always the dearest {high * rounds:.4g}.",
        "[[constraints]]",
        'kind = "budget"',
        f"outcome = {_toml(cost)}",
        f"total = {float(f'{mean * rounds:.2g}')}",
        '# period = "day"  # renews the total; a backtest then needs --time',
    ]
    average = ["# [[constraints]]", '# kind = "average"', f"# outcome = {_toml(cost)}", f"# at_most = {mean:.2g}"]
    return ["", *budget, "", *average] if mean > 0 and _first([cost], _COSTS) else ["", *average]


def _from_pairs(table: Table) -> tuple[list[Any], dict[str, list[float]], list[str]]:
    """The actions, each outcome's mean for each action, and the other columns of a wide table."""
    # An action's name may hold colons, as "llama3:8b" does.
    pairs = [[part.strip() for part in title.split(":", 1)] for title in table.frame.columns if ":" in title]
    groups: dict[str, list[str]] = {}
    for outcome, action in pairs:
        groups.setdefault(outcome, []).append(action)
    if not groups:
        layouts = "for each outcome and action, or else the columns action and either round or probability"
        renamed = "--action and --probability name a log's columns if they are called something else"
        raise table.lacks("OUTCOME:ACTION", f". A table needs one such column {layouts}. {renamed}")
    counts = Counter(map(frozenset, groups.values()))
    chosen = max(counts, key=lambda names: counts[names] * len(names))
    actions = next(names for names in groups.values() if set(names) == chosen)
    means = {
        outcome: [table.numbers(f"{outcome}:{action}", 0).mean() for action in actions]
        for outcome, names in groups.items()
        if chosen <= set(names)
    }
    return _integers_if_all(actions), means, [title for title in table.frame.columns if ":" not in title]


def _from_rows(table: Table, action: str, probability: str) -> tuple[list[Any], dict[str, list[float]], list[str]]:
    """The same for a long table or a log. Only its name tells an outcome from a feature."""
    names = [str(name) for name in table.labels(action).drop_nulls().unique(maintain_order=True).to_list()]
    if AMONG in table.frame:  # with those that were offered and never taken
        names = list(dict.fromkeys([*named_in(table.frame[AMONG], table.place), *names]))
    actions = _integers_if_all(names)
    actions = sorted(actions) if actions != names else actions
    positions = table.positions(action, actions)
    taken = {table.find(action), table.find(probability), table.find("round")}
    others = [
        title for title in table.frame.columns if title not in taken and folded(title) not in {*RESERVED, "round"}
    ]
    numeric = [title for title in others if (kind := table.typed(title).dtype).is_numeric() or kind == pl.Boolean]
    numeric = [title for title in numeric if not title.startswith(CONTEXT_PREFIX)]
    named = [title for title in numeric if _first([title], _GAINS | _COSTS | _DELAYS)]
    outcomes = list(table.outcomes) or named or numeric[-1:]
    if not outcomes:
        raise ValueError(f"{table.name} has no column of numbers that could be an outcome")
    means = {}
    for outcome in outcomes:
        values = table.numbers(outcome, np.nan)
        seen = ~np.isnan(values)
        counts = np.bincount(positions[seen], minlength=len(actions))
        sums = np.bincount(positions[seen], values[seen], len(actions))
        means[outcome] = list(np.where(counts, sums / np.maximum(counts, 1), sums.sum() / max(counts.sum(), 1)))
    return actions, means, [title for title in others if title not in outcomes]


def _unfit(table: Table, name: str) -> str | None:
    """Why a column would make a poor feature."""
    column = table.typed(name, strict=False)
    if are_dates(column):
        return "holds times; --time can read the clock from it"
    if are_records(column):
        return "holds lists of other things than numbers"
    if folded(name) in ("id", "round"):
        return "only numbers the rows"
    are_labels = are_codes(table.column(name)) or (column.dtype == pl.String and not _is_text(column))
    if are_labels and column.n_unique() > max(_MOST_LABELS, len(column) / 2):
        return "has a different label in most rows"
    return "is empty" if column.null_count() == len(column) else None


def _is_text(column: pl.Series) -> bool:
    """Strings of words that seldom repeat."""
    if column.dtype != pl.String:
        return False
    sample = column.drop_nulls().head(_MOST_LABELS)
    return 2 * sum(map(looks_like_text, sample.unique())) > len(sample)


def _first(names: Sequence[str] | dict[str, Any], words: set[str]) -> str | None:
    return next((name for name in names if words & set(folded(name).rpartition(".")[2].split("_"))), None)


def _integers_if_all(names: list[str]) -> list[Any]:
    whole = all(name.isascii() and name.isdigit() and len(name) < 16 and str(int(name)) == name for name in names)
    return [int(name) for name in names] if whole else names


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # JSON's texts and lists are TOML's too
