"""The step that decodes each remaining field with its codec."""

import numpy as np
from numpy.typing import NDArray

from unischema.read.decode.cells import Cells, LooseCells, Rows, SideIndexOf, as_array
from unischema.read.decode.layout import OutputLayout
from unischema.read.decode.step import Step, StepInput
from unischema.schema import Unischema, UnischemaField, columns
from unischema.schema.codecs.indexed import IndexedCodec
from unischema.schema.codecs.scalar import ScalarCodec
from unischema.schema.ragged import Batch


class DecodeFields(Step):
    def __init__(self, given: StepInput) -> None:
        self.decodes, self._uses_codecs = given.undecoded, given.options.decode
        fields = [field if self._uses_codecs else _as_stored(field) for field in given.schema.fields.values()]
        self._scalars = {name for name, field in given.schema.fields.items() if field.stored_codec.is_scalar}
        self.layout = OutputLayout(Unischema(given.schema.name, fields))
        own = [field for field in fields if field.name in self.decodes]
        # Text stays in Arrow until its batch is due, where it takes less memory and is picked without the GIL.
        plain = [f for f in own if f.is_fixed_shape and f.stored_codec.is_dense and not f.array_dtype.hasobject]
        self.dense = [field for field in plain if field.name not in given.encoded]
        dense = set(self.dense)
        self._late = [field for field in own if field not in dense]
        names = [field.name for field in self._late]
        indexed = [
            f for f in self._late if isinstance(f.stored_codec, IndexedCodec) and f.name in given.table.side_indexed
        ]
        self.encoded = [*names, *(SideIndexOf(f.name, at_any_cost=bool(f.stored_codec.file_format)) for f in indexed)]
        self.is_slow = not all(field.stored_codec.is_native for field in self._late)

    def __call__(self, rows: Rows, seeds: NDArray[np.uint64], batch_size: int | None) -> dict[str, Batch]:
        return {
            field.name: _decoded(field, rows)
            if self._uses_codecs or field.name in self._scalars
            else _as_lists(field, rows.encoded[field.name])
            for field in self._late
        }


def _as_stored(field: UnischemaField) -> UnischemaField:
    codec = field.stored_codec
    if codec.is_scalar:
        return field
    if codec.is_native:
        return field._replace(shape=(None,) * len(field.shape), codec=codec)
    return UnischemaField(field.name, bytes, nullable=field.nullable)


def _decoded(field: UnischemaField, rows: Rows) -> Batch:
    cells = rows.encoded[field.name]
    is_bytes = field.type_name == "bytes" and type(field.stored_codec) is ScalarCodec
    if is_bytes and isinstance(cells, LooseCells) and (field.nullable or not cells.nulls.any()):
        return _as_lists(field, cells)
    is_whole = isinstance(cells, LooseCells) and not (field.nullable or cells.nulls.any())
    if is_whole and (batch := field.decode_views(cells.views)) is not None:
        return batch
    return field.decode_batch(as_array(cells), rows.side_indexes(field.name))


def _as_lists(field: UnischemaField, cells: Cells) -> Batch:
    if isinstance(cells, LooseCells):
        nulls = cells.nulls
        listed = [None if null else _as_bytes(view) for view, null in zip(cells.views, nulls.tolist(), strict=True)]
    else:
        nulls, listed = columns.null_mask(cells), cells.to_pylist()
    values = np.fromiter(listed, object, len(listed))
    return columns.masked(values, nulls) if field.nullable else values


def _as_bytes(view: memoryview) -> bytes:
    """A cell that was fetched on its own needs no copy."""
    return view.obj if type(view.obj) is bytes and len(view.obj) == len(view) else bytes(view)
