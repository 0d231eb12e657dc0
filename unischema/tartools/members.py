"""A dataset's fields as tar members, in forms that WebDataset decodes and the `tar` source reads back."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from unischema.errors import DataError
from unischema.mapping import contents
from unischema.schema import UnischemaField, columns
from unischema.schema.dtypes import NUMBERS
from unischema.schema.media.files import SOUND_EXTENSIONS, VIDEO_EXTENSIONS, extension_for

_FITTING = {
    "jpg": ("jpeg", "jpe"),
    "cls": ("cls2", "index", "inx", "id", "txt"),
    "txt": ("text", "transcript", "json", "cls"),
}
"""For each extension that export writes, other extensions under which the same content is valid."""


@dataclass(frozen=True)
class FieldMembers:
    field: UnischemaField
    name: str
    """The member's name after `KEY.`. A final * stands for each sound or video file's own extension."""

    @classmethod
    def of(cls, field: UnischemaField, name: str | None = None, original: str | None = None) -> "FieldMembers":
        """Name a field's members. `original`, the extension that it was read from, is kept if it suits the content."""
        stem, own = re.sub(r"[^\w.-]", "_", field.name), _extension(field)
        if original is None and stem.lower() in (*_FITTING.get(own, ()), own):
            original = stem.lower()
        if original and not name and re.fullmatch(r"[\w.-]+", original):
            start, dot, last = original.rpartition(".")
            fits = own == "bin" or last in (own, *_FITTING.get(own, ()))
            name = original if fits else f"{start}{dot}{own}" if field.stored_codec.file_format else None
        return cls(field, (name or f"{stem}.{own}").lower())

    @property
    def is_image(self) -> bool:
        return self.field.stored_codec.image_format is not None

    @property
    def exact_name(self) -> str | None:
        """The name of a second, JSON member, for text that a text file wouldn't preserve exactly, such as line ends."""
        return f"{self.name}.json" if self.field.type_name == "str" and not self.field.shape else None

    @property
    def origins(self) -> list[str]:
        """The `from` of a job that reads the members back."""
        if self.name.endswith("*"):
            extensions = (*SOUND_EXTENSIONS, "mp4", "webm") if self.field.type_name == "float32" else VIDEO_EXTENSIONS
            return [self.name[:-1] + extension for extension in extensions]
        return [f"{self.exact_name}:", self.name] if self.exact_name else [self.name]

    def encode(self, column: pa.Array) -> Iterator[dict[str, bytes]]:
        """Each row's members. A null has none."""
        column = columns.one_chunk(column)
        if self.field.stored_codec.file_format:
            for cell in columns.binary_cells(column):
                yield (
                    {}
                    if cell is None
                    else {self.name.replace("*", extension_for(bytes(cell[:64])) or "bin"): bytes(cell)}
                )
            return
        values = np.ma.getdata(self.field.decode_column(column))
        for value, is_null in zip(values, columns.null_mask(column), strict=True):
            yield {} if is_null else self._members(value)

    def _members(self, value: Any) -> dict[str, bytes]:
        if self.field.shape:
            return {self.name: self._array_file(value)}
        if self.field.type_name == "bytes":
            return {self.name: bytes(value)}
        # Print a float32 through a Python float, which is exact. NumPy's shorter text would be rounded twice when read.
        text = json.dumps(bool(value)) if self.field.type_name == "bool" else str(_plain(value))
        members = {self.name: text.encode()}
        if self.exact_name and not _reads_back(text):
            members[self.exact_name] = json.dumps(text).encode()
        return members

    def _array_file(self, array: Any) -> bytes:
        if _extension(self.field) == "json":
            texts = np.frompyfunc(str, 1, 1)(array) if array.dtype == object else array.astype(str)
            return json.dumps(texts.tolist(), ensure_ascii=False).encode()
        if self.field.type_name == "bytes":
            if any(item.endswith(b"\0") for item in array.flat):
                raise DataError(
                    "a .npy file can't hold byte strings that end in NUL. Leave the field out with --fields.",
                    field=self.field.name,
                )
            array = array.astype(bytes)
        file = io.BytesIO()
        np.save(file, array, allow_pickle=False)
        return file.getvalue()


def _extension(field: UnischemaField) -> str:
    if image_format := field.stored_codec.image_format:
        return "jpg" if image_format == "jpeg" else "png"
    if field.stored_codec.file_format:
        return "*"
    if field.shape:
        return "npy" if field.type_name in NUMBERS or field.type_name == "bytes" else "json"
    return "bin" if field.type_name == "bytes" else "cls" if "int" in field.type_name else "txt"


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, np.floating) else value


def _reads_back(text: str) -> bool:
    data = text.encode()
    try:
        return not contents.is_array_file(data) and contents.text(data) == text
    except DataError:
        return False
