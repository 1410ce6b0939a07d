"""The transition kernel, which moves the hyperparameters and the whitened residuals of the rest in turn."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.gradient.metric import Metric
from mcbayes.inference.latent.conditionals import QuadraticModel
from mcbayes.inference.latent.density import LatentDensity, LatentWalkers
from mcbayes.inference.mcmc.kernels.base import StepInfo, TransitionKernel, apply_metropolis_test
from mcbayes.numerics.arrays import Array

# All heuristic.
WALK_FACTOR_BOUNDS = (0.1, 2.0)  # of a random walk's scale; log-uniform
STEP_FACTOR_BOUNDS = (0.2, 2.0)  # log-uniform; short steps leave the tails that the Gaussian underweights
PARTIAL_STEP_FACTOR, MIN_BLOCK_SIZE = 2, 4
DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class HyperparameterProposal:
    """Independent Student-t variables, times the lower triangular `factor`, shape (k, k), plus `mean`."""

    mean: Array
    factor: Array

    def draw_values(self, rng: np.random.Generator, count: int) -> Array:
        """Return draws, shape (count, k)."""
        return self.mean + rng.standard_t(DEGREES_OF_FREEDOM, (count, len(self.mean))) @ self.factor.T

    def compute_log_density(self, values: Array) -> Array:
        """Return the log-density at `values`, shape (n, k), as shape (n,)."""
        whitened = np.linalg.solve(self.factor, (values - self.mean).T).T
        return stats.t.logpdf(whitened, DEGREES_OF_FREEDOM).sum(axis=1) - np.log(np.diag(self.factor)).sum()


@dataclass(eq=False)
class SweepKernel(TransitionKernel[LatentWalkers]):
    """Metropolis-Hastings moves in the hyperparameters and the residuals from `model`'s conditional Gaussian.

    The hyperparameters move at fixed residuals, which removes the funnel of either parametrization. The residuals then
    make preconditioned Crank-Nicolson steps (Cotter et al. 2013), which are always accepted if the Gaussian is exact.

    Attributes:
        density: The posterior.
        model: The conditional Gaussians.
        proposal: For one independence step and one random-walk step of the hyperparameters.
        tail_metric: A covariance of the residuals that is wider where they have heavy tails.
        step_size: The typical Crank-Nicolson step; 1 is an independent draw.
        residual_step_count: The number of those steps.
        acceptance_rates: Of each such step made so far.
    """

    density: LatentDensity
    model: QuadraticModel
    proposal: HyperparameterProposal
    tail_metric: Metric
    step_size: float
    residual_step_count: int
    acceptance_rates: list[float] = field(default_factory=list)

    def prepare_steps(self, step_count: int, walker_count: int, density: LogDensity, rng: np.random.Generator) -> None:
        """Do nothing: every proposal depends on the walkers."""

    @np.errstate(all="ignore")
    def advance_walkers(
        self, walkers: LatentWalkers, density: LogDensity, rng: np.random.Generator
    ) -> tuple[LatentWalkers, StepInfo]:
        initial_points, table, proposal, count = walkers.points, self.model.table, self.proposal, len(walkers)
        hyperparameters, others = table.split_coordinates(walkers.coordinates)
        conditionals = self.model.compute_conditionals(hyperparameters)
        residuals = conditionals.whiten_values(others)
        for is_independent in (True, False):
            proposed = proposal.draw_values(rng, count)
            if is_independent:
                log_ratios = proposal.compute_log_density(hyperparameters) - proposal.compute_log_density(proposed)
            else:
                factors = _draw_log_uniform(WALK_FACTOR_BOUNDS, count, rng)
                proposed, log_ratios = hyperparameters + factors * (proposed - proposal.mean), np.zeros(count)
            candidates = self.model.compute_conditionals(proposed)
            log_ratios += candidates.log_determinants - conditionals.log_determinants
            coordinates = table.join_coordinates(proposed, candidates.unwhiten_residuals(residuals))
            walkers, accepted = self._test_coordinates(walkers, coordinates, log_ratios, rng)
            hyperparameters[accepted] = proposed[accepted]
            conditionals.means[accepted] = candidates.means[accepted]
            conditionals.factors[accepted] = candidates.factors[accepted]
        for step_index in range(self.residual_step_count):
            proposed, log_ratios = self._propose_residuals(residuals, step_index % 2 == 1, rng)
            coordinates = table.join_coordinates(hyperparameters, conditionals.unwhiten_residuals(proposed))
            walkers, accepted = self._test_coordinates(walkers, coordinates, log_ratios, rng)
            residuals[accepted] = proposed[accepted]
            self.acceptance_rates.append(float(accepted.mean()))
        return walkers, StepInfo((walkers.points != initial_points).any(axis=1))

    def _propose_residuals(self, residuals: Array, is_partial: bool, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return a Crank-Nicolson proposal, and its log Hastings ratios.

        If `is_partial`, a random block of consecutive residuals makes a longer step. Otherwise all of them step, under
        `tail_metric`.
        """
        count, size = residuals.shape
        step_sizes = self.step_size * _draw_log_uniform(STEP_FACTOR_BOUNDS, count, rng)
        metric = Metric.from_scales(np.ones(size)) if is_partial else self.tail_metric
        if is_partial:
            positions = (np.arange(size) - rng.integers(size, size=(count, 1))) % size
            step_sizes = (
                PARTIAL_STEP_FACTOR
                * step_sizes
                * (positions < _draw_log_uniform((MIN_BLOCK_SIZE, size + MIN_BLOCK_SIZE), count, rng))
            )
        step_sizes = np.minimum(step_sizes, 1)
        whitened = metric.whiten_offsets(residuals)
        proposed = np.sqrt(1 - step_sizes**2) * whitened + step_sizes * rng.standard_normal(residuals.shape)
        return metric.unwhiten_offsets(proposed), np.sum(proposed**2 - whitened**2, axis=1) / 2

    def _test_coordinates(
        self, walkers: LatentWalkers, coordinates: Array, log_ratios: Array, rng: np.random.Generator
    ) -> tuple[LatentWalkers, Array]:
        """Apply the Metropolis test with the Hastings ratios of `coordinates`. Return the walkers and who moved."""
        candidates = self.density.evaluate_walkers(coordinates)
        log_jacobians = [each.log_target - each.log_density for each in (walkers, candidates)]
        walkers, step_info = apply_metropolis_test(
            walkers, candidates, log_ratios + log_jacobians[1] - log_jacobians[0], rng
        )
        return walkers, step_info.accepted


def _draw_log_uniform(bounds: tuple[float, float], count: int, rng: np.random.Generator) -> Array:
    return np.exp(rng.uniform(*np.log(bounds), (count, 1)))
