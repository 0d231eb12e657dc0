"""Which files of a folder tree are images, and which are the sidecars of those."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from unischema.mapping.entry_names import plain_extension
from unischema.sources import files
from unischema.sources.base import Urls
from unischema.sources.ignored import Ignored, Tally
from unischema.sources.large_folders import FileRange
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.patterns import find_files, fixed_start, is_unfinished
from unischema.tar.names import KeySplit
from unischema.text.decoding import composed

IMAGE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "gif", "webp", "bmp", "tif", "tiff"}
    | {"ppm", "pgm", "pbm", "pnm", "jp2", "avif", "heic", "heif"}
)


_OTHER_FILES_PICKED = 16


def path_below(url: str, folder: str) -> str:
    if urls.is_http(url):
        return unquote(urls.relative(urls.redact(url), urls.redact(folder)))
    return urls.relative(url, folder)


def find_trees(url: Urls, storage: Storage, max_names: int) -> dict[str, list[FileInfo] | None]:
    """By top folder: the files named below it, or None for all of them.

    The top folder of files that a pattern matches is the pattern's fixed start.
    """
    trees: dict[str, list[FileInfo] | None] = {}
    for pattern in map(urls.normalize, [url] if isinstance(url, str | os.PathLike) else url):
        top = fixed_start(pattern, storage)[:-1] or "/"
        for found in find_files(pattern, storage, max_names):
            if found.is_dir:
                trees[found.url] = None
            elif (named := trees.setdefault(urls.parent(pattern) if found.url == pattern else top, [])) is not None:
                named.append(found)
    return trees


def sidecar_extension(image: str, sidecar: str) -> str:
    """The entry that a sidecar gives, from the two files' names: `txt` for both `a.txt` and `a.jpg.txt`."""
    image, sidecar = composed(image), composed(sidecar)
    stem = image if sidecar.startswith(f"{image}.") else image.rpartition(".")[0]
    return sidecar[len(stem) + 1 :].lower()


@dataclass
class Grouper:
    """Gathers each image's sidecars, and counts the files that are left over."""

    extensions: Collection[str]
    key_split: KeySplit
    named: Collection[str]
    """The entries that the job names. Files with such an extension are sidecars, even if they are images."""
    read_otherwise: Collection[str] = ()
    """The URLs of files that the job reads in another way, such as its table of labels."""
    ignored: Tally = field(default_factory=Tally)
    spare: list[str] = field(default_factory=list)
    """The URLs of the visible files that are neither images nor sidecars."""

    def groups(self, found: Iterable[FileInfo], top: str) -> Iterator[tuple[FileInfo, ...]]:
        """Each image followed by its sidecars, folder by folder."""
        folders: defaultdict[str, list[FileInfo]] = defaultdict(list)
        for file in (file for file in found if file.url not in self.read_otherwise):
            path = path_below(file.url, top)
            if files.is_hidden(path) or is_unfinished(path):
                self.ignored.add(Ignored.file(path))
            else:
                folders[path.rpartition("/")[0]].append(file)
        for folder in sorted(folders):
            yield from self._in_folder(folders.pop(folder), top)

    def is_image(self, url: str, top: str) -> bool:
        """Whether a file is an image, or else the sidecar of an image beside it."""
        path = path_below(url, top)
        is_passed_over = files.is_hidden(path) or is_unfinished(path) or url in self.read_otherwise
        return not is_passed_over and self._may_be_image(composed(urls.basename(url)))

    def pick(self, top: str, in_folder: list[str]) -> list[str]:
        """One image of a folder. If it has none, a few of its other files."""
        image = next((url for url in in_folder if self.is_image(url, top)), None)
        others = (url for url in in_folder if url not in self.read_otherwise)
        return [image] if image else list(itertools.islice(others, _OTHER_FILES_PICKED))

    def paths(self, section: FileRange) -> dict[str, str]:
        """By URL, the path of each of a section's images."""
        return {
            image.url: path_below(image.url, top)
            for top, found in section.by_top()
            for image, *_ in self.groups(found, top)
        }

    def _in_folder(self, held: list[FileInfo], top: str) -> Iterator[tuple[FileInfo, ...]]:
        names = [_name_of(file) for file in held]
        endings = {name.partition(".")[2] for name in names}
        if all("." not in each and self._may_be_image(f"any.{each}") for each in endings):  # nothing is a sidecar
            yield from zip(held)
            return
        maybe_image = list(map(self._may_be_image, names))
        stems = {name.rpartition(".")[0] for name, maybe in zip(names, maybe_image, strict=True) if maybe}
        images: list[FileInfo] = []
        others: list[FileInfo] = []
        for file, name, maybe in zip(held, names, maybe_image, strict=True):
            (images if maybe and not self._is_mask(name, stems) else others).append(file)
        del names, stems

        sidecars = defaultdict(list)
        for file in others:
            for stem in _stems(_name_of(file)):
                sidecars[stem].append(file)
        used: set[str] = set()
        for image in images:
            name = _name_of(image)
            beside = [file for file in sidecars.get(name.rpartition(".")[0], ()) if self._belongs(_name_of(file), name)]
            used.update(file.url for file in beside)
            yield (image, *beside)
        spare = [file.url for file in others if file.url not in used]
        self.ignored.add(*(Ignored.file(path_below(url, top)) for url in spare))
        self.spare += spare

    def _may_be_image(self, name: str) -> bool:
        lowered = name.lower()
        if "." not in name or lowered.rpartition(".")[2] not in self.extensions:
            return False
        return not any(lowered[len(stem) + 1 :] in self.named for stem in _stems(lowered))

    def _is_mask(self, name: str, stems: set[str]) -> bool:
        """`a.seg.png` beside `a.jpg` is a sidecar. `a.2.png` is an image of its own."""
        own = name.rpartition(".")[0]
        return self.key_split == "first" and any(
            stem in stems and own[len(stem) + 1].isalpha() for stem in _stems(own) if len(stem) + 1 < len(own)
        )

    def _belongs(self, sidecar: str, image: str) -> bool:
        """`a.2.txt` and `a.png.txt` go with other images than `a.jpg`."""
        extension = sidecar_extension(image, sidecar)
        first, dot, _ = plain_extension(extension).partition(".")
        if not dot or extension in self.named:
            return True
        return self.key_split == "first" and first[:1].isalpha() and first not in self.extensions


def _name_of(file: FileInfo) -> str:
    return composed(urls.basename(file.url))


def _stems(name: str) -> Iterator[str]:
    """`a.seg`, then `a`, for `a.seg.png`."""
    while name := name.rpartition(".")[0]:
        yield name
