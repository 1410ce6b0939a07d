"""The convergence problems that chains show, each with its remedy. Nothing here depends on the kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.chains import ChainState
from mcbayes.numerics.arrays import Array

MAX_LOW_ESS_NAME_COUNT, MAX_NAME_COUNT = 3, 5  # per message


def find_chain_problems(
    chains: ChainState[Any],
    space: ParameterSpace,
    target_ess: float,
    efficiency: float,
    stop_reason: str | None,
    calls_per_transition: float = 1,
) -> list[str]:
    """Return messages for an effective sample size (ESS) below `target_ess`, and for a high R-hat.

    Args:
        chains: After at least one step.
        space: The parameters.
        target_ess: The requested ESS.
        efficiency: The expected ESS per transition.
        stop_reason: Why the run stopped early, as a clause, or None.
        calls_per_transition: The likelihood calls in one step of one walker.
    """
    names, min_ess, problems = np.array(space.names), float(np.min(chains.ess)), []
    is_low = ~(chains.ess >= target_ess)
    if is_low.any():
        lowest_indices = np.argsort(np.nan_to_num(chains.ess))[: min(MAX_LOW_ESS_NAME_COUNT, is_low.sum())]
        call_count = calls_per_transition * max(target_ess / efficiency - chains.transition_count, len(chains.walkers))
        ess_text = f"only {min_ess:.0f}" if min_ess > 0 else "an unknown number"
        cause = f", because {stop_reason}" if stop_reason else ""
        remedy = "raise the budget" if stop_reason else "set max_calls that high, or reparametrize the model"
        problems.append(
            f"The effective sample size is {ess_text} of the requested ess={target_ess:.0f}, lowest for "
            f"{_format_names(names[lowest_indices])}{cause}. "
            f"About {format_call_count(call_count)} more calls are needed: {remedy}."
        )
    is_suspect = is_low & space.improper
    if is_suspect.any() and not stop_reason:
        problems.append(f"The posterior may be improper: try finite bounds on {_format_names(names[is_suspect])}.")
    passes_rhat = chains.test_rhat(min(target_ess, np.nan_to_num(min_ess, nan=target_ess) + 1))
    if chains.measured_step_count and not passes_rhat.all():
        problems.append(
            f"Independent ensembles do not agree on {_format_names(names[~passes_rhat])} "
            f"(R-hat is {np.max(chains.rhat):.3f}). Run for longer."
        )
    return problems


def find_pole_problems(unresolved_masses: Array, space: ParameterSpace, max_mass: float) -> list[str]:
    """Return a message for each result of `estimate_unresolved_masses` that exceeds `max_mass`."""
    return [
        f"The posterior has a pole at {space.names[index]} = {space.bounds[index, side]:g}: about "
        f"{unresolved_masses[index, side]:.1%} of the mass is closer to that bound than floating-point resolution, "
        "and is missing from the draws. Sample the logarithm of the distance to the bound instead."
        for index, side in np.argwhere(unresolved_masses > max_mass)
    ]


def format_call_count(call_count: float) -> str:
    """Round to two significant digits, with thousands separators."""
    return f"{float(f'{call_count:.2g}'):,.0f}"


def _format_names(names: Sequence[str] | Array) -> str:
    return ", ".join(map(str, names[:MAX_NAME_COUNT])) + (" and others" if len(names) > MAX_NAME_COUNT else "")
