import numpy as np
from scipy.optimize import lsq_linear

from mcbayes.numerics.box_quadratic import maximize_box_quadratic


def test_steps_match_bounded_least_squares_in_any_units():
    rng = np.random.default_rng(0)
    units = np.array([1e-20, 1, 1e20])
    designs, targets = rng.normal(size=(30, 8, 3)), 3 * rng.normal(size=(30, 8))
    scaled = designs / units
    steps, gains = maximize_box_quadratic(np.vecmat(targets, scaled), scaled.mT @ scaled, -0.5 * units, units)
    fits = [lsq_linear(design, target, (-0.5, 1), "bvls") for design, target in zip(designs, targets, strict=True)]
    np.testing.assert_allclose(steps / units, [fit.x for fit in fits], atol=1e-9)
    np.testing.assert_allclose(gains, np.vecdot(targets, targets) / 2 - [fit.cost for fit in fits], atol=1e-9)


def test_coordinate_without_curvature_does_not_move():
    steps, _ = maximize_box_quadratic(np.ones((1, 2)), np.diag([2.0, 0])[None], -np.ones(2), np.ones(2))
    np.testing.assert_allclose(steps, [[0.5, 0]])
