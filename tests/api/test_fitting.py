import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from astropy.table import MaskedColumn
from scipy import stats

import mcbayes as mb
from mcbayes.api.fitting import build_curve_model

X = np.arange(1.0, 7)
Y = np.array([2.9, 5.2, 7.1, 8.7, 11.3, 12.8])
SD = np.array([0.2, 0.3, 0.2, 0.4, 0.3, 0.2])
COV = np.outer(SD, SD) * 0.5 ** np.abs(X - X[:, None])
PRIORS = {"a": (-10, 10), "b": (-10, 10)}
HIDDEN = X == 3


def line(x, a, b):
    return a * x + b


def evaluate_at_truth(f=line, x=X, y=Y, sigma=SD, priors=PRIORS, point=(2.0, 1.0)):
    return build_curve_model(f, x, y, sigma, priors).evaluate_likelihood(np.array([point]))[0, 0]


@pytest.mark.parametrize(("sigma", "cov"), [(0.3, 0.09 * np.eye(6)), (SD, np.diag(SD**2)), (COV, COV)])
def test_line_matches_generalized_least_squares(sigma, cov):
    posterior = mb.fit(line, X, Y, sigma, PRIORS, ess=1000, seed=1, progress=False)
    design = np.vander(X, 2)
    spread = np.linalg.inv(design.T @ np.linalg.solve(cov, design))
    best = spread @ design.T @ np.linalg.solve(cov, Y)
    for name, value, sd in zip("ab", best, np.sqrt(np.diag(spread)), strict=True):
        assert abs(posterior[name].mean() - value) < 4 * sd / 1000**0.5
        assert abs(posterior[name].std() / sd - 1) < 4 / 1000**0.5


def test_sigma_may_be_a_parameter():
    value = evaluate_at_truth(sigma="noise", priors={"noise": (0, 5), **PRIORS}, point=(0.3, 2.0, 1.0))
    assert value == pytest.approx(stats.norm.logpdf(Y, 2 * X + 1, 0.3).sum())


@pytest.mark.parametrize(
    "options",
    [
        {"priors": {"b": (-9, 9), "a": (-9, 9)}, "point": (1.0, 2.0)},
        {"priors": {"lambda": (-9, 9), "Ω/m": (-9, 9)}},
        {"priors": {"a": (-9, 9), "b": 1}, "point": (2.0,)},
        {"priors": {("a", "b"): stats.multivariate_normal([0, 0])}},
        {"priors": {"a": (-9, 9), "b": mb.Conditional(stats.norm, loc="m"), "m": (0, 1)}, "point": (2.0, 1.0, 0.5)},
        {"f": lambda x, *p: p[0] * x + p[1]},
        {"f": lambda x, **p: p["a"] * x + p["b"]},
        {"f": lambda x, a, b=7, c=0: a * x + b + c},
        {"f": lambda x, z: np.polyval(z, x), "priors": {"z": mb.Parameter((-9, 9), size=2)}},
        {"f": lambda x, a, b: np.multiply(x, a, out=x) + b},
        {"f": lambda x, a, b: a * x[0] + b * x[1], "x": (X, np.ones(6))},
        {"f": lambda x, a, b: a * x[:, 0] + b * x[:, 1], "x": np.vander(X, 2)},
        {"x": list(range(1, 7)), "y": list(Y), "sigma": list(SD)},
        {"x": X[:, None], "y": Y[:, None], "sigma": SD[:, None]},
        {"x": X[:, None]},
        {"x": pd.Series(X), "y": pd.Series(Y), "sigma": pd.Series(SD)},
        {"x": X * u.s, "y": Y * u.m, "sigma": 100 * SD * u.cm},
        {"y": Y * u.m, "sigma": np.diag(SD**2) * 1e4 * u.cm**2},
        {"sigma": lambda: SD},
    ],
)
def test_equivalent_functions_and_containers_give_one_likelihood(options):
    assert evaluate_at_truth(**options) == pytest.approx(stats.norm.logpdf(Y, 2 * X + 1, SD).sum())


def mask_rows(values, wrap=np.ma.array):
    return wrap(np.where(HIDDEN, np.nan, values), mask=HIDDEN)


@pytest.mark.parametrize(
    "options",
    [
        {"x": mask_rows(X)},
        {"y": mask_rows(Y)},
        {"sigma": mask_rows(SD, MaskedColumn)},
        {"y": mask_rows(Y), "sigma": SD * ~HIDDEN},
        {"y": mask_rows(Y), "sigma": np.diag(mask_rows(SD).data ** 2)},
        {"y": MaskedColumn(Y, mask=HIDDEN, unit="m"), "sigma": 100 * SD * u.cm},
        {"f": lambda x, a, b: a * x[0] + b * x[1], "x": (X, mask_rows(np.ones(6)))},
    ],
)
def test_masked_rows_are_omitted(options):
    assert evaluate_at_truth(**options) == pytest.approx(stats.norm.logpdf(Y, 2 * X + 1, SD)[~HIDDEN].sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.where(X == 5, np.nan, Y), "x": mask_rows(X)}, r"y\[4\] is nan"),
        ({"x": np.where(X == 5, np.inf, X)}, r"x\[4\] is inf"),
        ({"sigma": SD * (X != 5), "y": mask_rows(Y)}, r"sigma\[4\] is 0"),
        ({"sigma": SD[:4]}, "sigma has 4 values for 6"),
        ({"sigma": np.array([SD, SD])}, "sigma must be one column"),
        ({"sigma": np.ones((6, 6))}, "sigma is not positive definite.*index 1"),
        ({"sigma": None}, "sigma is needed"),
        ({"sigma": "noise"}, "'noise', which has no prior"),
        ({"sigma": SD * u.m}, "sigma is in m"),
        ({"y": Y * u.m}, "sigma has no unit"),
        ({"y": Y * u.m, "sigma": 0.1}, "sigma has no unit"),
        ({"x": X[:5]}, r"f returned shape \(5,\)"),
        ({"x": X * u.deg}, "radians"),
        ({"y": np.ma.masked_all(6)}, "Every row"),
        ({"x": pd.Series(X, index=range(1, 7)), "y": pd.Series(Y)}, "x lacks the index label 0"),
        ({"priors": {"a": (0, 1)}}, "b has no prior"),
        ({"priors": {**PRIORS, "c": (0, 1)}}, "does not take c"),
        ({"priors": {"b": (0, 1), "slope": (0, 1)}}, "a has no prior"),
        ({"priors": [(0, 1), (0, 1)]}, "priors must map"),
        ({"f": lambda x, a, b: a * x[:, None] + b * x}, r"f returned shape \(6, 6\)"),
    ],
)
def test_invalid_input_is_named_in_the_error(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate_at_truth(**options)


def test_curve_can_be_evaluated_at_new_x():
    likelihood = build_curve_model(line, X, mask_rows(Y), SD, PRIORS).likelihood
    assert np.array_equal(likelihood.x, X[~HIDDEN])
    values, grid = {"a": np.array([1.0, 2.0]), "b": np.array([0.0, 1.0])}, np.linspace(0, 9, 50)
    assert likelihood.curve(values, grid) == pytest.approx(np.array([grid, 2 * grid + 1]))
    assert likelihood.expected(values)[0] == pytest.approx(X[~HIDDEN])


def heat(t, gamma, beta):
    return gamma * t + beta


@pytest.mark.parametrize("names", [("Beta", "Gamma"), ("beta_", "gama"), ("bet", "g")])
def test_reordered_misspelled_names_are_not_passed_by_position(names):
    with pytest.raises(ValueError, match="gamma, beta has no prior"):
        evaluate_at_truth(heat, priors=dict.fromkeys(names, (-9, 9)))
    assert evaluate_at_truth(heat, priors=dict.fromkeys(names[::-1], (-9, 9))) == evaluate_at_truth()


def test_log_prior_and_derived_are_passed_to_the_model():
    options = {"log_prior": lambda a: 0 if a > 2 else -np.inf, "derived": {"root": lambda a, b: -b / a}}
    posterior = mb.fit(line, X, Y, SD, PRIORS, **options, ess=100, seed=1, progress=False)
    assert posterior["a"].min() > 2
    assert np.array_equal(posterior["root"], -posterior["b"] / posterior["a"])


def test_column_names_are_rejected():
    with pytest.raises(TypeError, match="not their names"):
        mb.fit(line, "x", "y", "error", PRIORS)
