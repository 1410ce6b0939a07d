"""The off-diagonal panels of a corner plot: contours of a kernel density estimate, drawn by the corner package."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import corner
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from numpy.polynomial import Chebyshev
from scipy import fft, ndimage

from mcbayes.numerics.arrays import Array
from mcbayes.plots.axis import CornerAxis
from mcbayes.results.joint_region import compute_within_mode_covariance, label_modes
from mcbayes.stats.marginals.antimodes import BATCH_COUNT, generate_golden_sequence, thin_draws

# All values are heuristics.
MIN_CONTOUR_DRAW_COUNT = 100  # fewer draws are shown as points
MAX_LEVEL_DRAW_COUNT = 20_000  # draws that determine the contour levels
MAX_SHAPE_DRAW_COUNT = 2000  # draws that determine the kernel's shape and the ridge
DEQUANTIZATION_STRIDE = 1000  # with a square root, makes the low-discrepancy sequences of two columns unrelated
BANDWIDTHS = (0.55, 0.4, 0.28, 0.2, 0.13, 0.07)  # in standard deviations of a mode
CROSS_VALIDATION_TOLERANCE = 0.02  # log-likelihood per draw that is traded for a smoother contour
MIN_KERNEL_VARIANCE = 0.3  # in squared cells
BACKGROUND_FRACTION = 0.01  # of the mean count per cell; bounds the cross-validation loss of an isolated draw
FFT_NOISE_LEVEL = 1e-9  # relative
LEVEL_TOLERANCE = 1e-12  # rounding error of a cumulative sum
MIN_RESOLVED_RIDGE_SD = 2  # in cells; a narrower ridge gets a grid that follows it
MAX_RIDGE_SD_RATIO = 0.5  # the residual's standard deviation over the coordinate's, for the draws to form a ridge
RIDGE_DEGREE = 7  # of the polynomial that follows a ridge
RIDGE_GRID_EXTENT = 2  # the grid's half-width, relative to the largest residual
MIN_RIDGE_GRID_WIDTH = 1e-6  # as a fraction of the axis; for quantities that are functions of each other
MAX_FILL_ALPHA = 0.55
CONTOUR_LINE_WIDTH = 0.8

type Mapping2D = Callable[[Array], Array]  # between arrays of shape (2, n)


@dataclass(frozen=True)
class ScaledDraws:
    """One quantity's draws as fractions of its axis, a subset for the costlier steps, and that subset's modes."""

    axis: CornerAxis
    fractions: Array
    subset: Array
    mode_labels: Array

    @classmethod
    def from_draws(cls, axis: CornerAxis, draws: Array, column_index: int) -> Self:
        """Scale `draws`, shape (n,). Integers are dequantized, differently for each `column_index`."""
        if axis.variable.integer:
            stride = (2 * column_index + 1) ** 0.5 * DEQUANTIZATION_STRIDE
            draws = draws + (generate_golden_sequence(draws.size) * stride % 1 - 0.5)
        fractions = axis.to_fractions(axis.to_positions(draws))
        subset = thin_draws(fractions, MAX_SHAPE_DRAW_COUNT)
        return cls(axis, fractions, subset, label_modes(subset))


def draw_contours(
    panel: Axes, x: ScaledDraws, y: ScaledDraws, probabilities: Sequence[float], cell_count: int, **line_style: Any
) -> None:
    """Draw filled contours that enclose given fractions of the draws.

    Args:
        panel: The target.
        x: The horizontal quantity.
        y: The vertical quantity.
        probabilities: The enclosed fractions, in decreasing order.
        cell_count: The grid size along each axis.
        **line_style: `color` and `linestyle`.
    """
    color = line_style["color"]
    if len(x.subset) < MIN_CONTOUR_DRAW_COUNT or not np.ptp(x.subset) or not np.ptp(y.subset):
        panel.plot(x.axis.from_fractions(x.subset), y.axis.from_fractions(y.subset), ".", color=color, markersize=2)
        return
    subset, mode_labels = np.array([x.subset, y.subset]), [x.mode_labels, y.mode_labels]
    to_grid, from_grid = _fit_grid_mappings(subset, mode_labels, cell_count)
    points = to_grid(np.array([x.fractions, y.fractions]))
    covariance = compute_within_mode_covariance(to_grid(subset).T.clip(-1, 2), mode_labels)
    density = _estimate_density(points, covariance, cell_count)
    heights = _compute_contour_heights(density, points, probabilities)
    if not heights:
        return

    # corner takes fractions of the gridded density, and contours at a cell's value: so give one cell each height.
    for height in reversed(heights):
        density.flat[np.argmax(np.where(density < height, density, -1))] = height
    levels = [density[density >= height].sum() / density.sum() + LEVEL_TOLERANCE for height in heights]
    alphas = np.linspace(0, MAX_FILL_ALPHA, len(probabilities) + 1)[-len(heights) :]
    centers = (np.arange(cell_count) + 0.5) / cell_count
    first_new_index = len(panel.collections)
    corner.hist2d(
        *np.meshgrid(centers, centers, indexing="ij"),
        weights=density.ravel(),
        bins=cell_count,
        range=[(0, 1), (0, 1)],
        levels=levels,
        ax=panel,
        color=color,
        quiet=True,
        plot_datapoints=False,
        plot_density=False,
        no_fill_contours=True,
        fill_contours=True,
        contourf_kwargs={"colors": [to_rgba(color, alpha) for alpha in (0, *alphas)]},
        contour_kwargs={"linewidths": CONTOUR_LINE_WIDTH, "linestyles": line_style["linestyle"]},
    )

    def convert_to_data(path: Path) -> Path:
        x_fractions, y_fractions = from_grid(np.asarray(path.vertices).T)
        vertices = np.column_stack([x.axis.from_fractions(x_fractions), y.axis.from_fractions(y_fractions)])
        return Path(vertices, path.codes)

    for contour_set in panel.collections[first_new_index:]:
        contour_set.set_paths([convert_to_data(path) for path in contour_set.get_paths()])


def _fit_grid_mappings(points: Array, mode_labels: list[Array], cell_count: int) -> tuple[Mapping2D, Mapping2D]:
    """Return the mappings from axis fractions to the unit square of the density grid, and back.

    They are the identity unless `points`, shape (2, n), lie on a ridge that the grid would not resolve. One coordinate
    is then replaced by its residual from the ridge. That has a constant Jacobian, and so preserves the contours.
    """
    points = points[:, _is_in_unit_square(points)]
    if points.shape[1] < MIN_CONTOUR_DRAW_COUNT:
        return np.asarray, np.asarray
    fits = []
    for along, across in ((0, 1), (1, 0)):
        degree = 1 if mode_labels[along].any() else RIDGE_DEGREE  # a polynomial would oscillate between modes
        # With full=True a rank deficiency is returned, instead of warned about.
        curve, _ = Chebyshev.fit(points[along], points[across], degree, domain=(0, 1), full=True)
        residuals = points[across] - curve(points[along])
        fits.append((residuals.std(), np.abs(residuals).max(), curve, along, across))
    residual_sd, max_residual, ridge, along, across = min(fits, key=lambda fit: fit[0])
    if residual_sd > min(MIN_RESOLVED_RIDGE_SD / cell_count, MAX_RIDGE_SD_RATIO * points[across].std()):
        return np.asarray, np.asarray
    grid_width = max(2 * RIDGE_GRID_EXTENT * max_residual, MIN_RIDGE_GRID_WIDTH)

    def map_to_grid(fractions: Array) -> Array:
        result = fractions.copy()
        result[across] = 0.5 + (fractions[across] - ridge(fractions[along].clip(0, 1))) / grid_width
        return result

    def map_from_grid(grid_points: Array) -> Array:
        result = grid_points.copy()
        result[across] = ridge(grid_points[along].clip(0, 1)) + (grid_points[across] - 0.5) * grid_width
        return result

    return map_to_grid, map_from_grid


def _is_in_unit_square(points: Array) -> Array:
    return np.all((points >= 0) & (points <= 1), axis=0)


def _estimate_density(points: Array, covariance: Array, cell_count: int) -> Array:
    """Smooth the histogram of `points`, shape (2, n), on the unit square with a Gaussian kernel.

    The kernel is proportional to `covariance`. Its bandwidth is the largest that is near the optimum of twofold
    cross-validation. The folds are alternating batches of draws, which allows for autocorrelation.
    """
    indices = np.flatnonzero(_is_in_unit_square(points))
    rows, columns = (points[:, indices] * cell_count).astype(int).clip(max=cell_count - 1)
    folds = indices * BATCH_COUNT // points.shape[1] % 2
    flat_indices = (folds * cell_count + rows) * cell_count + columns
    counts = np.bincount(flat_indices, minlength=2 * cell_count**2).reshape(2, cell_count, cell_count)

    padded_shape = (3 * cell_count // 2,) * 2
    spectra = fft.rfft2(np.concatenate([counts, np.ones((1, cell_count, cell_count))]), padded_shape)
    offsets = fft.fftfreq(padded_shape[0], 1 / padded_shape[0])
    dx, dy = offsets[:, None], offsets[None, :]
    losses: list[float] = []
    densities = []
    for bandwidth in BANDWIDTHS:
        kernel_covariance = (bandwidth * cell_count) ** 2 * covariance + MIN_KERNEL_VARIANCE * np.eye(2)
        (xx, xy), (_, yy) = np.linalg.inv(kernel_covariance)
        kernel = np.exp(-0.5 * (xx * dx**2 + 2 * xy * dx * dy + yy * dy**2))
        convolved = fft.irfft2(spectra * fft.rfft2(kernel), padded_shape)[:, :cell_count, :cell_count]
        smoothed = np.maximum(convolved[:2] / convolved[2], 0)  # the division is the boundary correction
        predicted = smoothed[::-1] + BACKGROUND_FRACTION * counts.mean() + FFT_NOISE_LEVEL
        losses.append(np.sum(predicted - counts * np.log(predicted)) / max(counts.sum(), 1))
        densities.append(smoothed.sum(axis=0))
        if losses[-1] > min(losses):
            break
    density = densities[np.argmax(np.array(losses) <= min(losses) + CROSS_VALIDATION_TOLERANCE)]
    return np.where(density > FFT_NOISE_LEVEL * density.max(), density, 0.0)


def _compute_contour_heights(density: Array, points: Array, probabilities: Sequence[float]) -> list[float]:
    """Return the densities that the given fractions of `points` exceed, except for contours outside the grid."""
    points = thin_draws(points.T, MAX_LEVEL_DRAW_COUNT).T
    cell_coordinates = (points * len(density) - 0.5).clip(0, len(density) - 1)
    point_densities = _is_in_unit_square(points) * ndimage.map_coordinates(density, cell_coordinates, order=1)
    return [height for height in np.quantile(point_densities, 1 - np.array(probabilities)) if height > density.min()]
