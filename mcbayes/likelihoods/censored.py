"""Censored data: measurements of which some are upper or lower limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.likelihoods.arguments import ParameterValues
from mcbayes.likelihoods.deviance import compute_signed_root
from mcbayes.likelihoods.independent import IndependentLikelihood, ObservationDistribution, require_independent
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import require_elements, validate_column


class Censored(IndependentLikelihood):
    """Censored data. A limit states that the measurement, including its error, is below or above the recorded value.

    Mark the limits with `upper` and `lower`, or give the instrument's thresholds. Thresholds also tell simulations
    where a detection would have become a limit; with flags alone, only the flagged data can be limits.

    Args:
        likelihood: The likelihood of all the data, with each limit's value in the data array.
        upper: True for each datum that is an upper limit.
        lower: True for each datum that is a lower limit.
        floor: A detection threshold, or one per datum. Data at or below it are upper limits there.
        ceiling: A saturation level, or one per datum. Data at or above it are lower limits at that level.
    """

    def __init__(
        self,
        likelihood: IndependentLikelihood,
        *,
        upper: Any = None,
        lower: Any = None,
        floor: Any = None,
        ceiling: Any = None,
    ) -> None:
        self.uncensored = require_independent("likelihood", likelihood)
        if not likelihood.has_tails:
            raise TypeError(
                f"Censored requires tail probabilities, which {likelihood!r} lacks because it has errors in x."
            )
        if all(given is None for given in (upper, lower, floor, ceiling)):
            raise TypeError("Specify which data are limits with upper, lower, floor or ceiling.")
        self.arguments = likelihood.arguments
        self.floor = self._build_thresholds("floor", floor, "upper", upper, -np.inf)
        self.ceiling = self._build_thresholds("ceiling", ceiling, "lower", lower, np.inf)
        require_elements(
            "floor", self.floor, self.floor < self.ceiling, "below the ceiling: no datum is both kinds of limit"
        )
        self._classify_limits()

    def _build_thresholds(self, name: str, threshold: Any, flag_name: str, flags: Any, default: float) -> Array:
        data = self.uncensored.observed
        threshold, flags = self.uncensored.index.align(name, threshold), self.uncensored.index.align(flag_name, flags)
        thresholds = (
            default
            if threshold is None
            else validate_column(name, threshold, self.uncensored.unit, data.size, allow_infinite=True)
        )
        if self.uncensored.kind == "counts":
            require_elements(
                name,
                np.asarray(thresholds),
                thresholds == np.floor(thresholds),
                "a whole number, as the data are counts",
            )
        if flags is None:
            return np.broadcast_to(thresholds, data.shape)
        flags = validate_column(flag_name, flags)
        if flags.size != data.size:
            raise ValueError(f"{flag_name} has {flags.size} values for {data.size} data. Give True or False for each.")
        require_elements(flag_name, flags, (flags == 0) | (flags == 1), f"True or False; give thresholds as {name}=")
        return np.where(flags, data, thresholds)

    def _convert_arguments(self, units: DeclaredUnits) -> None:
        self.uncensored = self.uncensored.with_units(units)
        self.arguments, self.curve = self.uncensored.arguments, self.uncensored.curve

    def _classify_limits(self) -> None:
        self._copy_data_attributes(self.uncensored)
        self.upper, self.lower = self.observed <= self.floor, self.observed >= self.ceiling
        self.observed = np.clip(self.observed, self.floor, self.ceiling)
        self.observed.flags.writeable = False

    @property
    def width(self) -> int:
        return self.uncensored.width

    @property
    def residual_count(self) -> int:
        return self.uncensored.residual_count

    def build_distribution(self, values: ParameterValues) -> CensoredDistribution:
        return CensoredDistribution(self.uncensored.build_distribution(values), self.floor, self.ceiling)

    def _compute_expected(self, values: ParameterValues) -> Array:
        return self.uncensored.expected(values)

    def _compute_spread(self, values: ParameterValues) -> Array:
        return self.uncensored.spread(values)

    def _build_quadrature(self, distribution: ObservationDistribution) -> tuple[Array, Array]:
        x, node_weights = self._build_quadrature_from_knots(distribution.compute_knots())
        if self.kind == "counts":  # the integer nodes already include the thresholds
            return x, node_weights
        limits = np.stack([np.broadcast_to(threshold, x.shape[1:]) for threshold in (self.floor, self.ceiling)])
        is_finite_limit = np.isfinite(limits)
        is_detection = (x > self.floor) & (x < self.ceiling)
        return np.concatenate([x, np.where(is_finite_limit, limits, x[0])]), np.concatenate(
            [node_weights * is_detection, is_finite_limit]
        )

    def _replace_data(self, data: Any) -> None:
        self.uncensored = self.uncensored.with_data(data)
        if self.uncensored.observed.size != self.floor.size:
            raise ValueError(f"data has {self.uncensored.observed.size} values for {self.floor.size} thresholds.")
        self._classify_limits()


@dataclass(frozen=True)
class CensoredDistribution:
    """An `ObservationDistribution` whose tail masses are placed at the thresholds `floor` and `ceiling`."""

    uncensored: ObservationDistribution
    floor: Array
    ceiling: Array

    @property
    def impossible(self) -> Array:
        return self.uncensored.impossible

    def logpdf(self, x: Array) -> Array:
        terms = self.uncensored.logpdf(x)
        for limits, threshold, below in ((x <= self.floor, self.floor, True), (x >= self.ceiling, self.ceiling, False)):
            if limits.any():
                terms = np.where(limits, self.uncensored.compute_log_tail(threshold, below), terms)
        return terms

    def compute_residuals(self, x: Array) -> Array:
        """Return the uncensored residuals, with the signed root of -2 log(tail probability) at each limit."""
        direction = 1.0 * (x >= self.ceiling) - (x <= self.floor)
        residuals = self.uncensored.compute_residuals(x)  # type: ignore[attr-defined]
        return np.where(direction == 0, residuals, compute_signed_root(-2 * self.logpdf(x), direction))

    def compute_log_tail(self, x: Array, below: bool) -> Array:
        raise TypeError("A censored likelihood cannot be censored again. Give all its limits at once.")

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        return np.clip(self.uncensored.draw(shape, rng), self.floor, self.ceiling)

    def compute_knots(self) -> Array:
        return np.clip(self.uncensored.compute_knots(), self.floor, self.ceiling)
