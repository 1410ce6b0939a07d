"""A mixture likelihood for data with an unknown fraction of outliers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.distributions.scipy_adapter import is_distribution
from mcbayes.likelihoods.arguments import PROBABILITY, ParameterValues, build_argument
from mcbayes.likelihoods.independent import IndependentLikelihood, ObservationDistribution, require_independent
from mcbayes.likelihoods.scipy_family import Distribution
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array


class Outliers(IndependentLikelihood):
    """A mixture, in which each datum follows `outliers` with probability `fraction`, and otherwise `inliers`.

    Its `expected` values and `spread` are those of the inliers, which standardize the residuals.

    Args:
        inliers: The likelihood of the data if none were an outlier.
        outliers: A broader likelihood of the same data, or a scipy distribution such as `stats.norm(0, 50)`.
        fraction: The probability that a datum is an outlier.
    """

    def __init__(self, inliers: IndependentLikelihood, outliers: Any, fraction: Any) -> None:
        self.inliers = require_independent("inliers", inliers)
        if is_distribution(outliers):
            outliers = Distribution(inliers.observed, outliers)
        self.outliers = require_independent("outliers", outliers)
        if inliers.kind != outliers.kind or not np.array_equal(inliers.observed, outliers.observed):
            raise ValueError("inliers and outliers must hold the same data, and both be counts or both measurements.")
        self._copy_data_attributes(inliers)
        self.has_tails = inliers.has_tails and outliers.has_tails
        self.latent_weights = outliers.latent_weights if inliers.latent_weights is None else inliers.latent_weights
        self.fraction = build_argument("fraction", fraction, self.observed.size, PROBABILITY, index=self.index)
        self._collect_arguments()

    def _convert_arguments(self, units: DeclaredUnits) -> None:
        self.inliers, self.outliers = self.inliers.with_units(units), self.outliers.with_units(units)
        self.curve = self.inliers.curve
        self._collect_arguments()

    def _collect_arguments(self) -> None:
        self.arguments = {
            **{f"inliers.{label}": argument for label, argument in self.inliers.arguments.items()},
            **{f"outliers.{label}": argument for label, argument in self.outliers.arguments.items()},
            "fraction": self.fraction,
        }

    @property
    def width(self) -> int:
        return self.inliers.width + self.outliers.width

    def build_distribution(self, values: ParameterValues) -> OutlierMixture:
        return OutlierMixture(
            self.inliers.build_distribution(values),
            self.outliers.build_distribution(values),
            self.fraction.evaluate(values),
        )

    def compute_latent_logpdf(self, values: ParameterValues) -> Array:
        components = self.inliers.compute_latent_logpdf(values), self.outliers.compute_latent_logpdf(values)
        return self.build_distribution(values).mix_log_probabilities(*components)

    def probability(self, values: ParameterValues) -> Array:
        """Return the probability that each datum is an outlier, shape (n, data)."""

        def compute_probability(chunk: ParameterValues) -> Array:
            distribution = self.build_distribution(chunk)
            return np.exp(
                np.log(distribution.fraction)
                + distribution.outliers.logpdf(self.observed)
                - distribution.logpdf(self.observed)
            )

        return self._compute_per_datum(compute_probability, values)

    def _compute_expected(self, values: ParameterValues) -> Array:
        return self.inliers.expected(values)

    def _compute_spread(self, values: ParameterValues) -> Array:
        return self.inliers.spread(values)

    def _replace_data(self, data: Any) -> None:
        self.inliers = self.inliers.with_data(data)
        self.outliers = self.outliers.with_data(self.inliers.observed)
        self._copy_data_attributes(self.inliers)


@dataclass(frozen=True)
class OutlierMixture:
    """The mixture of two observation distributions, in which `outliers` has weight `fraction`."""

    inliers: ObservationDistribution
    outliers: ObservationDistribution
    fraction: Array

    @property
    def impossible(self) -> Array:
        return self.inliers.impossible | self.outliers.impossible | (self.fraction < 0) | (self.fraction > 1)

    def logpdf(self, x: Array) -> Array:
        return self.mix_log_probabilities(self.inliers.logpdf(x), self.outliers.logpdf(x))

    def compute_log_tail(self, x: Array, below: bool) -> Array:
        return self.mix_log_probabilities(
            self.inliers.compute_log_tail(x, below), self.outliers.compute_log_tail(x, below)
        )

    def mix_log_probabilities(self, inliers: Array, outliers: Array) -> Array:
        """Return the mixture's log-probability from those of its components."""
        mixed = np.logaddexp(np.log1p(-self.fraction) + inliers, np.log(self.fraction) + outliers)
        return np.where(self.impossible, -np.inf, mixed)

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        draws = np.where(
            rng.random(shape) < self.fraction, self.outliers.draw(shape, rng), self.inliers.draw(shape, rng)
        )
        return np.where(self.impossible, np.nan, draws)

    def compute_knots(self) -> Array:
        component_knots = self.inliers.compute_knots(), self.outliers.compute_knots()
        shape = np.broadcast_shapes(*(knots.shape[1:] for knots in component_knots), self.fraction.shape)
        return np.sort(
            np.concatenate([np.broadcast_to(knots, (len(knots), *shape)) for knots in component_knots]), axis=0
        )
