"""Conversion between a result and the tree in its netCDF file. docs/files.md describes the formats."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcbayes.distributions.schemas import decode_closed_form, encode_closed_form
from mcbayes.exceptions import DecodeError
from mcbayes.model.schemas import MODEL_SCHEMAS
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.io.arviz_export import ExportedArray, plan_arrays
from mcbayes.results.model_matching import find_excluded_points
from mcbayes.results.posterior import Posterior
from mcbayes.results.schemas import FILE_SCHEMAS, RESULT_SCHEMAS, FileMetadata
from mcbayes.serialization.codec import Codec

FORMAT_VERSION = 2
VERSION_ATTRIBUTE = "mcbayes_format"
METADATA_ATTRIBUTE = "mcbayes"
CHECKSUM_ATTRIBUTE = "mcbayes_sha256"
CLOSED_FORM_OMITTED = (
    "The closed form uses a custom family, whose code is not saved, so the estimates here come from the draws."
)
_CODEC = Codec(*MODEL_SCHEMAS, *RESULT_SCHEMAS, *FILE_SCHEMAS)


def encode_result(posterior: Posterior) -> Any:
    """Return the ArviZ tree of `posterior`, with the attributes that `decode_result` needs."""
    closed_form = None if posterior.closed_form is None else encode_closed_form(posterior.closed_form)
    diagnostics = posterior.diagnostics
    if closed_form is None and posterior.closed_form is not None:
        diagnostics = replace(diagnostics, notes=(*diagnostics.notes, CLOSED_FORM_OMITTED))
    excluded_points = find_excluded_points(posterior)
    metadata = FileMetadata(
        result=replace(
            posterior, diagnostics=diagnostics, _chains={}, _sample_stats={}, _excluded_points=excluded_points
        ),
        shape=posterior.shape,
        arrays=plan_arrays(posterior),
        sample_stats=tuple(posterior._sample_stats),
        closed_form=closed_form,
    )
    text = _CODEC.encode_json(metadata)
    tree = replace(posterior, model=None).to_arviz()  # without the model, the tree has no observed data
    tree.attrs[VERSION_ATTRIBUTE] = FORMAT_VERSION
    tree.attrs[METADATA_ATTRIBUTE] = text
    tree.attrs[CHECKSUM_ATTRIBUTE] = _compute_checksum(text, posterior, metadata)
    return tree


def decode_result(tree: Any) -> Posterior:
    """Build the result from a tree of format 1 or 2.

    Raises:
        KeyError, TypeError, ValueError: If `tree` is malformed, or does not match its checksum.
    """
    text = tree.attrs[METADATA_ATTRIBUTE]
    is_format_1 = tree.attrs[VERSION_ATTRIBUTE] == 1
    metadata = _migrate_format_1(tree) if is_format_1 else _CODEC.decode_json(text, FileMetadata)

    def read_draws(group: str, key: str, *vector_shape: int) -> Array:
        values = tree[group].dataset[key].transpose("chain", "draw", ...).to_numpy()
        return values.reshape((*metadata.shape, *vector_shape))

    sample_stats = {name: read_draws("sample_stats", name) for name in metadata.sample_stats}
    variables = metadata.result.variables
    fixed_variables = [variable for variable in variables if variable.role == "fixed"]
    chains = {variable.name: np.full_like(sample_stats["lp"], variable.value) for variable in fixed_variables}
    for array in metadata.arrays:
        if array.names[0] not in chains:
            columns = np.moveaxis(read_draws("posterior", array.key, len(array.names)), -1, 0)
            chains |= zip(array.names, np.ascontiguousarray(columns), strict=True)
    posterior = replace(
        metadata.result,
        closed_form=None if metadata.closed_form is None else decode_closed_form(metadata.closed_form),
        _chains={variable.name: chains[variable.name] for variable in variables},
        _sample_stats=sample_stats,
    )
    if not is_format_1 and tree.attrs[CHECKSUM_ATTRIBUTE] != _compute_checksum(text, posterior, metadata):
        raise DecodeError("the content does not match its checksum")
    return posterior


def _compute_checksum(text: str, posterior: Posterior, metadata: FileMetadata) -> str:
    """Return the SHA-256 of the metadata and arrays, which stays valid if another program rewrites the container."""
    arrays = [posterior[variable.name] for variable in posterior.variables if variable.role != "fixed"]
    arrays += [posterior._sample_stats[name] for name in metadata.sample_stats]
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array, dtype="<f8").data)
    return digest.hexdigest()


def _migrate_format_1(tree: Any) -> FileMetadata:
    """Convert the untagged JSON of format 1, in which a non-finite number is a string."""
    stored = json.loads(tree.attrs[METADATA_ATTRIBUTE])
    arrays = tuple(ExportedArray(fields.pop("key"), (fields["name"],)) for fields in stored["variables"])
    variables: list[Variable] = [
        _CODEC.build_record("Variable", fields | {"bounds": tuple(map(float, fields["bounds"]))})
        for fields in stored["variables"]
    ]
    diagnostics, evidence = stored["diagnostics"], stored["evidence"]
    diagnostics |= {key: float(diagnostics[key]) for key in ("ess", "rhat")}
    diagnostics |= {key: tuple(diagnostics[key]) for key in ("problems", "notes")}
    diagnostics["modes"] = tuple(_CODEC.build_record("Mode", fields) for fields in diagnostics["modes"])
    result_fields = {
        "variables": tuple(variables),
        "draws": {},
        "sample_stats": {},
        "method": stored["method"],
        "diagnostics": _CODEC.build_record("Diagnostics", diagnostics),
        "seed": None if stored["seed"] is None else int(stored["seed"]),
        "data_id": stored["data_id"],
        "evidence": evidence if isinstance(evidence, str) else _CODEC.build_record("Evidence", _to_floats(evidence)),
        "maximum": _to_floats(stored["maximum"]),
    }
    return FileMetadata(
        result=_CODEC.build_record("Posterior", result_fields, version=2),
        shape=tree["sample_stats"].dataset["lp"].transpose("chain", "draw").shape,
        arrays=arrays,
        sample_stats=("lp", "log_prior", "log_like"),
        closed_form=stored["closed_form"],
    )


def _to_floats(stored: Mapping[str, Any]) -> dict[str, float]:
    return {key: float(value) for key, value in stored.items()}
