"""`backend="jax"`, against NumPy."""

import cloudpickle
import numpy as np
import pytest

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator
from mcbayes.model.gradients import GRADIENT

jax = pytest.importorskip("jax")
jnp = jax.numpy

DATA = 1e9 + np.arange(5.0)  # float32 cannot resolve these
PARAMETERS = {"mean": (1e9 - 9, 1e9 + 9), "sd": 2.0}
POINTS = 1e9 + np.linspace(-1, 1, 70)[:, None]


def compute_log_likelihood(mean, sd):
    return -0.5 * jnp.sum((DATA - mean) ** 2) / sd**2, mean - 1e9


@pytest.mark.parametrize("batch_size", [None, 8])
def test_values_blobs_and_gradients_are_float64_from_two_compilations(batch_size, caplog):
    model = mb.Model(PARAMETERS, compute_log_likelihood, blobs=["offset"], backend="jax", batch_size=batch_size)
    residuals = DATA - POINTS
    expected = np.column_stack([-np.sum(residuals**2, axis=1) / 8, POINTS - 1e9, residuals.sum(axis=1) / 4])
    with jax.log_compiles():
        for count in (1, 7, 70):
            np.testing.assert_allclose(model.evaluate_likelihood(POINTS[:count]), expected[:count, :2], rtol=1e-12)
            rows = Evaluator(model).evaluate_output(GRADIENT, POINTS[:count])
            np.testing.assert_allclose(rows, expected[:count], rtol=1e-12)
    assert sum(record.getMessage().startswith("Compiling") for record in caplog.records) == 2
    assert jnp.ones(1).dtype == np.float32

    copy = cloudpickle.loads(cloudpickle.dumps(model.evaluate_likelihood))
    np.testing.assert_allclose(copy(POINTS), expected[:, :2], rtol=1e-12)


@pytest.mark.parametrize(
    ("log_likelihood", "message"),
    [
        (lambda a: a if a > 0 else 0.0, "jnp.where in place of an if"),
        (lambda a: a * jnp.ones(3), "Sum the terms"),
        (lambda a: jnp.float32(a), "needs float64"),
    ],
)
def test_function_that_cannot_be_compiled_states_the_remedy(log_likelihood, message):
    model = mb.Model({"a": (-1, 1)}, log_likelihood, backend="jax")
    with pytest.raises(Exception, match=message):
        model.evaluate_likelihood(np.zeros((1, 1)))
