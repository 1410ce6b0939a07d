"""The result of the conjugate update of one independent group of parameters."""

from collections.abc import Callable
from dataclasses import dataclass

from mcbayes.distributions.closed_form import ParameterBlock
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class ConjugateUpdate:
    """The posterior of a group of k parameters.

    Attributes:
        posterior: The closed-form distribution.
        log_likelihood: Maps points, shape (n, k), to the log-likelihood up to a constant, by sufficient statistics.
        center: A point with a finite posterior density that is not negligible, shape (k,).
        mode: The maximum a posteriori (MAP) point, shape (k,).
    """

    posterior: ParameterBlock
    log_likelihood: Callable[[Array], Array]
    center: Array
    mode: Array
