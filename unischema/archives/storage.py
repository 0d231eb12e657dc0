"""`ArchiveStorage`: a path may lead through an archive, as in `flowers.zip/rose/1.jpg`."""

import contextlib
import itertools
import re
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from unischema.archives.backend import ArchiveBackend
from unischema.archives.listing import Folder, Members, list_archive, list_members, member_path
from unischema.archives.members import ARCHIVE_NAME, TAR_SUFFIX, Inflation, MemberUrl, is_archive, stem
from unischema.errors import AccessDeniedError, DataError, NotFoundError, UsageError
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.backends.base import Backend
from unischema.storage.store import StorageView
from unischema.threads import PerProcess

_ARCHIVE_IN_PATH = re.compile(rf"(?:\.zip|{TAR_SUFFIX})(?:[/?]|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Opening:
    """Which archives a source treats as folders. An archive in the middle of a path is always treated as one."""

    named: re.Pattern[str] | None = None
    """An archive that a URL points to is opened if its name matches this pattern."""
    found: bool = False
    """Whether matching archives found inside folders are opened too: `train.zip` then appears as the folder `train`."""
    keeps: Collection[str] = ()
    """An archive's lone top folder is skipped as a wrapper, unless it has one of these names, such as a split's."""
    keeps_innermost: bool = False
    """Whether a folder that holds only files is never skipped as a wrapper, as its name may be their class."""
    encoding: str | None = None
    """The encoding of member names, for an archive whose names aren't UTF-8."""


@dataclass
class _Opened:
    """One process's cache of archive listings and backends."""

    backends: dict[Backend, ArchiveBackend] = field(default_factory=dict)
    folders: dict[str, Folder | None] = field(default_factory=dict)
    members: dict[str, Members] = field(default_factory=dict)
    """The member lists of the archive that `ArchiveStorage.member` used last, and of the archives that contain it."""
    inflation: Inflation = field(default_factory=Inflation)
    lock: threading.RLock = field(default_factory=threading.RLock)


class ArchiveStorage(StorageView):
    """A view that also reads inside archives. An archive is listed once, when a path first leads into it."""

    def __init__(
        self, inner: Storage | None = None, opening: Opening | None = None, opened: PerProcess[_Opened] | None = None
    ) -> None:
        super().__init__(inner or Storage())
        self.opening = opening or Opening()
        self._opened = opened or PerProcess(_Opened)

    def __reduce__(self) -> tuple[Any, ...]:
        """`opening` isn't pickled: tasks get `MemberUrl`s from the driver, which already carry their offsets."""
        return type(self), (self.inner,)

    @classmethod
    def over(cls, storage: Storage, opening: Opening) -> "ArchiveStorage":
        """A view of `storage` with the given `opening`. It shares cached listings if both views would list alike."""
        if (other := _archive_view(storage)) is None:
            return cls(storage, opening)
        agree = not (opening.found or other.opening.found) and opening.encoding == other.opening.encoding
        return cls(other.inner, opening, other._opened if agree else None)

    def backend(self, url: str) -> Backend:
        is_inside = isinstance(url, MemberUrl) or self._is_below_archive(url)
        return self._members(url) if is_inside else super().backend(url)

    def stat(self, url: str) -> FileInfo:
        if self.opening.found and not isinstance(url, MemberUrl) and not self._is_archive_name(url):
            return FileInfo(url, 0, is_dir=True) if self._folder(url) else super().stat(url)
        file = super().stat(url)
        if isinstance(url, MemberUrl) or not self._opens(file) or not (folder := self._folder(url)):
            return file
        return FileInfo(self._unwrapped(folder).url, 0, is_dir=True)

    def open(self, url: str) -> BinaryIO:
        is_inside = isinstance(url, MemberUrl) or self._is_below_archive(url)
        if not is_inside:
            return self.inner.open(url)
        with self.explain_errors("open", url):
            member = self._members(url).stat(url)
        return super().open(member.url)

    def as_matched(self, entry: FileInfo, pattern: str, is_last: bool) -> FileInfo:
        if not ARCHIVE_NAME.search(pattern) or not is_archive(entry):
            return entry
        return self.stat(str(entry.url)) if is_last else FileInfo(str(entry.url), 0, is_dir=True)

    def children(self, url: str) -> list[FileInfo]:
        entries = self._entries(url)
        if self.opening.found:
            entries = [_as_folder(entry) if self._opens(entry) else entry for entry in entries]
            entries.sort(key=lambda entry: entry.url)
            for entry, following in itertools.pairwise(entries):
                if entry.url == following.url:
                    raise UsageError(
                        f"{urls.redact(entry.url)} is there twice: as an archive, and unpacked or as another "
                        "archive. Remove one, or name the one to read in `url` and leave out `archives`."
                    )
        return entries

    def walk(self, url: str) -> Iterator[FileInfo]:
        if self._folder(url):
            for entry in sorted(self.children(url), key=lambda entry: entry.url + "/" * entry.is_dir):
                yield from self.walk(entry.url) if entry.is_dir else [entry]
            return
        checked = set()
        for file in super().walk(url):
            if self.opening.found and self._opens(file):
                if (parent := urls.parent(file.url)) not in checked:
                    checked.add(parent)
                    self.children(parent)  # raises if an archive and its unpacked folder are both there
                yield from self.walk(_as_folder(file).url)
            else:
                yield file

    def is_plain_folder(self, url: str) -> bool:
        return super().is_plain_folder(url) and not self._folder(url) and not self._is_below_archive(url)

    def member(self, url: str, name: str) -> MemberUrl:
        """The address of a member of the file at `url`, which is taken for an archive whatever it is called."""
        path, opened = member_path(name), self._opened.get()
        with opened.lock:
            if url not in opened.members:
                opened.members = {outer: each for outer, each in opened.members.items() if url.startswith(outer)}
                with self.open(url) as stream:
                    opened.members[url] = list_members(self.stat(url), stream, opened.inflation)
            members = opened.members[url]
        path = path if path in members else path.replace("\\", "/")  # listing turns a zip's backslashes into slashes
        if path in members:
            return MemberUrl(urls.join(url, path), members[path])
        for inner in (path[:end] for end, character in enumerate(path) if character == "/"):
            if inner in members and ARCHIVE_NAME.search(inner):
                return self.member(self.member(url, inner), path[len(inner) + 1 :])
        raise NotFoundError(f"{urls.redact(url)} has no member {name!r}. List the archive to check the name.")

    def drop_inflated(self) -> None:
        """Free the disk that inflated archives take."""
        for backend in list(self._opened.get().backends.values()):
            backend.drop_copies()

    def _opens(self, file: FileInfo) -> bool:
        named = self.opening.named
        return named is not None and is_archive(file) and named.search(urls.basename(file.url)) is not None

    def _is_archive_name(self, url: str) -> bool:
        return ARCHIVE_NAME.search(urls.basename(url)) is not None

    def _entries(self, url: str) -> list[FileInfo]:
        folder = self._folder(url)
        return sorted(folder.entries(), key=lambda entry: entry.url) if folder else super().children(url)

    def _unwrapped(self, folder: Folder) -> Folder:
        while inner := folder.only_folder():
            name = urls.basename(inner.url)
            is_partition = "=" in name
            holds_folders = inner.folders or (self.opening.found and any(map(self._opens, inner.files.values())))
            if is_partition or name in self.opening.keeps or (self.opening.keeps_innermost and not holds_folders):
                break
            folder = inner
        return folder

    def _members(self, url: str) -> ArchiveBackend:
        store, backends = super().backend(url), self._opened.get().backends
        return backends.get(store) or backends.setdefault(store, ArchiveBackend(store, self._folder))

    def _is_below_archive(self, url: str) -> bool:
        if not self.opening.found and not _ARCHIVE_IN_PATH.search(url):
            return False
        try:
            return any(map(self._folder, _folders_above(url)))
        except (AccessDeniedError, DataError, UsageError):
            # On a web server, `a.zip/content` may be a plain file, and `a.zip` only a page that describes it.
            if not urls.is_http(url) or not self._plain_file(url):
                raise
        self._opened.get().folders.update(dict.fromkeys(_folders_above(url)))
        return False

    def _folder(self, url: str) -> Folder | None:
        """The archive, or the folder within one, that is at a URL."""
        if not self.opening.found and not _ARCHIVE_IN_PATH.search(url):
            return None
        opened = self._opened.get()
        with opened.lock:
            if url not in opened.folders:
                opened.folders[url] = self._find_folder(str(url))
            return opened.folders[url]

    def _find_folder(self, url: str) -> Folder | None:
        parent, name = next(_folders_above(url), None), urls.basename(url)
        if parent is None or (not _ARCHIVE_IN_PATH.search(url) and self._plain_file(url)):
            return None
        above = self._folder(parent)
        if above and name in above.folders:
            return above.folders[name]
        if above is None and self._is_below_archive(url):
            return None
        file = above.files.get(name) if above else self._plain_file(url)
        if file:
            return self._listed(file, url) if is_archive(file) else None
        for file in self._entries(parent) if self.opening.found else ():
            if self._opens(file) and stem(urls.basename(file.url)) == name:
                return self._listed(file, url, wrapper=name)
        return None

    def _plain_file(self, url: str) -> FileInfo | None:
        with contextlib.suppress(NotFoundError):
            return self.inner.stat(url)
        return None

    def _listed(self, archive: FileInfo, url: str, wrapper: str | None = None) -> Folder:
        with self.open(archive.url) as stream:
            return list_archive(archive, stream, url, self._opened.get().inflation, wrapper, self.opening.encoding)


def opens_found(storage: Storage) -> bool:
    """Whether this storage treats archives found inside folders as folders, as a source's `archives` option asks."""
    return (view := _archive_view(storage)) is not None and view.opening.found


def _archive_view(storage: Storage) -> ArchiveStorage | None:
    """The `ArchiveStorage` that a storage is or wraps."""
    if isinstance(storage, ArchiveStorage):
        return storage
    return _archive_view(storage.inner) if isinstance(storage, StorageView) else None


def _as_folder(archive: FileInfo) -> FileInfo:
    return FileInfo(urls.join(urls.parent(archive.url), stem(urls.basename(archive.url))), 0, is_dir=True)


def _folders_above(url: str) -> Iterator[str]:
    """The URLs of the folders above `url`, from its parent up to the store's root."""
    while url != "/" and url.partition("?")[0].count("/") > (0 if url.startswith("/") else 2):
        url = urls.parent(url)
        yield url
