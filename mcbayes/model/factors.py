"""The interface of a declared prior's factors, and the factor for independent scalar priors."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy import stats

from mcbayes.distributions.base import UnivariateDistribution
from mcbayes.distributions.scipy_adapter import FrozenAdapter
from mcbayes.numerics.arrays import Array

DIRICHLET_TYPE = type(stats.dirichlet([1, 1]))
NORMAL_INVERSE_GAMMA_TYPE = type(stats.normal_inverse_gamma())

MAX_MAGNITUDE = 1e250  # draws are clipped to it and its inverse, which leaves room to divide by a scale
MIN_MARGIN_SPACINGS = 4  # heuristic: a clipped draw is this many floats inside the support, to survive rescaling


class PriorFactor(Protocol):
    """The prior of some columns of a parameter table."""

    @property
    def columns(self) -> list[int]: ...

    def compute_log_density(self, table: Array) -> Array:
        """Return the log-density at each row, shape (n,)."""

    def draw_columns(self, rng: np.random.Generator, table: Array) -> Array:
        """Return one draw for each row, given that row's other columns, shape (n, len(columns))."""


class IndependentFactor:
    """A `PriorFactor` of independent columns, which one broadcasting `distribution` evaluates together."""

    def __init__(self, columns: Sequence[int], distribution: UnivariateDistribution) -> None:
        self.columns = list(columns)
        self.distribution = distribution

    def compute_log_density(self, table: Array) -> Array:
        return self.distribution.logpdf(table[:, self.columns]).sum(axis=1)

    def draw_columns(self, rng: np.random.Generator, table: Array) -> Array:
        draws = self.distribution.rvs((len(table), len(self.columns)), rng)
        if self.distribution.integer:
            return draws
        # A draw that underflows onto a pole or overflows has no finite density, but its mass belongs to the prior.
        low, high = (np.asarray(end, float) for end in self.distribution.support())
        margin = np.minimum(1 / MAX_MAGNITUDE, np.finfo(float).eps * (high - low))
        low_margin, high_margin = (np.maximum(margin, MIN_MARGIN_SPACINGS * np.spacing(abs(x))) for x in (low, high))
        inner_low = np.where(np.isinf(low), -MAX_MAGNITUDE, low + low_margin)
        inner_high = np.where(np.isinf(high), MAX_MAGNITUDE, high - high_margin)
        is_degenerate = ~np.isfinite(self.distribution.logpdf(draws))
        return np.where(is_degenerate, np.clip(draws, inner_low, inner_high), draws)


def merge_factors(factors: Sequence[IndependentFactor]) -> list[IndependentFactor]:
    """Return one factor per scipy family or shared object: a scipy call costs the same for 1 value as for 100."""
    groups: dict[int, list[IndependentFactor]] = {}
    for factor in factors:
        distribution = factor.distribution
        has_array_arguments = np.ndim(distribution.support()[0]) > 0
        source = factor if has_array_arguments else getattr(distribution, "source", distribution)
        groups.setdefault(id(getattr(distribution, "family", None) or source), []).append(factor)
    return [_merge_group(group) for group in groups.values()]


def _merge_group(group: list[IndependentFactor]) -> IndependentFactor:
    distribution = group[0].distribution
    if len(group) > 1 and isinstance(distribution, FrozenAdapter) and distribution.family is not None:
        arguments = {
            name: np.concatenate([np.broadcast_to(f.distribution.arguments[name], len(f.columns)) for f in group])
            for name in distribution.arguments
        }
        distribution = FrozenAdapter(distribution.family(**arguments))
    return IndependentFactor([column for factor in group for column in factor.columns], distribution)
