"""An integral over several parameters, computed as nested one-dimensional integrals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcbayes.inference.quadrature.integrand import Integrand
from mcbayes.inference.quadrature.lines import LineIntegrals, RefinementSettings, integrate_lines
from mcbayes.inference.quadrature.modes import ModeLocations
from mcbayes.inference.quadrature.splitting import MODE_PANEL_RADIUS, create_initial_panels
from mcbayes.numerics.arrays import Array, compute_upper_factor
from mcbayes.numerics.chebyshev_panels import LOG_ZERO
from mcbayes.numerics.transforms import quantize_points

# All heuristic. The keys are dimensions. The tolerances leave a margin below the documented accuracy.
REFINEMENT_SETTINGS = {
    1: RefinementSettings(tolerance=2e-7, node_count=13, max_panel_count=3000, bisection_count=32),
    2: RefinementSettings(tolerance=3e-5, node_count=11, max_panel_count=300, bisection_count=20),
    3: RefinementSettings(tolerance=2.5e-5, node_count=11, max_panel_count=60, bisection_count=18),
}
MAX_ENUMERATED_VALUE_COUNTS = {1: 20_000, 2: 2000, 3: 300}  # an integer with a smaller range is summed exactly
INTEGER_RANGE_MARGIN = 10  # bounds within twice (the prior draws' range plus this) are enumerated whole
MAX_LINE_BATCH_SIZE = 2000  # bounds the memory
PRIOR_BREAKPOINT_LEVELS = np.linspace(0.02, 0.98, 25)  # in one dimension, points are cheap enough to cover the prior
MIN_RELATIVE_BOUND_DISTANCE = 1e-3  # a breakpoint nearer to a bound would hide a pole there
MIN_RELATIVE_RADIUS = 1e-9  # a narrower panel has too few floats
EXTRAPOLATION_DISTANCE = 1.5 * MODE_PANEL_RADIUS  # beyond it a mode's conditional mean is unreliable
SUPPORT_GRID_SIZES = {1: (8, 256), 2: (6, 48)}  # by the number of remaining columns: coarse and fine, per column
SUPPORT_GRID_OFFSETS = (0.5, 0.3)  # unequal, so that no grid point lies on a boundary such as a = b
SUPPORT_BOX_MARGIN = 0.05  # of the prior draws' range


@dataclass(frozen=True)
class IteratedIntegral:
    """The integral in one order of the parameters.

    Attributes:
        integrand: The density.
        locations: Its modes, which determine the initial panels.
        order: The column indices, outermost first.
        log_mass_floor: A line with less mass needs only the absolute accuracy of a line with this mass.
    """

    integrand: Integrand
    locations: ModeLocations
    order: list[int]
    log_mass_floor: float

    def integrate_outermost(self) -> LineIntegrals:
        """Return the unnormalized marginal density of the outermost column, as a single line."""
        return self.integrate_next_column(np.empty((1, 0)), np.zeros(1))

    def integrate_next_column(self, outer_points: Array, outer_log_jacobians: Array) -> LineIntegrals:
        """Integrate over all remaining columns, as a function of the next one.

        Args:
            outer_points: Values of the first k columns of `order`, shape (m, k). Each row defines one line.
            outer_log_jacobians: The sum of log(dx/dt) over those columns, shape (m,).
        """
        depth, settings = outer_points.shape[1], REFINEMENT_SETTINGS[len(self.order)]
        column = self.order[depth]
        is_integer = bool(self.integrand.space.integer[column])

        def evaluate_lines(line_indices: Array, x: Array, log_jacobians: Array) -> tuple[Array, Array]:
            points = np.column_stack([outer_points[line_indices], x])
            if depth + 1 == len(self.order):
                return self.integrand.compute_log_density(self.restore_column_order(points)), np.full(len(x), LOG_ZERO)
            log_jacobians = outer_log_jacobians[line_indices] + log_jacobians
            batches = np.array_split(np.arange(len(x)), 1 + len(x) // MAX_LINE_BATCH_SIZE)
            inner = [self.integrate_next_column(points[batch], log_jacobians[batch]) for batch in batches]
            return np.concatenate([part.log_mass for part in inner]), np.concatenate([part.log_error for part in inner])

        breakpoints, scales = self._compute_mode_breakpoints(outer_points)
        if is_integer:
            low, high = self._get_integer_range(column)
            if high - low < MAX_ENUMERATED_VALUE_COUNTS[len(self.order)]:
                breakpoints = np.tile(np.r_[low : high + 1 : settings.node_count, high + 1], (len(outer_points), 1))
        elif not depth:
            breakpoints = np.r_[breakpoints[0], self._compute_prior_breakpoints(column)][None]
        elif self._has_constraints:
            breakpoints = np.column_stack([breakpoints, self._find_support_points(outer_points, breakpoints)])
        bounds = self.integrand.bounds[column]
        panels = create_initial_panels(breakpoints, scales, bounds, is_integer, settings.node_count)
        # In a linear panel t has the unit of x, and a line contributes in proportion to the mode's outer widths.
        log_mass_floors = self.log_mass_floor - np.maximum(outer_log_jacobians, self._outer_log_widths[depth])
        return integrate_lines(evaluate_lines, panels, log_mass_floors, is_integer, settings)

    def restore_column_order(self, points: Array) -> Array:
        """Convert points (n, d) from the order of integration to the declared order."""
        return points[:, np.argsort(self.order)]

    @cached_property
    def _centers(self) -> Array:
        """The modes in the order of integration, shape (modes, d)."""
        return np.array([mode.point[self.order] for mode in self.locations.modes])

    @cached_property
    def _factors(self) -> Array:
        """The modes' lower triangular covariance factors in the order of integration, shape (modes, d, d)."""
        return np.array([compute_upper_factor(mode.axes[self.order].T).T for mode in self.locations.modes])

    @cached_property
    def _outer_log_widths(self) -> Array:
        """For each depth, the sum over the outer columns of the log of the widest mode's conditional width."""
        log_widths = np.log(np.abs(np.diagonal(self._factors, axis1=1, axis2=2)))
        return np.r_[0, np.cumsum(log_widths.max(axis=0))]

    @cached_property
    def _has_constraints(self) -> bool:
        """Whether the prior may exclude points within its bounds."""
        if self.integrand.problem.model.log_prior is not None:
            return True
        mixed_points = np.column_stack([np.roll(values, i) for i, values in enumerate(self.locations.prior_points.T)])
        return bool(np.any(self.integrand.evaluate_prior(mixed_points) == -np.inf))

    def _get_integer_range(self, column: int) -> Array:
        """Return the range of an integer's prior draws, or its bounds if they are not much wider."""
        values, bounds = self.locations.prior_points[:, column], self.integrand.bounds[column]
        is_narrow = bounds[1] - bounds[0] < 2 * (np.ptp(values) + INTEGER_RANGE_MARGIN)
        return bounds if is_narrow else np.array([values.min(), values.max()])

    def _compute_prior_breakpoints(self, column: int) -> Array:
        """Return prior quantiles of the outermost column: many in one dimension, and the median under constraints."""
        levels = PRIOR_BREAKPOINT_LEVELS if len(self.order) == 1 else [0.5] if self._has_constraints else []
        quantiles = np.quantile(self.locations.prior_points[:, column], levels)
        bound_distances = np.abs(quantiles[:, None] - self.integrand.bounds[column]).min(axis=1)
        return quantiles[bound_distances > MIN_RELATIVE_BOUND_DISTANCE * np.abs(quantiles)]

    def _compute_mode_breakpoints(self, outer_points: Array) -> tuple[Array, Array]:
        """Bracket each nearby mode's conditional Gaussian on each line.

        Returns:
            Breakpoints, shape (m, 2 * modes + 1) and NaN where unused; and the nearest mode's radius, shape (m,).
        """
        centers, factors, depth = self._centers, self._factors, outer_points.shape[1]
        whitened = np.linalg.solve(factors[:, :depth, :depth], (outer_points - centers[:, None, :depth]).mT)
        distances = np.nan_to_num(np.linalg.norm(whitened, axis=1).T, nan=np.inf)
        nearest, min_distances = distances.argmin(axis=1), distances.min(axis=1)
        means = centers[:, depth] + np.einsum("pk,pkm->mp", factors[:, depth, :depth], whitened)
        radii = np.maximum(MODE_PANEL_RADIUS * np.abs(factors[:, depth, depth]), MIN_RELATIVE_RADIUS * np.abs(means))
        # Far from every mode, the linear extrapolation may leave a curved ridge, so the mode's own value is added.
        has_shifted = (np.abs(means - centers[:, depth]) > radii).all(axis=1)
        fallbacks = np.where((min_distances > EXTRAPOLATION_DISTANCE) & has_shifted, centers[nearest, depth], np.nan)
        means[distances > np.maximum(MODE_PANEL_RADIUS, min_distances[:, None])] = np.nan
        return np.column_stack([means - radii, means + radii, fallbacks]), radii[np.arange(len(outer_points)), nearest]

    def _find_support_points(self, outer_points: Array, breakpoints: Array) -> Array:
        """Return a value of the next column inside the prior's support on each line, since the nodes could all miss it.

        The result has shape (m,). It is NaN where no support is found, and where it is not needed.
        """
        columns, line_count = self.order[outer_points.shape[1] :], len(outer_points)
        bounds = self.integrand.bounds[columns]
        prior_box = np.quantile(self.locations.prior_points[:, columns], [0, 1], axis=0)
        prior_box = (prior_box + SUPPORT_BOX_MARGIN * np.diff(prior_box, axis=0) * [[-1], [1]]).clip(*bounds.T)
        prior_boxes = np.tile(prior_box, (line_count, 1, 1))
        mode_boxes = prior_boxes.copy()
        mode_range = np.column_stack([np.nanmin(breakpoints, axis=1), np.nanmax(breakpoints, axis=1)])
        mode_boxes[:, :, 0] = mode_range.clip(*bounds[0])

        values, pending = np.full(line_count, np.nan), np.arange(line_count)
        coarse, fine = SUPPORT_GRID_SIZES[len(columns)]
        for boxes, size in ((mode_boxes, coarse), (prior_boxes, coarse), (prior_boxes, fine), (mode_boxes, fine)):
            cells = np.indices([size] * len(columns)).reshape(len(columns), -1).T
            unit_grid = (cells + SUPPORT_GRID_OFFSETS[: len(columns)]) / size
            grid = boxes[pending, :1] + np.diff(boxes[pending], axis=1) * unit_grid
            grid = quantize_points(grid, self.integrand.space.integer[columns])
            repeated = np.repeat(outer_points[pending], len(unit_grid), axis=0)
            points = self.restore_column_order(np.column_stack([repeated, grid.reshape(-1, len(columns))]))
            in_support = self.integrand.evaluate_prior(points).reshape(grid.shape[:2]) > -np.inf
            median_indices = np.argmax(2 * in_support.cumsum(axis=1) >= in_support.sum(axis=1, keepdims=True), axis=1)
            is_found = in_support.any(axis=1)
            is_needed = is_found & ~(in_support.all(axis=1) & (boxes is mode_boxes))
            values[pending[is_needed]] = grid[is_needed, median_indices[is_needed], 0]
            pending = pending[~is_found]
        return values
