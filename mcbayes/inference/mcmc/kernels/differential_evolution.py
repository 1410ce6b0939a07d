"""Differential evolution with a fixed archive (ter Braak & Vrugt 2008)."""

import numpy as np

from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.kernels.local import LocalKernel
from mcbayes.numerics.arrays import Array

OPTIMAL_SCALE = 1.7  # 2.38 / sqrt(2), for a Gaussian (ter Braak 2006)
LOG_STEP_SIZE_SD = 0.7  # heuristic: random step sizes make the tuning less critical
MAX_DIFFERENCE_COUNT = 1024  # heuristic


class DifferentialEvolutionKernel(LocalKernel):
    """A random walk along `differences`, whose acceptance does not depend on `proposal`.

    `step_size` is relative to the optimum for a Gaussian.
    """

    INITIAL_STEP_SIZE = 0.7  # heuristic

    def propose_points(self, points: Array, space: ParameterSpace, rng: np.random.Generator) -> tuple[Array, float]:
        walker_count, dimension = points.shape
        typical_factor = self.step_size * OPTIMAL_SCALE / np.sqrt(dimension)
        factors = typical_factor * np.exp(LOG_STEP_SIZE_SD * rng.normal(size=walker_count))
        factors *= rng.choice([-1, 1], walker_count)
        steps = factors[:, None] * self.differences[rng.integers(len(self.differences), size=walker_count)]
        return space.wrap_points(points + steps), 0.0


def draw_differences(points: Array, proposal: Proposal, rng: np.random.Generator) -> Array:
    """Return differences between random pairs of `points`, shape (n, d), within each component of `proposal`."""
    points = rng.permutation(points)[:MAX_DIFFERENCE_COUNT]
    component_indices = proposal.compute_log_terms(points).argmax(axis=0)
    differences = []
    for index in np.unique(component_indices):
        transform = proposal.components[index].density.elementwise_transform
        members = transform.wrap_points(points[component_indices == index])
        differences.append(members - np.roll(members, 1, axis=0))
    return np.vstack(differences)
