import numpy as np
import pytest
from scipy import special, stats

from mcbayes.stats import arviz_adapter
from mcbayes.stats.batched import RankedBlock
from tests.stats.targets import draw_autoregressive

TAU = 9


def compute_rhat(draws, ensemble_ids):
    return arviz_adapter.compute_ess_and_rhat(draws, ensemble_ids)[1]


@pytest.fixture(scope="module")
def draws():
    """64 chains of 400 steps, for 40 quantities."""
    values = special.ndtri(draw_autoregressive(np.random.default_rng(0), chains=64 * 40, steps=400, tau=TAU))
    return values.reshape(400, 64, 40).swapaxes(0, 1)


def test_ess_matches_the_autocorrelation_time(draws):
    assert arviz_adapter.compute_mean_ess(draws).mean() == pytest.approx(64 * 400 / TAU, rel=0.05)
    assert arviz_adapter.compute_min_ess(draws[..., :10]).mean() == pytest.approx(64 * 400 / TAU, rel=0.08)


@pytest.mark.parametrize(("step_count", "tau"), [(24, 1), (24, 2), (48, 1.5), (100, 3)])
def test_ess_of_short_chains_is_not_overestimated(step_count, tau):
    values = draw_autoregressive(np.random.default_rng(0), chains=64 * 60, steps=step_count, tau=tau)
    draws = special.ndtri(values).reshape(step_count, 64, 60).swapaxes(0, 1)
    lags = np.arange(1, step_count)
    expected = 64 * step_count / (1 + 2 * np.sum((1 - lags / step_count) * ((tau - 1) / (tau + 1)) ** lags))
    for compute_ess in (arviz_adapter.compute_mean_ess, arviz_adapter.compute_min_ess):
        ratios = compute_ess(draws) / expected
        assert 0.9 < ratios.mean() < 1 + 3 * stats.sem(ratios)


def test_ess_detects_a_drift_that_all_short_chains_share():
    draws = np.random.default_rng(0).normal(size=(64, 48, 1)) + np.linspace(0, 2, 48)[:, None]
    assert arviz_adapter.compute_min_ess(draws) < 0.15 * draws.size


def test_monte_carlo_errors_match_the_scatter(draws):
    flat = draws.reshape(-1, 40)
    deviations, error = flat.mean(axis=0), arviz_adapter.compute_mean_mcse(draws)
    assert np.sqrt(np.mean((deviations / error) ** 2)) == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("scale", [1e-200, 1e-17, 1e30])
def test_units_do_not_matter(draws, scale):
    draws = draws[..., :1]
    for size in (arviz_adapter.compute_min_ess, arviz_adapter.compute_mean_ess):
        assert size(scale * draws) == pytest.approx(size(draws))
    assert arviz_adapter.compute_mean_mcse(scale * draws) / scale == pytest.approx(
        arviz_adapter.compute_mean_mcse(draws)
    )


def test_both_end_values_of_an_integer_are_checked():
    rng = np.random.default_rng(0)
    values = rng.integers(3, size=(16, 500, 1))
    values[0] = 3  # one chain is stuck on the highest value
    assert arviz_adapter.compute_min_ess(values) == pytest.approx(arviz_adapter.compute_min_ess(-values))
    assert arviz_adapter.compute_min_ess(values) < 100


def test_constant_undefined_and_short_columns():
    values = np.stack([np.full((8, 50), 3.0), np.full((8, 50), np.nan)], axis=-1)
    np.testing.assert_equal(arviz_adapter.compute_min_ess(values), [400, np.nan])
    np.testing.assert_equal(arviz_adapter.compute_mean_mcse(values), [0, np.nan])
    np.testing.assert_equal(compute_rhat(values, np.arange(8) // 2), [1, np.nan])
    assert np.isnan(arviz_adapter.compute_min_ess(values[:, :3])).all()
    assert np.isnan(compute_rhat(values, np.zeros(8))).all()


def test_nested_rhat_detects_one_ensemble_shifted_or_too_narrow(draws):
    draws, ensembles = draws[..., :3].copy(), np.arange(64) % 4 + 5
    draws[ensembles == 5, :, 1] += 0.5
    draws[ensembles == 5, :, 2] *= 0.6
    assert (compute_rhat(draws, ensembles) > 1.01).tolist() == [False, True, True]


def test_smoothed_weights_have_the_right_sign_and_tail():
    x = np.random.default_rng(0).normal(size=20_000)
    log_weights, k = arviz_adapter.smooth_log_weights(0.5 * x)
    assert np.exp(log_weights) @ x == pytest.approx(0.5, abs=0.03)
    assert k < 0.3
    assert arviz_adapter.smooth_log_weights(-0.9 * np.log(special.ndtr(x)))[1] == pytest.approx(0.9, abs=0.3)


def test_weights_with_ties_and_zeros():
    x = np.random.default_rng(0).normal(size=4000)
    assert arviz_adapter.smooth_log_weights(0 * x)[1] == 0
    log_weights, k = arviz_adapter.smooth_log_weights(np.where(x > 0, 0, -np.inf))
    assert (k, np.exp(log_weights[x <= 0]).sum(), np.exp(log_weights).sum()) == pytest.approx((0, 0, 1))
    assert arviz_adapter.smooth_log_weights(np.where(x > 3, 0, -np.inf))[1] == np.inf
    assert arviz_adapter.smooth_log_weights(np.full(100, -np.inf))[1] == np.inf


def test_loo_matches_refitting_a_normal_mean():
    rng = np.random.default_rng(0)
    data = rng.normal(size=10)
    means = rng.normal(data.mean(), 10**-0.5, (4, 5000, 1))
    elpd, k, _ = arviz_adapter.compute_loo(stats.norm.logpdf(data, means))
    assert elpd == pytest.approx(stats.norm.logpdf(data, (data.sum() - data) / 9, (10 / 9) ** 0.5), abs=0.02)
    assert k.max() < 0.7


def test_normal_scores_average_ties_as_scipy_does():
    block = np.random.default_rng(0).poisson([[[30]], [[0.1]]], (2, 4, 50)).astype(float)
    ranks = stats.rankdata(block.reshape(2, -1), axis=1).reshape(block.shape)
    np.testing.assert_allclose(RankedBlock.from_block(block).scores, stats.norm.ppf((ranks - 3 / 8) / (200 + 1 / 4)))


@pytest.mark.parametrize(("chain_count", "step_count"), [(4, 3), (4, 4), (8, 7), (16, 25), (8, 400)])
def test_vectorized_diagnostics_equal_those_of_arviz(chain_count, step_count):
    rng = np.random.default_rng(0)
    dimension = arviz_adapter.MAX_LOOPED_DIMENSION + 6
    draws = rng.normal(size=(chain_count, step_count, dimension))
    for step in range(1, step_count):
        draws[:, step] += np.linspace(-0.9, 0.99, dimension) * draws[:, step - 1]
    draws[..., 0], draws[0, 0, 1], draws[..., 2] = 3.0, np.nan, draws[..., 2].round()
    draws[0, :, 3] += 5
    draws[..., 4] = 1e-30 * (draws[..., 4] + np.arange(step_count))
    ensemble_ids = np.arange(chain_count) % 4

    def compute_diagnostics(values):
        return [*arviz_adapter.compute_ess_and_rhat(values, ensemble_ids), arviz_adapter.compute_mean_ess(values)]

    expected = np.hstack([compute_diagnostics(half) for half in np.split(draws, 2, axis=2)])
    np.testing.assert_allclose(compute_diagnostics(draws), expected, rtol=1e-3)


def test_quantiles_and_moments_match_numpy_at_any_scale():
    values, levels = np.random.default_rng(0).gamma(3, size=1001), np.array([[0, 0.3], [0.9999, 1]])
    for scale in (1e-200, 1.0, 1e200):
        quantiles = arviz_adapter.compute_quantiles(scale * values, levels)
        np.testing.assert_allclose(quantiles / scale, np.quantile(values, levels))
        moments = arviz_adapter.compute_moments(scale * values)
        np.testing.assert_allclose(np.divide(moments, scale), [values.mean(), values.std(ddof=1)])


@pytest.mark.parametrize("draw_count", [25, 64])
@pytest.mark.parametrize(
    "transform",
    [np.round, lambda x: 1e9 + 1e-6 * x, lambda x: np.exp(100 * x), lambda x: np.where(x > 1.5, np.inf, x)],
    ids=["ties", "offset", "decades", "infinite"],
)
def test_ranks_and_folded_ranks_match_scipy(transform, draw_count):
    block = transform(np.random.default_rng(0).normal(size=(3, 3, draw_count)))
    ranked = RankedBlock.from_block(block)
    deviations = np.abs(block - np.median(block, axis=(1, 2), keepdims=True))
    for result, values in ((ranked, block), (ranked.fold_at_median(), deviations)):
        ranks = stats.rankdata(values.reshape(3, -1), axis=1).reshape(block.shape)
        np.testing.assert_allclose(result.scores, stats.norm.ppf((ranks - 3 / 8) / (3 * draw_count + 1 / 4)))
