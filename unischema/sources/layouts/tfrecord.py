"""TFRecord shards of `tf.train.Example`, plain or compressed."""

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar

import numpy as np

from unischema.errors import DataError
from unischema.mapping.entry_names import named_entries
from unischema.mapping.samples import Sample
from unischema.schema import Unischema, UnischemaField
from unischema.sources import files
from unischema.sources.inputs import Input, Item, Listing, ReadContext, TaskInput
from unischema.sources.labelling.root import Root
from unischema.sources.layouts import tfrecord_file
from unischema.sources.layouts.base import class_name
from unischema.sources.layouts.shards import ShardLayout
from unischema.sources.layouts.tfds import Feature, read_features
from unischema.storage import Storage, urls
from unischema.storage.compression import zlib_decompressed
from unischema.storage.streams import open_plain
from unischema.text import decode

SHARD_NAME = re.compile(
    r"(\.(tfrecords?|tfrec|records?)([-_.]?\d+(-of-\d+)?)?|-\d{5}-of-\d{5})(\.(gz|zlib|zz))?$", re.IGNORECASE
)
_PIECE_BYTES = 32 << 20
DETECTION_IMAGE = "image/encoded"
DETECTION_EDGES = tuple(f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))


@dataclass(frozen=True)
class TfrecordSource(ShardLayout):
    """TFRecord files, with their checksums verified and without TensorFlow. Each feature is an entry.

    Args:
        url: A file, a pattern, or a folder or archive of shards.
        splits: Names that the shards' paths hold; or, for each split, its own `shards`.
        shards: Files or patterns below `url`.

    Raises:
        UsageError: An option is invalid.

    Example:
        >>> from unischema.sources import TfrecordSource
        >>> flowers = TfrecordSource("tensorflow_datasets/oxford_flowers102/2.1.1", splits=["train", "test"])
    """

    type_name: ClassVar[str] = "tfrecord"
    shard_name = SHARD_NAME
    cuts_shards_from = 2 * _PIECE_BYTES

    def list_split(self, root: Root, name: str | None) -> Listing:
        shards = self.find_shards(root, name)
        features = {folder: read_features(root, folder) for folder in dict.fromkeys(urls.parent(f.url) for f in shards)}
        inputs = [
            Input(id_, (file,), detail=features[urls.parent(file.url)], is_shard=True)
            for id_, file in files.identified(shards)
        ]
        declared = {entry: each.classes for found in features.values() for entry, each in found.items() if each.classes}
        return Listing(inputs, name, class_maps=declared)

    def cut_shard(self, storage: Storage, shard: Input) -> Sequence[object]:
        with storage.open(shard.files[0].url) as stream:
            return tfrecord_file.pieces(stream, _PIECE_BYTES) if stream.seekable() else ()

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        fields = self._fields_by_entry(context.schema)
        takes_all = context.takes_all or self.transform is not None
        takes_boxes = context.takes_all or "boxes" in fields
        piece = task_input.detail_as(tfrecord_file.RecordRange) if task_input.detail else tfrecord_file.RecordRange()
        for shard in task_input.inputs:
            features: dict[str, Feature] = shard.detail_as(dict)
            # A field of bytes takes an encoded feature as it is stored.
            wanted = (name for name in features if (fields[name].type_name != "bytes" if name in fields else takes_all))
            encoded = {name: features[name] for name in wanted if features[name].is_encoded}
            for position, example in enumerate(self._examples(shard, context.storage, piece), piece.first):
                try:
                    if isinstance(example, DataError):
                        raise example
                    entries = {
                        name: self._entry(name, values, fields.get(name), features.get(name))
                        for name, values in example.items()
                    }
                    for name, feature in encoded.items():
                        entries[name] = feature.decode(example, name, self.max_member_bytes)
                    if takes_boxes and "boxes" not in entries:
                        entries |= _detection_boxes(example)
                except DataError as error:
                    yield error.at(source=shard.id, member=f"record {position}")
                else:
                    yield Sample(shard.id, f"record {position}", position, entries)

    def _examples(
        self, shard: Input, storage: Storage, piece: tfrecord_file.RecordRange
    ) -> Iterator[dict[str, Any] | DataError]:
        with _open_records(storage, shard.files[0].url) as stream:
            for record in tfrecord_file.records(stream, shard.id, self.max_member_bytes, piece):
                try:
                    yield record if isinstance(record, DataError) else tfrecord_file.parse_example(record)
                except DataError as error:
                    yield error

    @functools.cached_property
    def _instance_entries(self) -> set[str]:
        return named_entries(
            {name: rule for name, rule in self.fields.items() if isinstance(rule, Mapping) and rule.get("instances")}
        )

    def _fields_by_entry(self, schema: Unischema) -> dict[str, UnischemaField]:
        return {
            entry: field
            for name, field in schema.fields.items()
            for entry in named_entries({name: self.fields.get(name, name)})
        }

    def _entry(self, name: str, values: Any, field: UnischemaField | None, feature: Feature | None) -> Any:
        """A record holds only flat lists. The field that takes one tells its shape, and whether bytes are text."""
        if feature and feature.settings.get("dtype") == "uint64" and isinstance(values, np.ndarray):
            values = values.view(np.uint64)  # a record holds only int64
        if field is None or (feature and feature.is_encoded):
            return values[0] if len(values) == 1 else values
        try:
            if feature and feature.classes:
                values = [None if each == -1 else class_name(feature.classes, int(each)) for each in values]
            elif isinstance(values, list) and field.shape[:1] == (None,) and name in self._instance_entries:
                return values  # a file for each object
            elif isinstance(values, list) and field.type_name == "str":
                values = [_text(each, self.encoding) for each in values]
            return _shaped(values, field)
        except DataError as error:
            raise DataError(f"{name}: {error.reason}", field=field.name) from None


def _detection_boxes(example: dict[str, Any]) -> dict[str, Any]:
    """The entry `boxes`, as rel_xyxy, for a record of the Object Detection API. That has a list for each edge."""
    if DETECTION_IMAGE not in example or len({name in example for name in DETECTION_EDGES}) > 1:
        return {}
    edges = [np.asarray(example.get(name, ()), np.float32) for name in DETECTION_EDGES]
    if len(set(map(len, edges))) > 1:
        raise DataError(f"{', '.join(DETECTION_EDGES)} differ in length. Correct the record.")
    return {"boxes": np.stack(edges, axis=-1)}


def _text(value: bytes, encoding: str | None) -> str:
    try:
        return value.decode(encoding or "utf-8")
    except (UnicodeError, LookupError):
        return decode(value, encoding=encoding)  # raises an error with a helpful message


def _shaped(values: Any, field: UnischemaField) -> Any:
    holds_numbers = field.type_name not in ("str", "bytes")
    is_file = isinstance(values, list) and len(values) == 1 and isinstance(values[0], bytes) and holds_numbers
    if is_file and field.shape and field.is_fixed_shape and _is_raw(values[0], field):
        return np.frombuffer(values[0], field.array_dtype.newbyteorder("<")).reshape(field.fixed_shape)
    if not field.shape or is_file:
        if len(values) > 1:
            raise DataError(f"it has {len(values)} values, but the field holds one. Give it the shape [null].")
        return values[0] if len(values) else None
    if len(field.shape) == 1:
        return values
    if field.shape.count(None) > 1 or len(values) % (math.prod(field.fixed_shape) or 1):
        raise DataError(f"its {len(values)} values don't make the shape {field.shape}. Declare it, or [null].")
    if field.is_fixed_shape and len(values) != math.prod(field.fixed_shape):
        return values  # for the codec to refuse
    return np.reshape(values, [-1 if size is None else size for size in field.shape])


def _is_raw(content: bytes, field: UnischemaField) -> bool:
    """Whether these are an array's own bytes, as `tobytes` gives them, and not a file."""
    is_file = content.startswith((b"\x89PNG\r\n", b"\x93NUMPY")) or (content[:3], content[-2:]) == _JPEG_ENDS
    return len(content) == math.prod(field.fixed_shape) * field.array_dtype.itemsize and not is_file


_JPEG_ENDS = (b"\xff\xd8\xff", b"\xff\xd9")


def _open_records(storage: Storage, url: str) -> BinaryIO:
    """Open a TFRecord file. A record's length can look like a compression header, so test its checksum first."""
    head = storage.read(url, 0, tfrecord_file.HEADER.size)
    if tfrecord_file.starts_record(head):
        return storage.open(url)
    is_zlib = head[:1] == b"x" and int.from_bytes(head[:2]) % 31 == 0
    return zlib_decompressed(storage.open(url), files.shown(url)) if is_zlib else open_plain(storage, url)
