"""The record that `save_chain` adds to a .properties.ini file, as a comment that GetDist ignores."""

from dataclasses import dataclass
from pathlib import Path

from mcbayes.model.schemas import MODEL_SCHEMAS
from mcbayes.model.variable import Variable
from mcbayes.results.io.chain_text import add_suffix, read_text
from mcbayes.results.schemas import RESULT_SCHEMAS
from mcbayes.serialization.codec import Codec
from mcbayes.serialization.schema import Schema
from mcbayes.stats.diagnostics import Diagnostics

PROPERTIES_SUFFIX = ".properties.ini"
MANIFEST_PREFIX = "# mcbayes "


@dataclass(frozen=True)
class ChainManifest:
    """What the chain format cannot express.

    Attributes:
        variables: The description of each quantity, by its name in the files.
        diagnostics: Those of the result.
        row_counts: The length of each chain file, by its suffix after the root.
        digests: The SHA-256 of each other file that was written, by its suffix after the root.
    """

    variables: dict[str, Variable]
    diagnostics: Diagnostics
    row_counts: dict[str, int]
    digests: dict[str, str]


_CODEC = Codec(
    *MODEL_SCHEMAS,
    *RESULT_SCHEMAS,
    Schema(
        ChainManifest,
        "ChainManifest",
        {"variables": "variables", "diagnostics": "diagnostics", "row_counts": "row_counts", "digests": "digests"},
    ),
)


def format_manifest(manifest: ChainManifest) -> str:
    """Return the comment line."""
    return f"{MANIFEST_PREFIX}{_CODEC.encode_json(manifest)}\n"


def read_manifest(root: Path) -> ChainManifest | None:
    """Return the manifest of `root`, or None if another program wrote the chain. Raises ValueError if it is damaged."""
    path = add_suffix(root, PROPERTIES_SUFFIX)
    for line_number, line in enumerate(read_text(path).split("\n") if path.is_file() else [], 1):
        if line.startswith(MANIFEST_PREFIX + "{"):
            try:
                return _CODEC.decode_json(line.removeprefix(MANIFEST_PREFIX), ChainManifest)
            except (ValueError, LookupError, TypeError) as error:
                raise ValueError(
                    f"{path}, line {line_number}: the record is damaged, or needs a later mcbayes. Delete the line."
                ) from error
    return None
