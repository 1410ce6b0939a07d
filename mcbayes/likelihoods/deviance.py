"""Deviance residuals (McCullagh & Nelder 1989, section 2.4.3)."""

import numpy as np

from mcbayes.numerics.arrays import Array


def compute_poisson_deviance(counts: Array, mean: Array) -> Array:
    """Return 2 (mean - counts - counts log(mean / counts)), in a form that is accurate near mean = counts."""
    relative_difference = (mean - counts) / counts
    log_ratio = np.where(np.abs(relative_difference) < 0.5, np.log1p(relative_difference), np.log(mean / counts))
    return 2 * np.where(counts == 0, mean, counts * (relative_difference - log_ratio))


def compute_signed_root(deviance: Array, difference: Array) -> Array:
    """Return the square root of `deviance`, with the sign of `difference`, which is observed minus expected."""
    return np.copysign(np.sqrt(np.maximum(deviance, 0)), difference)
