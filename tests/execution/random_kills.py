"""Kill real fits at random moments and resume them. Forking from here spares each attempt the imports."""

import json
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np

import mcbayes as mb
from mcbayes.execution import checkpoint, checkpoint_file
from tests.execution.staged_method import BOUNDS

CALL_SECONDS = 0.0005
SAVE_SECONDS = 0.05
CHUNK_ROW_COUNT = 128


def likelihood(theta, log):
    os.write(log, b".")
    time.sleep(CALL_SECONDS)
    return -0.5 * (theta[0] ** 2 + 4 * (theta[1] - theta[0] ** 2 / 3) ** 2)


def saved(path):
    """The calls that the checkpoint holds, and those that a resumed run will spend on checking the model."""
    record = checkpoint_file.read_record(path) if path.exists() else None
    return (record.status.call_count, len(record.evaluation_samples)) if record else (0, 0)


def main():
    checkpoint.SAVE_INTERVAL_SECONDS, checkpoint.MAX_SAVE_TIME_FRACTION = SAVE_SECONDS, float("inf")
    log = os.open("calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    model = mb.Model(BOUNDS, likelihood, args=(log,))
    rng, lost, identical = np.random.default_rng(0), [], []

    def fit(seed, path=None):
        return mb.sample(model, ess=1000, seed=seed, checkpoint=path, progress=False)

    while len(lost) < 50:
        seed = len(identical)
        path, started_at = Path(f"{seed}.ckpt"), time.monotonic()
        uninterrupted_result = fit(seed)
        seconds = time.monotonic() - started_at
        while len(lost) < 50:
            (before, checks), initial_log_size = saved(path), os.fstat(log).st_size
            attempt = multiprocessing.get_context("fork").Process(target=fit, args=(seed, path))
            attempt.start()
            attempt.join(rng.uniform(0, seconds / 3))
            attempt.kill()
            attempt.join()
            if attempt.exitcode == 0:
                break
            assert attempt.exitcode == -9
            lost.append(max(0, os.fstat(log).st_size - initial_log_size - checks) - (saved(path)[0] - before))
        resumed = fit(seed, path)
        same = (
            np.array_equal(resumed.points, uninterrupted_result.points)
            and resumed.diagnostics == uninterrupted_result.diagnostics
        )
        identical.append(bool(same and resumed.evidence == uninterrupted_result.evidence))
    # Counted in calls, each of which takes at least CALL_SECONDS, so that a busy machine cannot fail the test.
    allowed = SAVE_SECONDS / CALL_SECONDS + CHUNK_ROW_COUNT
    Path("report.json").write_text(json.dumps({"lost": lost, "allowed": allowed, "identical": identical}))
