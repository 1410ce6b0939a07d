"""Fisher information and the Jeffreys prior."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcbayes.exceptions import SingularInformationError
from mcbayes.likelihoods.arguments import (
    LinearMean,
    ParameterValues,
    count_parameter_sets,
    iterate_chunks,
    select_parameter_sets,
)
from mcbayes.likelihoods.base import Likelihood, PowerLaw, build_single_set
from mcbayes.likelihoods.derivatives import Direction
from mcbayes.model.term import DeclaredUnits, Term
from mcbayes.numerics.arrays import Array

MIN_SINGULAR_VALUE_RATIO = 1e-8  # smallest to largest; the accuracy of the numerical derivatives
MIN_EXACT_SINGULAR_VALUE_RATIO = 1e-14  # the equivalent for exact derivatives
MIN_SINGULAR_POINT_COUNT = 32  # heuristic: singular points, with no regular one, before the model is rejected
MAX_DEGENERATE_POINT_COUNT = 3000  # heuristic: the same for points where a parameter has no effect
TRIAL_VALUE_RANGE = (0.1, 0.9)  # valid as a probability, a scale or a rate
TRIAL_EXPONENT_RANGE = (-15, 15)  # heuristic: decades of the second set of trial values


def fisher_information(likelihood: Likelihood, at: Mapping[str, Any]) -> Array:
    """Return the expected Fisher information of all the data at one point.

    Args:
        likelihood: A likelihood from `mb.likelihoods`, or a sum of them.
        at: The value of each of its parameters.

    Returns:
        A square matrix with one row per scalar parameter or vector element, in the order of `at`.

    Raises:
        TypeError: If `likelihood` is not built in, or a parameter is missing from `at`.
        ValueError: If `at` names an unused parameter, or the information is not finite there.
    """
    if not isinstance(at, Mapping):
        raise TypeError(f"at must map each parameter's name to its value, got {at!r}.")
    _require_dependence(likelihood, "at", tuple(at))
    values = build_single_set(likelihood, at)
    root = _compute_root(likelihood, values, tuple(at))[0]
    if not np.isfinite(root).all():
        raise ValueError(f"The information is not finite at {dict(at)}. Choose a point inside the parameters' range.")
    return root.T @ root


def jeffreys(likelihood: Likelihood, over: str | Sequence[str] | None = None) -> Jeffreys:
    """Build the Jeffreys prior, the square root of the determinant of the Fisher information.

    Args:
        likelihood: A likelihood from `mb.likelihoods`, or a sum of them.
        over: The parameters in the determinant. By default, all those of `likelihood` that are not fixed.

    Returns:
        An unnormalized `log_prior` for a `Model`. Declare its parameters with uniform priors, which bound it.

    Raises:
        TypeError: If `likelihood` is not built in.
        ValueError: If `over` names an unused parameter, or the information is singular.
    """
    return Jeffreys(likelihood, (over,) if isinstance(over, str) else None if over is None else tuple(over))


class Jeffreys(Term):
    """The unnormalized log-prior log √det I(θ). Calling it with keyword parameters returns one value.

    Attributes:
        likelihood: The likelihood that defines the Fisher information I.
        over: The parameters in the determinant.
    """

    def __init__(self, likelihood: Likelihood, over: tuple[str, ...] | None) -> None:
        _require_dependence(likelihood, "over", over or ())
        self.likelihood, self._requested_names = likelihood, over
        self.over = likelihood.names if over is None else over
        self._fixed: frozenset[str] = frozenset()
        self._has_regular_point, self._point_count = False, 0
        if not self.over or len(set(self.over)) < len(self.over):
            raise ValueError(f"over must name each of its parameters once, and at least one, got {self.over}.")
        self._check_trial_points()

    @property
    def names(self) -> tuple[str, ...]:
        return self.likelihood.names

    @property
    def powers(self) -> PowerLaw | None:
        """`{name: (a, b)}` if the declared arguments show the prior to be a product of θ**a * (1 - θ)**b, else None.

        Every name in `over` is there, with (0, 0) if flat, and so is any other free parameter that it depends on.
        """
        return self.likelihood.jeffreys_powers(self.over, self._fixed)

    def bind(self, declared: tuple[str, ...], fixed: frozenset[str], as_term: Any = None) -> Jeffreys:
        bound = copy.copy(self)
        candidates = self._requested_names or [name for name in declared if self.likelihood.reads(name)]
        bound.over, bound._fixed = tuple(name for name in candidates if name not in fixed), fixed
        return bound

    def __call__(self, /, **parameters: Any) -> float:
        return float(self.evaluate(build_single_set(self.likelihood, parameters))[0])

    def with_units(self, units: DeclaredUnits) -> Jeffreys:
        other = copy.copy(self)
        other.likelihood = self.likelihood.with_units(units)
        return other

    def __repr__(self) -> str:
        return f"jeffreys({self.likelihood!r}, over={self.over})"

    def evaluate(self, values: ParameterValues) -> Array:
        if not self.over or not count_parameter_sets(values):
            return np.zeros(count_parameter_sets(values))
        if (powers := self.powers) is None or any(values[name].ndim > 1 for name in powers):
            return self._compute_log_density(values)
        log_density = np.zeros(count_parameter_sets(values))
        with np.errstate(all="ignore"):
            for name, (a, b) in powers.items():
                log_density += (a and a * np.log(values[name])) + (b and b * np.log1p(-values[name]))
        is_in_support = np.isfinite(log_density)
        if is_in_support.any() and self.likelihood.observed.size:  # the constant factor takes one pass over the data
            first = np.flatnonzero(is_in_support)[:1]
            log_density += (
                self._compute_log_density(select_parameter_sets(values, first), min_point_count=1) - log_density[first]
            )
        return np.where(is_in_support, log_density, -np.inf)

    def _compute_log_density(self, values: ParameterValues, min_point_count: int = MIN_SINGULAR_POINT_COUNT) -> Array:
        log_densities, ratios = self._compute_log_determinants(values)
        self._check_singularity(ratios, min_point_count)
        return np.where(np.isfinite(log_densities), log_densities, -np.inf)

    def _compute_log_determinants(self, values: ParameterValues) -> tuple[Array, Array]:
        """Return log √det I, and the ratio of the smallest to the largest singular value of its scaled root.

        The ratio is -1 where a parameter has no effect, and NaN where the information is not finite.
        """
        log_densities, ratios = [], []
        for chunk in iterate_chunks(values, self.likelihood.information_width * len(self.over)):
            root = _compute_root(self.likelihood, chunk, self.over)
            with np.errstate(all="ignore"):
                scales = np.abs(root).max(axis=1, initial=0)
                is_usable = (np.isfinite(scales) & (scales > 0)).all(axis=1)
                root = np.where(is_usable[:, None, None], root / scales[:, None], 0)
                root = np.pad(root, ((0, 0), (0, max(0, root.shape[2] - root.shape[1])), (0, 0)))
                singular_values = np.linalg.svd(root, compute_uv=False)
                log_densities.append(np.log(singular_values).sum(axis=1) + np.log(scales).sum(axis=1))
                has_zero_column = np.isfinite(scales).all(axis=1) & ~is_usable
                ratios.append(np.where(has_zero_column, -1, singular_values[:, -1] / singular_values[:, 0]))
        return np.concatenate(log_densities), np.concatenate(ratios)

    def _check_singularity(self, ratios: Array, min_point_count: int) -> None:
        threshold = MIN_SINGULAR_VALUE_RATIO if self.powers is None else MIN_EXACT_SINGULAR_VALUE_RATIO
        self._has_regular_point |= bool((ratios > threshold).any())
        self._point_count += ratios.size
        if not self._has_regular_point and (
            (ratios >= 0).sum() >= min_point_count or self._point_count > MAX_DEGENERATE_POINT_COUNT
        ):
            raise SingularInformationError(
                f"The Fisher information of {', '.join(self.over)} is singular at every point tried, so there is no "
                "Jeffreys prior. Some parameter, or combination of them, does not affect the data: remove it from the "
                "likelihood, or leave it out of `over`."
            )

    def _check_trial_points(self) -> None:
        """Raise early if the information is singular at trial points of all scales. Otherwise `evaluate` checks it."""
        rng = np.random.default_rng(0)
        shapes = dict.fromkeys((*self.names, *self.over), (2 * MIN_SINGULAR_POINT_COUNT,))
        for part in self.likelihood.parts:
            if isinstance(mean := part.arguments.get("mean"), LinearMean) and len(mean.names) == 1:
                shapes[mean.names[0]] = (2 * MIN_SINGULAR_POINT_COUNT, mean.matrix.shape[1])  # type: ignore[assignment]
        unit_scale_values = {name: rng.uniform(*TRIAL_VALUE_RANGE, shape) for name, shape in shapes.items()}
        wide_scale_values = {name: 10 ** rng.uniform(*TRIAL_EXPONENT_RANGE, shape) for name, shape in shapes.items()}
        ratios = np.empty(0)
        for values in (select_parameter_sets(unit_scale_values, slice(1)), unit_scale_values, wide_scale_values):
            try:
                with warnings.catch_warnings(action="ignore"):
                    ratios = np.append(ratios, self._compute_log_determinants(values)[1])
            except Exception:  # the trial points ignore the model's bounds and vector sizes
                return
            if self.powers is not None or (ratios > MIN_SINGULAR_VALUE_RATIO).any():
                break
        if not (ratios < 0).any() or (ratios > MIN_SINGULAR_VALUE_RATIO).any():
            self._check_singularity(ratios, min_point_count=MIN_SINGULAR_POINT_COUNT if self.powers is None else 1)


def _compute_root(likelihood: Likelihood, values: ParameterValues, over: tuple[str, ...]) -> Array:
    directions: list[Direction] = [
        (name, element)
        for name in over
        for element in (range(values[name].shape[1]) if values[name].ndim > 1 else [None])
    ]
    with np.errstate(all="ignore"):
        return likelihood.information_root(values, directions)


def _require_dependence(likelihood: Likelihood, label: str, names: tuple[str, ...]) -> None:
    if not isinstance(likelihood, Likelihood) or not all(isinstance(part, Likelihood) for part in likelihood.parts):
        raise TypeError(
            "likelihood must come from mb.likelihoods, as the information is an average over data that it could "
            "produce. For a custom density, use mb.likelihoods.Unbinned or mb.likelihoods.Distribution."
        )
    if unused_names := [name for name in names if not likelihood.reads(name)]:
        raise ValueError(f"{label} names {unused_names}, which {likelihood!r} does not depend on. Remove them.")
