"""Conversion of a checkpoint record from format 1. Each method migrates its own state, in its `StateCodec`."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mcbayes.distributions.mixture import Mixture
from mcbayes.distributions.scipy_adapter import as_distribution, is_distribution
from mcbayes.execution.fingerprint import ModelFingerprint, PriorSample, select_evaluation_samples
from mcbayes.execution.model_changes import find_changed_declaration
from mcbayes.execution.record import CheckpointRecord
from mcbayes.model.model import Model
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic
from mcbayes.serialization.codec import EncodedTree, decode_raw_tree

MAX_STEP_COUNT = 256  # of the kept chains; bounds the size of the prior sample


def migrate_format_1(record: CheckpointRecord) -> CheckpointRecord:
    """Add the samples with blobs and the prior sample that format 1 lacks, from the evaluations that it stores."""
    samples = {}
    if record.state is not None:
        points, log_prior, values = _read_state_evaluations(record.state, record.fingerprint)
        samples = select_evaluation_samples(points, values)
        record = replace(record, prior_sample=PriorSample(points, log_prior))
    elif record.journal is not None:
        samples = select_evaluation_samples(*record.journal.rows.get_evaluated_rows())
    return replace(record, evaluation_samples={**record.evaluation_samples, **samples}, source_format_version=1)


def migrate_format_1_prior(record: CheckpointRecord, model: Model, current: ModelFingerprint) -> CheckpointRecord:
    """Convert a record whose prior is declared as in `model`, but was neither normalized nor periodic in format 1.

    If the log-prior changed only by a constant, the state stays valid, and the run continues with that offset. If a
    mixture changed shape, the state describes another posterior, and only the journal is kept. Any other record is
    returned unchanged, to be verified as usual.

    Warns:
        UserWarning: The state was discarded.
    """
    stored = record.fingerprint
    if not has_renormalized_prior(stored.variables, model):
        return record
    settings = dict(stored.settings)
    if "start" in settings and "start" in current.settings:  # a partial start is completed with draws from the prior
        settings["start"] = current.settings["start"]
    migrated = replace(record, fingerprint=replace(current, settings=settings))

    offset = stored.prior_sample.estimate_offset(model)
    if offset is not None and not stored.find_changed_support(current, model):
        return _apply_prior_offset(migrated, model, offset)
    if not any(isinstance(prior, Mixture) for prior in _find_renormalized_priors(model)):
        return record
    warnings.warn(
        "The checkpoint's draws used a Mixture prior that an earlier version of mcbayes did not normalize correctly. "
        "They are discarded, and sampling restarts with the correct prior.",
        stacklevel=1,
    )
    samples = {
        role: sample
        for role, sample in record.evaluation_samples.items()
        if np.isfinite(model.evaluate_prior(sample.point[None])[0])
    }
    return CheckpointRecord(record.seed, migrated.fingerprint, samples, journal=record.journal)


def has_renormalized_prior(stored_variables: Sequence[Variable], model: Model) -> bool:
    """Return whether `model` has the stored declarations, and a prior that format 1 may have treated differently."""
    if find_changed_declaration(stored_variables, model.variables, ignore=("bounds", "periodic")):
        return False
    return any(True for _ in _find_renormalized_priors(model))


def _find_renormalized_priors(model: Model) -> Iterator[Any]:
    """Yield the scalar priors that are, or have a component that is, circular or defined by the user."""
    for prior in model.priors.values():
        components = prior.components if isinstance(prior, Mixture) else [prior]
        distributions = [as_distribution(component) for component in components if is_distribution(component)]
        if any(distribution.circular or distribution.user_defined for distribution in distributions):
            yield prior


def _apply_prior_offset(record: CheckpointRecord, model: Model, offset: float) -> CheckpointRecord:
    if record.prior_sample is not None:
        prior_sample = replace(record.prior_sample, log_prior=record.prior_sample.log_prior - offset)
        record = replace(record, prior_sample=prior_sample)
    if record.state is not None:
        # The state gives the same draws without new calls, and the evidence is recomputed. Without a change in the
        # log-prior, the result stands.
        return replace(record, log_prior_offset=offset, result=None) if offset else record
    if record.result is None:
        return record
    # Quadrature integrated the prior only if there was a log_prior.
    log_evidence_offset = offset if model.log_prior is None else 0.0
    result = replace(record.result, log_prior_offset=offset, log_evidence_offset=log_evidence_offset)
    return replace(record, result=result)


def _read_state_evaluations(state: EncodedTree, fingerprint: ModelFingerprint) -> tuple[Array, Array, Array]:
    """Return points (n, d) near the posterior, their log-prior (n,), and their log-likelihood and blobs."""
    fields = decode_raw_tree(state).fields
    # In format 1, the columns of "rows" are the log-prior, the log-likelihood and the blobs.
    points, rows = fields["ledger"].fields["best_points"], fields["ledger"].fields["best_rows"]
    if fields["chains"] is not None:
        walkers, kept = (fields["chains"].fields[key].fields for key in ("walkers", "kept"))
        points = np.vstack([points, walkers["points"], *kept["points"][-MAX_STEP_COUNT:]])
        rows = np.vstack([rows, walkers["rows"], *kept["rows"][-MAX_STEP_COUNT:]])

    # The state has dequantized integers and unwrapped angles.
    points = points.copy()
    sampled = [variable for variable in fingerprint.variables if variable.role == "sampled"]
    for column, variable, (low, high) in zip(points.T, sampled, fingerprint.support, strict=True):
        if variable.integer:
            column[:] = np.rint(column)
        if variable.periodic:
            column[:] = wrap_periodic(column, low, high + variable.integer)
    is_finite = np.isfinite(rows[:, :2]).all(axis=1)
    return points[is_finite], rows[is_finite, 0], rows[is_finite, 1:]
