"""Declarations of a parameter and of a derived quantity, with their options."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Parameter:
    """A prior, with options for its parameter.

    Args:
        prior: Anything that `Model` accepts as a prior.
        label: The name in plots and LaTeX. A vector or a tuple of names may have a list, one for each value.
        unit: The unit of the prior and of the reported value. If the data of a built-in likelihood have units, the
            parameter is converted; otherwise it is only a label. It may be a list in the same way.
        periodic: Whether the two bounds are the same point, as for a phase.
        size: The length of a vector parameter, whose elements are named `z[0]`, `z[1]` and so on.
        ordered: Whether the elements of a vector increase. They are then sorted draws from `prior`, which must be one
            proper, continuous distribution or a finite range.
    """

    prior: Any
    _: KW_ONLY
    label: str | Sequence[str | None] | None = None
    unit: str | Sequence[str | None] | None = None
    periodic: bool = False
    size: int | None = None
    ordered: bool = False


@dataclass(frozen=True)
class Derived:
    """A function of the parameters, which is summarized and plotted like a parameter.

    Args:
        function: Takes one vector, or by name any parameters, blobs and earlier derived quantities. It returns
            a number, or a one-dimensional array, whose elements are named `curve[0]`, `curve[1]` and so on.
        bounds: The range of each value, which credible intervals and plots respect.
        periodic: Whether the two bounds are the same point. Values are wrapped into them.
        label: The name in plots and LaTeX.
        unit: Shown beside the label. An astropy quantity that the function returns is converted to it.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    bounds: tuple[float, float] = (-math.inf, math.inf)
    periodic: bool = False
    label: str | None = None
    unit: str | None = None
