"""Quantiles of all elements of a vector, and the table row that summarizes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array, compute_sorted_quantiles
from mcbayes.results.draws import ELEMENT_NAME
from mcbayes.results.rounding import Notation, Precision

if TYPE_CHECKING:
    from mcbayes.results.posterior import Posterior


@dataclass(frozen=True)
class VectorSummary:
    """The medians and equal-tailed intervals of a vector's elements.

    Attributes:
        name: The declared name.
        variable: A description of the whole vector, named like `z[0..99]`.
        medians: Those of the elements whose draws are all finite, shape (k,).
        errors: Half the widths of their intervals, shape (k,).
        undefined_count: The number of other elements.
    """

    name: str
    variable: Variable
    medians: Array
    errors: Array
    undefined_count: int

    @classmethod
    def from_posterior(cls, posterior: Posterior, name: str, prob: float) -> Self:
        """Summarize the vector `name` by intervals that hold `prob`."""
        elements = posterior.select(name)
        quantiles = compute_element_quantiles(posterior, elements, [(1 - prob) / 2, 0.5, (1 + prob) / 2])
        lows, medians, highs = quantiles[:, ~np.isnan(quantiles[0])]
        variable = describe_vector(name, elements)
        index_range = f"[0..{len(elements) - 1}]"
        variable = replace(variable, name=name + index_range, label=variable.label and variable.label + index_range)
        return cls(name, variable, medians, (highs - lows) / 2, len(elements) - len(medians))

    def format_cells(self, notation: Notation, template: str = "{}") -> tuple[str, str]:
        """Return the range of the medians and that of the errors. Each range is formatted with `template`."""
        undefined = [f"{self.undefined_count:,} elements are not finite in some draws"] * bool(self.undefined_count)
        if not self.medians.size:
            return "undefined", undefined[0]
        typical_error = float(np.median(self.errors) or self.errors.max())
        medians = template.format(_format_range(self.medians, typical_error, notation))
        if self.variable.role == "fixed":
            return medians, "fixed"
        errors = template.format(_format_range(self.errors, typical_error, notation))
        return f"medians {medians}", ", ".join([f"half-widths {errors}", *undefined])


def describe_vector(name: str, elements: Sequence[Variable]) -> Variable:
    """Return a variable for a whole vector, with the label and unit that all of its elements share."""
    labels = {match[1] if (match := ELEMENT_NAME.fullmatch(v.label or "")) else v.label for v in elements}
    units = {element.unit for element in elements}
    label, unit = (values.pop() if len(values) == 1 else None for values in (labels, units))
    return Variable(name, elements[0].role, label=label, unit=unit)


def compute_element_quantiles(posterior: Posterior, elements: Sequence[Variable], levels: ArrayLike) -> Array:
    """Return the quantiles of each element's marginal, without caching it.

    Args:
        posterior: A result.
        elements: k of its variables.
        levels: m ascending probabilities.

    Returns:
        Shape (m, k). A column is NaN if some draws are not finite. A periodic element's quantiles ascend, so they can
        lie beyond its bounds.
    """
    levels = np.asarray(levels, float)
    exact_names = posterior.closed_form.blocks_by_name if posterior.closed_form else {}
    quantiles = np.full((len(levels), len(elements)), np.nan)
    for index, element in enumerate(elements):
        draws = posterior[element.name]
        if not np.isfinite(draws).all():
            continue
        if element.name in exact_names or element.periodic or element.integer:
            marginal = posterior._build_marginal(element.name)
            quantiles[:, index] = marginal.unwrap(marginal.ppf(levels))
        else:
            quantiles[:, index] = compute_sorted_quantiles(np.sort(draws), levels)
    return quantiles


def _format_range(values: Array, uncertainty: float, notation: Notation) -> str:
    """Return the minimum and maximum of `values`, rounded by `uncertainty`; one number if they print alike."""
    texts = []
    for value in map(float, (values.min(), values.max())):
        precision = Precision.from_uncertainty(value, uncertainty) if uncertainty else Precision.from_exact_value(value)
        texts.append(precision.format_number(value, notation))
    return texts[0] if texts[0] == texts[1] else notation.span.format(*texts)
