"""The two kinds of IOTensor: one column, and a table of them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from unischema.errors import UsageError
from unischema.iotensor.backends import Backend, item_spec, tensor_dtype, tensorflow, untraced
from unischema.iotensor.column import Array, Column, Contents, Key, NullsOf, blocks
from unischema.iotensor.indexing import select
from unischema.iotensor.source import Resources
from unischema.iotensor.symbolic import axes_of, deferred_select, is_symbolic
from unischema.iotensor.tensor import IOTensor
from unischema.options import check_count, suggest


def view(contents: Contents, resources: Resources, backend: Backend, name: str) -> "View":
    if isinstance(backend.null_fill, dict):
        for key in backend.null_fill.keys() - contents.columns.keys():
            raise UsageError(f"null_fill names {key!r}, which {name} lacks. {suggest(key, map(str, contents.columns))}")
    return (TableView if contents.main is None else ColumnView)(contents, resources, backend, name)


class PerColumn(tuple[Any, ...]):
    """One value a column, which can also be called with a column's name."""

    owner: Any

    def __call__(self, column: Any) -> Any:
        return self[self.owner.columns.index(self.owner.key_of(column))]


class View(IOTensor):
    autograph_info__ = None  # see `untraced`

    def __init__(self, contents: Contents, resources: Resources, backend: Backend, name: str) -> None:
        self.name = name
        self.contents = contents
        self._resources = resources
        self._backend = backend

    @property
    def columns(self) -> list[Key]:
        return list(self.contents.columns)

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {
            **self.contents.metadata,
            **(self.contents.main.metadata if self.contents.main is not None else {}),
        }

    def key_of(self, column: Any) -> Key:
        key = column.numpy() if hasattr(column, "numpy") else column
        key = key.decode() if isinstance(key, bytes) else key
        # HDF5 paths may leave out their first slash.
        for spelling in (key, f"/{key}"):
            if spelling in self.contents.columns:
                return spelling
        raise KeyError(f"{self.name} has no column {key!r}. {suggest(key, map(str, self.columns))}")

    def __call__(self, *columns: Any) -> "View":
        keys = [self.key_of(column) for column in columns]
        if len(keys) == 1:
            contents = Contents(main=self.contents.columns[keys[0]])
            return ColumnView(contents, self._resources, self._backend.for_column(keys[0]), self.name)
        chosen = {key: self.contents.columns[key] for key in keys}
        contents = Contents(chosen, metadata=self.metadata, independent=self.contents.independent)
        return TableView(contents, self._resources, self._backend, self.name)

    def isnull(self, column: Any = None) -> IOTensor:
        values = self.contents.main if column is None else self.contents.columns[self.key_of(column)]
        if values is None:
            raise UsageError(f"{self.name} is a table. Name a column: t.isnull('column').")
        return ColumnView(Contents(main=NullsOf(values)), self._resources, self._backend, self.name)

    def close(self) -> None:
        self._resources.close()

    def parts(self) -> list[tuple[Column, Backend]]:
        """The columns that make up a row."""
        raise NotImplementedError

    def pack(self, values: list[Any]) -> Any:
        """A row, from one value for each of `parts`."""
        raise NotImplementedError

    def __len__(self) -> int:
        parts = self.parts()
        return len(parts[0][0]) if parts else 0

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str | bytes):
            return self(key)
        parts = self.parts()
        if not parts and not isinstance(key, slice):
            raise IndexError(f"{self.name} is empty.")
        return self.pack([self._select(column, backend, key) for column, backend in parts])

    def _select(self, column: Column, backend: Backend, key: Any) -> Any:
        if is_symbolic(key):
            shape = (None, *column.item_shape)
            return deferred_select(lambda: (column, backend), (), key, tensor_dtype(column), shape)
        return backend.value(column, select(column, key), axes_of(column, key))

    def _rows(self) -> Iterator[list[Any]]:
        columns = [column for column, _ in self.parts()]
        for block in blocks(columns) if columns else ():
            for row in zip(*block, strict=True):
                yield [None if cell is np.ma.masked else cell for cell in row]

    def __iter__(self) -> Iterator[Any]:
        parts = self.parts()
        for row in self._rows():
            cells = zip(parts, row, strict=True)
            yield self.pack([backend.value(column, cell, column.item_shape) for (column, backend), cell in cells])

    @untraced
    def to_dataset(self) -> Any:
        tf, parts = tensorflow(), self.parts()
        columns = [column for column, _ in parts]
        if not columns:
            raise UsageError(f"{self.name} has no columns to make a dataset of.")

        def rows() -> Iterator[Any]:
            for row in self._rows():
                cells = zip(parts, row, strict=True)
                yield self.pack([backend.tensor(column, cell, column.item_shape) for (column, backend), cell in cells])

        def batches() -> Iterator[Any]:
            for block in blocks(columns):
                cells = zip(parts, block, strict=True)
                yield self.pack([backend.dense(column, rows, ()) for (column, backend), rows in cells])

        if any(column.ragged for column in columns):
            dataset = tf.data.Dataset.from_generator(rows, output_signature=self.pack(list(map(item_spec, columns))))
        else:
            specs = [tf.TensorSpec((None, *column.item_shape), tensor_dtype(column)) for column in columns]
            dataset = tf.data.Dataset.from_generator(batches, output_signature=self.pack(specs)).unbatch()
        return dataset.apply(tf.data.experimental.assert_cardinality(len(self)))

    def window(self, size: int) -> IOTensor:
        check_count(size, "size")
        if self.contents.main is not None:
            contents = Contents(main=_Windows(self.contents.main, size))
        else:
            windows = {key: _Windows(column, size) for key, column in self.contents.columns.items()}
            contents = Contents(windows, independent=self.contents.independent)
        return type(self)(contents, self._resources, self._backend, self.name)


class ColumnView(View):
    @property
    def column(self) -> Column:
        assert self.contents.main is not None
        return self.contents.main

    def parts(self) -> list[tuple[Column, Backend]]:
        self._resources.check_open()
        key = next((key for key, column in self.contents.columns.items() if column is self.column), None)
        return [(self.column, self._backend.for_column(key))]

    def pack(self, values: list[Any]) -> Any:
        return values[0]

    @property
    def shape(self) -> Any:
        return self._backend.shape(self.column)

    @property
    def dtype(self) -> Any:
        return self._backend.dtype(self.column)

    @property
    def spec(self) -> Any:
        return tensorflow().TensorSpec((len(self), *self.column.item_shape), tensor_dtype(self.column))

    def __getitem__(self, key: Any) -> Any:
        name = key.numpy() if hasattr(key, "numpy") else key
        if self.contents.lookup is None or not isinstance(name, str | bytes):
            return super().__getitem__(key)
        value = self.contents.lookup(name.encode() if isinstance(name, str) else name)
        if value is None:
            raise KeyError(f"{self.name} has no key {name!r}.")
        return self._backend.value(self.column, value, ())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        ((column, backend),) = self.parts()
        values = select(column, slice(None))
        if np.ma.is_masked(values):
            values = backend.dense(column, values, ())
        return np.asarray(values, dtype)

    def __repr__(self) -> str:
        return f"<IOTensor {self.name}: rows of {self.column.dtype}{list(self.column.item_shape)}>"


class TableView(View):
    def parts(self) -> list[tuple[Column, Backend]]:
        self._resources.check_open()
        columns = self.contents.columns
        if self.contents.independent and len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{key!r} has {len(column):,}" for key, column in list(columns.items())[:8])
            raise UsageError(
                f"The columns of {self.name} differ in length ({lengths}), so it has no rows. "
                f"Pick one, as in t({self.columns[0]!r}), or several of one length."
            )
        return [(column, self._backend.for_column(key)) for key, column in columns.items()]

    def pack(self, values: list[Any]) -> Any:
        return tuple(values)

    def _per_column(self, attribute: str) -> PerColumn:
        values = PerColumn(getattr(self(key), attribute) for key in self.columns)
        values.owner = self
        return values

    @property
    def shape(self) -> PerColumn:
        return self._per_column("shape")

    @property
    def dtype(self) -> PerColumn:
        return self._per_column("dtype")

    @property
    def spec(self) -> PerColumn:
        return self._per_column("spec")

    def __repr__(self) -> str:
        return f"<IOTensor {self.name}: columns {self.columns}>"


class _Windows(Column):
    """Every run of `size` consecutive rows."""

    def __init__(self, column: Column, size: int) -> None:
        super().__init__(column.label, column.dtype, (size, *column.item_shape))
        if column.ragged:
            raise UsageError(f"The rows of {column.label} differ in shape, so they can't form windows.")
        self._column = column
        self._extra = size - 1

    def count_up_to(self, limit: int | None) -> int:
        return max(0, self._column.count_up_to(None if limit is None else limit + self._extra) - self._extra)

    def read(self, start: int, stop: int) -> Array:
        rows = self._column.read(start, stop + self._extra)
        return rows.take(np.arange(stop - start)[:, None] + np.arange(self._extra + 1), axis=0)
