"""Prior sensitivity analysis by importance reweighting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcbayes.analysis.importance import compute_importance_weights
from mcbayes.analysis.prior_variations import find_suppressed_mass, generate_variations
from mcbayes.analysis.report import UNCONVERGED_MESSAGE, Report, require_model
from mcbayes.analysis.reweighting import reweight
from mcbayes.exceptions import UnreliableReweightingError
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import fit_standardizing_transform
from mcbayes.results.lazy_types import DataFrame, Series
from mcbayes.results.posterior import Posterior

MAX_ROBUST_SHIFT = 0.2  # heuristic, in posterior standard deviations
MAX_ROBUST_WIDTH_RATIO = 1.1  # heuristic
MIN_WIDTH_RATIO = 1e-300  # keeps its logarithm finite
COMBINED_LABEL = "all priors: weaker"


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Report):
    """The result of `prior_sensitivity`."""

    table: DataFrame
    """For each prior and quantity: the mean's `shift` in old standard deviations, and `width`, new sd over old."""
    refused: Mapping[str, str]
    """The priors for which reweighting is unreliable, each with the reason."""
    converged: bool
    """Whether the original fit converged."""

    @property
    def sensitive(self) -> tuple[str, ...]:
        """The quantities that some prior shifts by over 0.2 standard deviations, or widens or narrows by over 10%."""
        return tuple(self.table.index[self._severity > 1].get_level_values("quantity").unique())

    @property
    def robust(self) -> bool:
        """Whether the fit converged, every prior could be evaluated, and no quantity is sensitive."""
        return self.converged and len(self.table) > 0 and not self.sensitive and not self.refused

    @property
    def _severity(self) -> Series:
        """The larger of each row's shift and change of width, relative to their thresholds."""
        log_width_ratios = np.abs(np.log(self.table["width"].clip(lower=MIN_WIDTH_RATIO)))
        relative_shifts = self.table["shift"].abs() / MAX_ROBUST_SHIFT
        return np.maximum(relative_shifts, log_width_ratios / math.log(MAX_ROBUST_WIDTH_RATIO))

    def _format_rows(self) -> list[list[str]]:
        most_affected = self.table.loc[list(self._severity.groupby(level="prior", sort=False).idxmax())]
        rows = [[*key, f"{shift:+z.2f} sd", f"× {width:.2f}"] for key, shift, width in most_affected.itertuples()]
        return [["prior", "most affected", "shift", "width"], *rows]

    def _format_messages(self) -> list[str]:
        messages = [f"{label} cannot be judged without a new fit: {reason}." for label, reason in self.refused.items()]
        if self.sensitive:
            messages.append(f"The prior matters for {', '.join(self.sensitive)}.")
        if self.robust:
            messages.append("No prior tried moves a mean by 0.2 sd or a width by 10%.")
        return messages if self.converged else [*messages, UNCONVERGED_MESSAGE]


def prior_sensitivity(posterior: Posterior, priors: Mapping[str, Mapping[Any, Any]] | None = None) -> Sensitivity:
    """Estimate by reweighting how each quantity's mean and standard deviation change under other priors.

    Args:
        posterior: A result with its model.
        priors: Maps a label to new priors for some parameters, as `reweight` takes them. By default each prior in
            turn is weakened and strengthened, and each flat one is tilted and, if positive, made flat in the log.
            One short mode search then looks for mass that the declared priors suppress.

    Returns:
        The changes under each alternative prior.

    Raises:
        TypeError: If `priors` is not a mapping of mappings.
        ValueError: If the posterior has no model, or there is no prior to vary.
    """
    import pandas as pd

    model = require_model(posterior, "prior_sensitivity")
    is_nested_mapping = isinstance(priors, Mapping) and all(isinstance(value, Mapping) for value in priors.values())
    if priors is not None and not is_nested_mapping:
        raise TypeError('priors must give each alternative a label, as in {"narrow": {"a": stats.norm(0, 1)}}.')
    variables = [v for v in posterior.variables if np.isfinite(posterior[v.name]).all() and np.ptp(posterior[v.name])]
    names = [variable.name for variable in variables]
    equal_weights = np.full(len(posterior.points), 1 / len(posterior.points))
    periodic, bounds = np.array([v.periodic for v in variables]), np.array([v.bounds for v in variables])
    # The transform removes the units, and puts each periodic quantity's branch cut opposite its circular mean.
    transform = fit_standardizing_transform(posterior[names], equal_weights, bounds, periodic)

    def compute_moments(result: Posterior, weights: Array) -> tuple[Array, Array]:
        standardized = transform.transform_coordinates(result[names])[0]
        means = weights @ standardized
        return means, np.sqrt(weights @ (standardized - means) ** 2)

    old_means, old_sds = compute_moments(posterior, equal_weights)
    rows, refused = {}, {}
    changes: Mapping[str, Any] = priors or {}
    if priors is None:
        variations = list(generate_variations(posterior, model))
        changes = {variation.label: variation.compute_log_weights(posterior.points) for variation in variations}
        if reason := find_suppressed_mass(posterior, model, variations):
            refused[COMBINED_LABEL] = reason
    for label, change in changes.items():
        try:
            if isinstance(change, Mapping):
                means, sds = compute_moments(reweight(posterior, change), equal_weights)
            else:
                means, sds = compute_moments(posterior, compute_importance_weights(posterior, change).weights)
        except UnreliableReweightingError as error:
            refused[str(label)] = error.reason
            continue
        for name, shift, width in zip(names, (means - old_means) / old_sds, sds / old_sds, strict=True):
            rows[str(label), name] = shift, width
    if not rows and not refused:
        raise ValueError("There is no prior to vary. Give alternatives: priors={label: {name: prior}}.")
    index = pd.MultiIndex.from_tuples(list(rows), names=["prior", "quantity"])
    table = pd.DataFrame(list(rows.values()), index, ["shift", "width"], dtype=float)
    return Sensitivity(table, refused, posterior.diagnostics.converged)
