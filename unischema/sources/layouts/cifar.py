"""CIFAR-10 and CIFAR-100, in their binary and their pickled form. No pickle is ever run."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.metadata.classes import ClassMap
from unischema.engines.base import Engine
from unischema.errors import DataError, NotFoundError
from unischema.formats import inert_pickle
from unischema.formats.inert_pickle import Instance
from unischema.mapping.arrow_values import texts_for
from unischema.mapping.samples import SampleBatch
from unischema.options import check_choice
from unischema.schema import Unischema
from unischema.schema.columns import object_column
from unischema.sources import files
from unischema.sources.inputs import Input, Item, Listing, ReadContext, TaskInput
from unischema.sources.labelling.root import Root
from unischema.sources.layouts.base import PublishedSource, class_map, class_name
from unischema.storage import FileInfo, Storage, urls

BATCHES = {"train": re.compile(r"(data_batch_\d+|train)(\.bin)?"), "test": re.compile(r"(test_batch|test)(\.bin)?")}
_NAME_FILES = {"batches.meta.txt": "label", "fine_label_names.txt": "label", "coarse_label_names.txt": "coarse_label"}
_PICKLED_NAMES = {"label_names": "label", "fine_label_names": "label", "coarse_label_names": "coarse_label"}
_PICKLED_LABELS = {"labels": "label", "fine_labels": "label", "coarse_labels": "coarse_label"}
META_FILES = ("batches.meta", "meta", *_NAME_FILES)

_PIXELS = 3 * 32 * 32
_ALLOWED = re.compile(r"numpy\.(_?core\.multiarray\._reconstruct|ndarray|dtype)|_codecs\.encode")

Classes = dict[str, ClassMap]


@dataclass(frozen=True)
class CifarSource(PublishedSource):
    """CIFAR-10 or CIFAR-100. Its entries are `image`, `label` and `path`, and CIFAR-100's `coarse_label`.

    Args:
        url: The archive as it is downloaded, or the folder of its batches.
        splits: Which of "train" and "test" to take. By default, those that are there.

    Raises:
        UsageError: An option is invalid.

    Example:
        >>> from unischema.sources import CifarSource
        >>> cifar = CifarSource("cifar-10-python.tar.gz", splits=["train"])
    """

    type_name: ClassVar[str] = "cifar"

    def _files(self, root: Root) -> dict[str, FileInfo]:
        return {urls.basename(file.url): file for file in root.storage.children(root.folder(".", "url"))}

    def list_splits(self, root: Root) -> list[Listing]:
        if self.splits is not None:
            return super().list_splits(root)
        found = [split for split, pattern in BATCHES.items() if any(map(pattern.fullmatch, self._files(root)))]
        return [self.list_split(root, split) for split in found or BATCHES]

    def list_split(self, root: Root, name: str | None) -> Listing:
        check_choice(name, BATCHES, "A name in `splits`")
        found = self._files(root)
        batches = [file for each, file in found.items() if BATCHES[str(name)].fullmatch(each) and not file.is_dir]
        if not batches:
            raise NotFoundError(f"{urls.redact(root.url)} has no CIFAR batch of the split {name!r}. Check the path.")
        classes = self._classes(root)
        inputs = [Input(files.shown(file.url), (file,), detail=classes, is_shard=True) for file in batches]
        return Listing(inputs, name, class_names={"label": ()}, class_maps=classes)

    def _classes(self, root: Root) -> Classes:
        classes = {}
        for name, file in self._files(root).items():
            if name in _NAME_FILES:
                classes[_NAME_FILES[name]] = class_map([line for _, line in root.lines(file.url)])
            elif name in META_FILES and not file.is_dir:
                meta = _unpickled(root.content(file), files.shown(file.url))
                for key in _PICKLED_NAMES.keys() & meta.keys():
                    classes[_PICKLED_NAMES[key]] = class_map([_text(each) for each in meta[key]])
        return classes

    def default_schema(self, storage: Storage) -> Unischema:
        is_hundred = any(
            name in ("train", "test", "train.bin", "test.bin") for name in self._files(self.open_root(storage))
        )
        fields = {
            "image": {"dtype": "uint8", "shape": [32, 32, 3], "codec": "png"},
            **{name: {"dtype": "int64"} for name in ("label", "coarse_label")[: 1 + is_hundred]},
            "path": {"dtype": "str"},
        }
        return Unischema.from_json({"name": "Cifar100" if is_hundred else "Cifar10", "fields": fields})

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        return files.batches(inputs, max_inputs=1)

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        for batch in task_input.inputs:
            name = urls.basename(batch.files[0].url)
            content = files.read_whole(batch.files[0], context.storage, self.max_member_bytes)
            pixels, labels, paths = (_binary if name.endswith(".bin") else _pickled)(content, name, batch.id)
            columns = {
                "image": pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1),
                "path": object_column(paths or [f"{name}/{position}" for position in range(len(pixels))]),
            }
            errors: dict[int, str] = {}
            declared: Classes = batch.detail_as(dict)
            for entry, ids in labels.items():
                columns[entry] = object_column(ids)
                if classes := declared.get(entry):
                    columns[entry], unknown = texts_for(ids, functools.partial(class_name, classes))
                    errors = unknown | errors
            samples = SampleBatch(batch.id, np.arange(len(pixels)), columns, member="image {}".format)
            yield from samples.with_rejects(errors)


Batch = tuple[NDArray[np.uint8], dict[str, list[int]], list[str]]


def _binary(content: bytes, name: str, source: str) -> Batch:
    entries = ("label",) if "batch" in name else ("coarse_label", "label")
    width = len(entries) + _PIXELS
    if not content or len(content) % width:
        raise DataError(f"it is cut short: its records take {width:,} bytes each. Download it again.", source=source)
    records = np.frombuffer(content, np.uint8).reshape(-1, width)
    return records[:, len(entries) :], {entry: records[:, place].tolist() for place, entry in enumerate(entries)}, []


def _pickled(content: bytes, name: str, source: str) -> Batch:
    batch = _unpickled(content, source)
    try:
        _, shape, dtype, is_fortran, data = batch["data"].state
        if _text(dtype.arguments[0]) != "u1" or shape[1:] != (_PIXELS,):
            raise ValueError
        pixels = np.frombuffer(_bytes(data), np.uint8).reshape(shape, order="F" if is_fortran else "C")
        labels = {entry: list(map(int, batch[key])) for key, entry in _PICKLED_LABELS.items() if key in batch}
        paths = list(map(_text, batch.get("filenames", ())))
        if "label" not in labels or any(len(each) != len(pixels) for each in (*labels.values(), paths or pixels)):
            raise ValueError
    except (LookupError, AttributeError, TypeError, ValueError):
        raise DataError(
            "it isn't a CIFAR batch, with `data` of 3,072 bytes a row and a label for each. Check the path.",
            source=source,
        ) from None
    return pixels, labels, paths


def _unpickled(content: bytes, source: str) -> dict[str, Any]:
    try:
        loaded = inert_pickle.load(content, lambda name: _ALLOWED.fullmatch(name) is not None)
        return {_text(key): value for key, value in loaded.items()}
    except inert_pickle.RefusedNameError as error:
        reason = (
            f"its pickle would run {error}, which no CIFAR file does. Nothing was run. Download it from its makers."
        )
    except (ValueError, AttributeError, TypeError) as error:
        reason = f"it is cut short, or isn't a pickled CIFAR file ({error}). Download it again."
    raise DataError(reason, source=source)


def _bytes(value: Any) -> bytes:
    """Python 2's strings come as Latin-1 text, and so do Python 3's bytes in its oldest protocols."""
    value = value.arguments[0] if isinstance(value, Instance) else value
    return value if isinstance(value, bytes) else str.encode(value, "latin-1")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else _bytes(value).decode()
