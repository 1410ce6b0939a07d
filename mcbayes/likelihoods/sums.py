"""Former location of `Sum`."""

from mcbayes.likelihoods.base import Sum

__all__ = ["Sum"]
