"""The only caller of the likelihood.

Every output in `model.outputs` passes through the same workers, budget and journal. Padding to a fixed batch shape
happens in `model.callables`, below the counting and the journal.
"""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mcbayes.exceptions import RunStoppedError
from mcbayes.execution.backends import PoolBackend, SerialBackend
from mcbayes.execution.budget import Budget
from mcbayes.execution.chunks import Batch
from mcbayes.execution.fingerprint import EvaluationSample, find_likelihood_difference
from mcbayes.execution.model_changes import NOISE_TOLERANCE
from mcbayes.execution.pools import LocalProcessAdapter, select_pool_adapter
from mcbayes.model.model import Model
from mcbayes.model.outputs import LOG_LIKELIHOOD, POINTWISE_TERMS, RESIDUALS, LikelihoodOutput
from mcbayes.numerics.arrays import Array

if TYPE_CHECKING:
    from mcbayes.execution.checkpoint import Checkpoint


class Evaluator:
    """Evaluates a model's likelihood in batches. `Evaluator(model)` does so in this process, without limits.

    Args:
        model: The model.
        workers: A number of processes, or a pool, executor or Dask client.
        budget: Counts the calls and limits them.
        poll_events: Called before a batch and between its chunks. It stops the evaluation by raising.

    Attributes:
        checkpoint: If set, its journal records each batch and supplies the rows that it already holds.
    """

    def __init__(
        self,
        model: Model,
        workers: Any = 1,
        budget: Budget | None = None,
        poll_events: Callable[[], None] = lambda: None,
    ) -> None:
        self.checkpoint: Checkpoint | None = None
        self._model = model
        self._budget = budget or Budget()
        self._poll_events = poll_events
        self._column_counts: dict[str, int] = {}
        serial_backend = SerialBackend(model, self._budget)
        adapter_type = select_pool_adapter(workers)
        self._backend = PoolBackend(model, self._budget, adapter_type, workers) if adapter_type else serial_backend
        # A few calls do not justify starting processes, but a cluster may be the only place where they can run.
        self._verification_backend = serial_backend if adapter_type is LocalProcessAdapter else self._backend

    def preserve_every_call(self) -> None:
        """Make the checkpoint, if any, store each later call as it returns, so that a kill loses no finished call."""
        if self.checkpoint:
            self.checkpoint.logs_calls = True
            self._backend.max_chunk_size = 1

    def evaluate_likelihood(self, points: Array) -> Array:
        """Evaluate the log-likelihood and blobs.

        Args:
            points: Points inside the prior's support, shape (n, d).

        Returns:
            The log-likelihood, which may be NaN, and then the blobs: shape (n, 1 + blobs).

        Raises:
            RunStoppedError: A limit of the budget has been reached, in this call or an earlier one.
        """
        return self.evaluate_output(LOG_LIKELIHOOD, points)

    def evaluate_residuals(self, points: Array) -> tuple[Array, Array]:
        """Return the result of `evaluate_likelihood` and the whitened residuals (n, m), for one call per point.

        For a likelihood without residuals, such as a plain function, m is 0.
        """
        likelihood_width = self._count_columns(LOG_LIKELIHOOD)
        has_residuals = self._count_columns(RESIDUALS) > likelihood_width
        rows = self.evaluate_output(RESIDUALS if has_residuals else LOG_LIKELIHOOD, points)
        return rows[:, :likelihood_width].copy(), rows[:, likelihood_width:]

    def evaluate_pointwise(self, points: Array) -> Array:
        """Return the log-density of each datum, shape (n, data). Raises TypeError for a plain function."""
        return self.evaluate_output(POINTWISE_TERMS, points)

    def evaluate_output(self, output: LikelihoodOutput, points: Array) -> Array:
        """Return the rows of `output`, shape (n, columns). Arguments and exceptions are as in `evaluate_likelihood`."""
        batch = Batch.allocate(points, self._count_columns(output))
        if not len(points):
            return batch.values
        if self._budget.stop_reason:
            raise RunStoppedError(self._budget.stop_reason)
        if self.checkpoint:
            batch = self.checkpoint.record_batch(batch, output, self.evaluate_uncounted)
            self._budget.call_count += len(points) - batch.pending_count
        if batch.pending_count:
            self._evaluate_pending_rows(batch, output)
        if self.checkpoint:
            self.checkpoint.finish_batch(batch, output)
        self._budget.raise_deferred_signal()
        return batch.values.copy() if self.checkpoint else batch.values

    def evaluate_uncounted(self, points: Array, output: LikelihoodOutput = LOG_LIKELIHOOD) -> Array:
        """Evaluate as `evaluate_output` does, outside `max_calls` and the journal, to verify a checkpoint."""
        batch = Batch.allocate(points, self._count_columns(output))
        with contextlib.closing(self._verification_backend.evaluate_chunks(batch, output)) as chunks:
            for _ in chunks:
                if batch.pending_count:
                    self._budget.check_setup_deadline()
        return batch.values

    def verify_determinism(self, points: Array, values: Array) -> None:
        """Evaluate `points` (n, d) again, and compare with their earlier `values` (n, 1 + blobs).

        Raises:
            ValueError: The log-likelihood differs by more than `NOISE_TOLERANCE`.
        """
        samples = [EvaluationSample(point, value) for point, value in zip(points, values[:, 0], strict=True)]
        if difference := find_likelihood_difference(self._model, samples, self.evaluate_likelihood):
            raise ValueError(
                f"log_likelihood is random: {difference}. Sampling needs the same value at the same point, to within "
                f"{NOISE_TOLERANCE:g}. Fix the seed of any simulation inside it, or tighten its solver's tolerance. "
                "It must not change its data, or read anything that log_prior or an earlier call has stored."
            )
        if self.checkpoint:
            self.checkpoint.store_verified_samples(points, values)

    def close(self) -> None:
        """Release the workers."""
        self._backend.close()

    def _count_columns(self, output: LikelihoodOutput) -> int:
        if output.name not in self._column_counts:
            self._column_counts[output.name] = output.count_columns(self._model.evaluate_likelihood)
        return self._column_counts[output.name]

    def _evaluate_pending_rows(self, batch: Batch, output: LikelihoodOutput) -> None:
        pending_count = batch.pending_count
        self._budget.check_call_limit(pending_count)
        self._poll_events()
        if self.checkpoint:
            self.checkpoint.is_modified = True
        try:
            with contextlib.closing(self._backend.evaluate_chunks(batch, output)) as chunks:
                for rows in chunks:
                    if self.checkpoint:
                        self.checkpoint.log_rows(batch, rows, output)
                    self._budget.call_count += len(rows)
                    pending_count -= len(rows)
                    if pending_count:
                        self._poll_events()
        except BaseException as error:
            # A signal to the process group also kills workers, and a likelihood may report it as its own error.
            if isinstance(error, KeyboardInterrupt) or self._budget.signals.received_signal:
                self._budget.raise_interrupt()
            raise
