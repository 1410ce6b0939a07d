"""Posteriors built from draws whose distribution is known, so that an analysis is tested without a sampler."""

import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes.api.assembly import UNIT_INTEGRAL, assemble_posterior
from mcbayes.inference.common.protocols import MethodResult
from mcbayes.prior_analysis.reference import get_reference
from mcbayes.stats.diagnostics import Diagnostics, Evidence


def build_posterior_from_draws(model, points, log_evidence=None, problems=()):
    points = np.asarray(points, float).reshape(len(points), -1)
    log_prior, values = model.evaluate_prior(points), model.evaluate_likelihood(points)
    result = MethodResult(
        points=points[None],
        log_prior=log_prior[None],
        log_likelihood=values[None, :, 0],
        blobs=values[None, :, 1:],
        diagnostics=Diagnostics(ess=len(points), rhat=1.0, calls=len(points), problems=problems),
        map_point=points[np.argmax(log_prior + values[:, 0])],
        bounds=get_reference(model).bounds,
        log_integral="the prior is improper" if log_evidence is None else Evidence(log_evidence, 0.0),
        prior_integral=UNIT_INTEGRAL,
    )
    return assemble_posterior(model, result, method="ensemble", seed=1)


def solve_linear_model(matrix, y, sd, prior_mean, prior_sd):
    """The posterior's mean and covariance, and the log-evidence, of a linear model with Gaussian priors."""
    matrix = np.reshape(matrix, (len(y), -1))
    prior_mean, prior_sd = (np.broadcast_to(given, matrix.shape[1]) for given in (prior_mean, prior_sd))
    covariance = np.linalg.inv(matrix.T @ matrix / sd**2 + np.diag(1.0 / prior_sd**2))
    mean = covariance @ (matrix.T @ y / sd**2 + prior_mean / prior_sd**2)
    marginal = sd**2 * np.eye(len(y)) + (matrix * prior_sd**2) @ matrix.T
    return mean, covariance, stats.multivariate_normal(matrix @ prior_mean, marginal).logpdf(y)


def build_polynomial_posterior(x, y, sd, degree=1, prior_sd=5.0, draws=4000, seed=0, **options):
    """The posterior of the coefficients a, b, ... of a + b x + ..., under zero-mean Gaussian priors."""
    names = list("abcd"[: degree + 1])
    curve = mb.likelihoods.Curve(lambda x, a, b=0, c=0, d=0: a + x * (b + x * (c + x * d)), x)
    model = mb.Model({name: stats.norm(0, prior_sd) for name in names}, mb.likelihoods.Normal(y, curve, sd))
    mean, covariance, log_evidence = solve_linear_model(np.vander(x, degree + 1, increasing=True), y, sd, 0, prior_sd)
    points = np.random.default_rng(seed).multivariate_normal(mean, covariance, draws)
    return build_posterior_from_draws(model, points, log_evidence, **options)


def simulate_line_data(size=20, sd=0.5, seed=0, curvature=0.0):
    x = np.linspace(-1, 2, size)
    return x, 1 + 2 * x + curvature * x**2 + sd * np.random.default_rng([seed, 7]).standard_normal(size)
