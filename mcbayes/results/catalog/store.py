"""The fits of a catalog on disk, in a SQLite database. Each is one transaction, and none is ever overwritten."""

import contextlib
import io
import json
import os
import sqlite3
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np

from mcbayes.execution.checkpoint_file import get_sidecar_path
from mcbayes.execution.record import StoredResult
from mcbayes.execution.schemas import CHECKPOINT_SCHEMAS
from mcbayes.results.checkpoint_result import decode_result, encode_result
from mcbayes.results.posterior import Posterior
from mcbayes.serialization.codec import ENCODED_TREE_SCHEMA, Codec, EncodedTree

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"mcbc")  # in the database's header, so that no other file is modified
_CODEC = Codec(*CHECKPOINT_SCHEMAS, ENCODED_TREE_SCHEMA)
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE fits (id INTEGER PRIMARY KEY, key TEXT, limits TEXT, summary TEXT, tree TEXT, arrays BLOB);
CREATE INDEX fits_by_key ON fits (key);
COMMIT;
"""


@dataclass(frozen=True)
class EncodedFit:
    """A posterior and its summary row, as they are sent from a worker and stored."""

    summary: str
    tree: str
    arrays: bytes

    @classmethod
    def from_posterior(cls, posterior: Posterior, summary: Mapping[str, Any]) -> Self:
        encoded, buffer = _CODEC.encode_tree(encode_result(posterior)), io.BytesIO()
        np.savez(buffer, *encoded.arrays)  # its checksums detect damage
        return cls(json.dumps(summary), encoded.text, buffer.getvalue())


class CatalogStore:
    """The database at `path`, or a temporary one that is deleted with this object.

    Raises:
        ValueError: `path` is another kind of file, is damaged, or was written by a later version.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        try:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path or "", autocommit=True, check_same_thread=False)
            weakref.finalize(self, self._connection.close)
            if not self._read_pragma("page_count"):
                self._connection.executescript(_SCHEMA)
            if self._read_pragma("application_id") != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it is another database")
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f"checkpoint {self.path} is not a readable checkpoint of fit_datasets: {error}. Choose another path."
            ) from None
        if (version := self._read_pragma("user_version")) > FORMAT_VERSION:
            raise ValueError(f"checkpoint {self.path} has format version {version}. Upgrade mcbayes.")

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other runs for the duration of the block. Raises ValueError if one is active."""
        with contextlib.ExitStack() as stack:
            try:
                if self.path:
                    stack.enter_context(filelock.FileLock(get_sidecar_path(self.path, "lock"), timeout=0))
            except filelock.Timeout:
                raise ValueError(f"checkpoint {self.path} is in use by another run. Give each its own file.") from None
            yield

    def read_settings(self) -> dict[str, str]:
        """Return the settings of the stored fits; none if there is no fit."""
        return dict(self._connection.execute("SELECT name, value FROM settings WHERE EXISTS (SELECT 1 FROM fits)"))

    def write_settings(self, settings: Mapping[str, str]) -> None:
        self._connection.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", settings.items())

    def add_fit(self, key_text: str, limits: str, fit: EncodedFit) -> int:
        """Commit `fit`, which was run with the ESS target and budgets in `limits`, and return its identifier."""
        row = (key_text, limits, fit.summary, fit.tree, fit.arrays)
        return self._connection.execute("INSERT INTO fits VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0

    def list_fits(self, key_text: str) -> list[tuple[int, str]]:
        """Return the identifier and the limits of each fit of a key, the latest first."""
        query = "SELECT id, limits FROM fits WHERE key = ? ORDER BY id DESC"
        return self._connection.execute(query, (key_text,)).fetchall()

    def read_summary(self, fit_id: int) -> dict[str, Any]:
        [summary] = self._connection.execute("SELECT summary FROM fits WHERE id = ?", (fit_id,)).fetchone()
        return json.loads(summary)

    def read_posterior(self, fit_id: int) -> Posterior:
        """Return a stored posterior, without its model."""
        tree, content = self._connection.execute("SELECT tree, arrays FROM fits WHERE id = ?", (fit_id,)).fetchone()
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = tuple(archive.values())
        return decode_result(_CODEC.decode_tree(EncodedTree(tree, arrays), StoredResult))

    def _read_pragma(self, name: str) -> int:
        return self._connection.execute(f"PRAGMA {name}").fetchone()[0]
