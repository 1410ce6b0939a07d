"""Substitutes for vague priors such as Gamma(0.001, 0.001), whose degenerate draws cannot initialize a search."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from mcbayes.distributions.diffuse_prior import DiffusePrior
from mcbayes.distributions.histogram import Histogram
from mcbayes.distributions.scipy_adapter import get_normal_inverse_gamma_arguments
from mcbayes.model.factors import DIRICHLET_TYPE, NORMAL_INVERSE_GAMMA_TYPE, IndependentFactor, PriorFactor
from mcbayes.model.joint_factor import JointFactor
from mcbayes.numerics.arrays import Array

QUANTILE_LEVELS = np.array([0.05, 0.4, 0.6, 0.95])  # heuristic: an outer and an inner range
MAX_QUANTILE_RATIO = 1e12  # heuristic: reached by a gamma prior of shape 0.1, or a lognormal of width 8
MIN_SHAPE = 0.1  # the same limit for the shape parameters of joint priors


@dataclass(frozen=True, eq=False)
class SubstitutedFactor:
    """A `PriorFactor` that is `factor` with other distributions for some columns, by index within the factor."""

    factor: IndependentFactor
    substitutes: dict[int, DiffusePrior | Histogram]

    @property
    def columns(self) -> list[int]:
        return self.factor.columns

    def compute_log_density(self, table: Array) -> Array:
        values = table[:, self.columns]
        log_densities = np.array(self.factor.distribution.logpdf(values))
        for index, substitute in self.substitutes.items():
            log_densities[:, index] = substitute.logpdf(values[:, index])
        return log_densities.sum(axis=1)

    def draw_columns(self, rng: np.random.Generator, table: Array) -> Array:
        draws = np.array(self.factor.draw_columns(rng, table))
        for index, substitute in self.substitutes.items():
            draws[:, index] = substitute.rvs(len(table), rng)
        return draws


@np.errstate(all="ignore")
def substitute_vague_factor(factor: PriorFactor) -> PriorFactor:
    """Return a factor with the same support and draws of moderate size, which is `factor` itself unless it is vague."""
    if isinstance(factor, JointFactor):
        return _substitute_joint(factor)
    if not isinstance(factor, IndependentFactor) or factor.distribution.integer or factor.distribution.circular:
        return factor
    distribution = factor.distribution
    column_count = len(factor.columns)
    ends = np.array([np.broadcast_to(end, column_count) for end in distribution.support()], float)
    quantiles = np.broadcast_to(distribution.ppf(QUANTILE_LEVELS[:, None]), (len(QUANTILE_LEVELS), column_count))
    scales = np.broadcast_to(getattr(distribution, "arguments", {}).get("scale", 1.0), column_count).tolist()
    substitutes: dict[int, DiffusePrior | Histogram] = {}
    for index, (low, high) in enumerate(ends.T.tolist()):
        lowest, lower, upper, highest = quantiles[:, index]
        if np.isfinite([low, high]).all():
            is_concentrated_at_end = min(lowest - low, high - highest) * MAX_QUANTILE_RATIO < high - low
            if is_concentrated_at_end and np.any(distribution.logpdf(ends)[:, index] == np.inf):
                substitutes[index] = Histogram.from_bounds(low, high)
        elif np.isinf([low, high]).all():
            if not highest - lowest < MAX_QUANTILE_RATIO * (upper - lower):
                median = np.broadcast_to(distribution.median(), column_count)[index]
                substitutes[index] = DiffusePrior(float(median), scales[index])
        else:
            edge, side = (low, 1) if np.isfinite(low) else (high, -1)
            nearest, farthest = np.sort(side * (np.array([lowest, highest]) - edge))
            if not farthest < MAX_QUANTILE_RATIO * nearest:
                substitutes[index] = DiffusePrior(edge, scales[index], side)
    return SubstitutedFactor(factor, substitutes) if substitutes else factor


def _substitute_joint(factor: JointFactor) -> JointFactor:
    if factor.needs_normalization:
        return factor
    if isinstance(factor.prior, DIRICHLET_TYPE) and factor.prior.alpha.min() < MIN_SHAPE:
        return JointFactor(factor.columns, stats.dirichlet(np.maximum(factor.prior.alpha, 1)))
    if isinstance(factor.prior, NORMAL_INVERSE_GAMMA_TYPE):
        mean, precision_ratio, shape, scale = get_normal_inverse_gamma_arguments(factor.prior)
        if shape < MIN_SHAPE:
            return JointFactor(factor.columns, stats.normal_inverse_gamma(mean, precision_ratio, 1, scale / shape))
    return factor
