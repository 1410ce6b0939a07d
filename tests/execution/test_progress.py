import io
import sys
import time

import pytest

import mcbayes as mb
from mcbayes.exceptions import RunStoppedError
from mcbayes.execution import progress
from mcbayes.execution.run_context import RunContext
from tests.execution.staged_method import BOUNDS, evaluate_gaussian, run_staged_method


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def test_log_has_one_line_per_phase_and_a_final_line(capsys):
    run_staged_method(progress=True, stages=20)
    output = capsys.readouterr()
    assert not output.out
    assert "\r" not in output.err
    first, last = output.err.splitlines()
    assert first.startswith("mcbayes stepping: ESS 0 of 1,740, 0 calls in ")
    assert last.startswith("mcbayes finished: ESS 1,690 of 1,740, 1,740 calls in ")


def test_progress_updates_within_a_batch_of_slow_calls(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0.05)
    run_staged_method(lambda theta: time.sleep(0.1) or 0.0, progress=True, stages=1, sizes=(3,))
    assert "stepping: ESS 0 of 3, 2 calls" in capsys.readouterr().err


def test_final_line_reports_a_stop(capsys):
    with pytest.raises(RunStoppedError):
        run_staged_method(progress=True, max_calls=100)
    assert capsys.readouterr().err.splitlines()[-1].startswith("mcbayes stopped: ")


@pytest.mark.parametrize("stream_type", [Terminal, Notebook])
def test_terminal_line_is_redrawn_within_its_width(stream_type, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream_type())
    monkeypatch.setenv("COLUMNS", "72")
    with RunContext(mb.Model(BOUNDS, evaluate_gaussian), progress=True) as context:
        context.report_progress("searching")
        context.report_progress("learning", float("nan"), 4000)
        context.report_progress("sampling", 2000.7, 4000)
    text = sys.stderr.getvalue()
    frames = text.rstrip("\n").split("\r")[1:]
    assert text.count("\n") == 1
    assert [frame.split(":")[0] for frame in frames] == ["searching", "learning", "sampling", "finished"]
    assert "| ESS 2,000 of 4,000" in frames[2]
    assert max(map(len, frames)) < 72


def test_disabled_progress_prints_nothing(capsys):
    run_staged_method()
    assert capsys.readouterr() == ("", "")
