"""Detection of a posterior that cannot be normalized."""

import numpy as np

from mcbayes.exceptions import ImproperPosteriorError
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import ElementwiseTransform
from mcbayes.numerics.weights import clip_weights

# Unconstrained coordinates are logarithmic far from the prior's center.
DIVERGENCE_THRESHOLD = 150.0  # 1e65 times the prior's typical value
MAX_UNCONSTRAINED_RANGE = 40  # 17 decades
# The rest are heuristic.
MAX_PLAUSIBLE_LOG_LIKELIHOOD = 1e15  # a larger value suggests a wrong sign
MIN_WEIGHT_ESS = 20
MIN_RELATIVE_WEIGHT = 0.3  # of the mean weight, for a point to count as a posterior draw
RAY_DISTANCES = (1e2, 1e4, 1e6, 1e9, 1e12, 1e20, 1e40)  # in standard deviations
MIN_LOG_MASS_DECREASE = 1.5  # per decade, relative to the mode
MIN_DIRECTION_COMPONENT = 0.05  # in standard deviations, for a parameter to be named


def _raise_if_improper(density: PosteriorDensity, is_diverging: Array) -> None:
    """Raise if a parameter in the mask `is_diverging` has an improper prior, or the likelihood is unbounded."""
    has_wrong_sign = density.history.best.log_likelihood[0] > MAX_PLAUSIBLE_LOG_LIKELIHOOD
    indices = np.flatnonzero(is_diverging & (has_wrong_sign | density.space.improper))
    if not len(indices):
        return
    names = ", ".join(repr(density.space.names[index]) for index in indices)
    remedy = (
        "If log_likelihood returns chi-squared or minus the log-likelihood, return -chi2 / 2 or change its sign."
        if has_wrong_sign
        else f"Give {names} finite bounds or a proper prior."
    )
    raise ImproperPosteriorError(f"The posterior is improper: its mass keeps growing as {names} diverges. {remedy}")


def check_divergence(density: PosteriorDensity, unconstrained_point: Array) -> None:
    """Raise `ImproperPosteriorError` if an optimizer that ended at `unconstrained_point`, shape (d,), diverged."""
    _raise_if_improper(density, np.abs(unconstrained_point) > DIVERGENCE_THRESHOLD)


@np.errstate(all="ignore")
def check_sample_range(
    density: PosteriorDensity, transform: ElementwiseTransform, points: Array, log_weights: Array
) -> None:
    """Raise `ImproperPosteriorError` if an importance sample diverges or spans too many decades.

    Args:
        density: The posterior.
        transform: The unconstraining transform.
        points: Shape (n, d).
        log_weights: Importance weights, shape (n,).
    """
    if not len(points):
        return
    is_draw = clip_weights(log_weights, MIN_WEIGHT_ESS) > MIN_RELATIVE_WEIGHT / len(points)
    unconstrained, _ = transform.transform_coordinates(points[is_draw])
    is_too_wide = ~(np.ptp(unconstrained, axis=0) < MAX_UNCONSTRAINED_RANGE)
    _raise_if_improper(density, is_too_wide | (np.abs(unconstrained).max(axis=0) > DIVERGENCE_THRESHOLD))


def check_flat_directions(density: PosteriorDensity, location: Array, log_density: float, axes: Array) -> None:
    """Raise `ImproperPosteriorError` if the mass per decade does not decrease along a ray from a mode.

    Args:
        density: The posterior.
        location: The mode, shape (d,).
        log_density: Its log-density.
        axes: A factor of its covariance, shape (d, d). Rays follow its columns and the coordinate axes.
    """
    if not density.space.improper.any():
        return
    widths = np.linalg.norm(axes, axis=1)
    directions = np.vstack([np.diag(widths), axes.T])
    directions = np.vstack([directions, -directions])
    for distance in RAY_DISTANCES:
        log_masses = density.compute_log_density(location + distance * directions) + np.log(distance)
        directions = directions[log_masses > log_density - MIN_LOG_MASS_DECREASE]
    _raise_if_improper(density, np.any(np.abs(directions) > MIN_DIRECTION_COMPONENT * widths, axis=0))
