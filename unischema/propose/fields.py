"""The fields for a source's samples, under the same names for every dataset of one task."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from unischema.dataset.metadata.manifest import Follows
from unischema.errors import DataError
from unischema.propose import shard_fields
from unischema.propose.proposal import Field, Options, Proposal
from unischema.propose.sampling import Sampled
from unischema.propose.values import field_for, header_of, image_field, nullable
from unischema.schema import Unischema
from unischema.schema.media.files import SOUND_EXTENSIONS, VIDEO_EXTENSIONS
from unischema.schema.rows import attribute_names
from unischema.schema.stored import field_to_json
from unischema.sources import ImagesSource
from unischema.sources.labelling.annotating import Origin
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS
from unischema.sources.layouts.base import ImageLayout, PublishedSource
from unischema.sources.layouts.tfrecord import DETECTION_EDGES
from unischema.sources.splits import SPLIT_NAMES
from unischema.storage import urls
from unischema.text.tables import fold

_REPEATED = {
    "tar": {"__source__"},
    "table": {"__source__", "class_name"},
    "annotations": {"path", "class_name", "usage", "data", "image", "label", "labels"},
    "imagefolder": {"__key__"},
    "spark": set(),
}
"""By source type, the entries that only repeat others. The other types give images, and have `_OF_IMAGES`."""
_OF_IMAGES = {"__key__", "class_name"}
_OF_MANIFESTS = {"source", "id", "annotation", "property", "source-type"}
_OF_OBJECTS = {"boxes", "labels", "category_ids", "is_crowd"}
_FIRST = (
    "image",
    "label",
    "boxes",
    "labels",
    "category_ids",
    "is_crowd",
    "difficult",
    "keypoints",
    "outlines",
    "captions",
    "mask",
)
_PER_OBJECT = {"labels": "int64", "is_crowd": "bool", "difficult": "bool"}


def declared_fields(schemas: Sequence[Unischema]) -> dict[str, Field]:
    """For a source with a schema of its own for each split. A field that one lacks, such as a label, is nullable."""
    fields: dict[str, Field] = {}
    for name, each in (item for schema in schemas for item in schema.fields.items()):
        declared = field_to_json(each)
        declared["nullable"] = any(name not in other.fields or other.fields[name].nullable for other in schemas)
        told = {key: value for key, value in declared.items() if value and (key, value) != ("codec", "scalar")}
        fields.setdefault(name, Field(told))
    return fields


def propose_fields(sampled: Sampled, proposal: Proposal) -> dict[str, Field]:
    """A field for each entry that suits one. The options and notes that those fields need are added to `proposal`."""
    source, fields = sampled.source, {}
    describe = shard_fields.DESCRIBERS.get(source.type_name)
    described = describe(sampled) if describe else {}
    follows = source.inherited(sampled.storage)[1]
    origins = {entry: [entry] for entry in described} or _origins(sampled)
    for name, entries in origins.items():
        values = sampled.values(*entries)
        if name in follows:
            field: Field | None = _follower(name, follows[name], sampled)
        else:
            field = described.get(name) or _by_values(name, entries[0], values, sampled)
        if field is None:
            proposal.notes.append(f"{name!r} is left out: no one dtype suits its values. A `transform` can mend that.")
            continue
        if sampled.has_classes(entries[0]):
            field.declared["dtype"], field.note = "int64", "class ids; the dataset keeps their names"
        if name == "image" and (kind := field.declared.get("codec")) in ("audio", "video") and kind not in origins:
            name = kind
            proposal.notes.append(f"This source type reads {kind} files too. It calls each file's content `image`.")
        if entries != [name]:
            field.rule["from"] = entries if len(entries) > 1 else entries[0]
        is_open = (
            isinstance(source, PublishedSource)
            and field.rank > 1
            and not {"codec", "follows"} & {*field.declared, *field.rule}
        )
        if is_open and all(isinstance(value, list | None) for value in values):
            _settle_nested_lists(field, values)
        fields[name] = field
    if follows.keys() & sampled.entries:  # annotated photos seldom all have the size seen in the samples
        fields["image"].declared["shape"][:2], fields["image"].note = (None, None), ""
    _conclude(fields, sampled, proposal)
    return fields


def repeated_entries(sampled: Sampled, taken: Collection[str]) -> set[str]:
    """The entries that only repeat information in the entries that are `taken`."""
    source, found = sampled.source, sampled.all_entries
    repeated = _REPEATED.get(source.type_name, _OF_IMAGES) | {entry for entry in found if fold(entry) in taken}
    repeated |= {fold(entry) for entry in found if entry != fold(entry)}  # a column is reported as it is spelt
    if isinstance(source, ImageLayout) and "boxes" in source.followers:
        repeated |= {"height", "width", "outlines"} | (set() if "boxes" in taken else _OF_OBJECTS | {"areas"})
        repeated |= set() if sampled.has_any("captions") else {"captions"}
    if source.type_name == "tfrecord":
        repeated |= {f"{entry}/{part}" for entry in taken for part in ("value", "shape")}
        repeated |= set(DETECTION_EDGES) if "boxes" in taken else {"boxes"}
    repeated |= {str(getattr(source, "label_column", None))} if "label" in taken else set()
    repeated |= {"image"} if source.type_name == "imagefolder" else set()
    repeated |= (
        {"label"} if isinstance(source, ImageLayout | ImagesSource) and "label" not in sampled.entries else set()
    )
    return repeated | ({"source"} if source.type_name == "annotations" else set())


def _origins(sampled: Sampled) -> dict[str, list[str]]:
    """By field name, the entries that it takes."""
    kind, found = sampled.source.type_name, sampled.entries
    left_out = set(_REPEATED.get(kind, _OF_IMAGES))
    if kind in ("images", "table"):
        left_out |= {entry for entry in found if entry != fold(entry) and fold(entry) in found}
    elif kind == "annotations":
        left_out = (left_out | _OF_MANIFESTS) - {
            "image" if any(map(header_of, sampled.values("data"))) else "data",
            "labels" if any(len(set(labels)) > 1 for labels in sampled.values("labels")) else "label",
        }
    elif kind in ("coco", "voc", "boxes"):  # COCO's files hold either objects or captions
        has_captions, has_objects = sampled.has_any("captions"), sampled.has_any("boxes")
        left_out |= set(found) - {*_FIRST, "path", "image_id"}
        left_out |= set() if has_captions else {"captions"}
        left_out |= set() if has_objects or (sampled.has_classes("labels") and not has_captions) else _OF_OBJECTS
    elif kind == "yolo":  # a plain box has its corners for an outline
        are_boxes = all(np.isin(each.get("outlines", ()), each["boxes"]).all() for each in sampled.samples)
        left_out |= {"outlines"} if are_boxes else set()
    elif kind == "imagefolder":  # `input_file_name` gives the entry `input`, which is `image` too
        first = sampled.samples[0]
        left_out |= {"image" for entry in first if entry != "image" and first[entry] is first["image"]}
    found = [entry for entry in found if entry not in left_out]
    if isinstance(sampled.source, PublishedSource):
        return {entry: [entry] for entry in [*(each for each in _FIRST if each in found), *found]}
    origins = {"key": ["__key__"]} if "__key__" in found and "key" not in found else {}
    if kind == "tar" and "image" not in found:
        images = _alternatives(IMAGE_EXTENSIONS, found, sampled.samples)
        origins |= {"image": images} if images else {}
        for name, extensions in (("audio", SOUND_EXTENSIONS), ("video", VIDEO_EXTENSIONS)):
            media = _alternatives(extensions, found, sampled.samples)
            origins |= {name: media} if media and name not in found else {}
        origins |= {"label": ["cls"]} if "cls" in found and "label" not in found else {}
    rest = [entry for entry in found if not any(entry in entries for entries in origins.values())]
    names = attribute_names((*origins, *rest))[len(origins) :]
    return origins | {name: [entry] for name, entry in zip(names, rest, strict=True)}


def _alternatives(extensions: Collection[str], found: list[str], samples: list[dict[str, Any]]) -> list[str]:
    """The extensions of the main image, sound or video: jpg here and png there, but never both in one sample."""
    chosen: list[str] = []
    for entry in sorted(set(extensions).intersection(found), key=lambda entry: (entry[0] != "j", entry)):
        if not any(entry in sample and other in sample for sample in samples for other in chosen):
            chosen.append(entry)
    return chosen


def _by_values(name: str, entry: str, values: list[Any], sampled: Sampled) -> Field | None:
    source = sampled.source
    if entry == "image" and isinstance(source, ImageLayout):
        return image_field(values)
    is_label = name == "label" and source.type_name != "huggingface"  # Hugging Face's columns are typed already
    are_cells = (is_label or source.type_name in ("images", "table")) and entry not in ("__key__", "path")
    field = field_for(entry, values, are_cells, source.decimal)
    is_id = entry in ("label", "image_id") and isinstance(source, ImageLayout)  # ids may mix numbers and words
    return field or (Field({"dtype": "str"} | nullable(values)) if is_id else None)


def _settle_nested_lists(field: Field, values: list[Any]) -> None:
    """Lists of four numbers may be boxes, and are stored as arrays. Other lists of lists stay lists."""
    try:
        shapes = {np.shape(value)[1:] for value in values if value}
    except ValueError:
        field.declared = {"dtype": "str"} | nullable(values)
        field.note = "as JSON, because the lists in one row differ in length"
        return
    if shapes == {(4,)}:
        field.declared["shape"] = [None, 4]
    elif field.rank == 2:
        field.declared["codec"] = "list"


def _follower(entry: str, follows: Follows, sampled: Sampled) -> Field:
    """The field for an annotation that a layout declares to move with its image."""
    values = [value for value in sampled.values(entry) if value is not None]
    declared: Options = {"dtype": "float32", "shape": [None, 4]} | nullable(sampled.values(entry))
    field = Field(declared, {"follows": follows.image, **follows.options})
    if entry == "outlines":
        field.declared = {"dtype": "float32", "shape": [None, None, 2], "codec": "ndarray"}
    elif follows.keypoints:
        declared["shape"] = [None, values[0].shape[1], 3]
        origin = next(each.detail_as(Origin) for each in sampled.listings[0].inputs if each.files)
        mirrored = getattr(origin.declared, "mirrored_keypoints", None)
        field.rule |= {"mirrored": mirrored} if mirrored else {}
    elif follows.per_object:
        are_words = any(isinstance(each, str) for value in values for each in value)
        declared |= {"dtype": _PER_OBJECT.get(entry, "str" if are_words else "int64"), "shape": [None]}
    elif follows.is_mask:
        declared |= {"dtype": "uint8", "shape": [None, None], "codec": "png"}
        field.rule |= {"pad_value": 255} if sampled.source.type_name == "voc" else {}
    return field


def _conclude(fields: dict[str, Field], sampled: Sampled, proposal: Proposal) -> None:
    """Add the notes and options that follow from the fields as a whole, or refuse a source that gives none."""
    kind, notes = sampled.source.type_name, proposal.notes
    if kind == "spark":
        url = urls.redact(str(proposal.source["url"]))
        is_document = len(sampled.samples) == 1 and ".json" in url.lower()[-8:] and ".jsonl" not in url.lower()
        if is_document or not fields:
            cause = "is one JSON document, not a row on each line" if is_document else "has no values or lists of them"
            raise DataError(
                f"it {cause}, and is in no layout that `init` knows. Write it as JSON Lines with an object for each "
                "row, or read it with a PythonSource.",
                source=url,
            )
    elif kind == "images" and fields.keys() - {"audio", "video", "image"} == {"path"}:
        notes.append("There is no label. Name a table of them in `labels`, or take them from `path` in a `transform`.")
    elif kind == "tar":
        folders = {key.rpartition("/")[0] for key in sampled.values("__key__")} - {""}
        splits = sorted({part for folder in folders for part in folder.split("/") if part.lower() in SPLIT_NAMES})
        if len(splits) > 1 and "splits" not in proposal.source:
            notes.append(f"This job doesn't keep the folders {', '.join(splits)} apart. To do so, use `type: images`.")
        elif folders and fields.keys() == {"key", "image"}:
            notes.append("There is no label. If the folders in the tars are classes, use `type: images`.")
    elif kind == "coco" and "boxes" in fields:
        notes.append(
            "For instance masks, add `masks: true` to the source, and to the schema: "
            "masks: {dtype: uint8, shape: [null, null, null], codec: ndarray_compressed}"
        )
    elif kind in ("classification", "paired") and "label" in fields and "nullable" in fields["label"].declared:
        notes.append("Some images have no label, as those of a test set. Theirs is null.")
