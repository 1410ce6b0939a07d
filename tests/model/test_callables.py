"""How the user's functions are called, and what they may return."""

import functools
import math
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb

PRIORS = {"a": (0, 5), "b": (0, 5)}
POINTS = np.array([[1.0, 2.0], [3.0, 4.0], [2.0, 0.5]])
EXPECTED = [21, 43, 7]


def evaluate_points(likelihood, **options):
    return mb.Model(PRIORS, likelihood, **options).evaluate_likelihood(POINTS)


class CallableObject:
    def __call__(self, b, a):
        return a + 10 * b


@pytest.mark.parametrize(
    ("likelihood", "options"),
    [
        (lambda theta: theta[0] + 10 * theta[1], {}),
        (lambda b, a: a + 10 * b, {}),
        (lambda a, *, b, weight=10: a + weight * b, {}),
        (lambda a, b=7: a + 10 * b, {}),
        (lambda **named: named["a"] + 10 * named["b"], {}),
        (CallableObject(), {}),
        (functools.partial(lambda a, b, weight: a + weight * b, weight=10), {}),
        (lambda theta, weight: theta[0] + weight * theta[1], {"args": (10,)}),
        (lambda theta, b: theta[0] + b * theta[1], {"args": [10]}),
        (lambda a, b, weight: a + weight * b, {"args": (10,)}),
        (lambda a: a[0] + 10 * a[1], {"by_name": False}),
        (lambda theta: theta @ [1, 10], {"vectorized": True}),
        (lambda a, b: (a + 10 * b)[:, None], {"vectorized": True}),
        (lambda a, b: np.array([a + 10 * b]), {}),
        (lambda a, b: np.float32(a + 10 * b), {}),
        (lambda a, b: int(a + 10 * b), {}),
    ],
)
def test_every_calling_convention_gives_the_same_values(likelihood, options):
    assert evaluate_points(likelihood, **options)[:, 0].tolist() == EXPECTED


@pytest.mark.parametrize(
    ("likelihood", "options", "message"),
    [
        (lambda a: a, {}, "by_name"),
        (lambda theta, b=1: 0, {}, "by_name"),
        (lambda a, bb: 0, {}, "by_name.*none is called bb"),
        (lambda theta, x, y: 0, {}, "args="),
        (lambda theta: 0, {"by_name": True}, "none is called theta"),
        (lambda theta, x: 0, {"args": np.arange(3)}, r"args=\(data,\)"),
        (3.0, {}, "must be a function"),
    ],
)
def test_an_ambiguous_signature_is_rejected(likelihood, options, message):
    with pytest.raises(TypeError, match=message):
        mb.Model(PRIORS, likelihood, **options)


def test_a_single_argument_is_by_name_for_priors_and_derived_quantities():
    model = mb.Model(PRIORS, lambda theta, x: x, lambda b: -b, args=(1,), derived={"c": lambda a: 2 * a})
    assert model.evaluate_prior(POINTS) == pytest.approx(-POINTS[:, 1] - math.log(25))
    assert model.compute_columns(POINTS)["c"].tolist() == [2, 6, 4]


def test_a_log_prior_gets_args_only_if_it_needs_them():
    model = mb.Model(["a"], lambda theta, x: 0, lambda theta, x: -x * theta[0], args=(3,))
    assert model.evaluate_prior([[2]]) == [-6]


def test_fixed_values_reach_the_likelihood_and_integers_can_index():
    parameters = {"a": (0, 5), "n": 2, "k": stats.randint(0, 3), "z": mb.Parameter((0, 9), size=2)}
    point = [[1.0, 2.0, 7.0, 8.0]]
    by_vector = mb.Model(parameters, lambda theta: theta @ [1, 10, 100, 1000, 10000])
    by_name = mb.Model(parameters, lambda n, k, z: [5, 6, 7][k] + len(range(n)) + z[1] + 10**-k)
    assert by_vector.evaluate_likelihood(point).item() == 87221
    assert by_name.evaluate_likelihood(point).item() == 17.01


def test_names_that_are_not_normalized_identifiers_are_passed():
    model = mb.Model(dict.fromkeys(["\u00b5", "lambda", "a/b"], (0, 9)), lambda μ, **v: μ + v["lambda"] * v["a/b"])
    assert model.evaluate_likelihood([[1, 2, 3]]).item() == 7


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "returned None"),
        (np.zeros(3), r"shape \(3,\).*np.sum"),
        ((0.0, 1.0), "blobs="),
        (math.inf, r"log_likelihood returned \+inf at a=1, b=2. Return -inf"),
        (1j, "real numbers"),
        ("0", "real numbers"),
        (True, "True or False"),
    ],
)
def test_an_invalid_return_value_raises_a_descriptive_error(returned, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate_points(lambda theta: returned)


def test_a_vectorized_function_that_sums_over_the_batch_is_rejected():
    with pytest.raises(ValueError, match="axis=-1"):
        evaluate_points(lambda theta: np.sum(theta), vectorized=True)


def test_a_log_density_with_a_unit_is_rejected():
    units = pytest.importorskip("astropy.units")
    assert evaluate_points(lambda a, b: (a + 10 * b) * units.m / units.m)[:, 0].tolist() == EXPECTED
    assert evaluate_points(lambda a, b: (a + 10 * b) * units.km / (1000 * units.m))[:, 0] == pytest.approx(EXPECTED)
    with pytest.raises(TypeError, match="no unit"):
        evaluate_points(lambda a, b: a * units.m)


@pytest.mark.parametrize(
    "likelihood", [lambda a, b: np.log(-a), lambda a, b: math.exp(1e4 * a), lambda a, b: np.ma.masked]
)
def test_undefined_values_are_nan_without_warnings(likelihood):
    assert np.isnan(evaluate_points(likelihood)).all()


@pytest.mark.parametrize("vectorized", [False, True])
def test_an_exception_gets_a_note_with_the_parameter_values(vectorized):
    def likelihood(a, b):
        if np.any(a == 3):
            raise KeyError("mine")
        return a

    with pytest.raises(KeyError, match="mine") as raised:
        evaluate_points(likelihood, vectorized=vectorized)
    assert "log_likelihood" in raised.value.__notes__[0]
    assert "a=3, b=4" in raised.value.__notes__[0]


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_function_may_modify_its_argument_and_reuse_its_result(vectorized):
    buffer = np.zeros(3 if vectorized else 1)

    def overwrite_argument(theta):
        buffer[:] = theta @ [1, 10]
        theta[:] = 0
        return buffer[: len(theta)]

    points = POINTS.copy()
    model = mb.Model(
        PRIORS, overwrite_argument, overwrite_argument, vectorized=vectorized, derived={"c": overwrite_argument}
    )
    results = [model.evaluate_likelihood(points)[:, 0], model.evaluate_prior(points) + math.log(25)]
    np.testing.assert_allclose([*results, model.compute_columns(points)["c"]], [EXPECTED] * 3)
    np.testing.assert_array_equal(points, POINTS)


@pytest.mark.parametrize(
    ("likelihood", "vectorized"),
    [
        (lambda a, b: (-a, int(a), b), False),
        (lambda a, b: (-a, np.array([a, b])), False),
        (lambda a, b: (-a, a, b), True),
        (lambda a, b: np.column_stack([-a, a, b]), True),
        (lambda theta: [(-a, a, b) for a, b in theta], True),
    ],
)
def test_blobs_are_accepted_in_every_emcee_format(likelihood, vectorized):
    expected = np.column_stack([-POINTS[:, 0], POINTS])
    np.testing.assert_array_equal(evaluate_points(likelihood, blobs=["x", "y"], vectorized=vectorized), expected)


def test_only_a_rejected_point_may_omit_its_blobs():
    np.testing.assert_array_equal(evaluate_points(lambda theta: -np.inf, blobs="x"), [[-np.inf, np.nan]] * 3)
    with pytest.raises(ValueError, match="1 values, and 2 were expected"):
        evaluate_points(lambda theta: 0.0, blobs="x")


def test_log_prior_is_called_only_inside_the_bounds_and_may_have_a_pole():
    model = mb.Model({"s": (0, 1)}, lambda s: 0, lambda s: -np.log(s) + 0 * math.sqrt(s))
    assert model.evaluate_prior([[-1], [0], [1]]).tolist() == [-math.inf, -math.inf, 0]
    with pytest.raises(ValueError, match=r"log_prior returned \+inf at s=0.5"):
        model.replace(log_prior=lambda s: np.inf).evaluate_prior([[0.5]])


@given(st.lists(st.tuples(st.floats(0, 5), st.floats(0, 5)), max_size=5))
def test_a_batch_equals_its_points_one_at_a_time(rows):
    points = np.reshape(rows, (-1, 2))
    expected = [np.sin(a) * b for a, b in rows]
    for vectorized in (False, True):
        model = mb.Model(PRIORS, lambda a, b: np.sin(a) * b, vectorized=vectorized)
        np.testing.assert_allclose(model.evaluate_likelihood(points)[:, 0], expected)


def test_a_worker_loads_the_likelihood_without_scipy_stats():
    payload = cloudpickle.dumps(mb.Model({"a": stats.norm()}, lambda a: 2 * a).evaluate_likelihood)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)([[2.0]]).item(), 'scipy.stats' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], input=payload).split() == [b"4.0", b"False"]
