"""Reference values from direct quadrature of scipy's densities."""

import numpy as np
from scipy import special

import mcbayes as mb


def fit_exact(parameters, likelihood, log_prior=None, ess=200, **options):
    return mb.sample(mb.Model(parameters, likelihood, log_prior, **options), method="exact", ess=ess, seed=1)


def integrate_density(log_density, *ranges, nodes=400):
    """Return the log integral of exp(log_density) over a box, and the mean and sd along each axis."""
    x, unit_weights = special.roots_sh_legendre(nodes)
    axes = np.meshgrid(*(low + (high - low) * x for low, high in ranges), indexing="ij")
    weights = np.prod(np.meshgrid(*((high - low) * unit_weights for low, high in ranges), indexing="ij"), axis=0)
    log_terms = log_density(*axes) + np.log(weights)
    posterior_weights = special.softmax(log_terms)
    means = [np.sum(posterior_weights * axis) for axis in axes]
    sds = [np.sqrt(np.sum(posterior_weights * (axis - mean) ** 2)) for axis, mean in zip(axes, means, strict=True)]
    return special.logsumexp(log_terms), np.array(means), np.array(sds)


def get_moments(posterior, *names):
    marginals = [posterior.marginal(name) for name in names]
    return np.array([marginal.mean() for marginal in marginals]), np.array([marginal.std() for marginal in marginals])


def assert_consistent(posterior):
    """Assert that the log-densities from sufficient statistics equal those of the model at the draws."""
    model, points = posterior.model, posterior.points
    np.testing.assert_allclose(posterior.log_likelihood, model.evaluate_likelihood(points)[:, 0], 1e-9, 1e-8)
    np.testing.assert_allclose(posterior.log_prior, model.evaluate_prior(points), 1e-9, 1e-8)
    mode = np.array([[posterior.mode()[variable.name] for variable in model.free]])
    if np.isfinite(at_mode := model.evaluate_prior(mode) + model.evaluate_likelihood(mode)[:, 0]):
        assert at_mode >= np.max(posterior.log_prior + posterior.log_likelihood) - 1e-8
