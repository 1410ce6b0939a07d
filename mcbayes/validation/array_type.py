"""The array type of all annotations. Layers above `validation` import it from `numerics.arrays`."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
