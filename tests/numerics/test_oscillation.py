import numpy as np
import pytest

from mcbayes.numerics.oscillation import find_undersampled_changes, fit_oscillation

VALUES = np.sort(10 ** np.random.default_rng(0).uniform(0, 3, 200))


@pytest.mark.parametrize(("exponent", "rate"), [(1, 2e3), (-1, 1e6)])
def test_coordinate_and_cycle_count_are_recovered(exponent, rate):
    phases = 2 * np.pi * rate * VALUES**exponent
    changes = find_undersampled_changes(np.sin(phases), 0)
    oscillation = fit_oscillation(VALUES, np.cos(phases) * exponent * phases / VALUES, changes, 1, 1000)
    assert oscillation.exponent == exponent
    assert 0.5 < oscillation.cycle_count / (rate * abs(1000.0**exponent - 1)) < 2
    np.testing.assert_allclose(oscillation.compute_values(np.array([0, 1])), [1, 1000])


def test_resolved_curve_is_not_undersampled():
    assert not find_undersampled_changes(np.sin(np.log(VALUES)), 0).size
