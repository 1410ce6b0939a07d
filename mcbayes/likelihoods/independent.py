"""The base class for likelihoods of independent data, each with its own distribution."""

from abc import abstractmethod
from typing import Any, Protocol

import numpy as np
from scipy.special import ndtr

from mcbayes.likelihoods.arguments import ParameterValues, count_parameter_sets
from mcbayes.likelihoods.base import DataSetLikelihood
from mcbayes.likelihoods.derivatives import Direction, estimate_derivative
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.quadrature import build_gauss_legendre_rule

NORMAL_SCORES = np.linspace(-7, 7, 57)[:, None, None]
KNOT_LEVELS = ndtr(NORMAL_SCORES)  # heuristic: quantiles every 0.25 sd, omitting a tail mass of 3e-12
GAUSS_RULE = build_gauss_legendre_rule(5)  # heuristic order, between adjacent knots
MAX_COUNT_NODES = 1000  # heuristic: a wider range of counts is subsampled
INFORMATION_NODE_FACTOR = 100  # order of magnitude of the quadrature nodes per datum
SCORE_TOLERANCE = 1e-6  # relative; comparable to the quadrature error


class ObservationDistribution(Protocol):
    """The distribution of each datum for n parameter sets. Arrays broadcast against (n, data)."""

    @property
    def impossible(self) -> Array:
        """The mask of parameter sets and data for which an argument is outside its domain."""

    def logpdf(self, x: Array) -> Array:
        """Return the log-density, or the log-probability of a count, at `x`."""

    def compute_log_tail(self, x: Array, below: bool) -> Array:
        """Return log P(X <= x) if `below`, and otherwise log P(X >= x)."""

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Return random data of `shape` (n, data); NaN where the distribution is undefined."""

    def compute_knots(self) -> Array:
        """Return sorted points, shape (knots, n or 1, data or 1), that span the distribution in smooth intervals."""


class IndependentLikelihood(DataSetLikelihood):
    """A likelihood defined by `build_distribution`. Its Fisher information is computed by quadrature."""

    is_independent = True
    has_tails = True
    latent_weights: Array | None = None  # quadrature weights of a latent variable that all data share, shape (nodes,)

    @abstractmethod
    def build_distribution(self, values: ParameterValues) -> ObservationDistribution:
        """Return the distribution of each datum for the parameter sets in `values`."""

    def evaluate_with_residuals(self, values: ParameterValues) -> tuple[Array, Array]:
        if not self.residual_count:
            return super().evaluate_with_residuals(values)

        def compute_columns(chunk: ParameterValues) -> Array:
            log_likelihood, residuals = self._compute_total_and_residuals(self.build_distribution(chunk))
            return np.column_stack([log_likelihood, np.where(np.isfinite(log_likelihood)[:, None], residuals, np.nan)])

        columns = self._compute_in_chunks(compute_columns, values, 1 + self.residual_count)
        return columns[:, 0], columns[:, 1:]

    def _compute_total_and_residuals(self, distribution: Any) -> tuple[Array, Array]:
        """Evaluate a `distribution` that has `compute_residuals`, as it does if `residual_count` is positive."""
        terms = np.ascontiguousarray(distribution.logpdf(self.observed))
        return terms.sum(axis=1), distribution.compute_residuals(self.observed)

    def compute_latent_logpdf(self, values: ParameterValues) -> Array:
        """Return each datum's log-density at the nodes of the latent variable, shape (nodes or 1, n, data)."""
        return self.build_distribution(values).logpdf(self.observed)[None]

    def _compute_total(self, values: ParameterValues) -> Array:
        if self.latent_weights is None:
            return super()._compute_total(values)
        return self._marginalize_latent(np.ascontiguousarray(self.compute_latent_logpdf(values)).sum(axis=-1))

    def _compute_pointwise(self, values: ParameterValues) -> Array:
        if self.latent_weights is None:
            return self.build_distribution(values).logpdf(self.observed)
        terms = self.compute_latent_logpdf(values)
        totals = terms.sum(axis=-1, keepdims=True)
        conditional_terms = self._marginalize_latent(totals) - self._marginalize_latent(totals - terms)
        return np.where(np.isfinite(totals[0]), conditional_terms, terms[0])

    def _marginalize_latent(self, log_values: Array) -> Array:
        """Return the log of the weighted mean of exp(`log_values`) over the first axis."""
        assert self.latent_weights is not None
        return np.logaddexp.reduce(np.moveaxis(log_values, 0, -1) + np.log(self.latent_weights), axis=-1)

    def _copy_data_attributes(self, other: IndependentLikelihood) -> None:
        """Copy the data and their metadata from the wrapped likelihood `other`."""
        for name in ("observed", "kind", "unit", "x", "x_sd", "curve", "upper", "lower", "index"):
            setattr(self, name, getattr(other, name))

    def _draw_data(self, values: ParameterValues, rng: np.random.Generator) -> Array:
        return self.build_distribution(values).draw((count_parameter_sets(values), self.observed.size), rng)

    @property
    def information_width(self) -> int:
        return INFORMATION_NODE_FACTOR * self.width

    def information_root(self, values: ParameterValues, directions: list[Direction]) -> Array:
        distribution = self.build_distribution(values)
        x, node_weights = self._build_quadrature(distribution)
        shape = (len(x), count_parameter_sets(values), x.shape[2])
        log_density = distribution.logpdf(x)
        weights = np.broadcast_to(np.sqrt(node_weights * np.exp(log_density)), shape)
        weights = np.where((node_weights > 0) & (log_density < np.inf), weights, 0)
        if shape[2] == 1:  # all the data share one distribution
            weights *= np.sqrt(self.observed.size)

        def compute_weighted_log_density(shifted: ParameterValues) -> Array:
            nodes, factors = shifted[" nodes"].swapaxes(0, 1), shifted[" weights"].swapaxes(0, 1)
            return np.where(factors > 0, factors * self.build_distribution(shifted).logpdf(nodes), factors).swapaxes(
                0, 1
            )

        # Nodes and weights are stored in `values` so that the step search selects their rows with the parameters.
        values = {**values, " nodes": np.broadcast_to(x, shape).swapaxes(0, 1), " weights": weights.swapaxes(0, 1)}
        scores = [
            estimate_derivative(compute_weighted_log_density, values, direction, SCORE_TOLERANCE)
            for direction in directions
        ]
        return np.stack(scores, axis=-1).reshape(shape[1], -1, len(directions))

    def _build_quadrature(self, distribution: ObservationDistribution) -> tuple[Array, Array]:
        """Return quadrature nodes over the outcomes, and their weights, along a new first axis."""
        return self._build_quadrature_from_knots(distribution.compute_knots())

    def _build_quadrature_from_knots(self, knots: Array) -> tuple[Array, Array]:
        if self.kind == "counts":
            span = knots[-1] - knots[0] + 1
            stride = np.ceil(span / MAX_COUNT_NODES)
            max_span = np.max(span, where=np.isfinite(span), initial=1)
            x = knots[0] + stride * np.arange(min(max_span, MAX_COUNT_NODES))[:, None, None]
            return x, stride * (x <= knots[-1])
        nodes, weights = GAUSS_RULE.map_to_panels(knots[:-1], knots[1:])
        return np.concatenate(np.moveaxis(nodes, -1, 0)), np.concatenate(np.moveaxis(weights, -1, 0))


def require_independent(label: str, likelihood: Any) -> IndependentLikelihood:
    """Return `likelihood`, or raise TypeError unless it is one uncensored likelihood of independent data."""
    if not isinstance(likelihood, IndependentLikelihood) or not likelihood.is_independent:
        raise TypeError(f"{label} must be one likelihood of independent data, such as Normal with sd: {likelihood!r}.")
    if likelihood.upper is not None:
        raise TypeError(f"{label} already has limits. Apply Censored once, and last.")
    return likelihood
