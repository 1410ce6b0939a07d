"""Which estimate and interval a row reports, and when it is a limit."""

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from tests.results.factories import build_posterior

DRAW_COUNT = 4000
LOG_UNIFORM = stats.loguniform(1e-14, 1e-3)


def draw_posterior(distribution, prior, seed=0, transform=np.asarray):
    return build_posterior({"x": transform(distribution.rvs(DRAW_COUNT, random_state=seed))}, {"x": prior})


def get_row(posterior, **options):
    return posterior.summary(**{"kind": "auto"} | options).loc["x"]


def raise_ten(exponents):
    return 10.0**exponents


def test_median_has_equal_tails_and_mode_has_hpd_interval():
    posterior = mb.sample(mb.Model({"x": stats.gamma(2)}, mb.likelihoods.Poisson([1], "x")), seed=0)
    expected = stats.gamma(3, scale=0.5)
    row = get_row(posterior)
    assert row[["estimate", "low", "high"]].tolist() == pytest.approx(expected.ppf([0.5, 0.16, 0.84]))
    assert (row["estimator"], row["region"]) == ("median", "68% equal-tailed interval")
    assert row["text"] == "1.34 +0.98 -0.65"
    assert "Median and 68\\% equal-tailed interval" in posterior.latex(kind="auto")

    row = get_row(posterior, prob=0.95, kind="hpd")
    assert row[["estimate", "low", "high"]].tolist() == pytest.approx([1, 0.151750, 3.200611], abs=1e-5)
    assert (row["estimator"], row["region"]) == ("mode", "95% HPD region")
    assert "estimate (mode)" in posterior.table(kind="hpd")
    assert "Mode and 68\\% HPD region" in posterior.latex(kind="hpd")


def test_mode_from_draws_is_unbiased():
    modes = [
        get_row(draw_posterior(stats.gamma(3, scale=0.5), (0, 50), seed), kind="hpd")["estimate"] for seed in range(20)
    ]
    assert np.mean(modes) == pytest.approx(1, abs=4 * np.std(modes) / np.sqrt(len(modes)))


def test_row_that_differs_from_the_heading_is_marked():
    rng = np.random.default_rng(0)
    single, twin, limit = rng.normal(size=(3, DRAW_COUNT))
    draws = {"single": single, "twin": twin + rng.choice([-5, 5], DRAW_COUNT), "limit": np.abs(limit)}
    posterior = build_posterior(draws, {"limit": (0, 9)})
    regions = posterior.summary(kind="auto")["region"].tolist()
    assert regions == ["68% equal-tailed interval", "68% HPD region", "68% upper limit"]
    for text in (posterior.table(kind="auto"), posterior.latex(kind="auto")):
        assert (text.count("(mode, HPD)"), text.count("(upper limit)")) == (1, 1)
    assert "estimate (mode)" in posterior.table(kind="auto", names=["twin"])


def test_interval_does_not_span_the_gap_to_a_low_second_mode():
    rng = np.random.default_rng(0)
    draws = np.where(rng.random(DRAW_COUNT) < 0.78, rng.normal(0, 1, DRAW_COUNT), rng.normal(60, 8, DRAW_COUNT))
    assert get_row(build_posterior({"x": draws}))["high"] < 3


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("distribution", "prior", "transform"),
    [
        (stats.norm(-8, 0.6), LOG_UNIFORM, raise_ten),
        (stats.truncnorm(-3.5, 3.5, -8.5, 1.5), LOG_UNIFORM, raise_ten),
        (stats.norm(-8, 1), (1e-14, 1e-3), raise_ten),
        (stats.expon(scale=1e-8), LOG_UNIFORM, np.asarray),  # one count excludes a rate of 0
        (stats.lognorm(1.5), (0, np.inf), np.asarray),
        (stats.lognorm(3), stats.lognorm(5), np.asarray),
        (stats.lognorm(2), (-np.inf, 0), np.negative),
        (stats.invgamma(0.5), stats.halfcauchy(), np.asarray),
    ],
)
def test_posterior_that_excludes_the_bound_is_not_a_limit(distribution, prior, transform, seed):
    posterior = draw_posterior(distribution, prior, seed, transform)
    assert get_row(posterior)["region"] == "68% equal-tailed interval"
    assert get_row(posterior, prob=0.95)["region"] == "95% equal-tailed interval"
    assert not posterior.diagnostics.notes


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("distribution", "prior", "transform", "side"),
    [
        (stats.uniform(-14, 6), LOG_UNIFORM, raise_ten, "upper"),
        (stats.uniform(-14, 6), (1e-14, 1e-3), raise_ten, "upper"),
        (stats.uniform(-8, 5), LOG_UNIFORM, raise_ten, "lower"),
        (stats.expon(1e-3), (1e-3, 50), np.asarray, "upper"),
        (stats.halfcauchy(), (0, np.inf), np.asarray, "upper"),
        (stats.gamma(0.5), (0, np.inf), np.asarray, "upper"),
        (stats.halfnorm(), (-9, 0), np.negative, "lower"),
    ],
)
def test_posterior_that_reaches_the_bound_is_a_limit(distribution, prior, transform, side, seed):
    posterior = draw_posterior(distribution, prior, seed, transform)
    row = get_row(posterior, prob=0.9)
    assert row["region"] == f"90% {side} limit"
    sign, printed = row["text"].split()
    assert sign == {"upper": "<", "lower": ">"}[side]
    mass_below = np.mean(posterior["x"] < float(printed))
    assert mass_below == pytest.approx(0.9 if side == "upper" else 0.1, abs=0.003)
    [note] = posterior.diagnostics.notes
    assert f"its {'lower' if side == 'upper' else 'upper'} bound" in note


def test_unconstrained_log_uniform_parameter_is_not_a_limit():
    posterior = draw_posterior(LOG_UNIFORM, LOG_UNIFORM)
    assert get_row(posterior)["region"] == "68% equal-tailed interval"
    assert "reaches both of its bounds" in posterior.diagnostics.notes[0]


def test_hpd_region_of_a_lognormal_does_not_extend_to_a_distant_bound():
    [(low, _)] = draw_posterior(stats.norm(-8, 0.6), LOG_UNIFORM, transform=raise_ten).marginal("x").hpd().intervals
    assert 1e-11 < low < 1e-9  # exactly 1.1e-10


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_marginals_do_not_depend_on_the_unit(scale):
    draws = np.random.default_rng(0).gamma(3, size=DRAW_COUNT)
    for scaled, expected in [
        (mb.Marginal.from_draws(scale * draws), mb.Marginal.from_draws(draws)),
        (mb.Marginal.from_distribution(stats.gamma(3, scale=scale)), mb.Marginal.from_distribution(stats.gamma(3))),
    ]:
        assert scaled.pdf(2 * scale) * scale == pytest.approx(expected.pdf(2), rel=1e-4)
        assert scaled.std() / scale == pytest.approx(expected.std(), rel=1e-4)
        assert np.divide(scaled.hpd().intervals, scale) == pytest.approx(np.array(expected.hpd().intervals), rel=1e-4)
    assert mb.Marginal.from_distribution(stats.t(1.5, scale=scale)).std() == np.inf


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_comparison_does_not_depend_on_the_unit(scale):
    posterior = draw_posterior(stats.norm(5 * scale, scale), (0, 10 * scale))
    comparison = mb.compare(posterior, {"x": stats.Normal(mu=5 * scale, sigma=scale)})
    assert comparison.agrees
    assert comparison.table.loc[("x", "sd"), ["a", "b"]].to_numpy(float) / scale == pytest.approx([1, 1], rel=0.05)
    assert ("x", "sd") in mb.compare(posterior, {"x": stats.norm(5 * scale, 1.2 * scale)}).failures


def test_marginal_accepts_new_style_distributions():
    normal = mb.Marginal.from_distribution(stats.Normal(mu=1, sigma=2))
    assert normal.hpd(0.9).intervals[0] == pytest.approx(stats.norm(1, 2).interval(0.9), abs=1e-4)
    assert normal.std() == pytest.approx(2)
    binomial = mb.Marginal.from_distribution(stats.Binomial(n=10, p=0.3))
    assert binomial.discrete
    assert binomial.pdf(3) == pytest.approx(stats.binom.pmf(3, 10, 0.3))
    mixture = mb.Marginal.from_distribution(stats.Mixture([stats.Normal(mu=-5), stats.Normal(mu=5)]))
    assert np.ravel(mixture.hpd(0.9).intervals) == pytest.approx([-6.645, -3.355, 3.355, 6.645], abs=1e-3)
