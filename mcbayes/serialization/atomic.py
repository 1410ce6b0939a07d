"""Atomic file replacement."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(path: Path, temporary_path: Path) -> Iterator[None]:
    """Flush `temporary_path`, which the block writes, and rename it to `path`. On failure, `path` is unchanged."""
    try:
        yield
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
