"""The pipeline of every source of labelled files: list the files, annotate them, and divide them among splits.

A source type is a preset. Its `list_split` lists folders through a `Root`, finds each file's annotations, and adds the
file to an `Inputs`, which keeps those of one split. In a task, its `entries` turns the annotations into a sample.
"""

import dataclasses
import functools
import os
import sys
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from unischema.dataset.metadata.classes import ClassMap
from unischema.engines.base import Engine
from unischema.errors import DataError, UsageError
from unischema.mapping.entry_names import taken_entries
from unischema.mapping.samples import Sample
from unischema.sources import files
from unischema.sources.ignored import Ignored, Tally
from unischema.sources.inputs import (
    NO_JOB,
    Input,
    Item,
    JobState,
    Listing,
    ReadContext,
    TaskInput,
)
from unischema.sources.labelling.annotating import Origin
from unischema.sources.labelling.image_files import path_below
from unischema.sources.labelling.labels import LabelledSource
from unischema.sources.labelling.root import Root
from unischema.sources.labelling.table_options import TableOptions
from unischema.sources.splits import SplitCells
from unischema.storage import FileInfo, Storage, urls


@dataclass(frozen=True)
class RootedSource(LabelledSource):
    """A source that lists its splits through one `Root`, so that they share listings and class maps."""

    cuts_shards_from: ClassVar[int] = sys.maxsize
    """A shard of more bytes is given to `cut_shard`."""

    def open_root(self, storage: Storage, job: JobState = NO_JOB) -> Root:
        url = getattr(self, "url", None)
        return Root(urls.normalize(url) if isinstance(url, str | os.PathLike) else "", storage, self, job)

    def discover(self, storage: Storage, job: JobState = NO_JOB) -> list[Listing]:
        root = self.open_root(storage, job)
        listings = self.list_splits(root)
        # Entries hold names, so splits that declare different classes can share one map.
        declared: dict[str, dict[str, None]] = {}
        for listing in listings:
            for entry, classes in listing.class_maps.items():
                declared.setdefault(entry, {}).update(dict.fromkeys(classes.names))
        shared = {entry: ClassMap(False, tuple(names)) for entry, names in declared.items()}
        unused = root.unused(each for listing in listings for each in listing.inputs)
        listings[0] = dataclasses.replace(listings[0], ignored=Tally([*listings[0].ignored, *unused]), read=root.read)
        return [dataclasses.replace(listing, class_maps=shared) for listing in listings]

    def list_splits(self, root: Root) -> list[Listing]:
        return [source.list_split(root, name) for name, source in self.by_split()]

    def list_split(self, root: Root, name: str | None) -> Listing:
        """One split's inputs. It is called on what `for_split` returns. Override either this or `list_splits`."""
        raise NotImplementedError

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        cut = functools.partial(self.cut_shard, storage)
        return files.with_large_shards_cut(inputs, self.cuts_shards_from, cut, files.batches, engine)

    def cut_shard(self, storage: Storage, shard: Input) -> Sequence[object]:
        """In a task: the details of the tasks that are to share a shard."""
        return ()


@dataclass(frozen=True)
class FileContext(ReadContext):
    taken: frozenset[str] = frozenset()
    """The entries that the job's fields take."""
    piece: object = None
    """One of the details that `cut_shard` gave, if the task has only a piece of a shard."""

    def wants(self, entry: str) -> bool:
        """Whether an entry that is costly to make is of any use to the job."""
        return self.takes_all or entry in self.taken


@dataclass(frozen=True)
class FileSource(RootedSource):
    """A source whose inputs are samples: each is a file, followed by the files that belong to it."""

    inflates_files: ClassVar[bool] = True
    """Whether `entries` gets a file such as `a.txt.gz` inflated."""

    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        taken = frozenset(taken_entries(self.fields, context.schema))
        takes_all = context.takes_all or self.transform is not None
        own = FileContext(context.storage, context.schema, context.classes, takes_all, taken, task_input.detail)
        for items in files.read_ahead(functools.partial(self._items, own), task_input.inputs, context.storage):
            yield from items

    def _items(self, context: FileContext, each: Input) -> Iterable[Item]:
        if reject := each.reject():
            return [reject]
        if each.is_shard:
            return self.read_shard(each, context)
        wanted, origin = self.files_to_read(each, context), each.detail_as(Origin)
        read = files.read_plain if self.inflates_files else files.read_whole
        try:
            files.check_sample_size(wanted, self.sample_limit)
            contents = {file.url: read(file, context.storage, self.max_member_bytes) for file in wanted}
            entries = self.entries(each, [contents.get(file.url, b"") for file in each.files], context)
        except DataError as error:
            return [error.at(source=each.id)]
        table = origin.columns.table if origin.columns and origin.line else None
        member = f"line {origin.line} of {urls.basename(table)}" if table else entries["path"]
        unread = (Ignored.file(path_below(file.url, origin.folder)) for file in each.files if file.url not in contents)
        return [Sample(each.id, member, 0, entries), *unread]

    def files_to_read(self, each: Input, context: FileContext) -> Sequence[FileInfo]:
        """The files of an input that the job reads. Its other files count as ignored."""
        return each.files

    @abstractmethod
    def entries(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        """A sample's entries, from its input's state and the contents of its files. A DataError rejects it."""

    def read_shard(self, shard: Input, context: FileContext) -> Iterable[Item]:
        """The samples of an input that holds many, for the presets that list such inputs."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class TabularSource(FileSource, TableOptions):
    """A source that takes a table of labels. A column of the table may tell each row's split."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_table_options()
        if self.split_column is not None:
            SplitCells(self.splits)

    def check_splits(self, splits: Collection[str]) -> None:
        if self.split_column is None:
            super().check_splits(splits)

    def for_split(self, name: str | None) -> Self:
        return super().for_split(name if self.split_column is None else None)

    def refuse_table_options(self, needed: str) -> None:
        """For a job that names no table."""
        for option in dataclasses.fields(TableOptions):
            if getattr(self, option.name) is not None:
                raise UsageError(f"`{option.name}` applies only to a {needed}. Add that, or remove it.")


def image_entries(path: str, content: bytes) -> dict[str, Any]:
    return {"__key__": path.rpartition(".")[0], "path": path, "image": content}
