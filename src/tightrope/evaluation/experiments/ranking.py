"""Optimistic³'s Figure 1: learning to rank, on an MSLR or LETOR file given as --data."""

from functools import partial

import numpy as np

from tightrope.bandit.models.mean import Mean
from tightrope.bandit.models.trees import Trees
from tightrope.bandit.policies.optimistic3 import Optimistic3
from tightrope.evaluation.experiments import Settings, _contest
from tightrope.evaluation.experiments._contest import DEFAULT, RIVALS, UNCAPPED, Entrant, Problem
from tightrope.evaluation.report.page import Report
from tightrope.files.formats.letor import Documents, read_letor

READS_DATA = True
_ARMS, _SEARCHES = 20, 2
ENTRANTS = (DEFAULT, Entrant("Optimistic3", Optimistic3, {"alpha": (2, 8), "width": (0.5, 1, 3)}, UNCAPPED), *RIVALS)


def world(documents: Documents, queries: list[np.ndarray], random: np.random.Generator, rounds: int) -> Problem:
    """Each round offers 20 documents of a random query, one in each arm. An arm's cost is fixed for the trial."""
    cost = np.tile(_contest.arm_costs(random, _ARMS), (rounds, 1))
    asked = random.integers(len(queries), size=rounds)
    offered = np.array([random.choice(queries[query], _ARMS, replace=False) for query in asked])
    reward = documents.relevance[offered] / (documents.relevance.max() or 1)
    observed, models = _contest.noisy(random, reward, cost), {"reward": Trees(), "cost": Mean()}
    return Problem(reward, cost, observed, _contest.optimum(reward, cost), models, None, documents.features[offered])


def run(settings: Settings) -> Report:
    if settings.data is None:
        raise ValueError("ranking needs --data: a file of MSLR-WEB or LETOR, such as Fold1/train.txt")
    count, rounds, documents = settings.trials or 50, settings.rounds or 10_000, read_letor(settings.data)
    order = np.argsort(documents.queries, kind="stable")
    every = np.split(order, np.flatnonzero(np.diff(documents.queries[order])) + 1)
    queries = [rows for rows in every if len(rows) >= _ARMS]
    if not queries:
        raise ValueError(f"{settings.data}: no query has {_ARMS} documents, one for each arm")
    drawn, searches = partial(world, documents, queries), min(_SEARCHES, count)
    shorter = -(-rounds // 4)  # trees are slow
    entrants = _contest.search(drawn, ENTRANTS, shorter, searches, settings)
    curves = _contest.contest(drawn, entrants, rounds, count, settings)
    table, charts = _contest.standings(settings.data.name, entrants, curves, rounds)
    notes = [
        f"T = {rounds:,}. The file has {len(order):,} documents and {len(every):,} queries; the rounds draw from the "
        f"{len(queries):,} that have at least {_ARMS} documents.",
        "Regret is against choosing with every relevance known, which no model of the features can reach.",
        f"The search was at T = {shorter:,}.",
    ]
    return Report("Optimistic³: Figure 1", [table], charts, notes + _contest.rules(count, searches))
