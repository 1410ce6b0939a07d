"""The gradient of the log-likelihood: the user's function, and the output that evaluates it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mcbayes.exceptions import ReturnValueError
from mcbayes.model.callables import BoundCallable, LikelihoodEvaluator, split_padded_batches
from mcbayes.model.outputs import LOG_LIKELIHOOD
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import suspend_cancellation


class UserGradient:
    """The `GradientFunction` for `Model(gradient=)`. It is called only where the log-likelihood is finite."""

    def __init__(self, function: BoundCallable) -> None:
        self.function = function

    def evaluate_with_gradient(self, likelihood: LikelihoodEvaluator, points: Array) -> tuple[Array, Array]:
        function, values = self.function, likelihood(points)
        is_finite = np.isfinite(values[:, 0])
        table = likelihood.expand_points(points[is_finite])
        gradients = np.full((len(points), table.shape[1]), np.nan)
        if not len(table):
            return values, gradients
        if function.vectorized:
            batches = split_padded_batches(table, function.batch_size)
            rows = [self._convert_result(likelihood, function.call_vectorized(rows), len(rows)) for rows in batches]
            gradients[is_finite] = np.concatenate(rows)[: len(table)]
        else:
            gradients[is_finite] = function.call_per_row(table, lambda _, row: self._convert_result(likelihood, row))
        return values, gradients

    def _convert_result(self, likelihood: LikelihoodEvaluator, result: Any, row_count: int | None = None) -> Array:
        """Return a copy with one derivative per table column: shape (columns,), or (row_count, columns)."""
        layout, expander = self.function.layout, likelihood.expand_points
        leading_shape = () if row_count is None else (row_count,)
        expected_shape = (*leading_shape, layout.column_count)
        if isinstance(result, float) and np.isnan(result):  # `call_per_row` caught an OverflowError
            return np.full(expected_shape, np.nan)
        remedy = f"Return shape {expected_shape}: the derivatives for {', '.join(layout.slots)}, in that order."
        if result is None or isinstance(result, Mapping):
            raise ReturnValueError(f"gradient returned {type(result).__name__}. {remedy}")
        try:
            if isinstance(result, tuple | list):  # one part per name
                result = np.concatenate([np.reshape(part, (*leading_shape, -1)) for part in result], axis=-1)
            values = np.array(result, float)
        except (TypeError, ValueError) as error:
            raise ReturnValueError(f"gradient returned {result!r:.80}. {remedy}") from error
        if values.shape == leading_shape:
            values = values[..., None]
        if values.shape == expected_shape:
            return values
        if values.shape != (*leading_shape, len(expander.free_columns)):
            raise ReturnValueError(f"gradient returned shape {values.shape}. {remedy}")
        expanded = np.zeros(expected_shape)  # the function omits the parameters that are not sampled
        expanded[..., expander.free_columns] = values
        return expanded


class GradientOutput:
    """The log-likelihood, the blobs, and the derivatives with respect to the sampled parameters."""

    name = "gradient"
    includes_likelihood = True

    def count_columns(self, likelihood: LikelihoodEvaluator) -> int:
        return LOG_LIKELIHOOD.count_columns(likelihood) + len(likelihood.expand_points.free_columns)

    def compute_rows(self, likelihood: LikelihoodEvaluator, points: Array) -> Array:
        assert likelihood.gradient is not None
        with np.errstate(all="ignore"), suspend_cancellation():
            values, gradients = likelihood.gradient.evaluate_with_gradient(likelihood, points)
            return np.hstack([values, likelihood.expand_points.reduce_gradients(gradients)])


GRADIENT = GradientOutput()
