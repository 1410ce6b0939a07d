"""A checkpoint of format version 1 must stay usable. Never regenerate its fixture."""

import shutil
from pathlib import Path

import pytest

import mcbayes as mb
from mcbayes.cli import main
from mcbayes.execution import checkpoint_file
from tests.execution.staged_method import BOUNDS, CountingLikelihood

FIXTURE = Path(__file__).parent / "data" / "checkpoint_v1"


def fit(likelihood, **options):
    return mb.sample(mb.Model(BOUNDS, likelihood), ess=400, seed=1, progress=False, **options)


def test_a_version_1_checkpoint_is_shown_and_resumed(path, capsys):
    shutil.copy(FIXTURE, path)
    assert main(["show", str(path)]) == 0
    assert "stopped: max_calls" in capsys.readouterr().out

    record, likelihood = checkpoint_file.read_record(path), CountingLikelihood()
    assert record.state_call_count > 0
    posterior = fit(likelihood, checkpoint=path)
    assert posterior.diagnostics.converged
    assert likelihood.call_count <= posterior.diagnostics.calls - record.state_call_count + len(
        record.evaluation_samples
    )
    assert [posterior["a"].mean(), posterior["b"].mean()] == pytest.approx([0, 1], abs=4 / 400**0.5)
