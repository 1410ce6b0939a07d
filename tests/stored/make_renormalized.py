"""Models whose priors commit 0a06ca8 did not normalize or wrap, and the script that wrote data/renormalized with it.

Never regenerate the files. Run from the repository's root: `python -m tests.stored.make_renormalized OUTPUT_DIRECTORY`.
"""

import contextlib
import lzma
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy import stats

import mcbayes as mb
from tests.stored.make_checkpoints import CountedFunction

ESS = 200
REMAINING_CALL_COUNT = 100  # of an interrupted run


class TruncatedExponential(stats.rv_continuous):
    """On [0, 4], its density integrates to 3 (1 - exp(-4))."""

    def _pdf(self, x):
        return 3 * np.exp(-x)


PRIORS = {
    "custom": TruncatedExponential(a=0, b=4, name="truncated_exponential")(),
    "wrapcauchy": stats.wrapcauchy(0.3),
    "mixture": mb.Mixture([stats.vonmises(1), stats.vonmises(2, loc=2)]),
}
# The prior, the method, whether the run was interrupted, and whether the model has a log_prior.
CASES = {
    "custom_finished": ("custom", "ensemble", False, False),
    "custom_interrupted": ("custom", "ensemble", True, False),
    "custom_log_prior": ("custom", "ensemble", False, True),
    "custom_quadrature": ("custom", "quadrature", False, False),
    "wrapcauchy_finished": ("wrapcauchy", "ensemble", False, False),
    "wrapcauchy_interrupted": ("wrapcauchy", "ensemble", True, False),
    "mixture_finished": ("mixture", "ensemble", False, False),
}


def compute_log_likelihood(point):
    return 2 * np.cos(point[0] - 0.5)


def compute_log_prior(x):
    return -0.25 * x


def build_model(name, log_likelihood):
    prior_name, _, _, has_log_prior = CASES[name]
    return mb.Model({"x": PRIORS[prior_name]}, log_likelihood, compute_log_prior if has_log_prior else None)


def sample_case(name, log_likelihood, path, ess=ESS):
    model = build_model(name, log_likelihood)
    return mb.sample(model, method=CASES[name][1], ess=ess, seed=1, checkpoint=path, progress=False)


def write_checkpoints(output_directory):
    output_directory.mkdir(parents=True)
    for name, (_, _, is_interrupted, _) in CASES.items():
        with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings(action="ignore"):
            path, call_limit = Path(temporary_directory, name), None
            if is_interrupted:
                call_limit = sample_case(name, compute_log_likelihood, None).diagnostics.calls - REMAINING_CALL_COUNT
            with contextlib.suppress(InterruptedError):
                posterior = sample_case(name, CountedFunction(compute_log_likelihood, call_limit), path)
            if name == "custom_finished":
                posterior.save(output_directory / "custom.nc")
            (output_directory / f"{name}.ckpt.xz").write_bytes(lzma.compress(path.read_bytes()))


if __name__ == "__main__":
    write_checkpoints(Path(sys.argv[1]))
