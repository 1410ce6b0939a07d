"""The user's own emcee moves, in place of mcbayes's kernels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import emcee
import numpy as np

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.mcmc.chains import ENSEMBLE_COUNT
from mcbayes.inference.mcmc.driver import WeightedMoves, run_moves
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import ElementwiseTransform
from mcbayes.stats.snooker import is_snooker_biased

SEED_LIMIT = 2**32  # of np.random.RandomState


def validate_moves(moves: Any) -> WeightedMoves:
    """Convert a move, a list of moves or a list of (move, weight) to the last form.

    Raises:
        TypeError: `moves` has none of these forms.
        ValueError: A move is known to be biased.
    """
    entries = list(moves) if isinstance(moves, Iterable) else [moves]
    pairs = [tuple(entry) if isinstance(entry, tuple | list) else (entry, 1.0) for entry in entries]
    for pair in pairs or [()]:
        if len(pair) != 2 or not isinstance(pair[0], emcee.moves.Move) or not 0 < pair[1] < np.inf:
            raise TypeError(
                "moves must be an emcee move such as emcee.moves.DEMove(), a list of moves, or a list of "
                f"(move, positive weight); got {moves!r}."
            )
        if isinstance(pair[0], emcee.moves.DESnookerMove) and is_snooker_biased(pair[0]):
            raise ValueError(
                f"moves includes DESnookerMove, which in emcee {emcee.__version__} does not leave the posterior "
                "invariant: it shrinks the variance by a third in five dimensions. Use DEMove, or omit moves."
            )
    return pairs


def run_user_moves(
    walkers: Evaluations,
    moves: WeightedMoves,
    step_count: int,
    transform: ElementwiseTransform,
    density: LogDensity,
    rng: np.random.Generator,
) -> Evaluations:
    """Advance ENSEMBLE_COUNT independent ensembles, in the standardized coordinates of the linear `transform`.

    Returns:
        The chain, with the leading axes (step, walker).
    """
    if any(isinstance(move, emcee.moves.MHMove) for move, _ in moves):  # their steps are in the parameters' units
        transform = replace(transform, center=np.zeros_like(transform.center), scale=np.ones_like(transform.scale))

    def evaluate_standardized(standardized: Array, log_prior: Array | None) -> Evaluations:
        return density.evaluate_points(transform.apply_inverse(standardized), log_prior)

    walkers = replace(walkers, points=transform.transform_coordinates(walkers.points)[0])
    ensemble_chains = [
        run_moves(walkers[indices], moves, step_count, evaluate_standardized, int(rng.integers(SEED_LIMIT)))
        for indices in np.split(np.arange(len(walkers)), ENSEMBLE_COUNT)
    ]
    chain = Evaluations.concatenate(ensemble_chains, axis=1)
    points = transform.apply_inverse(chain.merge_leading_axes().points)
    return replace(chain, points=points.reshape(chain.points.shape))
