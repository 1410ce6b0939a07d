"""The Evaluator outside a run, and what a worker has to import."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator
from tests.execution.scripts import ROOT
from tests.execution.staged_method import BOUNDS

POINTS = np.random.default_rng(0).uniform(-5, 5, (200, 2))
WORKER_SCRIPT = """
import sys
import numpy as np
from mcbayes.execution import worker
from mcbayes.model.outputs import LOG_LIKELIHOOD
worker.store_likelihood("key", sys.stdin.buffer.read())
print(worker.evaluate_chunk("key", LOG_LIKELIHOOD, np.array([[3.0]])).values.item(), "scipy.stats" in sys.modules)
"""


def test_evaluator_needs_no_run():
    model = mb.Model(BOUNDS, lambda a, b: (a - b, a * b), blobs=["product"])
    a, b = POINTS.T
    assert np.array_equal(Evaluator(model).evaluate_likelihood(POINTS), np.column_stack([a - b, a * b]))


def test_keyboard_interrupt_propagates_outside_a_run():
    def raise_interrupt(a, b):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Evaluator(mb.Model(BOUNDS, raise_interrupt)).evaluate_likelihood(POINTS)


def test_worker_loads_the_likelihood_without_the_priors():
    payload = cloudpickle.dumps(mb.Model({"x": stats.gamma(2)}, lambda x: -x).evaluate_likelihood)
    command = [sys.executable, "-c", WORKER_SCRIPT]
    process = subprocess.run(command, input=payload, capture_output=True, check=True, cwd=ROOT, timeout=120)
    assert process.stdout.split() == [b"-3.0", b"False"]
