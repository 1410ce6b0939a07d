"""Matching the names given to `from_emcee` with the names that the sampler stores."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcbayes.model.declarations import validate_names
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.marginal import validate_bounds

MAX_DEFAULT_BLOB_SIZE = 20  # heuristic: a larger field, such as a model spectrum, would fill the summary table

type StoredNames = dict[str, dict[str, int]]  # stored name -> {element name: column index}


class BlobColumns(NamedTuple):
    """Blob values by name, each of shape (walker, step), and the stored fields that were omitted by default."""

    columns: dict[str, Array]
    omitted_fields: tuple[str, ...] = ()


def resolve_parameters(names: Any, parameter_names: Mapping[str, Any] | None, dimension: int) -> dict[Variable, int]:
    """Return each parameter's description with its column index in the chain.

    Args:
        names: The argument of `from_emcee`.
        parameter_names: The sampler's attribute, which maps a name to an index or a list of indices.
        dimension: The number of columns in the chain.

    Raises:
        ValueError: If `names` neither selects from `parameter_names` nor names every column in order.
    """
    stored = {name: _name_elements(name, np.asarray(indices)) for name, indices in (parameter_names or {}).items()}
    names = list(stored) if names is None and stored else names
    usage = f"names must list the chain's {dimension} parameters in order, not {names!r}."
    if isinstance(names, str | set) or not np.iterable(names):
        raise ValueError(usage)
    given_names = validate_names(list(names))
    selected = _select_columns("names", given_names, "parameter_names", stored)
    if selected is None:
        if len(given_names) != dimension:
            raise ValueError(usage)
        selected = {name: {name: index} for index, name in enumerate(given_names)}

    variables: dict[int, Variable] = {}
    for name, elements in (*selected.items(), *stored.items()):  # unlisted parameters keep their stored names
        bounds = validate_bounds(names.get(name) if isinstance(names, Mapping) else None, periodic=False)
        for element, index in elements.items():
            variables.setdefault(index, Variable(element, bounds=bounds))
    return {variable: index for index, variable in variables.items()}


def resolve_blobs(blobs: Sequence[str] | None, stored_blobs: Array | None, reserved_names: set[str]) -> BlobColumns:
    """Return the blob columns to keep.

    Args:
        blobs: The argument of `from_emcee`.
        stored_blobs: The result of `get_blobs`, shape (step, walker, ...).
        reserved_names: Parameter names. A field with one of these names is omitted by default.

    Raises:
        ValueError: If `blobs` neither selects numeric fields of `blobs_dtype` nor names every value in order.
    """
    given_names = [] if blobs is None else validate_names([blobs] if isinstance(blobs, str) else list(blobs))
    if stored_blobs is None:
        if given_names:
            raise ValueError("blobs is not empty, but the sampler stored none. Omit blobs.")
        return BlobColumns({})

    field_names = stored_blobs.dtype.names or ()
    fields = {name: stored_blobs[name] for name in field_names} or {"": stored_blobs}
    columns: list[Array] = []
    stored: StoredNames = {}
    for name, values in fields.items():
        field_columns = values.reshape(*values.shape[:2], -1).T
        indices = len(columns) + np.arange(len(field_columns))
        stored[name] = _name_elements(name, indices if values.ndim > 2 else indices[0])
        columns.extend(field_columns)

    omitted_fields: tuple[str, ...] = ()
    if blobs is None:
        given_names = [
            name
            for name in field_names
            if fields[name].dtype.kind in "biuf"
            and len(stored[name]) <= MAX_DEFAULT_BLOB_SIZE
            and name not in reserved_names
        ]
        omitted_fields = tuple(name for name in field_names if name not in given_names)
    selected = _select_columns("blobs", given_names, "blobs_dtype", stored if field_names else {})
    if selected is None:
        if len(given_names) != len(columns):
            raise ValueError(f"blobs has {len(given_names)} names for the {len(columns)} values stored; name each one.")
        selected = {name: {name: index} for index, name in enumerate(given_names)}
    kept = {name: _convert_blob(name, columns[index]) for group in selected.values() for name, index in group.items()}
    return BlobColumns(kept, omitted_fields)


def _name_elements(name: str, indices: Array) -> dict[str, int]:
    if indices.ndim == 0:
        return {name: int(indices)}
    return {f"{name}[{position}]": int(index) for position, index in enumerate(indices)}


def _select_columns(argument: str, given_names: list[str], source: str, stored: StoredNames) -> StoredNames | None:
    """Return the columns of `given_names` if all are stored names, or None if they rename the columns in order."""
    known = {element: {element: index} for group in stored.values() for element, index in group.items()} | stored
    if all(name in known for name in given_names):
        return {name: known[name] for name in given_names}
    for index, name in enumerate(given_names):
        if name in known and list(known[name].values()) != [index]:
            raise ValueError(
                f"{argument} has {name!r} at index {index}, which contradicts the sampler's {source}, {list(stored)}. "
                "Use only those names, in any order, or give a name for every column in the stored order."
            )
    return None


def _convert_blob(name: str, values: Array) -> Array:
    message = f"The blob {name!r} has dtype {values.dtype} and does not hold real numbers. Omit it from blobs."
    if values.dtype.kind not in "biufO":
        raise ValueError(message)
    try:
        return np.array(values, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(message) from error
