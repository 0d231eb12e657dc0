"""The lengths of rows, for `bucket_by`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.media_cells import media_in
from unischema.dataset.table import Table
from unischema.errors import UsageError
from unischema.options import suggest
from unischema.read.decode.batches import as_rows
from unischema.read.fetch.held import take_rows
from unischema.read.select.selection import Selection
from unischema.schema import columns
from unischema.schema.codecs.media import MediaCodec


@dataclass(frozen=True)
class RowLengths:
    """They are looked up a row group at a time, as the reader gets there. A null has the length 0."""

    table: Table
    selection: Selection
    name: str

    def __post_init__(self) -> None:
        if (field := self.table.schema.fields.get(self.name)) is None:
            raise UsageError(
                f"bucket_by: there is no field {self.name!r}. {suggest(self.name, self.table.schema.fields)}"
            )
        is_length = not field.shape and (field.array_dtype.kind in "iu" or field.type_name in ("str", "bytes"))
        if not is_length and field.shape[:1] != (None,):
            raise UsageError(
                f"bucket_by needs a field whose length varies, or an integer field that holds a length; "
                f"{self.name!r} is {field.type_name} of the shape {field.shape}."
            )
        if self.selection.span > 1:
            raise UsageError("bucket_by sorts single rows, so it can't go with an NGram. Drop one.")

    def __call__(self, group: int, members: NDArray[np.int64] | None) -> NDArray[np.int64]:
        table, field = self.table, self.table.schema.fields[self.name]
        rows, _ = self.selection.rows_for(group, members)
        if isinstance(codec := field.stored_codec, MediaCodec):
            found = media_in(table, self.name, table.rows_of(group)[slice(None) if rows is None else rows])
            return np.array([codec.length(each[1]) if each else 0 for each in found], np.int64)
        column = take_rows(table.read(group, [self.name])[self.name], rows)
        if not codec.is_native:
            values = as_rows(field.decode_column(column))
            return np.array([0 if value is None else len(value) for value in values], np.int64)
        lengths = columns.to_numpy(column) if columns.is_number(column.type) else columns.list_lengths(column)
        return np.where(columns.null_mask(column), 0, lengths).astype(np.int64)
