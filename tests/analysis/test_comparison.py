import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import mcbayes as mb
from tests.analysis.synthetic_chains import build_posterior, simulate_normal_chains, simulate_posterior

COIN = mb.Model({"p": stats.beta(2, 3)}, mb.likelihoods.Binomial(7, 10, "p"))
SHAPES = {
    "normal": stats.norm(),
    "flat": stats.uniform(),
    "U shape": stats.beta(0.5, 0.5),
    "lognormal": stats.lognorm(2),
    "Cauchy": stats.cauchy(),
    "two peaks": mb.Mixture([stats.norm(-50, 0.1), stats.norm(50, 0.1)]),
    "integer": stats.poisson(3),
    "rare switch": stats.bernoulli(0.002),
}


def get_failed_statistics(comparison):
    return {statistic for _, statistic in comparison.failures}


@pytest.mark.parametrize("shape", SHAPES)
def test_draws_from_the_same_distribution_agree(shape):
    first, second = (simulate_posterior(SHAPES[shape], seed, ess=1000) for seed in (0, 1))
    assert mb.compare(first, {"x": SHAPES[shape]}).agrees
    assert mb.compare(first, second).agrees


@pytest.mark.parametrize("wrong", [stats.norm(0.15), stats.norm(0, 1.12), stats.norm(0, 0.88)], ids=["shift", "+", "-"])
def test_small_differences_are_detected_at_the_default_ess(wrong):
    for seed in range(3):
        comparison = mb.compare(simulate_posterior(wrong, seed), {"x": stats.norm()})
        assert ("mean" if wrong.mean() else "sd") in get_failed_statistics(comparison)
        assert not mb.compare(simulate_posterior(wrong, seed), simulate_posterior(stats.norm(), 100 + seed))


def test_every_kind_of_row_can_fail():
    table = mb.compare(simulate_posterior(stats.norm(1, 2), 0), {"x": stats.norm()}).table
    assert list(table.columns) == ["a", "b", "difference", "error", "z", "agrees"]
    assert table.drop(("x", "16% quantile"))["agrees"].sum() == 0  # both put that one at -1
    assert (np.sign(table["z"]) == np.sign(table["difference"])).all()


def test_wrong_shape_with_the_right_moments():
    comparison = mb.compare(simulate_posterior(stats.uniform(-(3**0.5), 12**0.5), 0), {"x": stats.norm()})
    assert "cdf at the largest gap" in get_failed_statistics(comparison)
    assert not {"mean", "sd"} & get_failed_statistics(comparison)


def test_without_moments_the_other_rows_decide():
    comparison = mb.compare(simulate_posterior(stats.cauchy(0.3), 0), {"x": stats.cauchy()})
    assert np.isnan(comparison.table.loc[("x", "mean"), "z"])
    assert "50% quantile" in get_failed_statistics(comparison)


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_errors_allow_for_autocorrelation(correlation):
    table = mb.compare(simulate_posterior(stats.norm(), 0, correlation=correlation), {"x": stats.Normal()}).table
    assert table.loc[("x", "mean"), "error"] == approx(4000**-0.5, rel=0.1)


def test_equal_marginals_with_other_correlations():
    def correlated(seed, rho):
        return build_posterior(simulate_normal_chains(seed, 2) @ np.array([[1, rho], [0, np.sqrt(1 - rho**2)]]))

    assert mb.compare(correlated(0, 0.9), correlated(1, 0.8)).failures == [("x, y", "rank correlation")]
    assert mb.compare(correlated(0, 0.9), correlated(1, 0.9)).agrees
    assert mb.compare(correlated(0, 1), correlated(1, 1)).agrees


def test_mode_at_the_bound_of_a_periodic_parameter():
    def phase(seed, center):
        angles = np.linspace(-1.3, 1.3, 2001)
        points = (
            np.interp(stats.norm.cdf(simulate_normal_chains(seed)), stats.vonmises.cdf(angles, 20), angles) + center
        )
        return build_posterior(points % (2 * np.pi), {"x": mb.Parameter((0, 2 * np.pi), periodic=True)})

    assert mb.compare(phase(0, 0), phase(1, 0)).agrees
    comparison = mb.compare(phase(0, 0), {"x": stats.vonmises(20)})
    assert comparison.agrees
    assert comparison.table.loc[("x", "sd"), "a"] == approx(0.227, abs=0.01)
    assert "mean" in get_failed_statistics(mb.compare(phase(0, 0.15 * 0.227), {"x": stats.vonmises(20)}))


@settings(max_examples=8)
@given(st.integers(-30, 30), st.sampled_from([0, 1e6]))
def test_z_scores_are_invariant_to_units_and_argument_order(power, offset):
    points, unit = simulate_normal_chains(0, ess=200, chains=4), 10.0**power
    plain = mb.compare(build_posterior(points), {"x": stats.norm()}).table["z"].filter(regex="mean|sd|quantile|gap")
    moved = mb.compare({"x": stats.norm(offset * unit, unit)}, build_posterior((points + offset) * unit)).table["z"]
    assert moved[plain.index].to_numpy() == approx(-plain.to_numpy(), abs=1e-4)


def test_analytic_against_analytic():
    exact = mb.sample(COIN)
    assert mb.compare(exact, {"p": stats.beta(9, 6)}, evidence=-2.526728).agrees
    assert not mb.compare(exact, {"p": stats.beta(9.05, 6)}).agrees
    assert mb.compare(exact, {"p": stats.beta(9, 6)}, evidence=-2.53).failures == [("model", "log evidence")]
    assert mb.compare(mb.sample(COIN, method="quadrature", progress=False), exact).agrees


def test_sampled_against_exact():
    comparison = mb.compare(mb.sample(COIN, method="ensemble", seed=1, progress=False), mb.sample(COIN))
    assert comparison.agrees
    assert ("model", "log evidence") in comparison.table.index
    assert "The posteriors agree" in str(comparison)


def test_evidence():
    first, second = (
        build_posterior(simulate_normal_chains(0), evidence=(1, 0.03)),
        build_posterior(simulate_normal_chains(1), evidence=(1.5, 0.04)),
    )
    comparison = mb.compare(first, second)
    assert comparison.table.loc[("model", "log evidence"), "z"] == approx(-10, rel=1e-4)
    assert "Only the evidence differs" in str(comparison)
    assert mb.compare(first, second, evidence=False).agrees
    assert "None was found" in str(mb.compare(first, build_posterior(simulate_normal_chains(1))))


def test_names_are_matched_and_omissions_are_reported():
    real = (-np.inf, np.inf)
    first = build_posterior(
        simulate_normal_chains(0, 3) + np.array([0, 5, 9]), {"x": real, "<y>": real, "z": real, "w": 1.0}
    )
    second = build_posterior(
        simulate_normal_chains(1, 3) + np.array([5, 0, 1]), {"<y>": real, "x": real, "w": real}, problems=("No.",)
    )
    comparison = mb.compare(first, second)
    assert comparison.agrees
    assert all(
        words in str(comparison) for words in ("Only one side has z", "w is not compared", "b has NOT CONVERGED")
    )
    assert "<y>" not in comparison._repr_html_()
    assert list(mb.compare(first, second, names="x").sides) == ["x"]


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        ({"q": stats.norm()}, {}, "no quantity named 'q'"),
        ({}, {}, "nothing to compare"),
        (stats.norm(), {}, "by name"),
        ({"x": stats.norm}, {}, r"b\['x'\] must be a distribution"),
        ({"x": stats.norm(0, -1)}, {}, "valid value"),
        ({"x": stats.norm()}, {"names": ["y"]}, "only one side"),
        ({"x": stats.norm()}, {"evidence": "yes"}, "evidence is 'yes'"),
        (build_posterior(np.zeros((4, 3, 1))), {}, "too few"),
    ],
)
def test_invalid_input_raises(b, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mb.compare(build_posterior(simulate_normal_chains(0, 2, ess=100)), b, **options)


@pytest.mark.slow
def test_false_positive_rate_with_mcmc():
    exact = mb.sample(COIN)
    runs = (mb.sample(COIN, method="ensemble", seed=seed, progress=False) for seed in range(300))
    assert sum(not mb.compare(run, exact).agrees for run in runs) <= 3


@pytest.mark.slow
def test_false_positive_rate_for_non_gaussian_shapes():
    false_positive_count = 0
    for index, distribution in enumerate(SHAPES.values()):
        runs = [simulate_posterior(distribution, [index, seed], ess=1000) for seed in range(38)]
        false_positive_count += sum(not mb.compare(run, {"x": distribution}).agrees for run in runs[:19])
        false_positive_count += sum(not mb.compare(a, b).agrees for a, b in zip(runs[:19], runs[19:], strict=True))
    assert false_positive_count <= 3  # of 304


@pytest.mark.slow
def test_power_with_mcmc():
    mean, sd = stats.beta(9, 6).mean(), stats.beta(9, 6).std()
    shifted = [stats.beta(9, 6, loc=shift * sd) for shift in (0.15, -0.15)]
    stretched = [stats.beta(9, 6, loc=mean * (1 - factor), scale=factor) for factor in (1.12, 0.88)]
    for seed in range(50):
        run = mb.sample(COIN, method="ensemble", seed=seed, progress=False)
        assert not any(mb.compare(run, {"p": wrong}).agrees for wrong in shifted + stretched)
