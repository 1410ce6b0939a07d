"""A method plugs in through the registry, and `api` completes its result."""

import math

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.api.methods import METHOD_REGISTRY, MethodRegistration
from mcbayes.inference.common.protocols import MethodResult
from mcbayes.stats.diagnostics import Diagnostics, Evidence


class GridMethod:
    """The midpoint rule, for one bounded parameter."""

    def __init__(self, *, ess):
        self.point_count = int(ess)

    def run_inference(self, problem, context):
        ((low, high),) = problem.reference.bounds
        step = (high - low) / self.point_count
        grid = low + step * (np.arange(self.point_count)[:, None] + 0.5)
        log_prior, values = problem.evaluate_prior(grid), context.evaluator.evaluate_likelihood(grid)
        densities = np.exp(log_prior + values[:, 0])
        rows = np.random.default_rng(context.seed).choice(len(grid), (1, len(grid)), p=densities / densities.sum())
        return MethodResult(
            points=grid[rows],
            log_prior=log_prior[rows],
            log_likelihood=values[rows, 0],
            blobs=values[rows, 1:],
            diagnostics=Diagnostics(self.point_count, 1.0, context.call_count),
            map_point=grid[densities.argmax()],
            log_integral=Evidence(math.log(step * densities.sum()), 0.0),
        )


def test_registered_method_gets_a_normalized_evidence_and_a_checkpoint(monkeypatch, tmp_path):
    monkeypatch.setattr("mcbayes.api.methods.GridMethod", GridMethod, raising=False)
    monkeypatch.setitem(METHOD_REGISTRY, "grid", MethodRegistration("mcbayes.api.methods:GridMethod", ("ess",)))
    model = mb.Model({"x": (-8, 8)}, lambda x: -0.5 * x**2, lambda x: -7 - 0.5 * x**2, derived={"y": lambda x: 2 * x})
    options = {"method": "grid", "ess": 500, "checkpoint": tmp_path / "fit", "progress": False}
    posterior = mb.sample(model, seed=1, **options)

    assert posterior.method == "grid"
    assert np.array_equal(posterior["y"], 2 * posterior["x"])
    assert posterior.evidence.log == pytest.approx(-0.5 * math.log(2), abs=4 * posterior.evidence.error)
    assert np.array_equal(mb.sample(model, **options).points, posterior.points)


@pytest.mark.parametrize("method", ["ensemble", "quadrature"])
def test_nan_beside_the_posterior_raises_with_the_draws(method):
    model = mb.Model({"x": (-9, 9)}, lambda x: -0.5 * x**2 if x < 1 else np.nan)
    with pytest.raises(ValueError, match="log_likelihood returned NaN") as raised:
        mb.sample(model, method=method, ess=400, seed=1, progress=False)
    posterior, expected = raised.value.posterior, stats.truncnorm(-9, 1)
    assert not posterior.diagnostics.converged
    assert len(posterior.points) >= 400
    assert posterior["x"].mean() == pytest.approx(expected.mean(), abs=4 * expected.std() / math.sqrt(400))
