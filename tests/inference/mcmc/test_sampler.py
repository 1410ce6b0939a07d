"""The ensemble method on difficult and invalid inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import mcbayes as mb
from tests.inference.mcmc.assertions import assert_evidence, assert_marginal, assert_probability, sample_posterior

INF = np.inf


def compute_skewed(a, b, c):
    """Gamma(4) in a; given that, b is normal about it; c is a unit normal."""
    return 3 * np.log(a) - a - 0.5 * ((b - a) / 0.3) ** 2 - 0.5 * c * c


SKEWED_BOUNDS = {"a": (0, 50), "b": (-20, 60), "c": (-10, 10)}
SKEWED_LOG_EVIDENCE = np.log(6 * 0.3 * 2 * np.pi / (50 * 80 * 20))


@settings(max_examples=3)
@given(st.lists(st.integers(-30, 30), min_size=3, max_size=3), st.permutations("abc"))
def test_posterior_and_call_count_are_invariant_to_units_and_order(exponents, order):
    units = dict(zip("abc", 10.0 ** np.array(exponents), strict=True))
    parameters = {name: tuple(units[name] * np.array(SKEWED_BOUNDS[name])) for name in order}
    posterior = sample_posterior(
        parameters, lambda a, b, c: compute_skewed(a / units["a"], b / units["b"], c / units["c"]), ess=1000
    )
    assert_marginal(posterior, "a", stats.gamma(4, scale=units["a"]))
    assert_marginal(posterior, "c", stats.norm(0, units["c"]))
    assert_evidence(posterior, SKEWED_LOG_EVIDENCE)
    assert posterior.diagnostics.calls < 8000


def test_result_reports_call_count_log_likelihood_and_map_estimate():
    evaluated_points = []
    posterior = sample_posterior(
        SKEWED_BOUNDS, lambda a, b, c: evaluated_points.append((a, b, c)) or compute_skewed(a, b, c)
    )
    assert posterior.diagnostics.calls == len(evaluated_points) < 15_000
    assert posterior.diagnostics.ess >= 4000
    assert np.all((np.array(evaluated_points) > [0, -20, -10]) & (np.array(evaluated_points) < [50, 60, 10]))
    np.testing.assert_allclose(posterior.log_likelihood, compute_skewed(*posterior.points.T))
    assert list(posterior.mode().values()) == pytest.approx([3, 3, 0], abs=0.01)


def test_seed_determines_draws_without_using_the_global_generator():
    np.random.seed(1)  # noqa: NPY002
    first = sample_posterior(SKEWED_BOUNDS, compute_skewed, ess=200, seed=7)
    assert np.random.random() == np.random.RandomState(1).random()  # noqa: NPY002
    np.testing.assert_array_equal(first.points, sample_posterior(SKEWED_BOUNDS, compute_skewed, ess=200, seed=7).points)
    assert (
        sample_posterior(SKEWED_BOUNDS, compute_skewed, ess=200, seed=None)["a"][0]
        != sample_posterior(SKEWED_BOUNDS, compute_skewed, ess=200, seed=None)["a"][0]
    )


def test_low_ess_needs_few_calls():
    posterior = sample_posterior(SKEWED_BOUNDS, compute_skewed, ess=400)
    assert posterior.diagnostics.calls < 4000
    assert_marginal(posterior, "a", stats.gamma(4))


def test_vectorized_likelihood_receives_large_batches():
    batch_sizes = []
    sample_posterior(
        SKEWED_BOUNDS, lambda a, b, c: batch_sizes.append(len(a)) or compute_skewed(a, b, c), {"vectorized": True}
    )
    assert sum(size for size in batch_sizes if size >= 64) > sum(batch_sizes) / 2  # a row for every walker, at least


def test_negligible_mode_receives_no_draws():
    def log_likelihood(x, y):
        return np.logaddexp(-0.5 * ((x - 3) ** 2 + y * y) / 0.05**2, -50 - 0.5 * ((x + 5) ** 2 + y * y))

    posterior = sample_posterior({"x": (-10, 10), "y": (-10, 10)}, log_likelihood)
    assert posterior["x"].min() > 2.5
    assert len(posterior.diagnostics.modes) == 1


def test_bimodal_posterior_has_correct_mode_weights():
    def log_likelihood(x, y):
        return np.logaddexp(np.log(0.9) - (x - 10) ** 2 / 2, np.log(0.1) - (x + 10) ** 2 / 2) - y * y / 2

    posterior = sample_posterior({"x": (-30, 30), "y": (-30, 30)}, log_likelihood)
    assert_probability(posterior, posterior["x"] < 0, 0.1)
    assert_evidence(posterior, np.log(2 * np.pi / 3600))
    heavy, light = posterior.diagnostics.modes
    assert (heavy.location["x"], light.location["x"]) == pytest.approx((10, -10), abs=0.25)
    assert light.weight == pytest.approx(np.mean(posterior["x"] < 0))
    assert min(heavy.hits, light.hits) >= 2
    longer = sample_posterior({"x": (-30, 30), "y": (-30, 30)}, log_likelihood, search=5, ess=200)
    assert longer.diagnostics.starts > 2 * posterior.diagnostics.starts


def test_nan_far_from_the_posterior_is_counted_without_output(capsys):
    posterior = sample_posterior({"x": (-1000, 1000)}, lambda x: -0.5 * (x - 30) ** 2 + 0 * np.sqrt(x) * np.exp(x))
    assert_marginal(posterior, "x", stats.norm(30))
    assert posterior.diagnostics.undefined > 0
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("edge", [pytest.param(0.0, marks=pytest.mark.slow), 2.0])
def test_nan_where_the_posterior_has_mass_is_an_error(edge):
    with pytest.raises(ValueError, match=r"log_likelihood returned NaN at x=.*, y=.*return -inf"):
        sample_posterior({"x": (-10, 10), "y": (-10, 10)}, lambda x, y: -(x * x + y * y) / 2 + 0 * np.sqrt(edge - x))


@pytest.mark.slow
def test_minus_infinity_truncates_the_posterior():
    posterior = sample_posterior({"x": (-10, 10), "y": (-10, 10)}, lambda x, y: -(x * x + y * y) / 2 if x > 1 else -INF)
    assert_marginal(posterior, "x", stats.truncnorm(1, 10))
    assert_evidence(posterior, np.log(2 * np.pi * stats.norm.sf(1) / 400))


@pytest.mark.parametrize(
    ("value", "message_pattern"), [(-INF, "is -inf everywhere"), (np.nan, "NaN or -inf everywhere")]
)
def test_likelihood_without_support_raises(value, message_pattern):
    with pytest.raises(ValueError, match=message_pattern):
        sample_posterior({"x": (0, 1)}, lambda x: value)


def test_random_likelihood_raises_early():
    rng, calls = np.random.default_rng(0), []
    with pytest.raises(ValueError, match="random"):
        sample_posterior({"x": (0, 1)}, lambda x: calls.append(x) or rng.normal())
    assert len(calls) < 300


@pytest.mark.parametrize(
    ("log_likelihood", "name"),
    [
        (lambda a, b: -a * a / 2, "b"),
        (lambda a, b: -((a + b) ** 2) / 2, "b"),
        (lambda a, b: -a * a / 2 - np.logaddexp(0, -b), "b"),
        (lambda a, b: -a * a / 2 - np.log(np.hypot(1, b)), "b"),
        pytest.param(lambda a, b: -((a * b - 1) ** 2) / 2, "('a'|'b'|a, b)", marks=pytest.mark.slow),
        (lambda a, b: -a * a / 2 + b, "b"),
    ],
    ids=["unused", "degenerate", "plateau", "one_over_b", "hyperbola", "rising"],
)
def test_improper_posterior_error_names_the_parameter(log_likelihood, name):
    with pytest.raises((ValueError, mb.ConvergenceWarning), match=rf"improper.*\W{name}\W"):
        sample_posterior({"a": (-INF, INF), "b": (-INF, INF)}, log_likelihood)


def test_chi_squared_as_log_likelihood_raises():
    with pytest.raises(ValueError, match="chi-squared"):
        sample_posterior(
            {"a": stats.norm(0, 5), "b": stats.norm(0, 5)}, lambda a, b: 100 * ((a - 1) ** 2 + (a + b) ** 2)
        )


@pytest.mark.slow
def test_improper_funnel_error_names_the_scale():
    likelihood = mb.likelihoods.Normal([1.0], lambda m: m, "s")
    with pytest.raises((ValueError, mb.ConvergenceWarning), match=r"improper.*\bs\b"):
        sample_posterior({"m": (-INF, INF), "s": (0, INF)}, likelihood, {"log_prior": mb.jeffreys(likelihood)})


def test_long_tails_under_an_improper_prior_are_proper_but_give_no_evidence():
    posterior = sample_posterior({"a": (-INF, INF), "b": (0, INF)}, lambda a, b: -np.log1p((a - 1e4) ** 2) - b / 1e-6)
    assert_marginal(posterior, "a", stats.cauchy(1e4))
    assert_marginal(posterior, "b", stats.expon(0, 1e-6))
    with pytest.raises(ValueError, match="improper"):
        _ = posterior.evidence


def test_periodic_parameter_with_mode_at_its_bound():
    parameters = {"phase": mb.Parameter((0, 360), periodic=True), "x": (-9, 9)}
    posterior = sample_posterior(
        parameters, lambda phase, x: 20 * np.cos(np.radians(phase)) - (x - np.sin(np.radians(phase))) ** 2
    )
    assert_probability(posterior, posterior["phase"] < 180, 0.5)
    assert_probability(
        posterior, (posterior["phase"] > 20) & (posterior["phase"] < 180), stats.vonmises(20).sf(np.radians(20))
    )
    assert_evidence(posterior, np.log(special.i0(20) * np.sqrt(np.pi) / 18))
    [(low, high)] = posterior.marginal("phase").hpd(0.9).intervals
    assert high < 30 < 330 < low


def test_integer_posterior_matches_enumeration():
    masses = np.array([5, 1, 0.5, 2, 8])
    parameters = {"k": stats.randint(3, 8), "x": (-20, 20)}
    posterior = sample_posterior(parameters, lambda k, x: np.log(masses[k - 3]) - (x - k) ** 2 / 2)
    for value, probability in enumerate(masses / masses.sum(), 3):
        assert_probability(posterior, posterior["k"] == value, probability)
    assert_evidence(posterior, np.log(masses.mean() * np.sqrt(2 * np.pi) / 40))


def test_integer_with_one_possible_value():
    posterior = sample_posterior({"k": stats.poisson(30), "x": (-9, 9)}, lambda k, x: -200 * (k - 25) ** 2 - x * x / 2)
    assert set(posterior["k"]) == {25}
    assert_evidence(posterior, stats.poisson(30).logpmf(25) + np.log(np.sqrt(2 * np.pi) / 18))


@pytest.mark.slow
def test_constant_likelihood_returns_the_prior():
    priors = {
        "u": stats.uniform(2, 3),
        "b": stats.beta(0.5, 0.5),
        "l": stats.loguniform(1e-30, 1e30),
        "c": stats.cauchy(),
    }
    posterior = sample_posterior(priors, lambda theta: 0.0)
    for name, prior in priors.items():
        assert_marginal(posterior, name, prior)
    assert_evidence(posterior, 0)


def test_posterior_far_in_the_tail_of_the_prior():
    posterior = sample_posterior({"x": stats.norm(0, 1)}, lambda x: -0.5 * (x - 2000) ** 2)
    assert_marginal(posterior, "x", stats.norm(1000, np.sqrt(0.5)))
    assert_evidence(posterior, stats.norm(0, np.sqrt(2)).logpdf(2000) + np.log(2 * np.pi) / 2)


def test_mode_a_billionth_as_wide_as_its_prior():
    posterior = sample_posterior(
        {"x": (0, 1e4), "y": (-1, 1)}, lambda x, y: -0.5 * ((x - 2450.123) / 1e-5) ** 2 - 50 * y * y
    )
    assert_marginal(posterior, "x", stats.norm(2450.123, 1e-5))


@pytest.mark.filterwarnings("ignore:.*only once:mcbayes.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_narrow_mode_that_the_search_misses_is_covered(seed):
    """Depending on the seed, the mode is first seen by tail profiling, readaptation or the final coverage check."""

    def log_likelihood(x, y):
        return np.logaddexp(-(x * x + y * y) / 2, -((x - 1) ** 2 + y * y) / 2e-4 + np.log(1e4))

    posterior = sample_posterior({"x": (-10, 10), "y": (-10, 10)}, log_likelihood, seed=seed)
    assert_evidence(posterior, np.log(4 * np.pi / 400))


def test_start_locates_a_mode_that_the_search_cannot():
    def log_likelihood(x, y):
        return np.logaddexp(0, 60 - 0.5 * ((x - 0.3) ** 2 + (y - 0.6) ** 2) / 1e-12) - (x - 0.5) ** 2

    posterior = sample_posterior({"x": (0, 1), "y": (0, 1)}, log_likelihood, start={"x": 0.300001, "y": 0.6})
    assert_marginal(posterior, "y", stats.norm(0.6, 1e-6))


@pytest.mark.parametrize("max_calls", [10, 300, 1200, 2500, pytest.param(4000, marks=pytest.mark.slow)])
def test_small_budget_warns_with_the_required_call_count(max_calls):
    with pytest.warns(mb.ConvergenceWarning, match=r"[\d,]+ more calls"):
        posterior = sample_posterior(SKEWED_BOUNDS, compute_skewed, max_calls=max_calls)
    assert not posterior.diagnostics.converged
    assert posterior.diagnostics.calls <= max_calls
    assert "not converged" in str(posterior).lower()


@pytest.mark.slow
def test_evidence_error_is_calibrated():
    evidences = [sample_posterior(SKEWED_BOUNDS, compute_skewed, ess=1000, seed=seed).evidence for seed in range(200)]
    errors = np.array([(evidence.log - SKEWED_LOG_EVIDENCE) / evidence.error for evidence in evidences])
    assert abs(errors.mean()) < 4 / np.sqrt(200)
    assert errors.std() == pytest.approx(1, abs=4 / np.sqrt(400))
