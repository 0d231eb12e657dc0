"""From a column of values to the column that a field stores, whatever its codec."""

import numpy as np
import pyarrow as pa

from unischema.errors import DataError
from unischema.schema import columns
from unischema.schema.casts.results import Cast, Column, by_halves, by_type, call_each, choose, nulls
from unischema.schema.casts.scalars import ScalarCast, cast_scalars
from unischema.schema.casts.target import with_errors
from unischema.schema.codecs.base import Encoded
from unischema.schema.codecs.list_decoding import holds_null_elements
from unischema.schema.codecs.list_encoding import as_arrays, cast_lists
from unischema.schema.codecs.lists import ListCodec
from unischema.schema.codecs.ndarray import CompressedNdarrayCodec, NdarrayCodec
from unischema.schema.codecs.scalar import ScalarCodec
from unischema.schema.dtypes import NUMBERS
from unischema.schema.field import UnischemaField

NO_VALUE = "it has no value. Supply one, or make the field nullable."


def cast_column(field: UnischemaField, column: Column, cast: ScalarCast = cast_scalars) -> Cast:
    """The field's cells, and the rows that don't fit its dtype, shape or nullability.

    `cast` is for the scalars in it. A caller may give one that also reads text as numbers.
    """
    codec, kind = field.stored_codec, field.arrow_field.type

    def cast_alike(values: Column) -> Cast:
        if isinstance(values, list) and isinstance(values[0], Encoded):
            return Cast(codec.column_of(field, [value.cell for value in values]), {})
        if isinstance(codec, ScalarCodec):
            return cast(values, codec.target(field))
        if isinstance(codec, ListCodec):
            keeps_nulls = holds_null_elements(field)
            return cast_lists(values, field.shape, kind, lambda each: cast(each, codec.target(field)), keeps_nulls)
        if isinstance(values, list) and is_npy_of_numbers(field) and all(map(_holds_objects, values)):
            lists, errors = cast_column(field._replace(codec=ListCodec(), nullable=False), values, cast)
            has_failed = np.isin(np.arange(len(lists)), list(errors))
            return with_errors(choose(lists, has_failed, cast_alike, nulls(kind)), errors)
        if isinstance(values, pa.Array):
            values = as_arrays(values, field.shape)
        if isinstance(values, np.ndarray):
            return by_halves(values, lambda arrays: Cast(codec.encode_column(field, arrays), {}), encode_each)
        return encode_each(values)

    def encode_each(values: Column) -> Cast:
        return by_type(call_each(lambda value: Encoded(codec.encode(field, value)), list(values)), kind, cast_alike)

    return nulls_refused(field, by_type(column, kind, cast_alike))


def is_stored_form(field: UnischemaField, column: pa.Array) -> bool:
    """Whether a column of scalars needs no cast, because every value of its type fits the field."""
    codec = field.stored_codec
    if type(codec) is not ScalarCodec or column.type != field.arrow_field.type:
        return False
    if field.type_name == "str":
        return bool(columns.binary_data(column).max(initial=0) < 128)  # other bytes might not be UTF-8
    return columns.is_number(column.type) and columns.number_dtype(column.type).name == field.type_name


def is_npy_of_numbers(field: UnischemaField) -> bool:
    """Whether the elements of the field's rows can be cast together, before each row becomes a file."""
    is_npy = isinstance(field.stored_codec, NdarrayCodec | CompressedNdarrayCodec)
    return is_npy and bool(field.shape) and field.type_name in NUMBERS


def _holds_objects(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def nulls_refused(field: UnischemaField, cast: Cast) -> Cast:
    """With an error for each null, unless the field is nullable."""
    if field.nullable or not cast.values.null_count:
        return cast
    rows = np.flatnonzero(columns.null_mask(cast.values)).tolist()
    return Cast(cast.values, dict.fromkeys(rows, NO_VALUE) | cast.errors)


def encode_column(field: UnischemaField, column: Column) -> pa.Array:
    """The field's cells, or a DataError for the first row that doesn't fit."""
    try:
        return cast_column(field, column).checked()
    except DataError as error:
        raise error.at(field=field.name) from None
