"""What a source type provides: list its inputs, divide them among tasks, and read one task's samples."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

from unischema.archives.storage import ArchiveStorage, Opening
from unischema.dataset.metadata.classes import ClassMap
from unischema.dataset.metadata.manifest import Follows
from unischema.engines.base import Engine
from unischema.errors import UsageError
from unischema.mapping import class_lists
from unischema.mapping.options import MappingOptions
from unischema.options import check_choice, check_count, from_mapping
from unischema.schema import Unischema
from unischema.sources.inputs import Input, Item, JobState, Listing, ReadContext, TaskInput
from unischema.sources.neutral import is_ours, neutral_options
from unischema.storage import Storage, urls
from unischema.storage.patterns import split_joined
from unischema.tar.samples import MAX_SAMPLE_BYTES

_USUAL_TASKS = 64

Urls = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class TaskWriter(Protocol):
    def __call__(self, work: tuple[int, TaskInput], items: Iterable[Item] | None = None) -> Any:
        """Write one task's rows, from `items` or else from `Source.read`. Returns a picklable receipt."""


@dataclass(frozen=True, kw_only=True)
class Source(MappingOptions, ABC):
    """The base of all sources, and the options that they share. Subclass it to read a format of your own.

    A subclass is a frozen dataclass whose fields are its keys in a job file, where its type is "package.module:Class".
    It has `discover`, which lists the inputs on the driver, and `read`, which yields their samples in a task.

    Args:
        fields: By field, the entry that fills it, and how.
        transform: A function, or "package.module:function", from a sample's entries to those of its rows.
        transform_version: Stands for the transform and the files that it opens. Change it when its results change.
        on_changed: What an append does with an input that it took before, if the input or the job has changed since.
        on_missing: Whether an append should "keep" or "delete" the rows of files that are gone from under `url`. By
            default it keeps them, but stops if new files seem to have replaced those files.
        on_repeated: Whether a job should "skip" or "take" a new input that is a copy of another. By default it stops.
        moved: By the old URL of a folder, its new one, or None if its files haven't moved. Only for where a job asks.
        max_member_bytes: The most that one file or member may hold, once inflated.
        max_image_pixels: The most pixels of one image.
        max_depth: The deepest nesting in JSON and YAML.
        archives: Take the archives that lie in the source's folders for folders too.
        max_sample_bytes: The most that the files of one sample may hold. By default 1 GiB, or `max_member_bytes`.
        encoding: That of text and names which aren't Unicode, such as "cp1252".
        decimal: "," for numbers written as 1,5.
        upright: Whether masks and boxes were drawn on the images as viewers show them, after any EXIF rotation.
            With "unknown", an annotated photo that has such a rotation is a reject.
        check_boxes: Reject a row with a box that has no size, or lies mostly outside its image.
        mask_colors: How masks in colour tell class ids: "voc", "grey", "binary", "alpha", or each id's [R, G, B].

    Raises:
        UsageError: An option is wrong.

    Example:
        >>> import dataclasses
        >>> from unischema import materialize
        >>> from unischema.sources import Input, Listing, Sample, Source
        >>> @dataclasses.dataclass(frozen=True)
        ... class Counting(Source):
        ...     stop: int
        ...
        ...     def discover(self, storage):
        ...         return [Listing([Input(f"count:{n}", detail=n) for n in range(self.stop)])]
        ...
        ...     def read(self, task_input, context):
        ...         for each in task_input.inputs:
        ...             yield Sample(each.id, "its row", 0, {"n": each.detail})
        >>> schema = {"name": "Counts", "fields": {"n": "int64"}}
        >>> materialize(Counting(3), schema, "counts", engine="local", workers=1).datasets[0].rows
        3
    """

    type_name: ClassVar[str]
    url_options: ClassVar[tuple[str, ...]] = ("url",)
    """The options that hold paths. In a job file they start at its folder. Inputs, not these, identify data."""
    repeatable: ClassVar[bool] = True
    """Whether a task gets the same samples in every run, so that a rerun may keep finished tasks."""
    archive_names: ClassVar[re.Pattern[str] | None] = None
    """The archives that it takes for folders where `url` names them. Any path may lead through an archive."""

    transform_version: str | int | None = None
    on_changed: Literal["error", "skip", "replace", "replace_edited"] = "error"
    on_missing: Literal["keep", "delete"] | None = None
    on_repeated: Literal["error", "skip", "take"] = "error"
    moved: Mapping[str, str | None] | None = None
    archives: bool = False
    max_sample_bytes: int | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls, "type_name"):
            cls.type_name = cls.__qualname__

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.on_changed, ("error", "skip", "replace", "replace_edited"), "on_changed")
        if self.on_missing is not None:
            check_choice(self.on_missing, ("keep", "delete"), "on_missing")
        check_choice(self.on_repeated, ("error", "skip", "take"), "on_repeated")
        if self.moved is not None and not isinstance(self.moved, Mapping):
            raise UsageError(f"moved must map old URLs to new ones, as in {{s3://old: s3://new}}, not {self.moved!r}.")
        if self.archives and self.archive_names is None:
            raise UsageError("`archives` doesn't apply to this type of source. Remove it.")
        if self.max_sample_bytes is not None:
            check_count(self.max_sample_bytes, "max_sample_bytes")

    @property
    def sample_limit(self) -> int:
        """How many bytes the files of one sample may hold together."""
        return self.max_sample_bytes or max(MAX_SAMPLE_BYTES, self.max_member_bytes)

    def view(self, storage: Storage) -> Storage:
        """The storage that `discover` is given, in which this source's archives are folders."""
        return ArchiveStorage.over(storage, Opening(self.archive_names, self.archives, encoding=self.encoding))

    @abstractmethod
    def discover(self, storage: Storage) -> list[Listing]:
        """List the inputs, on the driver, reading no samples."""

    def plan(self, inputs: Sequence[Input], storage: Storage, engine: Engine) -> list[TaskInput]:
        """Divide some of one listing's inputs among tasks. Heavy work, such as an index, goes to `engine.map`."""
        size = max(math.ceil(len(inputs) / _USUAL_TASKS), 1)
        return [TaskInput(inputs[start : start + size]) for start in range(0, len(inputs), size)]

    @abstractmethod
    def read(self, task_input: TaskInput, context: ReadContext) -> Iterator[Item]:
        """One task's samples. This object travels to every task, so it holds only options."""

    def preview(self, listing: Listing, context: ReadContext, engine: Engine) -> Iterator[Item]:
        """The first few samples, for a dry run. Override it where planning is slow."""
        for task_input in self.plan(listing.inputs[:64], context.storage, engine):
            yield from self.read(task_input, context)

    def run(self, task: TaskWriter, work: Sequence[tuple[int, TaskInput]], engine: Engine) -> list[Any]:
        """One receipt for each numbered task. Overridden where the engine itself holds the samples."""
        return engine.map(task, work, "Writing")

    def default_schema(self, storage: Storage) -> Unischema | None:
        """The schema to use when the job declares none."""
        return None

    def inherited(self, storage: Storage) -> tuple[Mapping[str, ClassMap], Mapping[str, Follows]]:
        """Class maps and links to images that the entries bring along from another dataset, by entry."""
        return {}, {}

    def member_extensions(self, schema: Unischema) -> Mapping[str, str]:
        """By field, the extension of the tar members that fill it. An export gives the members the same."""
        return {}

    def rows_checksum(self, listing: Listing, engine: Engine) -> str | None:
        """A checksum of a listing's rows, where its inputs have no files or state that would show a change."""
        return None

    def moves(self, was_recorded: Callable[[str], bool]) -> Mapping[str, str | None]:
        """Inputs' new names, by their old ones. `was_recorded` tells whether any old name has a given start."""
        return self.moved or {}

    def check_append(self) -> None:
        """Raise a UsageError if the inputs have no identity, so that an append could double rows."""

    def describe(self) -> dict[str, Any]:
        """The options that decide rows, for the fingerprint. Defaults are omitted, so new options don't change it."""
        neutral = neutral_options(type(self))
        options: dict[str, Any] = {"type": self.type_name}
        for option in dataclasses.fields(self):
            value = getattr(self, option.name)
            if option.name not in neutral and value != option.default and value != {}:
                options[option.name] = value
        if not is_ours(type(self)):  # its code decides rows too, as does whatever its own __init__ has kept
            known = {option.name for option in dataclasses.fields(self)} | neutral
            kept = {name: value for name, value in vars(self).items() if name not in known}
            options |= {"__code__": _code_of(type(self)), "__state__": kept}
        return class_lists.with_each(options, class_lists.in_order)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """From a job file's keys, other than `type`."""
        if "__init__" not in vars(cls) or "__dataclass_fields__" in vars(cls):
            return from_mapping(cls, options, "source")
        try:
            inspect.signature(cls).bind(**options)
        except TypeError as error:
            raise UsageError(f"source: {cls.__name__} can't take these keys: {error}.") from None
        return cls(**options)

    def to_options(self) -> dict[str, Any]:
        """The keys that `from_options` would make this source from."""
        return {option.name: getattr(self, option.name) for option in dataclasses.fields(self) if option.init}

    def based_at(self, folder: str | None) -> Self:
        """This source with its paths made absolute."""
        changes = class_lists.with_each(self._class_options(), lambda given: class_lists.located(given, folder))
        for name in self.url_options:
            value = getattr(self, name, None)
            if value is not None:
                is_one = isinstance(value, str | os.PathLike)
                given = [value] if is_one else value
                if name == "url":
                    given = [part for each in given for part in split_joined(each, folder)]
                found = tuple(urls.normalize(each, folder) for each in given)
                changes[name] = found[0] if is_one and len(found) == 1 else found
        if self.moved:
            moves = self.moved.items()
            changes["moved"] = {urls.normalize(old, folder): new and urls.normalize(new, folder) for old, new in moves}
        return self.with_options(**changes)

    def with_classes_read(self, storage: Storage) -> tuple[Self, list[str]]:
        """This source with the contents of its files of classes in place of their paths, and those files' URLs."""
        storage = ArchiveStorage.over(storage, Opening())
        read: list[str] = []

        def loaded(given: Any) -> Any:
            read.extend([urls.normalize(given)] if class_lists.is_file(given) else [])
            return class_lists.loaded(given, storage, self.encoding)

        return self.with_options(**class_lists.with_each(self._class_options(), loaded)), read

    def with_options(self, **changes: Any) -> Self:
        """A copy with other values, which aren't checked again."""
        changed = copy.copy(self)
        vars(changed).update(vars(self) | changes)  # copying goes through __getstate__, which may leave some out
        return changed

    def _class_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("fields", "classes") if hasattr(self, name)}


def listings_of(source: Source, storage: Storage, job: JobState) -> list[Listing]:
    discover: Callable[..., list[Listing]] = source.discover
    return discover(storage, job=job) if "job" in inspect.signature(discover).parameters else discover(storage)


def _code_of(cls: type) -> list[dict[str, Any]]:
    """The methods and constants that the user wrote in a class and its bases, without those that dataclasses add."""
    theirs = [each for each in cls.__mro__ if issubclass(each, Source) and not is_ours(each)]
    options = {option.name for option in dataclasses.fields(cls)}
    return [
        {
            name: member
            for name, member in vars(each).items()
            if name not in options and name != "_abc_impl" and (not name.startswith("__") or name == "__post_init__")
        }
        for each in theirs
    ]
