"""Likelihoods for continuous measurements."""

from typing import Any, ClassVar

import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln, polygamma

from mcbayes.likelihoods.arguments import NON_NEGATIVE, POSITIVE, ConstantArgument, FunctionArgument, ParameterValues
from mcbayes.likelihoods.covariance import ConstantCovariance, CorrelatedNormal, CovarianceFactor, factorize_covariances
from mcbayes.likelihoods.deviance import compute_poisson_deviance, compute_signed_root
from mcbayes.likelihoods.family import ArgumentValues, FamilyLikelihood, xlogy
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import convert_attribute_unit, exponentiate_unit, require_elements

LOG_SQRT_TWO_PI = 0.5 * np.log(2 * np.pi)
MIN_ASYMPTOTIC_DOF = 2000  # heuristic: above it, the exact information of dof suffers from cancellation
MAX_PLAIN_LOG_DOF = 100  # below it, log(1 + x) adds an error under 1e-14 per datum, and is twice as fast as log1p


class Normal(FamilyLikelihood):
    """Measurements with Gaussian errors.

    Args:
        x: The measurements, shape (data,).
        mean: The expected values.
        sd: The standard deviation: a scalar or one per datum.
        variance: The variance, as an alternative to `sd`.
        cov: A covariance matrix, shape (data, data), or a function of parameters that returns one. A constant
            matrix is factorized once.
        scatter: Intrinsic scatter, added to the errors in quadrature. With `cov`, it must be a scalar.

    Raises:
        TypeError: Unless exactly one of `sd`, `variance` and `cov` is given.
        ValueError: If the data or a constant argument are invalid.
    """

    domains: ClassVar = {"sd": POSITIVE, "variance": POSITIVE, "scatter": NON_NEGATIVE}
    information_powers: ClassVar = {
        "mean": {"sd": (-1, 0), "variance": (-0.5, 0)},
        "sd": {"sd": (-1, 0)},
        "variance": {"variance": (-1, 0)},
    }
    covariance: ConstantCovariance | None = None  # when `cov` is a constant

    def __init__(
        self, x: Any, mean: Any, sd: Any = None, *, variance: Any = None, cov: Any = None, scatter: Any = None
    ) -> None:
        if sum(value is not None for value in (sd, variance, cov)) != 1:
            raise TypeError("Give exactly one of sd, variance and cov.")
        super().__init__(x)
        self._declare_argument("mean", mean, self.unit)
        self.is_independent = cov is None
        if sd is not None:
            self._declare_argument("sd", sd, self.unit)
        elif variance is not None:
            self._declare_argument("variance", variance, exponentiate_unit(self.unit, 2))
        elif callable(cov):
            function = FunctionArgument("cov", cov, (self.observed.size,) * 2, exponentiate_unit(self.unit, 2))
            function.index = self.index
            self.arguments["cov"] = function
        else:
            cov = self.index.align_matrix("cov", convert_attribute_unit("cov", cov, self._unit_text, 2))
            is_factorized = isinstance(cov, ConstantCovariance)
            self.covariance = (
                cov
                if is_factorized
                else ConstantCovariance("cov", cov, self.observed.size, exponentiate_unit(self.unit, 2))
            )
            self.arguments["cov"] = ConstantArgument(self.covariance.matrix)
        if scatter is not None:
            self._declare_argument("scatter", scatter, self.unit)

    @property
    def width(self) -> int:
        return self.observed.size ** (1 if self.is_independent or self.covariance else 2)

    def build_distribution(self, values: ParameterValues) -> Any:
        return (
            super().build_distribution(values)
            if self.is_independent
            else self._build_correlated_normal(self._evaluate_arguments(values))
        )

    @property
    def has_known_errors(self) -> bool:
        noise_arguments = [argument for label, argument in self.arguments.items() if label != "mean"]
        return all(isinstance(argument, ConstantArgument) for argument in noise_arguments)

    def _compute_total(self, values: ParameterValues) -> Array:
        if self.is_independent:
            return super()._compute_total(values)
        return self._compute_total_and_residuals(self.build_distribution(values))[0]

    def _compute_total_and_residuals(self, distribution: Any) -> tuple[Array, Array]:
        if self.is_independent:
            return super()._compute_total_and_residuals(distribution)
        return distribution.compute_joint_logpdf(self.observed)

    def _compute_residuals(self, x: Array, arguments: ArgumentValues) -> Array:
        return (x - arguments["mean"]) / _compute_total_sd(arguments)

    def _build_correlated_normal(self, arguments: ArgumentValues) -> CorrelatedNormal:
        factor: CovarianceFactor
        if self.covariance is None:
            factor = factorize_covariances(arguments["cov"], arguments.get("scatter"))
        else:
            factor = self.covariance.with_scatter(arguments["scatter"]) if "scatter" in arguments else self.covariance
        return CorrelatedNormal(arguments["mean"], factor, self._find_invalid_arguments(arguments))

    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array:
        sd = _compute_total_sd(arguments)
        terms = (x - arguments["mean"]) * (np.sqrt(0.5) / sd)
        terms *= terms
        return np.subtract(-LOG_SQRT_TWO_PI - np.log(sd), terms, out=terms)

    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        return stats.norm, {"loc": arguments["mean"], "scale": _compute_total_sd(arguments)}

    def _whiten_derivatives(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> list[Array]:
        if not self.is_independent:
            diagonal_derivative = 2 * arguments["scatter"] * derivatives["scatter"] if "scatter" in arguments else None
            return self._build_correlated_normal(arguments).whiten(
                derivatives["mean"], None if self.covariance else derivatives["cov"], diagonal_derivative
            )
        sd = _compute_total_sd(arguments)
        return [derivatives["mean"] / sd, np.sqrt(2) * _differentiate_total_sd(arguments, derivatives) / sd]


class StudentT(FamilyLikelihood):
    """Measurements with Student's t errors, for fits that are robust to outliers.

    Args:
        x: The measurements, shape (data,).
        mean: The location of each distribution.
        sd: The scale, which equals the standard deviation in the limit of large `dof`.
        dof: The degrees of freedom. Smaller values give heavier tails.
        scatter: Intrinsic scatter, added to `sd` in quadrature.
    """

    domains: ClassVar = {"sd": POSITIVE, "dof": POSITIVE, "scatter": NON_NEGATIVE}

    def __init__(self, x: Any, mean: Any, sd: Any, dof: Any = 4, *, scatter: Any = None) -> None:
        super().__init__(x)
        self._declare_argument("mean", mean, self.unit)
        self._declare_argument("sd", sd, self.unit)
        self._declare_argument("dof", dof)
        if scatter is not None:
            self._declare_argument("scatter", scatter, self.unit)

    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array:
        sd, dof = _compute_total_sd(arguments), arguments["dof"]
        log_normalizer = betaln(0.5, dof / 2) + 0.5 * np.log(dof) + np.log(sd)
        terms = (x - arguments["mean"]) * (1 / (sd * np.sqrt(dof)))
        terms *= terms
        if isinstance(self.arguments["dof"], ConstantArgument) and dof.max() < MAX_PLAIN_LOG_DOF:
            np.log(np.add(terms, 1, out=terms), out=terms)
        else:
            np.log1p(terms, out=terms)
        terms *= -(dof + 1) / 2
        return np.subtract(terms, log_normalizer, out=terms)

    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        return stats.t, {"df": arguments["dof"], "loc": arguments["mean"], "scale": _compute_total_sd(arguments)}

    def _compute_residuals(self, x: Array, arguments: ArgumentValues) -> Array:
        scores = (x - arguments["mean"]) / _compute_total_sd(arguments)
        return compute_signed_root((arguments["dof"] + 1) * np.log1p(scores**2 / arguments["dof"]), scores)

    # The mean and variance need not exist, so residuals are standardized by the location and scale.
    def _compute_expected(self, values: ParameterValues) -> Array:
        return self._evaluate_arguments(values)["mean"]

    def _compute_spread(self, values: ParameterValues) -> Array:
        return _compute_total_sd(self._evaluate_arguments(values))

    def _whiten_derivatives(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> list[Array]:
        # The information of (mean, log sd, dof) is block diagonal; the second block enters by its Cholesky factor.
        sd, dof = _compute_total_sd(arguments), arguments["dof"]
        scale_factor = np.sqrt(2 * dof / (dof + 3))
        cross_factor = -2 / ((dof + 1) * (dof + 3)) / scale_factor
        dof_information = (polygamma(1, dof / 2) - polygamma(1, (dof + 1) / 2)) / 4 - (dof + 5) / (
            2 * dof * (dof + 1) * (dof + 3)
        )
        conditional_information = np.where(
            dof < MIN_ASYMPTOTIC_DOF, dof_information - cross_factor**2, 1.5 / (dof + 1) ** 4
        )
        return [
            derivatives["mean"] / sd * np.sqrt((dof + 1) / (dof + 3)),
            scale_factor * _differentiate_total_sd(arguments, derivatives) / sd + cross_factor * derivatives["dof"],
            np.sqrt(conditional_information) * derivatives["dof"],
        ]


class Gamma(FamilyLikelihood):
    """Positive measurements from a gamma distribution, with mean `shape / rate`.

    Args:
        x: The measurements, shape (data,).
        shape: The shape parameter.
        rate: The rate parameter, which is the reciprocal of scipy's `scale`.
    """

    domains: ClassVar = {"shape": POSITIVE, "rate": POSITIVE}
    information_powers: ClassVar = {"rate": {"rate": (-1, 0)}}

    def __init__(self, x: Any, shape: Any, rate: Any) -> None:
        super().__init__(x)
        self._declare_argument("shape", shape)
        self._declare_argument("rate", rate, exponentiate_unit(self.unit, -1))
        self._validate_support()

    def _validate_support(self) -> None:
        require_elements("x", self.observed, self.observed > 0, "positive")

    def _compute_residuals(self, x: Array, arguments: ArgumentValues) -> Array:
        return _compute_gamma_residuals(x * arguments["rate"], arguments["shape"])

    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array:
        shape, rate = arguments["shape"], arguments["rate"]
        return xlogy(shape - 1, x) - rate * x + (shape * np.log(rate) - gammaln(shape))

    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        return stats.gamma, {"a": arguments["shape"], "scale": 1 / arguments["rate"]}

    def _whiten_derivatives(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> list[Array]:
        shape = arguments["shape"]
        return [
            np.sqrt(shape) * (derivatives["rate"] / arguments["rate"] - derivatives["shape"] / shape),
            np.sqrt(np.maximum(polygamma(1, shape) - 1 / shape, 0)) * derivatives["shape"],
        ]


class Exponential(FamilyLikelihood):
    """Waiting times or lifetimes, with mean `1 / rate`.

    Args:
        x: The non-negative times, shape (data,).
        rate: The expected number of events per unit time.
    """

    domains: ClassVar = {"rate": POSITIVE}
    information_powers: ClassVar = {"rate": {"rate": (-1, 0)}}

    def __init__(self, x: Any, rate: Any) -> None:
        super().__init__(x)
        self._declare_argument("rate", rate, exponentiate_unit(self.unit, -1))
        self._validate_support()

    def _validate_support(self) -> None:
        require_elements("x", self.observed, self.observed >= 0, "zero or more")

    @property
    def residual_count(self) -> int:
        return self.observed.size if self.observed.all() else 0  # the deviance of x = 0 is infinite

    def _compute_residuals(self, x: Array, arguments: ArgumentValues) -> Array:
        return _compute_gamma_residuals(x * arguments["rate"], np.ones(1))

    def _compute_log_density(self, x: Array, arguments: ArgumentValues) -> Array:
        return np.log(arguments["rate"]) - arguments["rate"] * x

    def get_scipy_family(self, arguments: ArgumentValues) -> tuple[Any, ArgumentValues]:
        return stats.expon, {"scale": 1 / arguments["rate"]}

    def _whiten_derivatives(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> list[Array]:
        return [derivatives["rate"] / arguments["rate"]]


def _compute_total_sd(arguments: ArgumentValues) -> Array:
    sd = arguments["sd"] if "sd" in arguments else np.sqrt(arguments["variance"])
    return np.hypot(sd, arguments["scatter"]) if "scatter" in arguments else sd


def _differentiate_total_sd(arguments: ArgumentValues, derivatives: ArgumentValues) -> Array:
    half_variance_derivative = arguments["sd"] * derivatives["sd"] if "sd" in arguments else derivatives["variance"] / 2
    if "scatter" in arguments:
        half_variance_derivative = half_variance_derivative + arguments["scatter"] * derivatives["scatter"]
    return half_variance_derivative / _compute_total_sd(arguments)


def _compute_gamma_residuals(scaled_x: Array, shape: Array) -> Array:
    """Return the deviance residuals of `scaled_x`, which has a gamma distribution with unit rate."""
    return compute_signed_root(compute_poisson_deviance(shape, scaled_x), scaled_x - shape)
