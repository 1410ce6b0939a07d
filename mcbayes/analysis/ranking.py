"""Ranking of models of the same data by marginal likelihood (evidence) and by leave-one-out cross-validation."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from mcbayes.analysis.importance import NEGLIGIBLE_LOG_WEIGHT_RANGE, compute_pareto_k_limit, compute_relative_ess
from mcbayes.analysis.report import Report, is_built_in, select_spaced_indices
from mcbayes.exceptions import ConvergenceWarning
from mcbayes.numerics.arrays import Array
from mcbayes.results.labels import escape_latex
from mcbayes.results.lazy_types import DataFrame, Series
from mcbayes.results.posterior import Posterior
from mcbayes.results.rounding import PLAIN, TEX, Notation, Precision
from mcbayes.results.table_layout import UNCONVERGED_LABEL, format_tabular
from mcbayes.stats import arviz_adapter

LOO_DRAW_COUNT_BOUNDS = (1000, 4000)  # heuristic: 1,000 draws allow a Pareto k of up to 0.67
MAX_LOO_VALUE_COUNT = 2 * 10**7  # pointwise log-likelihoods in memory: 160 MB
MAX_LOO_DATA_COUNT = MAX_LOO_VALUE_COUNT // LOO_DRAW_COUNT_BOUNDS[0]
MIN_DECISIVE_Z_SCORE = 2
MIN_DECISIVE_LOG_BAYES_FACTOR = 1  # "positive" evidence in Kass & Raftery 1995
MIN_DECISIVE_ELPD_DIFFERENCE = 4  # below it the standard error is unreliable (Sivula et al. 2020)
MIN_PRINTED_ERROR = 5e-4  # smaller errors do not affect three decimals
EVIDENCE_COLUMNS = ["log_evidence", "log_evidence_error", "log_bayes_factor", "log_bayes_factor_error", "probability"]
LOO_COLUMNS = [
    *("elpd", "elpd_error", "elpd_difference", "elpd_difference_error"),
    *("p_loo", "pareto_k", "unreliable_points"),
]


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Report):
    """The result of `rank_models`."""

    table: DataFrame
    """A row for each model, best first, in full precision. Unavailable values are NaN."""
    by: str
    """The criterion that ordered the rows: "evidence" or "loo"."""
    notes: tuple[str, ...]
    """Which values are missing or unreliable, and why."""

    @property
    def best(self) -> Any:
        """The label of the first row."""
        return self.table.index[0]

    def latex(self) -> str:
        """Return the printed table as a LaTeX `tabular`, which needs no package."""
        return format_tabular(self._format_cells(TEX, escape_latex, "${}$"), self.table["converged"].all())

    def _format_rows(self) -> list[list[str]]:
        return self._format_cells(PLAIN, str, "{}")

    def _format_cells(self, notation: Notation, escape: Callable[[str], str], number_template: str) -> list[list[str]]:
        headers = ["model", "ln Z", "ln Bayes factor", "probability", "elpd (LOO)", "difference", "p_loo", ""]
        rows = [list(map(escape, headers))]
        for label, row in self.table.iterrows():
            flags = {UNCONVERGED_LABEL: not row["converged"], "LOO unreliable": row["unreliable_points"] > 0}
            numbers = [
                *(_format_estimate(row, name, notation) for name in ("log_evidence", "log_bayes_factor")),
                _format_probability(row["probability"], notation),
                *(_format_estimate(row, name, notation) for name in ("elpd", "elpd_difference")),
                "" if np.isnan(row["p_loo"]) else f"{row['p_loo']:.1f}",
            ]
            cells = [text and number_template.format(text) for text in numbers]
            rows.append([escape(str(label)), *cells, ", ".join(filter(flags.get, flags))])
        nonempty_columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        return [list(row) for row in zip(*nonempty_columns, strict=True)]

    def _format_messages(self) -> list[str]:
        if self.by == "evidence":
            criterion, column, min_gap = "The evidence", "log_bayes_factor", MIN_DECISIVE_LOG_BAYES_FACTOR
        else:
            criterion, column, min_gap = "Leave-one-out prediction", "elpd_difference", MIN_DECISIVE_ELPD_DIFFERENCE
        gap, error = -self.table.iloc[1][column], self.table.iloc[1][f"{column}_error"]
        is_decisive = gap > MIN_DECISIVE_Z_SCORE * error and gap > min_gap
        if self.by == "loo" and self.table["unreliable_points"].iloc[0] > 0:
            is_decisive = False  # an unreliable elpd is biased upward, which may be why the model is first
        first, second = self.table.index[:2]
        outcome = f"favours {first} over {second}" if is_decisive else f"does not decide between {first} and {second}"
        return [f"{criterion} {outcome}.", *self.notes]


def rank_models(posteriors: Mapping[Any, Posterior], *, loo: bool = True) -> Ranking:
    """Rank fits of the same data by evidence, and by PSIS-LOO where the likelihood has pointwise terms.

    Args:
        posteriors: Maps a label to each model's result.
        loo: Whether to compute leave-one-out, which evaluates each built-in likelihood at up to 4,000 draws.

    Returns:
        The table of evidences, Bayes factors and expected log predictive densities (elpd).

    Raises:
        TypeError: If `posteriors` is not a mapping of results.
        ValueError: If hand-written and built-in likelihoods are mixed, the built-in ones hold different data, or
            fewer than two results can be compared.
    """
    import pandas as pd

    if not isinstance(posteriors, Mapping) or not all(isinstance(p, Posterior) for p in posteriors.values()):
        raise TypeError('rank_models needs a dict of results from mb.sample, as in {"line": a, "parabola": b}.')
    if len(posteriors) < 2:
        raise ValueError(f"rank_models needs at least two results, and was given {len(posteriors)}.")
    notes = _check_same_data(posteriors)
    index = pd.Index(posteriors, tupleize_cols=False)
    evidence_table = pd.DataFrame(_compute_evidence_columns(posteriors, notes), index, EVIDENCE_COLUMNS)
    loo_rows = _compute_loo_rows(posteriors, notes) if loo else [{}] * len(posteriors)
    table = pd.concat([evidence_table, pd.DataFrame(loo_rows, index, LOO_COLUMNS, dtype=float)], axis=1)
    table["converged"] = [posterior.diagnostics.converged for posterior in posteriors.values()]

    evidence_count, loo_count = table["log_evidence"].count(), table["elpd"].count()
    if max(evidence_count, loo_count) < 2:
        raise ValueError(" ".join(["Fewer than two of these results have an evidence or leave-one-out terms.", *notes]))
    if failures := [f"{label} has not converged." for label in table.index[~table["converged"]]]:
        notes.insert(0, " ".join([*failures, "This ranking is unreliable."]))
        warnings.warn(notes[0], ConvergenceWarning, stacklevel=2)
    criterion, column = ("evidence", "log_evidence") if evidence_count >= loo_count else ("loo", "elpd")
    return Ranking(table.sort_values(column, ascending=False, kind="stable"), criterion, tuple(notes))


def _check_same_data(posteriors: Mapping[Any, Posterior]) -> list[str]:
    """Raise if the results have different data. Return a note if that cannot be verified."""
    (first_label, first), *others = posteriors.items()
    first_kind = _get_likelihood_kind(first)
    for label, other in others:
        if (kind := _get_likelihood_kind(other)) != first_kind:
            raise ValueError(
                f"The likelihood of {first_label!r} is {first_kind} and that of {label!r} is {kind}. A "
                "hand-written one may drop constants, so they cannot be compared. Write both with mb.likelihoods."
            )
        if other.data_id != first.data_id:
            raise ValueError(
                f"{first_label!r} and {label!r} were fitted to different data, so they cannot be compared. Give both "
                "the same values, in the same order and units, and split in the same way among the terms of a sum."
            )
    if first_kind == "built in":
        return []
    return ["The ranking assumes that the hand-written likelihoods hold the same data and drop the same constants."]


def _get_likelihood_kind(posterior: Posterior) -> str:
    if posterior.data_id is None:
        return "hand-written"
    return "partly hand-written" if posterior.data_id.endswith("+custom") else "built in"


def _compute_evidence_columns(posteriors: Mapping[Any, Posterior], notes: list[str]) -> Array:
    """Return EVIDENCE_COLUMNS for each model, and append a note for each that has no evidence."""
    log_evidences, errors = np.full((2, len(posteriors)), np.nan)
    for index, (label, posterior) in enumerate(posteriors.items()):
        try:
            log_evidences[index], errors[index] = posterior.evidence.log, posterior.evidence.error
        except ValueError as reason:
            notes.append(f"{label}: {reason}")
    best = np.nan_to_num(log_evidences, nan=-np.inf).argmax()
    log_factors = log_evidences - log_evidences[best]
    factor_errors = np.hypot(errors, errors[best]) * (np.arange(len(errors)) != best)
    return np.column_stack([log_evidences, errors, log_factors, factor_errors, softmax(log_evidences)])


def _compute_loo_rows(posteriors: Mapping[Any, Posterior], notes: list[str]) -> list[dict[str, float]]:
    """Return the available LOO_COLUMNS of each model, and append a note for each that is missing or unreliable."""
    rows: dict[Any, dict[str, float]] = {label: {} for label in posteriors}
    pointwise_elpds = {}
    for label, posterior in posteriors.items():
        log_likelihoods = _evaluate_pointwise(label, posterior, notes)
        if log_likelihoods is None:
            continue
        draw_count, data_count = log_likelihoods.shape
        relative_ess = compute_relative_ess(posterior, draw_count)
        pointwise_elpds[label], pareto_ks, p_loos = arviz_adapter.compute_loo(log_likelihoods[None], relative_ess)
        pareto_ks[np.ptp(log_likelihoods, axis=0) < NEGLIGIBLE_LOG_WEIGHT_RANGE] = 0
        if unreliable_count := int(np.sum(pareto_ks > compute_pareto_k_limit(draw_count))):
            notes.append(
                f"{label}: leave-one-out is unreliable, and probably too high. {unreliable_count} of the {data_count} "
                f"data are too influential for importance sampling (Pareto k up to {pareto_ks.max():.2f})."
            )
        row = rows[label]
        row["elpd"], row["elpd_error"] = _sum_with_error(pointwise_elpds[label])
        row.update(p_loo=p_loos.sum(), pareto_k=pareto_ks.max(), unreliable_points=unreliable_count)
    if len(pointwise_elpds) > 1:
        best_elpds = max(pointwise_elpds.values(), key=np.sum)
        for label, elpds in pointwise_elpds.items():
            rows[label]["elpd_difference"], rows[label]["elpd_difference_error"] = _sum_with_error(elpds - best_elpds)
    return list(rows.values())


def _evaluate_pointwise(label: Any, posterior: Posterior, notes: list[str]) -> Array | None:
    """Return pointwise log-likelihoods, shape (draws, data), or None. Append a note if None is unexpected."""
    model, prefix = posterior.model, f"{label} has no leave-one-out terms:"
    if model is None and _get_likelihood_kind(posterior) == "built in":
        notes.append(f"{prefix} load it with mb.load(path, model=model).")
    if model is None or not is_built_in(model.likelihood):
        return None
    data_count = model.likelihood.observed.size
    min_draw_count, max_draw_count = LOO_DRAW_COUNT_BOUNDS
    if data_count < 2:
        notes.append(f"{prefix} they need at least 2 data, not {data_count}.")
        return None
    if data_count > MAX_LOO_DATA_COUNT:
        notes.append(
            f"{prefix} {min_draw_count:,} draws of its {data_count:,} data need "
            f"{8e-9 * min_draw_count * data_count:.2g} GB, and the limit is {MAX_LOO_DATA_COUNT:,} data. Rank by "
            "evidence under proper priors, or fit binned data."
        )
        return None
    draw_count = min(math.prod(posterior.shape), max_draw_count, MAX_LOO_VALUE_COUNT // data_count)
    values = model.split_by_name(posterior.select_points(select_spaced_indices(posterior, draw_count)))
    parts = sorted(model.likelihood.parts, key=lambda part: part.fingerprint)  # the same order in every model
    return np.hstack([part.pointwise(values) for part in parts])


def _sum_with_error(terms: Array) -> tuple[float, float]:
    return float(terms.sum()), float(np.sqrt(len(terms)) * terms.std(ddof=1))


def _format_probability(value: float, notation: Notation) -> str:
    if math.isnan(value):
        return ""
    digits, _, exponent = f"{value:.3g}".partition("e")
    return notation.power.format(digits, int(exponent)) if exponent else digits


def _format_estimate(row: Series, column: str, notation: Notation) -> str:
    value, error = row[column], row[f"{column}_error"]
    if math.isnan(value):
        return ""
    if value == error == 0:
        return "0"
    if not error >= MIN_PRINTED_ERROR:
        return f"{value:.3f}"
    precision = Precision.from_uncertainty(value, error)
    text = notation.symmetric.format(precision.format_digits(value, notation), precision.format_digits(error, notation))
    return precision.append_exponent(text, notation, "({})")
