"""The peers for writing: what an engineer would write by hand with the usual libraries, on all cores."""

import csv
import functools
import io
import json
import os
import subprocess
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg
from PIL import Image

from benchmarks.survey.case import CACHE, CORES

Rows = Iterable[dict[str, object]]


def duckdb_copy(query: str, output: Path) -> None:
    import duckdb

    duckdb.connect().execute(f"COPY ({query}) TO '{output}' (FORMAT parquet)")


def write_rows(rows: Rows, output: Path) -> None:
    pq.write_table(pa.Table.from_pylist(list(rows)), output, row_group_size=10_000)


def on_all_cores(rows_of: Callable[..., Rows], pieces: Sequence[object], output: Path) -> None:
    """A Parquet file for each piece of the input."""
    output.mkdir()
    with ProcessPoolExecutor(CORES, get_context("fork")) as pool:
        paths = [output / f"{number}.parquet" for number in range(len(pieces))]
        list(pool.map(functools.partial(_write_piece, rows_of), pieces, paths))


def _write_piece(rows_of: Callable[..., Rows], piece: object, output: Path) -> None:
    write_rows(rows_of(piece), output)


def tar_rows(path: Path, max_side: int | None = None) -> Rows:
    parsers = {"cls": int, "txt": bytes.decode, "json": lambda content: json.loads(content)["score"]}
    row: dict[str, object] = {}
    with tarfile.open(path, "r|") as archive:
        for member in archive:
            key, _, extension = member.name.partition(".")
            if row and key != row["key"]:
                yield row
                row = {}
            content = archive.extractfile(member).read()
            if extension == "jpg" and max_side:
                content = _shrunk(content, max_side)
            row |= {"key": key, extension: parsers.get(extension, bytes)(content)}
    yield row


def _shrunk(content: bytes, max_side: int) -> bytes:
    import cv2

    cv2.setNumThreads(0)
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    scale = max_side / max(pixels.shape[:2])
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def daft_class_folders(folder: Path, output: Path) -> float:
    """Seconds, without Daft's import. It runs in an environment of its own, as it pins pyarrow."""
    python = os.environ.get("DAFT_PYTHON", CACHE.parent / "environments/daft/bin/python")
    variables = os.environ | {"DO_NOT_TRACK": "1", "DAFT_ANALYTICS_ENABLED": "0", "DAFT_PROGRESS_BAR": "0"}
    command = [python, Path(__file__).with_name("daft_writer.py"), folder, output]
    return float(subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout)


def labelled_images(folder: Path, annotations: str, output: Path) -> None:
    """Each image is decoded as a check, and stored with what `annotations`, a file or a folder, says of it."""
    source = folder / annotations
    listed = {} if source.is_dir() else _by_image(source)
    names = sorted(os.listdir(folder / "images"))
    pieces = [[(name, listed.get(name)) for name in names[at : at + 2000]] for at in range(0, len(names), 2000)]
    on_all_cores(functools.partial(_labelled_rows, str(folder), annotations), pieces, output)


def _by_image(path: Path) -> dict[str, list[object]]:
    found = defaultdict(list)
    with path.open() as file:
        if path.suffix == ".json":
            coco = json.load(file)
            names = {image["id"]: image["file_name"] for image in coco["images"]}
            rows = ((names[each["image_id"]], [each["category_id"], *each["bbox"]]) for each in coco["annotations"])
        elif path.suffix == ".jsonl":
            rows = ((os.path.basename(name), label) for name, label in (json.loads(line).values() for line in file))
        else:
            rows = ((name, rest) for name, *rest in csv.reader(file, delimiter="," if path.suffix == ".csv" else " "))
        for name, annotation in rows:
            found[name].append(annotation)
    return found


def _labelled_rows(folder: str, annotations: str, piece: list[tuple[str, object]]) -> Rows:
    def read(path: str) -> bytes:
        with open(f"{folder}/{path}", "rb") as file:
            return file.read()

    for name, annotation in piece:
        simplejpeg.decode_jpeg(image := read(f"images/{name}"))
        if annotations == "xml":
            objects = ElementTree.fromstring(read(f"xml/{name[:-4]}.xml")).iter("object")
            annotation = [[float(edge.text) for edge in each.find("bndbox")] for each in objects]
        elif annotations == "yolo":
            annotation = [list(map(float, line.split())) for line in read(f"yolo/{name[:-4]}.txt").splitlines()]
        elif annotations == "masks":
            Image.open(io.BytesIO(annotation := read(f"masks/{name[:-4]}.png"))).load()
        yield {"image": image, "annotation": annotation}


def raw_arrays(path: Path, header: int, width: int, output: Path) -> None:
    """A file of records of one size, as a binary column."""
    data = np.fromfile(path, np.uint8, offset=header)
    cells = pa.FixedSizeBinaryArray.from_buffers(pa.binary(width), len(data) // width, [None, pa.py_buffer(data)])
    pq.write_table(pa.table({"image": cells}), output, compression="zstd", use_dictionary=False)


def tfrecord_rows(path: Path) -> Rows:
    """With protobuf's parser, and each image decoded as a check. The records' checksums are not checked."""
    from unischema.sources.layouts.tfrecord_file import example_class

    with path.open("rb") as file:
        while head := file.read(12):
            example = example_class().FromString(file.read(int.from_bytes(head[:8], "little") + 4)[:-4])
            features = {entry.key: entry.value for entry in example.features.feature}
            simplejpeg.decode_jpeg(image := features["image"].bytes_list.value[0])
            yield {"image": image, "label": features["label"].int64_list.value[0]}


def hugging_face_rows(path: Path) -> Rows:
    for row in pq.read_table(path).to_pylist():
        simplejpeg.decode_jpeg(image := row["image"]["bytes"])
        yield {"image": image, "label": row["label"]}
