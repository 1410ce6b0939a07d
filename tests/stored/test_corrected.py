"""Format 1 checkpoints of a likelihood that has been corrected open, and resume after the changelog's upgrade step."""

import lzma
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import mcbayes as mb
from tests.stored.make_corrected import ESS, build_errors_in_x_model, build_unit_model, sample_model

DATA_DIRECTORY = Path(__file__).parent / "data" / "corrected"
UPGRADE_STEPS = {
    "errors_in_x": partial(build_errors_in_x_model, population="plug-in"),
    "unit": partial(build_unit_model, "[km/s]"),
}


def extract_checkpoint(name, output_directory):
    path = output_directory / name
    path.write_bytes(lzma.decompress((DATA_DIRECTORY / f"{name}.ckpt.xz").read_bytes()))
    return path


@pytest.mark.parametrize("name", UPGRADE_STEPS)
def test_finished_checkpoint_gives_its_draws(name, tmp_path):
    path, model = extract_checkpoint(f"{name}_finished", tmp_path), UPGRADE_STEPS[name]()
    expected = np.load(DATA_DIRECTORY / f"{name}_draws.npy")
    for posterior in (mb.load(path), mb.load(path, model), sample_model(model, path)):
        assert np.array_equal(posterior["slope"], expected)


@pytest.mark.parametrize("name", UPGRADE_STEPS)
def test_interrupted_checkpoint_keeps_its_evaluations(name, tmp_path):
    path = extract_checkpoint(f"{name}_interrupted", tmp_path)
    stored = mb.load(path)
    resumed = sample_model(UPGRADE_STEPS[name](), path)
    assert resumed.diagnostics.converged
    assert resumed.diagnostics.calls < stored.diagnostics.calls + 2 * ESS
    assert np.isin(stored["slope"], resumed["slope"]).mean() > 0.5


@pytest.mark.parametrize(
    ("name", "build_model"), [("errors_in_x", build_errors_in_x_model), ("unit", build_unit_model)]
)
def test_corrected_likelihood_does_not_continue_the_old_chain(name, build_model, tmp_path):
    path = extract_checkpoint(f"{name}_interrupted", tmp_path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="belongs to another fit"):
        sample_model(build_model(), path)
    assert path.read_bytes() == content
