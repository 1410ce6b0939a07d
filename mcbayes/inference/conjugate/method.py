"""The conjugate inference method: recognize a conjugate model from its declarations, and draw from its posterior."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from mcbayes.distributions.closed_form import ClosedForm, ParameterBlock
from mcbayes.distributions.multivariate import Dirichlet
from mcbayes.distributions.truncated import UnnormalizedDensity
from mcbayes.exceptions import NotConjugateError
from mcbayes.execution.evaluator import Evaluator
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.protocols import MethodResult, Problem
from mcbayes.inference.conjugate.descriptions import describe_blocks
from mcbayes.inference.conjugate.dirichlet import (
    compute_prior_concentration,
    ensure_positive_last_fraction,
    update_dirichlet,
)
from mcbayes.inference.conjugate.families import NORMAL, add_terms, get_family_name
from mcbayes.inference.conjugate.likelihood_structure import LikelihoodStructure, read_likelihood_structures
from mcbayes.inference.conjugate.linear import compute_coefficient_terms, update_linear
from mcbayes.inference.conjugate.pairs import PairLikelihood
from mcbayes.inference.conjugate.priors import PriorStructure, read_prior_structure
from mcbayes.inference.conjugate.scalar import choose_family, compute_jeffreys_log_normalizer, update_scalar
from mcbayes.inference.conjugate.update import ConjugateUpdate
from mcbayes.likelihoods import Multinomial
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.stats.diagnostics import Diagnostics, Evidence

VERIFICATION_DRAW_COUNT = 8  # heuristic: draws at which a user-defined pair is checked against its likelihood
VERIFICATION_ABSOLUTE_TOLERANCE = 1e-4  # on the log evidence; far below its usual precision
VERIFICATION_RELATIVE_TOLERANCE = 1e-12  # rounding error of the log-likelihood


@dataclass(frozen=True, kw_only=True)
class ConjugateMethod:
    """Independent draws from the closed-form posterior of a conjugate model.

    Attributes:
        ess: The number of draws, rounded up.
    """

    ess: float

    def run_inference(self, problem: Problem, context: RunContext) -> MethodResult:
        """Return the draws, the closed form and the exact evidence.

        Raises:
            NotConjugateError: With the reason, if the posterior has no closed form.
            ImproperPosteriorError: If the posterior cannot be normalized.
            ValueError: If a user-defined pair disagrees with its likelihood.
        """
        model = problem.model
        draw_count = math.ceil(self.ess)
        priors, updates = compute_updates(model)
        blocks = tuple(update.posterior for update in updates)
        rng = np.random.default_rng(context.seed)
        # Row 0 is a central point, where the likelihood supplies the constant that the sufficient statistics omit.
        group_points = [
            np.vstack([update.center, _draw_points(update.posterior, draw_count, rng)]) for update in updates
        ]
        points = _assemble_points(model, updates, group_points)

        evaluated = _evaluate_leading_points(model, points)
        call_count = len(evaluated)
        group_terms = [update.log_likelihood(rows) for update, rows in zip(updates, group_points, strict=True)]
        log_likelihood = np.sum(group_terms, axis=0)
        log_likelihood = evaluated[0] + (log_likelihood - log_likelihood[0])
        log_prior = model.declared.compute_log_density(points) + _evaluate_jeffreys_power_law(model, priors, points)
        log_posterior = sum(block.logpdf(rows[:call_count]) for block, rows in zip(blocks, group_points, strict=True))
        log_integral = _compute_log_integral(evaluated, log_prior[:call_count], log_posterior)
        if model.log_prior is not None:
            log_prior += problem.evaluate_prior(points[:1]) - log_prior[0]  # the constant factor of a Jeffreys prior

        block_names = {name for block in blocks for name in block.names}
        names = tuple(variable.name for variable in model.variables if variable.name in block_names)
        return MethodResult(
            points=points[None, 1:],
            log_prior=log_prior[None, 1:],
            log_likelihood=log_likelihood[None, 1:],
            blobs=np.empty((1, draw_count, 0)),
            diagnostics=Diagnostics(ess=float(draw_count), rhat=1.0, calls=call_count, notes=describe_blocks(blocks)),
            map_point=_assemble_points(model, updates, [update.mode[None] for update in updates])[0],
            bounds=_assemble_points(model, updates, [block.bounds.T for block in blocks]).T,
            log_integral=Evidence(log_integral, 0.0),
            prior_integral=_integrate_prior(model, priors),
            closed_form=ClosedForm(names, blocks),
        )


def _evaluate_leading_points(model: Model, points: Array) -> Array:
    """Return the log-likelihood at the first point, and at further points if a user-defined pair needs verification."""
    has_user_pair = any(type(part) is PairLikelihood for part in model.likelihood.parts)
    point_count = 1 + VERIFICATION_DRAW_COUNT if has_user_pair else 1
    log_likelihood = Evaluator(model).evaluate_likelihood(points[:point_count])[:, 0]
    if not np.isfinite(log_likelihood[0]):
        raise ValueError(
            f"The log-likelihood is {log_likelihood[0]} at {model.format_point(points[0])}. Check the data."
        )
    return log_likelihood


def _compute_log_integral(log_likelihood: Array, log_prior: Array, log_posterior: Array) -> float:
    """Return the log integral of prior times likelihood by Bayes' theorem, which must hold at every point."""
    log_integrals = log_likelihood + log_prior - log_posterior
    tolerance = VERIFICATION_ABSOLUTE_TOLERANCE + VERIFICATION_RELATIVE_TOLERANCE * abs(log_likelihood[0])
    if not np.allclose(log_integrals, log_integrals[0], rtol=0, atol=tolerance):
        raise ValueError(
            "The declared conjugate pair is wrong: its posterior is not proportional to prior times likelihood. "
            "Check the order and signs of its coefficients, and any family's to_scipy and from_scipy."
        )
    return float(log_integrals[0])


def compute_updates(model: Model, first: int | None = None) -> tuple[PriorStructure, list[ConjugateUpdate]]:
    """Return the model's prior structure, and the update of each independent group of parameters.

    Args:
        model: The model to update.
        max_data_count: The number of leading data to use, counted across the parts of a sum; by default, all.

    Raises:
        NotConjugateError: With the reason, if the posterior has no closed form.
        ImproperPosteriorError: If the posterior cannot be normalized.
    """
    try:
        structures = read_likelihood_structures(model, max_data_count=first)
        priors = read_prior_structure(model)
        bounds = {variable.name: variable.bounds for variable in model.variables}
        return priors, [
            _update_group(group, item, priors, bounds) for group, item in _iterate_groups(model, structures, priors)
        ]
    except NotConjugateError as reason:
        raise NotConjugateError(f'The model is not conjugate: {reason}. Use method="auto" to sample it.') from None


def _iterate_groups(
    model: Model, structures: list[LikelihoodStructure], priors: PriorStructure
) -> Iterator[tuple[list[str], list[LikelihoodStructure]]]:
    """Yield each group of parameters that a prior or likelihood couples, with the likelihoods that depend on it."""
    names = [
        variable.name
        for variable in model.variables
        if variable.name in priors.scalars or variable.name in priors.joints
    ]
    disjoint_sets = DisjointSet(names)
    structures = [structure for structure in structures if structure.names]
    pending = [
        *(structure.names for structure in structures if structure.pair is None),
        *(block.names for block in set(priors.joints.values())),
    ]
    while pending:
        for coupled_names in pending:
            for name in coupled_names:
                disjoint_sets.merge(coupled_names[0], name)
        # A separable likelihood couples all its parameters if one of them is coupled to another parameter.
        separable = [
            structure.names for structure in structures if len({disjoint_sets[name] for name in structure.names}) > 1
        ]
        pending = [item for item in separable if any(disjoint_sets.subset_size(name) > 1 for name in item)]
    members, dependents = defaultdict(list), defaultdict(list)
    for name in names:
        members[disjoint_sets[name]].append(name)
    for structure in structures:
        for root in dict.fromkeys(disjoint_sets[name] for name in structure.names):
            dependents[root].append(structure)
    return ((group, dependents[root]) for root, group in members.items())


def _update_group(
    group: list[str], structures: list[LikelihoodStructure], priors: PriorStructure, bounds: dict[str, Any]
) -> ConjugateUpdate:
    for name in group:
        if name in priors.joints and isinstance(priors.joints[name].distribution, Dirichlet):
            return update_dirichlet(priors.joints[name], structures, priors)
    if any(type(structure.part) is Multinomial for structure in structures):
        raise NotConjugateError(
            f"the probabilities of a Multinomial, {', '.join(group)}, need one stats.dirichlet prior"
        )
    if len(group) > 1:
        return update_linear(group, structures, priors, bounds)
    (name,) = group
    families = [NORMAL if structure.pair is None else structure.pair.family for structure in structures]
    if others := [family for family in families if family is not families[0]]:
        raise NotConjugateError(
            f"{name!r} needs a prior that is both {get_family_name(families[0])} and {get_family_name(others[0])}"
        )
    family = choose_family(name, priors, families[0] if families else None)  # before any work on the data
    data = add_terms(
        *(
            compute_coefficient_terms(structure, name) if structure.pair is None else structure.terms[name]
            for structure in structures
        )
    )
    return update_scalar(name, priors, family, data)


def _draw_points(block: ParameterBlock, draws: int, rng: np.random.Generator) -> Array:
    points = block.rvs(draws, rng)
    return ensure_positive_last_fraction(points) if isinstance(block.distribution, Dirichlet) else points


def _assemble_points(model: Model, updates: list[ConjugateUpdate], arrays: list[Array]) -> Array:
    """Combine each group's columns in the order of the model's free parameters."""
    columns: dict[str, Array] = {}
    for update, array in zip(updates, arrays, strict=True):
        columns.update(zip(update.posterior.names, array.T, strict=True))
    return np.column_stack([columns[variable.name] for variable in model.free])


def _evaluate_jeffreys_power_law(model: Model, priors: PriorStructure, points: Array) -> Array | float:
    if not priors.jeffreys:
        return 0.0
    columns = dict(zip(model.declared.layout.column_names, model.declared.expand_points(points).T, strict=True))
    return sum(UnnormalizedDensity(terms).logpdf(columns[name]) for name, terms in priors.jeffreys.items())


def _integrate_prior(model: Model, priors: PriorStructure) -> Evidence | str:
    """Return the integral of the prior, or the reason that it diverges."""
    log_normalizers = {
        variable.name: np.inf
        for variable, is_unbounded in zip(model.free, model.declared.is_unbounded, strict=True)
        if is_unbounded
    }
    for name in priors.jeffreys:
        if name in priors.scalars:
            log_normalizers[name] = compute_jeffreys_log_normalizer(name, priors)
        else:
            block = priors.joints[name]
            alpha = compute_prior_concentration(block, priors)
            ratio = Dirichlet(alpha).log_normalizer - block.distribution.log_normalizer
            log_normalizers[block.names[0]] = ratio if (alpha > 0).all() else np.inf
    if improper := [name for name, value in log_normalizers.items() if value == np.inf]:
        return f"the prior of {', '.join(improper)} is improper"
    log_mass = model.declared.log_mass
    return Evidence(float(sum(log_normalizers.values())) + log_mass.log, log_mass.error)
