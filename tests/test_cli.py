import subprocess
import sys

import matplotlib.image
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.cli import main
from mcbayes.execution.run_context import RunContext
from tests.execution.staged_method import BOUNDS, evaluate_gaussian

BINOMIAL_MODEL = mb.Model({"p": stats.beta(2, 3)}, mb.likelihoods.Binomial(7, trials=10, p="p"))


@pytest.mark.parametrize("model", [mb.Model(BOUNDS, evaluate_gaussian), BINOMIAL_MODEL])
@pytest.mark.parametrize("name", ["fit.nc", "fit.ckpt"])
def test_show_prints_the_table_of_a_result_or_finished_checkpoint(tmp_path, capsys, model, name):
    posterior = mb.sample(model, ess=400, seed=1, progress=False, checkpoint=tmp_path / "fit.ckpt")
    posterior.save(tmp_path / "fit.nc")
    assert main(["show", str(tmp_path / name)]) == 0
    assert str(posterior) in capsys.readouterr().out


def test_show_prints_the_stop_reason_and_partial_table(tmp_path, capsys):
    with pytest.warns(mb.ConvergenceWarning):
        posterior = mb.sample(mb.Model(BOUNDS, evaluate_gaussian), seed=1, max_calls=2000, checkpoint=tmp_path / "fit")
    assert main(["show", str(tmp_path / "fit")]) == 0
    shown = capsys.readouterr().out
    assert "stopped: max_calls=2000 was reached" in shown
    assert str(posterior) in shown


def test_show_prints_the_state_of_a_running_fit(tmp_path, capsys):
    with RunContext(mb.Model(BOUNDS, evaluate_gaussian), seed=5, checkpoint=tmp_path / "fit"):
        assert main(["show", str(tmp_path / "fit"), "--corner", str(tmp_path / "out.png")]) == 1
    output = capsys.readouterr()
    assert "a, b with seed 5\nState: running" in output.out
    assert "no result to plot yet" in output.err


@pytest.mark.parametrize("content", [None, b"", b"x, y\n1, 2\n"])
def test_missing_or_foreign_file_prints_one_error_line(tmp_path, capsys, content):
    if content is not None:
        (tmp_path / "table.csv").write_bytes(content)
    assert main(["show", str(tmp_path / "table.csv")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "table.csv" in line


@pytest.mark.slow
def test_corner_plot_needs_no_user_code(tmp_path):
    model = mb.Model(BOUNDS, lambda a, b: -(a**2) - b**2, derived={"sum": lambda a, b: a + b})
    posterior = mb.sample(model, ess=400, seed=1, progress=False, checkpoint=tmp_path / "fit")
    command = [sys.executable, "-m", "mcbayes", "show", tmp_path / "fit", "--corner", tmp_path / "out.png"]
    assert str(posterior) in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert matplotlib.image.imread(tmp_path / "out.png").std() > 0
