"""The conversion of `start=posterior` to a hint by name and to points in the new model's coordinates."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.warm_start import WarmStart
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.reference import get_reference
from mcbayes.results.posterior import Posterior
from mcbayes.stats.marginals.antimodes import thin_draws
from mcbayes.stats.search_record import SearchRecord

MAX_DRAW_COUNT = 4000  # heuristic: the default ESS
MAX_HINT_TRIAL_COUNT = 3  # each trial analyzes the prior


def convert_posterior_start(posterior: Posterior, model: Model) -> tuple[dict[str, float] | None, WarmStart]:
    """Match the quantities of `posterior` with the sampled parameters of `model`, by name.

    Returns:
        The best draw that the new prior allows, or None; and all else that is reused.

    Raises:
        ValueError: No name matches.
    """
    names = [variable.name for variable in model.free]
    if not any(name in posterior._chains for name in names):
        raise ValueError(
            f"start is a posterior of {', '.join(posterior.names):.200}, but the model's parameters are "
            f"{', '.join(names):.200}. They are matched by name; rename them, or omit start."
        )
    log_density = np.nan_to_num(posterior._sample_stats["lp"].ravel(), nan=-np.inf)
    rows = thin_draws(np.arange(len(log_density)), MAX_DRAW_COUNT)
    draws = np.full((len(rows), len(names)), np.nan)
    for column, name in enumerate(names):
        if name in posterior._chains and np.isfinite(values := posterior[name][rows]).all():
            draws[:, column] = values
    hint = _select_hint(model, draws[np.argsort(-log_density[rows], kind="stable")])
    draws[:, np.ptp(draws, axis=0) == 0] = np.nan  # a fixed parameter gives a hint, but no width
    modes = [[mode.location.get(name, np.nan) for name in names] for mode in posterior.diagnostics.modes]
    has_same_space = {variable.name for variable in posterior.free} == set(np.array(names)[~np.isnan(draws[0])])
    return hint, WarmStart(
        draws,
        log_density[rows] if has_same_space and np.isfinite(log_density).all() else None,
        np.reshape(modes if len(modes) > 1 else [], (-1, len(names))),
        _convert_record(posterior, names),
    )


def drop_excluded_hint(hint: Mapping[str, float], model: Model, context: RunContext) -> Mapping[str, float] | None:
    """Return `hint`, or None if the likelihood is zero there. That is an error only for a start that the user chose."""
    start = get_reference(model, hint).start
    assert start is not None
    context.budget.auxiliary_call_count += 1
    return hint if np.isfinite(context.evaluator.evaluate_uncounted(start[None])[0, 0]) else None


def _convert_record(posterior: Posterior, names: list[str]) -> SearchRecord | None:
    """Return the record of the earlier search with columns for `names`, if those include all of its parameters."""
    record = posterior.diagnostics._search_record
    if record is None or posterior.diagnostics.surrogate or not set(record.names) <= set(names):
        return None
    columns = [names.index(name) for name in record.names]
    points, ranges = np.full((len(record.points), len(names)), np.nan), np.full((len(names), 2), np.nan)
    points[:, columns], ranges[columns] = record.points, record.ranges
    return replace(record, names=tuple(names), points=points, ranges=ranges)


def _select_hint(model: Model, draws: Array) -> dict[str, float] | None:
    """Return the first of `draws` (n, d) that is a valid `start`, without its NaN values."""
    low, high = np.transpose([variable.bounds for variable in model.free])
    is_periodic = np.array([variable.periodic for variable in model.free])
    is_integer = np.array([variable.integer for variable in model.free])
    draws = np.where(is_integer, np.round(draws), draws)
    draws = draws[~(((draws < low) | (draws > high)) & ~is_periodic).any(axis=1)]
    for draw in draws[:: 1 + len(draws) // MAX_HINT_TRIAL_COUNT]:
        hint = {model.free[column].name: float(draw[column]) for column in np.flatnonzero(~np.isnan(draw))}
        try:
            get_reference(model, hint)
        except ValueError:  # the prior excludes it; a fault of the prior itself is raised again by the run
            continue
        return hint or None
    return None
