"""A result as an `xarray.DataTree` in ArviZ's layout."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.likelihoods.base import Likelihood
from mcbayes.numerics.arrays import Array
from mcbayes.results.posterior import Posterior
from mcbayes.stats import arviz_adapter
from mcbayes.validation.arguments import validate_integer

# Split R-hat exceeds 1 by about (chain count) / ESS, so 4 chains need this ESS to stay well below ArviZ's 1.01.
MIN_ESS_FOR_FOUR_CHAINS = 2000
FALLBACK_CHAIN_COUNTS = (2, 3, 5, 7)  # the first that divides the draw count
POINTWISE_CHUNK_SIZE = 2**21  # terms per evaluation: 16 MB
DATA_KEY = "data"
RESERVED_KEYS = frozenset({"chain", "draw", "."})


@dataclass(frozen=True)
class ExportedArray:
    """One netCDF variable, and the quantities that it holds. A vector has one for each index of its last axis."""

    key: str
    names: tuple[str, ...]
    dimension: str | None = None


def export_to_arviz(posterior: Posterior, log_likelihood: bool, thin: int, max_bytes: float) -> Any:
    """Implement `Posterior.to_arviz`."""
    thin = validate_integer("thin", thin, 1)
    shape = choose_chain_shape(posterior)
    exported_arrays = plan_arrays(posterior)

    def arrange_draws(values: Array) -> Array:
        return values.reshape(*shape, *values.shape[1:])[:, ::thin]

    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    fixed_values = {variable.name: variable.value for variable in posterior.variables if variable.role == "fixed"}
    for array in exported_arrays:
        if array.names[0] in fixed_values:
            groups["constant_data"][array.key] = np.array([fixed_values[name] for name in array.names])
        else:
            groups["posterior"][array.key] = arrange_draws(
                posterior[array.names if array.dimension else array.names[0]]
            )
    groups["sample_stats"] = {name: arrange_draws(values.ravel()) for name, values in posterior._sample_stats.items()}
    if not np.isnan(posterior.log_prior).all():
        groups["log_prior"] = {"joint": arrange_draws(posterior.log_prior)}
    if posterior.model is not None and isinstance(posterior.model.likelihood, Likelihood):
        groups["observed_data"] = {DATA_KEY: posterior.model.likelihood.observed}
    if log_likelihood:
        draw_indices = arrange_draws(np.arange(math.prod(shape)))
        groups["log_likelihood"] = {DATA_KEY: _compute_pointwise(posterior, draw_indices, max_bytes)}

    tree = arviz_adapter.build_tree(
        groups, {array.key: [array.dimension] for array in exported_arrays if array.dimension}
    )
    for array in exported_arrays:
        attributes = tree["constant_data" if array.names[0] in fixed_values else "posterior"][array.key].attrs
        attributes.update(_describe_array(posterior, array))
    tree.attrs["converged"] = int(posterior.diagnostics.converged)
    tree.attrs["problems"] = " ".join(posterior.diagnostics.problems)
    return tree


def _describe_array(posterior: Posterior, array: ExportedArray) -> dict[str, str]:
    """Return the attributes of the CF conventions: the unit that all elements share, and a scalar's label."""
    first, *others = map(posterior.variable, array.names)
    unit = first.unit if all(other.unit == first.unit for other in others) else None
    attributes = {"units": unit, "long_name": None if array.dimension else first.label}
    return {key: text for key, text in attributes.items() if text and text.isprintable()}


def choose_chain_shape(posterior: Posterior) -> tuple[int, ...]:
    """Return the exported (chain, draw) shape. Reshaping concatenates walkers and never reorders draws.

    Split R-hat on many short walkers measures their autocorrelation, so a converged run has few chains, each of whole
    ensembles. An unconverged run keeps its walkers, because concatenation would hide a drift that they share.
    """
    if not posterior.diagnostics.converged:
        return posterior.shape
    draw_count = math.prod(posterior.shape)
    preferred_count = 4 if posterior.diagnostics.ess >= MIN_ESS_FOR_FOUR_CHAINS else 2
    for chain_count in (preferred_count, *FALLBACK_CHAIN_COUNTS):
        if draw_count % chain_count == 0 and draw_count >= chain_count * arviz_adapter.MIN_DRAWS_PER_CHAIN:
            return chain_count, draw_count // chain_count
    return posterior.shape


def plan_arrays(posterior: Posterior) -> tuple[ExportedArray, ...]:
    """Group `z[0]`, `z[1]`, ... into vectors, and assign distinct keys and dimension names that netCDF accepts."""
    vectors = _find_vectors(posterior)
    vector_of_element = {element: name for name, elements in vectors.items() for element in elements}
    names = dict.fromkeys(vector_of_element.get(name, name) for name in posterior.names)
    keys: dict[str, str] = {}
    used_keys = set(RESERVED_KEYS)
    for name in sorted(names, key=lambda name: "/" in name or name in RESERVED_KEYS):  # valid names keep their spelling
        keys[name] = make_unique(name.replace("/", "_"), used_keys)
        used_keys.add(keys[name])
    return tuple(
        ExportedArray(keys[name], vectors[name], make_unique(f"{keys[name]}_dim_0", used_keys))
        if name in vectors
        else ExportedArray(keys[name], (name,))
        for name in names
    )


def _find_vectors(posterior: Posterior) -> Mapping[str, tuple[str, ...]]:
    """Return the element names of each complete vector whose elements can share one array."""
    vectors = {}
    for name, elements in posterior.group_variables().items():
        storage_types = {(element.role == "fixed", posterior[element.name].dtype) for element in elements}
        if name not in posterior and len(storage_types) == 1:
            vectors[name] = tuple(element.name for element in elements)
    return vectors


def make_unique(key: str, used_keys: Collection[str]) -> str:
    """Append underscores to `key` until it is not in `used_keys`."""
    while key in used_keys:
        key += "_"
    return key


def _compute_pointwise(posterior: Posterior, draw_indices: Array, max_bytes: float) -> Array:
    """Return the log-likelihood terms, shape (chain, draw, data), at `draw_indices` of shape (chain, draw)."""
    model = posterior.model
    if model is None or not isinstance(model.likelihood, Likelihood):
        raise ValueError("log_likelihood=True needs the model, with a likelihood from mcbayes.likelihoods.")
    data_count = model.likelihood.observed.size
    required_bytes = draw_indices.size * data_count * np.dtype(float).itemsize
    if required_bytes > max_bytes:
        max_draws_per_chain = int(max_bytes * draw_indices.shape[1] // required_bytes)
        remedy = "Increase max_bytes"
        if max_draws_per_chain > 0:
            thin = math.ceil(choose_chain_shape(posterior)[1] / max_draws_per_chain)
            remedy = f"Pass thin={thin}, or increase max_bytes"
        raise ValueError(
            f"log_likelihood=True needs {required_bytes / 1e9:.3g} GB of memory for {draw_indices.size:,} draws of "
            f"{data_count:,} data points, and max_bytes is {max_bytes / 1e9:.3g} GB. {remedy}."
        )
    rows = draw_indices.ravel()
    terms = np.empty((len(rows), data_count))
    chunk_length = max(1, POINTWISE_CHUNK_SIZE // max(data_count, len(model.free)))
    for start in range(0, len(rows), chunk_length):
        chunk = slice(start, start + chunk_length)
        terms[chunk] = model.likelihood.pointwise(model.split_by_name(posterior.select_points(rows[chunk])))
    return terms.reshape(*draw_indices.shape, data_count)
