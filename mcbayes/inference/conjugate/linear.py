"""The update of a normal likelihood's linear coefficients, and of its scale if that is unknown.

Prior and data are both rows [A | y] of a least-squares problem. Its triangular factor R, for which
|R @ (coefficients, -1)|² is the sum of squares, is a sufficient statistic, and never squares the condition number.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import linalg

from mcbayes.distributions.closed_form import ParameterBlock
from mcbayes.distributions.multivariate import Gaussian, GaussianInverseGamma
from mcbayes.distributions.truncated import Terms
from mcbayes.exceptions import ImproperPosteriorError, NotConjugateError
from mcbayes.inference.conjugate.families import INVERSE_CHI, INVERSE_GAMMA, NORMAL, ConjugateFamily, add_terms
from mcbayes.inference.conjugate.likelihood_structure import LikelihoodStructure
from mcbayes.inference.conjugate.priors import PriorStructure
from mcbayes.inference.conjugate.scalar import choose_family
from mcbayes.inference.conjugate.scale_limits import require_representable
from mcbayes.inference.conjugate.update import ConjugateUpdate
from mcbayes.likelihoods import Normal
from mcbayes.numerics.arrays import Array, compute_upper_factor

MAX_NEGLIGIBLE_TRUNCATION = 1e-12  # posterior mass outside the bounds; a truncated joint normal has no closed form
MIN_SINGULAR_VALUE = 1e-13  # for unit columns; about 500 times the machine epsilon
MIN_NULL_COMPONENT = 1e-6  # heuristic: a larger component of a null vector marks a parameter as undetermined
MIN_RELATIVE_RESIDUAL = 2e-15  # about 10 times the machine epsilon: smaller residuals are rounding error


def factorize_rows(blocks: Iterable[Array], column_count: int) -> Array:
    """Return the upper triangular QR factor of the stacked `blocks`, shape (column_count, column_count)."""
    root = np.zeros((column_count, column_count))
    for block in blocks:
        root = compute_upper_factor(np.vstack([root, block]))
    require_representable("the norm of a column of the linear model", np.abs(root).max(axis=0))
    return root


def compute_coefficient_terms(structure: LikelihoodStructure, name: str) -> Terms:
    """Return the normal-family terms of a `Normal` likelihood whose only free parameter is the coefficient `name`."""
    slope, target = factorize_rows(structure.iterate_equations([name]), 2)[0]
    return {"x": slope * target, "x^2": -0.5 * slope**2}


def update_linear(
    group: list[str], structures: list[LikelihoodStructure], priors: PriorStructure, bounds: dict[str, Any]
) -> ConjugateUpdate:
    """Update the coefficients of a normal linear model, and its scale if that is in `group`.

    Args:
        group: The names of the dependent parameters.
        structures: The likelihoods that depend on them.
        priors: The model's prior.
        bounds: The `(low, high)` of each parameter.

    Raises:
        NotConjugateError: If the posterior is neither normal nor normal-inverse-gamma.
        ImproperPosteriorError: If it cannot be normalized.
    """
    scale_name, power = _find_scale_parameter(group, structures, priors)
    names = [name for name in group if name != scale_name]
    order = names if scale_name is None else [*names, scale_name]
    joint_bounds = np.array([bounds[name] for name in order])
    prior_rows, scale_terms = _build_prior_rows(names, scale_name, power, priors)
    data = factorize_rows(
        (block for structure in structures for block in structure.iterate_equations(names)), len(names) + 1
    )
    data_count = sum(structure.data_count for structure in structures)
    root = factorize_rows([prior_rows, data], len(names) + 1)
    _require_determined(names, root[:-1, :-1], prior_rows, joint_bounds)

    coefficients = Gaussian(linalg.solve_triangular(root[:-1, :-1], root[:-1, -1]), root[:-1, :-1])
    covariance = coefficients.covariance_factor @ coefficients.covariance_factor.T
    weights = np.diag(covariance @ prior_rows[:, :-1].T @ prior_rows[:, :-1])  # ∂ posterior mean / ∂ prior mean
    prior_weight: dict[str, float | None] = dict(zip(names, weights.tolist(), strict=True))
    joint: Any = coefficients
    hyperparameters: dict[str, Any] = {"family": "multivariate normal", "mean": coefficients.mean, "cov": covariance}
    if scale_name is not None:
        # Each row contributes a factor of 1/sd, and the integral over each coefficient a factor of sd.
        family = INVERSE_GAMMA if power == 1 else INVERSE_CHI
        exponent, inverse = family.get_coefficients(scale_terms)
        shape = float((data_count + len(prior_rows) - len(names)) / 2 - (exponent + 1) / power)
        residual = root[-1, -1] if abs(root[-1, -1]) > MIN_RELATIVE_RESIDUAL * np.linalg.norm(root[:, -1]) else 0.0
        scale = float(residual**2 / 2 - inverse)
        _require_proper_scale(scale_name, shape, scale, joint_bounds)
        joint_bounds[-1, 0] = max(joint_bounds[-1, 0], 0)
        joint = GaussianInverseGamma(coefficients, shape, scale, power)
        hyperparameters = {
            "family": "normal inverse gamma",
            "mean": coefficients.mean,
            "cov_per_variance": covariance,
        }
        hyperparameters |= {"shape": shape, "scale": scale}
    _require_negligible_truncation(order, joint, joint_bounds)

    def log_likelihood(points: Array) -> Array:
        squares = np.sum((points[:, : len(names)] @ data[:, :-1].T - data[:, -1]) ** 2, axis=1)
        variance = 1.0 if scale_name is None else points[:, -1] ** power
        return -0.5 * (squares / variance + data_count * np.log(variance))

    block = ParameterBlock(tuple(order), joint, hyperparameters | {"prior_weight": prior_weight}, joint_bounds)
    return ConjugateUpdate(block, log_likelihood, joint.compute_mode(), joint.compute_mode())


def _find_scale_parameter(
    group: list[str], structures: list[LikelihoodStructure], priors: PriorStructure
) -> tuple[Any, int]:
    """Return the group's shared unknown scale and the exponent that converts it to the variance, or (None, 0)."""
    name_list = ", ".join(group)
    if unsupported := [structure for structure in structures if type(structure.part) is not Normal]:
        raise NotConjugateError(f"{unsupported[0].part!r} has no conjugate prior that is joint in {name_list}")
    scale_parameters = {structure.scale_parameter for structure in structures}
    for block in {priors.joints[name] for name in group if name in priors.joints}:
        has_scale = isinstance(block.distribution, GaussianInverseGamma)
        scale_parameters.add((block.names[-1], block.distribution.power) if has_scale else None)
    if len(scale_parameters) > 1:
        raise NotConjugateError(
            f"the priors and errors of {name_list} do not all scale with one variance. With an unknown variance, use "
            'flat priors, or stats.normal_inverse_gamma with Normal(..., variance="name")'
        )
    scale_name, power = scale_parameters.pop() or (None, 0)
    for structure in structures:
        mean_names = structure.columns.get("mean", [])
        scale_names = structure.columns.get("sd") or structure.columns.get("variance") or []
        if scale_name in mean_names or set(scale_names) - {scale_name}:
            raise NotConjugateError(
                f"{name_list} are not the coefficients of a linear model and its single scale parameter"
            )
    return scale_name, power


def _build_prior_rows(
    names: list[str], scale_name: str | None, power: int, priors: PriorStructure
) -> tuple[Array, Terms]:
    """Return the prior of the coefficients as least-squares rows, and the terms of the prior of the scale."""
    rows, column = [np.empty((0, len(names) + 1))], {name: index for index, name in enumerate(names)}

    def add_rows(row_names: Iterable[str], gaussian: Gaussian) -> None:
        rows.append(np.zeros((len(gaussian.mean), len(names) + 1)))
        rows[-1][:, [column[name] for name in row_names]] = gaussian.precision_factor
        rows[-1][:, -1] = gaussian.precision_factor @ gaussian.mean

    def get_scalar_terms(name: str, family: ConjugateFamily) -> Terms:
        choose_family(name, priors, family)
        if len(priors.scalars[name]) > 1:
            raise NotConjugateError(
                f"the prior of {name!r} is a mixture, which is exact only for a parameter on its own"
            )
        return add_terms(priors.scalars[name][0].get_terms() or {}, priors.jeffreys.get(name, {}))

    scale_terms: Terms = {}
    if scale_name in priors.scalars:
        scale_terms = get_scalar_terms(scale_name, INVERSE_GAMMA if power == 1 else INVERSE_CHI)
    for name in (name for name in names if name in priors.scalars):
        slope, square = NORMAL.get_coefficients(get_scalar_terms(name, NORMAL))
        if scale_name is not None and (slope or square):
            raise NotConjugateError(
                f"the prior of {name!r} does not scale with the unknown {scale_name!r}. Make it flat, or give both "
                "stats.normal_inverse_gamma"
            )
        if square:
            add_rows([name], Gaussian(np.array([-slope / (2 * square)]), np.array([[np.sqrt(-2 * square)]])))
        elif slope:
            raise NotConjugateError(f"the prior of {name!r}, {priors.descriptions[name]}, is neither normal nor flat")
    for block in dict.fromkeys(priors.joints[name] for name in names if name in priors.joints):
        if any(name in priors.jeffreys for name in block.names):
            raise NotConjugateError(f"{', '.join(block.names)} have a Jeffreys prior on top of a joint one")
        if isinstance(joint := block.distribution, GaussianInverseGamma):
            add_rows(block.names[:-1], joint.coefficients)
            scale_terms = {"log x": -power * joint.shape - 1, "1/x" if power == 1 else "1/x^2": -joint.scale}
        else:
            add_rows(block.names, joint)
    return np.vstack(rows), scale_terms


def _require_determined(names: list[str], root: Array, prior_rows: Array, joint_bounds: Array) -> None:
    column_norms = np.linalg.norm(root, axis=0)
    _, singular_values, directions = np.linalg.svd(root / np.where(column_norms > 0, column_norms, 1))
    undetermined = np.flatnonzero(
        (np.abs(directions[singular_values < MIN_SINGULAR_VALUE]) > MIN_NULL_COMPONENT).any(axis=0)
    )
    name_list = ", ".join(names[index] for index in undetermined)
    if undetermined.size and np.isinf(joint_bounds[undetermined]).all() and not prior_rows[:, undetermined].any():
        raise ImproperPosteriorError(
            f"The posterior is improper: the data do not determine {name_list}, and the prior is flat. Give a proper "
            "prior or more data, or remove a linearly dependent column."
        )
    if undetermined.size:
        raise NotConjugateError(f"the data do not determine {name_list}")


def _require_proper_scale(scale_name: str, shape: float, scale: float, joint_bounds: Array) -> None:
    if (shape <= 0 and joint_bounds[-1, 1] == np.inf and np.isinf(joint_bounds[:-1]).all()) or (
        shape >= 0 >= scale and joint_bounds[-1, 0] <= 0
    ):
        raise ImproperPosteriorError(
            f"The posterior of {scale_name!r} is improper: there are too few data, or they have no scatter about the "
            "fit. Give it a proper prior, or more data."
        )
    if shape <= 0 or scale <= 0:
        raise NotConjugateError(f"only bounds keep the posterior of {scale_name!r} proper")


def _require_negligible_truncation(names: list[str], joint: Any, joint_bounds: Array) -> None:
    for index in np.flatnonzero(np.isfinite(joint_bounds).any(axis=1)):
        marginal, (low, high) = joint.get_marginal(index), joint_bounds[index]
        if (outside_mass := marginal.cdf(low) + marginal.sf(high)) > MAX_NEGLIGIBLE_TRUNCATION:
            raise NotConjugateError(
                f"the bounds of {names[index]!r}, [{low:g}, {high:g}], cut off {outside_mass:.2g} of its posterior. "
                "A truncated joint normal has no closed form. Use (-np.inf, np.inf) if no truncation is intended"
            )
