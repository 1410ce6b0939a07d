import numpy as np
import pytest
from pytest import approx
from scipy import stats

import mcbayes as mb
from mcbayes.inference.conjugate.method import compute_updates
from mcbayes.likelihoods import Multinomial, Normal, Poisson
from tests.inference.conjugate.oracles import fit_exact
from tests.plots.legibility import assert_legible

COUNTS, REAL = np.array([3, 5, 2, 4, 6]), (-np.inf, np.inf)
DESIGN, COVARIANCE = np.vander(np.arange(5), 2), np.eye(5) + 0.5


def get_curves(figure):
    figure.canvas.draw()
    return {line.get_label(): line.get_data() for line in figure.axes[0].lines}


def assert_proportional(values, expected):
    assert values / values.sum() == approx(expected / expected.sum(), abs=1e-9)


@pytest.mark.parametrize("method", ["exact", "quadrature"])
def test_prior_likelihood_and_posterior(method):
    rate = mb.Parameter(stats.gamma(2, scale=2), label="$5 or 10$ <r>")
    figure = mb.plot_update(mb.sample(mb.Model({"r": rate}, Poisson(COUNTS, "r")), method=method, progress=False))
    found = get_curves(figure)
    x = found["prior"][0]
    assert found["prior"][1] == approx(stats.gamma(2, scale=2).pdf(x))
    assert found["posterior"][1] == approx(stats.gamma(22, scale=1 / 5.5).pdf(x), abs=1e-5)
    assert_proportional(found["likelihood (scaled)"][1], stats.gamma(21, scale=0.2).pdf(x))
    assert ("0.0909" in figure.axes[0].get_title()) == (method == "exact")


def test_other_parameters_are_integrated_out_of_the_likelihood():
    posterior = fit_exact({"a": stats.norm(0, 0.5), "b": REAL}, Normal(COUNTS, mb.LinearMean(DESIGN, ["a", "b"]), 1))
    x, likelihood = get_curves(mb.plot_update(posterior, "a"))["likelihood (scaled)"]
    assert_proportional(likelihood, stats.norm(0.5, 10**-0.5).pdf(x))
    assert "prior (scaled)" in get_curves(mb.plot_update(posterior, "b"))
    with pytest.raises(ValueError, match="name of one"):
        mb.plot_update(posterior)


def test_jeffreys_prior_is_drawn():
    likelihood = Multinomial([5, 1, 3], "p")
    posterior = fit_exact({"p": stats.dirichlet([1, 1, 1])}, likelihood, mb.jeffreys(likelihood))
    x, prior = get_curves(mb.plot_update(posterior, "p[2]"))["prior (scaled)"]
    assert_proportional(prior, stats.beta(0.5, 1).pdf(x))
    with pytest.raises(ValueError, match="no order"):
        mb.plot_accumulation(posterior, "p[0]")


def test_posterior_as_data_accumulate():
    posterior = fit_exact({"r": (0, np.inf)}, Poisson(COUNTS[:2], "r", [1, 2]) + Poisson(COUNTS[2:], "r"))
    found = get_curves(mb.plot_accumulation(posterior, sizes=[0, 1, 3]))
    assert list(found) == ["n = 1", "n = 3"]  # the prior is improper
    for (x, density), expected in zip(found.values(), [stats.gamma(4), stats.gamma(11, scale=1 / 4)], strict=True):
        assert density == approx(expected.pdf(x))
    with pytest.raises(ValueError, match="sizes"):
        mb.plot_accumulation(posterior, sizes=[6])


def test_first_data_under_a_covariance():
    def model(n):
        likelihood = Normal(COUNTS[:n], mb.LinearMean(DESIGN[:n], ["a", "b"]), cov=COVARIANCE[:n, :n], scatter=0.3)
        return mb.Model({"a": REAL, "b": REAL}, likelihood)

    part, whole = (compute_updates(model(n), 3)[1][0].posterior.hyperparameters for n in (5, 3))
    assert part["mean"] == approx(whole["mean"])
    assert part["cov"] == approx(whole["cov"])


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_curves_are_scale_invariant(scale):
    model = mb.Model({"a": stats.norm(0, scale)}, Normal(2 * scale, "a", scale))
    figure = mb.plot_update(mb.sample(model, method="quadrature", ess=100, progress=False))
    curves = get_curves(figure)
    x = curves["prior"][0] / scale
    assert curves["prior"][1] * scale == approx(stats.norm.pdf(x))
    assert curves["posterior"][1] * scale == approx(stats.norm(1, 0.5**0.5).pdf(x), abs=1e-5)
    assert_proportional(curves["likelihood (scaled)"][1], stats.norm(2).pdf(x))
    assert np.divide(figure.axes[0].get_xlim(), scale) == approx([x.min(), x.max()], abs=0.05)
    assert figure.axes[0].get_ylim()[1] * scale == approx(0.6, abs=0.03)
    assert_legible(figure)
