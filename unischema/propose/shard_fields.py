"""The fields of shards that describe their own features, which tells more than sampled values do."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from unischema.propose.proposal import Field, Options
from unischema.propose.sampling import Sampled, spread
from unischema.propose.survey import is_named_for_masks
from unischema.propose.values import field_for, header_of, image_field, media_field, nullable
from unischema.schema import columns
from unischema.sources import files
from unischema.sources.layouts import huggingface
from unischema.sources.layouts.tfds import Feature
from unischema.sources.layouts.tfrecord import DETECTION_EDGES, DETECTION_IMAGE

_FOOTERS = 256

Described = Mapping[str, Field | None]
"""By entry. None leaves an entry's field to its values."""


def _huggingface(sampled: Sampled) -> Described:
    """A column that only some shards have is nullable."""
    shards = [each.files[0].url for listing in sampled.listings for each in spread(list(listing.inputs), _FOOTERS)]
    footers = list(files.each_url(partial(huggingface.read_footer, sampled.storage), shards, sampled.storage))
    features = {entry: each for footer in footers for entry, each in (footer.features or {}).items()}
    held = [[leaf for each in footer.schema for leaf in huggingface.leaves(each.name, each.type)] for footer in footers]
    counts = Counter(entry for leaves in held for entry, _, _ in leaves)
    fields: dict[str, Field | None] = {}
    filled = set(sampled.entries)
    typed = {leaf[0]: leaf for leaves in held for leaf in leaves if not pa.types.is_null(leaf[1])}
    for entry, kind, steps in typed.values():
        shape = [None] * steps.count(None)
        declared: Options = {"shape": shape} if shape else {}
        declared |= nullable(sampled.values(entry) if counts[entry] == len(footers) else [None])
        if steps[-1:] == ("path",) and (shape or entry not in filled):  # a file's name, which is often null
            continue
        if features.get(entry, {}).get("_type") == "Image" and not shape and entry in filled:
            fields[entry] = image = image_field(sampled.values(entry))
            image.declared |= declared
        elif features.get(entry, {}).get("_type") in ("Audio", "Video") and not shape and entry in filled:
            files_read = [each for each in sampled.values(entry) if each is not None]
            fields[entry] = media = media_field("", files_read) or Field({"dtype": "bytes"})
            if (rate := features[entry].get("sampling_rate")) and "sample_rate" in media.declared:
                media.declared["sample_rate"], media.note = rate, ""
            media.declared |= declared
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
            fields[entry] = Field({"dtype": np.dtype(kind.to_pandas_dtype()).name} | declared)
        elif columns.is_binary(kind):
            fields[entry] = Field({"dtype": "bytes"} | declared)
        elif columns.is_text(kind) and len(shape) < 2:
            fields[entry] = Field({"dtype": "str"} | declared)
        else:
            fields[entry] = None
    return fields


def _tfrecord(sampled: Sampled) -> Described:
    described = (listing.inputs[0].detail_as(dict) for listing in sampled.listings)
    features: dict[str, Feature] = {name: each for held in described for name, each in held.items()}
    parts = {f"{name}/{part}" for name, each in features.items() if each.is_encoded for part in ("value", "shape")}
    is_detection = DETECTION_EDGES[0] in sampled.entries and sampled.has_any("boxes")
    parts |= set(DETECTION_EDGES) if is_detection else {"boxes"} if DETECTION_IMAGE in sampled.entries else set()
    entries = [entry for entry in sampled.entries if entry not in parts]
    fields = {entry: _feature(entry, sampled.values(entry), features.get(entry)) for entry in entries}
    images = [name for name, each in features.items() if each.kind == "image" and not each.shape and name in fields]
    photos = [name for name in images if name == "image" or (fields[name].rank == 3 and not is_named_for_masks(name))]
    for entry, feature in features.items():
        if feature.kind == "boundingBox" and images and entry in fields:
            fields[entry].rule = {
                "follows": "image" if "image" in images else (photos or images)[0],
                "box": feature.box_format,
            }
    if is_detection:
        declared = {"dtype": "float32", "shape": [None, 4]} | nullable(sampled.values("boxes"))
        fields["boxes"] = Field(declared, {"follows": DETECTION_IMAGE, "box": "rel_xyxy"})
    return fields


def _feature(entry: str, read: list[Any], feature: Feature | None) -> Field:
    """A record holds only flat lists of bytes, int64 or float32, and a list of one value is read as that value."""
    if feature and feature.is_encoded and (field := field_for(entry, read)):
        return field
    lists = [each if isinstance(each, list | np.ndarray) else [each] for each in read if each is not None]
    values = [value for each in lists for value in each[:64]]
    is_scalar = not feature.shape if feature else all(len(each) == 1 for each in lists) and "object" not in entry
    told = feature.settings.get("dtype") if feature else None
    declared: Options = nullable(read)
    if values and isinstance(values[0], bytes):
        if is_scalar and 2 * sum(header_of(value) is not None for value in values) > len(values):
            return image_field([each if isinstance(each, bytes) else None for each in read])
        is_encoded = feature is not None and feature.kind == "tensor" and told != "string"
        dtype = "str" if all(map(_is_text, values)) and not is_encoded else "bytes"
        return Field({"dtype": dtype} | ({} if is_scalar or is_encoded else {"shape": [None]}) | declared)
    dtype = next((each.dtype.name for each in read if isinstance(each, np.ndarray | np.number)), "str")
    if not is_scalar:
        declared["shape"] = list(feature.shape) if feature and feature.shape.count(None) <= 1 else [None]
    elif feature and feature.classes and -1 in values:
        declared["nullable"] = True
    return Field(
        {"dtype": told if told in ("bool", "int32", "uint8", "int16", "int8", "uint16", "uint32") else dtype} | declared
    )


def _is_text(value: bytes) -> bool:
    try:
        return "\0" not in value.decode()
    except UnicodeError:
        return False


DESCRIBERS: dict[str, Callable[[Sampled], Described]] = {"huggingface": _huggingface, "tfrecord": _tfrecord}
