"""The mode search alone, against least squares started at the true values and against quadrature."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from mcbayes.inference.common.mode_search.initializers import PointInitializer, SymmetryInitializer
from mcbayes.inference.common.mode_search.optimization.optima import select_significant_optima
from mcbayes.inference.common.mode_search.optimization.problem import SearchEvaluator
from mcbayes.inference.common.mode_search.optimization.stages import find_optima
from mcbayes.inference.common.mode_search.optimization.structure import Component
from mcbayes.inference.common.mode_search.optimization.summary import estimate_unseen_share, summarize_search
from tests.benchmarks.curve_families import FAMILIES, CurveFamily
from tests.benchmarks.mode_search import MAX_CHI_SQUARED_GAP, build_box_problem, simulate_problem

WIDE = (-1e4, 1e4)
POWER_LAW = CurveFamily(lambda x, a, b, c: a * x**b + c, (5, 2.2, 40), (WIDE, (-10, 10), WIDE), (1, 30), 40, 5)
each_interface = pytest.mark.parametrize("has_residuals", [True, False])


def search_problem(problem, seed=0):
    return find_optima(problem, np.random.default_rng(seed))


def build_plain_problem(bounds, compute_log_likelihoods, **masks):
    return build_box_problem(bounds, lambda points: (compute_log_likelihoods(points), points[:, :0]), **masks)


def evaluate_problem(problem, points):
    if not problem.residual_count:
        return problem.density.compute_log_density(points), points[:, :0]
    evaluations, residuals = problem.density.evaluate_with_residuals(points)
    return evaluations.log_density, residuals


def assert_reaches_oracle(state, expected_chi_squared):
    assert -2 * state.optima[0].log_likelihood < expected_chi_squared + MAX_CHI_SQUARED_GAP


@each_interface
@pytest.mark.parametrize("name", ["nanosecond_decay", "voigt_line", "rabi", "two_isotopes", "gompertz"])
def test_search_reaches_oracle(name, has_residuals):
    problem, expected = simulate_problem(FAMILIES[name], 0, has_residuals)
    state = search_problem(problem)
    assert_reaches_oracle(state, expected)
    assert summarize_search(state, problem).has_covered_prior


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_search_with_residuals_reaches_oracle_in_every_family(name):
    problem, expected = simulate_problem(FAMILIES[name], 0, has_residuals=True)
    assert_reaches_oracle(search_problem(problem), expected)


@pytest.mark.parametrize(
    "name",
    [
        "edge_with_line",  # a line outside the data
        "mossbauer",  # a doublet with one line outside the data
        "redshifted_lines",  # a template that can match the wrong line
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("alpha_peaks", "distant_line", "zeeman_triplet")),
    ],
)
def test_plain_function_reaches_oracle_under_bounds_far_wider_than_the_data(name):
    problem, expected = simulate_problem(FAMILIES[name], 0, has_residuals=False)
    assert_reaches_oracle(search_problem(problem), expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_two_sine_and_cosine_pairs_reach_the_aliases_with_most_mass(seed):
    """Evenly spaced times alias each period to many short ones, which have the same density and almost no mass."""
    times, rng = np.arange(120.0), np.random.default_rng(seed)
    y = rng.normal(3 * np.sin(2 * np.pi * times / 31 + 1) + 2 * np.sin(2 * np.pi * times / 13 + 2))

    def evaluate_likelihood(points):
        periods, sines, cosines = points.T.reshape(2, 3, -1, 1).swapaxes(0, 1)
        angles = 2 * np.pi * times / periods
        residuals = y - np.sum(sines * np.sin(angles) + cosines * np.cos(angles), axis=0)
        return -np.vecdot(residuals, residuals) / 2, residuals

    problem = build_box_problem([(0, 300), (-10, 10), (-10, 10)] * 2, evaluate_likelihood, has_known_errors=True)
    heaviest = max(select_significant_optima(search_problem(problem, seed).optima), key=lambda each: each.log_mass)
    np.testing.assert_allclose(np.sort(heaviest.point[::3]), [13, 31], rtol=0.03)


def test_exchanged_mode_just_beyond_a_bound_is_a_start():
    def compute_log_likelihoods(points):
        return np.logaddexp(*(-50 * np.sum((points - center) ** 2, axis=1) for center in ([-0.1, 5], [5, -0.1])))

    problem = build_plain_problem([(-9, 9), (0, 9)], compute_log_likelihoods)
    state = search_problem(problem)
    state = replace(state, optima=state.optima[:1])
    starts = SymmetryInitializer().propose_points(state, SearchEvaluator(problem), np.random.default_rng(0))
    assert np.isclose(starts, [5, 0], atol=0.05).all(axis=1).any()


@each_interface
def test_linear_parameters_and_components_are_detected(has_residuals):
    state = search_problem(simulate_problem(FAMILIES["line_on_power_law"], 0, has_residuals)[0])
    assert np.flatnonzero(state.is_linear).tolist() == [0, 2]
    assert set(state.components) == {Component(0, (1,)), Component(2, (3, 4))}


@each_interface
def test_calls_are_counted_and_respect_a_joint_constraint(has_residuals):
    problem, expected = simulate_problem(POWER_LAW, 0, has_residuals)
    batches = []

    def evaluate_likelihood(points):
        batches.append(points)
        return evaluate_problem(problem, points)

    def evaluate_prior(points):
        return np.where(points[:, 0] < points[:, 2], 0, -np.inf)

    constrained = build_box_problem(POWER_LAW.bounds, evaluate_likelihood, evaluate_prior=evaluate_prior)
    batches.clear()
    state = search_problem(constrained)
    points = np.vstack(batches)
    assert state.call_count == len(points)
    assert np.all(points[:, 0] < points[:, 2])
    assert np.all((points >= problem.density.space.bounds[:, 0]) & (points <= problem.density.space.bounds[:, 1]))
    assert_reaches_oracle(state, expected)


def test_equal_seeds_give_equal_states():
    problem, _ = simulate_problem(POWER_LAW, 0, has_residuals=False)
    first, second = search_problem(problem), search_problem(problem)
    assert first.call_count == second.call_count
    np.testing.assert_array_equal(first.optima[0].point, second.optima[0].point)


@each_interface
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_unbounded_regression_has_one_optimum_in_any_units(unit, has_residuals):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(100, 8))
    y = rng.normal(design @ rng.normal(0, 300, 8))

    def evaluate_likelihood(points):
        residuals = y - points / unit @ design.T
        return -np.vecdot(residuals, residuals) / 2, residuals if has_residuals else residuals[:, :0]

    def draw_prior(rng, count):
        return rng.choice([-1, 1], (count, 8)) * np.exp(rng.normal(0, 5, (count, 8)))

    state = search_problem(
        replace(build_box_problem([(-np.inf, np.inf)] * 8, evaluate_likelihood), draw_prior=draw_prior)
    )
    [optimum] = select_significant_optima(state.optima)
    np.testing.assert_allclose(optimum.point / unit, np.linalg.lstsq(design, y)[0], atol=0.05)


@each_interface
def test_aliases_have_the_weights_of_quadrature(has_residuals):
    """Nightly observations alias frequency f to 1 - f and 1 + f; the prior on the period is log-uniform."""
    rng = np.random.default_rng(0)
    times = rng.choice(60, 40, replace=False) - 30 + rng.normal(0, 0.008, 40)
    y = rng.normal(4 * np.sin(2 * np.pi * times / 7.3 + 1))

    def evaluate_likelihood(points):
        period, amplitude, phase = points.T[:, :, None]
        residuals = y - amplitude * np.sin(2 * np.pi * times / period + phase)
        return -np.vecdot(residuals, residuals) / 2, residuals if has_residuals else residuals[:, :0]

    problem = replace(
        build_box_problem(
            [(0.6, 600), (0, 50), (0, 2 * np.pi)],
            evaluate_likelihood,
            evaluate_prior=lambda points: -np.log(points[:, 0]),
            periodic=[False, False, True],
        ),
        draw_prior=lambda rng, count: (
            rng.random((count, 3)) * [0, 50, 2 * np.pi] + np.outer(0.6 * 1000 ** rng.random(count), [1, 0, 0])
        ),
    )
    optima = sorted(select_significant_optima(search_problem(problem).optima), key=lambda optimum: -optimum.point[0])
    alias_frequencies = np.array([1 / 7.3, 1 - 1 / 7.3, 1 + 1 / 7.3])
    np.testing.assert_allclose([1 / optimum.point[0] for optimum in optima], alias_frequencies, atol=0.005)

    # The amplitude and the phase are integrated as the coefficients of a sine and a cosine.
    frequencies = alias_frequencies[:, None] + np.linspace(-0.005, 0.005, 200)
    angles = 2 * np.pi * frequencies[..., None] * times
    designs = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    precisions, projections = designs.mT @ designs, np.vecmat(y, designs)
    coefficients = np.matvec(np.linalg.inv(precisions), projections)
    log_masses = np.vecdot(coefficients, projections) / 2 - np.linalg.slogdet(precisions)[1] / 2
    expected = softmax(log_masses - np.log(frequencies * np.linalg.norm(coefficients, axis=-1))).sum(axis=1)
    np.testing.assert_allclose(softmax([optimum.log_mass for optimum in optima]), expected, atol=0.02)


def test_light_narrow_mode_far_from_a_broad_one_is_found():
    def compute_mixture(points):
        broad, narrow = stats.norm.logpdf(points, 3, 0.4), stats.norm.logpdf(points, -1, 0.25)
        return np.logaddexp(broad.sum(axis=1), narrow.sum(axis=1) - 1)

    optima = select_significant_optima(search_problem(build_plain_problem([(-10, 10)] * 6, compute_mixture)).optima)
    np.testing.assert_allclose(sorted(optimum.point.mean() for optimum in optima), [-1, 3], atol=0.05)


@pytest.mark.slow
def test_wrong_model_gets_a_larger_search_and_a_poor_fit():
    problem, _ = simulate_problem(POWER_LAW, 0, has_residuals=True)
    wrong_problem = build_box_problem([WIDE, (-10, 1), WIDE], partial(evaluate_problem, problem), has_known_errors=True)
    state, wrong_state = search_problem(problem), search_problem(wrong_problem)
    assert not summarize_search(state, problem).has_poor_fit
    assert summarize_search(wrong_state, wrong_problem).has_poor_fit
    assert wrong_state.call_count > 10 * state.call_count


def test_oscillation_beyond_the_grid_is_reported():
    family = CurveFamily(lambda x, a, b: a * np.sin(b * x), (3, 4e5), ((0, 10), (0, 1e6)), (0, 100), 20, 1)
    problem, _ = simulate_problem(family, 0, has_residuals=True)
    summary = summarize_search(find_optima(replace(problem, effort=0.2), np.random.default_rng(0)), problem)
    assert summary.unresolved_indices == (1,)
    assert not summary.has_covered_prior


def test_integer_parameter_is_found_with_a_continuous_one():
    def compute_values(points):
        counts = np.rint(points[:, 0])
        return -((counts - 7) ** 2) - (points[:, 1] - np.sqrt(counts)) ** 2 / 0.01

    problem = build_plain_problem([(0.5, 20.5), (0, 10)], compute_values, integer=[True, False])
    count, value = search_problem(problem).optima[0].point
    assert (round(count), value) == (7, pytest.approx(np.sqrt(7), abs=0.02))


def test_start_leads_to_a_spike_that_no_draw_touches():
    def compute_values(points):
        return np.logaddexp(-np.abs(points).sum(axis=1), 40 - np.sum((points - 3) ** 2, axis=1) / 1e-6)

    problem = replace(
        build_plain_problem([(-10, 10)] * 3, compute_values), initializers=(PointInitializer(np.full((1, 3), 3.001)),)
    )
    assert search_problem(problem).optima[0].log_density == pytest.approx(40, abs=0.1)


def test_zero_density_everywhere_raises():
    with pytest.raises(ValueError, match="NaN or -inf everywhere"):
        search_problem(build_plain_problem([(0, 1)], lambda points: np.full(len(points), np.nan)))


def test_constant_likelihood_ends():
    state = search_problem(build_plain_problem([(0, 1)] * 2, lambda points: np.zeros(len(points))))
    assert state.optima[0].log_density == 0


def test_unseen_share_is_the_share_of_singletons():
    assert estimate_unseen_share([6, 1, 2, 1]) == pytest.approx(0.2)
