"""Format 1 files open although their priors are now normalized or periodic, and give the correct evidence."""

import lzma
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import mcbayes as mb
from mcbayes.execution import checkpoint_file
from mcbayes.results.checkpoint_result import decode_result
from tests.stored.make_checkpoints import CountedFunction
from tests.stored.make_renormalized import CASES, ESS, build_model, compute_log_likelihood, sample_case

DATA_DIRECTORY = Path(__file__).parent / "data" / "renormalized"
MAX_VERIFICATION_CALLS = 20
UNNORMALIZED_PRIORS = {
    "custom": (lambda x: np.exp(-x), 0, 4),
    "wrapcauchy": (stats.wrapcauchy(0.3).pdf, 0, 2 * math.pi),
    "mixture": (lambda x: stats.vonmises.pdf(x, 1) + stats.vonmises.pdf(x, 2, loc=2), -math.pi, math.pi),
}


def extract_checkpoint(name, output_directory):
    path = output_directory / name
    path.write_bytes(lzma.decompress((DATA_DIRECTORY / f"{name}.ckpt.xz").read_bytes()))
    return path


def assert_correct_result(name, posterior):
    prior_name, _, _, has_log_prior = CASES[name]
    density, low, high = UNNORMALIZED_PRIORS[prior_name]

    def integrate_prior(function):
        return integrate.quad(lambda x: function(x) * density(x) * np.exp(-0.25 * x * has_log_prior), low, high)[0]

    integral = integrate_prior(lambda x: np.exp(compute_log_likelihood([x])))
    expected_mean = integrate_prior(lambda x: np.sin(x) * np.exp(compute_log_likelihood([x]))) / integral
    log_evidence = math.log(integral / integrate_prior(lambda x: 1))
    sines = np.sin(posterior["x"])
    assert posterior.diagnostics.converged
    assert posterior.evidence.log == pytest.approx(log_evidence, abs=4 * posterior.evidence.error + 1e-6)
    assert sines.mean() == pytest.approx(expected_mean, abs=4 * sines.std() / math.sqrt(ESS))
    assert posterior.log_prior == pytest.approx(posterior.model.evaluate_prior(posterior.points))


@pytest.mark.parametrize("name", [name for name in CASES if name != "mixture_finished"])
def test_checkpoint_resumes_with_its_evaluations(name, tmp_path):
    path, likelihood = extract_checkpoint(name, tmp_path), CountedFunction(compute_log_likelihood)
    record = checkpoint_file.read_record(path)
    posterior = sample_case(name, likelihood, path)
    assert_correct_result(name, posterior)
    if record.result is None:
        assert record.state_call_count > 0
        assert len(likelihood.points) <= posterior.diagnostics.calls - record.state_call_count + MAX_VERIFICATION_CALLS
    else:
        assert len(likelihood.points) <= MAX_VERIFICATION_CALLS
        assert np.array_equal(posterior.points, decode_result(record.result).points)
    assert sample_case(name, compute_log_likelihood, path).evidence == posterior.evidence


@pytest.mark.parametrize("name", ["custom_finished", "wrapcauchy_finished", "custom_quadrature"])
def test_checkpoint_is_extended_by_a_larger_ess(name, tmp_path):
    path = extract_checkpoint(name, tmp_path)
    for ess in (4 * ESS, 8 * ESS):  # the second call reads format 2
        assert_correct_result(name, sample_case(name, compute_log_likelihood, path, ess))


def test_draws_from_a_misnormalized_mixture_are_replaced(tmp_path):
    path = extract_checkpoint("mixture_finished", tmp_path)
    with pytest.warns(UserWarning, match="sampling restarts"):
        posterior = sample_case("mixture_finished", compute_log_likelihood, path)
    assert_correct_result("mixture_finished", posterior)


@pytest.mark.filterwarnings("ignore:.*sampling restarts")
@pytest.mark.parametrize("name", ["custom_finished", "wrapcauchy_interrupted", "mixture_finished"])
def test_changed_likelihood_is_still_rejected(name, tmp_path):
    with pytest.raises(ValueError, match="the data or the model have changed"):
        sample_case(name, lambda point: np.cos(point[0]), extract_checkpoint(name, tmp_path))


def test_changed_log_prior_is_still_rejected(tmp_path):
    with pytest.raises(ValueError, match="another fit: the log-prior at"):
        sample_case("custom_log_prior", compute_log_likelihood, extract_checkpoint("custom_finished", tmp_path))


def test_result_loads_with_its_model():
    model = build_model("custom_finished", compute_log_likelihood)
    assert mb.load(DATA_DIRECTORY / "custom.nc", model=model).model is model
    with pytest.raises(ValueError, match="the log-prior at"):
        mb.load(DATA_DIRECTORY / "custom.nc", model=build_model("custom_log_prior", compute_log_likelihood))
