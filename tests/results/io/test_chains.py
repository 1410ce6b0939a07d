"""`save_chain`, `load_chain` and `to_getdist`, against GetDist itself and the output of cobaya."""

import shutil
from dataclasses import replace
from pathlib import Path

import getdist
import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser
from scipy import stats

import mcbayes as mb
from mcbayes.cli import main
from tests.results.factories import build_edge_case_posterior, build_posterior, mark_unconverged
from tests.results.io.markov_chains import run_metropolis

COBAYA_ROOT = Path(__file__).with_name("data") / "cobaya" / "run"
ROWS = run_metropolis(12_000, seed=0)
LINES = [" ".join(f"{value:.8e}" for value in row) for row in ROWS]


@pytest.fixture(autouse=True)
def disable_getdist_cache(monkeypatch):
    monkeypatch.setattr(getdist, "cache_dir", None)


@pytest.fixture(scope="module")
def posterior():
    return build_edge_case_posterior(800)


def write_chain(directory, text, paramnames="a\t\\alpha\nb\n"):
    (directory / "run.txt").write_bytes(text.encode())
    (directory / "run.paramnames").write_bytes(paramnames.encode())
    return directory / "run"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("uses_files", [False, True])
def test_getdist_reads_values_and_metadata(posterior, tmp_path, uses_files):
    posterior.save_chain(tmp_path / "fit")
    samples = getdist.loadMCSamples(str(tmp_path / "fit"), no_cache=True) if uses_files else posterior.to_getdist()
    columns = [variable.name for variable in posterior.variables if variable.role != "fixed"]
    np.testing.assert_array_equal(np.repeat(samples.samples, samples.weights.astype(int), axis=0), posterior[columns])
    np.testing.assert_array_equal(samples.loglikes, -(posterior.log_prior + posterior.log_likelihood))
    assert len(samples.getSeparateChains()) == 2
    assert samples.paramNames.getDerivedNames() == ["doubled"]
    assert samples.paramNames.parWithName("m_Z").label == r"m_Z\ [\mathrm{GeV}]"
    assert (samples.ranges.getLower("signal"), samples.ranges.getUpper("count")) == (0, None)
    assert samples.ranges.periodic == {"phase"}
    assert samples.ranges.fixedValueDict() == {"c": 299792458.0}
    for parameter in samples.paramNames.names:
        MathTextParser("path").parse(parameter.latexLabel())


def test_round_trip_is_exact(posterior, tmp_path):
    posterior.save_chain(tmp_path / "fit.v2")
    loaded = mb.load_chain(tmp_path / "fit.v2")
    assert set(loaded.variables) == set(posterior.variables)
    assert (loaded.diagnostics, loaded.mode()) == (posterior.diagnostics, posterior.mode())
    for name in posterior:
        np.testing.assert_array_equal(loaded[name], posterior[name], strict=True)


def test_exact_posterior_is_exported(tmp_path):
    model = mb.Model({"rate": stats.gamma(2)}, mb.likelihoods.Poisson([3, 5], "rate"))
    exact = mb.sample(model, seed=0, progress=False)
    exact.save_chain(tmp_path / "fit")
    assert exact.to_getdist().mean("rate") == pytest.approx(10 / 3, abs=4 * 10**0.5 / 3 / exact["rate"].size ** 0.5)
    assert "Converged (imported)" in mb.load_chain(tmp_path / "fit").table()


def test_unconverged_result_stays_unconverged(posterior, tmp_path):
    with pytest.warns(mb.ConvergenceWarning):
        mark_unconverged(posterior).save_chain(tmp_path / "fit")
    for path in ("fit", "fit_2.txt"):
        with pytest.warns(mb.ConvergenceWarning, match="too few effective"):
            assert not mb.load_chain(tmp_path / path).diagnostics.converged


def test_files_written_by_getdist_are_read(tmp_path):
    chains = [run_metropolis(step_count, seed) for seed, step_count in enumerate((6000, 7000, 5000))]
    samples = getdist.MCSamples(
        samples=[np.column_stack([rows[:, 2], rows[:, 3] % np.pi, rows[:, 2] ** 2]) for rows in chains],
        weights=[rows[:, 0] for rows in chains],
        loglikes=[rows[:, 1] for rows in chains],
        names=["a", "phase", "square*"],
        labels=[r"\alpha", "phase", "a^2"],
        ranges={"phase": (0, np.pi, True), "square": (0, None), "c": (3, 3)},
    )
    samples.saveChainsAsText(str(tmp_path / "run"))
    posterior = mb.load_chain(tmp_path / "run")
    assert [(v.name, v.role, v.label, v.periodic) for v in posterior.variables] == [
        ("a", "sampled", r"$\alpha$", False),
        ("phase", "sampled", None, True),
        ("square", "derived", "$a^2$", False),
        ("c", "fixed", None, False),
    ]
    assert posterior.variable("square").bounds == (0, np.inf)
    np.testing.assert_allclose(posterior[["a", "phase", "square"]].mean(axis=0), samples.getMeans(), atol=1e-7)
    assert posterior.diagnostics.converged
    assert posterior.summary().loc["a", "ess"] == pytest.approx(samples.getEffectiveSamples(0), rel=0.3)
    assert mb.load_chain(tmp_path / "run_2.txt")["a"].size == 7001


def test_importance_weights_of_unknown_order_are_read(tmp_path):
    points = np.random.default_rng(0).normal(size=(3000, 1))
    samples = getdist.MCSamples(samples=points, weights=np.exp(points[:, 0] / 2), names=["a"])
    samples.saveAsText(str(tmp_path / "run"))
    posterior = mb.load_chain(tmp_path / "run")
    assert not posterior.diagnostics.checked
    assert posterior["a"].mean() == pytest.approx(samples.mean("a"), abs=0.01)
    assert posterior.diagnostics.ess == pytest.approx(samples.norm**2 / np.sum(samples.weights**2))


@pytest.mark.filterwarnings("ignore::mcbayes.ConvergenceWarning")
def test_cobaya_output_matches_getdist_and_the_exact_posterior(tmp_path):
    root = shutil.copytree(COBAYA_ROOT.parent, tmp_path / "chains") / "run"
    samples = getdist.loadMCSamples(str(root), no_cache=True, settings={"ignore_rows": 0.3})
    posterior = mb.load_chain(root, burn_in=0.3)
    np.testing.assert_allclose(posterior[samples.paramNames.list()].mean(axis=0), samples.getMeans())
    assert [variable.name for variable in posterior.free] == samples.paramNames.getRunningNames()
    assert posterior.variable("phi").periodic
    assert (posterior.variable("b").bounds, posterior.variable("b").label) == ((0, 40), r"$b_\mathrm{eff}$")
    assert posterior.variable("c").value == 3

    automatic = mb.load_chain(root)
    assert automatic["a"].max() < 3 < mb.load_chain(root, burn_in=0)["a"].max()
    assert automatic["a"].size > posterior["a"].size
    row = automatic.summary().loc["a"]
    assert row["mean"] == pytest.approx(0.8, abs=4 * row["mcse"])
    assert not automatic.diagnostics.converged  # the run is short


def test_tempered_chain_is_reweighted(tmp_path):
    root = write_chain(tmp_path, "\n".join(LINES))
    (tmp_path / "run.properties.ini").write_text("temperature = 4\n")
    posterior = mb.load_chain(root)
    assert posterior["a"].std() == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(2 * posterior.diagnostics.ess))


def test_only_an_evident_transient_is_dropped(tmp_path):
    np.savetxt(tmp_path / "far.txt", run_metropolis(12_000, seed=1, start=60.0))
    assert np.abs(mb.load_chain(tmp_path / "far", ["a", "b"]).points).max() < 5
    np.savetxt(tmp_path / "near.txt", ROWS)
    assert mb.load_chain(tmp_path / "near", ["a", "b"])["a"].size == 12_001


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        "\n".join(LINES).replace(" ", "\t"),
        "# a comment\n\n" + "  # another\n \t\n   ".join(LINES) + "\n\n# end",
        "weight minuslogpost a b\n" + "\n".join(LINES),
        "# weight minuslogpost b a\n" + "\n".join(" ".join(np.array(line.split())[[0, 1, 3, 2]]) for line in LINES),
        "\n".join(LINES).replace("e", "D"),
        "\n".join(LINES).replace("e-", "-0"),
    ],
    ids=["plain", "windows", "mac", "tabs", "comments", "header", "reordered", "fortran", "three-digit exponent"],
)
def test_text_variants_give_the_clean_result(tmp_path, text):
    posterior = mb.load_chain(write_chain(tmp_path, text, "\ufeff# names\r\na  !alpha # comment\r\n\r\nb\r\n"))
    np.testing.assert_allclose(posterior[["a", "b"]], np.repeat(ROWS[:, 2:], ROWS[:, 0].astype(int), axis=0), rtol=1e-8)
    assert [variable.label for variable in posterior.select(["a", "b"])] == [r"$\alpha$", None]


@pytest.mark.parametrize("line_index", [0, 50, 99])
@pytest.mark.parametrize("line", ["1 2 3", "1 2 3 4 5", "1 2 x 4", "1,2,3,4", "-1 2 3 4", "1 2 nan 4", "1 2 3 99"])
def test_malformed_line_is_named(tmp_path, line, line_index):
    lines = ["# comment", "", *LINES[:line_index], line, *LINES[line_index + 1 : 100]]
    (tmp_path / "run.ranges").write_text("b -9 9\n")
    with pytest.raises(ValueError, match=rf"run\.txt, line {line_index + 3}:"):
        mb.load_chain(write_chain(tmp_path, "\n".join(lines) + "\n"))


@pytest.mark.parametrize("source", ["getdist", "cobaya"])
def test_truncation_within_any_part_of_a_line_is_named(tmp_path, source):
    lines = LINES[:40] if source == "getdist" else Path(f"{COBAYA_ROOT}.1.txt").read_text().splitlines()[:40]
    paramnames = "a\nb\n" if source == "getdist" else "\n".join(lines[0].split()[3:])
    for length in range(len(lines[-1]) - len(lines[-1].lstrip()) + 1, len(lines[-1])):
        with pytest.raises(ValueError, match="line 40:"):
            mb.load_chain(write_chain(tmp_path, "\n".join([*lines[:-1], lines[-1][:length]]), paramnames))


def test_missing_rows_or_files_of_a_saved_chain_are_detected(posterior, tmp_path):
    posterior.save_chain(tmp_path / "fit")
    (tmp_path / "fit.ranges").write_text("m_Z 80 100\n")
    with pytest.raises(ValueError, match=r"fit\.ranges, line 2"):
        mb.load_chain(tmp_path / "fit")
    path = tmp_path / "fit_2.txt"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:300]))
    with pytest.raises(ValueError, match=r"fit_2\.txt, line 300: .* truncated"):
        mb.load_chain(tmp_path / "fit")
    path.unlink()
    with pytest.raises(ValueError, match=r"fit_2\.txt, which save_chain wrote, is missing"):
        mb.load_chain(tmp_path / "fit")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.ranges", b"a N N\nb 1\n", r"run\.ranges, line 2"),
        ("run.ranges", b"a 0 N periodic\n", r"run\.ranges, line 1"),
        ("run.paramnames", b"a\n\na*\n", r"run\.paramnames, line 3"),
        ("run.paramnames", b"a\nb \xb5\n", "line 2: the text is not UTF-8"),
        ("run.paramnames", b"a\n", "line 1: expected 3 numbers"),
        ("run.updated.yaml", b"params:\n  a: [\n", "line 3"),
        ("run.txt", b"\n# weight minuslogpost a\0 b\n1 2 3 4\n", "line 2: a name in the header"),
        ("run.txt", b"# nothing\n", "no rows"),
        ("run_1.txt", b"1 2 3 4\n", "may be different runs"),
    ],
)
def test_invalid_file_is_refused(tmp_path, name, content, message):
    root = write_chain(tmp_path, "\n".join(LINES[:100]))
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        mb.load_chain(root)


def test_chain_of_another_root_is_not_included(tmp_path):
    root = write_chain(tmp_path, "\n".join(LINES))
    (tmp_path / "run_2.txt").write_text("1 2 3\n")
    (tmp_path / "run_2.paramnames").write_text("c\n")
    assert mb.load_chain(root)["a"].size == 12_001


def test_saving_again_leaves_no_stale_chain(tmp_path):
    small = build_posterior({"a": ROWS[:800, 2]})
    replace(small, diagnostics=replace(small.diagnostics, ess=5000)).save_chain(tmp_path / "fit")
    assert (tmp_path / "fit_4.txt").exists()
    small.save_chain(tmp_path / "fit")
    assert set(read_files(tmp_path)) == {"fit_1.txt", "fit_2.txt", "fit.paramnames", "fit.ranges", "fit.properties.ini"}


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("name", ["fit.txt", "fit_1.txt", "fit_9.txt", "fit.1.txt", "fit.ranges", "fit.properties.ini"])
def test_foreign_files_are_not_overwritten(tmp_path, name, is_saved):
    small = build_posterior({"a": ROWS[:40, 2]})
    if is_saved:
        small.save_chain(tmp_path / "fit")
    (tmp_path / name).write_text("1 2 3\n")
    before = read_files(tmp_path)
    with pytest.raises(FileExistsError, match="nothing was written"):
        small.save_chain(tmp_path / "fit")
    assert read_files(tmp_path) == before


def test_failed_write_keeps_the_earlier_chain(posterior, tmp_path, monkeypatch):
    build_posterior({"a": ROWS[:40, 2]}).save_chain(tmp_path / "fit")
    before, write_bytes = read_files(tmp_path), Path.write_bytes

    def write_small_file(path, content):
        if len(content) > 50_000:
            raise OSError("No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_small_file)
    with pytest.raises(OSError, match="No space"):
        posterior.save_chain(tmp_path / "fit")
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("suffix", ["", ".1.txt", ".updated.yaml"])
def test_show_command_prints_a_chain(capsys, suffix):
    assert main(["show", f"{COBAYA_ROOT}{suffix}"]) == 0
    assert "Not converged (imported)" in capsys.readouterr().out
