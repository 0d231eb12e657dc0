"""A Spark DataFrame, or anything that Spark can load. Each partition is a task."""

import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from unischema.dataset.parquet.conforming import flatten, members_of
from unischema.engines import spark_internals
from unischema.engines.base import Batches, Engine
from unischema.engines.spark_errors import frame_errors
from unischema.errors import UnischemaError, UsageError, short_repr
from unischema.mapping.arrow_values import values_of
from unischema.mapping.samples import SampleBatch
from unischema.schema import Unischema
from unischema.schema.columns import one_chunk
from unischema.sources import files
from unischema.sources.base import TaskWriter, Urls
from unischema.sources.inputs import Input, Item, Listing, ReadContext, TaskInput
from unischema.sources.splits import SplitSource
from unischema.storage import Storage, urls
from unischema.storage.patterns import fixed_start

_PREVIEW_ROWS = 64
_PARTITION_POSITIONS = 10**12
_EXACT_JSON = (
    "map('timeZone', 'UTC', 'timestampFormat', 'y-M-d H:m:s.SSSSSS', 'timestampNTZFormat', 'y-M-d H:m:s.SSSSSS')"
)
_SECRET_OPTION = re.compile(r"password|secret|token|credential|key$|^user$", re.IGNORECASE)


@dataclass(frozen=True)
class SparkSource(SplitSource):
    """A `dataframe`, a catalog's `table`, or what `format` loads from `url` with `options`.

    Args:
        dataframe: A Spark DataFrame.
        url: What to load.
        format: A format of Spark's, such as "json".
        options: The format's options.
        table: A table of Spark's catalog.
        where: A SQL condition.
        select: Columns or SQL expressions.
        source_id: Your name for these rows, by which a rerun or an append knows them.
        splits: By split, its files, as paths or patterns that start at the folder `url`.
        **common: The options of every `Source`.

    Raises:
        UsageError: Not exactly one of `dataframe`, `table` and `format` is given. When the job runs: Spark refuses it.

    Example:
        >>> from unischema.sources import SparkSource
        >>> source = SparkSource(table="clicks", where="day = '2026-03-01'", source_id="2026-03-01")
        >>> source.check_append()  # passes: with a source_id, an append is safe to rerun
    """

    type_name: ClassVar[str] = "spark"
    repeatable: ClassVar[bool] = False

    dataframe: Any = field(default=None, repr=False)
    url: Urls | None = field(default=None, kw_only=True)
    format: str | None = field(default=None, kw_only=True)
    options: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)
    table: str | None = field(default=None, kw_only=True)
    where: str | None = field(default=None, kw_only=True)
    select: Sequence[str] | None = field(default=None, kw_only=True)
    source_id: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataframe is not None and not hasattr(self.dataframe, "mapInArrow"):
            raise UsageError(
                f"Expected a Spark DataFrame, not a {type(self.dataframe).__name__}. "
                "For files, give `url` and `format`."
            )
        loads = self.url is not None or self.format is not None
        if (self.dataframe is not None) + (self.table is not None) + loads != 1 or (loads and not self.format):
            raise UsageError("A spark source needs one of: a DataFrame, a `table`, or a `format` with its `url`.")
        if self.options and self.dataframe is not None:
            raise UsageError("`options` are for loading, and a DataFrame is loaded already. Remove them.")
        if isinstance(self.select, str):
            raise UsageError(f"`select` must be a list of columns or expressions, not {short_repr(self.select)}.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"dataframe": None, "options": {}}

    def describe(self) -> dict[str, Any]:
        options = {key: value for key, value in self.options.items() if not _SECRET_OPTION.search(key)}
        return super().describe() | {"options": options}

    def rows_checksum(self, listing: Listing, engine: Engine) -> str | None:
        """The count of the rows and the sum of their hashes, which don't depend on their order or their partitions."""
        if not self.source_id:
            return None
        frame = self._of_split(listing.inputs)._frame(engine)
        with frame_errors():
            # Spark's hash skips nulls and refuses maps. JSON by default drops a timestamp's microseconds.
            cells = (
                f"isnull({name}), "
                + (f"to_json(array({name}), {_EXACT_JSON})" if re.search("<|variant", kind) else name)
                for name, kind in ((quoted_column(name), kind) for name, kind in sorted(frame.dtypes))
            )
            (found,) = frame.selectExpr("count(*)", f"sum(cast(xxhash64({', '.join(cells)}) as decimal(20)))").collect()
        return files.digest(repr((sorted(frame.dtypes), *found)))

    def check_append(self) -> None:
        if not self.source_id:
            raise UsageError(
                "A spark source can't tell whether its rows were appended before. Give it a `source_id` that "
                "names them, such as the day that they are from."
            )

    def default_schema(self, storage: Storage) -> Unischema | None:
        if self.dataframe is None:
            return None
        from unischema.sources.frames import own_schema

        return own_schema(spark_internals.arrow_schema(self._frame(None).schema), "DataFrame")

    def _frame(self, engine: Engine | None) -> Any:
        """The rows to write. Only a DataFrame that was given needs no engine."""
        session = engine.spark.session_for(self.dataframe) if engine else None
        with frame_errors():
            frame = self.dataframe
            if frame is None and session is not None:
                # Spark's default is to turn a malformed line into a row of nulls.
                strict = {"mode": "FAILFAST"} if self.format in ("csv", "json", "xml") else {}
                reader = session.read.options(**(strict | dict(self.options)))
                frame = reader.table(self.table) if self.table else reader.load(self._paths(), self.format)
            frame = frame.where(self.where) if self.where else frame
            frame = frame.selectExpr(*self.select) if self.select else frame
            return _plain_columns(frame)

    def _paths(self) -> list[str] | None:
        if self.url is None:
            return None
        given = map(urls.normalize, [self.url] if isinstance(self.url, str | os.PathLike) else self.url)
        # Hadoop calls S3 s3a, and takes a bare path to lie in its default file system.
        return [f"file://{_escaped(url)}" if url.startswith("/") else re.sub("^s3://", "s3a://", url) for url in given]

    def discover(self, storage: Storage) -> list[Listing]:
        name = f"spark:{self.source_id or uuid.uuid4().hex}"
        return [Listing([Input(name, detail=split or "")], split) for split, _ in self.by_split()]

    def _of_split(self, inputs: Sequence[Input]) -> "SparkSource":
        return self.for_split(inputs[0].detail_as(str) or None)

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        frame = self._of_split(inputs)._frame(engine)
        count = max(engine.spark.count_partitions(frame), 1)
        # Each task carries the frame, so that `run`, on the driver, reads the same files that were listed now.
        return [TaskInput(inputs, frame, str(partition)) for partition in range(count)]

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        raise UnischemaError("A spark source's rows come from Spark, and only to the tasks that it starts.")

    def preview(self, listing: Listing, context: ReadContext, engine: Engine) -> Iterator[Item]:
        frame = self._of_split(listing.inputs)._frame(engine).limit(_PREVIEW_ROWS)
        for batches in engine.spark.map_partitions(lambda _, batches: list(batches), frame, 1, "Sampling").values():
            yield from _items(listing.inputs[0].id, 0, batches, self.transform is not None)

    def run(self, task: TaskWriter, work: Sequence[tuple[int, TaskInput]], engine: Engine) -> list[Any]:
        inputs, for_transform = work[0][1].inputs, self.transform is not None

        def write(partition: int, batches: Batches) -> Any:
            items = _items(inputs[0].id, partition, batches, for_transform)
            return task((partition, TaskInput(inputs, None, str(partition))), items)

        # Adaptive execution may settle on other partitions this time: never more, and any missing are empty.
        receipts = engine.spark.map_partitions(write, work[0][1].detail, len(work), "Writing")
        return [receipts.get(number) or write(number, ()) for number, _ in work]


def _escaped(path: str) -> str:
    """Escape glob characters in the literal part of a local path, so that Hadoop expands only the real pattern."""
    start = path if os.path.exists(path) else fixed_start(path, Storage())
    return re.sub(r"[*?\[\]{}]", r"\\\g<0>", start) + path[len(start) :]


def quoted_column(name: str) -> str:
    """A column's name as Spark SQL needs it, since the name may hold dots or backticks."""
    return f"`{name.replace('`', '``')}`"


def _plain_columns(frame: Any) -> Any:
    """The frame with Spark ML's vectors as arrays."""
    for column in frame.schema:
        if type(column.dataType).__name__ == "VectorUDT":
            from pyspark.ml.functions import vector_to_array

            frame = frame.withColumn(column.name, vector_to_array(quoted_column(column.name)))
    return frame


def _items(source: str, partition: int, batches: Batches, for_transform: bool) -> Iterator[Item]:
    """A transform is given lists of numbers as NumPy arrays."""
    position = partition * _PARTITION_POSITIONS
    for batch in batches:
        named = dict(zip(batch.schema.names, batch.columns, strict=True))
        if any(map(members_of, batch.schema)) and not for_transform:
            named |= {name: one_chunk(each) for name, each in flatten(pa.Table.from_batches([batch])).items()}
        positions = np.arange(position, position := position + batch.num_rows)
        yield SampleBatch(source, positions, {n: values_of(c) for n, c in named.items()} if for_transform else named)
