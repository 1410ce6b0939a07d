"""The only module that imports arviz, which is slow to import and therefore loaded on first use.

arviz treats a range below 1e-15 as constant and squares its input, so values are standardized before any call that
depends on their scale.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.numerics.arrays import Array, iterate_blocks
from mcbayes.numerics.weights import compute_log_sum_exp
from mcbayes.stats.batched import RankedBlock, compute_batched_ess, compute_batched_nested_rhat

TAIL_PROBABILITY = 0.05  # of the tail ESS (Vehtari et al. 2021)
MIN_DRAWS_PER_CHAIN = 4  # arviz has no estimate for shorter chains
# Centering each chain biases its autocorrelations low, and so its ESS high: by 20% at 24 draws, 10% at 100 and 1% at
# 400. Shorter chains than this are concatenated, which has no such bias.
MIN_UNBIASED_CHAIN_LENGTH = 400
# arviz loops over parameters in Python. Above this count its estimators run in their vectorized form, from `batched`.
MAX_LOOPED_DIMENSION = 64
BLOCK_ELEMENT_COUNT = 2**16  # values per block of parameters; heuristic: the temporary arrays fit in the CPU cache
KDE_GRID_SIZE = 1024

# arviz's rule for the length of the Pareto tail (Vehtari et al. 2024), and the least length that it can fit.
PARETO_TAIL_FACTOR = 3
PARETO_SMALL_SAMPLE_ESS = 225
PARETO_SMALL_SAMPLE_DIVISOR = 5
MIN_PARETO_TAIL_LENGTH = 5


def compute_min_ess(draws: Array) -> Array:
    """Return the minimum of the bulk ESS and both tail ESS (Vehtari et al. 2021).

    Args:
        draws: Shape (chain, draw, d).

    Returns:
        Shape (d,). The draw count for a constant parameter; NaN for one with a NaN, or for too short chains.
    """
    is_wide = draws.shape[2] > MAX_LOOPED_DIMENSION
    return np.concatenate([_compute_min_ess(RankedBlock.from_block(block), is_wide) for block in _split_blocks(draws)])


def compute_ess_and_rhat(draws: Array, ensemble_ids: Array, *, is_batched: bool = False) -> tuple[Array, Array]:
    """Return the ESS of `compute_min_ess` and the nested R-hat (Margossian et al. 2024). Polls for cancellation.

    Args:
        draws: Shape (chain, draw, d).
        ensemble_ids: The ensemble of each chain, shape (chain,). Ensembles must be equally large.
        is_batched: Use the vectorized estimators even for few parameters, which avoids importing arviz.

    Returns:
        Two arrays of shape (d,). R-hat is the larger of the rank-normalized and folded statistics: 1 for a constant
        parameter, and NaN for a single ensemble.
    """
    is_wide = is_batched or draws.shape[2] > MAX_LOOPED_DIMENSION
    ensemble_indices = np.unique(ensemble_ids, return_inverse=True)[1]
    ess_blocks, rhat_blocks = [], []
    for block in _split_blocks(draws):
        ranked = RankedBlock.from_block(block)
        bulk_rhat = _compute_rhat(ranked, ensemble_indices, is_wide)
        folded_rhat = _compute_rhat(ranked.fold_at_median(), ensemble_indices, is_wide)
        rhat_blocks.append(np.maximum(bulk_rhat, folded_rhat))
        ess_blocks.append(_compute_min_ess(ranked, is_wide))
    return np.concatenate(ess_blocks), np.concatenate(rhat_blocks)


def compute_mean_ess(draws: Array) -> Array:
    """Return the ESS for the mean, shape (d,), of draws of shape (chain, draw, d)."""
    is_wide = draws.shape[2] > MAX_LOOPED_DIMENSION
    return np.concatenate([_compute_ess(_standardize_block(block), is_wide) for block in _split_blocks(draws)])


def compute_mean_mcse(draws: Array) -> Array:
    """Return the Monte Carlo standard error of the mean, shape (d,), of draws of shape (chain, draw, d)."""
    sds = [compute_moments(column)[1] for column in np.moveaxis(draws, 2, 0)]
    return sds / np.sqrt(compute_mean_ess(draws))


@np.errstate(invalid="ignore")
def compute_moments(values: Array) -> tuple[float, float]:
    """Return the mean and sample standard deviation of all of `values`, at any scale."""
    origin, scale = values.flat[values.size // 2], np.ptp(values) or 1.0
    standardized = (values - origin) / scale
    array_stats = _import_array_stats()
    return float(origin + scale * array_stats.mean(standardized)), float(scale * array_stats.std(standardized))


def compute_quantiles(values: Array, probabilities: ArrayLike) -> Array:
    """Return linearly interpolated quantiles of 1-d `values`, in the shape of `probabilities`."""
    quantiles = _import_array_stats().quantile(values, np.ravel(probabilities))
    return np.reshape(quantiles, np.shape(probabilities))


def compute_hdi(values: Array, probabilities: Array) -> Array:
    """Return the shortest interval of 1-d `values` at each of k `probabilities`, shape (k, 2)."""
    array_stats = _import_array_stats()
    return np.array([array_stats.hdi(values, probability, method="nearest") for probability in probabilities])


def compute_integer_hdi(values: Array, probability: float) -> Array:
    """Return the smallest ascending set of integers that holds `probability` of the 1-d integer `values`."""
    max_interval_count = int(np.ptp(values)) + 1
    intervals = _import_array_stats().hdi(values, probability, method="multimodal", max_modes=max_interval_count)
    return np.concatenate([np.arange(low, high + 1) for low, high in np.reshape(intervals, (-1, 2)).astype(int)])


def compute_kde(values: Array, bandwidth: float, limits: Array) -> tuple[Array, Array]:
    """Return a grid between `limits` and the Gaussian KDE of standardized 1-d `values`, reflected at both limits."""
    grid, density, _ = _import_array_stats().kde(
        values, bw=float(bandwidth), custom_lims=limits.tolist(), grid_len=KDE_GRID_SIZE
    )
    return grid, density


def smooth_log_weights(log_weights: Array, relative_ess: float = 1.0) -> tuple[Array, float]:
    """Apply Pareto smoothing to importance weights (Vehtari et al. 2024).

    Args:
        log_weights: Unnormalized log weights of any shape. -inf is a zero weight.
        relative_ess: The ESS of the draws divided by their count.

    Returns:
        Normalized log weights in the same shape, and the tail index k. If ties leave no tail to fit, k is 0 where many
        draws share the weight and infinite where few do.
    """
    flat = np.ravel(log_weights).astype(float)
    if not np.isfinite(flat.max()):
        return np.full(np.shape(log_weights), np.nan), math.inf
    flat -= compute_log_sum_exp(flat)
    smoothed, tail_index = flat, math.nan
    if _has_fittable_tail(flat, relative_ess):
        with np.errstate(all="ignore"):
            smoothed, tail_index = _import_array_stats().psislw(-flat, r_eff=relative_ess)  # arviz negates its input
    if not np.isfinite(tail_index):
        kish_ess = 1 / np.exp(2 * flat).sum()
        is_weight_shared = kish_ess >= min(PARETO_TAIL_FACTOR * math.sqrt(flat.size), flat.size / 2)
        smoothed, tail_index = flat, 0.0 if is_weight_shared else math.inf
    smoothed = np.where(np.isneginf(flat), -np.inf, smoothed)
    return (smoothed - compute_log_sum_exp(smoothed)).reshape(np.shape(log_weights)), float(tail_index)


def compute_loo(pointwise: Array, relative_ess: float = 1.0) -> tuple[Array, Array, Array]:
    """Compute PSIS leave-one-out cross-validation (Vehtari et al. 2017).

    Args:
        pointwise: Log-likelihood terms, shape (chain, draw, data).
        relative_ess: The ESS of the draws divided by their count.

    Returns:
        Each datum's elpd, Pareto k and p_loo, each of shape (data,). A datum with a term of -inf has an elpd of -inf.
    """
    results = []
    for terms in np.moveaxis(pointwise, 2, 0):
        log_weights, tail_index = smooth_log_weights(-terms, relative_ess)
        if np.isneginf(terms).any():
            results.append((-math.inf, tail_index, math.inf))
        else:
            results.append(_import_array_stats().loo(terms, log_weights=log_weights, pareto_k=tail_index))
    elpds, tail_indices, penalties = np.array(results).reshape(-1, 3).T
    return elpds, tail_indices, penalties


def build_tree(groups: Mapping[str, Mapping[str, Array]], dimensions: Mapping[str, list[str]]) -> Any:
    """Build an xarray DataTree in ArviZ's layout.

    Args:
        groups: Arrays by group and key. Draws have shape (chain, draw, ...).
        dimensions: Names of the trailing axes, by key, in the groups `posterior` and `constant_data`.
    """
    import xarray
    from arviz_base import dict_to_dataset

    datasets = {
        name: dict_to_dataset(
            arrays,
            dims={key: list(axes) for key, axes in dimensions.items()}
            if name in ("posterior", "constant_data")
            else None,
            sample_dims=[] if name.endswith("_data") else ["chain", "draw"],
            check_conventions=False,
        )
        for name, arrays in groups.items()
    }
    return xarray.DataTree.from_dict(datasets)


def _import_array_stats() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def _split_blocks(draws: Array) -> Iterator[Array]:
    """Yield blocks of shape (parameter, chain, draw) from draws of shape (chain, draw, d)."""
    chain_count, draw_count, dimension = draws.shape
    for block in iterate_blocks(dimension, BLOCK_ELEMENT_COUNT // max(chain_count * draw_count, 1)):
        yield np.ascontiguousarray(np.moveaxis(draws[..., block], 2, 0), dtype=float)


@np.errstate(invalid="ignore")
def _standardize_block(block: Array) -> Array:
    """Scale each parameter of a block to a range of 1."""
    ranges = np.ptp(block, axis=(1, 2), keepdims=True)
    return (block - block[:, :1, :1]) / np.where(ranges == 0, 1.0, ranges)


def _concatenate_chains(block: Array) -> Array:
    """Join the fewest consecutive chains that reach MIN_UNBIASED_CHAIN_LENGTH in equal groups, or else all."""
    parameter_count, chain_count, draw_count = block.shape
    max_group_count = max(1, min(chain_count, chain_count * draw_count // MIN_UNBIASED_CHAIN_LENGTH))
    group_count = next(count for count in range(max_group_count, 0, -1) if chain_count % count == 0)
    return block.reshape(parameter_count, group_count, -1)


def _compute_ess(block: Array, is_wide: bool) -> Array:
    """Return the lower ESS of the concatenated and the separate chains. Only the latter show a drift that all share."""
    ess = _compute_split_ess(block, is_wide)
    concatenated = _concatenate_chains(block)
    return ess if concatenated.shape == block.shape else np.minimum(ess, _compute_split_ess(concatenated, is_wide))


def _compute_split_ess(block: Array, is_wide: bool) -> Array:
    """Return the split-chain ESS for the mean of each parameter of a standardized block."""
    if block.shape[2] < MIN_DRAWS_PER_CHAIN:
        return np.full(len(block), np.nan)
    return compute_batched_ess(block) if is_wide else _import_array_stats().ess(1.0 * block, method="mean")


def _compute_min_ess(ranked: RankedBlock, is_wide: bool) -> Array:
    """Return the minimum of the bulk and tail ESS of each parameter of a block."""
    # Unlike arviz's tail ESS, both tails include their quantile, so both extreme values of an integer are checked.
    tail_rank = int(TAIL_PROBABILITY * (ranked.sorted_scores.shape[1] - 1))
    low, high = ranked.sorted_scores[:, [tail_rank, -1 - tail_rank]].T[..., None, None]
    tails = ranked.scores <= low, ranked.scores >= high
    tail_ess = [_compute_split_ess(_concatenate_chains(tail), is_wide) for tail in tails]
    return np.min([_compute_ess(ranked.scores, is_wide), *tail_ess], axis=0)


@np.errstate(divide="ignore", invalid="ignore")
def _compute_rhat(ranked: RankedBlock, ensemble_indices: Array, is_wide: bool) -> Array:
    """Return the nested R-hat of the normal scores of each parameter of a block."""
    scores = ranked.scores
    if ensemble_indices.max() == 0 or scores.shape[2] < MIN_DRAWS_PER_CHAIN:
        return np.full(len(scores), np.nan)
    if is_wide:
        rhat = compute_batched_nested_rhat(scores, ensemble_indices)
    else:
        rhat = _import_array_stats().rhat_nested(scores, ensemble_indices, method="identity")
    return np.where(ranked.sorted_scores[:, 0] == ranked.sorted_scores[:, -1], 1.0, rhat)


def _has_fittable_tail(log_weights: Array, relative_ess: float) -> bool:
    """Return whether the Pareto tail is long enough for arviz, and has no tie up to its first quartile."""
    if log_weights.size * relative_ess > PARETO_SMALL_SAMPLE_ESS:
        length = int(PARETO_TAIL_FACTOR * math.sqrt(log_weights.size / relative_ess))
    else:
        length = log_weights.size // PARETO_SMALL_SAMPLE_DIVISOR
    tail = np.exp(np.sort(log_weights)[-max(1, length) :])
    quartile_index = max(1, int(tail.size / 4 - 0.5))
    return bool(tail.size >= MIN_PARETO_TAIL_LENGTH and tail[quartile_index] > tail[0])
