"""SIGINT and SIGTERM, deferred until the run can stop in a consistent state."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, Self

_DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class SignalHandler:
    """A context manager that records a signal in `received_signal`. A second SIGINT raises at once.

    Args:
        *signal_numbers: The signals to handle. One that the program handles or ignores itself is left unchanged.
        is_preemptive: Whether a signal raises KeyboardInterrupt at once, except inside this package, which updates the
            checkpoint. A method's committed state is immutable, so its computations can be abandoned at any point.
    """

    def __init__(self, *signal_numbers: signal.Signals, is_preemptive: bool = False) -> None:
        self.received_signal: int | None = None
        self._is_preemptive = is_preemptive
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._signal_numbers = [
            number
            for number in signal_numbers
            if is_main_thread and signal.getsignal(number) == _DEFAULT_HANDLERS[number]
        ]
        self._pid = os.getpid()
        self._is_interruptible = False

    def __enter__(self) -> Self:
        for number in self._signal_numbers:
            signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number in self._signal_numbers:
            signal.signal(number, _DEFAULT_HANDLERS[number])

    @contextlib.contextmanager
    def allow_interruption(self) -> Iterator[None]:
        """Raise KeyboardInterrupt as soon as a signal arrives in the block: one likelihood call may take minutes."""
        try:
            self._is_interruptible = True
            yield
        finally:
            self._is_interruptible = False
        if self.received_signal:  # a bare `except:` in the likelihood may have turned the signal into a wrong value
            raise KeyboardInterrupt

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:  # a pool forked this process during the run
            self.__exit__()
            signal.raise_signal(number)
            return
        is_repeated = self.received_signal == number == signal.SIGINT
        if self.received_signal != signal.SIGTERM:
            self.received_signal = number
        if is_repeated or self._is_interruptible or (self._is_preemptive and not _is_inside_package(frame)):
            raise KeyboardInterrupt


def _is_inside_package(frame: FrameType | None) -> bool:
    """Return whether any frame of the stack runs code of this package. Unlike a flag, this has no race at entry."""
    while frame is not None and frame.f_globals.get("__package__") != __package__:
        frame = frame.f_back
    return frame is not None
