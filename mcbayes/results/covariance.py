"""The covariance matrix of a result's quantities."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.posterior import Posterior
from mcbayes.results.table_layout import UNCONVERGED_LABEL

MAX_QUANTITY_COUNT = 11_000  # the matrix then takes 1 GB


def compute_covariance(posterior: Posterior, names: Sequence[str] | None) -> pd.DataFrame:
    """Implement `Posterior.compute_covariance`."""
    variables = posterior.free if names is None else posterior.select(names)
    element_names = [variable.name for variable in variables]
    if len(variables) > MAX_QUANTITY_COUNT:
        raise ValueError(f"A covariance can have {MAX_QUANTITY_COUNT:,} rows, not {len(variables):,}. Select names.")
    closed_form = posterior.closed_form
    is_exact = closed_form is not None and all(name in closed_form.blocks_by_name for name in element_names)
    if closed_form is not None and is_exact and closed_form.conjugate:
        matrix = closed_form.compute_correlation(element_names)
    else:
        matrix, sds = _compute_sample_correlation(posterior, variables)
    if is_exact:
        sds = np.array([posterior._build_marginal(name).std() for name in element_names])
    for factors in (sds, sds[:, None]):
        np.multiply(matrix, factors, out=matrix, where=matrix != 0)  # an infinite variance leaves the zeros
    frame = pd.DataFrame(matrix, element_names, element_names, copy=False)
    frame.columns.name = UNCONVERGED_LABEL if posterior.diagnostics.problems else None
    frame.attrs["units"] = {variable.name: variable.unit for variable in variables}
    frame.attrs["labels"] = {variable.name: variable.label for variable in variables}
    return frame


def _compute_sample_correlation(posterior: Posterior, variables: Sequence[Variable]) -> tuple[Array, Array]:
    """Return the correlations (k, k), which are 0 for a constant, and the standard deviations (k,), at any scale."""
    scores, sds = np.zeros((len(variables), posterior.log_likelihood.size)), np.zeros(len(variables))
    for index, variable in enumerate(variables):
        draws = posterior[variable.name]
        if not np.isfinite(draws).all():
            raise ValueError(
                f"{variable.name} is not finite in some draws, so it has no covariance. Omit it from names."
            )
        if variable.periodic:
            draws = posterior._build_marginal(variable.name).unwrap(draws)
        if scale := np.ptp(draws):
            deviations = (draws - draws[0]) / scale
            deviations -= deviations.mean()
            norm = np.linalg.norm(deviations)
            scores[index], sds[index] = deviations / norm, scale * norm / np.sqrt(len(draws) - 1)
    return scores @ scores.T, sds
