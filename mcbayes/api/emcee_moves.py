"""mcbayes's MCMC kernels for the user's own emcee sampler."""

import numpy as np

from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.driver import WeightedMoves
from mcbayes.inference.mcmc.kernels.standalone import fit_standalone_moves
from mcbayes.numerics.transforms import dequantize_bounds
from mcbayes.results.posterior import Posterior

MIN_DRAWS_PER_PARAMETER = 50  # heuristic: fewer do not determine a covariance well


def build_emcee_moves(posterior: Posterior) -> WeightedMoves:
    """Fit mcbayes's kernels to a posterior's draws, and return them frozen, for `emcee.EnsembleSampler(moves=...)`.

    The moves leave invariant whatever log-probability function the sampler has, and are efficient if it resembles
    `posterior`. They use the sampler's random state, pool and blobs, and never leave the bounds of `posterior`.

    Args:
        posterior: Any result, also a loaded or imported one. The sampler's coordinates are the columns of
            `posterior.points`.

    Returns:
        (move, weight) pairs for the independence, Crank-Nicolson and differential evolution kernels.

    Raises:
        TypeError: `posterior` is not a Posterior.
        ValueError: It has too few draws.
    """
    if not isinstance(posterior, Posterior):
        raise TypeError(f"posterior must be a Posterior, as sample returns, not {type(posterior).__name__}.")
    variables, draws = posterior.free, posterior.points
    min_draw_count = MIN_DRAWS_PER_PARAMETER * len(variables)
    if len(draws) < min_draw_count:
        raise ValueError(
            f"posterior has {len(draws)} draws, and fitting moves to its parameters needs at least {min_draw_count}. "
            "Sample with a larger ess."
        )
    integer = np.array([variable.integer for variable in variables])
    space = ParameterSpace(
        names=tuple(variable.name for variable in variables),
        bounds=dequantize_bounds(np.array([variable.bounds for variable in variables], float), integer),
        integer=integer,
        periodic=np.array([variable.periodic for variable in variables]),
        improper=np.zeros(len(variables), bool),
    )
    return fit_standalone_moves(draws, space, np.random.default_rng(0))  # the same posterior gives the same moves
