"""Folders of images, labelled by their folders or by a table, with sidecar files beside them."""

import fnmatch
import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from unischema.archives.storage import ArchiveStorage, Opening
from unischema.errors import DataError, NotFoundError, UsageError
from unischema.mapping.entry_names import named_entries, plain_extension
from unischema.options import check_choice, check_count, suggest
from unischema.sources.aliases import without_aliases
from unischema.sources.base import Urls
from unischema.sources.ignored import Ignored, Tally
from unischema.sources.inputs import NO_CLASS, FolderClass, Input, Listing, Section
from unischema.sources.labelling.annotating import Inputs, Origin, path_of
from unischema.sources.labelling.claims import Claims
from unischema.sources.labelling.class_folders import check_class_folders, is_container
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS, Grouper, find_trees, path_below, sidecar_extension
from unischema.sources.labelling.label_table import LabelTable
from unischema.sources.labelling.labels import CLASS_ENTRIES, label_entries
from unischema.sources.labelling.matcher import Matcher, extension_of
from unischema.sources.labelling.pipeline import FileContext, TabularSource, image_entries
from unischema.sources.labelling.root import Root
from unischema.sources.labelling.table_join import JoinedTable, join_in_tasks
from unischema.sources.labelling.table_options import distinct_names
from unischema.sources.labelling.unread_labels import LABEL_EXTENSIONS, unread_labels, with_unread_labels
from unischema.sources.large_folders import FileRange, Listed, few_files, list_in_tasks
from unischema.sources.scratch import Workspace
from unischema.sources.splits import SPLIT_NAMES, check_split_names
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.patterns import is_pattern
from unischema.tar.names import KeySplit
from unischema.text.decoding import composed, respelt

_Images = list[tuple[tuple[FileInfo, ...], str]]
"""Each image, followed by its sidecars, with the folder that its path starts at."""
_Places = tuple[str, list[tuple[str, list[FileInfo] | None]]]
"""A split's folder in the job; and each folder that its paths start at, with the files that a pattern named."""
_MOST_STRAY_FILES = 1000


@dataclass(frozen=True)
class ImagesSource(TabularSource):
    """The images below a folder. The folder that each lies in is its class, unless `labels` gives one.

    Args:
        url: A folder, an archive, a pattern, or a list of those.
        splits: Folders in `url`, each of which becomes a dataset; or by split, its folder or pattern.
        labels: A table with a row for each image. "{split}" in its path stands for the split's name.
        extensions: Which files are images.
        key_split: "last" makes `a.old.jpg` an image of its own, and not a sidecar of `a.jpg`.
        class_level: Which folder of an image's path is its class, from 1; 0 for none.
        classes: The class names in the order of their ids, a mapping to them, or a file of either.
        max_brace_names: The most names that a brace pattern may stand for.
        **options: Those of every `Source`, and those of `TableSource` that describe a table.

    Raises:
        UsageError: An option is wrong. When the job runs: there are no images, or the folders may not be classes.
        DataError: When the job runs: the table is malformed, or has two readings.

    Example:
        >>> import pathlib
        >>> from PIL import Image
        >>> from unischema import materialize, open_dataset
        >>> from unischema.sources import ImagesSource
        >>> for name in ("cat", "dog"):
        ...     pathlib.Path("pets", name).mkdir(parents=True)
        ...     Image.new("L", (8, 8)).save(f"pets/{name}/1.png")
        >>> fields = {"image": {"dtype": "uint8", "shape": [8, 8], "codec": "png"}, "label": "int64"}
        >>> _ = materialize(ImagesSource("pets"), {"fields": fields}, "pet-rows", engine="local", workers=1)
        >>> open_dataset("pet-rows").classes["label"]
        {0: 'cat', 1: 'dog'}
    """

    type_name: ClassVar[str] = "images"
    url_options: ClassVar[tuple[str, ...]] = ("url", "labels")
    inflates_files = False  # `txt.gz` is an entry of its own, which is inflated if a field takes it

    url: Urls
    labels: str | os.PathLike[str] | None = field(default=None, kw_only=True)
    extensions: Sequence[str] | None = field(default=None, kw_only=True)
    key_split: KeySplit = field(default="first", kw_only=True)
    class_level: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.key_split, ("first", "last"), "key_split")
        if self.extensions is not None:
            distinct_names(self.extensions, "extensions")
        if self.class_level is not None:
            check_count(self.class_level, "class_level", 0)
        if self.labels is None:
            self.refuse_table_options("`labels` table")
        if "{split}" in str(self.labels) and not self.splits:
            raise UsageError("`labels` holds {split}, but there are no `splits`. List them.")
        if self.split_column is not None and "{split}" in str(self.labels):
            raise UsageError("`split_column` divides one table, but `labels` holds {split}. Remove either.")

    def check_splits(self, splits: Collection[str]) -> None:
        check_split_names(distinct_names(splits, "splits"))
        if not all(isinstance(folder, str) for folder in self._folders.values()):
            raise UsageError(f"splits must give each split one folder or pattern, not {self.splits!r}.")
        if len(set(self._folders.values())) < len(self._folders) and "{split}" not in str(self.labels):
            raise UsageError("Two `splits` have one folder. Put {split} in `labels`, to give each a table of its own.")

    @property
    def _folders(self) -> dict[str, str]:
        """By split, where its images are in `url`."""
        if self.split_column is not None:
            return {}
        return dict(self.splits) if isinstance(self.splits, Mapping) else {name: name for name in self.splits or ()}

    def view(self, storage: Storage) -> Storage:
        classes = self.classes if isinstance(self.classes, list | Mapping) else ()
        keeps = [*(folder.partition("/")[0] for folder in self._folders.values()), *map(str, classes)]
        return ArchiveStorage.over(storage, Opening(self.archive_names, self.archives, keeps, True, self.encoding))

    def list_splits(self, root: Root) -> list[Listing]:
        """Splits are listed together, as they may share a table, or a folder that their tables divide."""
        trees = find_trees(self.url, root.storage, self.max_brace_names)
        splits = [Inputs(root, name) for name in self.splits or (None,)]
        places = {name: self._places(name, trees, root.storage) for name in self._folders or (None,)}
        splits[0].ignored.add(*self._beside_splits(trees, root))
        tops = [top for _, starts in places.values() for top, named in starts if named is None]
        is_plain = not self.archives and len(tops) == sum(len(starts) for _, starts in places.values())
        walked: Mapping[str, list[FileInfo]] | None = {}
        if (workspace := root.job.workspace) and is_plain and all(map(root.storage.is_plain_folder, tops)):
            walked = few_files(tops, root.storage)
            pick = self._grouper(root).pick
            if walked is None and (listed := list_in_tasks(tops, root.storage, workspace, pick)):
                return self._in_sections(listed, places, splits, root, workspace)
        spare: list[str] = []
        found = {name: self._find(*place, walked or {}, root, spare) for name, place in places.items()}
        claims = self._claims(root, {name: images for name, (images, _) in found.items()})
        level = self._class_level([(held[0].url, top) for images, _ in found.values() for held, top in images], root)
        tables_divide = len({*claims.values()}) > 1
        elsewhere = {url for each in claims.values() if tables_divide for url in each.rows}
        reported: set[Claims] = set()
        for inputs in splits:
            name = inputs.split if self._folders else None
            (images, ignored), own = found[name], claims.get(name)
            inputs.ignored.add(*(ignored if inputs.takes(None, "") else ()))
            if own and tables_divide:  # an image that no table has is a reject of the first split alone
                images = [each for each in images if each[0][0].url in own.rows or each[0][0].url not in elsewhere]
                elsewhere.update(held[0].url for held, _ in images)
            self._add(images, own, level, inputs)
            if own and own not in reported:
                reported.add(own)
                inputs.reject_spare_rows(own, functools.partial(_row_id, own))
        listings = [self._listing(inputs, claims.get(inputs.split if self._folders else None)) for inputs in splits]
        return listings if self.labels or self.transform else _beside_unread_labels(listings, spare, root)

    def _in_sections(
        self, listed: Listed, places: Mapping[str | None, _Places], splits: list[Inputs], root: Root, space: Workspace
    ) -> list[Listing]:
        """`list_splits` for files that tasks have listed. The driver knows only one image of each folder."""
        grouper = self._grouper(root)
        images = [(url, top) for top, url in listed.picked if grouper.is_image(url, top)]
        folders = {urls.parent(url) for url, _ in images}
        strays = [url for _, url in listed.picked if urls.parent(url) not in folders][:_MOST_STRAY_FILES]
        tops = {name: [top for top, _ in starts] for name, (_, starts) in places.items()}
        for name, own in tops.items():
            if not any(top in own for _, top in images):
                raise self._no_images(places[name][0], own, root)
        ranges = {name: listed.ranges(own, space.scratch) for name, own in tops.items()}
        joined: dict[str | None, tuple[JoinedTable, int, int]] = {}
        for url, names in self._tables(ranges).items():
            paths = [
                (n, functools.partial(grouper.paths, each)) for n, name in enumerate(names) for each in ranges[name]
            ]
            matched = join_in_tasks(root, url, self, paths, space, may_lack_labels=bool(joined))
            firsts = itertools.accumulate((len(ranges[name]) for name in names), initial=0)
            joined |= {name: (matched, n, first) for n, (name, first) in enumerate(zip(names, firsts, strict=False))}
        level, listings = self._class_level(images, root), []
        in_task = functools.partial(self._list_section, root.for_tasks(), level, strays)
        for inputs in splits:
            name = inputs.split if self._folders else None
            claims: list[Callable[[], Claims] | None] = [None] * len(ranges[name])
            table, group, first = joined.get(name, (None, 0, 0))
            if table:
                claims = [table.claims_in_section(first + number) for number in range(len(claims))]
                if not group:
                    inputs.reject_spare_rows(table.claims, functools.partial(_row_id, table.claims))
            if table and table.claims.table.columns.label is not None:
                counting = Inputs(root, inputs.split)  # the sections count the rows of other splits themselves
                inputs.labels = {label for n, cell, label in table.labels if n == group and counting.takes(cell, "")}
            elif not self.label_column:
                paths_below = (path_below(url, top) for url, top in images if top in tops[name])
                inputs.labels = {respelt(_class_of(path, level), self.encoding) for path in paths_below}
            sections = [
                Section(
                    each.start, each.stop, tops[name], functools.partial(in_task, inputs.split, each, own), each.scratch
                )
                for each, own in zip(ranges[name], claims, strict=True)
            ]
            listings.append(replace(self._listing(inputs, table.claims if table else None), sections=sections))
        return listings

    def _list_section(
        self,
        root: Root,
        level: int,
        strays: list[str],
        split: str | None,
        files: FileRange,
        claims: Callable[[], Claims] | None,
    ) -> Listing:
        """In a task. `strays` are a sample of the files in folders without images, which may be unread labels."""
        inputs, grouper = Inputs(root, split), self._grouper(root)
        images = [(group, top) for top, found in files.by_top() for group in grouper.groups(found, top)]
        inputs.ignored.add(*(grouper.ignored if inputs.takes(None, "") else ()))
        self._add(images, claims() if claims else None, level, inputs)
        listing = Listing(inputs.all, ignored=inputs.ignored)
        is_checked = not (self.labels or self.transform)
        return _beside_unread_labels([listing], [*grouper.spare, *strays], root)[0] if is_checked else listing

    def _tables(self, splits: Iterable[str | None]) -> dict[str, list[str | None]]:
        """By the URL of each label table, the splits that it serves."""
        served: dict[str, list[str | None]] = {}
        for name in splits if self.labels else ():
            served.setdefault(urls.normalize(self.labels or "").replace("{split}", name or ""), []).append(name)
        return served

    def _claims(self, root: Root, found: Mapping[str | None, _Images]) -> dict[str | None, Claims]:
        """By split. A table is matched with the images of all the splits that it serves."""
        claims: dict[str | None, Claims] = {}
        for url, names in self._tables(found).items():
            images = Matcher({held[0].url: path_below(held[0].url, top) for name in names for held, top in found[name]})
            # A later split may be a test set, whose table has no labels.
            table = LabelTable(root, url, self, images, may_lack_labels=bool(claims))
            claims |= dict.fromkeys(names, Claims(table, images))
        return claims

    def _class_level(self, images: Iterable[tuple[str, str]], root: Root) -> int:
        """The depth of the class folders. An error if no option sets it and the top folders don't look like classes.

        `images` are the URL and the top folder of at least one image in each folder.
        """
        if self.class_level is not None or self.classes:
            return 1 if self.class_level is None else self.class_level
        one_a_folder = {(url.rpartition("/")[0], top): url for url, top in images}
        paths = [path_below(url, top) for (_, top), url in one_a_folder.items()]
        tops = {_class_of(path, 1).lower() for path in paths}
        if self.labels:  # beside a table, `images/` or `images_001/` must not become a class
            return int(len(tops - {"", *SPLIT_NAMES}) > 1 and not all(map(is_container, tops - {""})))
        rules = self.label_rules(root.job)
        # Check the folders even if no field takes the label, so that split folders are never merged silently.
        only_splits = not self._folders and tops <= {"", *SPLIT_NAMES}
        if only_splits or rules is None or (not self.transform and any(not rule.classes for rule in rules)):
            check_class_folders(paths, urls.redact(str(self.url)), bool(self._folders), self.archives)
        return 1

    def _add(self, images: _Images, claims: Claims | None, level: int, inputs: Inputs) -> None:
        columns = claims.table.columns if claims else None
        has_labels = columns is not None and columns.label is not None
        level = 0 if self.label_column and not has_labels else level
        is_stored = not has_labels and bool(self.transform or self.label_rules(inputs.root.job))
        place, own = ("", ""), NO_CLASS
        for held, top in images:
            if (held[0].url.rpartition("/")[0], top) != place:
                place = held[0].url.rpartition("/")[0], top
                own = FolderClass(respelt(_class_of(path_below(held[0].url, top), level), self.encoding), is_stored)
            if claims is None:
                inputs.add(held, top, "", own.name, None, own)
            elif row := inputs.row_of(held[0].url, claims, held):
                inputs.add(held, top, row.state, row.label if has_labels else own.name, columns, own)

    def _listing(self, inputs: Inputs, claims: Claims | None) -> Listing:
        if claims and claims.table.columns.label is not None:
            return inputs.listing(claims.table.name)
        if self.class_level is None:
            inputs.listing(self.url)  # which checks that folders named by numbers keep those as their ids
        names = inputs.labels - {""}
        return Listing(inputs.all, inputs.split, inputs.ignored, {"label": names} if names else {})

    def _own_files(self, root: Root) -> set[str]:
        """The tables and the files of classes, which are read although they belong to no image."""
        names = self.splits or [""] if self.labels else ()
        return {*root.job.class_files, *(urls.normalize(self.labels or "").replace("{split}", name) for name in names)}

    def _beside_splits(self, trees: dict[str, list[FileInfo] | None], root: Root) -> Iterator[Ignored]:
        taken, read = {folder.partition("/")[0] for folder in self._folders.values()}, self._own_files(root)
        for top in (top for top, listed in trees.items() if taken and "." not in taken and listed is None):
            for entry in root.storage.children(top):
                name = urls.basename(entry.url)
                if entry.url not in read and not any(name == each or fnmatch.fnmatchcase(name, each) for each in taken):
                    yield Ignored(1, "folders that are no split", (name,)) if entry.is_dir else Ignored.file(name)

    def _grouper(self, root: Root) -> Grouper:
        extensions = {name.lower().lstrip(".") for name in self.extensions or IMAGE_EXTENSIONS}
        named = {name.lower() for name in named_entries(self.fields)}
        return Grouper(extensions, self.key_split, named, self._own_files(root))

    def _places(self, split: str | None, trees: dict[str, list[FileInfo] | None], storage: Storage) -> _Places:
        folder = self._folders.get(split or "", ".")
        if is_pattern(folder) and not any(storage.exists(urls.normalize(folder, top)) for top in trees):
            trees = find_trees([urls.normalize(folder, top) for top in trees], storage, self.max_brace_names)
            folder = "."
        if folder == ".":
            return "", [(top, named and list(dict.fromkeys(named))) for top, named in trees.items()]
        starts = []
        for top, named in trees.items():
            inside = named and [
                file for file in dict.fromkeys(named) if path_below(file.url, top).startswith(f"{folder}/")
            ]
            starts.append((urls.normalize(folder, top), inside))
        return folder, starts

    def _find(
        self,
        folder: str,
        starts: list[tuple[str, list[FileInfo] | None]],
        walked: Mapping[str, list[FileInfo]],
        root: Root,
        spare: list[str],
    ) -> tuple[_Images, Tally]:
        grouper = replace(self._grouper(root), spare=spare)
        images: dict[FileInfo, tuple[tuple[FileInfo, ...], str]] = {}
        for start, named in starts:
            below = walked.get(start) if named is None else named
            for group in grouper.groups(root.storage.walk(start) if below is None else below, start):
                images.setdefault(group[0], (group, start))  # folders may overlap
        if not images:
            raise self._no_images(folder, [start for start, _ in starts], root)
        return [images[file] for file in without_aliases(images, grouper.ignored, file_links=False)], grouper.ignored

    def _no_images(self, split: str, starts: list[str], root: Root) -> UsageError:
        tops, grouper = [start.removesuffix(f"/{split}") if split else start for start in starts], self._grouper(root)
        storage, taken = root.storage, sorted({*grouper.named} & {*grouper.extensions})
        where = urls.redact(", ".join(tops[:3]))
        if split and tops and not urls.is_http(tops[0]):
            folders = [urls.basename(entry.url) for entry in storage.children(tops[0]) if entry.is_dir]
            if split not in folders:
                return NotFoundError(f"{where} has no folder {split!r} for `splits`. {suggest(split, folders)}")
        if taken:
            remedy = f"`fields` makes the {', '.join(taken)} files sidecars. The image's own entry is `image`."
        else:
            remedy = "Check the path, or list your files' `extensions`; for tars, use `type: tar`."
        return NotFoundError(f"No images are in {where}{f'/{split}' if split else ''}. {remedy}")

    def files_to_read(self, each: Input, context: FileContext) -> Sequence[FileInfo]:
        """The image, and the sidecars that something takes."""
        if context.takes_all or len(each.files) == 1:
            return each.files
        return [each.files[0], *(file for name, file in _sidecars(each) if _is_taken(name, context.taken))]

    def entries(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        entries: dict[str, Any] = label_entries(each.folder_class.name)
        if columns := each.detail_as(Origin).columns:
            entries = (entries if columns.label is None else {}) | columns.entries(
                columns.row(each.state), context.taken
            )
        sidecars: dict[str, bytes] = {}
        for (extension, file), content in zip(_sidecars(each), contents[1:], strict=True):
            if extension in sidecars:
                raise DataError("its image has two sidecars of this kind. Remove one.", member=urls.basename(file.url))
            if context.takes_all or _is_taken(extension, context.taken):
                sidecars[extension] = content
        return entries | sidecars | image_entries(path_of(each), contents[0])


def _beside_unread_labels(listings: list[Listing], spare: list[str], root: Root) -> list[Listing]:
    """For a job that stores labels or sidecars: an image that has neither is a reject if its label file lies unread."""
    taken = frozenset(root.entries - {"image", "path", "__key__"})
    inputs = [each for listing in listings for each in listing.inputs if each.files] if taken else []
    takes_class = not taken.isdisjoint(CLASS_ENTRIES)
    bare = [each for each in inputs if not (takes_class and each.folder_class.name)]
    bare = [each for each in bare if not any(_is_taken(name, taken) for name, _ in _sidecars(each))]
    unread = [*spare, *(file.url for each in bare if takes_class for file in each.files[1:])]
    kinds = LABEL_EXTENSIONS if takes_class else {name.lower() for name in taken}
    if not bare or not (unread := [url for url in unread if extension_of(url) in kinds]):
        return listings
    images = (each.files[0].url for each in inputs)
    return with_unread_labels(listings, unread_labels((each.files[0].url for each in bare), images, unread))


def _row_id(claims: Claims, name: str) -> str:
    return f"{claims.table.name} (row of {name})"


def _class_of(path: str, level: int) -> str:
    folders = path.split("/", level)[:-1]
    return composed(folders[-1].strip()) if 0 < level == len(folders) else ""


def _sidecars(image: Input) -> list[tuple[str, FileInfo]]:
    """Each with the entry that it gives."""
    own, *beside = image.files
    return [(sidecar_extension(urls.basename(own.url), urls.basename(file.url)), file) for file in beside]


@functools.lru_cache(256)
def _is_taken(extension: str, taken: frozenset[str]) -> bool:
    return any(name.lower() in (extension, plain_extension(extension)) for name in taken)
