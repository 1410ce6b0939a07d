"""The result of a fit, whichever method produced it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from mcbayes.numerics.arrays import Array
from mcbayes.results.draws import Draws
from mcbayes.results.lazy_types import (
    ClosedForm,
    DataFrame,
    Derived,
    Figure,
    JointRegion,
    Marginal,
    Model,
    RegionKind,
    SummaryTable,
)
from mcbayes.results.prior_fitting import build_prior
from mcbayes.stats.diagnostics import Diagnostics, Evidence

DEFAULT_PROB = 0.68  # about one standard deviation of a Gaussian


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(Draws):
    """Posterior draws with their diagnostics. Made by `sample`, `load` and `from_emcee`; immutable.

    `posterior["name"]` gives one quantity's draws, flat and without warm-up, and `print` shows the summary table.
    """

    method: str
    """The inference method that produced the draws."""
    diagnostics: Diagnostics
    """The convergence diagnostics."""
    seed: int | None
    """The seed that reproduces the run."""
    model: Model | None = None
    """The model, unless the result was imported, or loaded without one."""
    data_id: str | None = None
    """The fingerprint of a built-in likelihood's data."""
    closed_form: ClosedForm | None = None
    _evidence: Evidence | str
    _maximum: Mapping[str, float]
    _excluded_points: Array | None = None  # read from a file: points near the draws that log_prior excluded
    _marginals: dict[str, Marginal] = field(default_factory=dict, init=False)

    @property
    def has_evidence(self) -> bool:
        """Whether `evidence` is available."""
        return isinstance(self._evidence, Evidence)

    @property
    def evidence(self) -> Evidence:
        """The log marginal likelihood and its standard error. Raises ValueError, with the reason, if there is none."""
        if isinstance(self._evidence, str):
            reason = self._evidence[:1].upper() + self._evidence[1:].rstrip(".")
            raise ValueError(f"This result has no evidence. {reason}.")
        return self._evidence

    @property
    def hyperparameters(self) -> Mapping[Any, Any]:
        """The parameters of a conjugate posterior's family. Raises ValueError for any other posterior."""
        if self.closed_form is None or not self.closed_form.conjugate:
            raise ValueError(f"Only an exact posterior has hyperparameters; this one's method is {self.method!r}.")
        return self.closed_form.hyperparameters

    def mode(self) -> dict[str, float]:
        """Return the maximum a posteriori (MAP) estimate of every parameter, by name.

        Raises:
            ValueError: If the draws were imported without their log-posterior.
        """
        if not self._maximum:
            raise ValueError("The draws were imported without their log-posterior, so the MAP estimate is unknown.")
        values = {variable.name: variable.value for variable in self.variables if variable.value is not None}
        values.update(self._maximum)
        return {
            variable.name: round(values[variable.name]) if variable.integer else values[variable.name]
            for variable in self.variables
            if variable.name in values
        }

    def marginal(self, name: str) -> Marginal:
        """Return one quantity's marginal distribution, in closed form where that is known.

        Raises:
            ValueError: If `name` is not a scalar quantity of this result, or some of its draws are not finite.
        """
        name = self.variable(name).name
        if name not in self._marginals:
            self._marginals[name] = self._build_marginal(name)
        return self._marginals[name]

    def _build_marginal(self, name: str) -> Marginal:
        from mcbayes.results.marginal import Marginal

        variable = self.variable(name)
        exact = self.closed_form.get_marginal(name) if self.closed_form else None
        if exact is None:
            return Marginal.from_variable(self[name], variable)
        return Marginal.from_distribution(exact, variable)

    def derive_quantities(
        self, derived: Mapping[str, Callable[..., Any] | Derived], *, workers: Any = 1, vectorized: bool = False
    ) -> Posterior:
        """Return a new result with more derived quantities. It calls no likelihood, and needs no model.

        Args:
            derived: Maps new names to functions or to `Derived`, as for `Model`. A function reads any quantities of
                this result by name, and returns a number or a one-dimensional array.
            workers: A number of processes, or a pool, executor or Dask client.
            vectorized: Whether each function takes arrays of n draws, and returns shape (n,) or (n, size).

        Raises:
            TypeError: If a function cannot be called with this result's names, or cannot be sent to `workers`.
            ValueError: If a name is already used.
            Exception: The first error of a function that fails at every draw.

        Warns:
            UserWarning: If a function raises or leaves its bounds at some draws, where its value is then NaN.
        """
        from mcbayes.results.derivation import derive_quantities

        return derive_quantities(self, derived, workers, vectorized)

    def region(self, *names: str, prob: float = 0.95) -> JointRegion:
        """Return a joint highest posterior density (HPD) region.

        Args:
            *names: The quantities; by default all sampled parameters.
            prob: The probability of the region.

        Raises:
            ValueError: If a name is unknown, a quantity is constant, or there are too few draws.
        """
        from mcbayes.results.joint_region import JointRegion

        if not all(isinstance(name, str) for name in names):
            raise ValueError('Give each name on its own and the level by keyword, as in region("a", "b", prob=0.9).')
        variables = self.select(names) if names else self.free
        return JointRegion(self[[variable.name for variable in variables]], variables, prob)

    def as_prior(self, names: str | Sequence[str] | None = None) -> Any:
        """Return this posterior as a prior for later data: exact if conjugate, else a density fitted to the draws.

        Args:
            names: The quantities whose joint marginal to return, in the order in which the next model declares them;
                by default all sampled parameters.

        Raises:
            ValueError: If the result has not converged, a name is unknown or constant, or the fitted density fails its
                check against the draws.
        """
        return build_prior(self, names)

    def compute_covariance(self, names: Sequence[str] | None = None) -> DataFrame:
        """Return the covariance matrix of `names`, by default the sampled parameters, indexed by name.

        It is exact for the parameters of a conjugate model. A periodic quantity is unwrapped at its lowest density.
        `attrs["units"]` and `attrs["labels"]` hold those of each name.

        Raises:
            ValueError: If a name is unknown, or some of its draws are not finite.
        """
        from mcbayes.results.covariance import compute_covariance

        return compute_covariance(self, names)

    def summary(
        self, prob: float = 0.68, *, kind: RegionKind = "auto", names: Sequence[str] | None = None
    ) -> DataFrame:
        """Return a full-precision table with one row for each quantity, and for each element of a vector.

        `estimate`, `low` and `high` describe the most probable interval of the region, `pieces` counts the intervals,
        and `text` shows them. `ess` and `mcse` are the effective sample size and Monte Carlo error of the mean.

        Args:
            prob: The probability of the credible regions.
            kind: "equal-tailed" (with the median), "hpd" (with the mode), or "auto": equal tails for a single mode, and
                otherwise a limit or the HPD region. The columns `estimator` and `region` name the choice.
            names: The quantities to include; all by default.
        """
        return self._build_table(prob, kind, self.names if names is None else names).to_dataframe()

    def table(self, prob: float = 0.68, *, kind: RegionKind = "auto", names: Sequence[str] | None = None) -> str:
        """Return the text that `print` shows, rounded by uncertainty, with the options of `summary`.

        Unless `names` is given, a vector of over 12 elements is one row, with the ranges of its medians and errors.
        """
        return self._build_table(prob, kind, names).format_text()

    def latex(self, prob: float = 0.68, *, kind: RegionKind = "auto", names: Sequence[str] | None = None) -> str:
        """Return the same table as a LaTeX `tabular`, which needs no package."""
        return self._build_table(prob, kind, names).format_latex()

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return self._build_table(DEFAULT_PROB, "auto", None).format_html()

    def _build_table(self, prob: float, kind: RegionKind, names: Sequence[str] | None) -> SummaryTable:
        from mcbayes.results.tables import SummaryTable

        return SummaryTable(self, prob, kind, names)

    def corner(self, names: Sequence[str] | None = None, **options: Any) -> Figure:
        """Return a corner plot; the options are those of `mcbayes.corner`."""
        from mcbayes.plots.corner import corner

        return corner(self, names, **options)

    def plot_forest(self, name: str, *, labels: Sequence[str] | None = None, sort: bool = False) -> Figure:
        """Return a forest plot: the median and the 68% and 95% equal-tailed intervals of each element of a vector.

        Args:
            name: A vector parameter, blob or derived quantity.
            labels: A name for each element, in place of the declared ones. They are shown for up to 50 elements.
            sort: Whether to order the elements by their medians.

        Raises:
            ValueError: If `name` is not a vector, or `labels` has another length.
        """
        from mcbayes.plots.vectors import plot_forest

        return plot_forest(self, name, labels, sort)

    def plot_band(self, name: str, x: ArrayLike | None = None, *, x_label: str | None = None) -> Figure:
        """Return a plot of a vector's median and pointwise 68% and 95% credible bands.

        Args:
            name: A vector parameter, blob or derived quantity.
            x: The coordinate of each element, in any order; by default its index.
            x_label: The name of that coordinate. The unit of an astropy quantity is appended.

        Raises:
            ValueError: If `name` is not a vector, or `x` is not one finite number for each element.
        """
        from mcbayes.plots.vectors import plot_band

        return plot_band(self, name, x, x_label)

    def trace(self, names: Sequence[str] | None = None) -> Figure:
        """Return a trace plot of `names`: a few chains, over a band that shows the range of all chains."""
        from mcbayes.plots.chains import plot_trace

        return plot_trace(self, names)

    def rank(self, names: Sequence[str] | None = None) -> Figure:
        """Return a rank plot of `names` for groups of chains. Its histograms are uniform if the chains agree."""
        from mcbayes.plots.chains import plot_ranks

        return plot_ranks(self, names)

    @staticmethod
    def from_draws(
        draws: Any,
        names: Sequence[str] | None = None,
        *,
        weights: Any = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        periodic: Sequence[str] = (),
        derived: Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        units: Mapping[str, Any] | None = None,
    ) -> Posterior:
        """Import draws from any sampler. Convergence is checked only if they are given as chains.

        Args:
            draws: An array of shape (draw, parameter) or (chain, draw, parameter), a list of chains, an ArviZ tree,
                or a table such as a DataFrame, in which a column or index level `chain` identifies the chains.
            names: A name for each column of an array; or the quantities to keep from a table or tree.
            weights: A weight for each draw, or the name of the column that holds them. Not log weights.
            bounds: The limits of the support by name, so that limits show as limits.
            periodic: The quantities whose bounds span one period.
            derived: The quantities that were not sampled.
            labels: The label in plots and LaTeX, by name.
            units: The unit, by name.

        Returns:
            A result with equally weighted draws and no evidence. It warns with `ConvergenceWarning` if a check fails.

        Raises:
            ValueError: If the arguments contradict each other, or a weight or a parameter's value is invalid.
        """
        from mcbayes.results.io.draws_import import import_draws

        return import_draws(draws, names, weights, bounds, periodic, derived, labels, units)

    def to_getdist(self, **options: Any) -> Any:
        """Return GetDist's `MCSamples`, with labels, ranges and derived marks. `options` go to its constructor."""
        from mcbayes.results.io.getdist_export import export_to_getdist

        return export_to_getdist(self, options)

    def save_chain(self, root: str | os.PathLike[str]) -> None:
        """Write `root_1.txt`, ..., `root.paramnames`, `root.ranges` and `root.properties.ini` for GetDist.

        All files of an earlier `save_chain` with this root are replaced. `mcbayes.load_chain` reads them.

        Raises:
            FileExistsError: If `root` has a file that another program wrote or changed.
        """
        from mcbayes.results.io.getdist_export import save_chain_files

        save_chain_files(self, root)

    def to_arviz(self, *, log_likelihood: bool = False, thin: int = 1, max_bytes: float = 8e8) -> Any:
        """Return the draws as an `xarray.DataTree` in arviz's layout.

        The walkers of a converged result are concatenated into a few chains. Those of an unconverged one are not.
        With a model whose likelihood is built in, the tree has the group `observed_data`.

        Args:
            log_likelihood: Whether to add a built-in likelihood's term for each draw and datum, as `arviz.loo` needs.
            thin: Keep every `thin`-th draw of each exported chain.
            max_bytes: The size limit of the pointwise log-likelihood array.

        Raises:
            ValueError: If `log_likelihood` is requested without a built-in likelihood, or would exceed `max_bytes`.
        """
        from mcbayes.results.io.arviz_export import export_to_arviz

        return export_to_arviz(self, log_likelihood, thin, max_bytes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an ArviZ netCDF file for `mcbayes.load`. An earlier result at `path` is replaced atomically.

        The file holds neither the model nor its observed data.

        Raises:
            FileExistsError: If `path` holds anything else, such as a checkpoint or data.
        """
        from mcbayes.results.io.netcdf import save_posterior

        save_posterior(self, path)
