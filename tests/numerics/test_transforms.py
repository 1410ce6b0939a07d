from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcbayes.numerics import transforms
from mcbayes.numerics.transforms import ASINH, LINEAR, PROBIT, SOFT_LOG, ElementwiseTransform
from mcbayes.numerics.triangular_fit import fit_triangular_map

BOUNDS = [(0, 1), (0, np.inf), (-np.inf, 1), (-np.inf, np.inf)]


@given(
    st.sampled_from([*product([SOFT_LOG, PROBIT], BOUNDS[:3]), *product([LINEAR, ASINH], BOUNDS)]),
    st.integers(-30, 30),
    st.floats(0.02, 20),
)
def test_elementwise_inverse_and_slopes_in_any_unit(kind_and_bounds, exponent, scale):
    (kind, bounds), unit = kind_and_bounds, 10.0**exponent
    fields = (np.array([unit * value]) for value in (0.3, scale, *bounds))
    transform = ElementwiseTransform(np.array([kind]), *fields, np.zeros(1, bool))
    points, step = unit * np.array([[0.001], [0.2], [0.7], [0.999]]), 1e-7 * unit
    transformed, log_slopes = transform.transform_coordinates(points)
    np.testing.assert_allclose(transform.apply_inverse(transformed), points, rtol=1e-8)
    differences = transform.apply_forward(points + step)[0] - transform.apply_forward(points - step)[0]
    np.testing.assert_allclose(differences / (2 * step), np.exp(log_slopes), rtol=1e-5)


def build_unconstraining_transform(points):
    bounds = np.array([[-np.inf, 20], [-20, np.inf], [-50, 50]])
    return transforms.fit_unconstraining_transform(points, bounds, is_scale_free=np.array([True, True, False]))


def build_triangular_map(points):
    triangular_map = fit_triangular_map(points, np.full(len(points), 1 / len(points)), len(points))
    assert triangular_map.log_scales[:, 1:].any()
    return triangular_map


@pytest.mark.parametrize("build_transform", [build_unconstraining_transform, build_triangular_map])
def test_transform_protocol_matches_a_numerical_jacobian(build_transform):
    x, y, z = np.random.default_rng(0).normal(size=(3, 2000))
    points = np.column_stack([x, np.exp(x / 2) * y, x**2 + z])
    transform, points = build_transform(points), points[:10]
    transformed, log_jacobian = transform.apply_forward(points)
    np.testing.assert_allclose(transform.apply_inverse(transformed), points, atol=1e-10)
    columns = [
        (transform.apply_forward(points + step)[0] - transform.apply_forward(points - step)[0]) / 2e-6
        for step in 1e-6 * np.eye(3)
    ]
    np.testing.assert_allclose(log_jacobian, np.linalg.slogdet(np.stack(columns, axis=-1)).logabsdet, atol=1e-6)


def test_wrapping_changes_only_periodic_values_outside_the_bounds():
    points = np.array([[0.1, 400.0], [-190.0, 0.1], [900.0, -400.0]])
    wrapped = transforms.wrap_periodic_columns(points, np.array([[-180, 180]] * 2), np.array([True, False]))
    assert wrapped.tolist() == [[0.1, 400], [170, 0.1], [-180, -400]]
    assert points[1, 0] == -190


def test_dequantization_is_invertible_and_fills_the_bounds():
    rng, integer = np.random.default_rng(0), np.array([True, False])
    points = np.column_stack([rng.integers(-2, 4, 5000), rng.random(5000)])
    dequantized = transforms.dequantize_points(points, integer, rng)
    np.testing.assert_array_equal(transforms.quantize_points(dequantized, integer), points)
    bounds = transforms.dequantize_bounds(np.array([[-2, 3], [0, 1]]), integer)
    np.testing.assert_allclose([dequantized.min(axis=0), dequantized.max(axis=0)], bounds.T, atol=0.02)
