"""The comparison of a user's gradient with finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.protocols import Problem
from mcbayes.inference.gradient.verification import verify_gradient


def verify_model(model):
    verify_gradient(Problem(model), Evaluator(model))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.integers(-20, 20), st.sampled_from([0, 1e6]), st.sampled_from([1, 1e4]), st.sampled_from([-1, 0, 1.1, np.nan])
)
def test_only_the_wrong_derivative_is_named(exponent, constant, frequency, factor):
    unit = 10.0**exponent
    model = mb.Model(
        {"a": (0, 5), "b": stats.norm(0, unit)},
        lambda a, b: constant - np.abs(a - 2) + np.sin(frequency * b / unit),
        gradient=lambda a, b, factor=1: (-np.sign(a - 2), factor * frequency / unit * np.cos(frequency * b / unit)),
    )
    verify_model(model)
    gradient = model.evaluate_likelihood.gradient.function.function
    with pytest.raises(ValueError, match="log_likelihood for 'b': "):
        verify_model(model.replace(gradient=lambda a, b: gradient(a, b, factor)))


@pytest.mark.parametrize(
    "log_likelihood",
    [lambda a: float(-(np.float32(a) ** 2)), lambda a: -(a**2) + 1e-6 * np.sin(1e13 * a), lambda a: 1e15 - a**2],
    ids=["float32", "solver noise", "rounding"],
)
def test_imprecise_likelihood_raises_no_false_alarm(log_likelihood):
    verify_model(mb.Model({"a": (-3, 3)}, log_likelihood, gradient=lambda a: -2 * a))


def test_sample_checks_the_gradient_first():
    model = mb.Model({"z": mb.Parameter((-3, 3), size=3)}, lambda z: -z @ z, gradient=lambda z: -2 * z * [1, 1, 2])
    with pytest.raises(ValueError, match=r"for 'z\[2\]': "):
        mb.sample(model, max_calls=200, progress=False)
