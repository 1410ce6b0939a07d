"""Runs of the ordinary sampler inside a surrogate run: on the emulator, or on the true likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcbayes.distributions.fitted_density import fit_density
from mcbayes.execution.budget import Budget
from mcbayes.execution.evaluator import Evaluator
from mcbayes.execution.run_context import SEED_BIT_COUNT, RunContext
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import MethodResult, Problem
from mcbayes.inference.mcmc.sampler import EnsembleMethod
from mcbayes.inference.mcmc.state import SamplerState
from mcbayes.inference.surrogate.archive import EvaluationArchive
from mcbayes.inference.surrogate.emulator import Emulator
from mcbayes.model.model import Model
from mcbayes.model.outputs import RESIDUALS, LikelihoodOutput
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.reference import PriorReference
from mcbayes.prior_analysis.reference_distributions import ReferenceDistribution
from mcbayes.serialization.state import StateCodec

EMULATOR_SEARCH_EFFORT = 0.25  # heuristic: every start is already near the posterior


class SubstituteEvaluator(Evaluator):
    """An `Evaluator` whose rows come from `compute_rows(output, points)`. `budget` only counts the points."""

    def __init__(self, model: Model, compute_rows: Callable[[LikelihoodOutput, Array], Array], budget: Budget) -> None:
        super().__init__(model, budget=budget)
        self._compute_rows = compute_rows

    def evaluate_output(self, output: LikelihoodOutput, points: Array) -> Array:
        if not len(points):
            return super().evaluate_output(output, points)
        rows = self._compute_rows(output, points)
        self._budget.call_count += len(points)
        return rows


class _NestedContext(RunContext):
    """A run from `state` without a checkpoint of its own, whose events and progress are those of `parent`."""

    def __init__(
        self,
        parent: RunContext,
        model: Model,
        seed: int,
        compute_rows: Callable[[LikelihoodOutput, Array], Array],
        state: Any = None,
    ) -> None:
        super().__init__(model, seed=seed)
        self.evaluator = SubstituteEvaluator(model, compute_rows, self.budget)
        self._parent, self._state = parent, state

    def restore_state[State](self, state_codec: StateCodec[State]) -> State | None:
        return self._state

    def poll_events(self) -> None:
        self._parent.poll_events()

    def poll_grace_period(self) -> None:
        self._parent.poll_grace_period()

    def report_progress(self, phase: str, ess: float | None = None, target_ess: float | None = None) -> None:
        self._parent.report_progress(phase, ess, target_ess)


@dataclass(frozen=True, kw_only=True)
class _LocalizedProblem(Problem):
    """A problem whose search starts from `distribution`, in place of the prior."""

    distribution: ReferenceDistribution

    @property
    def reference(self) -> PriorReference:
        return replace(super().reference, distribution=self.distribution, start=None)


def sample_emulator(
    emulator: Emulator, particles: Array, problem: Problem, context: RunContext, ess: float, rng: np.random.Generator
) -> MethodResult:
    """Sample the emulated posterior, which `particles` (n, d) cover. It makes no true call.

    Raises:
        RunStoppedError: The time ended before any point was evaluated.
        ValueError: As for `EnsembleMethod`.
    """

    def compute_rows(output: LikelihoodOutput, points: Array) -> Array:
        return emulator.predict_likelihood(points, output is RESIDUALS)[0]

    space = ParameterSpace.from_model(problem.model, problem.reference)
    weights = np.full(len(particles), 1 / len(particles))
    distribution = fit_density(particles, weights, space.bounds, space.periodic, rng)
    localized = _LocalizedProblem(problem.model, problem.start, distribution=distribution)
    nested = _NestedContext(context, problem.model, int(rng.integers(2**SEED_BIT_COUNT)), compute_rows)
    return EnsembleMethod(ess=ess, search=EMULATOR_SEARCH_EFFORT).run_inference(localized, nested)


def sample_exactly(
    archive: EvaluationArchive, state: SamplerState, problem: Problem, context: RunContext, method: EnsembleMethod
) -> MethodResult:
    """Sample the true posterior from `state`, with no call at a point in `archive`. The journal has the others."""

    def compute_rows(output: LikelihoodOutput, points: Array) -> Array:
        is_known = archive.contains_points(points)
        new_rows = context.evaluator.evaluate_output(output, points[~is_known])
        rows = np.empty((len(points), new_rows.shape[1]))
        rows[~is_known] = new_rows
        if is_known.any():
            rows[is_known] = archive.evaluate_rows(output, points[is_known])
        return rows

    nested = _NestedContext(context, problem.model, context.seed, compute_rows, state)
    nested.budget.max_calls = context.max_calls  # lifts the sampler's default limit
    return method.run_inference(problem, nested)
