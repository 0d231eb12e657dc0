"""How an append's schema may differ from the dataset's, and the schema that holds the rows of both."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.metadata.manifest import Follows, Manifest
from unischema.errors import SchemaError
from unischema.schema import Unischema, UnischemaField
from unischema.schema.dtypes import NUMBERS
from unischema.schema.stored import field_to_json
from unischema.write.job import check_writable

_MOST_DIGITS = 38


def schema_after_append(
    manifest: Manifest,
    job: Unischema,
    follows: Mapping[str, Follows],
    optional: Collection[str],
    may_merge: bool,
    folder: DatasetFolder,
) -> Unischema:
    """The job needn't have the `optional` fields. Any other difference is an error, unless it `may_merge` those."""
    stored, merged = manifest.schema.fields, dict(manifest.schema.fields)
    mergeable: list[str] = []
    impossible: list[str] = []
    for name in stored | job.fields:
        theirs, ours = stored.get(name), job.fields.get(name)
        shown = _described(theirs, manifest.follows.get(name)), _described(ours, follows.get(name))
        if shown[0] == shown[1] or (ours is None and name in optional):
            continue
        if theirs and ours:
            both = _widened(theirs, ours) if manifest.follows.get(name) == follows.get(name) else None
        else:
            both = ours._replace(nullable=True) if ours else theirs if theirs and theirs.nullable else None
        line = f"\n  {name!r} is {shown[0]} in the dataset, but {shown[1]} in the job"
        (mergeable if both else impossible).append(line)
        merged |= {name: both} if both else {}
    if impossible or (mergeable and not may_merge):
        merging = f"{''.join(mergeable)}\nTo merge those, set `merge_schema: true` in the job's output."
        refusal = (
            f"{''.join(impossible)}\n`merge_schema` can't merge those, as it only adds nullable fields and widens "
            "types. Declare them in the job as the dataset has them, or write to a new dataset."
        )
        raise SchemaError(
            f"The job's schema differs from that of {folder}:"
            f"{merging if mergeable and not may_merge else ''}{refusal if impossible else ''}"
        )
    check_writable(schema := Unischema(manifest.schema.name, merged.values()))
    return schema


def changed_fields(before: Unischema, after: Unischema) -> list[str]:
    """Those that are new, or are stored in another way."""
    stored = {name: field_to_json(each) for name, each in before.fields.items()}
    return [name for name, each in after.fields.items() if field_to_json(each) != stored.get(name)]


def _described(field: UnischemaField | None, link: Follows | None) -> str:
    if field is None:
        return "absent"
    options = field_to_json(field) | ({"follows": link.image, **link.options} if link else {})
    return "{" + ", ".join(f"{key}: {value}" for key, value in options.items() if value not in ([], False)) + "}"


def _widened(one: UnischemaField, other: UnischemaField) -> UnischemaField | None:
    """A field that holds every value of both exactly, if stored cells can be converted to it."""
    nullable = one.nullable or other.nullable
    if field_to_json(one._replace(nullable=nullable)) == field_to_json(other._replace(nullable=nullable)):
        return one._replace(nullable=nullable)
    codec = one.stored_codec
    if not codec.is_native or type(codec) is not type(other.stored_codec) or len(one.shape) != len(other.shape):
        return None
    shape = tuple(size if size == theirs else None for size, theirs in zip(one.shape, other.shape, strict=True))
    kinds, column_type = [_element_type(each) for each in (one, other)], None
    if (one.type_name, kinds[0]) == (other.type_name, kinds[1]):
        return one._replace(shape=shape, nullable=nullable)
    if one.type_name == other.type_name == "decimal":
        scale = max(kind.scale for kind in kinds)
        digits = scale + max(kind.precision - kind.scale for kind in kinds)
        dtype, column_type = "decimal" if digits <= _MOST_DIGITS else None, f"decimal({digits},{scale})"
    else:
        dtype = _wider_number(one.type_name, other.type_name)
    return UnischemaField(one.name, dtype, shape, type(codec)(column_type), nullable) if dtype else None  # type: ignore[call-arg]


def _element_type(field: UnischemaField) -> pa.DataType:
    kind = field.arrow_field.type
    while pa.types.is_list(kind):
        kind = kind.value_type
    return kind


def _wider_number(one: str, other: str) -> str | None:
    if not {one, other} <= NUMBERS - {"bool"}:
        return None
    wider = np.promote_types(one, other)
    return None if wider.kind == "f" and {one, other} & {"int64", "uint64"} else wider.name  # floats would round those
