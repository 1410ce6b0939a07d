"""Versioned encoding of an inference method's state."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mcbayes.exceptions import DecodeError
from mcbayes.serialization.codec import Codec, EncodedTree, RawRecord, decode_raw_tree
from mcbayes.serialization.schema import Schema


class StateCodec[State]:
    """Encodes a state, and decodes every earlier version of it.

    Args:
        state_type: The class of the root record.
        schemas: The schemas of the current version.
        migrations: Element i converts a state of version i + 1 to version i + 2. Both are trees of `RawRecord`, so a
            migration can restructure the whole state, and does not need the classes of either version.
    """

    def __init__(
        self,
        state_type: type[State],
        schemas: Sequence[Schema],
        migrations: Sequence[Callable[[RawRecord], RawRecord]] = (),
    ) -> None:
        self.version = 1 + len(migrations)
        self._state_type = state_type
        self._codec = Codec(*schemas)
        self._migrations = migrations

    def encode_state(self, state: State) -> EncodedTree:
        return self._codec.encode_tree(state)

    def decode_state(self, encoded: EncodedTree, version: int) -> State:
        """Migrate a state from `version` and construct it. Raises `DecodeError` if that is not possible."""
        if not 1 <= version <= self.version:
            raise DecodeError(f"the state has version {version}; the latest supported is {self.version}")
        tree = decode_raw_tree(encoded)
        for migrate_state in self._migrations[version - 1 :]:
            tree = migrate_state(tree)
        try:
            state = self._build_node(tree)
        except TypeError as error:
            raise DecodeError(f"the state lacks a field: {error}") from error
        if not isinstance(state, self._state_type):
            raise DecodeError(f"expected a {self._state_type.__name__}, found a {type(state).__name__}")
        return state

    def _build_node(self, node: Any) -> Any:
        if isinstance(node, RawRecord):
            return self._codec.build_record(node.tag, self._build_node(node.fields), node.version)
        if isinstance(node, Mapping):
            return {key: self._build_node(item) for key, item in node.items()}
        if isinstance(node, tuple | list):
            return type(node)(map(self._build_node, node))
        return node
