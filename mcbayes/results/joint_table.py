"""One LaTeX table of several results side by side."""

from collections.abc import Mapping, Sequence

from mcbayes.results.labels import escape_latex
from mcbayes.results.parameter_summary import ParameterSummary, RegionKind, SummaryHeading, check_region_options
from mcbayes.results.posterior import Posterior
from mcbayes.results.selection import select_common_variables, select_short_names
from mcbayes.results.table_layout import UNCONVERGED_LABEL, format_tabular
from mcbayes.results.tables import format_latex_estimate

MISSING_CELL = "--"


def format_latex_table(
    posteriors: Mapping[str, Posterior],
    prob: float = 0.68,
    *,
    kind: RegionKind = "auto",
    names: Sequence[str] | None = None,
) -> str:
    """Return a LaTeX `tabular` with a column for each result and a row for each quantity. It needs no package.

    Quantities are matched by name, and a result that lacks one has a dash.

    Args:
        posteriors: Maps column headings to results.
        prob: The probability of the credible regions.
        kind: As in `Posterior.summary`.
        names: The rows, in order; by default all quantities but vectors of over 12 elements.

    Raises:
        TypeError: If `posteriors` is not a mapping of results.
        ValueError: If a name is in no result, or a quantity has different units in two results.
    """
    results = list(posteriors.values()) if isinstance(posteriors, Mapping) else []
    if not results or not all(isinstance(result, Posterior) for result in results):
        raise TypeError('posteriors must be a dict of results, such as {"before": a, "after": b}.')
    check_region_options(prob, kind)
    if names is None:
        names = [name for result in results for name in select_short_names(result) or result.names]
    variables = select_common_variables(results, names)
    columns = [
        {
            v.name: ParameterSummary.from_posterior(result, result.variable(v.name), prob, kind)
            for v in variables
            if v.name in result
        }
        for result in results
    ]
    heading = SummaryHeading.from_summaries([summary for column in columns for summary in column.values()], prob, kind)

    rows = [["Parameter"]]
    for label, result in posteriors.items():
        warning = rf" \textbf{{({UNCONVERGED_LABEL})}}" if result.diagnostics.problems else ""
        rows[0].append(escape_latex(str(label)) + warning)
    for variable in variables:
        title = escape_latex(variable.label or variable.name) + (
            f" [{escape_latex(variable.unit)}]" if variable.unit else ""
        )
        summaries = [column.get(variable.name) for column in columns]
        cells = [format_latex_estimate(summary, heading, kind) if summary else MISSING_CELL for summary in summaries]
        rows.append([title, *cells])
    return format_tabular(rows, converged=True, footer=escape_latex(heading.format_title()))
