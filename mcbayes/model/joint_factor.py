"""The factor of a declared prior for a multivariate distribution."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from mcbayes.distributions.normalization import LogMass, estimate_joint_log_mass
from mcbayes.distributions.scipy_adapter import get_normal_inverse_gamma_arguments, is_defined_in
from mcbayes.model.factors import DIRICHLET_TYPE, MAX_MAGNITUDE, NORMAL_INVERSE_GAMMA_TYPE
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic

# Heuristics for rejection sampling, which succeeds down to an acceptance rate of about 1 in 2,000.
MAX_REJECTION_ROUND_COUNT = 200
MIN_REJECTION_BATCH_SIZE = 1000
REJECTION_OVERSAMPLING = 10


@np.errstate(divide="ignore", over="ignore")  # a vague inverse gamma overflows
def draw_joint_prior(prior: Any, count: int, rng: np.random.Generator) -> Array:
    """Return the result of `prior.rvs` with shape (count, dimension)."""
    draws = prior.rvs(size=count, random_state=rng)
    return np.column_stack(draws) if isinstance(prior, NORMAL_INVERSE_GAMMA_TYPE) else np.reshape(draws, (count, -1))


def get_joint_bounds(prior: Any, dimension: int) -> Array:
    """Return the bounds of a multivariate prior, shape (dimension, 2): its `bounds`, or those of its family."""
    if isinstance(prior, NORMAL_INVERSE_GAMMA_TYPE):
        return np.array([[-np.inf, np.inf], [0, np.inf]])
    bounds = getattr(prior, "bounds", None)
    if bounds is None:
        bounds = (0, 1) if isinstance(prior, DIRICHLET_TYPE) else (-np.inf, np.inf)
    return np.broadcast_to(np.asarray(bounds, float), (dimension, 2))


class JointFactor:
    """A `PriorFactor` with a multivariate `prior`. A Dirichlet's last column is omitted: the others determine it."""

    def __init__(self, columns: Sequence[int], prior: Any) -> None:
        self.columns = list(columns)
        self.prior = prior
        is_untruncated_scipy = is_defined_in(prior, "scipy") and getattr(prior, "bounds", None) is None
        self.needs_normalization = not (is_untruncated_scipy or is_defined_in(prior, "mcbayes"))

    @cached_property
    def log_mass(self) -> LogMass:
        """The log of the density's integral over the bounds; exactly 0 unless it differs significantly from that."""
        if not self.needs_normalization:
            return LogMass()
        bounds = get_joint_bounds(self.prior, len(self.columns))
        estimate = estimate_joint_log_mass(
            self._evaluate_log_density, self._draw_in_bounds, bounds, self._get_mask("integer")
        )
        return estimate if estimate.is_significant else LogMass()

    def compute_log_density(self, table: Array) -> Array:
        return self._evaluate_log_density(table[:, self.columns])

    def draw_columns(self, rng: np.random.Generator, table: Array) -> Array:
        if self.needs_normalization:
            return self._draw_in_bounds(rng, len(table))
        draws = draw_joint_prior(self.prior, len(table), rng)[:, : len(self.columns)]
        if isinstance(self.prior, DIRICHLET_TYPE):  # keep every component above 0, where a small alpha has a pole
            margin = 2 * draws.shape[1] * np.finfo(float).eps
            draws = np.maximum(draws, 1 / MAX_MAGNITUDE)
            return draws * np.where(draws.sum(axis=1, keepdims=True) > 1 - margin, 1 - margin, 1)
        if isinstance(self.prior, NORMAL_INVERSE_GAMMA_TYPE):
            means, variances = draws.T
            is_overflowed = ~(variances < MAX_MAGNITUDE)
            mean, precision_ratio = get_normal_inverse_gamma_arguments(self.prior)[:2]
            means[is_overflowed] = rng.normal(mean, np.sqrt(MAX_MAGNITUDE / precision_ratio), is_overflowed.sum())
            variances[is_overflowed] = MAX_MAGNITUDE
        return draws

    def _get_mask(self, attribute: str) -> Array:
        return np.broadcast_to(getattr(self.prior, attribute, False), len(self.columns)).astype(bool)

    def _evaluate_log_density(self, values: Array) -> Array:
        if isinstance(self.prior, DIRICHLET_TYPE):  # scipy raises outside the simplex
            alpha = self.prior.alpha
            components = np.column_stack([values, 1 - values.sum(axis=1)])
            log_densities = special.xlogy(alpha - 1, components).sum(axis=1) - special.gammaln(alpha).sum()
            return np.where((components >= 0).all(axis=1), log_densities + special.gammaln(alpha.sum()), -np.inf)
        arguments = values.T if isinstance(self.prior, NORMAL_INVERSE_GAMMA_TYPE) else [values]
        return np.reshape(self.prior.logpdf(*arguments), len(values))

    def _draw_in_bounds(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` draws, rejecting those that the prior's own bounds or density exclude."""
        dimension = len(self.columns)
        bounds = get_joint_bounds(self.prior, dimension)
        is_periodic = self._get_mask("periodic")
        accepted = np.empty((0, dimension))
        batch_size = max(count, 2)
        for _ in range(MAX_REJECTION_ROUND_COUNT):
            draws = np.array(draw_joint_prior(self.prior, batch_size, rng)[:, :dimension], float)
            draws[:, is_periodic] = wrap_periodic(draws[:, is_periodic], *bounds[is_periodic].T)
            draws = draws[((draws >= bounds[:, 0]) & (draws <= bounds[:, 1])).all(axis=1)]
            if len(draws):
                accepted = np.vstack([accepted, draws[self._evaluate_log_density(draws) > -np.inf]])
            if len(accepted) >= count:
                return accepted[:count]
            batch_size = max(REJECTION_OVERSAMPLING * count, MIN_REJECTION_BATCH_SIZE)
        raise ValueError(
            f"A joint prior cannot be normalized: only {len(accepted)} of its draws lay within its bounds, "
            f"{bounds.tolist()}, where logpdf is finite. Make its rvs draw within them."
        )
