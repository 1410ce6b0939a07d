"""The figures in docs/long-runs.md: `python -m tests.benchmarks.workers [PART ...]`, on an idle machine."""

import heapq
import multiprocessing
import random
import re
import resource
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator

EQUAL_CALL_TIMES, VARIED_CALL_TIMES = (1.0, 1.0), (0.5, 1.5)  # uniform ranges, in units of the mean
MEAN_SLEEP_SECONDS = 0.5
STAGE_DEPTH, PRINTED_STAGE_COUNT = 3, 6
DISPATCH_FUNCTIONS = re.compile(
    r"run_(inference|\w*stages?|tasks?)|advance_\w+|_?evaluate_\w+|compute_\w+|search_modes|<.*"
)


def build_gaussian(size, seconds=0.0, **options):
    """Correlated parameters, in a likelihood that keeps the processor busy for `seconds` a call."""
    whiten = np.linalg.inv(np.linalg.cholesky(0.5 * np.eye(size) + 0.5))

    def log_likelihood(theta):
        end = time.thread_time() + seconds
        value = -0.5 * ((theta @ whiten.T) ** 2).sum(axis=-1)
        while time.thread_time() < end:
            pass
        return value

    return mb.Model({f"x{i}": (-20, 20) for i in range(size)}, log_likelihood, **options)


def build_spectral_line(is_declared=False, wait=lambda: None):
    """Five parameters. `wait` is called in every evaluation."""
    x = np.linspace(-5, 5, 80)

    def compute_spectrum(height, centre, width, level, slope):
        wait()
        return float(height) / (1 + ((x - centre) / width) ** 2) + level + slope * x

    y = compute_spectrum(3, 0.5, 0.7, 1, 0.1) + np.random.default_rng(0).normal(0, 0.3, x.size)
    priors = {"height": (0, 20), "centre": (-5, 5), "width": (0.1, 5), "level": (-5, 5), "slope": (-2, 2)}
    if is_declared:
        return mb.Model(priors, mb.likelihoods.Normal(y, mean=compute_spectrum, sd=0.3))
    return mb.Model(priors, lambda theta: -0.5 * np.sum(((y - compute_spectrum(*theta)) / 0.3) ** 2))


def time_sample(model, **options):
    started_at = time.perf_counter()
    posterior = mb.sample(model, **{"seed": 1, "progress": False} | options)
    return time.perf_counter() - started_at, posterior


def measure_speedup():
    time_sample(build_gaussian(5), ess=400)  # imports
    (serial_seconds, serial), (parallel_seconds, parallel) = (
        time_sample(build_gaussian(5, 0.005), workers=workers) for workers in (1, 2)
    )
    assert np.array_equal(serial.points, parallel.points)
    calls = serial.diagnostics.calls
    print(
        f"Two workers, 5 ms a call, {calls:,} calls: {serial_seconds:.1f} s against "
        f"{parallel_seconds:.1f} s, a speedup of {serial_seconds / parallel_seconds:.2f}"
    )


@dataclass(frozen=True)
class RecordedBatch:
    stage: str
    size: int
    seconds: float


def find_stage():
    """Return the names of the outermost functions of the method that are on the stack."""
    frames = [frame for frame, _ in traceback.walk_stack(None)][::-1]
    names = [frame.f_code.co_name for frame in frames if frame.f_globals["__name__"].startswith("mcbayes.inference")]
    return " > ".join([name for name in names if not DISPATCH_FUNCTIONS.fullmatch(name)][:STAGE_DEPTH])


def record_batches(model, **options):
    """Return every batch of true calls in a fit, and its posterior."""
    batches, evaluate_output = [], Evaluator.evaluate_output

    def record_batch(evaluator, output, points):
        started_at = time.perf_counter()
        rows = evaluate_output(evaluator, output, points)
        if len(points):
            batches.append(RecordedBatch(find_stage(), len(points), time.perf_counter() - started_at))
        return rows

    with mock.patch.object(Evaluator, "evaluate_output", record_batch):
        return batches, time_sample(model, **options)[1]


def simulate_durations(batches, worker_count, call_time_range=VARIED_CALL_TIMES):
    """Return each batch's duration in mean call times, if an idle worker takes the next point at no cost."""
    rng, durations = np.random.default_rng(0), []
    for batch in batches:
        finish_times = [0.0] * worker_count
        for call_time in rng.uniform(*call_time_range, batch.size):
            heapq.heapreplace(finish_times, finish_times[0] + call_time)
        durations.append(max(finish_times))
    return np.array(durations)


def compute_efficiency(batches, worker_count, call_time_range=VARIED_CALL_TIMES):
    """Return the fraction of the workers' time that is spent in calls."""
    duration = simulate_durations(batches, worker_count, call_time_range).sum()
    return sum(batch.size for batch in batches) / (worker_count * duration)


def print_efficiency(name, batches, worker_count):
    """Print the efficiency, and the stages in which the workers are idle longest."""
    sizes, stages = np.array([batch.size for batch in batches]), np.array([batch.stage for batch in batches])
    print(
        f"{name}: {sizes.sum():,} calls, {worker_count} workers: "
        f"{compute_efficiency(batches, worker_count, EQUAL_CALL_TIMES):.0%} with equal call times, "
        f"{compute_efficiency(batches, worker_count):.0%} with varied ones",
        flush=True,
    )
    durations = simulate_durations(batches, worker_count)
    idle_fractions = (durations - sizes / worker_count) / durations.sum()
    stage_fractions = Counter({stage: idle_fractions[stages == stage].sum() for stage in set(stages)})
    for stage, fraction in stage_fractions.most_common(PRINTED_STAGE_COUNT):
        stage_sizes = sizes[stages == stage]
        print(f"  {fraction:4.0%} idle: {len(stage_sizes):3} batches, {stage_sizes.sum():6,} calls, {stage}")


def measure_efficiency():
    """The default sampler on 64 workers, by simulation."""
    models = {"Gaussian, 2": build_gaussian(2), "Line, 5": build_spectral_line(), "Gaussian, 20": build_gaussian(20)}
    for name, model in models.items():
        print_efficiency(f"{name} parameters", record_batches(model)[0], 64)


def measure_surrogate():
    """The surrogate method on 16 workers, by simulation, and then on sleeping threads."""
    print_efficiency("Plain line", record_batches(build_spectral_line(), method="surrogate")[0], 16)
    batches, serial = record_batches(build_spectral_line(is_declared=True), method="surrogate")
    print_efficiency("Declared line", batches, 16)

    def sleep_in_worker():
        if threading.current_thread() is not threading.main_thread():
            time.sleep(MEAN_SLEEP_SECONDS * random.uniform(*VARIED_CALL_TIMES))

    with ThreadPoolExecutor(16) as executor:
        batches, parallel = record_batches(
            build_spectral_line(True, sleep_in_worker), method="surrogate", workers=executor
        )
    assert np.array_equal(serial.points, parallel.points)
    busy_seconds = MEAN_SLEEP_SECONDS * sum(batch.size for batch in batches)
    print(f"On 16 sleeping threads: {busy_seconds / (16 * sum(batch.seconds for batch in batches)):.0%}")


def measure_overhead():
    model = build_gaussian(5, 10e-6)
    for ess, repeat_count in ((4000, 9), (200_000, 3)):
        plain_seconds, checkpoint_seconds = [], []
        for _ in range(repeat_count):
            with tempfile.TemporaryDirectory() as directory:
                plain_seconds.append(time_sample(model, ess=ess)[0])
                checkpoint_seconds.append(time_sample(model, ess=ess, checkpoint=Path(directory, "fit"))[0])
        cost = min(checkpoint_seconds) - min(plain_seconds)
        print(
            f"Checkpoint, 10 µs a call, ess={ess:,}: {cost:.3f} s "
            f"on {min(plain_seconds):.2f} s, or {cost / min(plain_seconds):.1%}"
        )


def _measure_peak_memory(ess, checkpoint):
    draws = len(time_sample(build_gaussian(20, vectorized=True), ess=ess, checkpoint=checkpoint)[1]["x0"])
    return draws, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_memory():
    pilot = time_sample(build_gaussian(20, vectorized=True), ess=20_000)[1]
    ess = 1e6 * pilot.diagnostics.ess / len(pilot["x0"])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "fit")
        for name, checkpoint in {"no checkpoint": None, "a checkpoint": path, "read back from it": path}.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                draws, peak = executor.submit(_measure_peak_memory, ess, checkpoint).result()
            print(f"Peak memory, {draws:,} draws of 20 parameters, {name}: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_efficiency, measure_surrogate, measure_speedup, measure_overhead, measure_memory)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
