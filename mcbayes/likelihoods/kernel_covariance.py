"""A kernel at given parameter values, and the factorized covariance of points under it."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.likelihoods.arguments import (
    NON_NEGATIVE,
    POSITIVE,
    Argument,
    ParameterValues,
    build_argument,
    count_parameter_sets,
    split_parameter_sets,
)
from mcbayes.likelihoods.covariance import factorize_symmetric_matrices, require_symmetric
from mcbayes.likelihoods.kernels import FunctionKernel, Kernel, KernelComponent
from mcbayes.likelihoods.units import iterate_unit_texts, require_matching_scale
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import convert_to_floats, exponentiate_unit


class KernelFunctionArgument(Argument):
    """The parameters of a `FunctionKernel`, which it receives without unit conversion."""

    def __init__(self, kernel: FunctionKernel, y_unit: Any, x_unit: Any) -> None:
        self.names, self.optional_names = kernel.parameter_names
        self._y_unit, self._x_unit = y_unit, x_unit

    def reads(self, name: str) -> bool:
        return name in self.names or name in self.optional_names

    def with_units(self, units: DeclaredUnits) -> Argument:
        data_units = [unit for unit in (self._y_unit, self._x_unit) if unit is not None]
        for name, text in iterate_unit_texts(tuple(filter(self.reads, units)) if data_units else (), units):
            require_matching_scale("kernel", name, text, data_units, has_unitless_x=self._x_unit is None)
        return self

    def evaluate(self, values: ParameterValues) -> Array:
        """Return the keyword arguments of each parameter set, as an object array of shape (n or 1, 1)."""
        inputs = {name: value for name, value in values.items() if self.reads(name)}
        return np.array(split_parameter_sets(inputs), object)[:, None]


@dataclass(frozen=True)
class BoundKernel:
    """A kernel whose components refer to a likelihood's arguments.

    Attributes:
        kernel: The user's kernel.
        labels: For each component, the keys of its arguments in the likelihood's `arguments`.
        y_unit: The unit of the data, or None.
    """

    kernel: Kernel
    labels: Mapping[KernelComponent, tuple[str, ...]]
    y_unit: Any

    @classmethod
    def from_kernel(cls, kernel: Kernel, y_unit: Any, x_unit: Any) -> tuple[BoundKernel, dict[str, Argument]]:
        """Return the bound kernel and its arguments. Raises ValueError for an invalid constant."""
        units = {"amplitude": y_unit, "length": x_unit, "period": x_unit}
        components = dict.fromkeys(component for product in kernel.products for component in product)
        arguments: dict[str, Argument] = {}
        labels = {}
        for index, component in enumerate(components):
            if arrays := [name for name, value in component.declarations.items() if np.size(value) != 1]:
                raise ValueError(f"{arrays[0]} of {component!r} must be one number, a parameter name or a function.")
            own_arguments = {
                name: build_argument(name, declaration, 1, _get_domain(name), units.get(name))
                for name, declaration in component.declarations.items()
            }
            if isinstance(component, FunctionKernel):
                own_arguments = {"function": KernelFunctionArgument(component, y_unit, x_unit)}
            labels[component] = tuple(f"kernel[{index}].{name}" for name in own_arguments)
            arguments.update(zip(labels[component], own_arguments.values(), strict=True))
        return cls(kernel, labels, y_unit), arguments

    def evaluate(self, arguments: Mapping[str, Argument], values: ParameterValues) -> list[KernelValue]:
        """Return the kernel at each parameter set. Raises ValueError if an argument is a vector."""
        columns = {}
        for label in (label for labels in self.labels.values() for label in labels):
            column = arguments[label].evaluate(values)
            if column.shape[1] != 1:
                raise ValueError(f"{label} must be one number, but holds {column.shape[1]} values.")
            columns[label] = column[:, 0]
        return [
            KernelValue(self, {label: column[row % len(column)] for label, column in columns.items()})
            for row in range(count_parameter_sets(values))
        ]


@dataclass(frozen=True)
class KernelValue:
    """A kernel with the value of each argument for one parameter set."""

    bound: BoundKernel
    arguments: Mapping[str, Any]

    def is_outside_domain(self) -> bool:
        """Return whether an argument is invalid. NaN is excluded, so that the sampler reports it."""
        numbers = ((label, value) for label, value in self.arguments.items() if not isinstance(value, dict))
        return any(value == value and not _get_domain(label).contains(value) for label, value in numbers)

    def compute_matrix(self, points: Array, distances: Array) -> Array:
        """Return the covariance of `points` (m,) or (m, coordinates), whose `distances` have shape (m, m)."""
        matrices = {each: self._compute_component(each, points, distances) for each in self.bound.labels}
        return self._combine_components(matrices)

    def build_celerite_term(self) -> Any:
        from celerite2 import terms

        try:
            return self._combine_components(
                {each: each.build_celerite_term(terms, *self._select_arguments(each)) for each in self.bound.labels}
            )
        except ArithmeticError:  # celerite2 computes with Python floats, which raise where numpy returns inf or NaN
            return terms.RealTerm(a=np.nan, c=np.nan)

    def _select_arguments(self, component: KernelComponent) -> Iterable[Any]:
        return (self.arguments[label] for label in self.bound.labels[component])

    def _combine_components(self, operands: Mapping[KernelComponent, Any]) -> Any:
        products = (
            functools.reduce(operator.mul, (operands[component] for component in product))
            for product in self.bound.kernel.products
        )
        return functools.reduce(operator.add, products)

    def _compute_component(self, component: KernelComponent, points: Array, distances: Array) -> Array:
        if not isinstance(component, FunctionKernel):
            return component.compute_covariance(distances, *self._select_arguments(component))
        [parameters] = self._select_arguments(component)
        result = component.function(points[:, None].copy(), points[None].copy(), **parameters)
        matrix = convert_to_floats("The result of kernel", result, exponentiate_unit(self.bound.y_unit, 2))
        if matrix.shape not in ((), distances.shape):
            raise ValueError(
                f"kernel returned shape {matrix.shape}, but {len(points)} points need {distances.shape}. It receives "
                f"x1 of shape {points[:, None].shape} and x2 of shape {points[None].shape}: combine them elementwise."
            )
        matrix = np.broadcast_to(matrix, distances.shape)
        require_symmetric("kernel", matrix)
        return matrix


def compute_distances(points: Array) -> Array:
    """Return the Euclidean distances, shape (m, m), between `points` of shape (m,) or (m, coordinates)."""
    if points.ndim == 1:
        return np.abs(points[:, None] - points)
    return np.sqrt(sum((column[:, None] - column) ** 2 for column in points.T))


def compute_dense_covariances(
    kernels: Sequence[KernelValue], points: Array, distances: Array, noise_variances: Array
) -> Array:
    """Return the covariance matrices, shape (n, m, m), with `noise_variances` (n, m) added to their diagonals."""
    matrices = np.array([kernel.compute_matrix(points, distances) for kernel in kernels])
    np.einsum("nii->ni", matrices)[:] += noise_variances
    return matrices


def factorize_kernels(
    kernels: Sequence[KernelValue], points: Array, distances: Array | None, noise_variances: Array
) -> Any:
    """Factorize the matrices of `compute_dense_covariances`; in linear time if `distances` is None."""
    if distances is not None:
        return factorize_symmetric_matrices(compute_dense_covariances(kernels, points, distances, noise_variances))
    from mcbayes.likelihoods.semiseparable import SemiseparableCovariance  # imports the optional celerite2

    return SemiseparableCovariance([kernel.build_celerite_term() for kernel in kernels], points, noise_variances)


def _get_domain(label: str) -> Any:
    return NON_NEGATIVE if label.endswith("amplitude") else POSITIVE
