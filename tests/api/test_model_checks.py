"""Common mistakes, each of which must raise an error that gives the remedy."""

import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from scipy import stats

import mcbayes as mb
from mcbayes import likelihoods as lk

BOX = {"a": (-10, 10), "b": (-10, 10)}
X = np.arange(4.0)


def chi2(a, b):
    return ((a - 1) ** 2 + b**2) / 0.5**2


def compute_gaussian(a, b):
    return -chi2(a, b) / 2


def sample(*model, **options):
    return mb.sample(mb.Model(*model), ess=200, seed=1, progress=False, **options)


@pytest.mark.parametrize(
    ("make_mistake", "remedy"),
    [
        (lambda: mb.Model([(0, 1), (0, 2)], compute_gaussian), "dict of priors"),
        (lambda: mb.Model([stats.norm(), stats.norm()], compute_gaussian), "dict of priors"),
        (lambda: mb.Model({"a": stats.loguniform(0, 1)}, compute_gaussian), "ends of a log range"),
        (lambda: mb.Model({"a": (0 * u.s, 1 * u.s)}, compute_gaussian), "unit=..."),
        (lambda: mb.Model(BOX, lk.Poisson), "Call it with your data"),
        (lambda: mb.Model(BOX, [lk.Poisson(X, "a"), lk.Poisson(X, "b")]), "a + b"),
        (lambda: mb.Model(BOX, lk.Normal(X, lambda t, a, b: a * t + b, 1)), "Curve(f, x)"),
        (lambda: mb.Model(BOX, lk.Poisson(X, "a + b")), "lambda"),
        (lambda: lk.Binned(X, X, "a"), "not the centres"),
        (lambda: sample(BOX, lk.Normal(X, 2 * X, 0.1)), "reads no parameter"),
        (lambda: mb.Model({"a": stats.norm(1 * u.km, 200 * u.m)}, compute_gaussian), "plain numbers"),
        (lambda: mb.Conditional(stats.norm, scale=1 * u.km), "plain number"),
        (
            lambda: sample({**BOX, "Width": (0, 1)}, lambda a, b, width=1: compute_gaussian(a, b) / width),
            "Spell the two alike",
        ),
        (lambda: sample(BOX, lk.Normal(X, lk.Curve(lambda x, a, B=0: a * x + B, X), 1)), "Spell the two alike"),
        (lambda: sample(BOX, compute_gaussian, start={"a": 2 * u.ms}), "plain number"),
        (lambda: sample(BOX, compute_gaussian, start=np.zeros((32, 2))), "mcbayes initializes the walkers"),
    ],
)
def test_common_mistake_is_rejected_with_a_remedy(make_mistake, remedy):
    with pytest.raises((TypeError, ValueError)) as caught:
        make_mistake()
    assert remedy in str(caught.value)


def test_likelihood_without_a_logarithm_warns():
    with pytest.warns(UserWarning, match="return its logarithm"):
        sample(BOX, lambda a, b: np.exp(compute_gaussian(a, b)))


@pytest.mark.parametrize(
    "likelihood", [lambda a, b: 0.0, lambda a, b: 0.5 + a / 20, lambda a, b: 9 + compute_gaussian(a, b)]
)
def test_flat_weak_or_positive_log_likelihood_does_not_warn(likelihood):
    assert sample(BOX, likelihood).diagnostics.converged


def test_start_may_be_a_table_row():
    assert mb.Model(BOX, compute_gaussian).parse_start(pd.Series({"b": 2, "a": 1})).tolist() == [1, 2]


def test_pandas_sum_that_skips_every_row_is_rejected():
    column = pd.Series([1.0, 2, 3])
    posterior = sample({"a": (-10, 10)}, lambda a: -0.5 * np.sum((column - np.sqrt(a)) ** 2 / 0.1**2))
    assert posterior["a"].mean() == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("derived", [lambda a: a * np.eye(2), lambda a: None, lambda a: a.valeu])
def test_invalid_derived_function_raises_before_any_likelihood_call(derived):
    with pytest.raises((TypeError, AttributeError)):
        mb.sample(mb.Model(BOX, lambda a, b: pytest.fail("called"), derived={"c": derived}), progress=False)


def test_derived_quantity_may_be_undefined_far_from_the_posterior():
    model = mb.Model(BOX, lambda a, b: 1e4 * compute_gaussian(a, b), derived={"c": lambda a: {1: a}[round(a)]})
    assert mb.sample(model, ess=100, seed=1, progress=False)["c"].mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("own", "shown", "factor"), [(u.km, "m", 1000), (u.km / u.m, None, 1000), (u.km, None, 1), (u.km, r"$\rm km$", 1)]
)
def test_derived_quantity_is_converted_to_its_declared_unit(own, shown, factor):
    model = mb.Model(BOX, compute_gaussian, derived={"c": mb.Derived(lambda a: a * own, unit=shown)})
    assert model.compute_columns(np.array([[2.0, 0]]))["c"] == pytest.approx([2 * factor])
