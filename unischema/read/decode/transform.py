"""`TransformSpec`: a user's function, run in the workers on decoded rows."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import SchemaError, UsageError, WorkerError, short_repr
from unischema.options import require, suggest
from unischema.read.decode import batches
from unischema.read.decode.cells import Rows
from unischema.read.decode.faults import RowFault
from unischema.read.decode.layout import OutputLayout
from unischema.read.decode.step import Step
from unischema.schema import Unischema, UnischemaField, columns
from unischema.schema.field import as_field
from unischema.schema.ragged import Batch


class TransformSpec:
    """A function of each item, and what it does to the schema.

    Args:
        func: Gets a dict of a row's values, or of a batch's arrays, and returns one with as many rows. If it has
            a parameter named `rng`, that is a NumPy generator seeded by the reader's seed, the epoch and the rows.
        edit_fields: New or changed fields, as `(name, dtype, shape, nullable)`. They move to the end.
        removed_fields: The names to leave out.
        selected_fields: The names to keep, in this order.
        per_row: Give `func` single rows, even from a reader of batches.
        pandas: Give `func` each batch as a DataFrame.

    Raises:
        UsageError: An edit is malformed, or two arguments exclude each other.

    Example:
        >>> from unischema import TransformSpec, make_reader
        >>> edits = [("x", "float32", (28, 28), False)]
        >>> spec = TransformSpec(lambda batch: {"x": batch["image"] / 255}, edits, selected_fields=["x"])
        >>> with make_reader("digits", batch_size=4, transform_spec=spec) as reader:
        ...     (x,) = next(reader)
        >>> x.shape, x.dtype.name
        ((4, 28, 28), 'float32')
    """

    def __init__(
        self,
        func: Callable[..., Any] | None = None,
        edit_fields: Iterable[Any] | None = None,
        removed_fields: Iterable[str] | None = None,
        selected_fields: Iterable[str] | None = None,
        *,
        per_row: bool = False,
        pandas: bool = False,
    ) -> None:
        if func is not None and not callable(func):
            raise UsageError(f"TransformSpec's func must be a function, not {short_repr(func)}.")
        if removed_fields and selected_fields is not None:
            raise UsageError("TransformSpec takes removed_fields or selected_fields, not both. Drop one.")
        if per_row and pandas:
            raise UsageError("TransformSpec takes per_row or pandas, not both. Drop one.")
        self.func = func
        self.edit_fields = [_edited(edit) for edit in edit_fields or ()]
        self.removed_fields = _names(removed_fields or ())
        self.selected_fields = None if selected_fields is None else _names(selected_fields)
        self.per_row, self.pandas = per_row, pandas

    @classmethod
    def of(cls, given: Any) -> TransformSpec | None:
        """Accept our TransformSpec, Petastorm's, or a bare function."""
        if given is None or isinstance(given, cls):
            return given
        if hasattr(given, "edit_fields"):
            return cls(given.func, given.edit_fields, given.removed_fields, given.selected_fields, pandas=True)
        if callable(given):
            return cls(given)
        raise UsageError(f"transform_spec must be a TransformSpec, not {short_repr(given)}.")

    def __getstate__(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        vars(self).update(cloudpickle.loads(state))


def _names(given: Iterable[Any]) -> list[str]:
    return [getattr(each, "name", each) for each in ([given] if isinstance(given, str) else given)]


def _edited(edit: Any) -> UnischemaField:
    if hasattr(edit, "numpy_dtype"):
        return as_field(edit)
    if not isinstance(edit, tuple | list) or len(edit) not in (3, 4):
        raise UsageError(f"Each of edit_fields must be (name, dtype, shape, nullable), not {short_repr(edit)}.")
    return UnischemaField(edit[0], edit[1], edit[2], nullable=len(edit) == 4 and edit[3])


class TransformStep(Step):
    """The step that runs a spec's function. What that returns is checked against the fields that it declared."""

    is_random = True

    def __init__(self, spec: TransformSpec, schema: Unischema) -> None:
        self.spec, self._given_names = spec, list(schema.fields)
        edits = {field.name: field for field in spec.edit_fields}
        fields = {name: field for name, field in schema.fields.items() if name not in edits} | edits
        self._known = set(fields)
        for name in (*spec.removed_fields, *(spec.selected_fields or ())):
            if name not in fields:
                raise SchemaError(f"The TransformSpec names {name!r}, which isn't read. {suggest(name, fields)}")
        if spec.selected_fields is None:
            names = [name for name in fields if name not in spec.removed_fields or name in edits]
        else:
            names = spec.selected_fields
        if not names:
            raise SchemaError("The TransformSpec leaves no field. Keep at least one.")
        self.schema = Unischema(schema.name, [fields[name] for name in names])
        self.layout = OutputLayout(self.schema)
        self._takes_rng = _takes_rng(spec.func)

    def __call__(self, rows: Rows, seeds: NDArray[np.uint64], batch_size: int | None) -> dict[str, Batch]:
        outputs = [_Output(field, len(rows.row_ids)) for field in self.schema.fields.values()]
        names = self.schema.fields.keys()
        for place, result in self.results(rows, seeds, batch_size):
            try:
                if type(result) is not dict or result.keys() != names:
                    self._check_names(result)
                for output in outputs:
                    output.put(place, result[output.field.name])
            except SchemaError as error:
                raise RowFault(np.atleast_1d(rows.row_ids[place]).tolist(), error) from None
        return {output.field.name: output.finished() for output in outputs}

    def results(
        self, rows: Rows, seeds: NDArray[np.uint64], batch_size: int | None
    ) -> Iterator[tuple[int | slice, Any]]:
        """Each row or batch's place, and what the function returns for it, unchecked."""
        by_row = batch_size is None or self.spec.per_row
        size, as_given = (1, batches.as_rows) if by_row else (batch_size or 1, batches.for_user)
        values: dict[str, Any] = {name: as_given(rows.decoded[name]) for name in self._given_names}
        count, framed = len(rows.row_ids), not by_row and self.spec.pandas
        for start in range(0, count, size):
            some = slice(start, min(start + size, count))
            place = start if by_row else some
            item = {name: column[place] for name, column in values.items()}
            yield place, self._call(item, framed, rows.row_ids, seeds, some)

    def _call(
        self, item: dict[str, Any], framed: bool, row_ids: NDArray[np.int64], seeds: NDArray[np.uint64], some: slice
    ) -> Any:
        if self.spec.func is None:
            return item
        given = _as_frame(item) if framed else item
        extra = {"rng": np.random.default_rng(seeds[some])} if self._takes_rng else {}
        try:
            result = self.spec.func(given, **extra)
        except Exception as error:
            failure = WorkerError(f"the transform raised {type(error).__name__}: {error}")
            raise RowFault(row_ids[some].tolist(), failure) from error
        if hasattr(result, "iloc") and hasattr(result, "columns"):
            return {name: _from_series(result[name], self.schema.fields.get(name)) for name in result.columns}
        return result

    def _check_names(self, result: Any) -> None:
        if not isinstance(result, Mapping):
            raise SchemaError(
                f"the transform returned {type(result).__name__}, not a dict. Return the item; "
                "to drop rows, use a predicate."
            )
        for name in self.schema.fields:
            if name not in result:
                raise SchemaError(f"the transform returned no {name!r}. Return it, or list it in removed_fields.")
        if self.spec.selected_fields is None:
            for name in result.keys() - self._known:
                raise SchemaError(f"the transform returned a new field, {name!r}. Declare it in edit_fields.")


class _Output:
    def __init__(self, field: UnischemaField, rows: int) -> None:
        self.field = field
        self._values = batches.empty_batch(field, rows)
        self._nulls = np.zeros(rows, np.bool_)
        own_type = {"str": str, "bytes": bytes}.get(field.type_name, field.array_dtype.type)
        self._fitting_type = None if field.shape or field.array_dtype.kind == "M" else own_type
        """Every value of this type fits the field."""

    def put(self, place: int | slice, value: Any) -> None:
        if type(value) is self._fitting_type and type(place) is int:
            self._values[place] = value
            return None
        if isinstance(place, int):
            return self._put_row(place, value)
        rows = place.stop - place.start
        count = len(value) if isinstance(value, list | tuple) or np.ndim(value) else "no"
        if count != rows:
            raise SchemaError(
                f"the transform returned {count} rows of {self.field.name!r} for a batch of {rows}. "
                "It may not change their number: to drop rows, use a predicate."
            )
        dense = isinstance(value, np.ndarray) and value.dtype != object and self.field.is_fixed_shape
        if dense and not batches.null_rows(value).any():
            self._values[place] = self._checked(np.asarray(value), (rows, *self.field.shape))
        else:
            each = batches.as_rows(value) if isinstance(value, np.ndarray) else value
            for row, cell in enumerate(each, place.start):
                self._put_row(row, cell)
        return None

    def _put_row(self, row: int, value: Any) -> None:
        if value is not None:
            checked = self._checked(value, self.field.shape)
            self._values[row] = checked if self.field.shape else checked[()]
        elif not self.field.nullable:
            raise SchemaError(f"the transform returned None for {self.field.name!r}. Declare it nullable.")
        else:
            self._nulls[row] = True
            if self._values.dtype != object:
                self._values[row] = np.zeros((), self._values.dtype)

    def _checked(self, value: Any, shape: tuple[int | None, ...]) -> NDArray[Any]:
        dtype = self.field.array_dtype
        try:
            array = np.asarray(value, dtype if dtype.kind in "OM" else None)
        except (TypeError, ValueError):
            raise self._misfit(f"a {type(value).__name__} that isn't an array of {dtype}") from None
        if len(array.shape) != len(shape) or any(
            size not in (None, found) for size, found in zip(shape, array.shape, strict=True)
        ):
            raise self._misfit(f"the shape {array.shape[max(len(shape) - len(self.field.shape), 0) :]}")
        if array.dtype == dtype:
            return array
        if array.dtype.kind not in "biuf":
            raise self._misfit(f"{array.dtype} values")
        with np.errstate(invalid="ignore"):
            cast = array.astype(dtype)
        if dtype.kind != "f" and (cast != array).any():
            raise self._misfit(f"{array.dtype} values that {dtype} can't hold")
        return cast

    def _misfit(self, found: str) -> SchemaError:
        field = self.field
        return SchemaError(
            f"the transform returned {found} for {field.name!r}, which is {field.type_name} of shape "
            f"{field.shape}. Declare the change in edit_fields."
        )

    def finished(self) -> NDArray[Any]:
        return columns.masked(self._values, self._nulls) if self.field.nullable else self._values


def _takes_rng(func: Callable[..., Any] | None) -> bool:
    try:
        return func is not None and "rng" in inspect.signature(func).parameters
    except (TypeError, ValueError):  # some built-in callables have no signature
        return False


def _as_frame(batch: Mapping[str, NDArray[Any]]) -> Any:
    pandas = require("pandas", "petastorm", "TransformSpec(pandas=True)")

    def series(values: NDArray[Any]) -> Any:
        if values.ndim == 1 and values.dtype != object and not batches.null_rows(values).any():
            return np.asarray(values)
        # As objects, integers beside nulls don't turn into floats.
        return pandas.Series(np.fromiter(batches.as_rows(values), object, len(values)), dtype=object)

    return pandas.DataFrame({name: series(values) for name, values in batch.items()})


def _from_series(series: Any, field: UnischemaField | None) -> NDArray[Any]:
    values: NDArray[Any] = series.to_numpy()
    nan_is_a_value = values.dtype.kind == "f" and field is not None and field.array_dtype.kind == "f"
    if field is None or not field.nullable or nan_is_a_value:
        return values
    nulls = series.isna().to_numpy()
    if values.dtype == object and field.array_dtype.kind == "f":
        nulls = nulls & np.array([not isinstance(value, float | np.floating) for value in values], bool)
    return columns.masked(values, nulls)
