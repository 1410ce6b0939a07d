"""Import of chains in the CosmoMC text format, which GetDist and cobaya use."""

import math
import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mcbayes.model.declarations import validate_names
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.draws import to_name_list
from mcbayes.results.io import chain_text
from mcbayes.results.io.chain_manifest import PROPERTIES_SUFFIX, ChainManifest, read_manifest
from mcbayes.results.io.chain_text import LEADING_COLUMN_COUNT, ChainTable, Range, add_suffix
from mcbayes.results.io.cobaya_info import CobayaInfo, read_cobaya_info
from mcbayes.results.io.draws_import import warn_about_problems
from mcbayes.results.io.emcee_diagnostics import find_equilibration_step, has_significant_transient
from mcbayes.results.io.getdist_export import export_label
from mcbayes.results.io.imported import WeightedChain, build_imported_posterior, expand_weights, has_integer_weights
from mcbayes.results.posterior import Posterior

DESCRIPTION_SUFFIXES = (".paramnames", ".updated.yaml")
ROOT_SUFFIXES = (*DESCRIPTION_SUFFIXES, ".ranges", PROPERTIES_SUFFIX)
COBAYA_DERIVED_NAME = re.compile(r"(minuslogprior|chi2)(__.*)?")
BOUND_ROUNDING_ERROR = 1e-6  # relative: CosmoMC and GetDist write 7 or 8 significant digits
MIN_BURN_IN_ROW_COUNT = 20  # a shorter chain does not show where it equilibrates


class _Description(NamedTuple):
    """The quantities that have a column, those that are fixed, and the entries of the .properties.ini file."""

    variables: list[Variable]
    fixed_variables: list[Variable]
    properties: dict[str, str]


def load_chain(
    root: str | os.PathLike[str], names: Sequence[str] | None = None, *, burn_in: float | None = None
) -> Posterior:
    """Read chains in the text format of CosmoMC, GetDist, cobaya and `Posterior.save_chain`.

    Args:
        root: The path before `.txt`, `_1.txt` or `.1.txt`, for all chains; or the path of one chain file.
        names: A name for each column after the first two. Needed only without a .paramnames file or a header.
        burn_in: The rows to discard from each chain: a fraction below 1, or a count. By default only an evident
            initial transient is discarded, and at most half of a chain.

    Returns:
        A result with equally weighted draws and no evidence. It warns with `ConvergenceWarning` if a check fails.

    Raises:
        FileNotFoundError: If `root` has no chain file.
        ValueError: If a file is malformed or truncated. The message names the line.
    """
    is_count = isinstance(burn_in, numbers.Real) and burn_in >= 0 and (burn_in < 1 or burn_in % 1 == 0)
    if burn_in is not None and (not is_count or isinstance(burn_in, bool)):
        raise ValueError(f"burn_in must be a fraction from 0 to below 1, or a number of rows, not {burn_in!r}.")
    root_path, paths, is_whole_root = _resolve_root(Path(root).expanduser())
    tables = [chain_text.read_chain_table(path) for path in paths]
    variables, fixed_variables, properties = _read_description(root_path, tables, names)
    chains = [_convert_table(table, variables) for table in tables]
    variables = _reconcile_bounds(variables, tables)
    is_ordered = _is_markov_chain(chains, properties.get("sampler", ""))
    if (temperature := float(properties.get("temperature", 1))) != 1:
        chains = _remove_tempering(chains, temperature)
    problems: Sequence[str] = ()
    diagnostics = None
    if manifest := read_manifest(root_path):
        _check_row_counts(manifest, root_path, tables, is_whole_root)
        _check_range_count(manifest, root_path)
        variables = [_restore_variable(variable, manifest) for variable in variables]
        fixed_variables = [_restore_variable(variable, manifest) for variable in fixed_variables]
        is_ordered = manifest.diagnostics.checked
        if is_whole_root and not burn_in:
            diagnostics = manifest.diagnostics
        else:
            problems = manifest.diagnostics.problems

    if burn_in is not None:
        starts = [int(burn_in) if burn_in >= 1 else round(burn_in * len(chain)) for chain in chains]
    elif is_ordered and not properties.get("burn_removed", "F").upper().startswith("T"):
        starts = [_find_burn_in(chain, variables) for chain in chains]
    else:
        starts = [0] * len(chains)
    for table, start in zip(tables, starts, strict=True):
        if start >= len(table.values):
            raise ValueError(f"burn_in={burn_in} leaves none of the {len(table.values):,} rows of {table.path}.")
    note = f"{sum(starts):,} of {sum(map(len, chains)):,} rows were dropped as burn-in."
    posterior = build_imported_posterior(
        variables,
        [chain[start:] for chain, start in zip(chains, starts, strict=True)],
        is_ordered=is_ordered,
        fixed_variables=fixed_variables,
        problems=problems,
        notes=[note] if any(starts) else [],
        diagnostics=diagnostics,
    )
    warn_about_problems(posterior, stacklevel=3)
    return posterior


def is_chain_path(path: Path) -> bool:
    """Return whether `path` names a chain's root or one of its files."""
    return path.name.endswith((".txt", *ROOT_SUFFIXES)) or (not path.is_file() and bool(_find_own_files(path)))


def _is_described(root: Path) -> bool:
    return any(add_suffix(root, suffix).is_file() for suffix in DESCRIPTION_SUFFIXES)


def _find_own_files(root: Path) -> list[Path]:
    """Return the chain files of `root`, without those such as `root_2.txt` beside `root_2.paramnames`."""
    paths = chain_text.find_chain_files(root)
    return [path for path in paths if path.stem == root.name or not _is_described(path.with_suffix(""))]


def _resolve_root(path: Path) -> tuple[Path, list[Path], bool]:
    """Return the root, the chain files to read, and whether they are all of its files."""
    if path.suffix == ".txt" and path.is_file():
        root = path.with_suffix("")
        root = root if _is_described(root) else root.with_name(re.sub(r"(?<=.)[_.][0-9]+$", "", root.name))
        return root, [path], _find_own_files(root) == [path]
    suffix = next((suffix for suffix in ROOT_SUFFIXES if path.name.endswith(suffix) and path.name != suffix), "")
    root = path.with_name(path.name.removesuffix(suffix)) if suffix else path
    paths = _find_own_files(root)
    if not paths:
        raise FileNotFoundError(f"root {str(root)!r} has no chain file: {root.name}.txt, {root.name}_1.txt or .1.txt.")
    by_separator = {path.name[len(root.name) : -len("txt")].rstrip(".").rstrip("0123456789"): path for path in paths}
    if len(by_separator) > 1:
        examples = " and ".join(path.name for path in by_separator.values())
        raise ValueError(f"root {str(root)!r} matches {examples}, which may be different runs. Move one set away.")
    return root, paths, True


def _read_description(root: Path, tables: Sequence[ChainTable], names: Sequence[str] | None) -> _Description:
    """Read the files beside the chains. A .paramnames or .ranges file takes precedence over cobaya's description."""
    header_names = tables[0].header_names
    for table in tables:
        if table.header_names and header_names and table.header_names != header_names:
            raise ValueError(f"The headers of {tables[0].path} and {table.path} name different columns.")
    paramnames_path, info_path = (add_suffix(root, suffix) for suffix in DESCRIPTION_SUFFIXES)
    info = read_cobaya_info(info_path) if info_path.is_file() else None
    if paramnames_path.is_file():
        variables = chain_text.read_paramnames(paramnames_path)
    else:
        variables = [_describe_header_name(name, info) for name in header_names or []]
    by_name = {variable.name: variable for variable in variables}
    if header_names and sorted(header_names) == sorted(by_name):
        variables = [by_name[name] for name in header_names]
    if names is not None:
        name_list = validate_names(to_name_list(names))
        if variables and name_list != [variable.name for variable in variables]:
            raise ValueError(f"names contradicts the files of {root}, which name {', '.join(by_name)}. Omit names.")
        variables = variables or [Variable(name) for name in name_list]
    if not variables:
        raise ValueError(
            f"{tables[0].path} has no header '# weight minuslogpost ...' and no names in {paramnames_path.name}. If "
            "its columns are the weight, minus the log-posterior and the parameters, pass the parameters' names to "
            "load_chain. For any other table, use Posterior.from_draws."
        )

    ranges, properties = (info.ranges, info.properties) if info else ({}, {})
    if (ranges_path := add_suffix(root, ".ranges")).is_file():
        ranges = chain_text.read_ranges(ranges_path)
    if (properties_path := add_suffix(root, PROPERTIES_SUFFIX)).is_file():
        properties = properties | chain_text.read_properties(properties_path)
    column_names = {variable.name for variable in variables}
    fixed_variables = [
        Variable(name, "fixed", label=info.labels.get(name) if info else None, value=limits.low)
        for name, limits in ranges.items()
        if limits.low == limits.high and name not in column_names
    ]
    return _Description([_apply_range(v, ranges.get(v.name)) for v in variables], fixed_variables, properties)


def _describe_header_name(name: str, info: CobayaInfo | None) -> Variable:
    if info is not None:
        return Variable(name, "sampled" if name in info.sampled_names else "derived", label=info.labels.get(name))
    is_derived = name.endswith("*") or COBAYA_DERIVED_NAME.fullmatch(name)
    return Variable(name.removesuffix("*"), "derived" if is_derived else "sampled")


def _apply_range(variable: Variable, limits: Range | None) -> Variable:
    if limits is None or limits.low == limits.high:
        return variable
    return replace(variable, bounds=(limits.low, limits.high), periodic=limits.periodic)


def _require_rows(table: ChainTable, column: int, is_valid: Array, subject: str, condition: str) -> None:
    if not is_valid.all():
        row = int(is_valid.argmin())
        location = f"{table.path}, line {table.line_numbers[row]}"
        raise ValueError(f"{location}: {subject} is {table.values[row, column]:.10g}, but must be {condition}.")


def _convert_table(table: ChainTable, variables: Sequence[Variable]) -> WeightedChain:
    """Validate the rows. The values are a view of the table."""
    expected_count = LEADING_COLUMN_COUNT + len(variables)
    if table.values.shape[1] != expected_count:
        raise ValueError(
            f"{table.path}, line {table.line_numbers[0]}: expected {expected_count} numbers (the weight, minus the "
            f"log-posterior, and {len(variables)} named quantities), but found {table.values.shape[1]}."
        )
    weights, log_density = table.values[:, 0], -table.values[:, 1]
    _require_rows(table, 0, np.isfinite(weights) & (weights >= 0), "the weight", "finite and non-negative")
    for column, variable in enumerate(variables, LEADING_COLUMN_COUNT):
        if variable.role == "sampled":
            _require_rows(table, column, np.isfinite(table.values[:, column]), variable.name, "finite")
    if not log_density.any():  # GetDist writes zeros if it is unknown
        log_density = np.full_like(log_density, np.nan)
    return WeightedChain(table.values[:, LEADING_COLUMN_COUNT:], weights, log_density)


def _remove_tempering(chains: Sequence[WeightedChain], temperature: float) -> list[WeightedChain]:
    """Reweight chains that sampled, and that store, the log-posterior divided by `temperature`."""
    maximum = max(chain.log_density.max() for chain in chains)
    if not (0 < temperature < math.inf and math.isfinite(maximum)):
        raise ValueError(f"A chain with temperature={temperature} needs a positive one, and a finite log-posterior.")
    return [
        WeightedChain(
            chain.values,
            chain.weights * np.exp((temperature - 1) * (chain.log_density - maximum)),
            temperature * chain.log_density,
        )
        for chain in chains
    ]


def _reconcile_bounds(variables: Sequence[Variable], tables: Sequence[ChainTable]) -> list[Variable]:
    """Clip values that rounding put outside their bounds. cobaya does not enforce the range of a derived quantity."""
    reconciled = []
    for column, variable in enumerate(variables, LEADING_COLUMN_COUNT):
        for table in [] if variable.periodic else tables:
            values, (low, high) = table.values[:, column], variable.bounds
            is_outside = (values < low - BOUND_ROUNDING_ERROR * abs(low)) | (
                values > high + BOUND_ROUNDING_ERROR * abs(high)
            )
            if variable.role == "derived" and is_outside.any():
                variable = replace(variable, bounds=(-math.inf, math.inf))
            else:
                _require_rows(table, column, ~is_outside, variable.name, f"in its range, [{low:.10g}, {high:.10g}]")
                values.clip(low, high, out=values)
        reconciled.append(variable)
    return reconciled


def _is_markov_chain(chains: Sequence[WeightedChain], sampler: str) -> bool:
    """Return whether the files show that their rows are in sampling order.

    One file of equal or real weights could also hold nested samples, or the interleaved walkers of an ensemble.
    """
    if sampler:
        return sampler == "mcmc"
    weights = chains[0].weights
    return len(chains) > 1 or (has_integer_weights(weights) and np.ptp(weights) > 0)


def _find_burn_in(chain: WeightedChain, variables: Sequence[Variable]) -> int:
    """Return twice the equilibration time in rows, if the chain starts outside the range of its second half."""
    if len(chain) < MIN_BURN_IN_ROW_COUNT or not chain.weights.any():
        return 0
    points = chain.values[:, [variable.role == "sampled" for variable in variables]]
    log_density = np.nan_to_num(chain.log_density, neginf=-np.finfo(float).max / 2)
    late_rows = slice(len(chain) // 2, None)
    is_outside = (points[0] < points[late_rows].min(axis=0)) | (points[0] > points[late_rows].max(axis=0))
    if not (is_outside.any() or log_density[0] < log_density[late_rows].min()):
        return 0
    row_count = find_equilibration_step(points[None], log_density[None])
    indices = expand_weights(chain.weights)
    transient_length = min(int(np.searchsorted(indices, row_count)), len(indices) // 2)
    is_significant = has_significant_transient(points[indices][None], transient_length)
    return min(2 * row_count, len(chain) // 2) if is_significant else 0


def _check_row_counts(manifest: ChainManifest, root: Path, tables: Sequence[ChainTable], is_whole_root: bool) -> None:
    by_suffix = {table.path.name.removeprefix(root.name): table for table in tables}
    remedy = f"If the change is intended, delete {root.name}{PROPERTIES_SUFFIX}."
    for suffix, table in by_suffix.items():
        if len(table.values) != (expected_count := manifest.row_counts.get(suffix, 0)):
            raise ValueError(
                f"{table.path}, line {table.line_numbers[-1]}: the file ends after {len(table.values):,} rows, but "
                f"save_chain wrote {expected_count:,}; it was truncated or edited. {remedy}"
            )
    if is_whole_root and (missing := sorted(manifest.row_counts.keys() - by_suffix.keys())):
        raise ValueError(f"{add_suffix(root, missing[0])}, which save_chain wrote, is missing. {remedy}")


def _check_range_count(manifest: ChainManifest, root: Path) -> None:
    path = add_suffix(root, ".ranges")
    if (range_count := len(chain_text.read_ranges(path))) < len(manifest.variables):
        raise ValueError(
            f"{path}, line {range_count + 1}: the file ends after {range_count} ranges, but save_chain wrote "
            f"{len(manifest.variables)}. If the change is intended, delete {root.name}{PROPERTIES_SUFFIX}."
        )


def _restore_variable(variable: Variable, manifest: ChainManifest) -> Variable:
    """Restore the name, unit and type that the format cannot hold. Edits to labels and ranges are kept."""
    stored = manifest.variables.get(variable.name)
    if stored is None or variable.role == "fixed":
        return variable if stored is None else replace(stored, role="fixed", value=variable.value)
    if variable.label != chain_text.import_label(variable.name, export_label(stored)):
        stored = replace(stored, label=variable.label)
    role = stored.role if variable.role == "derived" and stored.role == "blob" else variable.role
    return replace(stored, role=role, bounds=variable.bounds, periodic=variable.periodic)
