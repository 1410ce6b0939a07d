"""Evaluation of the user's functions on parameter tables: by vector or by name, per row or vectorized."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from mcbayes.exceptions import RunStoppedError
from mcbayes.model.auxiliary_calls import report_auxiliary_call
from mcbayes.model.layout import Layout, PointExpander
from mcbayes.model.reductions import RecordingScope, SkipRecord, monitor_imported_libraries
from mcbayes.model.returns import ReturnSpec, replace_sentinels
from mcbayes.model.signatures import CallPlan, plan_call
from mcbayes.model.skipped_rows import RecordedCall, SkipBaseline, has_skipped_rows
from mcbayes.model.term import Term
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import poll_cancellation, suspend_cancellation

type BoundFunction = BoundCallable | BoundTerm


class BoundCallable(Term):
    """A plain callable with its calling convention. It receives copies of the parameter values."""

    def __init__(
        self,
        function: Callable[..., Any],
        layout: Layout,
        call_plan: CallPlan,
        return_spec: ReturnSpec,
        vectorized: bool,
        batch_size: int | None = None,
    ) -> None:
        self.function = function
        self.layout = layout
        self.call_plan = call_plan
        self.return_spec = return_spec
        self.vectorized = vectorized
        self.batch_size = batch_size
        self.set_calibration_table(None)

    @property
    def names(self) -> tuple[str, ...]:
        return self.call_plan.names or tuple(self.layout.slots)

    def evaluate(self, values: Mapping[str, Array]) -> Array:
        return self.evaluate_rows(self.layout.build_table(values))[:, 0]

    def set_calibration_table(self, table: Array | None) -> None:
        """Set the parameter table on which to calibrate the `SkipBaseline`, if a reduction ever skips rows."""
        self._calibration_table = table
        self._baseline: SkipBaseline | None = None

    def evaluate_rows(self, table: Array) -> Array:
        """Return the value and the blobs at each row of `table`, shape (n, 1 + blobs). It polls for cancellation.

        A log-density is -inf in place of a sentinel, and NaN where a reduction skips data at which the model is NaN.
        """
        values, records = self._record_rows(table)
        if not self.return_spec.is_log_density:
            return values
        if self.vectorized and records and len(table) > 1:  # the record is the total over the batch
            is_suspect = self._exceeds_baseline(table, records[0], is_batch=True)
            records = dict(enumerate(call.record for call in self._record_each(table))) if is_suspect else {}
        for index, record in records.items():
            if self._exceeds_baseline(table, record) and values[index, 0] != -np.inf:
                values[index, 0] = np.nan
        replace_sentinels(values[:, 0])
        return values

    def call_per_row(self, table: Array, convert: Callable[[int, Any], Any]) -> list[Any]:
        """Return `convert(row_index, result)` for each row. An OverflowError gives NaN, like an overflow in numpy."""
        function, args = self.function, self.call_plan.args
        keywords = [argument for argument, _ in self.call_plan.keywords]
        count = len(self.call_plan.leading)
        results: list[Any] = []
        try:
            for index, values in enumerate(self._iterate_arguments(table)):
                try:
                    if keywords:
                        result = function(*values[:count], *args, **dict(zip(keywords, values[count:], strict=True)))
                    else:
                        result = function(*values, *args)
                except OverflowError:
                    result = math.nan
                results.append(convert(index, result))
        except RunStoppedError:
            raise
        except Exception as error:
            error.add_note(self._describe_call(f"at {self.layout.format_row(table[len(results)])}"))
            raise
        return results

    def _record_rows(self, table: Array) -> tuple[Array, dict[int, SkipRecord]]:
        """Return the values, and the record of each call that used a monitored reduction, by its first row index."""
        monitor_imported_libraries()
        records: dict[int, SkipRecord] = {}
        has_blobs = bool(self.return_spec.blobs)

        def finish_call(index: int, result: Any) -> Any:
            if record:
                records[index] = record.copy()
                record.clear()
            poll_cancellation()
            return result if isinstance(result, float) and not has_blobs else self.return_spec.convert_single(result)

        with RecordingScope() as record:
            if self.vectorized:
                batches = split_padded_batches(table, self.batch_size)
                parts = [self.return_spec.convert_batch(self.call_vectorized(rows), len(rows)) for rows in batches]
                values = np.concatenate(parts)[: len(table)]
                records = {0: record} if record else {}
                poll_cancellation()
            else:
                values = np.array(self.call_per_row(table, finish_call), dtype=float).reshape(len(table), -1)
        if monitor_imported_libraries():  # the function imported one, whose reductions were not recorded
            report_auxiliary_call(len(table))
            return self._record_rows(table)
        return values, records

    def _record_each(self, table: Array) -> Iterator[RecordedCall]:
        """Make one auxiliary call per row, lazily."""
        for row in table:
            report_auxiliary_call(1)
            values, records = self._record_rows(row[None])
            yield RecordedCall(row, values[0, 0], records.get(0, {}))

    def _exceeds_baseline(self, table: Array, record: SkipRecord, *, is_batch: bool = False) -> bool:
        if self._baseline is None:
            if not has_skipped_rows(record):
                return False
            is_final = self._calibration_table is not None
            calls = self._record_each(table if self._calibration_table is None else self._calibration_table)
            with np.errstate(all="ignore"):
                self._baseline = SkipBaseline(self.return_spec.function_name, calls, is_final=is_final)
        return self._baseline.is_exceeded(record, is_batch=is_batch)

    def _iterate_arguments(self, table: Array) -> Iterator[tuple[Any, ...]]:
        if not self.call_plan.names:
            return zip(table[:, : self.layout.column_count].copy(), strict=True)
        columns: list[Any] = []
        for name in self.call_plan.names:
            slot = self.layout.slots[name]
            values = slot.extract_values(table)
            # numpy's floats give inf and NaN where Python's raise; Python's integers allow negative powers.
            columns.append(values.tolist() if slot.integer and not slot.size else values)
        return zip(*columns, strict=True)

    def call_vectorized(self, table: Array) -> Any:
        """Return the unconverted result of one call on all rows of `table`."""

        def call_rows(rows: Array) -> Any:
            [rows] = split_padded_batches(rows, self.batch_size)  # a failure is located with parts of `table`
            return self.call_plan.call_function(
                self.function,
                lambda: rows[:, : self.layout.column_count].copy(),
                lambda name: self.layout.slots[name].extract_values(rows),
            )

        try:
            return call_rows(table)
        except Exception as error:
            location = _locate_failure(call_rows, table, self.layout)
            error.add_note(self._describe_call(f"with vectorized=True, {location}"))
            raise

    def _describe_call(self, location: str) -> str:
        convention = "by name (by_name=False passes one vector)" if self.call_plan.names else "with one vector"
        return f"mcbayes called {self.return_spec.function_name} {convention} {location}"


class BoundTerm:
    """A `Term` that is evaluated on parameter tables.

    Raises:
        ValueError: The term reads a name that `layout` lacks.
    """

    def __init__(self, term: Term, layout: Layout, return_spec: ReturnSpec) -> None:
        if unknown_names := [name for name in term.names if name not in layout.slots]:
            raise ValueError(
                f"{return_spec.function_name} reads {', '.join(map(repr, unknown_names))}, but the parameters are "
                f"{', '.join(layout.slots)}. Declare it, or correct the spelling. A function of the data's x needs "
                "Curve(f, x), or in Binned a first argument called x; a formula needs a lambda."
            )
        self.term = term
        self.layout = layout
        self.return_spec = return_spec

    def evaluate_rows(self, table: Array) -> Array:
        """Return the value at each row of `table`, shape (n, 1)."""

        def call_rows(rows: Array) -> Array:
            return self.term.evaluate(self.layout.split_by_name(rows))

        try:
            return self.return_spec.convert_batch(call_rows(table), len(table))
        except RunStoppedError:
            raise
        except Exception as error:
            location = _locate_failure(call_rows, table, self.layout)
            error.add_note(f"mcbayes evaluated {self.return_spec.function_name} {location}")
            raise


class GradientFunction(Protocol):
    """The source of a likelihood's derivatives."""

    def evaluate_with_gradient(self, likelihood: LikelihoodEvaluator, points: Array) -> tuple[Array, Array]:
        """Return `likelihood(points)`, and the derivatives with respect to each table column, shape (n, columns)."""
        ...


class LikelihoodEvaluator:
    """The part of a model that a worker needs. It holds no priors, so unpickling it does not import scipy.stats."""

    def __init__(
        self, bound_function: BoundFunction, expand_points: PointExpander, gradient: GradientFunction | None = None
    ) -> None:
        self.bound_function = bound_function
        self.expand_points = expand_points
        self.gradient = gradient

    def __call__(self, points: Array) -> Array:
        """Return the log-likelihood and blobs, shape (n, 1 + blobs), at points (n, d) in the prior's support.

        NaN is returned unchanged. Cancellation is suspended, so that no requested call is made and then discarded.

        Raises:
            ValueError: The log-likelihood is +inf.
        """
        table = self.expand_points(points)
        if not len(table):
            return np.empty((0, 1 + len(self.bound_function.return_spec.blobs)))
        with np.errstate(all="ignore"), suspend_cancellation():
            values = self.bound_function.evaluate_rows(table)
        is_infinite = values[:, 0] == np.inf
        if is_infinite.any():
            location = self.bound_function.layout.format_row(table[is_infinite.argmax()])
            raise make_infinite_value_error("log_likelihood", location)
        return values


def bind_function(
    function: Any,
    layout: Layout,
    return_spec: ReturnSpec,
    *,
    args: tuple[Any, ...] = (),
    vectorized: bool = False,
    by_name: bool | None = None,
    is_likelihood: bool = False,
    batch_size: int | None = None,
) -> BoundFunction:
    """Prepare a callable or a `Term` for evaluation on the tables of `layout`.

    Args:
        function: What the user passed.
        layout: The names that it may read.
        return_spec: What it must return.
        args: As for `Model`.
        vectorized: As for `Model`.
        by_name: As for `Model`.
        is_likelihood: Whether it always receives `args` and obeys `by_name`.
        batch_size: As for `Model`.

    Raises:
        TypeError: `function` is not callable, or cannot be called with these options.
    """
    function_name = return_spec.function_name
    bound_callables: list[BoundCallable] = []

    def bind_callable(part: Callable[..., Any]) -> BoundCallable:
        plan = plan_call(part, function_name, list(layout.slots), args, by_name, is_likelihood=is_likelihood)
        bound_callables.append(BoundCallable(part, layout, plan, return_spec, vectorized, batch_size))
        return bound_callables[-1]

    if isinstance(function, Term):
        fixed_names = frozenset(name for name, slot in layout.slots.items() if slot.fixed)
        term = function.bind(tuple(layout.slots), fixed_names, bind_callable)
        if return_spec.blobs or (is_likelihood and args and not bound_callables):
            option = "blobs" if return_spec.blobs else "args"
            raise TypeError(f"A built-in likelihood does not use {option}. Omit {option}=.")
        return BoundTerm(term, layout, return_spec)
    if isinstance(function, list | tuple):
        raise TypeError(f"{function_name} must be one function, not a list. Add built-in likelihoods: a + b.")
    if isinstance(function, type) and issubclass(function, Term):
        raise TypeError(f"{function_name} is the class {function.__name__}. Call it with your data and its arguments.")
    if not callable(function):
        raise TypeError(f"{function_name} must be a function, not {function!r:.80}. Pass it without calling it.")
    return bind_callable(function)


def split_padded_batches(table: Array, batch_size: int | None) -> list[Array]:
    """Split `table` into batches of exactly `batch_size` rows, padded with copies of its last row. None: one batch."""
    if batch_size is None:
        return [table]
    padding = np.repeat(table[-1:], -len(table) % batch_size, axis=0)
    return list(np.concatenate([table, padding]).reshape(-1, batch_size, table.shape[1]))


def find_callables(function: BoundFunction | None) -> list[BoundCallable]:
    """Return the user's plain callables in `function`: itself, or parts of a sum of likelihoods."""
    parts = getattr(function.term, "parts", ()) if isinstance(function, BoundTerm) else [function]
    return [part for part in parts if isinstance(part, BoundCallable)]


def make_infinite_value_error(function_name: str, location: str) -> ValueError:
    """Return the error for a log-density of +inf at the formatted point `location`."""
    return ValueError(f"{function_name} returned +inf at {location}. Return -inf to exclude that point.")


def _locate_failure(call_rows: Callable[[Array], Any], table: Array, layout: Layout) -> str:
    """Describe the row at which a batch raises, found by bisection."""
    rows = table
    while len(rows) > 1:
        for half in np.array_split(rows, 2):
            try:
                call_rows(half)
            except Exception:
                rows = half
                break
        else:
            return f"on {len(table)} points, the first at {layout.format_row(table[0])}"
    return f"at {layout.format_row(rows[0])}"
