"""An earlier fit, in the coordinates of a new model."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.stats.search_record import SearchRecord

if TYPE_CHECKING:
    from mcbayes.inference.common.mode_search.optimization.problem import SearchEvaluator
    from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState


@dataclass(frozen=True)
class WarmStart:
    """Points that may be outside the new model's bounds. It is also an `Initializer`.

    Attributes:
        draws: From the earlier posterior, shape (n, d). A new parameter's column is NaN.
        log_density: Their earlier log-posterior, shape (n,); None if it is unknown or has further parameters.
        modes: The earlier modes if there are several, shape (k, d), with the same NaN columns.
        record: Of the earlier search, with the same NaN columns; None if there is none or it has further parameters.
    """

    draws: Array
    log_density: Array | None
    modes: Array
    record: SearchRecord | None

    def propose_points(self, state: GlobalSearchState, evaluator: SearchEvaluator, rng: np.random.Generator) -> Array:
        """Return the modes before the first round, with any new parameters from the best point so far."""
        if state.round_count:
            return self.modes[:0]
        return state.box.clip_points(np.where(np.isnan(self.modes), state.base_points[0], self.modes))

    def compute_digest(self) -> str:
        """Return text that identifies the points, for a checkpoint."""
        return hashlib.sha256(np.vstack([self.draws, self.modes]).astype("<f8").tobytes()).hexdigest()[:16]
