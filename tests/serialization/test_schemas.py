"""Schemas cover their classes, and stored tags and keys never change."""

import dataclasses
import importlib
from pathlib import Path

import pytest

import mcbayes
from mcbayes.serialization.codec import ENCODED_TREE_SCHEMA

STORED_KEYS_PATH = Path(__file__).with_name("stored_keys.txt")


def collect_schemas():
    """Return the elements of every tuple named *_SCHEMAS in a module named *schemas.py."""
    package_directory = Path(mcbayes.__file__).parent
    schemas = [ENCODED_TREE_SCHEMA]
    for path in sorted(package_directory.rglob("*schemas.py")):
        module = importlib.import_module(".".join(path.relative_to(package_directory.parent).with_suffix("").parts))
        for name, group in vars(module).items():
            if name.endswith("_SCHEMAS"):
                schemas.extend(schema for schema in group if schema not in schemas)
    return schemas


SCHEMAS = collect_schemas()


@pytest.mark.parametrize("schema", [schema for schema in SCHEMAS if not schema.factory], ids=lambda schema: schema.tag)
def test_schema_covers_every_constructor_field(schema):
    field_names = [field.name for field in dataclasses.fields(schema.record_type) if field.init]
    assert sorted([*schema.attributes.values(), *schema.transient]) == sorted(field_names)


@pytest.mark.parametrize("line", STORED_KEYS_PATH.read_text().splitlines(), ids=lambda line: line.split()[0])
def test_stored_tag_and_keys_are_unchanged(line):
    """Each line has a tag and its keys. Remove a tag or a key only together with a migration."""
    tag, *keys = line.split()
    assert any(schema.tag == tag and schema.attributes.keys() >= set(keys) for schema in SCHEMAS)
