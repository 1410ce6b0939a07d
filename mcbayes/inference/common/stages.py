"""The loop that runs a sampler's plan in stages, and the limits on a run without `max_calls`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mcbayes.exceptions import RunStoppedError
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.numerics.cancellation import enable_cancellation

# All heuristic.
MIN_ESS = 100  # fewer draws do not support the convergence diagnostics
MIN_BUDGETED_ESS = 1000  # a smaller target has the same call limit, since the warm-up is no cheaper
EARLY_STOP_COST_RATIO = 3

type Plan[State] = Callable[[State, np.random.Generator], State | None]


def run_stages[State: Any](
    state: State, advance_plan: Plan[State], context: RunContext, stream: tuple[int, ...] = ()
) -> tuple[State, RunStoppedError | None]:
    """Apply `advance_plan` until it returns None or the budget ends, and commit the state after each stage.

    Args:
        state: A frozen dataclass with a `stage_index`, which determines the next stage's random numbers.
        advance_plan: Runs one stage, as a deterministic function of its arguments.
        context: Supplies the seed, the budget and the checkpoint.
        stream: Separates the stages' random numbers from others of the same seed.

    Returns:
        The last complete state, and the exception that stopped the run early, if any.
    """
    try:
        with enable_cancellation(context.poll_events):
            while next_state := advance_plan(state, np.random.default_rng([context.seed, *stream, state.stage_index])):
                state = replace(next_state, stage_index=state.stage_index + 1)
                context.commit_state(state)
    except RunStoppedError as stop:
        return state, stop
    return state, None


def run_recorded_stages[State: Any](
    state: State, advance_plan: Plan[State], context: RunContext, density: PosteriorDensity
) -> tuple[State, str | None]:
    """Apply `run_stages` to a state that stores the `history` of `density`.

    Returns:
        The last state with the latest history, and the reason that the run stopped early, if any.

    Raises:
        RunStoppedError: The budget ended before any point of nonzero density was evaluated.
    """

    def run_stage(state: State, rng: np.random.Generator) -> State | None:
        next_state = advance_plan(state, rng)
        return None if next_state is None else replace(next_state, history=density.history)

    density.history = state.history
    state, stop = run_stages(state, run_stage, context)
    if stop and not len(density.history.best):
        raise stop
    return replace(state, history=density.history), str(stop) if stop else None


def compute_call_limit(context: RunContext, target_ess: float, calls_per_ess: float) -> float:
    """Return the method's own limit on the likelihood calls, which is infinite if the user has set `max_calls`."""
    return np.inf if context.max_calls else max(target_ess, MIN_BUDGETED_ESS) * calls_per_ess


def is_limit_exceeded(spent_cost: float, projected_cost: float, limit: float, min_spent_fraction: float) -> bool:
    """Return whether sampling has passed `limit`, or would pass it by far and has spent `min_spent_fraction` of it."""
    is_infeasible = spent_cost > min_spent_fraction * limit and projected_cost > EARLY_STOP_COST_RATIO * limit
    return is_infeasible or spent_cost > limit
