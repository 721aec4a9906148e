"""Kernel regression, the default model."""

from tightrope.bandit.models.bayes.model import Bayes


class Kernel(Bayes):
    """`Linear` with kernel features and correcting trees added, which count only as far as the data bear them out.

    An outcome that is always 0 or one other value is modelled through its log-odds.
    """

    curved = True
    link = "either"
