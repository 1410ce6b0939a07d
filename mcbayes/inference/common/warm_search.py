"""The mode search of a refit. The earlier search counts for it if the model has changed little throughout the prior.

The ordinary stages follow in either case, so any sign of a missed mode lengthens the search as it does a new one.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.inference.common.evaluations import DensityPoints, Evaluations
from mcbayes.inference.common.mode_search.optimization.problem import SearchEvaluator, SearchProblem
from mcbayes.inference.common.mode_search.optimization.rounds import optimize_starts
from mcbayes.inference.common.mode_search.optimization.state import MIN_ROUND_COUNT, GlobalSearchState
from mcbayes.inference.common.mode_search.optimization.stopping import POOR_FIT_BUDGET_FACTOR, compute_base_budget
from mcbayes.inference.common.mode_search.optimization.summary import summarize_search
from mcbayes.inference.common.mode_search.search import start_search
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.search_recording import compute_search_ranges
from mcbayes.inference.common.warm_start import WarmStart
from mcbayes.numerics.arrays import Array
from mcbayes.stats.diagnostics import compute_fit_probability
from mcbayes.stats.search_record import SearchRecord

# All heuristic; tests/benchmarks/warm_start.py compares the detection of a gained mode with that of a new search.
# A deficit is the log-density of the best optimum minus that of a point.
SURVEY_POINT_COUNT = 16
MIN_DEFICIT_RATIO, MAX_MEDIAN_DEFICIT_RATIO, DEFICIT_MARGIN = 0.6, 1.6, 3.0  # new to old; the margin is plus d
MAX_LOG_GAIN = 7.0  # half of the deficit up to which the search keeps modes
FEATURE_SIGNIFICANCE_LEVEL, MAX_GAIN_FRACTION = 1e-3, 0.3
MIN_CHANGED_FRACTION = 0.5  # of the higher half of the probes; at the others, a change can be below the tolerance
MIN_HIGH_PROBE_COUNT = 12  # a much narrower prior leaves too few to test a new likelihood
MAX_ADMITTED_FRACTION = 0.05  # of the probes, at which the likelihood was zero
MAX_SQUARED_SHIFT, SQUARED_SHIFT_PER_DIMENSION = 9.0, 2.0  # of an optimum, in standard deviations
MIN_ANTIMODE_DEPTH = 0.05
RELATIVE_TOLERANCE, RELATIVE_ROUNDING_ERROR = 1e-4, 1e-12  # the first exceeds the error of a predicted probe
NOISE_TOLERANCE = 6.0  # in standard deviations of the noise
# Quantile levels of one parameter's prior:
PRIOR_SCAN_LEVELS, POSTERIOR_SCAN_LEVELS, OUTER_LEVELS = np.linspace(0, 1, 256), np.linspace(0, 1, 32), (0.1, 0.9)
QUANTILE_DRAW_COUNT = 1000
SUSPECT_START_COUNT = 3


@np.errstate(all="ignore")
def start_warm_search(
    problem: SearchProblem, warm_start: WarmStart, rng: np.random.Generator, max_calls: int | None
) -> SearchState:
    """Replace `start_search` in a refit."""
    record, starts = warm_start.record, warm_start.modes[:0]
    if record and problem.start is not None and np.isnan(record.points[0]).sum() <= 1:
        search = start_search(problem, rng, min(SURVEY_POINT_COUNT, max_calls or SURVEY_POINT_COUNT))
        assert search.optimization is not None
        replay = _SearchReplay(search.optimization, problem, record, rng)
        if state := replay.resume_search(warm_start.modes):
            return replace(search, optimization=state, call_count=search.call_count + replay.evaluator.call_count)
        starts = replay.suspect_points
    search = start_search(problem, rng, max_calls)
    if record is None or search.optimization is None or not len(starts):
        return search
    state = optimize_starts(replace(search.optimization, noise=record.noise), SearchEvaluator(problem), starts)
    return replace(search, optimization=replace(state, noise=np.nan))


class _SearchReplay:
    """Evaluates the new model at the points of `record`, which lacks at most one of its parameters.

    Attributes:
        suspect_points: The probes at which the density has risen most, shape (n, d).
    """

    def __init__(
        self, state: GlobalSearchState, problem: SearchProblem, record: SearchRecord, rng: np.random.Generator
    ) -> None:
        self.state, self.problem, self.record = replace(state, noise=record.noise), problem, record
        self.evaluator, self.is_new = SearchEvaluator(problem), np.isnan(record.points[0])
        self.prior_draws, self.suspect_points = problem.draw_prior(rng, QUANTILE_DRAW_COUNT), record.points[:0]

    def resume_search(self, modes: Array) -> GlobalSearchState | None:
        """Return a state that is credited with the earlier search, or None if the change is not small."""
        state, record = self.state, self.record
        if self.problem.density.space.integer.any() or not self.is_prior_similar():
            return None
        starts = self.fill_points(np.vstack([record.points[: len(record.hit_counts)], modes]))
        if self.is_new.any() and not self.scan_new_parameter(starts):
            return None
        state = self.state = optimize_starts(state, self.evaluator, starts)
        if not (state.optima and self.inherit_hit_counts()):
            return None

        is_probe = ~np.isnan(record.log_likelihood)
        points = np.where(self.is_new, state.optima[0].point, record.points[is_probe])
        probes = self.problem.density.evaluate_points(points)
        if not self.is_density_similar(probes, (record.log_prior + record.log_likelihood)[is_probe]):
            return None
        is_changed = self.find_changes(probes.log_likelihood, record.log_likelihood[is_probe])
        if not is_changed.any() and not self.is_new.any():
            is_small = not self.has_same_prior()  # otherwise any change lies between the probes
        else:  # a change of the likelihood at only some probes is how a new narrow mode shows
            highest = np.argsort(-probes.log_likelihood)[: np.isfinite(probes.log_likelihood).sum() // 2 + 1]
            is_global = self.is_new.any() or is_changed[highest].mean() > MIN_CHANGED_FRACTION
            is_small = is_global and len(highest) > MIN_HIGH_PROBE_COUNT and self.excludes_new_feature()
        return self.credit_search(probes.to_density_points()) if is_small else None

    def fill_points(self, points: Array) -> Array:
        """Return `points` (n, d) within the bounds, and with one allowed value for the new parameter."""
        return self.state.box.clip_points(np.where(self.is_new, self.state.base_points[0], points))

    def evaluate_prior(self, points: Array) -> Array:
        return self.problem.density.evaluate_prior(np.where(self.is_new, self.state.base_points[0], points))

    def is_prior_similar(self) -> bool:
        """Return whether the new prior has no new support, favors no region much more, and has no spike."""
        record, ranges = self.record, compute_search_ranges(self.state.box, self.problem.density.space, margin=0)
        is_wider = (ranges[:, 0] < record.ranges[:, 0]) | (ranges[:, 1] > record.ranges[:, 1])
        if is_wider.any() or np.any(np.isinf(record.ranges) & np.isfinite(ranges)):  # now searched at new scales
            return False
        gains = self.evaluate_prior(record.points) - record.log_prior
        if not np.isfinite(gains[0]) or np.any(gains - gains[0] > MAX_LOG_GAIN):
            return False
        slices = (self.build_slice(index, PRIOR_SCAN_LEVELS) for index in range(len(self.is_new)))
        is_same = self.has_same_prior() and not self.is_new.any()
        return is_same or all(_is_unimodal(self.problem.density.evaluate_prior(points)) for points in slices)

    def has_same_prior(self) -> bool:
        log_prior = self.evaluate_prior(self.record.points)
        has_same_support = np.array_equal(np.isfinite(log_prior), np.isfinite(self.record.log_prior))
        return has_same_support and not self.find_changes(log_prior, self.record.log_prior).any()

    def build_slice(self, index: int, levels: ArrayLike) -> Array:
        """Return the earlier optimum with parameter `index` at the prior quantiles `levels` (n,), shape (n, d)."""
        values = np.nanquantile(self.prior_draws[:, index], levels, method="nearest")
        return np.where(np.arange(len(self.is_new)) == index, values[:, None], self.fill_points(self.record.points[0]))

    def scan_new_parameter(self, starts: Array) -> bool:
        """Set it in `starts` to its best value at the earlier optimum. Return whether that is the only maximum."""
        points = self.build_slice(int(self.is_new.argmax()), POSTERIOR_SCAN_LEVELS)
        log_density = self.evaluator.evaluate_points(points).log_density
        starts[:, self.is_new] = points[log_density.argmax(), self.is_new]
        return _is_unimodal(log_density)

    def inherit_hit_counts(self) -> bool:
        """Add the earlier hits to the nearest optima. Return False if an earlier optimum has none nearby."""
        state, hit_counts = self.state, self.record.hit_counts
        optima, points = list(state.optima), self.record.points[: len(hit_counts)]
        distances = np.array([self.compute_squared_shifts(points, index) for index in range(len(optima))])
        if not distances[0].min() < MAX_SQUARED_SHIFT + SQUARED_SHIFT_PER_DIMENSION * len(self.is_new):
            return False
        for index, hit_count in zip(distances.argmin(axis=0), hit_counts, strict=True):
            optima[index] = replace(optima[index], hit_count=optima[index].hit_count + int(hit_count) - 1)
        self.state = replace(state, optima=tuple(optima))
        return optima[0].has_converged and not optima[0].is_singular

    def compute_squared_shifts(self, points: Array, optimum_index: int) -> Array:
        """Return the squared distances of earlier `points` (n, d) from an optimum, at the nearest new parameter."""
        optimum = self.state.optima[optimum_index]
        offsets = self.state.box.compute_offsets(points, optimum.point)[:, ~self.is_new]
        axes = (optimum.compute_axes() / optimum.widths[:, None])[~self.is_new]
        return np.sum(np.linalg.lstsq(axes, (offsets / optimum.widths[~self.is_new]).T)[0] ** 2, axis=0)

    def is_density_similar(self, probes: Evaluations, old_log_density: Array) -> bool:
        """Return whether the deficits of all `probes` are about as before, or larger."""
        margin = DEFICIT_MARGIN + len(self.is_new)
        old_deficits = old_log_density[0] - old_log_density
        ratios = (self.state.optima[0].log_density - probes.log_density + margin) / (old_deficits + margin)
        is_admitted = np.isinf(old_deficits) & np.isfinite(probes.log_density)
        is_comparable = np.isfinite(old_deficits) & np.isfinite(probes.log_density)
        ratios = ratios[is_comparable]
        self.suspect_points = probes.points[is_comparable][np.argsort(ratios)[:SUSPECT_START_COUNT]]
        is_bounded = len(ratios) and ratios.min() > MIN_DEFICIT_RATIO and np.median(ratios) < MAX_MEDIAN_DEFICIT_RATIO
        return bool(is_bounded and is_admitted.mean() <= MAX_ADMITTED_FRACTION)

    def find_changes(self, new_values: Array, old_values: Array) -> Array:
        """Return the mask of the finite log values that have changed relative to the first."""
        changes = (new_values - new_values[0]) - (old_values - old_values[0])
        tolerances = RELATIVE_TOLERANCE * np.abs(old_values - old_values[0]) + RELATIVE_ROUNDING_ERROR * abs(
            old_values[0]
        )
        return np.isfinite(changes) & (np.abs(changes) > tolerances + NOISE_TOLERANCE * self.record.noise)

    def excludes_new_feature(self) -> bool:
        """Return whether the fit is too good for the data to have a new feature that the probes would not show."""
        record, summary = self.record, summarize_search(self.state, self.problem)
        gain = record.min_feature_gain - MAX_LOG_GAIN
        if np.isfinite(gain) and np.isfinite(summary.chi_squared + record.reduced_chi_squared):
            remainder = max(summary.chi_squared - 2 * gain, 0) / np.minimum(record.reduced_chi_squared, 1)
            probability = 1 - compute_fit_probability(remainder, summary.degrees_of_freedom)
            return gain > 0 and probability < FEATURE_SIGNIFICANCE_LEVEL
        # Such a feature would lower the maximum by its gain. A rise could hide it, as a new normalization does.
        return abs(self.state.optima[0].log_likelihood - record.log_likelihood[0]) < MAX_GAIN_FRACTION * gain

    def credit_search(self, probes: DensityPoints) -> GlobalSearchState:
        """Optimize from the likeliest starts of another basin, and count the earlier search's stages as done."""
        state, starts = self.state, self.suspect_points[:1]
        if self.is_new.any():
            starts = np.vstack([starts, self.build_slice(int(self.is_new.argmax()), OUTER_LEVELS)])
        state = optimize_starts(state, self.evaluator, starts)
        max_credit = int(POOR_FIT_BUDGET_FACTOR * compute_base_budget(self.problem))
        return replace(
            state,
            draws=np.vstack([state.draws, probes.points]),
            draw_log_density=np.r_[state.draw_log_density, probes.log_density],
            round_count=MIN_ROUND_COUNT,
            call_count=min(self.record.call_count, max_credit) + self.evaluator.call_count,
            analyzed_log_density=self.state.optima[0].log_density,
        )


def _is_unimodal(log_values: Array) -> bool:
    """Return whether no element is below both an earlier and a later one by MIN_ANTIMODE_DEPTH."""
    envelope = np.minimum(np.maximum.accumulate(log_values), np.maximum.accumulate(log_values[::-1])[::-1])
    return not np.any(envelope - log_values > MIN_ANTIMODE_DEPTH)
