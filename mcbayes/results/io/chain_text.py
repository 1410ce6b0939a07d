"""The text files of the CosmoMC chain format, which GetDist and cobaya use. Errors name the file and the line."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array

LEADING_COLUMN_COUNT = 2  # the weight, and minus the log-posterior
# Fortran writes 1.5D-03, and omits the letter from an exponent of three digits: 0.15-102.
FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?:[dD](?=[-+]?\d)|(?=[-+]\d{3}\b))")
HEADER_START = re.compile(r"[#\s]*weight\s+(minuslogpost|minusloglike|like|-log\S*)\s", re.IGNORECASE)
PERIODIC_FLAGS = {"periodic": True, "t": True, "true": True, "f": False, "false": False}
MIN_FORMAT_ROW_COUNT = 10  # rows that must share a width before a shorter last row counts as truncated


class ChainTable(NamedTuple):
    """One chain file: its numbers (row, column), each row's line number, and the quantities that its header names."""

    path: Path
    values: Array
    line_numbers: list[int]
    header_names: list[str] | None


class Range(NamedTuple):
    """The bounds of one quantity. They are equal for a fixed parameter."""

    low: float
    high: float
    periodic: bool = False


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, with any byte order mark removed and line endings normalized."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"{path}, line {line_number}: the text is not UTF-8. Save the file as UTF-8.") from None


def find_chain_files(root: Path) -> list[Path]:
    """Return `root.txt`, `root_1.txt`, ... and cobaya's `root.1.txt`, ..., in numeric order."""
    pattern = re.compile(re.escape(root.name) + r"(?:[_.]([0-9]+))?\.txt")
    matches = [pattern.fullmatch(path.name) for path in root.parent.iterdir()] if root.parent.is_dir() else []
    return [root.with_name(match[0]) for match in sorted(filter(None, matches), key=lambda match: int(match[1] or 0))]


def add_suffix(root: Path, suffix: str) -> Path:
    """Append `suffix` to a root, whose name may contain dots."""
    return root.with_name(root.name + suffix)


def read_chain_table(path: Path) -> ChainTable:
    """Read one chain file. Raises ValueError if it is empty, malformed or truncated."""
    all_lines = read_text(path).split("\n")
    header_names, line_numbers = None, []
    lines: list[str] = []
    for line_number, line in enumerate(all_lines, 1):
        if not lines and HEADER_START.match(line):
            header_names = line.lstrip("# \t").partition("#")[0].split()[LEADING_COLUMN_COUNT:]
            if not "".join(header_names).isprintable() or len(set(header_names)) < len(header_names):
                raise ValueError(f"{path}, line {line_number}: a name in the header is unprintable or repeated.")
        elif content := line.partition("#")[0].rstrip():
            line_numbers.append(line_number)
            lines.append(content)
    if not lines:
        raise ValueError(f"{path} has no rows of numbers. Delete it if its chain never started.")
    if all_lines[-1] == lines[-1] and _is_last_line_short(lines):
        raise ValueError(f"{path}, line {line_numbers[-1]}: the file is truncated within this line. Delete the line.")
    try:
        values = np.loadtxt(lines, ndmin=2)
    except ValueError:
        values = np.array([*_parse_rows(path, line_numbers, lines)])
    return ChainTable(path, values, line_numbers, header_names)


def read_paramnames(path: Path) -> list[Variable]:
    """Read lines of a name, with * if it is derived, and an optional LaTeX label without dollar signs."""
    variables: dict[str, Variable] = {}
    for line_number, line in _iterate_lines(path):
        marked_name, *rest = line.split(maxsplit=1)
        name = marked_name.removesuffix("*")
        if not name or not name.isprintable() or name in variables:
            raise ValueError(f"{path}, line {line_number}: the name {marked_name!r} is invalid or repeated.")
        label = import_label(name, "".join(rest).replace("!", "\\"))  # CosmoMC writes ! for a backslash
        variables[name] = Variable(name, "sampled" if name == marked_name else "derived", label=label)
    return list(variables.values())


def import_label(name: str, latex: str) -> str | None:
    """Convert a label that is all math, and that defaults to the name."""
    latex = latex.strip().strip("$").strip()
    return None if latex in ("", name) else f"${latex}$"


def read_ranges(path: Path) -> dict[str, Range]:
    """Read lines of a name, two bounds (N for none), and an optional flag for a periodic quantity."""
    ranges = {}
    for line_number, line in _iterate_lines(path):
        try:
            name, low, high, *flags = line.split()
            [flag] = flags or ["false"]
            limits = Range(_parse_bound(low, -math.inf), _parse_bound(high, math.inf), PERIODIC_FLAGS[flag.lower()])
        except ValueError, KeyError:
            limits = Range(math.nan, math.nan)
        if not limits.low <= limits.high or (limits.periodic and not 0 < limits.high - limits.low < math.inf):
            raise ValueError(
                f"{path}, line {line_number}: expected a name, a lower and an upper bound (N for none), and "
                f"optionally 'periodic', not {line!r:.80}."
            )
        ranges[name] = limits
    return ranges


def read_properties(path: Path) -> dict[str, str]:
    """Read the `key = value` lines of a .properties.ini file."""
    pairs = (line.partition("=") for _, line in _iterate_lines(path))
    return {key.strip(): value.strip() for key, _, value in pairs}


def _iterate_lines(path: Path) -> Iterator[tuple[int, str]]:
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if content := line.partition("#")[0].strip():
            yield line_number, content


def _parse_number(text: str) -> float:
    return float(FORTRAN_EXPONENT.sub("e", text))


def _parse_bound(text: str, default: float) -> float:
    return default if text == "N" else _parse_number(text)


def _parse_rows(path: Path, line_numbers: list[int], lines: list[str]) -> Iterator[list[float]]:
    """Parse what `numpy.loadtxt` refuses: Fortran's exponents, or an error whose line must be named."""
    column_count = int(np.bincount([len(line.split()) for line in lines]).argmax())
    for line_number, line in zip(line_numbers, lines, strict=True):
        try:
            row = [_parse_number(field) for field in line.split()]
        except ValueError:
            raise ValueError(
                f"{path}, line {line_number}: expected numbers separated by spaces or tabs, not {line.strip()!r:.80}. "
                "Correct the line, or start it with # if it is a comment. For a CSV file or any other table, use "
                "Posterior.from_draws."
            ) from None
        if len(row) != column_count:
            raise ValueError(
                f"{path}, line {line_number}: expected {column_count} numbers, as on other lines, but found "
                f"{len(row)}. If the file is truncated there, delete the line."
            )
        yield row


def _is_last_line_short(lines: list[str]) -> bool:
    """Return whether the last line, or its last number, is narrower than a width that all other rows share."""
    if len(lines) <= MIN_FORMAT_ROW_COUNT:
        return False
    line_widths = [len(line) for line in lines]
    number_widths = [len(line.rsplit(maxsplit=1)[-1].lstrip("-")) for line in lines]
    is_finite = lines[-1][-3:].lower() not in ("nan", "inf")
    is_number_short = len(set(number_widths[:-1])) == 1 and number_widths[-1] < number_widths[0]
    is_padded = len(set(line_widths[:-1])) == 1 and len(set(number_widths[:-1])) > 1
    return is_finite and (is_number_short or (is_padded and line_widths[-1] < line_widths[0]))
