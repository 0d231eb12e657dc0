"""CarbonData files as a table, in which a blocklet is a row group."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

import pyarrow as pa

from unischema.dataset.checksums import checksum
from unischema.dataset.parquet.conforming import conform, constant_column, flatten
from unischema.dataset.table import Table, TableFile
from unischema.errors import DataError, UsageError
from unischema.formats.arrow_schema import infer_schema
from unischema.formats.carbon import columns, jvm, sdk
from unischema.formats.parquet_table import partition_of
from unischema.schema import Unischema
from unischema.storage import Storage, urls
from unischema.storage.backends.base import FileInfo, check_unchanged

_SEGMENT = re.compile(r"/Fact/Part\d+/Segment_[^/]+$")


class CarbonFiles(Table):
    """CarbonData files. If no `schema` is given, it is inferred from the files and from `key=value` folders."""

    def __init__(self, url: str, storage: Storage, files: Sequence[FileInfo], schema: Unischema | None = None) -> None:
        _refuse_superseded_rows(storage, files)
        self.storage = storage
        self.infos = list(files)
        self.partitions = [partition_of(urls.relative(file.url, url)) for file in files]
        self._places = sdk.Places.from_environment()
        self._stored: list[pa.Schema] = []
        described = []
        for number, info in enumerate(files):
            try:
                values = iter(self._ask(number, jvm.DESCRIBE))
            except DataError as error:
                raise error.at(source=urls.redact(info.url)) from None
            key = repr((urls.redact(info.url), info.size, info.etag or info.mtime))
            described.append(TableFile(info.url, key, json.loads(next(values)), json.loads(next(values))))
            self._stored.append(columns.read_schema(values))
        if schema is None:
            stored = {urls.redact(file.url): each for file, each in zip(files, self._stored, strict=True)}
            schema, self.unreadable = infer_schema(urls.basename(url), stored, self.partitions)
        # The fingerprint uses only relative names, so that a copy of the folder counts as the same table.
        contents = [
            (urls.basename(file.url), partition, file.rows, file.bytes)
            for file, partition in zip(described, self.partitions, strict=True)
        ]
        super().__init__(url, storage, schema, described, checksum(repr(contents).encode()))

    def read_group(self, file: int, group: int, names: Sequence[str]) -> dict[str, pa.Array]:
        # Carbon keeps names in lower case. A name with a dot is a struct's member.
        wanted = {name.lower().partition(".")[0] for name in names} | {name.lower() for name in names}
        stored = [column for column in self._stored[file] if column.name.lower() in wanted]
        rows = self.files[file].rows[group]
        found = {}
        if stored:
            values = iter(self._ask(file, group, [column.name for column in stored]))
            table = pa.Table.from_arrays(
                [columns.read_array(column.type, values) for column in stored], schema=pa.schema(stored)
            )
            if table.num_rows != rows:
                raise DataError(f"it has {table.num_rows} rows, not {rows}. Restore the file from a copy.")
            found = {name.lower(): column for name, column in flatten(table).items()}
        partition = {key.lower(): value for key, value in self.partitions[file].items()}
        return {
            name: conform(found[name.lower()], self.schema.fields[name])
            if name.lower() in found
            else constant_column(partition.get(name.lower()), self.schema.fields[name], rows)
            for name in names
        }

    def _ask(self, file: int, blocklet: int, names: Sequence[str] = ()) -> list[bytearray]:
        info = self.infos[file]

        def read_range(start: int, end: int) -> bytes:
            content = self.storage.read(info.url, start, end)
            if len(content) < end - start:
                raise DataError("the file is cut short. Restore it from a copy.")
            return content

        try:
            return jvm.ask(self._places, read_range, info.size, blocklet, names)
        finally:
            check_unchanged(info, self.storage.stat(info.url))


def _refuse_superseded_rows(storage: Storage, files: Sequence[FileInfo]) -> None:
    """Refuse tables that may hold stale rows: Carbon's deletes, updates and compactions leave the old rows in place."""
    for folder in dict.fromkeys(urls.parent(file.url) for file in files):
        is_listable = not urls.is_http(folder)
        root = folder
        while "=" in urls.basename(root):
            root = urls.parent(root)
        if _SEGMENT.search(folder) or (is_listable and storage.exists(urls.join(root, "Metadata", "tablestatus"))):
            reason = "belongs to a transactional CarbonData table"
        elif is_listable and any(entry.url.endswith(".deletedelta") for entry in storage.children(folder)):
            reason = "has .deletedelta files"
        else:
            continue
        raise UsageError(
            f"{urls.redact(folder)} {reason}, so its data files may hold rows that were deleted or replaced. "
            "Export the table with Spark, or read it with the `spark` source."
        )
