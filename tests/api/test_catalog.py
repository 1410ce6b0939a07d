"""`fit_datasets`: agreement with single fits, failures, workers and checkpoints."""

import importlib.util
import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcbayes as mb
from tests.execution.scripts import start_script

X = np.linspace(1, 2, 10)
PRIORS = {"slope": (-1000, 1000)}
OPTIONS = {"ess": 100, "seed": 3, "progress": False}


def compute_line(x, slope):
    return slope * x


def make_datasets(*slopes):
    return {f"s{slope}": (X, slope * X + np.random.default_rng(1).normal(0, 0.1, 10), 0.1) for slope in slopes}


def make_failing_line(fail):
    """Return a model function that calls `fail` for a data set whose x starts at 0."""
    return lambda x, slope: fail() if x[0] == 0 else slope * x


def add_failing_data_set(datasets):
    return {"bad": (X - 1, X, 0.1), **datasets}


@pytest.fixture(scope="module")
def reference():
    return mb.fit_datasets(compute_line, make_datasets(1, 2, -900), PRIORS, **OPTIONS)


def test_each_posterior_matches_the_analytic_one_and_a_single_fit(reference):
    table, sd = reference.summary(), 0.1 / np.linalg.norm(X)
    assert list(table.index) == list(reference) == ["s1", "s2", "s-900"]
    assert (table.verdict == "converged").all()
    for key, (x, y, _) in make_datasets(1, 2, -900).items():
        assert table.slope_mean[key] == pytest.approx(x @ y / (x @ x), abs=4 * sd / 10)
        assert table.slope_sd[key] == pytest.approx(sd, rel=4 / np.sqrt(200))
    posterior = reference["s2"]
    single = mb.fit(compute_line, *make_datasets(2)["s2"], PRIORS, **OPTIONS | {"seed": posterior.seed})
    assert np.array_equal(posterior["slope"], single["slope"])
    assert reference.summary(0.9).slope_low["s2"] == single.summary(0.9).low["slope"]
    assert mb.predict(posterior, [3.0], draws=10).expected == pytest.approx(6, abs=0.5)
    assert len({posterior.seed for posterior in reference.values()}) == 3


def test_results_depend_neither_on_the_order_nor_on_the_pool(reference):
    with ThreadPoolExecutor(2) as pool:
        catalog = mb.fit_datasets(compute_line, make_datasets(-900, 2), PRIORS, workers=pool, **OPTIONS)
    pd.testing.assert_frame_equal(catalog.summary(), reference.summary().loc[["s-900", "s2"]])


def test_broken_executor_keeps_the_finished_fits():
    class BreakingExecutor(ThreadPoolExecutor):
        finished_fit_count = 0

        def submit(self, task):
            if self.finished_fit_count:
                raise BrokenExecutor("a process died")
            future = super().submit(task)
            self.finished_fit_count += future.result() is not None
            return future

    with BreakingExecutor(1) as pool, pytest.warns(mb.ConvergenceWarning, match="2 fits failed.*a process died"):
        catalog = mb.fit_datasets(compute_line, make_datasets(1, 2, 3), PRIORS, workers=pool, **OPTIONS)
    assert len(catalog) == 1


def test_bad_data_sets_are_reported_and_do_not_stop_the_rest(reference, capsys):
    datasets = add_failing_data_set(make_datasets(1))
    datasets |= {"nan": (X, X * np.nan, 0.1), "pair": (X, X), "empty": ([], [], 0.1)}
    with pytest.warns(mb.ConvergenceWarning, match="4 fits failed") as caught:
        catalog = mb.fit_datasets(make_failing_line(lambda: 1 / 0), datasets, PRIORS, **OPTIONS | {"progress": True})
    assert len(caught) == 1
    assert "5 of 5 data sets (4 failed)" in capsys.readouterr().err
    table = catalog.summary()
    assert list(table.converged) == [False, True, False, False, False]
    for key, reason in {"bad": "ZeroDivisionError", "nan": "finite", "pair": "(x, y, sigma)", "empty": "empty"}.items():
        assert reason in table.reason[key]
    assert table.slope_mean["s1"] == reference.summary().slope_mean["s1"]
    assert list(catalog) == ["s1"]
    with pytest.raises(KeyError, match="ZeroDivisionError"):
        catalog["bad"]


def test_unconverged_fit_keeps_its_posterior_and_is_repeated_with_a_larger_budget(tmp_path):
    options = OPTIONS | {"ess": 2000, "checkpoint": tmp_path / "fits"}
    with pytest.warns(mb.ConvergenceWarning, match="1 did not converge"):
        catalog = mb.fit_datasets(compute_line, make_datasets(1), PRIORS, max_calls=1500, **options)
    assert "max_calls" in catalog.summary().reason["s1"]
    assert mb.fit_datasets(compute_line, make_datasets(1), PRIORS, **options).summary().ess["s1"] >= 2000
    assert not catalog["s1"].diagnostics.converged


@pytest.mark.slow
def test_exact_fits_with_tuple_keys():
    datasets = {("field", np.int64(7)): (None, X, 0.1)}
    catalog = mb.fit_datasets(lambda x, level: level, datasets, {"level": stats.norm(0, 100)}, **OPTIONS)
    assert catalog["field", 7]["level"].mean() == pytest.approx(1.5, abs=0.02)
    assert catalog.summary().index.nlevels == 2


def test_checkpoint_repeats_only_missing_and_changed_fits(tmp_path, reference):
    options, path = OPTIONS | {"checkpoint": tmp_path / "fits"}, tmp_path / "fits"

    def count_stored_fits():
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute("SELECT count(*) FROM fits").fetchone()[0]

    interrupting_line = make_failing_line(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        mb.fit_datasets(interrupting_line, make_datasets(1) | add_failing_data_set({}), PRIORS, **options)
    catalog = mb.fit_datasets(compute_line, make_datasets(1, 2), PRIORS, **options | {"seed": None})
    pd.testing.assert_frame_equal(catalog.summary(), reference.summary().iloc[:2])
    assert count_stored_fits() == 2

    datasets = make_datasets(1, 2)
    datasets["s2"] = (*datasets["s2"][:2], 1.0)
    with pytest.warns(UserWarning, match="1 fits in the checkpoint, such as 's2'"):
        changed = mb.fit_datasets(compute_line, datasets, PRIORS, **options)
    assert changed["s2"]["slope"].std() > 5 * catalog["s2"]["slope"].std()
    for priors, changes in [({"slope": (0, 1000)}, {}), (PRIORS, {"seed": 4}), (PRIORS, {"search": 2})]:
        with pytest.raises(ValueError, match="belongs to another catalog"):
            mb.fit_datasets(compute_line, datasets, priors, **options | changes)
    assert count_stored_fits() == 3


def test_checkpoint_does_not_return_outdated_derived_values(tmp_path):
    options = OPTIONS | {"checkpoint": tmp_path / "fits"}
    mb.fit_datasets(compute_line, make_datasets(1), PRIORS, derived={"q": lambda slope: slope}, **options)
    for derived in ({"q": lambda slope: 2 * slope}, {"p": lambda slope: 2 * slope}):
        with pytest.warns(UserWarning, match="repeated"):
            catalog = mb.fit_datasets(compute_line, make_datasets(1), PRIORS, derived=derived, **options)
        assert catalog["s1"][next(iter(derived))].mean() == pytest.approx(2, abs=0.2)


def test_interruption_without_a_checkpoint_returns_the_finished_fits():
    datasets = make_datasets(1) | add_failing_data_set(make_datasets(2))
    with pytest.warns(mb.ConvergenceWarning, match="interrupted"):
        catalog = mb.fit_datasets(
            make_failing_line(lambda: signal.raise_signal(signal.SIGINT)), datasets, PRIORS, **OPTIONS
        )
    assert list(catalog) == ["s1"]


def test_other_files_are_not_modified(tmp_path):
    (tmp_path / "text").write_text("precious data")
    with closing(sqlite3.connect(tmp_path / "database")) as connection:
        connection.execute("CREATE TABLE stars (name)")
    for path in (tmp_path / "text", tmp_path / "database"):
        content = path.read_bytes()
        with pytest.raises(ValueError, match="not a readable checkpoint"):
            mb.fit_datasets(compute_line, make_datasets(1), PRIORS, checkpoint=path)
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"priors": {"slope": (0, 1), "offset": (0, 1)}}, "offset"),
        ({"datasets": [(X, X, 1)]}, "must map"),
        ({"datasets": {object(): (X, X, 1)}}, "keys"),
        ({"ess": -1}, "ess"),
        ({"steps": 5}, "steps"),
        ({"workers": 0}, "workers"),
    ],
)
def test_mistakes_common_to_all_fits_are_raised(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mb.fit_datasets(**{"f": compute_line, "datasets": make_datasets(1), "priors": PRIORS} | changes)


def assert_dead_worker_fails_one_fit(workers, reference):
    datasets = add_failing_data_set(make_datasets(1, 2, -900))
    with pytest.warns(mb.ConvergenceWarning, match="1 fits failed"):
        catalog = mb.fit_datasets(make_failing_line(lambda: os._exit(9)), datasets, PRIORS, workers=workers, **OPTIONS)
    assert "worker" in catalog.failures["bad"]
    assert list(catalog.summary().slope_mean[1:]) == list(reference.summary().slope_mean)


@pytest.mark.slow
def test_dead_local_process_fails_one_fit(reference):
    assert_dead_worker_fails_one_fit(2, reference)


@pytest.mark.slow
def test_dead_multiprocessing_worker_fails_one_fit(reference):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        assert_dead_worker_fails_one_fit(pool, reference)


@pytest.mark.slow
def test_dead_dask_worker_fails_one_fit(reference):
    distributed = pytest.importorskip("distributed")
    cluster_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    scheduler_options = {"allowed_failures": 0, "dashboard": False}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler_options, **cluster_options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_dead_worker_fails_one_fit(client, reference)


@pytest.mark.slow
def test_killed_run_keeps_its_finished_fits(tmp_path):
    script = (
        "import os, sys, mcbayes as mb\n"
        "datasets = {key: ([key, 2.0], [1.0, 2.0], 0.1) for key in (1, 0)}\n"
        "f = lambda x, slope: slope * x if x[0] else os.kill(os.getpid(), 9)\n"
        "mb.fit_datasets(f, datasets, {'slope': (-1000, 1000)}, ess=100, checkpoint=sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "fits"], capture_output=True).returncode == -9
    call_counts = []

    def count_calls(x, slope):
        call_counts.append(np.size(slope))
        return slope * x

    datasets = {1: ([1, 2.0], [1.0, 2.0], 0.1)}
    assert 1 in mb.fit_datasets(count_calls, datasets, PRIORS, ess=100, checkpoint=tmp_path / "fits", progress=False)
    assert sum(call_counts) < 30


@pytest.mark.skipif(not (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")), reason="needs MPI and mpi4py")
@pytest.mark.slow
def test_mpi_gives_the_serial_result(tmp_path, reference):
    script = """
        if __name__ == "__main__":
            import mcbayes as mb
            from mpi4py.futures import MPIPoolExecutor
            from tests.api.test_catalog import OPTIONS, PRIORS, make_datasets

            with MPIPoolExecutor() as pool:
                datasets = make_datasets(1, 2)
                catalog = mb.fit_datasets(lambda x, slope: slope * x, datasets, PRIORS, workers=pool, **OPTIONS)
            catalog["s2"].save("s2.nc")
    """
    launcher = ("mpiexec", "-n", "3", sys.executable, "-m", "mpi4py.futures")
    with start_script(tmp_path, script, launcher=launcher) as process:
        assert process.wait(180) == 0, (tmp_path / "log").read_text()
    assert np.array_equal(mb.load(tmp_path / "s2.nc")["slope"], reference["s2"]["slope"])


def test_summary_has_the_declared_units():
    priors = {"slope": mb.Parameter((-np.inf, np.inf), unit="km/s")}
    catalog = mb.fit_datasets(lambda x, slope: slope * x, {"A": ([1, 2], [2, 4], 0.1)}, priors, ess=100, progress=False)
    assert catalog.summary().loc["A", "slope_unit"] == "km/s"
