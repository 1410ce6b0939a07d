"""arviz's rank normalization, ESS and nested R-hat, vectorized over parameters and tested against arviz.

A block has shape (parameter, chain, draw).
"""

from functools import lru_cache
from typing import Self

import numpy as np
from scipy import fft, special

from mcbayes.numerics.arrays import Array

BLOM_OFFSET = 3 / 8  # of the fractional ranks (Blom 1958)
DIRECT_LAG_COUNT = 20  # heuristic: these cost a third of an FFT, and suffice for autocorrelation times up to about 3


class RankedBlock:
    """The ranks of each parameter of a block, with ties averaged. One NaN makes all of a parameter's scores NaN.

    Args:
        shape: That of the block.
        order: Indices into the flattened block that sort each parameter's values, shape (parameter, chain * draw).
        sorted_values: The values in that order.

    Attributes:
        scores: The normal scores of the ranks, in the shape of the block.
        sorted_scores: The same in ascending order, shape (parameter, chain * draw).
    """

    def __init__(self, shape: tuple[int, ...], order: Array, sorted_values: Array) -> None:
        self._order = order
        self._sorted_values = sorted_values
        self.sorted_scores = _compute_sorted_scores(sorted_values)
        self.scores = np.empty(shape)
        self.scores.ravel()[order] = self.sorted_scores

    @classmethod
    def from_block(cls, block: Array) -> Self:
        """Rank a block of float64 values. scipy's `rankdata` takes ten times as long."""
        return cls(block.shape, *_sort_rows(block.reshape(len(block), -1)))

    @np.errstate(invalid="ignore")
    def fold_at_median(self) -> RankedBlock:
        """Return the ranks of the absolute deviations from each parameter's median."""
        row_count, row_length = self._order.shape
        middle = row_length // 2
        medians = self._sorted_values[:, [(row_length - 1) // 2, middle]].mean(axis=1, keepdims=True)
        order, values = (
            np.hstack([rows[:, :middle][:, ::-1], rows[:, middle:]]) for rows in (self._order, self._sorted_values)
        )
        deviations = np.abs(values - medians)
        # A stable sort merges the two ascending halves in linear time.
        merged = np.argsort(deviations, kind="stable") + row_length * np.arange(row_count)[:, None]
        return RankedBlock(self.scores.shape, order.take(merged), deviations.take(merged))


@np.errstate(divide="ignore", invalid="ignore")
def compute_batched_ess(block: Array) -> Array:
    """Return each parameter's split-chain ESS, truncated by Geyer's initial monotone sequence (Vehtari et al. 2021).

    Args:
        block: Values of order 1, with at least 4 draws per chain. They are processed in single precision.
    """
    length = block.shape[2] // 2
    chains = np.concatenate([block[..., :length], block[..., -length:]], axis=1, dtype=np.float32)
    draw_count = chains.shape[1] * length
    is_constant = np.ptp(chains, axis=(1, 2)) == 0
    chain_means = chains.mean(axis=2, keepdims=True)
    chains -= chain_means
    between_variances = chain_means.var(axis=1, ddof=1)
    times, needs_all_lags = _sum_autocorrelations(_compute_first_autocovariances(chains), between_variances, length)
    if needs_all_lags.any() and length > DIRECT_LAG_COUNT:
        autocovariances = _compute_all_autocovariances(chains[needs_all_lags])
        times[needs_all_lags] = _sum_autocorrelations(autocovariances, between_variances[needs_all_lags], length)[0]
    return np.where(is_constant, draw_count, draw_count / np.maximum(times, 1 / np.log10(draw_count)))


def compute_batched_nested_rhat(block: Array, ensemble_indices: Array) -> Array:
    """Return each parameter's nested R-hat (Margossian et al. 2024), given each chain's ensemble index from 0."""
    chain_means = block.mean(axis=2)
    deviations = block - chain_means[..., None]
    chain_means = chain_means[:, np.argsort(ensemble_indices)]
    chain_means = chain_means.reshape(len(block), ensemble_indices.max() + 1, -1)
    within_variance = np.vecdot(deviations, deviations).mean(axis=1) / (block.shape[2] - 1)
    if chain_means.shape[2] > 1:
        within_variance += chain_means.var(axis=2, ddof=1).mean(axis=1)
    between_variance = chain_means.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt(1 + between_variance / within_variance)


@lru_cache(maxsize=1)
def _tabulate_scores(count: int) -> Array:
    """Return the normal scores of the ranks 1, 1.5, 2, ..., `count`."""
    ranks = np.arange(2, 2 * count + 1) / 2
    return special.ndtri((ranks - BLOM_OFFSET) / (count + 1 - 2 * BLOM_OFFSET))


def _compute_sorted_scores(sorted_rows: Array) -> Array:
    """Return the normal scores of ascending rows. Equal values share the mean of their first and last rank."""
    row_length = sorted_rows.shape[1]
    table = _tabulate_scores(row_length)
    is_new_value = sorted_rows[:, 1:] != sorted_rows[:, :-1]
    if is_new_value.all():
        scores = np.tile(table[::2], (len(sorted_rows), 1))
    else:
        ranks = np.arange(1, row_length, dtype=np.int32)
        rank_sums = np.zeros(sorted_rows.shape, dtype=np.int32)
        rank_sums[:, 1:] = np.maximum.accumulate(is_new_value * ranks, axis=1)
        rank_sums[:, -2::-1] -= np.maximum.accumulate(is_new_value[:, ::-1] * ranks, axis=1)
        scores = table.take(rank_sums + (row_length - 1))
    scores[np.isnan(sorted_rows[:, -1])] = np.nan
    return scores


def _sort_rows(rows: Array) -> tuple[Array, Array]:
    """Return the indices into the flattened `rows` that sort each row, and the sorted rows.

    `np.sort` is three times as fast as `np.argsort`, so each index is sorted in the lowest bits of its value.
    """
    row_count, row_length = rows.shape
    row_starts = row_length * np.arange(row_count)[:, None]
    index_mask = (1 << row_length.bit_length()) - 1
    is_finite = np.isfinite(rows).all(axis=1)
    keys = rows.view(np.int64) & ~index_mask
    keys[~is_finite] = 0
    keys |= np.arange(row_length)
    keys.view(float).sort()
    order = (keys & index_mask) + row_starts
    sorted_rows = rows.take(order)
    # Values that differ only in those bits can be out of order.
    is_unsorted = ~is_finite | (sorted_rows[:, 1:] < sorted_rows[:, :-1]).any(axis=1)
    order[is_unsorted] = np.argsort(rows[is_unsorted]) + row_starts[is_unsorted]
    sorted_rows[is_unsorted] = rows.take(order[is_unsorted])
    return order, sorted_rows


def _compute_first_autocovariances(chains: Array) -> Array:
    """Return the mean autocovariances of centered chains at up to DIRECT_LAG_COUNT lags, shape (parameter, lag)."""
    parameter_count, chain_count, length = chains.shape
    lag_count = min(DIRECT_LAG_COUNT, length)
    padded = np.zeros((parameter_count, chain_count, length + lag_count), dtype=chains.dtype)
    padded[..., :length] = chains
    rows = padded.reshape(parameter_count, -1)
    lagged = np.lib.stride_tricks.sliding_window_view(rows, rows.shape[1] - lag_count + 1, axis=1)
    return np.vecdot(lagged, lagged[:, :1]).astype(float) / (chain_count * length)


def _compute_all_autocovariances(chains: Array) -> Array:
    """Return the mean autocovariances of centered chains at every lag, shape (parameter, lag)."""
    length = chains.shape[2]
    padded_length = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(chains, padded_length)
    mean_power = np.mean(spectra.real**2 + spectra.imag**2, axis=1)
    return fft.irfft(mean_power, padded_length)[:, :length].astype(float) / length


def _sum_autocorrelations(autocovariances: Array, between_variances: Array, length: int) -> tuple[Array, Array]:
    """Return the autocorrelation times, and whether each sum reached the last lag.

    Args:
        autocovariances: Shape (parameter, lag).
        between_variances: The variance of the chain means, shape (parameter, 1).
        length: The number of draws per chain.
    """
    within_variances = autocovariances[:, :1] * length / (length - 1)
    autocorrelations = 1 - (within_variances - autocovariances) / (autocovariances[:, :1] + between_variances)
    autocorrelations[:, 0] = 1

    pair_count = max(1, (autocovariances.shape[1] - 1) // 2)
    even_terms = autocorrelations[:, 0 : 2 * pair_count : 2]
    pair_sums = even_terms + autocorrelations[:, 1 : 2 * pair_count : 2]
    is_summed = np.logical_and.accumulate(pair_sums > 0, axis=1)
    reaches_last_lag = is_summed[:, -1].copy()
    is_summed[:, -1] = False
    total = np.sum(np.minimum.accumulate(pair_sums, axis=1), axis=1, where=is_summed)
    first_omitted = np.arange(len(autocovariances)), is_summed.sum(axis=1)
    last_term = even_terms[first_omitted]
    last_term = np.where(pair_sums[first_omitted] >= 0, last_term, np.maximum(last_term, 0))
    return np.where(np.isnan(pair_sums[:, 0]), np.nan, 2 * total - 1 + last_term), reaches_last_lag
