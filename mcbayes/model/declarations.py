"""Parsing and validation of the entries of a model's `parameters` and `derived`."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import stats

from mcbayes.distributions.base import format_number, format_stable_repr
from mcbayes.distributions.normalization import normalize_distribution
from mcbayes.distributions.ordered import OrderedPrior
from mcbayes.distributions.scipy_adapter import FAMILY_TYPES, as_distribution, is_discrete, is_distribution
from mcbayes.model.conditional import Conditional
from mcbayes.model.factors import DIRICHLET_TYPE
from mcbayes.model.joint_factor import draw_joint_prior, get_joint_bounds
from mcbayes.model.layout import Slot
from mcbayes.model.parameter import Derived, Parameter
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.validation.arguments import validate_integer
from mcbayes.validation.data import MAX_EXACT_INTEGER, parse_unit

type ParameterKey = str | tuple[str, ...]
type PriorKind = Literal["fixed", "flat", "scalar", "conditional", "joint"]

REAL_LINE = (-math.inf, math.inf)


@dataclass(frozen=True)
class Declaration:
    """One entry of `parameters`, with a slot for each name and a variable for each column."""

    kind: PriorKind
    prior: Any
    slots: tuple[Slot, ...]
    variables: tuple[Variable, ...]

    @property
    def columns(self) -> list[int]:
        return [column for slot in self.slots for column in slot.columns]


class _Support(NamedTuple):
    """The support of a prior. Each field is a scalar, or has one element per column."""

    low: Any = -math.inf
    high: Any = math.inf
    integer: Any = False
    periodic: Any = False


def parse_parameters(parameters: Any) -> dict[ParameterKey, Any]:
    """Return `parameters` as a dict. In a list of names, each has a flat prior on the real line.

    Raises:
        TypeError: It is neither a mapping nor an ordered collection of names.
    """
    if isinstance(parameters, Mapping):
        return dict(parameters)
    is_ordered = isinstance(parameters, Iterable) and not isinstance(parameters, str | set | frozenset)
    names = list(parameters) if is_ordered else []
    if not is_ordered or any(isinstance(name, tuple | list) or is_distribution(name) for name in names):
        raise TypeError(
            f"parameters must be a dict of priors or a list of names, in vector order, not {parameters!r:.80}. "
            'Write {"a": (0, 1), ...} or ["a", ...].'
        )
    return dict.fromkeys(validate_names(names), REAL_LINE)


def validate_names(names: Sequence[Any]) -> list[str]:
    """Return `names` as plain strings.

    Raises:
        TypeError: A name is not a non-empty, printable string.
        ValueError: A name is repeated.
    """
    seen = set()
    for name in names:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise TypeError(f"A name must be a string of printable characters, not {name!r:.80}. Rename it.")
        if name in seen:
            raise ValueError(f"The name {name!r} is used twice among parameters, blobs and derived. Rename one.")
        seen.add(name)
    return [str(name) for name in names]


def parse_declaration(key: ParameterKey, value: Any, first_column: int) -> Declaration:
    """Parse one entry of `parameters`.

    Args:
        key: A name, or a tuple of names with a joint prior.
        value: A prior or a `Parameter`.
        first_column: Its first column in the parameter table.

    Raises:
        TypeError: A name or the prior has an unsupported type.
        ValueError: The prior's arguments, or its size, labels or units, are invalid.
    """
    names = validate_names(key if isinstance(key, tuple) and key else [key])
    spec = value if isinstance(value, Parameter) else Parameter(value)
    prior = spec.prior
    size = None if spec.size is None else validate_integer(f"The size of {key!r}", spec.size, 1)
    if size and len(names) > 1:
        raise ValueError(f"The size of {key!r} is {size}, but size applies to a single name. Omit it.")
    if spec.ordered:
        prior = _build_ordered_prior(key, spec, size)
    kind = _classify_prior(key, prior)
    if len(names) > 1 and kind != "joint":
        raise TypeError(f"{key!r} needs a joint prior, such as stats.multivariate_normal. Or declare each name alone.")
    sizes = _infer_joint_sizes(key, names, prior, size) if kind == "joint" else [size]
    column_count = sum(count or 1 for count in sizes)
    supports = _split_support(key, _read_support(key, kind, prior, column_count), spec.periodic, column_count)

    slots, offset = [], 0
    for name, count in zip(names, sizes, strict=True):
        is_integer = all(support.integer for support in supports[offset : offset + (count or 1)])
        slots.append(Slot(name, first_column + offset, count, is_integer, kind == "fixed"))
        offset += count or 1
    column_names = [name for slot in slots for name in slot.column_names]
    labels = _broadcast_text(key, "label", spec.label, slots)
    units = _broadcast_text(key, "unit", spec.unit, slots)
    for index, source in enumerate(getattr(prior, "source_variables", ())):  # of `Posterior.as_prior`
        labels[index] = source.label if spec.label is None else labels[index]
        units[index] = _reconcile_unit(column_names[index], units[index], source.unit)
    description = _describe_prior(kind, prior)

    variables = []
    for name, support, label, unit in zip(column_names, supports, labels, units, strict=True):
        bounds = (support.low, support.high)
        if kind == "fixed":
            variables.append(Variable(name, "fixed", bounds, False, support.integer, label, unit, value=float(prior)))
            continue
        if support.periodic and kind != "conditional":  # the bounds of a conditional prior are inferred later
            validate_period(name, bounds, support.integer)
        text = description or f"flat on [{format_number(support.low)}, {format_number(support.high)}]"
        role: Any = "derived" if isinstance(prior, DIRICHLET_TYPE) and name == column_names[-1] else "sampled"
        variables.append(Variable(name, role, bounds, support.periodic, support.integer, label, unit, text))
    return Declaration(kind, prior, tuple(slots), tuple(variables))


def _reconcile_unit(name: str, unit: str | None, prior_unit: str | None) -> str | None:
    """Return the unit of a parameter whose prior is an earlier posterior. Raises ValueError if they contradict."""
    if unit and prior_unit and unit != prior_unit:
        parsed, parsed_prior = parse_unit(unit), parse_unit(prior_unit)
        if parsed is not None and parsed_prior is not None and parsed != parsed_prior:
            raise ValueError(
                f"{name} has unit={unit!r}, but its prior is a posterior in {prior_unit!r}. Omit unit, or convert the "
                "earlier result with derive_quantities and pass the new name to as_prior."
            )
    return prior_unit if unit is None else unit


def parse_blobs(blobs: Any) -> dict[str, int | None]:
    """Return the length of each blob by name, or None for a scalar, which a mapping may also give as 1."""
    names = validate_names([blobs] if isinstance(blobs, str) else list(blobs))
    sizes = dict.fromkeys(names)
    for name, size in blobs.items() if isinstance(blobs, Mapping) else ():
        if size is not None and (length := validate_integer(f"blobs[{name!r}]", size, 1)) > 1:
            sizes[name] = length
    return sizes


def parse_derived(name: str, spec: Derived) -> Variable:
    """Return the variable of a derived quantity, after validating its bounds."""
    low, high = parse_bounds(name, REAL_LINE if spec.bounds is None else spec.bounds)
    bounds = (float(low), float(high))
    if spec.periodic:
        validate_period(name, bounds, False)
    unit = None if spec.unit is None else str(spec.unit)
    return Variable(name, "derived", bounds, bool(spec.periodic), label=spec.label, unit=unit)


def parse_bounds(key: ParameterKey, pair: Any) -> tuple[Array, Array]:
    """Return `(low, high)` as float arrays of one shape. None stands for an infinite bound.

    Raises:
        TypeError: `pair` is not two plain numbers or arrays.
        ValueError: `low < high` does not hold, or the difference overflows.
    """
    try:
        if any(hasattr(end, "unit") or isinstance(end, str) for end in (pair, *pair)):
            raise TypeError
        ends = [default if end is None else end for end, default in zip(pair, REAL_LINE, strict=True)]
        low, high = np.array(np.broadcast_arrays(*ends), float)
    except TypeError, ValueError:
        raise TypeError(
            f"The bounds of {key!r} must be two plain numbers, (low, high), not {pair!r:.80}. A unit goes in "
            "Parameter((low, high), unit=...), and an initial value in sample(..., start=...)."
        ) from None
    if not np.all(low < high):
        raise ValueError(f"The bounds of {key!r} are {pair}. Give low < high, or one number to fix the parameter.")
    if np.any(np.isfinite(low) & np.isfinite(high) & (high / 2 - low / 2 > np.finfo(float).max / 2)):
        raise ValueError(f"The bounds of {key!r} are too far apart for floating point. Use np.inf for no bound.")
    return low, high


def validate_period(name: str, bounds: tuple[float, float], is_integer: bool) -> None:
    """Raise ValueError unless a periodic variable is continuous and has finite bounds."""
    if is_integer or not np.isfinite(bounds).all():
        raise ValueError(f"{name!r} is periodic, so it must be continuous with finite bounds, such as (0, 2 * np.pi).")


def _build_ordered_prior(key: ParameterKey, spec: Parameter, size: int | None) -> OrderedPrior:
    if size is None:
        raise ValueError(f"{key!r} has ordered=True, which applies to a vector. Give its length with size=.")
    kind = _classify_prior(key, spec.prior)
    support = _read_support(key, kind, spec.prior, size)
    is_shared = kind in ("flat", "scalar") and not np.ndim(support.low)
    is_improper = kind == "flat" and np.isinf(support.high - support.low).any()
    if not is_shared or is_improper or support.integer or support.periodic or spec.periodic:
        raise ValueError(
            f"{key!r} has ordered=True, so its elements must share one proper, continuous, non-periodic prior, such "
            "as (0, 10) or stats.norm(0, 5). For any other prior, impose the order in log_prior."
        )
    source = stats.uniform(float(support.low), float(support.high - support.low)) if kind == "flat" else spec.prior
    return OrderedPrior(normalize_distribution(source), size)


def _classify_prior(key: ParameterKey, prior: Any) -> PriorKind:
    if isinstance(prior, Conditional):
        return "conditional"
    if isinstance(prior, numbers.Real) or (isinstance(prior, np.ndarray) and not prior.ndim):
        if hasattr(prior, "unit"):
            raise TypeError(f"{key!r} is fixed at {prior}. Give a plain number, and the unit as Parameter(unit=).")
        return "fixed"
    if isinstance(prior, tuple | list | np.ndarray):
        return "flat"
    if is_distribution(prior):
        return "scalar"
    if isinstance(prior, (*FAMILY_TYPES, type)) or type(prior).__name__.endswith("_gen"):
        raise TypeError(f"The prior of {key!r} is a family without its arguments. Call it, as in stats.norm(0, 1).")
    if hasattr(prior, "logpdf") and hasattr(prior, "rvs"):
        if hasattr(prior, "cov_object") and prior.cov_object.rank < prior.dim:
            raise ValueError(
                f"scipy treats the covariance in the prior of {key!r} as singular, and ignores a direction. If only "
                "its scales differ, pass cov=stats.Covariance.from_cholesky(np.linalg.cholesky(cov))."
            )
        return "joint"
    raise TypeError(
        f"The prior of {key!r} is {prior!r:.80}. Give (low, high), a scipy.stats distribution, a Mixture, a "
        "Conditional or a number; a function belongs in log_prior."
    )


def _describe_prior(kind: PriorKind, prior: Any) -> str | None:
    """Return the text of `Variable.prior`, which checkpoints store and compare."""
    match kind:
        case "scalar":
            return repr(as_distribution(prior))
        case "conditional":
            return repr(prior)
        case "joint":
            return format_stable_repr(prior)
    return None


def _read_support(key: ParameterKey, kind: PriorKind, prior: Any, column_count: int) -> _Support:
    match kind:
        case "fixed":
            if not math.isfinite(prior):
                raise ValueError(f"{key!r} is fixed at {prior}. Give a finite number.")
            return _Support(integer=isinstance(prior, numbers.Integral) and abs(int(prior)) < MAX_EXACT_INTEGER)
        case "flat":
            return _Support(*parse_bounds(key, prior))
        case "conditional":
            return _Support(integer=is_discrete(prior.family), periodic=prior.family is stats.vonmises)
        case "joint":
            low, high = get_joint_bounds(prior, column_count).T
            return _Support(low, high, getattr(prior, "integer", False), getattr(prior, "periodic", False))
    distribution = as_distribution(prior)
    low, high = distribution.support()
    if np.isnan([low, high]).any():
        raise ValueError(
            f"The prior of {key!r}, {distribution!r}, has invalid arguments. Check that scales, shapes and the ends "
            "of a log range are positive, and that ends are in order."
        )
    listed_values = getattr(getattr(prior, "dist", prior), "xk", [])  # of rv_discrete(values=...)
    values = np.concatenate([np.ravel(low), np.ravel(high), np.ravel(listed_values)])
    if distribution.integer and np.any(np.floor(values) != values):
        raise ValueError(f"The prior of {key!r} has values that are not integers. Declare an index into them instead.")
    return _Support(low, high, distribution.integer, distribution.circular)


def _split_support(key: ParameterKey, support: _Support, is_periodic: bool, column_count: int) -> list[_Support]:
    """Return the support of each column."""
    try:
        fields = (support.low, support.high, support.integer, np.logical_or(is_periodic, support.periodic))
        rows = zip(*(np.broadcast_to(field, column_count) for field in fields), strict=True)
    except ValueError:
        raise ValueError(
            f"The prior of {key!r} has shape {np.shape(support.low)}, for {column_count} value(s). Give it scalar "
            "arguments, or declare a vector of that length with Parameter(prior, size=...)."
        ) from None
    return [_Support(float(low), float(high), bool(integer), bool(periodic)) for low, high, integer, periodic in rows]


def _infer_joint_sizes(key: ParameterKey, names: list[str], prior: Any, size: int | None) -> list[int | None]:
    """A joint prior covers one scalar per name, or one vector, or the vectors that its own `names` list."""
    dimension = draw_joint_prior(prior, 2, np.random.default_rng(0)).shape[1]
    prior_names = list(getattr(prior, "names", ()))
    sizes = [sum(column.startswith(f"{name}[") for column in prior_names) or None for name in names]
    slots = [Slot(name, 0, count) for name, count in zip(names, sizes, strict=True)]
    column_names = [name for slot in slots for name in slot.column_names]
    if set(column_names) == set(prior_names):
        if column_names != prior_names:
            raise ValueError(f"The prior of {key!r} is over {', '.join(prior_names)}. List the names in that order.")
        return sizes
    if len(names) == 1 and size in (None, dimension):
        return [size or (dimension if dimension > 1 else None)]
    if len(names) != dimension or size:
        raise ValueError(
            f"The prior of {key!r} has {dimension} dimensions. Give it {dimension} names, or one for a vector."
        )
    return [None] * dimension


def _broadcast_text(key: ParameterKey, option: str, text: Any, slots: Sequence[Slot]) -> list[str | None]:
    """Return a label or unit for each column. A single label for a vector gets each index appended."""
    column_count = sum(len(slot.columns) for slot in slots)
    if isinstance(text, list | tuple):
        if len(text) == column_count:
            return [None if item is None else str(item) for item in text]
    elif text is None or option == "unit":
        return [None if text is None else str(text)] * column_count
    elif len(slots) == 1:
        return list(Slot(str(text), 0, slots[0].size).column_names)
    raise ValueError(
        f"The {option} of {key!r} is {text!r}. Give a list with one for each of its {column_count} values."
    )
