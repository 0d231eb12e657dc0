"""Applies a source's `transform` and `fields` to its samples."""

from collections.abc import Mapping
from typing import Any

from unischema.dataset.classes import ClassMap
from unischema.dataset.manifest import Follows
from unischema.errors import DataError
from unischema.schema import Unischema
from unischema.sources.base import Sample, SampleBatch, Source


class Mapper:
    """Built on the driver, which checks `source.fields` against the schema, and again in each task."""

    def __init__(
        self, source: Source, schema: Unischema, classes: Mapping[str, ClassMap] | None = None
    ) -> None:
        self._schema = schema
        self._entries = {name: source.fields.get(name, name) for name in schema.fields}
        self.converted = 0
        """How many of the rows returned so far had an image that couldn't be stored byte for byte."""

    @property
    def declared_classes(self) -> dict[str, ClassMap]:
        """By field: the class maps that `fields` spells out."""
        return {}

    @property
    def follows(self) -> dict[str, Follows]:
        return {}

    def fields_taking(self, entry: str) -> list[str]:
        """The fields whose value is this entry, whole."""
        return [name for name, taken in self._entries.items() if taken == entry]

    def row(self, sample: Sample) -> list[Any] | None:
        """The encoded cells in schema order, or None if the transform drops the sample. A DataError rejects it."""
        try:
            return [
                field.encode(sample.entries.get(self._entries[name]))
                for name, field in self._schema.fields.items()
            ]
        except DataError as error:
            raise error.at(source=sample.source, member=sample.member) from None

    def columns(self, batch: SampleBatch) -> list[Any] | None:
        """The batch's columns in schema order if the mapping only picks and renames; else None, to go row by row."""
        if not all(entry in batch.columns for entry in self._entries.values()):
            return None
        return [batch.columns[entry] for entry in self._entries.values()]
