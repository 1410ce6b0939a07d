"""Statistics under two posteriors, and their differences in units of the Monte Carlo error."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from mcbayes.analysis.compared_marginals import AnalyticMarginal, ComparedMarginal, SampledMarginal, compute_z_score
from mcbayes.numerics.arrays import Array
from mcbayes.results.rounding import format_percent

QUANTILE_LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)
HPD_PROBABILITIES = (0.68, 0.95)
MIN_TAIL_PROBABILITY = 1e-9  # keeps the quantiles of unbounded distributions finite
MEAN_ERROR_FACTOR = 4  # heuristic: the squared error of the mean is chi-squared, so its tail is heavier than normal
ASYMPTOTIC_KOLMOGOROV_DISTANCE = 3  # above it the tail equals exp(-2 d^2) to double precision, and can underflow


class Difference(NamedTuple):
    """A statistic's values under posteriors a and b, the Monte Carlo error of their difference, and its z-score."""

    statistic: str
    a: float
    b: float
    error: float
    z: float


def compare_marginals(a: ComparedMarginal, b: ComparedMarginal) -> list[Difference]:
    """Return the differences in mean, standard deviation, quantiles, HPD masses and CDF."""
    quantile_rows, quantile_ess = zip(*(_compare_quantile(a, b, prob) for prob in QUANTILE_LEVELS), strict=True)
    return [*_compare_moments(a, b), *quantile_rows, *_compare_hpd_masses(a, b), _compare_cdfs(a, b, min(quantile_ess))]


def _compare_moments(a: ComparedMarginal, b: ComparedMarginal) -> Iterator[Difference]:
    mean_a, sd_a, mean_b, sd_b = a.mean(), a.std(), b.mean(), b.std()
    if not np.isfinite([sd_a, sd_b]).all():  # without a variance there is no Monte Carlo error
        yield Difference("mean", mean_a, mean_b, math.nan, math.nan)
        yield Difference("sd", sd_a, sd_b, math.nan, math.nan)
        return
    scale = sd_a + sd_b or 1.0
    deviation_a = a.estimate_expectation(lambda x: (x - mean_a) / scale)
    deviation_b = b.estimate_expectation(lambda x: (x - mean_b) / scale)
    mean_error, z = compute_z_score((mean_a - mean_b) / scale, deviation_a, deviation_b)
    yield Difference("mean", mean_a, mean_b, mean_error * scale, z)

    variance_a = a.estimate_expectation(lambda x: ((x - mean_a) / scale) ** 2)
    variance_b = b.estimate_expectation(lambda x: ((x - mean_b) / scale) ** 2)
    sd_error, _ = compute_z_score(0.0, variance_a, variance_b)
    # A variance about the sample mean is too small by that mean's squared error. For two equal, narrow modes this is
    # the only error.
    sd_error += MEAN_ERROR_FACTOR * mean_error**2
    z = (sd_a - sd_b) / scale / sd_error if sd_error else 0.0
    yield Difference("sd", sd_a, sd_b, sd_error * scale, z)


def _compare_quantile(a: ComparedMarginal, b: ComparedMarginal, prob: float) -> tuple[Difference, float]:
    """Test the mass below one common value, which is valid with ties, gaps and heavy tails. Also return its ESS."""
    quantile_a, quantile_b = float(a.ppf(prob)), float(b.ppf(prob))
    if isinstance(b, AnalyticMarginal):
        threshold = quantile_b
    elif isinstance(a, AnalyticMarginal):
        threshold = quantile_a
    else:
        threshold = quantile_a / 2 + quantile_b / 2
    mass_a, mass_b = a.estimate_mass([(-np.inf, threshold)]), b.estimate_mass([(-np.inf, threshold)])
    mass_error, z = compute_z_score(mass_b.value - mass_a.value, mass_a, mass_b)
    levels = np.clip([prob - mass_error, prob + mass_error], MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY)
    low, high = (a if isinstance(a, AnalyticMarginal) else b).ppf(levels)
    row = Difference(f"{format_percent(prob)} quantile", quantile_a, quantile_b, float(high - low) / 2, z)
    return row, 1 / (1 / mass_a.ess + 1 / mass_b.ess)


def _compare_hpd_masses(a: ComparedMarginal, b: ComparedMarginal) -> Iterator[Difference]:
    for prob in HPD_PROBABILITIES:
        for label, marginal in (("a", a), ("b", b)):
            region, holdout = marginal.fit_hpd_region(prob)
            pair = (holdout, b) if label == "a" else (a, holdout)
            mass_a, mass_b = (side.estimate_mass(region.intervals) for side in pair)
            error, z = compute_z_score(mass_a.value - mass_b.value, mass_a, mass_b)
            yield Difference(f"mass in {label}'s {format_percent(prob)} HPD", mass_a.value, mass_b.value, error, z)


def _compare_cdfs(a: ComparedMarginal, b: ComparedMarginal, ess: float) -> Difference:
    """Return the CDFs at their largest gap, with the z-score that has the p-value of that Kolmogorov distance."""
    x = np.concatenate([a.grid, b.grid])
    x = np.concatenate([x, np.nextafter(x, -np.inf)])
    cdf_a, cdf_b = a.cdf(x), b.cdf(x)
    index = np.argmax(np.abs(cdf_a - cdf_b))
    gap = cdf_a[index] - cdf_b[index]
    distance = abs(gap) * math.sqrt(ess)
    is_asymptotic = distance > ASYMPTOTIC_KOLMOGOROV_DISTANCE
    log_tail = -2 * distance**2 if is_asymptotic else math.log(special.kolmogorov(distance) / 2)
    z = math.copysign(special.ndtri_exp(log_tail), gap)
    return Difference("cdf at the largest gap", cdf_a[index], cdf_b[index], 0.5 / math.sqrt(ess), z)


def compute_pooled_scores(a: SampledMarginal, b: SampledMarginal) -> list[Array]:
    """Return both (chain, draw) arrays as standardized normal scores under the pooled ECDF, whose noise cancels."""

    def compute_scores(draws: Array) -> Array:
        mid_cdf = sum(marginal.cdf(draws) + marginal.cdf(np.nextafter(draws, -np.inf)) for marginal in (a, b)) / 4
        scores = special.ndtri(mid_cdf)
        return (scores - scores.mean()) / (scores.std() or 1.0)

    return [a.map_draws(compute_scores), b.map_draws(compute_scores)]


def compare_correlations(
    marginals: tuple[SampledMarginal, SampledMarginal], first_scores: list[Array], second_scores: list[Array]
) -> Difference:
    """Return the difference in the rank correlation of two quantities, given their `compute_pooled_scores`."""
    correlations, influences = [], []
    for marginal, u, v in zip(marginals, first_scores, second_scores, strict=True):
        correlation = float(np.mean(u * v))
        correlations.append(correlation)
        influences.append(marginal.estimate_mean(u * v - correlation * (u**2 + v**2) / 2))
    # If one quantity is a function of the other, the only error is from the extreme ranks, and is of order 1 / ESS.
    extreme_rank_error = 1 / min(influence.ess for influence in influences)
    error = math.hypot(compute_z_score(0.0, *influences)[0], extreme_rank_error)
    a, b = correlations
    return Difference("rank correlation", a, b, error, (a - b) / error)
