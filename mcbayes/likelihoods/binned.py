"""The Poisson likelihood of a histogram, with a signal and a background."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mcbayes.likelihoods.arguments import (
    NON_NEGATIVE,
    FunctionArgument,
    ParameterValues,
    build_argument,
    get_parameter_names,
)
from mcbayes.likelihoods.breakpoints import find_breakpoints
from mcbayes.likelihoods.counts import Poisson
from mcbayes.likelihoods.family import ArgumentValues, FamilyLikelihood
from mcbayes.likelihoods.predictors import get_abscissa_unit
from mcbayes.likelihoods.units import convert_function
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.adaptive_integration import PANEL_NODES, insert_breakpoints, refine_panels
from mcbayes.numerics.arrays import Array
from mcbayes.validation.alignment import require_category_order
from mcbayes.validation.data import exponentiate_unit, is_pandas, require_elements, validate_column


class Binned(Poisson):
    """Poisson counts in bins, with mean `signal + background`.

    Each term gives expected counts per bin, as a constant, a name or a function of parameters. A function
    whose first argument is `x` gives counts per unit of x instead, and is integrated over each bin.

    Args:
        counts: The count in each bin, shape (bins,).
        edges: The increasing bin edges, shape (bins + 1,), as from `np.histogram`.
        signal: The expected signal. It may be negative, as for an absorption line, if the total is not.
        background: The expected background.
    """

    domains: ClassVar = {}
    information_powers: ClassVar = {}

    def __init__(self, counts: Any, edges: Any, signal: Any, background: Any = 0) -> None:
        if is_pandas(counts) and all(hasattr(label, "closed") for label in counts.index[:1]):
            counts = counts.sort_index()  # labelled with the intervals of pd.cut or value_counts(bins=...)
        require_category_order("counts", counts)
        FamilyLikelihood.__init__(self, counts)
        unit = get_abscissa_unit("edges", edges)
        self.edges = validate_column("edges", edges, unit)
        if self.edges.size != self.observed.size + 1:
            raise ValueError(
                f"edges has {self.edges.size} values, but {self.observed.size} bins need {self.observed.size + 1}. "
                "Give the edges, as np.histogram does, not the centres."
            )
        require_elements("edges", self.edges, np.diff(self.edges, prepend=-np.inf) > 0, "above the edge before it")
        self.x = (self.edges[1:] + self.edges[:-1]) / 2
        for label, declaration in (("signal", signal), ("background", background)):
            if callable(declaration) and next(iter(inspect.signature(declaration).parameters), None) == "x":
                self.arguments[label] = BinIntegral(label, declaration, self.edges, exponentiate_unit(unit, -1))
            elif label == "background":
                self.arguments[label] = build_argument(
                    label, declaration, self.observed.size, NON_NEGATIVE, index=self.index
                )
            else:
                self._declare_argument(label, declaration)

    def _validate_support(self) -> None:
        if self.observed.size + 1 != self.edges.size:
            raise ValueError(f"counts has {self.observed.size} values for {self.edges.size - 1} bins.")

    def _compute_mean(self, arguments: ArgumentValues) -> Array:
        return arguments["signal"] + arguments["background"]

    def _differentiate_mean(self, arguments: ArgumentValues, derivatives: ArgumentValues) -> Array:
        return self._compute_mean(derivatives)

    def _find_invalid_arguments(self, arguments: ArgumentValues) -> Array:
        return (self._compute_mean(arguments) < 0) | (self._compute_mean(arguments) == np.inf)


class BinIntegral(FunctionArgument):
    """The integral of a density over each bin."""

    def __init__(self, label: str, density: Callable[..., Any], edges: Array, unit: Any) -> None:
        super().__init__(label, density, (edges.size - 1,), unit, get_parameter_names(label, density, skip=1))
        self.edges = edges
        self._is_batched, self._elements_per_set = True, edges.size * PANEL_NODES.size

    def with_units(self, units: DeclaredUnits) -> BinIntegral:
        other = copy.copy(self)
        other.function = convert_function(self, units, self.unit, (self.edges,), exponentiate_unit(self.unit, -1))
        return other

    def _evaluate_batched(self, values: ParameterValues) -> Array:
        breakpoints = find_breakpoints(self.function, values)
        edges = insert_breakpoints(self.edges, [breakpoints], self.edges[[0, -1]])
        panels = refine_panels(self.bind_parameters(values, self.function), edges, each_interval=True)
        bins = np.searchsorted(self.edges, edges[panels.row, panels.interval_index], side="right") - 1
        return replace(panels, interval_index=bins).compute_integrals((len(edges), self.shape[0]))
