"""What lies at the URL that `init` was given. Recognisers search this one survey for the marks of their formats."""

import functools
import itertools
import posixpath
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from unischema.archives.members import ARCHIVE_NAME, ZIP_NAME, is_archive, is_clutter, stem
from unischema.archives.storage import ArchiveStorage, Opening
from unischema.dataset.folder import COMMON_METADATA, MANIFESTS
from unischema.errors import DataError, UsageError
from unischema.propose.dialect import TableDialect
from unischema.propose.splits import split_of
from unischema.sources.base import Urls
from unischema.sources.ignored import NOTES, is_hidden, kind_of
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS, path_below
from unischema.sources.labelling.label_table import LabelRow, LabelTable
from unischema.sources.labelling.matcher import Matcher, extension_of, spelling, without_extension
from unischema.sources.labelling.root import Root
from unischema.sources.labelling.table_options import TableOptions
from unischema.sources.layouts.classification import ClassificationSource
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.patterns import find_files
from unischema.storage.streams import open_plain
from unischema.tar.headers import Kind, Scanner
from unischema.tar.names import clean_name, split_name
from unischema.text import decode

WORDNET_ID = re.compile(r"n\d{8}")

_MAX_DEPTH = 8
_MAX_FOLDERS = 600
_MANY_FOLDERS, _OF_MANY = 32, 8
_MAX_ARCHIVES = 16
_PEEKED_MEMBERS = 64
_DESCRIBES_IMAGES = re.compile(r"annotation|devkit|label|mask|gtfine", re.IGNORECASE)
_MASKS = re.compile(
    r"(?<![a-z])(masks?|labels?|ann(ot(ations?)?)?|gt(fine|coarse)?|ground.?truths?|seg(mentations?(class)?)?|trimaps?"
    r"|semantics?|instances?|mattes?)"
    r"(?![a-z])|(?:train|val|test)annot",
    re.IGNORECASE,
)
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_HOLDS_PHOTOS = re.compile(r"image|img|jpe?g", re.IGNORECASE)
_DATA = re.compile(r"\.(parquet|orc|carbondata)$|idx\d|tfrec", re.IGNORECASE)


@dataclass
class Survey:
    """`files` and `folders` are a bounded look: of many folders side by side, only a few are entered.

    Their paths start at `url`, and may lead through archives. If `init` was given files rather than a folder, `files`
    holds those, and `folders` is empty. `children` and `walk` take URLs, and reach everything.
    """

    place: str
    """The URL or pattern that was given."""
    given: list[FileInfo]
    """What `place` names."""
    url: str
    storage: Storage
    listed: dict[str, list[FileInfo]] = field(default_factory=dict)
    """By URL, the entries of every folder that has been listed."""
    files: dict[str, FileInfo] = field(default_factory=dict)
    folders: dict[str, list[str]] = field(default_factory=dict)
    """For each folder that was entered, the names of its files."""
    opened: list[str] = field(default_factory=list)
    """The archives below `url` that were entered."""
    errors: list[Exception] = field(default_factory=list)
    """Those of the archives that couldn't be entered."""
    notes: list[str] = field(default_factory=list)
    is_partial: bool = False
    """Whether some of many folders side by side weren't entered."""
    extensions: Collection[str] = IMAGE_EXTENSIONS
    """Those of the files that an `images` source would take for its samples."""

    def __post_init__(self) -> None:
        self.root = Root(self.url, self.storage, ClassificationSource(self.url))
        self.dialect = functools.cache(lambda url, names_files=False: TableDialect(url, self.storage, names_files))
        self.rows = functools.cache(self._read_rows)
        self.holds_images = functools.cache(lambda folder: any(map(self.is_sample, self.walk(folder))))

    @classmethod
    def of(cls, place: str, storage: Storage) -> "Survey":
        shut = ArchiveStorage.over(storage, Opening())
        given = find_files(place, shut)
        first, folder = given[0], urls.parent(given[0].url)
        while not all(path_below(file.url, folder) != file.url for file in given) and urls.parent(folder) != folder:
            folder = urls.parent(folder)
        survey = cls(place, given, folder, ArchiveStorage.over(shut, Opening(ARCHIVE_NAME)))
        if len(given) == 1 and _is_like_folder(first, shut):
            return survey.of_folder(str(first.url))
        if len(given) > 1 and all(ZIP_NAME.search(file.url) and urls.parent(file.url) == folder for file in given):
            return survey.of_folder(folder, "|".join(f"^{re.escape(urls.basename(file.url))}$" for file in given))
        if not any(file.is_dir for file in given):
            survey.files = {path_below(file.url, folder): file for file in given}
        return survey

    def of_folder(self, url: str, only: str = "") -> "Survey":
        """A survey of a folder or an archive, which shares this one's listings. `only` picks entries at its top."""
        survey = Survey(self.place, self.given, url, self.storage, self.listed)
        archives = survey._enter("", only)
        while archives:
            path = archives.pop(0)
            try:
                if survey._is_worth_opening(path):
                    archives += survey._enter(path)
                    survey.opened.append(path)
            except (DataError, UsageError) as error:
                survey.errors.append(error)
                survey.notes.append(f"This archive isn't used. {error}")
        return survey

    def seen_through(self, place: str, opening: Opening) -> "Survey":
        """A survey of `place` in which the archives that `opening` selects are read as folders."""
        storage = ArchiveStorage.over(self.storage, opening)
        given = self.given if place == self.place and not is_archive(self.given[0]) else find_files(place, storage)
        return Survey(place, given, self.url, storage, {} if opening.found else self.listed)

    def is_sample(self, file: FileInfo) -> bool:
        return is_image(file, self.extensions)

    def children(self, url: str) -> list[FileInfo]:
        """A folder's entries. Each folder is listed once."""
        if url not in self.listed:
            self.listed[url] = self.storage.children(url)
        return self.listed[url]

    def walk(self, url: str) -> Iterator[FileInfo]:
        """The files below a folder. Folders that aren't listed yet are walked lazily, in as few requests as can be."""
        entries = self.listed.get(url)
        if entries is None or any(each.is_dir and each.url not in self.listed for each in entries):
            yield from self.storage.walk(url)
            return
        for entry in sorted(entries, key=lambda entry: entry.url + "/" * entry.is_dir):
            yield from self.walk(entry.url) if entry.is_dir else [entry]

    def _enter(self, top: str, only: str = "") -> list[str]:
        """Returns the archives that it met."""
        archives, waiting, entered = [], deque([top]), 0
        while waiting and (entered := entered + 1) <= _MAX_FOLDERS:
            folder = waiting.popleft()
            if is_dataset(listed := self.children(self.url_of(folder))):
                continue
            entries = {urls.basename(each.url): each for each in listed}
            names = [name for name in entries if not is_clutter(name) and (folder or re.search(only, name))]
            self.folders[folder] = [name for name in names if not entries[name].is_dir]
            self.files |= {posixpath.join(folder, name): entries[name] for name in self.folders[folder]}
            inner = [posixpath.join(folder, name) for name in names if entries[name].is_dir]
            if folder.count("/") < _MAX_DEPTH:
                waiting += inner[:_OF_MANY] if len(inner) > _MANY_FOLDERS else inner
                self.is_partial |= len(inner) > _MANY_FOLDERS
            held = [name for name in self.folders[folder] if is_archive(entries[name])]
            if len(held) <= _MAX_ARCHIVES:
                archives += [posixpath.join(folder, name) for name in held if stem(name) not in entries]
        return archives

    def _is_worth_opening(self, path: str) -> bool:
        """Beside loose data, an archive is a backup or a leftover, unless it seems to describe that data."""
        name = posixpath.basename(path)
        if WORDNET_ID.fullmatch(stem(name)) or (self.has_loose_data and not _DESCRIBES_IMAGES.search(name)):
            return False
        if not ZIP_NAME.search(name) and (self._is_one_of_many(path) or _holds_samples(self.files[path], self.storage)):
            return False
        inside = (path_below(file.url, self.url_of(path)) for file in self.storage.walk(self.url_of(path)))
        first = next((each for each in inside if not is_hidden(each) and kind_of(each) != NOTES), None)
        is_unpacked = first is not None and posixpath.join(posixpath.dirname(path), first) in self.files
        return not is_unpacked

    def _is_one_of_many(self, path: str) -> bool:
        """Whether a file is one of several numbered shards. `food-101.tar.gz` is numbered, but has no siblings."""
        folder, name = posixpath.split(path)
        alike = [each for each in self.folders[folder] if re.sub(r"\d+", "", each) == re.sub(r"\d+", "", name)]
        return is_numbered(name) and (len(alike) > 1 or re.search(r"(?<!\d)0\d+$", stem(name)) is not None)

    @functools.cached_property
    def has_loose_data(self) -> bool:
        """Whether data lies outside the archives. Call it before entering any. A few README pictures don't count."""
        images = [file.size for file in self.files.values() if is_image(file)]
        archives = sum(file.size for file in self.files.values() if is_archive(file))
        return len(images) > _MAX_ARCHIVES or 100 * sum(images) > archives or any(map(_DATA.search, self.files))

    @property
    def only_file(self) -> str:
        """The name of the one file that was given, if the folder round it can be listed. Otherwise empty."""
        is_file = len(self.given) == 1 and not self.folders and not urls.is_http(self.url)
        return next(iter(self.files), "") if is_file else ""

    @property
    def is_tar(self) -> bool:
        """Whether `url` is a tar that was given."""
        return self.url == self.given[0].url and is_archive(self.given[0]) and not ZIP_NAME.search(self.url)

    def url_of(self, path: str) -> str:
        return urls.join(self.url, path) if path not in ("", ".") else self.url

    def named(self, pattern: str) -> list[str]:
        """The paths of the files whose names match, whatever their case."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [path for path in self.files if matches(path.rpartition("/")[2])]

    def documents(self, pattern: str) -> list[str]:
        """As `named`, but without the files that are named after an image, and so describe only that image."""
        return [each for each in self.named(pattern) if not self.images_named(without_extension(each.split("/")[-1]))]

    def names_in(self, folder: str, extensions: Collection[str] = IMAGE_EXTENSIONS) -> list[str]:
        return [name for name in self.folders.get(folder, ()) if extension_of(name) in extensions]

    @functools.cached_property
    def image_folders(self) -> list[str]:
        """The folders in which images lie."""
        return [folder for folder in self.folders if self.names_in(folder)]

    @functools.cached_property
    def images(self) -> Matcher:
        """Those in the folders, with their paths in the place of URLs."""
        paths = (posixpath.join(folder, name) for folder in self.image_folders for name in self.names_in(folder))
        return Matcher({path: path for path in paths})

    def images_named(self, stem: str) -> list[str]:
        return self.images.with_stem(stem, 1)

    @functools.cached_property
    def stem_count(self) -> int:
        """How many different names the images have."""
        return len({without_extension(posixpath.basename(path)) for path in self.images.paths})

    def text(self, path: str) -> str:
        """Empty for a file that isn't there. One in a legacy encoding is still recognised; its source then says so."""
        content = b""
        try:
            content = self.root.content(self.files[path]) if path in self.files else b""
            return decode(content)
        except DataError:
            return content.decode("latin-1")

    def lines(self, path: str) -> list[str]:
        """Those that are neither blank nor comments."""
        return [text for line in self.text(path).splitlines() if (text := line.strip()) and text[0] != "#"]

    def _read_rows(self, path: str) -> list[LabelRow]:
        """The rows of a list of images, as the `classification` source reads them."""
        table = LabelTable(self.root, self.files[path].url, TableOptions(), self.images)
        table.take_next_column_as_label()
        return list(table)

    def folder_of(self, names: Iterable[str], named_in: str) -> str | None:
        """The folder of the images that the file `named_in` names. None if there is none, or several fit alike."""
        votes: Counter[str] = Counter()
        found = 0
        for name in (spelling(name).lstrip("/") for name in names):
            name = without_extension(name) if extension_of(name) in IMAGE_EXTENSIONS else name
            paths = [f"/{without_extension(path)}" for path in self.images_named(posixpath.basename(name))]
            whole = {path.removesuffix(f"/{name}")[1:] for path in paths if path.endswith(f"/{name}")}
            votes.update(whole or {posixpath.dirname(path)[1:] for path in paths})
            found += bool(paths)
        if len(votes) > 1 and votes.total() == found:  # the names are spread over folders, such as classes
            return posixpath.commonpath(list(votes))
        split = split_of(named_in)

        def fit(folder: str) -> tuple[int, ...]:
            shares_split = split is not None and split_of(folder) == split
            nearness = len(posixpath.commonpath([folder, named_in]))
            return shares_split, votes[folder], bool(_HOLDS_PHOTOS.search(posixpath.basename(folder))), nearness

        # Another split's folder may hold the same names, such as 1.jpg. Use that folder only if its split has no list.
        own = [each for each in votes if not split or (split_of(each) or split)[:3] == split[:3]]
        if not own and len(votes) == 1:
            own = [each for each in votes if named_in.replace(str(split), str(split_of(each))) not in self.files]
        best = sorted(own, key=fit, reverse=True)
        return best[0] if best and (len(best) == 1 or fit(best[0]) != fit(best[1])) else None


def visible_files(place: Urls, storage: Storage) -> Iterator[FileInfo]:
    """The files that a path, a pattern or a list of those stands for, without the hidden files in folders."""
    for found in find_files(place, storage):
        below = (file for file in storage.walk(found.url) if not is_hidden(urls.relative(file.url, found.url)))
        yield from below if found.is_dir else [found]


def is_image(file: FileInfo, extensions: Collection[str] = IMAGE_EXTENSIONS) -> bool:
    name = urls.basename(file.url)
    return not file.is_dir and not name.startswith(".") and extension_of(name) in extensions


def is_credits(url: str) -> bool:
    """Whether a file is a README, a licence or the like. Such a file may name each photo, and still holds no labels."""
    name = urls.basename(url)
    return kind_of(name) == NOTES or name.lower().startswith(("attribution", "credits", "authors"))


def is_dataset(entries: Iterable[FileInfo]) -> bool:
    """Whether a folder with these entries is a dataset of ours or of Petastorm's."""
    return any(urls.basename(entry.url) in (MANIFESTS, COMMON_METADATA) for entry in entries)


def is_named_for_masks(name: str) -> bool:
    return _MASKS.search(_CAMEL.sub("_", name)) is not None


def is_numbered(name: str) -> bool:
    """Whether it is named like one shard of many. A year, as in VOC's tars, starts with no zero."""
    return re.search(r"(^\d+|[-_.](0\d*|\d{1,3}|\d{5,}))$", stem(name)) is not None


def _is_like_folder(file: FileInfo, storage: Storage) -> bool:
    """Whether it can be listed: a folder, or an archive that is no WebDataset shard."""
    if file.size < 0 or not is_archive(file):
        return file.size >= 0 and file.is_dir and (not urls.is_http(file.url) or bool(ARCHIVE_NAME.search(file.url)))
    return bool(ZIP_NAME.search(urls.basename(file.url))) or not _holds_samples(file, storage)


def _holds_samples(tar: FileInfo, storage: Storage) -> bool:
    """Whether a tar starts like a WebDataset shard: with members that share their keys."""
    parts = []
    with open_plain(storage, tar.url) as stream:
        for member in itertools.islice(Scanner(stream, urls.redact(tar.url)), _PEEKED_MEMBERS):
            parts += [part] if member.kind is Kind.FILE and (part := split_name(clean_name(member.name))) else []
            if member.size > 1 << 24:  # such as an inner tar
                break
    members = Counter(key for key, _ in parts)
    # Detection datasets keep a text or XML file beside each image too, but in folders.
    others = {extension.lower() for _, extension in parts} - IMAGE_EXTENSIONS
    is_detection = others <= {"txt", "xml", "data", "names"} and any("/" in key for key in members)
    return 2 * sum(count > 1 for count in members.values()) > len(members) and not is_detection
