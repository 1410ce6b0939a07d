"""The reported estimate of one quantity: a value with errors, a one-sided limit, or several intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from mcbayes.model.variable import Variable
from mcbayes.results.bound_notes import QUARTILES, find_log_scale_limit, uses_log_scale
from mcbayes.results.marginal import Marginal
from mcbayes.results.rounding import Notation, Precision, format_percent
from mcbayes.stats.marginals.tails import vanishes_before_bound
from mcbayes.stats.region import check_probability

if TYPE_CHECKING:
    from mcbayes.results.posterior import Posterior

RegionKind = Literal["auto", "hpd", "equal-tailed"]
REGION_NAMES = {"hpd": "HPD region", "equal-tailed": "equal-tailed interval"}
ESTIMATORS = {"hpd": "mode", "equal-tailed": "median"}
MAX_SHOWN_INTERVALS = 3
SYMMETRY_TOLERANCE = 0.1  # errors that differ by less than this fraction, about their Monte Carlo noise, print as one
LIMIT_DIGITS = 3
NEGLIGIBLE_RATIO = 10  # one decimal digit
MODE_SEARCH_PROB = 0.95  # a second mode outside this HPD region has little effect on the quantiles
TAIL_MASS = 0.001  # heuristic: a tail ends at this quantile
# Quantiles on a circle depend on the branch cut unless nearly all of the mass lies within part of the period.
ARC_PROB, MAX_ARC_FRACTION = 0.99, 0.8


@dataclass(frozen=True)
class IntervalEstimate:
    """One interval of a credible region, with its probability and point estimate."""

    low: float
    high: float
    mass: float
    estimate: float


@dataclass(frozen=True)
class ParameterSummary:
    """A quantity's credible region and point estimates.

    Attributes:
        variable: The description of the quantity.
        marginal: Its distribution; None if some draws are not finite.
        intervals: The region in ascending order; empty without a marginal.
        kind: The kind of region, never "auto". It determines the estimator.
        limiting_bounds: For the lower and upper bound, whether an interval that ends there is a one-sided limit.
        undefined_fraction: The fraction of the draws that are not finite.
    """

    variable: Variable
    marginal: Marginal | None
    intervals: tuple[IntervalEstimate, ...] = ()
    kind: RegionKind = "equal-tailed"
    limiting_bounds: tuple[bool, bool] = (False, False)
    undefined_fraction: float = 0.0

    @classmethod
    def from_posterior(
        cls, posterior: Posterior, variable: Variable, prob: float, kind: RegionKind
    ) -> ParameterSummary:
        """Summarize `variable` by a region of the given `kind` that holds `prob`."""
        if undefined_fraction := float(np.mean(~np.isfinite(posterior[variable.name]))):
            return cls(variable, None, undefined_fraction=undefined_fraction)
        marginal = posterior.marginal(variable.name)
        if kind == "equal-tailed":
            return _summarize_equal_tails(marginal, prob)
        return _summarize_hpd(marginal, prob) if kind == "hpd" else _summarize_by_shape(marginal, prob)

    @property
    def is_constant(self) -> bool:
        return self.marginal is not None and self.marginal.discrete and self.marginal.ppf(0) == self.marginal.ppf(1)

    @property
    def limit(self) -> str | None:
        """Either "upper limit" or "lower limit" if the region is one interval that ends on one bound."""
        if self._is_discrete or len(self.intervals) != 1:
            return None
        limit_names = {(True, False): "upper limit", (False, True): "lower limit"}
        return limit_names.get(self._find_reached_bounds(self.intervals[0]))

    @property
    def is_two_sided(self) -> bool:
        """Whether the text has an estimate with errors, to which a heading must apply."""
        return self.marginal is not None and not self.is_constant and self.limit is None

    def format_estimates(self, notation: Notation) -> list[str]:
        """Return the estimates of the most probable intervals in ascending order, to be joined with "or"."""
        if self.marginal is None:
            return [notation.word.format("undefined")]
        texts = [self._format_estimate(interval, notation) for interval in self._select_shown_intervals()]
        return texts + self._format_omission(notation)

    def format_intervals(self, notation: Notation) -> list[str]:
        """Return the same intervals as text, each with its probability unless that is the requested level."""
        if self.marginal is None:
            return [f"not finite in {100 * self.undefined_fraction:.3g}% of the draws"]
        if self.is_constant:
            return ["constant"]
        texts = []
        for interval in self._select_shown_intervals():
            precision = self._choose_precision(interval)
            endpoints = [precision.format_digits(end, notation) for end in dict.fromkeys([interval.low, interval.high])]
            text = precision.append_exponent(f"[{', '.join(endpoints)}]", notation)
            if interval.low > interval.high:
                text += " wrapping"
            if len(self.intervals) > 1 or self._is_discrete:
                text += f" ({interval.mass:.0%})"
            texts.append(text)
        return texts + self._format_omission(notation)

    @property
    def _is_discrete(self) -> bool:
        return self.marginal is not None and self.marginal.discrete

    def _select_shown_intervals(self) -> list[IntervalEstimate]:
        most_probable = sorted(self.intervals, key=lambda interval: -interval.mass)[:MAX_SHOWN_INTERVALS]
        return [interval for interval in self.intervals if interval in most_probable]

    def _format_omission(self, notation: Notation) -> list[str]:
        return [notation.word.format("elsewhere")] if len(self.intervals) > MAX_SHOWN_INTERVALS else []

    def _compute_errors(self, interval: IntervalEstimate) -> tuple[float, ...]:
        """Return the upper and lower error, or their mean if they are equal to within their noise."""
        upper, lower = interval.high - interval.estimate, interval.estimate - interval.low
        if interval.low > interval.high:
            period = self.variable.bounds[1] - self.variable.bounds[0]
            upper, lower = upper % period, lower % period
        mean = (upper + lower) / 2
        tolerance = 0 if self._is_discrete else SYMMETRY_TOLERANCE * mean
        return (mean,) if abs(upper - lower) <= tolerance else (upper, lower)

    def _find_reached_bounds(self, interval: IntervalEstimate) -> tuple[bool, bool]:
        low, high = self.variable.bounds
        return self.limiting_bounds[0] and interval.low <= low, self.limiting_bounds[1] and interval.high >= high

    def _choose_precision(self, interval: IntervalEstimate) -> Precision:
        low, high = interval.low, interval.high
        if low == high:
            return Precision.from_exact_value(low)
        if self._is_discrete and low % 1 == high % 1 == 0:
            return Precision(0)
        reached_bounds = self._find_reached_bounds(interval)
        if reached_bounds == (False, True) and 0 < NEGLIGIBLE_RATIO * low < high:
            return Precision.from_uncertainty(low, low, LIMIT_DIGITS)  # the distant bound must not round it to 0
        if any(reached_bounds):
            return Precision.from_uncertainty(max(abs(low), abs(high)), high - low, LIMIT_DIGITS)
        errors = self._compute_errors(interval)
        # The smaller error sets the digits, unless it is negligible beside both the larger one and the estimate.
        floor = min(max(errors), abs(interval.estimate) or max(errors)) / NEGLIGIBLE_RATIO
        return Precision.from_uncertainty(interval.estimate, max(min(errors), floor))

    def _format_estimate(self, interval: IntervalEstimate, notation: Notation) -> str:
        precision = self._choose_precision(interval)
        low, high = (precision.format_number(end, notation) for end in (interval.low, interval.high))
        if interval.low == interval.high:
            return low
        if self._is_discrete:
            if interval.estimate in (interval.low, interval.high):
                return notation.span.format(low, high)
        else:
            match self._find_reached_bounds(interval):
                case True, True:
                    return notation.span.format(low, high)
                case True, False:
                    return notation.below.format(high)
                case False, True:
                    return notation.above.format(low)
        errors = self._compute_errors(interval)
        template = notation.symmetric if len(errors) == 1 else notation.asymmetric
        text = template.format(*(precision.format_digits(number, notation) for number in (interval.estimate, *errors)))
        return precision.append_exponent(text, notation, brackets="({})")


@dataclass(frozen=True)
class SummaryHeading:
    """The probability and kind of region, never "auto", in the heading of a table or figure."""

    prob: float
    kind: RegionKind

    @classmethod
    def from_summaries(cls, summaries: Sequence[ParameterSummary], prob: float, kind: RegionKind) -> SummaryHeading:
        """Resolve kind="auto" to "hpd" if every two-sided summary uses it, and otherwise to "equal-tailed"."""
        if kind == "auto":
            kinds = {summary.kind for summary in summaries if summary.is_two_sided}
            kind = "hpd" if kinds == {"hpd"} else "equal-tailed"
        return cls(prob, kind)

    @property
    def estimator(self) -> str:
        return ESTIMATORS[self.kind]

    @property
    def region(self) -> str:
        return f"{format_percent(self.prob)} {REGION_NAMES[self.kind]}"

    def format_title(self) -> str:
        """Return a title such as "Median and 68% equal-tailed interval"."""
        return f"{self.estimator.capitalize()} and {self.region}"

    def format_kind_suffix(self, summary: ParameterSummary) -> str:
        """Return the suffix for a summary that the heading does not describe; otherwise an empty string."""
        return " (mode, HPD)" if summary.is_two_sided and summary.kind != self.kind else ""


def check_region_options(prob: float, kind: RegionKind) -> None:
    """Raise TypeError or ValueError unless `prob` is a probability and `kind` a kind of region."""
    if kind != "auto" and kind not in REGION_NAMES:
        raise ValueError(f"kind must be 'auto', 'hpd' or 'equal-tailed', not {kind!r}.")
    check_probability(prob)


def _summarize_equal_tails(marginal: Marginal, prob: float) -> ParameterSummary:
    region = marginal.equal_tailed(prob)
    interval = IntervalEstimate(*region.intervals[0], region.mass, marginal.median())
    return ParameterSummary(marginal.variable, marginal, (interval,), "equal-tailed")


def _summarize_hpd(marginal: Marginal, prob: float) -> ParameterSummary:
    return _add_modes(_find_hpd_region(marginal, prob), marginal)


def _add_modes(summary: ParameterSummary, marginal: Marginal) -> ParameterSummary:
    intervals = [
        replace(interval, estimate=marginal.find_mode(interval.low, interval.high)) for interval in summary.intervals
    ]
    return replace(summary, intervals=tuple(intervals))


def _find_hpd_region(marginal: Marginal, prob: float) -> ParameterSummary:
    """Return the HPD summary without its modes, which are costly and often not reported."""
    variable, region = marginal.variable, marginal.hpd(prob)
    intervals = tuple(
        IntervalEstimate(low, high, mass, estimate=math.nan)
        for (low, high), mass in zip(region.intervals, region.masses, strict=True)
    )
    if variable.periodic:
        return ParameterSummary(variable, marginal, intervals, "hpd")
    low, high = variable.bounds
    limiting_bounds = (
        not vanishes_before_bound(marginal.ppf, low) or find_log_scale_limit(marginal.ppf, variable, prob) == "upper",
        not vanishes_before_bound(marginal.ppf, high, upper=True),
    )
    return ParameterSummary(variable, marginal, intervals, "hpd", limiting_bounds)


def _summarize_by_shape(marginal: Marginal, prob: float) -> ParameterSummary:
    """Return the median with equal tails, unless that would hide a limit or a second mode, or is ill-defined."""
    variable = marginal.variable
    low, high = variable.bounds
    if marginal.discrete:
        return _summarize_hpd(marginal, prob)
    side = find_log_scale_limit(marginal.ppf, variable, prob)
    if side is not None:
        endpoints = (low, float(marginal.ppf(prob))) if side == "upper" else (float(marginal.ppf(1 - prob)), high)
        interval = IntervalEstimate(*endpoints, prob, marginal.median())
        return ParameterSummary(variable, marginal, (interval,), "equal-tailed", (side == "upper", side == "lower"))
    if marginal.is_unimodal() and _is_far_from_bounds(marginal):
        return _summarize_equal_tails(marginal, prob)
    hpd = _find_hpd_region(marginal, prob)
    return _add_modes(hpd, marginal) if _requires_hpd(hpd, marginal, prob) else _summarize_equal_tails(marginal, prob)


def _is_far_from_bounds(marginal: Marginal) -> bool:
    """Return whether both tails end over an interquartile range before their bounds, which rules out a limit."""
    low, high = marginal.variable.bounds
    lower_tail, lower_quartile, upper_quartile, upper_tail = marginal.ppf([TAIL_MASS, *QUARTILES, 1 - TAIL_MASS])
    return bool(min(lower_tail - low, high - upper_tail) > upper_quartile - lower_quartile)


def _requires_hpd(hpd: ParameterSummary, marginal: Marginal, prob: float) -> bool:
    variable = marginal.variable
    if len(hpd.intervals) > 1:
        return True
    if hpd.limit:
        return not uses_log_scale(marginal.ppf, variable)
    if prob < MODE_SEARCH_PROB and not marginal.is_unimodal() and len(marginal.hpd(MODE_SEARCH_PROB).intervals) > 1:
        return True
    if not variable.periodic:
        return False
    start, end = marginal.interval(ARC_PROB)
    period = variable.bounds[1] - variable.bounds[0]
    return (end - start) % period > MAX_ARC_FRACTION * period
