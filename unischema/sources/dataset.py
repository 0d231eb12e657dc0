"""The rows of anything that the reader opens: to copy, subset, compact or migrate it."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.archives.members import ARCHIVE_NAME
from unischema.dataset.checksums import checksum
from unischema.dataset.ledger.records import state_checksum
from unischema.dataset.metadata.classes import ClassMap, merge_classes
from unischema.dataset.metadata.manifest import Follows
from unischema.dataset.table import Table, TableFile
from unischema.dataset.version_table import VersionTable
from unischema.engines.base import Engine
from unischema.errors import DataError, StorageError, UsageError
from unischema.formats.opening import open_table
from unischema.mapping.rules import Rule, parse_rules
from unischema.mapping.samples import SampleBatch, StoredCells
from unischema.options import check_count, import_object
from unischema.schema import Unischema, UnischemaField, columns
from unischema.schema.encoding import encode_column
from unischema.schema.stored import field_to_json
from unischema.sources.base import Urls
from unischema.sources.inputs import NO_JOB, Input, Item, JobState, Listing, ReadContext, TaskInput
from unischema.sources.splits import SplitSource
from unischema.storage import FileInfo, Storage, urls
from unischema.threads import parse_python

_SCAN_THREADS = 8
_IMAGES_AT_ONCE = 16


class _Opened:
    """The table that was listed. One of our versions is pickled as its number, as its manifest may be large."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __reduce__(self) -> tuple[Any, ...]:
        table = self.table
        if isinstance(table, VersionTable):
            return _reopen, (table.url, table.storage, table.version, table.identity)
        return _Opened, (table,)


def _reopen(url: str, storage: Storage, version: int, identity: str) -> _Opened:
    table = open_table(url, storage, version)
    if table.identity != identity:
        raise StorageError(f"{table} was deleted and made anew while the job ran. Run the job again.")
    return _Opened(table)


@dataclass(frozen=True, slots=True)
class _File:
    """An input's detail."""

    opened: _Opened
    number: int
    groups: range
    only: tuple[int, ...] | None = None
    """The source numbers of the rows to take, if not all."""

    @property
    def file(self) -> TableFile:
        return self.opened.table.files[self.number]


@dataclass(frozen=True, slots=True)
class _Group:
    """A row group for a task to read."""

    source: str
    number: int
    position: int
    kept: bytes | None
    """A bit a row, or None for all rows."""


@dataclass(frozen=True)
class _Groups:
    """A row group selector, as the reader takes them."""

    numbers: Sequence[int]

    def select_row_groups(self, table: Table) -> Sequence[int]:
        return self.numbers


@dataclass(frozen=True)
class DatasetSource(SplitSource):
    """A dataset of ours, or Petastorm, Parquet or CarbonData files. Each field is an entry.

    Args:
        url: What `make_reader` takes, or a pattern of files.
        version: A version's number or tag.
        data_format: As for `make_reader`.
        usage: Which lines of a `.manifest` of data files to take.
        filters: Which rows to take, as for `make_reader`.
        predicate: Likewise; or "package.module:name".
        check_boxes: As for every `Source`, but false by default, since `fit: crop` leaves boxes without a size.
        part_mb: How many MiB of stored data go to one task.
        splits: By split, its files, as paths or patterns that start at the folder `url`.
        **options: Those of every `Source`.

    Raises:
        UsageError: An option is wrong. When the job runs: there is no dataset, or no field can hold a column.

    Example:
        >>> from unischema import materialize
        >>> from unischema.sources import DatasetSource
        >>> source = DatasetSource("digits", filters=[("idx", "<", 5)])
        >>> materialize(source, None, "first-five", engine="local", workers=1).datasets[0].rows
        5
    """

    type_name: ClassVar[str] = "dataset"
    archive_names = ARCHIVE_NAME

    url: Urls
    version: int | str | None = field(default=None, kw_only=True)
    data_format: str | None = field(default=None, kw_only=True)
    usage: str | None = field(default=None, kw_only=True)
    filters: Any = field(default=None, kw_only=True)
    predicate: Any = field(default=None, kw_only=True)
    part_mb: int = field(default=128, kw_only=True)
    check_boxes: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.part_mb, "part_mb")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"filters": None, "predicate": None}  # the driver has applied them

    def _open(self, storage: Storage) -> Table:
        """Open the table. With splits, open the first, whose schema is used for all of them."""
        _, first = next(self.by_split())
        return open_table(first.url, storage, self.version, self.data_format, self.usage)

    def _predicate(self) -> Any:
        given = self.predicate
        return import_object(given, "source.predicate") if isinstance(given, str) else given

    def describe(self) -> dict[str, Any]:
        predicate = self._predicate()
        return super().describe() | ({} if predicate is None else {"predicate": _spelt_out(predicate)})

    def default_schema(self, storage: Storage) -> Unischema:
        table = self._open(storage)
        if table.unreadable:
            name, kind = next(iter(table.unreadable.items()))
            raise UsageError(
                f"No field can hold the column {name!r} ({kind}) of {table}, so a copy would lose it. "
                "Declare a `schema` without it, or flatten it with the `spark` source."
            )
        return table.schema

    def inherited(self, storage: Storage) -> tuple[Mapping[str, ClassMap], Mapping[str, Follows]]:
        tables = [source._open(storage) for _, source in self.by_split()]
        classes: dict[str, ClassMap] = {}
        for table in tables:
            for name, theirs in _class_maps(table).items():
                if (merged := merge_classes(classes.get(name, theirs), theirs)) is None:
                    raise UsageError(
                        f"{table} gives the classes of {name!r} other ids than {tables[0]} does. "
                        "Convert each split with a job of its own."
                    )
                classes[name] = merged
        return classes, tables[0].follows

    def discover(self, storage: Storage, job: JobState = NO_JOB) -> list[Listing]:
        tables = {name: source._open(storage) for name, source in self.by_split()}
        first, *others = tables.values()
        for table in others if job.schema is None else ():
            if extra := table.schema.fields.keys() - first.schema.fields.keys():
                raise UsageError(f"{table} has the field {min(extra)!r}, which {first} lacks. Declare a `schema`.")
        return [self._listing(name, table) for name, table in tables.items()]

    def _listing(self, split: str | None, table: Table) -> Listing:
        opened, inputs, first = _Opened(table), [], 0
        for number, file in enumerate(table.files):
            detail = _File(opened, number, range(first, first := first + len(file.rows)))
            if isinstance(table, VersionTable):
                # Format 1 knew parts by their numbers, and a shuffle's order depends on these names.
                inputs.append(Input(f"{table} (part {number})", (), file.content_key, detail, is_shard=False))
            else:
                foreign: Any = table
                partition = json.dumps(foreign.partitions[number], sort_keys=True)
                inputs.append(
                    Input(urls.identity(file.url), (foreign.infos[number],), partition, detail, is_shard=True)
                )
        return Listing(inputs, split)

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        from unischema.read.options import SelectOptions
        from unischema.read.select.selection import Selection

        if not inputs:
            return []
        table = inputs[0].detail_as(_File).opened.table
        wanted = _Groups([group for each in inputs for group in each.detail_as(_File).groups])
        selection = Selection(table, SelectOptions(self.filters, self._predicate(), wanted), None, _SCAN_THREADS)
        parts: list[tuple[dict[str, Input], list[_Group]]] = [({}, [])]
        size = following = 0
        for each in inputs:
            file = each.detail_as(_File)
            groups = file.groups
            # Rows that lie apart in a compaction must stay in separate parts, to keep their order.
            if groups.start != following and file.only is None and isinstance(table, VersionTable):
                size = self.part_mb << 20 if parts[-1][1] else 0
            following = groups.stop
            for group in (group for group in groups if selection.counts[group]):
                rows, count = selection.rows_for(group, None)[0], int(table.group_rows[group])
                if file.only is not None:
                    own = np.flatnonzero(np.isin(np.asarray(table.source_numbers(group)), file.only))
                    rows = own if rows is None else np.intersect1d(rows, own)
                    if not len(rows):
                        continue
                if size >= self.part_mb << 20:
                    parts.append(({}, []))
                    size = 0
                size += int(table.group_bytes[group] * ((count if rows is None else len(rows)) / count))
                position = int(table.group_starts[group] - table.group_starts[groups.start])
                parts[-1][0][each.id] = each
                parts[-1][1].append(_Group(each.id, group, position, _as_bits(rows, count)))
            parts[-1][0][each.id] = each
        return [
            TaskInput(list(held.values()), groups, f"{groups[0].position}+{len(groups)}" if groups else "")
            for held, groups in parts
        ]

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        table = task_input.inputs[0].detail_as(_File).opened.table
        takers = _takers(table, parse_rules(self.fields, context.schema, {}).values())
        names = list(table.schema.fields if self.transform or not takers else takers)
        copied = set() if self.transform else _stored_alike(table, takers)
        # A field with a class list of its own needs the names: to it, the old ids mean other classes.
        renamed = {
            name: class_map.names_by_id
            for name, class_map in _class_maps(table).items()
            if any(rule.classes for rule in takers.get(name, ()))
        }
        is_ours = isinstance(table, VersionTable) and table.manifest.layout == "native"

        def entry(name: str, column: pa.Array) -> pa.Array | NDArray[Any] | StoredCells:
            stored = table.schema.fields[name]
            if name in copied:
                return StoredCells(column if is_ours else _checked(stored, column))
            if stored.stored_codec.file_format:  # files, so that those which fit are stored byte for byte
                return column
            if _holds_its_values(stored) and not self.transform and name not in renamed:
                return column
            return _named(stored.decode_column(column), renamed.get(name))

        groups: list[_Group] = task_input.detail_as(list)
        for group in groups:
            try:
                stored = {name: columns.one_chunk(each) for name, each in table.read(group.number, names).items()}
                rows, numbers = int(table.group_rows[group.number]), table.source_numbers(group.number)
                for name in stored.keys() & table.side_indexed:
                    table.remember_side_indexes(group.number, name, stored[name])
                if group.kept is not None:
                    kept = np.flatnonzero(np.unpackbits(np.frombuffer(group.kept, np.uint8)))
                    stored = {name: column.take(columns.from_numpy(kept)) for name, column in stored.items()}
                    rows, numbers = len(kept), None if numbers is None else numbers[kept]
            except DataError as error:
                raise error.at(source=table.describe(group.number)) from None
            batch = SampleBatch(group.source, group.position + np.arange(rows), stored, numbers)
            yield from _sound_rows(batch, entry)


def original_of(inputs: Sequence[Input]) -> VersionTable | None:
    """The dataset of ours whose parts these inputs are, if they are."""
    table = inputs[0].detail.opened.table if inputs and isinstance(inputs[0].detail, _File) else None
    return table if isinstance(table, VersionTable) else None


def in_format_2(each: Input) -> Input:
    """An input of any source as the ledgers of formats 1 and 2 describe it."""
    return replace(each, files=(), state=each.detail.file.content_key) if isinstance(each.detail, _File) else each


def format_2_state(each: Input, url: str, file: FileInfo) -> str:
    """What the ledger of format 2 holds for a file at `url` with this size and time, if it has the input's footer."""
    footer = ast.literal_eval(parse_python(each.detail_as(_File).file.content_key, "eval"))[3:]
    return state_checksum(repr((url, file.size, file.etag or file.mtime, *footer)))


def narrowed(part: Input, numbers: Collection[int]) -> Input:
    """An input for only those rows of a part that have one of these source numbers."""
    file = replace(part.detail_as(_File), only=tuple(sorted(numbers)))
    state = f"{part.state}:{checksum(repr(file.only).encode())}"
    return Input(f"{part.id} of version {file.opened.table.version}", (), state, file, is_shard=False)


def _sound_rows(stored: SampleBatch, entry: Callable[[str, pa.Array], Any]) -> Iterator[Item]:
    """A batch with its entries. If some rows can't be read, it is halved until each of those is a reject."""
    try:
        items: Iterable[Item] = [replace(stored, columns={name: entry(name, c) for name, c in stored.columns.items()})]
    except DataError as error:
        if len(stored) == 1:
            items = [error.at(source=stored.source, member=stored.member(stored.positions[0]))]
        else:
            halves = stored[: len(stored) // 2], stored[len(stored) // 2 :]
            items = (item for half in halves for item in _sound_rows(half, entry))
    yield from items


def _checked(stored: UnischemaField, column: pa.Array) -> pa.Array:
    """Check cells that are copied as they are, since whatever is committed must be readable."""
    if stored.stored_codec.is_native:
        encode_column(stored, column)
        return column
    step = _IMAGES_AT_ONCE if stored.stored_codec.image_format else max(len(column), 1)
    for start in range(0, len(column), step):
        stored.decode_column(column[start : start + step])
    return column


def _holds_its_values(stored: UnischemaField) -> bool:
    """Whether the column stores the field's own type. Petastorm, for example, may store bytes as text."""
    is_default = getattr(stored.stored_codec, "spark_type", None) is None
    return stored.stored_codec.is_native and (is_default or stored.type_name in ("decimal", "timestamp"))


def _class_maps(table: Table) -> Mapping[str, ClassMap]:
    return table.manifest.classes if isinstance(table, VersionTable) else {}


def _spelt_out(value: Any) -> Any:
    """A predicate with its values and functions, which its repr leaves out, for the job's fingerprint."""
    if isinstance(value, list | tuple):
        return [_spelt_out(each) for each in value]
    if type(value).__module__.endswith(".predicates"):
        # A hash split's bounds stand for its fractions, and it has a prefix only if it has a seed.
        kept = {
            name: each for name, each in vars(value).items() if name != "_fractions" and (each or name != "_prefix")
        }
        return [type(value).__name__, {name: _spelt_out(each) for name, each in kept.items()}]
    return value


def _as_bits(rows: NDArray[np.int64] | None, count: int) -> bytes | None:
    if rows is None:
        return None
    mask = np.zeros(count, np.bool_)
    mask[rows] = True
    return np.packbits(mask).tobytes()


def _takers(table: Table, rules: Collection[Rule]) -> dict[str, list[Rule]]:
    """By stored field, the rules that take it or a value inside it."""
    return {name: takers for name in table.schema.fields if (takers := [rule for rule in rules if rule.reads(name)])}


def _stored_alike(table: Table, takers: Mapping[str, Sequence[Rule]]) -> set[str]:
    """The stored fields whose cells can be copied as they are."""

    def storage_of(each: UnischemaField) -> dict[str, Any]:
        return field_to_json(each) | {"nullable": None}

    alike = {
        name
        for name, rules in takers.items()
        if all(
            storage_of(rule.field) == storage_of(table.schema.fields[name])
            and not (rule.resizes or rule.classes or rule.follows)
            and all(origin.path is None for origin in rule.origins)
            for rule in rules
        )
    }
    leaders = {rule.follows for rules in takers.values() for rule in rules}
    alike -= {name for name in alike if any(rule.field.name in leaders for rule in takers[name])}
    # Masks and boxes are copied only together with their image, as otherwise they may have to move with it.
    for image in {link.image for link in table.follows.values()}:
        linked = {
            image,
            *(name for name, link in table.follows.items() if link.image == image),
        } & takers.keys()
        if not linked <= alike:
            alike -= linked
    return alike


def _named(values: NDArray[Any], names: Mapping[int, str] | None) -> NDArray[Any]:
    def named(ids: Any) -> Any:
        ids = ids.tolist() if isinstance(ids, np.ndarray) else ids
        return [named(each) for each in ids] if isinstance(ids, list) else (names or {}).get(ids, ids)

    return values if names is None else columns.object_column(named(values))
