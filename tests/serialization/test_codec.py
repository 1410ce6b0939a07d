import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from mcbayes.exceptions import DecodeError
from mcbayes.serialization.codec import Codec, EncodedTree, RawRecord, decode_raw_tree
from mcbayes.serialization.schema import Schema


@dataclass(frozen=True)
class Node:
    value: Any


@dataclass(frozen=True)
class RenamedNode:
    content: Any
    weight: float = 1.0


CODEC = Codec(Schema(Node, "node", {"v": "value"}))
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.floats().map(np.float64)
arrays = hnp.arrays(st.sampled_from(["f8", "f4", "i8", "?"]), hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
trees = st.recursive(
    scalars | arrays,
    lambda children: (
        st.builds(Node, children)
        | st.lists(children)
        | st.lists(children).map(tuple)
        | st.dictionaries(st.sampled_from(["record", "array", "a"]), children)
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(trees)
def test_round_trip_preserves_values_and_types(tree):
    root = Node(tree)
    text = CODEC.encode_json(root)
    json.loads(text, parse_constant=pytest.fail)
    with np.printoptions(floatmode="unique"):
        assert repr(CODEC.decode_json(text, Node)) == repr(root)
        assert repr(CODEC.decode_tree(CODEC.encode_tree(root), Node)) == repr(root)


def test_renamed_class_and_added_default_field_decode_old_content():
    codec = Codec(Schema(RenamedNode, "node", {"v": "content", "w": "weight"}))
    assert codec.decode_tree(CODEC.encode_tree(Node(3)), RenamedNode) == RenamedNode(3, 1.0)


def test_migrations_apply_from_the_stored_version():
    migrations = (lambda fields: {"doubled": 2 * fields["v"]}, lambda fields: {"final": fields["doubled"] + 1})
    codec = Codec(Schema(Node, "node", {"final": "value"}, migrations=migrations))
    assert codec.decode_tree(CODEC.encode_tree(Node(3)), Node) == Node(7)
    assert codec.decode_tree(codec.encode_tree(Node(3)), Node) == Node(3)
    with pytest.raises(DecodeError, match="version 3"):
        CODEC.decode_tree(codec.encode_tree(Node(3)), Node)


def test_factory_builds_a_class_from_dotted_attributes():
    codec = Codec(Schema(Node, "node", {"real": "value.real"}, factory=lambda fields: Node(complex(fields["real"]))))
    assert codec.decode_json(codec.encode_json(Node(2 + 0j)), Node) == Node(2 + 0j)


def test_raw_decoding_needs_no_schema():
    assert decode_raw_tree(CODEC.encode_tree(Node((1, 2)))) == RawRecord("node", {"v": (1, 2)}, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"record": "Node", "fields": {"value": 1}}', "tag 'Node' is unknown"),
        ('{"record": "node", "fields": {"value": 1}}', "unknown keys"),
        ('{"record": "node", "fields": {}}', "malformed"),
        ('{"array": 0}', "malformed"),
        ('{"record": ', "malformed"),
        ("[1]", "expected a Node"),
    ],
)
def test_invalid_content_raises(text, message):
    with pytest.raises(DecodeError, match=message):
        CODEC.decode_tree(EncodedTree(text, ()), Node)


@pytest.mark.parametrize("value", [print, np.array([print]), {1: 2}, RenamedNode(1)])
def test_value_without_a_schema_raises(value):
    with pytest.raises(TypeError, match="no schema"):
        CODEC.encode_tree(Node(value))


def test_duplicate_tags_raise():
    with pytest.raises(ValueError, match="distinct tags"):
        Codec(Schema(Node, "node", {}), Schema(RenamedNode, "node", {}))
