"""Parts that have column files, each presented to Arrow as a single Parquet file.

That file is the part, then its column files, and then a footer that lists the column chunks of them all.
"""

import itertools
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from unischema.dataset.metadata.parts import Part
from unischema.dataset.parquet import thrift
from unischema.dataset.parquet.file import Footer, Footers
from unischema.dataset.version_table import VersionTable

# Field numbers in parquet.thrift.
_SCHEMA, _ROW_GROUPS, _COLUMN_ORDERS, _CHILDREN, _COLUMNS, _METADATA = 2, 4, 7, 5, 1, 3
_OFFSETS = {9, 10, 11}


class JoinedParts:
    def __init__(self, table: VersionTable) -> None:
        self._table, self.files, self._footers = table, table.files, Footers()
        parts = table.manifest.parts
        # Offsets take more digits in the joined footer, so it is given twice the room.
        self.sizes = [p.total_size + 2 * sum(f.footer_size for f in _files(p) if p.column_files) for p in parts]

    def __str__(self) -> str:
        return str(self._table)

    def footer(self, file: int) -> Footer:
        part = self._table.manifest.parts[file]
        return self._footers.get(file, self._joined_footer) if part.column_files else self._table.footer(file)

    def read_bytes(self, file: int, start: int, end: int) -> bytes:
        if not self._table.manifest.parts[file].column_files:
            return self._table.read_bytes(file, start, end)
        pieces, offset = [], 0
        for each in _files(self._table.manifest.parts[file]):
            if (low := max(start - offset, 0)) < (high := min(end - offset, each.size)):
                pieces.append(self._table.read_range(each, low, high))
            offset += each.size
        return b"".join(pieces)

    def _joined_footer(self, file: int) -> Footer:
        files = _files(self._table.manifest.parts[file])
        footers = list(map(self._table.footer_of, files))
        starts = list(itertools.accumulate((each.size for each in files[:-1]), initial=0))
        columns = {
            name: replace(index, offsets=[offset + start for offset in index.offsets])
            for footer, start in zip(footers, starts, strict=True)
            for name, index in footer.columns.items()
        }
        body = _joined([thrift.fields_of(each.content) for each in footers], starts, len(columns))
        content = body + len(body).to_bytes(4, "little") + b"PAR1"
        return Footer(pq.read_metadata(pa.BufferReader(content)), columns, self.sizes[file], content)


def _files(part: Part) -> list[Part]:
    return [part, *part.column_files.values()]


def _joined(footers: list[thrift.Fields], starts: list[int], columns: int) -> bytes:
    schemas, groups = ([thrift.structs_in(each[field]) for each in footers] for field in (_SCHEMA, _ROW_GROUPS))
    root = schemas[0][0] | {_CHILDREN: thrift.integer(columns, schemas[0][0][_CHILDREN].kind)}
    joined_groups = []
    for alike in zip(*groups, strict=True):
        chunks = (
            _moved(chunk, start)
            for group, start in zip(alike, starts, strict=True)
            for chunk in thrift.structs_in(group[_COLUMNS])
        )
        joined_groups.append(alike[0] | {_COLUMNS: thrift.list_of(chunks)})
    joined = footers[0] | {
        _SCHEMA: thrift.list_of([root, *(element for schema in schemas for element in schema[1:])]),
        _ROW_GROUPS: thrift.list_of(joined_groups),
        _COLUMN_ORDERS: thrift.list_of(order for each in footers for order in thrift.structs_in(each[_COLUMN_ORDERS])),
    }
    return thrift.struct_of(joined).content


def _moved(chunk: thrift.Fields, distance: int) -> thrift.Fields:
    metadata = thrift.fields_of(chunk[_METADATA].content)
    metadata |= {n: thrift.integer(metadata[n].number + distance, metadata[n].kind) for n in _OFFSETS & metadata.keys()}
    return chunk | {_METADATA: thrift.struct_of(metadata)}
