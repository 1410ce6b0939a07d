"""The log-posterior as a sum of terms, each of which depends on few latent variables."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.blocked.outputs import ADDITIVE_TERMS
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.model.factors import IndependentFactor
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import suspend_cancellation
from mcbayes.numerics.transforms import dequantize_bounds


@dataclass(frozen=True)
class PriorSource:
    """Some terms of the log-prior.

    Attributes:
        compute_terms: Maps a parameter table to the terms, shape (n, terms).
        is_read: The mask of the parameters that they may depend on, shape (d,).
        conditional_name: The parameter whose `Conditional` prior they are, one per element; or None.
    """

    compute_terms: Callable[[Array], Array]
    is_read: Array
    conditional_name: str | None = None


class FactorizedDensity(PosteriorDensity):
    """A posterior density that also gives its terms: one array (n, terms) per prior source, then the likelihood's.

    Attributes:
        model: Its likelihood is built in.
        prior_sources: One per factor of the declared prior, and one for `log_prior`.
        is_read_by_likelihood: Mask, shape (d,).
    """

    def __init__(self, model: Model, evaluator: Evaluator) -> None:
        declared, likelihood = model.declared, model.likelihood
        space = ParameterSpace(
            names=tuple(variable.name for variable in model.free),
            bounds=dequantize_bounds(declared.bounds, declared.is_integer),
            integer=declared.is_integer,
            periodic=np.array([variable.periodic for variable in model.free]),
            improper=declared.is_unbounded,
            format_values=model.format_point,
        )
        super().__init__(space, model.evaluate_prior, evaluator.evaluate_likelihood)
        self.model = model
        self._evaluator = evaluator
        self._free_columns = np.array(declared.free_columns)
        self.prior_sources = [
            PriorSource(partial(_compute_root_terms, factor), self._mask_columns(factor.columns))
            for factor in declared.root_factors
        ]
        for factor in declared.conditional_factors:
            is_read = self.mask_names([factor.name, *factor.parents])
            self.prior_sources.append(PriorSource(factor.compute_table_terms, is_read, factor.name))
        if model.prior_term is not None:
            self.prior_sources.append(PriorSource(model.prior_term.evaluate_rows, np.ones(space.dimension, bool)))
        self.is_read_by_likelihood = self.mask_names(
            name for name in declared.layout.slots if name in likelihood.names or likelihood.reads(name)
        )

    def mask_names(self, names: Iterable[str]) -> Array:
        """Return the mask, shape (d,), of the sampled parameters that determine the declared `names`."""
        slots = self.model.declared.layout.slots
        return self._mask_columns([column for name in names for column in slots[name].columns])

    def build_table(self, points: Array) -> Array:
        """Return the parameter table of `points`, shape (n, d)."""
        return self.model.declared.expand_points(self.space.to_parameter_values(points))

    def compute_prior_terms(self, points: Array, is_changed: Array | bool = True) -> dict[int, Array]:
        """Return the terms, by source index, of each prior source that reads a column in the mask `is_changed`."""
        table = self.build_table(points)
        return {
            index: replace_undefined(source.compute_terms(table))
            for index, source in enumerate(self.prior_sources)
            if (source.is_read & is_changed).any()
        }

    def compute_likelihood_terms(self, points: Array, is_called: Array) -> Array:
        """Return the likelihood's terms, which may be NaN. They are -inf in the rows outside the mask `is_called`."""
        with suspend_cancellation():
            rows = self._evaluator.evaluate_output(ADDITIVE_TERMS, self.space.to_parameter_values(points[is_called]))
        if is_called.all():
            return rows[:, 1:]
        terms = np.full((len(points), rows.shape[1] - 1), -np.inf)
        terms[is_called] = rows[:, 1:]
        return terms

    def compute_terms(self, points: Array) -> list[Array]:
        """Return all terms, with -inf in place of NaN. The likelihood is called only inside the prior's support."""
        terms = list(self.compute_prior_terms(points).values())
        in_support = np.isfinite(sum(each.sum(axis=1) for each in terms)) & self.space.contains_points(points)
        return [*terms, replace_undefined(self.compute_likelihood_terms(points, in_support))]

    def sum_terms(self, points: Array, terms: list[Array]) -> Evaluations:
        """Return the record of `points`, shape (n, d), from their terms."""
        *prior_sums, log_likelihood = (each.sum(axis=1) for each in terms)
        log_prior = self.model.declared.flat_log_density + np.sum(prior_sums, axis=0)
        return Evaluations(points, log_prior, log_likelihood, np.empty((len(points), 0)))

    def _mask_columns(self, columns: list[int]) -> Array:
        """The last element of a simplex is a function of the others, so it stands for all of them."""
        simplexes = [simplex for simplex in self.model.declared.expand_points.simplexes if simplex[-1] in columns]
        return np.isin(self._free_columns, np.concatenate([columns, *simplexes]))


def replace_undefined(terms: Array) -> Array:
    """Return `terms` with -inf in place of NaN and of the +inf of a pole."""
    return terms if terms.sum() < np.inf else np.where(terms < np.inf, terms, -np.inf)


def _compute_root_terms(factor: Any, table: Array) -> Array:
    if isinstance(factor, IndependentFactor):
        return factor.distribution.logpdf(table[:, factor.columns])
    return np.asarray(factor.compute_log_density(table))[:, None]
