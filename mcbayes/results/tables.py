"""The summary table of a posterior, as a DataFrame, text, LaTeX and HTML."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from mcbayes.results.draws import MAX_SHORT_VECTOR_SIZE
from mcbayes.results.labels import escape_html, escape_latex
from mcbayes.results.parameter_summary import (
    ESTIMATORS,
    ParameterSummary,
    RegionKind,
    SummaryHeading,
    check_region_options,
)
from mcbayes.results.rounding import HTML, PLAIN, TEX, Notation, Precision, format_percent
from mcbayes.results.table_layout import UNCONVERGED_LABEL, align_columns, format_tabular
from mcbayes.results.vector_summary import VectorSummary
from mcbayes.stats.arviz_adapter import compute_mean_ess
from mcbayes.stats.diagnostics import Evidence

if TYPE_CHECKING:
    import pandas as pd

    from mcbayes.results.posterior import Posterior

# The methods whose draws are independent.
DETERMINISTIC_METHOD_NAMES = {"exact": "Exact posterior", "quadrature": "Posterior by quadrature"}
NUMERIC_COLUMNS = ("estimate", "low", "high", "mean", "sd", "ess", "mcse")
MAX_SHOWN_MODES = 5
MIN_ROUNDING_ERROR = 1e-5  # limits the log evidence to six decimals
MIN_SHOWN_ERROR = 1e-6  # of the log evidence
LINE_WIDTH = 100
CELL_STYLE = "text-align:left;padding:0.2em 0.8em;white-space:nowrap"


class SummaryTable:
    """The summaries of a posterior's quantities, with its convergence diagnostics.

    The arguments are those of `Posterior.summary`. If `names` is None, each long vector is one row.
    """

    def __init__(self, posterior: Posterior, prob: float, kind: RegionKind, names: Sequence[str] | None) -> None:
        check_region_options(prob, kind)
        self.posterior = posterior
        self.prob = prob
        self.kind = kind
        self.rows: list[ParameterSummary | VectorSummary] = []
        groups = posterior.group_variables() if names is None else {"": posterior.select(names)}
        for name, variables in groups.items():
            if names is None and len(variables) > MAX_SHORT_VECTOR_SIZE:
                self.rows.append(VectorSummary.from_posterior(posterior, name, prob))
            else:
                self.rows += [
                    ParameterSummary.from_posterior(posterior, variable, prob, kind) for variable in variables
                ]
        self.summaries = [row for row in self.rows if isinstance(row, ParameterSummary)]
        self.heading = SummaryHeading.from_summaries(self.summaries, prob, kind)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the table at full precision, indexed by name."""
        import pandas as pd

        names = [summary.variable.name for summary in self.summaries]
        frame = pd.DataFrame([self._build_record(summary) for summary in self.summaries], index=names)
        frame.columns.name = UNCONVERGED_LABEL if self.posterior.diagnostics.problems else None
        return frame

    def format_text(self) -> str:
        """Return aligned columns, with the problems above them and the diagnostics below."""
        rows = [["", f"estimate ({self.heading.estimator})", self.heading.region]]
        rows += [[summary.variable.name, *self._format_cells(summary, PLAIN)] for summary in self.rows]
        self._insert_column(rows, 2, "unit", str)
        lines = [*align_columns(rows), "", *map(_wrap_text, self._generate_footer())]
        if problems := [_wrap_text(f"- {problem}") for problem in self.posterior.diagnostics.problems]:
            lines = [f"{UNCONVERGED_LABEL}: do not use these numbers.", *problems, "", *lines]
        return "\n".join(lines)

    def format_latex(self) -> str:
        """Return a LaTeX `tabular`."""
        rows = [["Parameter", escape_latex(self.heading.format_title())]]
        for summary in self.rows:
            rows.append(
                [
                    escape_latex(summary.variable.label or summary.variable.name),
                    format_latex_estimate(summary, self.heading, self.kind),
                ]
            )
        self._insert_column(rows, 2, "Unit", escape_latex)
        return format_tabular(rows, not self.posterior.diagnostics.problems)

    def format_html(self) -> str:
        """Return an HTML fragment for a notebook."""
        rows = [["name", f"estimate ({self.heading.estimator})", self.heading.region]]
        rows += [[escape_html(summary.variable.name), *self._format_cells(summary, HTML)] for summary in self.rows]
        self._insert_column(rows, 2, "unit", escape_html)
        self._insert_column(rows, 1, "label", escape_html)
        header = _format_html_row("th", rows[0])
        body = "".join(_format_html_row("td", row) for row in rows[1:])
        problems = "".join(f"<br>{escape(problem)}" for problem in self.posterior.diagnostics.problems)
        alert = (
            '<div role="alert" style="border:2px solid #D55E00;padding:0.5em 0.8em;margin-bottom:0.5em">'
            f"<strong>{UNCONVERGED_LABEL}: do not use these numbers.</strong>{problems}</div>"
        )
        footer = "<br>".join(map(escape, self._generate_footer()))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:65em;overflow-x:auto">'
            f"{alert if problems else ''}"
            f'<table style="border-collapse:collapse"><thead>{header}</thead><tbody>{body}</tbody></table>'
            f'<div style="font-size:90%;padding:0.5em 0.8em">{footer}</div></div>'
        )

    def _insert_column(self, rows: list[list[str]], index: int, title: str, escape_text: Callable[[str], str]) -> None:
        """Insert the `Variable` attribute that `title` names, unless it is empty for every quantity."""
        texts = [getattr(summary.variable, title.lower()) or "" for summary in self.rows]
        if any(texts):
            for row, cell in zip(rows, [title, *map(escape_text, texts)], strict=True):
                row.insert(index, cell)

    def _format_cells(self, summary: ParameterSummary | VectorSummary, notation: Notation) -> tuple[str, str]:
        """Return the estimate and region cells."""
        if isinstance(summary, VectorSummary):
            return summary.format_cells(notation)
        estimate_separator, interval_separator = (" or ", ", ") if notation is PLAIN else ("<br>or ", "<br>")
        is_fixed = summary.variable.role == "fixed"
        region = "fixed" if is_fixed else interval_separator.join(summary.format_intervals(notation))
        region += _format_suffix(summary, self.heading, self.kind)
        if self.kind == "equal-tailed" and summary.marginal and len(summary.marginal.hpd(self.prob).intervals) > 1:
            region += ", across separate modes"
        return estimate_separator.join(summary.format_estimates(notation)), region

    def _describe_region(self, summary: ParameterSummary) -> str:
        if self.kind == "auto" and summary.limit:
            return f"{format_percent(self.prob)} {summary.limit}"
        return SummaryHeading(self.prob, summary.kind).region if summary.is_two_sided else self.heading.region

    def _build_record(self, summary: ParameterSummary) -> dict[str, Any]:
        record: dict[str, Any] = dict.fromkeys(NUMERIC_COLUMNS, math.nan)
        if (marginal := summary.marginal) is not None:
            main = max(summary.intervals, key=lambda interval: interval.mass)
            sd = marginal.std()
            is_exact = summary.variable.role == "fixed" or marginal.exact
            ess = math.inf if is_exact else self._compute_ess(summary.variable.name)
            record.update(estimate=main.estimate, low=main.low, high=main.high, mean=marginal.mean(), sd=sd, ess=ess)
            record["mcse"] = 0.0 if is_exact else sd / ess**0.5
        return record | {
            "pieces": len(summary.intervals),
            "mass": sum(interval.mass for interval in summary.intervals),
            "estimator": ESTIMATORS[summary.kind],
            "region": self._describe_region(summary),
            "text": " or ".join(summary.format_estimates(PLAIN)),
            "converged": self.posterior.diagnostics.converged,
        }

    def _compute_ess(self, name: str) -> float:
        """Return the ESS for the mean of one quantity."""
        posterior = self.posterior
        chains = posterior.chains(name)
        if posterior.method in DETERMINISTIC_METHOD_NAMES:
            return float(chains.size)
        [ess] = compute_mean_ess(posterior.marginal(name).unwrap(chains)[..., None])
        is_limited = posterior.method == "reweighted" or not posterior.diagnostics.checked
        return float(np.minimum(ess, posterior.diagnostics.ess) if is_limited else ess)

    def _generate_footer(self) -> Iterator[str]:
        posterior = self.posterior
        yield _format_convergence(posterior)
        sampled_names = [
            summary.variable.name
            for summary in self.summaries
            if summary.marginal and not (summary.marginal.exact or summary.is_constant)
        ]
        if sampled_names and posterior.closed_form is not None:
            yield f"Estimated from {math.prod(posterior.shape):,} independent draws: {', '.join(sampled_names)}."
        if posterior.has_evidence:
            yield f"Log evidence: {_format_evidence(posterior.evidence)}."
        if len(modes := posterior.diagnostics.modes) > 1:
            weights = ", ".join(f"{mode.weight:.2g}" for mode in modes[:MAX_SHOWN_MODES])
            ellipsis = ", ..." if len(modes) > MAX_SHOWN_MODES else ""
            yield f"{len(modes)} modes, of weight {weights}{ellipsis}; see diagnostics.modes."
        if vector_names := [row.name for row in self.rows if isinstance(row, VectorSummary)]:
            yield f"For each element of a vector, use summary() or plot_forest({vector_names[0]!r})."
        yield from (f"Note: {note}" for note in posterior.diagnostics.notes)


def format_latex_estimate(summary: ParameterSummary | VectorSummary, heading: SummaryHeading, kind: RegionKind) -> str:
    """Return the LaTeX cell of an estimate under `heading`, for the requested `kind`."""
    if isinstance(summary, VectorSummary):
        return ", ".join(summary.format_cells(TEX, "${}$"))
    estimate = " or ".join(f"${text}$" for text in summary.format_estimates(TEX))
    return estimate + (" (fixed)" if summary.variable.role == "fixed" else _format_suffix(summary, heading, kind))


def _format_suffix(summary: ParameterSummary, heading: SummaryHeading, kind: RegionKind) -> str:
    return f" ({summary.limit})" if kind == "auto" and summary.limit else heading.format_kind_suffix(summary)


def _format_convergence(posterior: Posterior) -> str:
    method, diagnostics = posterior.method, posterior.diagnostics
    is_mcmc = method not in DETERMINISTIC_METHOD_NAMES
    details = []
    if diagnostics.chi_squared is not None:
        details.append(f"chi2/dof {diagnostics.chi_squared:,.1f}/{diagnostics.degrees_of_freedom}")
    if is_mcmc and math.isfinite(diagnostics.ess):
        details.append(f"ESS {'' if diagnostics.checked else 'at most '}{diagnostics.ess:,.0f}")
    if diagnostics.calls > 1 and method != "exact":
        qualifier = "at least " if method == "emcee" else ""  # emcee does not record thin_by
        details.append(f"{qualifier}{diagnostics.calls:,} likelihood calls")
    if is_mcmc and math.isfinite(diagnostics.rhat):
        details.append(f"R-hat {diagnostics.rhat:.3f}")
    if posterior.seed is not None:
        details.append(f"seed {posterior.seed}")
    if diagnostics.converged:
        status = DETERMINISTIC_METHOD_NAMES.get(method, f"Converged ({method})")
    elif diagnostics.problems:
        status = f"Not converged ({method})"
    else:
        status = f"Convergence not checked ({method})"
    return f"{status}: {', '.join(details)}." if details else f"{status}."


def _format_evidence(evidence: Evidence) -> str:
    precision = Precision(0)
    if math.isfinite(evidence.log + evidence.error):
        rounding = Precision.from_uncertainty(evidence.log, max(evidence.error, MIN_ROUNDING_ERROR))
        precision = Precision(rounding.last_digit_exponent)
    values = [evidence.log] if evidence.error <= MIN_SHOWN_ERROR else [evidence.log, evidence.error]
    return " ± ".join(precision.format_digits(value, PLAIN) if math.isfinite(value) else str(value) for value in values)


def _format_html_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f'<{tag} style="{CELL_STYLE}">{cell}</{tag}>' for cell in cells) + "</tr>"


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
