import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import mcbayes as mb
from mcbayes import likelihoods as lk

X = np.array([0.4, 1.2, 2.5, 3.0])
K = [3, 5, 2, 4]
GAMMA = 4 * np.array([[special.polygamma(1, 3), -1 / 2], [-1 / 2, 3 / 4]])


def compute_gamma_density(x, k, r):
    return x ** (k - 1) * np.exp(-r * x)


@pytest.mark.parametrize(
    ("likelihood", "at", "expected"),
    [
        (lk.Binomial(7, 10, "p"), {"p": 0.3}, 10 / 0.21),
        (lk.Poisson(K, "r", X), {"r": 2}, X.sum() / 2),
        (lk.Exponential(X, "r"), {"r": 2}, 1),
        (lk.Normal(X, "m", "s"), {"s": 2, "m": 0}, np.diag([2, 1])),
        (lk.Normal(X, 0, variance="v"), {"v": 2}, 0.5),
        (lk.Normal(X, "z", X), {"z": np.zeros(4)}, np.diag(X**-2)),
        (lk.Normal(X, mb.LinearMean(np.vander(X, 2), "z"), 1), {"z": [0, 0]}, np.vander(X, 2).T @ np.vander(X, 2)),
        (lk.Gamma(X, "k", "r"), {"k": 3, "r": 2}, GAMMA),
        (lk.Distribution(X, stats.gamma, a="k", scale=lambda r: 1 / r), {"k": 3, "r": 2}, GAMMA),
        (lk.Unbinned(X, compute_gamma_density, (0, np.inf)), {"k": 3, "r": 2}, GAMMA),
        (lk.Distribution(X, stats.cauchy, loc="m", scale="s"), {"m": 1, "s": 2}, np.eye(2) / 2),
        (lk.Distribution(X, stats.laplace, loc="m", scale=2), {"m": 1}, 1),
        (lk.Distribution(K, stats.geom, p="p"), {"p": 0.2}, 4 / (0.04 * 0.8)),
        (lk.Distribution(K, stats.poisson, mu="r"), {"r": 1e6}, 4e-6),
        (lk.Extended(X, lambda x, n, r: n * r * np.exp(-r * x), (0, np.inf)), {"n": 8, "r": 2}, np.diag([1 / 8, 2])),
        (lk.Censored(lk.Exponential(X, "r"), ceiling=1), {"r": 2}, 1 - np.exp(-2)),
        (lk.Poisson(K, "r") + lk.Exponential(X, "r"), {"r": 2}, 3),
    ],
)
def test_information_is_the_textbook_value(likelihood, at, expected):
    expected = np.atleast_2d(expected)
    assert mb.fisher_information(likelihood, at) == pytest.approx(expected, rel=1e-5, abs=1e-6 * expected.max())


@pytest.mark.parametrize("dof", [1.5, 30, 5000])
def test_students_closed_form_matches_numerical_expectation(dof):
    at = {"m": 1, "s": 2, "n": dof}
    numerical = mb.fisher_information(lk.Distribution(X, stats.t, df="n", loc="m", scale="s"), at)
    closed = mb.fisher_information(lk.StudentT(X, "m", "s", "n"), at)
    scales = np.sqrt(np.outer(np.diag(closed), np.diag(closed)))
    assert closed / scales == pytest.approx(numerical / scales, abs=1e-3)


@given(st.integers(-30, 30), st.sampled_from([0.0, 1e-12, 1.0, 1e7]))
def test_derivatives_hold_in_any_units_and_far_from_zero(power, offset):
    unit = 10.0**power
    x = (offset + X) * unit
    likelihood = lk.Normal(X, lambda center: np.exp(-0.5 * ((x - center) / unit) ** 2), 1)
    information = mb.fisher_information(likelihood, {"center": offset * unit})
    assert information[0, 0] * unit**2 == pytest.approx(np.sum(X**2 * np.exp(-(X**2))), rel=1e-6)


@pytest.mark.parametrize(
    ("likelihood", "over", "powers"),
    [
        (lk.Binomial(K, 9, "a"), None, {"a": (-0.5, -0.5)}),
        (lk.Poisson(K, "a", X), None, {"a": (-0.5, 0)}),
        (lk.Normal(X, "a", X), None, {"a": (0, 0)}),
        (lk.Normal(X, 0, "a"), None, {"a": (-1, 0)}),
        (lk.Normal(X, "a", "b"), None, {"a": (0, 0), "b": (-2, 0)}),
        (lk.Normal(X, "a", "b"), "b", {"b": (-1, 0)}),
        (lk.Normal(X, "a", "b"), "a", {"a": (0, 0), "b": (-1, 0)}),
        (lk.Normal(X, "a", variance="b"), None, {"a": (0, 0), "b": (-1.5, 0)}),
        (lk.Normal(X, mb.LinearMean(np.vander(X, 2), ["a", "c"]), "b"), None, {"a": (0, 0), "c": (0, 0), "b": (-3, 0)}),
        (lk.Normal(X, mb.LinearMean(np.vander(X, 2), ["a", "c"]), "b"), "b", {"b": (-1, 0)}),
        (lk.Gamma(X, 3, "a") + lk.Exponential(X, "a"), None, {"a": (-1, 0)}),
        (lk.Poisson(K, "a") + lk.Exponential(X, "a"), None, None),
        (lk.Normal(X, "a", "b") + lk.Normal(X, "a", 1), None, None),
        (lk.Normal(X, "a", "a"), None, None),
        (lk.Normal(X, 0, "a", scatter=1), None, None),
        (lk.Normal(X, 0, 1, scatter="a"), None, None),
        (lk.Gamma(X, "a", "b"), None, None),
        (lk.Poisson(K, lambda a: a), None, None),
        (lk.Binned(K, range(5), "a", 1), None, None),
    ],
)
def test_power_laws_are_read_from_structure_and_agree_with_the_determinant(likelihood, over, powers):
    prior = mb.jeffreys(likelihood, over)
    assert prior.powers == powers
    values = {"a": np.array([0.2, 0.7]), "b": np.array([3.0, 0.1]), "c": np.array([-1.0, 5.0])}
    for row, log_density in enumerate(prior.evaluate(values)):
        names = [*prior.over, *(name for name in likelihood.names if name not in prior.over)]
        information = mb.fisher_information(likelihood, {name: values[name][row] for name in names})
        block = information[: len(prior.over), : len(prior.over)]
        assert log_density == pytest.approx(np.linalg.slogdet(block)[1] / 2)


@given(st.floats(0.05, 0.95))
def test_invariance_under_a_change_of_one_parameter(p):
    direct = mb.jeffreys(lk.Binomial(7, 10, "p"))
    squared = mb.jeffreys(lk.Binomial(7, 10, lambda phi: np.sqrt(phi)))
    assert squared(phi=p**2) + np.log(2 * p) == pytest.approx(direct(p=p), abs=1e-7)


@given(st.floats(0.2, 5), st.floats(0.1, 1.4))
def test_invariance_under_polar_coordinates(radius, angle):
    direct = mb.jeffreys(lk.Gamma(X, "k", "r"))(k=radius * np.cos(angle), r=radius * np.sin(angle))
    polar = mb.jeffreys(lk.Gamma(X, lambda rho, t: rho * np.cos(t), lambda rho, t: rho * np.sin(t)))
    assert polar(rho=radius, t=angle) == pytest.approx(direct + np.log(radius), abs=1e-7)


def test_fixed_parameters_are_left_out():
    likelihood = lk.Normal(X, lambda a, b: a * np.exp(-b * X), 1)
    model = mb.Model({"a": 2.0, "b": (0, 1)}, likelihood, mb.jeffreys(likelihood))
    assert model.evaluate_prior(np.array([[0.5]]))[0] == pytest.approx(np.log(np.sum((2 * X) ** 2 * np.exp(-X))) / 2)
    assert model.replace(parameters={"a": (0, 3), "b": (0, 1)}).log_prior.over == ("a", "b")


def test_outside_the_domain_the_prior_is_zero():
    for rate in ("r", lambda r: r):
        assert mb.jeffreys(lk.Poisson(K, rate))(r=-1.0) == -np.inf


@pytest.mark.parametrize(
    "likelihood",
    [
        lk.Normal(X, lambda a, b: (a + b) * X, 1),
        lk.Poisson(K, "a", "b"),
        lk.Binomial(3, 9, lambda a, b: a * b),
        lk.Normal(X, lambda a, b: a * np.exp(b - X), 1),
        lk.Normal(X, mb.LinearMean(np.c_[X, 2 * X], ["a", "b"]), 1),
        lk.Normal(X, lambda a, b: a * X, 1),
        pytest.param(lk.Unbinned(X, lambda x, a, b: a * np.exp(-b * x), (0, 5)), marks=pytest.mark.slow),
    ],
)
def test_singular_information_is_rejected(likelihood):
    with pytest.raises(ValueError, match="singular"):
        mb.sample(mb.Model({"a": (0, 1), "b": (0, 1)}, likelihood, mb.jeffreys(likelihood)), progress=False)


def test_plain_degeneracy_is_rejected_at_once_but_an_unusual_scale_is_not():
    with pytest.raises(ValueError, match="singular"):
        mb.jeffreys(lk.Normal(X, lambda a, b: a + b, 1))
    decay = mb.jeffreys(lk.Normal(X, lambda a, tau, c: a * np.exp(-1e-9 * X / tau) + c, 1))
    assert np.isfinite(decay(a=1.0, tau=1e-9, c=0.0))


def test_invalid_arguments_are_named():
    likelihood = lk.Poisson(K, "r")
    with pytest.raises(TypeError, match=r"must come from mb\.likelihoods"):
        mb.jeffreys(lambda r: -r)
    with pytest.raises(ValueError, match=r"over names \['q'\]"):
        mb.jeffreys(likelihood, "q")
    with pytest.raises(TypeError, match="needs a value for r"):
        mb.fisher_information(likelihood, {})
    with pytest.raises(ValueError, match="not finite"):
        mb.fisher_information(likelihood, {"r": -1})


@pytest.mark.parametrize(
    ("likelihood", "bounds", "expected"),
    [
        (lk.Binomial(7, 10, "t"), (0, 1), stats.beta(7.5, 3.5)),
        (lk.Poisson(K, "t"), (0, np.inf), stats.gamma(14.5, scale=1 / 4)),
        (lk.Exponential(X, "t"), (0, np.inf), stats.gamma(4, scale=1 / X.sum())),
    ],
)
def test_conjugate_result_is_exact(likelihood, bounds, expected):
    posterior = mb.sample(mb.Model({"t": bounds}, likelihood, mb.jeffreys(likelihood)), progress=False)
    assert posterior.method == "exact"
    assert posterior.marginal("t").ppf([0.1, 0.9]) == pytest.approx(expected.ppf([0.1, 0.9]))


def test_sampled_posterior_in_another_parameter_is_the_same_posterior():
    likelihood = lk.Binomial(7, 10, lambda phi: np.sqrt(phi))
    posterior = mb.sample(mb.Model({"phi": (0, 1)}, likelihood, mb.jeffreys(likelihood)), seed=1, progress=False)
    exact = stats.beta(7.5, 3.5)
    assert abs(np.sqrt(posterior["phi"]).mean() - exact.mean()) < 4 * exact.std() / 4000**0.5
    evidence = stats.betabinom.logpmf(7, 10, 0.5, 0.5)
    assert abs(posterior.evidence.log - evidence) < 4 * posterior.evidence.error


def test_improper_posterior_is_rejected():
    likelihood = lk.Normal([1.0], "mu", "sd")
    with pytest.raises(ValueError, match="improper"):
        mb.sample(mb.Model({"mu": (-np.inf, np.inf), "sd": (0, np.inf)}, likelihood, mb.jeffreys(likelihood)))
