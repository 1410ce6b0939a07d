"""Prior and posterior predictive distributions, and predictive checks of the observed data."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mcbayes.analysis.report import UNCONVERGED_MESSAGE, Report, is_built_in, require_model, select_spaced_indices
from mcbayes.analysis.residuals import STATISTICS, iterate_score_batches
from mcbayes.analysis.simulation import MAX_STORED_VALUES, compute_column_quantiles, simulate_new_noise, simulate_parts
from mcbayes.inference.conjugate.predictive import build_analytic_predictive
from mcbayes.inference.prior import draw_prior_samples
from mcbayes.likelihoods import Extended, GaussianProcess
from mcbayes.likelihoods.arguments import ParameterValues, count_parameter_sets, iterate_chunks, select_parameter_sets
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.results.lazy_types import Figure
from mcbayes.results.posterior import Posterior
from mcbayes.stats.region import check_probability
from mcbayes.validation.arguments import validate_integer

OTHER_DATA_ADVICE = "Otherwise, as for counts, omit x and give likelihood= one of placeholder data at the new x."
GIGABYTES_PER_VALUE = 8e-9
MAX_SIMULATED_VALUES = 2 * 10**8  # 1.6 GB
ARRAY_COUNT_AT_NEW_X = 3  # the curves, the noisy draws and one temporary array
MAX_DEFAULT_VALUES_AT_NEW_X = 3 * 10**7  # 0.72 GB for those arrays
DEFAULT_DRAW_COUNT_BOUNDS = (100, 1000)  # resolves p-values of 0.01 and 0.001
SIGNIFICANCE_LEVEL = 0.01  # below which a p-value is explained in the report
TIE_TOLERANCE = 1e-12  # relative rounding error of a statistic
ZERO_COUNT_UPPER_LIMIT = 3  # rule of three: the 95% upper limit on a Poisson mean after no events
STATISTIC_EXPLANATIONS = {
    "misfit": "the data lie too far from the model",
    "outlier": "one value lies too far from the model",
    "trend": "neighboring residuals are correlated",
    "shape": "the residuals have the wrong distribution",
}


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Report):
    """The result of `predict`: one simulated data set for each of n draws of the parameters."""

    posterior: Posterior | None
    """None for a prediction from the prior."""
    likelihood: Any
    """The built-in likelihood that simulated the data."""
    values: ParameterValues
    """The n draws of each parameter."""
    simulations: tuple[Any, ...]
    """For each term of the likelihood, an iterable of its n data sets. Empty if the errors at new x are unknown."""
    _curves: Array | None = None  # shape (n, points), for a prediction at new x
    _new_x: Any = None

    @cached_property
    def draws(self) -> Any:
        """The simulated data, shape (n, data); a list of n arrays if the number of events is random."""
        return self._stack_draws()

    @cached_property
    def expected(self) -> Array:
        """The model's value for each datum, without noise, shape (n, data)."""
        return self._stack_expected()

    @property
    def parts(self) -> tuple[Prediction, ...]:
        """The prediction for each term of a joint likelihood."""
        if len(self.simulations) < 2:
            return (self,)
        pairs = zip(self.likelihood.parts, self.simulations, strict=True)
        return tuple(replace(self, likelihood=part, simulations=(data_sets,)) for part, data_sets in pairs)

    def band(self, prob: float = 0.68) -> Array:
        """Return the equal-tailed credible band of `expected`, shape (2, data): lower and upper limits."""
        levels = _compute_tail_levels(prob)
        expected = self.expected if self._should_cache("expected") else self._stack_expected()
        return compute_column_quantiles(expected, levels)

    def interval(self, prob: float = 0.68) -> Array:
        """Return the equal-tailed predictive interval of each datum, noise included, shape (2, data).

        Raises:
            ValueError: If the number of events is random, or the errors at new x are unknown.
        """
        levels = _compute_tail_levels(prob)
        draws = self.draws if self._should_cache("draws") else self._stack_draws()
        if isinstance(draws, list):
            raise ValueError("The number of events is random, so no datum has an interval. Use .draws.")
        return compute_column_quantiles(draws, levels, method="inverted_cdf")

    def distribution(self, index: int = 0) -> Any:
        """Return the analytic predictive distribution of the datum at `index`.

        Raises:
            ValueError: If the posterior is not conjugate, or the prediction is at new x.
        """
        self._require_data("distribution")
        if self.posterior is not None:
            distribution = build_analytic_predictive(self.posterior, self.likelihood, index)
            if distribution is not None:
                return distribution
        raise ValueError("This prediction has no closed form, which needs an exact posterior. Use .draws.")

    def p_value(self, statistic: str | Callable[[Array], float] = "misfit") -> float:
        """Return the fraction of simulated data sets whose statistic is at least that of the observed data.

        Args:
            statistic: A function of a data set; or "misfit" (chi-squared), "outlier" (the largest residual),
                "trend" (the correlation of neighboring residuals) or "shape" (their distance from a normal sample).

        Raises:
            ValueError: If the statistic is unknown or does not return one number, or the prediction is at new x.
        """
        self._require_data("p_value")
        if callable(statistic):
            observed = np.array(statistic(self.likelihood.observed.copy()), float)
            simulated = np.array([statistic(data) for data in self.iterate_data_sets()], float)
            if observed.ndim or np.isnan(observed) or np.isnan(simulated).any():
                raise ValueError("statistic must return one number, not NaN, for the data and for every simulation.")
        elif statistic in STATISTICS:
            observed, simulated = self._statistics[statistic]
        else:
            raise ValueError(f"statistic must be a function or one of {', '.join(STATISTICS)}, not {statistic!r:.60}.")
        return float(np.mean(simulated >= observed - TIE_TOLERANCE * np.abs(observed)))

    def format_p(self, statistic: str) -> str:
        """Format a p-value; as an upper limit if no simulated data set is as extreme as the observed one."""
        p_value = self.p_value(statistic)
        return f"p = {p_value:.2g}" if p_value else f"p < {ZERO_COUNT_UPPER_LIMIT / self._draw_count:.1g}"

    def plot(self, x: Any = None, *, xlabel: str | None = None, ylabel: str | None = None, log: str = "") -> Figure:
        """Plot the data, the fit with its 68% and 95% credible bands, and the residuals, for each likelihood term.

        A prediction at new x has no residuals. It shows the fitted data if that x is one column without a unit.

        Args:
            x: The abscissa of each datum or new point, in place of the likelihood's.
            xlabel: The label of the horizontal axis.
            ylabel: The label of the data's axis.
            log: "x", "y" or "xy", for logarithmic axes.
        """
        from mcbayes.plots.prediction import plot_new_points, plot_prediction

        if self._curves is not None:
            return plot_new_points(self, x, xlabel, ylabel, log)
        return plot_prediction(self, x, xlabel, ylabel, log)

    def iterate_data_sets(self) -> Iterator[Array]:
        """Yield a copy of each row of `draws`, without holding them all in memory."""
        self._require_errors()
        return (np.concatenate(parts) for parts in zip(*self.simulations, strict=True))

    @property
    def _draw_count(self) -> int:
        return count_parameter_sets(self.values)

    def _require_errors(self) -> None:
        if not self.simulations:
            raise ValueError("The errors at the new x are unknown. Give predict sigma=, or use .expected and .band().")

    def _require_data(self, method_name: str) -> None:
        if self._curves is not None:
            raise ValueError(f"{method_name} needs a prediction at the fitted data. Call predict without x.")

    def _should_cache(self, attribute: str) -> bool:
        """Return whether a cached (n, data) attribute exists already, or is small enough to keep."""
        return attribute in vars(self) or self._draw_count * self.likelihood.observed.size <= MAX_STORED_VALUES

    def _stack_draws(self) -> Any:
        self._require_errors()
        if self._curves is not None:
            return self.simulations[0]
        if any(isinstance(part, Extended) for part in self.likelihood.parts):
            return list(self.iterate_data_sets())
        draws = np.empty((self._draw_count, self.likelihood.observed.size))
        for row, data in zip(draws, self.iterate_data_sets(), strict=True):
            row[:] = data
        return draws

    def _stack_expected(self) -> Array:
        if self._curves is not None:
            return self._curves
        # Filled in chunks, because a sum of likelihoods would copy the whole array to join its terms.
        expected, start = np.empty((self._draw_count, self.likelihood.observed.size)), 0
        for chunk in iterate_chunks(self.values, self.likelihood.width):
            stop = start + count_parameter_sets(chunk)
            expected[start:stop] = self.likelihood.expected(chunk)
            start = stop
        return expected

    @cached_property
    def _statistics(self) -> dict[str, Array]:
        """Each of STATISTICS for the observed and for the simulated data, shape (2, n)."""
        batches = list(iterate_chunks(self.values, self.likelihood.observed.size))
        streams = [
            iterate_score_batches(part, data_sets, self.values, batches)
            for part, data_sets in zip(self.likelihood.parts, self.simulations, strict=True)
            if part.kind == "events" or part.observed.size
        ]
        if not streams:
            raise ValueError("The likelihood has no data to compare with.")
        batch_results = []
        for score_pairs in zip(*streams, strict=True):
            observed, simulated = (np.hstack(parts) for parts in zip(*score_pairs, strict=True))
            batch_results.append([[statistic(observed), statistic(simulated)] for statistic in STATISTICS.values()])
        return dict(zip(STATISTICS, np.concatenate(batch_results, axis=2), strict=True))

    def _format_rows(self) -> list[list[str]]:
        if self._curves is not None or not self.likelihood.observed.size:
            return [["draws", "points"], [str(size) for size in self.expected.shape]]
        explanations = {
            name: text if self.p_value(name) < SIGNIFICANCE_LEVEL else ""
            for name, text in STATISTIC_EXPLANATIONS.items()
        }
        if self.p_value("misfit") > 1 - SIGNIFICANCE_LEVEL / 2 and self.posterior is not None:
            explanations["misfit"] = "the data lie closer to the model than their errors allow"
        rows = [[name, self.format_p(name), text] for name, text in explanations.items()]
        return [["statistic", "p-value", ""], *rows]

    def _format_messages(self) -> list[str]:
        messages = [f"From {self._draw_count} draws of the {'prior' if self.posterior is None else 'posterior'}."]
        if self.posterior is not None and self.posterior.diagnostics.problems:
            messages.append(UNCONVERGED_MESSAGE)
        return messages


def predict(
    source: Posterior | Model,
    x: Any = None,
    *,
    sigma: Any = None,
    likelihood: Any = None,
    draws: int | None = None,
    seed: int | None = None,
) -> Prediction:
    """Simulate data from a posterior, or from a model's prior.

    Args:
        source: A result with its model, or a model with a proper prior.
        x: New abscissae at which to predict, for a fitted curve. A fitted Gaussian process is conditioned on the data.
        sigma: The Gaussian errors at `x`. They are needed for `draws` unless all the fitted data share one error.
        likelihood: A built-in likelihood to use instead of the model's: for other data, or a hand-written model.
        draws: The number of data sets: by default 1,000, decreasing to 100 for more than 5,000 data.
        seed: The random seed. By default it is derived from the posterior's.

    Returns:
        The simulated data sets, with credible bands and predictive checks.

    Raises:
        TypeError: If the likelihood is hand-written, or `sigma` is given without `x`.
        ValueError: If the prior is improper, `x` is given without a curve, or the result would exceed the memory limit.
    """
    posterior, model = (None, source) if isinstance(source, Model) else (source, require_model(source, "predict"))
    likelihood = _resolve_likelihood(model, likelihood)
    if x is None and sigma is not None:
        raise TypeError("sigma gives the errors at new x. Give x too, or omit sigma.")
    point_count = likelihood.observed.size if x is None else _count_curve_points(likelihood, x, model, posterior)
    draw_count = _choose_draw_count(draws, max(point_count, 1), is_new_x=x is not None)
    if seed is None and posterior is not None:
        seed = posterior.seed
    # The second key separates this random stream from the one that generated the posterior draws.
    rng = np.random.default_rng(None if seed is None else [validate_integer("seed", seed, 0), draw_count])
    points = _draw_parameters(model, posterior, draw_count, rng)
    values = model.split_by_name(points)

    if x is not None:
        curves = likelihood.curve(values, x)
        if isinstance(likelihood, GaussianProcess):
            curves += likelihood.draw_process(values, x, rng, is_prior=posterior is None)
        noise = simulate_new_noise(likelihood, values, x, sigma, curves.shape[1], rng)
        simulations = () if noise is None else (np.add(noise, curves, out=noise),)
        return Prediction(posterior, likelihood, values, simulations, curves, copy.deepcopy(x))
    data_sets, is_valid = simulate_parts(likelihood, values, rng)
    if not is_valid.any():
        raise ValueError(f"The likelihood can simulate no data at {model.format_point(points[0])}, or any other draw.")
    return Prediction(posterior, likelihood, select_parameter_sets(values, is_valid), tuple(data_sets))


def _resolve_likelihood(model: Model, likelihood: Any) -> Any:
    """Return the built-in likelihood to simulate from, in the model's units."""
    if likelihood is None:
        likelihood = model.likelihood
    elif is_built_in(likelihood):
        likelihood = likelihood.with_units(model.parameter_units)
    if not is_built_in(likelihood):
        raise TypeError("A hand-written likelihood cannot simulate. Give predict likelihood=, from mb.likelihoods.")
    if unknown := [name for name in likelihood.names if name not in model.declared.layout.slots]:
        raise ValueError(f"likelihood reads {unknown[0]!r}, which is not a parameter of the model. Correct the name.")
    return likelihood


def _choose_draw_count(draws: int | None, point_count: int, is_new_x: bool) -> int:
    """Return `draws` or its default, after checking the memory that data sets of `point_count` values need."""
    if draws is None:
        draw_count = int(np.clip(MAX_STORED_VALUES // point_count, *DEFAULT_DRAW_COUNT_BOUNDS))
    else:
        draw_count = validate_integer("draws", draws, 1)
    value_count = draw_count * point_count
    gigabytes = GIGABYTES_PER_VALUE * value_count
    if value_count > MAX_SIMULATED_VALUES:
        raise ValueError(
            f"{draw_count:,} draws of {point_count:,} values are too many ({gigabytes:.3g} GB). "
            f"Give draws={MAX_SIMULATED_VALUES // point_count} or fewer."
        )
    if is_new_x and draws is None and value_count > MAX_DEFAULT_VALUES_AT_NEW_X:
        raise ValueError(
            f"{draw_count:,} curves and data sets at {point_count:,} values of x need "
            f"{ARRAY_COUNT_AT_NEW_X * gigabytes:.3g} GB of memory. Give fewer x or "
            f"draws={MAX_DEFAULT_VALUES_AT_NEW_X // point_count}, or draws={draw_count} to accept that size."
        )
    return draw_count


def _draw_parameters(model: Model, posterior: Posterior | None, count: int, rng: np.random.Generator) -> Array:
    """Return posterior draws, or prior draws if `posterior` is None, shape (count, d)."""
    if posterior is None:
        return draw_prior_samples(model, count, rng)
    return posterior.select_points(select_spaced_indices(posterior, count))


def _count_curve_points(likelihood: Any, x: Any, model: Model, posterior: Posterior | None) -> int:
    """Return the number of values of the fitted curve at `x`, which may be a table or a tuple of grids."""
    if likelihood.curve is None:
        remedy = "Give likelihood= the term that has it." if len(likelihood.parts) > 1 else OTHER_DATA_ADVICE
        raise ValueError(f"To predict at new x, the likelihood needs one Curve as its mean. {remedy}")
    point = _draw_parameters(model, posterior, 1, np.random.default_rng(0))
    return likelihood.curve(model.split_by_name(point), x).shape[1]


def _compute_tail_levels(prob: float) -> list[float]:
    return [(1 - check_probability(prob)) / 2, (1 + prob) / 2]
