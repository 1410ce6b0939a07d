"""Records of a run's convergence diagnostics, modes and marginal likelihood (evidence)."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scipy.special import chdtrc

from mcbayes.stats.search_record import SearchRecord

POOR_FIT_PROBABILITY = 1e-6  # of a larger chi-squared; about 5 standard deviations


@dataclass(frozen=True)
class Mode:
    """A mode's location, its posterior probability, and the number of local optimizations that reached it."""

    location: Mapping[str, float]
    weight: float
    hits: int


@dataclass(frozen=True)
class SurrogateValidation:
    """The estimated errors from emulating the likelihood, measured on true calls that the emulator had not seen."""

    quantile_error: float
    """The largest error of a marginal cumulative probability p, divided by sqrt(p (1 - p))."""
    evidence_error: float
    """The error of the log evidence."""
    tolerance: float
    """1 / sqrt(ess), which is the Monte Carlo error on the scale of both errors."""
    point_count: int
    """The number of validation calls; 0, with NaN errors, if the run stopped before them."""
    true_evaluations: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    """A few points, each followed by its true log-likelihood and blobs. They identify the model of a saved result."""


@dataclass(frozen=True)
class Diagnostics:
    """The convergence diagnostics of a result."""

    ess: float
    """The minimum over the parameters of the bulk and tail effective sample size (ESS)."""
    rhat: float
    """The largest nested R-hat between independent ensembles."""
    calls: int
    """Points at which the likelihood was evaluated, warm-up included."""
    checked: bool = field(default=True, kw_only=True)
    """Whether convergence could be checked. It cannot for imported draws of unknown order."""
    problems: tuple[str, ...] = ()
    """The failed convergence checks, each with its remedy."""
    notes: tuple[str, ...] = ()
    """Observations that do not affect convergence."""
    modes: tuple[Mode, ...] = ()
    """The modes found, by descending weight."""
    starts: int = 0
    """The number of local optimizations in the mode search."""
    undefined: int = 0
    """Calls that returned NaN far from the posterior, and were rejected."""
    divergences: int = 0
    """Trajectories of the gradient kernel that diverged after warm-up."""
    surrogate: SurrogateValidation | None = None
    """None unless the draws, their log-likelihoods and their blobs come from an emulator."""
    basins: int = 0
    """The number of distinct log-densities at which the local optimizations ended."""
    unseen_share: float | None = None
    """The estimated probability that another local optimization would end in a new basin."""
    chi_squared: float | None = None
    """The sum of squared residuals at the MAP point, if the likelihood is declared with known errors."""
    degrees_of_freedom: int | None = None
    """The number of those residuals minus the number of free parameters."""
    _search_record: SearchRecord | None = field(default=None, repr=False, compare=False, kw_only=True)

    @property
    def converged(self) -> bool:
        """Whether convergence was checked, and every check passed."""
        return self.checked and not self.problems


@dataclass(frozen=True)
class Evidence:
    """The natural log of the marginal likelihood, and its standard error."""

    log: float
    error: float


def compute_fit_probability(chi_squared: float, degrees_of_freedom: int) -> float:
    """Return the probability of a larger chi-squared under the model; NaN without degrees of freedom."""
    return float(chdtrc(degrees_of_freedom, chi_squared)) if degrees_of_freedom > 0 else float("nan")
