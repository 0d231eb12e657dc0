"""The list stage: the folders and annotation files that a source reads while it lists its inputs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from unischema.errors import DataError, NotFoundError, UsageError
from unischema.mapping.entry_names import named_entries, taken_entries
from unischema.sources import files
from unischema.sources.ignored import Ignored, Tally
from unischema.sources.inputs import NO_JOB, Input, JobState
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS, path_below
from unischema.sources.labelling.labels import CLASS_ENTRIES, LabelledSource
from unischema.sources.labelling.matcher import Tree
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.patterns import find_files, is_pattern
from unischema.storage.streams import open_plain
from unischema.text import read_lines

T = TypeVar("T")

_FIRST_LINES = 200
_FILES_PARSED_AT_ONCE = 5000


@dataclass
class Root:
    """Paths start here. A folder is listed once, however many splits share it."""

    url: str
    storage: Storage
    options: LabelledSource
    job: JobState = NO_JOB
    _walked: dict[str, list[FileInfo]] = field(default_factory=dict)
    _trees: dict[tuple[str, frozenset[str]], Tree] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    """The URLs of the annotation files that have been read."""
    _skipped: dict[str, Tally] = field(default_factory=dict)

    @functools.cached_property
    def label_entries(self) -> set[str]:
        """The class entries, such as `label`, that the job may take."""
        rules = self.options.label_rules(self.job)
        return {entry for entry in CLASS_ENTRIES if rules is None or any(rule.takes(entry) for rule in rules)}

    @property
    def entries(self) -> set[str]:
        """The entries that the job is known to take."""
        schema = None if self.options.transform else self.job.schema
        return taken_entries(self.options.fields, schema) if schema else named_entries(self.options.fields)

    def for_tasks(self) -> Root:
        return Root(self.url, self.storage, self.options, replace(self.job, workspace=None))

    def takes(self, entry: str) -> bool:
        """Whether the job stores an entry as it is. That is assumed where it has no schema yet."""
        return not self.options.transform and (self.job.schema is None or entry in self.entries)

    def resolve(self, path: str) -> str:
        """Where `url` is an archive, a path may leave out the folders that wrap its content."""
        literal = self.url if path == "." else files.resolve(path, self.url)
        if path == "." or self.storage.exists(literal):
            return literal
        unwrapped = files.resolve(path, self.storage.stat(self.url).url)
        if unwrapped != literal and is_pattern(path) and not self._matches(unwrapped) and self._matches(literal):
            return literal
        return unwrapped

    def _matches(self, pattern: str) -> bool:
        try:
            return bool(find_files(pattern, self.storage, self.options.max_brace_names))
        except NotFoundError:
            return False

    def find(self, paths: str | Sequence[str]) -> list[FileInfo]:
        named = [self.resolve(path) for path in ([paths] if isinstance(paths, str) else paths)]
        return find_files(named, self.storage, self.options.max_brace_names)

    def file(self, path: str, option: str) -> FileInfo:
        found = self.find(path)
        if len(found) != 1 or found[0].is_dir:
            raise UsageError(f"`{option}` must name one file, which {urls.redact(self.resolve(path))} doesn't.")
        return found[0]

    def folder(self, path: str, option: str) -> str:
        found = self.find(path)
        if len(found) != 1 or not found[0].is_dir:
            shown = urls.redact(self.resolve(path))
            raise UsageError(f"`{option}` must name one folder or archive, which {shown} doesn't.")
        return found[0].url

    def walk(self, folder: str) -> list[FileInfo]:
        if folder not in self._walked:
            self._walked[folder] = list(self.storage.walk(folder))
        return self._walked[folder]

    def files_below(self, folder: str, extensions: Collection[str]) -> Tree:
        key = folder, frozenset(extensions)
        if key not in self._trees:
            self._trees[key] = Tree(folder, self.walk(folder), extensions)
        return self._trees[key]

    def tree(self, path: str, option: str, extensions: Collection[str] = IMAGE_EXTENSIONS) -> Tree:
        """The files in the folder that an option names. An error if there are none."""
        tree = self.files_below(self.folder(path, option), extensions)
        if not tree.files:
            kind = "images" if extensions is IMAGE_EXTENSIONS else f".{min(extensions)} files"
            raise NotFoundError(f"No {kind} are in {tree}. Check `{option}`.")
        return tree

    def content(self, file: FileInfo) -> bytes:
        self.mark_read(file.url)
        try:
            return files.read_plain(file, self.storage, self.options.max_member_bytes)
        except DataError as error:
            raise DataError(error.reason, source=files.shown(file.url)) from None

    def mark_read(self, url: str) -> None:
        """Keep a file from counting as ignored."""
        self.read.add(url)

    def ignored_rows(self, url: str) -> Tally:
        """Where to count a table's skipped rows. A table that several splits read counts once."""
        self._skipped[url] = Tally()
        return self._skipped[url]

    def lines(self, url: str) -> Iterator[tuple[int, str]]:
        """A file's lines that are neither blank nor comments, with their numbers."""
        self.mark_read(url)
        with open_plain(self.storage, url) as stream:
            lines = enumerate(read_lines(stream, files.shown(url), encoding=self.options.encoding), 1)
            yield from ((number, text) for number, line in lines if (text := line.strip()) and text[0] != "#")

    def first_lines(self, url: str, start: int = 1) -> list[str]:
        """Enough of a file's lines, from the line `start` on, to tell its form. Blank ones are left out."""
        with open_plain(self.storage, url) as stream:
            lines = itertools.islice(
                read_lines(stream, files.shown(url), encoding=self.options.encoding), start - 1, None
            )
            return list(itertools.islice(filter(None, map(str.strip, lines)), _FIRST_LINES))

    def labels_in(self, found: Sequence[FileInfo], parse: Callable[[bytes], Iterable[T]]) -> set[T]:
        """The labels that files hold. Many files are parsed in tasks. A bad one is passed over, and rejected later."""
        task = functools.partial(_labels_in, self.storage, parse, self.options.max_member_bytes)
        if self.job.workspace is None or len(found) <= _FILES_PARSED_AT_ONCE:
            return task(found)
        batches = [found[at : at + _FILES_PARSED_AT_ONCE] for at in range(0, len(found), _FILES_PARSED_AT_ONCE)]
        return set[T]().union(*self.job.workspace.engine.map(task, batches, "Reading labels"))

    def finder(self, names: Collection[str], folder: str) -> Callable[[str], FileInfo | None]:
        """A function that finds the file for each of these names, which are paths relative to `folder`.

        The folder is listed only if no name is such a path, as when all lack their extensions.
        """
        located = {name: files.resolve(name, folder) for name in names}
        found = files.look_up(set(located.values()), self.storage)
        if found or not names or urls.is_http(folder):
            return lambda name: found.get(located[name])
        return Tree(folder, self.storage.walk(folder)).find

    def unread(self, found: Iterable[str], inputs: Iterable[Input]) -> list[str]:
        """Those of the URLs `found` that neither the listing nor one of these inputs reads."""
        used = self._used(inputs)
        return [url for url in found if url not in used]

    def _used(self, inputs: Iterable[Input]) -> set[str]:
        return self.read | {*self.job.class_files} | {file.url for each in inputs for file in each.files}

    def unused(self, inputs: Iterable[Input]) -> Iterator[Ignored]:
        """The rows that were skipped, and the files of the listed folders that none of these inputs takes."""
        yield from (each for skipped in self._skipped.values() for each in skipped)
        if not self._walked:
            return
        used = self._used(inputs)
        for folder, found in self._walked.items():
            for file in found:
                if file.url not in used:
                    used.add(file.url)
                    yield Ignored.file(path_below(file.url, folder))


def _labels_in(
    storage: Storage, parse: Callable[[bytes], Iterable[T]], max_bytes: int, found: Sequence[FileInfo]
) -> set[T]:
    def labels(each: Input) -> Iterable[T]:
        try:
            return parse(files.read_whole(each.files[0], storage, max_bytes))
        except DataError:
            return ()

    read = files.read_ahead(labels, [Input(file.url, (file,)) for file in found], storage)
    return {label for held in read for label in held}
