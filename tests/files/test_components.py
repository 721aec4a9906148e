import inspect
from datetime import timedelta

import pytest

import tightrope as tr
from tests.files.samples import spec
from tightrope import baselines
from tightrope.files import components, specs
from tightrope.files.specs import Spec


def test_a_spec_has_a_key_for_each_argument():
    assert set(Spec.model_fields) >= set(inspect.signature(tr.Bandit).parameters) - {"clock"}
    for kind in "Budget", "Average", "Quantile", "Share", "Parity":
        keys = set(getattr(specs, f"{kind}Spec").model_fields) - {"kind"}
        assert keys == set(inspect.signature(getattr(tr, kind)).parameters)


def test_a_spec_builds_the_bandit_that_it_describes():
    bandit = Spec.from_toml("""
        actions = [10, 20]
        minimize = "seconds"
        expire_after = "2h"
        model = { seconds = "Mean", usd = { kind = "linear" } }
        policy = "auto-optimistic3"
        constraints = [{ kind = "budget", outcome = "usd", total = 5, max_cost = { 10 = 1, 20 = 2 } }]
    """).build(horizon=7)
    assert (bandit.actions, bandit.outcomes, bandit.horizon) == ((10, 20), ("seconds", "usd"), 7)
    assert bandit.constraints[0].max_cost == {10: 1, 20: 2}
    assert bandit.settings["expire_after"] == timedelta(hours=2)
    assert {name: type(model) for name, model in bandit.settings["model"].items()} == {
        "seconds": tr.Mean,
        "usd": tr.Linear,
    }


def test_every_policy_and_model_can_be_named():
    everything = [getattr(module, name) for module in (tr, baselines) for name in dir(module)]
    for make, base in (components.policy, tr.Policy), (components.model, tr.Model):
        classes = {each for each in everything if inspect.isclass(each) and issubclass(each, base)} - {
            base,
            tr.Regressor,
        }
        assert {type(make(each.__name__)) for each in classes} == classes != set()


def test_settings_reach_the_class():
    assert components.policy({"kind": "optimistic3", "alpha": 3.5}).alpha == 3.5


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('model = "Budget"', "unknown model 'Budget'"),
        ('policy = "linear"', "unknown policy 'linear': .*'loe2d'"),
        ('model = "regressor"', "takes a Python object"),
        ('model = { kind = "linear", colour = 1 }', "unknown Linear setting 'colour'"),
        ("policy = { alpha = 2 }", 'kind = "NAME"'),
    ],
)
def test_a_wrong_model_or_policy_is_named(more, message):
    with pytest.raises(ValueError, match=message):
        spec(more).build()
