import numpy as np
import pytest
from pytest import approx
from scipy import stats

import mcbayes as mb
from tests.analysis.synthetic_chains import build_posterior, simulate_normal_chains, simulate_posterior


def get_residuals(figure):
    figure.canvas.draw()
    return figure.axes[1].lines[-1].get_data()


@pytest.mark.parametrize(
    "distribution", [stats.cauchy(), stats.beta(0.5, 0.5), stats.poisson(9)], ids=["Cauchy", "U", "integer"]
)
def test_residuals_of_correct_draws_are_standard_normal(distribution):
    figure = mb.compare(simulate_posterior(distribution, 0), {"x": distribution}).plot()
    z = get_residuals(figure)[1]
    assert 1e-4 < stats.chi2(z.size).sf(np.sum(z**2)) < 1 - 1e-4
    assert figure.get_suptitle() == "The posteriors agree"


def test_shift_shows_in_the_residuals_under_the_analytic_curve():
    figure = mb.compare(simulate_posterior(stats.norm(0.3), 0), {"x": stats.norm()}).plot()
    x, z = get_residuals(figure)
    assert z[x > 0.5].mean() > 2 > -2 > z[x < -0.5].mean()
    assert "DIFFER" in figure.get_suptitle()
    x, density = figure.axes[0].lines[0].get_data()
    assert density == approx(stats.norm.pdf(x))


def test_subset_and_an_unconverged_result():
    comparison = mb.compare(
        build_posterior(simulate_normal_chains(0, 3, ess=300)),
        build_posterior(simulate_normal_chains(1, 3, ess=300), problems=("No.",)),
    )
    figure = comparison.plot(["z", "x"])
    assert [axis.get_xlabel() for axis in figure.axes[2:]] == ["z", "x"]
    assert "NOT CONVERGED: b" in figure.get_suptitle()
