"""Independent draws from an integrated posterior."""

import math
from collections.abc import Sequence

import numpy as np

from mcbayes.distributions.fitted_density import fit_density
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import evaluate_density
from mcbayes.inference.quadrature.iterated_integral import IteratedIntegral
from mcbayes.inference.quadrature.lines import LineIntegrals
from mcbayes.numerics.arrays import Array

# All heuristic.
PILOT_BRANCH_COUNTS = {2: (200, 10), 3: (40, 12, 4)}  # by dimension: values of each column, per value of the previous
PILOT_ESS = 1000  # about half of the pilot points, which share their outer coordinates
CALLS_PER_LINE = 30  # the approximate cost of inverting one conditional
INVERSION_BATCH_SIZE, MAX_PROPOSAL_BATCH_SIZE = 2000, 100_000
PROPOSAL_EXCESS_FACTOR, PROPOSAL_EXCESS_COUNT = 1.05, 20  # so that one batch usually suffices
MAX_LOG_COST = 50  # avoids overflow


def draw_independent_points(
    integral: IteratedIntegral, marginal: LineIntegrals, draw_count: int, rng: np.random.Generator
) -> Evaluations:
    """Draw by rejection sampling from a fitted density, or by inverting each conditional if that costs less.

    Args:
        integral: The posterior, in some order of integration.
        marginal: The result of `integral.integrate_outermost()`.
        draw_count: The number of draws.
        rng: The random generator.
    """
    dimension = len(integral.order)
    if dimension > 1 and (draws := _draw_by_rejection(integral, marginal, draw_count, rng)) is not None:
        return draws
    batches, missing_count = [], draw_count
    while missing_count > 0:  # a draw can round onto a pole or outside the support
        levels = rng.random(min(missing_count + 1, INVERSION_BATCH_SIZE))
        points = _draw_by_inversion(integral, marginal, levels, [1] * (dimension - 1), rng)
        batch = integral.integrand.evaluate_points(points)
        batches.append(batch[batch.log_density > -np.inf])
        missing_count -= len(batches[-1])
    return Evaluations.concatenate(batches)[:draw_count]


def _draw_by_inversion(
    integral: IteratedIntegral,
    marginal: LineIntegrals,
    levels: Array,
    branch_counts: Sequence[int],
    rng: np.random.Generator,
) -> Array:
    """Take the outermost column's quantiles at `levels`, then `branch_counts` conditional draws of each inner one."""
    low, high = integral.integrand.bounds[integral.order[0]]
    values = marginal.build_distribution((low, high)).ppf(levels)
    if not marginal.is_integer:
        values = values.clip(np.nextafter(low, high), np.nextafter(high, low))
    points = values[:, None]
    for branch_count in branch_counts:
        line_indices = np.repeat(np.arange(len(points)), branch_count)
        conditionals = integral.integrate_next_column(points, np.zeros(len(points)))
        values = conditionals.compute_quantiles(line_indices, rng.random(len(line_indices)))
        points = np.column_stack([points[line_indices], values])
        points = points[np.isfinite(points).all(axis=1)]
    return integral.restore_column_order(points)


def _draw_by_rejection(
    integral: IteratedIntegral, marginal: LineIntegrals, draw_count: int, rng: np.random.Generator
) -> Evaluations | None:
    """Return the draws, or None as soon as inversion would cost fewer calls."""
    integrand, space = integral.integrand, integral.integrand.space
    level_count, *branch_counts = PILOT_BRANCH_COUNTS[space.dimension]
    levels = (np.arange(level_count) + 0.5) / level_count
    pilot_points = rng.permutation(_draw_by_inversion(integral, marginal, levels, branch_counts, rng))
    pilot = evaluate_density(integrand, pilot_points).select_finite()
    pilot_points = space.dequantize_points(pilot.points, rng)
    proposal = fit_density(pilot_points, np.ones(len(pilot)), space.bounds, space.periodic, rng, ess=PILOT_ESS)

    # The envelope bounds the density ratio at the pilot points, which span the posterior, and at every proposal.
    # A proposal is accepted if its log ratio minus the log of a uniform number exceeds the final envelope.
    log_envelope = np.max(pilot.log_density - proposal.compute_log_density(pilot_points))
    candidates, scores = [], np.empty(0)
    while (missing_count := draw_count - np.count_nonzero(scores > log_envelope)) > 0:
        calls_per_draw = math.exp(min(log_envelope - marginal.log_mass[0], MAX_LOG_COST))
        if not calls_per_draw < CALLS_PER_LINE ** (space.dimension - 1):
            return None
        batch_size = PROPOSAL_EXCESS_FACTOR * max(calls_per_draw, 1) * missing_count + PROPOSAL_EXCESS_COUNT
        points = proposal.draw_points(rng, int(min(batch_size, MAX_PROPOSAL_BATCH_SIZE)))
        batch = integrand.evaluate_points(space.to_parameter_values(points))
        log_ratios = batch.log_density - proposal.compute_log_density(points)
        log_envelope = np.max(log_ratios, where=np.isfinite(log_ratios), initial=log_envelope)
        batch_scores = log_ratios + rng.exponential(size=len(log_ratios))
        is_candidate = np.isfinite(log_ratios) & (batch_scores > log_envelope)
        candidates.append(batch[is_candidate])
        scores = np.r_[scores, batch_scores[is_candidate]]
    return Evaluations.concatenate(candidates)[scores > log_envelope][:draw_count]
