"""Detection of a posterior that a bound of its prior truncates."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array, compute_sorted_quantiles
from mcbayes.results.draws import ELEMENT_NAME
from mcbayes.stats.marginals.tails import QuantileFunction, vanishes_before_bound

EDGE_MASS = 0.01  # heuristic: the mass on which the density at a bound is measured
# The density at a bound over that between the quartiles; 0.3 for a Gaussian truncated about 1.7 sd from its mode.
BOUNDARY_DENSITY_RATIO = 0.3
MIN_ORDINAL_RANGE = 4  # heuristic: an integer with a smaller range is categorical, and its bounds are intended
MIN_DRAW_COUNT = 200  # two draws in EDGE_MASS
MAX_NOTES_PER_VECTOR = 3
QUARTILES = (0.25, 0.75)
LIMIT_EDGE_MASS = 0.05  # more draws than EDGE_MASS, since the threshold for a limit is closer to 1
LIMIT_DENSITY_RATIO = 0.6  # heuristic: 1 for a plateau, less the Monte Carlo noise of LIMIT_EDGE_MASS of the draws
LOG_UNIFORM = re.compile(r"_?(loguniform|reciprocal)\(", re.IGNORECASE)  # scipy's names, as in Variable.prior


def generate_bound_notes(variables: Sequence[Variable], draws: Mapping[str, Array]) -> Iterator[str]:
    """Yield a note for each sampled parameter with a high density at a bound. `draws` holds arrays by name.

    Many elements of one vector share a note.
    """
    notes = defaultdict(list)
    for variable in variables:
        if note := _describe_reached_bounds(variable, draws[variable.name]):
            match = ELEMENT_NAME.fullmatch(variable.name)
            notes[match[1] if match else variable.name].append(note)
    for name, vector_notes in notes.items():
        if len(vector_notes) > MAX_NOTES_PER_VECTOR:
            yield f"{vector_notes[0]} {len(vector_notes) - 1:,} other elements of {name} also reach a bound."
        else:
            yield from vector_notes


def _describe_reached_bounds(variable: Variable, values: Array) -> str | None:
    low, high = variable.bounds
    is_categorical = variable.integer and high - low < MIN_ORDINAL_RANGE
    is_bounded = (math.isfinite(low) or math.isfinite(high)) and not variable.periodic
    if variable.role != "sampled" or is_categorical or not is_bounded or values.size < MIN_DRAW_COUNT:
        return None
    ppf = partial(compute_sorted_quantiles, np.sort(values, axis=None))
    if variable.integer:
        lower, upper = ppf(np.array(QUARTILES))
        min_frequency = BOUNDARY_DENSITY_RATIO / (2 * (upper - lower + 1))
        at_low, at_high = np.mean(values == low) > min_frequency, np.mean(values == high) > min_frequency
    else:
        at_low, at_high = find_reached_bounds(ppf, variable)
    if at_low and at_high:
        return f"{variable.name} reaches both of its bounds, {low:z.10g} and {high:z.10g}, so the prior limits it."
    if not (at_low or at_high):
        return None
    side, bound = ("lower", low) if at_low else ("upper", high)
    return f"{variable.name} reaches its {side} bound, {bound:z.10g}; widen the prior unless that bound is physical."


def uses_log_scale(ppf: QuantileFunction, variable: Variable) -> bool:
    """Return whether distances from the bounds are measured in the logarithm of a positive quantity.

    They are under a log-uniform prior, and for a posterior that spans decades without a linear edge at its lower bound.
    """
    low = variable.bounds[0]
    if variable.periodic or not low > 0:
        return False
    return bool(LOG_UNIFORM.match(variable.prior or "")) or vanishes_before_bound(ppf, low)


def find_reached_bounds(ppf: QuantileFunction, variable: Variable) -> tuple[bool, bool]:
    """Return whether the density at the lower and at the upper bound is significant, by BOUNDARY_DENSITY_RATIO."""
    low, high = variable.bounds
    points = np.array([low, *ppf(np.array([EDGE_MASS, *QUARTILES, 1 - EDGE_MASS])), high])
    log_scale = uses_log_scale(ppf, variable)
    lower_gap, _, interquartile_range, _, upper_gap = np.diff(np.log(points) if log_scale else points)
    max_gap = 2 * interquartile_range * EDGE_MASS / BOUNDARY_DENSITY_RATIO
    at_low = lower_gap <= max_gap and (log_scale or not vanishes_before_bound(ppf, low))
    at_high = upper_gap <= max_gap and (log_scale or not vanishes_before_bound(ppf, high, upper=True))
    return bool(at_low), bool(at_high)


def find_log_scale_limit(ppf: QuantileFunction, variable: Variable, prob: float) -> Literal["upper", "lower"] | None:
    """Return the side on which the data limit a quantity whose density per decade stays high up to the other bound.

    Returns:
        None if the quantity does not use a log scale, or if it reaches neither bound or both.
    """
    if not uses_log_scale(ppf, variable):
        return None
    at_low, at_high = find_reached_bounds(ppf, variable)
    if at_low == at_high:
        return None

    def compute_density(start: float, stop: float) -> float:
        """Return the mean density in the logarithm between two probabilities, counted from the reached bound."""
        levels = np.array([start, stop])
        ends = ppf(levels if at_low else 1 - levels)
        first = ends[0] if start else variable.bounds[at_high]
        width = abs(math.log(ends[1] / first))
        return (stop - start) / width if width else math.inf

    half_window = min(prob, 1 - prob) / 2
    reference = min(compute_density(prob - half_window, prob + half_window), compute_density(*QUARTILES))
    if compute_density(0, LIMIT_EDGE_MASS) < LIMIT_DENSITY_RATIO * reference:
        return None
    return "upper" if at_low else "lower"
