"""Scans that remove one component from the best fit and try it everywhere else, as in matching pursuit."""

from dataclasses import dataclass, replace

import numpy as np

from mcbayes.inference.common.mode_search.optimization.magnitudes import draw_multiscale_points
from mcbayes.inference.common.mode_search.optimization.multistart import find_group_maxima
from mcbayes.inference.common.mode_search.optimization.neighbors import copy_inert_values, draw_neighbor_points
from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem, SearchTask
from mcbayes.inference.common.mode_search.optimization.profiles import ComponentProfile, ProfiledPoints
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import gather_tasks
from mcbayes.numerics.oscillation import Oscillation, find_undersampled_changes, fit_oscillation

DETECTION_POINT_COUNT = 24
CYCLE_COUNT_POINT_COUNT = 72
WIDE_RANGE_EXPONENTS = (-1.0, 0.0, 1.0)
MIN_WIDE_RATIO = 10.0  # of the ends of a positive range
RELATIVE_SLOPE_STEP = 1e-7
NOISY_RELATIVE_SLOPE_STEP = 3e-4
ZERO_BOUND_FRACTION = 1e-3  # of the range: where the scan of a period whose lower bound is 0 starts
MAX_ZERO_BOUND_RATIO = 1e-12  # a lower bound this far below the upper one stands for 0
MIN_SIGNAL_CHANGE = 0.01
NOISE_SIGNAL_CHANGE = 5.0  # in standard deviations of the noise
MAX_SPECULATIVE_CYCLE_COUNT = 150.0  # for an oscillation that the best fit does not show
MIN_CYCLE_COUNT = 8.0  # random draws resolve fewer
EXTRA_CYCLE_COUNT = 30.0  # a cheap margin, because a small count is often too low by half
POINTS_PER_CYCLE = 12  # heuristic: each point has a random phase, so a peak needs several
PROJECTED_POINTS_PER_CYCLE = 6  # projection usually solves for the phase
MAX_GRID_POINT_COUNT = 50_000
KEEP_SHARE = 0.25  # of the coordinates of a random candidate, which keep the value of the best fit
NEIGHBOR_SHARE = 0.25  # of those coordinates, which are drawn near that value
INERT_NEIGHBOR_SHARE = 0.55  # the same for a component outside the data, which takes the values of other components
MAX_CYCLE_COUNT_RATIO = 3.0  # to the count that the curvature at the best fit implies
MIN_COUNTED_GAIN = 10.0  # in log-density; the curvature of a weaker component says little
PARENT_COUNT_RANGE = (12, 64)  # peaks of a grid that are refined
MIN_PEAK_SEPARATION = 0.35  # in cycles
QUANTILE_STEP_RANGE = (0.27, 0.32)  # near 1/4, but not so near that only four values occur locally
PARENTS_PER_CYCLE = 0.1
GRID_CHILD_COUNT = 10
SINGLE_MEMBER_CHILD_COUNT = 2
REFINEMENT_SCHEDULE = ((0.2, 0.2), (0.1, 0.5))  # per pass: jitter in cycles, and the share of members kept
CHILD_KEEP_SHARE, CHILD_NEIGHBOR_SHARE = 0.5, 0.4
PARENTS_PER_START = 3
LOCAL_GRID_POINT_COUNT = 120
DISTINCT_SHAPE_FRACTION, MIN_DISTINCT_WIDTHS, DISTINCT_RATIO = 0.4, 5.0, 4.0
INDEPENDENT_STRIDE = 3  # every third random candidate keeps nothing of the best fit
HARMONIC_FACTORS = np.array([1 / 2, 2])  # a model with harmonics can fit the fundamental with one of them
ZOOM_PASS_COUNT, ZOOM_POINT_COUNT, ZOOM_FACTOR = 6, 13, 3.0
DENSE_ZOOM_POINT_COUNT = 400
DATA_DISTANCE_FRACTIONS = np.array([3e-4, 0.03])  # of the range
MAX_ALIAS_COUNT = 40
ALIAS_GAIN_FRACTION = 0.6  # a refined candidate may understate its gain by this factor
ALIAS_LOG_RATIO = 5.0
MIN_GRID_START_COUNT = 3
PRIOR_SCAN_POINT_COUNT, PRIOR_SCAN_STRIDE = 128, 8  # every eighth sorted draw approximates a quantile


@dataclass(frozen=True)
class ComponentScanner:
    """Proposes starts for one component.

    Attributes:
        problem: Supplies prior draws.
        profile: Scores the candidates.
        best: The best fit.
        decade_counts: See `probe_magnitudes`.
        rng: Draws the candidates.
    """

    problem: SearchProblem
    profile: ComponentProfile
    best: LocalOptimum
    decade_counts: Array
    rng: np.random.Generator

    def _draw_candidates(self, parents: Array, keep_share: float, neighbor_share: float) -> Array:
        """Return `parents` (n, d) with each member kept, moved or redrawn."""
        box = self.profile.box
        draws = draw_multiscale_points(self.problem, box, self.decade_counts, len(parents), self.rng)
        choices = self.rng.random(parents.shape)
        points = draws
        if neighbor_share:
            _, widths = copy_inert_values(self.best, box, len(parents), self.rng)
            neighbors = draw_neighbor_points(parents, widths, box, self.rng)
            points = np.where(choices < keep_share + neighbor_share, neighbors, draws)
        is_changed = (choices >= keep_share) & self.profile.is_member
        is_changed |= ~is_changed.any(axis=1, keepdims=True) & self.profile.is_member
        return np.where(is_changed, points, parents)

    def _interleave_members(self, points: Array) -> Array:
        """Reorder each member's draws so that neighbors are a quarter of its distribution apart, as in quadrature."""
        points = points.copy()
        for index in np.flatnonzero(self.profile.is_member):
            quantiles = self.rng.uniform(*QUANTILE_STEP_RANGE) * np.arange(len(points)) % 1
            points[np.argsort(quantiles), index] = np.sort(points[:, index])
        return points

    def _draw_prior_candidates(self, point_count: int) -> Array:
        draws = self.problem.draw_prior(self.rng, point_count)
        return np.where(self.profile.is_member, draws, self.best.point)

    def _locate_data(self, index: int) -> SearchTask[tuple[float, float] | None]:
        """Return the value of a location parameter that puts the component on the data, and its resolution.

        The data constrain the amplitude most there. The range and the other members, such as a width, shrink together.
        The result is None if the parameter is no location.
        """
        box = self.profile.box
        is_shrunk = self.profile.is_member & (box.lower >= 0)
        base, low, high, result = self._draw_prior_candidates(1)[0], box.low[index], box.high[index], None
        point_count = ZOOM_POINT_COUNT
        for _ in range(ZOOM_PASS_COUNT):
            points = np.tile(base, (point_count, 1))
            points[:, index], spacing = np.linspace(low, high, point_count, retstep=True)
            sensitivities = yield from self.profile.compute_sensitivities(box.clip_points(points))
            if sensitivities[1:-1].max() > max(sensitivities[0], sensitivities[-1], 0):
                center, point_count = points[sensitivities.argmax(), index], ZOOM_POINT_COUNT
                low, high, result = center - 2 * spacing, center + 2 * spacing, (center, spacing)
                base = np.where(is_shrunk, base / ZOOM_FACTOR, base)
            elif result or sensitivities.any() or point_count > ZOOM_POINT_COUNT:
                break
            elif self.best.find_inert_parameters(box)[index]:  # the data may lie between two points
                point_count = DENSE_ZOOM_POINT_COUNT
            else:
                break
        return result

    def scan_randomly(self, point_count: int, start_count: int, should_locate_data: bool) -> SearchTask[Array]:
        """Return the best `start_count` of `point_count` random candidates, each refined once, shape (n, d).

        If `should_locate_data`, half the candidates lie near the data, which wide bounds may make a small target.
        """
        box = self.profile.box
        is_member, is_inert = self.profile.is_member, self.best.find_inert_parameters(box)
        copies, _ = copy_inert_values(self.best, box, point_count, self.rng)
        neighbor_share = INERT_NEIGHBOR_SHARE if is_inert[is_member].any() else NEIGHBOR_SHARE
        points = self._draw_candidates(np.where(is_member, copies, self.best.point), KEEP_SHARE, neighbor_share)
        is_independent = np.arange(point_count) % INDEPENDENT_STRIDE == 0
        points[is_independent] = self._draw_candidates(points[is_independent], 0, 0)
        if (amplitude := self.profile.amplitude) is not None:  # the best fit's amplitude does not apply to these
            points[is_independent | is_inert[is_member].any(), amplitude] = self.profile.null_fit.points[amplitude]
        indices = np.flatnonzero(is_member & ~box.periodic & ~box.integer & should_locate_data)
        locations = yield from gather_tasks(map(self._locate_data, indices))
        for index, location in zip(indices, locations, strict=True):
            if location is not None:
                shortest, longest = DATA_DISTANCE_FRACTIONS * box.spans[index]
                shortest = min(shortest, location[1])
                distances = shortest * (longest / shortest) ** self.rng.random(point_count)
                located = location[0] + distances * self.rng.normal(size=point_count)
                points[:, index] = np.where(self.rng.random(point_count) < 0.5, located, points[:, index])
        scored = yield from self.profile.score_points(box.clip_points(points))
        shape_scales = self._compute_shape_scales(scored)
        if len(nearby := self._build_local_grid(shape_scales)):
            scored = ProfiledPoints.concatenate([scored, (yield from self.profile.score_points(nearby))])

        def find_distinct_values(points: Array) -> Array:
            distances = np.maximum(DISTINCT_SHAPE_FRACTION * shape_scales, MIN_DISTINCT_WIDTHS * self.best.widths)
            distances = np.where(self.best.find_vanishing_parameters(box), self.best.widths / 2, distances)
            log_ratios = np.log((points - box.lower) / (self.best.point - box.lower))
            is_rescaled = (box.lower >= 0) & (np.abs(log_ratios) > np.log(DISTINCT_RATIO))
            return (np.abs(box.compute_offsets(points, self.best.point)) > distances) | is_rescaled | is_inert

        # Each start differs from the best fit in one member; the best candidates of all would only lead back to it.
        members = self.rng.permutation(np.flatnonzero(is_member))
        members = members[np.argsort(~self.best.find_vanishing_parameters(box)[members], kind="stable")]
        members = np.repeat(np.resize(members, start_count), PARENTS_PER_START)
        is_distinct, is_unused = find_distinct_values(scored.points), np.ones(len(scored), bool)
        parent_indices = []
        for member in members:
            parent_indices.append(np.lexsort([scored.gains, is_distinct[:, member], is_unused])[-1])
            is_unused[parent_indices[-1]] = False
        parents = scored[parent_indices]
        child_count = max(point_count // (2 * len(members)), 1)
        points = np.repeat(parents.points, child_count, axis=0)
        moved = self._draw_candidates(points, CHILD_KEEP_SHARE, CHILD_NEIGHBOR_SHARE)
        is_restored = ~find_distinct_values(moved) & np.eye(len(is_member), dtype=bool)[members.repeat(child_count)]
        children = yield from self.profile.score_points(np.where(is_restored, points, moved))
        refined = _select_best_children(parents, children)
        return refined.points[find_group_maxima(refined.gains, start_count)]

    def _estimate_null_gain(self, scored: ProfiledPoints) -> float:
        """Return the gain of a component that fits nothing: zero, or without an amplitude the median of `scored`."""
        gains = scored.gains[np.isfinite(scored.gains)]
        return float(np.median(gains)) if self.profile.amplitude is None and len(gains) else 0.0

    def _compute_shape_scales(self, scored: ProfiledPoints) -> Array:
        """Return the change of each parameter that alters the component's shape, such as a line's width; shape (d,).

        That is its conditional standard deviation times the component's significance.
        """
        null_log_density = self.profile.null_fit.log_density + self._estimate_null_gain(scored)
        return self.best.widths * np.sqrt(2 * np.fmax(self.best.log_density - null_log_density, 1))

    def _build_local_grid(self, shape_scales: Array) -> Array:
        """Step the narrowest member past neighboring features, unless random candidates resolve it; shape (n, d)."""
        box = self.profile.box
        fractions = np.where(self.profile.is_member & ~box.integer, shape_scales / box.spans, np.inf)
        index, count = fractions.argmin(), LOCAL_GRID_POINT_COUNT
        points = np.tile(self.best.point, (count, 1))
        points[:, index] += shape_scales[index] * (np.arange(count) - count / 2 + self.rng.random())
        is_inside = (points[:, index] > box.lower[index]) & (points[:, index] < box.upper[index])
        return points[is_inside & (count * fractions[index] < 1)]

    def scan_harmonics(self, index: int) -> SearchTask[Array]:
        """Return a start at each simple multiple of the oscillating parameter `index`, shape (n, d)."""
        box = self.profile.box
        values = self.best.point[index] * HARMONIC_FACTORS
        values = values[(values > box.lower[index]) & (values < box.upper[index])]
        if not len(values):
            return np.empty((0, len(self.best.point)))
        child_count = GRID_CHILD_COUNT * max(int(self.profile.is_member.sum()), 1)
        points = self._draw_prior_candidates(len(values) * child_count)
        points[:, index] = np.repeat(values, child_count)
        scored = yield from self.profile.score_points(points)
        return scored.points[find_group_maxima(scored.gains, len(values))]

    def scan_prior_quantiles(self, index: int) -> SearchTask[Array]:
        """Return starts at the best prior quantiles of the oscillating parameter `index`, shape (n, d).

        A grid is even in frequency, so it has few points on the widest alias, which has nearly all of the mass.
        """
        points = self._draw_prior_candidates(PRIOR_SCAN_POINT_COUNT * PRIOR_SCAN_STRIDE)
        points = points[np.argsort(points[:, index])[::PRIOR_SCAN_STRIDE]]
        if self.profile.amplitude is None:  # the other members may be periods too
            points = np.where(np.arange(points.shape[1]) == index, points, self.best.point)
        scored = yield from self.profile.score_points(self.profile.box.clip_points(points))
        return scored.points[np.argsort(-scored.gains, kind="stable")[:MIN_GRID_START_COUNT]]

    def find_oscillation(
        self, is_tested: Array, noise: float, is_repeat: bool
    ) -> SearchTask[tuple[int, Oscillation] | None]:
        """Return the member in the mask `is_tested` with most cycles, if it has many, and its oscillation.

        The other members of a poor best fit can hide an oscillation or add harmonics to it. So unless the scan
        `is_repeat`, the count is the smaller of those at the best fit and at a prior draw.
        """
        box = self.profile.box
        has_second_base = self.profile.is_member.sum() > 1 and not is_repeat

        def measure_member(index: int) -> SearchTask[tuple[int, Oscillation] | None]:
            bases = [self.best.point, *self._draw_prior_candidates(1)[: int(has_second_base)]]
            results = yield from gather_tasks(self._measure_oscillation(base, index, noise) for base in bases)
            if not any(results):
                return None
            oscillation = min(filter(None, results), key=lambda oscillation: oscillation.cycle_count)
            max_count = self._limit_cycle_count(index, oscillation) if results[0] else MAX_SPECULATIVE_CYCLE_COUNT
            return index, replace(oscillation, cycle_count=min(oscillation.cycle_count, max_count))

        indices = np.flatnonzero(is_tested & ~box.periodic & ~box.integer).tolist()
        found = yield from gather_tasks(map(measure_member, indices))
        return max(filter(None, found), key=lambda pair: pair[1].cycle_count, default=None)

    def _limit_cycle_count(self, index: int, oscillation: Oscillation) -> float:
        """Return the most cycles that are compatible with the width of the best fit.

        A sinusoid of angular frequency w in a parameter has the curvature 2 * gain * w**2 at its peak. A narrow line
        that passes over noise has a rough signal, which would otherwise count as thousands of cycles.
        """
        gain = self.best.log_density - self.profile.null_fit.log_density
        if self.profile.amplitude is None or not gain > MIN_COUNTED_GAIN:
            return np.inf
        cycle_length = 2 * np.pi * self.best.widths[index] * np.sqrt(2 * gain)
        cycle_fraction = cycle_length * oscillation.compute_slopes(self.best.point[index])
        return max(float(MAX_CYCLE_COUNT_RATIO / cycle_fraction), MAX_SPECULATIVE_CYCLE_COUNT)

    def _measure_oscillation(self, base: Array, index: int, noise: float) -> SearchTask[Oscillation | None]:
        """Return the oscillation along parameter `index` through `base`, if it has many cycles."""
        low, high = self.profile.box.low[index], self.profile.box.high[index]
        if 0 < low < MAX_ZERO_BOUND_RATIO * high:
            low = ZERO_BOUND_FRACTION * high
        min_change = MIN_SIGNAL_CHANGE + NOISE_SIGNAL_CHANGE * noise
        points = self._build_line(base, index, low, high, DETECTION_POINT_COUNT)
        if not find_undersampled_changes((yield from self.profile.compute_signal(points)), min_change).size:
            return None
        points = self._build_line(base, index, low, high, CYCLE_COUNT_POINT_COUNT)
        signal = yield from self.profile.compute_signal(points)
        changes = find_undersampled_changes(signal, min_change)
        if not changes.size:
            return None
        values, shifted = points[:, index], points.copy()
        relative_step = NOISY_RELATIVE_SLOPE_STEP if noise else RELATIVE_SLOPE_STEP
        shifted[:, index] += relative_step * np.minimum(np.abs(values), high - low)
        slopes = ((yield from self.profile.compute_signal(shifted)) - signal) / (shifted[:, index] - values)
        oscillation = fit_oscillation(values, slopes, changes, low, high)
        return oscillation if oscillation and oscillation.cycle_count > MIN_CYCLE_COUNT else None

    def _build_line(self, base: Array, index: int, low: float, high: float, point_count: int) -> Array:
        """Return increasing points along one parameter, stratified in each coordinate that may be the even one."""
        exponents = WIDE_RANGE_EXPONENTS if 0 < MIN_WIDE_RATIO * low < high else (1.0,)
        count = point_count // len(exponents)
        fractions = (np.arange(count) + self.rng.random((len(exponents), count))) / count
        values = [
            Oscillation(low, high, exponent, 0).compute_values(row)
            for exponent, row in zip(exponents, fractions, strict=True)
        ]
        points = np.tile(base, (fractions.size, 1))
        points[:, index] = np.sort(values, axis=None)
        return points

    def scan_grid(self, index: int, oscillation: Oscillation) -> SearchTask[tuple[Array, float]]:
        """Resolve every cycle along parameter `index`, with random values of the other members.

        Returns:
            A start at each competitive peak, shape (n, d), and the number of cycles that the grid could resolve.
        """
        effort = self.problem.effort
        density = PROJECTED_POINTS_PER_CYCLE if self.profile.amplitude is None else POINTS_PER_CYCLE
        cycle_count = oscillation.cycle_count + EXTRA_CYCLE_COUNT
        point_count = int(effort * min(density * cycle_count, MAX_GRID_POINT_COUNT))
        cycle_width = density * effort / point_count

        def score_fractions(parents: Array, fractions: Array, keep_share: float) -> SearchTask[ProfiledPoints]:
            is_kept = self.rng.random(parents.shape) < keep_share
            points = np.where(is_kept, parents, self._interleave_members(self._draw_candidates(parents, 0, 0)))
            points[:, index] = oscillation.compute_values(np.clip(fractions, 0, 1))
            return self.profile.score_points(self.profile.box.clip_points(points))

        def compute_log_widths(points: Array) -> Array:
            """Return the log of each peak's width over the narrowest: of equal aliases, the widest has the mass."""
            max_slope = oscillation.compute_slopes(np.array([oscillation.low, oscillation.high])).max()
            return np.log(max_slope / oscillation.compute_slopes(points[:, index]))

        fractions = (np.arange(point_count) + self.rng.random(point_count)) / point_count
        keep_share = 0.5 if self.profile.amplitude is None else 0
        scored = yield from score_fractions(np.tile(self.best.point, (point_count, 1)), fractions, keep_share)
        parent_count = int(effort * np.clip(PARENTS_PER_CYCLE * oscillation.cycle_count, *PARENT_COUNT_RANGE))
        # A negative amplitude is the same peak at another phase, so the ranking ignores the amplitude's bounds.
        scores = scored.unbounded_gains + compute_log_widths(scored.points)
        peaks = _select_separated(fractions, scores, MIN_PEAK_SEPARATION * cycle_width, parent_count)
        if not len(peaks):
            return scored.points[peaks], point_count / density
        parents, fractions = scored[peaks], fractions[peaks]
        child_count = GRID_CHILD_COUNT if np.delete(self.profile.is_member, index).any() else SINGLE_MEMBER_CHILD_COUNT
        for jitter, keep_share in REFINEMENT_SCHEDULE:
            child_fractions = np.repeat(fractions, child_count)
            child_fractions += jitter * cycle_width * self.rng.normal(size=len(child_fractions))
            children = yield from score_fractions(
                np.repeat(parents.points, child_count, axis=0), child_fractions, keep_share
            )
            best_children = find_group_maxima(children.gains, len(fractions))
            fractions = np.where(
                children.gains[best_children] > parents.gains, child_fractions[best_children], fractions
            )
            parents = _select_best_children(parents, children)
        gains = parents.gains - self._estimate_null_gain(scored)
        scores = gains + compute_log_widths(parents.points)
        alias_count = np.sum(scores > ALIAS_GAIN_FRACTION * gains.max() - ALIAS_LOG_RATIO)
        start_count = int(np.clip(alias_count, MIN_GRID_START_COUNT, effort * MAX_ALIAS_COUNT))
        return parents.points[np.argsort(-scores, kind="stable")[:start_count]], point_count / density


def _select_best_children(parents: ProfiledPoints, children: ProfiledPoints) -> ProfiledPoints:
    """Return the best of each parent and its children, which are consecutive and equally many."""
    best = children[find_group_maxima(children.gains, len(parents.gains))]
    is_better = best.gains > parents.gains
    return ProfiledPoints(
        np.where(is_better[:, None], best.points, parents.points),
        np.maximum(best.gains, parents.gains),
        np.maximum(best.unbounded_gains, parents.unbounded_gains),
    )


def _select_separated(positions: Array, scores: Array, min_distance: float, count: int) -> Array:
    """Return the indices of up to `count` highest scores whose positions are `min_distance` apart."""
    scores = np.nan_to_num(scores, nan=-np.inf)
    selected: list[int] = []
    while len(selected) < count and scores.max() > -np.inf:
        selected.append(index := int(scores.argmax()))
        scores[np.abs(positions - positions[index]) < min_distance] = -np.inf
    return np.array(selected, int)
