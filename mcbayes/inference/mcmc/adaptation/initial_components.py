"""Proposal components from Laplace approximations and from clusters of particles, and their grouping into modes."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mcbayes.distributions.fitted_density import FittedDensity, fit_density
from mcbayes.distributions.student_mixture import build_standard_mixture
from mcbayes.inference.common.mode_search.laplace import LaplaceMode
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, ProposalComponent
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import fit_standardizing_transform
from mcbayes.numerics.triangular_map import build_affine_map
from mcbayes.numerics.weights import clip_weights, normalize_log_weights

# All heuristic.
MIN_MODE_MASS = 1e-3
MIN_OCCUPANCY_RATIO = 0.2  # of a mode's Laplace mass; with fewer particles, SMC has missed it
EXTRA_SQUARED_DISTANCE = 8
EVEN_WEIGHT = 0.01  # shared by all components
EXTRA_NEIGHBOR_COUNT, EXTRA_ESS = 12, 8
MIN_RELATIVE_CLUSTER_MASS = 1e-4
SMALL_CLUSTER_WIDTH = 0.1  # in standard deviations of all points
MIN_RELATIVE_OVERLAP, MIN_OVERLAP = 0.03, 1e-12


def build_initial_proposal(
    modes: tuple[LaplaceMode, ...],
    particles: Array,
    log_evidence: float,
    space: ParameterSpace,
    rng: np.random.Generator,
) -> Proposal:
    """Combine clusters of SMC particles with the Laplace approximation of each mode that they miss.

    Args:
        modes: From the mode search.
        particles: Shape (n, d), where n may be 0.
        log_evidence: The log integral that SMC estimated.
        space: The parameters.
        rng: The source of randomness.
    """
    clustered = fit_clustered_proposal(particles, np.ones(len(particles)), space, rng) if len(particles) else None
    return add_missed_modes(clustered, modes, particles, log_evidence)


def add_missed_modes(
    clustered: Proposal | None, modes: tuple[LaplaceMode, ...], particles: Array, log_evidence: float
) -> Proposal:
    """Extend `clustered`, the fit to `particles` of mass exp(`log_evidence`), by the `modes` that they miss."""
    components: tuple[ProposalComponent, ...] = ()
    log_masses = np.empty(0)
    if clustered is not None:
        components, log_masses = clustered.components, np.log(clustered.weights) + log_evidence
        modes = tuple(mode for mode in modes if mode.is_smooth and _is_mode_missed(mode, particles, log_evidence))
    components += tuple(ProposalComponent(mode.density) for mode in modes)
    weights = normalize_log_weights(np.r_[log_masses, [mode.log_mass for mode in modes]])
    weights += EVEN_WEIGHT / len(weights)
    return Proposal(components, weights / weights.sum())


def _is_mode_missed(mode: LaplaceMode, particles: Array, log_evidence: float) -> bool:
    mass = np.exp(min(mode.log_mass - log_evidence, 0))
    occupancy = np.mean(mode.compute_squared_distance(particles) < EXTRA_SQUARED_DISTANCE + 2 * particles.shape[1])
    return bool(mass > MIN_MODE_MASS and occupancy < MIN_OCCUPANCY_RATIO * mass)


def fit_clustered_proposal(points: Array, weights: Array, space: ParameterSpace, rng: np.random.Generator) -> Proposal:
    """Fit one component to each connected part of the nearest-neighbor graph of weighted `points`, shape (n, d)."""
    dimension = space.dimension
    points, unique_indices = np.unique(points, axis=0, return_inverse=True)
    weights = np.bincount(unique_indices, weights)
    transform = fit_standardizing_transform(points, weights, space.bounds, space.periodic)
    standardized, _ = transform.transform_coordinates(points)
    neighbor_count = min(len(points), EXTRA_NEIGHBOR_COUNT + dimension)
    _, neighbors = KDTree(standardized).query(standardized, np.arange(1, neighbor_count + 1))
    edges = np.repeat(np.arange(len(points)), neighbor_count), neighbors.ravel()
    _, labels = connected_components(coo_array((np.ones(neighbors.size), edges)), directed=False)
    masses = np.bincount(labels, weights)
    kept_labels = np.flatnonzero(masses > MIN_RELATIVE_CLUSTER_MASS * masses.max())
    components = []
    for label in kept_labels:
        indices = rng.permutation(np.flatnonzero(labels == label))
        if len(indices) > dimension + 2:
            with np.errstate(divide="ignore"):
                member_weights = clip_weights(np.log(weights[indices]), min(len(indices), 2 * dimension + EXTRA_ESS))
            density = fit_density(points[indices], member_weights, space.bounds, space.periodic, rng)
        else:  # too few points for a covariance
            affine_map = build_affine_map(standardized[indices.min()], SMALL_CLUSTER_WIDTH * np.eye(dimension))
            density = FittedDensity(transform, affine_map, build_standard_mixture(dimension))
        components.append(ProposalComponent(density))
    return Proposal(tuple(components), masses[kept_labels] / sum(masses[kept_labels]))


def label_overlapping_components(proposal: Proposal, points: Array, weights: Array) -> Array:
    """Return a mode index for each component. Components that share the weighted posterior `points` form one mode."""
    responsibilities = np.exp(proposal.compute_log_responsibilities(points))
    overlaps = (responsibilities * weights) @ responsibilities.T
    masses = responsibilities @ weights
    is_connected = overlaps > MIN_RELATIVE_OVERLAP * np.minimum.outer(masses, masses) + MIN_OVERLAP
    return connected_components(is_connected, directed=False)[1]
