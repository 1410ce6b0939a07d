"""A staged method that uses RunContext as a sampler does. Each batch depends on every bit of the earlier values."""

import hashlib
from dataclasses import dataclass

import numpy as np

import mcbayes as mb
from mcbayes.execution.run_context import RunContext
from mcbayes.numerics.arrays import Array
from mcbayes.serialization.schema import Schema
from mcbayes.serialization.state import StateCodec

BOUNDS = {"a": (-5, 5), "b": (-5, 5)}


def evaluate_gaussian(theta):
    return -0.5 * (theta[0] ** 2 + (theta[1] - 1) ** 2)


class CountingLikelihood:
    """A Gaussian log-likelihood that counts its calls, and calls `action` on call number `action_call_index`."""

    def __init__(self, action_call_index=None, action=None):
        self.call_count, self.action_call_index, self.action = 0, action_call_index, action

    def __call__(self, theta):
        self.call_count += 1
        if self.call_count == self.action_call_index:
            self.action()
        return evaluate_gaussian(theta)


@dataclass(frozen=True)
class StagedState:
    stage: int
    rows: Array


STATE_CODEC = StateCodec(StagedState, [Schema(StagedState, "State", {"stage": "stage", "rows": "rows"})])


def run_stages(model, context, stages=4, sizes=(30, 7, 50)):
    """Return one row per evaluation: the point and then its values."""
    state = context.restore_state(STATE_CODEC) or StagedState(0, np.empty((0, len(model.free) + 1 + len(model.blobs))))
    while state.stage < stages:
        rows = state.rows
        for size in sizes:
            context.report_progress("stepping", len(rows), stages * sum(sizes))
            history = int.from_bytes(hashlib.sha256(rows.tobytes()).digest())
            points = np.random.default_rng([context.seed, history]).uniform(-5, 5, (size, len(model.free)))
            rows = np.vstack([rows, np.hstack([points, context.evaluator.evaluate_likelihood(points)])])
        state = StagedState(state.stage + 1, rows)
        context.commit_state(state)
    return state.rows


TOTAL_CALL_COUNT = 4 * 87


def run_staged_method(model=evaluate_gaussian, *, seed=1, stages=4, sizes=(30, 7, 50), **options):
    model = model if isinstance(model, mb.Model) else mb.Model(BOUNDS, model)
    with RunContext(model, seed=seed, **options) as context:
        rows = run_stages(model, context, stages, sizes)
    assert context.call_count == len(rows)
    return rows
