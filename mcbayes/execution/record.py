"""The content of a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mcbayes.execution.fingerprint import EvaluationSample, ModelFingerprint, PriorSample
from mcbayes.execution.journal import StoredJournal
from mcbayes.execution.progress import RunStatus
from mcbayes.serialization.codec import EncodedTree

FORMAT_VERSION = 2
FINISHED_OUTCOME = "finished"


@dataclass(frozen=True)
class StoredResult:
    """An encoded result, which `results.checkpoint_result` decodes without the model or the method's state.

    Attributes:
        posterior: The result without its model and closed form.
        closed_form: The closed form as JSON, if there is one.
        log_prior_offset: The excess of the stored log-prior over the model's. See `migration`.
        log_evidence_offset: The same for the log-evidence.
    """

    posterior: EncodedTree
    closed_form: str | None
    log_prior_offset: float = 0.0
    log_evidence_offset: float = 0.0


@dataclass(frozen=True)
class CheckpointRecord:
    """All that a checkpoint holds.

    Attributes:
        seed: The seed of the run.
        fingerprint: The declarations, settings and prior values that a resumed run must repeat.
        evaluation_samples: Likelihood values that it must repeat, by the role for which each was chosen.
        prior_sample: Log-prior values around the posterior that it must repeat.
        state: The method's last committed state.
        state_version: The version of the codec that encoded `state`.
        state_call_count: The likelihood calls made before `state` was committed.
        journal: The log-likelihood evaluations since then.
        output_journals: Those of other outputs, by the name of the output.
        status: The progress at the last save.
        outcome: `FINISHED_OUTCOME`, or why the run stopped. None while it runs, or if it was killed.
        saved_at: The Unix time of the last save.
        result: The last result returned.
        log_prior_offset: The excess of the log-prior in `state` over the model's. See `migration`.
        source_format_version: The format of the file that was read. It is not stored.
    """

    seed: int
    fingerprint: ModelFingerprint
    evaluation_samples: Mapping[str, EvaluationSample]
    prior_sample: PriorSample | None = None
    state: EncodedTree | None = None
    state_version: int = 1
    state_call_count: int = 0
    journal: StoredJournal | None = None
    output_journals: Mapping[str, StoredJournal] = field(default_factory=dict)
    status: RunStatus = field(default_factory=RunStatus)
    outcome: str | None = None
    saved_at: float = 0.0
    result: StoredResult | None = None
    log_prior_offset: float = 0.0
    source_format_version: int = FORMAT_VERSION
