"""`gradient=`, `batch_size=` and the gradient of the prior, against hand-written derivatives and full differences."""

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator
from mcbayes.model.gradients import GRADIENT
from mcbayes.model.prior_gradient import compute_prior_gradient

PARAMETERS = {"a": (-5, 5), "c": 2.0, "z": mb.Parameter((-5, 5), size=2)}
POINTS = np.array([[1.0, 2.0, 3.0], [0.5, -1.0, 4.0]])
EXPECTED_ROWS = np.array([[-15, -4, -4, -6], [-17.5, -2, 2, -8]])


def compute_log_likelihood(a, c, z):
    return -c * a**2 - np.sum(z**2, axis=-1)


@pytest.mark.parametrize(
    ("gradient", "options"),
    [
        (lambda a, c, z: np.r_[-2 * c * a, -(a**2), -2 * z], {}),
        (lambda a, c, z: np.r_[-2 * c * a, -2 * z], {}),
        (lambda a, c, z: (-2 * c * a, 0, -2 * z), {}),
        (lambda a, c, z: np.column_stack([-2 * c * a, -(a**2), -2 * z]), {"vectorized": True}),
        (lambda a, c, z: (-2 * c * a, -2 * z), {"vectorized": True, "batch_size": 3}),
    ],
)
def test_every_form_of_gradient_gives_the_derivatives_of_the_sampled_parameters(gradient, options):
    model = mb.Model(PARAMETERS, compute_log_likelihood, gradient=gradient, **options)
    np.testing.assert_allclose(Evaluator(model).evaluate_output(GRADIENT, POINTS), EXPECTED_ROWS)


@pytest.mark.parametrize("result", [np.zeros(5), None, {"a": 1.0}, "text"])
def test_gradient_of_the_wrong_form_states_the_expected_shape(result):
    model = mb.Model(PARAMETERS, compute_log_likelihood, gradient=lambda a, c, z: result)
    with pytest.raises(mb.exceptions.ReturnValueError, match=r"shape \(4,\): the derivatives for a, c, z"):
        Evaluator(model).evaluate_output(GRADIENT, POINTS)


def test_gradient_is_not_called_where_the_likelihood_is_zero():
    model = mb.Model({"a": (-1, 1)}, lambda a: -a if a > 0 else -np.inf, gradient=lambda a: -1 / int(a > 0))
    rows = Evaluator(model).evaluate_output(GRADIENT, np.array([[0.5], [-0.5]]))
    np.testing.assert_array_equal(rows, [[-0.5, -1], [-np.inf, np.nan]])


def test_gradient_follows_the_last_element_of_a_simplex():
    counts = np.array([1.0, 2.0, 3.0])
    parameters = {"p": mb.Parameter(stats.dirichlet([1, 1, 1]), size=3)}
    model = mb.Model(parameters, lambda p: counts @ np.log(p), gradient=lambda p: counts / p)
    rows = Evaluator(model).evaluate_output(GRADIENT, np.array([[0.25, 0.25]]))
    np.testing.assert_allclose(rows[0, 1:], [4 - 6, 8 - 6])


def test_new_likelihood_removes_the_old_gradient():
    model = mb.Model({"a": (-1, 1)}, lambda a: a, gradient=lambda a: 1.0)
    assert model.replace(parameters={"a": (0, 1)}).has_gradient
    assert not model.replace(log_likelihood=lambda a: -a).has_gradient


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "torch"}, "backend must be"),
        ({"batch_size": 8}, "needs vectorized=True"),
        ({"batch_size": 0, "vectorized": True}, "batch_size"),
        ({"gradient": np.ones(1)}, "gradient must be a function"),
        ({"backend": "jax", "vectorized": True}, "Omit vectorized"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mb.Model({"a": (-1, 1)}, lambda a: a, **options)


def test_batch_size_fixes_the_shape_and_padding_is_not_counted():
    shapes, distinct_points = set(), set()

    def record_batch(points):
        shapes.add(points.shape)
        distinct_points.update(map(tuple, points))
        return -0.5 * np.sum(points**2, axis=1)

    model = mb.Model({"a": (-9, 9), "b": (-9, 9)}, record_batch, vectorized=True, batch_size=24)
    posterior = mb.sample(model, ess=200, seed=0, progress=False)
    assert shapes == {(24, 2)}
    assert posterior.diagnostics.calls == pytest.approx(len(distinct_points), rel=0.05)


def test_prior_gradient_matches_differences_of_the_whole_prior():
    parameters = {
        "mu": stats.cauchy(1, 2),
        "tau": stats.lognorm(0.5),
        "fixed": 3.0,
        "z": mb.Parameter(mb.Conditional(stats.t, df="fixed", loc="mu", scale="tau"), size=3),
        "y": mb.Parameter(mb.Conditional(stats.norm, loc="z", scale=lambda tau, mu: tau + mu**2), size=3),
        ("u", "v"): stats.multivariate_normal([1, 2], [[2, 1], [1, 3]]),
        "p": mb.Parameter(stats.dirichlet([2, 3, 4]), size=3),
    }
    model = mb.Model(parameters, lambda mu, u: 0.0, lambda p, u: p[2] * np.sin(u), by_name=True)
    points = model.declared.draw_points(np.random.default_rng(0), 5)
    offsets = 1e-6 * np.eye(points.shape[1])
    differences = [model.evaluate_prior(points + each) - model.evaluate_prior(points - each) for each in offsets]
    gradient = compute_prior_gradient(model, points, np.ones_like(points))
    np.testing.assert_allclose(gradient, np.transpose(differences) / 2e-6, rtol=1e-5, atol=1e-6)
