"""Sequential Monte Carlo (SMC) tempering from the reference to the posterior (Del Moral, Doucet & Jasra 2006).

It finds the posterior's mass where local optimizers are unreliable.
"""

from dataclasses import dataclass, replace

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints, Evaluations
from mcbayes.inference.common.log_density import LogDensity, PosteriorDensity, evaluate_density
from mcbayes.inference.common.mode_search.confirmation import has_confirmed_modes
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.mcmc.adaptation.initial_components import fit_clustered_proposal
from mcbayes.inference.mcmc.adaptation.proposal import LOG_ZERO
from mcbayes.inference.mcmc.kernels.differential_evolution import draw_differences
from mcbayes.inference.mcmc.kernels.schedule import KernelSchedule, detect_moves
from mcbayes.inference.mcmc.kernels.walkers import WalkerState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import (
    compute_log_sum_exp,
    normalize_log_weights,
    resample_systematic,
    solve_tempering_exponent,
)

# All heuristic.
BATCH_SIZE, BASE_BATCH_COUNT = 64, 4
MIN_FINITE_FRACTION, MAX_DRAWS_PER_PARTICLE = 0.25, 32
MIN_MOVED_FRACTION = 0.75
MAX_RUN_COUNT = 6
LOG_EVIDENCE_TOLERANCE = 1.5  # between the two best runs
# Where the search has found a smooth mode, SMC stops once it costs far more, or finds far less mass.
MAX_SEARCH_CALL_RATIO, EXTRA_CALL_COUNT, MAX_LOG_EVIDENCE_DEFICIT = 3, 20_000, 5


@dataclass(frozen=True)
class SmcState:
    """Equally weighted particles from reference^(1 - b) x posterior^b, where b is `inverse_temperature`.

    Attributes:
        particles: With the log-density of the posterior itself.
        schedule: The kernels as last tuned.
        inverse_temperature: From 0 to 1.
        log_evidence: The estimated log integral of the tempered density.
    """

    particles: DensityPoints
    schedule: KernelSchedule
    inverse_temperature: float = 0.0
    log_evidence: float = 0.0

    @property
    def is_finished(self) -> bool:
        return self.inverse_temperature >= 1


@dataclass(frozen=True)
class TemperedDensity:
    """The `LogDensity` of an `SmcState`. Its one blob is the log-posterior, and it has the posterior's support."""

    posterior: LogDensity
    reference: ReferenceSampler
    inverse_temperature: float

    @property
    def space(self) -> ParameterSpace:
        return self.posterior.space

    def evaluate_prior(self, points: Array) -> Array:
        return self.posterior.evaluate_prior(points)

    def evaluate_points(self, points: Array, log_prior: Array | None = None) -> Evaluations:
        return self.temper_points(self.posterior.evaluate_points(points, log_prior).to_density_points())

    def temper_points(self, particles: DensityPoints) -> Evaluations:
        """Convert log-posterior values to tempered evaluations, at no likelihood call."""
        points, log_posterior = particles.points, particles.log_density
        reference_terms = np.zeros(len(points))
        in_support = np.isfinite(log_posterior)
        if in_support.any() and self.inverse_temperature < 1:
            log_reference = self.reference.compute_log_density(points[in_support])
            reference_terms[in_support] = (1 - self.inverse_temperature) * log_reference
        return Evaluations(points, reference_terms, self.inverse_temperature * log_posterior, log_posterior[:, None])


def should_run_smc(search: SearchState, runs: tuple[SmcState, ...], call_count: int, has_integers: bool) -> bool:
    """Return whether to continue with SMC after `search` and `runs`, at a total of `call_count` likelihood calls."""
    log_evidences = sorted(run.log_evidence for run in runs if run.is_finished)
    is_reproduced = len(log_evidences) > 1 and log_evidences[-1] - log_evidences[-2] < LOG_EVIDENCE_TOLERANCE
    if (has_confirmed_modes(search) and not has_integers) or is_reproduced or len(log_evidences) >= MAX_RUN_COUNT:
        return False
    if has_integers or not search.modes or not search.modes[0].is_smooth:
        return True
    is_affordable = call_count < MAX_SEARCH_CALL_RATIO * search.call_count + EXTRA_CALL_COUNT
    min_log_evidence = search.modes[0].log_mass - MAX_LOG_EVIDENCE_DEFICIT
    return is_affordable and all(log_evidence > min_log_evidence for log_evidence in log_evidences)


def start_smc(
    density: PosteriorDensity, reference: ReferenceSampler, effort: float, rng: np.random.Generator
) -> SmcState:
    """Draw particles from the reference, within the posterior's support. `effort` scales their number."""
    dimension = density.space.dimension
    particle_count = BATCH_SIZE * int(np.ceil(effort * (BASE_BATCH_COUNT + dimension // 2)))
    min_finite_count, max_draw_count = MIN_FINITE_FRACTION * particle_count, MAX_DRAWS_PER_PARTICLE * particle_count
    draws = DensityPoints.create_empty(dimension)
    while len(draws.select_finite()) < min_finite_count and len(draws) < max_draw_count:
        new_draws = evaluate_density(density, reference.draw_points(rng, particle_count))
        draws = DensityPoints.concatenate([draws, new_draws])
    if not len(draws.select_finite()):
        draws = DensityPoints.concatenate([density.history.best[:1].to_density_points(), draws[1:]])
    in_support = np.isfinite(draws.log_density)
    particles = draws[resample_systematic(in_support.astype(float), particle_count, rng)]
    schedule = KernelSchedule.from_differences(draws.points[:0])
    return SmcState(particles, schedule, log_evidence=float(np.log(in_support.mean())))


def advance_smc(
    state: SmcState, density: LogDensity, reference: ReferenceSampler, rng: np.random.Generator
) -> SmcState:
    """Raise the inverse temperature until the ESS halves, resample, and run MCMC until most particles have moved."""
    particles, space = state.particles, density.space
    particle_count, max_increment = len(particles), 1 - state.inverse_temperature
    log_ratios = np.maximum(particles.log_density - reference.compute_log_density(particles.points), LOG_ZERO)
    increment = solve_tempering_exponent(log_ratios - log_ratios.max(), particle_count / 2, max_exponent=max_increment)
    inverse_temperature = 1.0 if increment == max_increment else state.inverse_temperature + increment
    weights = normalize_log_weights(increment * log_ratios)
    log_evidence = state.log_evidence + float(compute_log_sum_exp(increment * log_ratios) - np.log(particle_count))

    tempered = TemperedDensity(density, reference, inverse_temperature)
    proposal = fit_clustered_proposal(particles.points, weights, space, rng)
    particles = particles[resample_systematic(weights, particle_count, rng)]
    walkers = WalkerState.from_evaluations(tempered.temper_points(particles), proposal, space)
    schedule = replace(state.schedule, differences=draw_differences(walkers.points, proposal, rng))
    kernel_count = len(schedule.weights)
    kernel_indices = np.roll(np.arange(kernel_count), -1)
    has_moved = np.zeros(particle_count, bool)
    for sweep_index in range(2 + space.dimension):
        chain, schedule = schedule.run_tuning_steps(walkers, kernel_indices, proposal, tempered, rng)
        has_moved |= detect_moves(walkers, chain).any(axis=0)
        walkers = chain[-1]
        if has_moved.mean() > MIN_MOVED_FRACTION:
            break
        kernel_indices = schedule.compute_kernel_indices(kernel_count * sweep_index, kernel_count)
    return SmcState(DensityPoints(walkers.points, walkers.blobs[:, 0]), schedule, inverse_temperature, log_evidence)
