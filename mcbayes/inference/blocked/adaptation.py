"""The second phase: rounds that refit the sites, the proposals and the rate of each update to the latest draws."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import stats

from mcbayes.distributions.fitted_density import fit_density
from mcbayes.distributions.student_mixture import StudentMixture
from mcbayes.inference.blocked.candidates import TermState
from mcbayes.inference.blocked.collective import CollectiveAxes
from mcbayes.inference.blocked.group_modes import find_group_modes
from mcbayes.inference.blocked.kernel import SweepPlan, Update
from mcbayes.inference.blocked.maps import IDENTITY
from mcbayes.inference.blocked.proposals import GroupProposal, fit_group_proposal, is_standard_normal
from mcbayes.inference.blocked.site_fit import fit_sites
from mcbayes.inference.blocked.standardization import Standardizer
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.numerics.arrays import Array
from mcbayes.stats.batched import compute_batched_ess

WALK_STEP_SIZE = 2.38  # standard deviations, divided by the square root of the dimension (Roberts et al. 1997)
# The rest are heuristic.
SITE_POINT_COUNT = 16
MAX_RESIDUAL_DRAW_COUNT, MAX_GLOBAL_DRAW_COUNT = 640, 3000
WIDE_DRAW_COUNT, MAX_WIDE_WEIGHT, WIDE_SCALE_EXCESS = (
    40,
    0.2,
    1.1,
)  # these lower the worst cost of eight schools by a third
INTEGER_SCALE_FACTOR = 1.8  # covers a rare value beside the usual one, which the draws may lack
MAX_MONITORED_COUNT = 32  # latent variables whose ESS a round measures
TARGET_WALK_ACCEPTANCE, STEP_ADAPTATION_GAIN = 0.35, 3.0
OUTLIER_DEFICIT, OUTLIER_DEFICIT_PER_SD = 12.0, 5.0  # the log-density has a standard deviation of about sqrt(d / 2)
MAX_JOINT_DIMENSION = 60  # above it, a joint proposal is accepted only if every site is exact
GOOD_ACCEPTANCE, POOR_ACCEPTANCE = 0.5, 0.25
MAX_ACCEPTANCE = 0.95  # so that a rare update is not credited with renewing every draw
MIN_PREDICTED_EFFICIENCY = 0.1  # below it, the walks matter more
SUFFICIENT_ACCEPTANCE, MIN_IMPROVEMENT_FACTOR = 0.65, 1.4
JOINT_TRIAL_RATE = 0.3
WORST_GROUP_LEVEL = 0.02  # the quantile of the groups' acceptance rates that represents a level
# Of the updates that are robust to a poor fit: if the fitted ones work, and during warm-up or after they failed.
MIN_ROBUST_RATE, CAUTIOUS_ROBUST_RATE = 0.02, 0.12


def estimate_efficiency(draws: Evaluations, standardizer: Standardizer) -> float:
    """Return the smallest ESS per draw of the globals and some latent variables. `draws` has axes (step, walker)."""
    dimension = draws.points.shape[2]
    columns = np.union1d(
        standardizer.hierarchy.levels[0].columns, np.linspace(0, dimension - 1, MAX_MONITORED_COUNT).astype(int)
    )
    block = draws.points[..., columns].T
    ranks = stats.rankdata(block.reshape(len(columns), -1), axis=1) / draws.log_prior.size
    ess = compute_batched_ess(ranks.reshape(block.shape))
    return float(np.nan_to_num(ess.min(), nan=1) / draws.log_prior.size)


def find_outlier_walkers(draws: Evaluations, standardizer: Standardizer) -> Array:
    """Return the mask of the walkers in local modes of negligible mass. `draws` has the axes (step, walker).

    The density of the residuals measures mass, since their spread is the same everywhere. Since it is only as good as
    the sites, the density of the parameters must agree.
    """
    last = draws[-1]
    log_jacobians = [each.sum(axis=1) for _, each in standardizer.compute_all_residuals(last.points).values()]
    residual_log_density = np.nan_to_num(last.log_density + sum(log_jacobians), nan=-np.inf)
    best = residual_log_density.argmax()
    deficits = np.minimum(residual_log_density[best] - residual_log_density, last.log_density[best] - last.log_density)
    return np.asarray(~(deficits < OUTLIER_DEFICIT + OUTLIER_DEFICIT_PER_SD * np.sqrt(last.points.shape[1] / 2)))


def start_adaptation(
    draws: Evaluations, standardizer: Standardizer, plan: SweepPlan, rng: np.random.Generator
) -> tuple[Standardizer, SweepPlan]:
    """Fit the first sites at the best walkers of the exploration, and add the fitted updates to its `plan`."""
    updates = [
        update if update.step_sizes is None else replace(update, step_sizes=np.median(update.step_sizes, axis=0))
        for update in plan.updates
    ]
    points = draws.points[-1][np.argsort(-draws.log_density[-1])[:SITE_POINT_COUNT]]
    hierarchy, log_scales = standardizer.hierarchy, {}
    for update in updates:
        if update.level_index and update.step_sizes is not None and update.parameterization == "centred":
            _, log_jacobian = IDENTITY.compute_residuals(hierarchy.levels[update.level_index], points)
            log_scales[update.level_index] = log_jacobian + np.log(update.step_sizes / WALK_STEP_SIZE)
    standardizer = fit_sites(standardizer, points, log_scales)
    for index, level in enumerate(hierarchy.levels):
        if index == 0 and not (np.size(level.columns) or hierarchy.crossed_pairs):
            continue
        step_sizes = np.full(level.groups.count, WALK_STEP_SIZE)
        updates.append(Update(index, "walk", "fitted", step_sizes=step_sizes))
        updates.append(Update(index, "independence", "fitted", acceptance_rate=GOOD_ACCEPTANCE))
        if index == 0 and not hierarchy.crossed_pairs:
            updates.append(Update(0, "joint", "fitted"))
    updates.sort(key=lambda update: update.level_index)
    return standardizer, SweepPlan(tuple(updates))


def refit_sites(points: Array, standardizer: Standardizer, rng: np.random.Generator) -> Standardizer:
    """Fit the sites at some of the walkers' `points`, shape (n, d)."""
    points = points[rng.permutation(len(points))[:SITE_POINT_COUNT]]
    log_scales = {index: each for index, (_, each) in standardizer.compute_all_residuals(points).items()}
    return fit_sites(standardizer, points, log_scales)


def refit_group_proposals(
    draws: Evaluations, standardizer: Standardizer, rng: np.random.Generator, *, searches_modes: bool
) -> tuple[GroupProposal, ...]:
    """Fit each level's proposal to `draws`, which have the leading axis (point,)."""
    points = draws.points[rng.permutation(len(draws))[:MAX_RESIDUAL_DRAW_COUNT]]
    proposals = [GroupProposal.create_standard()]
    for index, site in list(enumerate(standardizer.sites))[1:]:
        conditional = standardizer.fix_crossed_levels(index)
        modes = find_group_modes(conditional, index, points[0]) if searches_modes and site else None
        if site and site.is_exact and (modes is None or is_standard_normal(modes)):
            proposals.append(GroupProposal.create_standard(is_normal=True))
            continue
        proposal = fit_group_proposal(TermState(points, []).compute_residuals(conditional, index), modes)
        proposals.append(proposal if site else replace(proposal, scales=INTEGER_SCALE_FACTOR * proposal.scales))
    return tuple(proposals)


def refit_global_proposal(
    draws: Evaluations, ess: float, standardizer: Standardizer, plan: SweepPlan, rng: np.random.Generator
) -> SweepPlan:
    """Fit the updates of the global level to `draws`, which have the leading axis (point,) and the given `ess`."""
    level = standardizer.hierarchy.levels[0]
    points = draws.points[rng.permutation(len(draws))[:MAX_GLOBAL_DRAW_COUNT]]
    collective_axes = CollectiveAxes.fit(standardizer, points)
    scores = np.nan_to_num(collective_axes.compute_scores(standardizer, TermState(points, [])), posinf=0, neginf=0)
    values = np.hstack([points[:, level.columns], scores])
    if not values.size:
        return plan
    count, dimension = values.shape
    bounds = np.vstack([standardizer.density.space.bounds[level.columns], *[[-np.inf, np.inf]] * scores.shape[1]])
    proposal = fit_density(values, np.ones(count), bounds, np.zeros(dimension, bool), rng, min(ess, count))
    proposal = replace(proposal, mixture=_add_wide_components(proposal.mixture, ess))
    coordinates = np.hstack([level.unconstrain_values(points[:, level.columns])[0], scores])
    axes = np.linalg.qr(coordinates - coordinates.mean(axis=0), mode="r") / np.sqrt(count * dimension)
    updates = [
        replace(update, axes=axes)
        if (update.level_index, update.kind, update.parameterization) == _GLOBAL_WALK
        else update
        for update in plan.updates
    ]
    return replace(plan, updates=tuple(updates), global_proposal=proposal, collective_axes=collective_axes)


def _add_wide_components(mixture: StudentMixture, ess: float) -> StudentMixture:
    """Cover the tails, which a few hundred draws often underestimate. A walker would be slow to leave them."""
    scale = 1 + WIDE_SCALE_EXCESS / np.sqrt(mixture.means.shape[1])
    weight = min(WIDE_DRAW_COUNT / ess, MAX_WIDE_WEIGHT)
    weights = np.outer([1 - weight, weight], mixture.weights).ravel()
    return StudentMixture(weights, np.r_[mixture.means, mixture.means], np.r_[mixture.factors, scale * mixture.factors])


_GLOBAL_WALK = (0, "walk", "fitted")


def tune_updates(plan: SweepPlan, acceptances: Mapping[int, list[Array]]) -> SweepPlan:
    """Record each update's acceptance rate, and adapt the step sizes. `acceptances` is that of a `SweepKernel`."""
    updates = list(plan.updates)
    for index, masks in acceptances.items():
        rates = np.mean(masks, axis=(0, 1))
        update = replace(updates[index], acceptance_rate=float(np.quantile(rates, WORST_GROUP_LEVEL)))
        if update.step_sizes is not None:
            factors = np.exp(STEP_ADAPTATION_GAIN * (rates - TARGET_WALK_ACCEPTANCE))
            update = replace(update, step_sizes=update.step_sizes * factors)
        updates[index] = update
    return replace(plan, updates=tuple(updates))


def is_still_improving(previous: SweepPlan, current: SweepPlan) -> bool:
    """Return whether a fitted proposal is mostly rejected, but far less often than in the previous round."""
    return any(
        MIN_IMPROVEMENT_FACTOR * old.acceptance_rate < new.acceptance_rate < SUFFICIENT_ACCEPTANCE
        for old, new in zip(previous.updates, current.updates, strict=True)
        if (new.kind, new.parameterization) == ("independence", "fitted")
    )


def predict_efficiency(plan: SweepPlan) -> float:
    """Return the ESS per sweep of the slowest level, if each rejection of a fitted proposal repeats a draw."""
    log_repeat_probabilities: defaultdict[int, float] = defaultdict(float)
    fitted_updates = [
        update for update in plan.updates if update.kind != "walk" and update.parameterization == "fitted"
    ]
    for update in fitted_updates:
        level_indices = range(len(plan.group_proposals)) if update.kind == "joint" else [update.level_index]
        for index in level_indices:
            log_repeat_probabilities[index] += update.rate * np.log(1 - min(update.acceptance_rate, MAX_ACCEPTANCE))
    repeat_probability = np.exp(max(log_repeat_probabilities.values()))
    return max(float((1 - repeat_probability) / (1 + repeat_probability)), MIN_PREDICTED_EFFICIENCY)


def assign_rates(plan: SweepPlan, dimension: int, *, is_cautious: bool) -> SweepPlan:
    """Spend the calls on the fitted independence updates where they are accepted, and on the walks elsewhere."""
    joint_acceptance = max((update.acceptance_rate for update in plan.updates if update.kind == "joint"), default=0)
    can_be_joint = dimension <= MAX_JOINT_DIMENSION or all(each.is_normal for each in plan.group_proposals[1:])
    uses_joint = can_be_joint and joint_acceptance > GOOD_ACCEPTANCE
    level_acceptances = {
        update.level_index: update.acceptance_rate
        for update in plan.updates
        if (update.kind, update.parameterization) == ("independence", "fitted")
    }
    robust_rate = CAUTIOUS_ROBUST_RATE if is_cautious else MIN_ROBUST_RATE

    def choose_rate(update: Update) -> float:
        acceptance = level_acceptances[update.level_index]
        if update.kind == "joint":
            return 1 if uses_joint else can_be_joint * is_cautious * JOINT_TRIAL_RATE
        if uses_joint:
            return robust_rate
        if update.parameterization != "fitted":
            return robust_rate if acceptance > POOR_ACCEPTANCE else 0.5
        if update.kind == "walk":
            return robust_rate if acceptance > GOOD_ACCEPTANCE else 0.5 if acceptance > POOR_ACCEPTANCE else 1
        return 2 if update.level_index == 0 and POOR_ACCEPTANCE / 2 < acceptance <= GOOD_ACCEPTANCE else 1

    return replace(plan, updates=tuple(replace(update, rate=choose_rate(update)) for update in plan.updates))
