"""A density fitted to a sampled posterior, as the prior of a later fit, and the checks of that later fit."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from mcbayes.model.model import Model
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import quantize_points, wrap_periodic_columns
from mcbayes.results.prior_components import PriorComponent, is_within_box

# The tuning values are heuristic.
MAX_PROPOSAL_COUNT = 2**16  # per batch of rejection sampling
OVERSAMPLING_FACTOR = 1.2
EXTRA_PROPOSAL_COUNT = 16
MAX_CHECKED_DRAWS = 2000  # of the later posterior
MAX_EXTRAPOLATED_FRACTION = 0.01
JOINT_FIT_REMEDY = "Fit both data sets at once, with the sum of their likelihoods."


@dataclass(frozen=True, eq=False)
class PriorValidation:
    """Where a fitted prior is supported by draws, and how accurate it is there.

    Attributes:
        extent: The range of the draws, shape (2, k).
        min_log_density: The log-density below which there were only a few draws.
        points: Held-out draws, shape (n, k).
        log_ratios: The log of the fitted over the true density at `points`, shape (n,).
        offset_error: The standard error of a constant in `log_ratios`, which the held-out draws cannot determine.
    """

    extent: Array
    min_log_density: float
    points: Array
    log_ratios: Array
    offset_error: float


@dataclass(frozen=True, eq=False, repr=False)
class FittedPrior:
    """A normalized joint prior over `names`, which `Model` takes under that tuple. Made by `Posterior.as_prior`."""

    names: tuple[str, ...]
    bounds: Array
    periodic: Array
    integer: Array
    evaluate_earlier_prior: Callable[[Array], Array] | None  # its constraints still apply
    source_variables: tuple[Variable, ...] = ()  # their labels and units are the defaults in the later model
    components: tuple[PriorComponent, ...] = ()
    log_normalizer: float = 0.0
    max_log_ratio: float = 0.0  # of this density to the proposal, for rejection sampling
    validation: PriorValidation | None = None
    divergence: float = np.inf
    """The Kullback-Leibler divergence of the posterior from this density on held-out draws, in nats, plus any mass
    that this density was found to put where the posterior has none."""

    def logpdf(self, points: Any) -> Array:
        """Return the log-density, shape (n,), at points of shape (n, k) in the order of `names`.

        Raises:
            ValueError: If `points` has the wrong number of columns.
        """
        points = np.asarray(points, float)
        if len(self.names) > 1 and points.shape[-1:] != (len(self.names),):
            raise ValueError(f"points must have a column for each of {self.names}, not shape {points.shape}.")
        points = points.reshape(-1, len(self.names))
        is_supported = is_within_box(self.bounds, points) & np.isfinite(points).all(axis=1)
        is_supported[is_supported] = ~np.any(points[is_supported][:, self.integer] % 1, axis=1)
        if self.evaluate_earlier_prior is not None and is_supported.any():
            is_supported[is_supported] = self.evaluate_earlier_prior(points[is_supported]) > -np.inf
        log_densities = np.full(len(points), -np.inf)
        for component in self.components:
            if (is_inside := is_supported & is_within_box(component.box, points)).any():
                log_densities[is_inside] = component.compute_log_density(points[is_inside]) - self.log_normalizer
        return log_densities

    def rvs(self, size: int = 1, random_state: Any = None) -> Array:
        """Return independent draws, shape (size, k). `random_state` is a seed or a generator."""
        rng = np.random.default_rng(random_state)
        accepted = np.empty((0, len(self.names)))
        while len(accepted) < size:
            count = int(OVERSAMPLING_FACTOR * (size - len(accepted)) * np.exp(self.max_log_ratio))
            points, log_ratios = self.draw_proposals(rng, min(count + EXTRA_PROPOSAL_COUNT, MAX_PROPOSAL_COUNT))
            is_accepted = log_ratios + rng.exponential(size=len(points)) > self.max_log_ratio
            accepted = np.vstack([accepted, points[is_accepted]])
        return accepted[:size]

    def draw_proposals(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draw `count` points from the uncorrected components.

        Returns:
            Those within bounds, shape (n, k), and the log-ratio of this density to the proposal, shape (n,).
        """
        points, log_proposal = np.empty((count, len(self.names))), np.empty(count)
        indices = rng.choice(len(self.components), count, p=[component.weight for component in self.components])
        for index in np.unique(indices):
            component, rows = self.components[index], indices == index
            points[rows] = component.density.draw_points(rng, int(rows.sum()))
            log_proposal[rows] = np.log(component.weight) + component.density.compute_log_density(points[rows])
        is_valid = np.isfinite(log_proposal)
        points = quantize_points(points[is_valid], self.integer) + 0.0  # the sum turns -0.0 into 0.0
        points = wrap_periodic_columns(points, self.bounds, self.periodic)
        return points, self.logpdf(points) - log_proposal[is_valid]

    def __repr__(self) -> str:
        return f"fitted to an earlier posterior of {', '.join(self.names)}"


def generate_extrapolation_problems(model: Model, columns: Mapping[str, Array]) -> Iterator[str]:
    """Yield a problem for each fitted prior of `model` whose later posterior, `columns`, lies beyond its draws."""
    for prior, validation, points in _find_fitted_priors(model, columns):
        low, high = validation.extent
        is_beyond = np.column_stack([points < low, points > high, prior.logpdf(points) < validation.min_log_density])
        if (fraction := is_beyond.mean(axis=0).max()) > MAX_EXTRAPOLATED_FRACTION:
            yield (
                f"{fraction:.0%} of this posterior lies beyond the earlier draws to which its prior was fitted, where "
                f"that prior is extrapolated. {JOINT_FIT_REMEDY}"
            )


def estimate_prior_misfit(model: Model, columns: Mapping[str, Array]) -> float:
    """Return the error that the fitted priors of `model` add to its log evidence; 0 if it has none.

    To first order, that error is the posterior mean of the log-ratio of the fitted to the true prior. Each posterior
    draw takes that log-ratio from its nearest held-out draw.

    Args:
        model: The model of the later fit.
        columns: Its posterior draws by name.
    """
    errors = []
    for _, validation, points in _find_fitted_priors(model, columns):
        center, ranges = validation.extent.mean(axis=0), np.ptp(validation.extent, axis=0)
        scales = np.where(ranges > 0, ranges, 1)
        _, nearest = KDTree((validation.points - center) / scales).query((points - center) / scales)
        errors += [validation.log_ratios[nearest].mean(), validation.offset_error]
    return math.hypot(*errors)


def _find_fitted_priors(
    model: Model, columns: Mapping[str, Array]
) -> Iterator[tuple[FittedPrior, PriorValidation, Array]]:
    """Yield each fitted prior with its validation and a subsample of its parameters' draws, shape (n, k)."""
    for key, prior in model.priors.items():
        if isinstance(prior, FittedPrior) and prior.validation is not None:
            slots = [model.declared.layout.slots[name] for name in (key if isinstance(key, tuple) else [key])]
            points = np.column_stack([np.ravel(columns[name]) for slot in slots for name in slot.column_names])
            yield prior, prior.validation, points[:: 1 + len(points) // MAX_CHECKED_DRAWS]
