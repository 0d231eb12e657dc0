"""Petastorm's `TransformSpec`, whose function may change a field without declaring it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema import read
from unischema import schema as core
from unischema.adapters.petastorm.schema import Unischema, as_petastorm_schema
from unischema.adapters.petastorm.text import numpy_text
from unischema.errors import DataError
from unischema.read.decode import batches
from unischema.read.decode.cells import Rows
from unischema.read.decode.faults import RowFault
from unischema.read.decode.transform import TransformStep
from unischema.schema import dtypes
from unischema.schema.values import cast_array

_TRIAL_ROWS = 16


class TransformSpec(read.TransformSpec):
    """As in Petastorm, `func` gets a dict from a reader of rows, and a pandas frame from a reader of batches.

    Opening a reader tries `func` on the first rows, to learn the dtypes and shapes that it changes undeclared.

    Args:
        func: Returns the row or frame, changed. It may not change the number of rows.
        edit_fields: New or changed fields, as `(name, dtype, shape, nullable)`.
        removed_fields: The names to leave out.
        selected_fields: The names to keep, in this order.

    Raises:
        UsageError: Both `removed_fields` and `selected_fields` are given, or an edit is malformed.

    Example:
        >>> from unischema.adapters.petastorm import TransformSpec, make_reader
        >>> flatten = TransformSpec(lambda row: {**row, "image": row["image"].ravel() / 255})
        >>> with make_reader("digits", transform_spec=flatten) as reader:
        ...     image = next(reader).image
        >>> image.shape, image.dtype.name
        ((784,), 'float64')
    """

    def __init__(
        self,
        func: Callable[..., Any] | None = None,
        edit_fields: Iterable[Any] | None = None,
        removed_fields: Iterable[str] | None = None,
        selected_fields: Iterable[str] | None = None,
    ) -> None:
        super().__init__(func, edit_fields, removed_fields, selected_fields, pandas=True)


def edit_field(name: str, numpy_dtype: Any, shape: Any, nullable: bool = False) -> tuple[str, Any, Any, bool]:
    """One item of a `TransformSpec`'s `edit_fields`.

    Args:
        name: The field's name.
        numpy_dtype: Its element type.
        shape: The size of each axis.
        nullable: Whether a row may lack a value.

    Example:
        >>> from unischema.adapters.petastorm import edit_field
        >>> edit_field("image", "float32", (784,))
        ('image', 'float32', (784,), False)
    """
    return name, numpy_dtype, shape, nullable


def transform_schema(schema: Any, transform_spec: Any) -> Unischema:
    """The schema after the changes that a spec declares. Names that aren't fields are passed over, with a warning.

    Args:
        schema: The schema before.
        transform_spec: A `TransformSpec`.

    Raises:
        SchemaError: No field would be left.

    Example:
        >>> from unischema.adapters.petastorm import TransformSpec, get_schema_from_dataset_url, transform_schema
        >>> list(transform_schema(get_schema_from_dataset_url("digits"), TransformSpec(removed_fields=["idx"])).fields)
        ['digit', 'image']
    """
    before = as_petastorm_schema(schema)
    spec = _with_known_names(read.TransformSpec.of(transform_spec) or TransformSpec(), before)
    return Unischema(f"{before.name}_transformed", TransformStep(spec, before).schema.fields.values())


def trial_rows(spec: read.TransformSpec, batch_size: int | None) -> int:
    return _TRIAL_ROWS if spec.per_row else batch_size or _TRIAL_ROWS


def fitted(
    spec: read.TransformSpec, rows: read.Dataset, tried: NDArray[np.int64], batch_size: int | None
) -> read.TransformSpec:
    """Run the spec's function on the rows `tried`, and return a spec that declares the changes that it made."""
    spec = _with_known_names(spec, rows.schema)
    if spec.func is None:
        return spec
    by_row = batch_size is None or spec.per_row
    if by_row:
        spec = _changed(spec, func=_given_numpy_text(spec.func, rows.schema))
    transform = TransformStep(spec, rows.schema)
    declared, fields = {field.name for field in spec.edit_fields}, transform.schema.fields
    results = [] if declared.issuperset(fields) else _trial(transform, rows, tried, batch_size)
    known = declared | rows.schema.fields.keys()
    if not results or (spec.selected_fields is None and not known.issuperset(results[0])):
        return spec
    # Petastorm doesn't read structs, so a function that was written for it doesn't return their members.
    kept = [name for name in fields if name in results[0] or name in declared or "." not in name]
    edits = []
    for name in kept:
        if name not in declared and all(name in result for result in results):
            values = [result[name] for result in results] if by_row else _rows_of(results[0][name])
            if (found := _field_for(values, fields[name], by_row)) != fields[name]:
                edits.append(found)
    if not edits and len(kept) == len(fields):
        return spec
    return _changed(spec, edit_fields=[*spec.edit_fields, *edits], removed_fields=None, selected_fields=kept)


def _changed(spec: read.TransformSpec, **changes: Any) -> read.TransformSpec:
    return read.TransformSpec(**vars(spec) | changes)


def _with_known_names(spec: read.TransformSpec, schema: core.Unischema) -> read.TransformSpec:
    """Expand a struct's name to its members in the removed and selected fields, and warn of unknown names."""
    known = [*schema.fields, *(field.name for field in spec.edit_fields)]

    def resolved(names: Sequence[str]) -> list[str]:
        found = {name: [name] if name in known else [n for n in known if n.startswith(f"{name}.")] for name in names}
        if unknown := [name for name, matches in found.items() if not matches]:
            warnings.warn(f"The TransformSpec names {unknown}, which aren't read. They are passed over.", stacklevel=2)
        return [name for matches in found.values() for name in matches]

    selected = None if spec.selected_fields is None else resolved(spec.selected_fields)
    return _changed(spec, removed_fields=resolved(spec.removed_fields), selected_fields=selected)


def _given_numpy_text(func: Callable[..., Any], schema: core.Unischema) -> Callable[..., Any]:
    texts = [field for field in schema.fields.values() if field.type_name in ("str", "bytes")]

    @functools.wraps(func, updated=())
    def wrapped(row: dict[str, Any], **extra: Any) -> Any:
        return func(row | {field.name: numpy_text(row[field.name], field) for field in texts}, **extra)

    return wrapped if texts else func


def _trial(transform: TransformStep, rows: read.Dataset, ids: NDArray[np.int64], batch_size: int | None) -> list[Any]:
    """The function's results for some rows. Empty if it fails, since reading will then report the error."""
    try:
        decoded = Rows(ids, dict(zip(rows.schema.fields, rows.take(ids), strict=True)), {})
        results = [result for _, result in transform.results(decoded, ids.astype(np.uint64), batch_size)]
    except (RowFault, DataError):
        return []
    return results if all(isinstance(result, Mapping) for result in results) else []


def _rows_of(column: Any) -> Sequence[Any]:
    if isinstance(column, list | tuple):
        return column
    return batches.as_rows(np.asanyarray(column)) if np.ndim(column) else []


def _field_for(values: Sequence[Any], stored: core.UnischemaField, by_row: bool) -> core.UnischemaField:
    """Infer a field from a transform's output values. Whatever they don't reveal is taken from `stored`."""
    present = [value for value in values if value is not None]
    try:
        shapes = {np.shape(value) for value in present}
    except ValueError:  # ragged lists
        return stored
    shape = stored.shape
    if len({len(each) for each in shapes}) == 1 and not all(_fits(each, shape) for each in shapes):
        # If the stored shape varies, a few rows of equal size don't prove that the new shape is fixed.
        may_vary = by_row and not stored.is_fixed_shape
        shape = tuple(None if may_vary or len(set(sizes)) > 1 else sizes[0] for sizes in zip(*shapes, strict=True))
    nullable = stored.nullable or len(present) < len(values)
    return core.UnischemaField(stored.name, _type_name(present, stored.type_name), shape, nullable=nullable)


def _fits(found: tuple[int, ...], shape: tuple[int | None, ...]) -> bool:
    return len(found) == len(shape) and all(size in (None, each) for size, each in zip(shape, found, strict=True))


def _type_name(values: Sequence[Any], stored: str) -> str:
    arrays = [array for array in map(np.asarray, values) if array.size]
    if not arrays:
        return stored
    if not all(array.dtype.kind in "biuf" for array in arrays):
        first = arrays[0].flat[0]
        kinds = {"str": str, "bytes": bytes, "decimal": Decimal}
        if isinstance(first, np.datetime64):
            return stored if stored in ("date", "timestamp") else "timestamp"
        return next((name for name, kind in kinds.items() if isinstance(first, kind)), stored)
    found = np.result_type(*{array.dtype for array in arrays})
    # Python numbers have no bit width, so keep the stored dtype if it is of the same kind and can hold them.
    is_plain = all(type(value) in (int, float) for value in values)
    if is_plain and stored in dtypes.NUMBERS and np.dtype(stored).kind in {"i": "iuf"}.get(found.kind, "f"):
        try:
            cast_array(values, stored)
        except DataError:
            return found.name
        return stored
    return found.name
