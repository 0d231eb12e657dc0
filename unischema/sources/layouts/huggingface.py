"""Parquet and Arrow shards with Hugging Face's features."""

import contextlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from unischema.dataset.metadata.classes import ClassMap
from unischema.engines.base import Engine
from unischema.errors import DataError, UsageError
from unischema.mapping.arrow_values import texts_for
from unischema.mapping.samples import SampleBatch
from unischema.schema import columns
from unischema.schema.casts.results import Cast
from unischema.schema.codecs.list_encoding import errors_by_list
from unischema.sources import files
from unischema.sources.inputs import Input, Item, Listing, ReadContext, TaskInput
from unischema.sources.labelling.root import Root
from unischema.sources.layouts.base import class_map, class_name
from unischema.sources.layouts.shards import ShardLayout
from unischema.storage import FileInfo, Storage, urls
from unischema.text import parse_json

_TASK_BYTES = 64 << 20
_BATCH_BYTES = 1 << 20
_FEWEST_ROWS, _MOST_ROWS = 64, 1024
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class ShardMetadata:
    """What a shard says of itself."""

    schema: pa.Schema
    features: dict[str, Any] | None
    """Hugging Face's description of each entry; None if another program wrote the file."""
    groups: list[tuple[int, int]]
    """The rows and bytes of each row group."""

    @property
    def classes(self) -> dict[str, ClassMap]:
        described = (self.features or {}).items()
        return {name: class_map(each["names"]) for name, each in described if each.get("names")}


class _Shard(NamedTuple):
    """An input's detail: what a task needs of its `ShardMetadata`."""

    classes: dict[str, ClassMap]
    groups: list[tuple[int, int]]


@dataclass(frozen=True)
class HuggingFaceSource(ShardLayout):
    """Parquet or Arrow shards from Hugging Face's `datasets`. Each feature is an entry; nested ones are `a/b`.

    Args:
        url: A file, a pattern, or a folder or archive of shards.
        splits: Names that the shards' paths hold; or, for each split, its own `shards`.
        shards: Files or patterns below `url`.

    Raises:
        UsageError: An option is invalid.

    Example:
        >>> from unischema.sources import HuggingFaceSource
        >>> beans = HuggingFaceSource("beans", shards="data/{split}-*.parquet", splits=["train", "test"])
    """

    type_name: ClassVar[str] = "huggingface"
    shard_name = re.compile(r"\.parquet$|(?<![^/])(?!cache-)[^/]*\.arrow$", re.IGNORECASE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding is not None:
            raise UsageError("`encoding` doesn't apply to Parquet and Arrow, whose text is UTF-8. Remove it.")

    def list_split(self, root: Root, name: str | None) -> Listing:
        shards = _as_saved(self.find_shards(root, name), root)
        footers = list(files.each_url(partial(read_footer, root.storage), [f.url for f in shards], root.storage))
        inputs = [
            Input(shown, (file,), detail=_Shard(footer.classes, footer.groups), is_shard=True)
            for (shown, file), footer in zip(files.identified(shards), footers, strict=True)
        ]
        classes: dict[str, ClassMap] = {}
        for entry, own in (item for footer in footers for item in footer.classes.items()):
            classes[entry] = ClassMap(False, tuple(dict.fromkeys((*classes.get(entry, own).names, *own.names))))
        return Listing(inputs, name, class_maps=classes)

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        """A large shard is cut between its row groups."""
        tasks = []
        for whole in files.batches(inputs):
            shard, *others = whole.inputs
            is_small = files.size_of(shard) <= 2 * _TASK_BYTES
            if others or is_small or files.is_inflated(shard) or _is_arrow(shard.files[0].url):
                tasks.append(whole)
                continue
            first = size = 0
            for end, (_, group_bytes) in enumerate(shard.detail_as(_Shard).groups, 1):
                if (size := size + group_bytes) >= _TASK_BYTES or end == len(shard.detail_as(_Shard).groups):
                    tasks.append(TaskInput([shard], range(first, end), str(first)))
                    first, size = end, 0
        return tasks

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        for shard in task_input.inputs:
            yield from _batches(shard, context.storage, task_input.detail_as(range) if task_input.detail else None)


def _as_saved(shards: list[FileInfo], root: Root) -> list[FileInfo]:
    """`save_to_disk` lists its shards in `state.json`, and leaves those of an earlier save in the folder."""
    stale: set[FileInfo] = set()
    for folder in {urls.parent(file.url) for file in shards if _is_arrow(file.url)}:
        if root.storage.exists(url := urls.join(folder, "state.json")):
            state = parse_json(root.content(root.storage.stat(url)), files.shown(url))
            try:
                saved = {urls.join(folder, each["filename"]) for each in state["_data_files"]}
            except (KeyError, TypeError):
                raise DataError("it lists no `_data_files`. Save the dataset again.", source=files.shown(url)) from None
            if state.get("_indices_data_files") or not all(map(root.storage.exists, saved)):
                cause = "picks rows by indices" if state.get("_indices_data_files") else "lists a file that isn't there"
                raise DataError(f"it {cause}. Copy the dataset again, or save it again.", source=files.shown(url))
            stale.update(file for file in shards if urls.parent(file.url) == folder and file.url not in saved)
    return [file for file in shards if file not in stale]


def _is_arrow(url: str) -> bool:
    return urls.basename(url).lower().endswith(".arrow")


def _batches(shard: Input, storage: Storage, groups: range | None) -> Iterator[Item]:
    classes, sizes = shard.detail_as(_Shard)
    groups = groups or range(len(sizes))
    position = sum(rows for rows, _ in sizes[: groups.start])
    with _opened(storage, shard.files[0].url) as (schema, file):
        ways = [(column.name, *leaf) for column in schema for leaf in leaves(column.name, column.type)]
        # A group's size says little of files, as a dictionary may hold one for many rows.
        most = _FEWEST_ROWS if any(columns.is_binary(kind) for _, _, kind, _ in ways) else _MOST_ROWS
        for batch in (
            _arrow_batches(file, most) if _is_arrow(shard.files[0].url) else _groups(file, groups, sizes, most)
        ):
            found = {name: _follow(batch[top], steps, classes.get(name)) for top, name, _, steps in ways}
            errors = {row: why for each in reversed(found.values()) for row, why in each.errors.items()}
            positions = np.arange(position, position := position + len(batch))
            entries = {name: each.values for name, each in found.items()}
            yield from SampleBatch(shard.id, positions, entries).with_rejects(errors)


def _groups(file: Any, groups: range, sizes: list[tuple[int, int]], most_rows: int) -> Iterator[pa.RecordBatch]:
    for group in groups:
        rows, size = sizes[group]
        batch_rows = min(max(rows * _BATCH_BYTES // max(size, 1), _FEWEST_ROWS), most_rows)
        yield from file.iter_batches(batch_rows, [group], use_threads=False)


def _arrow_batches(reader: Any, most_rows: int) -> Iterator[pa.RecordBatch]:
    for batch in reader:
        batch.validate(full=True)  # an Arrow stream has no checksums, and its offsets are used as they are
        yield from (batch.slice(start, most_rows) for start in range(0, len(batch), most_rows))


@contextlib.contextmanager
def _opened(storage: Storage, url: str) -> Iterator[tuple[pa.Schema, Any]]:
    """A shard's schema, and a Parquet file or an Arrow stream."""
    import pyarrow.parquet as pq

    from unischema.dataset.parquet.file import VERIFY_PAGES

    with storage.open(url) as stream:
        is_pointer = stream.read(23) == b"version https://git-lfs"
        try:
            if _is_arrow(url):
                stream.seek(-len(_END_OF_STREAM), io.SEEK_END)
                if stream.read() != _END_OF_STREAM:  # a cut between two batches would go unnoticed
                    raise pa.ArrowInvalid("it is cut short, or wasn't written by `datasets`")
                stream.seek(0)
                yield (reader := pa.ipc.open_stream(stream)).schema, reader
            else:
                yield (file := pq.ParquetFile(stream, **VERIFY_PAGES)).schema_arrow, file
        except (pa.ArrowInvalid, OSError) as error:
            cause = "a Git LFS pointer. Run `git lfs pull`" if is_pointer else f"damaged ({error}). Download it again"
            kind = "Arrow stream" if _is_arrow(url) else "Parquet file"
            raise DataError(f"it is no {kind}, but {cause}.", source=files.shown(url)) from None


def read_footer(storage: Storage, url: str) -> ShardMetadata:
    with _opened(storage, url) as (schema, file):
        groups = () if _is_arrow(url) else map(file.metadata.row_group, range(file.num_row_groups))
        sizes = [(group.num_rows, group.total_byte_size) for group in groups]
    described = (schema.metadata or {}).get(b"huggingface")
    try:
        features = None if described is None else dict(_features(json.loads(described)["info"]["features"], ""))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DataError(
            "its description of its features is damaged. Write it again.", source=files.shown(url)
        ) from None
    return ShardMetadata(schema, features, sizes)


def _features(feature: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(feature, list):
        yield from _features(feature[0], path)
    elif not isinstance(feature.get("_type"), str):
        for name, inner in feature.items():
            yield from _features(inner, f"{path}/{name}" if path else name)
    elif "feature" in feature:
        yield from _features(feature["feature"], path)
    else:
        yield path, feature


def leaves(name: str, kind: pa.DataType, steps: tuple[str | None, ...] = ()) -> Iterator[tuple[str, Any, Any]]:
    """Each entry of a column: its name, its type, and the steps to it, with None for a list."""
    kind = getattr(kind, "storage_type", kind)
    if columns.is_list(kind):
        yield from leaves(name, kind.value_type, (*steps, None))
    elif pa.types.is_struct(kind):
        is_file = {field.name for field in kind} == {"bytes", "path"}
        for field in kind:
            own = name if is_file and field.name == "bytes" else f"{name}/{field.name}"
            yield from leaves(own, field.type, (*steps, field.name))
    else:
        yield name, kind, steps


def _follow(column: pa.Array, steps: Sequence[str | None], classes: ClassMap | None) -> Cast:
    """The entry that the steps of `leaves` lead to, with class ids as their names."""
    column = columns.one_chunk(getattr(column, "storage", column))
    if not steps:  # -1 marks a row with no label, as in test sets
        return texts_for(column, lambda n: None if n == -1 else class_name(classes, n)) if classes else Cast(column, {})
    if steps[0] is None:
        lengths, (values, errors) = columns.list_lengths(column), _follow(column.flatten(), steps[1:], classes)
        return Cast(columns.list_column(lengths, values, columns.null_mask(column)), errors_by_list(errors, lengths))
    members = {member.name: values for member, values in zip(column.type, column.flatten(), strict=True)}
    found = _follow(members[steps[0]], steps[1:], classes)
    for row in np.flatnonzero(columns.null_mask(found.values)).tolist() if steps[0] == "bytes" else ():
        if "path" in members and (path := members["path"][row].as_py()):
            found.errors[row] = f"it holds only the path {path!r}, and not the file. Save it with `push_to_hub`."
    return found
