"""Vectors in increasing order."""

import math

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb

MEASUREMENTS = np.array([0.3, -0.2, 0.4])  # out of order, so that the constraint matters


def build_model(prior, size=3):
    likelihood = mb.likelihoods.Normal(MEASUREMENTS[:size], mean="z", sd=1)
    return mb.Model({"z": mb.Parameter(prior, size=size, ordered=True)}, likelihood)


@pytest.mark.parametrize("size", [2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("prior", "oracle"), [(stats.norm(0, 2), stats.norm(0, 2)), ((-3, 3), stats.uniform(-3, 6))])
def test_evidence_and_means_match_importance_sampling_from_sorted_draws(prior, oracle, size):
    draws = np.sort(oracle.rvs((400_000, size), random_state=0), axis=1)
    weights = stats.norm.pdf(MEASUREMENTS[:size], draws).prod(axis=1)
    oracle_error = weights.std() / weights.mean() / math.sqrt(len(weights))
    posterior = mb.sample(build_model(prior, size), ess=1000, seed=1, progress=False)
    assert (np.diff(posterior["z"]) >= 0).all()
    tolerance = 4 * math.hypot(posterior.evidence.error, oracle_error)
    assert posterior.evidence.log == pytest.approx(math.log(weights.mean()), abs=tolerance)
    tolerance = 4 * posterior["z"].std(axis=0).max() / math.sqrt(1000)
    np.testing.assert_allclose(posterior["z"].mean(axis=0), weights @ draws / weights.sum(), atol=tolerance)


@pytest.mark.slow
def test_eight_indistinguishable_elements_are_order_statistics(tmp_path):
    model = mb.Model(
        {"z": mb.Parameter(stats.norm(0, 10), size=8, ordered=True)}, mb.likelihoods.Normal(np.zeros(8), mean="z", sd=1)
    )
    options = {"ess": 1000, "seed": 0, "progress": False, "checkpoint": tmp_path / "run.ckpt"}
    calls = mb.sample(model, **options).diagnostics.calls
    posterior = mb.sample(model, **options | {"ess": 2000})  # resumes in the gaps
    assert posterior.diagnostics.converged
    assert calls < posterior.diagnostics.calls < 60_000
    levels = stats.beta.cdf(
        stats.norm.cdf(posterior["z"], 0, math.sqrt(100 / 101)), np.arange(1, 9), np.arange(8, 0, -1)
    )
    np.testing.assert_allclose(levels.mean(axis=0), 0.5, atol=4 / math.sqrt(12 * 2000))
    expected = 8 * stats.norm.logpdf(0, 0, math.sqrt(101))
    assert posterior.evidence.log == pytest.approx(expected, abs=4 * posterior.evidence.error)


def test_start_and_prediction():
    model = build_model((0, 4))
    posterior = mb.sample(model, start={"z[1]": 0.5}, ess=200, seed=1, progress=False)
    assert posterior.diagnostics.converged
    simulated = mb.predict(model, draws=4000, seed=0).draws
    np.testing.assert_allclose(simulated.mean(axis=0), [1, 2, 3], atol=4 * 1.4 / math.sqrt(4000))
    with pytest.raises(ValueError, match="increas"):
        mb.sample(model, start={"z": [3, 2, 1]}, progress=False)


@pytest.mark.slow
def test_calibration_passes():
    assert mb.calibrate(build_model(stats.norm(0, 2), size=2), runs=40, seed=0, progress=False).calibrated


@pytest.mark.parametrize(
    "options",
    [
        {"prior": (0, 1), "size": None},
        {"prior": (0, np.inf)},
        {"prior": stats.poisson(3)},
        {"prior": stats.norm([0, 1], 1)},
        {"prior": (0, 1), "periodic": True},
        {"prior": 1.0},
        {"prior": mb.Conditional(stats.norm, loc="mu")},
    ],
)
def test_unsupported_declaration_raises(options):
    with pytest.raises(ValueError, match="ordered=True"):
        mb.Model({"mu": (0, 1), "z": mb.Parameter(**{"size": 2, "ordered": True} | options)}, lambda z, mu: 0.0)
