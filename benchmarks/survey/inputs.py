"""The survey's raw inputs. All are made from a fixed seed."""

import functools
import io
import itertools
import json
import struct
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.suite import inputs as suite_inputs
from benchmarks.suite.raw import add_member
from benchmarks.survey.case import cached

SIDE = 32
CLASSES = [f"class{number:03d}" for number in range(100)]
_WORDS = np.array([f"{a}{b}{c}" for a in "bdgklmnprst" for b in "aeiou" for c in ("n", "ta", "ster", "lly")])


def _texts(random: np.random.Generator, rows: int, words: int, separator: str = " ") -> pa.Array:
    return pc.binary_join_element_wise(*(pa.array(random.choice(_WORDS, rows)) for _ in range(words)), separator)


@functools.lru_cache(2)
def table(rows: int, copies: int = 1) -> pa.Table:
    """Twelve columns for each copy: numbers, text, times and nulls. One text has commas, so a CSV quotes it."""
    random, columns = np.random.default_rng(0), {}

    def with_nulls(values: object) -> pa.Array:
        return pc.if_else(random.random(rows) < 0.1, None, values)

    for copy in range(copies):
        moments = np.datetime64("2024-01-01", "us") + random.integers(0, 10**7, rows) * 10**6
        made = {
            "id": np.arange(rows),
            "user": random.integers(0, 10**6, rows),
            "count": with_nulls(random.integers(0, 100, rows)),
            "price": random.integers(0, 10**5, rows) / 100,
            "score": random.random(rows).round(6),
            "weight": with_nulls(random.normal(70, 10, rows).round(2)),
            "clicked": random.random(rows) < 0.3,
            "country": random.choice(["DE", "FR", "US", "JP", "BR"], rows),
            "title": _texts(random, rows, 3),
            "place": with_nulls(_texts(random, rows, 2, ", ")),
            "day": moments.astype("datetime64[D]"),
            "time": moments,
        }
        columns |= {f"{name}{copy or ''}": values for name, values in made.items()}
    return pa.table(columns)


def fields_of(rows: pa.Table) -> dict[str, dict[str, object]]:
    names = {"double": "float64", "string": "str", "date32[day]": "date", "timestamp[us]": "timestamp"}
    return {
        name: {"dtype": names.get(str(column.type), str(column.type)), "nullable": column.null_count > 0}
        for name, column in zip(rows.column_names, rows.columns, strict=True)
    }


def tokens(rows: int) -> pa.Table:
    random = np.random.default_rng(0)
    ends = np.cumsum([0, *random.integers(16, 256, rows)], dtype=np.int32)
    lists = pa.ListArray.from_arrays(ends, random.integers(0, 50_000, ends[-1], np.int32))
    return pa.table({"id": np.arange(rows), "tokens": lists})


def embeddings(rows: int, size: int = 384) -> pa.Table:
    values = np.random.default_rng(0).standard_normal(rows * size, np.float32)
    lists = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * size, values)
    return pa.table({"id": np.arange(rows), "embedding": lists})


@cached
def csv(folder: Path, rows: int, copies: int) -> None:
    """As pandas and DuckDB write it: only the cells that need quotes have them."""
    import duckdb

    duckdb.from_arrow(table(rows, copies)).write_csv(str(folder / "table.csv"))


@cached
def parquet(folder: Path, kind: str, rows: int) -> None:
    whole = {"table": table, "tokens": tokens, "embeddings": embeddings}[kind](rows)
    for number, start in enumerate(range(0, rows, step := -(-rows // 4))):
        pq.write_table(whole.slice(start, step), folder / f"{number}.parquet", row_group_size=20_000)


@functools.cache
def small_files(kind: str) -> list[bytes]:
    """A thousand different images of about 1 kB, or masks for them."""
    random, files = np.random.default_rng(0), []
    for _ in range(1000):
        coarse = random.integers(0, 256, (4, 4, 3), np.uint8)
        picture = Image.fromarray(coarse).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        if kind == "mask":
            picture = Image.fromarray(coarse[..., 0] % 5).resize((SIDE, SIDE), Image.Resampling.NEAREST)
        picture.save(file := io.BytesIO(), "JPEG" if kind == "jpeg" else "PNG")
        files.append(file.getvalue())
    return files


@cached
def class_folders(folder: Path, rows: int) -> None:
    for name in CLASSES:
        (folder / name).mkdir()
    for row, content in zip(range(rows), itertools.cycle(small_files("jpeg"))):
        (folder / CLASSES[row % 100] / f"{row:07d}.jpg").write_bytes(content)


@cached
def annotated(folder: Path, rows: int) -> None:
    """One folder of images, with the same annotations in every format."""
    for name in ("images", "masks", "xml", "yolo"):
        (folder / name).mkdir()
    names, boxes = [f"{row:07d}" for row in range(rows)], [(2, 4, 20, 24), (8, 8, 30, 16)]
    for row, name in enumerate(names):
        (folder / "images" / f"{name}.jpg").write_bytes(small_files("jpeg")[row % 1000])
        (folder / "masks" / f"{name}.png").write_bytes(small_files("mask")[row % 1000])
        objects = "".join(
            f"<object><name>{CLASSES[row % 100]}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax>"
            f"<ymax>{d}</ymax></bndbox></object>"
            for a, b, c, d in boxes
        )
        size = f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"
        (folder / "xml" / f"{name}.xml").write_text(f"<annotation>{size}{objects}</annotation>")
        (folder / "yolo" / f"{name}.txt").write_text(f"{row % 100} 0.4 0.4 0.5 0.5\n{row % 100} 0.6 0.3 0.6 0.2\n")
    labelled = [(f"{name}.jpg", CLASSES[row % 100]) for row, name in enumerate(names)]
    coco = {
        "images": [{"id": n, "file_name": name, "height": SIDE, "width": SIDE} for n, (name, _) in enumerate(labelled)],
        "annotations": [
            {"id": 2 * row + n, "image_id": row, "category_id": row % 100, "bbox": [a, b, c - a, d - b]}
            for row in range(rows)
            for n, (a, b, c, d) in enumerate(boxes)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES)],
    }
    texts = {
        "coco.json": [json.dumps(coco)],
        "classes.names": CLASSES,
        "labels.csv": ["file,label", *map(",".join, labelled)],
        "labels.txt": map(" ".join, labelled),
        "boxes.csv": ["file,label,a,b,c,d", *(",".join(map(str, (*each, *box))) for each in labelled for box in boxes)],
        "annotations.jsonl": (json.dumps({"source": name, "label": label}) for name, label in labelled),
        "metadata.jsonl": (json.dumps({"file_name": f"images/{name}", "label": label}) for name, label in labelled),
    }
    for name, lines in texts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))


@cached
def small_tars(folder: Path, rows: int) -> None:
    captions = _texts(np.random.default_rng(0), rows, 8).to_pylist()
    for number, part in enumerate(np.array_split(np.arange(rows), 8)):
        with tarfile.open(folder / f"{number}.tar", "w") as archive:
            for row in part.tolist():
                members = {
                    "jpg": small_files("jpeg")[row % 1000],
                    "cls": b"%d" % (row % 100),
                    "txt": captions[row].encode(),
                    "json": json.dumps({"width": SIDE, "height": SIDE, "score": row / rows}).encode(),
                }
                for extension, content in members.items():
                    add_member(archive, f"{row:07d}.{extension}", content)


@cached
def photo_tars(folder: Path, rows: int) -> None:
    """The suite's ordinary photos of about 95 kB."""
    photos = itertools.cycle(itertools.islice(suite_inputs.photo_files("ordinary"), 256))
    for number, part in enumerate(np.array_split(np.arange(rows), 8)):
        with tarfile.open(folder / f"{number}.tar", "w") as archive:
            for row in part.tolist():
                add_member(archive, f"{row:07d}.jpg", next(photos))
                add_member(archive, f"{row:07d}.cls", b"%d" % (row % 100))


def _pixels(rows: int, size: int) -> np.ndarray:
    """Half of them are zero, so that they compress as digits do."""
    values = np.random.default_rng(0).integers(-255, 256, (1009, size)).clip(0).astype(np.uint8)
    return values[np.arange(rows) % 1009]


@cached
def mnist(folder: Path, rows: int) -> None:
    labels = (np.arange(rows) % 10).astype(np.uint8).tobytes()
    (folder / "train-images-idx3-ubyte").write_bytes(
        struct.pack(">4i", 0x803, rows, 28, 28) + _pixels(rows, 784).tobytes()
    )
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 0x801, rows) + labels)


@cached
def cifar(folder: Path, rows: int) -> None:
    records = np.column_stack([(np.arange(rows) % 10).astype(np.uint8), _pixels(rows, 3072)])
    for number, part in enumerate(np.array_split(records, 5), 1):
        (folder / f"data_batch_{number}.bin").write_bytes(part.tobytes())
    (folder / "batches.meta.txt").write_text("\n".join(CLASSES[:10]))


@cached
def tfrecord(folder: Path, rows: int) -> None:
    """One file, of small images with a label."""
    from unischema.sources.layouts.tfrecord_file import framed, serialized_example

    with (folder / "all.tfrecord").open("wb") as file:
        for row in range(rows):
            example = {"image": [small_files("jpeg")[row % 1000]], "label": np.array([row % 100])}
            file.write(framed(serialized_example(example)))


@cached
def hugging_face(folder: Path, rows: int) -> None:
    images = pa.array([{"bytes": small_files("jpeg")[row % 997], "path": None} for row in range(rows)])
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": CLASSES}}
    whole = pa.table({"image": images.cast(pa.struct({"bytes": pa.binary(), "path": pa.string()}))})
    whole = whole.append_column("label", pa.array(np.arange(rows) % 100))
    whole = whole.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    for number, start in enumerate(range(0, rows, step := -(-rows // 4))):
        name = f"train-{number:05d}-of-00004.parquet"
        pq.write_table(whole.slice(start, step), folder / name, row_group_size=1000, use_dictionary=False)
