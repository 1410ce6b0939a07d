"""Whether the order of an `ordered=True` vector cuts through the posterior, which a fitted proposal cannot follow."""

from collections.abc import Sequence

import numpy as np

from mcbayes.inference.common.mode_search.laplace import LaplaceMode
from mcbayes.model.model import Model

# Both heuristic.
DRAW_COUNT = 200
MAX_UNORDERED_FRACTION = 0.3


def list_ordered_slices(model: Model) -> tuple[slice, ...]:
    """Return the columns of each ordered vector in a point."""
    declared = model.declared
    firsts = [(declared.free_columns.index(slot.columns[0]), len(slot.columns)) for slot in declared.ordered_slots]
    return tuple(slice(first, first + size) for first, size in firsts)


def has_overlapping_elements(model: Model, modes: Sequence[LaplaceMode], rng: np.random.Generator) -> bool:
    """Return whether many draws from the Laplace approximation of the highest of `modes` are out of order."""
    if not (modes and model.declared.ordered_slots):
        return False
    draws = max(modes, key=lambda mode: mode.log_density).density.draw_points(rng, DRAW_COUNT)
    gaps = np.hstack([np.diff(draws[:, columns]) for columns in list_ordered_slices(model)])
    return bool((gaps < 0).any(axis=1).mean() > MAX_UNORDERED_FRACTION)
