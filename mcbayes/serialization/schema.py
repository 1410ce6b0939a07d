"""The mapping between a Python class and its stored form."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Any

from mcbayes.exceptions import DecodeError

type StoredFields = dict[str, Any]
"""The decoded values of one record, by stored key."""


@dataclass(frozen=True)
class Schema:
    """How instances of one class are stored. Tags and keys are part of the file format; Python names are not.

    Attributes:
        record_type: The class.
        tag: Its stored name, unique within a codec.
        attributes: The attribute name for each stored key. It is also the constructor's keyword. A key that a file
            lacks takes the constructor's default.
        transient: Constructor fields that are not stored, and take their defaults on decoding.
        migrations: Element i converts the stored fields of version i + 1 to those of version i + 2.
        factory: Builds an instance from its stored fields, in place of the constructor. With a factory, attribute
            names may be dotted, and the schema also applies to subclasses.
    """

    record_type: type
    tag: str
    attributes: Mapping[str, str]
    _: KW_ONLY
    transient: tuple[str, ...] = ()
    migrations: tuple[Callable[[StoredFields], StoredFields], ...] = ()
    factory: Callable[[StoredFields], Any] | None = None

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def extract_fields(self, instance: object) -> StoredFields:
        """Return the attributes of `instance`, by stored key."""
        return {key: attrgetter(attribute)(instance) for key, attribute in self.attributes.items()}

    def build_instance(self, fields: StoredFields, version: int = 1) -> Any:
        """Migrate `fields` from `version`, and construct the instance.

        Raises:
            DecodeError: `version` is unsupported, or `fields` has a value under an unknown key.
        """
        if not 1 <= version <= self.version:
            raise DecodeError(f"record {self.tag!r} has version {version}; the latest supported is {self.version}")
        for migrate_fields in self.migrations[version - 1 :]:
            fields = migrate_fields(fields)
        # Checkpoint format 1 stores None for transient fields.
        fields = {key: value for key, value in fields.items() if value is not None or key in self.attributes}
        if unknown_keys := fields.keys() - self.attributes.keys():
            raise DecodeError(f"record {self.tag!r} has unknown keys {sorted(unknown_keys)}")
        if self.factory is not None:
            return self.factory(fields)
        return self.record_type(**{self.attributes[key]: value for key, value in fields.items()})
