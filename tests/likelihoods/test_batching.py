"""Functions run on many parameter sets at once only where that gives the values of running them one by one."""

import contextlib
import math
import tracemalloc

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from mcbayes import likelihoods as lk
from mcbayes.likelihoods.arguments import CHUNK_ELEMENTS, FunctionArgument

X = np.linspace(0.5, 3, 6)
MATRIX = np.arange(18.0).reshape(6, 3)
BUFFER = np.empty(6)


def accumulate_in_place(a, b):
    total = a * X
    alias, first = total[2:], total[0]
    total += b
    alias *= 2
    a += 1
    return total + a + first


def iterate_to_convergence(a, b):
    angle, step = X, 1
    while np.max(np.abs(step)) > 1e-3:
        step = X + 0.5 * np.tanh(a) * np.sin(angle) - angle
        angle = angle + step
    return angle * b


def suppress_exceptions(a, b):
    with contextlib.suppress(Exception):
        if a > 1.9:
            return 0 * X
    return b * X


def reuse_buffer(a, b):
    BUFFER[:] = a * X + b
    return BUFFER


BATCHED = {
    "arithmetic": lambda a, b: a * np.exp(-b * X) + X**a / (1 + abs(b)),
    "special": lambda a, b: special.erf(a * X) * np.sinc(b * X),
    "one number": lambda a, b: a * b,
    "where": lambda a, b: np.where((a < X) & (b > 0), a, np.clip(b * X, 0, 1)),
    "sum": lambda a, b: a * X / np.sum(a * X + b),
    "max": lambda a, b: (a * X - b) / (a * X - b).max(),
    "mean of a number": lambda a, b: np.mean(a) * X + np.max(b),
    "first axis": lambda a, b: np.sum((a * X)[:, None] * X**b, axis=0),
    "cumsum": lambda a, b: np.cumsum(a * X + b),
    "reversed": lambda a, b: (a * X + b)[::-1] - (a * X)[0],
    "indexed": lambda a, b: (a * X)[[0, 0, 2, 2, 5, 1]] + b,
    "length": lambda a, b: a * X / len(b * X) + np.size(a),
    "type check": lambda a, b: a * X if np.isscalar(a) and isinstance(b, float) else 0 * X,
    "integral": lambda a, b: np.trapezoid(np.exp(-a * X[:, None] * X + b), X),
    "complex": lambda a, b: np.abs(1 / (X - a + 1j * b)) + (a * 1j * X).imag,
    "vector": lambda z: MATRIX @ z + z[0] * z.sum() + np.dot(z, MATRIX.T),
    "unpacked": lambda z: sum(c * X**k for k, c in enumerate(z)),
    "in place": accumulate_in_place,
}
SEQUENTIAL = {
    "branch": lambda a, b: a * X if a > 1.9 else b * X,
    "any": lambda a, b: 0 * X if np.any(a > 1.9) else b * X,
    "builtin max": lambda a, b: max(a, b) * X,
    "math": lambda a, b: math.exp(a) * X + b,
    "list": lambda a, b: np.sum([a, b]) * X,
    "polyval": lambda a, b: np.polyval([a, b], X),
    "sort": lambda a, b: np.sort(np.sin(a * X + b)),
    "roll": lambda a, b: np.roll(a * X, 1) + b,
    "scipy.stats": lambda a, b: stats.norm.pdf(X, a, abs(b) + 1),
    "pandas": lambda a, b: (a * pd.Series(X) + b).cumsum(),
    "mask": lambda a, b: np.sum((b * X)[a < X]) * X,
    "mixed widths": lambda a, b: a if a > 1 else b * X,
    "iterates": iterate_to_convergence,
    "swallows": suppress_exceptions,
    "buffer": reuse_buffer,
}


@pytest.mark.parametrize("name", [*BATCHED, *SEQUENTIAL])
@pytest.mark.parametrize("n", [1, 3, 6, 50])  # the sizes of z and of the data among them
def test_values_are_those_of_plain_calls(name, n):
    function = {**BATCHED, **SEQUENTIAL}[name]
    rng = np.random.default_rng(n)
    values = {"a": rng.uniform(0, 2, n), "b": rng.normal(size=n), "z": rng.normal(size=(n, 3))}
    original = {key: value.copy() for key, value in values.items()}
    argument = FunctionArgument("mean", function, (6,))
    result = argument.evaluate(values) + np.zeros(6)
    expected = [np.zeros(6) + np.asarray(function(*(original[key][i] for key in argument.names))) for i in range(n)]
    assert result == pytest.approx(np.array(expected), rel=1e-12, abs=1e-14)
    assert argument._is_batched == (name in BATCHED)
    assert all(np.array_equal(values[key], original[key]) for key in values)


@pytest.mark.parametrize("power", [2, 0.5, -1, 1.7])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a**b,
        lambda a, b: (a * X) ** b,
        lambda a: np.exp((a * X)[::-1]),
        lambda a, b: X[::-1] ** (a * 0 + b),
        lambda a: np.arctan2(X[::-1], a) + (a * X) ** 1.3,
    ],
)
def test_numpys_fast_paths_do_not_depend_on_the_batch(function, power):
    values = {"a": np.random.default_rng(0).uniform(0, 9, 200), "b": np.full(200, power, float)}
    argument = FunctionArgument("mean", function, (6,))
    sequential = [argument.evaluate({key: value[[row]] for key, value in values.items()}) for row in range(200)]
    assert np.array_equal(np.concatenate(sequential), argument.evaluate(values))


def test_random_function_is_not_given_one_draw_for_all_sets():
    rng = np.random.default_rng(0)
    means = lk.Normal(X, lambda a: a + rng.normal(size=6), 1).expected({"a": np.zeros(4)})
    assert len(np.unique(means)) == means.size


def test_function_that_caches_its_arguments_is_correct():
    cache = {"a": None}

    def cached(a):
        last, cache["a"] = cache["a"], a
        if last != a:
            cache["result"] = a * X
        return cache["result"]

    likelihood, a = lk.Normal(X, cached, 1), np.array([1.0, 1.0, 2.0])
    assert np.array_equal(likelihood.expected({"a": a}), a[:, None] * X)

    logged = lk.Normal(X, lambda a: cache.update(a=a) or a * X, 1)
    assert logged(a=2.0) == cloudpickle.loads(cloudpickle.dumps(logged))(a=2.0)


def test_integer_parameters_can_index_and_do_not_overflow():
    values = {"k": np.array([2, 70])}
    assert lk.Normal(X, lambda k: X[:k].sum(), 1).expected(values)[:, 0] == pytest.approx([X[:2].sum(), X.sum()])
    assert lk.Normal(X, lambda k: 2**k + 10**-k, 1).expected(values)[:, 0] == pytest.approx([4.01, 2.0**70])


@pytest.mark.parametrize(("data", "inner"), [(30_000, 1), (2, 30_000)])
def test_memory_is_bounded_for_many_data_and_for_wide_intermediates(data, inner):
    grid = np.ones((data, inner))
    likelihood = lk.Normal(np.zeros(data), lambda a: np.mean(a * grid, axis=1), 1)
    tracemalloc.start()
    likelihood.evaluate({"a": np.linspace(0, 1, 500)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 8 * CHUNK_ELEMENTS


OPERATIONS = [np.sin, np.cumsum, np.sum, np.max, np.std, lambda v: v * X, lambda v: v**2, lambda v: (v * X)[::-1]]


@given(st.lists(st.sampled_from(OPERATIONS), max_size=5), st.integers(1, 8))
def test_any_chain_of_operations_matches_plain_calls(operations, n):
    def function(a):
        for operation in operations:
            a = operation(a)
        return a * np.ones(6) if np.size(a) == 1 else a

    a = np.linspace(-1, 2, n)
    result = FunctionArgument("mean", function, (6,)).evaluate({"a": a})
    assert result == pytest.approx(np.array([function(value) for value in a]), rel=1e-10, abs=1e-12)


def catch_floating_point_error(a):
    try:
        with np.errstate(all="raise"):
            return np.sqrt(a) * X
    except FloatingPointError:
        return 0 * a * X


def write_to_output_array(a):
    result = a * X
    np.exp(a, out=result)
    return result


@pytest.mark.parametrize(
    "function",
    [
        catch_floating_point_error,
        write_to_output_array,
        lambda n: ((n > 1) + (n - 1 > 1)) * X,
        lambda n: n * X * (2 if isinstance(n + 1, int) else 1),
        lambda n: 3**n % 7 * X,
        lambda n: np.arctan2(-n, -X),
    ],
)
def test_function_that_agrees_at_the_first_set_is_right_at_the_others(function):
    values = {"a": np.array([1.0, -1, 2, 3, 4, 5]), "n": np.array([0, 1, 2, 3, 0, 60])}
    argument = FunctionArgument("mean", function, (6,))
    expected = [function(value if value.dtype == float else int(value)) for value in values[argument.names[0]]]
    assert argument.evaluate(values) == pytest.approx(np.array(expected), rel=1e-12)


def test_common_integer_operations_run_in_batches():
    argument = FunctionArgument("mean", lambda n: np.where(n - 1 > X, X**n / (2 * n + 1), (-1) ** n), (6,))
    argument.evaluate({"n": np.arange(4)})
    assert argument._is_batched
