import numpy as np
import pytest
from scipy import stats

from mcbayes.distributions.fitted_density import fit_density
from mcbayes.inference.common.surrogate import fit_surrogate
from mcbayes.numerics.funnel_map import fit_funnel_map
from mcbayes.numerics.transforms import SOFT_LOG
from mcbayes.numerics.triangular_map import build_affine_map

INF = np.inf


@pytest.mark.parametrize("high", [15, INF])
def test_finite_density_at_a_bound_gets_a_gaussian_tail(high):
    truncated, rng = stats.truncnorm(-1, high - 1, loc=1), np.random.default_rng(0)
    draws = truncated.rvs((4000, 1), random_state=rng)
    density = fit_density(draws, np.ones(4000), np.array([(0, high)]), np.zeros(1, bool), rng)
    levels = np.array([[1e-5], [1e-3]])
    np.testing.assert_allclose(
        np.abs(density.transform_points(truncated.ppf(levels)).latent), stats.norm.isf(levels), rtol=0.15
    )


def test_bounded_scale_parameter_of_a_funnel_gets_a_logarithm():
    rng = np.random.default_rng(0)
    scale = stats.truncnorm(0.3, 5).rvs((4000, 1), random_state=rng) - 0.3
    points = np.hstack([scale, np.hypot(scale, 0.3) * rng.normal(size=(4000, 4))])
    density = fit_density(points, np.ones(4000), np.array([(0, 5)] + [(-INF, INF)] * 4), np.zeros(5, bool), rng)
    assert density.elementwise_transform.kind[0] == SOFT_LOG


def draw_funnel_and_ridge(rng, count):
    """Return draws whose last coordinate controls the others, so that the fit must reorder them."""
    control, noise = rng.normal(size=count), rng.normal(size=(2, count))
    return np.column_stack([np.exp(control / 2) * noise[0], control**2 + 0.2 * noise[1], control])


def compute_exact_log_density(points):
    funnel, ridge, control = points.T
    return stats.norm.logpdf(
        [funnel, ridge, control],
        [0 * control, control**2, 0 * control],
        [np.exp(control / 2), 0.2 + 0 * control, 1 + 0 * control],
    ).sum(axis=0)


def test_fitted_density_is_accurate_normalized_and_matches_its_draws():
    rng = np.random.default_rng(0)
    bounds = np.array([[-INF, INF]] * 3)
    density = fit_density(draw_funnel_and_ridge(rng, 4000), np.ones(4000), bounds, np.zeros(3, bool), rng)
    test_points, draws = draw_funnel_and_ridge(rng, 20_000), density.draw_points(rng, 20_000)
    assert 0 < np.mean(compute_exact_log_density(test_points) - density.compute_log_density(test_points)) < 0.08
    weights = np.exp(compute_exact_log_density(draws) - density.compute_log_density(draws))
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / np.sqrt(len(draws)))


def test_periodic_density_integrates_to_one_across_its_branch_cut():
    rng = np.random.default_rng(1)
    angles = rng.vonmises(0, 8, (3000, 1)) % (2 * np.pi)
    density = fit_density(angles, np.ones(3000), np.array([[0, 2 * np.pi]]), np.ones(1, bool), rng)
    grid = np.linspace(0, 2 * np.pi, 4001)[1:, None]
    densities = np.exp(density.compute_log_density(grid))
    assert 2 * np.pi * densities.mean() == pytest.approx(1, abs=0.01)
    assert densities[-1] == pytest.approx(stats.vonmises(8).pdf(0), rel=0.15)


def test_funnel_map_extrapolates_from_local_log_density_values():
    rng = np.random.default_rng(2)
    points = rng.normal(size=(300, 3)) * [0.8, 0.2, 0.4]
    initial_map = build_affine_map(np.zeros(3), np.diag([0.8, 0.2, 0.4]))
    fitted, error = fit_funnel_map(points, compute_exact_log_density(points), np.ones(300), initial_map)
    latent = fitted.apply_forward(draw_funnel_and_ridge(rng, 4000))[0]
    assert error < 0.1
    np.testing.assert_allclose(np.median(np.abs(latent), axis=0), stats.norm.ppf(0.75), rtol=0.1)


def test_surrogate_network_improves_on_a_quadratic_and_estimates_its_error():
    rng = np.random.default_rng(3)
    points, test_points = rng.normal(size=(2, 2000, 3))
    density = fit_density(points, np.ones(2000), np.array([[-INF, INF]] * 3), np.zeros(3, bool), rng)

    def compute_log_density(x):
        return -0.5 * np.sum(x * x, axis=1) + np.sin(2 * x[:, 0] - x[:, 1])

    errors = []
    for step_count in (0, 600):
        surrogate = fit_surrogate(
            density.transform_points(points), compute_log_density(points), np.arange(2000) % 8 == 0, (), step_count, rng
        )
        predictions = surrogate.predict_log_density(density.transform_points(test_points))
        errors.append(np.std(predictions - compute_log_density(test_points)))
        assert 0.4 < surrogate.error / errors[-1] < 2.5
    assert errors[1] < errors[0] / 4
    distant_points = 100 * test_points / np.linalg.norm(test_points, axis=1)[:, None]
    assert surrogate.predict_log_density(density.transform_points(distant_points)).max() < -20
