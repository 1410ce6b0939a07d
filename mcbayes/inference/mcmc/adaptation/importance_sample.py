"""Evaluated draws from proposals, and their importance weights."""

from dataclasses import dataclass

import numpy as np

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_log_sum_exp


@dataclass(frozen=True)
class ImportanceSample:
    """Independent `draws` from `proposal`, whose integral over the prior's support is exp(`log_normalizer`)."""

    proposal: Proposal
    log_normalizer: float
    draws: Evaluations


@dataclass(frozen=True)
class WeightedSample:
    """`draws` of nonzero density, with `log_weights`, shape (n,), whose weights sum to the posterior's integral."""

    draws: Evaluations
    log_weights: Array

    @property
    def log_integral(self) -> float:
        return float(compute_log_sum_exp(self.log_weights))


def pool_samples(samples: tuple[ImportanceSample, ...], space: ParameterSpace) -> WeightedSample:
    """Weight each draw against the mixture of all the samples' proposals (Owen & Zhou 2000)."""
    draws = Evaluations.concatenate([sample.draws for sample in samples])
    draws = draws[np.isfinite(draws.log_density)]
    log_terms = [
        each.proposal.compute_log_density(draws.points, space) - each.log_normalizer + np.log(len(each.draws) or 1)
        for each in samples
    ]
    return WeightedSample(draws, draws.log_density - compute_log_sum_exp(np.array(log_terms)))
