"""Results and checkpoints of format 1, written by commit 0a06ca8, must open whole in every later release."""

import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution import checkpoint_file
from mcbayes.results.checkpoint_result import decode_result
from tests.stored import make_stored as stored
from tests.stored.make_checkpoints import CountedFunction

STORED_DIRECTORY = Path(__file__).resolve().parent / "data"
EXPECTED = json.loads((STORED_DIRECTORY / "expected.json").read_text())
RESULT_FILES = list(stored.MODEL_BUILDERS)
MAX_VERIFICATION_CALLS = 20  # a resumed run evaluates a few stored points again, to detect changed data


def copy_stored_file(file_name, output_directory):
    """A resumed run or a migration may write to the file, so tests use a copy."""
    return shutil.copyfile(STORED_DIRECTORY / file_name, output_directory / file_name)


@pytest.mark.parametrize("file_name", EXPECTED)
def test_stored_file_is_unmodified(file_name):
    checksum = hashlib.sha256((STORED_DIRECTORY / file_name).read_bytes()).hexdigest()
    assert checksum == EXPECTED[file_name]["file_checksum"]


@pytest.mark.parametrize("file_name", RESULT_FILES)
def test_result_loads_whole(file_name, tmp_path):
    posterior = mb.load(copy_stored_file(file_name, tmp_path))
    actual, expected = stored.describe_result(posterior), EXPECTED[file_name]
    assert set(expected["notes"]) <= set(actual.pop("notes"))
    assert actual == {field: expected[field] for field in actual}
    assert all(name in str(posterior) for name in posterior.names if posterior.variable(name).role != "fixed")


@pytest.mark.parametrize("file_name", RESULT_FILES)
def test_result_loads_with_its_model(file_name, tmp_path):
    posterior = mb.load(copy_stored_file(file_name, tmp_path), model=stored.MODEL_BUILDERS[file_name]())
    assert posterior.model is not None
    assert stored.describe_result(posterior)["draw_checksums"] == EXPECTED[file_name]["draw_checksums"]


def test_vector_and_integer_parameters_keep_their_types(tmp_path):
    posterior = mb.load(copy_stored_file("sampled.nc", tmp_path))
    assert posterior["offset"].shape == (posterior["mass"].size, 3)
    assert posterior["order"].dtype.kind == "i"


def test_conjugate_result_keeps_its_closed_form(tmp_path):
    posterior = mb.load(copy_stored_file("conjugate.nc", tmp_path))
    expected = stats.gamma(16, scale=1 / 4.5)
    assert posterior.marginal("rate").interval(0.95) == pytest.approx(expected.interval(0.95), rel=1e-9)
    model = mb.Model({"rate": posterior.as_prior()}, mb.likelihoods.Poisson([6], "rate"))
    assert mb.sample(model, seed=1, progress=False).marginal("rate").mean() == pytest.approx(22 / 5.5, rel=1e-9)


def test_quadrature_result_keeps_its_tabulated_marginal(tmp_path):
    posterior = mb.load(copy_stored_file("quadrature.nc", tmp_path))
    expected_limit = stats.gamma(3).isf(0.1 * stats.gamma(3).sf(3)) - 3  # signal + 3 is Gamma(3), truncated at 3
    assert posterior.marginal("signal").ppf(0.9) == pytest.approx(expected_limit, rel=1e-6)


def test_finished_checkpoint_resumes_to_the_same_draws(tmp_path):
    likelihood, expected = stored.LineLikelihood(), EXPECTED["finished.ckpt"]
    posterior = stored.sample_line(likelihood, copy_stored_file("finished.ckpt", tmp_path))
    assert likelihood.call_count <= MAX_VERIFICATION_CALLS
    assert posterior.diagnostics.converged
    assert stored.describe_result(posterior)["draw_checksums"] == expected["draw_checksums"]
    assert posterior.evidence.log == pytest.approx(expected["evidence"]["log"], abs=expected["evidence"]["error"])


def test_interrupted_checkpoint_resumes_to_the_analytic_posterior(tmp_path):
    posterior = stored.sample_line(stored.LineLikelihood(), copy_stored_file("interrupted.ckpt", tmp_path))
    assert posterior.diagnostics.converged

    # The bounds are over 100 standard deviations from the mean, so the posterior is the least-squares Gaussian.
    design_matrix = np.vander(stored.X, 2)
    covariance = stored.LINE_SD**2 * np.linalg.inv(design_matrix.T @ design_matrix)
    mean = np.linalg.lstsq(design_matrix, stored.LINE_Y)[0]
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (posterior[["slope", "intercept"]] - mean).T)
    standard_error = stored.CHECKPOINT_ESS**-0.5
    assert whitened.mean(axis=1) == pytest.approx(0, abs=5 * standard_error)
    assert np.cov(whitened) == pytest.approx(np.eye(2), abs=5 * np.sqrt(2) * standard_error)

    prior_volume = np.prod([high - low for low, high in stored.LINE_BOUNDS.values()])
    log_evidence = stored.LineLikelihood()(*mean) + np.log(
        2 * np.pi * np.sqrt(np.linalg.det(covariance)) / prior_volume
    )
    assert posterior.evidence.log == pytest.approx(log_evidence, abs=max(5 * posterior.evidence.error, 0.05))


def test_interrupted_checkpoint_reuses_its_evaluations_and_kept_draws(tmp_path):
    path = copy_stored_file("interrupted.ckpt", tmp_path)
    kept_draws = decode_result(checkpoint_file.read_record(path).result).points
    likelihood = CountedFunction(lambda point: stored.LineLikelihood()(*point))
    posterior = stored.sample_line(likelihood, path)

    stored_call_count = EXPECTED["interrupted.ckpt"]["calls"]
    assert len(likelihood.points) <= posterior.diagnostics.calls - stored_call_count + MAX_VERIFICATION_CALLS
    assert len(likelihood.points) < stored.CHECKPOINT_ESS  # fewer than any new run needs
    assert len(kept_draws) > stored.CHECKPOINT_ESS / 2
    assert set(map(tuple, kept_draws)) <= set(map(tuple, posterior.points))


def test_finished_checkpoint_does_not_need_the_sampler_state(tmp_path):
    path = copy_stored_file("finished.ckpt", tmp_path)
    checkpoint_file.write_record(path, replace(checkpoint_file.read_record(path), state_version=10**6))
    posterior = stored.sample_line(stored.LineLikelihood(), path)
    assert stored.describe_result(posterior)["draw_checksums"] == EXPECTED["finished.ckpt"]["draw_checksums"]


def test_finished_checkpoint_is_extended_by_a_larger_ess(tmp_path):
    path, likelihood = copy_stored_file("finished.ckpt", tmp_path), stored.LineLikelihood()
    kept_draws = decode_result(checkpoint_file.read_record(path).result).points
    ess = 2 * stored.CHECKPOINT_ESS
    posterior = mb.sample(mb.Model(stored.LINE_BOUNDS, likelihood), ess=ess, checkpoint=path, progress=False)
    assert posterior.diagnostics.ess >= ess
    assert likelihood.call_count < ess
    assert set(map(tuple, kept_draws)) <= set(map(tuple, posterior.points))


@pytest.mark.parametrize("file_name", ["finished.ckpt", "interrupted.ckpt"])
def test_show_command_reads_checkpoint(file_name, tmp_path):
    command = [sys.executable, "-m", "mcbayes", "show", copy_stored_file(file_name, tmp_path)]
    assert "slope" in subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
