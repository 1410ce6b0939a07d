import tracemalloc

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb
from mcbayes.analysis import simulation
from mcbayes.analysis.residuals import STATISTICS, compute_normal_scores
from mcbayes.likelihoods import (
    Binomial,
    Censored,
    Curve,
    Exponential,
    Extended,
    Multinomial,
    Normal,
    NormalXY,
    Outliers,
    Poisson,
    StudentT,
    Unbinned,
)
from tests.analysis.reference_posteriors import (
    build_polynomial_posterior,
    build_posterior_from_draws,
    simulate_line_data,
    solve_linear_model,
)

X, Y = simulate_line_data()
MEAN, COVARIANCE, _ = solve_linear_model(np.vander(X, 2, increasing=True), Y, 0.5, 0, 5)
CORRELATED = 0.8 ** np.abs(np.subtract.outer(range(20), range(20)))


def build_point_posterior(likelihood, a=2.0):
    """A posterior with no uncertainty, under which p-values are classical ones."""
    return build_posterior_from_draws(mb.Model({"a": (0.1, 9)}, likelihood), [a, a])


def assert_normal(draws, mean, sd):
    error = 4 / len(draws) ** 0.5
    assert np.all(np.abs(draws.mean(axis=0) - mean) < error * sd)
    assert np.all(np.abs(draws.std(axis=0) / sd - 1) < error)


def test_posterior_predictions_at_the_data_and_at_new_x():
    posterior = build_polynomial_posterior(X, Y, 0.5)
    for x in (None, np.linspace(-5, 9, 45)):
        prediction = mb.predict(posterior, x, draws=4000)
        rows = np.vander(X if x is None else x, 2, increasing=True)
        mean, sd = rows @ MEAN, np.sqrt(np.sum(rows @ COVARIANCE * rows, axis=1))
        assert_normal(prediction.expected, mean, sd)
        assert_normal(prediction.draws, mean, np.hypot(sd, 0.5))
        assert np.allclose((prediction.band(0.9545) - mean) / sd, [[-2], [2]], atol=4 * 0.044)
        assert np.allclose((prediction.interval(0.6827) - mean) / np.hypot(sd, 0.5), [[-1], [1]], atol=4 * 0.024)


def test_new_x_needs_sigma_when_the_errors_differ():
    posterior = build_point_posterior(Normal(Y, Curve(lambda x, a: a * x, X * u.km), np.linspace(1, 2, 20)))
    prediction = mb.predict(posterior, [3000] * u.m)
    assert np.allclose(prediction.band(), 6)
    with pytest.raises(ValueError, match="sigma="):
        _ = prediction.draws
    with pytest.raises(ValueError, match="without x"):
        prediction.p_value()
    assert_normal(mb.predict(posterior, [3, 4], sigma=[0.1, 5]).draws, [6, 8], np.array([0.1, 5]))


def test_sigma_is_aligned_with_the_index_of_new_x():
    x, sigma = pd.Series({"near": 3.0, "far": 4.0}), pd.Series({"far": 5.0, "near": 0.1})
    posterior = build_point_posterior(Normal(Y, Curve(lambda x, a: a * x, X), 1.0))
    assert_normal(mb.predict(posterior, x, sigma=sigma).draws, [6, 8], np.array([0.1, 5]))


def test_new_x_can_be_a_table():
    posterior = build_point_posterior(
        Normal(Y, Curve(lambda x, a: a * x["u"] + x["v"], pd.DataFrame({"u": X, "v": X})), 1.0)
    )
    prediction = mb.predict(posterior, pd.DataFrame({"u": [1.0, 2, 3], "v": 1.0}))
    assert_normal(prediction.draws, [3, 5, 7], 1)


def test_another_likelihood_uses_the_declared_units():
    posterior = build_posterior_from_draws(mb.Model({"a": mb.Parameter((0, 9), unit="km")}, lambda a: 0.0), [2.0, 2.0])
    prediction = mb.predict(posterior, likelihood=Normal([1900] * u.m, "a", 100 * u.m))
    assert_normal(prediction.draws, 2000, 100)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_p_values_at_extreme_scales(scale):
    def compute_report(unit):
        return str(
            mb.predict(build_point_posterior(Normal(Y * unit, lambda a: (1 + a * X) * unit, 0.5 * unit)), draws=200)
        )

    assert compute_report(scale) == compute_report(1.0)


def test_prior_predictions_include_log_prior_and_skip_invalid_parameters():
    assert_normal(
        mb.predict(build_polynomial_posterior(X, Y, 0.5).model, seed=1).draws, 0, np.sqrt(25 + 25 * X**2 + 0.25)
    )
    counts = mb.predict(mb.Model({"a": (-10, 10)}, Poisson(3, "a"), lambda a: 0 if a < 4 else -np.inf), seed=1).draws
    assert counts.mean() == pytest.approx(2, abs=4 * (10 / 3 / len(counts)) ** 0.5)


def test_exact_posterior_has_a_closed_form():
    prediction = mb.predict(mb.sample(mb.Model({"p": stats.beta(2, 3)}, Binomial(7, 10, "p")), seed=1, progress=False))
    exact = stats.betabinom(10, 9, 6)
    assert np.allclose(prediction.distribution().pmf(range(11)), exact.pmf(range(11)))
    assert prediction.p_value(np.sum) == pytest.approx(exact.sf(6), abs=4 * 0.016)
    with pytest.raises(ValueError, match="no closed form"):
        mb.predict(build_polynomial_posterior(X, Y, 0.5)).distribution()


def test_misfit_p_value_is_the_posterior_mean_of_the_chi_squared_tail():
    posterior = build_polynomial_posterior(X, Y, 0.5)
    chi_squared = np.sum((Y - posterior["a"][:, None] - posterior["b"][:, None] * X) ** 2, axis=1) / 0.25
    expected = stats.chi2.sf(chi_squared, 20).mean()
    assert mb.predict(posterior, draws=4000).p_value() == pytest.approx(expected, abs=4 * 0.008)


def test_correlated_errors_are_whitened():
    y = np.random.default_rng(0).multivariate_normal(np.full(20, 2), CORRELATED)
    expected = stats.chi2.sf((y - 2) @ np.linalg.solve(CORRELATED, y - 2), 20)
    assert mb.predict(build_point_posterior(Normal(y, "a", cov=CORRELATED))).p_value() == pytest.approx(
        expected, abs=4 * 0.016
    )


def test_scores_of_counts_and_limits_are_mid_probabilities():
    counts, values = np.array([0.0, 2, 30]), {"a": np.array([2.0])}
    middle = stats.poisson.sf(counts, 2) + stats.poisson.pmf(counts, 2) / 2
    assert np.allclose(compute_normal_scores(Poisson(counts, "a"), values, counts), stats.norm.isf(middle))
    limited = Censored(Normal([0, 2.5, 9], "a", 1.0), floor=1, ceiling=4)
    expected = [stats.norm.ppf(stats.norm.cdf(-1) / 2), 0.5, stats.norm.isf(stats.norm.sf(2) / 2)]
    assert np.allclose(compute_normal_scores(limited, values, limited.observed), expected)


def compute_decay(x, a):
    return 40 * np.exp(-x / a)


LIKELIHOODS = {
    "student": StudentT(Y, "a", 1.0, 2),
    "counts": Poisson(np.zeros(20), lambda a: a * (X + 1.1)),
    "categories": Multinomial([20, 20, 20, 20], lambda a: np.array([1, a, 3, 4]) / (8 + a)),
    "lifetimes": Exponential(np.ones(20), "a"),
    "limits": Censored(Normal(Y, lambda a: a * X, 1.0), floor=0),
    "outliers": Outliers(Normal(Y, "a", 1.0), stats.norm(0, 20), 0.2),
    "errors in x": NormalXY(X, Y, lambda x, a: a * x, 0.1, 0.2),
    "events": Unbinned(np.linspace(0, 8, 60), compute_decay, (0, 10)),
    "extended and more": Extended([1.0], compute_decay, (0, np.inf)) + Normal(2.0, "a", 0.3),
}


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_p_values_pass_at_the_true_parameter_and_fail_at_another(kind):
    sets = LIKELIHOODS[kind].simulate({"a": np.full(5, 2.0)}, np.random.default_rng(0))
    right, wrong = (
        [mb.predict(build_point_posterior(LIKELIHOODS[kind].with_data(d), a), draws=60) for d in sets]
        for a in (2.0, 8.0)
    )
    for name in STATISTICS:  # the median of five uniform numbers is this small once in 10,000 times
        assert np.median([each.p_value(name) for each in right]) > 0.02
    assert np.median([min(map(each.p_value, STATISTICS)) for each in wrong]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_p_values_are_uniform_when_the_truth_is_known(kind):
    sets = LIKELIHOODS[kind].simulate({"a": np.full(80, 2.0)}, np.random.default_rng(0))
    predictions = [
        mb.predict(build_point_posterior(LIKELIHOODS[kind].with_data(data)), draws=100, seed=i)
        for i, data in enumerate(sets)
    ]
    for name in STATISTICS:
        assert stats.kstest([each.p_value(name) for each in predictions], "uniform").pvalue > 1e-4, name


def test_trend_and_shape_detect_misfit_that_chi_squared_misses():
    x, y = simulate_line_data(60, curvature=1.5)
    shuffled = np.random.default_rng(0).permutation(60)
    sd = np.std(y - np.polyval(np.polyfit(x, y, 1), x))
    curved = mb.predict(build_polynomial_posterior(x[shuffled], y[shuffled], sd))
    assert curved.p_value("trend") < 0.01 < curved.p_value("misfit")
    skewed = np.random.default_rng(0).lognormal(size=100)
    prediction = mb.predict(build_point_posterior(Normal(skewed, "a", skewed.std()), skewed.mean()))
    assert prediction.p_value("shape") < 0.01 < prediction.p_value("misfit")
    assert "closer to the model than their errors allow" in str(mb.predict(build_polynomial_posterior(X, Y, 3.0)))


def test_trend_ignores_sorting_and_detects_drift():
    sample = np.random.default_rng(0).normal(2, 1, 200)
    assert mb.predict(build_point_posterior(Normal(np.sort(sample), "a", 1.0))).p_value("trend") > 0.001
    assert mb.predict(build_point_posterior(Normal(sample + np.linspace(-2, 2, 200), "a", 1.0))).p_value("trend") == 0


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(-30, 30))
def test_p_values_with_limits_do_not_depend_on_units(exponent):
    def p_values(unit):
        likelihood = Censored(Normal(Y * unit, lambda a: (1 + a * X) * unit, 0.5 * unit), floor=0.5 * unit)
        return list(map(mb.predict(build_point_posterior(likelihood), draws=200).p_value, STATISTICS))

    assert p_values(10.0**exponent) == p_values(1.0)


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_replayed_simulation_equals_the_stored_one(kind, monkeypatch):
    posterior = build_point_posterior(LIKELIHOODS[kind])
    stored = mb.predict(posterior, draws=20, seed=1)
    monkeypatch.setattr(simulation, "MAX_STORED_VALUES", 0)
    replayed = mb.predict(posterior, draws=20, seed=1)
    assert str(replayed) == str(stored)
    np.testing.assert_equal(replayed.draws, stored.draws)


def test_replayed_simulation_skips_impossible_parameters(monkeypatch):
    model = mb.Model({"a": (-10, 10)}, Normal([1, 2], "a", 1.0) + Poisson([3, 4], "a"))
    stored = mb.predict(model, seed=1)
    monkeypatch.setattr(simulation, "MAX_STORED_VALUES", 0)
    assert len(stored.draws) == pytest.approx(500, abs=4 * 16)
    np.testing.assert_equal(mb.predict(model, seed=1).draws, stored.draws)


@pytest.mark.slow
def test_report_plot_and_new_x_never_hold_all_draws_of_a_large_data_set():
    x, draw_count = np.linspace(0, 1, 50_000), 400
    posterior = build_point_posterior(Normal(np.random.default_rng(0).normal(2 * x), Curve(lambda x, a: a * x, x), 1.0))
    mb.predict(posterior, draws=2).plot()  # imports must not count towards the peak
    tracemalloc.start()
    try:
        prediction = mb.predict(posterior, draws=draw_count)
        assert "misfit" in str(prediction)
        prediction.plot()
        assert mb.predict(posterior, [2, 3], draws=draw_count).draws.shape == (draw_count, 2)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 0.75 * 8 * x.size * draw_count


def test_hand_written_model_predicts_through_a_built_in_likelihood():
    posterior = build_point_posterior(lambda a: 0.0)
    with pytest.raises(TypeError, match="likelihood="):
        mb.predict(posterior)
    joint = mb.predict(posterior, likelihood=Normal([0, 0], "a", 3.0) + Poisson([1], "a"))
    assert [part.draws.shape for part in joint.parts] == [(1000, 2), (1000, 1)]
    assert_normal(joint.draws, 2, np.array([3, 3, 2**0.5]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: mb.predict("fit"), "result of mb.sample"),
        (lambda fit: mb.predict(fit, draws=0), "draws must be"),
        (lambda fit: mb.predict(fit, draws=10**9), "too many"),
        (lambda fit: mb.predict(fit, np.zeros(10**6)), "2.4 GB.*draws=30"),
        (lambda fit: mb.predict(fit, sigma=1), "Give x too"),
        (lambda fit: mb.predict(fit, [1, np.nan]), r"x\[1\]"),
        (lambda fit: mb.predict(fit, [1, 2], sigma=[1, -1]), r"sigma\[1\]"),
        (lambda fit: mb.predict(fit, [1], likelihood=Poisson(1, "a")), "needs one Curve"),
        (lambda fit: mb.predict(fit, likelihood=Poisson(1, "z")), "'z'"),
        (lambda fit: mb.predict(fit).band(95), "prob must lie strictly between"),
        (lambda fit: mb.predict(fit).p_value("chi"), "misfit, outlier"),
        (lambda fit: mb.predict(fit).p_value(np.sort), "one number"),
        (lambda fit: mb.predict(mb.Model(["a"], Normal(Y, "a", 1))), "improper"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(build_polynomial_posterior(X, Y, 0.5, draws=50))


def test_plot_at_new_x_shows_the_sorted_curve_and_the_fitted_data():
    posterior = build_point_posterior(Normal(Y, Curve(lambda x, a: a * x, X * u.km), 0.5))
    [panel] = mb.predict(posterior, [30, 10, 20]).plot().axes
    median, data = panel.lines
    np.testing.assert_allclose(median.get_xydata(), [[10, 20], [20, 40], [30, 60]])
    np.testing.assert_allclose(data.get_xydata(), np.c_[X, Y])

    [panel] = mb.predict(posterior, [1000, 3000] * u.m).plot(log="xy").axes
    [median] = panel.lines
    np.testing.assert_allclose(median.get_xydata(), [[1000, 2], [3000, 6]])
    assert (panel.get_xlabel(), panel.get_yscale()) == ("x [m]", "log")


def test_plot_at_new_rows_of_a_table_needs_an_abscissa():
    posterior = build_point_posterior(Normal(Y, Curve(lambda x, a: a * x[:, 0] + x[:, 1], np.c_[X, X]), 0.5))
    prediction = mb.predict(posterior, np.array([[1.0, 0], [2, 0], [3, 1]]))
    with pytest.raises(ValueError, match="one abscissa for each of the 3"):
        prediction.plot()
    np.testing.assert_allclose(prediction.plot([5, 6, 7]).axes[0].lines[0].get_xydata(), [[5, 2], [6, 4], [7, 7]])
