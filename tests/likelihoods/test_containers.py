"""Labelled containers, any kind of x, declared units and large data sets give the likelihood of plain arrays."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy import units as u
from scipy import stats

import mcbayes as mb
from mcbayes import likelihoods as lk
from mcbayes.api.fitting import build_curve_model

X, Y, SD = np.array([1.0, 2, 3, 4]), np.array([3.0, 6, 7, 8]), np.array([0.5, 1, 2, 3])
LABELS, ORDER = np.array(list("pqrs")), [2, 0, 3, 1]
COV = np.outer(SD, SD) * 0.5 ** np.abs(X - X[:, None])
EXPECTED = stats.norm.logpdf(Y, 2 * X, SD).sum()
EPOCH = 1_700_000_000_000_000_000
ONE_SET = {"a": np.array([2.0])}


def scale(x, a):
    return a * x


def make_series(values, order=slice(None)):
    return pd.Series(values[order], LABELS[order])


def make_data_array(values, order=slice(None)):
    return xr.DataArray(values[order], coords={"run": LABELS[order]})


BUILDERS = {
    "curve": lambda y, wrap: lk.Normal(y, lk.Curve(scale, wrap(X)), wrap(SD)),
    "function": lambda y, wrap: lk.StudentT(y, lambda a: a * wrap(X), wrap(SD)),
    "linear": lambda y, wrap: lk.Normal(y, mb.LinearMean(wrap(X), "a"), wrap(SD)),
    "poisson": lambda y, wrap: lk.Poisson(y, "a", wrap(X)),
    "binomial": lambda y, wrap: lk.Binomial(y, wrap(10 * X), lambda a: a / 4),
    "gamma": lambda y, wrap: lk.Gamma(y, wrap(X), "a"),
    "scipy": lambda y, wrap: lk.Distribution(y, stats.laplace, loc="a", scale=wrap(SD)),
    "binned": lambda y, wrap: lk.Binned(y, np.arange(5), "a", wrap(X)),
    "censored": lambda y, wrap: lk.Censored(lk.Normal(y, "a", 1), upper=wrap(X == 1)),
    "outliers": lambda y, wrap: lk.Outliers(lk.Normal(y, "a", 1), stats.norm(0, 9), wrap(X / 9)),
    "xy": lambda y, wrap: lk.NormalXY(wrap(X), y, scale, wrap(SD / 20), wrap(SD)),
}


@pytest.mark.parametrize("container", [make_series, make_data_array])
@pytest.mark.parametrize("name", BUILDERS)
def test_reordered_arguments_are_aligned(name, container):
    actual = BUILDERS[name](container(Y), lambda values: container(values, ORDER))
    assert actual(a=2.0) == pytest.approx(BUILDERS[name](Y, np.asarray)(a=2.0))


def test_labelled_matrices_are_aligned():
    cov = pd.DataFrame(COV, LABELS, LABELS).iloc[ORDER, ::-1]
    design = pd.DataFrame({"b": 1.0, "a": X}, LABELS).iloc[ORDER]
    likelihood = lk.Normal(make_series(Y), mb.LinearMean(design, ["a", "b"]), cov=cov)
    assert likelihood(a=2.0, b=1.0) == pytest.approx(stats.multivariate_normal.logpdf(Y, 2 * X + 1, COV))


FREQUENCIES = pd.Series([1, 2, 2, 3, 3, 3]).value_counts()


@pytest.mark.parametrize(
    ("arguments", "means"),
    [
        ((lambda a: a + 1,), [3, 3, 3]),
        ((lk.Curve(lambda x, a: a * x, FREQUENCIES.index),), [2, 4, 6]),
        (("a", pd.Series([1, 2, 3], [1, 2, 3])), [2, 4, 6]),
    ],
)
def test_value_counts_are_accepted_where_their_order_is_known_or_irrelevant(arguments, means):
    assert lk.Poisson(FREQUENCIES, *arguments)(a=2.0) == pytest.approx(stats.poisson.logpmf([1, 2, 3], means).sum())


def test_value_counts_are_matched_to_names():
    counts = pd.Series(list("bbbaab")).value_counts()
    actual = lk.Multinomial(counts, ["a", "b", "c"])(a=0.2, b=0.7, c=0.1)
    assert actual == pytest.approx(stats.multinomial.logpmf([2, 4, 0], 6, [0.2, 0.7, 0.1]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: lk.Multinomial(pd.Series(list("bba")).value_counts(), "p"), "sorted by frequency"),
        (lambda: lk.Poisson(FREQUENCIES, lambda a: a * X[:3])(a=1.0), "sorted by frequency"),
        (lambda: lk.Poisson(FREQUENCIES, lk.Curve(scale, [1, 2, 3]))(a=1.0), "sorted by frequency"),
        (lambda: lk.Poisson(FREQUENCIES, "a", exposure=[1, 2, 3])(a=1.0), "sorted by frequency"),
        (
            lambda: mb.sample(mb.Model({"a": mb.Parameter((0, 9), size=3)}, lk.Poisson(FREQUENCIES, "a"))),
            "by frequency",
        ),
        (lambda: lk.Normal(make_series(Y), "a", pd.Series(SD, list("ppqr"))), "duplicate"),
        (lambda: lk.Normal(Y, make_series(X), make_series(SD, ORDER)), "label order"),
        (lambda: lk.Normal(EPOCH + np.arange(3), "a", 1), "Subtract an epoch"),
        (lambda: lk.Normal(Y, lk.Curve(scale, EPOCH + np.arange(4)), 1)(a=1.0), "Subtract an integer epoch"),
    ],
)
def test_ambiguous_input_is_rejected(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("mask", [False, X == 2])
@pytest.mark.parametrize(
    ("x", "f"),
    [
        (None, lambda x, a: a * X),
        ({"t": X}, lambda x, a: a * x["t"]),
        (pd.DataFrame({"t": X, "other": 0}), lambda x, a: a * x.t),
        (pd.DataFrame({"t": X, "other": 0}), lambda x, a: a * x[:, 0]),
        (np.rec.fromarrays([X], names="t"), lambda x, a: a * x["t"]),
        (SimpleNamespace(t=X), lambda x, a: a * x.t),
        ((X / 2, 2.0), lambda x, a: a * x[0] * x[1]),
        (np.arange(5.0), lambda x, a: a * x[1:]),
        (EPOCH + np.arange(1, 5), lambda x, a: a * (x - EPOCH)),
        (np.arange(1, 5).astype("M8[s]"), lambda x, a: a * ((x - np.datetime64(0, "s")) / np.timedelta64(1, "s"))),
    ],
)
def test_fit_accepts_any_x(x, f, mask):
    likelihood = build_curve_model(f, x, np.ma.array(Y, mask=mask), SD, {"a": (0, 9)}).likelihood
    assert likelihood(a=2.0) == pytest.approx(np.ma.array(stats.norm.logpdf(Y, 2 * X, SD), mask=mask).sum())
    assert likelihood.curve(ONE_SET, x)[0] == pytest.approx(2 * X)


def test_fit_aligns_the_dimensions_of_an_image():
    x, y, sd = (xr.DataArray(values.reshape(2, 2), dims=("row", "column")) for values in (X, Y, SD))
    assert build_curve_model(scale, x.T, y, sd.T, {"a": (0, 9)}).likelihood(a=2.0) == pytest.approx(EXPECTED)


def test_units_in_data_arrays_are_converted():
    assert lk.Normal(xr.DataArray(Y * u.m), 2 * X * u.m, xr.DataArray(SD * 100 * u.cm))() == pytest.approx(EXPECTED)
    y, sd = xr.DataArray(Y, attrs={"units": "m"}), xr.DataArray(100 * SD, attrs={"units": "cm"})
    assert lk.Normal(y, 2 * X, sd)() == pytest.approx(EXPECTED)


def build_normal(mean):
    return lk.Normal(Y * u.m, mean, SD * u.m)


def compute_decay(x, a):
    return np.exp(-x / a) / a


@pytest.mark.parametrize(
    ("likelihood", "unit", "factor"),
    [
        (build_normal("a"), "km", 1000),
        (build_normal("a"), "arb. units", 1),
        (build_normal(lambda a: a / 2), "km", 1000),
        (build_normal(lk.Curve(scale, X)), "km", 1000),
        (build_normal(lk.Curve(lambda x, a: 0.5 * a * x**2, X * u.s)), "km/s2", 1000),
        (build_normal(mb.LinearMean(np.ones(4), "a")), "km", 1000),
        (build_normal(lk.Curve(scale, X * u.s)), "km/s", 1000),
        (build_normal(lk.Curve(lambda x, a, b: a * x + b, X * u.min)), "m/s", 60),
        (build_normal(lk.Curve(lambda x, a, b: b * np.exp(-x / a), X * u.s)), "min", 60),
        (lk.Censored(build_normal("a"), upper=X == 1), "km", 1000),
        (lk.Outliers(build_normal("a"), stats.norm(0, 9), 0.1) + build_normal("a"), "km", 1000),
        (lk.NormalXY(X * u.s, Y * u.m, scale, 0.1 * u.s, SD * u.m), "km/s", 1000),
        (lk.Poisson(Y, "a", X * u.s), "kHz", 1000),
        (lk.Poisson(Y, "a", X * u.s), "ct/min", 1 / 60),
        (lk.Unbinned(X * u.s, compute_decay, (0, 9) * u.s), "min", 60),
        (lk.Extended(X * u.s, compute_decay, (0, 9) * u.s), "min", 60),
        (lk.Binned(Y, np.arange(5) * u.s, compute_decay), "min", 60),
    ],
)
def test_parameter_is_converted_from_its_declared_unit(likelihood, unit, factor):
    units = {"a": unit, "b": None}
    converted = likelihood.with_units(units)
    expected = pytest.approx(likelihood(a=2.0, b=3.0))
    assert converted(a=2 / factor, b=3.0) == expected
    assert converted.with_units(units)(a=2 / factor, b=3.0) == expected


def convert_to_meters(kilometers):
    return 1000 * kilometers


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a: 1000 * a * x,
        lambda x, a: convert_to_meters(a) * x,
        lambda x, a: convert_to_meters(a * x),
        lambda x, a: 100 * (10 * a) * x,
        lambda x, a: a * (x / 0.001),
        lambda x, a: a * x * np.full(4, 1000),
        lambda x, a: 500 * a * x + 500 * a * x,
        lambda x, a, b: b * a * x,
        lambda x, a: float(a) * x,
        lambda x, a: np.polyval([float(a), 0], x),
    ],
)
def test_possible_manual_conversion_is_rejected_with_both_remedies(f):
    likelihood = build_normal(lk.Curve(f, X * u.s))
    with pytest.raises(ValueError, match=r"a is declared in km ?/ ?s and the data are in m and s.*label.*declare"):
        likelihood.with_units({"a": "km/s", "b": None})
    for unit in ("[km/s]", "m/s"):
        assert likelihood.with_units({"a": unit, "b": None})(a=0.002, b=1000.0) == likelihood(a=0.002, b=1000.0)


@pytest.mark.parametrize("mean", [mb.LinearMean(1000 * X, "a"), lambda a: a * (1000 * X)])
def test_design_column_with_unknown_unit_is_rejected(mean):
    with pytest.raises(ValueError, match="a is declared in km and the data are in m"):
        mb.Model({"a": mb.Parameter((0, 1), unit="km")}, build_normal(mean))


def test_function_that_returns_a_quantity_is_not_converted():
    for f in (lambda x, a: a * x * u.km, lambda x, a: convert_to_meters(a) * x * u.m):
        assert build_normal(lk.Curve(f, X * u.s)).with_units({"a": "km/s"})(a=0.002) == pytest.approx(EXPECTED)


@pytest.mark.parametrize("f", [lambda x, a: a * x.t, lambda x, a: a * x[:, 0]])
def test_missing_values_are_allowed_in_unused_columns(f):
    x = pd.DataFrame({"t": X, "other": [0, np.nan, np.inf, 1]})
    assert build_curve_model(f, x, Y, SD, {"a": (0, 9)}).likelihood(a=2.0) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    "f",
    [lambda x, a: a * x.t, lambda x, a: a * x[:, 1], lambda x, a: a * x[["t"]].sum(axis=1), lambda x, a: a * (x.t > 0)],
)
def test_missing_values_are_rejected_in_used_columns(f):
    x = pd.DataFrame({"other": np.nan, "t": [1, 2, np.nan, 4]})
    with pytest.raises(ValueError, match=r"x\[2, 1\] is nan"):
        mb.fit(f, x, Y, SD, {"a": (0, 9)}, progress=False)


@pytest.mark.parametrize(
    ("x", "f", "shape"),
    [
        ({"t": X}, lambda x, a: a * x["t"], (4,)),
        (np.meshgrid([1.0, 2], [0.0, 2]), lambda x, a: a * (x[0] + x[1]), (2, 2)),
        pytest.param(pd.DataFrame({"t": X, "other": np.nan}), lambda x, a: a * x.t, (4,), marks=pytest.mark.slow),
    ],
    ids=["dict", "grid", "table"],
)
def test_fit_with_structured_x_is_saved_loaded_and_cross_validated(x, f, shape, tmp_path):
    sd = np.full(4, 2.0)
    arguments = f, x, Y.reshape(shape), sd.reshape(shape), {"a": (-20, 20)}
    posterior = mb.fit(*arguments, method="quadrature", seed=0, progress=False)
    posterior.save(tmp_path / "fit.nc")
    loaded = mb.load(tmp_path / "fit.nc", build_curve_model(*arguments))
    # Under a uniform prior, each leave-one-out predictive distribution is normal.
    precisions = np.sum(X**2 / sd**2) - X**2 / sd**2
    slopes = (np.sum(X * Y / sd**2) - X * Y / sd**2) / precisions
    expected = stats.norm.logpdf(Y, slopes * X, np.sqrt(sd**2 + X**2 / precisions)).sum()
    table = mb.rank_models({"loaded": loaded, "original": posterior}).table
    assert table["elpd"].tolist() == pytest.approx([expected] * 2, abs=0.1)  # 4 Monte Carlo errors
    with pytest.raises(ValueError, match="model"):
        mb.load(tmp_path / "fit.nc", build_curve_model(lambda x, a: 2 * f(x, a), *arguments[1:]))


def test_empty_data_are_described():
    assert len((lk.Normal([], "a", 1) + lk.Poisson([1], "a")).describe_empty_data()) == 1
    assert not lk.Extended([], compute_decay, (0, 1)).describe_empty_data()


@pytest.mark.parametrize("f", [scale, lambda x, a: a * x / x.max(), lambda x, a: a * np.cumsum(x)])
def test_blocks_of_a_large_data_set_sum_to_the_likelihood(f):
    x = np.linspace(1, 2, 70_000)
    counts = np.random.default_rng(0).poisson(3, x.size)
    assert lk.Normal(counts, lk.Curve(f, x), x)(a=2.0) == pytest.approx(stats.norm.logpdf(counts, f(x, 2), x).sum())
    assert lk.Poisson(counts, lk.Curve(f, x))(a=2.0) == pytest.approx(stats.poisson.logpmf(counts, f(x, 2)).sum())


@pytest.mark.parametrize("sd", [1e-170, 1e170])
def test_spread_at_extreme_scales(sd):
    assert lk.Normal([0.0], "a", sd).spread(ONE_SET) / sd == pytest.approx(1)


@pytest.mark.parametrize("mean", ["a", lambda a: a + 0, lk.Curve(lambda x, a: a + 0 * x, X)])
def test_temperature_scale_with_an_offset_is_refused(mean):
    likelihood = lk.Normal((Y + 290) * u.K, mean, 1 * u.K)
    with pytest.raises(ValueError, match="temperature or a difference"):
        mb.Model({"a": mb.Parameter((0, 400), unit="deg_C")}, likelihood)
