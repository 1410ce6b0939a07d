"""Stored forms of a checkpoint's records."""

from mcbayes.execution.chunks import Batch
from mcbayes.execution.fingerprint import EvaluationSample, ModelFingerprint, PriorSample
from mcbayes.execution.journal import StoredJournal
from mcbayes.execution.progress import RunStatus
from mcbayes.execution.record import CheckpointRecord, StoredResult
from mcbayes.serialization.schema import Schema

CHECKPOINT_SCHEMAS = (
    Schema(
        CheckpointRecord,
        "Record",
        {
            "seed": "seed",
            "identity": "fingerprint",
            "probes": "evaluation_samples",
            "prior_sample": "prior_sample",
            "state": "state",
            "state_version": "state_version",
            "calls_at_state": "state_call_count",
            "journal": "journal",
            "output_journals": "output_journals",
            "status": "status",
            "outcome": "outcome",
            "saved_at": "saved_at",
            "result": "result",
            "log_prior_offset": "log_prior_offset",
        },
        transient=("source_format_version",),
    ),
    Schema(
        StoredResult,
        "StoredResult",
        {
            "posterior": "posterior",
            "closed_form": "closed_form",
            "log_prior_offset": "log_prior_offset",
            "log_evidence_offset": "log_evidence_offset",
        },
    ),
    Schema(
        ModelFingerprint,
        "Identity",
        {
            "settings": "settings",
            "variables": "variables",
            "support": "support",
            "prior_points": "prior_points",
            "prior_values": "prior_values",
        },
    ),
    Schema(EvaluationSample, "Probe", {"point": "point", "value": "log_likelihood", "blobs": "blobs"}),
    Schema(PriorSample, "PriorSample", {"points": "points", "log_prior": "log_prior"}),
    Schema(StoredJournal, "StoredJournal", {"rows": "rows", "sizes": "sizes"}),
    Schema(Batch, "Batch", {"points": "points", "values": "values", "done": "is_evaluated"}),
    Schema(
        RunStatus,
        "Status",
        {"phase": "phase", "ess": "ess", "target": "target_ess", "calls": "call_count", "seconds": "elapsed_seconds"},
    ),
)
