"""Tables, plots and files of results with long vectors."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.results.vector_summary import compute_element_quantiles
from tests.results.factories import UNBOUNDED, build_posterior, evaluate_flat_likelihood, mark_unconverged


def build_vector_posterior(size, draw_count=1000, prior=UNBOUNDED, **options):
    """Return a result in which z[i] is i + 1 ± 0.5, with two scalars."""
    rng = np.random.default_rng(0)
    parameters = {"mu": UNBOUNDED, "z": mb.Parameter(prior, size=size, **options), "tau": UNBOUNDED}
    draws = {f"z[{index}]": rng.normal(index + 1, 0.5, draw_count) for index in range(size)}
    draws |= {"mu": rng.normal(size=draw_count), "tau": rng.normal(size=draw_count)}
    return build_posterior(draws, model=mb.Model(parameters, evaluate_flat_likelihood, vectorized=True))


@pytest.fixture(scope="module")
def posterior():
    return build_vector_posterior(20, label="$v$ <b>", unit="km/s")


def test_long_vector_is_one_row_of_each_table(posterior):
    medians = np.median(posterior["z"], axis=0)
    span = f"{medians.min():.2f} to {medians.max():.2f}"
    rows = str(posterior).split("\n\n")[0].splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["mu", "z[0..19]", "tau"]
    assert f"medians {span}" in rows[1]
    assert "km/s" in rows[1]
    html = posterior._repr_html_()
    assert html.count("<tr>") == 4
    assert span in html
    assert "<b>" not in html
    assert r"$v$ \textless{}b\textgreater{}[0..19] & medians $" in posterior.latex()


def test_summary_and_named_tables_list_every_element(posterior):
    assert list(posterior.summary().index) == list(posterior.names)
    assert "z[19]" in posterior.table(names=["z"])
    assert "z[11]" in str(build_vector_posterior(12))


def test_unknown_name_error_lists_a_vector_once(posterior):
    with pytest.raises(KeyError, match=r"it has mu, z, tau\."):
        posterior["unknown"]


def test_elements_at_a_bound_share_one_note():
    rng = np.random.default_rng(0)
    model = mb.Model({"z": mb.Parameter((0, 100), size=30)}, evaluate_flat_likelihood, vectorized=True)
    result = build_posterior({f"z[{index}]": rng.exponential(size=1000) for index in range(30)}, model=model)
    [note] = result.diagnostics.notes
    assert note.startswith("z[0] reaches its lower bound")
    assert "29 other elements of z" in note


def test_element_quantiles_are_exact_for_a_closed_form():
    data = np.arange(3.0)
    model = mb.Model({"z": mb.Parameter(stats.norm(0, 1), size=3)}, mb.likelihoods.Normal(data, mean="z", sd=1))
    result = mb.sample(model, seed=0, progress=False)
    quantiles = compute_element_quantiles(result, result.select("z"), [0.1, 0.5])
    np.testing.assert_allclose(quantiles, stats.norm(data / 2, 0.5**0.5).ppf([[0.1], [0.5]]), atol=1e-9)


def test_periodic_element_interval_crosses_the_bound():
    draws = np.random.default_rng(0).normal(0, 10, 4000) % 360
    result = build_posterior({"phase": draws}, {"phase": mb.Parameter((0, 360), periodic=True)})
    low, high = compute_element_quantiles(result, result.variables, [0.16, 0.84])[:, 0]
    assert high - low == pytest.approx(20, abs=1.5)


def test_corner_and_trace_default_to_the_scalars(posterior):
    assert {panel.get_xlabel() for panel in posterior.corner().axes} - {""} == {"mu", "tau"}
    assert [panel.get_title() for panel in posterior.trace().axes] == ["mu", "tau"]


def test_forest_plot_shows_the_quantiles(posterior):
    [panel] = posterior.plot_forest("z", labels=list("abcdefghijklmnopqrst")).axes
    np.testing.assert_allclose(panel.lines[0].get_xdata(), np.median(posterior["z"], axis=0))
    outer_intervals = np.array(panel.collections[1].get_segments())[..., 0]
    np.testing.assert_allclose(outer_intervals.T, np.quantile(posterior["z"], [0.025, 0.975], axis=0))
    assert panel.get_yticklabels()[1].get_text() == "b"
    assert panel.get_xlabel() == "$v$ <b> [km/s]"


def test_band_plot_sorts_the_coordinates(posterior):
    figure = mark_unconverged(posterior).plot_band("z", -np.arange(20.0), x_label="depth")
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), np.median(posterior["z"], axis=0)[::-1])
    assert "NOT CONVERGED" in figure.get_suptitle()


def test_vector_plots_reject_bad_arguments(posterior):
    with pytest.raises(ValueError, match="name of a vector"):
        posterior.plot_forest("mu")
    with pytest.raises(ValueError, match="each of the 20 elements"):
        posterior.plot_forest("z", labels=["a"])
    with pytest.raises(ValueError, match="each of the 20 elements"):
        posterior.plot_band("z", np.arange(19))
    with pytest.raises(ValueError, match="non-finite"):
        posterior.plot_band("z", np.full(20, np.nan))


def test_printing_keeps_no_copy_of_the_draws():
    result = build_vector_posterior(400)
    str(build_vector_posterior(13))  # imports
    tracemalloc.start()
    str(result)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 400 * 1000 * 8 / 2
