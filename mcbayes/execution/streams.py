"""Replacements for standard streams that are missing, as under pythonw, or closed."""

import contextlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def replace_unusable_streams() -> Iterator[None]:
    """Redirect a stdout or stderr that is None or closed to the null device. loky and `warnings` fail on them."""
    with contextlib.ExitStack() as stack:
        for stream, redirect in ((sys.stdout, contextlib.redirect_stdout), (sys.stderr, contextlib.redirect_stderr)):
            if stream is None or getattr(stream, "closed", False):
                null_stream = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
                stack.enter_context(redirect(null_stream))
        yield
