"""Independence proposals for the residuals of a latent level, one per group.

The standard component has the quantile function COMPONENT_WIDTH * s / (1 - s^2)^(1/4), with s = 2 * level - 1. Its core
is nearly Gaussian, its tails are those of a Student-t with 4 degrees of freedom, which cover an outlying group, and
both its quantiles and its density need only square roots.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from mcbayes.inference.blocked.group_modes import GroupModes
from mcbayes.numerics.arrays import Array

COMPONENT_WIDTH = np.sqrt(np.pi / 2)  # gives the density of a standard normal at 0
# The rest are heuristic.
SCALE_PER_SD = 1.05  # a slightly wide proposal gives the highest tail ESS
FITTED_SCORE = 1.5  # the standard deviations at which quantiles give the most precise scale
MAX_SHRINKAGE = 1.5  # standard errors by which a group's fit moves towards the median group's
MAX_SKEW, SKEW_SCALE = 0.7, 2.0  # see `GroupProposal.skews`
MIN_SCALE = 1e-3  # for a group that has not moved
SLICE_EDGES = np.r_[0, special.ndtr(np.linspace(-2, 2, 11)), 1]  # small at both ends, where minor modes are
WIDE_WEIGHT = 0.08  # of a component that spans all slices
MODE_WEIGHTS = (0.04, 0.04, 0.04)  # of the components at the least covered modes
MIXTURE_WEIGHTS = np.r_[(1 - WIDE_WEIGHT - sum(MODE_WEIGHTS)) * np.diff(SLICE_EDGES), WIDE_WEIGHT, MODE_WEIGHTS]
MIN_MODE_LOG_DENSITY = -9.0  # relative to the highest; a lower mode needs no component
MODE_FLATTENING = 0.4  # the modes were weighed at one point, and a remote one gains weight in a wider population
MAX_LOG_UNDERCOVERAGE = 2.0  # of a mode, relative to the highest; a walker stays there for exp(2) steps
SCALE_PER_MAD = 1.8
MIN_COMPONENT_SCALE = 0.3  # a residual's local standard deviation is about 1
MIN_MIXTURE_GAIN = 0.2  # in mean log-density; a mixture gains up to 0.1 on a Gaussian
COMPARISON_DRAW_COUNT = 128
MIN_LEVEL = 2.0**-53  # `random` can return 0


@dataclass(frozen=True)
class GroupProposal:
    """One component for most groups, and a mixture for those that are skewed or multimodal.

    Attributes:
        centers: Shape (groups,), or (1,) for all.
        scales: Likewise.
        mixture_groups: The groups that use a mixture, shape (m,).
        mixture_centers: Shape (components, m).
        mixture_scales: Shape (components, m).
        is_normal: Whether every group uses a standard normal instead.
        skews: Like `centers`. The single component x becomes x + skew * hypot(x, SKEW_SCALE).
    """

    centers: Array
    scales: Array
    mixture_groups: Array
    mixture_centers: Array
    mixture_scales: Array
    is_normal: bool = False
    skews: Array | float = 0.0

    @classmethod
    def create_standard(cls, *, is_normal: bool = False) -> Self:
        """Return the proposal for residuals that are roughly standard normal."""
        empty = np.empty((len(MIXTURE_WEIGHTS), 0))
        return cls(np.zeros(1), np.full(1, SCALE_PER_SD), np.empty(0, int), empty, empty, is_normal)

    def draw_residuals(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Return independent draws of `shape` (n, groups)."""
        return rng.standard_normal(shape) if self.is_normal else self.transform_uniform(rng.random(shape))

    def transform_uniform(self, levels: Array) -> Array:
        """Map uniform variates, shape (n, groups), to draws. Stratified variates give stratified draws."""
        levels = np.maximum(levels, MIN_LEVEL)
        if self.is_normal:
            return np.asarray(special.ndtri(levels))
        variates = _compute_quantiles(levels)
        residuals = self.centers + self.scales * (variates + self.skews * np.sqrt(variates**2 + SKEW_SCALE**2))
        if len(self.mixture_groups):
            levels, edges = levels[:, self.mixture_groups], np.r_[0, np.cumsum(MIXTURE_WEIGHTS)[:-1]]
            components = np.searchsorted(edges, levels) - 1
            remainders = np.minimum((levels - edges[components]) / MIXTURE_WEIGHTS[components], 1 - MIN_LEVEL)
            centers, scales = (
                np.take_along_axis(a, components, 0) for a in (self.mixture_centers, self.mixture_scales)
            )
            residuals[:, self.mixture_groups] = centers + scales * _compute_quantiles(remainders)
        return residuals

    def compute_log_density(self, residuals: Array) -> Array:
        """Return the log-density of each of `residuals`, shape (n, groups)."""
        if self.is_normal:
            return np.asarray(-0.5 * (residuals**2 + np.log(2 * np.pi)))
        skewed = (residuals - self.centers) / ((1 - self.skews**2) * self.scales)
        root = np.sqrt(skewed**2 + SKEW_SCALE**2 / (1 - self.skews**2))
        variates = skewed - self.skews * root
        slopes = (root - self.skews * skewed) / (root * ((1 - self.skews**2) * self.scales))
        log_density = np.log(_compute_density(variates) * slopes)
        if len(self.mixture_groups):
            selected = residuals[:, self.mixture_groups]
            mixture_density = _compute_mixture_density(selected, self.mixture_centers, self.mixture_scales)
            log_density[:, self.mixture_groups] = np.log(mixture_density)
        return np.asarray(log_density)

    def propose_residuals(self, residuals: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new residuals and each log Hastings ratio, shape (n, groups) both."""
        new_residuals = self.draw_residuals(residuals.shape, rng)
        return new_residuals, self.compute_log_density(residuals) - self.compute_log_density(new_residuals)


def fit_group_proposal(residuals: Array, modes: GroupModes | None) -> GroupProposal:
    """Fit a proposal to at least 50 `residuals` in random order, shape (n, groups), and to the `modes` if known."""
    ordered = np.sort(residuals.T, axis=1)
    lower, median, upper = ordered[
        :, (special.ndtr(FITTED_SCORE * np.array([-1, 0, 1])) * len(residuals)).astype(int)
    ].T
    scales = np.maximum((upper - lower) / (2 * FITTED_SCORE), MIN_SCALE)
    error = 1 / np.sqrt(len(residuals))  # about that of each standardized estimate
    curvature = np.hypot(FITTED_SCORE, SKEW_SCALE) - SKEW_SCALE
    skews = _shrink_estimates(((upper + lower) / 2 - median) / scales, 2 * error) / curvature
    skews = skews.clip(-MAX_SKEW, MAX_SKEW)
    centers = _shrink_estimates(median, scales * error)
    scales = SCALE_PER_SD * np.exp(_shrink_estimates(np.log(scales), error))
    centers -= SKEW_SCALE * skews * scales
    simple = replace(GroupProposal.create_standard(), centers=centers, scales=scales, skews=skews)
    modes = modes or GroupModes(median[None], np.zeros((1, len(median))))
    modes = modes._replace(log_densities=MODE_FLATTENING * modes.log_densities)
    centers, widths = _fit_mixtures(ordered, np.minimum(scales, 1), modes)

    sample = residuals[:COMPARISON_DRAW_COUNT]
    gains = np.log(_compute_mixture_density(sample, centers, widths)) - simple.compute_log_density(sample)
    undercoverage = _compute_undercoverage(modes, simple.compute_log_density(modes.residuals))
    groups = np.flatnonzero(
        (gains.mean(axis=0) > MIN_MIXTURE_GAIN) | (undercoverage.max(axis=0) > MAX_LOG_UNDERCOVERAGE)
    )
    return replace(simple, mixture_groups=groups, mixture_centers=centers[:, groups], mixture_scales=widths[:, groups])


def is_standard_normal(modes: GroupModes) -> bool:
    """Return whether a standard normal proposal covers all `modes`."""
    return bool(_compute_undercoverage(modes, -0.5 * modes.residuals**2).max() < MAX_LOG_UNDERCOVERAGE)


def _shrink_estimates(estimates: Array, errors: Array | float) -> Array:
    """Move each group's estimate towards the median, by a limited translation (Efron & Morris 1972)."""
    return estimates - np.clip(estimates - np.median(estimates), -MAX_SHRINKAGE * errors, MAX_SHRINKAGE * errors)


def _fit_mixtures(ordered: Array, local_scales: Array, modes: GroupModes) -> tuple[Array, Array]:
    """Return the centers and scales, shape (components, groups), for sorted residuals of shape (groups, n)."""
    centers, scales = [], []
    for values in np.split(ordered, (SLICE_EDGES[1:-1] * ordered.shape[1]).astype(int), axis=1):
        middle = values.shape[1] // 2
        centers.append(values[:, middle])
        deviation = np.sort(np.abs(values - values[:, [middle]]), axis=1)[:, middle]
        scales.append(np.maximum(SCALE_PER_MAD * deviation, MIN_COMPONENT_SCALE * local_scales))
    scales.append(np.maximum((centers[-1] - centers[0]) / 2, local_scales))
    centers.append((centers[-1] + centers[0]) / 2)
    for _ in MODE_WEIGHTS:
        undercoverage = _compute_undercoverage(
            modes, np.log(_compute_mixture_density(modes.residuals, centers, scales))
        )
        centers.append(np.take_along_axis(modes.residuals, undercoverage.argmax(axis=0)[None], 0)[0])
        scales.append(local_scales)
    return np.array(centers), np.array(scales)


def _compute_undercoverage(modes: GroupModes, log_proposal: Array) -> Array:
    """Return each mode's log ratio of density to proposal, relative to that of the highest mode."""
    highest = np.take_along_axis(log_proposal, modes.log_densities.argmax(axis=0)[None], 0)
    return np.where(modes.log_densities > MIN_MODE_LOG_DENSITY, modes.log_densities - log_proposal + highest, -np.inf)


def _compute_quantiles(levels: Array) -> Array:
    """Return the quantiles of the standard component."""
    return np.asarray((levels - 0.5) * (np.sqrt(2) * COMPONENT_WIDTH) / np.sqrt(np.sqrt(levels * (1 - levels))))


def _compute_density(variates: Array) -> Array:
    """Return the density of the standard component."""
    squares = variates**2 / COMPONENT_WIDTH**2
    root = np.sqrt(squares**2 + 4)
    squares += root
    return np.asarray((np.sqrt(8) / COMPONENT_WIDTH) / (squares * np.sqrt(squares) * root))


def _compute_mixture_density(residuals: Array, centers: Iterable[Array], scales: Iterable[Array]) -> Array:
    density = np.zeros(residuals.shape)
    for weight, center, scale in zip(MIXTURE_WEIGHTS, centers, scales, strict=False):
        density += weight / scale * _compute_density((residuals - center) / scale)
    return density
