"""`fit`: a posterior from a `curve_fit`-style function and data with Gaussian errors."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.api.sampling import sample
from mcbayes.likelihoods import Curve, Normal
from mcbayes.likelihoods.covariance import ConstantCovariance
from mcbayes.likelihoods.predictors import iterate_columns
from mcbayes.model.conditional import Conditional
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.results.posterior import Posterior
from mcbayes.validation.alignment import DataIndex
from mcbayes.validation.data import (
    convert_attribute_unit,
    convert_to_floats,
    exponentiate_unit,
    get_attribute_unit_text,
    get_mask,
    get_unit,
    is_data_array,
    require_elements,
    require_exact_integers,
    validate_column,
)

MIN_NAME_SIMILARITY = 0.49  # heuristic: two names that share half of their characters are alike


def fit(
    f: Callable[..., Any],
    x: Any,
    y: Any,
    sigma: Any,
    priors: Mapping[Any, Any],
    *,
    log_prior: Any = None,
    derived: Mapping[str, Any] | None = None,
    **sample_options: Any,
) -> Posterior:
    """Fit `y = f(x, ...)` to data with Gaussian errors. Rows that are masked in `x`, `y` or `sigma` are left out.

    Args:
        f: Takes `x`, then the parameters. They are matched by name, or else in the order of `priors`.
        x: Anything that `f` accepts: an array of any shape, a table, a dict, dates, another object or None.
        y: The measurements, in the shape that `f` returns.
        sigma: One error for all, an error bar for each, a covariance matrix, or the name of a parameter that is
            the unknown error. Errors are absolute: they are never rescaled to suit the residuals.
        priors: Each parameter's prior, as for `Model`.
        log_prior: A constraint or joint term, as for `Model`.
        derived: Functions of the parameters to report beside them, as for `Model`.
        **sample_options: Passed to `sample`.

    Returns:
        The posterior, as from `sample`.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: The data are invalid, `priors` does not match the arguments of `f`, or `sample` raised it.
    """
    return sample(build_curve_model(f, x, y, sigma, priors, log_prior=log_prior, derived=derived), **sample_options)


def build_curve_model(
    f: Callable[..., Any], x: Any, y: Any, sigma: Any, priors: Mapping[Any, Any], **options: Any
) -> Model:
    """Return the model that `fit` samples, from the same arguments. `options` are passed to `Model`."""
    if not callable(f):
        raise TypeError(f"f must be a function of x and the parameters, got {f!r:.60}.")
    if not isinstance(priors, Mapping):
        raise TypeError('priors must map each parameter to its prior, such as {"slope": (-10, 10)}.')
    if isinstance(y, str):
        raise TypeError('x and y must be the data themselves, not their names. Pass columns, such as table["x"].')
    if sigma is None:
        raise TypeError('sigma is needed. If the errors are unknown, give a name such as "noise", and a prior for it.')
    names = [name for key in priors for name in (key if isinstance(key, tuple) else [key])]
    if isinstance(sigma, str) and sigma not in names:
        raise ValueError(f"sigma names the parameter {sigma!r}, which has no prior. Add one, such as (0, 10).")
    consumers = [sigma]
    for declared in priors.values():
        if isinstance(prior := getattr(declared, "prior", declared), Conditional):
            consumers += prior.arguments.values()
    non_curve_names = {other for other in consumers if isinstance(other, str)}
    non_curve_names.update(*(inspect.signature(other).parameters for other in consumers if callable(other)))
    f, curve_names = _bind_parameter_names(f, names, non_curve_names)
    return Model(priors, _build_likelihood(Curve(f, x, curve_names), x, y, sigma), **options)


def _bind_parameter_names(
    f: Callable[..., Any], names: list[str], non_curve_names: set[str]
) -> tuple[Callable[..., Any], list[str]]:
    """Return `f` as a function that takes parameters by name, and the names of those parameters."""
    arguments = list(inspect.signature(f).parameters.values())
    kinds = {argument.kind for argument in arguments}
    named_arguments = [
        argument for argument in arguments[1:] if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    ]
    argument_names = [argument.name for argument in named_arguments]
    curve_names = [name for name in names if name in argument_names or name not in non_curve_names]
    missing = [
        argument.name
        for argument in named_arguments
        if argument.default is argument.empty and argument.name not in names
    ]
    unknown = [name for name in curve_names if name not in argument_names]
    has_var_keyword = inspect.Parameter.VAR_KEYWORD in kinds
    if (
        not missing
        and (has_var_keyword or not unknown)
        and all(argument.kind is not argument.POSITIONAL_ONLY for argument in named_arguments)
    ):
        return f, curve_names
    # By position, each name must reach the argument that it resembles, and no unknown name may replace a default.
    is_order_consistent = not any(
        _resembles_other_argument(name, position, argument_names) for position, name in enumerate(curve_names)
    )
    required_count = sum(argument.default is argument.empty for argument in named_arguments)
    if is_order_consistent and (
        len(curve_names) == required_count
        or (len(curve_names) > required_count and inspect.Parameter.VAR_POSITIONAL in kinds)
    ):
        return _PositionalFunction(f, curve_names), curve_names
    mismatches = [f"{', '.join(missing)} has no prior"] * bool(missing)
    mismatches += [f"f does not take {', '.join(map(str, unknown))}"] * bool(unknown)
    raise ValueError(
        f"f takes {inspect.signature(f)} and priors holds {', '.join(map(str, names))}: {', and '.join(mismatches)}. "
        "Write f(x, a, b, ...), and give a prior or a fixed number for each argument after x, under the same name."
    )


def _resembles_other_argument(name: str, position: int, arguments: list[str]) -> bool:
    """Return whether `name` is more similar to another argument than to the one at `position`."""
    if name in arguments:
        return arguments.index(name) != position
    similarities = [difflib.SequenceMatcher(None, str(name).lower(), other.lower()).ratio() for other in arguments]
    return max(similarities, default=0) > max([MIN_NAME_SIMILARITY, *similarities[position : position + 1]])


@dataclass(frozen=True)
class _PositionalFunction:
    """`function`, which takes the parameters `names` by position, as a function that takes them by name."""

    function: Callable[..., Any]
    names: list[str]

    def __call__(self, x: Any, /, **values: Any) -> Any:
        return self.function(x, *[values[name] for name in self.names])


def _build_likelihood(curve: Curve, x: Any, y: Any, sigma: Any) -> Normal:
    """Align and flatten the data, and drop masked rows. Error messages index the rows before any are dropped."""
    unit, unit_text = get_unit(y), get_attribute_unit_text(y)
    y_values = convert_to_floats("y", y, unit)
    require_exact_integers("y", y)
    size, index = y_values.size, DataIndex.from_data("y", y, y_values.shape)
    is_parameter = isinstance(sigma, str) or callable(sigma)
    is_matrix = not is_parameter and convert_to_floats("sigma", sigma, get_unit(sigma)).shape == (size, size)
    sigma = convert_attribute_unit("sigma", sigma, unit_text, 2 if is_matrix else 1)
    sigma = index.align_matrix("sigma", sigma) if is_matrix else index.align("sigma", sigma)

    is_masked = _find_masked_data([y, *iterate_columns(x), None if is_matrix else sigma], size)
    if size and is_masked.all():
        raise ValueError("Every row of x, y or sigma is masked, so nothing is left to fit.")
    index.kept = ~is_masked if is_masked.any() else None
    data = _attach_unit(validate_column("y", np.where(is_masked, 0, y_values.ravel()))[~is_masked], unit)
    if is_data_array(y) and unit_text is not None:
        data = type(y)(data, attrs={"units": unit_text})
    mean = curve.with_data_index(index)

    if is_parameter:
        return Normal(data, mean, sigma)
    if is_matrix:
        return Normal(
            data, mean, cov=ConstantCovariance("sigma", sigma, size, exponentiate_unit(unit, 2), kept=~is_masked)
        )
    errors = convert_to_floats("sigma", sigma, unit)
    if errors.ndim and errors.squeeze().shape in (index.shape, (size,)):
        sigma = _attach_unit(np.where(is_masked, 1, errors.ravel()), unit if get_unit(sigma) else None)
    errors = validate_column("sigma", sigma, unit, size)
    require_elements("sigma", errors, errors > 0, "positive")
    return Normal(data, mean, _attach_unit(errors[~is_masked] if errors.ndim else errors, unit))


def _find_masked_data(arrays: list[Any], size: int) -> Array:
    """Return which of `size` data are masked in any array that has an entry, a row or a column for each."""
    is_masked = np.zeros(size, bool)
    for mask in map(get_mask, arrays):
        if mask is None:
            continue
        if mask.size == size or mask.shape[-1:] == (size,):
            is_masked |= mask.reshape(-1, size).any(axis=0)
        elif mask.shape[:1] == (size,):
            is_masked |= mask.reshape(size, -1).any(axis=1)
    return is_masked


def _attach_unit(array: Array, unit: Any) -> Any:
    return array if unit is None else array << unit
