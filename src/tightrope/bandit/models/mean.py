"""Each action's average."""

from tightrope.bandit.models.bayes.model import Bayes


class Mean(Bayes):
    """The mean of each action's outcomes, whatever the context. Its width is the standard error."""

    contextual = False
