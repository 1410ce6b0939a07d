"""The checkpoint on disk: a zip archive of JSON and raw arrays, replaced atomically and kept in two copies."""

import contextlib
import json
import math
import shutil
import zipfile
from pathlib import Path
from typing import IO, Literal

import numpy as np

from mcbayes.exceptions import DecodeError
from mcbayes.execution.migration import migrate_format_1
from mcbayes.execution.record import FORMAT_VERSION, CheckpointRecord
from mcbayes.execution.schemas import CHECKPOINT_SCHEMAS
from mcbayes.model.schemas import MODEL_SCHEMAS
from mcbayes.numerics.arrays import Array
from mcbayes.serialization.atomic import replace_atomically
from mcbayes.serialization.codec import ENCODED_TREE_SCHEMA, Codec, EncodedTree

_CODEC = Codec(*CHECKPOINT_SCHEMAS, *MODEL_SCHEMAS, ENCODED_TREE_SCHEMA)
_HEADER_MEMBER = "mcbayes-checkpoint.json"
_ARRAY_MEMBER = "arrays"
_ZIP_SIGNATURE = b"PK\x03\x04"
_NAME_OFFSET = 30  # where a zip file names its first member
_COMPARED_BYTE_COUNT = 2**20  # of a damaged file and its backup
_MIN_EQUAL_FRACTION = 0.5  # of the nonzero bytes; unrelated files share a few percent


def get_sidecar_path(path: Path, role: str) -> Path:
    """Return the path of the lock ("lock"), backup ("copy"), call log ("log") or temporary file ("draft")."""
    return path.with_name(f"{path.name}.mcbayes-{role}")


def is_checkpoint(path: Path) -> bool:
    """Return whether the file is a checkpoint, intact or damaged. Any other file must never be overwritten."""
    with path.open("rb") as file:
        head = file.read(_NAME_OFFSET + len(_HEADER_MEMBER))
    if head.startswith(_ZIP_SIGNATURE) and head[_NAME_OFFSET:] == _HEADER_MEMBER.encode():
        return True
    return _has_checkpoint_directory(path) or _resembles_backup(path)


def _has_checkpoint_directory(path: Path) -> bool:
    """The zip directory, at the end of the file, identifies a checkpoint whose beginning is damaged."""
    with contextlib.suppress(zipfile.BadZipFile, ValueError, OSError, RuntimeError), zipfile.ZipFile(path) as archive:
        return (
            archive.namelist() == [_HEADER_MEMBER, _ARRAY_MEMBER] and archive.getinfo(_HEADER_MEMBER).header_offset == 0
        )
    return False


def _resembles_backup(path: Path) -> bool:
    """Return whether the file is its backup with bytes truncated, zeroed or overwritten."""
    backup_path = get_sidecar_path(path, "copy")
    if not backup_path.is_file() or path.stat().st_size > backup_path.stat().st_size:
        return False
    content = np.fromfile(path, np.uint8, _COMPARED_BYTE_COUNT)
    backup_content = np.fromfile(backup_path, np.uint8, len(content))
    is_nonzero = content != 0
    if not is_nonzero.any():
        return path.stat().st_size in (0, backup_path.stat().st_size)
    return bool(np.mean(content[is_nonzero] == backup_content[is_nonzero]) > _MIN_EQUAL_FRACTION)


def read_record(path: Path) -> CheckpointRecord:
    """Return the record of the file, or else of its backup. Raises as `read_with_source` does."""
    return read_with_source(path)[0]


def read_with_source(path: Path) -> tuple[CheckpointRecord, Path]:
    """Return the last intact record, migrated to the current format, and the path of the copy that held it.

    Raises:
        ValueError: Both copies are damaged, or a later version of mcbayes wrote them.
    """
    for source_path in (path, get_sidecar_path(path, "copy")):
        if not (archive := _read_archive(source_path)):
            continue
        version, encoded = archive
        if version not in (1, FORMAT_VERSION):
            raise ValueError(
                f"checkpoint {path} has format version {version}; the latest supported is {FORMAT_VERSION}. "
                "Upgrade mcbayes."
            )
        try:
            record = _CODEC.decode_tree(encoded, CheckpointRecord)
        except DecodeError as error:
            raise ValueError(f"checkpoint {path} cannot be decoded: {error}. Upgrade mcbayes.") from error
        return migrate_format_1(record) if version == 1 else record, source_path
    raise ValueError(f"checkpoint {path} is damaged and has no intact backup. Delete it to start again.")


def _read_archive(path: Path) -> tuple[int, EncodedTree] | None:
    """Return the format version and the content, or None if the file is missing or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER_MEMBER))
            if header["format_version"] > FORMAT_VERSION:
                return header["format_version"], EncodedTree("null", ())
            with archive.open(_ARRAY_MEMBER) as member:
                arrays = tuple(_read_array(member, *layout) for layout in header["arrays"])
                if member.read(1):  # zipfile verifies the CRC at the end of the member
                    return None
            return header["format_version"], EncodedTree(header["record"], arrays)
    except MemoryError, PermissionError:
        raise
    except Exception:  # a damaged zip header can select any decompressor, each with its own exception types
        return None


def write_record(path: Path, record: CheckpointRecord) -> None:
    """Replace the file and then its backup. Each is a complete record at every instant, for any reader."""
    temporary_path = get_sidecar_path(path, "draft")
    with replace_atomically(path, temporary_path), temporary_path.open("wb") as file:
        _write_archive(file, _CODEC.encode_tree(record))
    try:  # fsync dominates the cost of a save, and one synchronized copy survives a power failure
        shutil.copy(path, temporary_path)
        temporary_path.replace(get_sidecar_path(path, "copy"))
    finally:
        temporary_path.unlink(missing_ok=True)


def _write_archive(file: IO[bytes], encoded: EncodedTree) -> None:
    # All arrays share one member: a state has over a hundred, and a member for each is several times slower.
    # Each keeps its memory order, on which the rounding of later products depends.
    layouts = [(array.dtype.str, array.shape, "F" if array.flags.fnc else "C") for array in encoded.arrays]
    header = {"format_version": FORMAT_VERSION, "arrays": layouts, "record": encoded.text}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER_MEMBER, json.dumps(header))
        with archive.open(_ARRAY_MEMBER, "w", force_zip64=True) as member:
            for array in encoded.arrays:
                member.write((array.T if array.flags.fnc else array).ravel().view(np.uint8).data)


def _read_array(member: IO[bytes], dtype: str, shape: list[int], order: Literal["C", "F"]) -> Array:
    content = member.read(np.dtype(dtype).itemsize * math.prod(shape))
    return np.frombuffer(content, dtype).reshape(shape, order=order).copy(order)  # frombuffer rejects object dtypes
