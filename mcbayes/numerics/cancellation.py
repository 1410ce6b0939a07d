"""Cooperative cancellation: long computations poll a callback, which cancels them by raising.

Polling returns nothing and draws no random numbers, so a computation that completes has the same result with or
without a callback.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_callbacks: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("cancellation_callbacks", default=())


@contextmanager
def enable_cancellation(callback: Callable[[], None]) -> Iterator[None]:
    """Make `poll_cancellation` call `callback` inside the block, after the callbacks of enclosing blocks."""
    with _callbacks.set((*_callbacks.get(), callback)):
        yield


@contextmanager
def suspend_cancellation() -> Iterator[None]:
    """Disable polling inside the block: user code that calls these numerics could swallow the exception."""
    with _callbacks.set(()):
        yield


def poll_cancellation() -> None:
    """Call the current context's callbacks, and propagate their exceptions."""
    for callback in _callbacks.get():
        callback()
