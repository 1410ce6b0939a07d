"""The surrogate method: search, train, sample and validate, or else sample exactly."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mcbayes.exceptions import EmulationError, RunStoppedError
from mcbayes.execution.budget import Budget
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import PosteriorDensity, get_residual_function
from mcbayes.inference.common.mode_search.optimization.optima import select_significant_optima
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem
from mcbayes.inference.common.mode_search.optimization.summary import POOR_FIT_PROBABILITY, compute_fit_probability
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import MethodResult, Problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.common.stages import MIN_ESS
from mcbayes.inference.mcmc.result import build_result
from mcbayes.inference.mcmc.sampler import EnsembleMethod
from mcbayes.inference.mcmc.state import SamplerState
from mcbayes.inference.surrogate import design, validation
from mcbayes.inference.surrogate.archive import EvaluationArchive
from mcbayes.inference.surrogate.emulator import Emulator
from mcbayes.inference.surrogate.forward_model import build_forward_model
from mcbayes.inference.surrogate.nested_run import SubstituteEvaluator, sample_emulator, sample_exactly
from mcbayes.inference.surrogate.search import ShortSearch
from mcbayes.inference.surrogate.training import EmulatorTrainer, round_to_batches
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.stats.diagnostics import Evidence, SurrogateValidation

# All heuristic.
MAX_INPUT_COUNT = 20
VALIDATION_FRACTION, MIN_VALIDATION_COUNT, MAX_VALIDATION_COUNT = 0.25, 64, 256
MAX_VALIDATION_ROUND_COUNT = 6
VALIDATION_ERROR_FACTOR = 4.0  # n points turn a random error s of the log-likelihood into an estimate of 4 s / sqrt(n)
INITIAL_TARGET_RATIO = 1.5  # of the predicted error of the log-likelihood, to the tolerance
TARGET_REDUCTION = 0.6  # after a failed validation
STORED_EVALUATION_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class SurrogateMethod:
    """The `InferenceMethod` for slow likelihoods. The options are those of `sample`."""

    ess: float
    search: float = 1

    def run_inference(self, problem: Problem, context: RunContext) -> MethodResult:
        """Return draws from a validated emulator, or else from the true posterior. Raises as `EnsembleMethod` does."""
        run = _SurrogateRun(self, problem, context)
        try:
            with enable_cancellation(context.poll_events):
                result = run.emulate_posterior()
        except EmulationError as error:
            result = run.continue_exactly(str(error))
        except RunStoppedError as stop:
            if not len(run.density.history.best):
                raise
            result = run.build_stopped_result(str(stop))
        return replace(result, diagnostics=replace(result.diagnostics, calls=context.call_count))


class _SurrogateRun:
    """One run. It must depend only on the seed and the true evaluations; see `archive`."""

    def __init__(self, method: SurrogateMethod, problem: Problem, context: RunContext) -> None:
        self.method, self.problem, self.context = method, problem, context
        self.rng = np.random.default_rng(context.seed)
        self.space = ParameterSpace.from_model(problem.model, problem.reference)
        self.forward_model = build_forward_model(problem.model)
        self.archive = EvaluationArchive(self.forward_model, context)
        evaluator = SubstituteEvaluator(problem.model, self.archive.evaluate_rows, Budget())
        residuals = None if self.forward_model.is_scalar else get_residual_function(problem.model, evaluator)
        self.density = PosteriorDensity(
            self.space, problem.evaluate_prior, evaluator.evaluate_likelihood, len(problem.model.blobs), residuals
        )
        self.tolerance = max(method.ess, MIN_ESS) ** -0.5
        self.trainer = EmulatorTrainer(self.density, self.archive, self.rng)
        self.search = ShortSearch()
        self.start_count = 0

    def emulate_posterior(self) -> MethodResult:
        """Follow the plan until an emulator passes validation.

        Raises:
            EmulationError: None did.
            RunStoppedError: The budget ended.
        """
        if self.space.integer.any():
            raise EmulationError("the model has integer parameters")
        if self.forward_model.is_input.sum() > MAX_INPUT_COUNT:
            raise EmulationError(f"the slow function has over {MAX_INPUT_COUNT} parameters")
        self.locate_posterior()
        target_error = INITIAL_TARGET_RATIO * self.tolerance
        max_error = self.tolerance * math.sqrt(MAX_VALIDATION_COUNT) / VALIDATION_ERROR_FACTOR
        for _ in range(MAX_VALIDATION_ROUND_COUNT):
            self.context.report_progress("emulating")
            density = self.trainer.train_emulator(target_error, max_error)
            result = self.sample_posterior(density.emulator)
            posterior = density.evaluate_points(result.points.reshape(-1, self.space.dimension))
            if not self.trainer.check_coverage(density, posterior):
                continue
            if validated := self.validate_result(result, posterior, density):
                return validated
            target_error = TARGET_REDUCTION * min(target_error, design.estimate_emulator_error(self.trainer.particles))
        raise EmulationError(f"the emulator failed validation {MAX_VALIDATION_ROUND_COUNT} times")

    def locate_posterior(self) -> None:
        """Start the trainer by annealing. If that is impossible or ends in a poor fit, use local optimizations."""
        self.context.report_progress("searching")
        reference = ReferenceSampler(self.problem.reference, self.space)
        if not (self.forward_model.is_scalar or self.space.improper.any()):
            with suppress(EmulationError):
                self.trainer.start_from_prior(reference)
                if not self.has_poor_fit():
                    return
        problem = SearchProblem(self.density, reference.draw_points, reference.start, effort=self.method.search)
        state = self.search.find_optima(problem, self.rng)
        self.start_count = sum(optimum.hit_count for optimum in state.optima)
        self.trainer.start_from_optima(select_significant_optima(state.optima))

    def has_poor_fit(self) -> bool:
        """Return whether the errors are known, and the best point's chi-squared is incompatible with them."""
        residuals, best_points = self.density.residuals, self.density.history.best.points[:1]
        if residuals is None or not residuals.has_known_errors:
            return False
        chi_squared = float(np.sum(self.density.evaluate_with_residuals(best_points)[1] ** 2))
        return compute_fit_probability(chi_squared, residuals.count) < POOR_FIT_PROBABILITY

    def sample_posterior(self, emulator: Emulator) -> MethodResult:
        """Run the ordinary sampler on `emulator`."""
        try:
            result = sample_emulator(
                emulator, self.trainer.particles.points, self.problem, self.context, self.method.ess, self.rng
            )
        except ValueError as error:  # if the true posterior has the same fault, exact sampling reports it
            raise EmulationError(f"the emulated posterior is invalid ({str(error).rstrip('.')})") from error
        self.context.poll_events()
        if not result.diagnostics.converged:
            raise EmulationError("the chains did not converge on the emulated posterior")
        return result

    def validate_result(
        self, result: MethodResult, posterior: Evaluations, density: design.EmulatedDensity
    ) -> MethodResult | None:
        """Return `result` with its estimated errors, or None if they are too large. `posterior` holds its draws."""
        self.context.report_progress("validating")
        draws = posterior.points
        relative_error = design.estimate_emulator_error(self.trainer.particles) / self.tolerance
        point_count = max(
            VALIDATION_FRACTION * len(self.trainer.training), (VALIDATION_ERROR_FACTOR * relative_error) ** 2
        )
        point_count = np.clip(point_count, MIN_VALIDATION_COUNT, MAX_VALIDATION_COUNT)
        points, weights = validation.draw_validation_points(posterior, density, round_to_batches(point_count), self.rng)
        true, (emulated, _) = self.trainer.add_points(points), density.emulator.predict_likelihood(points)
        errors = validation.estimate_errors(
            draws, points, weights, true.log_likelihood - emulated[:, 0], self.tolerance
        )
        blobs = result.blobs.reshape(len(draws), -1)
        blob_error = validation.estimate_blob_error(blobs, true.blobs - emulated[:, 1:], weights)

        if len(self.trainer.find_missed_points(density, posterior)):
            return None
        if not np.max([errors.quantile_error, errors.evidence_error, blob_error]) < self.tolerance:
            return None
        integral = result.log_integral
        if isinstance(integral, Evidence):
            integral = replace(integral, error=math.hypot(integral.error, errors.evidence_error))
        diagnostics = replace(
            result.diagnostics,
            notes=(*result.diagnostics.notes, _describe_validation(errors)),
            starts=self.start_count,
            undefined=int(np.isnan(self.density.evaluate_unrecorded(self.archive.get_points()).log_likelihood).sum()),
            surrogate=replace(errors, true_evaluations=self.select_true_evaluations()),
        )
        return replace(result, diagnostics=diagnostics, log_integral=integral)

    def select_true_evaluations(self) -> tuple[tuple[float, ...], ...]:
        """Return the latest training points of nonzero density, each followed by its log-likelihood and blobs."""
        latest = self.trainer.training[np.isfinite(self.trainer.training.log_density)][-STORED_EVALUATION_COUNT:]
        return tuple(map(tuple, np.column_stack([latest.points, latest.log_likelihood, latest.blobs]).tolist()))

    def continue_exactly(self, reason: str) -> MethodResult:
        """Run the ordinary sampler on the true likelihood, with the best known point as a start."""
        problem, best_points = self.problem, self.density.history.best.points
        if len(best_points):
            start = dict(zip(self.space.names, self.space.to_parameter_values(best_points[0]), strict=True))
            problem = replace(problem, start=start)
        method = EnsembleMethod(ess=self.method.ess, search=self.method.search)
        state = SamplerState(self.density.history, search=self.search.export_state())
        try:
            result = sample_exactly(self.archive, state, problem, self.context, method)
        except RunStoppedError as stop:
            if not len(best_points):
                raise
            return self.build_stopped_result(str(stop))
        notes = (*result.diagnostics.notes, f"The draws are from exact sampling, because {reason}.")
        return replace(result, diagnostics=replace(result.diagnostics, notes=notes))

    def build_stopped_result(self, reason: str) -> MethodResult:
        """Return draws from the last emulator if there is one and time remains, or else the best points."""
        if (emulator := self.trainer.emulator) and emulator.inverse_temperature == 1 and not self.context.should_stop():
            with suppress(EmulationError, RunStoppedError):
                result = self.sample_posterior(emulator)
                problem = f"The draws are from an emulator that has not passed validation, because {reason}."
                errors = SurrogateValidation(np.nan, np.nan, self.tolerance, 0, self.select_true_evaluations())
                diagnostics = replace(result.diagnostics, problems=(f"{problem} Raise the budget.",), surrogate=errors)
                return replace(result, diagnostics=diagnostics)
        state = SamplerState(self.density.history)
        result = build_result(state, self.space, self.method.ess, 0, reason, self.context.poll_grace_period)
        problem = (
            f"The run stopped before it had a posterior, because {reason}: these are the best points seen, not "
            "posterior draws. Raise the budget."
        )
        return replace(result, diagnostics=replace(result.diagnostics, problems=(problem,)))


def _describe_validation(errors: SurrogateValidation) -> str:
    return (
        f"The draws are from an emulator. On {errors.point_count} new calls, its estimated error is "
        f"{errors.quantile_error / errors.tolerance:.2g} Monte Carlo errors in the quantiles, and "
        f"{errors.evidence_error:.2g} in the log evidence."
    )
