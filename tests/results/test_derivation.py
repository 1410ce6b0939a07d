"""Derived quantities after the run, and array-valued derived quantities and blobs."""

import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import astropy.units as u
import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution import row_mapper
from tests.results.factories import build_posterior

X = np.linspace(0, 1, 20)
LINE_PRIORS = {"a": (-10, 10), "b": (-10, 10)}


def compute_line(a, b):
    return a * X + b


def build_line_posterior(draw_count=400, **options):
    rng = np.random.default_rng(0)
    draws = {"a": rng.normal(2, 0.1, draw_count), "b": rng.normal(0, 1, draw_count)}
    return build_posterior(draws, {"c": 3}, **options)


def compute_expected_lines(posterior):
    return np.outer(posterior["a"], X) + posterior["b"][:, None]


@pytest.fixture(scope="module")
def posterior():
    return build_line_posterior()


@pytest.fixture(scope="module")
def exact():
    likelihood = mb.likelihoods.Normal(2 * X + 1, mean=mb.LinearMean(np.vander(X, 2), ["a", "b"]), sd=0.1)
    return mb.sample(mb.Model(LINE_PRIORS, likelihood), ess=1000, seed=0, progress=False)


def test_functions_read_names_vectors_and_earlier_quantities(posterior):
    derived = {"line": compute_line, "peak": lambda line: line.max(), "total": lambda theta: theta.sum()}
    result = posterior.derive_quantities(derived).derive_quantities({"first": lambda line, c: line[c]})
    np.testing.assert_allclose(result["line"], compute_expected_lines(posterior))
    np.testing.assert_allclose(result["peak"], posterior["a"] + posterior["b"])
    np.testing.assert_allclose(result["total"], posterior["a"] + posterior["b"] + 3)
    np.testing.assert_array_equal(result["first"], result["line[3]"])
    assert posterior.names == ("a", "b", "c")
    assert result.diagnostics == posterior.diagnostics


@pytest.mark.parametrize("draw_count", [X.size, 400])
@pytest.mark.parametrize(
    "function",
    [lambda a, b: a[:, None] * X + b[:, None], compute_line, lambda a, b: X[:, None] * a + b],
    ids=["rows", "one point only", "transposed"],
)
def test_vectorized_arrays_have_a_row_per_draw(function, draw_count):
    posterior = build_line_posterior(draw_count)
    result = posterior.derive_quantities({"line": function}, vectorized=True)
    np.testing.assert_allclose(result["line"], compute_expected_lines(posterior))


def test_array_survives_saving_and_has_a_dimension_in_arviz(exact, tmp_path):
    line = mb.Derived(lambda a, b: compute_line(a, b) * u.km, unit="m", label="$d$")
    exact.save(tmp_path / "fit.nc")
    mb.load(tmp_path / "fit.nc").derive_quantities({"line": line}).save(tmp_path / "fit.nc")
    result = mb.load(tmp_path / "fit.nc", exact.model)
    np.testing.assert_allclose(result["line"], 1000 * compute_expected_lines(exact))
    assert result.to_arviz()["posterior"]["line"].dims == ("chain", "draw", "line_dim_0")
    assert (result.variable("line[2]").label, result.variable("line[2]").unit) == ("$d$[2]", "m")
    assert result.marginal("a").exact
    assert result.plot_band("line", X * u.s).axes[0].get_ylabel() == "$d$ [m]"


def test_reweighting_keeps_later_quantities(exact):
    result = mb.reweight(exact.derive_quantities({"line": compute_line}), priors={"a": stats.norm(2, 0.3)})
    np.testing.assert_allclose(result["line"], compute_expected_lines(result))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda b: X * math.sqrt(b), "ValueError"),
        (lambda b: X if b > 0 else X[:3], r"value\(s\) at one point"),
        (mb.Derived(lambda b: X * 0 + b, bounds=(0, 10)), "outside its bounds"),
    ],
)
def test_failure_at_some_draws_gives_nan_and_a_warning(posterior, function, cause):
    with pytest.warns(UserWarning, match=cause):
        result = posterior.derive_quantities({"d": function})
    is_defined = np.isfinite(result["d"]).all(axis=1)
    assert (is_defined == (posterior["b"] > 0)).all() or (is_defined == (posterior["b"] < 0)).all()
    assert "not finite" in str(result)


def test_single_nan_marks_an_array_as_undefined(posterior):
    first = posterior["b"][0]
    result = posterior.derive_quantities({"d": lambda b: np.nan if b == first else b * X})
    assert np.isnan(result["d"]).sum(axis=1).tolist() == [X.size] + [0] * 399


@pytest.mark.parametrize(
    ("derived", "error", "message"),
    [
        ({"a": lambda b: b}, ValueError, "used twice"),
        ({"d": lambda a, e: a}, TypeError, "none is called e"),
        ({"d": lambda a: a * np.eye(2)}, TypeError, "one-dimensional"),
        ({"d": lambda a: {}[a]}, KeyError, r"derived\['d'\]"),
        ([compute_line], TypeError, "must be a dict"),
    ],
)
def test_invalid_declaration_raises(posterior, derived, error, message):
    with pytest.raises(error, match=message):
        posterior.derive_quantities(derived)


@pytest.mark.slow
def test_processes_evaluate_closures(posterior):
    derived = {"line": lambda a, b: a * X + b, "pid": lambda a: os.getpid()}
    result = posterior.derive_quantities(derived, workers=2)
    np.testing.assert_allclose(result["line"], compute_expected_lines(posterior))
    assert os.getpid() not in result["pid"]


def test_slow_model_quantities_run_on_the_workers(exact, monkeypatch):
    monkeypatch.setattr(row_mapper, "MIN_PARALLEL_SECONDS", 0)
    lock = threading.Lock()  # cannot be pickled, so the second function runs in this thread
    derived = {"thread": lambda a: threading.get_native_id(), "local": lambda a: a + lock.locked()}
    with ThreadPoolExecutor(2) as pool:
        result = mb.sample(exact.model.replace(derived=derived), workers=pool, seed=0, progress=False)
    assert np.mean(result["thread"] != threading.get_native_id()) > 0.9
    np.testing.assert_array_equal(result["local"], result["a"])


def test_array_blobs_and_model_quantities(tmp_path):
    def compute_log_likelihood(a, b):
        return -0.5 * (a**2 + b**2), compute_line(a, b), a * b

    derived = {"shifted": lambda line, product: line + product}
    model = mb.Model(LINE_PRIORS, compute_log_likelihood, blobs={"line": X.size, "product": 1}, derived=derived)
    options = {"ess": 100, "seed": 0, "progress": False, "checkpoint": tmp_path / "run"}
    for result in mb.sample(model, **options), mb.sample(model.replace(), **options):
        np.testing.assert_allclose(result["line"], compute_expected_lines(result))
        np.testing.assert_allclose(result["shifted"], result["line"] + (result["a"] * result["b"])[:, None])
        assert result.to_arviz()["posterior"]["line"].shape[-1] == X.size


def test_vectorized_array_blobs_and_size_errors():
    def compute_batch(a, b):
        return a, np.outer(a, X), b

    points = np.array([[1.0, 2], [3, 4]])
    model = mb.Model(LINE_PRIORS, compute_batch, blobs={"line": X.size, "c": 1}, vectorized=True)
    np.testing.assert_allclose(model.evaluate_likelihood(points), np.c_[[1, 3], np.outer([1, 3], X), [2, 4]])
    with pytest.raises(ValueError, match="must return"):
        model.replace(blobs={"c": 1, "line": X.size}).evaluate_likelihood(points)
    scalar_model = mb.Model(LINE_PRIORS, lambda a, b: (a, X, b), blobs={"c": 1, "line": X.size})
    with pytest.raises(ValueError, match="blobs of sizes"):
        scalar_model.evaluate_likelihood(points)
    with pytest.raises(ValueError, match="For an array, give its length"):
        scalar_model.replace(blobs=["line", "c"]).evaluate_likelihood(points)
