"""A fitted model with other priors or more data, over the same parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcbayes.analysis.report import is_built_in
from mcbayes.execution.evaluator import Evaluator
from mcbayes.likelihoods.base import Sum
from mcbayes.model.callables import BoundTerm
from mcbayes.model.model import Model
from mcbayes.model.parameter import Parameter
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class ModelRevision:
    """Two models whose density ratio needs no call of the old likelihood.

    Attributes:
        old: The fitted model.
        new: The revised model.
        added: A model whose likelihood is that of the additional data alone, if there are any.
    """

    old: Model
    new: Model
    added: Model | None

    def evaluate_added_likelihood(self, points: Array, log_prior: Array) -> Array:
        """Return the additional data's log-likelihood at `points` (n, d). It is 0 where the new `log_prior` is -inf."""
        log_likelihood, in_support = np.zeros(len(points)), log_prior > -np.inf
        if self.added is not None:
            log_likelihood[in_support] = Evaluator(self.added).evaluate_likelihood(points[in_support])[:, 0]
        return log_likelihood

    def compute_log_weights(self, points: Array) -> Array:
        """Return the log of the new density over the old at `points` (n, d). It is NaN where both are zero."""
        log_prior = self.new.evaluate_prior(points)
        with np.errstate(invalid="ignore"):
            return log_prior - self.old.evaluate_prior(points) + self.evaluate_added_likelihood(points, log_prior)


def revise_model(
    model: Model, priors: Mapping[Any, Any] | None, log_prior: Any, likelihood: Any, test_point: Array
) -> ModelRevision:
    """Apply the arguments of `reweight` to `model`. `test_point`, shape (d,), is any posterior draw.

    Raises:
        TypeError: If `priors` is not a mapping.
        ValueError: If the parameters, their order, their types or their units would change.
    """
    changes: dict[str, Any] = {} if log_prior is None else {"log_prior": log_prior}
    if priors is not None:
        changes["parameters"] = _replace_priors(model, priors)
    new = model.replace(**changes)
    _check_same_parameters(model, new, test_point)
    if likelihood is None:
        return ModelRevision(model, new, None)
    added = Model(new.parameters, likelihood)
    if is_built_in(model.likelihood):
        function = added.evaluate_likelihood.bound_function
        total: Any = Sum(model.likelihood, function.term if isinstance(function, BoundTerm) else function)
    else:
        total = _HandWrittenSum(model, added)
    return ModelRevision(model, new.replace(log_likelihood=total), added)


def _check_same_parameters(old: Model, new: Model, test_point: Array) -> None:
    """Raise ValueError unless a draw of `old` has the same meaning in `new`."""
    if [v.name for v in new.variables] != [v.name for v in old.variables]:
        names = ", ".join(old.declared.layout.slots)
        raise ValueError(f"priors must keep the parameters and their order, {names}. Replace a joint prior whole.")
    for before, after in zip(old.variables, new.variables, strict=True):
        if (before.role, before.value, before.integer) != (after.role, after.value, after.integer):
            raise ValueError(
                f"Reweighting cannot fix, free or move {before.name!r}, or change whether it is an integer. "
                "Sample the new model instead."
            )
    for before, after in zip(old.variables, new.variables, strict=True):
        if before.unit == after.unit:
            continue
        # Adding or dropping a unit matters only if the likelihood converts it.
        old_value, new_value = (Evaluator(model).evaluate_likelihood(test_point[None])[0, 0] for model in (old, new))
        if (before.unit and after.unit) or old_value != new_value:
            raise ValueError(
                f"priors changes the unit of {before.name!r} from {before.unit!r} to {after.unit!r}, and the draws "
                "cannot be converted. State the new prior in the old unit, or sample the new model."
            )


def _replace_priors(model: Model, priors: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the model's declarations with some priors replaced. A bare prior keeps the old label, unit and period."""
    if not isinstance(priors, Mapping):
        raise TypeError(f'priors must be a dict, such as {{"a": stats.norm(0, 1)}}, not {priors!r:.80}.')
    key_by_name = {name: key for key in priors for name in _get_names(key)}
    if unknown := [name for name in key_by_name if name not in model.declared.layout.slots]:
        known = ", ".join(model.declared.layout.slots)
        raise ValueError(f"priors names {unknown[0]!r}, which is not a parameter. Use {known}.")
    parameters = {}
    for key, declaration in model.parameters.items():
        for new_key in dict.fromkeys(key_by_name.get(name, key) for name in _get_names(key)):
            prior = priors.get(new_key, declaration)
            keeps_metadata = new_key == key and isinstance(declaration, Parameter) and not isinstance(prior, Parameter)
            parameters[new_key] = replace(declaration, prior=prior) if keeps_metadata else prior
    return parameters


def _get_names(key: Any) -> tuple[str, ...]:
    return key if isinstance(key, tuple) else (key,)


class _HandWrittenSum:
    """The sum of two models' log-likelihoods, with the first one's blobs and in any of its calling conventions."""

    def __init__(self, model: Model, added: Model) -> None:
        self.terms = model.evaluate_likelihood, added.evaluate_likelihood
        self.layout, self.free_columns = model.declared.layout, model.declared.free_columns

    def __call__(self, /, *_vector_and_args: Any, **_named: Any) -> Any:
        if _named:
            name, slot = next(iter(self.layout.slots.items()))
            is_batch = np.ndim(_named[name]) > bool(slot.size)
            columns = _named if is_batch else {name: np.array([value]) for name, value in _named.items()}
            table = self.layout.build_table(columns)
        else:
            is_batch, table = np.ndim(_vector_and_args[0]) > 1, np.atleast_2d(_vector_and_args[0])
        points = table[:, self.free_columns]
        evaluate_old, evaluate_added = self.terms
        outputs = evaluate_old(points)
        in_support = outputs[:, 0] > -np.inf
        outputs[in_support, 0] += evaluate_added(points[in_support])[:, 0]
        if is_batch:
            return outputs
        return tuple(outputs[0]) if outputs.size > 1 else outputs.item()
