"""The default alternative priors of a sensitivity analysis."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcbayes.analysis.revised_model import ModelRevision
from mcbayes.analysis.reweighting_coverage import CoverageCheck
from mcbayes.exceptions import UnreliableReweightingError
from mcbayes.inference.blocked.applicability import MAX_SEARCHED_DIMENSION
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.model.conditional import Conditional
from mcbayes.model.declared_prior import DeclaredPrior
from mcbayes.model.model import Model
from mcbayes.model.term import Term
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.posterior import Posterior

FLAT_PRIOR_TOLERANCE = 1e-9  # a log-prior whose range over the draws is smaller is constant up to rounding
TILT_LOG_RATIO = 2  # heuristic: a tilted prior falls by a factor of e^2 between its bounds
INTEGER_OFFSET = 0.25  # (k + 1/4)^(-1/2) equals the mean of x^(-1/2) over [k, k + 1] at k = 0

type PointFunction = Callable[[Array], Array]  # from shape (n, d) to (n,)


@dataclass(frozen=True)
class PriorVariation:
    """An alternative prior.

    Attributes:
        label: Its name in the table.
        compute_log_weights: The log of its density over the declared prior's, up to a constant.
        is_weaker: Whether it can strongly favor a region that has no draws.
    """

    label: str
    compute_log_weights: PointFunction
    is_weaker: bool


def generate_variations(posterior: Posterior, model: Model) -> Iterator[PriorVariation]:
    """Yield the alternatives to each prior of `model` in turn."""
    column_indices = {variable.name: index for index, variable in enumerate(posterior.free)}
    for key, declaration in model.parameters.items():
        names = key if isinstance(key, tuple) else (key,)
        sampled = [variable for variable in posterior.select(names) if variable.role == "sampled"]
        if not sampled or isinstance(model.priors[key], Conditional):  # a hierarchy is part of the model
            continue
        columns = [column_indices[variable.name] for variable in sampled]
        compute_log_prior = partial(_evaluate_columns, DeclaredPrior({key: declaration}), columns)
        if np.ptp(compute_log_prior(posterior.points)) > FLAT_PRIOR_TOLERANCE:
            yield from _power_scale_prior(", ".join(names), compute_log_prior)
        else:
            for variable, column in zip(sampled, columns, strict=True):
                yield from _perturb_flat_prior(variable, column)
    if model.prior_term is not None:
        compute_log_prior = partial(_evaluate_prior_term, model)
        if np.ptp(compute_log_prior(posterior.points)) > FLAT_PRIOR_TOLERANCE:
            yield from _power_scale_prior("log_prior", compute_log_prior)


def find_suppressed_mass(posterior: Posterior, model: Model, variations: Sequence[PriorVariation]) -> str | None:
    """Search under all the weaker variations together, and describe any mass that lies where there are no draws.

    There is no search for a conjugate likelihood, which has one mode, or for a slow or large model.
    """
    weaker = [variation.compute_log_weights for variation in variations if variation.is_weaker]
    if not weaker or posterior.method in ("exact", "surrogate") or len(model.free) > MAX_SEARCHED_DIMENSION:
        return None
    revision = ModelRevision(model, model.replace(log_prior=_WeakenedPrior(model, weaker)), None)
    log_weights = revision.compute_log_weights(posterior.points)
    draws = DensityPoints(posterior.points, posterior.log_prior + posterior.log_likelihood + log_weights)
    coverage = CoverageCheck(posterior, revision, np.random.default_rng(posterior.seed or 0))
    try:
        coverage.find_map_point(draws, log_weights.max())
    except UnreliableReweightingError as error:
        return error.reason
    return None


@dataclass(frozen=True)
class _WeakenedPrior(Term):
    """The `log_prior` of `model`, plus the values of `log_weight_functions`."""

    model: Model
    log_weight_functions: Sequence[PointFunction]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.model.declared.layout.slots)

    def evaluate(self, values: Mapping[str, Array]) -> Array:
        declared = self.model.declared
        points = declared.layout.build_table(values)[:, declared.free_columns]
        log_prior = _evaluate_prior_term(self.model, points)
        total = log_prior + sum(function(points) for function in self.log_weight_functions)
        return np.where(np.isfinite(total), total, -np.inf)


def _evaluate_columns(prior: DeclaredPrior, columns: list[int], points: Array) -> Array:
    return prior.compute_log_density(points[:, columns])


def _evaluate_prior_term(model: Model, points: Array) -> Array:
    return model.evaluate_prior(points) - model.declared.compute_log_density(points)


def _power_scale_prior(name: str, compute_log_prior: PointFunction) -> Iterator[PriorVariation]:
    """Raise a prior to the powers 1/2 and 2 (Kallioinen et al. 2024)."""
    yield PriorVariation(f"{name}: weaker (square root)", lambda points: -0.5 * compute_log_prior(points), True)
    yield PriorVariation(f"{name}: stronger (squared)", compute_log_prior, False)


def _perturb_flat_prior(variable: Variable, column: int) -> Iterator[PriorVariation]:
    """Yield alternatives to a flat prior, which power-scaling leaves unchanged."""
    if variable.periodic:
        return
    name, (low, high) = variable.name, variable.bounds
    if math.isfinite(high - low):
        slope = -TILT_LOG_RATIO / (high - low)
        yield PriorVariation(f"{name}: tilted", lambda points: slope * (points[:, column] - low), False)
    if low > 0:
        yield PriorVariation(f"{name}: flat in its log", lambda points: -np.log(points[:, column]), True)
    elif low == 0:  # a prior flat in the log would be improper
        offset = INTEGER_OFFSET * variable.integer
        label = f"{name}: flat in its square root"
        yield PriorVariation(label, lambda points: -0.5 * np.log(points[:, column] + offset), False)
