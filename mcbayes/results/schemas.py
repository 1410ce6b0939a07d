"""Stored forms of a result and its diagnostics."""

from dataclasses import dataclass

from mcbayes.results.io.arviz_export import ExportedArray
from mcbayes.results.posterior import Posterior
from mcbayes.serialization.schema import Schema, StoredFields
from mcbayes.stats.diagnostics import Diagnostics, Evidence, Mode, SurrogateValidation
from mcbayes.stats.search_record import SearchRecord


@dataclass(frozen=True)
class FileMetadata:
    """The part of a result file that is not in its netCDF variables. A new field needs a default.

    Attributes:
        result: The result without its draws, sample statistics, model and closed form.
        shape: Its (chain, draw) shape, which can differ from that of the netCDF variables.
        arrays: The netCDF variable that holds each quantity.
        sample_stats: The keys to read from the group `sample_stats`.
        closed_form: The output of `encode_closed_form`.
    """

    result: Posterior
    shape: tuple[int, ...]
    arrays: tuple[ExportedArray, ...]
    sample_stats: tuple[str, ...]
    closed_form: str | None = None


def _migrate_posterior_1(fields: StoredFields) -> StoredFields:
    new_keys = {"_chains": "draws", "_sample_stats": "sample_stats", "_evidence": "evidence", "_maximum": "maximum"}
    return {new_keys.get(key, key): value for key, value in fields.items()}


RESULT_SCHEMAS = (
    Schema(
        Posterior,
        "Posterior",
        {
            "variables": "variables",
            "draws": "_chains",
            "sample_stats": "_sample_stats",
            "method": "method",
            "diagnostics": "diagnostics",
            "seed": "seed",
            "data_id": "data_id",
            "evidence": "_evidence",
            "maximum": "_maximum",
            "excluded_points": "_excluded_points",
        },
        transient=("model", "closed_form"),
        migrations=(_migrate_posterior_1,),
    ),
    Schema(
        Diagnostics,
        "Diagnostics",
        {
            "ess": "ess",
            "rhat": "rhat",
            "calls": "calls",
            "checked": "checked",
            "problems": "problems",
            "notes": "notes",
            "modes": "modes",
            "starts": "starts",
            "undefined": "undefined",
            "surrogate": "surrogate",
            "divergences": "divergences",
            "basins": "basins",
            "unseen_share": "unseen_share",
            "chi_squared": "chi_squared",
            "degrees_of_freedom": "degrees_of_freedom",
            "search_record": "_search_record",
        },
    ),
    Schema(
        SearchRecord,
        "SearchRecord",
        {
            "names": "names",
            "ranges": "ranges",
            "points": "points",
            "log_prior": "log_prior",
            "log_likelihood": "log_likelihood",
            "hit_counts": "hit_counts",
            "noise": "noise",
            "call_count": "call_count",
            "min_feature_gain": "min_feature_gain",
            "reduced_chi_squared": "reduced_chi_squared",
        },
    ),
    Schema(
        SurrogateValidation,
        "SurrogateValidation",
        {
            "quantile_error": "quantile_error",
            "evidence_error": "evidence_error",
            "tolerance": "tolerance",
            "point_count": "point_count",
            "true_evaluations": "true_evaluations",
        },
    ),
    Schema(Mode, "Mode", {"location": "location", "weight": "weight", "hits": "hits"}),
    Schema(Evidence, "Evidence", {"log": "log", "error": "error"}),
)

FILE_SCHEMAS = (
    Schema(
        FileMetadata,
        "ResultFile",
        {
            "result": "result",
            "shape": "shape",
            "arrays": "arrays",
            "sample_stats": "sample_stats",
            "closed_form": "closed_form",
        },
    ),
    Schema(ExportedArray, "Array", {"key": "key", "names": "names", "dimension": "dimension"}),
)
