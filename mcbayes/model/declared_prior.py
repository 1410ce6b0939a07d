"""The product of the priors that a model's `parameters` declare."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcbayes.distributions.diffuse_prior import DiffusePrior
from mcbayes.distributions.normalization import LogMass, normalize_distribution
from mcbayes.distributions.ordered import OrderedPrior
from mcbayes.model.conditional_factor import ConditionalFactor, sort_topologically
from mcbayes.model.declarations import Declaration, ParameterKey, parse_declaration, validate_names, validate_period
from mcbayes.model.factors import DIRICHLET_TYPE, IndependentFactor, PriorFactor, merge_factors
from mcbayes.model.joint_factor import JointFactor
from mcbayes.model.layout import Layout, PointExpander
from mcbayes.model.vague_priors import substitute_vague_factor
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array

SUPPORT_DRAW_COUNT = 256  # heuristic: draws of the parents at which a conditional prior's support is compared


class DeclaredPrior:
    """The declared priors, without `log_prior`. `points` have shape (n, d), over the d sampled parameters.

    Attributes:
        layout: The columns of the parameter table.
        ordered_slots: The vectors whose elements increase.
        variables: The variable of each column.
        free_columns: The columns that are sampled.
        expand_points: Maps points to a parameter table.
        root_factors: The priors that do not depend on other parameters.
        conditional_factors: The `Conditional` priors, each after its parents.
        bounds: The support of each sampled parameter, shape (d, 2).
        is_flat: Whether a parameter is declared by bounds alone, shape (d,).
        flat_log_density: The log-density of the flat priors that have finite bounds.
        is_unbounded: Whether it is flat and has an infinite bound, shape (d,).
        is_integer: Whether it is discrete, shape (d,).

    Raises:
        TypeError: A declaration has an unsupported type.
        ValueError: A declaration is invalid, or no parameter is sampled.
    """

    def __init__(self, parameters: Mapping[ParameterKey, Any]) -> None:
        entries = []
        self.variables: list[Variable] = []
        for key, value in parameters.items():
            entries.append(parse_declaration(key, value, len(self.variables)))
            self.variables.extend(entries[-1].variables)
        slots = [slot for entry in entries for slot in entry.slots]
        self.layout = Layout(slots)
        self.ordered_slots = [entry.slots[0] for entry in entries if isinstance(entry.prior, OrderedPrior)]
        validate_names([slot.name for slot in slots if slot.size] + self.layout.column_names)
        self.free_columns = [column for column, variable in enumerate(self.variables) if variable.role == "sampled"]
        if not self.free_columns:
            cause = f"every parameter ({', '.join(self.layout.slots)}) is fixed" if slots else "parameters is empty"
            raise ValueError(f"There is nothing to sample: {cause}. Give at least one a range or a distribution.")
        fixed_values = np.array([variable.value for variable in self.variables], float)
        simplexes = [entry.columns for entry in entries if isinstance(entry.prior, DIRICHLET_TYPE)]
        self.expand_points = PointExpander(fixed_values, self.free_columns, simplexes)

        self.root_factors = _build_root_factors(entries)
        conditionals = [entry for entry in entries if entry.kind == "conditional"]
        factors = [ConditionalFactor(entry.slots[0], entry.prior, self.layout) for entry in conditionals]
        self.conditional_factors = sort_topologically(factors)

        flat_columns = [column for entry in entries if entry.kind == "flat" for column in entry.columns]
        self.is_flat = np.isin(self.free_columns, flat_columns)
        self.is_integer = np.array([self.variables[column].integer for column in self.free_columns])
        self._update_bounds()
        self.is_unbounded = self.is_flat & np.isinf(self.bounds).any(axis=1)
        flat_widths = np.diff(self.bounds[self.is_flat])
        self.flat_log_density = -np.log(flat_widths[np.isfinite(flat_widths)]).sum()
        if self.conditional_factors:
            self._infer_conditional_bounds()

    @property
    def log_mass(self) -> LogMass:
        """The log-integral of the joint priors, which is not 0 if a user-defined one is truncated or unnormalized."""
        masses = [factor.log_mass for factor in self.root_factors if isinstance(factor, JointFactor)]
        return LogMass(math.fsum(mass.log for mass in masses), math.hypot(*(mass.error for mass in masses)))

    def substitute_vague_factors(self) -> DeclaredPrior:
        """Return a copy with substitutes for the vague factors, or this object if it has none."""
        factors = [substitute_vague_factor(factor) for factor in self.root_factors]
        if all(new is old for new, old in zip(factors, self.root_factors, strict=True)):
            return self
        substituted = copy.copy(self)
        substituted.root_factors = factors
        return substituted

    def compute_log_density(self, points: Array) -> Array:
        """Return the log-density, shape (n,). It is normalized up to `log_mass`; an unbounded flat prior adds 0."""
        low, high = self._finite_bounds
        is_inside = ((points >= low) & (points <= high)).all(axis=1)
        log_densities = np.where(is_inside, self.flat_log_density, -np.inf)
        if (self.root_factors or self.conditional_factors) and is_inside.any():
            log_densities[is_inside] += self.evaluate_factors(points[is_inside])
        return log_densities

    log_density = compute_log_density

    @np.errstate(all="ignore")
    def evaluate_factors(self, points: Array) -> Array:
        """Return the total log-density of the priors that are not flat, shape (n,)."""
        table = self.expand_points(points)
        factors: list[PriorFactor] = [*self.root_factors, *self.conditional_factors]
        total = sum((factor.compute_log_density(table) for factor in factors), np.zeros(len(points)))
        # +inf is a pole, which has no mass; NaN is a conditional prior with invalid arguments.
        return np.where(total < np.inf, total, -np.inf)

    @np.errstate(all="ignore")
    def draw_given_flat(self, rng: np.random.Generator, flat_values: Array) -> Array:
        """Draw the other parameters given the flat ones, shape (n, flat). An invalid conditional prior gives NaN."""
        points = np.zeros((len(flat_values), len(self.is_flat)))
        points[:, self.is_flat] = flat_values
        table = self.expand_points(points)
        for factor in self.root_factors:
            table[:, factor.columns] = factor.draw_columns(rng, table)
        table = self.expand_points(table[:, self.free_columns])  # completes each simplex
        for factor in self.conditional_factors:
            table[:, factor.columns] = factor.draw_columns(rng, table)
        return table[:, self.free_columns]

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        """Return draws, shape (count, d), with a `DiffusePrior` in place of each unbounded flat prior."""
        flat_values = np.empty((count, self.is_flat.sum()))
        for index, (low, high) in enumerate(self.bounds[self.is_flat]):
            if high - low < np.inf:
                flat_values[:, index] = rng.uniform(low, high, count)
            else:
                flat_values[:, index] = DiffusePrior.from_bounds(low, high).rvs(count, rng)
        return self.draw_given_flat(rng, flat_values)

    def _update_bounds(self) -> None:
        self.bounds = np.array([self.variables[column].bounds for column in self.free_columns])
        self._finite_bounds = np.nan_to_num(self.bounds.T)

    def _infer_conditional_bounds(self) -> None:
        """Use an end of a conditional prior's support as a bound if it is the same at every draw of the parents."""
        draws = self.substitute_vague_factors().draw_points(np.random.default_rng(0), SUPPORT_DRAW_COUNT)
        table = self.expand_points(draws)
        for factor in self.conditional_factors:
            with np.errstate(all="ignore"):
                ends = np.array(factor.compute_support(table), float)  # shape (2, draws, size)
            ends = ends[:, ~np.isnan(ends).any(axis=(0, 2))]
            if not ends.size:
                raise ValueError(
                    f"The prior of {factor.name!r} had invalid arguments at every value tried for "
                    f"{', '.join(sorted(factor.parents))}. Check that scales and shapes are positive."
                )
            factor.check_normalization(table)
            is_constant = (ends == ends[:, :1]).all(axis=1)
            bounds = np.where(is_constant, ends[:, 0], [[-np.inf], [np.inf]])
            for column, (low, high) in zip(factor.columns, bounds.T.tolist(), strict=True):
                variable = self.variables[column] = replace(self.variables[column], bounds=(low, high))
                if variable.periodic:
                    validate_period(variable.name, variable.bounds, variable.integer)
        self._update_bounds()


def _build_root_factors(entries: list[Declaration]) -> list[PriorFactor]:
    """Return the factors that do not depend on other parameters: the scalar priors, then the joint ones."""
    scalar_entries = [entry for entry in entries if entry.kind == "scalar"]
    distinct_priors = {id(entry.prior): entry.prior for entry in scalar_entries}
    normalized = {key: normalize_distribution(prior) for key, prior in distinct_priors.items()}
    scalar_factors = [IndependentFactor(entry.columns, normalized[id(entry.prior)]) for entry in scalar_entries]
    joint_factors = [
        JointFactor(entry.columns[:-1] if isinstance(entry.prior, DIRICHLET_TYPE) else entry.columns, entry.prior)
        for entry in entries
        if entry.kind == "joint"
    ]
    return [*merge_factors(scalar_factors), *joint_factors]
