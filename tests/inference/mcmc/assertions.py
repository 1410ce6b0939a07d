"""Assertions that compare draws with exact results, in Monte Carlo errors."""

import numpy as np

import mcbayes as mb
from tests.benchmarks.problems import QUANTILE_LEVELS, compute_quantile_errors

MAX_Z_SCORE = 4.5  # standard errors; exceeded by chance about once in 150,000 comparisons


def sample_posterior(parameters, log_likelihood, model_options=None, **options):
    model = mb.Model(parameters, log_likelihood, **model_options or {})
    return mb.sample(model, **{"method": "ensemble", "seed": 0, "progress": False} | options)


def assert_marginal(posterior, name, distribution):
    quantiles = distribution.ppf(QUANTILE_LEVELS)[:, None]
    assert (
        np.abs(compute_quantile_errors(posterior[name][:, None], quantiles, posterior.diagnostics.ess)).max()
        < MAX_Z_SCORE
    )


def assert_probability(posterior, is_event, probability):
    assert abs(np.mean(is_event) - probability) < MAX_Z_SCORE * np.sqrt(
        probability * (1 - probability) / posterior.diagnostics.ess
    )


def assert_evidence(posterior, log_evidence, reference_error=0.0):
    assert posterior.evidence.error < 0.05
    assert abs(posterior.evidence.log - log_evidence) < MAX_Z_SCORE * np.hypot(
        posterior.evidence.error, reference_error
    )
