"""The support, propriety and reference distribution of a log_prior, and the completion of a start."""

import gc
import math
import weakref
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from mcbayes.distributions.diffuse_prior import DiffusePrior
from mcbayes.exceptions import RunStoppedError
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior
from mcbayes.prior_analysis.importance_sampling import draw_weighted_points
from mcbayes.prior_analysis.reference import get_reference
from mcbayes.prior_analysis.support import find_support
from tests.prior_analysis.log_priors import HIGH, IMPROPER, LOW, PROPER, build_indicator, build_model, is_ordered


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_prior_is_named_and_still_covered(name):
    parameters, log_prior, names = IMPROPER[name]
    model = build_model(parameters, log_prior)
    reference = get_reference(model)
    assert set(reference.improper_names) == names
    if name != "raises below zero":
        assert np.mean(model.evaluate_prior(reference.draw_points(np.random.default_rng(0), 500)) > -inf) > 0.2


@pytest.mark.parametrize("name", ["chained box", "array box", "negated box"])
def test_a_box_is_found_exactly(name):
    np.testing.assert_array_equal(get_reference(build_model(*PROPER[name][:2])).bounds, np.column_stack([LOW, HIGH]))


@pytest.mark.parametrize(
    ("log_prior", "vectorized"),
    [
        (lambda x0, x1: 0 if 67 < x0 < 68 and -19.4 < x1 < -19.3 else -inf, False),
        (lambda x0, x1: np.where((x0 > 67) & (x0 < 68) & (x1 > -19.4) & (x1 < -19.3), 0, -inf), True),
        (lambda t: np.where(((t > [67, -19.4]) & (t < [68, -19.3])).all(axis=1), 0, -inf), True),
    ],
)
def test_a_box_is_found_by_name_and_vectorized(log_prior, vectorized):
    assert get_reference(build_model(2, log_prior, vectorized=vectorized)).bounds.tolist() == [[67, 68], [-19.4, -19.3]]


@given(st.lists(st.tuples(st.integers(-30, 30), st.integers(-9, 9), st.integers(1, 9)), min_size=1, max_size=4))
def test_a_box_is_found_in_any_units(sides):
    box = [[low * 10.0**exponent, (low + width) * 10.0**exponent] for exponent, low, width in sides]
    model = build_model(
        len(box), build_indicator(lambda t: all(low <= x < high for x, (low, high) in zip(t, box, strict=True)))
    )
    np.testing.assert_allclose(get_reference(model).bounds, box, rtol=1e-15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parameters", "log_prior", "allowed"),
    [
        (2, PROPER["triangle"][1], [[0.998, 0.999], [0.001, 0.002]]),
        (2, PROPER["disc"][1], [[0.9999, 0], [0, -0.9999]]),
        (3, PROPER["diagonal boxes"][1], [[0.5] * 3, [16.9] * 3]),
        (4, build_indicator(is_ordered), [[-9e9, -8e9, -7e9, -6e9], [6e9, 7e9, 8e9, 9e9]]),
        ({"k": stats.poisson(1), "x": (0, inf)}, build_indicator(lambda t: t[1] < t[0] + 1), [[30, 30.5]]),
        ({"k": stats.poisson(0.001), "x": (0, inf)}, build_indicator(lambda t: t[1] < t[0] + 1), [[30, 30.5]]),
        (2, build_indicator(lambda t: 0 < t[0] < 1 and 0 < t[1] < (1 if t[0] > 0.02 else 50)), [[0.01, 49]]),
    ],
)
def test_bounds_include_every_allowed_point(parameters, log_prior, allowed):
    model = build_model(parameters, log_prior)
    low, high = get_reference(model).bounds.T
    assert np.all(model.evaluate_prior(allowed) > -inf)
    assert np.all((low <= allowed) & (allowed <= high))


def test_an_untraceable_box_needs_a_start():
    def compute_log_prior(t):
        return 0.0 if int(t[0] * 10) == 12345 and int(t[1] * 10) == -777 else -inf

    with pytest.raises(ValueError, match=r"Declare bounds for x0, x1.*start="):
        get_reference(build_model(2, compute_log_prior))
    bounds = get_reference(build_model(2, compute_log_prior), {"x0": 1234.55, "x1": -77.75}).bounds
    np.testing.assert_allclose(bounds, [[1234.5, 1234.6], [-77.8, -77.7]])


@pytest.mark.parametrize(
    ("log_prior", "error", "message"),
    [
        (lambda t: t.misspelled, AttributeError, "misspelled"),
        (lambda t: 0.0 if t[0] > 0 else None, TypeError, "log_prior returned None"),
        (lambda t: 0.0 if t[0] > 0 else inf, ValueError, r"log_prior returned \+inf"),
        (lambda t: t[0] > 0, TypeError, "True or False"),
    ],
)
def test_a_faulty_log_prior_is_not_mistaken_for_an_edge(log_prior, error, message):
    with pytest.raises(error, match=message):
        get_reference(build_model(1, log_prior))


@pytest.mark.parametrize("ends", [(-inf, inf), (3, inf), (-inf, 0)])
def test_the_diffuse_prior_is_normalized_and_matches_its_draws(ends):
    diffuse = DiffusePrior.from_bounds(*ends)
    shift = np.linspace(-30, 120, 20_001)
    density = sum(
        np.exp(diffuse.logpdf(diffuse.center + side * np.exp(shift)) + shift)
        for side in ([diffuse.side] if diffuse.side else (-1, 1))
    )
    above = 1 - integrate.cumulative_trapezoid(density[::-1], -shift[::-1], initial=0)[::-1]
    with np.errstate(divide="ignore"):
        draws = np.log(np.abs(diffuse.rvs(4000, np.random.default_rng(0)) - diffuse.center))
    for level in (-20, -2, 0, 3, 25):
        assert np.mean(draws < level) == pytest.approx(np.interp(level, shift, above), abs=4 * 0.5 / math.sqrt(4000))


def test_a_start_may_be_integers_zero_or_partial_under_a_constraint():
    model = build_model({"a": (-1, 1), "b": (-1, 1), "c": (-inf, inf)}, build_indicator(lambda t: t[0] < t[1]))
    start = get_reference(model, {"b": 0, "c": 0}).start
    assert start.dtype == float
    assert start[0] < start[1] == start[2] == 0
    assert get_reference(model).start is None


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"a": 2}, "a=2.0, which its prior excludes"),
        ({"k": 0.5}, "an integer"),
        ({"a": 0.9, "b": 0.1, "k": 1}, "a=0.9, b=0.1, which the prior, with log_prior, excludes"),
        ({"a": 0.1, "b": 0.2, "k": 2}, "gives k=2, which the prior"),
        ({"aa": 0.5}, "'aa', which is not a parameter. Use a"),
        ({"a": math.nan}, "finite"),
        ({"f": 2}, "fixed at 1"),
        ([0.1, 0.2], "by name"),
    ],
)
def test_an_invalid_start_raises_an_error_that_names_it(start, message):
    parameters = {"a": (0, 1), "b": (0, 1), "k": stats.randint(0, 3), "f": 1}
    with pytest.raises((ValueError, TypeError), match=message):
        get_reference(build_model(parameters, build_indicator(lambda t: t[0] < t[1] and t[2] != 2)), start)


def test_the_reference_is_deterministic_and_does_not_use_the_global_generator():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (
        get_reference(build_model(*PROPER["disc"][:2])).draw_points(np.random.default_rng(0), 9) for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@pytest.mark.parametrize(
    ("ranges", "allows"),
    [
        ([(-1000, 1000), (-10, 10)], lambda t: t[1] < 0 or math.fabs(t[0] - 2) < 0.1),
        ([(0, 200), (0, 200)], lambda t: (t[0] > 100 and t[1] > 100) or math.hypot(t[0] - 2, t[1] - 1) < 1),
    ],
)
def test_a_small_support_component_behind_a_math_call_is_within_bounds(ranges, allows):
    low, high = get_reference(build_model(dict(zip("ab", ranges, strict=True)), build_indicator(allows))).bounds.T
    assert np.all((low < [2, 1]) & (high > [2, 1]))


@pytest.mark.parametrize("call_limit", [1, 150, 205, 700, 1500])
@pytest.mark.parametrize("vectorized", [False, True])
def test_prior_analysis_is_cancelled_within_one_call(call_limit, vectorized):
    call_count = 0

    def compute_log_prior(x0, x1):
        nonlocal call_count
        call_count += 1
        return np.where((x0 > 0) & (x0 < x1) & (x1 < 1), 0.0, -inf)

    def poll_limit():
        if call_count >= call_limit:
            raise RunStoppedError("call_limit was reached")

    call_limit = 1 + call_limit // 10 if vectorized else call_limit
    model = build_model(2, compute_log_prior, vectorized=vectorized)
    with enable_cancellation(poll_limit), pytest.raises(RunStoppedError):
        get_reference(model)
    assert call_count <= call_limit + 1


def test_the_cache_is_per_start_and_does_not_keep_a_model_alive():
    model = build_model({"a": (0, inf)}, None)
    assert get_reference(model) is get_reference(model)
    assert get_reference(model, {"a": 2}) is get_reference(model, {"a": 2.0}) is not get_reference(model)
    weak_model = weakref.ref(model)
    del model
    gc.collect()
    assert weak_model() is None


@pytest.mark.parametrize(
    ("dimension", "is_allowed"),
    [
        (9, lambda t: np.all(np.diff(t) > 0) and np.all(t > 100) and np.all(t < 101)),
        (13, lambda t: all(0.1 < float(x) < 9 for x in t)),
        (11, lambda t: is_ordered([0, *map(float, t), 10])),
    ],
    ids=["sorted_array", "untraceable_box", "untraceable_order"],
)
def test_a_small_support_is_found(dimension, is_allowed):
    log_prior = GuardedLogPrior(build_model(dimension, build_indicator(is_allowed)))
    with np.errstate(all="ignore"):
        points, _ = find_support(log_prior, np.full(dimension, np.nan), np.random.default_rng(0))
    assert len(points)
    assert all(map(is_allowed, points))


def test_a_term_that_a_much_larger_one_rounds_away_is_not_taken_for_flat():
    model = build_model(2, lambda t: -np.log1p(t[0] ** 2) - 0.5 * ((t[1] - 2455000.1) / 1e-5) ** 2)
    assert get_reference(model).improper_names == ()


@pytest.mark.slow
def test_an_edge_is_not_inferred_from_copies_of_the_start():
    """Random neighbors all miss the ball, so the only known points have x0 = 0.5, where x1 ends at 1."""

    def is_allowed(t):
        x0, x1, *others = map(float, t)
        return math.hypot(*others) < 1 and 0 < x0 < 1 and 0 < x1 < (1 if x0 > 0.1 else 50)

    start = {f"x{index}": 0.5 if index < 2 else 0 for index in range(14)}
    assert get_reference(build_model(14, build_indicator(is_allowed)), start).bounds[1, 1] >= 50


@pytest.mark.slow
@np.errstate(all="ignore")  # as the callers of a reference distribution do
def test_reference_of_a_ball_in_twenty_dimensions_is_efficient():
    """The ball fills 2.5e-8 of the cube that its axis profiles span."""
    model = build_model(20, build_indicator(lambda t: t @ t < 1))
    sample = draw_weighted_points(
        model.evaluate_prior, get_reference(model).distribution, 2000, np.random.default_rng(0)
    )
    assert sample.compute_efficiency() > 0.05


@pytest.mark.parametrize(
    ("dimension", "log_prior", "max_call_count"),
    [
        pytest.param(4, lambda t: -np.log1p(t * t).sum(), 8000, id="separable"),  # 11,000 with an adaptive fit
        pytest.param(*IMPROPER["strip"][:2], 75_000, id="divergent", marks=pytest.mark.slow),  # 100,000 in all rounds
    ],
)
def test_analysis_ends_as_soon_as_it_is_decided(dimension, log_prior, max_call_count):
    call_count = 0

    def count_calls(t):
        nonlocal call_count
        call_count += 1
        return log_prior(t)

    get_reference(build_model(dimension, count_calls))
    assert call_count < max_call_count


@pytest.mark.slow
def test_a_ridge_whose_integral_diverges_logarithmically_is_improper():
    def compute_log_prior(t):
        return -0.5 * np.sum(np.diff(t) ** 2, axis=1) - 0.5 * np.log1p(t[:, 0] ** 2)

    assert len(get_reference(build_model(10, compute_log_prior, vectorized=True)).improper_names) == 10
