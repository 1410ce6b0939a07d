"""The model: parameters with their priors, and a likelihood."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from mcbayes.model.callables import (
    BoundCallable,
    BoundFunction,
    BoundTerm,
    LikelihoodEvaluator,
    bind_function,
    make_infinite_value_error,
)
from mcbayes.model.declarations import ParameterKey, parse_blobs, parse_parameters, validate_names
from mcbayes.model.declared_prior import DeclaredPrior
from mcbayes.model.derived import ColumnSet, DerivedQuantity, TableMapper, bind_derived
from mcbayes.model.gradients import UserGradient
from mcbayes.model.layout import Layout
from mcbayes.model.parameter import Derived, Parameter
from mcbayes.model.returns import ReturnSpec
from mcbayes.model.start import read_start
from mcbayes.model.term import DeclaredUnits, Term
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array
from mcbayes.validation.arguments import validate_integer

# Heuristics: +inf is a pole if the log-prior is lower at this relative distance on both sides.
POLE_RELATIVE_STEP = 1e-9
POLE_SCALE_AT_ZERO = 1e-50

# Heuristics for the search for NaN values of `log_prior` beside the posterior draws.
NAN_CHECK_DRAW_COUNT = 1000
NAN_CHECK_STEP = 0.1  # times the difference between two draws
MAX_NAN_COUNT = 2


class Model:
    """A prior and a likelihood. A model is immutable.

    A callable whose arguments are parameter names is called by name. Any other receives one vector in declared order,
    including the fixed parameters. Methods take `points` of shape (n, d), over the sampled parameters `free`.

    Args:
        parameters: Maps each name to its prior: `(low, high)`, a scipy distribution, a `Mixture`, a `Conditional`,
            a number (fixed) or a `Parameter`; or maps a tuple of names to a joint prior. In a plain list of names,
            each has a flat prior on the real line, which `log_prior` can restrict.
        log_likelihood: A callable or a built-in likelihood. It is never called outside the prior's support.
        log_prior: A joint term that is added to the declared priors. It need not be normalized.
        args: Passed to the likelihood after the parameters, and to any other callable that requires them.
        blobs: Names for the extra numbers that the likelihood returns after the log-likelihood. If some are arrays,
            a dict of their lengths, with 1 for a number.
        derived: Maps names to functions of the parameters, or to `Derived`. Each returns a number or an array.
        vectorized: Whether the callables take an (n, d) array, or an array of n values for each name.
        by_name: Whether the likelihood is called by name. It is needed only if its signature is ambiguous.
        gradient: Takes the likelihood's arguments, and returns the derivatives of the log-likelihood as one vector in
            declared order. It is called only where the log-likelihood is finite. mcbayes differentiates the priors.
        backend: "jax" if the likelihood is a scalar JAX function, which mcbayes then compiles, batches and
            differentiates in float64.
        batch_size: The exact number of points in each call of a vectorized or JAX likelihood, and of its gradient.
            Shorter batches are padded, and the padding is not counted as calls.

    Raises:
        TypeError: An argument has an unsupported type, or a callable's signature does not match the parameters.
        ValueError: A prior is invalid, a name is repeated or unknown, or every parameter is fixed.
    """

    variables: tuple[Variable, ...]
    """The columns of a result: parameters, then blobs, then derived quantities. A derived array is one variable."""
    free: tuple[Variable, ...]
    """The sampled parameters. A Dirichlet's last element is not one, because the others determine it."""
    blobs: tuple[str, ...]
    """The name of each scalar blob, and of each element of an array."""
    likelihood: Any
    log_prior: Any
    vectorized: bool
    batch_size: int | None
    evaluate_likelihood: LikelihoodEvaluator
    """Maps points in the prior's support to their log-likelihood and blobs, shape (n, 1 + blobs)."""
    declared: DeclaredPrior
    parameter_units: DeclaredUnits
    """The declared unit of each parameter; for a vector, of each element."""
    prior_term: BoundFunction | None
    """`log_prior`, bound to the parameter table."""
    _layout_with_blobs: Layout
    _derived: Sequence[DerivedQuantity]
    _arguments: dict[str, Any]

    def __init__(
        self,
        parameters: Mapping[Any, Any] | Sequence[str],
        log_likelihood: Callable[..., Any] | Term,
        log_prior: Callable[..., Any] | Term | None = None,
        *,
        args: Sequence[Any] = (),
        blobs: Sequence[str] | Mapping[str, int] = (),
        derived: Mapping[str, Callable[..., Any] | Derived] | None = None,
        vectorized: bool = False,
        by_name: bool | None = None,
        gradient: Callable[..., Any] | None = None,
        backend: str = "numpy",
        batch_size: int | None = None,
    ) -> None:
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple, not {type(args).__name__}. For one argument write args=(data,).")
        if batch_size is not None:
            batch_size = validate_integer("batch_size", batch_size, 1)
        _validate_backend(backend, log_likelihood, gradient, vectorized, batch_size)
        parameters = parse_parameters(parameters)
        derived = {} if derived is None else derived
        blob_sizes = parse_blobs(blobs)
        options: dict[str, Any] = {"args": tuple(args), "vectorized": vectorized, "by_name": by_name}
        functions = {"log_likelihood": log_likelihood, "log_prior": log_prior}
        likelihood_options = {"gradient": gradient, "backend": backend, "batch_size": batch_size}

        declared = DeclaredPrior(parameters)
        layout = declared.layout
        validate_names([*{*layout.slots, *layout.column_names}, *blob_sizes])
        layout_with_blobs = layout.add_columns(blob_sizes)
        blobs = tuple(validate_names(layout_with_blobs.column_names)[layout.column_count :])
        parameter_units = _collect_units(declared)
        if isinstance(log_likelihood, Term):
            log_likelihood = log_likelihood.with_units(parameter_units)
        if isinstance(log_prior, Term):
            log_prior = log_prior.with_units(parameter_units)

        quantities = bind_derived(derived, layout, layout_with_blobs, options)
        array_sizes = tuple(size or 1 for size in blob_sizes.values()) if any(blob_sizes.values()) else ()
        return_spec = ReturnSpec("log_likelihood", blobs, blob_sizes=array_sizes)
        evaluator = _bind_likelihood(log_likelihood, gradient, backend, declared, return_spec, batch_size, options)
        derived_variables = [quantity.variable for quantity in quantities]
        likelihood = evaluator.bound_function
        prior = None if log_prior is None else bind_function(log_prior, layout, ReturnSpec("log_prior"), **options)
        vars(self).update(
            variables=(*declared.variables, *(Variable(name, "blob") for name in blobs), *derived_variables),
            free=tuple(declared.variables[column] for column in declared.free_columns),
            blobs=blobs,
            likelihood=likelihood.term if isinstance(likelihood, BoundTerm) else log_likelihood,
            log_prior=prior.term if isinstance(prior, BoundTerm) else log_prior,
            vectorized=vectorized,
            batch_size=batch_size,
            evaluate_likelihood=evaluator,
            declared=declared,
            parameter_units=parameter_units,
            prior_term=prior,
            _layout_with_blobs=layout_with_blobs,
            _derived=quantities,
            _arguments={
                "parameters": parameters,
                "blobs": blob_sizes,
                "derived": dict(derived),
                **functions,
                **options,
                **likelihood_options,
            },
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Model is immutable. Use model.replace(...) for a copy with another {name}.")

    def __repr__(self) -> str:
        lines = ["Model with a log_prior" if self.prior_term else "Model"]
        variables = {variable.name: variable for variable in self.variables}
        for name, slot in self._layout_with_blobs.slots.items():
            texts = {column: _describe_variable(variables[column]) for column in slot.column_names}
            if slot.size and len(set(texts.values())) == 1:
                texts = {f"{name}[0..{slot.size - 1}]": texts[slot.column_names[0]]}
            lines += [f"  {column}: {text}" for column, text in texts.items()]
        lines += [f"  {quantity.variable.name}: derived" for quantity in self._derived]
        return "\n".join(lines)

    @property
    def parameters(self) -> Mapping[ParameterKey, Any]:
        """The parameters as declared."""
        return MappingProxyType(self._arguments["parameters"])

    @property
    def priors(self) -> dict[ParameterKey, Any]:
        """Each prior as declared, without its `Parameter`."""
        return {key: value.prior if isinstance(value, Parameter) else value for key, value in self.parameters.items()}

    @property
    def has_gradient(self) -> bool:
        """Whether the likelihood has a gradient, from `gradient` or from JAX."""
        return self.evaluate_likelihood.gradient is not None

    def replace(self, **changes: Any) -> Model:
        """Return a new model with some of the constructor's arguments changed.

        Args:
            **changes: Arguments of `Model`. A new `log_likelihood` removes the old one's `gradient`; a built-in one
                also removes `blobs`, `backend` and `batch_size`.
        """
        arguments = dict(self._arguments)
        if changes.get("log_likelihood", arguments["log_likelihood"]) is not arguments["log_likelihood"]:
            arguments["gradient"] = None
        if isinstance(changes.get("log_likelihood"), Term):
            arguments |= {"blobs": (), "backend": "numpy", "batch_size": None}
        return Model(**arguments | changes)

    def evaluate_prior(self, points: Array, *, probing: bool = False) -> Array:
        """Return the log of the declared priors plus `log_prior`, shape (n,), which is -inf outside the support.

        Args:
            points: Shape (n, d).
            probing: Whether to return NaN and +inf unchanged. Otherwise NaN and poles become -inf.

        Raises:
            ValueError: `log_prior` is +inf on more than an isolated point.
            RunStoppedError: Cancellation is enabled and was requested. It is polled after each call of `log_prior`.
        """
        points = np.asarray(points, float)
        values = self.declared.compute_log_density(points)
        is_inside = values > -np.inf
        if self.prior_term is None or not is_inside.any():
            return values
        with np.errstate(all="ignore"):
            values[is_inside] += self.prior_term.evaluate_rows(self.declared.expand_points(points[is_inside]))[:, 0]
        is_defined = values < np.inf
        if probing or is_defined.all():
            return values
        for point in points[values == np.inf]:
            step = POLE_RELATIVE_STEP * np.where(point == 0, POLE_SCALE_AT_ZERO, np.abs(point))
            step *= ~self.declared.is_integer
            if np.any(self.evaluate_prior(np.array([point - step, point + step]), probing=True) == np.inf):
                raise make_infinite_value_error("log_prior", self.format_point(point))
        return np.where(is_defined, values, -np.inf)

    def check_prior_near(self, draws: Array) -> None:
        """Raise ValueError if `log_prior` is NaN beside the posterior draws (n, d), where it truncates the result."""
        if self.prior_term is None:
            return
        draws = draws[:: 1 + len(draws) // NAN_CHECK_DRAW_COUNT]
        differences = draws - np.roll(draws, len(draws) // 2, axis=0)
        neighbors = draws + NAN_CHECK_STEP * differences * ~self.declared.is_integer
        is_nan = np.isnan(self.evaluate_prior(neighbors, probing=True))
        if is_nan.sum() > MAX_NAN_COUNT:
            raise ValueError(
                f"log_prior returned NaN at {self.format_point(neighbors[is_nan.argmax()])}, where the posterior has "
                "mass. Return -inf to exclude that point, or declare bounds."
            )

    def split_by_name(self, points: Array) -> dict[str, Array]:
        """Return the values of each declared name, including fixed ones: shape (n,), or (n, size) for a vector."""
        return self.declared.layout.split_by_name(self.declared.expand_points(points))

    def compute_columns(self, points: Array, blobs: Array | None = None) -> dict[str, Array]:
        """Return the values of every variable, shape (n,) each, given the likelihood's blobs, shape (n, blobs).

        A derived quantity is NaN where its function raises, or returns a value outside its bounds.
        """
        return self.evaluate_columns(points, blobs).columns

    def evaluate_columns(
        self, points: Array, blobs: Array | None = None, map_rows: TableMapper | None = None
    ) -> ColumnSet:
        """Return the values of `compute_columns`, with the variables and errors of the derived quantities."""
        layout, parameter_count = self._layout_with_blobs, self.declared.layout.column_count
        columns = np.empty((layout.column_count, len(points)))
        block_size = 1 + MAX_BLOCK_ELEMENTS // parameter_count
        for first in range(0, len(points), block_size):
            block = slice(first, first + block_size)
            columns[:parameter_count, block] = self.declared.expand_points(points[block]).T
        if self.blobs:
            columns[parameter_count:] = np.asarray(blobs).T
        values = ColumnSet(layout, dict(zip(layout.column_names, columns, strict=True)))
        for quantity in self._derived:
            values.add_derived(quantity, map_rows)
        return values

    def format_point(self, point: Array) -> str:
        """Format one point, shape (d,), as `a=1, b=2`."""
        table = self.declared.expand_points(np.asarray(point, float)[None])
        return self.declared.layout.format_row(table[0])

    def parse_start(self, start: Mapping[str, Any]) -> Array:
        """Convert values by name to a point, shape (d,), with NaN for omitted names. See `read_start`."""
        return read_start(self.declared, start)


def _validate_backend(
    backend: str, log_likelihood: Any, gradient: Any, vectorized: bool, batch_size: int | None
) -> None:
    if backend not in ("numpy", "jax"):
        raise ValueError(f"backend must be 'numpy' or 'jax', not {backend!r}.")
    if gradient is not None and (isinstance(gradient, Term) or not callable(gradient)):
        raise TypeError(f"gradient must be a function with the arguments of log_likelihood, not {gradient!r:.80}.")
    if isinstance(log_likelihood, Term) and (backend == "jax" or batch_size):
        option = "backend" if backend == "jax" else "batch_size"
        raise TypeError(f"A built-in likelihood does not use {option}. Omit {option}=.")
    if backend == "jax" and (vectorized or gradient is not None):
        option = "vectorized" if vectorized else "gradient"
        raise ValueError(f"backend='jax' batches and differentiates a function of one point. Omit {option}=.")
    if batch_size and backend != "jax" and not vectorized:
        raise ValueError(f"batch_size={batch_size} needs vectorized=True or backend='jax'.")


def _bind_likelihood(
    log_likelihood: Any,
    gradient: Any,
    backend: str,
    declared: DeclaredPrior,
    return_spec: ReturnSpec,
    batch_size: int | None,
    options: Mapping[str, Any],
) -> LikelihoodEvaluator:
    layout, options = declared.layout, {**options, "is_likelihood": True, "batch_size": batch_size}
    likelihood = bind_function(log_likelihood, layout, return_spec, **options)
    if backend == "jax":
        from mcbayes.model.jax_backend import JaxCallable  # JAX is optional, and slow to import

        assert isinstance(likelihood, BoundCallable)
        compiled = JaxCallable(log_likelihood, layout, likelihood.call_plan, likelihood.return_spec, False, batch_size)
        return LikelihoodEvaluator(compiled, declared.expand_points, compiled)
    if gradient is None:
        return LikelihoodEvaluator(likelihood, declared.expand_points)
    bound_gradient = bind_function(gradient, layout, ReturnSpec("gradient", is_log_density=False), **options)
    assert isinstance(bound_gradient, BoundCallable)
    return LikelihoodEvaluator(likelihood, declared.expand_points, UserGradient(bound_gradient))


def _describe_variable(variable: Variable) -> str:
    return f"fixed at {variable.value:g}" if variable.role == "fixed" else variable.prior or variable.role


def _collect_units(declared: DeclaredPrior) -> DeclaredUnits:
    units = [variable.unit for variable in declared.variables]
    return {
        name: tuple(units[column] for column in slot.columns) if slot.size else units[slot.first_column]
        for name, slot in declared.layout.slots.items()
    }
