"""Which element of each vector parameter each term depends on, from O(log size) likelihood calls."""

import numpy as np

from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array

type Dependencies = dict[str, Array]
"""By vector name: for each term, the index of the one element that it depends on, NO_ELEMENT or SEVERAL_ELEMENTS."""

NO_ELEMENT, SEVERAL_ELEMENTS = -1, -2
# Heuristic: fractions of the distance to another point. The smaller ones stay inside a support that depends on parents.
PERTURBATION_SIZES = (1e-2, 1e-5, 1e-8)


def list_vector_names(model: Model) -> list[str]:
    """Return the sampled vectors whose elements have no joint prior."""
    declared = model.declared
    return [
        name
        for name, slot in declared.layout.slots.items()
        if (slot.size or 1) > 1 and all(declared.variables[column].role == "sampled" for column in slot.columns)
    ]


def detect_dependencies(density: FactorizedDensity, points: Array, known: Dependencies) -> Dependencies:
    """Add to `known` the dependencies that show at `points`, shape (n, d), which are distinct and in the support."""
    dependencies = {}
    for name in list_vector_names(density.model):
        elements = known.get(name, np.array(NO_ELEMENT))
        for point, other_point in zip(points, np.roll(points, 1, axis=0), strict=True):
            if not (elements == SEVERAL_ELEMENTS).any():
                elements = _merge_elements(elements, _probe_vector(density, name, point, other_point))
        dependencies[name] = elements
    return dependencies


def _probe_vector(density: FactorizedDensity, name: str, point: Array, other_point: Array) -> Array:
    """Perturb the elements whose index has a given bit set, then the others. The terms that change spell the index."""
    columns = np.flatnonzero(density.mask_names([name]))
    has_bit = (np.arange(len(columns)) >> np.arange((len(columns) - 1).bit_length())[:, None]) % 2 == 1
    is_perturbed = np.vstack([np.zeros(len(columns), bool), has_bit, ~has_bit])
    values, probes = point[columns], np.tile(point, (len(is_perturbed), 1))
    integer_steps = np.where(values + 1 < density.space.bounds[columns, 1], 1, -1)
    for size in PERTURBATION_SIZES:
        steps = np.where(density.space.integer[columns], integer_steps, size * (other_point[columns] - values))
        probes[:, columns] = values + is_perturbed * steps
        if np.isfinite(density.evaluate_prior(probes)).all():
            break
    elements = [_decode_elements(terms, len(columns)) for terms in density.compute_terms(probes)]

    # A prior such as the uniform is constant until its support is left, which needs a large step.
    probes[:, columns] = np.where(is_perturbed, other_point[columns], values)
    for index, terms in density.compute_prior_terms(probes).items():
        elements[index] = _merge_elements(elements[index], _decode_elements(terms, len(columns)))
        if density.prior_sources[index].conditional_name == name:
            elements[index] = np.arange(len(columns))
    return np.concatenate(elements)


def _decode_elements(terms: Array, size: int) -> Array:
    """Return the element of each term, from its values at the unperturbed point and at the probes."""
    changes_if_set, changes_if_clear = np.split(terms[1:] != terms[0], 2)
    is_constant = ~(changes_if_set | changes_if_clear).any(axis=0)
    has_one_element = (changes_if_set != changes_if_clear).all(axis=0)
    indices = 2 ** np.arange(len(changes_if_set)) @ changes_if_set
    return np.select([is_constant, has_one_element & (indices < size)], [NO_ELEMENT, indices], SEVERAL_ELEMENTS)


def _merge_elements(first: Array, second: Array) -> Array:
    is_consistent = (second == first) | (second == NO_ELEMENT)
    return np.select([is_consistent, first == NO_ELEMENT], [first, second], SEVERAL_ELEMENTS)
