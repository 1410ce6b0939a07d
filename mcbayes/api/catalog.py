"""`fit_datasets`: one model fitted to each of many data sets."""

import contextlib
import hashlib
import inspect
import os
import signal
import traceback
import warnings
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from mcbayes.api.fitting import build_curve_model
from mcbayes.api.methods import MethodOptions
from mcbayes.api.result_checks import ARE_RESULT_WARNINGS_ENABLED
from mcbayes.api.sampling import ESS_RANGE, SEARCH_RANGE, sample, validate_types
from mcbayes.exceptions import ConvergenceWarning
from mcbayes.execution.model_changes import find_changed_declaration
from mcbayes.execution.point_selection import select_even_indices
from mcbayes.execution.pools import select_pool_adapter
from mcbayes.execution.progress import CatalogProgress
from mcbayes.execution.run_context import generate_seed
from mcbayes.execution.signals import SignalHandler
from mcbayes.execution.streams import replace_unusable_streams
from mcbayes.execution.task_runner import Task, TaskRunner
from mcbayes.model.model import Model
from mcbayes.results.catalog.catalog import FAILED, UNCONVERGED, Catalog, build_summary_row
from mcbayes.results.catalog.store import CatalogStore, EncodedFit
from mcbayes.results.model_matching import find_model_difference, find_prior_difference
from mcbayes.results.posterior import Posterior
from mcbayes.validation.arguments import validate_integer, validate_number

LIMIT_OPTIONS = ("ess", "max_calls", "max_seconds")  # they may change between the runs that share a checkpoint
CHECKED_DRAW_COUNT = 16  # at which the derived quantities of a stored fit are computed again
DERIVED_TOLERANCE = 1e-9  # relative; above rounding errors
SEED_BYTE_COUNT = 7  # fits in a signed 64-bit integer
INTERRUPTED_FAILURE = "The run was interrupted before this fit finished."


def fit_datasets(
    f: Callable[..., Any],
    datasets: Mapping[Any, Any],
    priors: Mapping[Any, Any],
    *,
    log_prior: Any = None,
    derived: Mapping[str, Any] | None = None,
    seed: int | None = None,
    workers: Any = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **sample_options: Any,
) -> Catalog:
    """Fit `y = f(x, ...)` to each data set separately, as `fit` does. A data set that fails does not stop the rest.

    On Ctrl-C without a checkpoint, the finished fits are returned.

    Args:
        f: Takes `x`, then the parameters.
        datasets: `(x, y, sigma)` for each key. A data set is read only when needed, so the mapping may load lazily.
        priors: Each parameter's prior, for every data set.
        log_prior: A constraint or joint term, as for `Model`.
        derived: Functions of the parameters to report beside them, as for `Model`.
        seed: With a data set's key, determines its seed. Results depend neither on `workers` nor on the order.
        workers: A number of processes, or any pool, executor or Dask client. Each fit runs on one worker.
        checkpoint: A file in which each finished fit is saved. The same call resumes: it fits the data sets that are
            missing, failed or changed, and extends the catalog to a larger `ess` or budget.
        progress: Whether to show the number of finished fits on stderr.
        **sample_options: Passed to `sample` for each fit, so `max_calls` and `max_seconds` limit each one.

    Returns:
        Each posterior by key, with `summary()` for one row per data set.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: An argument other than a data set is invalid, or `checkpoint` has other priors or settings.

    Warns:
        ConvergenceWarning: Once, if any fit failed or did not converge.
        UserWarning: Once, if fits in the checkpoint were repeated because their data or `f` changed.
    """
    if not isinstance(datasets, Mapping):
        raise TypeError(f"datasets must map each key to (x, y, sigma), not be a {type(datasets).__name__}.")
    key_texts = _format_keys(datasets)
    fitter = _DataSetFitter(f, priors, {"log_prior": log_prior, "derived": derived}, sample_options)
    shared_options = {"seed": seed, "workers": workers, "checkpoint": checkpoint, "progress": progress}
    options = _complete_options(fitter.build_placeholder_model(datasets), {**shared_options, **sample_options})
    settings = MethodOptions(options["ess"], options["search"], options["moves"]).format_settings(options["method"])

    store = CatalogStore(checkpoint)
    with store.acquire_lock(), replace_unusable_streams():
        run = _CatalogRun(fitter, datasets, key_texts, store, options, _resolve_seed(store, settings, seed))
        run.fit_all(workers, progress)
        catalog = Catalog(store, run.outcomes, run.attach_model)
        _warn_about_catalog(catalog, run.changed_keys)
    return catalog


@dataclass(frozen=True)
class _DataSetFitter:
    """The arguments that all fits share. It is called on a worker with one data set and its seed."""

    f: Callable[..., Any]
    priors: Mapping[Any, Any]
    model_options: Mapping[str, Any]
    sample_options: Mapping[str, Any]

    def __call__(self, argument: tuple[Any, int]) -> EncodedFit | str:
        """Return the fit, or the reason for its failure."""
        data_set, seed = argument
        try:
            model = self.build_model(data_set)
            with ARE_RESULT_WARNINGS_ENABLED.set(False):  # the summary row reports them
                posterior = sample(model, seed=seed, progress=False, **self.sample_options)
            return EncodedFit.from_posterior(posterior, build_summary_row(posterior))
        except (Exception, SystemExit) as error:
            return _format_error(error)

    def build_model(self, data_set: Any) -> Model:
        if not isinstance(data_set, tuple | list) or len(data_set) != 3:
            raise TypeError(f"A data set must be a tuple (x, y, sigma), not {data_set!r:.60}.")
        x, y, sigma = data_set
        if not np.size(y):
            raise ValueError("y is empty.")
        return build_curve_model(self.f, x, y, sigma, self.priors, **self.model_options)

    def build_placeholder_model(self, datasets: Mapping[Any, Any]) -> Model:
        """Return a model of one datum, so that a mistake in `f` or `priors` is raised instead of failing every fit."""
        sigma: Any = 1.0
        for key in datasets:  # the first readable data set shows whether sigma takes parameters
            with contextlib.suppress(Exception):
                _, _, first_sigma = datasets[key]
                sigma = first_sigma if isinstance(first_sigma, str) or callable(first_sigma) else sigma
                break
        return self.build_model(([0.0], [0.0], sigma))


class _CatalogRun:
    """One call of `fit_datasets`.

    Attributes:
        outcomes: For each key, the identifier of its fit in the store, or the reason that it has none.
        changed_keys: The keys whose stored fits no longer match their likelihood.
    """

    def __init__(
        self,
        fitter: _DataSetFitter,
        datasets: Mapping[Any, Any],
        key_texts: Mapping[Hashable, str],
        store: CatalogStore,
        options: Mapping[str, Any],
        seed: int,
    ) -> None:
        self._fitter, self._datasets, self._key_texts, self._store, self._seed = (
            fitter,
            datasets,
            key_texts,
            store,
            seed,
        )
        self._target_ess = options["ess"]
        self._limits = ", ".join(f"{name}={options[name]}" for name in LIMIT_OPTIONS)
        self._has_time_limit = options["max_seconds"] is not None
        self._progress: CatalogProgress | None = None
        self.outcomes: dict[Hashable, int | str] = dict.fromkeys(key_texts, INTERRUPTED_FAILURE)
        self.changed_keys: list[Hashable] = []

    def fit_all(self, workers: Any, progress: bool) -> None:
        """Restore the stored fits, and run the others."""
        self._progress = CatalogProgress(len(self.outcomes)) if progress else None
        adapter_type = select_pool_adapter(workers)
        try:
            pending_keys = [key for key in self.outcomes if not self._restore_fit(key)]
            if adapter_type is None:
                results = self._generate_serial_results(pending_keys)
            else:
                results = TaskRunner(self._fitter, adapter_type, workers).run_tasks(self._generate_tasks(pending_keys))
            with contextlib.closing(results):
                for key, result in results if pending_keys else ():
                    self._record_result(key, result)
        except KeyboardInterrupt:
            if self._store.path is not None:  # a script must not continue with a partial catalog that can be resumed
                raise
        finally:
            if self._progress:
                self._progress.close()

    def attach_model(self, key: Hashable, posterior: Posterior) -> Posterior:
        """Return `posterior` with its model, or without one if the data set has been changed or removed since."""
        with contextlib.suppress(Exception):
            model = self._fitter.build_model(self._datasets[key])
            if _has_same_likelihood(posterior, model):
                return replace(posterior, model=model)
        return posterior

    def _restore_fit(self, key: Hashable) -> bool:
        """Record a stored fit of `key` that is still valid, and return whether there is one."""
        if not (stored_fits := self._store.list_fits(self._key_texts[key])):
            return False
        try:
            model = self._fitter.build_model(self._datasets[key])
        except Exception:  # the new fit reports it
            return False
        is_changed = True
        for fit_id, limits in stored_fits:
            posterior = self._store.read_posterior(fit_id)
            change = find_changed_declaration(posterior.variables, model.variables, ignore=("bounds",))
            if change := change or find_prior_difference(posterior, model):
                raise ValueError(_describe_foreign_checkpoint(self._store, change))
            if not (_has_same_likelihood(posterior, model) and _has_same_derived_values(posterior, model)):
                continue
            is_changed, diagnostics = False, posterior.diagnostics
            is_reproducible = limits == self._limits and not self._has_time_limit
            if is_reproducible or (diagnostics.converged and diagnostics.ess >= self._target_ess):
                self._record_outcome(key, fit_id, is_restored=True)
                return True
        if is_changed:
            self.changed_keys.append(key)
        return False

    def _generate_serial_results(self, keys: list[Hashable]) -> Generator[tuple[Hashable, Any]]:
        for key, argument in self._generate_arguments(keys, lambda argument: argument):
            # With this handler in place, `sample` does not turn Ctrl-C into one unconverged fit.
            with SignalHandler(signal.SIGINT) as signals, signals.allow_interruption():
                result = self._fitter(argument)
            yield key, result

    def _generate_tasks(self, keys: list[Hashable]) -> Iterator[Task]:
        return (Task(key, pickled) for key, pickled in self._generate_arguments(keys, cloudpickle.dumps))

    def _generate_arguments(self, keys: list[Hashable], encode: Callable[[Any], Any]) -> Iterator[tuple[Hashable, Any]]:
        """Yield the encoded data set and seed of each key. A data set that cannot be read is recorded as failed."""
        for key in keys:
            digest = hashlib.sha256(f"{self._seed} {self._key_texts[key]}".encode()).digest()
            try:
                argument = encode((self._datasets[key], int.from_bytes(digest[:SEED_BYTE_COUNT])))
            except Exception as error:
                self._record_outcome(key, _format_error(error))
            else:
                yield key, argument

    def _record_result(self, key: Hashable, result: EncodedFit | str | BaseException) -> None:
        if isinstance(result, EncodedFit):
            self._record_outcome(key, self._store.add_fit(self._key_texts[key], self._limits, result))
        else:
            self._record_outcome(
                key, result if isinstance(result, str) else f"Its worker failed. {_format_error(result)}"
            )

    def _record_outcome(self, key: Hashable, outcome: int | str, *, is_restored: bool = False) -> None:
        self.outcomes[key] = outcome
        if self._progress:
            self._progress.count_fit(has_failed=isinstance(outcome, str), is_restored=is_restored)


def _complete_options(model: Model, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with the defaults of `sample`. An invalid option is raised here, instead of in every fit."""
    arguments = inspect.signature(sample).bind(model, **options)
    arguments.apply_defaults()
    options = dict(arguments.arguments)
    validate_types(model, options["checkpoint"], options["progress"], options["workers"])
    ess, search = (
        validate_number("ess", options["ess"], *ESS_RANGE),
        validate_number("search", options["search"], *SEARCH_RANGE),
    )
    MethodOptions(ess, search, options["moves"]).validate_method(options["method"])
    if options["seed"] is not None:
        validate_integer("seed", options["seed"], 0)
    return options


def _has_same_derived_values(posterior: Posterior, model: Model) -> bool:
    stored, current = ([each for each in source.variables if each.role == "derived"] for source in (posterior, model))
    if stored != current:
        return False
    rows = select_even_indices(len(posterior.points), CHECKED_DRAW_COUNT)
    columns = model.compute_columns(posterior.points[rows], np.empty((len(rows), 0)))
    return all(
        np.allclose(columns[variable.name], posterior[variable.name][rows], DERIVED_TOLERANCE, 0, equal_nan=True)
        for variable in current
    )


def _has_same_likelihood(posterior: Posterior, model: Model) -> bool:
    with contextlib.suppress(Exception):
        return posterior.data_id == model.likelihood.fingerprint and find_model_difference(posterior, model) is None
    return False


def _resolve_seed(store: CatalogStore, settings: Mapping[str, str], seed: int | None) -> int:
    """Return the catalog's seed, and store it with `settings`. Raises ValueError if the stored ones differ."""
    stored = store.read_settings()
    if seed is None:
        seed = int(stored["seed"]) if stored else generate_seed()
    settings = {**settings, "seed": str(int(seed))}
    for name, value in settings.items():
        if stored.get(name, value) != value:
            raise ValueError(_describe_foreign_checkpoint(store, f"{name} was {stored[name]}, and is now {value}"))
    store.write_settings(settings)
    return int(seed)


def _describe_foreign_checkpoint(store: CatalogStore, change: str) -> str:
    return f"checkpoint {store.path} belongs to another catalog: {change}. Undo that change, or use a new file."


def _format_keys(datasets: Mapping[Any, Any]) -> dict[Hashable, str]:
    """Return text that identifies each key in any process."""
    key_texts = {key: _format_key(key) for key in datasets}
    if len(set(key_texts.values())) < len(key_texts):
        raise ValueError("The keys of datasets must have distinct reprs. Use strings, integers or tuples of them.")
    return key_texts


def _format_key(key: Any) -> str:
    if isinstance(key, tuple):
        return f"({', '.join(map(_format_key, key))})"
    if type(key).__repr__ is object.__repr__:
        raise TypeError(f"The keys of datasets must be strings, numbers or tuples of them, not {type(key).__name__}.")
    return repr(key.item() if isinstance(key, np.generic) else key)


def _format_error(error: BaseException) -> str:
    return " ".join("".join(traceback.format_exception_only(error)).split())


def _warn_about_catalog(catalog: Catalog, changed_keys: list[Hashable]) -> None:
    pending: list[Warning] = []
    counts = catalog.count_verdicts()
    if counts[FAILED] or counts[UNCONVERGED]:
        message = f"{counts[FAILED]:,} fits failed and {counts[UNCONVERGED]:,} did not converge. See summary()."
        if catalog.failures:
            key, reason = next(iter(catalog.failures.items()))
            message += f" The first failure is {key!r}: {reason}"
        pending.append(ConvergenceWarning(message))
    if changed_keys:
        pending.append(
            UserWarning(
                f"{len(changed_keys):,} fits in the checkpoint, such as {changed_keys[0]!r}, were repeated because "
                "their data or model changed."
            )
        )
    for warning in pending:
        vars(warning)["catalog"] = catalog  # a filter may turn the warning into an exception
        warnings.warn(warning, stacklevel=3)
