"""Integrable poles at a bound."""

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from tests.inference.mcmc.assertions import assert_evidence, assert_marginal, sample_posterior


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_pole_of_the_prior_at_zero_is_sampled(seed):
    """16% of the mass is below 1e-16."""
    posterior = sample_posterior({"x": stats.beta(0.05, 1)}, lambda x: 0.0, ess=1000, seed=seed)
    assert_marginal(posterior, "x", stats.beta(0.05, 1))
    assert_evidence(posterior, 0)


def test_pole_of_the_likelihood_at_an_upper_bound_of_zero_is_sampled():
    assert_evidence(sample_posterior({"x": (-1, 0)}, lambda x: -0.95 * np.log(-x), ess=1000), np.log(20))


@pytest.mark.parametrize(
    ("prior", "log_likelihood", "log_evidence"),
    [
        ((0, 1), lambda x: -0.95 * np.log(1 - x), np.log(20)),
        ((1, 2), lambda x: -0.9 * np.log(x - 1), np.log(10)),
        (stats.beta(1, 0.05), lambda x: 0.0, 0),
    ],
)
def test_unresolved_pole_is_reported_and_covered_by_the_evidence_error(prior, log_likelihood, log_evidence):
    with pytest.warns(mb.ConvergenceWarning, match="pole at x = 1"):
        posterior = sample_posterior({"x": prior}, log_likelihood, ess=1000)
    assert abs(posterior.evidence.log - log_evidence) < 3 * posterior.evidence.error


def test_narrow_posterior_at_a_large_bound_is_not_a_pole():
    posterior = sample_posterior({"x": (1e9, 1e9 + 1)}, lambda x: -(x - 1e9) / 1e-3, ess=1000)
    assert_marginal(posterior, "x", stats.expon(1e9, 1e-3))
