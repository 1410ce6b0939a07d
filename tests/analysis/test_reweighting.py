import contextlib

import astropy.units as u
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb
from mcbayes.likelihoods import Normal, Poisson
from tests.analysis.reference_posteriors import (
    build_polynomial_posterior,
    build_posterior_from_draws,
    simulate_line_data,
    solve_linear_model,
)

X, Y = simulate_line_data()
DESIGN = np.vander(X, 2, increasing=True)


def build_normal_posterior(prior=(-10, 10), draws=4000, seed=0, scale=1.0, **options):
    """A unit normal posterior under a flat prior."""
    model = mb.Model({"a": prior}, Normal(0.0, "a", scale), **options)
    width = np.ptp(getattr(prior, "prior", prior))
    points = scale * np.random.default_rng(seed).standard_normal(draws)
    return build_posterior_from_draws(model, points, -np.log(width) if np.isfinite(width) else None)


def assert_matches(posterior, mean, covariance, log_evidence):
    sd, error = np.sqrt(np.diag(covariance)), posterior.diagnostics.ess**-0.5
    assert np.all(np.abs(posterior.points.mean(axis=0) - mean) < 4 * error * sd)
    assert np.all(np.abs(posterior.points.std(axis=0) / sd - 1) < 4 * error)
    assert abs(posterior.evidence.log - log_evidence) < 4 * posterior.evidence.error < 0.2
    assert np.all(np.abs(list(posterior.mode().values()) - mean) < 0.01 * sd)


def test_new_prior_gives_the_exact_moments_evidence_and_map():
    new = mb.reweight(build_polynomial_posterior(X, Y, 0.5), {"b": stats.norm(1.9, 0.1)})
    assert_matches(new, *solve_linear_model(DESIGN, Y, 0.5, [0, 1.9], [5, 0.1]))
    assert new.method == "reweighted"
    assert new.diagnostics.converged
    assert new.diagnostics.ess < 4000
    assert np.allclose(new.log_prior, new.model.evaluate_prior(new.points))


def test_joint_prior_can_replace_separate_ones():
    new = mb.reweight(
        build_polynomial_posterior(X, Y, 0.5), {("a", "b"): stats.multivariate_normal([1, 2], [0.04, 0.09])}
    )
    assert_matches(new, *solve_linear_model(DESIGN, Y, 0.5, [1, 2], [0.2, 0.3]))


def test_added_data_give_the_posterior_of_all():
    later = Normal(Y[1::2], lambda a, b: a + b * X[1::2], 0.5)
    new = mb.reweight(build_polynomial_posterior(X[::2], Y[::2], 0.5), likelihood=later)
    assert_matches(new, *solve_linear_model(DESIGN, Y, 0.5, 0, 5))
    assert np.allclose(new.log_likelihood, new.model.evaluate_likelihood(new.points)[:, 0])
    assert mb.predict(new, draws=5).draws.shape == (5, 20)


def evaluate_by_vector(theta, y):
    return -0.5 * (theta[..., 0] - y) ** 2, 2 * theta[..., 0]


def evaluate_by_name(a, fixed, y):
    return -0.5 * (a - y) ** 2, fixed * a


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("function", [evaluate_by_vector, evaluate_by_name])
def test_hand_written_model_keeps_its_args_blobs_and_derived(function, vectorized):
    options = {"args": (0.0,), "blobs": ["twice"], "vectorized": vectorized, "by_name": function is evaluate_by_name}
    model = mb.Model({"a": (-10, 10), "fixed": 2.0}, function, derived={"more": lambda twice, a: twice + a}, **options)
    old = build_posterior_from_draws(model, np.random.default_rng(0).standard_normal(2000))
    new = mb.reweight(old, likelihood=lambda a, fixed: -0.5 * (a - fixed / 2) ** 2)
    assert new["a"].mean() == pytest.approx(0.5, abs=4 * (0.5 / new.diagnostics.ess) ** 0.5)
    assert new.mode()["a"] == pytest.approx(0.5, abs=0.01)
    assert np.allclose(new["more"], 3 * new["a"])
    assert np.allclose(new.model.evaluate_likelihood(new.points[:9]).T, [new.log_likelihood[:9], new["twice"][:9]])


def test_truncation_updates_bounds_evidence_and_map_and_keeps_the_label():
    new = mb.reweight(build_normal_posterior(mb.Parameter((-10, 10), label="$A$", unit="m")), {"a": (0.5, 10)})
    assert (new.variable("a").bounds, new.variable("a").label) == ((0.5, 10), "$A$")
    assert new["a"].min() >= 0.5
    assert abs(new.evidence.log - np.log(stats.norm.sf(0.5) / 9.5)) < 4 * new.evidence.error
    assert new.mode()["a"] == pytest.approx(0.5, abs=1e-3)


def test_unnormalised_log_prior_is_normalised_in_the_evidence():
    new = mb.reweight(build_normal_posterior(), log_prior=lambda a: 7 - 0.5 * (a - 1) ** 2)
    assert_matches(new, np.array([0.5]), [[0.5]], stats.norm(1, 2**0.5).logpdf(0))


def test_integer_and_periodic_parameters():
    parameters = {"n": stats.randint(1, 60), "phase": mb.Parameter((0, 2 * np.pi), periodic=True)}
    model = mb.Model(parameters, lambda n, phase: stats.poisson.logpmf(9, n) + 8 * np.cos(phase - 0.1), vectorized=True)
    rng, n = np.random.default_rng(0), np.arange(1, 60)
    mass = stats.poisson.pmf(9, n)
    points = np.column_stack([rng.choice(n, 4000, p=mass / mass.sum()), rng.vonmises(0.1, 8, 4000) % (2 * np.pi)])
    new = mb.reweight(
        build_posterior_from_draws(model, points),
        likelihood=Poisson(14, "n") + (lambda phase, n: 8 * np.cos(phase + 0.3)),
    )
    exact = stats.rv_discrete(values=(n, (mass := mass * stats.poisson.pmf(14, n)) / mass.sum()))
    assert abs(new["n"].mean() - exact.mean()) < 4 * exact.std() / new.diagnostics.ess**0.5
    assert new.mode() == {"n": n[mass.argmax()], "phase": pytest.approx(2 * np.pi - 0.1, abs=0.01)}


def test_reported_errors_are_calibrated():
    scores = []
    for seed in range(40):
        new = mb.reweight(build_normal_posterior(draws=2000, seed=seed), likelihood=Normal(1.0, "a", 0.7))
        mean, covariance, _ = solve_linear_model([1], np.ones(1), 0.7, 0, 1.0)
        log_evidence = stats.norm(0, 1.49**0.5).logpdf(1) - np.log(20)
        mean_error = (covariance[0, 0] / new.diagnostics.ess) ** 0.5
        scores.append(
            [(new["a"].mean() - mean[0]) / mean_error, (new.evidence.log - log_evidence) / new.evidence.error]
        )
    rms = np.sqrt(np.mean(np.square(scores), axis=0))
    assert np.all(rms < 1 + 3 / 80**0.5)
    assert np.all(rms > 0.5)


def test_repeated_draws_do_not_count_as_new_ones():
    old = build_normal_posterior(draws=1000)
    repeated_posterior = build_posterior_from_draws(old.model, np.repeat(old.points, 8, axis=0), old.evidence.log)
    plain, repeated = (mb.reweight(each, likelihood=Normal(1.0, "a", 1.0)) for each in (old, repeated_posterior))
    assert repeated.diagnostics.ess < 2 * plain.diagnostics.ess
    assert repeated.evidence.error == pytest.approx(plain.evidence.error, rel=0.3)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(-30, 30))
def test_units_do_not_matter(exponent):
    unit = 10.0**exponent
    plain, scaled = (
        mb.reweight(build_normal_posterior((-20 * u, 20 * u), 500, scale=u), {"a": stats.norm(u, u)}) for u in (1, unit)
    )
    assert np.allclose(scaled["a"] / unit, plain["a"])
    assert scaled.mode()["a"] / unit == pytest.approx(0.5, abs=0.01)
    assert scaled.evidence.log + np.log(unit) == pytest.approx(plain.evidence.log)


def test_data_far_from_the_draws_raise_by_pareto_k():
    with pytest.raises(ValueError, match=r"Pareto k is \d.*above.*Sample the new model"):
        mb.reweight(build_normal_posterior(), likelihood=Normal(6.0, "a", 0.7))


@pytest.mark.parametrize("seed", range(10))
def test_uncovered_tail_raises_even_if_pareto_k_is_low(seed):
    with pytest.raises(ValueError, match="cannot be trusted"):
        mb.reweight(build_normal_posterior(seed=seed), likelihood=Normal(250.0, "a", 10.0))  # a shift of 2.5 sd


def test_too_few_surviving_draws_raise():
    with pytest.raises(ValueError, match="cannot be trusted"):
        mb.reweight(build_normal_posterior(), {"a": (0, 0.02)})
    with pytest.raises(ValueError, match="excludes every draw"):
        mb.reweight(build_normal_posterior(), {"a": (8, 9)})


@pytest.mark.parametrize("prior", [(-10, 20), (-10, 10.001), stats.norm(0, 5), (-np.inf, np.inf)])
def test_support_that_the_old_prior_excluded_raises(prior):
    with pytest.raises(ValueError, match=r"allows a=.*which the old one excluded"):
        mb.reweight(build_normal_posterior(), {"a": prior})


def test_removing_a_joint_constraint_raises():
    model = mb.Model({"a": (0, 1), "b": (0, 1)}, lambda a, b: 0.0, lambda a, b: 0.0 if a < b else -np.inf)
    old = build_posterior_from_draws(model, np.sort(np.random.default_rng(0).random((500, 2))))
    with pytest.raises(ValueError, match="which the old one excluded"):
        mb.reweight(old, log_prior=lambda a, b: -a)


def test_mode_suppressed_by_the_old_prior_raises():
    # Near the draws the weights are almost constant, so Pareto k sees nothing.
    model = mb.Model({"a": stats.norm(5, 1)}, Normal(25.0, lambda a: a**2, 0.1))
    old = build_posterior_from_draws(model, np.random.default_rng(0).normal(5, 0.01, 4000))
    with pytest.raises(ValueError, match=r"peak at a=-(5|4\.99)"):
        mb.reweight(old, {"a": stats.norm(0, 10)})
    assert mb.reweight(old, {"a": stats.lognorm(2, scale=5)}).mode()["a"] == pytest.approx(5, abs=1e-3)


def test_missing_evidence_names_the_improper_prior():
    new = mb.reweight(build_normal_posterior((-np.inf, np.inf)), {"a": stats.norm(0, 2)})
    with pytest.raises(ValueError, match=r"reweighted from.*improper"):
        _ = new.evidence


def test_unconverged_result_stays_unconverged():
    with pytest.warns(mb.ConvergenceWarning, match="Too short"):
        new = mb.reweight(build_polynomial_posterior(X, Y, 0.5, problems=("Too short.",)), {"a": stats.norm(0, 3)})
    assert not new.diagnostics.converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "nothing to change"),
        ({"priors": {"z": (0, 1)}}, "'z', which is not a parameter"),
        ({"priors": stats.norm()}, "must be a dict"),
        ({"priors": {"a": 1.0}}, "cannot fix, free or move 'a'"),
        ({"priors": {"a": stats.poisson(1)}}, "integer"),
        ({"priors": {("b", "a"): stats.multivariate_normal([0, 0])}}, "their order"),
        ({"likelihood": Normal(1.0, "z", 1.0)}, "'z'"),
        ({"likelihood": lambda a, b: np.log(a - 1)}, "NaN at a="),
    ],
)
def test_invalid_input_raises(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mb.reweight(build_polynomial_posterior(X, Y, 0.5, draws=200), **change)


def test_sampled_result_is_reweighted_saved_and_loaded(tmp_path):
    old = mb.sample(build_polynomial_posterior(X, Y, 0.5).model, method="ensemble", seed=1, progress=False)
    new = mb.reweight(old, {"b": stats.norm(1.9, 0.1)})
    assert_matches(new, *solve_linear_model(DESIGN, Y, 0.5, [0, 1.9], [5, 0.1]))
    new.save(tmp_path / "new.nc")
    loaded = mb.load(tmp_path / "new.nc")
    assert (loaded.evidence, str(loaded)) == (new.evidence, str(new))
    with pytest.raises(ValueError, match="model=model"):
        mb.reweight(loaded, {"a": (0, 2)})


def build_length_posterior():
    """Return the posterior 2 ± 0.1 km, from a datum in metres."""
    model = mb.Model({"a": mb.Parameter((0, 9), unit="km")}, Normal([2000] * u.m, "a", 100 * u.m))
    return build_posterior_from_draws(model, np.random.default_rng(0).normal(2, 0.1, 4000))


@pytest.mark.parametrize(
    "change",
    [
        {"likelihood": Normal([2.1e5] * u.cm, "a", 1e4 * u.cm)},
        {"likelihood": lambda a: -0.5 * ((a - 2.1) / 0.1) ** 2},
        {"priors": {"a": stats.truncnorm(-21, 69, 2.1, 0.1)}},
        {"priors": {"a": mb.Parameter(stats.truncnorm(-21, 69, 2.1, 0.1), unit="km")}},
    ],
)
def test_changes_use_the_declared_unit(change):
    new = mb.reweight(build_length_posterior(), **change)
    assert new["a"].mean() == pytest.approx(2.05, abs=4 * 0.1 / (2 * new.diagnostics.ess) ** 0.5)
    assert new.mode()["a"] == pytest.approx(2.05, abs=1e-3)
    assert new.variable("a").unit == "km"
    assert np.allclose(new.log_likelihood, new.model.evaluate_likelihood(new.points)[:, 0])


@pytest.mark.parametrize("unit", ["m", None])
def test_changed_unit_raises(unit):
    with pytest.raises(ValueError, match="changes the unit of 'a' from 'km'"):
        mb.reweight(build_length_posterior(), {"a": mb.Parameter((0, 8), unit=unit)})


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("plateau_mass", [1e-4, 1])
def test_plateau_without_draws_raises_only_if_it_has_mass(dimension, plateau_mass):
    # The plateau is lower than every draw, and the weights of the draws are nearly constant.
    def compute_log_likelihood(points):
        log_plateau = np.log(plateau_mass) - dimension * np.log(2e6)
        return np.logaddexp(stats.norm.logpdf(points).sum(axis=1), log_plateau)

    names = "ab"[:dimension]
    model = mb.Model(dict.fromkeys(names, stats.norm(0, 10)), compute_log_likelihood, vectorized=True)
    old = build_posterior_from_draws(model, np.random.default_rng(0).normal(0, 1.01**-0.5, (4000, dimension)))
    with pytest.raises(ValueError, match="has mass around a=") if plateau_mass == 1 else contextlib.nullcontext():
        mb.reweight(old, dict.fromkeys(names, (-1e6, 1e6)))


def test_remote_mode_is_found_in_three_dimensions():
    priors = {"a": stats.norm(5, 1), "b": stats.norm(-3, 0.5), "c": stats.norm(0, 5)}
    model = mb.Model(priors, Normal([25.0, -15.0, 1.0], lambda a, b, c: np.array([a**2, a * b, c]), 0.05))
    noise = 0.05 * np.random.default_rng(0).standard_normal((3, 4000))
    a = np.sqrt(25 + noise[0])
    old = build_posterior_from_draws(model, np.column_stack([a, (noise[1] - 15) / a, 1 + noise[2]]))
    with pytest.raises(ValueError, match=r"peak at a=-(5|4\.99)"):
        mb.reweight(old, {"a": stats.norm(0, 10), "b": stats.norm(0, 10)})
