"""Covariances of a time series that celerite2 factorizes in linear time (Foreman-Mackey et al. 2017)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from celerite2 import backprop, driver

from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class _Factorization:
    """C = L diag(d) Lᵀ at sorted times t, in the notation of celerite2. d is inf if C is not positive definite."""

    t: Array
    c: Array
    a: Array
    u: Array
    v: Array
    d: Array
    w: Array

    @classmethod
    def from_term(cls, term: Any, t: Array, noise_variances: Array) -> Self:
        c, a, u, v = term.get_celerite_matrices(t, noise_variances)
        try:
            d, w = driver.factor(t, c, a, u, v, a.copy(), v.copy())
        except driver.LinAlgError:
            d, w = np.full(len(t), np.inf), np.zeros_like(v)
        return cls(t, c, a, u, v, d, w)

    def whiten(self, vector: Array) -> Array:
        return self._apply_triangular(driver.solve_lower, vector) / np.sqrt(self.d)

    def unwhiten(self, vector: Array) -> Array:
        return self._apply_triangular(driver.matmul_lower, vector * np.sqrt(self.d))

    def solve(self, vector: Array) -> Array:
        return self._apply_triangular(driver.solve_upper, self.whiten(vector) / np.sqrt(self.d))

    def multiply(self, vector: Array) -> Array:
        return self.unwhiten(np.sqrt(self.d) * self._apply_triangular(driver.matmul_upper, vector))

    def compute_precision_diagonal(self) -> Array:
        """Return the diagonal of C⁻¹, which is the gradient of log det C = Σ log d with respect to that of C."""
        if not np.isfinite(self.d).all():
            return np.full(len(self.t), np.nan)
        inputs = (self.t, self.c, self.a, self.u, self.v)
        workspace = np.empty((*self.u.shape, len(self.c)))
        outputs = backprop.factor_fwd(*inputs, self.a.copy(), self.v.copy(), workspace)
        gradients = [np.zeros_like(array) for array in inputs]
        return backprop.factor_rev(*inputs, *outputs, 1 / self.d, np.zeros_like(self.w), *gradients)[2]

    def _apply_triangular(self, operation: Callable[..., Array], vector: Array) -> Array:
        column = np.array(vector[:, None], order="C")
        return operation(self.t, self.c, self.u, self.w, column, column)[:, 0]


class SemiseparableCovariance:
    """A `CovarianceFactor` for points in any order, without `inverse`.

    Args:
        terms: The celerite2 kernel of each of n parameter sets.
        x: The points, shape (data,).
        noise_variances: Added to the diagonal, shape (n, data).
    """

    def __init__(self, terms: Sequence[Any], x: Array, noise_variances: Array) -> None:
        self._order = np.argsort(x, kind="stable")
        times = x[self._order] - x[self._order[len(x) // 2]]  # the rounding of the phases grows with |t|
        self._factorizations = [
            _Factorization.from_term(term, times, variances[self._order])
            for term, variances in zip(terms, noise_variances, strict=True)
        ]
        self.log_determinant = np.array([np.log(each.d).sum() for each in self._factorizations])

    @property
    def variances(self) -> Array:
        return self._restore_order([each.a for each in self._factorizations])

    def whiten(self, rows: Array) -> Array:
        return self._map_rows(_Factorization.whiten, rows)

    def unwhiten(self, rows: Array) -> Array:
        return self._map_rows(_Factorization.unwhiten, rows)

    def solve(self, rows: Array) -> Array:
        return self._map_rows(_Factorization.solve, rows)

    def multiply(self, rows: Array) -> Array:
        return self._map_rows(_Factorization.multiply, rows)

    def apply_precision(self, rows: Array) -> tuple[Array, Array]:
        diagonals = [each.compute_precision_diagonal() for each in self._factorizations]
        return self.solve(rows), self._restore_order(diagonals)

    def _map_rows(self, operation: Callable[[_Factorization, Array], Array], rows: Array) -> Array:
        factorizations, rows = self._factorizations, rows[:, self._order]
        indices = range(max(len(rows), len(factorizations)))
        return self._restore_order(
            [operation(factorizations[i % len(factorizations)], rows[i % len(rows)]) for i in indices]
        )

    def _restore_order(self, sorted_rows: list[Array]) -> Array:
        rows = np.empty((len(sorted_rows), len(self._order)))
        rows[:, self._order] = sorted_rows
        return rows
