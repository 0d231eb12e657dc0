"""`add_column` and `drop_column`."""

import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.marks import ADDED_FIELD, DELETED_KEYS, Mark, Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.split_rules import split_rules
from unischema.dataset.version_table import VersionTable
from unischema.errors import DataError, SchemaError, UnischemaError, UsageError, WorkerError
from unischema.maintain.edits.editor import Edited, EditOptions, PlannedEdit, editing
from unischema.options import check_count, import_object, suggest
from unischema.schema import Unischema, UnischemaField
from unischema.schema.encoding import encode_column
from unischema.schema.stored import field_to_json
from unischema.storage import urls
from unischema.write.job import check_writable
from unischema.write.operations import AddColumn, DropColumn
from unischema.write.plan.description import Description
from unischema.write.task.rewrite import ConvertFields, PartEdit

Function = Callable[[Any], Any]


def add_column(
    url: urls.UrlLike,
    name: str,
    dtype: Any,
    function: Function | str,
    *,
    shape: Sequence[int | None] = (),
    nullable: bool = True,
    batch_size: int = 256,
    **options: Unpack[EditOptions],
) -> Edited:
    """Add a field whose values are computed from each row's other fields.

    Args:
        url: The dataset's folder.
        name: The new field's.
        dtype: As in a schema, such as "float32".
        function: A function, or "package.module:function". It gets a batch, whose fields are its attributes and its
            items, and returns a value for each row. Only the fields that it uses are decoded.
        shape: That of one value.
        nullable: If true, appends that don't fill the field go on, and leave it null.
        batch_size: The most rows in a batch. No batch spans row groups.
        **options: `engine`, `spark`, `workers`, `single_writer` and `storage_options` as for `materialize`;
            `dry_run`, which tries the function on one batch; and a `note` for `history`.

    Raises:
        SchemaError: The dataset has a field of that name, which this function didn't compute.
        DataError: What the function returned doesn't fit the field.
        WorkerError: The function raised an error.

    Example:
        >>> from unischema import maintain, open_dataset
        >>> ink = lambda batch: batch.image.mean(axis=(1, 2))
        >>> maintain.add_column("digits", "ink", "float32", ink, engine="local", workers=1).status
        'committed'
        >>> list(open_dataset("digits").schema.fields)
        ['idx', 'digit', 'image', 'ink']
    """
    field = UnischemaField(name, dtype, tuple(shape), nullable=nullable)
    check_count(batch_size, "batch_size")
    if not callable(_resolved(function)):
        raise UsageError(f"The column is computed by a function, and {reprlib.repr(function)} isn't one.")
    described = Description(field_to_json(field), _resolved(function), with_files=True)
    mark = Mark("", ADDED_FIELD, subject=name, hashes=[described.digest])
    with editing(url, options) as editor:

        def propose(base: Manifest) -> PlannedEdit | None:
            added = Marks.of(editor.folder, base).of_kind(ADDED_FIELD).about(name)
            if name in base.schema.fields and added and added[-1].hashes == mark.hashes:
                return None  # an earlier run of the same edit has already committed
            schema, edit = with_fields(base, [field]), _Compute(base.schema, field, function, batch_size)
            if editor.dry_run:
                first = VersionTable(editor.folder, base).read(0, list(base.schema.fields))
                edit.cells(first, range(min(batch_size, base.parts[0].rows[0])))
            edits = dict.fromkeys((part.path for part in base.parts), edit)
            return PlannedEdit(AddColumn, edits, schema, marks=Marks([mark]), updated=base.rows)

        return editor.run(propose)


def drop_column(url: urls.UrlLike, name: str, **options: Unpack[EditOptions]) -> Edited:
    """Remove a field. Earlier versions keep it until they are vacuumed.

    Args:
        url: The dataset's folder.
        name: The field.
        **options: `engine`, `spark`, `workers`, `single_writer` and `storage_options` as for `materialize`;
            `dry_run`; and a `note` for `history`.

    Raises:
        SchemaError: The field is unknown or the only one, others follow it, or deleted rows are known by it.

    Example:
        >>> from unischema import maintain, open_dataset
        >>> _ = maintain.drop_column("digits", "idx", engine="local", workers=1)
        >>> list(open_dataset("digits").schema.fields)
        ['digit', 'image']
    """
    with editing(url, options) as editor:

        def propose(base: Manifest) -> PlannedEdit | None:
            fields = base.schema.fields
            if name not in fields:
                if _was_dropped(editor.folder, base, name):
                    return None
                raise SchemaError(f"{editor.folder} has no field {name!r}. {suggest(name, fields)}")
            if followers := [each for each, link in base.follows.items() if link.image == name]:
                raise SchemaError(f"The field {followers[0]!r} follows {name!r}. Drop that first.")
            marks = Marks.of(editor.folder, base)
            if users := [each for each, rule in split_rules(marks, fields).items() if name in rule.hashed_fields]:
                raise SchemaError(f"New rows get their {users[0]!r} by the field {name!r}. Drop {users[0]!r} first.")
            if marks.of_kind(DELETED_KEYS).about(name).hashes:
                raise SchemaError(f"Rows were deleted by {name!r}, and without it appends couldn't keep them out.")
            schema = Unischema(base.schema.name, [each for each in fields.values() if each.name != name])
            check_writable(schema)
            follows = {each: link for each, link in base.follows.items() if each != name}
            edit = ConvertFields(()) if name in base.detached else PartEdit()
            return PlannedEdit(DropColumn, dict.fromkeys((part.path for part in base.parts), edit), schema, follows)

        return editor.run(propose)


def _was_dropped(folder: DatasetFolder, version: Manifest, name: str) -> bool:
    """Whether a field that this version lacks was removed by `drop_column`."""
    while version.parent is not None:
        later, version = version, folder.read_manifest(version.parent)
        if name in version.schema.fields:
            return later.operation == DropColumn.name
    return False


def declared_field(name: str, declared: Any) -> UnischemaField:
    """A nullable field, from a dtype such as "float32" or "float32[3,4]"."""
    shaped = re.fullmatch(r"(.+)\[(.*)\]", declared) if isinstance(declared, str) else None
    return UnischemaField(name, *((shaped[1], parse_shape(shaped[2])) if shaped else (declared, ())), nullable=True)


def parse_shape(text: str) -> tuple[int | None, ...]:
    sizes = [size for size in re.split(r"[,x ]+", text.strip().strip("()[]").lower()) if size]
    if not all(size.isdecimal() or size in ("none", "null", "?") for size in sizes):
        raise UsageError(f"A shape is sizes such as 512 or 3,None; not {text!r}.")
    return tuple(int(size) if size.isdecimal() else None for size in sizes)


def with_fields(base: Manifest, fields: Sequence[UnischemaField]) -> Unischema:
    for field in fields:
        if field.name in base.schema.fields:
            raise SchemaError(f"The dataset has a field {field.name!r} already. Choose another name, or drop it first.")
    schema = Unischema(base.schema.name, [*base.schema.fields.values(), *fields])
    check_writable(schema)
    return schema


def _resolved(function: Function | str) -> Any:
    return import_object(function, "The function") if isinstance(function, str) else function


class _Batch(Mapping[str, NDArray[Any]]):
    """The batch that the user's function receives. Each field is decoded on first access."""

    def __init__(self, schema: Unischema, cells: Mapping[str, pa.Array], rows: slice) -> None:
        self._schema, self._cells, self._rows = schema, cells, rows
        self._decoded: dict[str, NDArray[Any]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._decoded:
            self._decoded[name] = self._schema.fields[name].decode_column(self._cells[name][self._rows])
        return self._decoded[name]

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name.startswith("_") or name not in self._cells:
            raise AttributeError(f"The batch has no field {name!r}.")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


@dataclass(frozen=True)
class _Compute(PartEdit):
    schema: Unischema
    field: UnischemaField
    function: Function | str
    batch_size: int

    runs_user_code = True

    @property
    def sets(self) -> list[str]:
        return [self.field.name]

    def cells(self, stored: Mapping[str, pa.Array], rows: range) -> Mapping[str, pa.Array]:
        starts, size = range(0, len(rows), self.batch_size), self.batch_size
        return {
            self.field.name: pa.concat_arrays([self._column(stored, at, min(size, len(rows) - at)) for at in starts])
        }

    def _column(self, cells: Mapping[str, pa.Array], start: int, rows: int) -> pa.Array:
        field = self.field
        try:
            values: Any = _resolved(self.function)(_Batch(self.schema, cells, slice(start, start + rows)))
        except UnischemaError:
            raise
        except Exception as error:
            raise WorkerError(f"The function for {field.name!r} raised {type(error).__name__}: {error}") from error
        values = values[field.name] if isinstance(values, Mapping) and field.name in values else values
        values = np.asanyarray(values) if hasattr(values, "__array__") else values
        count = len(values) if isinstance(values, list | tuple) or np.ndim(values) else None
        if count != rows:
            raise DataError(
                f"the function must return one value for each of the batch's {rows} rows, but it gave "
                f"{f'a {type(values).__name__}' if count is None else count}.",
                field=field.name,
            )
        try:
            if isinstance(values, np.ndarray):
                return encode_column(field, values)
            return field.stored_codec.column_of(field, [field.encode(value) for value in values])
        except DataError as error:
            raise error.at(field=field.name) from None
