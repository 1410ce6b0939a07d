import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from scipy import stats

import mcbayes as mb
from tests.results.factories import build_edge_case_posterior, build_posterior, mark_unconverged

DATA_DIRECTORY = Path(__file__).parent / "data"
NORMAL = np.random.default_rng(0).normal(size=400)


def build_model(data=1.0, prior=(-9, 9), name="x", log_prior=None, fixed=2.0, label=None):
    parameters = {name: mb.Parameter(prior, label=label), "c": fixed}
    return mb.Model(parameters, lambda theta: -0.5 * (theta[0] - data) ** 2, log_prior)


@pytest.fixture
def saved_path(tmp_path):
    build_posterior({"x": NORMAL}, model=build_model()).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_result_round_trips(tmp_path):
    original = mark_unconverged(build_edge_case_posterior(400))
    original.save(tmp_path / "fit.nc")
    loaded = mb.load(str(tmp_path / "fit.nc"))
    for field in ("variables", "diagnostics", "evidence", "seed", "method", "shape"):
        assert getattr(loaded, field) == getattr(original, field)
    for name in original.names:
        np.testing.assert_array_equal(loaded[name], original[name], strict=True)
    np.testing.assert_array_equal(loaded.log_prior, original.log_prior)
    assert (loaded.model, loaded.mode(), str(loaded), loaded.latex()) == (
        None,
        original.mode(),
        str(original),
        original.latex(),
    )
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_names_that_netcdf_cannot_hold_do_not_collide(tmp_path):
    names = ["a/b", "a_b", "draw", "draw_", "chain", ".", "lp", " Ω m ", "posterior"]
    original = build_posterior({name: NORMAL + index for index, name in enumerate(names)})
    original.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(mb.load(tmp_path / "fit.nc").points, original.points)
    exported = original.to_arviz().posterior
    assert len(exported.data_vars) == len(names)
    np.testing.assert_array_equal(exported["a_b"].values.ravel(), original["a_b"])


def test_an_exact_result_keeps_its_family(tmp_path):
    model = mb.Model({"p": stats.beta(2, 3)}, mb.likelihoods.Binomial(7, trials=10, p="p"))
    mb.sample(model, seed=1).save(tmp_path / "coin.nc")
    loaded = mb.load(tmp_path / "coin.nc", model=model)
    assert loaded.marginal("p").interval(0.9) == pytest.approx(stats.beta(9, 6).interval(0.9), abs=1e-12)
    assert (loaded.model, loaded.data_id) == (model, model.likelihood.fingerprint)


def test_version_1_files_still_open():
    sampled = mb.load(DATA_DIRECTORY / "sampled_v1.nc")
    assert sampled.names == ("a/b", "draw", "phase", "c", "blob", "twice")
    np.testing.assert_array_equal(sampled["a/b"], np.arange(40) / 40)
    np.testing.assert_array_equal(sampled["draw"], np.arange(40) % 3)
    np.testing.assert_array_equal(sampled.log_likelihood, -np.arange(40) / 40)
    assert (sampled.shape, sampled.seed, sampled.evidence.log, sampled.mode()["c"]) == (
        (4, 10),
        2**100 + 1,
        -12.3456,
        2.5,
    )
    assert (sampled.variable("phase").periodic, sampled.variable("a/b").unit) == (True, "km")
    assert (sampled.diagnostics.converged, sampled.diagnostics.modes[0].hits) == (False, 7)
    assert np.isnan(sampled.diagnostics.rhat)
    assert "NOT CONVERGED" in str(sampled)

    exact = mb.load(DATA_DIRECTORY / "exact_v1.nc")
    ends = np.ravel(exact.marginal("p").hpd(0.95).intervals)
    assert ends == pytest.approx([0.264698, 0.387499, 0.590619, 0.786471], abs=1e-6)
    assert exact.evidence.log == pytest.approx(-2.142587, abs=1e-6)
    assert exact.as_prior().mean() == pytest.approx(0.626706, abs=1e-6)


def test_the_file_is_arviz_netcdf_with_strict_json(saved_path):
    import arviz

    np.testing.assert_array_equal(arviz.from_netcdf(saved_path).posterior["x"], NORMAL.reshape(2, 200))
    with h5py.File(saved_path) as file:
        assert json.loads(file.attrs["mcbayes"], parse_constant=pytest.fail)["record"] == "ResultFile"


def test_arviz_functions_accept_the_export():
    import arviz

    model = mb.Model({"mu": stats.norm(0, 5), "sd": 1.0}, mb.likelihoods.Normal(NORMAL[:20], "mu", "sd"))
    posterior = build_posterior({"mu": NORMAL[:20].mean() + NORMAL / 20**0.5}, model=model)
    exported = posterior.to_arviz(log_likelihood=True)
    assert list(arviz.summary(exported).index) == ["mu"]
    np.testing.assert_allclose(exported.log_likelihood["data"].values.sum(axis=-1).ravel(), posterior.log_likelihood)
    with pytest.raises(ValueError, match="likelihoods"):
        build_posterior({"x": NORMAL}).to_arviz(log_likelihood=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": 1.1}, "log-likelihood at x="),
        ({"prior": (-9, 10)}, "'x' had prior"),
        ({"name": "y"}, "were x, c, and are now y, c"),
        ({"fixed": 3.0}, "'c' had value 2.0"),
        ({"log_prior": lambda theta: 0 if theta[0] < NORMAL.max() - 0.01 else -np.inf}, "log-prior at x="),
    ],
)
def test_a_different_model_is_rejected(saved_path, change, message):
    with pytest.raises(ValueError, match=message):
        mb.load(saved_path, model=build_model(**change))


def test_a_relabelled_model_with_solver_noise_is_accepted(saved_path):
    model = build_model(data=1 + 1e-6, label="$x$")
    assert mb.load(saved_path, model=model).model is model


def test_other_damaged_and_newer_files_are_rejected(saved_path, tmp_path):
    content, other = saved_path.read_bytes(), tmp_path / "other"
    flipped = bytearray(content)
    flipped[content.index(NORMAL[:2].tobytes())] ^= 1
    for invalid_content in (b"", b"a,b\n1,2\n", content[:-1000], flipped):
        other.write_bytes(invalid_content)
        with pytest.raises(ValueError, match="damaged"):
            mb.load(other)
    xarray.Dataset({"x": [1]}).to_netcdf(other, engine="h5netcdf")
    with pytest.raises(ValueError, match=r"not one from Posterior\.save"):
        mb.load(other)
    with h5py.File(saved_path, "r+") as file:
        file.attrs["mcbayes_format"] = 3
    with pytest.raises(ValueError, match="version 3"):
        mb.load(saved_path)
    with pytest.raises(FileNotFoundError):
        mb.load(tmp_path / "absent.nc")


def test_saving_over_a_link_keeps_the_link_and_the_permissions(saved_path, tmp_path):
    saved_path.chmod(0o600)
    (link := tmp_path / "link.nc").symlink_to(saved_path)
    build_posterior({"y": NORMAL}).save(link)
    assert (link.is_symlink(), mb.load(saved_path).names, saved_path.stat().st_mode & 0o777) == (True, ("y",), 0o600)
    with pytest.raises(FileNotFoundError, match="create"):
        mb.load(saved_path).save(tmp_path / "absent" / "fit.nc")
    with pytest.raises(IsADirectoryError, match="name a file"):
        mb.load(saved_path).save(tmp_path)


def test_a_full_disk_leaves_the_old_file(saved_path):
    """In a process that has never seen the model."""
    script = (
        "import resource, sys, mcbayes as mb; mb.losses.Absolute();"
        "result = mb.load(sys.argv[1]); print(result, flush=True);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); result.save(sys.argv[1])"
    )
    before = saved_path.read_bytes()
    process = subprocess.run([sys.executable, "-c", script, saved_path], capture_output=True, text=True, timeout=300)
    assert process.stdout == f"{mb.load(saved_path)}\n"
    assert "File too large" in process.stderr
    assert saved_path.read_bytes() == before
    assert list(saved_path.parent.iterdir()) == [saved_path]


def test_a_name_of_another_format_is_rejected_and_that_file_kept(tmp_path):
    (path := tmp_path / "data.CSV").write_text("x,y")
    with pytest.raises(ValueError, match="netCDF"):
        mb.sample(mb.Model({"p": (0, 1)}, mb.likelihoods.Binomial(7, 10, "p"))).save(path)
    assert path.read_text() == "x,y"


def test_loading_a_checkpoint_gives_its_result(tmp_path):
    model = mb.Model({"p": (0, 1)}, mb.likelihoods.Binomial(7, 10, "p"))
    expected = mb.sample(model, checkpoint=tmp_path / "run", progress=False)
    assert np.array_equal(mb.load(tmp_path / "run", model)["p"], expected["p"])
    np.savez(tmp_path / "data.npz", x=[1])
    with pytest.raises(ValueError, match="not a result"):
        mb.load(tmp_path / "data.npz")


def test_save_replaces_only_results_and_empty_files(saved_path, tmp_path):
    posterior, path = mb.load(saved_path), tmp_path / "target"
    mb.sample(mb.Model({"p": (0, 1)}, mb.likelihoods.Binomial(7, 10, "p")), checkpoint=tmp_path / "run", progress=False)
    exported = bytes(posterior.to_arviz().to_netcdf(engine="h5netcdf"))
    for content in (b"0.1 2.3\n", (tmp_path / "run").read_bytes(), exported):
        path.write_bytes(content)
        with pytest.raises(FileExistsError, match="target"):
            posterior.save(path)
        assert path.read_bytes() == content
    for content in (b"", saved_path.read_bytes(), (DATA_DIRECTORY / "exact_v1.nc").read_bytes()):
        path.write_bytes(content)
        posterior.save(path)
        assert mb.load(path).names == posterior.names


def test_a_changed_byte_is_detected_at_any_offset(saved_path):
    content = saved_path.read_bytes()
    for offset in [*range(0, len(content) - 48, 211), len(content) - 1]:
        corrupted = bytearray(content)
        corrupted[offset] ^= 4
        saved_path.write_bytes(corrupted)
        with pytest.raises(ValueError, match="damaged"):
            mb.load(saved_path)


def test_a_file_extended_by_another_program_loads_until_its_content_changes(saved_path):
    posterior = mb.load(saved_path)
    xarray.Dataset({"y": ("row", [1.0])}).to_netcdf(saved_path, mode="a", group="predictions", engine="h5netcdf")
    assert str(mb.load(saved_path)) == str(posterior)
    with pytest.raises(FileExistsError):
        posterior.save(saved_path)
    with h5py.File(saved_path, "r+") as file:
        file.attrs["mcbayes"] = file.attrs["mcbayes"].replace("12.3456", "13.3456")
    with pytest.raises(ValueError, match="checksum"):
        mb.load(saved_path)


def test_arviz_reads_each_saved_version(tmp_path):
    import arviz

    path, trees = tmp_path / "fit.nc", []
    for shift in range(3):
        build_posterior({"x": NORMAL + shift}).save(path)
        trees.append(arviz.from_netcdf(path))
    for shift, tree in enumerate(trees):
        np.testing.assert_array_equal(tree.posterior["x"].values.ravel(), NORMAL + shift)
        tree.close()


@pytest.mark.parametrize("file_name", ["sampled_v1.nc", "exact_v1.nc"])
def test_format_1_converts_to_format_2(file_name, tmp_path):
    original = mb.load(DATA_DIRECTORY / file_name)
    original.save(tmp_path / "fit.nc")
    converted = mb.load(tmp_path / "fit.nc")
    assert (str(converted), converted.variables, converted.shape) == (str(original), original.variables, original.shape)
    for name in original.names:
        np.testing.assert_array_equal(converted.chains(name), original.chains(name), strict=True)


def test_undefined_derived_values_round_trip(tmp_path):
    build_posterior({"x": NORMAL}, derived={"root": lambda x: np.sqrt(x)}).save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(np.isnan(mb.load(tmp_path / "fit.nc")["root"]), NORMAL < 0)
