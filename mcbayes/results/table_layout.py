"""Layout of table rows as text or LaTeX. The first row is the header."""

from collections.abc import Sequence

UNCONVERGED_LABEL = "NOT CONVERGED"


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line per row, with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def format_tabular(rows: Sequence[Sequence[str]], converged: bool, footer: str = "") -> str:
    """Return a `tabular` of cells that are already LaTeX, with a warning row unless `converged`."""
    column_count = len(rows[0])
    # The \\ that ends a row would consume a [ or * at the start of the next.
    header, *body = [("{}" if row[0].startswith(("[", "*")) else "") + " & ".join(row) + r" \\" for row in rows]
    lines = [rf"\begin{{tabular}}{{{'l' * column_count}}}"]
    if not converged:
        lines.append(rf"\multicolumn{{{column_count}}}{{l}}{{\textbf{{{UNCONVERGED_LABEL}}}}} \\")
    lines += [r"\hline", header, r"\hline", *body, r"\hline"]
    if footer:
        lines.append(rf"\multicolumn{{{column_count}}}{{l}}{{{footer}}} \\")
    return "\n".join([*lines, r"\end{tabular}"])
