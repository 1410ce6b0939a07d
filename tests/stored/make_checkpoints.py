"""Models behind the checkpoints in data/phases, and the script that wrote them with commit 0a06ca8.

Together the files contain every record of checkpoint format 1. Never regenerate them. For a new format version, run
`python make_checkpoints.py OUTPUT_DIRECTORY` with a new directory.
"""

import contextlib
import lzma
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

import mcbayes as mb


class CountedFunction:
    """Records each point, and raises `InterruptedError` in place of call number `call_limit` + 1."""

    def __init__(self, function, call_limit=None):
        self.function, self.call_limit, self.points = function, call_limit, []

    def __call__(self, point):
        if len(self.points) == self.call_limit:
            raise InterruptedError
        self.points.append(tuple(point))
        return self.function(point)


def compute_terraces(point):
    """Piecewise constant, so that local optimization fails and the sampler uses tempering."""
    return -np.floor(4 * np.hypot(*point))


def compute_banana(point):
    return -0.5 * point[0] ** 2 - 0.5 * ((point[1] - point[0] ** 2) / 0.3) ** 2


def compute_mixed(point):
    return -0.5 * point[0] ** 2 - 0.5 * (point[1] - 3) ** 2 + 2 * np.cos(point[2]), point[0] + 1


def compute_normal(point):
    return -0.5 * point[0] ** 2, point[0] + 1


def build_mixed_model(log_likelihood, max_sum=4.0):
    """A blob, an integer, a periodic parameter and a joint constraint."""
    parameters = {"x": (-9, 9), "order": stats.randint(0, 8), "phase": mb.Parameter((0, 2 * np.pi), periodic=True)}
    return mb.Model(
        parameters,
        log_likelihood,
        lambda x, order: 0.0 if x > -5 and x + order < max_sum else -np.inf,
        blobs=["shifted_x"],
    )


@dataclass(frozen=True)
class Case:
    """`call_limit` is the call count at which the run was interrupted; None if it finished."""

    log_likelihood: Callable
    build_model: Callable
    call_limit: int | None
    method: str = "ensemble"

    def sample_model(self, model, path, **options):
        options = {"method": self.method, "ess": 200, "seed": 1, "progress": False} | options
        return mb.sample(model, checkpoint=path, **options)


CASES = {
    "tempering": Case(compute_terraces, lambda function: mb.Model({"a": (-20, 20), "b": (-20, 20)}, function), 1500),
    "adaptation": Case(compute_banana, lambda function: mb.Model({"a": (-9, 9), "b": (-9, 30)}, function), 1400),
    "sampling": Case(compute_mixed, build_mixed_model, 6060),
    "quadrature": Case(
        compute_normal, lambda function: mb.Model({"x": (-9, 9)}, function, blobs=["shifted_x"]), None, "quadrature"
    ),
}


def write_checkpoints(output_directory):
    output_directory.mkdir(parents=True)
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings(action="ignore"):
            path = Path(temporary_directory, name)
            with contextlib.suppress(InterruptedError):
                case.sample_model(case.build_model(CountedFunction(case.log_likelihood, case.call_limit)), path)
            (output_directory / f"{name}.ckpt.xz").write_bytes(lzma.compress(path.read_bytes()))


if __name__ == "__main__":
    write_checkpoints(Path(sys.argv[1]))
