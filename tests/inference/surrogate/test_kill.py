"""A surrogate run in a process of its own, which is killed with SIGKILL and then resumed."""

import signal

import numpy as np
import pytest

from tests.execution.scripts import start_script
from tests.inference.surrogate.test_method import build_model, predict_decay, predict_step, sample_model

KILLED_RUN_SCRIPT = """
    import signal, sys
    from tests.inference.surrogate import test_method

    calls, finished_count = [], int(sys.argv[3])

    def predict_or_kill(a, b):
        if len(calls) > finished_count:
            signal.raise_signal(signal.SIGKILL)
        return getattr(test_method, sys.argv[1])(a, b)

    model = test_method.build_model(predict_or_kill, sys.argv[2] == "True", calls)
    test_method.sample_model(model, ess=100, checkpoint="fit.ckpt")
"""
MAX_VERIFICATION_CALL_COUNT = 20


@pytest.mark.parametrize(
    ("predict", "is_declared", "finished_count"),
    [
        (predict_decay, True, 60),
        pytest.param(predict_decay, False, 200, marks=pytest.mark.slow),
        pytest.param(predict_step, False, 2100, marks=pytest.mark.slow),  # in the exact continuation
    ],
)
def test_kill_loses_no_finished_call(tmp_path, predict, is_declared, finished_count):
    with start_script(tmp_path, KILLED_RUN_SCRIPT, predict.__name__, is_declared, finished_count) as process:
        assert process.wait(180) == -signal.SIGKILL, (tmp_path / "log").read_text()
    expected_calls, calls = [], []
    expected = sample_model(build_model(predict, is_declared, expected_calls), ess=100)
    resumed = sample_model(build_model(predict, is_declared, calls), ess=100, checkpoint=tmp_path / "fit.ckpt")
    assert np.array_equal(resumed.points, expected.points)
    assert resumed.diagnostics.calls == expected.diagnostics.calls
    remaining_calls = expected_calls[finished_count:]
    assert calls[-len(remaining_calls) :] == remaining_calls
    assert len(calls) - len(remaining_calls) <= MAX_VERIFICATION_CALL_COUNT
