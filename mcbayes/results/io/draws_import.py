"""Import of draws from an array, a table or an ArviZ tree."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mcbayes.exceptions import ConvergenceWarning
from mcbayes.model.declarations import validate_names
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.draws import to_name_list
from mcbayes.results.io.imported import WeightedChain, build_imported_posterior
from mcbayes.results.marginal import validate_bounds
from mcbayes.results.posterior import Posterior
from mcbayes.validation.data import (
    convert_to_floats,
    get_attribute_unit_text,
    get_mask,
    get_unit,
    is_data_array,
    is_pandas,
)

INDEX_NAMES = ("chain", "draw")  # as in ArviZ
WEIGHT_NAMES = frozenset({"weight", "weights", "log_weight", "log_weights", "logwt", "log_w"})


@dataclass
class _Table:
    """Draws in one container-independent form.

    Attributes:
        columns: The values of each quantity, shape (n,).
        chain_rows: The row indices of each chain in sampling order, or None if the order is unknown.
        units: The container's units, by name.
        labels: Its labels, by name.
        problems: The failed checks that the container records.
    """

    columns: dict[str, Array] = field(default_factory=dict)
    chain_rows: list[Array] | None = None
    units: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def add_column(self, name: str, values: Any, source: Any) -> None:
        """Add `values`, a part of the container `source`, which may carry a unit."""
        if get_mask(values) is not None:
            raise ValueError(f"draws has masked values of {name!r}. Remove those rows.")
        array = np.asarray(values) if get_unit(values) is not None else values
        is_integer = np.asarray(array).dtype.kind in "iub"
        floats = convert_to_floats(f"The column {name!r} of draws", array)
        self.columns[name] = floats.astype(int) if is_integer else floats
        if unit := get_unit(source) or get_attribute_unit_text(source):
            self.units[name] = str(unit)


def import_draws(
    draws: Any,
    names: Sequence[str] | None,
    weights: Any,
    bounds: Mapping[str, Any] | None,
    periodic: Sequence[str],
    derived: Sequence[str],
    labels: Mapping[str, str] | None,
    units: Mapping[str, Any] | None,
) -> Posterior:
    """Implement `Posterior.from_draws`."""
    if isinstance(names, set):
        raise ValueError("names is a set, which has no order. Give a list.")
    if isinstance(names, Mapping):
        raise ValueError("names must be a list. Give the bounds as bounds={name: (low, high)}.")
    name_list = None if names is None else validate_names(to_name_list(names))
    weight_name = weights if isinstance(weights, str) else None
    table = _read_container(draws, name_list, weight_name)
    if weight_name is not None:
        weights = table.columns.pop(weight_name)
    elif name_list is None and (suspects := [name for name in table.columns if name.lower() in WEIGHT_NAMES]):
        raise ValueError(
            f"draws has a column {suspects[0]!r}. If it holds weights, pass weights={suspects[0]!r} (exponentiate log "
            "weights first). Otherwise list the quantities in names."
        )
    variables = _describe_columns(table, bounds or {}, periodic, derived, labels or {}, units or {})
    values = np.column_stack([*table.columns.values()]).astype(float, copy=False)
    _check_values(variables, values)
    rows = WeightedChain(values, _read_weights(weights, draws, table, len(values)), np.full(len(values), np.nan))
    chains = [rows] if table.chain_rows is None else [rows[indices] for indices in table.chain_rows]
    posterior = build_imported_posterior(
        variables, chains, is_ordered=table.chain_rows is not None, problems=table.problems
    )
    warn_about_problems(posterior, stacklevel=4)
    return posterior


def warn_about_problems(posterior: Posterior, stacklevel: int) -> None:
    """Issue a `ConvergenceWarning` if a check of the imported draws failed."""
    if problems := posterior.diagnostics.problems:
        message = " ".join(["The draws have not converged.", *problems])
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)


def _read_container(draws: Any, names: list[str] | None, weight_name: str | None) -> _Table:
    selected = names if names is None or weight_name in (None, *names) else [*names, str(weight_name)]
    if hasattr(draws, "data_vars"):
        table = _read_tree(draws, selected)
    elif is_pandas(draws) or hasattr(draws, "keys") or getattr(getattr(draws, "dtype", None), "names", None):
        table = _read_columns(draws, selected)
    else:
        table = _read_array(draws, names)
    if weight_name is not None and weight_name not in table.columns:
        raise ValueError(f"weights={weight_name!r} is not a column of draws, which has {', '.join(table.columns)}.")
    if not table.columns.keys() - {weight_name} or not len(next(iter(table.columns.values()))):
        raise ValueError("draws is empty.")
    return table


def _read_array(draws: Any, names: list[str] | None) -> _Table:
    """Read shape (n,), (n, d) or (chain, draw, d), or a list of chains of shape (draw, d)."""
    if is_data_array(draws) and set(INDEX_NAMES) <= set(draws.dims):
        draws = draws.transpose(*INDEX_NAMES, ...)
        draws = draws.expand_dims("quantity", axis=2) if draws.ndim == 2 else draws
    if get_mask(draws) is not None:
        raise ValueError("draws has masked values. Remove those rows.")
    has_chains = (np.ndim(draws[0]) == 2) if isinstance(draws, list | tuple) and draws else np.ndim(draws) == 3
    blocks = [convert_to_floats("draws", block, get_unit(block)) for block in (draws if has_chains else [draws])]
    blocks = [block[:, None] if block.ndim == 1 else block for block in blocks]
    if len({block.shape[1:] for block in blocks}) != 1 or blocks[0].ndim != 2:
        raise ValueError(f"draws must have shape (draw, parameter) or (chain, draw, parameter), not {blocks[0].shape}.")
    if has_chains and len(blocks) > max(map(len, blocks)):
        raise ValueError(
            f"draws has {len(blocks):,} chains of {len(blocks[0]):,} draws, but its axes must be (chain, draw, "
            "parameter). emcee's are (draw, chain, parameter): use mcbayes.from_emcee, or draws.swapaxes(0, 1)."
        )
    values = np.concatenate(blocks)
    if names is None or len(names) != values.shape[1]:
        raise ValueError(
            f"draws has {len(values):,} draws of {values.shape[1]:,} quantities, on its last axis, so names must list "
            f"{values.shape[1]:,} names, not {names!r:.200}."
        )
    table = _Table(chain_rows=_split_rows([len(block) for block in blocks]) if has_chains else None)
    for name, column in zip(names, values.T, strict=True):
        table.add_column(name, column, draws)
    return table


def _read_columns(draws: Any, names: list[str] | None) -> _Table:
    """Read a DataFrame, a dict, an astropy table or a structured array."""
    if is_pandas(draws):
        draws = draws.to_frame() if draws.ndim == 1 else draws
        draws = draws.reset_index([name for name in INDEX_NAMES if name in draws.index.names and name not in draws])
    keys = list(draws.keys() if hasattr(draws, "keys") else draws.dtype.names)
    if not all(isinstance(key, str) for key in keys):
        return _read_array(np.column_stack([draws[key] for key in keys]), names)
    table = _Table()
    for name in _select_names([key for key in validate_names(keys) if key not in INDEX_NAMES], names, keys):
        if np.ndim(draws[name]) != 1 or len(draws[name]) != len(next(iter(table.columns.values()), draws[name])):
            raise ValueError(
                f"draws[{name!r}] has shape {np.shape(draws[name])}, but the columns must be 1-d and equally long. "
                "For chains or vectors, pass arviz.from_dict({'posterior': draws})."
            )
        table.add_column(name, draws[name], draws[name])
    if "chain" in keys:
        _, chain_indices, lengths = np.unique(np.asarray(draws["chain"]), return_inverse=True, return_counts=True)
        order = np.lexsort([np.asarray(draws["draw"]), chain_indices] if "draw" in keys else [chain_indices])
        table.chain_rows = [order[rows] for rows in _split_rows(lengths)]
    return table


def _read_tree(tree: Any, names: list[str] | None) -> _Table:
    """Read an xarray DataTree with the group `posterior`, or that group."""
    groups = getattr(tree, "children", {})
    dataset = groups.get("posterior", tree)
    arrays = {str(name): array for name, array in dataset.data_vars.items() if set(INDEX_NAMES) <= set(array.dims)}
    if not arrays:
        raise ValueError("draws has no group 'posterior' with variables of the dimensions 'chain' and 'draw'.")
    table = _Table()
    for name, array in arrays.items():
        values = array.transpose(*INDEX_NAMES, ...).to_numpy()
        for index in np.ndindex(values.shape[2:]):
            element_name = f"{name}[{','.join(map(str, index))}]" if index else name
            if names is None or name in names or element_name in names:
                table.add_column(element_name, values[:, :, *index].ravel(), array)
        if "long_name" in array.attrs:
            table.labels[name] = str(array.attrs["long_name"])
    table.columns = {name: table.columns[name] for name in _select_names(list(table.columns), names, list(arrays))}

    # to_arviz records the result's own checks. Draws that it could not check are neither converged nor faulty.
    table.problems = [problems] if (problems := tree.attrs.get("problems")) else []
    if tree.attrs.get("converged", True) or table.problems:
        table.chain_rows = _split_rows([dataset.sizes["draw"]] * dataset.sizes["chain"])
    if divergence_count := int(np.sum(groups.get("sample_stats", {}).get("diverging", 0))):
        table.problems.append(f"{divergence_count:,} transitions diverged. Reduce the step size, or reparameterize.")
    return table


def _split_rows(lengths: Sequence[int] | Array) -> list[Array]:
    return np.split(np.arange(np.sum(lengths)), np.cumsum(lengths)[:-1])


def _select_names(
    known: list[str], names: Sequence[str] | None, listed: list[str], argument: str = "names"
) -> list[str]:
    """Return the `known` names that `names` selects. A vector's name selects its elements, and None all."""
    if names is None:
        return known
    known_set, selected = set(known), []
    for name in [names] if isinstance(names, str) else names:
        elements = [name] if name in known_set else [element for element in known if element.startswith(f"{name}[")]
        if not elements:
            raise ValueError(f"{argument} has {name!r}, which is not a quantity of draws: {', '.join(listed):.400}.")
        selected += elements
    return selected


def _describe_columns(
    table: _Table,
    bounds: Mapping[str, Any],
    periodic: Sequence[str],
    derived: Sequence[str],
    labels: Mapping[str, str],
    units: Mapping[str, Any],
) -> list[Variable]:
    names = list(table.columns)

    def expand_keys(argument: str, values: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise TypeError(f"{argument} must be a dict by name, not {values!r:.80}.")
        return {name: value for key, value in values.items() for name in _select_names(names, key, names, argument)}

    bounds, labels = expand_keys("bounds", bounds), table.labels | expand_keys("labels", labels)
    units = table.units | expand_keys("units", units)
    periodic_names = set(_select_names(names, periodic, names, "periodic"))
    derived_names = set(_select_names(names, derived, names, "derived"))
    variables = []
    for name, values in table.columns.items():
        try:
            limits = validate_bounds(bounds.get(name), name in periodic_names)
        except ValueError as error:
            raise ValueError(f"For {name!r}, {error}") from None
        is_integer = values.dtype.kind == "i" and name not in periodic_names
        variable = Variable(name, "sampled", limits, name in periodic_names, is_integer, labels.get(name))
        variable = replace(variable, unit=str(units[name])) if name in units else variable
        variables.append(replace(variable, role="derived") if name in derived_names else variable)
    return variables


def _check_values(variables: Sequence[Variable], values: Array) -> None:
    for variable, column in zip(variables, values.T, strict=True):
        if variable.role == "sampled" and not (is_finite := np.isfinite(column)).all():
            raise ValueError(
                f"draws has {variable.name}={column[is_finite.argmin()]} in row {is_finite.argmin()}. Remove such "
                "rows, or list the quantity in derived."
            )


def _read_weights(weights: Any, draws: Any, table: _Table, row_count: int) -> Array:
    if weights is None:
        return np.ones(row_count)
    if is_pandas(weights) and is_pandas(draws) and not weights.index.equals(draws.index):
        raise ValueError("weights and draws have different indexes. Pass weights.loc[draws.index], or an array.")
    if is_data_array(weights) and set(weights.dims) == set(INDEX_NAMES):
        weights = weights.transpose(*INDEX_NAMES)
    lengths = [len(rows) for rows in table.chain_rows or []]
    is_by_chain = np.iterable(weights) and len(weights) == len(lengths) and all(map(np.iterable, weights))
    if is_by_chain and list(map(len, weights)) == lengths:
        weights = np.concatenate(list(weights))
    array = convert_to_floats("weights", weights)
    if array.shape != (row_count,) or get_mask(weights) is not None:
        raise ValueError(
            f"weights must have one unmasked value for each of {row_count:,} draws, not shape {array.shape}."
        )
    if not (is_valid := np.isfinite(array) & (array >= 0)).all():
        raise ValueError(
            f"weights[{is_valid.argmin()}] is {array[is_valid.argmin()]}, but weights must be finite and non-negative. "
            "For log weights, pass np.exp(log_weights - log_weights.max())."
        )
    return array
