"""The detection of a narrow mode from one evaluated point in its far tail."""

import numpy as np
import pytest

from mcbayes.inference.common.log_density import evaluate_density
from mcbayes.inference.common.mode_search.narrow_modes import find_narrow_modes
from mcbayes.inference.common.mode_search.search import find_modes
from tests.benchmarks.mode_search import build_box_problem

CENTER, WIDTH = np.array([0.5, -1, 0.2, 0.8]), 1e-2


@pytest.mark.parametrize("has_narrow_mode", [True, False])
def test_tail_a_thousandth_of_the_broad_density_leads_to_the_top(has_narrow_mode):
    def evaluate_likelihood(points):
        broad = -0.5 * np.sum(points**2, axis=1) - 0.01 * points[:, 0] ** 4
        narrow = 17 - 0.5 * np.sum(((points - CENTER) / WIDTH) ** 2, axis=1)
        return np.logaddexp(broad, narrow) if has_narrow_mode else broad, points[:, :0]

    problem, rng = build_box_problem([(-10, 10)] * 4, evaluate_likelihood), np.random.default_rng(0)
    modes = find_modes(problem, rng).modes
    evaluated = evaluate_density(problem.density, np.vstack([rng.normal(size=(3000, 4)), CENTER + 3.5 * WIDTH]))
    call_count = problem.density.call_count
    tops = find_narrow_modes(evaluated, modes, problem.density)
    if has_narrow_mode:
        np.testing.assert_allclose(tops.points[0], CENTER, atol=WIDTH)
    else:
        assert (len(tops), problem.density.call_count) == (0, call_count)
