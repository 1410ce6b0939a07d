"""The invariance harness for the blocked updates: started from exact draws, each must keep them exact."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.blocked import adaptation, exploration, maps, standardization
from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.inference.blocked.dependencies import detect_dependencies
from mcbayes.inference.blocked.group_modes import GroupModes
from mcbayes.inference.blocked.kernel import SweepKernel, SweepPlan
from mcbayes.inference.blocked.levels import build_hierarchy
from mcbayes.inference.blocked.proposals import fit_group_proposal
from mcbayes.inference.mcmc.driver import run_kernels
from mcbayes.likelihoods import Normal
from tests.inference.mcmc.assertions import MAX_Z_SCORE

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the method sets np.errstate around these functions

WALKER_COUNT, STEP_COUNT = 1500, 4
UNIT = 1e-12
CLUSTER_INDEX = np.array([0, 0, 1, 1, 1])
DATA = UNIT * np.array([0.5, 3.0, 1.0, 2.0, 0.2])


def build_model():
    """Two nested levels, one of them bounded, far from unit scale, with a global parameter in the likelihood."""
    member = mb.Conditional(stats.lognorm, s="scatter", scale=lambda cluster: UNIT * np.exp(cluster[CLUSTER_INDEX]))
    parameters = {
        "mu": stats.norm(0, 0.5),
        "scatter": stats.halfnorm(scale=0.7),
        "gain": (0.5, 1.5),
        "cluster": mb.Parameter(mb.Conditional(stats.t, df=5, loc="mu", scale=0.5), size=2),
        "member": mb.Parameter(member, size=5),
    }
    return mb.Model(parameters, Normal(DATA, mean=lambda gain, member: gain * member, sd=1.5 * UNIT))


def build_crossed_model():
    """Two crossed levels whose supports move, of which one has a nested level."""
    rows, columns = np.array([0, 1, 1, 0, 1]), np.array([0, 0, 1, 2, 2])
    member = mb.Conditional(stats.expon, loc=lambda column: column[columns], scale=0.3)
    parameters = {
        "width": stats.lognorm(0.3),
        "row": mb.Parameter(mb.Conditional(stats.uniform, scale="width"), size=2),
        "column": mb.Parameter(mb.Conditional(stats.pareto, b=4, scale="width"), size=3),
        "member": mb.Parameter(member, size=5),
    }
    return mb.Model(parameters, Normal(DATA, mean=lambda row, member: UNIT * row[rows] * member, sd=1.5 * UNIT))


@pytest.fixture(scope="module", params=[build_model, pytest.param(build_crossed_model, marks=pytest.mark.slow)])
def fitted(request):
    """Exact draws by rejection, and every kind of update, fitted to few draws so that it is inaccurate."""
    rng, model = np.random.default_rng(0), request.param()
    points = model.declared.draw_points(rng, 30_000)
    log_likelihood = model.evaluate_likelihood(points)[:, 0]
    points = points[log_likelihood - 5 * stats.norm.logpdf(0, 0, 1.5 * UNIT) > -rng.exponential(size=len(points))]
    density = FactorizedDensity(model, Evaluator(model))
    draws = density.evaluate_unrecorded(points)
    term_counts = [terms.shape[1] for terms in density.compute_terms(points[:1])]
    hierarchy = build_hierarchy(density, detect_dependencies(density, points[:3], {}), term_counts)
    quantiles = np.quantile(points, standardization.ONE_SIGMA_LEVELS, axis=0)
    standardizer = standardization.Standardizer(density, hierarchy, quantiles, (None,) * len(hierarchy.levels))
    training = draws[-60:]
    plan = exploration.plan_exploration(standardizer, training.points)
    standardizer, plan = adaptation.start_adaptation(training[None], standardizer, plan, rng)
    plan = adaptation.refit_global_proposal(training, 60, standardizer, plan, rng)
    proposals = adaptation.refit_group_proposals(training, standardizer, rng, searches_modes=True)
    modes = GroupModes(np.outer([0, 6], [1, 0, -1, 0, 1]), np.zeros((2, 5)))
    mixture = fit_group_proposal(rng.normal(size=(100, 5)), modes)
    assert len(mixture.mixture_groups) >= 3
    assert len(draws) > WALKER_COUNT + len(training)
    return draws[:WALKER_COUNT], standardizer, replace(plan, group_proposals=(*proposals[:-1], mixture))


def measure_invariance_error(initial, standardizer, plan, step_count=STEP_COUNT):
    """Return the largest mean change of a normal score, or of a product of two, in standard errors."""
    density, kernel = standardizer.density, SweepKernel(standardizer, plan)
    final = run_kernels(initial, [kernel], np.zeros(step_count, int), density, np.random.default_rng(1))[-1]
    assert np.mean(np.any(final.points != initial.points, axis=1)) > 0.25
    np.testing.assert_allclose(final.log_density, density.evaluate_unrecorded(final.points).log_density)
    ranks = stats.rankdata(np.vstack([initial.points, final.points]), axis=0)
    scores = stats.norm.ppf(ranks / (len(ranks) + 1))
    first, second = np.triu_indices(scores.shape[1])
    before, after = np.split(np.hstack([scores, scores[:, first] * scores[:, second]]), 2)
    changes = after - before
    return np.max(np.abs(changes.mean(axis=0)) / (changes.std(axis=0) + 1e-9)) * np.sqrt(WALKER_COUNT)


@pytest.mark.slow
def test_every_update_leaves_the_posterior_invariant(fitted):
    initial, standardizer, plan = fitted
    assert {update.kind for update in plan.updates} >= {"walk", "independence"}
    assert bool(plan.collective_axes.axes) != any(update.kind == "joint" for update in plan.updates)
    assert standardizer.sites[-1].responses
    for update in plan.updates:
        error = measure_invariance_error(initial, standardizer, replace(plan, updates=(update,)))
        assert error < MAX_Z_SCORE, update


def test_a_whole_sweep_leaves_the_posterior_invariant(fitted):
    assert measure_invariance_error(*fitted, step_count=1) < MAX_Z_SCORE


def test_the_harness_rejects_a_move_without_its_jacobian(fitted, monkeypatch):
    initial, standardizer, plan = fitted
    monkeypatch.setattr(maps.ResidualMap, "_add_log_scale", lambda _, __, values: 0 * values)
    updates = tuple(update for update in plan.updates if update.parameterization == "noncentred")
    assert measure_invariance_error(initial, standardizer, SweepPlan(updates), step_count=1) > MAX_Z_SCORE
