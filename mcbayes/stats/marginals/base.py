"""The interface that a `Marginal` requires of a univariate distribution."""

from typing import NamedTuple, Protocol

from numpy.typing import ArrayLike

from mcbayes.numerics.arrays import Array


class HpdInterval(NamedTuple):
    """One closed interval of a highest posterior density (HPD) region, and its probability."""

    low: float
    high: float
    mass: float


class MarginalDistribution(Protocol):
    """A distribution on the real line. `pdf`, `cdf` and `ppf` follow scipy."""

    def pdf(self, x: ArrayLike) -> Array: ...

    def cdf(self, x: ArrayLike) -> Array: ...

    def ppf(self, q: ArrayLike) -> Array: ...

    def compute_moments(self) -> tuple[float, float]:
        """Return the mean and standard deviation."""

    def compute_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        """Return the probability of each closed interval from `low` to `high`."""

    def is_unimodal(self) -> bool:
        """Return True only if every HPD region is one interval. It costs far less than computing one."""

    def compute_hpd_intervals(self, prob: float) -> list[HpdInterval]:
        """Return the HPD region that holds `prob`, in ascending order."""

    def get_quadrature_nodes(self) -> tuple[Array, Array]:
        """Return ascending values and their weights, each of shape (n,), for computing expectations."""

    def find_mode(self, low: float, high: float) -> float:
        """Return the point of highest density from `low` to `high`."""

    def find_modal_interval(self, half_width: float) -> float:
        """Return the center of the most probable interval of `half_width`; the mode if that is 0."""
