"""A posterior as the next prior, in memory and through a file."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import mcbayes as mb
from mcbayes.likelihoods import Binomial, Exponential, Multinomial, Normal, Poisson
from tests.inference.conjugate.oracles import assert_consistent, fit_exact

T = np.arange(8.0)
Y = np.array([1.2, 1.4, 2.7, 2.4, 3.9, 5.6, 5.3, 7.1])
COUNTS = np.array([0, 0, 3, 1, 4, 2, 0, 5])
DESIGN = np.column_stack([np.ones(T.size), T])
POSITIVE, REAL = (0, np.inf), (-np.inf, np.inf)

CASES = {
    "beta": ({"t": stats.beta(2, 3)}, "t", lambda i: Binomial(COUNTS[i], 6, "t")),
    "truncated gamma": ({"t": (0, 1)}, "t", lambda i: Poisson(COUNTS[i], "t")),
    "log-uniform": ({"t": stats.loguniform(1e-3, 2)}, ("t",), lambda i: Poisson(COUNTS[i], "t")),
    "mixture": (
        {"t": mb.Mixture([stats.gamma(2), stats.uniform(1, 2)], [1, 4])},
        "t",
        lambda i: Exponential(Y[i], "t"),
    ),
    "sd": ({"t": (0, 9)}, "t", lambda i: Normal(Y[i], 3, "t")),
    "mean and variance": (
        {("m", "v"): stats.normal_inverse_gamma(2, 1, 3, 2)},
        ("m", "v"),
        lambda i: Normal(Y[i], "m", variance="v"),
    ),
    "line and rate": (
        {"a": stats.norm(0, 3), "r": (0, 3), "b": stats.norm(1, 1)},
        ("a", "r", "b"),
        lambda i: Normal(Y[i], mb.LinearMean(DESIGN[i], ["a", "b"]), 0.5) + Poisson(COUNTS[i], "r"),
    ),
    "vector": (
        {"c": stats.multivariate_normal([0, 1], 4)},
        "c",
        lambda i: Normal(Y[i], mb.LinearMean(DESIGN[i], "c"), 0.5),
    ),
}


def compute_quantiles(posterior):
    return np.ravel([posterior.marginal(name).ppf([0.05, 0.5, 0.9]) for name in posterior.names])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("split", [0, 5, *(pytest.param(split, marks=pytest.mark.slow) for split in (2, 8))])
@pytest.mark.filterwarnings("ignore:.*has empty data")
def test_two_batches_give_the_posterior_of_one_and_the_evidences_multiply(case, split):
    priors, key, likelihood = CASES[case]
    first = fit_exact(priors, likelihood(slice(split)), ess=10)
    second = fit_exact({key: first.as_prior()}, likelihood(slice(split, None)), ess=10)
    combined = fit_exact(priors, likelihood(slice(None)), ess=10)
    assert compute_quantiles(second) == approx(compute_quantiles(combined), rel=1e-9)
    assert first.evidence.log + second.evidence.log == approx(combined.evidence.log, abs=1e-9)
    assert [v.bounds for v in second.variables] == [v.bounds for v in combined.variables]
    assert_consistent(second)


@given(st.lists(st.integers(0, 50), max_size=6), st.floats(0.1, 60))
@pytest.mark.filterwarnings("ignore:.*has empty data")
def test_one_count_at_a_time(counts, limit):
    prior, log_evidence = (0, limit), 0.0
    combined = fit_exact({"t": prior}, Poisson(counts, "t"), ess=10)
    for count in [[], *counts]:
        step = fit_exact({"t": prior}, Poisson(count, "t"), ess=10)
        prior, log_evidence = step.as_prior(), log_evidence + step.evidence.log
    assert log_evidence == approx(combined.evidence.log, abs=1e-8)
    assert compute_quantiles(step) == approx(compute_quantiles(combined), rel=1e-8)


def test_improper_prior_chains_once_the_posterior_is_proper():
    def fit(priors, data, jeffreys):
        likelihood = Normal(data, "m", "s")
        return fit_exact(priors, likelihood, mb.jeffreys(likelihood) if jeffreys else None)

    flat = {"s": POSITIVE, "m": REAL}
    second = fit({("s", "m"): fit(flat, Y[:3], True).as_prior()}, Y[3:], False)
    assert compute_quantiles(second) == approx(compute_quantiles(fit(flat, Y, True)))


def test_underflowed_mixture_weight_is_recovered():
    prior = mb.Mixture([stats.norm(-50, 0.01), stats.norm(50, 0.01)])
    first = fit_exact({"t": prior}, Normal([50], "t", 1))
    assert first.hyperparameters["t"]["weights"] == [0, 1]
    second = fit_exact({"t": first.as_prior()}, Normal([-50], "t", 1))
    assert second.hyperparameters["t"]["weights"] == approx([0.5, 0.5])


def test_dirichlet():
    likelihood = Multinomial([5, 0, 3], "p")
    first = fit_exact({"p": stats.dirichlet([1, 2, 3])}, likelihood)
    assert fit_exact({"p": first.as_prior()}, likelihood).as_prior().alpha == approx([11, 2, 9])
    both = fit_exact({"p": first.as_prior(), "r": POSITIVE}, likelihood + Poisson(2, "r"))
    with pytest.raises(ValueError, match="for each group"):
        both.as_prior()
    assert both.closed_form.as_prior("p").alpha == approx([11, 2, 9])
    with pytest.raises(ValueError, match="whole groups"):
        both.closed_form.as_prior("p[0]")


def test_joint_prior_draws_in_its_own_order_and_rejects_another():
    priors, _, likelihood = CASES["line and rate"]
    posterior = fit_exact(priors, likelihood(slice(None)))
    draws = posterior.as_prior().rvs(2000, 0)
    for name, column in zip(posterior.names, draws.T, strict=True):
        assert stats.kstest(column, posterior.marginal(name).cdf).pvalue > 1e-4
    assert posterior.as_prior().logpdf([[0, 3.5, 1]]) == -np.inf
    with pytest.raises(ValueError, match="order"):
        mb.Model({("a", "b", "r"): posterior.as_prior()}, likelihood(slice(None)))


@pytest.mark.parametrize("case", CASES)
def test_saved_result_keeps_its_closed_form(case, tmp_path):
    priors, key, likelihood = CASES[case]
    posterior = fit_exact(priors, likelihood(slice(2)), ess=10)
    posterior.save(tmp_path / "fit.nc")
    loaded = mb.load(tmp_path / "fit.nc")
    np.testing.assert_equal(loaded.hyperparameters, posterior.hyperparameters)
    before, after = (
        fit_exact({key: one.as_prior()}, likelihood(slice(2, None)), ess=10) for one in (posterior, loaded)
    )
    assert compute_quantiles(after) == approx(compute_quantiles(before), rel=1e-12)
