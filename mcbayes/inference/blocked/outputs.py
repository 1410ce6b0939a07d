"""The additive terms of a built-in likelihood. Workers import this module, so it must not import the priors."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mcbayes.likelihoods.independent import IndependentLikelihood
from mcbayes.model.callables import LikelihoodEvaluator
from mcbayes.model.outputs import call_term
from mcbayes.numerics.arrays import Array


class AdditiveTermsOutput:
    """A `LikelihoodOutput`: the log-likelihood, then one term per independent datum and one per other part of a sum."""

    name = "additive_terms"
    includes_likelihood = True

    def count_columns(self, likelihood: LikelihoodEvaluator) -> int:
        return 1 + sum(part.observed.size if _is_additive(part) else 1 for part in _get_parts(likelihood))

    def compute_rows(self, likelihood: LikelihoodEvaluator, points: Array) -> Array:
        terms = call_term(partial(_compute_terms, _get_parts(likelihood)), likelihood, points)
        rows = np.hstack([np.zeros((len(points), 1)), *terms])
        with np.errstate(invalid="ignore"):
            rows[:, 0] = rows.sum(axis=1)
        if (is_infinite := rows[:, 0] == np.inf).any():
            likelihood(points[is_infinite])  # raises the error that names the point
        return rows


ADDITIVE_TERMS = AdditiveTermsOutput()


def _get_parts(likelihood: Any) -> tuple[Any, ...]:
    return tuple(likelihood.bound_function.term.parts)


def _is_additive(part: Any) -> bool:
    return isinstance(part, IndependentLikelihood) and part.is_independent and part.latent_weights is None


def _compute_terms(parts: tuple[Any, ...], values: Mapping[str, Array]) -> list[Array]:
    return [part.pointwise(values) if _is_additive(part) else part.evaluate(values)[:, None] for part in parts]
