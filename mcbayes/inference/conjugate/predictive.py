"""The posterior predictive distribution of a conjugate model."""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import numpy as np
from scipy import stats

from mcbayes.distributions.closed_form import ClosedForm, ParameterBlock
from mcbayes.distributions.mixture import Mixture
from mcbayes.distributions.multivariate import Dirichlet, Gaussian, GaussianInverseGamma
from mcbayes.distributions.truncated import Truncated
from mcbayes.exceptions import NotConjugateError
from mcbayes.inference.conjugate.families import get_family_name
from mcbayes.inference.conjugate.likelihood_structure import LikelihoodStructure, read_likelihood_structures
from mcbayes.likelihoods import Multinomial, Normal
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.quadrature import build_normal_score_rule

RELATIVE_TOLERANCE = 1e-10  # between successive trapezoid rules
ABSOLUTE_TOLERANCE = 1e-13  # relative to the largest value
MAX_NEGLIGIBLE_TRUNCATION = 1e-16  # removed posterior mass; below the machine epsilon
MAX_NORMAL_SCORE = 8  # omits a mass of 1e-15
REFINEMENT_LEVELS = range(6, 18)  # heuristic: a rule has 2**level + 1 nodes


class FitResult(Protocol):
    """The attributes of a result that determine its predictive distribution."""

    @property
    def model(self) -> Model | None: ...

    @property
    def closed_form(self) -> ClosedForm | None: ...


def build_analytic_predictive(posterior: FitResult, likelihood: Any = None, index: int = 0) -> Any:
    """Return the posterior predictive distribution of one new observation.

    Args:
        posterior: The result of a conjugate fit, with its model.
        likelihood: The measurement to predict, whose data are ignored; by default, the model's.
        index: The datum to replicate, counted across the parts of a sum.

    Returns:
        A scipy distribution, or None if the predictive distribution has no closed form.

    Raises:
        ValueError: If `index` is out of range.
    """
    model, closed_form = posterior.model, posterior.closed_form
    if closed_form is None or not closed_form.conjugate or model is None:
        return None
    try:
        structures = read_likelihood_structures(model, likelihood)
    except NotConjugateError:
        return None
    starts = np.cumsum([0, *(structure.part.observed.size for structure in structures)])
    if not isinstance(index, int | np.integer) or not 0 <= index < starts[-1]:
        raise ValueError(f"index is {index!r}, but the likelihood has {starts[-1]} data. Indices start at 0.")
    part_index = int(np.searchsorted(starts, index, side="right")) - 1
    structure, index = structures[part_index], int(index - starts[part_index])

    known_arguments = {label: float(values[index % values.size]) for label, values in structure.known_arguments.items()}
    datum_parameters = {label: names[index % len(names)] for label, names in structure.columns.items()}
    if type(structure.part) is Multinomial:
        block = closed_form.blocks_by_name.get(datum_parameters.get("p", ""))
        if block is None or not isinstance(block.distribution, Dirichlet):
            return None
        return stats.betabinom(
            int(structure.part.observed.sum()),
            *block.distribution.get_marginal(block.names.index(datum_parameters["p"])).args,
        )
    if not structure.names:
        return _build_sampling_distribution(structure, known_arguments)
    if structure.pair is None:
        return (
            _build_linear_predictive(structure, index, known_arguments, closed_form)
            if type(structure.part) is Normal
            else None
        )
    name = datum_parameters[structure.pair.argument]
    if name in structure.fixed:
        return _build_sampling_distribution(
            structure, known_arguments | {structure.pair.argument: structure.fixed[name]}
        )

    def build_predictive(distribution: Any, hyperparameters: Any) -> Any:
        assert structure.pair is not None
        is_untruncated = not isinstance(distribution, Truncated) or distribution.removed < MAX_NEGLIGIBLE_TRUNCATION
        if (
            is_untruncated
            and structure.pair.predictive
            and hyperparameters.get("family") == get_family_name(structure.pair.family)
        ):
            return structure.pair.predictive(hyperparameters, **known_arguments)
        label = structure.pair.argument
        return _build_averaged_predictive(structure, distribution, lambda theta: known_arguments | {label: theta})

    if (
        closed_form.blocks_by_name[name].joint_bounds is not None
        and type(structure.part) is Normal
        and "mean" in structure.columns
    ):
        return _build_linear_predictive(structure, index, known_arguments, closed_form)
    return _map_components(closed_form.blocks_by_name[name], name, build_predictive)


def _map_components(block: ParameterBlock, name: str, build_predictive: Callable[[Any, Any], Any]) -> Any:
    marginal = block.get_marginal(block.names.index(name))
    if not isinstance(marginal, Mixture):
        return build_predictive(marginal, block.hyperparameters)
    parts = map(build_predictive, marginal.components, block.hyperparameters["components"], strict=False)
    return Mixture(list(parts), log_weights=marginal.log_weights)


def _build_linear_predictive(
    structure: LikelihoodStructure, index: int, known_arguments: dict[str, float], closed_form: ClosedForm
) -> Any:
    """Return the predictive of a linear model: normal, or Student's t if the scale is unknown."""
    block, *others = {closed_form.blocks_by_name[name] for name in structure.names}
    joint = block.distribution
    if others:
        return None
    matrix, offset = structure.build_design(list(block.names), slice(index, index + 1))
    row, shift = matrix[0], float(offset[0])
    if block.joint_bounds is None:

        def build_predictive(distribution: Any, hyperparameters: Any) -> Any:
            if (
                hyperparameters["family"] == "normal"
                and getattr(distribution, "removed", 0) < MAX_NEGLIGIBLE_TRUNCATION
            ):
                return stats.norm(
                    shift + row[0] * hyperparameters["mean"],
                    np.hypot(known_arguments["sd"], row[0] * hyperparameters["sd"]),
                )
            return _build_averaged_predictive(
                structure, distribution, lambda theta: known_arguments | {"mean": shift + row[0] * theta}
            )

        return _map_components(block, block.names[0], build_predictive)
    if isinstance(joint, Gaussian) and structure.scale_parameter is None:
        return stats.norm(
            shift + row @ joint.mean, np.hypot(known_arguments["sd"], np.linalg.norm(row @ joint.covariance_factor))
        )
    if isinstance(joint, GaussianInverseGamma) and structure.scale_parameter == (block.names[-1], joint.power):
        row, fit = row[:-1], joint.coefficients
        scale = np.hypot(1, np.linalg.norm(row @ fit.covariance_factor)) * np.sqrt(joint.scale / joint.shape)
        return stats.t(2 * joint.shape, shift + row @ fit.mean, scale)
    return None


def _build_sampling_distribution(structure: LikelihoodStructure, arguments: dict[str, Any]) -> Any:
    family, keywords = structure.part.get_scipy_family({label: np.asarray(value) for label, value in arguments.items()})
    return family(**keywords)


def _build_averaged_predictive(
    structure: LikelihoodStructure, posterior: Any, arguments: Callable[[Array], dict[str, Any]]
) -> Any:
    """Return the sampling distribution averaged numerically over `posterior`, such as a truncated one."""

    @cache
    def build_rule(level: int) -> tuple[Any, Array]:
        rule = build_normal_score_rule(2**level + 1, MAX_NORMAL_SCORE)
        nodes = ParameterBlock(("",), posterior, {}).clip_to_interior(posterior.ppf(rule.nodes))
        return _build_sampling_distribution(structure, arguments(nodes)), rule.weights

    def compute_average(quantity: Callable[[Any], Array]) -> Array:
        value = np.array(np.inf)
        for level in REFINEMENT_LEVELS:
            sampling, weights = build_rule(level)
            previous, value = value, quantity(sampling) @ weights
            if np.allclose(
                value, previous, rtol=RELATIVE_TOLERANCE, atol=ABSOLUTE_TOLERANCE * np.max(np.abs(value))
            ) and np.any(value):
                return value
        if np.any(value):
            raise ValueError("The predictive distribution did not converge. Use the simulated data of mb.predict.")
        return value

    def build_method(method: str) -> Callable[[Any, Array], Array]:
        return lambda _, x: compute_average(lambda sampling: getattr(sampling, method)(np.asarray(x)[..., None]))

    def compute_moments(_: Any) -> tuple[Any, ...]:
        mean = compute_average(lambda sampling: sampling.mean())
        return mean, compute_average(lambda sampling: sampling.var() + (sampling.mean() - mean) ** 2), None, None

    low, high = build_rule(REFINEMENT_LEVELS[0])[0].support()
    base, density = (stats.rv_discrete, "pmf") if structure.part.kind == "counts" else (stats.rv_continuous, "pdf")
    methods = {
        f"_{density}": build_method(density),
        "_cdf": build_method("cdf"),
        "_sf": build_method("sf"),
        "_stats": compute_moments,
    }
    return type("Predictive", (base,), methods)(a=np.min(low), b=np.max(high), name="predictive")()
