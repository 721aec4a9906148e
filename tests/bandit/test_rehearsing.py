"""A replay of a log teaches the models that log and nothing else."""

import numpy as np
import pytest

import tightrope as tr


class Listening(tr.Model):
    def __init__(self):
        self.heard = []

    def predict(self, x, actions):
        return 0.25, 1.0

    def learn(self, x, action, value):
        self.heard.append((action, value))


def rehearsed(defaults):
    bandit = tr.Bandit(["a", "b"], maximize="click", model=Listening(), defaults=defaults, seed=0)
    bandit.rehearse(None, [0, 1, 1], {"click": np.array([1.0, 0.0, 1.0])})
    return bandit, bandit._core.engine.estimates.models[0].heard


@pytest.mark.parametrize("defaults", [None, {"click": 0}])
def test_its_own_predictions_are_never_taught(defaults):
    bandit, heard = rehearsed(defaults)
    bandit.decide()
    assert heard == [(0, 1), (1, 0), (1, 1)]


def test_the_bandit_decides_and_learns_as_usual_afterwards():
    bandit, heard = rehearsed(None)
    bandit.learn(bandit.decide(), click=2.0)
    assert [value for _, value in heard[3:]] == [2]
    bandit.learn_many(bandit.decide_many(2), click=[3.0, 4.0])
    assert [value for _, value in heard[3:]] == [2, 3, 4]
