"""The warm-up: rounds of Hamiltonian steps that adapt the step size, the metric and the trajectory length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcbayes.inference.gradient.approximations import GaussianApproximation, find_nearest_indices
from mcbayes.inference.gradient.density import GradientDensity, GradientWalkers
from mcbayes.inference.gradient.kernels import HamiltonianKernel, ModeJumpKernel, TrajectoryOutcomes
from mcbayes.inference.gradient.metric import Metric, compute_misfit, fit_metric
from mcbayes.inference.mcmc.chains import ENSEMBLE_COUNT
from mcbayes.inference.mcmc.driver import run_kernels
from mcbayes.inference.mcmc.kernels.base import replace_walkers
from mcbayes.numerics.arrays import TINY, Array

QUARTER_PERIOD = np.pi / 2  # after which a whitened Gaussian's position is independent of its start
# The rest are heuristic.
TARGET_REJECTION_RATES = (0.2, 0.04)  # the next is used if trajectories diverge
ROUND_LENGTHS = (8, 8, 8, 16, 16, 16, 32, 32, 32, 64, 64, 64, 128, 128)  # in steps
MIN_ROUND_COUNT = 3
DIVERGENT_ROUND_COUNT, MAX_DIVERGENCE_RATE = 6, 0.002  # after that many rounds, no metric will remove divergences
INITIAL_SHRINK_FACTOR, MAX_INITIAL_DEFICIT, MAX_SHRINK_COUNT = 0.5, 5, 30  # the deficit is per dimension
STEP_EXPONENT, STEP_FACTOR_BOUNDS = 0.3, (0.3, 2)  # 0.5 would be Newton's method: rejections grow as the step squared
SATURATED_REJECTION_RATE, MAX_STEP_SIZE = 0.9, 1.2
LEAPFROG_COUNT_PER_ROUND_STEP, MAX_LEAPFROG_COUNT = 2, 128
MAX_EXIT_RATE, MIN_EXIT_RATE = 0.3, 0.02  # of trajectories that leave the support
MIN_RELATIVE_MISFIT, GOOD_MISFIT = 0.95, 1.25
DRAWS_PER_DIMENSION, MAX_REQUIRED_DRAW_COUNT = 3, 1024  # in the last round, unless the misfit is good
MAX_DRIFT_Z_SCORE = 5
MAX_DURATION_RATIO = 1.3


@dataclass(frozen=True)
class WarmUpState:
    """The walkers and the kernel's parameters between two rounds.

    Attributes:
        walkers: The leading axis is (walker,).
        metric: Scaled so that the whitened gradient has unit variance.
        step_size: Of a leapfrog step.
        duration: Of a trajectory, in the units of `step_size`.
        round_count: The number of rounds made.
        caution_level: An index into TARGET_REJECTION_RATES.
        is_finished: Whether the parameters are frozen.
    """

    walkers: GradientWalkers
    metric: Metric
    step_size: float
    duration: float = QUARTER_PERIOD
    round_count: int = 0
    caution_level: int = 0
    is_finished: bool = False

    @property
    def round_length(self) -> int:
        return ROUND_LENGTHS[min(self.round_count, len(ROUND_LENGTHS) - 1)]

    @property
    def leapfrog_count(self) -> float:
        """The mean number per trajectory. It is limited in early rounds, whose metric is poor."""
        limit = MAX_LEAPFROG_COUNT if self.is_finished else LEAPFROG_COUNT_PER_ROUND_STEP * self.round_length
        return float(np.clip(self.duration / self.step_size, 1, min(limit, MAX_LEAPFROG_COUNT)))

    @property
    def can_reduce_step_size(self) -> bool:
        return self.caution_level + 1 < len(TARGET_REJECTION_RATES)


def run_steps(
    state: WarmUpState,
    step_count: int,
    modes: tuple[GaussianApproximation, ...],
    density: GradientDensity,
    rng: np.random.Generator,
) -> tuple[GradientWalkers, list[TrajectoryOutcomes]]:
    """Return the chain from `state.walkers`, and its outcomes. With several `modes`, a jump precedes each step."""
    kernel = HamiltonianKernel(density, state.metric, state.step_size, state.leapfrog_count)
    kernels = [ModeJumpKernel(density, modes), kernel] if len(modes) > 1 else [kernel]
    kernel_indices = np.tile(np.arange(len(kernels)), step_count)
    chain = run_kernels(state.walkers, kernels, kernel_indices, density.values, rng)
    return chain[len(kernels) - 1 :: len(kernels)], kernel.outcomes


def start_warm_up(
    approximations: Sequence[GaussianApproximation],
    walker_count: int,
    density: GradientDensity,
    rng: np.random.Generator,
) -> WarmUpState:
    """Draw consecutive walkers from each approximation, and move those of very low density towards its mean."""
    origins = [approximations[index * len(approximations) // walker_count] for index in range(walker_count)]
    means = np.array([origin.mean for origin in origins])
    offsets = np.vstack([origin.draw_coordinates(rng, 1) for origin in origins]) - means
    dimension = density.space.dimension
    min_values = np.array([origin.log_target for origin in origins]) - MAX_INITIAL_DEFICIT * dimension
    walkers = density.evaluate_walkers(means + offsets)
    for shrink_factor in [*INITIAL_SHRINK_FACTOR ** np.arange(1, MAX_SHRINK_COUNT), 0]:
        is_low = ~(walkers.log_target > min_values) | ~np.isfinite(walkers.gradient).all(axis=1)
        if not is_low.any():
            break
        walkers = replace_walkers(walkers, is_low, density.evaluate_walkers((means + shrink_factor * offsets)[is_low]))
    return WarmUpState(walkers, approximations[0].metric, dimension**-0.25)


def run_warm_up_round(
    state: WarmUpState, modes: tuple[GaussianApproximation, ...], density: GradientDensity, rng: np.random.Generator
) -> WarmUpState:
    """Adapt the step size for one round, then either finish or refit the metric."""
    state, chain, outcomes = _adapt_step_size(state, modes, density, rng)
    exit_rate = float(np.mean([each.has_left_support for each in outcomes]))
    draws = chain[len(chain) // 4 :]
    offsets, gradients = _center_draws(draws, modes, density)
    flat_offsets, flat_gradients = (each.swapaxes(0, 1).reshape(-1, each.shape[2]) for each in (offsets, gradients))
    variances = np.mean(flat_offsets**2, axis=0)
    metric, relative_misfit = fit_metric(state.metric, flat_offsets, flat_gradients)
    metric = metric.multiply_scales((np.mean(metric.whiten_gradients(flat_gradients) ** 2) or 1) ** -0.5)
    is_confined = density.space.periodic | (exit_rate > MIN_EXIT_RATE)  # by limits that the gradient does not show
    variance_ratios = np.clip(variances / metric.variances, TINY, 1)
    metric = metric.multiply_scales(np.where(is_confined, np.sqrt(variance_ratios), 1))
    misfit = compute_misfit(state.metric, flat_offsets, flat_gradients)
    relative_misfit = max(relative_misfit, compute_misfit(metric, flat_offsets, flat_gradients) / (misfit + TINY))

    required_draw_count = min(DRAWS_PER_DIMENSION * len(variances), MAX_REQUIRED_DRAW_COUNT)
    has_enough_draws = len(flat_offsets) >= required_draw_count
    is_fitted = has_enough_draws or misfit < GOOD_MISFIT
    duration = _choose_duration(state, state.metric, variances, exit_rate)
    is_stable = abs(np.log(duration / state.duration)) < np.log(MAX_DURATION_RATIO)
    is_stable &= relative_misfit > MIN_RELATIVE_MISFIT and _is_stationary(offsets, draws.log_target)
    state = replace(state, walkers=_replace_stuck_walkers(chain, rng), round_count=state.round_count + 1)
    is_divergent = np.mean([each.is_divergent for each in outcomes]) > MAX_DIVERGENCE_RATE
    max_round_count = DIVERGENT_ROUND_COUNT if is_divergent else len(ROUND_LENGTHS)
    if (state.round_count >= MIN_ROUND_COUNT and is_fitted and is_stable) or state.round_count >= max_round_count:
        return replace(state, duration=duration, is_finished=True)
    return replace(state, metric=metric, duration=_choose_duration(state, metric, variances, exit_rate))


def _adapt_step_size(
    state: WarmUpState, modes: tuple[GaussianApproximation, ...], density: GradientDensity, rng: np.random.Generator
) -> tuple[WarmUpState, GradientWalkers, list[TrajectoryOutcomes]]:
    """Run one round, updating the step size after each step. Return the state, the chain and the outcomes."""
    steps, outcomes, log_step_sizes = [], [], []
    for _ in range(state.round_length):
        step, [outcome] = run_steps(state, 1, modes, density, rng)
        rejection_rate = 1 - outcome.acceptance.mean()
        factor = (TARGET_REJECTION_RATES[state.caution_level] / (rejection_rate + TINY)) ** STEP_EXPONENT
        factor = np.clip(factor * (rejection_rate < SATURATED_REJECTION_RATE), *STEP_FACTOR_BOUNDS)
        state = replace(state, walkers=step[0], step_size=min(state.step_size * factor, MAX_STEP_SIZE))
        steps.append(step)
        outcomes.append(outcome)
        log_step_sizes.append(np.log(state.step_size))
    step_size = float(np.exp(np.mean(log_step_sizes[len(steps) // 2 :])))
    return replace(state, step_size=step_size), GradientWalkers.concatenate(steps), outcomes


def _center_draws(
    draws: GradientWalkers, modes: tuple[GaussianApproximation, ...], density: GradientDensity
) -> tuple[Array, Array]:
    """Return the coordinates and the gradients minus their means within each mode, shape (step, walker, d) each."""
    flat = draws.merge_leading_axes()
    mode_indices = find_nearest_indices(modes, flat.coordinates, density)
    offsets, gradients = np.empty_like(flat.points), np.empty_like(flat.points)
    for index in np.unique(mode_indices):
        mask = mode_indices == index
        offsets[mask] = density.compute_offsets(flat.coordinates[mask], density.compute_mean(flat.coordinates[mask]))
        gradients[mask] = flat.gradient[mask] - flat.gradient[mask].mean(axis=0)
    return offsets.reshape(draws.points.shape), gradients.reshape(draws.points.shape)


def _choose_duration(state: WarmUpState, metric: Metric, variances: Array, exit_rate: float) -> float:
    """Return a quarter period of the slowest coordinate, or less if such trajectories would often leave the support."""
    duration = QUARTER_PERIOD * np.sqrt(max(np.max(variances / metric.variances), 1))
    return float(min(duration, state.leapfrog_count * state.step_size * MAX_EXIT_RATE / (exit_rate + TINY)))


def _is_stationary(offsets: Array, log_target: Array) -> bool:
    """Test across walkers whether any coordinate or the log-density drifted between the halves of a round."""
    early, late = np.array_split(np.dstack([offsets, log_target]), 2)
    drifts = late.mean(axis=0) - early.mean(axis=0)
    standard_errors = drifts.std(axis=0, ddof=1) / np.sqrt(len(drifts))
    return bool(np.all(np.abs(drifts.mean(axis=0)) < MAX_DRIFT_Z_SCORE * standard_errors))


def _replace_stuck_walkers(chain: GradientWalkers, rng: np.random.Generator) -> GradientWalkers:
    """Return the last step, with each walker that never moved replaced by another of its ensemble, if one did."""
    has_moved = (chain.points[0] != chain.points[-1]).any(axis=1)
    indices = np.arange(len(has_moved))
    for members in np.split(indices.copy(), ENSEMBLE_COUNT):
        if has_moved[members].any():
            stuck = members[~has_moved[members]]
            indices[stuck] = rng.choice(members[has_moved[members]], len(stuck))
    return chain[-1][indices]
