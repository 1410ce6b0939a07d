"""Detection of an undersampled oscillation, and the coordinate in which its peaks are evenly spaced."""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox

from mcbayes.numerics.arrays import Array

TURN_WINDOW, MIN_TURN_COUNT = 8, 5  # independent values turn at 2/3 of the points, a resolved curve at few
MIN_POINT_COUNT = 10
MIN_RELATIVE_CHANGE = 1e-5  # of the typical magnitude; smaller changes may be rounding error
EXPONENTS = (1.0, -1.0, 0.0, 0.5, -0.5, 2.0, -2.0)  # frequency and period first
EXPONENT_PENALTIES = (0.0, 0.0, 0.1, 0.15, 0.15, 0.15, 0.15)  # heuristic, in mean absolute log slope
FREQUENCY_EXPONENT = 1.0


@dataclass(frozen=True)
class Oscillation:
    """Peaks that are evenly spaced in `x ** exponent` (in `log(x)` for 0) between `low` and `high`."""

    low: float
    high: float
    exponent: float
    cycle_count: float

    def compute_values(self, fractions: Array) -> Array:
        """Map fractions of the evenly spaced coordinate, in [0, 1], to values of x."""
        if self.exponent == FREQUENCY_EXPONENT:
            return self.low + fractions * (self.high - self.low)
        return self.low * inv_boxcox(fractions * boxcox(self.high / self.low, self.exponent), self.exponent)

    def compute_slopes(self, values: Array) -> Array:
        """Return the derivative of the fraction with respect to x at `values`."""
        if self.exponent == FREQUENCY_EXPONENT:
            return np.full(np.shape(values), 1 / (self.high - self.low))
        return (values / self.low) ** (self.exponent - 1) / self.low / boxcox(self.high / self.low, self.exponent)


def find_undersampled_changes(signal: Array, min_change: float) -> Array:
    """Find the stretches in which a signal changes direction about as often as noise does.

    Args:
        signal: Values in the order of their abscissas, shape (n,).
        min_change: Smaller changes between neighbors are ignored.

    Returns:
        The absolute changes between neighbors within those stretches; empty if the signal is resolved everywhere.
    """
    signal = signal[np.isfinite(signal)]
    if len(signal) < MIN_POINT_COUNT:
        return np.empty(0)
    changes = np.diff(signal)
    changes = changes[np.abs(changes) > min_change + MIN_RELATIVE_CHANGE * np.median(np.abs(signal))]
    if len(changes) <= TURN_WINDOW:
        return np.empty(0)
    is_turn = np.diff(np.sign(changes)) != 0
    is_undersampled_window = np.convolve(is_turn, np.ones(TURN_WINDOW), "valid") >= MIN_TURN_COUNT
    return np.abs(changes[np.convolve(is_undersampled_window, np.ones(TURN_WINDOW + 1)) > 0])


def fit_oscillation(values: Array, slopes: Array, changes: Array, low: float, high: float) -> Oscillation | None:
    """Count cycles from the ratio of a signal's slope to its spread (Rice 1944).

    Args:
        values: Increasing abscissas, shape (n,).
        slopes: The signal's derivatives there, shape (n,).
        changes: See `find_undersampled_changes`; not empty.
        low: Lower end of the range. Only a positive range can have an exponent other than 1.
        high: Upper end of the range.

    Returns:
        The oscillation, or None if too few slopes are finite and nonzero.
    """
    is_usable = np.isfinite(slopes) & (slopes != 0)
    if is_usable.sum() < MIN_POINT_COUNT:
        return None
    values, slopes = values[is_usable], np.abs(slopes[is_usable])
    spread = np.median(changes) / np.sqrt(2)
    fits = []
    for exponent, penalty in zip(EXPONENTS if low > 0 else EXPONENTS[:1], EXPONENT_PENALTIES, strict=False):
        log_slopes = np.log(slopes / Oscillation(low, high, exponent, 0).compute_slopes(values))
        center = np.median(log_slopes)
        fits.append((np.mean(np.abs(log_slopes - center)) + penalty, exponent, np.exp(center)))
    _, exponent, typical_slope = min(fits)
    return Oscillation(low, high, exponent, float(typical_slope / spread / (2 * np.pi)))
