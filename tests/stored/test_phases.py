"""Format 1 checkpoints from each phase of a run resume, and still detect a changed model."""

import json
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mcbayes as mb
from mcbayes.execution import checkpoint_file
from mcbayes.results.checkpoint_result import decode_result
from tests.stored.make_checkpoints import CASES, CountedFunction, build_mixed_model, compute_mixed

PHASE_DIRECTORY = Path(__file__).parent / "data" / "phases"
MAX_VERIFICATION_CALLS = 20
FORMAT_1_TAGS = (
    "Record Identity Variable Probe Packed StoredJournal Batch Status StoredResult Posterior Diagnostics Mode Evidence "
    "State Ledger Search Findings Peak Tempering Learning Proposal Patch Mix Walkers Clock Chains "
    "Warp TriangularMap StudentMixture Density Surrogate"
)


def extract_checkpoint(name, output_directory):
    path = output_directory / f"{name}.ckpt"
    path.write_bytes(lzma.decompress((PHASE_DIRECTORY / f"{name}.ckpt.xz").read_bytes()))
    return path


def read_header(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("mcbayes-checkpoint.json"))


def test_fixtures_contain_every_format_1_record(tmp_path):
    headers = [read_header(extract_checkpoint(name, tmp_path)) for name in CASES]
    assert {header["format_version"] for header in headers} == {1}
    text = "".join(header["record"] for header in headers).replace("\\", "")
    assert set(re.findall(r'"record": "(\w+)"', text)) == set(FORMAT_1_TAGS.split())


@pytest.mark.parametrize("name", ["tempering", "adaptation", "sampling"])
def test_interrupted_run_resumes_without_repeating_its_evaluations(name, tmp_path):
    case, path = CASES[name], extract_checkpoint(name, tmp_path)
    record, likelihood = checkpoint_file.read_record(path), CountedFunction(case.log_likelihood)
    posterior = case.sample_model(case.build_model(likelihood), path)

    assert posterior.diagnostics.converged
    assert record.state_call_count > case.call_limit / 2
    assert len(likelihood.points) <= posterior.diagnostics.calls - record.state_call_count + MAX_VERIFICATION_CALLS
    journal = record.journal.rows
    assert not set(map(tuple, journal.points[journal.is_evaluated])) & set(likelihood.points[MAX_VERIFICATION_CALLS:])
    assert read_header(path)["format_version"] == checkpoint_file.FORMAT_VERSION

    repeated = case.sample_model(case.build_model(CountedFunction(case.log_likelihood)), path)
    assert np.array_equal(repeated.points, posterior.points)


def test_finished_quadrature_returns_its_draws_and_marginal(tmp_path):
    case, path = CASES["quadrature"], extract_checkpoint("quadrature", tmp_path)
    likelihood = CountedFunction(case.log_likelihood)
    posterior = case.sample_model(case.build_model(likelihood), path)
    assert len(likelihood.points) <= MAX_VERIFICATION_CALLS
    assert np.array_equal(posterior.points, decode_result(checkpoint_file.read_record(path).result).points)
    assert posterior.marginal("x").std() == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("name", ["sampling", "quadrature"])
def test_changed_blob_is_refused(name, tmp_path):
    case = CASES[name]
    model = case.build_model(lambda point: (case.log_likelihood(point)[0], point[0] + 2))
    with pytest.raises(ValueError, match="the blob 'shifted_x'"):
        case.sample_model(model, extract_checkpoint(name, tmp_path))


def test_prior_cut_inside_the_posterior_is_refused(tmp_path):
    model = build_mixed_model(compute_mixed)

    def compute_log_prior(x, order):
        return -np.inf if order == 3 and 0.1 < x < 0.15 else model.log_prior(x, order)

    with pytest.raises(ValueError, match="the log-prior at"):
        changed_model = mb.Model(model.parameters, compute_mixed, compute_log_prior, blobs=model.blobs)
        CASES["sampling"].sample_model(changed_model, extract_checkpoint("sampling", tmp_path))
