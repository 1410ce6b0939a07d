import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.likelihoods import Normal, Poisson
from tests.analysis.reference_posteriors import (
    build_polynomial_posterior,
    build_posterior_from_draws,
    simulate_line_data,
)

DRAWS = 20_000
ERROR = 4 / DRAWS**0.5


def build_conjugate_posterior():
    """Prior N(0, 1) and a datum 2 ± 1, so that the posterior is N(1, 1/2)."""
    model = mb.Model({"a": stats.norm(0, 1)}, Normal(2.0, "a", 1.0), derived={"minus": lambda a: -a})
    return build_posterior_from_draws(model, np.random.default_rng(0).normal(1, 0.5**0.5, DRAWS))


def test_power_scaling_matches_the_conjugate_update():
    result = mb.prior_sensitivity(build_conjugate_posterior())
    for label, precision in (("a: weaker (square root)", 1.5), ("a: stronger (squared)", 3)):
        shift, width = (2 / precision - 1) / 0.5**0.5, (2 / precision) ** 0.5
        assert list(result.table.loc[label, "a"]) == pytest.approx([shift, width], abs=2 * ERROR)
        assert result.table.loc[(label, "minus"), "shift"] == pytest.approx(-shift, abs=2 * ERROR)
    assert result.sensitive == ("a", "minus")
    assert not result.robust
    assert "The prior matters for a, minus." in str(result)


def test_data_dominated_fit_is_robust():
    assert mb.prior_sensitivity(build_polynomial_posterior(*simulate_line_data(), 0.5)).robust
    unconverged = mb.prior_sensitivity(build_polynomial_posterior(*simulate_line_data(), 0.5, problems=("Too short.",)))
    assert not unconverged.robust
    assert "NOT CONVERGED" in str(unconverged)


def test_flat_priors_are_varied_too():
    model = mb.Model(
        {"rate": (0, 50), "unused": (-1, 1), "known": (-9, 9)}, Poisson(2, "rate") + Normal(0, "known", 0.1)
    )
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.gamma(3, size=DRAWS), rng.uniform(-1, 1, DRAWS), rng.normal(0, 0.1, DRAWS)])
    result = mb.prior_sensitivity(build_posterior_from_draws(model, points))
    expected = [-0.5 / 3**0.5, (2.5 / 3) ** 0.5]  # Gamma(3) becomes Gamma(2.5)
    assert list(result.table.loc["rate: flat in its square root", "rate"]) == pytest.approx(expected, abs=ERROR)
    assert set(result.sensitive) == {"rate", "unused"}


def test_named_alternatives_include_an_unreliable_one():
    result = mb.prior_sensitivity(
        build_conjugate_posterior(), {"<moved>": {"a": stats.norm(1, 1)}, "far": {"a": stats.norm(9, 0.5)}}
    )
    assert list(result.table.loc["<moved>", "a"]) == pytest.approx([0.5**0.5, 1], abs=2 * ERROR)
    assert "Pareto k" in result.refused["far"]
    assert "&lt;moved&gt;" in result._repr_html_()
    only_refused = mb.prior_sensitivity(build_conjugate_posterior(), {"far": {"a": stats.norm(9, 0.5)}})
    assert not only_refused.robust
    assert "far cannot be judged" in str(only_refused)


def test_periodic_parameter_at_its_bound_uses_circular_moments():
    model = mb.Model({"phase": stats.vonmises(25, loc=0)}, lambda phase: -125 * np.cos(phase), vectorized=True)
    points = (np.random.default_rng(0).vonmises(np.pi, 100, DRAWS) + np.pi) % (2 * np.pi) - np.pi
    row = mb.prior_sensitivity(build_posterior_from_draws(model, points)).table.loc[
        "phase: weaker (square root)", "phase"
    ]
    assert list(row) == pytest.approx([0, (100 / 112.5) ** 0.5], abs=ERROR)


def test_invalid_input_raises():
    with pytest.raises(TypeError, match="label"):
        mb.prior_sensitivity(build_conjugate_posterior(), {"a": stats.norm()})
    with pytest.raises(ValueError, match="no prior to vary"):
        mb.prior_sensitivity(build_posterior_from_draws(mb.Model(["a"], Normal(0, "a", 1)), np.linspace(-2, 2, 200)))


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_table_is_scale_invariant(scale):
    def compute_table(unit):
        priors = {"a": stats.norm(0, unit), "b": (0, 50 * unit)}
        model = mb.Model(priors, Normal(2 * unit, "a", unit) + Normal(9 * unit, "b", unit))
        points = unit * np.random.default_rng(0).normal([1, 9], [0.5**0.5, 1], (2000, 2))
        posterior = build_posterior_from_draws(model, points)
        alternatives = (None, {"shifted": {"a": stats.norm(unit / 2, unit)}})
        return np.vstack([mb.prior_sensitivity(posterior, priors).table for priors in alternatives])

    assert compute_table(scale) == pytest.approx(compute_table(1.0), abs=1e-9)


def compute_two_peaks(a, height):
    return np.logaddexp(-0.5 * (a / 0.1) ** 2, height - 0.5 * ((a - 7) / 0.1) ** 2)


@pytest.mark.parametrize(("height", "is_robust"), [(15, False), (0, True)])
def test_mode_that_a_weaker_prior_restores_is_found(height, is_robust):
    # The log-prior at the second peak is -24.5, and -12.25 under its square root.
    model = mb.Model({"a": stats.norm(0, 1)}, lambda a: compute_two_peaks(a, height), vectorized=True)
    result = mb.prior_sensitivity(build_posterior_from_draws(model, np.random.default_rng(0).normal(0, 0.1, 4000)))
    assert not result.sensitive
    assert result.robust == is_robust


def test_plateau_that_a_log_uniform_prior_restores_is_found():
    # Flat in the log, the plateau holds 55 exp(-6.1) = 0.12 against the peak's 0.7, but the draws' weights are even.
    model = mb.Model({"a": (1e-24, 10)}, Normal(1.0, "a", 1 / 3.5))
    points = stats.truncnorm(-2, np.inf, 1, 1 / 3.5).rvs(100, random_state=0)
    assert "all priors: weaker" in mb.prior_sensitivity(build_posterior_from_draws(model, points)).refused
