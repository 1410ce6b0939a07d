"""The components of a fitted prior: boxes that partition the draws at wide gaps, each with its own density."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from mcbayes.distributions.fitted_density import FittedDensity, fit_density
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import dequantize_points, quantize_points
from mcbayes.numerics.weights import normalize_log_weights
from mcbayes.results.prior_correction import fit_correction

# The tuning values are heuristic.
MAX_COMPONENT_COUNT = 32
MAX_REGRESSION_DRAWS = 8000
MIN_DRAWS_PER_DIMENSION = 10  # in a box, with two dimensions added
SPARSE_SIDE_WEIGHT = 0.1  # of the span on a gap's sparser side, in its score
MIN_GAP_SCORE = 0.7  # about where a gap is as wide as the span of the nearest draws on its denser side
MAX_RARE_COUNT = 2  # integer values drawn at most this often bound the mass of the unobserved ones
UNOBSERVED_MASS_DRAW_COUNT = 4096


@dataclass(frozen=True, eq=False)
class PriorComponent:
    """An estimate of the unnormalized log-posterior in one box.

    Attributes:
        box: Shape (d, 2). For an integer it ends halfway between two values.
        weight: The fraction of the draws in the box.
        density: The density of those draws, with integers dequantized.
        log_scale: A constant added to the log-density.
        correction: A smooth term added to it.
        integer_offsets: For each integer column, its k observed values and k + 1 terms to add. The last term is for
            all unobserved values.
    """

    box: Array
    weight: float
    density: FittedDensity
    log_scale: float = 0.0
    correction: Callable[[Array], Array] | None = None
    integer_offsets: dict[int, tuple[Array, Array]] = field(default_factory=dict)

    def compute_log_density(self, points: Array) -> Array:
        """Return the corrected log-density, shape (n,), at points of shape (n, d)."""
        log_densities = self.density.compute_log_density(points) + self.log_scale
        if self.correction is not None:
            log_densities += self.correction(points)
        for column, (observed, offsets) in self.integer_offsets.items():
            indices = np.searchsorted(observed[:-1], points[:, column])
            log_densities += np.where(observed[indices] == points[:, column], offsets[indices], offsets[-1])
        return log_densities


def is_within_box(box: Array, points: Array) -> Array:
    """Return whether each of `points`, shape (n, d), lies in the closed `box` of shape (d, 2)."""
    return np.all((points >= box[:, 0]) & (points <= box[:, 1]), axis=1)


def split_at_gaps(box: Array, points: Array, integer: Array) -> list[Array]:
    """Partition `box` between separate modes of `points`, and between frequent values of the `integer` columns."""
    boxes: list[Array] = []
    pending = [box]
    while pending:
        box = pending.pop(0)
        is_at_limit = len(pending) + len(boxes) + 1 >= MAX_COMPONENT_COUNT
        gap = None if is_at_limit else _find_widest_gap(points[is_within_box(box, points)])
        if gap is None:
            boxes.append(box)
            continue
        column, midpoint = gap
        lower_box, upper_box = box.copy(), box.copy()
        lower_box[column, 1] = upper_box[column, 0] = np.floor(midpoint) + 0.5 if integer[column] else midpoint
        pending += [lower_box, upper_box]
    return boxes


def fit_component(
    box: Array, points: Array, periodic: Array, integer: Array, ess: float, rng: np.random.Generator
) -> PriorComponent:
    """Fit a density to the draws in `box`.

    Args:
        box: Shape (d, 2).
        points: All draws, shape (n, d).
        periodic: Boolean mask, shape (d,).
        integer: Boolean mask, shape (d,).
        ess: The effective sample size of all draws.
        rng: Source of randomness.
    """
    box_points = points[is_within_box(box, points)]
    weight = len(box_points) / len(points)
    dequantized = dequantize_points(box_points, integer, rng)
    density = fit_density(dequantized, np.ones(len(box_points)), box, periodic, rng, max(weight * ess, 2 * len(box)))
    return PriorComponent(box, weight, density, float(np.log(weight)))


def correct_component(
    component: PriorComponent, points: Array, log_densities: Array, integer: Array, rng: np.random.Generator
) -> PriorComponent:
    """Return `component` with corrections fitted to the known `log_densities`, shape (n,), at `points`."""
    residuals = log_densities - component.compute_log_density(points)
    is_usable = is_within_box(component.box, points) & np.isfinite(residuals)
    points, log_densities, residuals = points[is_usable], log_densities[is_usable], residuals[is_usable]
    median_residual = float(np.median(residuals))
    indices = rng.permutation(np.unique(points, axis=0, return_index=True)[1])[:MAX_REGRESSION_DRAWS]
    correction = fit_correction(component.density, points[indices], residuals[indices] - median_residual, rng)
    component = replace(component, log_scale=component.log_scale + median_residual, correction=correction)
    for column in np.flatnonzero(integer).tolist():
        observed, value_indices, counts = np.unique(points[:, column], return_inverse=True, return_counts=True)
        offsets = np.bincount(value_indices, log_densities - component.compute_log_density(points)) / counts
        # Unobserved values get at most the total mass of the rare ones (Good 1953).
        unobserved_count = _estimate_unobserved_mass(component, integer, column, observed, rng) * len(points)
        excess_ratio = unobserved_count / (1 + counts[counts <= MAX_RARE_COUNT].sum())
        offsets = np.append(offsets, -np.log(max(excess_ratio, 1)))
        component = replace(component, integer_offsets=component.integer_offsets | {column: (observed, offsets)})
    return component


def _find_widest_gap(points: Array) -> tuple[int, float] | None:
    """Return the column and midpoint of the widest gap relative to the spacing beside it, or None if none is wide."""
    side_count = MIN_DRAWS_PER_DIMENSION * (points.shape[1] + 2)
    if len(points) <= 2 * side_count:
        return None
    columns = np.sort(points, axis=0)
    ranks = np.arange(side_count - 1, len(points) - side_count)
    gaps = columns[ranks + 1] - columns[ranks]
    spans = columns[ranks] - columns[ranks - side_count + 1], columns[ranks + side_count] - columns[ranks + 1]
    scores = gaps / (np.minimum(*spans) + SPARSE_SIDE_WEIGHT * np.maximum(*spans) + 0.5 * gaps + (gaps == 0))
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    if scores[row, column] < MIN_GAP_SCORE:
        return None
    return int(column), columns[ranks[row], column] + gaps[row, column] / 2


def _estimate_unobserved_mass(
    component: PriorComponent, integer: Array, column: int, observed: Array, rng: np.random.Generator
) -> float:
    """Return the component's probability that `column` is none of `observed`, by importance sampling."""
    proposals = component.density.draw_points(rng, UNOBSERVED_MASS_DRAW_COUNT)
    log_proposal = component.density.compute_log_density(proposals)
    is_valid = np.isfinite(log_proposal)
    points = quantize_points(proposals[is_valid], integer)
    weights = normalize_log_weights(component.compute_log_density(points) - log_proposal[is_valid])
    return float(weights @ ~np.isin(points[:, column], observed))
