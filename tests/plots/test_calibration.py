import numpy as np

from mcbayes.analysis.calibration import Calibration
from mcbayes.model.variable import Variable


def test_miscalibrated_quantity_is_shown_outside_its_band():
    ranks = np.random.default_rng(0).random((100, 20))
    ranks[:, 19] **= 3
    figure = Calibration(tuple(Variable(f"${i}") for i in range(20)), ranks, 0, 0).plot()
    figure.canvas.draw()
    assert len(figure.axes) == 16
    assert figure.get_suptitle().startswith("NOT CALIBRATED")
    last = figure.axes[-1]
    grid, excess = last.lines[-1].get_data()
    assert "too high" in last.get_title()
    assert np.allclose(excess, (ranks[:, 19, None] < grid).mean(axis=0) - grid)
    assert excess.max() > last.collections[0].get_paths()[0].vertices[:, 1].max()
