"""Covariance matrices, one-sided limits, and the table of several results."""

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from tests.results.factories import build_posterior, mark_unconverged

NORMALS = np.random.default_rng(0).normal(size=(2, 4000))


@pytest.mark.parametrize("scale", [1e-120, 1, 1e120])
def test_sample_covariance_matches_numpy(scale):
    draws = {"a": scale * NORMALS[0], "b": 1e9 + NORMALS.sum(axis=0)}
    posterior = build_posterior(draws, {"c": mb.Parameter(2.0, unit="m")})
    covariance = posterior.compute_covariance()
    assert list(covariance.index) == list(covariance.columns) == ["a", "b"]
    np.testing.assert_allclose(covariance, np.cov(list(draws.values())), rtol=1e-9)
    with_constant = posterior.compute_covariance(["c", "b"])
    assert with_constant["c"].tolist() == [0, 0]
    assert with_constant.attrs["units"] == {"c": "m", "b": None}
    assert mark_unconverged(posterior).compute_covariance().columns.name == "NOT CONVERGED"


def test_covariance_unwraps_a_periodic_quantity():
    draws = {"phase": 10 * NORMALS[0] % 360, "b": NORMALS.sum(axis=0)}
    posterior = build_posterior(draws, {"phase": mb.Parameter((0, 360), periodic=True)})
    np.testing.assert_allclose(posterior.compute_covariance(), np.cov([10 * NORMALS[0], draws["b"]]))


def test_covariance_of_an_undefined_quantity_raises():
    with pytest.raises(ValueError, match="log is not finite"):
        build_posterior({"a": NORMALS[0]}, derived={"log": lambda a: np.log(a)}).compute_covariance(["a", "log"])


def test_limit_for_zero_counts_is_exact():
    model = mb.Model({"rate": (0, np.inf)}, mb.likelihoods.Poisson([0], "rate"))
    marginal = mb.sample(model, progress=False).marginal("rate")
    assert marginal.compute_limit(0.95) == pytest.approx(-np.log(0.05))
    assert marginal.compute_limit(0.9, side="lower") == pytest.approx(-np.log(0.9))


@pytest.mark.parametrize("prob", [0.5, 0.75, 0.8, 0.9])
def test_discrete_limits_are_the_tightest_that_hold_the_probability(prob):
    draws = np.repeat(np.arange(4), 100)
    for marginal in mb.Marginal.from_draws(draws), mb.Marginal.from_distribution(stats.randint(0, 4)):
        assert marginal.compute_limit(prob) == min(k for k in range(4) if np.mean(draws <= k) >= prob)
        assert marginal.compute_limit(prob, "lower") == max(k for k in range(4) if np.mean(draws >= k) >= prob)


def test_invalid_limits_raise():
    with pytest.raises(ValueError, match="side must be"):
        mb.Marginal.from_draws(NORMALS[0]).compute_limit(0.9, "up")
    with pytest.raises(ValueError, match="95"):
        mb.Marginal.from_draws(NORMALS[0]).compute_limit(95)
    with pytest.raises(ValueError, match="periodic"):
        mb.Marginal.from_draws(NORMALS[0], bounds=(-9, 9), periodic=True).compute_limit(0.9)


def test_joint_table_matches_quantities_by_name():
    mass = mb.Parameter((-99, 99), label="$m_1$", unit="GeV")
    first = build_posterior({"m": 5 + NORMALS[0]}, {"m": mass, "w": -1.0})
    second = build_posterior({"w": NORMALS[1], "m": 3 * NORMALS[0], "s_1": abs(NORMALS[1])}, {"s_1": (0, 9)})
    lines = mb.format_latex_table({"50% of A&B": first, r"$\Lambda$": mark_unconverged(second)}, 0.9).splitlines()

    def get_cell(posterior, name):
        return posterior.latex(0.9, names=[name]).splitlines()[-3].split(" & ")[1].removesuffix(r" \\")

    assert lines[2] == r"Parameter & 50\% of A\&B & $\Lambda$ \textbf{(NOT CONVERGED)} \\"
    assert lines[4] == rf"$m_1$ [GeV] & {get_cell(first, 'm')} & {get_cell(second, 'm')} \\"
    assert lines[5].startswith("w & $-1$ (fixed) & $")
    assert lines[6] == rf"s\_1 & -- & {get_cell(second, 's_1')} \\"
    assert "upper limit" in lines[6]
    assert r"Median and 90\% equal-tailed interval" in lines[-2]


def test_joint_table_rejects_mixed_units_and_other_containers():
    results = {
        unit: build_posterior({"m": NORMALS[0]}, {"m": mb.Parameter((-9, 9), unit=unit)}) for unit in ("g", "kg")
    }
    with pytest.raises(ValueError, match="different units"):
        mb.format_latex_table(results)
    with pytest.raises(TypeError, match="dict of results"):
        mb.format_latex_table(list(results.values()))
