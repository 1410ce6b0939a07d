"""Conversion between a Posterior and the encoded result that a checkpoint holds."""

from dataclasses import replace

from mcbayes.execution.record import StoredResult
from mcbayes.model.schemas import MODEL_SCHEMAS
from mcbayes.results.posterior import Posterior
from mcbayes.results.schemas import RESULT_SCHEMAS
from mcbayes.serialization.codec import Codec

_CODEC = Codec(*MODEL_SCHEMAS, *RESULT_SCHEMAS)


def encode_result(posterior: Posterior) -> StoredResult:
    """Encode `posterior` without its model."""
    if posterior.closed_form is None:
        return StoredResult(_CODEC.encode_tree(posterior), None)
    from mcbayes.distributions.schemas import encode_closed_form  # imports scipy.stats

    return StoredResult(_CODEC.encode_tree(posterior), encode_closed_form(posterior.closed_form))


def decode_result(stored: StoredResult) -> Posterior:
    """Invert `encode_result`, and remove the offsets of a migrated result.

    Raises:
        DecodeError: The content is malformed.
    """
    posterior = _CODEC.decode_tree(stored.posterior, Posterior)
    if stored.log_prior_offset:
        shifted = {key: posterior._sample_stats[key] - stored.log_prior_offset for key in ("lp", "log_prior")}
        posterior = replace(posterior, _sample_stats={**posterior._sample_stats, **shifted})
    if stored.log_evidence_offset and posterior.has_evidence:
        log_evidence = posterior.evidence.log - stored.log_evidence_offset
        posterior = replace(posterior, _evidence=replace(posterior.evidence, log=log_evidence))
    if stored.closed_form is None:
        return posterior
    from mcbayes.distributions.schemas import decode_closed_form  # imports scipy.stats

    return replace(posterior, closed_form=decode_closed_form(stored.closed_form))
