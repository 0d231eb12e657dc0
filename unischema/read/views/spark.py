"""A table as a Spark DataFrame. Its tasks read as our reader does, so they follow parts that move."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.table import Table
from unischema.engines.spark_frames import frame_of
from unischema.errors import DataError
from unischema.options import require
from unischema.read.decode.origins import Origins
from unischema.read.select.picking import stored_columns
from unischema.schema import Unischema, columns

_WANTED_TASKS = 64
_LEAST_TASK_BYTES = 4 << 20
_MOST_TASK_BYTES = 128 << 20


def spark_frame(
    session: Any, table: Table, names: Sequence[str], origins: Origins, chosen: NDArray[np.int64] | None
) -> Any:
    """`chosen` are the ascending numbers of the rows to give, or None for all."""
    types = require("pyspark.sql.types", "spark", "to_spark()")
    origins.check_recorded(table, np.flatnonzero(table.group_rows))
    schema = Unischema(table.schema.name, [*(table.schema.fields[name] for name in names), *origins.fields])
    # Every column is nullable, as when Spark reads Parquet itself.
    declared = types.StructType([types.StructField(each.name, each.dataType) for each in schema.as_spark_schema()])
    sent = pa.schema([(each.name, _spark_form(each.type)) for each in schema.as_arrow_schema()])
    bounds = [table.group_starts[[groups.start, groups.stop]].tolist() for groups in _task_groups(table)]
    tasks = [range(*each) if chosen is None else chosen[slice(*chosen.searchsorted(each))] for each in bounds]
    read = functools.partial(_read, table, names, origins, sent, tasks)
    return frame_of(session, read, len(tasks), declared, table.files[0].url if table.version is None else table.url)


def _task_groups(table: Table) -> list[range]:
    size = min(max(int(table.group_bytes.sum()) // _WANTED_TASKS, _LEAST_TASK_BYTES), _MOST_TASK_BYTES)
    _, firsts = np.unique((np.cumsum(table.group_bytes) - table.group_bytes) // size, return_index=True)
    return list(itertools.starmap(range, itertools.pairwise([*firsts.tolist(), len(table.group_rows)]))) or [range(0)]


def _spark_form(kind: pa.DataType) -> pa.DataType:
    """The Arrow type in which Spark takes a column."""
    if pa.types.is_list(kind):
        return pa.list_(_spark_form(kind.value_type))
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    return pa.decimal128(20, 0) if pa.types.is_uint64(kind) else kind


def _read(
    table: Table, names: Sequence[str], origins: Origins, sent: pa.Schema, tasks: Sequence[Any], task: int
) -> Iterator[pa.RecordBatch]:
    for group, rows, found in stored_columns(table, names, tasks[task]):
        with table.naming(group):
            for name, values in origins.values(table, rows).items():
                found[name] = _texts(values) if values.dtype == object else columns.from_numpy(values)
            batch = pa.RecordBatch.from_arrays([_cast(found[each.name], each) for each in sent], schema=sent)
        yield batch


def _texts(values: Any) -> pa.Array:
    # A file's name needn't be UTF-8, but Spark's text must.
    return columns.binary_from_cells([text.encode(errors="backslashreplace") for text in values], pa.string())


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return column if column.type == field.type else column.cast(field.type)
    except pa.ArrowInvalid as error:
        remedy = "Leave it out of schema_fields, or use to_arrow."
        raise DataError(f"Spark can't hold its values ({error}). {remedy}", field=field.name) from None
