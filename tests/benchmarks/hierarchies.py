"""The cost of blocked updates on each reference model, and its growth with the number of latent variables.

Run `python -m tests.benchmarks.hierarchies`.
"""

import resource
import time

import mcbayes as mb
from tests.inference.blocked import cases

GROUP_COUNTS = (1000, 10_000)


def measure_run(model):
    """Return the posterior on the default settings, and the CPU seconds."""
    started_at = time.process_time()
    return mb.sample(model, seed=0, progress=False), time.process_time() - started_at


def main():
    for name, build_case in cases.CASES.items():
        case = build_case()
        posterior, seconds = measure_run(case.model)
        z_score = cases.compute_max_z_score(posterior, case, cases.compute_reference(case))
        print(f"{name:24} {posterior.diagnostics.calls:8,} calls {seconds:5.1f} s  max z {z_score:.1f}")
    durations = [measure_run(cases.build_weak_groups(count).model)[1] for count in GROUP_COUNTS]
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{GROUP_COUNTS} groups: time ratio {durations[1] / durations[0]:.1f}, peak memory {peak_gigabytes:.1f} GB")


if __name__ == "__main__":
    main()
