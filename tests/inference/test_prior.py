"""The integral of an unnormalised prior, and draws from it. The models' likelihoods raise if they are called."""

import math

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution.run_context import RunContext
from mcbayes.inference import prior
from mcbayes.inference.prior import draw_prior_samples, estimate_prior_integral
from mcbayes.prior_analysis.reference import get_reference
from mcbayes.stats.diagnostics import Evidence
from tests.prior_analysis.log_priors import IMPROPER, PROPER, PROPER_AND_SLOW, build_hierarchical_prior, build_model


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PROPER, *(pytest.param(name, marks=pytest.mark.slow) for name in PROPER_AND_SLOW)])
def test_integral_matches_the_analytic_value(name):
    parameters, log_prior, truth = (PROPER | PROPER_AND_SLOW)[name]
    integral = estimate_prior_integral(build_model(parameters, log_prior), seed=0)
    assert integral.error < 0.012
    assert abs(integral.log - truth) < 4 * integral.error + 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["triangle", "correlated", "diagonal boxes", "cauchy"])
def test_importance_sampling_error_is_calibrated(name):
    parameters, log_prior, truth = PROPER[name]
    model = build_model(parameters, log_prior)
    z = np.array(
        [(result.log - truth) / result.error for result in (estimate_prior_integral(model, s) for s in range(60))]
    )
    assert 1e-4 < stats.chi2.sf(z @ z, len(z)) < 1 - 1e-4


@pytest.mark.slow
def test_mcmc_fallback_matches_the_analytic_value(monkeypatch):
    monkeypatch.setattr(prior, "_integrate_by_importance_sampling", lambda *_: None)
    parameters, log_prior, truth = PROPER["triangle"]
    integral = estimate_prior_integral(build_model(parameters, log_prior), seed=0)
    assert abs(integral.log - truth) < 4 * integral.error < 0.05


def test_mcmc_fallback_allows_blobs_and_integers(monkeypatch):
    monkeypatch.setattr(prior, "_integrate_by_importance_sampling", lambda *_: None)
    monkeypatch.setattr(prior, "INTEGRAL_MCMC_ESS", 500)
    model = build_model({"k": stats.randint(0, 4), "fixed": 2.0}, lambda k: -float(k), blobs=["chi2"])
    integral = estimate_prior_integral(model, seed=0)
    assert integral.log == pytest.approx(math.log(np.exp(-np.arange(4)).mean()), abs=4 * integral.error)


@pytest.mark.slow
def test_mcmc_fallback_error_is_calibrated(monkeypatch):
    monkeypatch.setattr(prior, "_integrate_by_importance_sampling", lambda *_: None)
    parameters, log_prior, truth = PROPER["cauchy"]
    model = build_model(parameters, log_prior)
    z = np.array(
        [(result.log - truth) / result.error for result in (estimate_prior_integral(model, s) for s in range(40))]
    )
    assert 1e-4 < stats.chi2.sf(z @ z, len(z)) < 1 - 1e-4


def test_stopped_run_draws_one_batch(monkeypatch):
    monkeypatch.setattr(prior, "TARGET_ERROR", 0)
    monkeypatch.setattr(prior, "MAX_ERROR", 0)
    parameters, log_prior, _ = PROPER["triangle"]
    calls = []
    model = build_model(parameters, lambda theta: calls.append(None) or log_prior(theta))
    get_reference(model)
    calls.clear()
    with RunContext(model, max_seconds=0) as context:
        assert "Increase max_seconds" in estimate_prior_integral(model, 0, None, context.should_stop)
    assert 0 < len(calls) <= prior.MIN_BATCH_SIZE


def test_declared_priors_integrate_to_exactly_one():
    parameters = {"a": (0, 3), "b": stats.expon(), "c": mb.Conditional(stats.norm, scale="b")}
    assert estimate_prior_integral(build_model(parameters, None), seed=0) == Evidence(0, 0)


def test_conditional_prior_loses_the_mass_of_invalid_arguments():
    model = build_model({"tau": (-1, 3), "z": mb.Conditional(stats.norm, scale="tau")}, None)
    integral = estimate_prior_integral(model, seed=0)
    assert abs(integral.log - math.log(0.75)) < 4 * integral.error
    assert draw_prior_samples(model, 100, np.random.default_rng(0))[:, 0].min() > 0


@pytest.mark.parametrize("name", ["half line", "pole at a bound"])
def test_improper_prior_has_no_integral_and_no_draws(name):
    parameters, log_prior, (improper_name,) = IMPROPER[name]
    model = build_model(parameters, log_prior)
    assert f"prior of {improper_name} is improper" in estimate_prior_integral(model, seed=0)
    with pytest.raises(ValueError, match="improper"):
        draw_prior_samples(model, 10, np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize("power", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_jointly_improper_hierarchy_has_no_integral(power):
    assert "improper" in estimate_prior_integral(build_model(4, build_hierarchical_prior(power)), seed=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "truth"), [("triangle", stats.beta(1, 2)), ("cauchy", stats.cauchy()), ("ridge", stats.norm())]
)
def test_prior_draws_follow_the_whole_prior(name, truth):
    draws = draw_prior_samples(build_model(*PROPER[name][:2]), 4000, np.random.default_rng(0))
    assert len(np.unique(draws[:, 0])) == 4000
    assert stats.kstest(draws[:, 0], truth.cdf).pvalue > 1e-4
