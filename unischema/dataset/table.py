"""An opened input, whatever its format: a schema, and numbered row groups that can be read by column."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.metadata.manifest import Follows
from unischema.dataset.parquet.targets import ColumnTarget
from unischema.dataset.row_index import IndexPage
from unischema.errors import DataError
from unischema.schema import Unischema
from unischema.schema.columns import binary_cells
from unischema.storage import Storage, urls


@dataclass(frozen=True, slots=True)
class TableFile:
    url: str
    content_key: str
    """Changes whenever the file's rows do. Caches are keyed by it."""
    rows: Sequence[int]
    """Of each row group. A group may be empty."""
    bytes: Sequence[int]
    """Of each row group, as stored."""


@dataclass(frozen=True, slots=True)
class Statistics:
    """What is known of one column in one row group without reading it."""

    nulls: int | None = None
    bounds: tuple[Any, Any] | None = None
    """The least and greatest value, NaNs aside."""


class Table(ABC):
    """Thread-safe, fork-safe and picklable. Row groups are numbered through all the files, in order."""

    version: int | None = None
    classes: Mapping[str, Mapping[int, str]] = {}
    follows: Mapping[str, Follows] = {}
    extensions: Mapping[str, str] = {}
    """By field: the extension of the tar members that it was read from."""
    unreadable: Mapping[str, str] = {}
    """The stored columns that no field can stand for, with their types."""
    indexed_columns: Mapping[str, int] = {}
    """For each column that a row index covers: the stored bytes of the files whose indexes don't cover it."""
    side_indexed: Collection[str] = ()
    """The fields for whose cells a codec has stored side indexes."""

    def __init__(
        self, url: str, storage: Storage, schema: Unischema, files: Sequence[TableFile], identity: str
    ) -> None:
        self.url = url
        self.storage = storage
        self.schema = schema
        self.files = files
        self.identity = identity
        """With `version`, it fixes the rows and their order. It survives a copy or a move."""
        self._first_groups = np.cumsum([0, *(len(file.rows) for file in files)])
        self.group_rows = np.fromiter((n for file in files for n in file.rows), np.int64)
        self.group_bytes = np.fromiter((n for file in files for n in file.bytes), np.int64)

    def __str__(self) -> str:
        return urls.redact(self.url)

    @abstractmethod
    def read_group(self, file: int, group: int, names: Sequence[str]) -> dict[str, pa.Array]:
        """Some columns of a file's own `group`, in types that their fields' `decode_column` takes."""

    def statistics(self, names: Sequence[str]) -> Iterator[Mapping[str, Statistics]]:
        """Of each row group in turn."""
        return (dict.fromkeys(names, Statistics()) for _ in self.group_rows)

    def read(self, group: int, names: Sequence[str]) -> dict[str, pa.Array]:
        with self.naming(group):
            return self.read_group(*self.locate(group), names)

    def read_into(self, group: int, names: Sequence[str], targets: Mapping[str, ColumnTarget]) -> dict[str, pa.Array]:
        """Like `read`, but a column that has a target may fill that instead."""
        return self.read(group, names)

    def source_numbers(self, group: int) -> NDArray[np.int64] | None:
        """The source numbers of a row group's rows, if the table records where its rows came from."""
        return None

    def source_urls(self, rows: NDArray[np.int64]) -> list[str]:
        """Where each of some rows came from. Without a manifest, that is the file that holds it."""
        files = (np.searchsorted(self.file_starts, rows, "right") - 1).tolist()
        shown = {file: urls.redact(self.files[file].url) for file in set(files)}
        return [shown[file] for file in files]

    def check_sources_recorded(self, groups: NDArray[np.int64]) -> None:  # noqa: B027
        """Raise if `source_urls` is sure to fail for one of these row groups."""

    def index_page(self, file: int, number: int) -> IndexPage | None:
        """A page of a file's row index, or None if the file has no valid index."""
        return None

    def side_indexes(self, name: str, rows: NDArray[np.int64], at_any_cost: bool = False) -> pa.Array:
        """The stored side index of each of some ascending rows, for a field of `side_indexed`.

        Some may be empty. Unless `at_any_cost` is set, so are the indexes that are too small to be worth a request.
        """
        raise KeyError(name)

    def remember_side_indexes(self, group: int, name: str, cells: pa.Array) -> None:
        """For a row group's cells that are about to be copied, so that their codec needn't index them again."""
        indexes = binary_cells(self.side_indexes(name, self.rows_of(group), at_any_cost=True))
        for cell, index in zip(binary_cells(cells), indexes, strict=True):
            if cell and index:
                self.schema.fields[name].stored_codec.remember_side_index(cell, index)

    def read_bytes(self, file: int, start: int, end: int) -> bytes:
        return self.storage.read(self.files[file].url, start, end)

    def locate(self, group: int) -> tuple[int, int]:
        """A row group's file, and its number in that file."""
        file = int(np.searchsorted(self._first_groups, group, "right")) - 1
        return file, group - int(self._first_groups[file])

    def rows_of(self, group: int) -> NDArray[np.int64]:
        """The numbers of a row group's rows."""
        return np.arange(self.group_starts[group], self.group_starts[group + 1])

    @contextlib.contextmanager
    def naming(self, group: int) -> Iterator[None]:
        """Add a row group's file and number to a DataError that the block raises."""
        try:
            yield
        except DataError as error:
            raise error.at(source=self.describe(group)) from None

    def describe(self, group: int) -> str:
        file, local = self.locate(group)
        return f"{urls.redact(self.files[file].url)}, row group {local}"

    @functools.cached_property
    def group_starts(self) -> NDArray[np.int64]:
        """The number of each row group's first row, and then the number of rows."""
        return np.concatenate([[0], np.cumsum(self.group_rows)]).astype(np.int64)

    @functools.cached_property
    def file_starts(self) -> NDArray[np.int64]:
        """The number of each file's first row, and then the number of rows."""
        return np.take(self.group_starts, self._first_groups)

    @property
    def num_rows(self) -> int:
        return int(self.group_starts[-1])

    @property
    def is_remote(self) -> bool:
        return bool(self.files) and self.storage.backend(self.files[0].url).remote


def by_range(starts: NDArray[np.int64], rows: NDArray[np.int64]) -> list[tuple[int, NDArray[np.int64]]]:
    """Group ascending rows by the row group or file that holds them, and renumber them from its start."""
    found = []
    while len(rows):
        number = int(starts.searchsorted(rows[0], "right")) - 1
        count = rows.searchsorted(starts[number + 1])
        found.append((number, rows[:count] - starts[number]))
        rows = rows[count:]
    return found
