"""`IOTensor.graph`: files opened by ops, when a graph runs."""

import functools
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from unischema.dataset.recent import Recent
from unischema.errors import DataError, UsageError
from unischema.iotensor.backends import TensorLibrary, tensor_dtype, tensorflow, untraced
from unischema.iotensor.column import Column, Key, blocks
from unischema.iotensor.opening import Options, backend_of, open_view
from unischema.iotensor.symbolic import deferred_select, stacked
from unischema.iotensor.views import PerColumn, View
from unischema.refs.fileref import FileRef, as_ref, as_storage

_OPEN_FILES = 4
# The rank of a row, for the formats that always have the same one.
_ROW_RANKS = {"audio": 1, "csv": 0, "lmdb": 0, "kafka": 0, "tar": 0}


class GraphConstructors:
    """IOTensor's `from_*` constructors, with the declared types filled in."""

    def __init__(self, constructors: type, spec: Any) -> None:
        if spec is None:
            raise UsageError("IOTensor.graph needs a dtype, such as tf.int16.")
        self._constructors = constructors
        self._spec = spec

    def __getattr__(self, name: str) -> Callable[..., "GraphTensor"]:
        if not name.startswith("from_"):
            raise AttributeError(f"IOTensor.graph(...) has only the from_* constructors, not {name!r}.")
        constructor = getattr(self._constructors, name)
        return untraced(lambda *args, **kwargs: constructor(*args, spec=self._spec, **kwargs))


class _Files:
    """Opens files by name, and keeps the last few open: a graph asks for shape and values in separate ops."""

    def __init__(self, kind: str, target: Any, options: Options, settings: dict[str, Any]) -> None:
        tf = tensorflow()
        self.kind = kind
        self.op_name = options.get("name")
        self._options = options.copy()
        del self._options["spec"]
        self._settings = settings
        self._storage = as_storage(options.get("storage_options"))
        self._opened: Recent[View] = Recent(_OPEN_FILES)
        named = tf.is_tensor(target) or isinstance(target, str | bytes | os.PathLike | FileRef)
        self._fixed = None if named and kind != "tensor" else target
        if self._fixed is not None:
            target = ""
        self.filename = tf.convert_to_tensor(
            str(target) if isinstance(target, os.PathLike | FileRef) else target, tf.string
        )

    def open(self, filename: bytes) -> View:
        target, version = self._fixed, None
        if target is None:
            target = filename.decode(errors="surrogateescape")
            if self.kind not in ("kafka", "dataset", "tar"):
                version = self._storage.stat(as_ref(target).url)  # a rewritten file is opened afresh
        opening = functools.partial(open_view, View, self.kind, target, self._options, self._settings)
        return self._opened.get((filename, version), lambda: (opening(), 1))


class GraphTensor:
    """An IOTensor whose values, `shape` and `rate` are ops. Its length is `shape[0]`."""

    autograph_info__ = None  # see `untraced`

    def __init__(self, files: _Files, specs: Mapping[Any, Any], table: bool) -> None:
        self._files = files
        self._specs = specs
        self._table = table

    @classmethod
    def opening(cls, kind: str, target: Any, options: Options, settings: dict[str, Any]) -> "GraphTensor":
        backend_of(options)  # so that wrong options fail now, not when the graph runs
        if options.get("backend") == "numpy":
            raise UsageError("A graph gives tensors. Remove backend='numpy'.")
        declared = options["spec"]
        table = isinstance(declared, Mapping)
        specs = {key: _as_spec(spec, kind) for key, spec in (declared if table else {None: declared}).items()}
        return cls(_Files(kind, target, options, settings), specs, table)

    @property
    def columns(self) -> list[Any]:
        return list(self._specs) if self._table else []

    def key_of(self, column: Any) -> Any:
        if column not in self._specs:
            raise KeyError(f"The column {column!r} wasn't declared. Add it to IOTensor.graph({{...}}).")
        return column

    def __call__(self, *columns: Key) -> "GraphTensor":
        # If only one type was declared, it applies to whichever column is picked.
        specs = {key: self._specs[None if None in self._specs else self.key_of(key)] for key in columns}
        return GraphTensor(self._files, specs, len(columns) != 1)

    @property
    def dtype(self) -> Any:
        return self._described(lambda key: self._specs[key].dtype)

    @property
    def spec(self) -> Any:
        return self._described(self._specs.__getitem__)

    @property
    def shape(self) -> Any:
        """An int64 tensor, with -1 for an axis on which rows differ."""

        def shape_of(key: Key | None) -> Any:
            def run(filename: bytes) -> Any:
                column, _ = self._find(key, filename)
                return np.array([len(column), *(-1 if size is None else size for size in column.item_shape)], np.int64)

            return self._op(run, "int64", [self._specs[key].shape.rank])

        return self._described(shape_of)

    @property
    def rate(self) -> Any:
        """An int32 tensor for audio, and a float64 one for the streams of `from_ffmpeg`."""
        dtype = "int32" if self._files.kind == "audio" else "float64"

        def rate_of(key: Key | None) -> Any:
            return self._op(lambda filename: np.array(self._view(key, filename).rate, dtype), dtype, [])

        return self._described(rate_of)

    def __getitem__(self, index: Any) -> Any:
        def values(key: Key | None) -> Any:
            spec = self._specs[key]
            shape = None if spec.shape.rank is None else tuple(spec.shape.as_list())
            return deferred_select(
                lambda filename: self._find(key, filename),
                [self._files.filename],
                index,
                spec.dtype,
                shape,
                self._files.op_name,
            )

        return self._pack([values(key) for key in self._specs])

    def __iter__(self) -> Iterator[Any]:
        raise UsageError("A graph can't count the rows while it is traced. Loop over t.to_dataset().")

    @untraced
    def to_tensor(self) -> Any:
        return self[:]

    @untraced
    def to_dataset(self) -> Any:
        tf = tensorflow()

        def batches(filename: bytes) -> Iterator[Any]:
            parts = [self._find(key, filename) for key in self._specs]
            columns = [column for column, _ in parts]
            if len(set(map(len, columns))) > 1:
                raise DataError("the declared columns differ in length. Pick one.", source=columns[0].label)
            # Rows that differ in shape go one at a time.
            single = any(column.ragged for column in columns)
            for block in blocks(columns):
                for run in [slice(row, row + 1) for row in range(len(block[0]))] if single else [slice(None)]:
                    yield self._pack(
                        [
                            stacked(column, backend, rows[run], (None, *column.item_shape))
                            for (column, backend), rows in zip(parts, block, strict=True)
                        ]
                    )

        specs = [tf.TensorSpec([None] + spec.shape[1:], spec.dtype) for spec in self._specs.values()]  # noqa: RUF005
        return tf.data.Dataset.from_generator(
            batches, args=[self._files.filename], output_signature=self._pack(specs)
        ).unbatch()

    def _pack(self, values: list[Any]) -> Any:
        return tuple(values) if self._table else values[0]

    def _described(self, describe: Callable[[Key | None], Any]) -> Any:
        if not self._table:
            return describe(next(iter(self._specs)))
        values = PerColumn(map(describe, self._specs))
        values.owner = self
        return values

    def _op(self, run: Callable[[bytes], Any], dtype: str, shape: list[int | None]) -> Any:
        tf = tensorflow()
        result = tf.numpy_function(run, [self._files.filename], tf.as_dtype(dtype), name=self._files.op_name)
        result.set_shape(shape)
        return result

    def _view(self, key: Key | None, filename: bytes) -> View:
        opened = self._files.open(filename)
        if key is None and opened.contents.main is None:
            raise UsageError(f"{opened.name} is a table. Pick one of its columns, {opened.columns}, with t('column').")
        if isinstance(key, int) and key not in opened.columns and key < len(opened.columns):
            key = opened.columns[key]
        return opened if key is None else opened(key)

    def _find(self, key: Key | None, filename: bytes) -> tuple[Column, TensorLibrary]:
        ((column, backend),) = self._view(key, filename).parts()
        spec, dtype = self._specs[key], tensor_dtype(column)
        if dtype != spec.dtype or not spec.shape[1:].is_compatible_with(column.item_shape):
            raise DataError(
                f"its rows are {dtype.name} of shape {column.item_shape}, but the graph declares "
                f"{spec.dtype.name} of shape {spec.shape[1:]}. Change the declaration.",
                source=column.label,
            )
        return column, backend


def _as_spec(declared: Any, kind: str) -> Any:
    tf = tensorflow()
    if isinstance(declared, tf.TensorSpec):
        return declared
    try:
        return tf.TensorSpec([None] * (1 + _ROW_RANKS[kind]) if kind in _ROW_RANKS else None, declared)
    except TypeError:
        raise UsageError(f"Declare a dtype, a tf.TensorSpec or a dict of them, not {reprlib.repr(declared)}.") from None
