"""The levels of a hierarchy. Level 0 is one group of all global parameters; a latent vector has a group per element."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.inference.blocked.dependencies import NO_ELEMENT, SEVERAL_ELEMENTS, Dependencies
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import LINEAR, LOG, SOFT_LOG, ElementwiseTransform


class Assignment:
    """Assigns each item, such as a term or a latent variable, to one of `group_count` groups or to NO_ELEMENT."""

    def __init__(self, group_indices: Array, group_count: int) -> None:
        self.group_indices, self.group_count = group_indices, group_count
        self.is_complete = bool((group_indices != NO_ELEMENT).all())
        self._is_identity = np.array_equal(group_indices, np.arange(group_count))
        self._is_total = self.is_complete and group_count == 1

    def sum_by_group(self, values: Array) -> Array:
        """Return the sums, shape (n, groups), of `values`, shape (n, items)."""
        if self._is_identity:
            return values
        return values.sum(axis=1, keepdims=True) if self._is_total else np.asarray(self._matrix @ values.T).T

    def expand_groups(self, values: Array) -> Array:
        """Return each item's entry of `values`, shape (n, groups), or zero. It broadcasts to (n, items)."""
        if self._is_identity or self._is_total:
            return values
        return np.hstack([values, np.zeros_like(values[:, :1])]).take(self.group_indices, axis=1)

    @cached_property
    def _matrix(self) -> Any:
        items = np.flatnonzero(self.group_indices != NO_ELEMENT)
        shape = (self.group_count, len(self.group_indices))
        return sparse.csr_array((np.ones(len(items)), (self.group_indices[items], items)), shape)


@dataclass(frozen=True)
class Grouping:
    """Groups that share no term.

    Attributes:
        count: The number of groups.
        terms: The assignment of each array of `FactorizedDensity.compute_terms`.
        descendants: The assignment of the elements of each level that is nested in these groups, by ascending index.
    """

    count: int
    terms: list[Assignment]
    descendants: dict[int, Assignment]


@dataclass(frozen=True)
class Level:
    """Parameters that one likelihood call updates.

    Attributes:
        name: The vector's name; empty for the global parameters.
        columns: Their columns in a point.
        groups: Each is accepted or rejected on its own, together with its descendants.
        transform: To unbounded coordinates; None if there are no bounds.
    """

    name: str
    columns: slice | Array
    groups: Grouping
    transform: ElementwiseTransform | None

    def unconstrain_values(self, values: Array) -> tuple[Array, Array | float]:
        """Return the unbounded coordinates u of `values` x, shape (n, columns), and each log |dx/du|."""
        if self.transform is None:
            return values, 0.0
        coordinates, log_slopes = self.transform.transform_coordinates(values)
        return coordinates, -log_slopes

    def constrain_coordinates(self, coordinates: Array) -> tuple[Array, Array | float]:
        """Invert `unconstrain_values`, with the same log-Jacobian. Both are NaN where a value rounds to a bound."""
        values = coordinates if self.transform is None else self.transform.apply_inverse(coordinates)
        return values, self.unconstrain_values(values)[1]


@dataclass(frozen=True)
class Hierarchy:
    """The `levels`, each after those that its prior reads, and the connected `components` of all latent variables."""

    levels: list[Level]
    components: Grouping

    @cached_property
    def crossed_pairs(self) -> list[tuple[int, int]]:
        """The indices (upper, lower) of latent levels that share a term although the lower is not nested."""
        has_group = [
            np.concatenate([terms.group_indices for terms in level.groups.terms]) != NO_ELEMENT for level in self.levels
        ]
        return [
            (upper, lower)
            for upper, lower in itertools.combinations(range(1, len(self.levels)), 2)
            if lower not in self.levels[upper].groups.descendants and (has_group[upper] & has_group[lower]).any()
        ]

    def is_nested(self, index: int, upper_index: int) -> bool:
        """Return whether each element of a level has one group of the upper level, with which it always moves."""
        parents = self.levels[upper_index].groups.descendants.get(index)
        if parents is None:
            return False
        has_parent = parents.group_indices != NO_ELEMENT
        groupings = [self.components, *(level.groups for level in self.levels[:upper_index])]
        return all(
            index in each.descendants
            and np.array_equal(
                each.descendants[upper_index].group_indices[parents.group_indices[has_parent]],
                each.descendants[index].group_indices[has_parent],
            )
            for each in groupings
            if upper_index in each.descendants
        )


def build_hierarchy(density: FactorizedDensity, dependencies: Dependencies, term_counts: list[int]) -> Hierarchy:
    """Make a level of each vector of which no term reads two elements. `term_counts` has the width of each source."""
    names = _sort_latent_names(density, dependencies)
    masks = [density.mask_names([name]) for name in names]
    sizes = {index: int(mask.sum()) for index, mask in enumerate(masks, 1)}
    graph = _DependencyGraph({index: dependencies[name] for index, name in enumerate(names, 1)}, sizes, term_counts)

    def assign_to_one_group(item_count: int) -> Assignment:
        return Assignment(np.zeros(item_count, int), 1)

    descendants = {index: assign_to_one_group(size) for index, size in sizes.items()}
    global_group = Grouping(1, list(map(assign_to_one_group, term_counts)), descendants)
    global_columns = np.flatnonzero(~density.mask_names(names))
    levels = [Level("", global_columns, global_group, _build_transform(density.space.bounds[global_columns]))]
    for index, (name, mask) in enumerate(zip(names, masks, strict=True), 1):
        columns = slice(int(mask.argmax()), int(mask.argmax()) + sizes[index])
        levels.append(Level(name, columns, graph.group_by_level(index), _build_transform(density.space.bounds[mask])))
    return Hierarchy(levels, graph.group_by_component() if names else global_group)


@dataclass(frozen=True)
class _DependencyGraph:
    """The bipartite graph of terms and latent variables. Both dictionaries are by level index."""

    elements: dict[int, Array]
    sizes: dict[int, int]
    term_counts: list[int]

    def group_by_level(self, index: int) -> Grouping:
        """Return one group per element, with every later level that does not connect two of them."""
        members = [index]
        for candidate in range(index + 1, len(self.sizes) + 1):
            _, labels = self._label_components([*members, candidate])
            if len(np.unique(labels[index])) == self.sizes[index] and np.isin(labels[candidate], labels[index]).any():
                members.append(candidate)
        term_labels, labels = self._label_components(members)
        return self._build_grouping(labels.pop(index), term_labels, labels)

    def group_by_component(self) -> Grouping:
        """Return the groups that are independent given the global parameters."""
        term_labels, labels = self._label_components(list(self.sizes))
        return self._build_grouping(np.unique(np.concatenate(list(labels.values()))), term_labels, labels)

    def _label_components(self, indices: list[int]) -> tuple[Array, dict[int, Array]]:
        """Return the component of each term, and of each element of the levels `indices`."""
        offsets = np.cumsum([sum(self.term_counts), *(self.sizes[index] for index in indices)])
        edges = []
        for index, offset in zip(indices, offsets, strict=False):
            terms = np.flatnonzero(self.elements[index] != NO_ELEMENT)
            edges.append([terms, offset + self.elements[index][terms]])
        rows, columns = np.hstack(edges)
        adjacency = sparse.coo_array((np.ones(len(rows)), (rows, columns)), (offsets[-1], offsets[-1]))
        term_labels, *labels = np.split(connected_components(adjacency, directed=False)[1], offsets[:-1])
        return term_labels, dict(zip(indices, labels, strict=True))

    def _build_grouping(self, group_labels: Array, term_labels: Array, labels: dict[int, Array]) -> Grouping:
        count = len(group_labels)
        groups = np.full(sum(self.term_counts) + sum(self.sizes.values()), NO_ELEMENT)
        groups[group_labels] = np.arange(count)
        terms = [Assignment(part, count) for part in np.split(groups[term_labels], np.cumsum(self.term_counts)[:-1])]
        return Grouping(count, terms, {index: Assignment(groups[part], count) for index, part in labels.items()})


def _sort_latent_names(density: FactorizedDensity, dependencies: Dependencies) -> list[str]:
    """Return the latent vectors from short to long, except that each follows its parents."""
    declared = density.model.declared
    parents = {factor.name: sorted(factor.parents) for factor in declared.conditional_factors}
    latent_names = [name for name, elements in dependencies.items() if (elements != SEVERAL_ELEMENTS).all()]

    def list_lineage(name: str) -> list[str]:
        return [ancestor for parent in parents.get(name, ()) for ancestor in list_lineage(parent)] + [name]

    latent_names.sort(key=lambda name: len(declared.layout.slots[name].columns))
    return list(dict.fromkeys(each for name in latent_names for each in list_lineage(name) if each in latent_names))


def _build_transform(bounds: Array) -> ElementwiseTransform | None:
    """Return a logarithm for one finite bound, and nearly a logit for two."""
    low, high = bounds.T
    bound_counts = np.isfinite(bounds).sum(axis=1)
    if not bound_counts.any():
        return None
    return ElementwiseTransform(
        kind=np.choose(bound_counts, [LINEAR, LOG, SOFT_LOG]),
        center=np.select([np.isfinite(low), np.isfinite(high)], [low, high], 0.0),
        scale=np.where(bound_counts == 2, high - low, 1.0),
        low=low,
        high=high,
        periodic=np.zeros(len(bounds), bool),
    )
