"""The marginal likelihood (evidence), by importance sampling squared (Tran et al. 2013).

At each draw of the global parameters, every independent component of the latent variables is integrated by its own
stratified importance sample. The product of these integrals is unbiased, and one likelihood call serves all of them.
"""

import numpy as np

from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.inference.blocked.dependencies import NO_ELEMENT
from mcbayes.inference.blocked.kernel import SweepPlan
from mcbayes.inference.blocked.standardization import Standardizer
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array, iterate_blocks
from mcbayes.numerics.weights import compute_log_sum_exp
from mcbayes.stats.diagnostics import Evidence

# All heuristic.
INNER_DRAW_COUNTS = (1, 4, 16, 64)  # per draw of the global parameters; the first that suffices is used
PILOT_COUNT = 6
MAX_INNER_VARIANCE = 0.5  # of the log of one product; beyond it, the weights' variance is underestimated
CALL_COUNT, MIN_OUTER_COUNT = 1600, 48
TARGET_ERROR, MAX_ROUND_COUNT, MAX_REFINED_DIMENSION = 0.025, 5, 150  # a small model repeats those calls
MIN_WEIGHT_ESS, MIN_WEIGHT_EFFICIENCY = 15, 0.05
BATCH_ELEMENT_COUNT = 2**16  # points times dimension; fits the CPU cache
MAX_INTEGRATED_DIMENSION = 30  # up to which `api` integrates a prior more precisely, in seconds
PRIOR_DRAW_COUNT_RANGE = (20, 10_000)
VALIDITY_ELEMENT_COUNT = 200_000  # draws times dimension, in which to look for invalid arguments of a Conditional

NOISY_REASON = (
    "The evidence has no reliable estimate: the importance weights of the latent variables vary too much, because "
    "their groups are too many, too large or far from Gaussian. Compare the models by cross-validation instead."
)
CROSSED_REASON = (
    "The evidence has no reliable estimate: crossed effects leave no independent groups to integrate. Compare the "
    "models by cross-validation instead."
)


def estimate_log_integral(
    standardizer: Standardizer, plan: SweepPlan, typical_point: Array, rng: np.random.Generator
) -> Evidence | str:
    """Return the integral of prior times likelihood, or the reason that there is none. `typical_point` is (d,)."""
    if standardizer.hierarchy.crossed_pairs:
        return CROSSED_REASON
    pilot_points = np.tile(typical_point, (PILOT_COUNT, 1))
    for inner_count in INNER_DRAW_COUNTS:
        _, log_integrals = _integrate_components(standardizer, plan, pilot_points, inner_count, rng)
        if np.isfinite(log_integrals).all() and log_integrals.var(axis=0, ddof=1).sum() < MAX_INNER_VARIANCE:
            break
    else:
        return NOISY_REASON

    outer_count = max(CALL_COUNT // inner_count, MIN_OUTER_COUNT)
    log_weights, integral = np.empty(0), None
    for _ in range(MAX_ROUND_COUNT if len(typical_point) <= MAX_REFINED_DIMENSION else 1):
        new_log_weights = _draw_log_weights(standardizer, plan, typical_point, outer_count, inner_count, rng)
        log_weights = np.r_[log_weights, new_log_weights]
        if (integral := _average_weights(log_weights)) and integral.error < TARGET_ERROR:
            break
    return integral or NOISY_REASON


def _draw_log_weights(
    standardizer: Standardizer,
    plan: SweepPlan,
    typical_point: Array,
    outer_count: int,
    inner_count: int,
    rng: np.random.Generator,
) -> Array:
    """Return the log importance weights of `outer_count` draws of the global parameters."""
    columns = standardizer.hierarchy.levels[0].columns
    log_proposal = np.zeros(outer_count)
    values = np.empty((outer_count, 0))
    if plan.global_proposal is not None:
        values = plan.global_proposal.draw_points(rng, outer_count)
        log_proposal = plan.global_proposal.compute_log_density(values)
    valid_indices = np.flatnonzero(np.isfinite(log_proposal))
    log_weights = np.full(outer_count, -np.inf)
    for block in iterate_blocks(len(valid_indices), BATCH_ELEMENT_COUNT // (inner_count * len(typical_point))):
        indices = valid_indices[block]
        points = np.tile(typical_point, (len(indices), 1))
        points[:, columns] = values[indices]
        global_terms, log_integrals = _integrate_components(standardizer, plan, points, inner_count, rng)
        log_weights[indices] = global_terms + log_integrals.sum(axis=1) - log_proposal[indices]
    return log_weights


def estimate_prior_integral(density: FactorizedDensity, rng: np.random.Generator) -> Evidence | str | None:
    """Average `log_prior` over the declared prior. Return None to leave it to `api`, or the reason that it fails."""
    declared, dimension = density.model.declared, density.space.dimension
    if not density.space.improper.any():
        is_declared = density.model.log_prior is None
        element_count = VALIDITY_ELEMENT_COUNT if is_declared else MAX_BLOCK_ELEMENTS
        draws = declared.draw_points(rng, int(np.clip(element_count // dimension, *PRIOR_DRAW_COUNT_RANGE)))
        if is_declared and not np.isnan(draws).any():
            return Evidence(*declared.log_mass)
        if dimension > MAX_INTEGRATED_DIMENSION:
            log_ratios = density.model.evaluate_prior(draws) - declared.compute_log_density(draws)
            if mean := _average_weights(np.where(np.isnan(log_ratios), -np.inf, log_ratios)):
                return Evidence(mean.log + declared.log_mass.log, float(np.hypot(mean.error, declared.log_mass.error)))
    if dimension <= MAX_INTEGRATED_DIMENSION:
        return None
    return (
        f"The prior is improper, or its integral over {dimension:,} parameters is too noisy. Declare proper priors "
        "through bounds, distributions and Conditional, which need no integral."
    )


def _average_weights(log_weights: Array) -> Evidence | None:
    """Return the log of the mean weight with its standard error, or None if few weights dominate."""
    weights = np.exp(log_weights - log_weights.max())
    if not weights.sum() ** 2 / (weights**2).sum() > max(MIN_WEIGHT_ESS, MIN_WEIGHT_EFFICIENCY * len(weights)):
        return None
    error = weights.std(ddof=1) / weights.mean() / np.sqrt(len(weights))
    return Evidence(float(log_weights.max() + np.log(weights.mean())), float(error))


def _integrate_components(
    standardizer: Standardizer, plan: SweepPlan, points: Array, inner_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Integrate over the latent variables at the global parameters of `points`, shape (n, d).

    Returns:
        The sum of the terms that read no latent variable, shape (n,), and each component's log integral, shape
        (n, components). The latter is NaN if only some inner draws are outside the prior's support, since those
        cannot be passed to the likelihood.
    """
    density, components, outer_count = standardizer.density, standardizer.hierarchy.components, len(points)
    points = np.repeat(points, inner_count, axis=0)
    log_weights = np.zeros((len(points), components.count))
    for index, assignment in components.descendants.items():
        level, proposal = standardizer.hierarchy.levels[index], plan.group_proposals[index]
        strata = np.tile(np.arange(inner_count)[:, None], (outer_count, 1, level.groups.count))
        if index > 1:  # a Latin hypercube
            strata = rng.permuted(strata, axis=1)
        residuals = proposal.transform_uniform(
            (strata + rng.random(strata.shape)).reshape(len(points), -1) / inner_count
        )
        level_map = standardizer.compute_map(index, points, "fitted")
        values, log_jacobian = level_map.compute_values(level, residuals)
        is_defined = np.isfinite(values)  # a draw far in a tail can round to a bound
        fallback_values, _ = level_map.compute_values(level, np.zeros_like(residuals))
        points[:, level.columns] = np.where(is_defined, values, fallback_values)
        log_weights += assignment.sum_by_group(
            np.where(is_defined, log_jacobian - proposal.compute_log_density(residuals), -np.inf)
        )
    terms = density.compute_terms(points)
    global_terms = np.full(len(points), density.model.declared.flat_log_density)
    for assignment, source_terms in zip(components.terms, terms, strict=True):
        log_weights += assignment.sum_by_group(source_terms)
        global_terms += source_terms[:, assignment.group_indices == NO_ELEMENT].sum(axis=1)
    log_integrals = compute_log_sum_exp(log_weights.reshape(outer_count, inner_count, -1).swapaxes(0, 1))
    in_support = np.isfinite(density.sum_terms(points, terms).log_prior).reshape(outer_count, inner_count)
    log_integrals[~in_support.any(axis=1)] = -np.inf
    log_integrals[in_support.any(axis=1) & ~in_support.all(axis=1)] = np.nan
    return global_terms[::inner_count], log_integrals - np.log(inner_count)
