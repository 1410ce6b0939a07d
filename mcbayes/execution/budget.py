"""The limits of a run: likelihood calls, wall-clock time and interruption."""

import math
import time
from typing import NoReturn

from mcbayes.exceptions import RunStoppedError
from mcbayes.execution.signals import SignalHandler

INTERRUPTED_REASON = "the run was interrupted"
# The manual allows 2 s beyond max_seconds. Each grace period is a heuristic share of that.
SETUP_GRACE_SECONDS = 1.0  # so that a small max_seconds can still read a checkpoint
RESULT_GRACE_SECONDS = 0.75  # for diagnostics and the evidence


class Budget:
    """Counts likelihood calls and time, and raises when a limit is reached. By default it is unlimited.

    Args:
        max_calls: The limit on `call_count + auxiliary_call_count`.
        max_seconds: The limit on `elapsed_seconds`.
        started_at: The monotonic time from which `max_seconds` counts; by default, now.
        signals: The handler that records SIGINT and SIGTERM.
        stops_on_interrupt: Whether SIGINT raises `RunStoppedError`, so that a method returns its partial result,
            in place of `KeyboardInterrupt`.

    Attributes:
        call_count: The points evaluated, including those in the checkpoint.
        auxiliary_call_count: The calls that checks for skipped data rows made. It depends on the number of workers, so
            no method may base a decision on it.
        stop_reason: A clause such as "max_calls=500 was reached", once a limit has been reached.
    """

    def __init__(
        self,
        max_calls: int | None = None,
        max_seconds: float | None = None,
        started_at: float | None = None,
        signals: SignalHandler | None = None,
        *,
        stops_on_interrupt: bool = False,
    ) -> None:
        self.max_calls = max_calls
        self.max_seconds = math.inf if max_seconds is None else max_seconds
        self.signals = signals or SignalHandler()
        self.call_count = 0
        self.auxiliary_call_count = 0
        self.stop_reason: str | None = None
        self._started_at = time.monotonic() if started_at is None else started_at
        self._stops_on_interrupt = stops_on_interrupt
        self._grace_deadline = math.inf

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    @property
    def remaining_seconds(self) -> float:
        return self.max_seconds - self.elapsed_seconds

    def find_pending_stop(self) -> str | None:
        """Return the reason to stop if a signal has arrived or `max_seconds` has elapsed, without raising."""
        if self.signals.received_signal:
            return INTERRUPTED_REASON
        return self._timeout_reason if self.remaining_seconds <= 0 else None

    def check_call_limit(self, requested_count: int) -> None:
        """Raise `RunStoppedError` if `requested_count` more calls would exceed `max_calls`."""
        total_count = self.call_count + self.auxiliary_call_count + requested_count
        if self.max_calls is not None and total_count > self.max_calls:
            self._raise_stop(f"max_calls={self.max_calls} was reached")

    def check_deadline(self, grace_seconds: float = 0.0) -> None:
        """Raise `RunStoppedError` if `max_seconds` plus `grace_seconds` has elapsed."""
        if self.remaining_seconds + grace_seconds <= 0:
            self._raise_stop(self._timeout_reason)

    def check_setup_deadline(self) -> None:
        """Apply `max_seconds` to the work that precedes a method, with `SETUP_GRACE_SECONDS`."""
        self.check_deadline(SETUP_GRACE_SECONDS)

    def check_result_deadline(self) -> None:
        """Raise `RunStoppedError` once a stop has been pending for `RESULT_GRACE_SECONDS` since the first call."""
        if reason := self.find_pending_stop():
            self._grace_deadline = min(self._grace_deadline, time.monotonic() + RESULT_GRACE_SECONDS)
            if time.monotonic() > self._grace_deadline:
                raise RunStoppedError(reason)

    def raise_deferred_signal(self) -> None:
        """Raise `KeyboardInterrupt` for a received signal, unless `stops_on_interrupt` defers it to the next poll."""
        if self.signals.received_signal and not self._stops_on_interrupt:
            self.raise_interrupt()

    def raise_interrupt(self) -> NoReturn:
        """Record an interruption, and raise `RunStoppedError` or `KeyboardInterrupt`, by `stops_on_interrupt`."""
        if self._stops_on_interrupt:
            self._raise_stop(INTERRUPTED_REASON)
        self.stop_reason = INTERRUPTED_REASON
        raise KeyboardInterrupt from None

    @property
    def _timeout_reason(self) -> str:
        return f"max_seconds={self.max_seconds:g} was reached"

    def _raise_stop(self, reason: str) -> NoReturn:
        self.stop_reason = reason
        raise RunStoppedError(reason) from None
