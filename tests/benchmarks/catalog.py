"""Compare the CPU time of `fit_datasets` with that of a loop over `fit` and `summary`, on exponential decays.

    python -m tests.benchmarks.catalog [--count 20] [--ess 1000]

Every fifth data set has a lifetime and an amplitude far from those of the others.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import mcbayes as mb

PRIORS = {"amplitude": (0, 100), "lifetime": (0.1, 10), "offset": (-5, 5)}
SIGMA = 0.3


def compute_decay(x, amplitude, lifetime, offset):
    return amplitude * np.exp(-x / lifetime) + offset


def simulate_datasets(count):
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 40)
    datasets = {}
    for index in range(count):
        truth = (80, 0.3, -4) if index % 5 == 4 else (rng.uniform(3, 10), rng.uniform(1, 3), 1)
        datasets[index] = (x, compute_decay(x, *truth) + SIGMA * rng.normal(size=x.size), SIGMA)
    return datasets


def measure_seconds(function):
    started_at = time.process_time()
    return function(), time.process_time() - started_at


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--ess", type=int, default=1000)
    arguments = parser.parse_args()
    datasets, options = simulate_datasets(arguments.count), {"ess": arguments.ess, "seed": 1, "progress": False}

    def fit_one(data_set):
        posterior = mb.fit(compute_decay, *data_set, PRIORS, **options)
        posterior.summary()
        return posterior.diagnostics.calls

    fit_one(datasets[0])  # imports
    call_counts, loop_seconds = measure_seconds(lambda: list(map(fit_one, datasets.values())))
    print(f"loop: {loop_seconds / len(datasets):.3f} s and {np.mean(call_counts):,.0f} calls per data set")
    with tempfile.TemporaryDirectory() as directory:
        options["checkpoint"] = Path(directory) / "catalog.ckpt"
        for label in ("fit_datasets", "resumption"):
            table, seconds = measure_seconds(
                lambda: mb.fit_datasets(compute_decay, datasets, PRIORS, **options).summary()
            )
            print(f"{label}: {seconds / loop_seconds:.2f} times the loop; {table.converged.sum()} converged")
        print(f"checkpoint: {options['checkpoint'].stat().st_size / len(datasets) / 1000:.0f} kB per data set")


if __name__ == "__main__":
    main()
