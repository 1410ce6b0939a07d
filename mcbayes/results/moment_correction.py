"""An exponential tilt that gives a fitted density the marginal skewness and kurtosis of its draws.

A mixture omits any asymmetry that is too small to justify another component. That changes the density by 10% at two
standard deviations, which is where a second data set may put the posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_log_sum_exp
from mcbayes.results.fitted_prior import FittedPrior
from mcbayes.results.prior_candidates import NORMALIZATION_DRAW_COUNT

# The tuning values are heuristic.
MOMENT_COUNT = 4
MAX_SCORE = 3.5  # standard deviations; the tilt is constant beyond, where there are too few draws
MAX_FEATURE_VALUES = 2**22  # 32 MB
MIN_RELATIVE_VARIANCE = 1e-8  # of a combination of features; a smaller one is constant, as for a binary column
RIDGE_PENALTY = 0.01  # bounds the coefficients where the draws and the density barely overlap


@dataclass(frozen=True, eq=False)
class _MomentFeatures:
    center: Array
    scale: Array

    def __call__(self, points: Array) -> Array:
        """Return the powers of each standardized column of `points` (n, k), shape (n, MOMENT_COUNT * k)."""
        scores = np.clip((points - self.center) / self.scale, -MAX_SCORE, MAX_SCORE)
        return np.hstack(np.cumprod([scores] * MOMENT_COUNT, axis=0))


@dataclass(frozen=True, eq=False)
class _TiltedCorrection:
    base: Callable[[Array], Array] | None
    features: _MomentFeatures
    coefficients: Array

    def __call__(self, points: Array) -> Array:
        tilt = self.features(points) @ self.coefficients
        return tilt if self.base is None else tilt + self.base(points)


def match_moments(fit: FittedPrior, draws: Array, rng: np.random.Generator) -> FittedPrior:
    """Return `fit`, unnormalized, times the tilt that maximizes the likelihood of `draws`, shape (n, k)."""
    scale = draws.std(axis=0)
    features = _MomentFeatures(draws.mean(axis=0), np.where(scale > 0, scale, 1))
    observed = features(draws)
    proposal_count = min(NORMALIZATION_DRAW_COUNT, MAX_FEATURE_VALUES // observed.shape[1])
    proposals, log_weights = fit.draw_proposals(rng, proposal_count)
    variances, axes = np.linalg.eigh(np.cov(observed.T))
    is_variable = variances > MIN_RELATIVE_VARIANCE * variances.max()
    whitening = axes[:, is_variable] / np.sqrt(variances[is_variable])
    deviations = (features(proposals) - observed.mean(axis=0)) @ whitening

    def compute_loss_and_gradient(coefficients: Array) -> tuple[float, Array]:
        tilted = log_weights + deviations @ coefficients
        log_total = compute_log_sum_exp(tilted)
        loss = log_total + RIDGE_PENALTY * coefficients @ coefficients / 2
        return float(loss), np.exp(tilted - log_total) @ deviations + RIDGE_PENALTY * coefficients

    if not is_variable.any():
        return fit
    solution = optimize.minimize(compute_loss_and_gradient, np.zeros(is_variable.sum()), jac=True, method="L-BFGS-B")
    coefficients = whitening @ solution.x
    components = tuple(
        replace(part, correction=_TiltedCorrection(part.correction, features, coefficients)) for part in fit.components
    )
    return replace(fit, components=components)
