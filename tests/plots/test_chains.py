import numpy as np
import pytest

from tests.plots.legibility import assert_legible
from tests.results.factories import build_edge_case_posterior, build_posterior, mark_unconverged

NORMAL = np.random.default_rng(0).normal(size=(16, 1000))


@pytest.mark.parametrize("plot", ["trace", "rank"])
@pytest.mark.parametrize("count", [1, 4, pytest.param(13, marks=pytest.mark.slow)])
def test_text_is_legible_and_marks_an_unconverged_result(plot, count):
    posterior = mark_unconverged(build_edge_case_posterior(400))
    figure = getattr(posterior, plot)(posterior.names[-count:])
    assert len(figure.axes) == count
    assert "NOT CONVERGED" in figure.get_suptitle()
    assert_legible(figure)


def test_trace_shows_chains_from_across_the_run():
    panel = build_posterior({"x": NORMAL.ravel()}, chains=16).trace().axes[0]
    for line, chain in zip(panel.lines, [0, 4, 8, 12], strict=True):
        steps, values = line.get_data()
        np.testing.assert_array_equal(values, NORMAL[chain, steps])


def test_ranks_are_flat_unless_a_group_differs_even_for_integers():
    shifted = NORMAL + (np.arange(16) < 4)[:, None]
    figure = build_posterior({"tied": (NORMAL > 0).ravel(), "shifted": shifted.ravel()}, chains=16).rank()
    tied, unmixed = (np.array([stairs.get_data().values for stairs in panel.patches]) for panel in figure.axes)
    assert np.abs(tied - 1).max() < 4 / np.sqrt(200)
    assert unmixed[0, -1] > 2


@pytest.mark.parametrize("size", [1, 3, 400])
def test_single_chain(size):
    posterior = build_posterior({"x": NORMAL[0, :size]}, chains=1)
    assert len(posterior.rank().axes[0].patches) == min(4, size)
    assert len(posterior.trace().axes[0].lines[0].get_xdata()) == size


@pytest.mark.parametrize(("shift", "percentage"), [(0, "50%"), (9, "100%")])
def test_nan_draws_are_counted_in_the_title(shift, percentage):
    draws = np.random.default_rng(0).permutation(np.linspace(-1, 1, 800))
    posterior = build_posterior({"x": draws}, derived={"root": lambda x: np.sqrt(x - shift)}, chains=8)
    for figure in (posterior.trace(["x", "root"]), posterior.rank(["x", "root"])):
        figure.canvas.draw()
        assert [panel.get_title() for panel in figure.axes] == ["x", f"root ({percentage} not finite)"]
