"""Declarations: every kind of parameter, and the errors for invalid ones."""

import math

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb
from mcbayes.prior_analysis.reference import get_reference


def return_zero(theta):
    return 0.0


@pytest.fixture(scope="module")
def model():
    """A model with every kind of declaration."""
    return mb.Model(
        {
            "a": mb.Parameter((0, 2), label="$a$", unit="GeV"),
            "fixed": 3,
            "tau": stats.expon(scale=2),
            "k": stats.randint(0, 4),
            "z": mb.Parameter(mb.Conditional(stats.norm, loc="a", scale=lambda tau: 2 * tau), size=2),
            ("p", "q", "r"): stats.dirichlet([1, 2, 3]),
            ("m", "v"): stats.normal_inverse_gamma(1, 2, 3, 4),
            ("x", "y"): stats.multivariate_normal([1, 2], [[1, 0.5], [0.5, 2]]),
            "w": mb.Mixture([stats.Normal(), stats.beta(2, 3)], [1, 3]),
            "g": stats.make_distribution(stats.gamma)(a=2.0),
            "phase": mb.Parameter((0, 360), periodic=True),
        },
        lambda a, k: (a + k, a * k),
        blobs=["product"],
        derived={"twice": lambda product: 2 * product},
    )


def test_the_prior_is_the_product_of_scipys_densities(model):
    points = get_reference(model).draw_points(np.random.default_rng(0), 5)
    values = model.split_by_name(points)
    expected = (
        -math.log(2 * 4 * 360)
        + stats.expon.logpdf(values["tau"], scale=2)
        + stats.norm.logpdf(values["z"].T, values["a"], 2 * values["tau"]).sum(axis=0)
        + stats.dirichlet.logpdf([values["p"], values["q"], values["r"]], [1, 2, 3])
        + stats.normal_inverse_gamma.logpdf(values["m"], values["v"], 1, 2, 3, 4)
        + stats.multivariate_normal.logpdf(np.c_[values["x"], values["y"]], [1, 2], [[1, 0.5], [0.5, 2]])
        + np.log(0.25 * stats.norm.pdf(values["w"]) + 0.75 * stats.beta.pdf(values["w"], 2, 3))
        + stats.gamma.logpdf(values["g"], 2)
    )
    np.testing.assert_allclose(model.evaluate_prior(points), expected)
    np.testing.assert_allclose(get_reference(model).compute_log_density(points), expected)


def test_the_reference_draws_from_each_declared_prior(model):
    values = model.split_by_name(get_reference(model).draw_points(np.random.default_rng(1), 3000))
    samples = [
        (values["a"], stats.uniform(0, 2)),
        (values["tau"], stats.expon(scale=2)),
        ((values["z"][:, 1] - values["a"]) / (2 * values["tau"]), stats.norm()),
        (values["r"], stats.beta(3, 3)),
        (values["v"], stats.invgamma(3, scale=4)),
        (values["y"] - values["x"], stats.norm(1, math.sqrt(2))),
        (values["g"], stats.gamma(2)),
    ]
    assert min(stats.kstest(draws, expected.cdf).pvalue for draws, expected in samples) > 1e-4
    assert set(values["k"]) == {0, 1, 2, 3}


def test_variables_describe_every_column(model):
    variables = {v.name: v for v in model.variables}
    assert " ".join(variables) == "a fixed tau k z[0] z[1] p q r m v x y w g phase product twice"
    assert [v.name for v in model.variables if v not in model.free] == ["fixed", "r", "product", "twice"]
    assert (variables["a"].label, variables["a"].unit, variables["fixed"].value) == ("$a$", "GeV", 3)
    assert (variables["k"].bounds, variables["k"].integer, variables["phase"].periodic) == ((0, 3), True, True)
    assert variables["v"].bounds == (0, math.inf)
    assert all("0x" not in str(v.prior) for v in model.variables)


def test_a_model_pickles_and_is_immutable(model):
    points = get_reference(model).draw_points(np.random.default_rng(0), 3)
    copy = cloudpickle.loads(cloudpickle.dumps(model))
    np.testing.assert_array_equal(copy.evaluate_prior(points), model.evaluate_prior(points))
    with pytest.raises(AttributeError, match="replace"):
        model.blobs = ()


def test_replace_keeps_other_arguments_and_the_original_model():
    parameters = {"a": (0, 1)}
    model = mb.Model(parameters, lambda a, shift: a + shift, args=(2,))
    parameters["a"] = (5, 6)
    wider = model.replace(parameters={"a": (0, 4)})
    assert (model.priors, wider.evaluate_likelihood([[3.0]]).item()) == ({"a": (0, 1)}, 5)


def test_many_priors_of_one_family_cost_one_scipy_call(monkeypatch):
    parameters = {f"x{i}": stats.norm(i, 2) for i in range(50)} | {"z": mb.Parameter(stats.norm(1, 3), size=100)}
    model, calls, original = mb.Model(parameters, return_zero), [], stats.rv_continuous.logpdf
    expected = stats.norm.logpdf(0, np.arange(50), 2).sum() + 100 * stats.norm.logpdf(0, 1, 3)
    monkeypatch.setattr(stats.rv_continuous, "logpdf", lambda *a, **k: calls.append(1) or original(*a, **k))
    assert model.evaluate_prior(np.zeros((1, 150))) == pytest.approx([expected])
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("prior", "value"),
    [
        ((0, 1), math.nan),
        ((0, None), math.inf),
        ((0, 1), 1.0001),
        (stats.beta(0.5, 0.5), 0),
        (stats.gamma(0.5), 0),
        (stats.Uniform(a=np.array(0.0), b=np.array(2.0), validation_policy="skip_all"), 5),
        (stats.poisson(3), 1.5),
        (stats.vonmises(2), 4),
    ],
)
def test_points_outside_the_support_and_on_poles_are_excluded(prior, value):
    assert mb.Model({"x": prior}, return_zero).evaluate_prior([[value]]) == [-math.inf]


def test_a_vector_may_have_a_prior_for_each_value_or_a_joint_one():
    model = mb.Model(
        {
            "u": mb.Parameter(([0, 10], [1, 12]), size=2, label=["low", "high"]),
            "n": mb.Parameter(stats.norm([0, 5], [1, 2]), size=2),
            "shares": stats.dirichlet([1, 1, 1]),
        },
        return_zero,
    )
    assert model.split_by_name([[0.5, 11, 0, 5, 0.2, 0.3]])["shares"].tolist() == [[0.2, 0.3, 0.5]]
    assert model.evaluate_prior([[0.5, 11, 0, 5, 0.2, 0.3]]) == pytest.approx([-math.log(2 * math.pi * 2)])
    assert model.evaluate_prior([[0.5, 11, 0, 5, 0.7, 0.6]]) == [-math.inf]


def test_conditional_priors_are_sorted_and_their_constant_bounds_inferred():
    model = mb.Model(
        {
            "n": mb.Conditional(stats.poisson, mu="rate"),
            "rate": mb.Conditional(stats.expon, scale="top"),
            "within": mb.Conditional(stats.Uniform, a=0, b="top"),
            "top": (1, 3),
        },
        return_zero,
    )
    assert [v.bounds for v in model.free[:3]] == [(0, math.inf)] * 3
    n, _, within, top = get_reference(model).draw_points(np.random.default_rng(0), 20_000).T
    assert model.free[0].integer
    assert np.all(within < top)
    assert abs(n.mean() - 2) < 4 * n.std() / math.sqrt(len(n))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "nothing to sample"),
        ({"a": 1, "b": 2.0}, r"every parameter \(a, b\) is fixed"),
        ("ab", "list of names"),
        ({"a", "b"}, "vector order"),
        (["a", "a"], "'a' is used twice"),
        ({"z": mb.Parameter((0, 1), size=2), "z[0]": (0, 1)}, "used twice"),
        ({3: (0, 1)}, "must be a string"),
        ({"a": (2, 1)}, "bounds of 'a'.*low < high"),
        ({"a": (0, math.nan)}, "bounds of 'a'"),
        ({"a": (0, 1, 2)}, "bounds of 'a' must be two"),
        ({"a": ("0", "1")}, "bounds of 'a' must be two"),
        ({"a": (-1e308, 1e308)}, "too far apart"),
        ({"a": math.nan}, "'a' is fixed at nan"),
        ({"a": stats.norm}, "'a' is a family without its arguments"),
        ({"a": stats.Normal}, "'a' is a family without its arguments"),
        ({"a": stats.norm(0, -1)}, "'a'.*invalid arguments"),
        ({"a": stats.norm([0, 1])}, "size="),
        ({"a": stats.poisson(2, loc=0.5)}, "not integers"),
        ({"a": lambda a: 0}, "belongs in log_prior"),
        ({"a": mb.Parameter((0, math.inf), periodic=True)}, "'a' is periodic"),
        ({"a": mb.Parameter((0, 1), size=0)}, "size of 'a'"),
        ({"a": mb.Parameter((0, 1), size=3, label=["x"])}, "label of 'a'"),
        ({("a", "b"): (0, 1)}, "needs a joint prior"),
        ({("a", "b"): stats.dirichlet([1, 1, 1])}, "3 dimensions"),
        ({("a", "b"): stats.multivariate_normal(cov=np.diag([1e-12, 1]), allow_singular=True)}, "from_cholesky"),
        ({"a": mb.Conditional(stats.norm, loc="nu")}, "loc in the prior of 'a' is 'nu'"),
        ({"a": mb.Conditional(stats.norm, loc="b"), "b": mb.Conditional(stats.norm, loc="a")}, "cycle"),
        ({"a": mb.Conditional(stats.norm, scale="b"), "b": (-2, -1)}, "'a' had invalid arguments"),
        ({"a": mb.Conditional(stats.norm, loc="b"), "b": mb.Parameter((0, 1), size=2)}, "size=2"),
        ({"a": mb.Conditional(stats.Normal, loc="b"), "b": (0, 1)}, "prior of 'a'"),
    ],
)
def test_an_invalid_declaration_raises_an_error_that_names_it(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mb.Model(parameters, return_zero)


def test_bounds_with_units_are_rejected():
    units = pytest.importorskip("astropy.units")
    for prior in [(1 * units.km, 2000 * units.m), [1, 2] * units.km, 3 * units.km]:
        with pytest.raises(TypeError, match="plain number"):
            mb.Model({"a": prior, "b": (0, 1)}, return_zero)


def test_conditional_checks_its_family_and_arguments():
    with pytest.raises(TypeError, match="without its arguments"):
        mb.Conditional(stats.norm(0, 1), loc="a")
    with pytest.raises(TypeError, match="takes loc, scale"):
        mb.Conditional(stats.norm, mu="a")


def test_derived_quantities_are_wrapped_and_checked_against_their_bounds():
    derived = {
        "angle": mb.Derived(lambda a: 100 * a, bounds=(0, 360), periodic=True),
        "total": lambda theta: theta.sum(),
        "big": lambda angle: angle > 50,
    }
    columns = mb.Model({"a": (0, 9), "b": 1.5}, return_zero, derived=derived).compute_columns(np.array([[4.0], [1.0]]))
    assert [columns[name].tolist() for name in derived] == [[40, 100], [5.5, 2.5], [0, 1]]
    bounded = mb.Model({"a": (0, 9)}, return_zero, derived={"c": mb.Derived(lambda a: a, bounds=(0, 1))})
    np.testing.assert_array_equal(bounded.compute_columns(np.array([[4.0], [0.5]]))["c"], [np.nan, 0.5])
    with pytest.raises(ValueError, match="'a' is used twice"):
        mb.Model({"a": (0, 9)}, return_zero, derived={"a": return_zero})


@given(st.permutations(range(4)), st.integers(-30, 30))
def test_order_and_units_change_the_prior_only_by_its_jacobian(order, exponent):
    def compute_log_density(order, unit):
        priors = [(-unit, 3 * unit), stats.norm(unit, 2 * unit), stats.norm(0, unit), stats.gamma(2, scale=unit)]
        point = unit * np.array([[0.5, -1, 0.2, 3]])[:, order]
        return mb.Model({f"x{i}": priors[i] for i in order}, return_zero).evaluate_prior(point) + 4 * math.log(unit)

    assert compute_log_density(order, 10.0**exponent) == pytest.approx(compute_log_density([0, 1, 2, 3], 1.0))


def test_a_conditional_von_mises_has_fixed_bounds():
    model = mb.Model({"mu": (0, 6), "phase": mb.Conditional(stats.vonmises, kappa=4, loc="mu")}, return_zero)
    assert (model.free[1].periodic, model.free[1].bounds) == (True, (-math.pi, math.pi))
    mu, phase = get_reference(model).draw_points(np.random.default_rng(0), 2000).T
    assert np.abs(phase).max() <= math.pi
    assert stats.kstest(np.angle(np.exp(1j * (phase - mu))), stats.vonmises(4).cdf).pvalue > 1e-4
