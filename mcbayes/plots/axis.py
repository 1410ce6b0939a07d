"""The limits and scale of one quantity's axis in a corner plot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import dequantize_bounds, wrap_periodic
from mcbayes.stats.marginals.circular import find_branch_cut

# Heuristics for the default limits.
LIMIT_QUANTILES = (0.0005, 0.01, 0.99, 0.9995)  # the outer pair sets the limits, unless the tails are heavy
MAX_TAIL_EXTENSION = 0.25  # beyond the inner pair, as a fraction of its range
MARGIN_FRACTION = 0.06  # of the range
INTEGER_MARGIN = 1.5  # shows one empty unit cell
CONSTANT_MARGIN_FRACTION = 0.1  # of the value, if the range is zero
FULL_PERIOD_THRESHOLD = 0.8  # limits that span a larger fraction of the period become the declared bounds
MIN_POSITIVE_VALUE = 1e-300  # replaces values that a logarithmic axis cannot show


@dataclass(frozen=True)
class CornerAxis:
    """An axis from `low` to `high`. For a periodic quantity these limits may extend across a declared bound."""

    variable: Variable
    low: float
    high: float
    log: bool = False

    @classmethod
    def from_samples(cls, variable: Variable, samples: Sequence[Array], truth: float | None, log: bool) -> Self:
        """Return the axis that shows `truth` and each set of draws in `samples`, except for their far tails."""
        samples = [*samples, *([] if truth is None else [np.array([truth])])] or [np.ones(1)]
        if variable.periodic:
            return cls._from_periodic_samples(variable, samples)
        [bounds] = dequantize_bounds(np.array([variable.bounds]), np.array([variable.integer]))
        if log:
            samples = [np.log10(values) for values in samples]
            bounds = np.array([math.log10(bound) if bound > 0 else -math.inf for bound in bounds])
        limits = []
        for values in samples:
            outer_low, inner_low, inner_high, outer_high = np.quantile(values, LIMIT_QUANTILES, method="nearest")
            extension = MAX_TAIL_EXTENSION * (inner_high - inner_low)
            limits += [max(outer_low, inner_low - extension), min(outer_high, inner_high + extension)]
        low, high = min(limits), max(limits)
        min_margin = INTEGER_MARGIN if variable.integer and not log else 0
        margin = max(MARGIN_FRACTION * (high - low), min_margin) or CONSTANT_MARGIN_FRACTION * abs(low) or 1.0
        if high > low or variable.integer:
            low, high = max(low - margin, min(bounds[0], low)), min(high + margin, max(bounds[1], high))
        else:
            low, high = low - margin, high + margin
        return cls(variable, 10**low, 10**high, log=True) if log else cls(variable, low, high)

    @classmethod
    def _from_periodic_samples(cls, variable: Variable, samples: Sequence[Array]) -> Self:
        lower_bound, upper_bound = variable.bounds
        period = upper_bound - lower_bound
        cut = find_branch_cut(np.concatenate(samples), lower_bound, period)
        unwrapped = [wrap_periodic(values, cut, cut + period) for values in samples]
        unbounded = replace(variable, periodic=False, bounds=(-math.inf, math.inf))
        axis = cls.from_samples(unbounded, unwrapped, None, log=False)
        if axis.high - axis.low > FULL_PERIOD_THRESHOLD * period:
            return cls(variable, lower_bound, upper_bound)
        shift = period if (axis.low + axis.high) / 2 > upper_bound else 0
        return cls(variable, axis.low - shift, axis.high - shift)

    def to_positions(self, values: ArrayLike) -> Array:
        """Return the data coordinates at which `values` are drawn. Periodic values move by whole periods."""
        values = np.asarray(values, dtype=float)
        if not self.variable.periodic:
            return values
        period = self.variable.bounds[1] - self.variable.bounds[0]
        start = (self.low + self.high - period) / 2
        return wrap_periodic(values, start, start + period)

    def to_fractions(self, positions: ArrayLike) -> Array:
        """Convert data coordinates to fractions of the axis length."""
        if self.log:
            return np.log(np.maximum(positions, MIN_POSITIVE_VALUE) / self.low) / math.log(self.high / self.low)
        return (np.asarray(positions) - self.low) / (self.high - self.low)

    def from_fractions(self, fractions: Array) -> Array:
        """Convert fractions of the axis length to data coordinates."""
        if self.log:
            return self.low * (self.high / self.low) ** fractions
        return self.low + fractions * (self.high - self.low)
