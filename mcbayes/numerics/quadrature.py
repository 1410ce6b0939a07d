"""Fixed quadrature rules on [0, 1], and their application to panels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from mcbayes.numerics.arrays import Array


class QuadratureRule(NamedTuple):
    """A rule for which `weights @ f(nodes)` approximates the integral of f over [0, 1].

    Attributes:
        nodes: Increasing, shape (k,).
        weights: They sum to 1, shape (k,).
    """

    nodes: Array
    weights: Array

    def map_to_panels(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return the nodes and weights, each of shape (..., k), on panels [low, high] with ends of shape (...)."""
        widths = np.asarray(high - low)[..., None]
        return np.asarray(low)[..., None] + widths * self.nodes, widths * self.weights

    def compute_log_terms(
        self, log_integrand: Callable[[Array], Array], low: Array, high: Array
    ) -> tuple[Array, Array]:
        """Apply the rule to an integrand in log space.

        Args:
            log_integrand: Elementwise log of the integrand.
            low: Lower ends of the panels, shape (...).
            high: Upper ends, shape (...).

        Returns:
            The nodes and log(weight * integrand), each of shape (..., k). The terms of an empty panel are -inf.
        """
        nodes, weights = self.map_to_panels(low, high)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_terms = log_integrand(nodes) + np.log(weights)
        return nodes, np.where(weights <= 0, -np.inf, log_terms)


def build_gauss_legendre_rule(node_count: int) -> QuadratureRule:
    """Return the Gauss-Legendre rule, which is exact for polynomials of degree below 2 * node_count."""
    return QuadratureRule(*special.roots_sh_legendre(node_count))


def build_clenshaw_curtis_rule(node_count: int) -> QuadratureRule:
    """Return the Clenshaw-Curtis rule. Its nodes include 0 and 1, and rules of 2^m + 1 nodes are nested."""
    nodes = -np.cos(np.linspace(0, np.pi, node_count))
    vandermonde = np.polynomial.legendre.legvander(nodes, node_count - 1)
    legendre_means = np.eye(node_count)[0]  # over [-1, 1]: 1 for degree 0, and 0 for the others
    weights = np.linalg.solve(vandermonde.T, legendre_means)
    return QuadratureRule((nodes + 1) / 2, weights)


def build_normal_score_rule(node_count: int, max_score: float) -> QuadratureRule:
    """Return the trapezoid rule in normal scores, which converges geometrically for expectations of smooth functions.

    The nodes are probabilities: `weights @ f(distribution.ppf(nodes))` approximates E[f(X)].

    Args:
        node_count: Number of evenly spaced scores.
        max_score: The scores span [-max_score, max_score].
    """
    scores = np.linspace(-max_score, max_score, node_count)
    return QuadratureRule(special.ndtr(scores), special.softmax(-0.5 * scores**2))
