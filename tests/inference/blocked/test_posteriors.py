"""Blocked updates against exact posteriors and evidences."""

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.likelihoods import Normal
from tests.inference.blocked import cases
from tests.inference.mcmc.assertions import MAX_Z_SCORE, assert_evidence, assert_probability

QUICK_CASES = ("sum_of_unequal_groups",)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK_CASES else pytest.mark.slow)
        for name in cases.CASES
        if name != "eight_schools"
    ],
)
def test_posterior_and_evidence_match_the_reference(name):
    case = cases.CASES[name]()
    posterior = mb.sample(case.model, ess=1000, seed=0, progress=False)
    reference = cases.compute_reference(case)
    assert (posterior.method, posterior.diagnostics.problems) == ("blocked", ())
    assert cases.compute_max_z_score(posterior, case, reference) < MAX_Z_SCORE
    if case.has_evidence:
        assert_evidence(posterior, reference.log_evidence)
    else:
        with pytest.raises(ValueError, match="crossed effects"):
            _ = posterior.evidence


def test_centred_eight_schools_reaches_the_neck_of_the_funnel():
    case = cases.build_eight_schools()
    posterior = mb.sample(case.model, seed=0, progress=False)
    assert posterior.diagnostics.converged
    assert posterior.diagnostics.calls < 20_000
    edges = np.r_[0, np.geomspace(1e-3, 500, 800)]
    mu, tau = np.meshgrid(np.linspace(-30, 30, 61), (edges[1:] + edges[:-1]) / 2)
    log_likelihood = case.integrate(mu.ravel(), tau.ravel())[0].reshape(mu.shape)
    density = np.exp(log_likelihood) * stats.norm.pdf(mu, 0, 5) * stats.halfcauchy.pdf(tau, scale=5)
    cumulative = np.r_[0, np.cumsum(density.sum(axis=1) * np.diff(edges))]
    for level in (0.003, 0.01, 0.05, 0.5, 0.99):
        assert_probability(posterior, posterior["tau"] < np.interp(level, cumulative / cumulative[-1], edges), level)
    assert_evidence(posterior, np.log(cumulative[-1]))
    assert posterior.evidence.error < 0.015


@pytest.mark.slow
@pytest.mark.parametrize("group_count", [6, 100])
@pytest.mark.filterwarnings("ignore::mcbayes.ConvergenceWarning")
def test_mirrored_hyperparameter_modes_are_both_sampled_or_reported(group_count):
    y = np.random.default_rng(0).normal(3, 0.3, group_count)
    latent = mb.Parameter(cases.NORMAL_POPULATION, size=group_count)
    parameters = {"mu": cases.MU_PRIOR, "tau": stats.lognorm(0.3, scale=0.3), "z": latent}
    posterior = mb.sample(mb.Model(parameters, Normal(y, mean=lambda z: np.abs(z), sd=0.2)), seed=0, progress=False)
    if posterior.diagnostics.converged:
        assert_probability(posterior, posterior["mu"] > 0, 0.5)
    else:
        assert group_count == 100
        assert any("multimodal" in problem for problem in posterior.diagnostics.problems)
