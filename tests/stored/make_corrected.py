"""Models whose likelihood has changed since commit 0a06ca8, and the script that wrote data/corrected with it.

Never regenerate the files. Run from the repository's root: `python -m tests.stored.make_corrected OUTPUT_DIRECTORY`.
"""

import lzma
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from astropy import units as u

import mcbayes as mb

ESS = 200
REMAINING_CALL_COUNT = 100  # of an interrupted run
X = np.linspace(1, 10, 8) + np.resize([0.6, -0.6], 8)
Y = 2 * np.linspace(1, 10, 8)


def build_errors_in_x_model(**options):
    likelihood = mb.likelihoods.NormalXY(X, Y, lambda x, slope: slope * x, x_sd=0.8, y_sd=0.5, **options)
    return mb.Model({"slope": (0, 5)}, likelihood)


def build_unit_model(unit="km/s"):
    curve = mb.likelihoods.Curve(lambda time, slope: slope * time, X * u.s)
    return mb.Model({"slope": mb.Parameter((0, 5), unit=unit)}, mb.likelihoods.Normal(Y * u.m, curve, 1 * u.m))


def sample_model(model, path, **options):
    return mb.sample(model, ess=ESS, seed=1, checkpoint=path, progress=False, **options)


def write_checkpoints(output_directory):
    output_directory.mkdir(parents=True)
    for name, model in {"errors_in_x": build_errors_in_x_model(), "unit": build_unit_model()}.items():
        with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings(action="ignore"):
            finished, interrupted = Path(temporary_directory, "finished"), Path(temporary_directory, "interrupted")
            posterior = sample_model(model, finished)
            sample_model(model, interrupted, max_calls=posterior.diagnostics.calls - REMAINING_CALL_COUNT)
            np.save(output_directory / f"{name}_draws.npy", posterior["slope"])
            for path in (finished, interrupted):
                (output_directory / f"{name}_{path.name}.ckpt.xz").write_bytes(lzma.compress(path.read_bytes()))


if __name__ == "__main__":
    write_checkpoints(Path(sys.argv[1]))
