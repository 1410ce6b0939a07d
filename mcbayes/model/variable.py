"""The metadata of one column of a result."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Variable:
    """One scalar quantity. It holds no code, so it can be stored with a result.

    Attributes:
        name: A declared name, or `name[index]` for an element of a vector.
        role: How its values arise. The last element of a Dirichlet prior is "derived".
        bounds: The limits of its support, which may be infinite.
        periodic: Whether the two bounds are the same point.
        integer: Whether its values are integers.
        label: The name in plots and LaTeX.
        unit: The declared unit.
        prior: A description of its prior that is the same in every process. Resuming a checkpoint compares it.
        value: The value of a fixed parameter.
    """

    name: str
    role: Literal["sampled", "fixed", "blob", "derived"] = "sampled"
    bounds: tuple[float, float] = (-math.inf, math.inf)
    periodic: bool = False
    integer: bool = False
    label: str | None = None
    unit: str | None = None
    prior: str | None = None
    value: float | None = None
