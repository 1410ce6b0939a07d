"""Numerical detection of linear parameters, and of the components that an amplitude switches off."""

from dataclasses import dataclass

import numpy as np

from mcbayes.inference.common.mode_search.optimization.magnitudes import draw_multiscale_points
from mcbayes.inference.common.mode_search.optimization.neighbors import copy_inert_values, draw_neighbor_points
from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.common.mode_search.optimization.problem import (
    SearchBox,
    SearchEvaluations,
    SearchEvaluator,
    SearchTask,
)
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import gather_tasks

ROUNDING_TOLERANCE = 1e-9  # relative to the largest value on a test line
NOISE_TOLERANCE = 30.0  # in standard deviations of the noise; a third difference amplifies it 4.5 times
MIN_VARIATION = 100.0  # in tolerances; a flatter test line is no evidence of linearity
CONFIRMING_LINE_COUNT = 192
MAX_GATED_EFFECT = 0.01  # of a member's effect with the amplitude off, relative to its effect with it on
CLEAR_GATED_EFFECT = 1e-9
NOISE_EFFECT = 6.0  # in standard deviations of the noise
FIRST_ORDER_STEP = 1e-6  # relative to the amplitude's magnitude
NOISY_FIRST_ORDER_STEP = 0.02
FIRST_ORDER_TOLERANCE = 0.2
MAX_SIGNIFICANCE_RATIO = 5.0
ACTIVATION_POINT_COUNT = 60
REPEATED_ACTIVATION_COUNTS, MIN_ACTIVE_EFFECT = (200, 600), 1e-3  # further draws while the effect is smaller
ACTIVE_OFFSET_WIDTHS = 5.0  # conditional standard deviations


@dataclass(frozen=True)
class Component:
    """Nonlinear parameters, by index, that have no effect when the parameter `amplitude` is zero.

    The parameters that no amplitude switches off form one component whose `amplitude` is None.
    """

    amplitude: int | None
    members: tuple[int, ...]


def find_linear_parameters(
    evaluator: SearchEvaluator, box: SearchBox, bases: Array, noise: float, rng: np.random.Generator
) -> Array:
    """Find a set of parameters in which, jointly, the residuals are linear or the log-likelihood is quadratic.

    Args:
        evaluator: Evaluates the test lines.
        box: The parameters' ranges, which the test lines cross.
        bases: Points with a finite density through which to test, shape (n, d).
        noise: Standard deviation of the noise in the log-likelihood.
        rng: Draws the ends of the test lines.

    Returns:
        A mask, shape (d,).
    """
    identity = np.eye(len(box.low), dtype=bool)
    is_candidate = ~(box.periodic | box.integer)

    def test_masks(masks: Array) -> list[bool]:
        return evaluator.run_tasks([_test_linearity(mask, box, bases, noise, rng) for mask in masks])

    is_candidate[is_candidate] = test_masks(identity[is_candidate])
    if is_candidate.sum() < 2 or test_masks(is_candidate[None])[0]:
        return is_candidate
    is_linear = np.zeros_like(is_candidate)
    for mask in identity[is_candidate]:
        if not is_linear.any() or test_masks((is_linear | mask)[None])[0]:
            is_linear |= mask
    return is_linear


def _test_linearity(
    mask: Array, box: SearchBox, bases: Array, noise: float, rng: np.random.Generator
) -> SearchTask[bool]:
    """Test whether differences of the next order vanish on a line through each base, in the parameters of `mask`."""

    def analyze_base(base: Array) -> SearchTask[tuple[bool, bool]]:
        far_ends = np.where(base - box.low > box.high - base, box.low, box.high)
        direction = mask * (far_ends - base) * rng.uniform(0.5, 1, len(base))
        for shrink_factor in (1.0, 1e-3):  # the long line may overflow or leave a joint constraint
            line = yield base + shrink_factor * np.linspace(0, 1, 4)[:, None] * direction
            if np.isfinite(line.log_density).all():
                return _analyze_line(line, noise)
        return True, False

    is_polynomial, is_informative = zip(*(yield from gather_tasks(map(analyze_base, bases))), strict=True)
    return all(is_polynomial) and any(is_informative)


def _analyze_line(line: SearchEvaluations, noise: float) -> tuple[bool, bool]:
    """Return whether four evenly spaced points fit a linear model, and whether they vary enough to show it."""
    has_residuals = line.residuals.size > 0
    values = line.residuals if has_residuals else line.log_likelihood
    tolerance = ROUNDING_TOLERANCE * np.abs(values).max() + NOISE_TOLERANCE * noise
    is_polynomial = np.abs(np.diff(values, 2 if has_residuals else 3, axis=0)).max() <= tolerance
    is_polynomial &= has_residuals or np.diff(values, 2).max() <= tolerance  # a sum of squares is concave
    return bool(is_polynomial), bool(np.ptp(values, axis=0).max() > MIN_VARIATION * tolerance)


def confirm_linearity(evaluator: SearchEvaluator, noise: float, rng: np.random.Generator) -> bool:
    """Test a model that seems linear in all parameters on many more lines, in case it is a mixture of Gaussians."""
    starts, ends = evaluator.problem.draw_prior(rng, 2 * CONFIRMING_LINE_COUNT).reshape(2, CONFIRMING_LINE_COUNT, -1)
    points = np.linspace(starts, ends, 4, axis=1)
    probes = evaluator.evaluate_points(points.reshape(-1, points.shape[-1]))
    lines = (probes[indices] for indices in np.arange(len(probes.points)).reshape(-1, 4))
    return all(_analyze_line(line, noise)[0] for line in lines if np.isfinite(line.log_density).all())


def get_off_values(box: SearchBox) -> Array:
    """Return the allowed value nearest to zero of each parameter, shape (d,)."""
    return np.clip(0, box.lower, box.upper)


def find_active_point(
    evaluator: SearchEvaluator, box: SearchBox, optimum: LocalOptimum, decade_counts: Array, rng: np.random.Generator
) -> Array:
    """Return `optimum.point` with its inert parameters moved to where they have most effect, shape (d,).

    The structure of a component cannot be detected while it is outside the data or its amplitude is zero.
    """
    is_inert = optimum.find_inert_parameters(box)
    # The offset switches on a vanishing amplitude, and gives a copy of a fitted line a first-order effect.
    gaps = np.array([box.low, box.high]) - optimum.point
    longer_gaps = np.where(gaps[1] > -gaps[0], gaps[1], gaps[0])
    offsets = np.sign(longer_gaps) * np.minimum(ACTIVE_OFFSET_WIDTHS * optimum.widths, np.abs(longer_gaps) / 2)
    is_offset = ~box.integer & ~is_inert & (optimum.find_vanishing_parameters(box) | is_inert.any())
    base = optimum.point + offsets * is_offset
    if not is_inert.any():
        return base
    centers, widths = copy_inert_values(optimum, box, ACTIVATION_POINT_COUNT, rng)
    neighbors = draw_neighbor_points(centers, widths, box, rng)
    draws = draw_multiscale_points(evaluator.problem, box, decade_counts, ACTIVATION_POINT_COUNT, rng)
    draws = np.where(rng.random(draws.shape) < 0.5, neighbors, draws)
    for next_count in (*REPEATED_ACTIVATION_COUNTS, 0):
        points = np.where(is_inert, draws, base)
        values = evaluator.evaluate_points(np.vstack([base, points])).log_likelihood
        effects = np.nan_to_num(np.abs(values[1:] - values[0]), posinf=0)
        if effects.max() > MIN_ACTIVE_EFFECT or not next_count:
            break
        draws = np.vstack([points[effects.argmax()], evaluator.problem.draw_prior(rng, next_count)])
    return points[effects.argmax()] if effects.any() else base


def find_components(
    evaluator: SearchEvaluator,
    box: SearchBox,
    optimum: LocalOptimum,
    is_linear: Array,
    is_scanned: Array,
    bases: Array,
    alternatives: Array,
    decade_counts: Array,
    noise: float,
) -> tuple[Component, ...]:
    """Group the nonlinear parameters by the amplitude that switches them off.

    Args:
        evaluator: Evaluates the tests.
        box: The parameters' ranges.
        optimum: The best optimum.
        is_linear: Mask of the linear parameters, shape (d,).
        is_scanned: Mask of the nonlinear parameters to group, shape (d,).
        bases: Points at which no amplitude is zero, shape (n, d). The first is from `find_active_point`.
        alternatives: Another value of each parameter for each base, shape (n, d).
        decade_counts: See `probe_magnitudes`.
        noise: Standard deviation of the noise in the log-likelihood.

    Returns:
        Components that cover the scanned parameters, apart from nonlinear amplitudes. Only an inert parameter can
        belong to several.
    """
    nonlinear = np.flatnonzero(is_scanned)
    if not len(nonlinear):
        return ()
    off_values = get_off_values(box)
    can_vanish = (np.abs(off_values) < MAX_GATED_EFFECT * box.spans) & ~(box.periodic | box.integer)
    # A position at zero can nearly switch a line off. An amplitude that reaches zero does so exactly.
    is_exact = ~is_linear & (np.abs(off_values) < CLEAR_GATED_EFFECT**2 * box.spans)

    def find_members(amplitude: int, on_bases: Array, indices: Array, effects: Array) -> SearchTask[set[int]]:
        off_bases = on_bases.copy()
        off_bases[:, amplitude] = off_values[amplitude]
        max_step = box.spans[amplitude] * 10 ** -(decade_counts[amplitude] + 1)
        significance = abs(optimum.point[amplitude]) / optimum.widths[amplitude]
        if not is_linear[amplitude] and not (
            yield from _test_amplitude(off_bases, on_bases, significance, max_step, noise)
        ):
            return set()
        has_effect = effects > NOISE_TOLERANCE * noise
        is_member = (indices != amplitude) & has_effect.any(axis=0)
        is_tested = is_member.copy()
        for row in range(len(bases)):
            [remaining] = yield from _measure_effects(off_bases[[row]], alternatives[[row]], indices[is_tested])
            ratios = np.maximum(remaining - NOISE_EFFECT * noise, 0) / effects[row, is_tested]
            is_member[is_tested] = ~(
                ratios > (CLEAR_GATED_EFFECT if is_exact[amplitude] and not row else MAX_GATED_EFFECT)
            )
            # The other bases fit no data, so they cannot overrule a clear result at the first.
            is_clear = (row == 0) & (has_effect & np.isfinite(effects))[row, is_tested] & (ratios < CLEAR_GATED_EFFECT)
            is_tested[is_tested] = is_member[is_tested] & ~is_clear
            if not is_tested.any():
                break
        return set(indices[is_member].tolist())

    amplitudes = np.flatnonzero(can_vanish).tolist()
    effects = evaluator.run_task(_measure_effects(bases, alternatives, nonlinear))
    member_sets = evaluator.run_tasks(find_members(amplitude, bases, nonlinear, effects) for amplitude in amplitudes)
    members: dict[int, set[int]] = {}
    unassigned = set(nonlinear.tolist())
    # Linear amplitudes take their members first, except a lone one, which only normalizes the whole model.
    has_priority = is_linear & (is_linear.sum() > 1)
    pairs = zip(amplitudes, member_sets, strict=True)
    for amplitude, gated in sorted(pairs, key=lambda pair: (not has_priority[pair[0]], len(pair[1]))):
        if own_members := unassigned & gated:
            members[amplitude] = own_members
            unassigned -= {amplitude, *own_members}

    # Lines that are all absent from the optimum may share a width, which each switches off once the others are off.
    is_inert = optimum.find_inert_parameters(box)
    is_absent = can_vanish & (is_inert | (np.abs(optimum.point) < optimum.widths))
    absent_amplitudes = [amplitude for amplitude in members if is_absent[amplitude]]
    shared = np.array([index for index in sorted(unassigned) if is_inert[index]], int)

    def find_shared_members(amplitude: int) -> SearchTask[None]:
        others = [other for other in absent_amplitudes if other != amplitude]
        on_bases = bases.copy()
        on_bases[:, others] = off_values[others]
        shared_effects = yield from _measure_effects(on_bases, alternatives, shared)
        if gated := (yield from find_members(amplitude, on_bases, shared, shared_effects)):
            members[amplitude] = members.get(amplitude, set()) | gated
            unassigned.difference_update({amplitude, *gated})

    if absent_amplitudes and len(shared):
        candidates = sorted({*members, *unassigned, *np.flatnonzero(is_linear).tolist()})
        evaluator.run_tasks(find_shared_members(index) for index in candidates if is_absent[index])
    components = [Component(amplitude, tuple(sorted(indices))) for amplitude, indices in members.items()]
    return (*components, Component(None, tuple(sorted(unassigned)))) if unassigned else tuple(components)


def _measure_effects(bases: Array, alternatives: Array, indices: Array) -> SearchTask[Array]:
    """Return how much the log-likelihood changes when one parameter takes its alternative, shape (n, len(indices))."""
    dimension = bases.shape[1]
    masks = np.vstack([np.zeros(dimension, bool), np.eye(dimension, dtype=bool)[indices]])
    probes = yield np.where(masks, alternatives[:, None], bases[:, None]).reshape(-1, dimension)
    values = probes.log_likelihood.reshape(len(bases), -1)
    effects = np.abs(values[:, 1:] - values[:, :1])
    return np.where(np.isnan(effects), np.inf, effects)


def _test_amplitude(
    off_points: Array, on_points: Array, significance: float, max_step: float, noise: float
) -> SearchTask[bool]:
    """Test for a response proportional to the parameter, which tells an amplitude from a width or a lifetime.

    The points differ in that parameter alone, shape (n, d). The first one fits the data, so it decides if it can;
    otherwise the majority of those at which the parameter has an effect does. It may saturate beyond `max_step`.
    Its `significance` is its best value in conditional standard deviations, which for a position is far more than the
    loss from switching it off implies.
    """
    steps = (NOISY_FIRST_ORDER_STEP if noise else FIRST_ORDER_STEP) * (on_points - off_points)
    steps = steps if noise else np.clip(steps, -max_step, max_step)
    # Any smooth function is linear over a step that is small beside a nonzero bound.
    steps = np.sign(steps) * np.maximum(np.abs(steps), np.abs(off_points))
    lines = yield np.vstack([off_points, off_points + steps, off_points + 2 * steps, on_points[:1]])
    first, second = np.diff(lines.log_likelihood[:-1].reshape(3, -1), axis=0)
    is_proportional = np.abs(second - first) < FIRST_ORDER_TOLERANCE * np.abs(first)
    loss = abs(lines.log_likelihood[-1] - lines.log_likelihood[0])
    if significance > MAX_SIGNIFICANCE_RATIO * np.sqrt(1 + 2 * loss):
        return False
    if loss and not noise:
        return bool(is_proportional[0])
    return bool(2 * is_proportional.sum() > np.sum(np.abs(second) > NOISE_EFFECT * noise))
