"""Local optima, and the bookkeeping that merges repeated ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcbayes.inference.common.mode_search.optimization.problem import SearchBox
from mcbayes.numerics.arrays import Array

MAX_SAME_OPTIMUM_DISTANCE = 1.0  # squared, in standard deviations
MAX_SAME_OPTIMUM_GAP = 1.0  # in log-density
MIN_SCALED_EIGENVALUE = 1e-14  # rounding error
MIN_INERT_SPAN_FRACTION = 0.27  # a uniform distribution has 0.289
MIN_LOG_IMPROVEMENT = 1.0  # heuristic
NEGLIGIBLE_LOG_RATIO = 14.0  # generous, because a Laplace approximation is rough


@dataclass(frozen=True)
class LocalOptimum:
    """The end of a local optimization.

    Attributes:
        point: Shape (d,).
        log_density: The log-posterior there, up to a constant.
        log_likelihood: The log-likelihood there.
        widths: Conditional standard deviations of a Laplace approximation, limited by the prior's range, shape (d,).
        scaled_precision: Its inverse covariance in units of `widths`, which cannot overflow, shape (d, d).
        chi_squared: The sum of squared residuals; 0 for a plain function.
        correlation_score: The lag-1 autocorrelation of the residuals in standard errors; 0 for a plain function.
        has_converged: False if the optimization was abandoned or stalled.
        hit_count: The number of starts that ended here.
        is_singular: Whether the density rose without a top, so that `point` is only on the way there.
        refined_point: The location of the Laplace approximation that was fitted from here, if one was.
        scan_hit_count: The hits from starts that were derived from the best optimum, which are weak evidence for it.
    """

    point: Array
    log_density: float
    log_likelihood: float
    widths: Array
    scaled_precision: Array
    chi_squared: float
    correlation_score: float
    has_converged: bool
    hit_count: int = 1
    is_singular: bool = False
    refined_point: Array | None = None
    scan_hit_count: int = 0

    @property
    def log_mass(self) -> float:
        """The Laplace approximation of the log of the posterior mass."""
        log_determinant = np.linalg.slogdet(self.scaled_precision / (2 * np.pi))[1]
        return float(self.log_density + np.log(self.widths).sum() - log_determinant / 2)

    def compute_squared_distance(self, offsets: Array) -> Array:
        """Return the squared Mahalanobis lengths of `offsets`, shape (..., d), as shape (...)."""
        scaled_offsets = offsets / self.widths
        return np.vecdot(scaled_offsets @ self.scaled_precision, scaled_offsets)

    def find_inert_parameters(self, box: SearchBox) -> Array:
        """Return the mask of the continuous parameters that the data leave as wide as their priors, shape (d,)."""
        return (self.widths > MIN_INERT_SPAN_FRACTION * box.spans) & ~box.integer

    def find_vanishing_parameters(self, box: SearchBox) -> Array:
        """Return the mask of the nonnegative continuous parameters that are consistent with zero, shape (d,)."""
        return (box.lower >= 0) & (self.point < self.widths) & ~box.integer

    def compute_axes(self) -> Array:
        """Return a factor of the covariance, shape (d, d)."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.scaled_precision)
        return eigenvectors / np.sqrt(np.maximum(eigenvalues, MIN_SCALED_EIGENVALUE)) * self.widths[:, None]


def find_optimum_index(optima: Sequence[LocalOptimum], point: Array, log_density: float, box: SearchBox) -> int | None:
    """Return the index of the first optimum whose top contains `point`, or None."""
    for index, optimum in enumerate(optima):
        if abs(optimum.log_density - log_density) < MAX_SAME_OPTIMUM_GAP:
            offset = box.compute_offsets(point, optimum.point)
            offset = np.where(box.integer, np.rint(point) - np.rint(optimum.point), offset)
            if optimum.compute_squared_distance(offset) < MAX_SAME_OPTIMUM_DISTANCE:
                return index
    return None


def merge_optima(
    known: Sequence[LocalOptimum], new: Iterable[LocalOptimum], box: SearchBox
) -> tuple[LocalOptimum, ...]:
    """Return the distinct optima with summed hit counts, by decreasing log-density."""
    merged = list(known)
    for optimum in sorted(new, key=lambda optimum: -optimum.log_density):
        index = find_optimum_index(merged, optimum.point, optimum.log_density, box)
        if index is None:
            merged.append(optimum)
            continue
        better = max(merged[index], optimum, key=lambda each: (each.has_converged, each.log_density))
        merged[index] = replace(
            better,
            hit_count=merged[index].hit_count + optimum.hit_count,
            scan_hit_count=merged[index].scan_hit_count + optimum.scan_hit_count,
            refined_point=merged[index].refined_point,
        )
    return tuple(sorted(merged, key=lambda optimum: -optimum.log_density))


def select_significant_optima(optima: Sequence[LocalOptimum]) -> tuple[LocalOptimum, ...]:
    """Return the optima whose density or Laplace mass is not negligible beside that of the first, the highest."""
    min_log_density = optima[0].log_density - NEGLIGIBLE_LOG_RATIO
    min_log_mass = optima[0].log_mass - NEGLIGIBLE_LOG_RATIO
    return tuple(
        optimum
        for optimum in optima
        if optimum.log_density >= min_log_density or (optimum.has_converged and optimum.log_mass > min_log_mass)
    )


def find_heaviest_alias(optima: Sequence[LocalOptimum], max_deficit: float) -> int:
    """Return the index of the optimum with most mass among those within `max_deficit` of the highest log-density."""
    aliases = [optimum for optimum in optima if optimum.log_density >= optima[0].log_density - max_deficit]
    return int(np.argmax([optimum.log_mass for optimum in aliases]))


def find_unexplained_points(optima: Sequence[LocalOptimum], points: Array, log_density: Array, box: SearchBox) -> Array:
    """Rank points by how far their density exceeds the Laplace approximations of all significant optima.

    Args:
        optima: The known optima, by decreasing log-density.
        points: Shape (n, d).
        log_density: Shape (n,).
        box: The parameters' ranges.

    Returns:
        The indices of the points with a finite density, least explained first.
    """
    deficit_ratios = []
    for optimum in select_significant_optima(optima):
        offsets = box.compute_offsets(points, optimum.point)
        predicted_deficits = optimum.compute_squared_distance(offsets) / 2
        deficit_ratios.append((optimum.log_density - log_density + 1) / (predicted_deficits + 1))
    order = np.argsort(np.max(deficit_ratios, axis=0), kind="stable")
    return order[np.isfinite(log_density[order])]
