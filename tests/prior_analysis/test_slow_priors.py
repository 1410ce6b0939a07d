"""A slow `log_prior` respects `max_seconds`, on a simulated clock that only its calls advance."""

import contextlib
import time

import numpy as np
import pytest

import mcbayes as mb
from mcbayes.inference.prior import estimate_prior_integral
from mcbayes.prior_analysis.reference import get_reference

MAX_OVERRUN_SECONDS = 2  # documented, in addition to one call


class SlowPrior:
    """The constraint x < y. Only allowed points are slow, as when a range check precedes a costly calculation."""

    def __init__(self):
        self.call_seconds = 0.0
        self.now = 0.0

    def __call__(self, x, y):
        if not x < y:
            return -np.inf
        self.now += self.call_seconds
        return 0.0


@pytest.fixture
def log_prior(monkeypatch):
    prior = SlowPrior()
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: prior.now)
    return prior


@pytest.fixture
def model(log_prior):
    return mb.Model({"x": (0, 1), "y": (0, 1)}, lambda x, y: -50 * ((x - 0.3) ** 2 + (y - 0.7) ** 2), log_prior)


def sample_model(model, **options):
    return mb.sample(model, ess=400, seed=1, progress=False, **options)


@pytest.mark.parametrize("has_checkpoint", [False, True])
@pytest.mark.parametrize("call_seconds", [0.01, 3])
def test_prior_analysis_stops_at_max_seconds(model, log_prior, call_seconds, has_checkpoint, tmp_path):
    log_prior.call_seconds = call_seconds
    with pytest.raises(ValueError, match="max_seconds=5 was reached"):
        sample_model(model, max_seconds=5, checkpoint=tmp_path / "fit.ckpt" if has_checkpoint else None)
    assert 5 <= log_prior.now <= 5 + MAX_OVERRUN_SECONDS + call_seconds


@pytest.mark.filterwarnings("ignore::mcbayes.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["ensemble", "quadrature"])
@pytest.mark.parametrize(
    ("call_seconds", "max_seconds"), [pytest.param(0.001, 5, marks=pytest.mark.slow), (0.05, 100), (0.05, 300)]
)
def test_inference_stops_at_max_seconds(model, log_prior, method, call_seconds, max_seconds):
    get_reference(model)
    log_prior.call_seconds = call_seconds
    with contextlib.suppress(ValueError):  # the time can expire before there is a result
        sample_model(model, method=method, max_seconds=max_seconds)
    assert max_seconds <= log_prior.now <= max_seconds + MAX_OVERRUN_SECONDS + call_seconds


def test_the_prior_integral_stops_on_request(model, log_prior):
    get_reference(model)
    log_prior.call_seconds = 0.002
    assert "stopped" in estimate_prior_integral(model, 1, should_stop=lambda: True)
    assert log_prior.now < 1
