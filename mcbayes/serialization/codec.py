"""Conversion between trees of records and JSON text plus arrays. Decoding builds only what a given schema names."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcbayes.exceptions import DecodeError
from mcbayes.serialization.schema import Schema, StoredFields


@dataclass(frozen=True)
class EncodedTree:
    """JSON text in which each array is replaced by its index in `arrays`."""

    text: str
    arrays: tuple[NDArray[Any], ...]


@dataclass(frozen=True)
class RawRecord:
    """A stored record, decoded without a schema."""

    tag: str
    fields: StoredFields
    version: int


ENCODED_TREE_SCHEMA = Schema(EncodedTree, "Packed", {"text": "text", "arrays": "arrays"})
"""Nests one encoded tree in another, so that the outer tree decodes without the schemas of the inner one."""


class Codec:
    """Encodes None, numbers, strings, arrays, tuples, lists, mappings with string keys, and classes with a schema."""

    def __init__(self, *schemas: Schema) -> None:
        self._schemas_by_tag = {schema.tag: schema for schema in schemas}
        self._schemas_by_type = {schema.record_type: schema for schema in schemas}
        if not len(schemas) == len(self._schemas_by_tag) == len(self._schemas_by_type):
            raise ValueError(f"schemas must have distinct tags and classes; the tags are {[s.tag for s in schemas]}.")

    def encode_tree(self, tree: object) -> EncodedTree:
        """Encode `tree`. The result references its arrays without copying them.

        Raises:
            TypeError: `tree` contains a value that has no schema.
        """
        arrays: list[NDArray[Any]] = []

        def encode_array(array: NDArray[Any]) -> Any:
            arrays.append(array)
            return {"array": len(arrays) - 1}

        root = self._encode_node(tree, encode_array)
        return EncodedTree(json.dumps(root, allow_nan=False), tuple(arrays))

    def decode_tree[Tree](self, encoded: EncodedTree, root_type: type[Tree]) -> Tree:
        """Invert `encode_tree`.

        Raises:
            DecodeError: The content is malformed, has an unknown tag, key or version, or is not a `root_type`.
        """
        tree = _decode_root(encoded, self.build_record)
        if not isinstance(tree, root_type):
            raise DecodeError(f"expected a {root_type.__name__}, found a {type(tree).__name__}")
        return tree

    def encode_json(self, tree: object) -> str:
        """Encode `tree` as strict JSON with its arrays inline. Raises as `encode_tree` does."""

        def encode_array(array: NDArray[Any]) -> Any:
            values = [_encode_scalar(value) for value in array.ravel().tolist()]
            return {"values": values, "dtype": array.dtype.str, "shape": array.shape}

        return json.dumps(self._encode_node(tree, encode_array), allow_nan=False)

    def decode_json[Tree](self, text: str, root_type: type[Tree]) -> Tree:
        """Invert `encode_json`. Raises as `decode_tree` does."""
        return self.decode_tree(EncodedTree(text, ()), root_type)

    def build_record(self, tag: str, fields: StoredFields, version: int = 1) -> Any:
        """Construct one record from its decoded fields. Raises `DecodeError` for an unknown tag, key or version."""
        if tag not in self._schemas_by_tag:
            raise DecodeError(f"record tag {tag!r:.80} is unknown")
        return self._schemas_by_tag[tag].build_instance(fields, version)

    def _find_schema(self, record_type: type) -> Schema | None:
        for base in record_type.__mro__:
            schema = self._schemas_by_type.get(base)
            if schema is not None and (base is record_type or schema.factory is not None):
                return schema
        return None

    def _encode_node(self, node: Any, encode_array: Callable[[NDArray[Any]], Any]) -> Any:
        if isinstance(node, np.ndarray) and not node.dtype.hasobject:
            return encode_array(node)
        if isinstance(node, np.number | np.bool_):
            return {"number": _encode_scalar(node.item()), "dtype": node.dtype.name}
        if node is None or isinstance(node, bool | int | float | str):
            return _encode_scalar(node)
        if schema := self._find_schema(type(node)):
            fields = {key: self._encode_node(value, encode_array) for key, value in schema.extract_fields(node).items()}
            return {"record": schema.tag, "version": schema.version, "fields": fields}
        if isinstance(node, tuple | list):
            items = [self._encode_node(item, encode_array) for item in node]
            return items if isinstance(node, tuple) else {"list": items}
        if isinstance(node, Mapping) and all(isinstance(key, str) for key in node):
            return {"mapping": {key: self._encode_node(item, encode_array) for key, item in node.items()}}
        raise TypeError(f"Cannot encode a {type(node).__name__}: it has no schema.")


def decode_raw_tree(encoded: EncodedTree) -> Any:
    """Decode each record as a `RawRecord`, for migrations from classes that no longer exist."""
    return _decode_root(encoded, RawRecord)


def _encode_scalar(value: Any) -> Any:
    """Strict JSON has no literal for infinity or NaN."""
    return {"float": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decode_root(encoded: EncodedTree, build_record: Callable[[str, StoredFields, int], Any]) -> Any:
    try:
        return _decode_node(json.loads(encoded.text), encoded.arrays, build_record)
    except DecodeError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise DecodeError(f"the content is malformed: {error!r:.200}") from error


def _decode_node(
    node: Any, arrays: Sequence[NDArray[Any]], build_record: Callable[[str, StoredFields, int], Any]
) -> Any:
    def decode_child(child: Any) -> Any:
        return _decode_node(child, arrays, build_record)

    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return tuple(map(decode_child, node))
        case {"record": str(tag), "fields": dict(fields)}:
            decoded_fields = {key: decode_child(value) for key, value in fields.items()}
            return build_record(tag, decoded_fields, node.get("version", 1))
        case {"array": int(index)}:
            return arrays[index]
        case {"values": list(values), "dtype": str(dtype), "shape": list(shape)}:
            return np.array([decode_child(value) for value in values], dtype).reshape(shape)
        case {"number": value, "dtype": str(dtype)}:
            return np.dtype(dtype).type(decode_child(value))
        case {"float": str(text)}:
            return float(text)
        case {"list": list(items)}:
            return [decode_child(item) for item in items]
        case {"mapping": dict(items)}:
            return {key: decode_child(item) for key, item in items.items()}
    raise DecodeError(f"node {node!r:.80} is malformed")
