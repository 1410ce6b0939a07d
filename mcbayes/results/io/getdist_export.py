"""A result as GetDist's `MCSamples`, and in the CosmoMC text format."""

import hashlib
import io
import math
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.results.io.arviz_export import choose_chain_shape, make_unique
from mcbayes.results.io.chain_manifest import PROPERTIES_SUFFIX, ChainManifest, format_manifest, read_manifest
from mcbayes.results.io.chain_text import LEADING_COLUMN_COUNT, add_suffix, find_chain_files
from mcbayes.results.io.draws_import import warn_about_problems
from mcbayes.results.labels import split_math
from mcbayes.results.posterior import Posterior
from mcbayes.serialization.atomic import replace_atomically

MAX_CHAIN_COUNT = 8  # more walkers than this are concatenated
NUMBER_FORMAT = "% .16e"  # 17 significant digits preserve a float64
INVALID_NAME_CHARACTERS = re.compile(r"[\s*?#]")
# For math mode in both LaTeX and matplotlib. A .paramnames file cannot hold # or !.
MATH_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "_%${} "}
    | {"\\": r"\backslash{}", "^": r"\wedge{}", "~": r"\sim{}", "&": "+", "#": r"\sharp{}", "!": ""}
)


def export_to_getdist(posterior: Posterior, options: Mapping[str, Any]) -> Any:
    """Implement `Posterior.to_getdist`."""
    try:
        from getdist import MCSamples
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("to_getdist needs GetDist: pip install getdist. save_chain does not.") from error

    variables = _assign_names(posterior)
    columns = {name: variable for name, variable in variables.items() if variable.role != "fixed"}
    tables = list(_build_tables(posterior))
    arguments = {
        "samples": [table[:, LEADING_COLUMN_COUNT:] for table in tables],
        "weights": [table[:, 0] for table in tables],
        "loglikes": [table[:, 1] for table in tables] if tables[0][:, 1].any() else None,
        "names": [_mark_derived(name, variable) for name, variable in columns.items()],
        "labels": [export_label(variable) for variable in columns.values()],
        "ranges": {name: [*_get_range(variable), variable.periodic] for name, variable in variables.items()},
        "ignore_rows": 0,
    }
    warn_about_problems(posterior, stacklevel=4)
    return MCSamples(**{**arguments, **options})


def save_chain_files(posterior: Posterior, root: str | os.PathLike[str]) -> None:
    """Implement `Posterior.save_chain`."""
    root_path = Path(root).expanduser()
    if os.fspath(root).endswith(("/", os.sep, ".txt")) or root_path.name in ("", ".."):
        raise ValueError(f"root must be a path without an extension, such as 'chains/fit', not {os.fspath(root)!r}.")
    if not root_path.parent.is_dir():
        raise FileNotFoundError(f"The directory of root {str(root)!r} does not exist; create {root_path.parent} first.")
    earlier_paths = _find_replaceable_files(root_path)
    contents = _format_files(posterior)
    with ExitStack() as stack:  # no file is replaced until all have been written
        for suffix, content in reversed(contents.items()):
            temporary_path = root_path.with_name(f".mcbayes-{uuid.uuid4().hex}")
            stack.enter_context(replace_atomically(add_suffix(root_path, suffix), temporary_path))
            temporary_path.write_bytes(content)
    for path in earlier_paths - {add_suffix(root_path, suffix) for suffix in contents}:
        path.unlink()
    warn_about_problems(posterior, stacklevel=4)


def export_label(variable: Variable) -> str:
    """Return the label and unit as LaTeX for math mode."""
    label = _convert_to_math(variable.label or variable.name)
    return rf"{label}\ [{_convert_to_math(variable.unit)}]" if variable.unit else label


def _convert_to_math(text: str) -> str:
    parts = [
        re.sub(r"\\?[!#]", "", part) if is_math else rf"\mathrm{{{part.translate(MATH_ESCAPES)}}}"
        for part, is_math in split_math(" ".join(text.split()))
    ]
    return "".join(parts)


def _assign_names(posterior: Posterior) -> dict[str, Variable]:
    """Return the variables by distinct names that GetDist accepts. Valid names keep their spelling."""
    used_names = set(posterior.names)
    variables = {}
    for variable in posterior.variables:
        name = INVALID_NAME_CHARACTERS.sub("_", variable.name)
        name = name if name == variable.name else make_unique(name, used_names)
        used_names.add(name)
        variables[name] = variable
    return variables


def _mark_derived(name: str, variable: Variable) -> str:
    return name if variable.role == "sampled" else f"{name}*"


def _get_range(variable: Variable) -> tuple[float, float]:
    return variable.bounds if variable.value is None else (variable.value, variable.value)


def _build_tables(posterior: Posterior) -> Iterator[Array]:
    """Yield the rows of each chain file. Consecutive equal draws become one row, with their count as its weight."""
    log_density = posterior._sample_stats["lp"].ravel()
    columns = [posterior[variable.name] for variable in posterior.variables if variable.role != "fixed"]
    draws = np.column_stack([np.where(np.isnan(log_density), 0.0, -log_density), *columns])
    walkers = draws.reshape(*choose_chain_shape(posterior), -1)
    for group in np.array_split(walkers, min(len(walkers), MAX_CHAIN_COUNT)):
        rows = group.reshape(-1, draws.shape[1])
        bits = rows.view(np.int64)  # so that NaN equals NaN
        starts = np.flatnonzero(np.append(True, (bits[1:] != bits[:-1]).any(axis=1)))
        yield np.column_stack([np.diff(starts, append=len(rows)), rows[starts]])


def _format_files(posterior: Posterior) -> dict[str, bytes]:
    """Return the content of each file, by its suffix after the root."""
    variables = _assign_names(posterior)
    contents, row_counts = {}, {}
    for number, table in enumerate(_build_tables(posterior), 1):
        buffer = io.BytesIO()
        np.savetxt(buffer, table, fmt=["%d", *[NUMBER_FORMAT] * (table.shape[1] - 1)])
        contents[f"_{number}.txt"], row_counts[f"_{number}.txt"] = buffer.getvalue(), len(table)
    name_lines, range_lines = [], []
    for name, variable in variables.items():
        if variable.role != "fixed":
            name_lines.append(f"{_mark_derived(name, variable)}\t{export_label(variable)}\n")
        bounds = [repr(float(bound)) if math.isfinite(bound) else "N" for bound in _get_range(variable)]
        range_lines.append(" ".join([name, *bounds, *["periodic"] * variable.periodic]) + "\n")
    contents |= {".paramnames": "".join(name_lines).encode(), ".ranges": "".join(range_lines).encode()}
    digests = {suffix: hashlib.sha256(content).hexdigest() for suffix, content in contents.items()}
    manifest = format_manifest(ChainManifest(variables, posterior.diagnostics, row_counts, digests))
    # GetDist keeps a comment only if a key follows it, so the manifest is dropped when GetDist rewrites the root.
    return contents | {PROPERTIES_SUFFIX: f"burn_removed = T\n{manifest}".encode()}


def _find_replaceable_files(root: Path) -> set[Path]:
    """Return the files that a reader would take as part of `root`, if `save_chain` wrote them all."""
    suffixes = (".paramnames", ".ranges", ".updated.yaml", PROPERTIES_SUFFIX)
    paths = [*find_chain_files(root), *filter(os.path.lexists, (add_suffix(root, suffix) for suffix in suffixes))]
    manifest = read_manifest(root)
    for path in paths:
        suffix = path.name.removeprefix(root.name)
        if manifest is None or (suffix != PROPERTIES_SUFFIX and _compute_digest(path) != manifest.digests.get(suffix)):
            raise FileExistsError(
                f"{path} exists and is not an unmodified file from save_chain with this root, so nothing was written. "
                "Choose another root, or delete its files first."
            )
    return set(paths)


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
