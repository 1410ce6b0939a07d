"""The warm-up: rounds of sweeps that adapt the step size, the hyperparameters' proposal and the quadratic model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcbayes.inference.gradient.metric import Metric, decompose_symmetric
from mcbayes.inference.latent.conditionals import QuadraticModel, fit_quadratic_model
from mcbayes.inference.latent.density import LatentDensity, LatentWalkers
from mcbayes.inference.latent.kernel import HyperparameterProposal, SweepKernel
from mcbayes.inference.latent.optimization import MarginalOptimum
from mcbayes.inference.mcmc.chains import ENSEMBLE_COUNT
from mcbayes.inference.mcmc.driver import run_kernels
from mcbayes.inference.mcmc.kernels.base import replace_walkers
from mcbayes.numerics.arrays import Array

# All heuristic.
ENSEMBLE_SIZE = 16
INITIAL_SPREAD = 0.1  # of the hyperparameters, in units of the prior's scale
MAX_INITIAL_DEFICIT = 3  # in log-density per dimension
ROUNDS = ((16, 2), (24, 4), (24, 8), (48, 0))  # sweeps, and Hessians for the next model
MIN_TAIL_VARIANCE_RATIO = 1.6
TARGET_ACCEPTANCE_RATE, STEP_SIZE_BOUNDS = 0.4, (0.01, 1)
STEP_COUNT_FACTOR, MAX_RESIDUAL_STEP_COUNT = 6, 24
MIN_PROPOSAL_VARIANCE = 1e-10


@dataclass(frozen=True)
class LatentWarmUp:
    """The walkers, with the leading axis (walker,), and the parameters of `SweepKernel` after `round_count` rounds."""

    walkers: LatentWalkers
    model: QuadraticModel
    proposal: HyperparameterProposal
    tail_metric: Metric
    step_size: float = 0.5
    round_count: int = 0

    @property
    def is_finished(self) -> bool:
        return self.round_count >= len(ROUNDS)

    @property
    def residual_step_count(self) -> int:
        """Per sweep. Short steps decorrelate the residuals by diffusion."""
        return int(min(np.ceil(STEP_COUNT_FACTOR / self.step_size**2), MAX_RESIDUAL_STEP_COUNT))

    @property
    def sweep_call_count(self) -> int:
        """Per walker, with the two steps of the hyperparameters."""
        return 2 + self.residual_step_count

    def run_sweeps(
        self, sweep_count: int, density: LatentDensity, rng: np.random.Generator
    ) -> tuple[LatentWalkers, float]:
        """Return the chain from `walkers`, with the leading axes (step, walker), and the residuals' acceptance rate."""
        kernel = SweepKernel(
            density, self.model, self.proposal, self.tail_metric, self.step_size, self.residual_step_count
        )
        chain = run_kernels(self.walkers, [kernel], np.zeros(sweep_count, int), density.values, rng)
        return chain, float(np.mean(kernel.acceptance_rates))


def start_warm_up(density: LatentDensity, optima: Sequence[MarginalOptimum], rng: np.random.Generator) -> LatentWarmUp:
    """Start each ensemble around one of `optima`, so that R-hat fails if they do not mix. The first gives the model."""
    origins = [optima[index % len(optima)] for index in range(ENSEMBLE_COUNT)]
    walkers = LatentWalkers.concatenate([_draw_ensemble(density, origin, rng) for origin in origins])
    model = optima[0].model
    center, others = model.table.split_coordinates(optima[0].point)
    proposal = HyperparameterProposal(center, INITIAL_SPREAD * np.eye(len(center)))
    return LatentWarmUp(walkers, model, proposal, Metric.from_scales(np.ones(len(others))))


def _draw_ensemble(density: LatentDensity, optimum: MarginalOptimum, rng: np.random.Generator) -> LatentWalkers:
    """Draw walkers around `optimum`, and put those of very low density on it."""
    point, model = optimum.point, optimum.model
    center, _ = model.table.split_coordinates(point)
    hyperparameters = center + INITIAL_SPREAD * rng.standard_normal((ENSEMBLE_SIZE, len(center)))
    conditionals = model.compute_conditionals(hyperparameters)
    others = conditionals.unwhiten_residuals(rng.standard_normal(conditionals.means.shape))
    walkers = density.evaluate_walkers(model.table.join_coordinates(hyperparameters, others))
    log_masses = walkers.log_target + conditionals.log_determinants
    is_low = ~(log_masses > optimum.log_marginal - MAX_INITIAL_DEFICIT * len(point))
    return replace_walkers(walkers, is_low, density.evaluate_walkers(np.tile(point, (is_low.sum(), 1))))


def run_warm_up_round(state: LatentWarmUp, density: LatentDensity, rng: np.random.Generator) -> LatentWarmUp:
    """Adapt the step size after each sweep. Then refit the proposal, and either the model or the tail metric."""
    table, steps = state.model.table, []
    sweep_count, hessian_count = ROUNDS[state.round_count]
    for _ in range(sweep_count):
        chain, acceptance_rate = state.run_sweeps(1, density, rng)
        step_size = np.clip(state.step_size * np.exp(acceptance_rate - TARGET_ACCEPTANCE_RATE), *STEP_SIZE_BOUNDS)
        state = replace(state, walkers=chain[0], step_size=float(step_size))
        steps.append(state.walkers.coordinates)
    draws = np.array(steps[len(steps) // 3 :])
    hyperparameters, _ = table.split_coordinates(np.vstack(draws))
    covariance = np.cov(hyperparameters.T) + MIN_PROPOSAL_VARIANCE * np.eye(hyperparameters.shape[1])
    proposal = HyperparameterProposal(hyperparameters.mean(axis=0), np.linalg.cholesky(covariance))
    state = replace(state, proposal=proposal, round_count=state.round_count + 1)
    if not hessian_count:
        return replace(state, tail_metric=_fit_tail_metric(state.model, draws))
    return replace(state, model=fit_quadratic_model(density, table, draws[-1], hessian_count) or state.model)


def _fit_tail_metric(model: QuadraticModel, draws: Array) -> Metric:
    """Return the identity, stretched where the residuals of `draws`, shape (step, walker, d), vary much more."""
    steps = map(model.table.split_coordinates, draws)
    residuals = np.vstack([model.compute_conditionals(each).whiten_values(others) for each, others in steps])
    variances, axes = decompose_symmetric(residuals.T @ residuals / len(residuals))
    is_wide = variances > MIN_TAIL_VARIANCE_RATIO * np.median(variances)
    return Metric(np.ones(len(variances)), axes[:, is_wide], np.sqrt(variances[is_wide]))
