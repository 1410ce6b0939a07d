"""Range of scales in which closed-form updates are accurate."""

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.exceptions import NotConjugateError

MAX_SQUARED_SCALE = 1e140  # its square, summed over any number of data, is still a float


def require_representable(description: str, scales: ArrayLike, limit: float = MAX_SQUARED_SCALE) -> None:
    """Raise NotConjugateError, which selects another method, if a nonzero scale is outside [1 / limit, limit]."""
    magnitudes = np.abs(np.ravel(scales))
    extreme = magnitudes[(magnitudes > limit) | ((magnitudes > 0) & (magnitudes < 1 / limit))]
    if extreme.size:
        raise NotConjugateError(
            f"{description} is {extreme[0]:.3g}, a scale at which the closed form would underflow or overflow. "
            f"Units that put it between {1 / limit:g} and {limit:g} avoid that"
        )
