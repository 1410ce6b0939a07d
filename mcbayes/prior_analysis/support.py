"""Search for points in the support of a `log_prior`."""

import bisect

import numpy as np

from mcbayes.model.callables import BoundCallable
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.comparisons import TracedComparison, has_untraced_values, trace_comparisons
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior

type Breakpoints = list[list[float]]  # for each column, the sorted values that `log_prior` compares it with

# All of these are heuristics.
PENALTY_THRESHOLD = -1e5  # a lower log-prior is taken for a penalty in place of -inf
INITIAL_DRAW_COUNT = 200
START_DRAW_COUNT = 50  # of those, the number that take the values of `start`

RANDOM_ROUND_COUNT = 25
RANDOM_DRAW_COUNT = 4000
ORDINARY_DRAW_COUNT = 3000  # of those, the number at the magnitudes of most hand-written bounds
SIGN_PROBABILITIES = (0.25, 0.75)  # negative, positive
LOG10_MAGNITUDE = (0.3, 1.1)  # mean, standard deviation
SORTED_DRAW_STRIDE = 4  # these draws are sorted and share a scale, for simplex and ordering constraints
SORTED_LOG10_SD = 1.5
EXTERIOR_ROUND_COUNT = 50
TRACED_POINT_COUNT = 50

WALK_STEP_COUNT = (300, 30)  # a constant, and a number per dimension
MAX_ALLOWED_STEP_COUNT = 20
MAX_BREAKPOINT_COUNT = 40
RANDOM_COMPARISON_PROBABILITY = 0.2
SATISFIED_RESET_PROBABILITY = 0.5  # of a new direction for an array comparison that has reached its direction
UNSATISFIED_RESET_RATE = 0.2  # otherwise; divided by the array's length
STEP_FRACTIONS = (0.05, 0.95)  # of the distance to the next breakpoint
BREAKPOINT_TOLERANCE = 1e-9  # relative


def find_support(log_prior: GuardedLogPrior, start: Array, rng: np.random.Generator) -> tuple[Array, Breakpoints]:
    """Search for points that the prior allows.

    Args:
        log_prior: The prior.
        start: The user's start, with NaN for missing values, shape (d,).
        rng: The source of randomness.

    Returns:
        The allowed points, shape (n, d), where n may be 0; and the breakpoints.

    Raises:
        Exception: That of `log_prior`, if it raises at every point.
    """
    points = log_prior.declared.draw_points(rng, INITIAL_DRAW_COUNT)
    points[:START_DRAW_COUNT] = np.where(np.isnan(start), points[:START_DRAW_COUNT], start)
    values = log_prior(points)
    visited, breakpoints = _walk_across_comparisons(log_prior, points[np.argmax(values > PENALTY_THRESHOLD)], rng)
    points = np.vstack([points, visited])
    values = np.r_[values, log_prior(visited)]
    if log_prior.first_error is not None:
        is_declared = log_prior.declared.compute_log_density(points) > -np.inf
        if np.isnan(values[is_declared]).all():
            raise log_prior.first_error
    for _ in range(RANDOM_ROUND_COUNT):
        if (values > PENALTY_THRESHOLD).any():
            break
        if not visited.size and (values > -np.inf).any() and np.nanstd(values) != 0:
            break  # a smooth prior without comparisons, whose peak the axis scans will find
        new_points = _draw_search_points(log_prior, start, rng)
        points = np.vstack([points, new_points])
        values = np.r_[values, log_prior(new_points)]
    if (values > PENALTY_THRESHOLD).any():
        return points[values > PENALTY_THRESHOLD], breakpoints
    best_count = int((values > -np.inf).any())
    return points[np.argsort(-values)[:best_count]], breakpoints


def find_exterior_points(log_prior: GuardedLogPrior, bounds: Array, rng: np.random.Generator) -> Array:
    """Return allowed points outside `bounds`, shape (n, d), by random search if some comparisons are not traceable."""
    declared, function = log_prior.declared, log_prior.model.prior_term
    found = np.empty((0, len(bounds)))
    if not isinstance(function, BoundCallable) or np.array_equal(bounds, declared.bounds):
        return found
    for round_index in range(EXTERIOR_ROUND_COUNT):
        points = _draw_search_points(log_prior, np.full(len(bounds), np.nan), rng)
        points = points[((points < bounds[:, 0]) | (points > bounds[:, 1])).any(axis=1)]
        traced = points[:TRACED_POINT_COUNT]
        if round_index == 0 and not any(has_untraced_values(function, declared.expand_points, x) for x in traced):
            break
        found = np.vstack([found, points[log_prior(points) > PENALTY_THRESHOLD]])
    return found


def _draw_search_points(log_prior: GuardedLogPrior, start: Array, rng: np.random.Generator) -> Array:
    """Draw from the declared priors, with most values of the unbounded parameters at ordinary magnitudes."""
    is_unbounded = log_prior.declared.is_unbounded
    points = log_prior.declared.draw_points(rng, RANDOM_DRAW_COUNT)
    shape = (ORDINARY_DRAW_COUNT, is_unbounded.sum())
    signs = rng.choice([-1, 1], shape, p=SIGN_PROBABILITIES)
    ordinary = signs * 10 ** rng.normal(*LOG10_MAGNITUDE, shape)
    fractions = rng.random(ordinary[::SORTED_DRAW_STRIDE].shape)
    scales = 10 ** rng.normal(0, SORTED_LOG10_SD, (len(fractions), 1))
    ordinary[::SORTED_DRAW_STRIDE] = np.sort(fractions * scales, axis=1)
    points[:ORDINARY_DRAW_COUNT, is_unbounded] = ordinary
    points[::2] = np.where(np.isnan(start), points[::2], start)
    return points


def _walk_across_comparisons(
    log_prior: GuardedLogPrior, point: Array, rng: np.random.Generator
) -> tuple[Array, Breakpoints]:
    """Reverse one comparison per step: usually the last, which rejected the point. Return the points visited."""
    declared, function = log_prior.declared, log_prior.model.prior_term
    breakpoints: Breakpoints = [[] for _ in point]
    if not isinstance(function, BoundCallable):
        return np.empty((0, len(point))), breakpoints
    target_signs: dict[int, float] = {}  # by the index of the comparison
    visited = []
    allowed_count = 0
    for _ in range(WALK_STEP_COUNT[0] + WALK_STEP_COUNT[1] * len(point)):
        comparisons = trace_comparisons(function, declared.expand_points, point, ~declared.is_integer)
        if not comparisons:
            break
        _add_breakpoints(breakpoints, comparisons, point)
        is_allowed = log_prior(point[None])[0] > PENALTY_THRESHOLD
        allowed_count += is_allowed
        if allowed_count > MAX_ALLOWED_STEP_COUNT:
            break
        is_random = is_allowed or rng.random() < RANDOM_COMPARISON_PROBABILITY
        index = int(rng.integers(len(comparisons))) if is_random else len(comparisons) - 1
        target_signs[index] = _choose_sign(comparisons[index], target_signs.get(index), rng)
        point = _cross_comparison(comparisons[index], target_signs[index], point, breakpoints, rng)
        is_inside = (point >= declared.bounds[:, 0]) & (point <= declared.bounds[:, 1]) & np.isfinite(point)
        if not is_inside.all():
            point = np.where(is_inside, point, declared.draw_points(rng, 1)[0])
        visited.append(point)
    return np.reshape(visited, (-1, len(point))), breakpoints


def _add_breakpoints(breakpoints: Breakpoints, comparisons: list[TracedComparison], point: Array) -> None:
    for comparison in comparisons:
        for _, column, value in comparison.find_crossings(point):
            known = breakpoints[column]
            if np.isfinite(value) and value not in known and len(known) < MAX_BREAKPOINT_COUNT:
                bisect.insort(known, float(value))


def _choose_sign(comparison: TracedComparison, previous_sign: float | None, rng: np.random.Generator) -> float:
    """Return the target sign of left - right. An array keeps its target for many steps, which sorting it requires."""
    signs = np.sign(comparison.left - comparison.right)
    if len(signs) == 1 and signs[0]:
        return float(-signs[0])
    if previous_sign is not None:
        is_satisfied = np.all(signs == previous_sign)
        reset_probability = SATISFIED_RESET_PROBABILITY if is_satisfied else UNSATISFIED_RESET_RATE / len(signs)
        if rng.random() >= reset_probability:
            return previous_sign
    return float(rng.choice([-1, 1]))


def _cross_comparison(
    comparison: TracedComparison, target_sign: float, point: Array, breakpoints: Breakpoints, rng: np.random.Generator
) -> Array:
    """Return a point near `point` at which left - right has the target sign."""
    differences = comparison.left - comparison.right
    crossings = {crossing.element: crossing for crossing in comparison.find_crossings(point)}
    moved = point.copy()
    for element in np.flatnonzero(np.sign(differences) != target_sign).tolist():
        gradient = comparison.gradients[element]
        if element in crossings:  # move to between this breakpoint and the next
            _, column, value = crossings[element]
            side = target_sign * np.sign(gradient[column])
            distances = [side * (other - value) for other in breakpoints[column]]
            min_distance = BREAKPOINT_TOLERANCE * abs(value)
            gap = min((distance for distance in distances if distance > min_distance), default=abs(value) or 1.0)
            moved[column] = value + side * rng.uniform(*STEP_FRACTIONS) * gap
        else:  # reflect in the hyperplane, which swaps a and b in a < b
            difference = differences[element] + gradient @ (moved - point)
            if np.sign(difference) != target_sign:
                change = target_sign * (abs(difference) or rng.random()) - difference
                moved += change * gradient / (gradient @ gradient)
    return moved
