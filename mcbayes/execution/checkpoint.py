"""An open checkpoint: its lock, its verification against the current fit, and its periodic saves."""

import contextlib
import math
import os
import time
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from mcbayes.exceptions import DecodeError
from mcbayes.execution import call_log, checkpoint_file
from mcbayes.execution.chunks import Batch
from mcbayes.execution.fingerprint import (
    EvaluationSample,
    ModelFingerprint,
    PriorSample,
    find_likelihood_difference,
    find_posterior_rows,
    select_evaluation_samples,
)
from mcbayes.execution.journal import Journal
from mcbayes.execution.migration import migrate_format_1_prior
from mcbayes.execution.point_selection import MAX_CANDIDATE_COUNT
from mcbayes.execution.progress import RunStatus
from mcbayes.execution.record import CheckpointRecord, StoredResult
from mcbayes.model.model import Model
from mcbayes.model.outputs import LOG_LIKELIHOOD, LikelihoodOutput
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array
from mcbayes.numerics.cancellation import suspend_cancellation
from mcbayes.serialization.state import StateCodec

SAVE_INTERVAL_SECONDS = 5.0  # the work that a kill can lose, as the manual states
MAX_SAVE_TIME_FRACTION = 0.02  # heuristic: slow saves are spaced so that they take at most this fraction of the time
MAX_OUTPUT_JOURNAL_BYTES = 2**25  # per output other than the log-likelihood: 4,000 calls with 1,000 residuals
OUTPUT_TOLERANCE = 1e-9  # relative; allows for rounding on another processor
MAX_VERIFIED_SAMPLE_COUNT = 3  # part of the 20 verification calls; see `fingerprint`


class Checkpoint:
    """Locks the file at `path`, and reads it if it exists. Call `verify_fit` next, and `close` last.

    Args:
        path: The checkpoint file.
        model: The model being fitted.
        fingerprint: The fingerprint of the current fit.
        seed: The seed to store if the file is new.

    Attributes:
        record: The content as of the last read, commit or save.
        next_save_time: The monotonic time at which the next periodic save is due.
        is_modified: Whether the run has produced anything since the file was opened.
        is_saved: False after a failed save.
        logs_calls: Whether `log_rows` writes to the call log, and the journals have no size limit.

    Raises:
        ValueError: `path` is another kind of file, is locked by another run, or cannot be read.
    """

    def __init__(self, path: str | os.PathLike[str], model: Model, fingerprint: ModelFingerprint, seed: int) -> None:
        self.path = Path(path).expanduser().resolve()
        self.next_save_time = 0.0
        self.is_modified = False
        self.is_saved = True
        self.logs_calls = False
        self._log_path = checkpoint_file.get_sidecar_path(self.path, "log")
        self._model = model
        self._fingerprint = fingerprint
        self._check_file_type()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(checkpoint_file.get_sidecar_path(self.path, "lock"), timeout=0)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise ValueError(f"checkpoint {self.path} is in use by another run. Give each its own file.") from None
        try:
            self._is_resumed = self.path.exists() and checkpoint_file.is_checkpoint(self.path)
            self.record, self._source_path = CheckpointRecord(seed, fingerprint, {}), self.path
            if self._is_resumed:
                self.record, self._source_path = checkpoint_file.read_with_source(self.path)
            if self._is_resumed and self._log_path.exists():
                self._merge_call_log()
            if self.record.source_format_version == 1:
                self.record = migrate_format_1_prior(self.record, model, fingerprint)
        except BaseException:
            self.close()
            raise
        self._journal = Journal(self.record.journal)
        self._journals = {LOG_LIKELIHOOD.name: self._journal}  # of the outputs requested so far
        self._samples = dict(self.record.evaluation_samples)
        self._recent_batches: deque[Batch] = deque()
        self._recent_row_count = 0
        self._max_recent_count = min(MAX_CANDIDATE_COUNT, 1 + MAX_BLOCK_ELEMENTS // max(1, len(model.free)))
        self._state: Any = None  # the last one committed, which is encoded only when it is saved
        self._state_codec: StateCodec[Any] | None = None

    def verify_fit(
        self,
        seed: int | None,
        evaluate_likelihood: Callable[[Array], Array],
        find_result_difference: Callable[[StoredResult], str | None],
    ) -> None:
        """Compare the stored fit with the current one. Then create the file if it is new, or repair it if damaged.

        Args:
            seed: The seed that the user gave, if any.
            evaluate_likelihood: Maps points (n, d) to their log-likelihood and blobs.
            find_result_difference: Compares the stored result with the model.

        Raises:
            ValueError: The file belongs to another fit. It is left unchanged.
        """
        if not self._is_resumed:
            self._write_record()
            return
        difference = self._find_prior_difference(seed)
        if difference is None and self.record.result is not None:
            difference = find_result_difference(self.record.result)
        if difference is None:
            samples = list(self._samples.values())
            change = find_likelihood_difference(self._model, samples, evaluate_likelihood)
            difference = change and f"the data or the model have changed, as {change}"
            if difference and self.record.source_format_version == 1:
                difference += (
                    ". If they have not, see the upgrade steps in the changelog: this version corrects some likelihoods"
                )
        if difference:
            raise ValueError(
                f"checkpoint {self.path} belongs to another fit: {difference}. "
                "Undo the change to resume, or choose another path (or delete this file) to start again."
            )
        self.next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        if self._source_path != self.path or self._log_path.exists():
            self.save(self.record.status, self.record.outcome)

    def restore_state[State](self, state_codec: StateCodec[State]) -> State | None:
        """Return the last committed state, if any. `state_codec` also encodes later commits.

        Raises:
            ValueError: `state_codec` cannot decode the stored state.
        """
        self._state_codec = state_codec
        if self._state is None and self.record.state is not None:
            try:
                self._state = state_codec.decode_state(self.record.state, self.record.state_version)
            except DecodeError as error:
                raise ValueError(
                    f"checkpoint {self.path} holds a state that this version of mcbayes cannot resume ({error}). "
                    "Use the version that wrote it, or choose another path."
                ) from error
        return self._state

    def commit_state(self, state: object, call_count: int) -> None:
        """Replace the stored state, and discard the journal that it covers."""
        if self._state_codec is None:
            raise RuntimeError("commit_state needs a state codec. Call restore_state first.")
        self._update_journal_samples()
        self._state = state
        self.record = replace(self.record, state=None, state_call_count=call_count)
        for journal in self._journals.values():
            journal.discard_uncommitted_batches()
        self.is_modified = True

    def record_batch(
        self, batch: Batch, output: LikelihoodOutput, evaluate_uncounted: Callable[[Array, LikelihoodOutput], Array]
    ) -> Batch:
        """Add a batch to the journal of `output`, and return it with the stored values of its rows set.

        `evaluate_uncounted` is called once for each output other than the log-likelihood that has stored rows.
        """
        if output.name not in self._journals:
            self._journals[output.name] = self._open_output_journal(output, evaluate_uncounted)
        batch = self._journals[output.name].record_batch(batch)
        if output.name == LOG_LIKELIHOOD.name:
            self._append_recent_batch(batch)
        return batch

    def log_rows(self, batch: Batch, rows: range, output: LikelihoodOutput) -> None:
        """Append newly evaluated `rows` to the call log, if `logs_calls` is set."""
        if not (self.logs_calls and rows):
            return
        try:
            values = batch.values[rows.start : rows.stop]
            call_log.append_entry(self._log_path, self.record.saved_at, output.name, batch.get_points(rows), values)
        except OSError as error:
            self._warn_unsaved(error)

    def finish_batch(self, batch: Batch, output: LikelihoodOutput) -> None:
        """Add the log-likelihood and blobs in an evaluated batch of another output to the recent evaluations."""
        if output.includes_likelihood and output.name != LOG_LIKELIHOOD.name:
            likelihood_values = batch.values[:, : 1 + len(self._model.blobs)].copy()
            self._append_recent_batch(replace(batch, values=likelihood_values))

    def store_verified_samples(self, points: Array, values: Array) -> None:
        """Keep the first of `points` (n, d) and their `values` (n, 1 + blobs) as evaluation samples."""
        for row in range(min(len(points), MAX_VERIFIED_SAMPLE_COUNT)):
            self._samples[f"verified {row}"] = EvaluationSample.from_values(points[row], values[row])

    def store_posterior_samples(self, draws: Array, values: Array) -> None:
        """Take the fingerprint from converged `draws` (n, d) and their `values` (n, 1 + blobs)."""
        recent_points, recent_values = self._get_recent_evaluations()
        if not np.isfinite(recent_values[:, 0]).all():  # the draws contain no excluded point
            self._samples |= select_evaluation_samples(recent_points, recent_values)
        self._samples |= select_evaluation_samples(draws, values)
        self._update_prior_sample(draws)
        self._recent_batches.clear()
        self._recent_row_count = 0

    def save(self, status: RunStatus, outcome: str | None = None) -> None:
        """Write the file. An OSError becomes a RuntimeWarning, since the last save and the run are both intact."""
        self.record = replace(self.record, status=status, outcome=outcome)
        try:
            self._write_record()
            self.is_saved = True
        except OSError as error:
            self._warn_unsaved(error)

    def close(self) -> None:
        """Release the lock."""
        self._lock.release()

    def _warn_unsaved(self, error: OSError) -> None:
        self.is_saved = False
        message = f"checkpoint {self.path} could not be saved, and still holds an earlier state: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _merge_call_log(self) -> None:
        """Add the logged calls to the record. They may precede every evaluation sample, so they supply one."""
        self.record = call_log.merge_entries(self._log_path, self.record)
        if self.record.journal and (sample := _select_best_sample(self.record.journal.rows)):
            self.record = replace(self.record, evaluation_samples={**self.record.evaluation_samples, "latest": sample})

    def _check_file_type(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_file() or (self.path.stat().st_size and not checkpoint_file.is_checkpoint(self.path)):
            raise ValueError(f"checkpoint {self.path} exists and is not an mcbayes checkpoint. Choose another path.")

    def _find_prior_difference(self, seed: int | None) -> str | None:
        """Compare the declarations, settings, seed and prior, without calling the likelihood."""
        record = self.record
        if difference := record.fingerprint.find_difference(self._fingerprint, self._model):
            return difference
        if seed not in (None, record.seed):
            return f"seed was {record.seed}, and is now {seed}"
        return record.prior_sample.find_difference(self._model) if record.prior_sample else None

    def _write_record(self) -> None:
        started_at = time.monotonic()
        try:
            self._update_fingerprint()
            journals = {name: journal.export_batches() for name, journal in self._journals.items()}
            likelihood_journal = journals.pop(LOG_LIKELIHOOD.name)
            journals = {**self.record.output_journals, **journals}
            record = replace(
                self.record,
                evaluation_samples=self._samples,
                journal=likelihood_journal,
                output_journals={name: journal for name, journal in journals.items() if journal is not None},
                saved_at=time.time(),
            )
            if self._state is not None and self._state_codec is not None:
                state = self._state_codec.encode_state(self._state)
                record = replace(record, state=state, state_version=self._state_codec.version)
            checkpoint_file.write_record(self.path, record)
            self.record = replace(self.record, saved_at=record.saved_at)
            self._log_path.unlink(missing_ok=True)
        finally:
            ended_at = time.monotonic()
            min_interval_seconds = (ended_at - started_at) / MAX_SAVE_TIME_FRACTION
            self.next_save_time = ended_at + max(SAVE_INTERVAL_SECONDS, min_interval_seconds)

    def _open_output_journal(
        self, output: LikelihoodOutput, evaluate_uncounted: Callable[[Array, LikelihoodOutput], Array]
    ) -> Journal:
        """The fingerprint covers only the log-likelihood, so keep the stored rows only if one is reproduced."""
        stored = self.record.output_journals.get(output.name)
        max_bytes = math.inf if self.logs_calls else MAX_OUTPUT_JOURNAL_BYTES
        if stored is None or not stored.rows.is_evaluated.any():
            return Journal(None, max_bytes)
        points, rows = stored.rows.get_evaluated_rows()
        index = len(rows) - 1 - np.isfinite(rows[::-1]).all(axis=1).argmax()  # a finite row is the stronger test
        current_row = evaluate_uncounted(points[[index]], output)[0]
        is_reproduced = current_row.shape == rows[index].shape and np.allclose(
            current_row, rows[index], rtol=OUTPUT_TOLERANCE, atol=0, equal_nan=True
        )
        return Journal(stored if is_reproduced else None, max_bytes)

    def _append_recent_batch(self, batch: Batch) -> None:
        self._recent_batches.append(batch)
        self._recent_row_count += len(batch.points)
        while self._recent_row_count - len(self._recent_batches[0].points) >= self._max_recent_count:
            self._recent_row_count -= len(self._recent_batches.popleft().points)

    def _get_recent_evaluations(self) -> tuple[Array, Array]:
        """Return the points (n, d) and values (n, 1 + blobs) of the recent batches' evaluated rows."""
        if not self._recent_batches:
            return np.empty((0, len(self._model.free))), np.empty((0, 1 + len(self._model.blobs)))
        return Batch.concatenate(self._recent_batches).get_evaluated_rows()

    def _update_fingerprint(self) -> None:
        """Move the evaluation samples and the prior sample to the region of the recent evaluations."""
        self._update_journal_samples()
        points, values = self._get_recent_evaluations()
        # A few evaluations, as just after resuming, cover the posterior less well than the stored sample does.
        if self._is_resumed and self.record.prior_sample is not None and len(points) < self._max_recent_count:
            return
        self._samples |= select_evaluation_samples(points, values)
        self._update_prior_sample(points[find_posterior_rows(points, values)])

    def _update_prior_sample(self, points: Array) -> None:
        if not len(points):
            return
        # This may be the save that follows an exception in log_prior or a timeout, and must not fail in the same way.
        with contextlib.suppress(Exception), suspend_cancellation():
            self.record = replace(self.record, prior_sample=PriorSample.draw_around(self._model, points))

    def _update_journal_samples(self) -> None:
        """Keep the first, best and latest of the batches' maxima, which span the run however early it ends."""
        for batch in self._journal.uncommitted_batches:
            if not (sample := _select_best_sample(batch)):
                continue
            self._samples["latest"] = sample
            self._samples.setdefault("first", sample)
            if sample.log_likelihood > self._samples.setdefault("best", sample).log_likelihood:
                self._samples["best"] = sample


def _select_best_sample(batch: Batch) -> EvaluationSample | None:
    """Return the evaluated row of highest log-likelihood, or None if none is finite."""
    log_likelihood = np.where(batch.is_evaluated & np.isfinite(batch.values[:, 0]), batch.values[:, 0], -np.inf)
    row = log_likelihood.argmax()
    return EvaluationSample.from_values(batch.points[row], batch.values[row]) if log_likelihood[row] > -np.inf else None
