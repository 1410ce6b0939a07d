"""Conversions of the sampler's stored state from earlier versions. They use stored tags and keys, never classes."""

from collections.abc import Callable
from typing import Any

from mcbayes.numerics.arrays import Array
from mcbayes.serialization.codec import RawRecord
from mcbayes.serialization.schema import StoredFields

_CHAIN_KEYS = ("frame", "walkers", "kept", "ess", "rhat", "steps", "measured_at", "thinning")


def name_array_columns(node: Any) -> Any:
    """Convert version 1 to 2: positional columns become records, and the chains are separated from their proposal."""
    if isinstance(node, tuple | list):
        return type(node)(map(name_array_columns, node))
    if not isinstance(node, RawRecord):
        return node
    fields = {key: name_array_columns(value) for key, value in node.fields.items()}
    return _CONVERTERS[node.tag](fields) if node.tag in _CONVERTERS else RawRecord(node.tag, fields, node.version)


def separate_global_search(state: RawRecord) -> RawRecord:
    """Convert version 2 to 3: the modes of a search that had ended are kept, and any other search starts again."""
    fields, search = state.fields, state.fields["search"]
    if search is not None and (fields["temperings"] or fields["learning"] is not None):
        kept = {key: search.fields[key] for key in ("opening", "starts", "calls", "overtaken_at")}
        optima = search.fields["findings"].fields
        search = _create_record("Search", **kept, modes=optima["peaks"], iterates=optima["steps"], is_finished=True)
    else:
        search = None
    return RawRecord(state.tag, {**fields, "search": search}, state.version)


def _create_record(tag: str, **fields: Any) -> RawRecord:
    return RawRecord(tag, fields, 1)


def _split_evaluations(points: Array, rows: Array) -> StoredFields:
    return {"points": points, "log_prior": rows[..., 0], "log_likelihood": rows[..., 1], "blobs": rows[..., 2:]}


def _split_density_points(fields: StoredFields, *keys: str) -> StoredFields:
    return fields | {
        key: _create_record("DensityPoints", points=fields[key][:, :-1], log_density=fields[key][:, -1]) for key in keys
    }


def _convert_history(fields: StoredFields) -> RawRecord:
    best = _create_record("Evaluations", **_split_evaluations(fields.pop("best_points"), fields.pop("best_rows")))
    return _create_record("Ledger", best=best, **fields)


def _convert_sample(fields: StoredFields) -> RawRecord:
    draws = _create_record("Evaluations", **_split_evaluations(fields.pop("points"), fields.pop("rows")))
    return _create_record("Probe", draws=draws, **fields)


def _convert_walkers(fields: StoredFields) -> RawRecord:
    evaluations = _split_evaluations(fields.pop("points"), fields.pop("rows"))
    return _create_record("Walkers", **evaluations, **fields)


def _convert_smc_run(fields: StoredFields) -> RawRecord:
    particles = _create_record("DensityPoints", points=fields.pop("points"), log_density=fields.pop("log_density"))
    return _create_record("Tempering", particles=particles, **fields)


def _convert_sampling(fields: StoredFields) -> RawRecord:
    chains = _create_record("Chains", **{key: fields.pop(key) for key in _CHAIN_KEYS})
    trial_count, total, squared_total = fields.pop("tally").tolist()
    sums = _create_record(
        "RejectionSums", trial_count=trial_count, acceptance_sum=total, squared_acceptance_sum=squared_total
    )
    return _create_record("Sampling", chains=chains, rejection_sums=sums, **fields)


_CONVERTERS: dict[str, Callable[[StoredFields], RawRecord]] = {
    "Ledger": _convert_history,
    "Probe": _convert_sample,
    "Walkers": _convert_walkers,
    "Tempering": _convert_smc_run,
    "Chains": _convert_sampling,
    "Search": lambda fields: _create_record("Search", **_split_density_points(fields, "draws")),
    "Findings": lambda fields: _create_record("Findings", **_split_density_points(fields, "strays", "steps")),
    "Learning": lambda fields: _create_record("Learning", **_split_density_points(fields, "archive", "crests")),
}
