import numpy as np
import pytest
from scipy import integrate, stats

import mcbayes as mb
from mcbayes.likelihoods import Censored, Curve, Extended, Normal, Poisson
from tests.analysis.reference_posteriors import (
    build_polynomial_posterior,
    build_posterior_from_draws,
    simulate_line_data,
    solve_linear_model,
)
from tests.likelihoods import cases
from tests.plots.legibility import assert_legible

X, Y = simulate_line_data()


def predict_near_truth(likelihood):
    points = np.random.default_rng(0).normal(list(cases.TRUE_PARAMETERS.values()), 0.01, (20, 2))
    return mb.predict(
        build_posterior_from_draws(mb.Model({"a": (0.5, 3), "b": (0.2, 2)}, likelihood), points), draws=20
    )


def get_line_data(axis, label):
    handles, labels = axis.get_legend_handles_labels()
    handle = handles[labels.index(label)]
    return (handle.lines[0] if label == "data" else handle).get_data()


def test_curve_band_and_residuals_are_those_of_the_posterior():
    top, bottom = mb.predict(build_polynomial_posterior(X, Y, 0.5)).plot().axes
    mean, covariance, _ = solve_linear_model(np.vander(X, 2, increasing=True), Y, 0.5, 0, 5)
    [band] = [each for each in top.collections if each.get_label() == "68% credible"]
    x, y = band.get_paths()[0].vertices.T
    rows = np.vander(x, 2, increasing=True)
    assert np.allclose(np.abs(y - rows @ mean) / np.sqrt(np.sum(rows @ covariance * rows, axis=1)), 1, atol=4 * 0.05)
    assert len(get_line_data(top, "median")[0]) > 500
    assert np.allclose(bottom.lines[0].get_ydata(), (Y - mean[0] - mean[1] * X) / 0.5, atol=0.1)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("sum", "xy curve", "binned", "scipy discrete") else pytest.param(name, marks=pytest.mark.slow)
        for name in cases.NAMES
    ],
)
def test_every_likelihood_is_drawn_with_ordinary_residuals(name):
    prediction = predict_near_truth(cases.simulate_likelihood(name, size=32))
    figure = prediction.plot()
    figure.canvas.draw()
    assert len(figure.axes) == 2 * len(prediction.parts)
    for axis in figure.axes:
        if axis.get_ylabel().startswith("residual"):
            assert 0.1 < np.median(np.abs(axis.lines[0].get_ydata())) < 2
    assert "misfit" in str(prediction)


def test_limits_are_arrows_without_error_bars():
    top = predict_near_truth(Censored(Normal(Y, Curve(cases.compute_line, X), 0.5), floor=0, ceiling=4)).plot().axes[0]
    assert np.array_equal(get_line_data(top, "upper limit"), [X[Y <= 0], np.zeros(np.sum(Y <= 0))])
    assert np.array_equal(get_line_data(top, "lower limit")[0], X[Y >= 4])
    assert np.array_equal(get_line_data(top, "data")[1], Y[(Y > 0) & (Y < 4)])


@pytest.mark.parametrize("size", [0, 35])
def test_events_are_binned_under_a_curve_in_the_same_units(size):
    top = predict_near_truth(Extended(np.linspace(0.1, 1.9, size), cases.compute_peak, (0, 2))).plot().axes[0]
    (centers, counts), (x, curve) = get_line_data(top, "data"), get_line_data(top, "median")
    assert sum(counts) == size
    assert integrate.trapezoid(curve, x) / np.diff(centers)[0] == pytest.approx(20 + 6 * (2 * np.pi) ** 0.5, rel=0.02)


def test_iid_counts_are_drawn_as_an_integer_histogram():
    counts = np.random.default_rng(0).poisson(1.5, 400)
    top = predict_near_truth(Poisson(counts, "a")).plot().axes[0]
    assert np.array_equal(np.array(get_line_data(top, "data"), float)[:, :4], [range(4), np.bincount(counts)[:4]])
    assert np.allclose(get_line_data(top, "median")[1][:8:2], 400 * stats.poisson.pmf(range(4), 1.5), rtol=0.02)


@pytest.mark.parametrize("f", [lambda x, a, b: a * np.cumsum(x) + b, lambda x, a, b: a * x + b * Y])
def test_non_pointwise_function_is_drawn_only_at_the_data(f):
    x, y = get_line_data(predict_near_truth(Normal(Y, Curve(f, X), 0.5)).plot().axes[0], "median")
    assert np.array_equal(x, X)
    assert np.allclose(y, f(X, **cases.TRUE_PARAMETERS), rtol=0.02, atol=0.1)


def test_labels_the_unconverged_mark_and_a_given_abscissa():
    prediction = mb.predict(build_polynomial_posterior(X, Y, 0.5, problems=("Too short.",)), draws=20)
    figure = prediction.plot(X**3, xlabel=r"cost in $ & 5%", ylabel=r"$\mu$")
    figure.canvas.draw()
    assert figure.get_suptitle() == "NOT CONVERGED"
    assert np.array_equal(get_line_data(figure.axes[0], "data")[0], X**3)
    with pytest.raises(ValueError, match="3 values for 20 data"):
        prediction.plot([1, 2, 3])


def test_prior_has_no_residuals():
    assert len(mb.predict(build_polynomial_posterior(X, Y, 0.5).model, draws=20, seed=1).plot().axes) == 1


def test_power_law_is_resolved_on_log_axes_and_no_datum_is_hidden():
    def prediction(y):
        likelihood = mb.likelihoods.Normal(y, mb.likelihoods.Curve(lambda x, index: x**index, x), 0.1 / x)
        return mb.predict(
            build_posterior_from_draws(mb.Model({"index": (-3, 0)}, likelihood), np.linspace(-1.01, -0.99, 200))
        )

    x = np.geomspace(1, 1e5, 8)
    figure = prediction(1 / x).plot(log="xy")
    top, bottom = figure.axes
    assert (top.get_xscale(), top.get_yscale(), bottom.get_xscale(), bottom.get_yscale()) == (*["log"] * 3, "linear")
    assert np.diff(np.log10(top.lines[0].get_xdata())).max() < 0.02
    assert top.get_ylim()[0] < 1e-5 and top.get_ylim()[1] > 1
    assert_legible(figure)
    with pytest.raises(ValueError, match="hide 1 data"):
        prediction(1 / x - 2e-5).plot(log="y")
    with pytest.raises(ValueError, match="log must be"):
        prediction(1 / x).plot(log=True)
