"""The fitted proposal: a mixture of fitted densities (the envelope), thinned by rejection against surrogates."""

from dataclasses import dataclass, replace

import numpy as np

from mcbayes.distributions.fitted_density import FittedDensity, TransformedPoints
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.surrogate import Surrogate, compute_flattening
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array
from mcbayes.numerics.neural_network import NetworkLayers
from mcbayes.numerics.weights import compute_log_sum_exp, compute_weighted_quantile, normalize_log_weights

LOG_ZERO = -1e300  # finite, so that differences are defined
MAX_BATCH_SIZE = 20_000  # bounds memory
# The rest are heuristic. A walker stalls wherever the proposal is too low, and the tail ESS suffers most, hence these:
MIN_RELATIVE_ACCEPTANCE = 0.35  # of the mean acceptance probability
BASE_FLATTENING, FLATTENING_PER_ERROR, MAX_FLATTENED_ERROR = 0.28, 0.6, 0.4
# Calibration of the rejection step:
MIN_MEAN_ACCEPTANCE = 0.22  # rejecting more would cost more time than it saves
CALIBRATION_DRAW_COUNT, MAX_RATIO_QUANTILE, MIN_LOG_RATIO_STEP = 1500, 0.995, 0.1
EXPLORATION_FITTED_WEIGHT, EXPLORATION_EVEN_WEIGHT = 0.7, 0.3
# Drawing:
INITIAL_RATE_WITH_REJECTION, INITIAL_RATE = 0.5, 0.9
BATCH_MARGIN, EXTRA_BATCH_SIZE = 1.1, 16
MAX_TRIALS_PER_DRAW, EXTRA_TRIAL_COUNT = 200, 10_000
MIN_ACCEPTANCE_SUM = 1e-3


@dataclass(frozen=True)
class RejectionSums:
    """The number of envelope draws, and the sum and sum of squares of their acceptance probabilities."""

    trial_count: float = 0.0
    acceptance_sum: float = 0.0
    squared_acceptance_sum: float = 0.0

    def __add__(self, other: RejectionSums) -> RejectionSums:
        return RejectionSums(
            self.trial_count + other.trial_count,
            self.acceptance_sum + other.acceptance_sum,
            self.squared_acceptance_sum + other.squared_acceptance_sum,
        )

    def estimate_log_normalizer(self) -> tuple[float, float]:
        """Return the log of the proposal's integral over the prior's support, and the variance of that estimate."""
        total = max(self.acceptance_sum, MIN_ACCEPTANCE_SUM)
        variance = max(self.squared_acceptance_sum / total**2 - 1 / self.trial_count, 0)
        return float(np.log(total / self.trial_count)), float(variance)


@dataclass(frozen=True)
class ProposalDraws:
    """Independent draws, shape (n, d), with their unnormalized log-proposal and their log-prior, shape (n,)."""

    points: Array
    log_proposal: Array
    log_prior: Array
    rejection_sums: RejectionSums


@dataclass(frozen=True)
class ProposalComponent:
    """One term of the envelope, usually for one mode.

    Attributes:
        density: Normalized.
        surrogate: For the posterior in the latent coordinates of `density`, if one is accurate enough.
        layers: The surrogate's network, which is trained further even while the surrogate is unused.
    """

    density: FittedDensity
    surrogate: Surrogate | None = None
    layers: NetworkLayers = ()

    def predict_log_posterior(
        self,
        points: Array,
        transformed: TransformedPoints,
        space: ParameterSpace,
        standard_error_multiplier: float,
        flattening: float,
    ) -> tuple[Array, Array]:
        """Return the surrogate's log-posterior at `points`, given also as `transformed`, and its flattening term."""
        assert self.surrogate is not None
        if space.integer.any():
            transformed = self.density.transform_points(space.to_parameter_values(points))
        predictions = self.surrogate.predict_log_density(transformed, standard_error_multiplier)
        flattening_terms = compute_flattening(self.surrogate, predictions, flattening, space.dimension)
        return predictions + transformed.log_jacobian, flattening_terms


@dataclass(frozen=True)
class Proposal:
    """An unnormalized density: the envelope times the probability of accepting its draw.

    That probability is at least `min_acceptance`, so no error of a surrogate can hide a region.

    Attributes:
        components: The terms of the envelope.
        weights: Their weights, which sum to 1.
        log_integral: The posterior's estimated log integral: log(posterior / envelope) where there is no surrogate.
        max_log_ratio: The predicted log(posterior / envelope) from which every draw is accepted.
        min_acceptance: The smallest acceptance probability.
        flattening: See `compute_flattening`.
        standard_error_multiplier: The number of standard errors added to the surrogates' predictions.
        log_oversampling: For each component, the log of its weight over its posterior mass.
    """

    components: tuple[ProposalComponent, ...]
    weights: Array
    log_integral: float = 0.0
    max_log_ratio: float = 0.0
    min_acceptance: float = 1.0
    flattening: float = 0.0
    standard_error_multiplier: float = 0.0
    log_oversampling: Array | None = None

    def compute_log_terms(self, points: Array) -> Array:
        """Return each component's weighted log-density at `points`, shape (component_count, n)."""
        return np.log(self.weights)[:, None] + [each.density.compute_log_density(points) for each in self.components]

    def compute_log_responsibilities(self, points: Array) -> Array:
        """Return the log of each component's fraction of the envelope at `points`, shape (component_count, n)."""
        if len(self.components) == 1:
            return np.zeros((1, len(points)))
        log_terms = np.maximum(self.compute_log_terms(points), LOG_ZERO)
        return log_terms - compute_log_sum_exp(log_terms)

    def find_nearest_density(self, point: Array) -> FittedDensity:
        """Return the density of the component that is most responsible for `point`, shape (d,)."""
        return self.components[self.compute_log_responsibilities(point[None]).argmax()].density

    def compute_log_envelope(self, points: Array) -> Array:
        """Return the envelope's normalized log-density at `points`, shape (n,)."""
        return compute_log_sum_exp(self.compute_log_terms(points))

    def compute_log_density(self, points: Array, space: ParameterSpace) -> Array:
        """Return the unnormalized log-density at `points`, shape (n,)."""
        log_envelope, log_ratios = self._predict_log_ratios(points, space)
        return log_envelope + self._compute_log_acceptance(log_ratios)

    def draw_points(self, rng: np.random.Generator, point_count: int, density: LogDensity) -> ProposalDraws:
        """Draw within the prior's support, at no likelihood call. There are fewer draws if it excludes nearly all."""
        batches: list[tuple[Array, Array, Array]] = []
        sums, accepted_count = RejectionSums(), 0
        acceptance_rate = INITIAL_RATE_WITH_REJECTION if self.min_acceptance < 1 else INITIAL_RATE
        max_trial_count = MAX_TRIALS_PER_DRAW * point_count + EXTRA_TRIAL_COUNT
        while accepted_count < point_count and sums.trial_count < max_trial_count:
            batch_size = int(BATCH_MARGIN * (point_count - accepted_count) / acceptance_rate) + EXTRA_BATCH_SIZE
            batch_size = min(batch_size, MAX_BATCH_SIZE, MAX_BLOCK_ELEMENTS // density.space.dimension)
            points = self._draw_envelope(rng, batch_size)
            log_envelope, log_ratios = self._predict_log_ratios(points, density.space)
            log_acceptance = self._compute_log_acceptance(log_ratios)
            indices = np.flatnonzero((np.log(rng.random(len(points))) < log_acceptance) & np.isfinite(log_envelope))
            log_prior = density.evaluate_prior(points[indices])
            in_support = np.isfinite(log_prior)
            accepted = indices[in_support]
            batches.append((points[accepted], (log_envelope + log_acceptance)[accepted], log_prior[in_support]))
            # Summing probabilities has less variance than counting. A draw that the prior excludes adds -1.
            probabilities = np.exp(log_acceptance) * np.isfinite(log_envelope)
            probabilities[indices[~in_support]] -= 1
            sums += RejectionSums(batch_size, float(probabilities.sum()), float(probabilities @ probabilities))
            accepted_count += len(accepted)
            acceptance_rate = max(accepted_count, 1) / sums.trial_count
        points, log_proposal, log_prior = (np.concatenate(each)[:point_count] for each in zip(*batches, strict=True))
        return ProposalDraws(points, log_proposal, log_prior, sums)

    def calibrate_rejection(self, space: ParameterSpace, rng: np.random.Generator) -> Proposal:
        """Set `max_log_ratio` so that the surrogates shape nearly all of the mass, unless that rejects too much."""
        if all(component.surrogate is None for component in self.components):
            return replace(self, max_log_ratio=self.log_integral, min_acceptance=1.0)
        error = float(self.weights @ [each.surrogate.error if each.surrogate else 0 for each in self.components])
        flattened = replace(self, flattening=BASE_FLATTENING + FLATTENING_PER_ERROR * min(error, MAX_FLATTENED_ERROR))
        _, log_ratios = flattened._predict_log_ratios(self._draw_envelope(rng, CALIBRATION_DRAW_COUNT), space)
        max_log_ratio = compute_weighted_quantile(log_ratios, normalize_log_weights(log_ratios), MAX_RATIO_QUANTILE)
        while (mean_acceptance := np.exp(np.minimum(log_ratios - max_log_ratio, 0)).mean()) < MIN_MEAN_ACCEPTANCE:
            max_log_ratio -= MIN_LOG_RATIO_STEP + np.log(MIN_MEAN_ACCEPTANCE / mean_acceptance)
        min_acceptance = float(MIN_RELATIVE_ACCEPTANCE * mean_acceptance)
        return replace(flattened, max_log_ratio=float(max_log_ratio), min_acceptance=min_acceptance)

    def build_exploratory_proposal(self) -> Proposal:
        """Return a flatter version, which reaches beyond the posterior's apparent edge and oversamples light modes."""
        weights = EXPLORATION_FITTED_WEIGHT * self.weights + EXPLORATION_EVEN_WEIGHT / len(self.weights)
        return replace(
            self,
            weights=weights,
            min_acceptance=min(1.0, 2 * self.min_acceptance),
            flattening=1.0,
            standard_error_multiplier=1.0,
            log_oversampling=np.log(weights / self.weights),
        )

    def _predict_log_ratios(self, points: Array, space: ParameterSpace) -> tuple[Array, Array]:
        """Return the envelope's log-density, and the predicted log(posterior / envelope)."""
        pairs = [(component, component.density.transform_points(points)) for component in self.components]
        log_densities = [each.density.compute_transformed_log_density(transformed) for each, transformed in pairs]
        log_terms = np.log(self.weights)[:, None] + log_densities
        log_envelope, component_indices = compute_log_sum_exp(log_terms), log_terms.argmax(axis=0)
        log_ratios = np.full(len(points), self.log_integral)
        for index, (component, transformed) in enumerate(pairs):
            is_member = (component_indices == index) & np.isfinite(log_envelope)
            if component.surrogate is not None and is_member.any():
                predictions, flattening_terms = component.predict_log_posterior(
                    points[is_member], transformed[is_member], space, self.standard_error_multiplier, self.flattening
                )
                log_oversampling = 0 if self.log_oversampling is None else self.log_oversampling[index]
                log_ratios[is_member] = predictions + flattening_terms - log_envelope[is_member] + log_oversampling
        return log_envelope, log_ratios

    def _compute_log_acceptance(self, log_ratios: Array) -> Array:
        return np.clip(log_ratios - self.max_log_ratio, np.log(self.min_acceptance), 0)

    def _draw_envelope(self, rng: np.random.Generator, point_count: int) -> Array:
        """Return those of `point_count` draws that are inside the bounds, in random order."""
        counts = zip(self.components, rng.multinomial(point_count, self.weights), strict=True)
        points = np.vstack([component.density.draw_points(rng, count) for component, count in counts if count])
        points = points[~np.isnan(points).any(axis=1)]
        return rng.permutation(points) if len(self.components) > 1 else points
