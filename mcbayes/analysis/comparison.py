"""A test of whether two posteriors are equal to within their Monte Carlo errors."""

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from mcbayes.analysis.compared_marginals import ComparedMarginal, build_marginal_pair
from mcbayes.analysis.differences import Difference, compare_correlations, compare_marginals, compute_pooled_scores
from mcbayes.analysis.report import Report
from mcbayes.distributions.scipy_adapter import as_distribution, is_distribution
from mcbayes.model.variable import Variable
from mcbayes.results.lazy_types import DataFrame, Figure
from mcbayes.results.posterior import Posterior
from mcbayes.results.rounding import PLAIN, Precision
from mcbayes.stats.arviz_adapter import MIN_DRAWS_PER_CHAIN
from mcbayes.stats.diagnostics import Evidence

SIGNIFICANCE_LEVEL = 0.002  # family-wise, over all rows
MAX_ALL_PAIRS_DIMENSION = 20  # heuristic: with more parameters, only consecutive pairs have correlations compared
MAX_PRINTED_ROW_COUNT = 30  # one screen
MIN_LOG_EVIDENCE_ERROR = 1e-4  # the accuracy of quadrature; two deterministic evidences may differ by this much
EVIDENCE_KEY = ("model", "log evidence")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Report):
    """The result of `compare`. It is true if the posteriors agree."""

    rows: Mapping[tuple[str, str], Difference]
    """The difference for each (name, statistic)."""
    sides: Mapping[str, tuple[ComparedMarginal, ComparedMarginal]]
    """Each quantity's marginal distribution under a and under b."""
    posteriors: Mapping[str, Posterior]
    """Those of "a" and "b" that are results rather than distributions."""
    notes: tuple[str, ...]
    """What was not compared, and any convergence failure."""

    @property
    def threshold(self) -> float:
        """The |z| above which a row fails: a 0.2% significance level, Bonferroni-corrected for the number of rows."""
        test_count = sum(not math.isnan(row.z) for row in self.rows.values())
        return float(-special.ndtri(SIGNIFICANCE_LEVEL / 2 / test_count))

    @property
    def failures(self) -> list[tuple[str, str]]:
        """The (name, statistic) of each row that fails, by decreasing |z|."""
        threshold = self.threshold
        return [key for key in self.worst_first if abs(self.rows[key].z) > threshold]

    @property
    def worst_first(self) -> list[tuple[str, str]]:
        """The (name, statistic) of every row, by decreasing |z|."""
        return sorted(self.rows, key=lambda key: -np.nan_to_num(abs(self.rows[key].z)))

    @property
    def agrees(self) -> bool:
        """Whether no row fails."""
        return not self.failures

    def __bool__(self) -> bool:
        return self.agrees

    @property
    def table(self) -> DataFrame:
        """For each name and statistic: `a`, `b`, their `difference`, its Monte Carlo `error`, `z` and `agrees`."""
        import pandas as pd

        index = pd.MultiIndex.from_tuples(list(self.rows), names=["name", "statistic"])
        values = [(row.a, row.b, row.a - row.b, row.error, row.z) for row in self.rows.values()]
        table = pd.DataFrame(values, index, ["a", "b", "difference", "error", "z"])
        return table.assign(agrees=~(table["z"].abs() > self.threshold))

    def plot(self, names: str | Sequence[str] | None = None) -> Figure:
        """Plot both marginal densities of each quantity, and their differences in Monte Carlo errors.

        Args:
            names: The quantities to plot. By default, the 12 with the largest differences.
        """
        from mcbayes.plots.comparison import plot_comparison

        return plot_comparison(self, names)

    def _format_rows(self) -> list[list[str]]:
        printed_keys, failures = set(self.worst_first[:MAX_PRINTED_ROW_COUNT]), set(self.failures)
        cells = [["name", "statistic", "a", "b", "error", "z", ""]]
        for key, row in self.rows.items():
            if key in printed_keys:
                z_text = "" if math.isnan(row.z) else f"{row.z:+z.1f}"
                cells.append([*key, *_format_values(row), z_text, "DIFFERS" if key in failures else ""])
        return cells

    def _format_messages(self) -> list[str]:
        failures, row_count = self.failures, len(self.rows)
        name, statistic = self.worst_first[0]
        outcome = f"DIFFER in {len(failures)} of {row_count} rows" if failures else "agree"
        messages = [
            f"The posteriors {outcome}: the largest difference is {abs(self.rows[name, statistic].z):.1f} standard "
            f"errors ({name}, {statistic}); the threshold is {self.threshold:.1f}."
        ]
        if failures == [EVIDENCE_KEY]:
            messages.append(
                "Only the evidence differs, as expected if a likelihood drops constants or the data were fitted in "
                "batches; in that case pass evidence=False."
            )
        if not failures:
            shift = self.threshold * max(math.sqrt(1 / a.ess + 1 / b.ess) for a, b in self.sides.values())
            messages.append(f"A shift of less than about {shift:.2g} standard deviations would not be detected.")
        if row_count > MAX_PRINTED_ROW_COUNT:
            messages.append(f"The {MAX_PRINTED_ROW_COUNT} largest differences are shown; .table has all {row_count}.")
        return [*messages, *self.notes]


def compare(
    a: Posterior | Mapping[str, Any],
    b: Posterior | Mapping[str, Any],
    *,
    names: str | Sequence[str] | None = None,
    evidence: bool | float = True,
) -> Comparison:
    """Test the differences between two posteriors against Monte Carlo errors that allow for autocorrelation.

    Args:
        a: A posterior.
        b: Another posterior, or analytic distributions by name, as in `{"p": stats.beta(9, 6)}`.
        names: The quantities to compare; by default all that the two share.
        evidence: Whether to compare the evidences, where both have one; or, with analytic distributions, the analytic
            log-evidence.

    Returns:
        The differences in moments, quantiles, HPD masses, CDFs, rank correlations and evidence.

    Raises:
        TypeError: If neither argument is a posterior, or a value is not a distribution.
        ValueError: If no varying quantity is shared, or a posterior has too few draws.
    """
    sources = {"a": _validate_source("a", a), "b": _validate_source("b", b)}
    posteriors = {label: source for label, source in sources.items() if isinstance(source, Posterior)}
    if not posteriors:
        raise TypeError("At least one of a and b must be a posterior, such as the result of mb.sample.")
    notes = [
        f"{label} has NOT CONVERGED, so its errors and this comparison are unreliable."
        for label, posterior in posteriors.items()
        if posterior.diagnostics.problems
    ]
    variables = list(_select_shared_variables(sources, posteriors, names, notes))
    if not variables:
        contents = " and ".join(f"{label} has {', '.join(source) or 'none'}" for label, source in sources.items())
        raise ValueError(f"There is nothing to compare: {contents}. Quantities are matched by name, and must vary.")

    pairs = {
        variable.name: build_marginal_pair([_get_marginal_source(s, variable.name) for s in sources.values()], variable)
        for variable in variables
    }
    rows = {(name, row.statistic): row for name, pair in pairs.items() for row in compare_marginals(*pair)}
    if len(posteriors) == 2:
        rows |= _compare_pairwise(list(posteriors.values()), [v for v in variables if v.role == "sampled"])
    if (evidence_row := _compare_evidence(sources, evidence, notes)) is not None:
        rows[EVIDENCE_KEY] = evidence_row
    return Comparison(rows, pairs, posteriors, tuple(notes))


def _validate_source(label: str, source: Any) -> Any:
    """Return `source` if it is a posterior with enough draws, or a mapping of scalar distributions."""
    if isinstance(source, Posterior):
        if (draw_count := source.shape[1]) < 2 * MIN_DRAWS_PER_CHAIN:
            raise ValueError(f"{label} has {draw_count} draws in each chain, too few to compare. Increase ess.")
        return source
    if not isinstance(source, Mapping):
        raise TypeError(f"{label} must be a posterior, or distributions by name, as in {{'p': stats.beta(9, 6)}}.")
    for name, distribution in source.items():
        if not is_distribution(distribution):
            raise TypeError(f"{label}[{name!r}] must be a distribution with its arguments, such as stats.beta(9, 6).")
        lower_bound = as_distribution(distribution).support()[0]
        if np.ndim(lower_bound) or np.isnan(lower_bound):
            raise ValueError(f"{label}[{name!r}] needs one valid value for each of its arguments.")
    return source


def _select_shared_variables(
    sources: dict[str, Any], posteriors: dict[str, Posterior], names: Any, notes: list[str]
) -> Iterator[Variable]:
    """Yield the varying quantities that both sources have, and append a note for each that is omitted."""
    first_posterior = next(iter(posteriors.values()))
    analytic = next((source for source in sources.values() if not isinstance(source, Posterior)), None)
    for name in analytic or ():
        first_posterior.variable(name)  # raises for a misspelled name
    for variable in first_posterior.select(names):
        if not all(variable.name in list(source) for source in sources.values()):
            if names is not None:
                raise ValueError(f"names contains {variable.name!r}, which only one side has. Remove it.")
            continue
        versions = [posterior.variable(variable.name) for posterior in posteriors.values()]
        if any(not np.isfinite(posterior[variable.name]).all() for posterior in posteriors.values()):
            notes.append(f"{variable.name} is not compared, as some of its draws are not finite.")
        elif all(version.role != "fixed" for version in versions):
            periodic_version = next((version for version in versions if version.periodic), None)
            bounds = min(v.bounds[0] for v in versions), max(v.bounds[1] for v in versions)
            yield periodic_version or replace(variable, bounds=bounds, integer=all(v.integer for v in versions))
        elif len({version.value for version in versions}) > 1 or analytic:
            notes.append(f"{variable.name} is not compared, as it is fixed.")
    if analytic is None and names is None and (unshared := set(sources["a"]) ^ set(sources["b"])):
        notes.append(f"Only one side has {', '.join(sorted(unshared))}.")


def _get_marginal_source(source: Any, name: str) -> Any:
    """Return the quantity's analytic distribution if there is one, and otherwise its (chain, draw) array."""
    if not isinstance(source, Posterior):
        return as_distribution(source[name])
    distribution = source.closed_form and source.closed_form.get_marginal(name)
    return source.chains(name) if distribution is None else distribution


def _compare_pairwise(posteriors: list[Posterior], variables: list[Variable]) -> dict[tuple[str, str], Difference]:
    """Compare rank correlations, which can differ between posteriors with equal marginals."""
    if len(variables) < 2:
        return {}
    marginals: dict[str, Any] = {
        v.name: build_marginal_pair([posterior.chains(v.name) for posterior in posteriors], v) for v in variables
    }
    scores = {name: compute_pooled_scores(*pair) for name, pair in marginals.items()}
    use_all_pairs = len(variables) <= MAX_ALL_PAIRS_DIMENSION
    rows = {}
    for first, second in itertools.combinations(scores, 2) if use_all_pairs else itertools.pairwise(scores):
        row = compare_correlations(marginals[first], scores[first], scores[second])
        rows[f"{first}, {second}", row.statistic] = row
    return rows


def _compare_evidence(sources: dict[str, Any], evidence: Any, notes: list[str]) -> Difference | None:
    """Return the difference in log-evidence, or None if it is not requested or not available."""
    is_analytic = not isinstance(evidence, bool | np.bool_)
    has_two_posteriors = all(isinstance(source, Posterior) for source in sources.values())
    if is_analytic and (has_two_posteriors or not isinstance(evidence, numbers.Real) or not math.isfinite(evidence)):
        raise ValueError(
            f"evidence is {evidence!r}. Give True, False or, with analytic distributions, the finite log-evidence."
        )
    if not is_analytic and not (evidence and has_two_posteriors):
        return None
    try:
        a, b = (s.evidence if isinstance(s, Posterior) else Evidence(evidence, 0.0) for s in sources.values())
    except ValueError as reason:
        if is_analytic:
            raise
        notes.append(f"The evidence is not compared. {str(reason).replace('This result', 'One result')}")
        return None
    error = math.hypot(a.error, b.error, MIN_LOG_EVIDENCE_ERROR)
    return Difference(EVIDENCE_KEY[1], a.log, b.log, error, (a.log - b.log) / error)


def _format_values(row: Difference) -> list[str]:
    """Format a, b and the error, rounded to the precision of the error."""
    values = (row.a, row.b, row.error)
    if not (row.error > 0 and np.isfinite(values).all()):
        return [f"{value:.6g}" for value in values]
    precision = Precision.from_uncertainty(max(abs(row.a), abs(row.b)), row.error)
    return [precision.format_number(float(value), PLAIN) for value in values]
