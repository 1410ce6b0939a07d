"""A move of one level with its descendants, and its acceptance group by group."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mcbayes.inference.blocked.density import replace_undefined
from mcbayes.inference.blocked.levels import Assignment, Grouping
from mcbayes.inference.blocked.maps import ResidualMap
from mcbayes.inference.blocked.standardization import Parameterization, Standardizer
from mcbayes.numerics.arrays import Array

type ResidualProposal = Callable[[int, Array], tuple[Array, Array | None]]
"""Maps a level's index and residuals to new ones and each log q(old | new) - log q(new | old), unless it is 0."""


@dataclass(frozen=True)
class TermState:
    """Walkers with their terms.

    Attributes:
        points: Shape (n, d).
        terms: As from `FactorizedDensity.compute_terms`.
        fitted_maps: A cache, by level index.
    """

    points: Array
    terms: list[Array]
    fitted_maps: dict[int, ResidualMap] = field(default_factory=dict)

    def get_map(self, standardizer: Standardizer, index: int, parameterization: Parameterization) -> ResidualMap:
        """Return the map of level `index` at these points."""
        if parameterization != "fitted" or standardizer.fixed_levels:
            return standardizer.compute_map(index, self.points, parameterization)
        if index not in self.fitted_maps:
            self.fitted_maps[index] = standardizer.compute_map(index, self.points, parameterization)
        return self.fitted_maps[index]

    def compute_residuals(self, standardizer: Standardizer, index: int) -> Array:
        """Return the fitted residuals of level `index`, shape (n, groups)."""
        level = standardizer.hierarchy.levels[index]
        return self.get_map(standardizer, index, "fitted").compute_residuals(level, self.points)[0]


class Candidate:
    """Proposed values of level `index`, evaluated with at most one likelihood call per walker.

    Args:
        standardizer: The model's maps.
        state: The current walkers.
        index: The level.
        values: Its proposed values, shape (n, columns).
        log_ratio: The proposal's log Hastings ratio for each group, shape (n, groups). NaN rejects the group.
        parameterization: The maps whose residuals the descendants keep.
        propose_residuals: If given, the descendants' residuals are proposed too.

    Attributes:
        log_ratio: The log acceptance ratio of each group, shape (n, groups). NaN means rejection.
        has_nan: The mask of the groups whose log-likelihood is NaN, or None if there is none.
    """

    def __init__(
        self,
        standardizer: Standardizer,
        state: TermState,
        index: int,
        values: Array,
        log_ratio: Array,
        parameterization: Parameterization,
        propose_residuals: ResidualProposal | None = None,
    ) -> None:
        self._standardizer, self._state, self._index = standardizer, state, index
        self._parameterization = parameterization
        level = standardizer.hierarchy.levels[index]
        self._groups: Grouping = level.groups
        self._points = state.points.copy()
        self._points[:, level.columns] = values
        self._moved: list[tuple[slice | Array, Assignment | None]] = [(level.columns, None)]
        self._maps: dict[int, ResidualMap] = {}
        self._terms: dict[int, Array] = {}
        self.log_ratio = np.array(log_ratio)
        self.has_nan: Array | None = None
        self._restore_invalid_groups(np.isfinite(self.log_ratio))
        if parameterization != "centred":
            self._move_descendants(propose_residuals)
        self._evaluate_terms()

    def select_points(self, accepted: Array) -> Array:
        """Return the current points with the groups in the mask `accepted`, shape (n, groups), replaced."""
        if self._index == 0:
            return np.where(accepted, self._points, self._state.points)
        points = self._state.points.copy()
        for columns, assignment in self._moved:
            mask = assignment.expand_groups(accepted) if assignment else accepted
            points[:, columns] = np.where(mask, self._points[:, columns], points[:, columns])
        return points

    def accept_groups(self, accepted: Array) -> TermState:
        """Return the state with the groups in the mask `accepted`, shape (n, groups), replaced."""
        state, groups = self._state, self._groups
        terms = list(state.terms)
        for source, new_terms in self._terms.items():
            terms[source] = np.where(groups.terms[source].expand_groups(accepted), new_terms, terms[source])
        maps = {index: each for index, each in state.fitted_maps.items() if index <= self._index}
        if self._parameterization == "fitted" and not self._standardizer.fixed_levels:
            for index, new_map in self._maps.items():
                mask = groups.descendants[index].expand_groups(accepted)
                maps[index] = state.fitted_maps[index].replace_where(mask, new_map)
        return TermState(self.select_points(accepted), terms, maps)

    def _move_descendants(self, propose_residuals: ResidualProposal | None) -> None:
        standardizer, state = self._standardizer, self._state
        for index, assignment in self._groups.descendants.items():
            level = standardizer.hierarchy.levels[index]
            old_map = state.get_map(standardizer, index, self._parameterization)
            residuals, old_log_jacobian = old_map.compute_residuals(level, state.points)
            if propose_residuals:
                residuals, log_hastings_ratios = propose_residuals(index, residuals)
                if log_hastings_ratios is not None:
                    self.log_ratio += assignment.sum_by_group(log_hastings_ratios)
            new_map = self._maps[index] = standardizer.compute_map(index, self._points, self._parameterization)
            values, log_jacobian = new_map.compute_values(level, residuals)
            self.log_ratio += assignment.sum_by_group(log_jacobian - old_log_jacobian)
            self._points[:, level.columns] = values
            self._moved.append((level.columns, assignment))
            self._restore_invalid_groups(np.isfinite(self.log_ratio))

    def _evaluate_terms(self) -> None:
        density = self._standardizer.density
        is_changed = np.zeros(self._points.shape[1], bool)
        for columns, _ in self._moved:
            is_changed[columns] = self._index > 0 or (self._points[:, columns] != self._state.points[:, columns]).any(0)
        for source, terms in density.compute_prior_terms(self._points, is_changed).items():
            self._add_terms(source, terms)
        if not (density.is_read_by_likelihood & is_changed).any():
            return
        is_valid = np.isfinite(self.log_ratio)
        self._restore_invalid_groups(is_valid)
        terms, source = density.compute_likelihood_terms(self._points, is_valid.any(axis=1)), len(density.prior_sources)
        if (defined_terms := replace_undefined(terms)) is not terms:
            self.has_nan = self._groups.terms[source].sum_by_group(1.0 * np.isnan(terms)) > 0
        self._add_terms(source, defined_terms)

    def _add_terms(self, source: int, terms: Array) -> None:
        self._terms[source] = terms
        self.log_ratio += self._groups.terms[source].sum_by_group(terms - self._state.terms[source])

    def _restore_invalid_groups(self, is_valid: Array) -> None:
        """Keep the user's functions inside the prior's support, so that one group cannot spoil the others."""
        if not is_valid.all():
            self.log_ratio[~is_valid] = np.nan
            self._points = self.select_points(is_valid)
