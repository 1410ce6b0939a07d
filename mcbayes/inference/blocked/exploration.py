"""The first phase: independent walkers move from the prior to the posterior, each with its own step sizes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcbayes.distributions.diffuse_prior import DiffusePrior
from mcbayes.exceptions import NotHierarchicalError
from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.inference.blocked.kernel import SweepKernel, SweepPlan, Update
from mcbayes.inference.blocked.standardization import Parameterization, Standardizer
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.mcmc.driver import run_kernels
from mcbayes.numerics.arrays import Array

# All heuristic.
WALKER_COUNT = 32
MAX_DRAW_BATCH_COUNT = 50  # of WALKER_COUNT draws, to find points that `log_prior` allows
START_SCATTER = 1e-3  # relative; around the user's start
WINDOW_SWEEP_COUNT = 6
STEP_FACTORS = (0.55, 1.8)  # after a rejection and an acceptance: half of the proposals are then accepted
MAX_IMPROVING_FRACTION = 0.72  # of the walkers; 2.5 standard deviations above one half
ACCEPTANCE_RANGE = (0.25, 0.75)  # of tuned step sizes


class ExplorationWindow(NamedTuple):
    """The `draws`, with the leading axes (step, walker), the adapted `plan`, and whether the walkers have settled."""

    draws: Evaluations
    plan: SweepPlan
    is_stationary: bool


def draw_initial_points(density: FactorizedDensity, start: Array, rng: np.random.Generator) -> Array:
    """Return WALKER_COUNT points from the declared prior, inside the support of `log_prior`.

    Args:
        density: The posterior.
        start: The user's hint, shape (d,), with NaN for omitted values. It is used by half of the walkers, or by all
            for a parameter with an improper prior.
        rng: The source of randomness.

    Raises:
        NotHierarchicalError: Too few draws have a nonzero prior density.
    """
    space, declared = density.space, density.model.declared.substitute_vague_factors()
    points = np.empty((0, space.dimension))
    for _ in range(MAX_DRAW_BATCH_COUNT):
        draws = declared.draw_points(rng, WALKER_COUNT)
        if declared.is_unbounded.any():
            draws = declared.draw_given_flat(rng, _narrow_improper_draws(density, draws, rng)[:, declared.is_flat])
        draws = space.dequantize_points(draws, rng)
        scatter = START_SCATTER * rng.uniform(-1, 1, draws.shape) * np.where(start == 0, 1, start) * ~space.integer
        uses_start = ~np.isnan(start) & ((np.arange(WALKER_COUNT) % 2 == 0)[:, None] | space.improper)
        draws = np.where(uses_start, start + scatter, draws)
        points = np.vstack([points, draws[np.isfinite(density.evaluate_prior(draws))]])
        if len(points) >= WALKER_COUNT:
            return points[:WALKER_COUNT]
    raise NotHierarchicalError("few draws from the declared priors have a nonzero prior density")


def plan_exploration(standardizer: Standardizer, points: Array) -> SweepPlan:
    """Return centred and noncentred walks of each level, and of each global parameter on its own."""
    updates = []
    parameterizations: tuple[Parameterization, ...] = ("centred", "noncentred")
    for index, level in enumerate(standardizer.hierarchy.levels):
        coordinates, _ = level.unconstrain_values(points[:, level.columns])
        spread = np.median(np.abs(coordinates - np.median(coordinates, axis=0)), axis=0)
        spread = np.where(spread > 0, spread, 1.0)
        if index == 0:
            for axis, step_size in zip(np.eye(len(spread)), spread, strict=True):
                step_sizes = np.full((len(points), 1), step_size)
                updates += [Update(0, "walk", form, 1, step_sizes, axis[None]) for form in parameterizations]
            continue
        updates.append(Update(index, "walk", "centred", 1, np.tile(spread, (len(points), 1))))
        if not standardizer.is_integer(index):
            updates.append(Update(index, "independence", "noncentred"))
        if level.groups.descendants:
            updates.append(Update(index, "walk", "noncentred", 1, np.ones(coordinates.shape)))
    return SweepPlan(tuple(updates))


def run_exploration_window(
    walkers: Evaluations, standardizer: Standardizer, plan: SweepPlan, rng: np.random.Generator
) -> ExplorationWindow:
    """Run a few sweeps, and adapt every step size after each. The walkers share nothing, so each keeps its mode."""
    kernel, steps = SweepKernel(standardizer, plan), [walkers[None]]
    for _ in range(WINDOW_SWEEP_COUNT):
        steps.append(run_kernels(steps[-1][0], [kernel], np.zeros(1, int), standardizer.density, rng))
        is_possible = np.isfinite(steps[-1].log_density.T)  # a walker at zero density needs its large steps
        updates = list(kernel.plan.updates)
        for index, update in enumerate(updates):
            if update.step_sizes is not None:
                factors = np.where(is_possible, np.take(STEP_FACTORS, kernel.acceptances[index][-1]), 1)
                updates[index] = replace(update, step_sizes=update.step_sizes * factors)
        kernel.plan = SweepPlan(tuple(updates))
    rates = [np.mean(kernel.acceptances[index]) for index, update in enumerate(plan.updates) if update.kind == "walk"]
    is_tuned = ACCEPTANCE_RANGE[0] < min(rates) and max(rates) < ACCEPTANCE_RANGE[1]
    final_log_density = steps[-1].log_density[0]
    is_finite = np.isfinite(final_log_density)
    is_level = (
        is_finite.any() and np.mean((final_log_density > walkers.log_density)[is_finite]) < MAX_IMPROVING_FRACTION
    )
    return ExplorationWindow(Evaluations.concatenate(steps[1:]), kernel.plan, bool(is_tuned and is_level))


def _narrow_improper_draws(density: FactorizedDensity, draws: Array, rng: np.random.Generator) -> Array:
    """Use the central half of the `DiffusePrior`. From its extremes, a random walk would need thousands of steps."""
    draws = draws.copy()
    for column in np.flatnonzero(density.space.improper):
        distribution = DiffusePrior.from_bounds(*density.model.declared.bounds[column])
        draws[:, column] = rng.choice(
            np.sort(distribution.rvs(4 * len(draws), rng))[len(draws) : -len(draws)], len(draws)
        )
    return draws
