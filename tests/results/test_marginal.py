"""Estimates, losses and closed-form regions. The fixed values come from independent numerical integration."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import mcbayes as mb
from mcbayes import Marginal, losses
from mcbayes.model.variable import Variable
from tests.stats.targets import TARGETS, draw_independent

GAMMA = stats.gamma(3, scale=0.5)
ESTIMATES = [
    (losses.Quadratic(), 1.5, 0.75),
    (losses.Absolute(), 1.337030, 0.659408),
    (losses.ZeroOne(0.5), 1.081977, 0.500269),
    (losses.Linear(over=1, under=3), 1.960201, 1.195041),
]


class SignalOverBackground:
    """A flat signal of 0 or more, after 2 counts over a known background of 3."""

    total = stats.gamma(3)
    normalizer = total.sf(3)

    def pdf(self, x):
        return self.total.pdf(np.add(x, 3)) / self.normalizer * np.greater_equal(x, 0)

    def cdf(self, x):
        return 1 - self.total.sf(np.maximum(x, 0) + 3) / self.normalizer

    def ppf(self, q):
        return self.total.isf((1 - np.asarray(q)) * self.normalizer) - 3

    def support(self):
        return 0, np.inf

    mean = std = None


@pytest.fixture(scope="module")
def sampled():
    return Marginal.from_draws(GAMMA.rvs(200_000, random_state=0), bounds=(0, np.inf))


@pytest.mark.parametrize(("loss", "expected_estimate", "risk"), ESTIMATES)
def test_exact_estimates(loss, expected_estimate, risk):
    marginal = Marginal.from_distribution(GAMMA)
    assert marginal.estimate(loss) == pytest.approx(expected_estimate, abs=1e-6)
    assert marginal.expected_loss(expected_estimate, loss) == pytest.approx(risk, abs=1e-6)


@pytest.mark.parametrize(("loss", "expected_estimate", "risk"), ESTIMATES)
def test_sampled_estimates(sampled, loss, expected_estimate, risk):
    assert sampled.estimate(loss) == pytest.approx(expected_estimate, abs=0.02)
    assert sampled.expected_loss(expected_estimate, loss) == pytest.approx(risk, abs=0.015)


@pytest.mark.parametrize(("loss", "expected_estimate", "risk"), ESTIMATES)
def test_a_plain_function_gives_the_same_estimates(loss, expected_estimate, risk):
    marginal = Marginal.from_distribution(GAMMA)
    assert marginal.estimate(lambda theta, a: loss(theta, a)) == pytest.approx(
        expected_estimate, abs=0.03 if expected_estimate < 1.1 else 2e-3
    )
    assert marginal.expected_loss(expected_estimate, lambda theta, a: loss(theta, a)) == pytest.approx(risk, abs=1e-3)


def test_losses_written_for_one_value_and_minima_beyond_the_draws():
    draws = GAMMA.rvs(500, random_state=0)
    marginal = Marginal.from_draws(draws)
    linex = marginal.estimate(lambda theta, a: math.exp(a - theta) - (a - theta))
    assert linex == pytest.approx(-np.log(np.exp(-draws).mean()), abs=1e-6)
    for shift in (-40, -0.01, 40):
        assert marginal.estimate(lambda theta, a, s=shift: (theta + s - a) ** 2) == pytest.approx(draws.mean() + shift)


def test_a_loss_with_two_minima_gets_the_lower():
    mixture = mb.Mixture([stats.norm(-5, 1), stats.norm(5, 1)], [0.45, 0.55])
    for marginal in (
        Marginal.from_distribution(mixture),
        Marginal.from_draws(mixture.ppf(draw_independent(np.random.default_rng(0)))),
    ):
        assert marginal.estimate(lambda theta, a: -np.exp(-((theta - a) ** 2))) == pytest.approx(5, abs=0.1)
        assert marginal.estimate(losses.ZeroOne(1)) == pytest.approx(5, abs=0.15)


@pytest.mark.parametrize("epsilon", [0, 1e-9])
def test_a_narrow_modal_interval_gives_the_mode(sampled, epsilon):
    assert Marginal.from_distribution(GAMMA).estimate(losses.ZeroOne(epsilon)) == pytest.approx(1, abs=1e-6)
    assert sampled.estimate(losses.ZeroOne(epsilon)) == pytest.approx(1, abs=0.04)
    assert Marginal.from_distribution(stats.expon()).estimate(losses.ZeroOne(epsilon)) == pytest.approx(0, abs=1e-8)


def test_a_modal_interval_at_a_bound():
    for marginal in (
        Marginal.from_distribution(stats.expon()),
        Marginal.from_draws(stats.expon.rvs(size=9000, random_state=0)),
    ):
        assert marginal.estimate(losses.ZeroOne(0.5)) == pytest.approx(0.5, abs=0.01)


def test_heavy_tails_have_infinite_expected_loss():
    cauchy = Marginal.from_distribution(stats.cauchy())
    assert cauchy.expected_loss(0, losses.Quadratic()) == cauchy.expected_loss(0, losses.Absolute()) == math.inf


@pytest.mark.parametrize(
    ("distribution", "prob", "endpoints"),
    [
        (GAMMA, 0.95, [0.151750, 3.200611]),
        (stats.expon(), 0.95, [0, 2.995732]),
        (stats.beta(0.5, 0.5), 0.9, [0, 0.421783, 0.578217, 1]),
        (stats.cauchy(), 0.9, [-6.313752, 6.313752]),
        (SignalOverBackground(), 0.9, [0, 3.522752]),
        (stats.uniform(), 0.9, [0.05, 0.95]),
        (stats.gamma(0.05), 0.5, [0, stats.gamma(0.05).median()]),
        (stats.norm(), 0.9999994266968563, [-5, 5]),
        (
            mb.Mixture([stats.beta(36, 74), stats.beta(76, 34)], [0.176558, 0.823442]),
            0.95,
            [0.264698, 0.387499, 0.590619, 0.786471],
        ),
        (
            mb.Mixture([stats.norm(0, 0.01), stats.norm(100, 0.01)], [0.5, 0.5]),
            0.9,
            [-0.016449, 0.016449, 99.983551, 100.016449],
        ),
    ],
)
def test_exact_regions(distribution, prob, endpoints):
    region = Marginal.from_distribution(distribution).hpd(prob)
    assert np.ravel(region.intervals) == pytest.approx(endpoints, abs=1e-6)
    assert region.mass == pytest.approx(prob, abs=1e-7)
    assert (region.intervals[0][0] == 0) == (endpoints[0] == 0)


@pytest.mark.parametrize(("centre", "sd"), [(0, 1e-30), (1e30, 1e28), (1e9, 1e-2)])
def test_exact_regions_in_any_units(centre, sd):
    endpoints = np.ravel(Marginal.from_distribution(stats.norm(centre, sd)).hpd(0.95).intervals)
    assert (endpoints - centre) / sd == pytest.approx([-1.959964, 1.959964], abs=1e-4)


@pytest.mark.parametrize("shape", [1e7, 1e10, 1e12])
def test_rounding_noise_in_a_density_makes_no_intervals(shape):
    target = stats.gamma(shape)
    [endpoints] = Marginal.from_distribution(target).hpd(0.68).intervals
    assert target.cdf(endpoints) == pytest.approx([0.16, 0.84], abs=0.002)


def test_a_low_mass_but_real_gap_is_kept():
    assert len(Marginal.from_distribution(stats.beta(0.5, 0.5)).hpd(0.9999).intervals) == 2


def test_equal_tails():
    assert Marginal.from_distribution(GAMMA).interval(0.95) == pytest.approx((0.309336, 3.612344), abs=1e-6)


def test_exact_integers():
    poisson = stats.poisson(3.5)
    marginal = Marginal.from_distribution(poisson)
    assert marginal.hpd(0.9).intervals == [(1, 6)]
    assert marginal.hpd(0.9).mass == pytest.approx(poisson.cdf(6) - poisson.cdf(0))
    assert [marginal.estimate(loss) for loss in (losses.ZeroOne(0), losses.ZeroOne(1), losses.Absolute())] == [3, 3, 3]
    assert marginal.estimate(lambda theta, a: theta != a) == 3
    assert marginal.expected_loss(3, losses.ZeroOne(0)) == pytest.approx(1 - poisson.pmf(3))
    assert (marginal.mean(), marginal.std()) == pytest.approx((3.5, 3.5**0.5))
    assert marginal.pdf([2, 2.5]) == pytest.approx([poisson.pmf(2), 0])


@pytest.mark.parametrize("exact", [True, False])
def test_circular_estimates(exact):
    """Beta(0.3, 0.3) on a circle is symmetric about the period boundary."""
    target, variable = stats.beta(0.3, 0.3, scale=360), Variable("phase", bounds=(0, 360), periodic=True)
    draws = target.rvs(20_000, random_state=0)
    marginal = Marginal.from_distribution(target, variable) if exact else Marginal.from_variable(draws, variable)
    estimates = [
        marginal.mean(),
        *(marginal.estimate(loss) for loss in (losses.Quadratic(), losses.Absolute(), losses.ZeroOne(20))),
    ]
    assert (np.add(estimates, 180) % 360) == pytest.approx(180, abs=0.01 if exact else 3)
    assert marginal.hpd(0.6).intervals == [pytest.approx(target.ppf([0.7, 0.3]), abs=1e-4 if exact else 4)]
    assert marginal.expected_loss(350, losses.ZeroOne(20)) == pytest.approx(target.cdf(330) - target.cdf(10), abs=0.015)


@pytest.mark.parametrize("name", ["normal", "exponential", "cauchy", "lognormal 1", "uniform", "u shape"])
def test_density_from_draws(name):
    target = TARGETS[name][0]
    marginal = Marginal.from_draws(target.rvs(50_000, random_state=0), bounds=target.support())
    x = target.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    assert marginal.pdf(x) == pytest.approx(target.pdf(x), rel=0.08)
    assert marginal.cdf(x) == pytest.approx(target.cdf(x), abs=0.01)
    grid = target.ppf(np.linspace(1e-5, 1 - 1e-5, 20_000))
    assert integrate.trapezoid(marginal.pdf(grid), grid) == pytest.approx(1, abs=0.02)


def test_density_at_and_beyond_a_bound():
    marginal = Marginal.from_draws(stats.expon.rvs(size=50_000, random_state=0), bounds=(0, np.inf))
    assert marginal.pdf([-1e-9, 0]) == pytest.approx([0, 1], abs=0.1)


def test_draws_in_common_containers():
    draws = GAMMA.rvs(500, random_state=0)
    masked = np.ma.masked_invalid(np.append(draws, np.nan))
    for container in (draws.tolist(), draws[:, None], pd.Series(draws, index=np.arange(500) + 7), masked):
        assert Marginal.from_draws(container).hpd(0.9) == Marginal.from_draws(draws).hpd(0.9)
    marginal = Marginal.from_draws(copy := draws.copy())
    copy[:] = 0
    assert marginal.hpd(0.9) == Marginal.from_draws(draws).hpd(0.9)


def test_a_constant():
    marginal = Marginal.from_draws(np.full(100, 2.5))
    assert (marginal.hpd(0.9).intervals, marginal.mean(), marginal.std()) == ([(2.5, 2.5)], 2.5, 0)


SMALL_MARGINAL = Marginal.from_draws([0.5, 1.5, 2.7])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Marginal.from_draws([1.0, np.nan]), "index 1"),
        (lambda: Marginal.from_draws([]), "draws must"),
        (lambda: Marginal.from_draws(np.ones((5, 2))), "pick a column"),
        (lambda: Marginal.from_draws([0.5, 1.5], bounds=(0, 1)), r"draws\[1\]"),
        (lambda: Marginal.from_draws([0.5], bounds=(1, 0)), "low < high"),
        (lambda: Marginal.from_draws([0.5], periodic=True), "needs finite bounds"),
        (lambda: Marginal.from_distribution([1, 2]), "frozen scipy"),
        (lambda: SMALL_MARGINAL.hpd(95), "0.95 for 95%"),
        (lambda: SMALL_MARGINAL.interval("0.9"), "prob"),
        (lambda: SMALL_MARGINAL.ppf(50), "q must"),
        (lambda: SMALL_MARGINAL.estimate("median"), "mcbayes.losses"),
        (lambda: SMALL_MARGINAL.estimate(losses.Absolute), "call it"),
        (lambda: SMALL_MARGINAL.estimate(lambda theta, a: -((theta - a) ** 2)), "no minimum"),
        (lambda: SMALL_MARGINAL.estimate(lambda theta, a: np.nan * theta), "NaN"),
        (lambda: SMALL_MARGINAL.expected_loss(np.nan), "a must"),
        (lambda: losses.ZeroOne(-1), "epsilon"),
        (lambda: losses.Linear(1, 0), "under"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
