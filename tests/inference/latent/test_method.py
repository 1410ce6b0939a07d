"""`sample` on latent basis coefficients, against posteriors in which the coefficients are integrated exactly."""

import numpy as np
import pytest
from scipy import special, stats

import mcbayes as mb
from tests.inference.gradient.test_method import assert_evidence_matches, assert_quantiles_match, run_sampler
from tests.inference.latent import models

slow = pytest.mark.slow


def integrate_coefficients(basis, hyperparameters, log_noise):
    """Return the log-likelihood of `hyperparameters` for each of `log_noise`, with the intercept integrated too."""
    design = np.vstack([basis.compute_scales(*hyperparameters)[:, None] * basis.matrix, np.full(len(models.X), 50)])
    eigenvalues, axes = np.linalg.eigh(design.T @ design)
    variances = np.maximum(eigenvalues, 0) + np.exp(2 * log_noise)[:, None]
    return stats.norm.logpdf(models.HOMOSCEDASTIC_Y @ axes, 0, np.sqrt(variances)).sum(axis=1)


def compute_exact_posterior(basis):
    """Return grids of the log of the noise and of each hyperparameter, and the log of the mass of each cell."""
    ranges = [(12, 400), (0.03, 0.2)] if "length" in basis.priors else [(0.5, 12)]
    log_noise, grids = np.linspace(2.2, 3.1, 60), [np.geomspace(*each, 36) for each in ranges]
    log_masses = np.empty([len(log_noise), *map(len, grids)])
    for indices in np.ndindex(log_masses.shape[1:]):
        values = [grid[index] for grid, index in zip(grids, indices, strict=True)]
        log_prior = sum(prior.logpdf(x) + np.log(x) for prior, x in zip(basis.priors.values(), values, strict=True))
        log_masses[:, *indices] = integrate_coefficients(basis, values, log_noise) + log_prior
        log_masses[:, *indices] += stats.norm.logpdf(log_noise, 0, 5)
    grids = [log_noise, *np.log(grids)]
    return grids, log_masses + sum(np.log(grid[1] - grid[0]) for grid in grids)


@slow
@pytest.mark.parametrize(
    ("basis_type", "create_model", "is_centered"),
    [
        (models.GaussianProcessBasis, models.create_plain_model, False),
        (models.GaussianProcessBasis, models.create_declared_model, True),
        (models.SplineBasis, models.create_plain_model, True),
        (models.SplineBasis, models.create_declared_model, False),
    ],
)
def test_regression_has_exact_quantiles_and_evidence(basis_type, create_model, is_centered):
    [basis] = bases = models.create_bases(basis_type, is_heteroscedastic=False)
    posterior = run_sampler(create_model(bases, is_centered))
    assert posterior.method == "latent"
    grids, log_masses = compute_exact_posterior(basis)
    values = np.column_stack([posterior.points[:, 1], np.log(posterior.points[:, 2 : len(grids) + 1])])
    cdf_values = []
    for axis, grid in enumerate(grids):
        masses = np.moveaxis(special.softmax(log_masses), axis, 0).reshape(len(grid), -1).sum(axis=1)
        cdf_values.append(np.interp(values[:, axis], grid + (grid[1] - grid[0]) / 2, masses.cumsum()))
    assert_quantiles_match(posterior, np.column_stack(cdf_values))
    log_flat_prior = -60 * np.log(2e4) * (create_model is models.create_plain_model)
    assert_evidence_matches(posterior, special.logsumexp(log_masses) + log_flat_prior)


@slow
def test_heteroscedastic_regression_has_the_exact_conditional_of_its_mean():
    """Given the noise, the coefficients of the mean are Gaussian. A benchmark compares all marginals with NUTS."""
    bases = models.create_bases(models.GaussianProcessBasis, is_heteroscedastic=True)
    posterior = run_sampler(models.create_declared_model(bases, is_centered=True))
    points = posterior.points[:: len(posterior.points) // 2000]
    scales = bases[0].compute_scales(points[:, 2:3], points[:, 3:4])
    inverse_sd = np.exp(-models.compute_curves(bases, points, is_centered=True)[1])
    designs = scales[:, :, None] * bases[0].matrix * inverse_sd[:, None, :]
    factors = np.linalg.cholesky(designs @ designs.mT + np.eye(40))
    slopes = np.matvec(designs, (models.HETEROSCEDASTIC_Y - points[:, :1]) * inverse_sd)
    residuals = np.vecmat(points[:, 4:44] / scales, factors) - np.linalg.solve(factors, slopes[..., None])[..., 0]
    chi_squared_cdf = stats.chi2(40).cdf(np.sum(residuals**2, axis=1))
    assert_quantiles_match(posterior, np.column_stack([special.ndtr(residuals), chi_squared_cdf]))


def create_small_model(transform_offset=lambda offset: offset):
    """8 coefficients of a correlated basis with a common scale, and an offset."""
    basis = np.random.default_rng(0).normal(size=(8, 30)) + 1
    y = np.linspace(-1, 1, 8) @ basis + 4

    def compute_log_likelihood(theta):
        mean = transform_offset(theta[:, :1]) + theta[:, 1:2] * theta[:, 2:] @ basis
        return -np.sum((y - mean) ** 2, axis=1) / 2, mean[:, 0]

    priors = {"offset": (-7, 9), "scale": (0.01, 5), "z": mb.Parameter(stats.norm(), size=8)}
    return mb.Model(priors, compute_log_likelihood, vectorized=True, blobs=["first"])


@slow
def test_resumed_run_repeats_the_draws(tmp_path):
    options = {"method": "latent", "ess": 100}
    expected = run_sampler(create_small_model(), **options)
    options["checkpoint"] = tmp_path / "fit.ckpt"
    for max_calls, message in [(500, "during warm-up"), (expected.diagnostics.calls - 5000, "max_calls")]:
        with pytest.warns(mb.ConvergenceWarning, match=message):
            assert run_sampler(create_small_model(), max_calls=max_calls, **options).diagnostics.calls <= max_calls
    resumed = run_sampler(create_small_model(), **options)
    np.testing.assert_array_equal(resumed.points, expected.points)
    np.testing.assert_array_equal(np.asarray(resumed["first"]), np.asarray(expected["first"]))
    assert resumed.diagnostics.calls == expected.diagnostics.calls


@slow
def test_second_mode_is_left_to_the_general_sampler():
    with pytest.raises(ValueError, match="several modes"):
        run_sampler(create_small_model(np.square), method="latent")


def test_model_without_a_scale_is_refused():
    model = mb.Model({"x": mb.Parameter((-9, 9), size=5)}, lambda x: -np.sum(np.cumsum(x) ** 2))
    with pytest.raises(ValueError, match="method='latent' cannot sample this model, because no parameter"):
        run_sampler(model, method="latent")


@slow
def test_short_correlation_length_is_found_from_a_prior_centered_on_a_long_one(monkeypatch):
    """The long length, which takes the fast wave for noise, is a local maximum with 1e-10 of the mass."""
    y = 60 * np.sin(5 * models.X) + 20 * np.sin(45 * models.X) + 15 * models.NOISE
    monkeypatch.setattr(models, "HOMOSCEDASTIC_Y", y)
    basis = models.GaussianProcessBasis(60, 50)
    basis.priors["length"] = stats.loguniform(0.02, 1)
    posterior = run_sampler(models.create_plain_model([basis], is_centered=False), ess=100)
    assert np.max(posterior["length_0"]) < 0.1
