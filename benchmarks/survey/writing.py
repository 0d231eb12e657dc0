"""Writing on the local engine: every source type, and the other ways to hand `materialize` rows."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.survey import inputs
from benchmarks.survey import plain_writers as plain
from benchmarks.survey.case import Case, Contender
from unischema import materialize, sources

IMAGE = {"dtype": "uint8", "shape": [None, None, 3], "codec": "jpeg"}
_LABELLED = {"image": IMAGE, "label": "int64"}
_DETECTION = {"image": IMAGE, "boxes": {"dtype": "float32", "shape": [None, 4]}}
_DETECTION |= {"labels": {"dtype": "int64", "shape": [None]}}
_SEGMENTATION = {"image": IMAGE, "mask": {"dtype": "uint8", "shape": [None, None], "codec": "png"}}
_BY_HAND = "a loop into pyarrow that decodes each image, on all cores"
_TAR_LOOP = "a `tarfile` loop into pyarrow, unchecked, on all cores"


def ours(source_for: Callable[[int], Any], fields: dict[str, Any] | None, **options: Any) -> Contender:
    def write(rows: int, output: Path) -> None:
        result = materialize(source_for(rows), fields and {"fields": fields}, output, engine="local", **options)
        assert sum(dataset.rows for dataset in result.datasets) == rows

    return write


def _csv(name: str, rows: int, copies: int, order: str = "", target: float | None = None, **options: Any) -> Case:
    def path(rows: int) -> Path:
        return inputs.csv(rows, copies) / "table.csv"

    fields = inputs.fields_of(inputs.table(1000, copies))
    return Case(
        name,
        rows,
        ours(lambda rows: sources.TableSource(path(rows)), fields, **options),
        "DuckDB's `COPY`",
        lambda rows, output: plain.duckdb_copy(f"FROM '{path(rows)}' {order}", output),
        target,
    )


def _parquet(kind: str, rows: int, target: float | None = None) -> Case:
    return Case(
        f"dataset: Parquet of {kind}",
        rows,
        ours(lambda rows: sources.DatasetSource(inputs.parquet(kind, rows)), None),
        "DuckDB's `COPY`",
        lambda rows, output: plain.duckdb_copy(f"FROM '{inputs.parquet(kind, rows)}/*.parquet'", output),
        target,
    )


def _tars(name: str, rows: int, tars: Callable[[int], Path], target: float | None, **options: Any) -> Case:
    is_small, max_side = tars is inputs.small_tars, options.pop("max_side", None)
    fields = _LABELLED | {"key": "str"} | ({"caption": "str", "score": "float64"} if is_small else {})
    rules = {"image": {"from": "jpg", "max_side": max_side} if max_side else "jpg", "label": "cls", "key": "__key__"}
    rules |= {"caption": "txt", "score": "json:score"} if is_small else {}
    loop = functools.partial(plain.tar_rows, max_side=max_side)
    return Case(
        name,
        rows,
        ours(lambda rows: sources.TarSource(tars(rows), fields=rules, **options), fields),
        "that loop with OpenCV" if max_side else _TAR_LOOP,
        lambda rows, output: plain.on_all_cores(loop, sorted(tars(rows).iterdir()), output),
        target,
    )


def _labelled(source_for: Callable[[Path], sources.Source], fields: dict[str, Any], annotations: str) -> Case:
    return Case(
        f"{source_for(Path('.')).type_name}: small images with {annotations}",
        20_000,
        ours(lambda rows: source_for(inputs.annotated(rows)), fields),
        _BY_HAND,
        lambda rows, output: plain.labelled_images(inputs.annotated(rows), annotations, output),
    )


def _in_memory(name: str, convert: Callable[[pa.Table], Any], write: Callable[[Any, Path], None]) -> Case:
    given = functools.cache(lambda rows: convert(inputs.table(rows)))
    return Case(
        f"materialize: {name}",
        200_000,
        ours(given, inputs.fields_of(inputs.table(1000))),
        "pyarrow",
        lambda rows, output: write(given(rows), output),
    )


def with_upper_caption(entries: dict[str, Any]) -> dict[str, Any]:
    return entries | {"txt": entries["txt"].upper()}


def numbered_rows(numbers: tuple[int, int]) -> Iterator[dict[str, Any]]:
    return ({"id": number, "half": number / 2, "text": f"row {number}"} for number in range(*numbers))


def _ranges(rows: int) -> list[tuple[int, int]]:
    return [(rows * piece // 8, rows * (piece + 1) // 8) for piece in range(8)]


def _cifar_by_hand(rows: int, output: Path) -> None:
    for path in inputs.cifar(rows).glob("*.bin"):
        plain.raw_arrays(path, 0, 3073, output.with_name(path.name))


def cases() -> Iterator[Case]:
    yield _csv("table: a CSV with text and nulls", 1_000_000, 1, target=0.5)
    yield _csv("table: a CSV of 192 columns", 60_000, 16)
    yield _csv("table: a CSV, with shuffle_seed", 1_000_000, 1, "ORDER BY random()", shuffle_seed=1)
    yield _parquet("embeddings", 200_000, target=1)
    yield _parquet("tokens", 400_000)
    yield _parquet("table", 2_000_000)
    yield Case(
        "images: small images in class folders",
        100_000,
        ours(lambda rows: sources.ImagesSource(inputs.class_folders(rows)), _LABELLED),
        "Daft, decoding each as a check",
        lambda rows, output: plain.daft_class_folders(inputs.class_folders(rows), output),
        target=1.5,
    )
    yield _tars("tar: small samples of jpg, cls, txt and json", 60_000, inputs.small_tars, 3)
    yield _tars("tar: small samples, with a transform", 60_000, inputs.small_tars, None, transform=with_upper_caption)
    yield _tars("tar: photos of 95 kB", 12_000, inputs.photo_tars, 0.9)
    yield _tars("tar: photos of 95 kB, with max_side", 4_000, inputs.photo_tars, 2, max_side=256)
    for source_for, fields, annotations in (
        (lambda at: sources.ImagesSource(at / "images", labels=at / "labels.csv"), _LABELLED, "labels.csv"),
        (
            lambda at: sources.TableSource(at / "labels.csv", root=at / "images", file_column="file"),
            _LABELLED,
            "labels.csv",
        ),
        (lambda at: sources.ClassificationSource(at, images="images", labels="labels.txt"), _LABELLED, "labels.txt"),
        (
            lambda at: sources.AnnotationsSource(at / "annotations.jsonl", root=at / "images"),
            _LABELLED,
            "annotations.jsonl",
        ),
        (lambda at: sources.ImageFolderSource(at, within="images"), _LABELLED, "metadata.jsonl"),
        (lambda at: sources.CocoSource(at, images="images", annotations="coco.json"), _DETECTION, "coco.json"),
        (lambda at: sources.VocSource(at, images="images", annotations="xml"), _DETECTION, "xml"),
        (lambda at: sources.YoloSource(at, images="images", labels="yolo", names="classes.names"), _DETECTION, "yolo"),
        (lambda at: sources.PairedSource(at, images="images", masks="masks"), _SEGMENTATION, "masks"),
        (
            lambda at: sources.BoxesSource(
                at, images="images", annotations="boxes.csv", box_columns=list("abcd"), box="xyxy"
            ),
            _DETECTION,
            "boxes.csv",
        ),
    ):
        yield _labelled(source_for, fields, annotations)
    yield Case(
        "mnist: IDX files",
        300_000,
        ours(
            lambda rows: sources.MnistSource(inputs.mnist(rows), splits=["train"]),
            {"image": {"dtype": "uint8", "shape": [28, 28]}, "digit": "int64"},
        ),
        "NumPy and pyarrow",
        lambda rows, output: plain.raw_arrays(inputs.mnist(rows) / "train-images-idx3-ubyte", 16, 784, output),
    )
    yield Case(
        "cifar: binary batches",
        50_000,
        ours(
            lambda rows: sources.CifarSource(inputs.cifar(rows), splits=["train"]),
            {"image": {"dtype": "uint8", "shape": [32, 32, 3]}, "label": "int64"},
        ),
        "NumPy and pyarrow",
        _cifar_by_hand,
    )
    yield Case(
        "tfrecord: one file of small images",
        100_000,
        ours(lambda rows: sources.TfrecordSource(inputs.tfrecord(rows)), _LABELLED),
        "a loop into pyarrow that decodes each image",
        lambda rows, output: plain.write_rows(plain.tfrecord_rows(inputs.tfrecord(rows) / "all.tfrecord"), output),
    )
    yield Case(
        "huggingface: Parquet of small images",
        100_000,
        ours(lambda rows: sources.HuggingFaceSource(inputs.hugging_face(rows)), _LABELLED),
        _BY_HAND,
        lambda rows, out: plain.on_all_cores(plain.hugging_face_rows, list(inputs.hugging_face(rows).iterdir()), out),
    )
    yield Case(
        "python: rows from a function",
        1_000_000,
        ours(
            lambda rows: sources.PythonSource(_ranges(rows), numbered_rows),
            {"id": "int64", "half": "float64", "text": "str"},
        ),
        "`Table.from_pylist` on all cores",
        lambda rows, output: plain.on_all_cores(numbered_rows, _ranges(rows), output),
    )
    yield _in_memory("an Arrow table", lambda table: table, pq.write_table)
    yield _in_memory("a pandas frame", lambda table: table.to_pandas(), lambda frame, output: frame.to_parquet(output))
    yield _in_memory("dicts", lambda table: table.to_pylist(), plain.write_rows)
