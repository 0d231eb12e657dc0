"""What passes between a source and the job that runs it: inputs, listings, tasks, items and the job's state."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, TypeVar

from unischema.dataset.metadata.classes import ClassMap
from unischema.errors import DataError
from unischema.mapping.samples import Sample, SampleBatch
from unischema.schema import Unischema
from unischema.sources.ignored import Ignored
from unischema.sources.scratch import Scratch, Workspace
from unischema.storage import FileInfo, Storage

D = TypeVar("D")


class InputFault(NamedTuple):
    reason: str
    member: str | None = None
    missing_file: str = ""
    """If the problem is that a file isn't there: the end of its path, as an annotation gives it."""


class FolderClass(NamedTuple):
    """The class that an input's path gives it, if any. A file that moves to another class has changed."""

    name: str = ""
    is_stored: bool = False
    """Whether the job may store the class name in the input's row."""


NO_CLASS = FolderClass()


@dataclass(slots=True, unsafe_hash=True)  # freezing it would make millions of inputs slow to create
class Input:
    """The unit that an append takes once or not at all: a tar, an IDX pair, an image with its sidecars and label."""

    id: str
    """Its main file's normalised URL, without secrets. Its samples carry this as their `source`."""
    files: tuple[FileInfo, ...] = ()
    state: str = ""
    """Whatever else decides its rows, such as its label row, as a short text."""
    detail: object = None
    """For the source's own use in `plan` and `read`."""
    _: KW_ONLY
    is_shard: bool | None = None
    """Whether it is a file of many samples, if known. Equal shards are copies; equal photos may not be."""
    folder_class: FolderClass = NO_CLASS
    problem: InputFault | None = None
    """What the listing found wrong with it. Such an input is read as one reject."""

    def detail_as(self, kind: type[D]) -> D:
        """`detail`, checked to be of the type that the source gave it."""
        return _checked(self.detail, kind)

    def reject(self) -> DataError | None:
        return self.problem and DataError(self.problem.reason, source=self.id, member=self.problem.member)

    def __reduce__(self) -> tuple[Any, ...]:
        return _input, (self.id, self.files, self.state, self.detail, self.is_shard, self.folder_class, self.problem)


def _input(id: str, files: Any, state: str, detail: object, is_shard: Any, folder_class: Any, problem: Any) -> Input:
    return Input(id, files, state, detail, is_shard=is_shard, folder_class=folder_class, problem=problem)


@dataclass(frozen=True)
class Section:
    """A part of a large listing: the inputs whose ids have a `sort_key` of at least `start` and less than `stop`."""

    start: str
    stop: str | None
    tops: Sequence[str]
    """The folders that its files lie below."""
    listing: Callable[[], Listing]
    """A task calls this, for the inputs and the ignored files."""
    scratch: Scratch


@dataclass(frozen=True)
class Listing:
    """The inputs of one output dataset."""

    inputs: Sequence[Input]
    name: str | None = None
    """The folder below the job's output, when the source has several splits such as train and test."""
    ignored: Iterable[Ignored] = ()
    class_names: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By entry: the class names that it holds. Empty for an entry that holds class ids."""
    class_maps: Mapping[str, ClassMap] = field(default_factory=dict)
    """By entry: classes whose order the source's own files declare. All of a source's listings have the same."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """What else the source's own files declare that decides rows. An append compares these as it does options."""
    unread: Collection[str] = ()
    """The columns and annotation keys that its files hold, but that no entry gives. `init` lists them."""
    read: Collection[str] = ()
    """The URLs of the files that were read in order to list the inputs, such as a table of labels."""
    sections: Sequence[Section] = ()
    """More inputs, which are too many for the driver. Together the sections cover all keys."""


@dataclass(frozen=True)
class TaskInput:
    """One task's work, as references. It depends on the input and the job, never on the engine."""

    inputs: Sequence[Input]
    """Every input that it reads, wholly or in part."""
    detail: object = None
    key: str = ""
    """What tells it from other tasks over the same inputs, such as its range. Part of the job's id."""

    def detail_as(self, kind: type[D]) -> D:
        """`detail`, checked to be of the type that the source gave it."""
        return _checked(self.detail, kind)


@dataclass(frozen=True)
class ReadContext:
    """What a task gives `Source.read`: the storage to read through, and the job's schema and classes."""

    storage: Storage
    schema: Unischema
    classes: Mapping[str, ClassMap]
    """By field."""
    takes_all: bool = False
    """Whether to yield even the entries that no field of the schema takes, as for `init`."""


@dataclass(frozen=True)
class JobState:
    """What a job knows beyond its source's options. `discover` gets this if it has a parameter named `job`."""

    schema: Unischema | None = None
    """None if the job declares no schema."""
    class_files: Sequence[str] = ()
    """The files that `classes` options name. They have been read, so they aren't ignored files."""
    workspace: Workspace | None = None
    """For listing in tasks. None where no job is running, as in `init`."""


NO_JOB = JobState()

Item = Sample | SampleBatch | Ignored | DataError
"""A DataError that is yielded rejects one sample. One that is raised fails the job."""


def samples_of(items: Iterable[Item]) -> Iterator[Sample | Ignored | DataError]:
    """Any source's items, with a `Sample` of Python values for each row of a batch."""
    for item in items:
        yield from item.samples() if isinstance(item, SampleBatch) else [item]


def _checked(detail: object, kind: type[D]) -> D:
    if not isinstance(detail, kind):
        raise TypeError(f"The detail should be a {kind.__name__}, but is a {type(detail).__name__}.")
    return detail
