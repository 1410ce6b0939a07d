"""Evaluation of a possibly slow prior in chunks, between which a run can stop."""

import time
from collections.abc import Callable

import numpy as np

from mcbayes.numerics.arrays import Array

# Heuristics: the overhead per chunk is negligible, and a stop request is served promptly.
FIRST_CHUNK_SIZE = 32
MAX_CHUNK_GROWTH = 64
TARGET_CHUNK_SECONDS = 0.1


def evaluate_in_chunks(function: Callable[[Array], Array], points: Array, should_stop: Callable[[], bool]) -> Array:
    """Return `function(points)`, shape (n,), or only its leading values if `should_stop()` holds after a chunk."""
    chunks, done_count, chunk_size = [], 0, FIRST_CHUNK_SIZE
    while True:
        start_time = time.perf_counter()
        chunks.append(function(points[done_count : done_count + chunk_size]))
        done_count += chunk_size
        if done_count >= len(points) or should_stop():
            return np.concatenate(chunks)
        elapsed_seconds = max(time.perf_counter() - start_time, TARGET_CHUNK_SECONDS / MAX_CHUNK_GROWTH)
        chunk_size = max(1, int(chunk_size * TARGET_CHUNK_SECONDS / elapsed_seconds))
