"""The interface of a Markov transition kernel."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class StepInfo:
    """What happened in one step. `accepted` is the mask of the walkers that moved, shape (walker_count,)."""

    accepted: Array


class TransitionKernel[Walkers: Evaluations](Protocol):
    """Advances all walkers by one step. It leaves the density invariant, and never adapts.

    A family of kernels subclasses `Evaluations` to carry its own values per walker, such as a gradient.
    """

    def prepare_steps(self, step_count: int, walker_count: int, density: LogDensity, rng: np.random.Generator) -> None:
        """Evaluate in one batch whatever the next `step_count` steps need regardless of the walkers' positions."""

    def advance_walkers(
        self, walkers: Walkers, density: LogDensity, rng: np.random.Generator
    ) -> tuple[Walkers, StepInfo]:
        """Return the next state of `walkers`, which have the leading axis (walker,) and stay unchanged."""
        ...


def replace_walkers[Walkers: Evaluations](walkers: Walkers, mask: Array, replacements: Walkers) -> Walkers:
    """Return a copy of `walkers` with `replacements`, one per true element of `mask`."""
    result = walkers.concatenate([walkers])
    for array, replacement in zip(result.get_arrays().values(), replacements.get_arrays().values(), strict=True):
        array[mask] = replacement
    return result


def apply_metropolis_test[Walkers: Evaluations](
    walkers: Walkers, candidates: Walkers, log_hastings_ratio: Array | float, rng: np.random.Generator
) -> tuple[Walkers, StepInfo]:
    """Accept or reject each walker's candidate. `log_hastings_ratio` is log q(old | new) - log q(new | old)."""
    log_acceptance = candidates.log_density - walkers.log_density + log_hastings_ratio
    accepted = np.log(rng.random(len(walkers))) < log_acceptance
    return replace_walkers(walkers, accepted, candidates[accepted]), StepInfo(accepted)
