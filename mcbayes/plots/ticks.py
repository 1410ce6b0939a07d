"""Tick positions and labels for the small panels of a corner plot."""

import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from matplotlib.ticker import MaxNLocator

from mcbayes.numerics.arrays import Array
from mcbayes.plots.axis import CornerAxis
from mcbayes.results.rounding import PLAIN, Precision, format_offset

# Typographic heuristics.
END_MARGIN = 0.09  # fraction of the axis without ticks at each end, which keeps labels clear of the next panel
MIN_RELATIVE_SPACING = 0.7  # between two ticks, relative to 1 / max_count of the axis
TICK_STEPS, FALLBACK_TICK_STEPS = (1, 2, 4, 5, 10), (1, 2, 5, 10)
FALLBACK_BIN_COUNT = 8
MIN_DECADE_TICK_RATIO = 100  # a logarithmic axis with a larger ratio of limits has ticks at powers of ten
MIN_HALF_DECADE_TICK_RATIO = 6  # and one with a larger ratio than this, at 1, 3, 10, 30, ...
HALF_DECADE_TICKS = (1, 3, 10, 30, 100, 300, 1000, 3000)
GUARD_DIGIT_COUNT = 2  # digits resolved below the scale of the axis, and kept in a label beside an offset
MAX_LABEL_DIGITS = 7  # with this many or more, an offset is subtracted
POSITIONAL_EXPONENT_BOUNDS = (-3, 4)  # outside them a power of ten is factored out


@dataclass(frozen=True)
class Ticks:
    """Tick positions in data coordinates, their labels, and the factor and offset to show in the axis label."""

    positions: list[float]
    labels: list[str]
    factor: str = ""


def choose_ticks(axis: CornerAxis, max_count: int) -> Ticks:
    """Return at most `max_count` ticks at round values, well separated from each other and from the axis ends."""
    limits = axis.from_fractions(np.array([END_MARGIN, 1 - END_MARGIN]))
    low, high = limits
    if axis.log and high / low > MIN_DECADE_TICK_RATIO:
        exponents = _find_round_values(np.log10(limits), max_count, integer=True)
        return Ticks((10.0**exponents).tolist(), [f"$10^{{{exponent:.0f}}}$" for exponent in exponents])
    if axis.variable.periodic:
        lower_bound, upper_bound = axis.variable.bounds
        shifts = np.array([-1, 0, 1]) * (upper_bound - lower_bound)
        values = np.concatenate([_find_round_values(limits + shift, max_count, integer=False) for shift in shifts])
        values = values[(values >= lower_bound) & (values < upper_bound)]
        values = values[np.argsort(values != lower_bound, kind="stable")]  # a tick at the bound has priority
    elif axis.log and high / low > MIN_HALF_DECADE_TICK_RATIO:
        values = _select_within(10.0 ** math.floor(math.log10(low)) * np.array(HALF_DECADE_TICKS), limits)
    else:
        values = _find_round_values(limits, max_count, integer=axis.variable.integer)

    positions = axis.to_positions(values)
    fractions = axis.to_fractions(positions)
    selected: list[int] = []
    for index, fraction in enumerate(fractions):
        if np.all(np.abs(fractions[selected] - fraction) > MIN_RELATIVE_SPACING / max_count):
            selected.append(index)
    selected.sort(key=lambda index: positions[index])
    scale = axis.low if axis.log else axis.high - axis.low
    return _label_ticks(values[selected].tolist(), positions[selected].tolist(), scale)


def _select_within(values: Array, limits: Array) -> Array:
    return values[(values >= limits[0]) & (values <= limits[1])]


def _find_round_values(limits: Array, max_count: int, integer: bool) -> Array:
    """Return the finest set of at most `max_count` round values between `limits`."""
    low, high = limits
    min_spacing = (high - low) / (1 - 2 * END_MARGIN) * MIN_RELATIVE_SPACING / max_count
    for bin_count in range(2 * max_count, 0, -1):
        locator = MaxNLocator(bin_count, steps=TICK_STEPS, integer=integer, min_n_ticks=1)
        candidates = np.asarray(locator.tick_values(low, high))
        values = _select_within(candidates, limits)
        if len(values) <= max_count and np.all(np.diff(candidates) > min_spacing):
            break
    if len(values) < 2 <= max_count:  # one tick shows no scale, so use the first and last of a finer set
        locator = MaxNLocator(FALLBACK_BIN_COUNT, steps=FALLBACK_TICK_STEPS, integer=integer)
        finer_values = _select_within(np.asarray(locator.tick_values(low, high)), limits)
        if len(finer_values) > 1:
            return finer_values[[0, -1]]
    return values


def _label_ticks(values: list[float], positions: list[float], scale: float) -> Ticks:
    """Format `values` with the fewest digits, after removing any common offset and power of ten."""
    if not values:
        return Ticks([], [])
    resolution = Precision(math.floor(math.log10(scale)) - GUARD_DIGIT_COUNT)
    decimals = [Decimal(resolution.format_digits(value, PLAIN)) for value in values]
    last_exponent = min((int(number.normalize().as_tuple().exponent) for number in decimals if number), default=0)
    offset = Decimal(0)
    if max(map(abs, decimals)).adjusted() - last_exponent >= MAX_LABEL_DIGITS:
        offset_exponent = last_exponent + GUARD_DIGIT_COUNT
        offset = decimals[0].scaleb(-offset_exponent).to_integral_value("ROUND_FLOOR").scaleb(offset_exponent)
    exponent = max(abs(number - offset) for number in decimals).adjusted() if any(decimals) else 0
    min_exponent, max_exponent = POSITIONAL_EXPONENT_BOUNDS
    needs_factor = exponent < min_exponent or (exponent > max_exponent and last_exponent > 1)
    precision = Precision(last_exponent, exponent if needs_factor else 0)
    factor = rf"\times 10^{{{exponent}}}" if needs_factor else ""
    if offset:
        factor += ("+" if offset > 0 else "") + format_offset(float(offset))
    labels = [precision.format_digits(float(number - offset), PLAIN).replace("-", "−") for number in decimals]
    return Ticks(positions, labels, f"$({factor})$" if factor else "")
