import numpy as np
import pytest

import tightrope as tr
from tightrope.files.drafts import draft_spec
from tightrope.files.logs import read_log
from tightrope.files.specs import Spec

LATER = {
    "number": lambda actions, rng: actions + rng.normal(size=len(actions)),
    "label": lambda actions, rng: np.where(actions == 0, "east", "west"),
    "gap": lambda actions, rng: np.where(actions == 1, np.nan, 1),
}


def logged(rng, floor=0.3, count=2000):
    """A log whose policy follows the feature closely."""
    size = rng.random(count)
    chance = np.where(size > 0.5, 1 - floor, floor)
    actions = (rng.random(count) < chance).astype(int)
    probabilities = np.where(actions, chance, 1 - chance)
    return {"size": size, "action": actions, "probability": probabilities, "reward": rng.random(count)}


@pytest.mark.parametrize("kind", LATER)
def test_a_column_measured_after_the_decision_is_no_feature(kind):
    log = logged(rng := np.random.default_rng(0))
    log["later"] = LATER[kind](log["action"], rng)
    bandit = tr.Bandit([0, 1])
    for use in (lambda log: tr.evaluate(bandit, log), bandit.warm_start):
        with pytest.raises(ValueError, match="the log's 'later' cannot have been known before"):
            use(log)
    assert read_log(log, bandit.fresh(features=["size"])).contexts.columns == ["size"]
    assert Spec.from_toml(draft_spec(log)).features == ["size"]


@pytest.mark.parametrize("form", [",".join, " > ".join, lambda ranking: [int(item[4:]) for item in ranking]])
def test_a_served_ranking_is_no_feature(form):
    rng, items = np.random.default_rng(0), [f"item{k}" for k in range(12)]
    rankings = [rng.permutation(items).tolist() for _ in range(1000)]
    log = {"action": [each[0] for each in rankings], "probability": [1 / 12] * 1000, "reward": rng.random(1000)}
    log |= {"ranking": list(map(form, rankings)), "candidates": [form(rng.permutation(items)) for _ in rankings]}
    for use in lambda log: read_log(log, tr.Bandit(items)), tr.Bandit(items).warm_start:
        with pytest.raises(ValueError, match="the log's 'ranking' cannot have been known before"):
            use(log)
    assert "ranking" not in Spec.from_toml(draft_spec(log)).features


@pytest.mark.parametrize("floor", [0, 0.001, 0.05, 0.5])
def test_a_feature_that_the_logging_policy_followed_is_kept(floor):
    for seed in range(20):
        assert read_log(logged(np.random.default_rng(seed), floor), tr.Bandit([0, 1])).contexts.columns == ["size"]
