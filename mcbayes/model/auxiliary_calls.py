"""Accounting for the likelihood calls that the detection of skipped rows adds to those that were requested."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_observer: ContextVar[Callable[[int], None] | None] = ContextVar("auxiliary_call_observer", default=None)


@contextmanager
def observe_auxiliary_calls(callback: Callable[[int], None]) -> Iterator[None]:
    """Inside the block, call `callback(point_count)` before each auxiliary call. It may raise RunStoppedError."""
    with _observer.set(callback):
        yield


def report_auxiliary_call(point_count: int) -> None:
    """Tell the current observer, if any, that a function is about to be evaluated at `point_count` extra points."""
    if (callback := _observer.get()) is not None:
        callback(point_count)
