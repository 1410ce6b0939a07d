"""Completion of a partial `start` with values that the prior allows."""

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior

DIAGNOSIS_POINT_COUNT = 50  # heuristic: enough to tell which values of `start` are excluded


def complete_start(log_prior: GuardedLogPrior, start: Array, draws: Array) -> Array:
    """Fill the missing values of `start` from the draw that gives the median log-prior among the allowed ones.

    Args:
        log_prior: The prior.
        start: The given values, with NaN for the others, shape (d,).
        draws: Draws from the reference distribution, shape (n, d).

    Raises:
        ValueError: The prior excludes every completion.
    """
    is_missing = np.isnan(start)
    candidates = np.where(is_missing, draws, start) if is_missing.any() else start[None]
    values = log_prior(candidates)
    is_allowed = values > -np.inf
    if not is_allowed.any():
        support_points = draws[log_prior(draws) > -np.inf]
        raise make_excluded_start_error(log_prior, start, support_points[:DIAGNOSIS_POINT_COUNT])
    median_index = np.argsort(values[is_allowed])[is_allowed.sum() // 2]
    return candidates[is_allowed][median_index]


def make_excluded_start_error(log_prior: GuardedLogPrior, start: Array, support_points: Array) -> ValueError:
    """Return an error that names the values of `start` that are excluded individually or, failing that, jointly."""
    model = log_prior.model
    given = np.flatnonzero(~np.isnan(start)).tolist()
    if len(given) == len(start):
        model.evaluate_prior(start[None])  # raises the function's own exception, if there is one
    is_column = np.eye(len(start), dtype=bool)
    completed = np.where(np.isnan(start), support_points, start)

    def allows_any(points: Array) -> bool:
        return bool(np.any(log_prior(points) > -np.inf))

    excluded_alone = [column for column in given if not allows_any(np.where(is_column[column], start, support_points))]
    conflicting = [column for column in given if allows_any(np.where(is_column[column], support_points, completed))]
    columns = excluded_alone or conflicting or given
    values = ", ".join(f"{model.free[column].name}={start[column]:.15g}" for column in columns)
    source = "the prior" if model.log_prior is None else "the prior, with log_prior,"
    return ValueError(f"start gives {values}, which {source} excludes. Give values in its support, or omit them.")
