"""The mode of one unimodal segment of draws, by local quadratic regression of the log-density on normal scores.

Against the normal score of the rank, the log-density of a Gaussian, lognormal or uniform distribution is a parabola,
and that of a heavy tail or a hard edge is nearly one. The regression therefore has little bias at wide bandwidths, and
a fraction of the error of arviz's half-sample mode or of the maximum of a kernel density estimate.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from mcbayes.numerics.arrays import Array
from mcbayes.stats.marginals.antimodes import accumulate_multiplicities

# The tuning values are heuristic.
BIN_LEVELS = special.ndtr(np.linspace(-4.5, 4.5, 73))  # bins of 1/8 in the normal score
MIN_BIN_ESS = 5
MIN_BIN_COUNT = 4
BANDWIDTHS = (1.2, 0.8, 0.5, 0.3, 0.18)  # in normal scores
COMPLEXITY_PENALTY = 4.0  # in chi-squared per degree of freedom: twice that of Mallows's Cp
RIDGE_PENALTIES = (1e-9, 1e-3, 1e-3)  # on the constant, linear and quadratic terms
KNOT_COUNT = 201
PEAK_ERROR_COUNT = 4  # standard errors in the lower confidence bound that selects the peak


class ModeEstimate(NamedTuple):
    """A mode, and the log-density there in draws per unit."""

    location: float
    log_density: float


def estimate_mode(values: Array, ess: float) -> ModeEstimate:
    """Estimate the mode of ascending, non-constant `values` of shape (n,), whose effective sample size is `ess`."""
    scores, log_densities, weights = _bin_log_densities(values, ess)
    mean = np.average(log_densities, weights=weights)
    deviations = log_densities - mean

    def compute_penalized_misfit(bandwidth: float) -> float:
        smoother = _build_smoother(scores, weights, scores, bandwidth)
        return float(weights @ (deviations - smoother @ deviations) ** 2 + COMPLEXITY_PENALTY * np.trace(smoother))

    knots = np.linspace(scores[0], scores[-1], KNOT_COUNT)
    smoother = _build_smoother(scores, weights, knots, min(BANDWIDTHS, key=compute_penalized_misfit))
    fitted = mean + smoother @ deviations
    standard_errors = np.sqrt(smoother**2 @ (1 / weights))
    peak = int(np.argmax(fitted - PEAK_ERROR_COUNT * standard_errors))
    for direction in (-1, 1):
        while 0 <= peak + direction < KNOT_COUNT and fitted[peak + direction] > fitted[peak]:
            peak += direction
    index = round(special.ndtr(knots[peak]) * (values.size - 1))
    return ModeEstimate(float(values[index]), float(fitted[peak]))


def _bin_log_densities(values: Array, ess: float) -> tuple[Array, Array, Array]:
    """Return each bin's normal score, log-density and inverse variance."""
    last_rank = values.size - 1
    inflation = max(1.0, values.size / ess)
    step = max(1, min(round(MIN_BIN_ESS * inflation), last_rank // MIN_BIN_COUNT))
    edge_ranks = np.round(BIN_LEVELS * last_rank / step).astype(int) * step
    edges = np.unique(values[[0, *edge_ranks[edge_ranks <= last_rank - step], last_rank]])
    starts, stops = np.searchsorted(values, edges), np.searchsorted(values, edges, side="right")
    ranks = np.concatenate([[0], (starts + stops - 1)[1:-1] / 2, [last_rank]])
    counts = np.diff(ranks)
    tie_variances = accumulate_multiplicities(values)
    variances = np.maximum(counts * inflation, tie_variances[stops[1:]] - tie_variances[starts[:-1]])
    weights = np.maximum(counts**2 / variances, 1)
    log_densities = np.log(counts) - np.log(np.diff(edges)) - 0.5 / weights  # corrects the bias of the logarithm
    return special.ndtri((ranks[:-1] + counts / 2) / last_rank), log_densities, weights


def _build_smoother(scores: Array, weights: Array, knots: Array, bandwidth: float) -> Array:
    """Return the matrix, shape (knots, scores), that maps observations to their local quadratic fit at `knots`."""
    offsets = (scores - knots[:, None]) / bandwidth
    design = np.stack([np.ones_like(offsets), offsets, offsets**2], axis=-1)
    weighted = np.swapaxes(design * (weights * np.exp(-0.5 * offsets**2))[..., None], 1, 2)
    return np.linalg.solve(weighted @ design + np.diag(RIDGE_PENALTIES), weighted)[:, 0]
