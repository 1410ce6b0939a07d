"""Classification of the rows that a reduction skips: missing from the data, or undefined in the model.

Missing data are skipped at every parameter value. A point at which more rows are skipped gets NaN, as with numpy.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mcbayes.exceptions import SkippedRowsError
from mcbayes.model.reductions import CallSite, SkipCount, SkipRecord
from mcbayes.numerics.arrays import Array

MIN_CALIBRATION_COUNT = 16  # heuristic: twice the regressors of a likelihood with two sums
MIN_SPARE_EQUATIONS = 3  # a regression with fewer equations beyond its regressors proves nothing
REGRESSION_TOLERANCE = 1e-6  # relative; above float32 rounding
ROW_COUNT_TOLERANCE = 0.01  # heuristic: the error of a regression coefficient that is an integer
CHI_SQUARED_COEFFICIENTS = (-0.5, -1.0)  # of a sum over rows, with the factor 1/2 outside or inside it
SKIP_CAUSES = {
    "labeled": "NaN in a pandas or xarray object",
    "masked": "masked (missing or NaN)",
    "nan": "NaN in np.nansum, np.nanmean or np.nanprod",
}

# How a scale parameter multiplies a sum over rows, and the coefficients per row of the matching normalization term:
# standard deviation; variance or Laplace scale; precision or rate; log of a standard deviation, and of a variance.
SCALE_FORMS: tuple[tuple[Callable[[Array], Array], tuple[float, ...]], ...] = (
    (lambda scale: scale**-2, (1.0,)),
    (lambda scale: 1 / scale, (1.0, 0.5)),
    (lambda scale: scale, (1.0, 0.5)),
    (lambda scale: np.exp(-2 * scale), (1.0,)),
    (lambda scale: np.exp(-scale), (1.0, 0.5)),
)


class RecordedCall(NamedTuple):
    """One call of the function, at one row of the parameter table."""

    parameters: Array
    value: float
    record: SkipRecord


def has_skipped_rows(record: SkipRecord) -> bool:
    """Return whether any reduction in `record` skipped or dropped a row."""
    return any(count.skipped_count for site, count in record.items() if site.operation != "mask")


class SkipBaseline:
    """The fraction of rows that each reduction skips where the model is defined in every row.

    Args:
        function_name: The function's name in error messages.
        calls: Calls at points that cover the prior. They are consumed only as far as needed.
        is_final: Whether values are in use by a sampler, so that a later, lower fraction is an error.

    Raises:
        SkippedRowsError: The data have missing rows, which another term of the function counts or may count.
    """

    def __init__(self, function_name: str, calls: Iterator[RecordedCall], *, is_final: bool) -> None:
        self._function_name = function_name
        self._is_final = False
        self._counts: SkipRecord = {}
        self._variable_sites: set[CallSite] = set()
        consumed_calls = self._calibrate_counts(calls)
        if is_final:
            self._check_missing_data([call for call in consumed_calls if not self.is_exceeded(call.record)])
        self._is_final = is_final

    def is_exceeded(self, record: SkipRecord, *, is_batch: bool = False) -> bool:
        """Return whether a call skipped more rows than the data lack. For a batch, whether any point may have."""
        changed_sites = [
            site
            for site, count in record.items()
            if count.skipped_fraction != self._counts.setdefault(site, count).skipped_fraction
        ]
        if any(site.operation == "mask" for site in changed_sites):
            return False  # the function masks rows on purpose, depending on the parameters
        is_exceeded = False
        for site in changed_sites:
            count, baseline = record[site], self._counts[site]
            if site in self._variable_sites:
                continue
            if count.is_indeterminate and count.skipped_fraction > baseline.skipped_fraction:
                continue
            if is_batch:
                return True
            if count.operand_size != baseline.operand_size:
                self._variable_sites.add(site)  # the function selects a subset that depends on the parameters
            elif count.skipped_fraction > baseline.skipped_fraction:
                is_exceeded = True
            elif self._is_final and not baseline.is_indeterminate:
                raise SkippedRowsError(
                    f"{self._describe_skip(site, baseline)} at some parameter values and "
                    f"{count.skipped_fraction:.0%} at others, so the model is NaN or masked in some rows over most of "
                    "the prior. Remove missing data first and compute with plain numpy arrays, or narrow the priors "
                    "to where the model is defined."
                )
            else:
                self._counts[site] = count
        return is_exceeded

    def _calibrate_counts(self, calls: Iterator[RecordedCall]) -> list[RecordedCall]:
        consumed_calls: list[RecordedCall] = []
        for call in calls:
            self.is_exceeded(call.record)
            if call.record:
                consumed_calls.append(call)
            if len(consumed_calls) < MIN_CALIBRATION_COUNT:
                continue
            if not has_skipped_rows(self._counts):
                break
            if any(count.skipped_fraction == 1 for count in self._counts.values()):
                continue  # some reduction has had no defined row yet
            defined_count = sum(not self.is_exceeded(call.record) for call in consumed_calls)
            if defined_count >= MIN_CALIBRATION_COUNT:
                break
        return consumed_calls

    def _check_missing_data(self, calls: Sequence[RecordedCall]) -> None:
        """Raise if the rows that are always skipped still count in a term such as `len(y) * log(sd)`."""
        counts = {site: count for site, count in self._counts.items() if site.operation == "reduce"}
        sites = [site for site, count in counts.items() if count.skipped_count and not count.is_indeterminate]
        sites = [site for site in sites if site not in self._variable_sites]
        usable = [call for call in calls if np.isfinite(call.value) and call.record.keys() >= set(sites)]
        if not sites or not usable:
            return
        values = np.array([call.value for call in usable])
        sums = np.array([[_add_results(call.record[site]) for site in sites] for call in usable])
        if _solve_exactly(sums, values) is not None:
            return  # every term that depends on the parameters omits the missing rows
        parameters = np.array([call.parameters for call in usable])
        row_counts = _infer_row_counts(parameters, sums, values)
        for site in sites:
            count = counts[site]
            is_kept_count = np.abs(row_counts - (count.row_count - count.skipped_count)) < ROW_COUNT_TOLERANCE
            is_total_count = np.abs(row_counts - count.row_count) < ROW_COUNT_TOLERANCE
            is_overcounted = is_total_count.any() or _has_overcounted_jitter(parameters, sums, values, count)
            if is_overcounted and not is_kept_count.any():
                raise SkippedRowsError(
                    f"{self._describe_skip(site, count)}, but its normalization term counts all {count.row_count} "
                    "rows. Remove the missing rows first, with .dropna(), .compressed() or np.isfinite. "
                    "If the NaN are 0 * log(0), use scipy.special.xlogy."
                )
            if is_kept_count.any() and not is_total_count.any():
                return
        is_deliberate = any(site.operation == "mask" for site in self._counts)
        implicit_sites = [site for site in sites if counts[site].container == "labeled"]
        if implicit_sites and not is_deliberate and not _has_only_gaussian_constraints(parameters, sums, values):
            site = implicit_sites[0]
            raise SkippedRowsError(
                f"{self._describe_skip(site, counts[site])}, and terms outside that reduction may still count them. "
                "Remove the missing rows first, with .dropna(), and check that the model is defined in every row."
            )

    def _describe_skip(self, site: CallSite, count: SkipCount) -> str:
        cause = SKIP_CAUSES[count.container]
        return (
            f"{self._function_name} skips {count.skipped_count} of {count.row_count} rows that are {cause} "
            f"({site.filename}, line {site.line_number})"
        )


def _add_results(count: SkipCount) -> float:
    """Return the total of a call site's reductions, or NaN if they are not numbers."""
    try:
        return float(sum(np.nansum(np.asarray(result, dtype=float)) for result in count.results))
    except TypeError, ValueError:
        return np.nan


def _infer_row_counts(parameters: Array, sums: Array, values: Array) -> Array:
    """Return each number of rows for which `values` has the form of a scale family's log-likelihood.

    Args:
        parameters: The parameter table, shape (n, d).
        sums: The results of the reductions that skip rows, shape (n, k).
        values: The function's values, shape (n,).
    """
    row_counts: list[float] = []
    for scale in parameters.T:
        normalization_terms = np.column_stack([scale, np.log(np.abs(scale))])
        for compute_factor, coefficients_per_row in SCALE_FORMS:
            regressors = np.column_stack([normalization_terms, sums, sums * compute_factor(scale)[:, None]])
            if (coefficients := _solve_exactly(regressors, values)) is not None:
                row_counts.extend(np.divide.outer(np.abs(coefficients[:2]), coefficients_per_row).ravel())
    return np.array(row_counts)


def _has_overcounted_jitter(parameters: Array, sums: Array, values: Array, count: SkipCount) -> bool:
    """Return whether a term such as `-sum(log(errors**2 + jitter**2)) / 2` includes skipped rows.

    Its slope in log(jitter) rises towards the number of rows that it includes. Shapes are as for `_infer_row_counts`.
    """
    min_slope = count.row_count - count.skipped_count + ROW_COUNT_TOLERANCE
    max_slope = count.row_count + ROW_COUNT_TOLERANCE
    for log_jitter in (*np.log(np.abs(parameters.T)), *parameters.T):
        order = np.argsort(log_jitter)
        for coefficient in CHI_SQUARED_COEFFICIENTS:
            remainders = values - coefficient * sums.sum(axis=1)
            slopes = -np.diff(remainders[order]) / np.diff(log_jitter[order])
            is_rising = len(slopes) > MIN_SPARE_EQUATIONS and (np.diff([0, *slopes]) > -ROW_COUNT_TOLERANCE).all()
            if is_rising and min_slope < slopes[-2] and slopes[-1] < max_slope:
                return True
    return False


def _has_only_gaussian_constraints(parameters: Array, sums: Array, values: Array) -> bool:
    """Return whether all terms outside `sums` are parabolas in single parameters. Shapes are as above."""
    varying = parameters[:, np.ptp(parameters, axis=0) > 0]
    standardized = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    coefficients = _solve_exactly(np.column_stack([standardized, standardized**2, sums]), values)
    if coefficients is None:
        return False
    has_slope, has_curvature = np.abs(coefficients[: 2 * varying.shape[1]]).reshape(2, -1) > REGRESSION_TOLERANCE
    return bool((has_curvature | ~has_slope).all())  # a linear term may be `len(y) * rate`


def _solve_exactly(regressors: Array, values: Array) -> Array | None:
    """Return the coefficients, shape (k,), if `values` is an affine function of `regressors`, shape (n, k)."""
    weights = 1 / (1 + np.abs(values))
    design = np.column_stack([regressors, np.ones(len(values))]) * weights[:, None]
    norms = np.linalg.norm(design, axis=0)
    if not np.isfinite(norms).all():
        return None
    norms[norms == 0] = 1
    coefficients, _, rank, _ = np.linalg.lstsq(design / norms, values * weights)
    residuals = design / norms @ coefficients - values * weights
    is_exact = len(values) >= rank + MIN_SPARE_EQUATIONS and np.abs(residuals).max() < REGRESSION_TOLERANCE
    return (coefficients / norms)[:-1] if is_exact else None
