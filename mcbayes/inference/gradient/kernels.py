"""The transition kernels of the gradient method. Each evaluates through its own `GradientDensity`."""

from dataclasses import dataclass, field

import numpy as np

from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.gradient.approximations import GaussianApproximation, find_nearest_indices
from mcbayes.inference.gradient.density import GradientDensity, GradientWalkers
from mcbayes.inference.gradient.metric import Metric
from mcbayes.inference.mcmc.kernels.base import StepInfo, TransitionKernel, apply_metropolis_test, replace_walkers
from mcbayes.numerics.arrays import Array

# All heuristic. Random lengths and step sizes avoid resonances.
LENGTH_FACTOR_BOUNDS = (0.7, 1.3)
STEP_FACTOR_BOUNDS = (0.75, 1.25)
MAX_ENERGY_RANGE = 10  # along a trajectory; beyond it the integrator is unstable, and acceptance negligible
STEP_DIVISORS = (1, 3, 9)  # of the successive attempts at an unstable trajectory


@dataclass(frozen=True)
class TrajectoryOutcomes:
    """One step of each walker. Every field has shape (walker,).

    Attributes:
        acceptance: The first attempt's acceptance probability; if it left the support, that of its last point inside.
        has_left_support: Whether the first attempt reached a point of zero density.
        is_divergent: Whether every attempt was unstable.
    """

    acceptance: Array
    has_left_support: Array
    is_divergent: Array


@dataclass(frozen=True)
class _Trajectories:
    """n integrations. `ends` and `momenta` hold only the complete ones, and the other fields have shape (n,)."""

    ends: GradientWalkers
    momenta: Array
    energy_errors: Array
    is_complete: Array
    has_left_support: Array

    @property
    def is_unstable(self) -> Array:
        return ~self.is_complete & ~self.has_left_support


class _LocalKernel(TransitionKernel[GradientWalkers]):
    def prepare_steps(self, step_count: int, walker_count: int, density: LogDensity, rng: np.random.Generator) -> None:
        """Do nothing: every proposal depends on the walkers."""


@dataclass(eq=False)
class HamiltonianKernel(_LocalKernel):
    """Hamiltonian Monte Carlo (Neal 2011) with delayed rejection (Modi, Barnett & Carpenter 2024).

    An unstable trajectory is repeated with smaller steps. For detailed balance, its end is accepted only if the larger
    steps are unstable from there too. The walkers' leapfrog steps share each batch.

    Attributes:
        density: The posterior.
        metric: The inverse of the mass matrix.
        step_size: The typical leapfrog step, in whitened units.
        leapfrog_count: The mean number of leapfrog steps in a first attempt.
        outcomes: One record per step made.
    """

    density: GradientDensity
    metric: Metric
    step_size: float
    leapfrog_count: float
    outcomes: list[TrajectoryOutcomes] = field(default_factory=list)

    @np.errstate(all="ignore")
    def advance_walkers(
        self, walkers: GradientWalkers, density: LogDensity, rng: np.random.Generator
    ) -> tuple[GradientWalkers, StepInfo]:
        walker_count = len(walkers)
        leapfrog_count = max(1, int(self.leapfrog_count * rng.uniform(*LENGTH_FACTOR_BOUNDS) + rng.random()))
        step_sizes = self.step_size * rng.uniform(*STEP_FACTOR_BOUNDS, (walker_count, 1))
        momenta = rng.standard_normal(walkers.points.shape)

        def integrate(starts: GradientWalkers, momenta: Array, indices: Array, divisor: int) -> _Trajectories:
            return self._integrate(starts, momenta, step_sizes[indices] / divisor, leapfrog_count * divisor)

        candidates, energy_errors = walkers, np.full(walker_count, np.inf)
        pending, attempts = np.arange(walker_count), []
        for attempt_index, divisor in enumerate(STEP_DIVISORS):
            attempt = integrate(walkers[pending], momenta[pending], pending, divisor)
            completed = pending[attempt.is_complete]
            candidates = replace_walkers(candidates, np.isin(np.arange(walker_count), completed), attempt.ends)
            energy_errors[completed] = attempt.energy_errors[attempt.is_complete]
            for larger_divisor in STEP_DIVISORS[:attempt_index]:
                reverse = integrate(attempt.ends, -attempt.momenta, completed, larger_divisor)
                energy_errors[completed[~reverse.is_unstable]] = np.inf
            attempts.append(attempt)
            pending = pending[attempt.is_unstable]
            if not len(pending):
                break

        first = attempts[0]
        acceptance = np.where(first.is_unstable, 0, np.exp(-np.maximum(first.energy_errors, 0)))
        is_divergent = np.isin(np.arange(walker_count), pending)
        self.outcomes.append(TrajectoryOutcomes(acceptance, first.has_left_support, is_divergent))
        # The energy error includes the change in log-density, which the Metropolis test adds itself.
        log_ratios = walkers.log_density - candidates.log_density - energy_errors
        return apply_metropolis_test(walkers, candidates, log_ratios, rng)

    def _integrate(self, walkers: GradientWalkers, momenta: Array, step_sizes: Array, step_count: int) -> _Trajectories:
        """Make leapfrog steps. A trajectory ends early if it leaves the support or becomes unstable."""
        count, indices = len(walkers), np.arange(len(walkers))
        initial_energies = np.sum(momenta**2, axis=1) / 2 - walkers.log_target
        energy_errors, has_left_support = np.full(count, np.inf), np.zeros(count, bool)
        min_errors, max_errors = np.zeros((2, count))
        forces = self.metric.whiten_gradients(walkers.gradient)
        for _ in range(step_count):
            if not len(indices):
                break
            momenta = momenta + step_sizes / 2 * forces
            coordinates = walkers.coordinates + step_sizes * self.metric.unwhiten_offsets(momenta)
            walkers = self.density.evaluate_walkers(coordinates)
            forces = self.metric.whiten_gradients(walkers.gradient)
            momenta = momenta + step_sizes / 2 * forces
            errors = np.sum(momenta**2, axis=1) / 2 - walkers.log_target - initial_energies[indices]
            is_inside = np.isfinite(walkers.log_density)
            has_left_support[indices] = ~is_inside
            energy_errors[indices[is_inside]] = errors[is_inside]
            min_errors, max_errors = np.minimum(min_errors, errors), np.maximum(max_errors, errors)
            if not (is_active := max_errors - min_errors < MAX_ENERGY_RANGE).all():
                indices, walkers, momenta, forces = (each[is_active] for each in (indices, walkers, momenta, forces))
                step_sizes, min_errors, max_errors = (each[is_active] for each in (step_sizes, min_errors, max_errors))
        return _Trajectories(walkers, momenta, energy_errors, np.isin(np.arange(count), indices), has_left_support)


@dataclass(eq=False)
class ModeJumpKernel(_LocalKernel):
    """Maps each walker from the Gaussian approximation of its nearest mode to that of a random other one.

    This is the deterministic jump of Pompe, Holmes & Latuszynski (2020). `modes` has at least two elements.
    """

    density: GradientDensity
    modes: tuple[GaussianApproximation, ...]

    @np.errstate(all="ignore")
    def advance_walkers(
        self, walkers: GradientWalkers, density: LogDensity, rng: np.random.Generator
    ) -> tuple[GradientWalkers, StepInfo]:
        modes, compute_offsets = self.modes, self.density.compute_offsets
        sources = find_nearest_indices(modes, walkers.coordinates, self.density)
        targets = (sources + rng.integers(1, len(modes), len(walkers))) % len(modes)
        whitened, offsets = np.empty_like(walkers.points), np.empty_like(walkers.points)
        for index, mode in enumerate(modes):
            is_source = sources == index
            whitened[is_source] = mode.metric.whiten_offsets(compute_offsets(walkers.coordinates[is_source], mode.mean))
        for index, mode in enumerate(modes):
            offsets[targets == index] = mode.metric.unwhiten_offsets(whitened[targets == index])
        candidates = self.density.evaluate_walkers(np.array([mode.mean for mode in modes])[targets] + offsets)

        is_reversible = find_nearest_indices(modes, candidates.coordinates, self.density) == targets
        is_reversible &= (compute_offsets(offsets, np.zeros(1)) == offsets).all(axis=1)
        is_reversible &= np.isfinite(candidates.gradient).all(axis=1)
        log_volumes = np.array([mode.metric.log_determinant for mode in modes])
        log_ratios = log_volumes[targets] - log_volumes[sources] + candidates.log_jacobian - walkers.log_jacobian
        return apply_metropolis_test(walkers, candidates, np.where(is_reversible, log_ratios, -np.inf), rng)
