"""Running a job on files that a test built, and seeing exactly what it wrote and rejected."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from unischema import materialize, open_dataset
from unischema.schema import Unischema

PICTURE = {"dtype": "uint8", "shape": [2, 2], "codec": "png"}


def picture(shade, format="png", size=(2, 2)):
    """A grey image file, all of one shade, by which a test tells which file a row came from."""
    file = io.BytesIO()
    Image.fromarray(np.full(size, shade, np.uint8)).save(file, format)
    return file.getvalue()


def write_files(folder, contents):
    """From {relative path: bytes, text, or the shade of a picture}."""
    for name, content in contents.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = picture(content) if isinstance(content, int) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def schema_of(**fields):
    return Unischema.from_json({"name": "Test", "fields": fields})


@dataclass
class Written:
    result: object
    rows: list
    """Tuples of plain values, in stored order. A picture of one shade stands as that shade."""
    classes: dict
    rejects: list


def convert(source, schema, url, **options):
    """A `Written` for the one dataset, or a dict of them by name for several."""
    options = {"engine": "local", "workers": 1} | options if "spark" not in options else options
    written = {}
    for result in materialize(source, schema, url, **options).datasets:
        lines = Path(result.rejects_url).read_text().splitlines() if result.rejects_url else []
        classes = open_dataset(result.url).classes
        written[Path(result.url).name] = Written(result, rows_at(result.url), classes, list(map(json.loads, lines)))
    return written.get(Path(url).name, written)


def rows_at(url):
    dataset = open_dataset(url)
    return [tuple(map(_plain, dataset[row])) for row in range(len(dataset))]


def _plain(value):
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim > 1 and np.ptp(value) == 0:
        return int(value.flat[0])
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
