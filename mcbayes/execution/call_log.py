"""An append-only file of the evaluations since a checkpoint's last save, for calls that are too slow to lose.

Each line is a checksum and a JSON entry. An entry names the save that it follows, so it cannot join another record.
"""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from mcbayes.execution.chunks import Batch
from mcbayes.execution.journal import StoredJournal
from mcbayes.execution.record import CheckpointRecord
from mcbayes.model.outputs import LOG_LIKELIHOOD
from mcbayes.numerics.arrays import Array


def append_entry(path: Path, saved_at: float, output_name: str, points: Array, values: Array) -> None:
    """Append `points` (n, d) and their `values` (n, columns). Closing the file makes them survive the process."""
    entry = {"saved_at": saved_at, "output": output_name, "points": points.tolist(), "values": values.tolist()}
    content = json.dumps(entry).encode()
    with path.open("ab") as file:
        file.write(b"\n%d %s" % (zlib.crc32(content), content))  # the newline ends any incomplete entry


def merge_entries(path: Path, record: CheckpointRecord) -> CheckpointRecord:
    """Return `record` with the intact entries that follow it added to its journals."""
    batches: dict[str, list[Batch]] = {}
    with path.open("rb") as file:
        for line in file:
            checksum, _, content = line.rstrip(b"\n").partition(b" ")
            if (
                checksum == b"%d" % zlib.crc32(content)
                and (entry := json.loads(content))["saved_at"] == record.saved_at
            ):
                points, values = np.array(entry["points"], float), np.array(entry["values"], float)
                batches.setdefault(entry["output"], []).append(Batch(points, values, np.ones(len(points), bool)))
    journal, output_journals = record.journal, dict(record.output_journals)
    for name, output_batches in batches.items():
        if name == LOG_LIKELIHOOD.name:
            journal = _extend_journal(journal, Batch.concatenate(output_batches))
        else:
            output_journals[name] = _extend_journal(output_journals.get(name), Batch.concatenate(output_batches))
    return replace(record, journal=journal, output_journals=output_journals)


def _extend_journal(journal: StoredJournal | None, batch: Batch) -> StoredJournal:
    if journal is None:
        return StoredJournal(batch, (len(batch.points),))
    return StoredJournal(Batch.concatenate([journal.rows, batch]), (*journal.sizes, len(batch.points)))
