"""What the codecs of sound and video share. A cell is the original file, and its side index describes that file."""

import json
import zlib
from abc import abstractmethod
from typing import Any, ClassVar

import xxhash

from unischema.schema.codecs.base import FieldLike
from unischema.schema.codecs.indexed import IndexedCodec
from unischema.schema.media.files import Cell

BLOCK_BYTES = 128 << 10
"""The side index has a checksum for each block of a file, so that a reader can fetch and verify only some."""
MOST_DECODED_BYTES = 2 << 30
_MOST_NOTED = 20_000

Facts = dict[str, Any]
"""What a side index says of a file. It always has `seconds` and `blocks`."""

_noted: dict[tuple[str, int], bytes] = {}
"""Side indexes built while checking files, by the cell's checksum. The row index needs them soon after."""


class MediaCodec(IndexedCodec):
    kind: ClassVar[str]
    """The codec's name: audio or video."""

    @property
    def file_format(self) -> str:
        return self.kind

    @abstractmethod
    def examine(self, cell: Cell) -> Facts:
        """Decode a whole file in bounded memory, and describe it. A DataError if it is damaged or of another kind."""

    @abstractmethod
    def check_facts(self, field: FieldLike, facts: Facts) -> None:
        """Raise a DataError if such a file doesn't fit the field."""

    @abstractmethod
    def length(self, facts: Facts) -> int:
        """The size of the decoded value's first axis."""

    def checked_file(self, field: FieldLike, content: bytes | memoryview) -> bytes:
        self.check_facts(field, self.facts(content))
        return bytes(content)

    def facts(self, cell: bytes | memoryview, side_index: bytes = b"") -> Facts:
        return dict(json.loads(zlib.decompress(side_index or self.side_index(memoryview(cell)))))

    def side_index(self, cell: memoryview) -> bytes:

        if (found := _noted.get(self._key(cell))) is None:
            blocks = [xxhash.xxh3_64_intdigest(cell[at : at + BLOCK_BYTES]) for at in range(0, len(cell), BLOCK_BYTES)]
            facts = self.examine(Cell.of(cell)) | {"blocks": blocks}
            found = zlib.compress(json.dumps(facts, separators=(",", ":")).encode())
            self._note(cell, found)
        return found

    def remember_side_index(self, cell: memoryview, stored: memoryview) -> None:
        if index := self.checked_side_index(cell, stored):
            self._note(cell, index)

    def _note(self, cell: memoryview, index: bytes) -> None:
        if len(_noted) >= _MOST_NOTED:
            _noted.clear()
        _noted[self._key(cell)] = index

    def _key(self, cell: memoryview) -> tuple[str, int]:
        return self.kind, xxhash.xxh3_64_intdigest(cell)
