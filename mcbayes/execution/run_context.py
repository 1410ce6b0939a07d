"""The services that an inference method uses: seed, budget, evaluator, progress and checkpoint."""

import contextlib
import os
import secrets
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from mcbayes.exceptions import RunStoppedError
from mcbayes.execution.budget import INTERRUPTED_REASON, Budget
from mcbayes.execution.evaluator import Evaluator
from mcbayes.execution.fingerprint import ModelFingerprint
from mcbayes.execution.progress import ProgressDisplay, RunForecast, RunStatus
from mcbayes.execution.record import FINISHED_OUTCOME, StoredResult
from mcbayes.execution.signals import SignalHandler
from mcbayes.execution.streams import replace_unusable_streams
from mcbayes.execution.threads import limit_blas_threads
from mcbayes.model.model import Model
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.serialization.state import StateCodec

if TYPE_CHECKING:
    from mcbayes.execution.checkpoint import Checkpoint

SEED_BIT_COUNT = 63  # fits a signed 64-bit integer
SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM  # the shell's convention


def generate_seed() -> int:
    """Return a seed from the operating system's entropy."""
    return secrets.randbits(SEED_BIT_COUNT)


class RunContext:
    """One run of an inference method. Entering it opens the checkpoint and installs the signal handlers.

    A method works in stages, each a deterministic function of the last state and the seed, and commits its state after
    each. A checkpoint holds that state and the journal of later evaluations, so a resumed run repeats the same steps.

    `seed`, `workers`, `checkpoint`, `max_calls`, `max_seconds`, `progress` and `start` are as in `sample`.

    Args:
        model: The model whose likelihood is evaluated.
        settings: The method's options as text, which a resumed run must repeat.
        started_at: The monotonic time from which `max_seconds` counts; by default, now.
        find_result_difference: Compares the checkpoint's result with the model, and describes any difference.
        forecast: Lets the display warn of a slow run.

    Attributes:
        seed: The given seed, else the checkpoint's, else a new one.
        budget: The limits, and the counts against them.
        evaluator: Evaluates the likelihood within the budget.
        checkpoint: The open checkpoint, if any.
    """

    def __init__(
        self,
        model: Model,
        *,
        seed: int | None = None,
        workers: Any = 1,
        checkpoint: str | os.PathLike[str] | None = None,
        max_calls: int | None = None,
        max_seconds: float | None = None,
        progress: bool = False,
        settings: Mapping[str, str] | None = None,
        start: Mapping[str, Any] | None = None,
        started_at: float | None = None,
        find_result_difference: Callable[[StoredResult], str | None] = lambda _: None,
        forecast: RunForecast | None = None,
    ) -> None:
        # With a checkpoint, an interruption loses nothing, and a script must not continue with a partial fit.
        # Without one there is nothing to save, so SIGTERM keeps its default action.
        is_resumable = checkpoint is not None
        signal_numbers = [signal.SIGINT, signal.SIGTERM] if is_resumable else [signal.SIGINT]
        signals = SignalHandler(*signal_numbers, is_preemptive=is_resumable)
        self.seed = generate_seed() if seed is None else seed
        self.budget = Budget(max_calls, max_seconds, started_at, signals, stops_on_interrupt=not is_resumable)
        self.workers = workers
        self.evaluator = Evaluator(model, workers, self.budget, self.poll_events)
        self.checkpoint: Checkpoint | None = None
        self._model = model
        self._requested_seed = seed
        self._checkpoint_path = checkpoint
        self._settings = settings or {}
        self._start = start
        self._find_result_difference = find_result_difference
        self._display = ProgressDisplay(forecast) if progress else None
        self._status = RunStatus()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(replace_unusable_streams())
            stack.enter_context(limit_blas_threads())
            stack.callback(self.evaluator.close)
            if self._checkpoint_path is not None:
                self._open_checkpoint(self._checkpoint_path, stack)
            stack.enter_context(self.budget.signals)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._resources:
            outcome = self._describe_outcome(error)
            is_finished = outcome == FINISHED_OUTCOME
            if self._display:
                self._display.close(replace(self._get_status(), phase="finished" if is_finished else "stopped"))
            if self.checkpoint is None:
                return
            if self.checkpoint.is_modified or (is_finished and self.checkpoint.record.outcome != FINISHED_OUTCOME):
                self.checkpoint.save(self._get_status(), outcome)
        received_signal = self.budget.signals.received_signal
        if received_signal == signal.SIGTERM:
            raise SystemExit(SIGTERM_EXIT_STATUS)
        if error is None and received_signal:
            raise KeyboardInterrupt
        if error is not None and not isinstance(error, RunStoppedError) and self.checkpoint.is_saved:
            error.add_note(f"The run is saved in {self.checkpoint.path}; the same call resumes it.")

    @property
    def call_count(self) -> int:
        """The points evaluated, including those in the checkpoint."""
        return self.budget.call_count

    @property
    def max_calls(self) -> int | None:
        return self.budget.max_calls

    @property
    def stop_reason(self) -> str | None:
        """A clause such as "max_calls=500 was reached", once the run has been stopped."""
        return self.budget.stop_reason

    def should_stop(self) -> bool:
        """Return whether `max_seconds` has elapsed or a signal has arrived. Unlike `poll_events`, it never raises."""
        return self.budget.find_pending_stop() is not None

    def poll_events(self) -> None:
        """Handle signals, `max_seconds`, the periodic save and the display. Long computations call this often.

        Raises:
            RunStoppedError: `max_seconds` has elapsed, or SIGINT arrived and there is no checkpoint.
            KeyboardInterrupt: A signal arrived and there is a checkpoint.
        """
        if self.budget.signals.received_signal:
            self.budget.raise_interrupt()
        self.budget.check_deadline()
        now = time.monotonic()
        if self.checkpoint and now >= self.checkpoint.next_save_time:
            self.checkpoint.save(self._get_status())
        if self._display and now >= self._display.next_update_time:
            self._display.show_status(self._get_status())

    def poll_grace_period(self) -> None:
        """Raise `RunStoppedError` once a stopped run has used its grace period for diagnostics and the evidence."""
        self.budget.check_result_deadline()

    def report_progress(self, phase: str, ess: float | None = None, target_ess: float | None = None) -> None:
        """Set the phase and the effective sample size that the display and the checkpoint show."""
        ess, target_ess = (None if value is None else float(value) for value in (ess, target_ess))
        self._status = replace(self._status, phase=phase, ess=ess, target_ess=target_ess)
        display = self._display
        if display and (display.is_new_phase(phase) or time.monotonic() >= display.next_update_time):
            display.show_status(self._get_status())

    def restore_state[State](self, state_codec: StateCodec[State]) -> State | None:
        """Return the checkpoint's last state, if any. Call this before `commit_state`, which uses the same codec."""
        return self.checkpoint.restore_state(state_codec) if self.checkpoint else None

    def commit_state(self, state: object) -> None:
        """End a stage. `state` is encoded at the next save, so its arrays must not be modified."""
        if self.checkpoint and not self.stop_reason:
            self.checkpoint.commit_state(state, self.call_count)
        self.budget.raise_deferred_signal()

    def store_result(self, result: StoredResult) -> None:
        """Keep the encoded result in the checkpoint, where it can be read without the model."""
        if self.checkpoint is None:
            return
        self.checkpoint.record = replace(self.checkpoint.record, result=result)
        # A pending stop may have truncated the evidence, so the result is not final.
        self.budget.stop_reason = self.stop_reason or self.budget.find_pending_stop()
        self.checkpoint.is_modified |= self.stop_reason is None

    def _open_checkpoint(self, path: str | os.PathLike[str], stack: contextlib.ExitStack) -> None:
        from mcbayes.execution.checkpoint import Checkpoint  # filelock and zipfile are slow to import

        with enable_cancellation(self.budget.check_setup_deadline):
            fingerprint = ModelFingerprint.from_model(self._model, self._start, self._settings)
            checkpoint = Checkpoint(path, self._model, fingerprint, self.seed)
            stack.callback(checkpoint.close)
            checkpoint.verify_fit(self._requested_seed, self.evaluator.evaluate_uncounted, self._find_result_difference)
        self.checkpoint = self.evaluator.checkpoint = checkpoint
        self.seed = checkpoint.record.seed
        self.budget.call_count = checkpoint.record.state_call_count
        self._status = checkpoint.record.status

    def _describe_outcome(self, error: BaseException | None) -> str:
        if self.stop_reason:
            return self.stop_reason
        if error is not None and self.budget.signals.received_signal:
            return INTERRUPTED_REASON
        if error is None or isinstance(error, RunStoppedError):
            return FINISHED_OUTCOME
        return f"{type(error).__name__} was raised"

    def _get_status(self) -> RunStatus:
        elapsed_seconds = self._status.elapsed_seconds + self.budget.elapsed_seconds
        return replace(self._status, call_count=self.call_count, elapsed_seconds=elapsed_seconds)
