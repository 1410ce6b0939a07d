"""Simulation-based calibration (Talts et al. 2018; Modrák et al. 2025)."""

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mcbayes.analysis.report import Report, is_built_in, select_spaced_indices
from mcbayes.api.sampling import sample
from mcbayes.exceptions import ConvergenceWarning
from mcbayes.execution.budget import INTERRUPTED_REASON
from mcbayes.execution.evaluator import Evaluator
from mcbayes.execution.progress import ProgressDisplay, RunStatus
from mcbayes.execution.run_context import generate_seed
from mcbayes.inference.prior import draw_prior_samples
from mcbayes.model.model import Model
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.lazy_types import DataFrame, Figure
from mcbayes.results.posterior import Posterior
from mcbayes.stats import uniformity
from mcbayes.validation.arguments import validate_integer

SIGNIFICANCE_LEVEL = 0.01  # family-wise, over all tests of all quantities
RANKED_DRAW_COUNT = 100  # posterior draws among which each true value is ranked
MIN_ESS = 4 * RANKED_DRAW_COUNT  # heuristic: the ranked draws are then effectively independent
MIN_RUN_COUNT = 10  # heuristic: with fewer runs the uniformity tests have no power
COVERAGE_PROBABILITIES = (0.68, 0.95)
P_VALUE_COLUMNS = ("p_bias", "p_spread", "p_shape")


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Report):
    """The result of `calibrate`."""

    variables: tuple[Variable, ...]
    """The sampled parameters, then the log-likelihood."""
    ranks: Array
    """The posterior probability below each true value, shape (runs, variables). Uniform if calibrated."""
    unconverged: int
    """The number of fits that did not converge. Their ranks are included."""
    seed: int
    """The seed that reproduces this result."""

    @cached_property
    def table(self) -> DataFrame:
        """One row per quantity.

        `bias` (ideally 0) and `spread` (ideally 1) are the mean and scatter of the true values in posterior standard
        deviations. `in_68` and `in_95` are the coverages of the equal-tailed credible intervals. `p_bias`,
        `p_spread` and `p_shape` are the p-values of three tests of uniform ranks.
        """
        import pandas as pd

        names = [variable.name for variable in self.variables]
        columns = ["bias", "spread", "in_68", "in_95", *P_VALUE_COLUMNS]
        return pd.DataFrame(map(_compute_rank_statistics, self.ranks.T), names, columns)

    @property
    def level(self) -> float:
        """The significance level of one test: 1%, Bonferroni-corrected for the number of tests."""
        return SIGNIFICANCE_LEVEL / (len(P_VALUE_COLUMNS) * len(self.variables))

    @property
    def faults(self) -> dict[str, str]:
        """For each quantity that fails a test, how its posteriors are wrong, such as "too narrow"."""
        faults = {}
        for name, row in self.table.iterrows():
            descriptions = []
            if row["p_bias"] < self.level:
                descriptions.append("too low" if row["bias"] > 0 else "too high")
            if row["p_spread"] < self.level:
                descriptions.append("too narrow" if row["spread"] > 1 else "too wide")
            if descriptions or row["p_shape"] < self.level:
                faults[str(name)] = " and ".join(descriptions) or "the wrong shape"
        return faults

    @property
    def calibrated(self) -> bool:
        """Whether every test passes. For a correct model and sampler this is False with probability at most 1%."""
        return not self.faults

    def plot(self) -> Figure:
        """Plot each quantity's rank ECDF minus the uniform CDF, with its simultaneous confidence band."""
        from mcbayes.plots.calibration import plot_calibration

        return plot_calibration(self)

    def _format_rows(self) -> list[list[str]]:
        faults = self.faults
        rows = [
            [name, f"{bias:+.2f}", f"{spread:.2f}", f"{in_68:.0%}", f"{in_95:.0%}", faults.get(name, "")]
            for name, bias, spread, in_68, in_95, *_ in self.table.itertuples()
        ]
        return [["quantity", "bias", "spread", "in 68%", "in 95%", "posteriors are" if faults else ""], *rows]

    def _format_messages(self) -> list[str]:
        run_count = len(self.ranks)
        if self.calibrated:
            bias_error, spread_error = run_count**-0.5, (2 * run_count) ** -0.5
            summary = (
                f"Calibrated in {run_count} runs, with standard errors of {bias_error:.2f} on bias and "
                f"{spread_error:.2f} on spread."
            )
        else:
            summary = f"NOT CALIBRATED in {run_count} runs, at a significance level of {SIGNIFICANCE_LEVEL:.0%}."
        return [summary, f"{self.unconverged} of the fits did not converge."] if self.unconverged else [summary]


def calibrate(
    model: Model | Posterior,
    *,
    simulate: Callable[[Mapping[str, Any], np.random.Generator], Any] | None = None,
    runs: int = 100,
    seed: int | None = None,
    progress: bool = True,
    ess: float = MIN_ESS,
    **sample_options: Any,
) -> Calibration:
    """Draw true values from the prior, simulate data, fit them, and test that the true values have uniform ranks.

    Args:
        model: A model with a proper prior, or a posterior of one.
        simulate: `simulate(truth, rng)` generates one data set from the true values by name. It returns the data for a
            built-in likelihood, the `args` tuple for a hand-written one, or a log-likelihood of those data. By default
            the likelihood simulates the data, which tests the sampler; your own simulation also tests the likelihood.
        runs: The number of data sets to fit, at least 10.
        seed: The random seed.
        progress: Whether to display the number of completed fits.
        ess: The effective sample size of each fit, at least 400.
        **sample_options: Passed to `sample`.

    Returns:
        The ranks and their uniformity tests.

    Raises:
        TypeError: If a hand-written likelihood has no `simulate`, or `checkpoint` is given.
        ValueError: If the prior is improper, or `runs` or `ess` is too small.
    """
    base_model = model.model if isinstance(model, Posterior) else model
    if not isinstance(base_model, Model):
        raise TypeError("calibrate needs a Model, or a posterior that has one: mb.load(path, model=model).")
    if simulate is None and not is_built_in(base_model.likelihood):
        raise TypeError("A hand-written likelihood cannot simulate data. Give simulate=lambda truth, rng: ...")
    if not (simulate is None or callable(simulate)):
        raise TypeError(f"simulate must be a function of (truth, rng), not {simulate!r:.80}.")
    if "checkpoint" in sample_options:
        raise TypeError("calibrate runs many fits, which cannot share a checkpoint. Omit checkpoint.")
    if not ess >= MIN_ESS:
        raise ValueError(f"ess must be at least {MIN_ESS} for the ranked draws to be independent, not {ess!r}.")
    runs = validate_integer("runs", runs, MIN_RUN_COUNT)
    seed = generate_seed() if seed is None else validate_integer("seed", seed, 0)
    rng = np.random.default_rng(seed)

    ranks, unconverged_count, call_count = [], 0, 0
    start_time, display = time.monotonic(), ProgressDisplay()
    for run_index, truth in enumerate(draw_prior_samples(base_model, runs, rng)):
        fit_seed = int(rng.integers(2**63))
        try:
            simulated_model = _simulate_model(base_model, truth, simulate, rng)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                posterior = sample(simulated_model, ess=ess, seed=fit_seed, progress=False, **sample_options)
        except Exception as error:
            truth_text = base_model.format_point(truth)
            error.add_note(f"calibrate was at run {run_index} of seed {seed}, with truth {truth_text}")
            raise
        if INTERRUPTED_REASON in " ".join(posterior.diagnostics.problems).lower():
            raise KeyboardInterrupt  # sample caught the original, to return a partial result
        unconverged_count += not posterior.diagnostics.converged
        ranks.append(_compute_ranks(posterior, simulated_model, truth, rng))
        if posterior.method != "exact":
            call_count += posterior.diagnostics.calls
        is_last_run = run_index + 1 == runs
        if progress and (is_last_run or time.monotonic() >= display.next_update_time):
            stage = f"calibrating, {run_index + 1} of {runs} fits"
            status = RunStatus(stage, call_count=call_count, elapsed_seconds=time.monotonic() - start_time)
            (display.close if is_last_run else display.show_status)(status)
    if unconverged_count:
        warnings.warn(f"{unconverged_count} of the {runs} fits did not converge.", ConvergenceWarning, stacklevel=2)
    variables = (*base_model.free, Variable("log-likelihood", "derived"))
    return Calibration(variables, np.array(ranks), unconverged_count, seed)


def _simulate_model(model: Model, truth: Array, simulate: Any, rng: np.random.Generator) -> Model:
    """Return the model with its data replaced by a data set simulated at the point `truth`."""
    values = model.split_by_name(truth[None])
    if simulate is None:
        simulated = model.likelihood.simulate(values, rng)[0]
    else:
        simulated = simulate({name: value[0] for name, value in values.items()}, rng)
    if callable(simulated):
        return model.replace(log_likelihood=simulated)
    if is_built_in(model.likelihood):
        return model.replace(log_likelihood=model.likelihood.with_data(simulated))
    if not isinstance(simulated, tuple):
        raise TypeError(
            f"simulate returned {type(simulated).__name__}. For a hand-written likelihood return its args as a tuple, "
            "or the log-likelihood function of the new data."
        )
    return model.replace(args=simulated)


def _compute_ranks(posterior: Posterior, model: Model, truth: Array, rng: np.random.Generator) -> Array:
    """Return the fractional ranks of the true parameters and log-likelihood, randomized over ties, shape (d + 1,)."""
    points = np.vstack([truth, posterior.points[select_spaced_indices(posterior, RANKED_DRAW_COUNT)]])
    # The log-likelihood detects a posterior that ignores data or has wrong correlations; no single parameter does.
    # Each distinct point is evaluated once, so that equal points tie exactly.
    distinct_points, inverse = np.unique(points, axis=0, return_inverse=True)
    log_likelihood = Evaluator(model).evaluate_likelihood(distinct_points)[inverse.ravel(), 0]
    values = np.column_stack([points, log_likelihood])
    true_values, draws = values[0], values[1:]
    below_count = np.sum(draws < true_values, axis=0)
    tie_count = np.sum(draws == true_values, axis=0)
    return (below_count + (tie_count + 1) * rng.random(len(true_values))) / (RANKED_DRAW_COUNT + 1)


def _compute_rank_statistics(ranks: Array) -> list[float]:
    """Return one row of `Calibration.table`."""
    bias, p_bias = uniformity.compute_bias_test(ranks)
    spread, p_spread = uniformity.compute_spread_test(ranks)
    coverages = [float(np.mean(np.abs(2 * ranks - 1) < prob)) for prob in COVERAGE_PROBABILITIES]
    return [bias, spread, *coverages, p_bias, p_spread, uniformity.compute_ecdf_p_value(ranks)]
