"""Tail behavior of a distribution, measured from its quantile function and therefore independent of its unit."""

import math
from collections.abc import Callable

import numpy as np

from mcbayes.numerics.arrays import Array

type QuantileFunction = Callable[[Array], Array]

TAIL_LEVELS = np.array([0.005, 0.25, 0.5, 0.975])
# Both ratios refer to these quantiles of the distance from the bound.
MIN_HEAVY_TAIL_RATIO = 6.0  # 97.5% quantile over the median: 5.3 for an exponential, 7.1 for a lognormal with s=1
# log(median / 0.5% quantile) over log(median / 25% quantile): 3.8 for every lognormal, 5.5 for a half-Cauchy
# distribution, 5.6 for an exponential and 6.6 for a power law.
MAX_VANISHING_TAIL_RATIO = 4.6


def vanishes_before_bound(ppf: QuantileFunction, bound: float, *, upper: bool = False) -> bool:
    """Return whether a heavy-tailed density decays towards `bound` faster than any power of the distance from it.

    Such a distribution spans decades, so on a linear scale its peak seems to lie on the bound.

    Args:
        ppf: The quantile function.
        bound: One end of the support.
        upper: Whether `bound` is the upper end.
    """
    if not math.isfinite(bound):
        return False
    distances = np.abs(ppf(1 - TAIL_LEVELS if upper else TAIL_LEVELS) - bound)
    if not distances.all():
        return False
    near_tail, quartile, median, far_tail = np.log(distances)
    heavy_tailed = far_tail - median > math.log(MIN_HEAVY_TAIL_RATIO)
    return bool(heavy_tailed and median - near_tail < MAX_VANISHING_TAIL_RATIO * (median - quartile))
