"""`open_dataset`: rows by their numbers."""

from __future__ import annotations

import contextlib
import functools
import operator
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.table import Table
from unischema.errors import UsageError, short_repr
from unischema.formats.opening import open_table
from unischema.options import require
from unischema.read.dataset_rows import as_dicts, dataset_row_type, is_for_transformers, register_with_torch
from unischema.read.decode import batches
from unischema.read.decode.decoder import Decoder
from unischema.read.decode.faults import RowFault
from unischema.read.decode.layout import OutputLayout
from unischema.read.decode.ngram import NGram
from unischema.read.factory import warn_of_unreadable
from unischema.read.fetch.cache import fetch_threads
from unischema.read.fetch.rows import RowFetcher
from unischema.read.legacy import storage_options_from
from unischema.read.options import DecodeOptions, EpochOptions
from unischema.read.purges import PurgeWatch
from unischema.read.select.picking import rows_meeting
from unischema.read.torch_loaders import accelerate_loader, worker_info
from unischema.read.worker_shared import WorkerShared
from unischema.schema import Unischema
from unischema.schema.columns import object_column
from unischema.storage import Storage
from unischema.storage.urls import UrlLike

_ITERATION_ROWS = 256
_NOTEBOOK_ROWS = 8


def open_dataset(
    url: UrlLike | Sequence[UrlLike],
    version: int | str | None = None,
    *,
    schema_fields: Iterable[Any] | None = None,
    filters: Any = None,
    decode: bool = True,
    image_size: Any = None,
    clip: Any = None,
    data_format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    usage: str | None = None,
    schema: Any = None,
) -> Dataset:
    """Open anything that `make_reader` does, for access by row number.

    Args:
        url: A dataset, a Petastorm, CarbonData or Parquet folder, a `.manifest`, or a list of files.
        version: A version's number or tag. By default the latest.
        schema_fields: Fields, names, or regular expressions for whole names. By default all.
            "__row__" adds `row_number`, a row's place in the version, and "__source__" adds `source_url`.
        filters: Which rows to open, as for `make_reader`. They are numbered from 0, but "__row__" stays as it was.
        decode: False gives images and arrays as the bytes stored.
        image_size: `(height, width)`, a `Resize` or a `RandomResizedCrop`, applied while decoding.
        clip: A `Clip`, or a dict of those by field: the piece of each sound or video to decode.
        data_format: "parquet" or "carbon". By default it is detected.
        storage_options: Settings of the store, such as its endpoint and keys.
        usage: For a `.manifest`: read only its lines with this `usage`.
        schema: A `Unischema` that decodes files which have no manifest.

    Raises:
        UsageError: An argument is invalid.
        NotFoundError: There is no such dataset or version.
        SchemaError: A field isn't in the dataset.

    Example:
        >>> from unischema import open_dataset
        >>> ds = open_dataset("digits", schema_fields=["idx", "image"])
        >>> len(ds), ds.version, ds[7].image.shape
        (20, 1, (28, 28))
    """
    if NGram.of(schema_fields):
        raise UsageError("open_dataset yields single rows. For an NGram, use make_reader.")
    storage = Storage(storage_options_from(storage_options, None, {}))
    table = open_table(url, storage, version, data_format, usage, schema)
    if schema_fields is None:
        warn_of_unreadable(table)
    chosen = None if filters is None else rows_meeting(table, filters)
    return Dataset(table, DecodeOptions(schema_fields, decode, image_size, clip=clip), chosen)


def row_fetcher(table: Table) -> Callable[[int, Sequence[str]], dict[str, Any]]:
    """A function that gives some fields of one row."""
    opened = functools.cache(lambda names: Dataset(table, DecodeOptions(names)))

    def fetch(row: int, names: Sequence[str]) -> dict[str, Any]:
        dataset = opened(tuple(names)) if names else None
        return dict(zip(dataset.schema.fields, dataset[row], strict=True)) if dataset is not None else {}

    return fetch


@dataclass
class _Crops:
    """What `set_epoch` last set."""

    seed: int | None = None
    epoch: int = 0


class Dataset:
    """`ds[i]` is a row; `ds[a:b]` and `ds.take(indices)` are batches. Picklable and thread-safe.

    A row with large cells, such as photos, costs its own bytes. Other rows cost their row group, which is then kept.
    Make one with `open_dataset`.

    Raises:
        IndexError: There is no such row.

    Example:
        >>> from unischema import open_dataset
        >>> ds = open_dataset("digits")
        >>> int(ds[-1].idx), ds[2:5].idx.tolist()
        (19, [2, 3, 4])
    """

    def __init__(self, table: Table, decoding: DecodeOptions, chosen: NDArray[np.int64] | None = None) -> None:
        self._chosen = chosen
        self._table, self._decoder = table, Decoder(table, decoding)
        self._fetcher = RowFetcher(table)
        self._threads = fetch_threads(table)
        self._purges = PurgeWatch(table)
        self._crops = WorkerShared(_Crops()) if self._decoder.is_random else None
        self._was_for_transformers = False

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_row_type"}
        return state | {"_was_for_transformers": self._is_for_transformers()}

    def set_epoch(self, epoch: int, seed: int = 0) -> None:
        """From now on, crop rows as a reader with this seed does in that epoch. This reaches all DataLoader workers.

        Until it is called, a row gets a new random crop each time it is read.

        Args:
            epoch: The epoch's number.
            seed: The reader's seed.

        Raises:
            UsageError: One of them isn't a whole number from 0.
        """
        options = EpochOptions(first=epoch, seed=seed)
        if self._crops is not None:
            with self._crops.locked() as crops:
                crops.seed, crops.epoch = options.seed or 0, options.first

    def _seed_and_epoch(self) -> tuple[int, int]:
        if self._crops is None:
            return 0, 0
        with self._crops.locked() as crops:
            if crops.seed is not None:
                return crops.seed, crops.epoch
        # As in torchvision's transforms, `torch.manual_seed` decides the crops, and each worker has its own stream.
        torch = sys.modules.get("torch")
        return int(torch.randint(1 << 62, (), device="cpu")) if torch else secrets.randbits(62), 0

    def _is_for_transformers(self) -> bool:
        """A spawned worker can't see the loader, so it uses the answer from when the dataset was pickled."""
        return is_for_transformers(accelerate_loader(self)) or (self._was_for_transformers and bool(worker_info()))

    def __len__(self) -> int:
        return self._table.num_rows if self._chosen is None else len(self._chosen)

    def __repr__(self) -> str:
        return f"<Dataset {self._table}: {len(self):,} rows of {', '.join(self.schema.fields)}>"

    @property
    def schema(self) -> Unischema:
        """The fields of the rows as they are given."""
        return self._decoder.layout.schema

    @property
    def version(self) -> int | None:
        """The version that is open, or None for files without a manifest."""
        return self._table.version

    @property
    def classes(self) -> dict[str, dict[int, str]]:
        """For each field with a class map, the name of each id."""
        return {name: dict(classes) for name, classes in self._table.classes.items()}

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self))))
        if isinstance(index, list | range) or np.ndim(index) == 1:
            return self.take(index)
        try:
            number = operator.index(index)
        except TypeError:
            raise TypeError(
                f"A dataset takes a row's number, a slice or a list of numbers, not {short_repr(index)}."
            ) from None
        return self._as_rows(self.take([number]))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """PyTorch's DataLoader gets a batch's rows through this."""
        rows = self._as_rows(self.take(indices))
        register_with_torch()
        return as_dicts(rows) if self._is_for_transformers() else rows

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ITERATION_ROWS):
            yield from self._as_rows(self[start : start + _ITERATION_ROWS])

    def take(self, indices: Any, fields: Iterable[Any] | None = None) -> Any:
        """A batch of rows, in the order given.

        Args:
            indices: Row numbers, which may repeat or count from the end; or a bool for every row.
            fields: The fields to fetch. By default all that were opened.

        Raises:
            IndexError: There is no such row.
            TypeError: The numbers aren't a flat list of integers.
            DataError: A row is damaged.

        Example:
            >>> from unischema import open_dataset
            >>> open_dataset("digits").take([9, 2, 2], fields=["idx"]).idx.tolist()
            [9, 2, 2]
        """
        if fields is None:
            return self._take(indices, self._decoder)
        decoder, layout = self._decoder_for(fields)
        found = dict(zip(decoder.layout.column_names, self._take(indices, decoder), strict=True))
        return layout.assemble(found[name] for name in layout.column_names)

    def _take(self, indices: Any, decoder: Decoder) -> Any:
        wanted = self._row_numbers(indices)
        wanted = wanted if self._chosen is None else self._chosen[wanted]
        if not len(wanted):
            empty = [(batches.empty_batch(field, 0), field.nullable) for field in decoder.layout.fields]
            return decoder.layout.assemble(np.ma.MaskedArray(batch) if mask else batch for batch, mask in empty)
        self._purges.check()
        rows = self._fetcher.fetch(wanted, decoder.dense, decoder.encoded, self._threads)
        rows.decoded |= decoder.origins.values(self._table, rows.row_ids)
        try:
            return decoder.layout.assemble(map(batches.for_user, decoder(rows, *self._seed_and_epoch(), len(wanted))))
        except RowFault as fault:
            raise fault.located(self._table) from None

    def to_arrow(self) -> Any:
        """This version as a `pyarrow.dataset.Dataset`, which DuckDB and Polars scan, also while jobs run.

        It has the stored columns of `schema_fields`, so images and arrays are bytes.

        Raises:
            UsageError: `filters`, `image_size`, "__row__" or "__source__" was asked for; the files are CarbonData;
                or, in files that others wrote, a field is in a struct or an extension type.

        Example:
            >>> import pyarrow.compute as pc
            >>> from unischema import open_dataset
            >>> digits = open_dataset("digits", version=1, schema_fields=["idx"]).to_arrow()
            >>> digits.to_table(filter=pc.field("idx") > 17).to_pydict()
            {'idx': [18, 19]}
        """
        from unischema.read.views.arrow import arrow_dataset

        self._check_not_resized("to_arrow")
        if self._chosen is not None:
            raise UsageError("to_arrow gives all rows. Open the dataset without filters, and filter in your query.")
        if asked := self._decoder.origins.asked:
            raise UsageError(f"to_arrow gives stored columns, which {asked[0]} isn't. Leave it out, or use to_spark.")
        return arrow_dataset(self._table, self._decoder.stored_names)

    def to_spark(self, spark: Any) -> Any:
        """This version as a Spark DataFrame, which stays right while jobs run.

        It has the stored columns of `schema_fields`, so images and arrays are bytes. Every query reads all of them.

        Args:
            spark: A `SparkSession`, classic or of Spark Connect.

        Raises:
            UsageError: `image_size` was asked for, or the executors can't see the dataset.
            MissingDependencyError: The driver or the executors lack a library.

        Example:
            >>> from unischema import open_dataset
            >>> def count_sevens(spark):
            ...     return open_dataset("digits", schema_fields=["digit"]).to_spark(spark).where("digit = 7").count()
        """
        from unischema.read.views.spark import spark_frame

        self._check_not_resized("to_spark")
        return spark_frame(spark, self._table, self._decoder.stored_names, self._decoder.origins, self._chosen)

    def to_pandas(self) -> Any:
        """All the rows in memory, as a pandas DataFrame. `schema_fields` and `filters` choose what it holds.

        Images and arrays are decoded, one NumPy array in each cell, unless the dataset was opened with `decode=False`.

        Raises:
            MissingDependencyError: pandas isn't installed.

        Example:
            >>> from unischema import open_dataset
            >>> frame = open_dataset("digits", schema_fields=["idx"], filters=[("idx", ">", 17)]).to_pandas()
            >>> frame["idx"].tolist()
            [18, 19]
        """
        pandas = require("pandas", "spark", "to_pandas()")

        def series(batch: Any) -> Any:
            if batch.ndim > 1:
                return object_column(batches.as_rows(batch))
            values, nulls = np.ma.getdata(batch), np.ma.getmaskarray(batch)
            # As floats, which pandas would otherwise make of integers with nulls, large ones would be rounded.
            column = pandas.Series(pandas.array(values) if nulls.any() and values.dtype.kind in "biu" else values)
            return column.mask(nulls) if nulls.any() else column

        return pandas.DataFrame(dict(zip(self.schema.fields, map(series, self[:]), strict=True)))

    def preview(
        self,
        rows: int = 24,
        *,
        sort: str | None = None,
        show: Sequence[str] | None = None,
        field: str | None = None,
        tile: int = 200,
        seed: int = 0,
    ) -> Any:
        """A contact sheet of some rows with their labels, boxes and masks, as a Pillow image that a notebook shows.

        Its `info["rows"]` lists the rows' numbers in the version.

        Args:
            rows: How many to draw.
            sort: Draw the rows with the least values of this field; or, after a minus as in "-loss", the greatest.
                By default the rows are a random sample.
            show: The fields for the captions. By default the labels and the first scalars.
            field: The field to draw. By default the first image, video or sound.
            tile: The side of each picture, in pixels.
            seed: Another seed draws another sample.

        Raises:
            UsageError: An argument is wrong, or the dataset has nothing to draw.

        Example:
            >>> from unischema import open_dataset
            >>> open_dataset("digits").preview(3, sort="-idx").info["rows"]
            [19, 18, 17]
        """
        from unischema.read.views.preview import SheetOptions, contact_sheet

        options = SheetOptions(rows, seed, field, tile, sort, show)
        sheet, sheet_rows = contact_sheet(self._table, row_fetcher(self._table), self._chosen, options)
        sheet.info["rows"] = sheet_rows
        return sheet

    def _repr_html_(self) -> str:
        from unischema.read.views.summary import as_html

        sheet = None
        with contextlib.suppress(UsageError):  # a table has nothing to draw
            sheet = self.preview(_NOTEBOOK_ROWS, tile=128)
        return as_html(self._table, self.schema, len(self), sheet)

    def _check_not_resized(self, call: str) -> None:
        for option in ("image_size", "clip"):
            if getattr(self._decoder.options, option) is not None:
                raise UsageError(f"{call} gives files as they are stored. Open the dataset without {option}.")

    def _decoder_for(self, fields: Iterable[Any]) -> tuple[Decoder, OutputLayout]:
        """A decoder that gives at least these fields, and the layout of just these."""
        origins = self._decoder.origins
        asked_as = {field.name: name for name, field in zip(origins.asked, origins.fields, strict=True)}
        given_as = {name: field for field, name in asked_as.items()}
        listed = [fields] if isinstance(fields, str) else fields
        view = self.schema.create_schema_view(given_as.get(f, f) if isinstance(f, str) else f for f in listed)
        stored_as = asked_as | {new: old for step in self._decoder.steps for new, old in step.made_from.items()}
        names, options = list(dict.fromkeys(stored_as.get(name, name) for name in view.fields)), self._decoder.options
        changed = {name for step in self._decoder.steps[:-1] for name in step.decodes}
        if changed.isdisjoint(names):
            options = replace(options, image_size=None, clip=None)
        elif options.clip is not None:  # `image_size` and `clip` each need a field to apply to
            names = list(dict.fromkeys([*names, *sorted(changed)]))
        return Decoder(self._table, replace(options, schema_fields=names)), OutputLayout(view)

    @functools.cached_property
    def _row_type(self) -> Any:
        return dataset_row_type(self._decoder.layout.fields)

    def _as_rows(self, batch: Any) -> list[Any]:
        make_row = functools.partial(tuple.__new__, self._row_type)
        return list(map(make_row, zip(*map(batches.as_rows, batch), strict=True)))

    def _row_numbers(self, indices: Any) -> NDArray[np.int64]:
        numbers = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if numbers.dtype == np.bool_ and numbers.shape == (len(self),):
            return np.flatnonzero(numbers)
        whole = numbers.dtype.kind in "iu" or all(type(number) is int for number in numbers.ravel().tolist())
        if numbers.ndim != 1 or not whole:
            raise TypeError(
                f"Row numbers must be a flat list of integers, not {numbers.dtype} of shape {numbers.shape}."
            )
        for extreme in (int(numbers.min()), int(numbers.max())) if len(numbers) else ():
            if not -len(self) <= extreme < len(self):
                raise IndexError(f"There is no row {extreme}: {self._table} has {len(self):,} rows.")
        return numbers.astype(np.int64) % max(len(self), 1)
