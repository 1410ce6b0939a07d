"""Growth of the CPU time of the calls after a fit with their input: `python -m tests.benchmarks.exchange`."""

import tempfile
import time
from pathlib import Path

import numpy as np

import mcbayes as mb

SHAPES = ((10_000, 5), (100_000, 5), (10_000, 50))  # (draws, parameters): the others are ten times the first


def measure_calls(draw_count, dimension, directory):
    """Return the CPU seconds of each call, by name."""
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(draw_count, dimension)), rng.exponential(size=draw_count)
    names, root = [f"x{index}" for index in range(dimension)], Path(directory) / "fit"
    posterior = mb.Posterior.from_draws(points, names)
    fits = dict.fromkeys("AB", posterior)
    calls = {
        "derive_quantities": lambda: posterior.derive_quantities({"sum": lambda x0, x1: x0 + x1}),
        "the same, array": lambda: posterior.derive_quantities({"curve": lambda x0: x0 * np.arange(dimension)}),
        "as_prior of 2": lambda: posterior.as_prior(names[:2]),
        "compute_covariance": posterior.compute_covariance,
        "compute_limit": lambda: [posterior.marginal(name).compute_limit(0.95) for name in names],
        "format_latex_table": lambda: mb.format_latex_table(fits),
        "from_draws, chains": lambda: mb.Posterior.from_draws(points.reshape(2, -1, dimension), names),
        "from_draws, weights": lambda: mb.Posterior.from_draws(points, names, weights=weights),
        "to_getdist": posterior.to_getdist,
        "save_chain": lambda: posterior.save_chain(root),
        "load_chain": lambda: mb.load_chain(root, burn_in=1),
    }
    seconds = {}
    for name, call in calls.items():
        started_at = time.process_time()
        call()
        seconds[name] = time.process_time() - started_at
    return seconds


def main():
    with tempfile.TemporaryDirectory() as directory:
        measure_calls(*SHAPES[0], directory)  # loads the modules
        base, *larger = [measure_calls(*shape, directory) for shape in SHAPES]
    for name, seconds in base.items():
        ratios = ", ".join(
            f"{shape}: {each[name] / seconds:.1f}x" for shape, each in zip(SHAPES[1:], larger, strict=True)
        )
        print(f"{name:20} {SHAPES[0]}: {seconds:.3f} s, {ratios}")


if __name__ == "__main__":
    main()
