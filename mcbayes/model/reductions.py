"""Recording of the rows that pandas, xarray, masked-array and `np.nansum` reductions skip in a user's function.

`sys.monitoring` reports each return from the library functions listed here. The libraries are not modified, other code
runs at full speed, and it does not matter how the data reach the function.
"""

import functools
import inspect
import pkgutil
import sys
import threading
import warnings
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.ma  # numpy would import it on first use, and the call that did so would have to be repeated

from mcbayes.exceptions import SkippedRowsError

type Operation = Literal["reduce", "drop", "mask", "align"]

# In order of preference. Debuggers, coverage tools and profilers need 0, 1 and 2, and hypothesis uses 3 if it is free.
TOOL_IDS = (4, 5, 3)
TOOL_NAME = "mcbayes"
LIBRARY_PACKAGES = frozenset({"numpy", "pandas", "xarray", "scipy", "astropy"})
INDETERMINATE_UFUNCS = frozenset({"multiply", "divide"})  # 0 * log(0) and 0 / 0, as in an empty histogram bin

_REDUCTIONS = "sum mean prod std var cumsum"
_ARITHMETIC = "__add__ __sub__ __mul__ __truediv__"
_NAN_REDUCTIONS = "nansum nanmean nanprod"
_MASKED_COMPARISONS = "where less less_equal greater greater_equal inside outside equal not_equal"
# For each module: the operation, the prefix of the attribute paths, and the function names.
# "reduce" skips missing rows implicitly, "drop" on request, and "mask" shows that the caller creates or counts them.
# "align" pairs the rows of two operands by label.
MONITORED_FUNCTIONS: dict[str, tuple[tuple[Operation, str, str], ...]] = {
    "numpy": (("reduce", "", _NAN_REDUCTIONS),),
    "numpy.ma": (
        ("reduce", "MaskedArray.", _REDUCTIONS),
        ("reduce", "", "dot average"),
        ("drop", "MaskedArray.", "compressed"),
        ("mask", "masked_", _MASKED_COMPARISONS),
        ("mask", "", "array MaskedArray.__new__"),
    ),
    "pandas": (
        ("reduce", "Series.", _REDUCTIONS),
        ("reduce", "DataFrame.", _REDUCTIONS),
        ("drop", "api.typing.SeriesGroupBy.", "sum mean prod"),
        ("drop", "Series.", "dropna"),
        ("align", "Series.", _ARITHMETIC),  # DataFrame shares these methods
        ("mask", "Series.", "where mask shift diff count isna notna isnull notnull"),
        ("mask", "DataFrame.", "where mask shift diff count isna notna isnull notnull"),
    ),
    "xarray": (
        ("reduce", "DataArray.", _REDUCTIONS),
        ("reduce", "Dataset.", _REDUCTIONS),
        ("reduce", "computation.weighted.Weighted.", "sum mean std var sum_of_squares"),
        ("drop", "DataArray.", "dropna"),
        ("align", "DataArray.", _ARITHMETIC),
        ("mask", "DataArray.", "where shift count isnull notnull"),
    ),
}


class CallSite(NamedTuple):
    """An expression in the user's code that calls a monitored function."""

    filename: str
    line_number: int
    instruction_offset: int
    operation: Operation


@dataclass
class SkipCount:
    """The totals for one call site during one call of the user's function.

    Attributes:
        container: How the rows are marked. All but "labeled" (pandas, xarray) show that the user expects missing rows.
        is_indeterminate: Whether `np.nansum` skips terms such as 0 * log(0), whose number depends on the parameters.
    """

    container: Literal["labeled", "masked", "nan"]
    is_indeterminate: bool = False
    call_count: int = 0
    row_count: int = 0
    skipped_count: int = 0
    results: list[Any] = field(default_factory=list)

    @property
    def skipped_fraction(self) -> float:
        """The fraction is independent of the batch size of a vectorized call, and of the length of a loop."""
        return self.skipped_count / max(self.row_count, 1)

    @property
    def operand_size(self) -> float:
        return self.row_count / self.call_count


type SkipRecord = dict[CallSite, SkipCount]


class _ThreadState(threading.local):
    record: SkipRecord | None = None
    invalid_ufuncs: frozenset[str] = frozenset()  # those that created NaN since the last `np.nansum`

    def write(self, message: str) -> None:
        """Receive numpy's log message for an invalid operation, which ends with the ufunc's name."""
        self.invalid_ufuncs |= {message.split()[-1]}


_thread_state = _ThreadState()
_operations: dict[CodeType, Operation] = {}
_unmonitored_modules = tuple(MONITORED_FUNCTIONS)
_registration_lock = threading.Lock()


class RecordingScope:
    """A context manager that gives the `SkipRecord` to which this thread's reductions are added."""

    def __enter__(self) -> SkipRecord:
        self._outer_record = _thread_state.record
        record: SkipRecord = {}
        _thread_state.record = record
        _thread_state.invalid_ufuncs = frozenset()
        self._error_state = np.errstate(invalid="log", call=_thread_state)
        self._error_state.__enter__()
        return record

    def __exit__(self, *exception_info: object) -> None:
        self._error_state.__exit__(None, None, None)
        _thread_state.record = self._outer_record


def monitor_imported_libraries() -> bool:
    """Start to monitor the libraries imported since the last call, and return whether there were any."""
    global _unmonitored_modules
    module_names = [name for name in _unmonitored_modules if name in sys.modules]
    for module_name in module_names:
        with _registration_lock:
            if (tool_id := _acquire_tool_id()) is not None:
                _monitor_module(module_name, tool_id)
            _unmonitored_modules = tuple(name for name in _unmonitored_modules if name != module_name)
    return bool(module_names)


@functools.cache
def _acquire_tool_id() -> int | None:
    """Register the callback under a free `sys.monitoring` tool ID, or warn that there is none."""
    for tool_id in TOOL_IDS:
        if sys.monitoring.get_tool(tool_id) is None:
            sys.monitoring.use_tool_id(tool_id, TOOL_NAME)
            sys.monitoring.register_callback(tool_id, sys.monitoring.events.PY_RETURN, _record_return)
            return tool_id
    tools = {tool_id: sys.monitoring.get_tool(tool_id) for tool_id in TOOL_IDS}
    with warnings.catch_warnings(action="always"):  # the first call may be in prior analysis, which ignores warnings
        warnings.warn(
            f"The sys.monitoring tool IDs {tools} are in use, so mcbayes cannot detect NaN or masked rows that pandas, "
            "xarray or numpy.ma skip in a sum. Compute with plain numpy arrays, or disable one of those tools.",
            RuntimeWarning,
            stacklevel=1,
        )
    return None


def _monitor_module(module_name: str, tool_id: int) -> None:
    for operation, prefix, names in MONITORED_FUNCTIONS[module_name]:
        for name in names.split():
            code = inspect.unwrap(pkgutil.resolve_name(f"{module_name}.{prefix}{name}")).__code__
            _operations[code] = operation
            sys.monitoring.set_local_events(tool_id, code, sys.monitoring.events.PY_RETURN)


def _record_return(code: CodeType, instruction_offset: int, result: Any) -> None:
    record = _thread_state.record
    if record is None:
        return
    frame = sys._getframe(1)
    caller = _find_user_frame(frame)
    if caller is None or frame.f_locals.get("skipna") is False:
        return
    operation = _operations[code]
    site = CallSite(caller.f_code.co_filename, caller.f_lineno, caller.f_lasti, operation)
    if operation == "align":
        _require_paired_labels(frame.f_locals["self"], frame.f_locals["other"], result, site)
        return
    if code.co_name.startswith("nan"):
        if caller is not frame.f_back or "site-packages" in site.filename:
            return  # a library skips NaN on purpose
        count = record.setdefault(site, SkipCount("nan"))
        invalid_ufuncs, _thread_state.invalid_ufuncs = _thread_state.invalid_ufuncs, frozenset()
        is_silenced = "errstate" in caller.f_code.co_names or np.geterr()["invalid"] != "log"  # NaN is expected
        count.is_indeterminate |= is_silenced or (bool(invalid_ufuncs) and invalid_ufuncs <= INDETERMINATE_UFUNCS)
        masks = [np.ma.filled(frame.f_locals["mask"], True)]  # numpy has already replaced the operand's NaN
    else:
        operand_names = code.co_varnames[: 2 if code.co_name == "dot" else 1]
        operands = [result] if operation == "mask" else [frame.f_locals[name] for name in operand_names]
        count = record.setdefault(site, SkipCount("masked" if isinstance(operands[0], np.ndarray) else "labeled"))
        masks = [_find_missing_rows(operand) for operand in operands]
    count.results.append(result)
    for is_missing in masks:
        count.call_count += 1
        count.row_count += is_missing.size
        count.skipped_count += int(np.count_nonzero(is_missing))


def _require_paired_labels(left: Any, right: Any, result: Any, site: CallSite) -> None:
    """Raise SkippedRowsError if operands of one shape lost or gained rows, since they were meant to pair one to one."""
    if type(left) is not type(right) or getattr(left, "dims", None) != getattr(right, "dims", None):
        return
    if left.shape == right.shape != getattr(result, "shape", left.shape):
        raise SkippedRowsError(
            f"Two {type(left).__name__} objects of shape {left.shape} have different labels, so their arithmetic gives "
            f"shape {result.shape} ({site.filename}, line {site.line_number}). Give both the same labels, or use "
            ".to_numpy() to pair them by position."
        )


def _find_user_frame(frame: FrameType) -> FrameType | None:
    """Return the nearest caller outside the libraries, or None if the call is a step of another library operation."""
    is_mask = _operations[frame.f_code] == "mask"
    caller = frame.f_back
    while caller is not None and str(caller.f_globals.get("__name__")).partition(".")[0] in LIBRARY_PACKAGES:
        is_decorator = caller.f_code.co_name in ("wrapper", "inner")
        if caller.f_code in _operations or (is_mask and not is_decorator):
            return None
        caller = caller.f_back
    return caller


def _find_missing_rows(operand: Any) -> np.ndarray:
    """Return a Boolean array that marks the masked or null elements of `operand`."""
    if isinstance(operand, np.ndarray | np.generic | int | float | list | tuple):
        return np.ma.getmaskarray(operand)
    if type(operand).__name__.endswith(("GroupBy", "Weighted")):
        operand = operand.obj
    if hasattr(type(operand), "data_vars"):  # an xarray Dataset
        return np.concatenate([[], *(_find_missing_rows(array).ravel() for array in operand.values())])
    return np.asarray(sys.modules["pandas"].isna(np.asarray(operand)))
