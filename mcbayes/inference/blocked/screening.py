"""ESS and R-hat of thousands of parameters, at a third of the cost of ranking their draws.

Clipping at the tail quantiles takes the place of rank normalization: it also bounds the influence of a heavy tail.
"""

import numpy as np

from mcbayes.inference.mcmc.chains import ENSEMBLE_COUNT
from mcbayes.numerics.arrays import Array, iterate_blocks
from mcbayes.stats.arviz_adapter import TAIL_PROBABILITY
from mcbayes.stats.batched import compute_batched_ess, compute_batched_nested_rhat

BLOCK_SIZE = 16  # heuristic: parameters per block; two cache lines of each draw


@np.errstate(divide="ignore", invalid="ignore")
def screen_points(points: Array, ensemble_indices: Array) -> tuple[Array, Array]:
    """Approximate `compute_ess_and_rhat` for `points` of shape (step, walker, d), with at least 4 steps.

    Consecutive walkers form an ensemble. Both results are NaN for a parameter that is nearly constant.
    """
    step_count, walker_count, dimension = points.shape
    ess, rhat = np.empty((2, dimension))
    tail_rank = int(TAIL_PROBABILITY * (step_count * walker_count - 1))
    for columns in iterate_blocks(dimension, BLOCK_SIZE):
        block = np.ascontiguousarray(np.ascontiguousarray(points[..., columns]).T)
        rows = block.reshape(len(block), -1)
        low, median, high = np.sort(rows)[:, [tail_rank, rows.shape[1] // 2, -1 - tail_rank]].T[..., None, None]
        scores = ((block.clip(low, high) - median) / (high - low)).astype(np.float32)
        series = (each.reshape(len(block), ENSEMBLE_COUNT, -1) for each in (scores, block <= low, block >= high))
        ess[columns] = np.min([compute_batched_ess(each) for each in series], axis=0)
        rhat[columns] = np.maximum(
            *(compute_batched_nested_rhat(each, ensemble_indices) for each in (scores, abs(scores)))
        )
    return ess, rhat
