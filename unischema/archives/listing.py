"""Listing an archive: its members as a tree of folders, as they would be once unpacked."""

import io
import re
import stat
import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from unischema.archives import zip_content
from unischema.archives.members import (
    MAX_FOLDER_DEPTH,
    MAX_NESTING,
    ZIP_NAME,
    Inflation,
    Location,
    Packing,
    enclosing,
    is_clutter,
    outermost,
)
from unischema.errors import DataError, UsageError
from unischema.storage import FileInfo, urls
from unischema.storage.compression import decompressed
from unischema.tar.headers import Kind, Member, Scanner
from unischema.tar.links import follow
from unischema.tar.names import clean_name
from unischema.text.decoding import respelt

ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_WESTERN = re.compile("[ -~ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜáíóúñÑß]*")
_LONGEST_LINK = 4096
_LEAST_ZIP_MEMBER_BYTES = 2 << 10
"""A member counts as at least this large, or millions of empty ones would pass the limit on inflation."""

Members = dict[str, Location]
"""Keyed by path. If two members have the same path, the later one wins, as it would when unpacking."""


@dataclass
class Folder:
    url: str
    files: dict[str, FileInfo] = field(default_factory=dict)
    folders: dict[str, "Folder"] = field(default_factory=dict)

    def entries(self) -> list[FileInfo]:
        return [*self.files.values(), *(FileInfo(each.url, 0, is_dir=True) for each in self.folders.values())]

    def only_folder(self) -> "Folder | None":
        """The folder that this one wraps, if it holds nothing else."""
        folders = [folder for name, folder in self.folders.items() if not is_clutter(name)]
        return folders[0] if len(folders) == 1 and all(map(is_clutter, self.files)) else None


def list_members(archive: FileInfo, stream: BinaryIO, inflation: Inflation, encoding: str | None = None) -> Members:
    """The files in a zip or a tar. Only a zip needs a seekable stream. `encoding` is for names that aren't UTF-8."""
    name = urls.redact(archive.url)
    if len(enclosing(archive.url)) >= MAX_NESTING:
        raise DataError(f"archives are nested more than {MAX_NESTING} deep here. Unpack the outer ones.", source=name)
    is_zip = cast(io.BufferedReader, stream).peek(4).startswith(ZIP_STARTS) or ZIP_NAME.search(
        urls.basename(archive.url)
    )
    if is_zip:
        _check_seekable(archive, stream)
    return (_zip_members if is_zip else _tar_members)(archive, stream, inflation.counter(archive), encoding)


def _check_seekable(archive: FileInfo, stream: BinaryIO) -> None:
    if archive.size < 0 or not stream.seekable():
        name = urls.redact(archive.url)
        raise UsageError(f"Can't open {name} as a folder: its store can't read parts of files. Download it.")


def list_archive(
    archive: FileInfo, stream: BinaryIO, url: str, inflation: Inflation, wrapper: str | None, encoding: str | None
) -> Folder:
    """The archive as the folder `url`. A folder called `wrapper` that holds all else is left out of the paths."""
    _check_seekable(archive, stream)
    name, members = urls.redact(archive.url), list_members(archive, stream, inflation, encoding)
    depth = url.count("/") - outermost(archive).url.count("/")
    if any(depth + path.count("/") > MAX_FOLDER_DEPTH for path in members):
        raise DataError(f"a path in it is more than {MAX_FOLDER_DEPTH} folders deep. Pack it with fewer.", source=name)
    tops = {top for path in members if not is_clutter(top := path.partition("/")[0])}
    prefix = f"{wrapper}/" if tops == {wrapper} else ""
    root = Folder(url)
    for path, location in members.items():
        *above, last = path.removeprefix(prefix).split("/")
        folder = root
        for part in above:
            if part not in folder.folders:
                folder.folders[part] = Folder(urls.join(folder.url, part))
            folder = folder.folders[part]
        folder.files[last] = location.file(urls.join(folder.url, last))
    return root


def member_path(name: str) -> str:
    """A member's normalised path. `..` is dropped, as unzip does, so that no path leads outside the archive."""
    name = clean_name(name)
    return "/".join(part for part in name.split("/") if part != "..") if ".." in name else name


def _zip_members(
    archive: FileInfo, stream: BinaryIO, count_inflated: Callable[[int], None], encoding: str | None
) -> Members:
    name = urls.redact(archive.url)
    try:
        with zipfile.ZipFile(stream) as opened:
            listed = opened.infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError, OSError) as error:
        raise DataError(
            f"it is no zip archive, or is cut short, damaged or one of several volumes ({error}). "
            "Copy or download it again; join volumes with `zip -s 0`.",
            source=name,
        ) from None
    count_inflated(sum(max(each.file_size, _LEAST_ZIP_MEMBER_BYTES) for each in listed))
    by_name, locations = {}, {}
    for path, each in zip(zip_names(listed, encoding), listed, strict=True):
        if each.flag_bits & _ENCRYPTED:
            raise DataError("the zip archive is encrypted. Unpack it with its password.", source=name, member=path)
        stored = (each.compress_size, each.compress_type, each.CRC)
        locations[each.header_offset] = Location(archive, Packing.ZIP, each.header_offset, each.file_size, *stored)
        member = Member(path, Kind.FOLDER if path.endswith("/") else Kind.FILE, each.header_offset, each.file_size, 0)
        if stat.S_ISLNK(each.external_attr >> 16):
            target = _link_target(locations[each.header_offset], stream).decode(errors="surrogateescape")
            member.kind, member.link = Kind.SYMBOLIC_LINK, respelt(target, encoding)
        by_name[clean_name(path)] = member
    return _located(archive, by_name, lambda file: locations[file.offset])


def _link_target(link: Location, stream: BinaryIO) -> bytes:
    def read(start: int, end: int) -> bytes:
        stream.seek(start)
        return stream.read(end - start)

    return b"".join(zip_content.chunks(link, read)) if link.size <= _LONGEST_LINK else b""


def zip_names(members: Sequence[zipfile.ZipInfo], encoding: str | None = None) -> list[str]:
    """Decode the names. macOS and Info-ZIP write unflagged UTF-8; Windows, its code page and perhaps backslashes."""
    unmarked = {each.filename for each in members if not each.flag_bits & _UTF8_NAME and not each.filename.isascii()}
    as_stored = {name: name.encode("cp437", "replace").decode(errors="surrogateescape") for name in unmarked}
    # Zip's default encoding is cp437. If that turns names into symbols, the user has to give their real encoding.
    if encoding is None and all(map(_WESTERN.fullmatch, unmarked)):
        encoding = "cp437"
    names = _in_one_encoding(as_stored.values(), encoding)
    return [names.get(as_stored.get(each.filename, ""), each.filename).replace("\\", "/") for each in members]


def _in_one_encoding(names: Collection[str], encoding: str | None) -> dict[str, str]:
    """If one name isn't UTF-8, all are in `encoding`: a short name in another encoding may be valid UTF-8 by chance."""
    if encoding is None or all(respelt(name, encoding) == name for name in names):
        return {name: name for name in names}
    return {name: name.encode(errors="surrogateescape").decode(encoding, "surrogateescape") for name in names}


def _tar_members(
    archive: FileInfo, stream: BinaryIO, count_inflated: Callable[[int], None], encoding: str | None
) -> Members:
    content, compression = decompressed(stream, urls.redact(archive.url))
    by_name = {}
    with content:
        for member in Scanner(content, urls.redact(archive.url)):
            count_inflated(member.offset + member.size)
            by_name[clean_name(member.name)] = member
    packing = Packing.COMPRESSED_TAR if compression else Packing.TAR
    members = _located(archive, by_name, lambda file: Location(archive, packing, file.offset, file.size))
    names = _in_one_encoding([path for path in members if not path.isascii()], encoding)
    return {names.get(path, path): location for path, location in members.items()} if names else members


def _located(archive: FileInfo, by_name: dict[str, Member], location: Callable[[Member], Location]) -> Members:
    """The files by their paths. A link stands for the file that it leads to."""
    members = {}
    for name, member in by_name.items():
        if member.kind not in (Kind.FOLDER, Kind.DEVICE) and (path := member_path(name)):
            file = member if member.kind is Kind.FILE else follow(member, by_name.get)
            is_there = file and file.kind is Kind.FILE
            members[path] = location(file) if file and is_there else Location(archive, Packing.NO_CONTENT, 0, 0)
    return members
