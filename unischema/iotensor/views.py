"""What an opened IOTensor does: indexing, iteration, columns and windows."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from unischema.errors import UsageError
from unischema.iotensor.backends import TensorLibrary, item_spec, tensor_dtype, tensorflow, untraced
from unischema.iotensor.column import Array, Column, FileContents, Key, NullsOf, blocks
from unischema.iotensor.indexing import select
from unischema.iotensor.source import Resources
from unischema.iotensor.symbolic import axes_of, deferred_select, is_symbolic
from unischema.options import check_count, suggest


class PerColumn(tuple[Any, ...]):
    """A tuple with one value for each column. Calling it with a column's name returns that column's value."""

    owner: Any

    def __call__(self, column: Any) -> Any:
        return self[self.owner.columns.index(self.owner.key_of(column))]


class View(Sequence[Any]):
    """One column, if `contents.main` is set, or else a table of them. `IOTensor` adds the constructors."""

    autograph_info__ = None  # see `untraced`

    name: str
    contents: FileContents
    _resources: Resources
    _backend: TensorLibrary

    @classmethod
    def of(cls, contents: FileContents, resources: Resources, backend: TensorLibrary, name: str) -> Self:
        view = cls.__new__(cls)  # bypass IOTensor.__init__, which always raises
        view.contents, view._resources, view._backend, view.name = contents, resources, backend, name
        return view

    def _derived(self, contents: FileContents, backend: TensorLibrary | None = None) -> Self:
        return self.of(contents, self._resources, backend or self._backend, self.name)

    @property
    def columns(self) -> list[Key]:
        """The names of the columns. `keys` is the same."""
        return list(self.contents.columns)

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What the file says of itself."""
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

    @property
    def shape(self) -> Any:
        """For a table, a tuple by column; `t.shape("column")` picks one. So too `dtype` and `spec`."""
        return self._describe(self._backend.shape)

    @property
    def dtype(self) -> Any:
        return self._describe(self._backend.dtype)

    @property
    def spec(self) -> Any:
        return self._describe(
            lambda column: tensorflow().TensorSpec((len(column), *column.item_shape), tensor_dtype(column))
        )

    def _describe(self, describe: Callable[[Column], Any]) -> Any:
        if self.contents.main is not None:
            return describe(self.contents.main)
        values = PerColumn(map(describe, self.contents.columns.values()))
        values.owner = self
        return values

    def __call__(self, *columns: Any) -> Self:
        """One column, or a table of several."""
        keys = [self.key_of(column) for column in columns]
        if len(keys) == 1:
            return self._derived(FileContents(main=self.contents.columns[keys[0]]), self._backend.for_column(keys[0]))
        chosen = {key: self.contents.columns[key] for key in keys}
        return self._derived(FileContents(chosen, metadata=self.metadata, independent=self.contents.independent))

    def isnull(self, column: Any = None) -> Self:
        """A column that says which rows are null."""
        values = self.contents.main if column is None else self.contents.columns[self.key_of(column)]
        if values is None:
            raise UsageError(f"{self.name} is a table. Name a column: t.isnull('column').")
        return self._derived(FileContents(main=NullsOf(values)))

    def close(self) -> None:
        """Close the file, also for the columns and windows that were taken from it."""
        self._resources.close()

    def parts(self) -> list[tuple[Column, TensorLibrary]]:
        # The columns that make up a row, each with the backend that fills its nulls.
        self._resources.check_open()
        main, columns = self.contents.main, self.contents.columns
        if main is not None:
            key = next((key for key, column in columns.items() if column is main), None)
            return [(main, self._backend.for_column(key))]
        if self.contents.independent and len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{key!r} has {len(column):,}" for key, column in list(columns.items())[:8])
            raise UsageError(
                f"The columns of {self.name} differ in length ({lengths}), so it has no rows. "
                f"Pick one, as in t({self.columns[0]!r}), or several of one length."
            )
        return [(column, self._backend.for_column(key)) for key, column in columns.items()]

    def _pack(self, values: list[Any]) -> Any:
        """A row, from one value for each of `parts`."""
        return tuple(values) if self.contents.main is None else values[0]

    def __len__(self) -> int:
        parts = self.parts()
        return len(parts[0][0]) if parts else 0

    def __getitem__(self, key: Any) -> Any:
        if self.contents.main is not None and self.contents.lookup is not None:
            name = key.numpy() if hasattr(key, "numpy") else key
            if isinstance(name, str | bytes):
                if (value := self.contents.lookup(name.encode() if isinstance(name, str) else name)) is None:
                    raise KeyError(f"{self.name} has no key {name!r}.")
                return self._backend.value(self.contents.main, value, ())
        if isinstance(key, str | bytes):
            return self(key)
        parts = self.parts()
        if not parts and not isinstance(key, slice):
            raise IndexError(f"{self.name} is empty.")
        return self._pack([self._select(column, backend, key) for column, backend in parts])

    def _select(self, column: Column, backend: TensorLibrary, key: Any) -> Any:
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
            yield self._pack([backend.value(column, cell, column.item_shape) for (column, backend), cell in cells])

    @untraced
    def to_dataset(self) -> Any:
        """A `tf.data.Dataset` of the rows, read a block at a time."""
        tf, parts = tensorflow(), self.parts()
        columns = [column for column, _ in parts]
        if not columns:
            raise UsageError(f"{self.name} has no columns to make a dataset of.")

        def rows() -> Iterator[Any]:
            for row in self._rows():
                cells = zip(parts, row, strict=True)
                yield self._pack([backend.tensor(column, cell, column.item_shape) for (column, backend), cell in cells])

        def batches() -> Iterator[Any]:
            for block in blocks(columns):
                cells = zip(parts, block, strict=True)
                yield self._pack([backend.dense(column, rows, ()) for (column, backend), rows in cells])

        if any(column.ragged for column in columns):
            dataset = tf.data.Dataset.from_generator(rows, output_signature=self._pack(list(map(item_spec, columns))))
        else:
            specs = [tf.TensorSpec((None, *column.item_shape), tensor_dtype(column)) for column in columns]
            dataset = tf.data.Dataset.from_generator(batches, output_signature=self._pack(specs)).unbatch()
        return dataset.apply(tf.data.experimental.assert_cardinality(len(self)))

    def window(self, size: int) -> Self:
        """Every run of `size` consecutive rows."""
        check_count(size, "size")
        if self.contents.main is not None:
            contents = FileContents(main=_Windows(self.contents.main, size))
        else:
            windows = {key: _Windows(column, size) for key, column in self.contents.columns.items()}
            contents = FileContents(windows, independent=self.contents.independent)
        return self._derived(contents)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.contents.main is None:
            return np.array(list(self), dtype)
        ((column, backend),) = self.parts()
        values = select(column, slice(None))
        if np.ma.is_masked(values):
            values = backend.dense(column, values, ())
        return np.asarray(values, dtype)

    def __repr__(self) -> str:
        if (column := self.contents.main) is None:
            return f"<IOTensor {self.name}: columns {self.columns}>"
        return f"<IOTensor {self.name}: rows of {column.dtype}{list(column.item_shape)}>"

    @property
    def keys(self) -> list[str | int]:
        return self.columns

    @property
    def rate(self) -> Any:
        """The number of samples, or frames, per second."""
        if "rate" not in self.metadata:
            raise AttributeError(f"{self.name} has no rate: only a column of audio or video does.")
        return self.metadata["rate"]

    @untraced
    def to_tensor(self) -> Any:
        """All the rows."""
        return self[:]

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        wanted = range(len(self))[start:stop]
        for position, row in zip(range(wanted.stop), self, strict=False):
            if position >= wanted.start and _equal(row, value):
                return position
        raise ValueError(f"{reprlib.repr(value)} is not in {self.name}.")

    def count(self, value: Any) -> int:
        return sum(_equal(row, value) for row in self)

    def __contains__(self, value: object) -> bool:
        return any(_equal(row, value) for row in self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise UsageError(f"{self.name} is open, so it can't be pickled. Send its URL or FileRef, and open it there.")


def _equal(row: Any, value: Any) -> bool:
    if isinstance(row, tuple):
        return isinstance(value, tuple) and len(row) == len(value) and all(map(_equal, row, value))
    row, value = (item.numpy() if hasattr(item, "numpy") else item for item in (row, value))
    if isinstance(row, str | bytes) and isinstance(value, str | bytes):
        return (row.encode() if isinstance(row, str) else row) == (value.encode() if isinstance(value, str) else value)
    return bool(np.array_equal(row, value))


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
