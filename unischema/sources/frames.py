"""pandas frames and Arrow tables, as batches of columns and a checksum of their values."""

import datetime
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.parquet.conforming import flatten, plain_column
from unischema.errors import UsageError
from unischema.formats.arrow_schema import infer_schema
from unischema.mapping.arrow_values import values_of
from unischema.schema import Unischema, columns

Batch = tuple[int, dict[str, pa.Array | NDArray[Any]]]
"""A number of rows, and their columns."""

_BATCH_BYTES = 4 << 20
_LEAST_ROWS = 1024


def as_frame_or_table(given: Any, schema: Unischema | None) -> Any:
    """A pandas frame, if a schema is declared for it; an Arrow table or stream; or None if it is none of those."""
    if hasattr(given, "iterrows") and hasattr(given, "index"):
        frame = given.reset_index() if any(name and name not in given for name in given.index.names) else given
        if not frame.columns.is_unique:
            raise UsageError("The frame has two columns of one name. Rename one.")
        try:
            return frame if schema else pa.Table.from_pandas(frame, preserve_index=False)
        except pa.ArrowException as error:
            raise UsageError(f"No schema can be told from the frame ({error}). Declare one.") from None
    if isinstance(given, pa.RecordBatch):
        given = pa.Table.from_batches([given])
    elif not isinstance(given, pa.Table | pa.RecordBatchReader):
        given = pa.table(given) if hasattr(given, "__arrow_c_stream__") else None
    if given is not None and len(set(given.schema.names)) < len(given.schema.names):
        raise UsageError("The table has two columns of one name. Rename one.")
    return given


def own_schema(stored: pa.Schema, kind_of_frame: str = "Table") -> Unischema:
    schema, unreadable = infer_schema(kind_of_frame, {f"the {kind_of_frame}": stored})
    for name, kind in unreadable.items():
        raise UsageError(f"No field can hold the column {name!r} ({kind}). Convert it, or declare a schema without it.")
    return schema


def arrow_batches(given: pa.Table | pa.RecordBatchReader) -> Iterator[Batch]:
    for batch in given.to_batches() if isinstance(given, pa.Table) else given:
        step = max(len(batch) * _BATCH_BYTES // max(batch.nbytes, 1) // _LEAST_ROWS, 1) * _LEAST_ROWS
        for start in range(0, len(batch), step):
            part = pa.Table.from_batches([batch.slice(start, step)])
            # A struct answers to paths, and its members to names such as `meta.width`.
            named = dict(zip(part.column_names, part.columns, strict=True)) | flatten(part)
            # Copies, because the pickle of a slice may hold its whole column.
            yield len(part), {n: pa.concat_arrays([plain_column(columns.one_chunk(c))]) for n, c in named.items()}


def frame_batches(frame: Any, schema: Unischema, in_format_2: bool = False) -> Iterator[Batch]:
    """A column of Python objects doesn't go through Arrow, which has no type for an image or a matrix."""
    is_light = not in_format_2 and all(field.stored_codec.is_scalar for field in schema.fields.values())
    step = _LEAST_ROWS * (16 if is_light else 1)
    for start in range(0, len(frame), step):
        part, values = frame.iloc[start : start + step], {}
        for name, series in part.items():
            field, missing = schema.fields.get(name), series.isna().to_numpy()
            # pandas writes NaN for a missing value. NaN becomes a null, except in a float field that isn't nullable.
            keeps_nan = field and field.type_name.startswith("float") and not field.nullable
            if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf" and (keeps_nan or not missing.any()):
                values[str(name)] = series.to_numpy().copy()
            elif not in_format_2 and _suits_arrow(series, missing):
                values[str(name)] = pa.concat_arrays([columns.one_chunk(pa.array(series, from_pandas=True))])
            else:
                cells = zip(series.tolist(), missing, strict=True)
                values[str(name)] = columns.object_column([None if is_missing else cell for cell, is_missing in cells])
        yield len(part), values


def _suits_arrow(series: Any, missing: NDArray[np.bool_]) -> bool:
    if series.dtype == object:
        return set(map(type, series[~missing].tolist())) == {datetime.date}
    return bool(series.dtype.kind in "biufM" or series.dtype == "string")


def arrow_batches_in_format_2(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The batches whose pickles named a table in a ledger of format 1 or 2."""
    for rows, held in batches:
        for start in range(0, rows, _LEAST_ROWS):
            values = {name: values_of(column[start : start + _LEAST_ROWS]) for name, column in held.items()}
            yield min(rows - start, _LEAST_ROWS), values


def value_bytes(column: pa.Array) -> Iterator[Any]:
    """Buffers that are equal for equal values. Arrow's own may hold anything behind a null."""
    kind = column.type
    yield np.packbits(columns.null_mask(column))
    column = column.drop_null() if column.null_count else column
    if columns.is_number(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        yield np.ascontiguousarray(columns.to_numpy(column)).view(np.uint8)
    elif columns.is_list(kind):
        yield columns.list_lengths(column).astype(np.int64)
        yield from value_bytes(column.flatten())
    elif kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        bounds = columns.offsets(column)
        yield from (np.diff(bounds).astype(np.int64), columns.binary_data(column)[bounds[0] : bounds[-1]])
    else:
        yield ascii(column.to_pylist()).encode()
