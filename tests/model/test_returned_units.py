"""A quantity that a function returns is converted, never stripped of its unit."""

import numpy as np
import pytest

import mcbayes as mb


def test_returned_pint_quantity_is_converted():
    units = pytest.importorskip("pint").UnitRegistry()
    derived = {"ratio": lambda x: x * units.m / units.km, "length": mb.Derived(lambda x: x * units.m, unit="cm")}
    model = mb.Model({"x": (0, 5)}, lambda x: -x * units.km / units.m, derived=derived)
    points = np.array([[2.0]])
    columns = model.compute_columns(points)
    actual = [model.evaluate_likelihood(points).item(), columns["ratio"].item(), columns["length"].item()]
    assert actual == pytest.approx([-2000, 0.002, 200])
    with pytest.raises((TypeError, ValueError), match="no unit"):
        mb.Model({"x": (0, 5)}, lambda x: -x * units.m).evaluate_likelihood(points)
