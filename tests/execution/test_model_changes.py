"""Neither a checkpoint nor `load(model=)` accepts a model whose posterior or blobs have changed."""

import itertools
import shutil

import numpy as np
import pytest

import mcbayes as mb
from tests.stored.make_checkpoints import CountedFunction

MAX_VERIFICATION_CALLS = 20
SD = 0.01


def compute_values(point):
    return -0.5 * np.sum(((point - 1) / SD) ** 2), point[0] + 1


def build_model(log_likelihood=compute_values, max_difference=2 * SD, min_b=1 - 2 * SD, **options):
    """The posterior occupies 1e-7 of the declared prior, so draws from the prior do not reach it."""

    def compute_log_prior(a, b):
        return 0.0 if a - b < max_difference and b > min_b else -np.inf

    bounds = {"a": (-100, 100), "b": (-100, 100)}
    return mb.Model(bounds, log_likelihood, compute_log_prior, blobs=["shifted_a"], **options)


def sample_model(model, path, **options):
    return mb.sample(model, **{"ess": 300, "seed": 1, "checkpoint": path, "progress": False} | options)


def cut_likelihood(point):
    log_likelihood, blob = compute_values(point)
    return log_likelihood if point[0] > 1 - 1.5 * SD else -np.inf, blob


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    """A finished checkpoint, its result, and a checkpoint that an exception interrupted during sampling."""
    directory = tmp_path_factory.mktemp("stored")
    posterior = sample_model(build_model(derived={"total": lambda a, b: a + b}), directory / "finished")
    posterior.save(directory / "result.nc")
    with pytest.raises(InterruptedError):
        likelihood = CountedFunction(compute_values, posterior.diagnostics.calls - 150)
        sample_model(build_model(likelihood), directory / "interrupted")
    return directory


CHANGES = {
    "blob": ({"log_likelihood": lambda point: (compute_values(point)[0], point[0] + 1.001)}, "the blob 'shifted_a'"),
    "nan_blob": ({"log_likelihood": lambda point: (compute_values(point)[0], np.nan)}, "the blob 'shifted_a'"),
    "data": ({"log_likelihood": lambda point: compute_values(point + SD / 100)}, "the log-likelihood"),
    "likelihood_cut": ({"log_likelihood": cut_likelihood}, "the log-likelihood"),
    "tightened_joint_cut": ({"max_difference": 1.5 * SD}, "prior"),
    "relaxed_bound": ({"min_b": 1 - 3 * SD}, "prior"),
    "relaxed_joint_cut": ({"max_difference": 3 * SD}, "prior"),
}


@pytest.mark.parametrize("file_name", ["finished", "interrupted"])
@pytest.mark.parametrize("change", CHANGES)
def test_checkpoint_refuses_a_changed_model(stored_directory, path, file_name, change):
    options, message = CHANGES[change]
    content = shutil.copyfile(stored_directory / file_name, path).read_bytes()
    with pytest.raises(ValueError, match=f"another fit.*{message}"):
        sample_model(build_model(**options), path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("change", CHANGES)
def test_load_refuses_a_changed_model(stored_directory, change):
    options, message = CHANGES[change]
    with pytest.raises(ValueError, match=message):
        mb.load(stored_directory / "result.nc", model=build_model(**options))


def test_load_accepts_the_unchanged_model(stored_directory):
    likelihood = CountedFunction(compute_values)
    assert mb.load(stored_directory / "result.nc", model=build_model(likelihood)).model is not None
    assert len(likelihood.points) <= MAX_VERIFICATION_CALLS


def test_checkpoint_refuses_a_likelihood_whose_cut_was_removed(path):
    sample_model(build_model(cut_likelihood), path)
    with pytest.raises(ValueError, match="was -inf"):
        sample_model(build_model(), path)


def test_finished_checkpoint_recomputes_derived_quantities(stored_directory, path):
    shutil.copyfile(stored_directory / "finished", path)
    likelihood = CountedFunction(compute_values)
    posterior = sample_model(build_model(likelihood, derived={"total": lambda a: 3 * a, "new": lambda b: -b}), path)
    assert len(likelihood.points) <= MAX_VERIFICATION_CALLS
    assert np.array_equal(posterior.points, mb.load(stored_directory / "result.nc").points)
    assert np.array_equal(posterior["total"], 3 * posterior["a"])
    assert np.array_equal(posterior["new"], -posterior["b"])


@pytest.mark.parametrize("create_blob", [np.random.default_rng(0).normal, itertools.count().__next__])
def test_nondeterministic_blob_is_accepted(path, create_blob):
    likelihood = CountedFunction(lambda point: (-0.5 * point[0] ** 2, create_blob()))
    model = mb.Model({"x": (-9, 9)}, likelihood, blobs=["noise"])
    expected = sample_model(model, path)
    likelihood.points.clear()
    assert np.array_equal(sample_model(model, path)["noise"], expected["noise"])
    assert len(likelihood.points) <= MAX_VERIFICATION_CALLS
