"""Declared priors as members of exponential families, identified by type and not numerically."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import stats

from mcbayes.distributions.closed_form import JointPrior, ParameterBlock
from mcbayes.distributions.mixture import Mixture
from mcbayes.distributions.multivariate import Dirichlet, DirichletMarginal, Gaussian, GaussianInverseGamma, StudentT
from mcbayes.distributions.scipy_adapter import (
    as_distribution,
    get_normal_inverse_gamma_arguments,
    identify_family,
    is_distribution,
)
from mcbayes.distributions.truncated import Terms, Truncated, UnnormalizedDensity
from mcbayes.exceptions import NotConjugateError
from mcbayes.inference.conjugate.families import ConjugateFamily
from mcbayes.inference.conjugate.scale_limits import require_representable
from mcbayes.likelihoods.fisher_information import Jeffreys
from mcbayes.model.conditional import Conditional
from mcbayes.model.factors import DIRICHLET_TYPE
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array, compute_upper_factor

_MULTIVARIATE_NORMAL = type(stats.multivariate_normal())
_NORMAL_INVERSE_GAMMA = type(stats.normal_inverse_gamma())
_POWERS_OF_X = {1: "x", 2: "x^2", -1: "1/x", -2: "1/x^2"}


def _convert_normal(loc: float, scale: float, **_: float) -> Terms:
    require_representable("a normal prior's scale", scale)
    return {"x": loc / scale**2, "x^2": -0.5 / scale**2}


def _convert_generalized_gamma(a: float, c: float, loc: float, scale: float) -> Terms | None:
    if abs(c) == 2:
        require_representable("a prior's scale", scale)
    return {"log x": a * c - 1, _POWERS_OF_X[int(c)]: -(scale**-c)} if loc == 0 and c in _POWERS_OF_X else None


def _convert_beta(a: float, b: float, loc: float, scale: float) -> Terms | None:
    return {"log x": a - 1, "log(1-x)": b - 1} if (loc, scale) == (0, 1) else None


def _convert_power_law(power: float, loc: float) -> Terms | None:
    return {"log x": power} if loc == 0 else None


# Converters from scipy's arguments to the terms of the log-density. They return None if `loc` prevents that.
_TERM_CONVERTERS: dict[str, Callable[..., Terms | None]] = {
    "uniform": lambda **_: {},
    **dict.fromkeys(["norm", "truncnorm", "halfnorm"], _convert_normal),
    **dict.fromkeys(["expon", "truncexpon"], lambda scale, **_: {"x": -1 / scale}),
    **dict.fromkeys(["gamma", "erlang"], lambda **arguments: _convert_generalized_gamma(c=1, **arguments)),
    "chi2": lambda df, loc, scale: _convert_generalized_gamma(df / 2, 1, loc, 2 * scale),
    "invgamma": lambda **arguments: _convert_generalized_gamma(c=-1, **arguments),
    "gengamma": _convert_generalized_gamma,
    "beta": _convert_beta,
    "arcsine": lambda **arguments: _convert_beta(0.5, 0.5, **arguments),
    "powerlaw": lambda a, loc, **_: _convert_power_law(a - 1, loc),
    **dict.fromkeys(["loguniform", "reciprocal"], lambda loc, **_: _convert_power_law(-1, loc)),
    **dict.fromkeys(["pareto", "truncpareto"], lambda b, loc, **_: _convert_power_law(-b - 1, loc)),
}


@dataclass(frozen=True)
class ScalarPriorComponent:
    """One component of a scalar prior."""

    low: float
    high: float
    source: Any = None  # the normalized distribution; None if uniform
    name: str = "uniform"  # the scipy family before truncation
    arguments: dict[str, float] = field(default_factory=dict)
    kernel: UnnormalizedDensity | None = None
    log_weight: float = 0.0

    def get_terms(self, family: ConjugateFamily | None = None) -> Terms | None:
        """Return the terms of the log-density, or None if it is in no known exponential family."""
        if self.kernel is not None:
            return self.kernel.terms
        if family is not None and family.from_scipy is not None and family.name == self.name:
            coefficients = family.from_scipy(**self.arguments)
            return None if coefficients is None else dict(zip(family.statistics, coefficients, strict=True))
        return _TERM_CONVERTERS[self.name](**self.arguments) if self.name in _TERM_CONVERTERS else None

    def logpdf(self, x: Array) -> Array:
        if self.source is not None:
            return as_distribution(self.source).logpdf(x)
        width = self.high - self.low
        return np.where((x >= self.low) & (x <= self.high), -np.log(width) if width < np.inf else 0.0, -np.inf)


@dataclass(frozen=True)
class PriorStructure:
    """The prior of a model, by scalar parameter name.

    Attributes:
        scalars: The mixture components of each independent prior.
        joints: The joint prior to which each other parameter belongs.
        jeffreys: The terms that a Jeffreys prior contributes.
        descriptions: The text of each prior, for error messages.
    """

    scalars: dict[str, list[ScalarPriorComponent]]
    joints: dict[str, ParameterBlock]
    jeffreys: dict[str, Terms]
    descriptions: dict[str, str]


def read_prior_structure(model: Model) -> PriorStructure:
    """Return the structure of the model's prior.

    Raises:
        NotConjugateError: If a parameter is integer or periodic, or its prior has no supported form.
    """
    priors = PriorStructure(
        {}, {}, _read_jeffreys(model), {variable.name: str(variable.prior) for variable in model.variables}
    )
    slots, variables = model.declared.layout.slots, {variable.name: variable for variable in model.variables}
    for key, prior in model.priors.items():
        names = [column for name in ([key] if isinstance(key, str) else key) for column in slots[name].column_names]
        if variables[names[0]].role == "fixed":
            continue
        if unsupported := [name for name in names if variables[name].periodic or variables[name].integer]:
            raise NotConjugateError(
                f"{unsupported[0]!r} is {'an integer' if variables[unsupported[0]].integer else 'periodic'}"
            )
        bounds = np.array([variables[name].bounds for name in names])
        if getattr(model.parameters[key], "ordered", False):
            raise NotConjugateError(f"{key!r} is ordered")
        if isinstance(prior, Conditional):
            raise NotConjugateError(f"the prior of {key!r} is conditional on other parameters")
        if isinstance(prior, tuple | list | np.ndarray):
            priors.scalars.update({name: [ScalarPriorComponent(*variables[name].bounds)] for name in names})
        elif is_distribution(prior):
            priors.scalars.update(
                {name: list(_iterate_components(prior, i, len(names))) for i, name in enumerate(names)}
            )
        else:
            for block in _read_joint_blocks(prior, tuple(names), bounds):
                if block.joint_bounds is None:
                    priors.scalars[block.names[0]] = list(_iterate_components(block.distribution, 0, 1))
                else:
                    priors.joints.update(dict.fromkeys(block.names, block))
    return priors


def _read_jeffreys(model: Model) -> dict[str, Terms]:
    if model.log_prior is None:
        return {}
    if type(model.log_prior) is not Jeffreys:
        raise NotConjugateError("it has a log_prior, which could be any function. Only mb.jeffreys is recognised there")
    if (powers := model.log_prior.powers) is None:
        raise NotConjugateError("its Jeffreys prior is not a power of the parameters")
    slots = model.declared.layout.slots
    return {
        column: {"log x": a, "log(1-x)": b}
        for name, (a, b) in powers.items()
        for column in slots[name].column_names
        if a or b
    }


def _read_joint_blocks(prior: Any, names: tuple[str, ...], bounds: Array) -> list[ParameterBlock]:
    joint: Any
    if isinstance(prior, JointPrior):
        if any(isinstance(block.distribution, StudentT | DirichletMarginal) for block in prior.blocks):
            raise NotConjugateError(f"the prior of {', '.join(names)} is a marginal that is in no conjugate family")
        renamed = dict(zip(prior.names, names, strict=True))
        return [replace(block, names=tuple(renamed[name] for name in block.names)) for block in prior.blocks]
    if isinstance(prior, DIRICHLET_TYPE):
        joint = Dirichlet(np.array(prior.alpha, float))
    elif isinstance(prior, _MULTIVARIATE_NORMAL):
        joint = Gaussian(prior.mean, compute_upper_factor(prior.cov_object.whiten(np.eye(len(names))).T))
    elif isinstance(prior, _NORMAL_INVERSE_GAMMA):
        mean, precision, shape, scale = get_normal_inverse_gamma_arguments(prior)
        joint = GaussianInverseGamma(Gaussian(np.array([mean]), np.array([[precision**0.5]])), shape, scale, 1)
    else:
        raise NotConjugateError(
            f"the joint prior of {', '.join(names)} is not normal, normal-inverse-gamma or Dirichlet"
        )
    return [
        ParameterBlock(names, joint.get_marginal(0), {})
        if len(names) == 1
        else ParameterBlock(names, joint, {}, bounds)
    ]


def _iterate_components(prior: Any, index: int, size: int, log_weight: float = 0.0) -> Iterator[ScalarPriorComponent]:
    """Yield the components of the prior of element `index` of `size`, with nested mixtures flattened."""
    if isinstance(prior, Mixture | stats.Mixture):
        with np.errstate(divide="ignore"):
            log_weights = prior.log_weights if isinstance(prior, Mixture) else np.log(prior.weights)
        for component, component_log_weight in zip(prior.components, log_weights, strict=True):
            if component_log_weight > -np.inf:
                yield from _iterate_components(component, index, size, log_weight + component_log_weight)
        return

    def select_element(value: Any) -> float:
        return float(np.broadcast_to(value, size)[index])

    low, high = as_distribution(prior).support()
    base = prior.base if isinstance(prior, Truncated) else prior
    name, arguments = ("", {}) if isinstance(base, UnnormalizedDensity) else identify_family(base)
    arguments = {key: select_element(value) for key, value in arguments.items()}
    source = getattr(stats, name)(**arguments) if np.ndim(low) and name else prior  # one of an array of priors
    if np.ndim(low) and name:
        source = Truncated(source, select_element(low), select_element(high))
    kernel = base if isinstance(base, UnnormalizedDensity) else None
    yield ScalarPriorComponent(select_element(low), select_element(high), source, name, arguments, kernel, log_weight)
