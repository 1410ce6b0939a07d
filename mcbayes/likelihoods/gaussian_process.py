"""Measurements whose noise is a Gaussian process plus independent errors."""

import importlib.util
import inspect
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from mcbayes.likelihoods.arguments import (
    NON_NEGATIVE,
    Argument,
    ConstantArgument,
    ParameterValues,
    count_parameter_sets,
    select_parameter_sets,
)
from mcbayes.likelihoods.covariance import CorrelatedNormal, factorize_symmetric_matrices
from mcbayes.likelihoods.curves import Curve
from mcbayes.likelihoods.derivatives import Direction, differentiate_argument, estimate_derivative
from mcbayes.likelihoods.family import FamilyLikelihood
from mcbayes.likelihoods.kernel_covariance import (
    BoundKernel,
    KernelValue,
    compute_dense_covariances,
    compute_distances,
    factorize_kernels,
)
from mcbayes.likelihoods.kernels import convert_to_kernel
from mcbayes.likelihoods.measurements import Normal
from mcbayes.likelihoods.predictors import get_abscissa_unit, is_numeric
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import convert_to_floats, get_unit, read_attribute_unit, validate_array

MAX_DENSE_DATA_COUNT = 4000  # a call takes about a second, and 128 MB per matrix
MAX_DENSE_POINT_COUNT = 5500  # data and new points together, in a prediction
MIN_SEMISEPARABLE_DATA_COUNT = 30  # measured: the dense solver is about as fast below it
# Variances added at new points, relative to the data's, until the joint covariance is numerically positive definite.
RELATIVE_JITTERS = (1e-12, 1e-10, 1e-8, 1e-6)


class GaussianProcess(Normal):
    """Measurements with correlated noise: y = mean + a Gaussian process + independent Gaussian errors.

    Args:
        x: The points, in any order and possibly repeated, shape (data,) or (data, coordinates).
        y: The measurements, shape (data,).
        mean: A constant, a parameter name or a function `f(x, ...)`. A function of the parameters alone, or one
            value per datum, also works, but does not predict at new x.
        kernel: The covariance function: from `mb.kernels`, or `kernel(x1, x2, ...)`, which takes two arrays that
            broadcast against each other and then parameters by name.
        sd: The standard deviation of the independent errors: a scalar or one per datum. It may be zero.
        scatter: Further independent noise (jitter), added to `sd` in quadrature.

    Raises:
        TypeError: If `kernel` is not a kernel, or `x` is not numeric.
        ValueError: If the data or a constant argument are invalid, or there are too many data for this kernel.
    """

    data_name: ClassVar = "y"
    domains: ClassVar = {"sd": NON_NEGATIVE, "scatter": NON_NEGATIVE}
    is_independent = False
    x: Array

    def __init__(self, x: Any, y: Any, mean: Any, kernel: Any, sd: Any, *, scatter: Any = None) -> None:
        FamilyLikelihood.__init__(self, y)
        if not self.observed.size:
            raise ValueError("y is empty. A Gaussian process needs at least one datum.")
        self._x_unit = get_abscissa_unit("x", x) or read_attribute_unit(x)
        self.x = self._validate_points(self.index.align("x", x))
        if len(self.x) != self.observed.size:
            raise ValueError(f"x has {len(self.x)} points for {self.observed.size} data. Give it one row per datum.")

        is_function = callable(mean) and not isinstance(mean, Argument)
        self._mean_function = mean if is_function else None
        self._first_mean_argument = next(iter(inspect.signature(mean).parameters), None) if is_function else None
        self._declare_argument("mean", Curve(mean, x) if self._first_mean_argument else mean, self.unit)
        self._declare_argument("sd", sd, self.unit)
        if scatter is not None:
            self._declare_argument("scatter", scatter, self.unit)
        self._kernel, kernel_arguments = BoundKernel.from_kernel(
            convert_to_kernel(kernel), self.unit or self._attribute_unit, self._x_unit
        )
        self.arguments |= kernel_arguments
        self._is_dense = not self._can_solve_in_linear_time()
        self._validate_kernel()

    def _validate_points(self, x: Any) -> Array:
        if not is_numeric(x):
            raise TypeError("x must hold numbers. Convert dates to a duration in the unit of the kernel, such as days.")
        if not get_unit(x) and self._x_unit is not None and (own_unit := read_attribute_unit(x)):
            x = convert_to_floats("x", x) << own_unit
        points = validate_array("x", x, self._x_unit if get_unit(x) else None)
        if points.ndim > 2:
            raise ValueError(f"x must have shape (points,) or (points, coordinates), not {points.shape}.")
        return points.reshape(-1) if points.ndim < 2 or points.shape[1] == 1 else points

    def _can_solve_in_linear_time(self) -> bool:
        is_long_series = self.x.ndim == 1 and len(self.x) >= MIN_SEMISEPARABLE_DATA_COUNT
        is_semiseparable = all(component.is_semiseparable for component in self._kernel.labels)
        return is_long_series and is_semiseparable and importlib.util.find_spec("celerite2") is not None

    def _validate_kernel(self) -> None:
        if self.x.ndim > 1 and not all(component.is_isotropic for component in self._kernel.labels):
            raise ValueError(f"{self._kernel.kernel!r} needs x of shape (data,), not {self.x.shape}.")
        if self._is_dense:
            _require_dense_size("y has", len(self.x), MAX_DENSE_DATA_COUNT)
        noise_arguments = [self.arguments[label] for label in self.domains if label in self.arguments]
        if all(isinstance(argument, ConstantArgument) for argument in noise_arguments):
            exact_points = self.x[self.compute_noise_sd({})[0] == 0]
            if len(np.unique(exact_points, axis=0)) < len(exact_points):
                raise ValueError("sd is zero at repeated x, so the covariance is singular. Give those data an error.")

    def _expose_curve(self) -> None:
        self.curve = self._evaluate_mean_at

    def _convert_arguments(self, units: DeclaredUnits) -> None:
        if self._first_mean_argument in units:  # only the model's names show that the function does not take x
            self.arguments, self._first_mean_argument = dict(self.arguments), None
            self._declare_argument("mean", self._mean_function, self.unit)
        super()._convert_arguments(units)

    def _replace_data(self, data: Any) -> None:
        super()._replace_data(data)
        if self.observed.size != len(self.x):
            raise ValueError(f"data has {self.observed.size} values, but x has {len(self.x)} points.")
        self._expose_curve()

    def jeffreys_powers(self, over: tuple[str, ...], fixed: frozenset[str]) -> None:
        return None

    @property
    def width(self) -> int:
        return self.observed.size ** (2 if self._is_dense else 1)

    @property
    def information_width(self) -> int:
        return self.observed.size**2

    @property
    def has_known_errors(self) -> bool:
        return not any(
            argument.names or getattr(argument, "optional_names", ())
            for label, argument in self.arguments.items()
            if label != "mean"
        )

    def build_distribution(self, values: ParameterValues) -> Any:
        if self._first_mean_argument in values:
            raise TypeError(
                f"Outside a Model, mean must take x first, but {self._first_mean_argument!r} is a parameter."
            )
        arguments = self._evaluate_arguments(values)
        kernels = self._kernel.evaluate(self.arguments, values)
        is_impossible = np.array([kernel.is_outside_domain() for kernel in kernels])[:, None]
        is_impossible = is_impossible | self._find_invalid_arguments(arguments)
        if self.has_known_errors:
            return CorrelatedNormal(arguments["mean"], self._constant_factor, is_impossible)
        noise_variances = self._compute_noise_variances(arguments, len(kernels))
        factor = factorize_kernels(kernels, self.x, self._distances, noise_variances)
        return CorrelatedNormal(arguments["mean"], factor, is_impossible)

    def compute_noise_sd(self, values: ParameterValues) -> Array:
        """Return the standard deviation of the independent errors, shape (n, data)."""
        arguments = {label: self.arguments[label].evaluate(values) for label in self.domains if label in self.arguments}
        return np.sqrt(self._compute_noise_variances(arguments, count_parameter_sets(values)))

    def draw_process(
        self,
        values: ParameterValues,
        x: Any,
        rng: np.random.Generator,
        *,
        repeat_count: int = 1,
        is_prior: bool = False,
    ) -> Array:
        """Draw the process at new points, given the data. Add `curve(values, x)` for the noise-free signal.

        Args:
            values: n parameter sets.
            x: m points.
            rng: The source of randomness.
            repeat_count: The number of consecutive draws for each parameter set.
            is_prior: Whether to ignore the data.

        Returns:
            Joint draws over the points, shape (n * repeat_count, m). NaN for a set at which the likelihood is zero.

        Raises:
            ValueError: If `x` is invalid, or has too many points for this kernel.
        """
        new_points = self._validate_points(x)
        if new_points.shape[1:] != self.x.shape[1:]:
            raise ValueError(f"x has shape {new_points.shape}, but the fitted points have shape {self.x.shape}.")
        points = np.concatenate([self.x, new_points])
        if self._is_dense:
            _require_dense_size("The data and the new x have", len(points), MAX_DENSE_POINT_COUNT)
        distances = compute_distances(points) if self._is_dense else None
        draws = np.empty((count_parameter_sets(values), repeat_count, len(new_points)))
        with np.errstate(all="ignore"):
            for row, set_draws in enumerate(draws):
                one_set = select_parameter_sets(values, slice(row, row + 1))
                normal_draws = rng.standard_normal((repeat_count, len(points)))
                set_draws[:] = self._transform_draws(one_set, points, distances, normal_draws, is_prior)
        return draws.reshape(len(draws) * repeat_count, len(new_points))

    def _transform_draws(
        self, values: ParameterValues, points: Array, distances: Array | None, normal_draws: Array, is_prior: bool
    ) -> Array | float:
        """Correct joint prior draws by the regression on their difference from the data (Matheron's rule)."""
        distribution: Any = self.build_distribution(values)
        if distribution.impossible.any() or not np.isfinite(distribution.factor.log_determinant).all():
            return np.nan
        data_count, kernels = len(self.x), self._kernel.evaluate(self.arguments, values)
        noise_variances = np.zeros((1, len(points)))
        noise_variances[:, :data_count] = self.compute_noise_sd(values) ** 2
        for relative_jitter in RELATIVE_JITTERS:
            jitter = relative_jitter * np.median(distribution.factor.variances)
            joint = factorize_kernels(kernels, points, distances, noise_variances + jitter)
            if np.isfinite(joint.log_determinant).all():
                break
        else:
            raise ValueError("kernel is not positive definite at the new x. Check that it is a covariance function.")
        prior_draws = joint.unwhiten(normal_draws)
        if is_prior:
            return prior_draws[:, data_count:]
        weights = np.zeros_like(prior_draws)
        differences = self.observed - distribution.location - prior_draws[:, :data_count]
        weights[:, :data_count] = distribution.factor.solve(differences)
        return (prior_draws + joint.multiply(weights))[:, data_count:]

    def information_root(self, values: ParameterValues, directions: list[Direction]) -> Array:
        if len(self.x) > MAX_DENSE_DATA_COUNT:
            raise ValueError(
                f"The Fisher information is limited to {MAX_DENSE_DATA_COUNT:,} data, not {len(self.x):,}."
            )
        compute_covariances = partial(self._compute_covariances, distances=compute_distances(self.x))
        factor = factorize_symmetric_matrices(compute_covariances(values))
        distribution = CorrelatedNormal(np.zeros((1, 1)), factor, self.build_distribution(values).impossible)
        columns = []
        for direction in directions:
            mean_derivative = differentiate_argument(self.arguments["mean"], values, direction)
            is_noise_parameter = any(
                argument.reads(direction[0]) for label, argument in self.arguments.items() if label != "mean"
            )
            derivative = estimate_derivative(compute_covariances, values, direction) if is_noise_parameter else 0.0
            columns.append(np.hstack(distribution.whiten(mean_derivative, np.asarray(derivative), None)))
        return np.stack(columns, axis=-1)

    @cached_property
    def _distances(self) -> Array | None:
        return compute_distances(self.x) if self._is_dense else None

    @cached_property
    def _constant_factor(self) -> Any:
        kernels = self._kernel.evaluate(self.arguments, {})
        return factorize_kernels(kernels, self.x, self._distances, self.compute_noise_sd({}) ** 2)

    def _evaluate_arguments(self, values: ParameterValues) -> dict[str, Array]:
        labels = [label for label in ("mean", *self.domains) if label in self.arguments]
        arguments = {label: self.arguments[label].evaluate(values) for label in labels}
        for label, value in arguments.items():
            if value.shape[1] not in (1, len(self.x)):
                raise ValueError(
                    f"{label} holds {value.shape[1]} values for {len(self.x)} data. Give one, or one each."
                )
        return arguments

    def _compute_noise_variances(self, arguments: dict[str, Array], set_count: int) -> Array:
        return np.broadcast_to(arguments["sd"] ** 2 + arguments.get("scatter", 0) ** 2, (set_count, len(self.x)))

    def _compute_covariances(self, values: ParameterValues, distances: Array) -> Array:
        kernels: list[KernelValue] = self._kernel.evaluate(self.arguments, values)
        return compute_dense_covariances(kernels, self.x, distances, self.compute_noise_sd(values) ** 2)

    def _evaluate_mean_at(self, values: ParameterValues, x: Any) -> Array:
        """Return the mean function, without the process, at any `x`; shape (n, points)."""
        if isinstance(mean := self.arguments["mean"], Curve):
            return mean.at(values, x)
        constant = mean.evaluate(values)
        if constant.shape[1] != 1:
            raise ValueError("mean has one value per datum, so it is unknown at new x. Write it as f(x, ...).")
        return constant + np.zeros((count_parameter_sets(values), len(self._validate_points(x))))


def _require_dense_size(subject: str, point_count: int, max_point_count: int) -> None:
    if point_count > max_point_count:
        raise ValueError(
            f"{subject} {point_count:,} points, and the dense solver's limit is {max_point_count:,}. Use fewer points; "
            "or for a time series, install celerite2 (pip install 'mcbayes[gp]') and build the kernel from "
            "Exponential, DampedOscillator and Matern of order 1.5, which take linear time."
        )
