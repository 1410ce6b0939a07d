"""Saving and loading results as netCDF files."""

import hashlib
import os
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from mcbayes.execution.checkpoint_file import is_checkpoint, read_record
from mcbayes.results import checkpoint_result
from mcbayes.results.io.tree_codec import FORMAT_VERSION, VERSION_ATTRIBUTE, decode_result, encode_result
from mcbayes.results.io.xarray_adapter import detach_open_handles
from mcbayes.results.lazy_types import Model
from mcbayes.results.posterior import Posterior
from mcbayes.serialization.atomic import replace_atomically

OTHER_FORMATS = (".csv", ".txt", ".json", ".npy", ".npz", ".fits", ".pkl", ".tex", ".png", ".pdf")
FORMAT_1_GROUPS = {"posterior", "sample_stats", "constant_data"}
# HDF5 ignores bytes after its end address. The trailer is checked first, because HDF5 can hang on a corrupt file.
TRAILER_MARKER = b"\nmcbayes-sha256:"
TRAILER_SIZE = len(TRAILER_MARKER) + hashlib.sha256().digest_size
READ_BLOCK_SIZE = 2**20
READ_ERRORS = (OSError, ValueError, LookupError, RuntimeError, TypeError, AttributeError)


def save_posterior(posterior: Posterior, path: str | os.PathLike[str]) -> None:
    """Implement `Posterior.save`."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(
            f"path {str(path)!r} is a directory; name a file, such as {str(Path(path) / 'fit.nc')!r}."
        )
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The directory of path {str(path)!r} does not exist; create {target.parent} first.")
    if target.suffix.lower() in OTHER_FORMATS:
        raise ValueError(
            f"path {str(path)!r} names another format, but save writes netCDF; end it in .nc. For a table of the "
            "draws, use pandas.DataFrame(dict(posterior))."
        )
    if target.exists() and not _is_replaceable(target):
        raise FileExistsError(
            f"path {str(path)!r} exists and is not an unmodified result from Posterior.save. It may be a checkpoint or "
            "a data file, so it was not overwritten. Choose another path, or delete the file first."
        )
    tree = encode_result(posterior)
    encoding = {node.path: {key: {"fletcher32": True} for key in node.data_vars} for node in tree.children.values()}
    # Built in memory, because HDF5 does not survive a failed write.
    content = tree.to_netcdf(engine="h5netcdf", encoding=encoding)
    tree.children = {}  # its reference cycles would keep a copy of the draws until the next garbage collection
    temporary_path = target.with_name(f".mcbayes-{uuid.uuid4().hex}")
    with replace_atomically(target, temporary_path), temporary_path.open("wb") as file:
        file.write(content)
        file.write(TRAILER_MARKER + hashlib.sha256(content).digest())
    detach_open_handles(target)


def load(path: str | os.PathLike[str], model: Model | None = None) -> Posterior:
    """Read a result written by `Posterior.save`, or the last result in a checkpoint. Nothing in the file is run.

    Args:
        path: The file.
        model: The model that was fitted, which only predictions, reweighting and LOO need. It is refused unless its
            declarations, and its values at a few stored draws, match the file's.

    Raises:
        ValueError: If the file is not a result, is damaged or has a later format, or if `model` does not match.
    """
    with Path(path).expanduser().open("rb") as file:
        source = Path(file.name).resolve()
        posterior = _read_checkpoint_result(source) if is_checkpoint(source) else _read_result(file, path)
    if model is None:
        return posterior
    from mcbayes.results.model_matching import find_model_difference

    if difference := find_model_difference(posterior, model):
        raise ValueError(f"model is not the one that produced {path}: {difference}. Pass that model, or none.")
    return replace(posterior, model=model)


def _read_checkpoint_result(path: Path) -> Posterior:
    if (result := read_record(path).result) is None:
        raise ValueError(f"checkpoint {path} holds no result yet. Repeat the call that made it, to resume the run.")
    return checkpoint_result.decode_result(result)


def _read_result(file: BinaryIO, path: str | os.PathLike[str]) -> Posterior:
    damaged = f"{path} is damaged, or was changed after it was saved"
    stored_digest = _read_trailer(file)
    if stored_digest is not None and stored_digest != _compute_digest(file):
        raise ValueError(f"{damaged}: its bytes do not match their checksum.")
    try:
        tree = _open_tree(file)
    except READ_ERRORS as error:
        raise ValueError(f"{path} is not a result from Posterior.save, or it is damaged.") from error
    with tree:
        version = tree.attrs.get(VERSION_ATTRIBUTE)
        if version is None:
            raise ValueError(f"{path} is a netCDF file, but not one from Posterior.save; try arviz.from_netcdf.")
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"{path} has format version {version}, and this mcbayes reads up to {FORMAT_VERSION}. Upgrade it."
            )
        try:
            return decode_result(tree)
        except READ_ERRORS as error:
            raise ValueError(f"{damaged}, or needs a later mcbayes ({error!r}).") from error


def _open_tree(file: BinaryIO) -> Any:
    import xarray

    file.seek(0)
    return xarray.open_datatree(file, engine="h5netcdf", decode_cf=False, cache=False)


def _is_replaceable(path: Path) -> bool:
    """Return whether `path` is an empty file, or a saved result that no other program has rewritten."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if path.stat().st_size == 0 or _read_trailer(file) is not None:
            return True
        try:
            with _open_tree(file) as tree:
                return bool(tree.attrs.get(VERSION_ATTRIBUTE) == 1) and set(tree.children) <= FORMAT_1_GROUPS
        except READ_ERRORS:
            return False


def _read_trailer(file: BinaryIO) -> bytes | None:
    """Return the digest in the trailer, or None. Format 1 has no trailer, and other HDF5 writers remove it."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - TRAILER_SIZE))
    trailer = file.read()
    return trailer.removeprefix(TRAILER_MARKER) if trailer.startswith(TRAILER_MARKER) else None


def _compute_digest(file: BinaryIO) -> bytes:
    """Return the SHA-256 of the bytes before the trailer."""
    content_size = file.seek(0, os.SEEK_END) - TRAILER_SIZE
    file.seek(0)
    digest = hashlib.sha256()
    for offset in range(0, content_size, READ_BLOCK_SIZE):
        digest.update(file.read(min(READ_BLOCK_SIZE, content_size - offset)))
    return digest.digest()
