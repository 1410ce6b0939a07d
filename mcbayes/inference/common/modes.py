"""The posterior mass of each mode."""

from collections.abc import Sequence

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.stats.diagnostics import Mode


def build_modes(names: Sequence[str], draw_labels: Array, locations: Array, hit_counts: Array) -> tuple[Mode, ...]:
    """Weight each mode by its fraction of the draws.

    Args:
        names: The d parameter names.
        draw_labels: The mode index of each posterior draw, shape (n,).
        locations: The parameter values of each mode, shape (mode_count, d).
        hit_counts: The number of searches that reached each mode, shape (mode_count,).

    Returns:
        The modes that have at least one draw, in decreasing order of weight.
    """
    weights = np.bincount(draw_labels) / len(draw_labels)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return tuple(
        Mode(dict(zip(names, locations[index].tolist(), strict=True)), float(weights[index]), int(hit_counts[index]))
        for index in order
    )
