"""The rows of a CSV, TSV, JSON Lines or Parquet file, for commands that take a table beside a dataset."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from unischema.dataset.parquet.file import VERIFY_PAGES
from unischema.errors import DataError
from unischema.mapping.entry_names import marked_cells
from unischema.storage import Storage, urls
from unischema.storage.streams import open_plain
from unischema.text import read_json_lines, read_table

_JSON_LINES = re.compile(r"\.(jsonl|ndjson|json)(\.\w+)?$", re.IGNORECASE)


def read_parquet(url: str, storage: Storage) -> pa.Table | None:
    """The file's table, or None if the file isn't Parquet."""
    with open_plain(storage, url) as stream:
        if stream.read(4) != b"PAR1":
            return None
    with open_plain(storage, url) as stream:
        try:
            return pq.ParquetFile(stream, **VERIFY_PAGES).read()
        except (pa.ArrowException, OSError) as error:
            reason = f"it can't be read as Parquet ({str(error).strip()!r}). Write it again."
            raise DataError(reason, source=urls.redact(url)) from None


def read_rows(
    url: str, storage: Storage, expect: Sequence[str] = (), **table_options: Any
) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each row of a text file: its place, such as "line 3", and its cells by column.

    The cells of CSV and TSV are text, which `mapping` casts for a field; those of JSON Lines are values.
    `expect` names columns that a header must have, which then go by that spelling. `table_options` go to `read_table`.
    """
    name = urls.redact(url)
    with open_plain(storage, url) as stream:
        head = stream.read(64)
    with open_plain(storage, url) as stream:
        if _JSON_LINES.search(name) or head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b'{"'):
            for line, value in read_json_lines(stream, name, encoding=table_options.get("encoding")):
                if not isinstance(value, dict):
                    raise DataError(f'line {line} is no object. Write each row as {{"key": "a", ...}}.', source=name)
                yield f"line {line}", value
        else:
            table = read_table(stream, name, expect=expect, **table_options)
            respelt = {table.index(column): column for column in expect}
            header = [respelt.get(place, column) for place, column in enumerate(table.header)]
            for line, cells in table:
                yield f"line {line}", dict(zip(header, marked_cells(cells, table.delimiter), strict=True))
