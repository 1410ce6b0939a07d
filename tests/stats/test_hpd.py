"""HPD regions from draws, against the true distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mcbayes import Marginal
from tests.stats.targets import (
    TARGETS,
    NormalMixture,
    compute_true_mass,
    draw_autoregressive,
    draw_independence_sampler,
    draw_independent,
    draw_metropolis,
)

SAMPLERS = [draw_independent, draw_autoregressive, draw_metropolis, draw_independence_sampler]


@pytest.fixture(scope="module", params=SAMPLERS)
def uniforms(request):
    return request.param(np.random.default_rng(0))


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("declared", [True, False])
def test_region_holds_its_mass_in_the_true_number_of_intervals(uniforms, name, declared):
    target, interval_count = TARGETS[name]
    region = Marginal.from_draws(target.ppf(uniforms), bounds=target.support() if declared else None).hpd(0.9)
    assert len(region.intervals) == interval_count
    assert compute_true_mass(region, target) == pytest.approx(0.9, abs=0.02)
    assert region.mass == pytest.approx(0.9, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [*SAMPLERS, lambda rng: draw_autoregressive(rng, tau=160)])
def test_regions_over_many_runs(sampler):
    """The mass may miss only by the draws' own noise, which the true region's share of them measures."""
    rng = np.random.default_rng(1)
    for _ in range(30):
        draws = sampler(rng)
        noise = 2 * stats.kstest(draws, "uniform").statistic
        for name, (target, interval_count) in TARGETS.items():
            region = Marginal.from_draws(target.ppf(draws), bounds=target.support()).hpd(0.9)
            assert len(region.intervals) == interval_count, name
            assert compute_true_mass(region, target) == pytest.approx(0.9, abs=max(0.02, noise)), name


@pytest.mark.parametrize(
    ("target", "prob", "endpoints"),
    [
        (stats.gamma(3, scale=0.5), 0.95, [0.151750, 3.200611]),
        (stats.cauchy(), 0.9, [-6.313752, 6.313752]),
        (stats.norm(), 0.997, [-2.967738, 2.967738]),
        (NormalMixture([-3, 3], 1), 0.9, [-4.644854, -1.355146, 1.355146, 4.644854]),
    ],
)
def test_endpoints_are_those_of_the_smallest_region(target, prob, endpoints):
    size = 200_000
    region = Marginal.from_draws(target.ppf(draw_independent(np.random.default_rng(0), size))).hpd(prob)
    error = np.sqrt(target.cdf(endpoints) * (1 - target.cdf(endpoints)) / size)
    assert np.all(np.abs(target.cdf(np.ravel(region.intervals)) - target.cdf(endpoints)) < 4 * error.max())


@pytest.mark.parametrize("prob", [0.3, 0.68, 0.95, 0.999])
@pytest.mark.parametrize("target", [stats.expon(), stats.halfnorm()])
def test_draws_concentrated_at_a_bound_reach_it_and_never_cross_it(target, prob):
    draws = target.rvs(10_000, random_state=0)
    assert [low for low, _ in Marginal.from_draws(draws, bounds=(0, None)).hpd(prob).intervals] == [0]
    assert [high for _, high in Marginal.from_draws(2 - draws, bounds=(None, 2)).hpd(prob).intervals] == [2]


def test_a_bound_where_the_density_vanishes_is_not_reached():
    [(low, _)] = Marginal.from_draws(stats.gamma(3).rvs(10_000, random_state=0), bounds=(0, np.inf)).hpd(0.9).intervals
    assert low == pytest.approx(0.44, abs=0.06)


def test_a_flat_posterior_gets_its_central_interval():
    marginal = Marginal.from_draws(draw_independent(np.random.default_rng(0)), bounds=(0, 1))
    assert marginal.hpd(0.68).intervals[0] == pytest.approx(marginal.interval(0.68), abs=2e-3)


@pytest.mark.parametrize("arrange", [np.concatenate, lambda parts: np.sort(np.concatenate(parts))])
@pytest.mark.parametrize("centers", [(-3, 3), (-5, 5), (0, 10, 20, 1e6)])
def test_modes_concatenated_or_sorted_are_not_mistaken_for_autocorrelation(arrange, centers):
    rng = np.random.default_rng(0)
    region = Marginal.from_draws(arrange([rng.normal(center, 1, 5000) for center in centers])).hpd(0.9)
    assert np.mean(region.intervals, axis=1) == pytest.approx(centers, abs=0.1)
    assert np.diff(region.intervals)[:, 0] == pytest.approx(2 * 1.645, abs=0.2)


@pytest.mark.parametrize(("prob", "interval_count"), [(0.4, 1), (0.95, 2), (0.9999, 2)])
def test_a_minor_mode_joins_the_region_at_its_own_level(prob, interval_count):
    draws = NormalMixture([0, 20], 1, [0.9, 0.1]).ppf(draw_independent(np.random.default_rng(0), 5000))
    region = Marginal.from_draws(draws).hpd(prob)
    assert len(region.intervals) == interval_count
    assert 10 not in region


def test_a_antimode_above_the_level_does_not_split_the_region():
    marginal = Marginal.from_draws(
        NormalMixture([-1.5, 1.5], 1).ppf(draw_independent(np.random.default_rng(0), 50_000))
    )
    assert [len(marginal.hpd(prob).intervals) for prob in (0.5, 0.95)] == [2, 1]


def test_chains_stuck_in_separate_modes_show_each():
    draws = 100 * np.arange(8)[:, None].repeat(4, axis=1).T.reshape(32, 1) + np.random.default_rng(0).normal(
        size=(32, 500)
    )
    assert len(Marginal.from_draws(draws.ravel()).hpd(0.9).intervals) == 8


def test_many_aliases():
    rng = np.random.default_rng(0)
    assert (
        len(Marginal.from_draws(rng.integers(30, size=20_000) + 0.01 * rng.normal(size=20_000)).hpd(0.9).intervals)
        == 30
    )


@pytest.mark.parametrize("dtype", [int, float])
def test_integer_draws_give_the_smallest_set_with_its_true_mass(dtype):
    region = Marginal.from_draws(np.repeat([0, 1, 2, 3, 7], [5, 40, 8, 17, 30]).astype(dtype)).hpd(0.8)
    assert region.intervals == [(1, 1), (3, 3), (7, 7)]
    assert region.mass == pytest.approx(0.87)
    poisson = Marginal.from_draws(stats.poisson(3).rvs(100_000, random_state=0).astype(dtype)).hpd(0.9)
    assert poisson.intervals == [(1, 6)] or poisson.intervals == [(0, 5)]  # P(0) and P(6) differ by only 0.0006
    assert 3 in poisson
    assert 2.5 not in poisson


def test_an_integer_keeps_its_real_gaps_and_gains_no_others():
    rng = np.random.default_rng(0)
    assert len(Marginal.from_draws(rng.integers(30, size=4000)).hpd(0.68).intervals) == 1
    odd_years_rare = rng.choice(20, 4000, p=np.tile([0.08, 0.02], 10))
    assert all(low == high and low % 2 == 0 for low, high in Marginal.from_draws(odd_years_rare).hpd(0.68).intervals)


def test_a_wide_integer_is_not_split_by_noise():
    target = stats.poisson(5000)
    region = Marginal.from_draws(target.rvs(4000, random_state=0)).hpd(0.9)
    [(low, high)] = region.intervals
    assert low % 1 == high % 1 == 0
    assert region.mass >= 0.9
    assert target.cdf(high) - target.cdf(low - 1) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("bounds", [(0, 2 * np.pi), (-np.pi, np.pi), (0, 360)])
def test_a_mode_on_the_period_boundary_gives_a_short_wrapping_region(bounds):
    low, period = bounds[0], bounds[1] - bounds[0]
    sd = period / 50
    draws = low + np.random.default_rng(0).normal(0, sd, 20_000) % period
    marginal = Marginal.from_draws(draws, bounds=bounds, periodic=True)
    region = marginal.hpd(0.95)
    for endpoints in (region.intervals[0], marginal.interval(0.95)):
        assert endpoints == pytest.approx((low + period - 1.96 * sd, low + 1.96 * sd), abs=0.08 * sd)
    assert region.contains([low, low + period / 2, low + 3 * period]).tolist() == [True, False, True]
    assert marginal.std() == pytest.approx(sd, rel=0.02)


@pytest.mark.parametrize(("peaks", "kappa"), [(1, 0.5), (2, 10), (3, 40)])
def test_broad_and_repeated_modes_on_a_circle(peaks, kappa):
    rng = np.random.default_rng(0)
    draws = rng.vonmises(0, kappa, 20_000) + rng.integers(peaks, size=20_000) * 2 * np.pi / peaks
    region = Marginal.from_draws(draws, bounds=(0, 2 * np.pi), periodic=True).hpd(0.9)
    assert len(region.intervals) == peaks
    assert region.intervals == sorted(region.intervals)
    assert region.contains(draws).mean() == pytest.approx(0.9, abs=0.005)
    assert 0 in region


@given(st.sampled_from(list(TARGETS)), st.integers(-200, 200), st.sampled_from([1, -1]), st.floats(-1e3, 1e3))
def test_regions_follow_a_change_of_units(name, power, sign, offset):
    draws = TARGETS[name][0].ppf(draw_independent(np.random.default_rng(0), 3000))
    scale = sign * 10.0**power
    plain, scaled = Marginal.from_draws(draws), Marginal.from_draws((draws + offset) * scale)
    assert len(plain.hpd(0.9).intervals) == len(scaled.hpd(0.9).intervals)
    assert np.mean(plain.hpd(0.9).contains(draws) == scaled.hpd(0.9).contains((draws + offset) * scale)) > 0.98
    assert scaled.std() / abs(scale) == pytest.approx(plain.std())


@pytest.mark.parametrize("seed", range(4))
def test_the_gap_in_a_flat_antimode_is_independent_of_the_sign(seed):
    draws = stats.beta(0.5, 0.5).ppf(draw_independent(np.random.default_rng(seed), 3000))
    endpoints, mirrored = (np.ravel(Marginal.from_draws(values).hpd(0.9).intervals) for values in (draws, -draws))
    assert endpoints == pytest.approx(-mirrored[::-1], abs=0.005)


def test_a_narrow_mode_far_from_zero():
    [(low, high)] = Marginal.from_draws(np.random.default_rng(0).normal(1e9, 1e-4, 10_000)).hpd(0.9).intervals
    assert (low - 1e9, high - 1e9) == pytest.approx((-1.645e-4, 1.645e-4), rel=0.05)


@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6, width=32), st.integers(1, 40)), min_size=1, max_size=60),
    st.floats(0.05, 0.99),
)
def test_any_draws_give_an_ordered_region_that_holds_its_probability(runs, prob):
    draws = np.repeat(*zip(*runs, strict=True)) + 0.1
    marginal = Marginal.from_draws(draws)
    region = marginal.hpd(prob)
    assert np.all(np.diff(np.ravel(region.intervals)) >= 0)
    assert region.mass == pytest.approx(region.contains(draws).mean())
    assert region.mass >= prob - 1e-9
    assert np.all(marginal.pdf(draws) > 0)
