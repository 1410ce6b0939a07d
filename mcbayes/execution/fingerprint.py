"""Stored declarations and values that identify a model, in a checkpoint or a saved result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mcbayes.execution.model_changes import find_changed_blob, find_changed_declaration, find_changed_value
from mcbayes.execution.point_selection import draw_surrounding_points, select_extreme_indices
from mcbayes.model.model import Model
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.reference import get_reference

PRIOR_POINT_COUNT = 256  # finds a change to 2% of the prior with probability 0.99
SUPPORT_TOLERANCE = 1e-9  # relative; the bounds of a log_prior are located numerically
# With six other samples and two repeated calls for blobs, verification makes at most 20 likelihood calls.
EXTREME_SAMPLE_COUNT = 10
EXCLUDED_SAMPLE_COUNT = 2
MAX_LOG_LIKELIHOOD_DEFICIT = 8.0  # heuristic, plus the dimension: a lower point is outside the posterior


@dataclass(frozen=True)
class EvaluationSample:
    """A point, shape (d,), with its log-likelihood and, if they were recorded, its blobs."""

    point: Array
    log_likelihood: float
    blobs: Array | None = None

    @classmethod
    def from_values(cls, point: Array, values: Array) -> Self:
        """Copy `point` and its `values`, which hold the log-likelihood and then the blobs."""
        return cls(point.copy(), float(values[0]), values[1:].copy())


@dataclass(frozen=True)
class PriorSample:
    """Points (n, d) and their log-prior (n,), which may be -inf."""

    points: Array
    log_prior: Array

    @classmethod
    def draw_around(cls, model: Model, points: Array) -> Self:
        """Spread a sample beyond `points`, so that it detects a relaxed constraint as well as a tightened one."""
        sample = draw_surrounding_points(model, points)
        return cls(sample, model.evaluate_prior(sample))

    def find_difference(self, model: Model) -> str | None:
        """Return a clause that names a point at which the log-prior of `model` differs, or None."""
        current = model.evaluate_prior(self.points)
        return find_changed_value("the log-prior", model, self.points, self.log_prior, current)

    def estimate_offset(self, model: Model) -> float | None:
        """Return the constant by which `log_prior` exceeds that of `model`, or None if no constant explains it."""
        current = model.evaluate_prior(self.points)
        is_finite = np.isfinite(self.log_prior) & np.isfinite(current)
        offset = float(np.median(self.log_prior[is_finite] - current[is_finite])) if is_finite.any() else 0.0
        change = find_changed_value("the log-prior", model, self.points, self.log_prior - offset, current)
        return None if change else offset


@dataclass(frozen=True)
class ModelFingerprint:
    """What identifies a fit without a likelihood call.

    Attributes:
        settings: The method's options and the start, as text.
        variables: The model's declarations.
        support: The bounds of the prior, including those of `log_prior`; shape (d, 2).
        prior_points: Fixed draws that cover the prior, shape (n, d).
        prior_values: Their log-prior, shape (n,).
    """

    settings: Mapping[str, str]
    variables: tuple[Variable, ...]
    support: Array
    prior_points: Array
    prior_values: Array

    @classmethod
    def from_model(cls, model: Model, start: Mapping[str, Any] | None, settings: Mapping[str, str]) -> Self:
        reference = get_reference(model, start)
        points = reference.draw_points(np.random.default_rng(0), PRIOR_POINT_COUNT)
        if reference.start is not None:
            settings = {**settings, "start": str(reference.start.tolist())}
        return cls(settings, model.variables, reference.bounds, points, model.evaluate_prior(points))

    @property
    def prior_sample(self) -> PriorSample:
        return PriorSample(self.prior_points, self.prior_values)

    def find_difference(self, current: ModelFingerprint, model: Model) -> str | None:
        """Return a clause that says how `model`, whose fingerprint is `current`, differs from this one; or None."""
        if change := find_changed_declaration(self.variables, current.variables):
            return change
        for name in {**self.settings, **current.settings}:
            if self.settings.get(name) != current.settings.get(name):
                return f"{name} was {self.settings.get(name)}, and is now {current.settings.get(name)}"
        return self.find_changed_support(current, model) or self.prior_sample.find_difference(model)

    def find_changed_support(self, current: ModelFingerprint, model: Model) -> str | None:
        """Return a clause that names a parameter whose support has changed, or None."""
        for variable, stored_bounds, bounds in zip(model.free, self.support, current.support, strict=True):
            if not np.allclose(stored_bounds, bounds, rtol=SUPPORT_TOLERANCE, atol=0):
                return (
                    f"the prior let {variable.name!r} range over {stored_bounds.tolist()}, "
                    f"and now over {bounds.tolist()}"
                )
        return None


def find_posterior_rows(points: Array, values: Array) -> Array:
    """Return a mask of the evaluations whose log-likelihood, `values[:, 0]`, is near the highest."""
    log_likelihood = values[:, 0]
    is_finite = np.isfinite(log_likelihood)
    highest = np.max(log_likelihood, where=is_finite, initial=-np.inf)
    is_near = log_likelihood >= highest - MAX_LOG_LIKELIHOOD_DEFICIT - points.shape[1]
    return is_finite & is_near


def select_evaluation_samples(points: Array, values: Array) -> dict[str, EvaluationSample]:
    """Choose samples at the edge of the posterior, and at the nearest points that the likelihood excludes.

    Args:
        points: Evaluated points, shape (n, d).
        values: Their log-likelihood and blobs, shape (n, 1 + blobs).

    Returns:
        The samples, under keys such as "extreme 0".
    """
    posterior_rows = np.flatnonzero(find_posterior_rows(points, values))
    if not len(posterior_rows):
        return {}
    posterior_points = points[posterior_rows]
    extreme_rows = posterior_rows[select_extreme_indices(posterior_points, EXTREME_SAMPLE_COUNT)]

    excluded_rows = np.flatnonzero(~np.isfinite(values[:, 0]))
    scales = np.ptp(posterior_points, axis=0)
    with np.errstate(over="ignore"):
        offsets = (points[excluded_rows] - posterior_points.mean(axis=0)) / np.where(scales > 0, scales, np.inf)
        nearest_rows = excluded_rows[np.argsort(np.linalg.norm(offsets, axis=1))[:EXCLUDED_SAMPLE_COUNT]]
    return {
        f"{kind} {index}": EvaluationSample.from_values(points[row], values[row])
        for kind, rows in (("extreme", extreme_rows), ("excluded", nearest_rows))
        for index, row in enumerate(rows)
    }


def find_likelihood_difference(
    model: Model, samples: Sequence[EvaluationSample], evaluate_likelihood: Callable[[Array], Array]
) -> str | None:
    """Evaluate `samples` again, and return a clause that names a changed log-likelihood or blob, or None."""
    if not samples:
        return None
    points = np.array([sample.point for sample in samples])
    if (is_excluded := ~np.isfinite(model.evaluate_prior(points))).any():
        return f"the prior now excludes {model.format_point(points[is_excluded][0])}"
    stored = np.array([sample.log_likelihood for sample in samples])
    current = evaluate_likelihood(points)
    if change := find_changed_value("the log-likelihood", model, points, stored, current[:, 0]):
        return change
    rows = [row for row, sample in enumerate(samples) if sample.blobs is not None and np.isfinite(current[row, 0])]
    stored_blobs = np.array([samples[row].blobs for row in rows])
    return find_changed_blob(model, points[rows], stored_blobs, current[rows, 1:], evaluate_likelihood)
