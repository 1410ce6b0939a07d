"""Importance reweighting of a posterior's draws to another prior or to more data."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcbayes.analysis.importance import check_reweighted_ess, compute_importance_weights
from mcbayes.analysis.report import require_model
from mcbayes.analysis.revised_model import ModelRevision, revise_model
from mcbayes.analysis.reweighting_coverage import CoverageCheck
from mcbayes.api.assembly import assemble_posterior, extract_method_result
from mcbayes.exceptions import ConvergenceWarning
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.prior import estimate_prior_integral
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_log_sum_exp, resample_systematic
from mcbayes.results.posterior import Posterior
from mcbayes.stats import arviz_adapter
from mcbayes.stats.diagnostics import Diagnostics, Evidence


def reweight(
    posterior: Posterior,
    priors: Mapping[Any, Any] | None = None,
    *,
    log_prior: Any = None,
    likelihood: Any = None,
    seed: int | None = None,
) -> Posterior:
    """Return the posterior under other priors or with more data, by Pareto-smoothed importance resampling.

    The old likelihood is called only to find the new MAP point and to check for posterior mass that has no draws.

    Args:
        posterior: A result with its model.
        priors: New priors for some parameters, written as for `Model`, in the parameters' declared units.
        log_prior: Replaces the model's `log_prior`.
        likelihood: The likelihood of additional, independent data: a built-in one or a plain callable.
        seed: The random seed of the resampling. By default it is derived from the posterior's.

    Returns:
        A posterior with the same number of draws, the revised model and its evidence.

    Raises:
        TypeError: If no change is given.
        ValueError: If Pareto k is too large, too few effective draws remain, the new prior allows what the old one
            excluded, or the new posterior has mass where there are no draws.
    """
    model = require_model(posterior, "reweight")
    if priors is None and log_prior is None and likelihood is None:
        raise TypeError("There is nothing to change. Give reweight priors, log_prior or likelihood.")
    points, old_result = posterior.points, extract_method_result(posterior)
    seed = (posterior.seed or 0) if seed is None else seed
    rng = np.random.default_rng([seed, len(points)])
    revision = revise_model(model, priors, log_prior, likelihood, points[0])
    new_log_prior = revision.new.evaluate_prior(points)
    coverage = CoverageCheck(posterior, revision, rng)
    coverage.check_support(new_log_prior)

    added_log_likelihood = revision.evaluate_added_likelihood(points, new_log_prior)
    if (is_nan := np.isnan(added_log_likelihood)).any():
        location = model.format_point(points[is_nan.argmax()])
        raise ValueError(f"likelihood returned NaN at {location}. Return -inf if that point is meant to be excluded.")
    log_weights = new_log_prior - posterior.log_prior + added_log_likelihood
    weights, pareto_k, ess = compute_importance_weights(posterior, log_weights)
    # Sorted, so that later diagnostics see a repeated draw as autocorrelation.
    indices = np.sort(resample_systematic(weights, len(points), rng)).reshape(posterior.shape)
    blobs = old_result.blobs.reshape(len(points), len(model.blobs))
    draws = Evaluations(points, new_log_prior, posterior.log_likelihood + added_log_likelihood, blobs)[indices]
    ess = float(np.fmin(ess, arviz_adapter.compute_min_ess(draws.points).min()))  # includes the tail ESS
    check_reweighted_ess(ess, pareto_k)
    map_point = coverage.find_map_point(draws.merge_leading_axes().to_density_points(), log_weights.max())

    old_diagnostics = posterior.diagnostics
    diagnostics = Diagnostics(
        ess=ess,
        rhat=old_diagnostics.rhat,
        calls=old_diagnostics.calls + coverage.call_count,
        problems=old_diagnostics.problems,
        # The log-likelihoods are still emulated.
        surrogate=old_diagnostics.surrogate and replace(old_diagnostics.surrogate, true_evaluations=()),
        notes=(f"Reweighted from {old_diagnostics.ess:.0f} effective draws, with Pareto k {pareto_k:.2f}.",),
    )
    evidence = _scale_evidence(old_result.log_integral, log_weights.reshape(posterior.shape))
    if isinstance(evidence, Evidence) and (priors is not None or log_prior is not None):
        evidence = _renormalize_evidence(evidence, revision, seed)
    result = replace(
        old_result,
        **draws.get_arrays(),
        diagnostics=diagnostics,
        map_point=map_point,
        bounds=coverage.reference.bounds,
        log_integral=evidence,
        closed_form=None,
    )
    reweighted = assemble_posterior(revision.new, result, method="reweighted", seed=seed)
    reweighted = _copy_later_quantities(posterior, reweighted, indices)
    if not reweighted.diagnostics.converged:
        warnings.warn(" ".join(reweighted.diagnostics.problems), ConvergenceWarning, stacklevel=2)
    return reweighted


def _copy_later_quantities(old: Posterior, new: Posterior, indices: Array) -> Posterior:
    """Add to `new` the quantities from `derive_quantities`, which are in no model, at the resampled `indices`."""
    new_names = new.group_variables()
    variables = [v for name, group in old.group_variables().items() if name not in new_names for v in group]
    chains = {variable.name: old[variable.name][indices] for variable in variables}
    return replace(new, variables=(*new.variables, *variables), _chains={**new._chains, **chains})


def _scale_evidence(evidence: Evidence | str, log_weights: Array) -> Evidence | str:
    """Multiply the old evidence by the mean of the weights, shape (chain, draw), or explain why there is none."""
    if isinstance(evidence, str):
        return f"it was reweighted from one that has none. {evidence[:1].upper()}{evidence[1:]}"
    log_mean = float(compute_log_sum_exp(log_weights.ravel()) - math.log(log_weights.size))
    relative_error = arviz_adapter.compute_mean_mcse(np.exp(log_weights - log_mean)[..., None])[0]
    return Evidence(evidence.log + log_mean, math.hypot(evidence.error, relative_error))


def _renormalize_evidence(evidence: Evidence, revision: ModelRevision, seed: int) -> Evidence | str:
    """Multiply `evidence` by the old prior's integral over the new one's, or return why an integral is unknown."""
    for sign, model in ((1, revision.old), (-1, revision.new)):
        integral = estimate_prior_integral(model, seed)
        if isinstance(integral, str):
            return integral
        evidence = Evidence(evidence.log + sign * integral.log, math.hypot(evidence.error, integral.error))
    return evidence
