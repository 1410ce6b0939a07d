"""Conversion of another sampler's weighted draws to a `Posterior`, whose draws have equal weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic
from mcbayes.numerics.weights import compute_kish_ess, resample_systematic
from mcbayes.results.bound_notes import generate_bound_notes
from mcbayes.results.io.imported_diagnostics import diagnose_chains, diagnose_unordered_draws, is_serially_correlated
from mcbayes.results.posterior import Posterior
from mcbayes.stats.diagnostics import Diagnostics

IMPORTED_METHOD = "imported"
# Systematic resampling to k times the row count adds at most 1 / (4 k^2) of the variance of equally weighted rows.
RESAMPLING_FACTOR = 4
MAX_RESAMPLED_COUNT = 2**18  # limits memory, unless there are more rows than this
MAX_MEAN_MULTIPLICITY = 10  # heuristic: covers the acceptance rates of Metropolis samplers
RESAMPLING_SEED = 0  # the same input gives the same result


@dataclass(frozen=True)
class WeightedChain:
    """The rows of one chain.

    Attributes:
        values: Shape (row, quantity).
        weights: Finite and non-negative, shape (row,).
        log_density: The log-posterior up to a constant, or NaN if it is unknown; shape (row,).
    """

    values: Array
    weights: Array
    log_density: Array

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(self.values[rows], self.weights[rows], self.log_density[rows])

    def __len__(self) -> int:
        return len(self.weights)


def build_imported_posterior(
    variables: Sequence[Variable],
    chains: Sequence[WeightedChain],
    *,
    is_ordered: bool,
    fixed_variables: Sequence[Variable] = (),
    problems: Sequence[str] = (),
    notes: Sequence[str] = (),
    diagnostics: Diagnostics | None = None,
) -> Posterior:
    """Give the draws equal weights, and diagnose them.

    Args:
        variables: The description of each column. A sampled parameter that is constant becomes fixed.
        chains: Their rows, with finite values of the sampled parameters.
        is_ordered: Whether each chain is known to be a Markov chain in sampling order.
        fixed_variables: Fixed parameters that have no column.
        problems: Failed checks that the draws themselves do not show.
        notes: Remarks on how the draws were read.
        diagnostics: Those of the run that made the draws, in place of new ones.

    Raises:
        ValueError: If a chain has no positive weight, no parameter varies, or a draw is outside its bounds.
    """
    chains = [chain if chain.weights.all() else chain[chain.weights > 0] for chain in chains]
    if not all(map(len, chains)):
        raise ValueError("Every chain needs a row with a positive weight, but one has none.")
    chain_indices = np.repeat(np.arange(len(chains)), [len(chain) for chain in chains])
    rows = WeightedChain(*(np.concatenate(arrays) for arrays in zip(*(vars(c).values() for c in chains), strict=True)))
    variables = list(variables)
    for index, variable in enumerate(variables):
        variables[index], rows.values[:, index] = _reconcile_column(variable, rows.values[:, index])
    is_sampled = np.array([variable.role == "sampled" for variable in variables])
    if not is_sampled.any():
        raise ValueError(f"No sampled parameter varies among the {len(rows):,} rows, so they describe no posterior.")

    points = rows.values[:, is_sampled]
    is_serial = is_ordered or is_serially_correlated(points, rows.weights)
    indices, resampling_notes = _equalize_weights(rows.weights, keep_order=is_serial)
    lengths = np.bincount(chain_indices[indices], minlength=len(chains))
    shape = (len(chains), -1) if is_ordered and np.ptp(lengths) == 0 else (1, -1)
    columns = {
        variable.name: rows.values[indices, index].astype(int if variable.integer and sampled else float).reshape(shape)
        for index, (variable, sampled) in enumerate(zip(variables, is_sampled, strict=True))
    }
    log_density = rows.log_density[indices].reshape(shape)
    columns |= {variable.name: np.full(log_density.shape, variable.value) for variable in fixed_variables}

    names = [variable.name for variable in variables if variable.role == "sampled"]
    if diagnostics is None:
        if is_ordered:
            diagnostics = diagnose_chains(points[indices], lengths, names, _compute_max_ess(rows.weights))
        else:
            diagnostics = diagnose_unordered_draws(points, rows.weights, indices if is_serial else None)
        notes = (*notes, *resampling_notes, *generate_bound_notes(variables, columns))
    unknown = np.full(log_density.shape, np.nan)
    return Posterior(
        variables=(*variables, *fixed_variables),
        method=IMPORTED_METHOD,
        diagnostics=replace(
            diagnostics, problems=(*problems, *diagnostics.problems), notes=(*diagnostics.notes, *notes)
        ),
        seed=None,
        _chains=columns,
        _sample_stats={"lp": log_density, "log_prior": unknown, "log_like": unknown},
        _evidence="imported draws do not give one. Fit the model with mcbayes.sample instead",
        _maximum=_find_best_row(names, points, rows.log_density),
    )


def has_integer_weights(weights: Array) -> bool:
    """Return whether `weights` can be the multiplicities of a Metropolis chain."""
    return bool(np.all(weights == np.round(weights)))


def expand_weights(weights: Array) -> Array:
    """Return ascending row indices in which each row occurs in proportion to its non-negative weight."""
    if np.ptp(weights) == 0:
        return np.arange(len(weights))
    if _can_repeat_rows(weights):
        return np.repeat(np.arange(len(weights)), weights.astype(int))
    count = max(len(weights), min(RESAMPLING_FACTOR * len(weights), MAX_RESAMPLED_COUNT))
    return np.sort(resample_systematic(weights / weights.max(), count, np.random.default_rng(RESAMPLING_SEED)))


def _can_repeat_rows(weights: Array) -> bool:
    max_count = max(MAX_MEAN_MULTIPLICITY * len(weights), MAX_RESAMPLED_COUNT)
    return has_integer_weights(weights) and weights.max() <= max_count and weights.sum() <= max_count


def _equalize_weights(weights: Array, keep_order: bool) -> tuple[Array, list[str]]:
    """Return row indices, and a note if they are resampled. Copies are adjacent, so they count as autocorrelation."""
    if np.ptp(weights) == 0:
        return np.arange(len(weights)), []
    # A nested sampler sorts its rows by likelihood, which would appear as a drift.
    order = np.arange(len(weights)) if keep_order else np.random.default_rng(RESAMPLING_SEED).permutation(len(weights))
    indices = order[expand_weights(weights[order])]
    note = f"{len(weights):,} weighted rows were resampled to {len(indices):,} draws of equal weight."
    return indices, [] if _can_repeat_rows(weights) else [note]


def _compute_max_ess(weights: Array) -> float:
    """Return the Kish ESS of importance weights. Multiplicities depend on the state, so it does not limit their ESS."""
    return math.inf if _can_repeat_rows(weights) else compute_kish_ess(weights / weights.max())


def _reconcile_column(variable: Variable, values: Array) -> tuple[Variable, Array]:
    """Return the description and the values of one column, made consistent with each other."""
    low, high = variable.bounds
    if variable.role == "sampled" and np.ptp(values) == 0:
        return replace(variable, role="fixed", value=float(values[0])), values
    if variable.periodic:
        return variable, wrap_periodic(values, low, high)
    if (is_outside := (values < low) | (values > high)).any():
        raise ValueError(
            f"{variable.name} has the bounds ({low:.10g}, {high:.10g}), but {is_outside.sum():,} of its draws are "
            f"outside them, such as {values[is_outside][0]:.10g}. Correct the bounds."
        )
    return variable, values


def _find_best_row(names: Sequence[str], points: Array, log_density: Array) -> Mapping[str, float]:
    if np.isnan(log_density).all():
        return {}
    return dict(zip(names, points[np.nanargmax(log_density)].tolist(), strict=True))
