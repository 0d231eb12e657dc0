"""Tar shards of keyed notes, each with a large, recognisable blob, for the tests of edits."""

import gzip
import io
import random
import re
import tarfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from unischema import materialize, open_dataset
from unischema.sources import TarSource

LOCAL = {"engine": "local", "workers": 1}
CLASSES = ["ant", "bee", "cat"]
SCHEMA = {"name": "Notes", "fields": {"key": "str", "label": "int64", "blob": "bytes"}}
FIELDS = {"key": "__key__", "label": {"from": "cls", "classes": CLASSES}, "blob": "bin"}


def blob_of(key, edition=0):
    return random.Random(f"{key} {edition}").randbytes(17_000)


def shard_rows(day, edition=0, count=4):
    keys = [f"key-{day:02d}-{row}" for row in range(count)]
    return [{"key": key, "label": (day + n + edition) % 3, "blob": blob_of(key, edition)} for n, key in enumerate(keys)]


def write_shard(folder, day, edition=0, count=4):
    Path(folder).mkdir(exist_ok=True)
    with tarfile.open(f"{folder}/{day:02d}.tar", "w") as tar:
        for row in shard_rows(day, edition, count):
            for extension, content in {"cls": CLASSES[row["label"]].encode(), "bin": row["blob"]}.items():
                header = tarfile.TarInfo(f"{row['key']}.{extension}")
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
    return f"{folder}/{day:02d}.tar"


def append(folder, url, storage_options=None, **options):
    source = TarSource(f"{folder}/*.tar", fields=FIELDS, **options)
    result = materialize(source, SCHEMA, url, mode="append", row_group_rows=3, storage_options=storage_options, **LOCAL)
    return result.datasets[0]


def nightly(folder, url, days, storage_options=None):
    """A version and a part for each day. Gives the rows."""
    for day in days:
        write_shard(folder, day)
        append(folder, url, storage_options)
    return [row for day in days for row in shard_rows(day)]


def rows_in(url, version=None, storage_options=None):
    batch = open_dataset(url, version, storage_options=storage_options)[:]
    return [dict(zip(batch._fields, row, strict=True)) for row in zip(*(c.tolist() for c in batch), strict=True)]


def files_holding(folder, *needles):
    """Those that have any of these bytes, as they are stored or once Parquet's or gzip's compression is undone."""
    contents = ((file, _inflated(file)) for file in Path(folder).rglob("*") if needles and file.is_file())
    return sorted(str(file.relative_to(folder)) for file, content in contents if any(n in content for n in needles))


def _inflated(file):
    content = file.read_bytes()
    found, at = [content], -1
    # A file of the ledger's pieces holds several Parquet files, with other blocks between them.
    magic = [match.start() for match in re.finditer(b"PAR1", content)] if file.suffix == ".pieces" else []
    tables = [content[start : end + 4] for start, end in zip(magic[::2], magic[1::2], strict=True)]
    if not tables and content.startswith(b"PAR1") and file.name != "_common_metadata":
        tables = [content]
    for table in tables:
        cells = (cell for column in pq.read_table(pa.BufferReader(table)).to_pydict().values() for cell in column)
        found += [cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells]
    while (at := content.find(gzip.compress(b"")[:3], at + 1)) >= 0:
        try:
            found.append(zlib.decompressobj(31).decompress(content[at:]))
        except zlib.error:
            continue
    return b"".join(found)
