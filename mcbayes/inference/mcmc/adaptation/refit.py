"""Refitting the proposal to all evaluations so far. Each component is fitted to its responsibility for each point."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcbayes.distributions.fitted_density import FittedDensity, fit_transforms
from mcbayes.distributions.student_mixture import build_standard_mixture, fit_mixture
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.surrogate import compute_log_density_spread, fit_surrogate, transfer_layers
from mcbayes.inference.common.transformed_density import transform_density_points
from mcbayes.inference.mcmc.adaptation.importance_sample import WeightedSample
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, ProposalComponent
from mcbayes.inference.mcmc.adaptation.state import POOR_EFFICIENCY, VALIDATION_STRIDE, AdaptationState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.funnel_map import fit_funnel_map
from mcbayes.numerics.neural_network import NetworkLayers
from mcbayes.numerics.weights import clip_weights, compute_kish_ess, normalize_log_weights

MAX_DRAW_ELEMENTS = 20_000_000  # draws times parameters: 160 MB, reached at 159 parameters
MAX_FUNNEL_MAP_DIMENSION = 500  # above this, one linear solve of the fit takes seconds and cannot be cancelled
# The rest are heuristic. Errors are in log-density.
HIGH_DIMENSION = 12  # above this, fits to draws are noisy
# Component masses:
MIN_MASS_ESS = 20
MIN_MASS, SIGNIFICANT_MASS, MIN_EFFORT_MASS = 1e-6, 0.05, 0.1
EVEN_WEIGHT = 2e-3  # shared by all components
UNSAMPLED_WEIGHT_FACTOR = 0.3  # per round, for a component with too few draws
# A component's points:
MIN_SAMPLE_LOG_RESPONSIBILITY, MIN_ARCHIVE_LOG_RESPONSIBILITY = -2.5, -5
EXTRA_POINT_COUNT, CLIPPED_ESS_FACTOR = 8, 3
CHAIN_POINTS_PER_ESS, MAX_POOLED_ESS_FACTOR, MIN_SHRINKAGE_ESS = 3, 4, 100
# Surrogates:
MAX_SURROGATE_ERROR, MAX_ERROR_RATIO, GOOD_SURROGATE_ERROR = 1.5, 1.5, 0.3
BASE_TRAINING_STEPS, POINTS_PER_TRAINING_STEP, MAX_TRAINING_STEPS = 200, 7.5, 400
MAX_LONG_TRAINING_STEPS, MIN_LONG_TRAINING_POINTS = 1500, 3000
SURROGATE_DRAW_COUNT, DRAWS_PER_SQUARED_DIMENSION, MIN_SURROGATE_DRAW_COUNT = 2000, 5, 50
SURROGATE_DRAWS_PER_ESS = 12
UNIT_ERROR_ESS, ERROR_OFFSET, ERROR_EXPONENT = 30, 1e-3, 4  # the ESS of surrogate draws is at most 30 / error^4
MIXTURE_FLATTENING = 0.7  # see `compute_flattening`
# Funnel map:
FINAL_FUNNEL_ERROR, FINAL_HIGH_DIMENSION_FUNNEL_ERROR, MAX_FUNNEL_ERROR_RATIO = 0.25, 0.5, 0.6
MIN_FUNNEL_POINTS, MIN_FUNNEL_POINTS_PER_DIMENSION = 20, 10
MAX_FUNNEL_POINTS, MAX_FUNNEL_POINTS_PER_DIMENSION = 1500, 20
MAX_WHITENED_DISTANCE, MAX_EXCLUDED_FRACTION, FUNNEL_QUANTILE, SUPPORT_DRAW_COUNT = 12, 0.1, 0.8, 100


@dataclass(frozen=True)
class _TrainingSample:
    """Points with normalized weights for the posterior and for a flattened posterior, and their credited ESS."""

    points: Array
    weights: Array
    flattened_weights: Array
    ess: float

    @classmethod
    def from_draws(cls, points: Array, ess: float) -> Self:
        weights = np.full(len(points), 1 / max(len(points), 1))
        return cls(points, weights, weights, ess)


def refit_proposal(
    state: AdaptationState, sample: WeightedSample, chain_points: Array, density: LogDensity, rng: np.random.Generator
) -> Proposal:
    """Fit a new proposal, at no likelihood call.

    Args:
        state: Supplies the current proposal and the archive.
        sample: The pooled importance samples. If it is empty, the proposal stays unchanged.
        chain_points: Equally weighted SMC or MCMC draws, shape (n, d), where n may be 0.
        density: Supplies the space and the prior's support.
        rng: The source of randomness.
    """
    proposal, points, log_weights = state.proposal, sample.draws.points, sample.log_weights
    if not len(points):
        return proposal
    archive_responsibilities = proposal.compute_log_responsibilities(state.archive.points)
    sample_responsibilities = proposal.compute_log_responsibilities(points)
    chain_responsibilities = proposal.compute_log_responsibilities(chain_points)
    if len(chain_points):
        sample_masses = np.exp(sample_responsibilities) @ clip_weights(log_weights, MIN_MASS_ESS)
        masses = (sample_masses + np.exp(chain_responsibilities).mean(axis=1)) / 2
    else:
        masses = np.exp(sample_responsibilities) @ normalize_log_weights(log_weights)
    archive = replace(state.archive, points=density.space.to_parameter_values(state.archive.points))
    is_validation = np.arange(len(archive)) % VALIDATION_STRIDE == 0
    is_inefficient = state.efficiencies[-1] < 2 * POOR_EFFICIENCY
    min_point_count = 2 * density.space.dimension + EXTRA_POINT_COUNT

    components, weights = [], []
    for index, (component, mass) in enumerate(zip(proposal.components, masses, strict=True)):
        is_member = sample_responsibilities[index] > MIN_SAMPLE_LOG_RESPONSIBILITY
        member_log_weights = (log_weights + sample_responsibilities[index])[is_member]
        member_chain_points = chain_points[np.log(rng.random(len(chain_points))) < chain_responsibilities[index]]
        samples = _build_training_samples(points[is_member], member_log_weights, member_chain_points, min_point_count)
        if not samples:
            mass = max(mass, UNSAMPLED_WEIGHT_FACTOR * proposal.weights[index])
        elif mass > MIN_MASS:
            has_good_surrogate = component.surrogate is not None and component.surrogate.error <= GOOD_SURROGATE_ERROR
            is_difficult = (is_inefficient and mass > SIGNIFICANT_MASS) or (mass < 0.5 and not has_good_surrogate)
            is_near = archive_responsibilities[index] > MIN_ARCHIVE_LOG_RESPONSIBILITY
            fitter = _ComponentFitter(
                proposal, index, archive[is_near], is_validation[is_near], mass, is_difficult, density, rng
            )
            component = fitter.fit_component(samples)
        if mass > MIN_MASS:
            components.append(component)
            weights.append(mass + EVEN_WEIGHT / len(masses))
    proposal = Proposal(tuple(components), np.array(weights) / sum(weights), sample.log_integral)
    return proposal.calibrate_rejection(density.space, rng)


def _build_training_samples(
    points: Array, log_weights: Array, chain_points: Array, min_point_count: int
) -> list[_TrainingSample]:
    """Return the importance sample and the chain draws of one component, each only if it is large enough."""
    samples = []
    if len(points) >= min_point_count:
        weights = clip_weights(log_weights, min(CLIPPED_ESS_FACTOR * min_point_count, len(points) / 2))
        samples.append(_TrainingSample(points, weights, weights, compute_kish_ess(weights)))
    distinct_count = len(np.unique(chain_points[:, 0]))
    if distinct_count >= 2 * min_point_count:
        samples.append(_TrainingSample.from_draws(chain_points, distinct_count / CHAIN_POINTS_PER_ESS))
    return samples


@dataclass(frozen=True)
class _ComponentFitter:
    """Refits `proposal.components[index]`, whose posterior fraction is `mass`, to the part of the archive near it."""

    proposal: Proposal
    index: int
    archive: DensityPoints
    is_validation: Array
    mass: float
    is_difficult: bool
    density: LogDensity
    rng: np.random.Generator

    @property
    def dimension(self) -> int:
        return self.density.space.dimension

    @property
    def effort(self) -> float:
        """Scales the computation, so that light components cost less."""
        return np.sqrt(max(self.mass, MIN_EFFORT_MASS))

    def fit_component(self, samples: list[_TrainingSample]) -> ProposalComponent:
        """Fit a provisional component that supplies further draws, then the final one to all draws."""
        previous, step_count = self.proposal.components[self.index], self._count_training_steps()
        is_high_dimensional = self.dimension > HIGH_DIMENSION
        funnel, funnel_error = None, np.inf
        can_fit_funnel = 2 <= self.dimension <= MAX_FUNNEL_MAP_DIMENSION and not previous.density.conditional_map
        if (self.is_difficult or is_high_dimensional) and can_fit_funnel:
            funnel, funnel_error = self._fit_funnel_density(previous.density)
        final_error = FINAL_HIGH_DIMENSION_FUNNEL_ERROR if is_high_dimensional else FINAL_FUNNEL_ERROR
        if funnel and funnel_error < final_error:  # a fit to draws would only add noise
            return self._add_surrogate(funnel, (), 0)

        provisional = self._add_surrogate(previous.density, previous.layers, 0 if previous.layers else step_count)
        provisional_error = provisional.surrogate.error if provisional.surrogate else MAX_SURROGATE_ERROR
        if funnel and funnel_error < MAX_FUNNEL_ERROR_RATIO * provisional_error:
            provisional = self._add_surrogate(funnel, (), 0)
        if provisional.surrogate is not None:
            samples = [*samples, *self._build_surrogate_samples(provisional, provisional.surrogate.error)]
        elif provisional.density is funnel or is_high_dimensional:  # too few points for so many correlations
            shrinkage_ess = max(self.dimension**2 / 2, MIN_SHRINKAGE_ESS)
            samples = [*samples, _TrainingSample.from_draws(self._draw_in_support(provisional.density), shrinkage_ess)]

        fitted = self._fit_density(samples)
        old_coordinates = provisional.density.transform_points(self.archive.points)
        layers = transfer_layers(provisional.layers, old_coordinates, fitted.transform_points(self.archive.points))
        return self._add_surrogate(fitted, layers, step_count)

    def _fit_density(self, samples: list[_TrainingSample]) -> FittedDensity:
        """Fit the transforms to the posterior, and the latent mixture to a flattened posterior."""
        space, total_ess = self.density.space, sum(sample.ess for sample in samples)
        points = np.vstack([sample.points for sample in samples])
        weights = np.concatenate([sample.ess / total_ess * sample.weights for sample in samples])
        flattened_weights = np.concatenate([sample.ess / total_ess * sample.flattened_weights for sample in samples])
        ess = min(compute_kish_ess(weights), MAX_POOLED_ESS_FACTOR * total_ess)
        if (previous := self.proposal.components[self.index].density).conditional_map:
            fitted = previous.refit_triangular_map(points, weights, ess)
        else:
            order = self.rng.permutation(len(points))
            fitted = fit_transforms(points[order], weights[order], space.bounds, space.periodic, ess)
        mixture = fit_mixture(fitted.transform_points(points).latent, flattened_weights, ess, self.rng)
        return replace(fitted, mixture=mixture)

    def _count_training_steps(self) -> int:
        point_count = len(self.archive)
        is_long = self.is_difficult and self.mass > SIGNIFICANT_MASS and point_count > MIN_LONG_TRAINING_POINTS
        max_step_count = MAX_LONG_TRAINING_STEPS if is_long else MAX_TRAINING_STEPS
        return int(min(BASE_TRAINING_STEPS + point_count / POINTS_PER_TRAINING_STEP, max_step_count) * self.effort)

    def _fit_funnel_density(self, previous: FittedDensity) -> tuple[FittedDensity | None, float]:
        """Fit a funnel map to the archive's log-density values. Return its density and typical error, or None."""
        recent = self.archive[-MAX_FUNNEL_POINTS - MAX_FUNNEL_POINTS_PER_DIMENSION * self.dimension :]
        with np.errstate(all="ignore"):
            recent = transform_density_points(previous.elementwise_transform, recent)
            distances = np.abs(previous.triangular_map.whiten_points(recent.points)).max(axis=0)
            used = recent[distances < MAX_WHITENED_DISTANCE].select_finite()
            has_enough_points = len(used) >= MIN_FUNNEL_POINTS_PER_DIMENSION * self.dimension + MIN_FUNNEL_POINTS
            if not has_enough_points or np.isneginf(recent.log_density).mean() > MAX_EXCLUDED_FRACTION:
                return None, np.inf
            decreases = np.maximum(np.quantile(used.log_density, FUNNEL_QUANTILE) - used.log_density, 0)
            weights = 1 / (1 + (decreases / compute_log_density_spread(self.dimension)) ** 2)
            funnel_map, error = fit_funnel_map(used.points, used.log_density, weights, previous.triangular_map)
        funnel = FittedDensity(previous.elementwise_transform, funnel_map, build_standard_mixture(self.dimension))
        # Log-density values do not show where the support ends, so the fit may lie mostly outside it.
        in_support = np.isfinite(self.density.evaluate_prior(funnel.draw_points(self.rng, SUPPORT_DRAW_COUNT)))
        return (funnel, error) if in_support.mean() > 0.5 else (None, np.inf)

    def _draw_in_support(self, fitted: FittedDensity) -> Array:
        point_count = int(max(SURROGATE_DRAW_COUNT * self.effort, DRAWS_PER_SQUARED_DIMENSION * self.dimension**2))
        points = fitted.draw_points(self.rng, min(point_count, MAX_DRAW_ELEMENTS // self.dimension))
        return points[np.isfinite(self.density.evaluate_prior(points))]

    def _build_surrogate_samples(self, component: ProposalComponent, error: float) -> list[_TrainingSample]:
        """Return draws that the surrogate weights by its lower bound, since a false maximum would attract the fit."""
        points = self._draw_in_support(component.density)
        transformed = component.density.transform_points(points)
        predictions, flattening_terms = component.predict_log_posterior(
            points, transformed, self.density.space, -1, MIXTURE_FLATTENING
        )
        with np.errstate(invalid="ignore"):
            log_weights = predictions - component.density.compute_transformed_log_density(transformed)
        log_weights += self.proposal.compute_log_responsibilities(points)[self.index]
        is_used = np.isfinite(log_weights)
        if is_used.sum() < MIN_SURROGATE_DRAW_COUNT:
            return []
        min_ess = is_used.sum() / SURROGATE_DRAWS_PER_ESS
        weights = clip_weights(log_weights[is_used], min_ess)
        flattened_weights = clip_weights((log_weights + flattening_terms)[is_used], min_ess)
        ess = min(compute_kish_ess(weights), UNIT_ERROR_ESS / (error + ERROR_OFFSET) ** ERROR_EXPONENT)
        return [_TrainingSample(points[is_used], weights, flattened_weights, ess)]

    def _add_surrogate(self, fitted: FittedDensity, layers: NetworkLayers, step_count: int) -> ProposalComponent:
        """Fit a surrogate in the latent coordinates, and use it if it predicts about as well as `fitted` itself."""
        transformed = fitted.transform_points(self.archive.points)
        is_used = np.isfinite(transformed.log_jacobian)
        transformed = transformed[is_used]
        log_density = self.archive.log_density[is_used] - transformed.log_jacobian
        surrogate = fit_surrogate(transformed, log_density, self.is_validation[is_used], layers, step_count, self.rng)
        if surrogate is None:
            return ProposalComponent(fitted, None, layers)
        is_central = log_density > surrogate.typical_log_density - 2 - np.sqrt(2 * self.dimension)
        residuals = log_density[is_central] - fitted.mixture.compute_log_density(transformed.latent[is_central])
        is_accurate = surrogate.error < min(MAX_ERROR_RATIO * np.std(residuals), MAX_SURROGATE_ERROR)
        return ProposalComponent(fitted, surrogate if is_accurate else None, surrogate.layers)
