"""Linear regression."""

from tightrope.bandit.models.bayes.model import Bayes


class Linear(Bayes):
    """Bayesian linear regression on standardised numbers, the ranks of skewed ones, and one-hot labels."""
