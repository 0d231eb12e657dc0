"""Reading one shuffled epoch: every kind of field, narrow and wide, through every interface."""

import atexit
import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.survey import inputs, plain_reader
from benchmarks.survey.case import Case, cached
from benchmarks.survey.plain_reader import BATCH_SIZE
from unischema import TransformSpec, WeightedSamplingReader, make_data_loader, make_dataset, make_reader, materialize
from unischema.sources import DatasetSource

_PEER = "pyarrow and NumPy by hand, on one thread"
_WIDE = 16
"""A wide dataset has this many copies of the columns, and so many times fewer rows."""
_ROWS = {
    "table": 500_000,
    "scalars": 2_000_000,
    "text": 500_000,
    "nulls": 1_000_000,
    "times": 2_000_000,
    "decimals": 200_000,
    "tokens": 400_000,
    "embeddings": 200_000,
    "arrays": 40_000,
    "jpeg": 30_000,
    "png": 10_000,
    "boxes and masks": 4_000,
}
_TARGETS = {"tokens": 1.5, "embeddings": 1.5, "table": 1.5}
_OF_THE_TABLE = {
    "scalars": ["id", "user", "price", "clicked"],
    "text": ["country", "title"],
    "nulls": ["count", "weight"],
    "times": ["day", "time"],
}
_FILL = {"count": 0, "place": ""}


def _columns(kind: str, rows: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values and the declaration of each field."""

    def files(name: str) -> pa.Array:
        return pa.array(itertools.islice(itertools.cycle(inputs.small_files(name)), rows))

    image = {"dtype": "uint8", "shape": [inputs.SIDE, inputs.SIDE, 3]}
    match kind:
        case "decimals":
            prices = pa.array([Decimal(cents).scaleb(-2) for cents in range(rows)], pa.decimal128(12, 2))
            return {"price": prices}, {"price": {"dtype": "decimal", "column_type": "decimal(12,2)"}}
        case "tokens":
            return {kind: inputs.tokens(rows)[kind]}, {kind: {"dtype": "int32", "shape": [None]}}
        case "embeddings":
            return {kind: inputs.embeddings(rows)["embedding"]}, {kind: {"dtype": "float32", "shape": [384]}}
        case "arrays":
            grids = pa.FixedSizeListArray.from_arrays(inputs.embeddings(rows)["embedding"].chunk(0).values, 16)
            return {kind: pa.FixedSizeListArray.from_arrays(grids, 24)}, {kind: {"dtype": "float32", "shape": [24, 16]}}
        case "jpeg" | "png":
            return {"image": files(kind)}, {"image": image | {"codec": kind}}
        case "boxes and masks":
            values = {"image": files("jpeg"), "mask": files("mask"), "boxes": pa.array([[[2, 4, 20, 24]] * 2] * rows)}
            mask = {"dtype": "uint8", "shape": [inputs.SIDE, inputs.SIDE], "codec": "png"}
            boxes = {"dtype": "float32", "shape": [None, 4]}
            return values, {"image": image | {"codec": "jpeg"}, "mask": mask, "boxes": boxes}
    table = inputs.table(rows)
    table = table.select(_OF_THE_TABLE.get(kind, table.column_names))
    return dict(zip(table.column_names, table.columns, strict=True)), inputs.fields_of(table)


@cached
def dataset(folder: Path, kind: str, rows: int, copies: int) -> None:
    values, fields = _columns(kind, rows)
    names = {f"{name}{copy or ''}": name for copy in range(copies) for name in values}
    table, schema = pa.table({n: values[name] for n, name in names.items()}), {n: fields[m] for n, m in names.items()}
    materialize(table, {"fields": schema}, folder / "rows", engine="local")
    if kind == "boxes and masks":
        links = {n: {"follows": n.replace(m, "image")} for n, m in names.items() if m != "image"}
        links = {name: link | ({"box": "xyxy"} if "boxes" in name else {}) for name, link in links.items()}
        (folder / "rows").rename(folder / "unlinked")
        materialize(DatasetSource(folder / "unlinked", fields=links), None, folder / "rows", engine="local")


def _count(items: Iterable[Any]) -> int:
    return sum(1 for _ in items)


def _tensor_options(reader: Any) -> dict[str, Any]:
    fills = {name: _FILL[kind] for name in reader.schema.fields if (kind := name.rstrip("0123456789")) in _FILL}
    return {"variable_shapes": "padded", "null_fill": fills}


def _through_reader_dataset(reader: Any) -> Iterable[Any]:
    import torch

    from unischema.adapters.torch import ReaderDataset

    return torch.utils.data.DataLoader(ReaderDataset(reader, **_tensor_options(reader)), batch_size=None)


def _plain_to_torch(batches: Iterable[dict]) -> Iterable[Any]:
    import torch

    for batch in batches:
        yield {name: each.tolist() if each.dtype == object else torch.from_numpy(each) for name, each in batch.items()}


def _plain_to_data_loader(batches: Iterable[dict]) -> Iterable[Any]:
    import torch

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[Any]:
            return iter(_plain_to_torch(batches))

    return torch.utils.data.DataLoader(Batches(), batch_size=None)


def _plain_to_tensorflow(batches: Iterator[dict]) -> Iterable[Any]:
    import tensorflow as tf

    def as_tensors(batch: dict) -> dict:
        return {name: each.astype(str) if isinstance(each[0], Decimal) else each for name, each in batch.items()}

    first = next(batches := map(as_tensors, batches))
    specs = {name: tf.TensorSpec([None] * each.ndim, tf.constant(each).dtype) for name, each in first.items()}
    return tf.data.Dataset.from_generator(lambda: itertools.chain([first], batches), output_signature=specs)


_INTERFACES: dict[str, tuple[Callable[..., Iterable[Any]], Callable[..., Iterable[Any]]]] = {
    "NumPy": (iter, iter),
    "make_data_loader": (lambda reader: make_data_loader(reader, **_tensor_options(reader)), _plain_to_torch),
    "ReaderDataset": (_through_reader_dataset, _plain_to_data_loader),
    "tf.data": (lambda reader: make_dataset(reader, **_tensor_options(reader)), _plain_to_tensorflow),
}


def _files(kind: str, rows: int, copies: int = 1) -> list[Path]:
    return sorted(dataset(kind, rows, copies).glob("rows/*.parquet"))


def _reader(kind: str, rows: int, copies: int = 1, **options: Any) -> Any:
    return make_reader(dataset(kind, rows, copies) / "rows", **{"batch_size": BATCH_SIZE, "seed": 0} | options)


def _epoch(interface: str, kind: str, copies: int) -> Case:
    (adapt, adapt_plain), size = _INTERFACES[interface], 48 if kind == "boxes and masks" else None

    def ours(rows: int, _: Path) -> None:
        with _reader(kind, rows, copies, image_size=size) as reader:
            assert _count(adapt(reader)) == -(-rows // BATCH_SIZE)

    def peer(rows: int, _: Path) -> None:
        _count(adapt_plain(plain_reader.batches(_files(kind, rows, copies), size=size)))

    target = _TARGETS.get(kind) if interface == "make_data_loader" and copies == 1 else None
    return Case(f"{interface}: {kind}{', wide' * (copies > 1)}", _ROWS[kind] // copies, ours, _PEER, peer, target)


def through(*interfaces: str) -> Iterator[Case]:
    return itertools.starmap(_epoch, itertools.product(interfaces, _ROWS, (1, _WIDE)))


def _doubled(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"price": row["price"] * 2}


def _mixed(rows: int, _: Path) -> None:
    with WeightedSamplingReader([_reader("table", rows // 2), _reader("table", rows // 2)], [0.5, 0.5]) as mix:
        _count(mix)


def _mixed_by_hand(rows: int, _: Path) -> None:
    streams, random = [plain_reader.batches(_files("table", rows // 2)) for _ in range(2)], np.random.default_rng(0)
    while next(streams[random.integers(2)], None):
        pass


def _rows_by_hand(rows: int, _: Path) -> None:
    for batch in plain_reader.batches(_files("scalars", rows)):
        _count(_doubled(dict(zip(batch, row, strict=True))) for row in zip(*batch.values(), strict=True))


@functools.cache
def _minio() -> Any:
    from tests.support.services import s3

    atexit.register((stack := contextlib.ExitStack()).close)
    return stack.enter_context(s3.minio_server(Path(stack.enter_context(tempfile.TemporaryDirectory()))))


@functools.cache
def _uploaded(kind: str, rows: int) -> str:
    _minio().upload(dataset(kind, rows, 1) / "rows", url := f"{_minio().new_bucket()}/rows")
    return url


def _from_minio(kind: str) -> Case:
    def ours(rows: int, _: Path) -> None:
        with make_reader(_uploaded(kind, rows), batch_size=BATCH_SIZE, storage_options=_minio().options) as reader:
            _count(reader)

    def peer(rows: int, _: Path) -> None:
        from pyarrow.fs import S3FileSystem

        url, given = _uploaded(kind, rows).removeprefix("s3://"), _minio().options
        keys = {"access_key": given["key"], "secret_key": given["secret"], "region": "us-east-1"}
        store = S3FileSystem(endpoint_override=given["endpoint_url"], **keys)
        _count(plain_reader.batches([store.open_input_file(f"{url}/{file.name}") for file in _files(kind, rows)]))

    return Case(f"NumPy: {kind} from MinIO", _ROWS[kind], ours, _PEER, peer)


def other_cases() -> Iterator[Case]:
    def read(kind: str, **options: Any) -> Callable[[int, Path], int]:
        return lambda rows, _: _count(_reader(kind, rows, **options))

    for name, condition, expression in (
        ("a filter on text", ("country", "=", "DE"), pc.field("country") == "DE"),
        ("a filter on numbers", ("score", "<", 0.9), pc.field("score") < 0.9),
    ):
        yield Case(
            f"NumPy: {name}",
            _ROWS["table"],
            read("table", filters=[condition]),
            _PEER,
            lambda rows, _, where=expression: _count(plain_reader.batches(_files("table", rows), where)),
        )
    yield Case("NumPy: a mix of two readers", _ROWS["table"], _mixed, _PEER, _mixed_by_hand)
    by_row = read("scalars", batch_size=None, is_batch=False, transform_spec=TransformSpec(_doubled))
    yield Case("NumPy: single rows, with a transform", 200_000, by_row, _PEER, _rows_by_hand)
    yield from map(_from_minio, ("table", "embeddings", "jpeg"))
