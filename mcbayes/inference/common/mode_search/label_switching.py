"""Label switching: once two modes differ by a permutation of the parameters, the same permutation gives the others."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.mode_search.laplace import LaplaceMode, find_mode_index
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import ElementwiseTransform
from mcbayes.numerics.triangular_map import build_affine_map

MAX_MODE_COUNT = 150  # allows the 120 permutations of five components
MAX_ASSIGNMENT_COST = 1e6  # linear_sum_assignment needs finite costs
LOG_DENSITY_TOLERANCE = 0.1  # heuristic


def _find_permutation(source: LaplaceMode, target: LaplaceMode) -> Array | None:
    """Return the indices that reorder the coordinates of `source` into those of `target`, or None."""
    if abs(source.log_mass - target.log_mass) > 2 or abs(source.log_density - target.log_density) > 1:
        return None
    if np.abs(np.sort(source.location) - np.sort(target.location)).max() > source.widths.max():
        return None
    with np.errstate(over="ignore"):
        distances = np.abs(target.location[:, None] - source.location) / np.minimum.outer(target.widths, source.widths)
    width_mismatches = np.abs(np.subtract.outer(np.log(target.widths), np.log(source.widths)))
    target_indices, permutation = linear_sum_assignment(np.minimum(distances, MAX_ASSIGNMENT_COST) + width_mismatches)
    return permutation if distances[target_indices, permutation].max() < 1 else None


def group_permuted_modes(modes: Sequence[LaplaceMode]) -> list[list[LaplaceMode]]:
    """Partition `modes` into groups whose members are permutations of each other."""
    groups: list[list[LaplaceMode]] = []
    for mode in modes:
        group = next((group for group in groups if _find_permutation(group[0], mode) is not None), None)
        if group is None:
            groups.append([mode])
        else:
            group.append(mode)
    return groups


def add_permuted_modes(modes: tuple[LaplaceMode, ...], density: LogDensity) -> tuple[LaplaceMode, ...]:
    """Return `modes` and each permuted copy that `density` confirms, at one likelihood call per copy."""
    permutations = {
        tuple(permutation)
        for first, *others in group_permuted_modes(modes)
        for other in others
        if other.hit_count and (permutation := _find_permutation(first, other)) is not None
    }
    all_modes = list(modes)
    for mode in all_modes:  # the list grows until it is closed under the permutations
        for permutation in map(np.array, sorted(permutations)):
            location = mode.location[permutation]
            if len(all_modes) < MAX_MODE_COUNT and find_mode_index(all_modes, location) is None:
                log_density = density.evaluate_points(location[None]).log_density[0]
                if abs(log_density - mode.log_density) < LOG_DENSITY_TOLERANCE:
                    all_modes.append(_permute_mode(mode, permutation))
    return tuple(all_modes)


def _permute_mode(mode: LaplaceMode, permutation: Array) -> LaplaceMode:
    transform, affine_map = mode.density.elementwise_transform, mode.density.triangular_map
    permuted_arrays = (getattr(transform, field.name)[permutation] for field in fields(transform))
    density = replace(
        mode.density,
        elementwise_transform=ElementwiseTransform(*permuted_arrays),
        triangular_map=build_affine_map(affine_map.mean[permutation], affine_map.axes[permutation]),
    )
    return replace(mode, density=density, location=mode.location[permutation], hit_count=0)
