"""The division of a likelihood into slow predictions, which are emulated, and a fast function of them."""

import copy
import math
from typing import Protocol

import numpy as np

from mcbayes.likelihoods.arguments import Argument, ConvertedParameters, FunctionArgument, ParameterValues
from mcbayes.likelihoods.base import Likelihood, Sum
from mcbayes.likelihoods.family import FamilyLikelihood
from mcbayes.model.callables import LikelihoodEvaluator
from mcbayes.model.model import Model
from mcbayes.model.outputs import LOG_LIKELIHOOD, LikelihoodOutput, call_term, get_term
from mcbayes.numerics.arrays import Array

NOISE_LABELS = frozenset({"sd", "variance", "cov", "scatter", "dof", "shape"})
MAX_PREDICTION_COUNT = 20_000  # 2,000 evaluations then take 320 MB
PREDICTIONS_KEY = "<predictions>"  # not a valid parameter name

type ArgumentKey = tuple[int, str]  # the index of a part of the likelihood, and the label of its argument


class ForwardModel(Protocol):
    """The slow part of a likelihood.

    Attributes:
        output: One true call. Its rows begin with the log-likelihood, and end with the predictions.
        prediction_columns: The columns of those rows that are emulated.
        is_input: The mask of the sampled parameters on which the predictions depend, shape (d,).
        is_scalar: Whether the predictions are the log-likelihood and the blobs themselves.
    """

    output: LikelihoodOutput
    prediction_columns: slice
    is_input: Array
    is_scalar: bool

    def compute_likelihood(self, points: Array, predictions: Array, with_residuals: bool = False) -> Array:
        """Return the rows of `LOG_LIKELIHOOD` or `RESIDUALS` at `points` (n, d), given their predictions (n, m)."""
        ...


class ScalarForwardModel:
    """The `ForwardModel` of a likelihood that cannot be divided."""

    prediction_columns = slice(None)
    is_scalar = True

    def __init__(self, model: Model) -> None:
        self.output: LikelihoodOutput = LOG_LIKELIHOOD
        self.is_input = np.ones(len(model.free), bool)

    def compute_likelihood(self, points: Array, predictions: Array, with_residuals: bool = False) -> Array:
        return predictions.copy()


class DeclaredForwardModel:
    """The `ForwardModel` whose predictions are the values of the function arguments at `keys`."""

    prediction_columns = slice(1, None)
    is_scalar = False

    def __init__(self, model: Model, keys: tuple[ArgumentKey, ...]) -> None:
        self.output: LikelihoodOutput = PredictionOutput(keys)
        self.is_input = _find_inputs(model, _get_functions(model.likelihood, keys))
        self._model = model
        self._likelihood = _substitute_predictions(model.likelihood, keys)

    def compute_likelihood(self, points: Array, predictions: Array, with_residuals: bool = False) -> Array:
        values = self._model.split_by_name(points) | {PREDICTIONS_KEY: predictions}
        if with_residuals:
            return np.column_stack(self._likelihood.evaluate_with_residuals(values))
        return self._likelihood.evaluate(values)[:, None]


class PredictionOutput:
    """The `LikelihoodOutput` of the log-likelihood and the flattened values of the function arguments at `keys`."""

    name = "predictions"
    includes_likelihood = True

    def __init__(self, keys: tuple[ArgumentKey, ...]) -> None:
        self.keys = keys

    def count_columns(self, likelihood: LikelihoodEvaluator) -> int:
        return 1 + sum(math.prod(function.shape) for function in _get_functions(_get_likelihood(likelihood), self.keys))

    def compute_rows(self, likelihood: LikelihoodEvaluator, points: Array) -> Array:
        term = _get_likelihood(likelihood)

        def compute_predictions(values: ParameterValues) -> Array:
            predictions = np.hstack(
                [
                    np.broadcast_to(function.evaluate(values), (len(points), *function.shape)).reshape(len(points), -1)
                    for function in _get_functions(term, self.keys)
                ]
            )
            log_likelihood = _substitute_predictions(term, self.keys).evaluate({**values, PREDICTIONS_KEY: predictions})
            return np.column_stack([log_likelihood, predictions])

        return call_term(compute_predictions, likelihood, points)


class _PredictedArgument(Argument):
    """An argument of `shape` that reads the predictions from `first_column` on."""

    def __init__(self, first_column: int, shape: tuple[int, ...]) -> None:
        self.columns, self.shape = slice(first_column, first_column + math.prod(shape)), shape

    def evaluate(self, values: ParameterValues) -> Array:
        return values[PREDICTIONS_KEY][:, self.columns].reshape(-1, *self.shape)


def build_forward_model(model: Model) -> ForwardModel:
    """Divide the likelihood of `model` if every part of it is a named family and some argument is a function."""
    likelihood = model.likelihood
    if not isinstance(likelihood, Likelihood) or not all(isinstance(p, FamilyLikelihood) for p in likelihood.parts):
        return ScalarForwardModel(model)
    functions = {
        (index, label): argument
        for index, part in enumerate(likelihood.parts)
        for label, argument in part.arguments.items()
        if isinstance(argument, FunctionArgument) and not isinstance(argument, ConvertedParameters)
    }
    is_input = _find_inputs(
        model, [function for (_, label), function in functions.items() if label not in NOISE_LABELS]
    )
    # A noise function that shares a parameter with the forward model may call it, so it counts as slow.
    keys = tuple(
        key
        for key, function in functions.items()
        if key[1] not in NOISE_LABELS or (_find_inputs(model, [function]) & is_input).any()
    )
    prediction_count = sum(math.prod(functions[key].shape) for key in keys)
    has_emulated_scatter = any(label == "scatter" and not likelihood.parts[i].is_independent for i, label in keys)
    if not is_input.any() or prediction_count > MAX_PREDICTION_COUNT or has_emulated_scatter:  # which must be a scalar
        return ScalarForwardModel(model)
    return DeclaredForwardModel(model, keys)


def _get_likelihood(evaluator: LikelihoodEvaluator) -> Likelihood:
    term = get_term(evaluator)
    assert isinstance(term, Likelihood)
    return term


def _get_functions(likelihood: Likelihood, keys: tuple[ArgumentKey, ...]) -> list[FunctionArgument]:
    return [likelihood.parts[index].arguments[label] for index, label in keys]


def _find_inputs(model: Model, functions: list[FunctionArgument]) -> Array:
    """Return the mask of the sampled parameters that any of `functions` reads, shape (d,)."""
    slots = model.declared.layout.slots.values()
    used_slots = [slot for slot in slots if any(function.reads(slot.name) for function in functions)]
    return np.isin(model.declared.free_columns, [column for slot in used_slots for column in slot.columns])


def _substitute_predictions(likelihood: Likelihood, keys: tuple[ArgumentKey, ...]) -> Likelihood:
    """Return a copy of `likelihood` whose arguments at `keys` read `PREDICTIONS_KEY`, and call no function."""
    parts, first_column = [copy.copy(part) for part in likelihood.parts], 0
    for (index, label), function in zip(keys, _get_functions(likelihood, keys), strict=True):
        argument = _PredictedArgument(first_column, function.shape)
        parts[index].arguments = parts[index].arguments | {label: argument}
        first_column = argument.columns.stop
    return Sum(*parts) if isinstance(likelihood, Sum) else parts[0]
