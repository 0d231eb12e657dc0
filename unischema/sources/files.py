"""What the sources of many small files share: batching them into tasks, and reading them ahead."""

import functools
import hashlib
import itertools
import json
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from unischema.archives.members import Packing, enclosing, inflated_with
from unischema.engines.base import Engine
from unischema.errors import DataError, NotFoundError
from unischema.mapping.entry_names import plain_extension
from unischema.sources.aliases import without_aliases
from unischema.sources.base import Urls
from unischema.sources.ignored import Ignored, Tally
from unischema.sources.ignored import is_hidden as is_hidden
from unischema.sources.inputs import Input, TaskInput
from unischema.storage import FileInfo, Storage, urls
from unischema.storage.compression import inflate
from unischema.storage.patterns import find_files, is_unfinished
from unischema.tar.samples import too_large_sample
from unischema.text.tables import fold
from unischema.threads import STORE_THREADS, map_ahead

T = TypeVar("T")
R = TypeVar("R")

_TASK_BYTES = 64 << 20
_TASK_FILES = 2048
_AHEAD_BYTES = 64 << 20
_LISTING_PAYS_FROM = 32
_ENOUGH_SHARDS = 512


class UniqueIds:
    """Numbers the second and later uses of a name."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def make(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name} (use {self._uses[name]})"


def shown(url: str) -> str:
    """A file's name in the ledger, without secrets. Local paths are returned without a copy, to save memory."""
    return url if url.startswith("/") else urls.identity(url)


def identified(found: Iterable[FileInfo]) -> Iterator[tuple[str, FileInfo]]:
    """Each file with its input's id. URLs that differ only in their credentials are numbered."""
    ids = UniqueIds()
    return ((ids.make(shown(file.url)), file) for file in found)


def finished(url: Urls, storage: Storage, max_names: int, ignored: Tally) -> list[FileInfo]:
    """The files that a name, a pattern or a list gives, less wildcard matches that are still being written."""
    given = [url] if isinstance(url, str | os.PathLike) else url
    found = find_files(given, storage, max_names)
    if any(is_unfinished(urls.basename(os.fspath(pattern))) for pattern in given):
        return found
    unfinished = {file for file in found if not file.is_dir and is_unfinished(urls.basename(file.url))}
    ignored.add(*(Ignored.file(urls.basename(file.url)) for file in found if file in unfinished))
    return [file for file in found if file not in unfinished]


def named_files(url: Urls, storage: Storage, max_names: int, ignored: Tally | None = None) -> list[FileInfo]:
    """The files that a name, a pattern or a list gives, each once."""
    ignored = Tally() if ignored is None else ignored
    return without_aliases(finished(url, storage, max_names, ignored), ignored)


def check_sample_size(read: Iterable[FileInfo], limit: int) -> None:
    if (size := sum(max(file.size, 0) for file in read)) > limit:
        raise DataError(too_large_sample(size, limit))


def pack(row: object) -> str:
    """A row of a table or a manifest, as an input's state."""
    return json.dumps(row, separators=(",", ":"))


def pack_cells(header: tuple[str, ...], cells: Sequence[str]) -> str:
    """Pack the cells with a hash of the header, because the same cells under swapped names give other rows."""
    return pack([*cells, _header_mark(header)])


@functools.lru_cache(16)
def _header_mark(header: tuple[str, ...]) -> str:
    return digest(pack(list(map(fold, header))))[:6]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def size_of(each: Input) -> int:
    return sum(max(file.size, 0) for file in each.files)


def is_inflated(each: Input) -> bool:
    """Whether a file is compressed in an archive, so that reading a piece means inflating all before that piece."""
    return any(place.method or place.packing is Packing.COMPRESSED_TAR for place in enclosing(each.files[0].url))


def batches(
    inputs: Iterable[Input], max_bytes: int = _TASK_BYTES, max_inputs: int = _TASK_FILES, *, whole_archives: bool = True
) -> list[TaskInput]:
    """Consecutive inputs, as tasks within both limits. A larger input has a task to itself.

    So do all the members of a compressed archive, as each task would have to inflate it from its start.
    """
    groups: list[list[Input]] = []
    total = 0
    inflated: set[str | None] = set()
    for each in inputs:
        size = size_of(each)
        needs = {inflated_with(file.url) for file in each.files} - {None} if whole_archives else set()
        is_full = not groups or len(groups[-1]) >= max_inputs or total + size > max_bytes
        if is_full and not (needs & inflated):
            groups.append([])
            total, inflated = 0, set()
        inflated |= needs
        groups[-1].append(each)
        total += size
    return [TaskInput(group) for group in groups]


def with_large_shards_cut(
    inputs: Sequence[Input],
    least_bytes: int,
    cut: Callable[[Input], Sequence[object]],
    batched: Callable[[Iterable[Input]], list[TaskInput]],
    engine: Engine,
) -> list[TaskInput]:
    """A task for each piece that `cut` finds in a large shard. `batched` makes tasks of the other inputs."""
    # Where shards are plenty, cutting them gains nothing, and their pieces would fill the driver.
    least_bytes = max(least_bytes, sum(map(size_of, inputs)) // _ENOUGH_SHARDS)
    large = [each for each in inputs if each.is_shard and size_of(each) > least_bytes and not is_inflated(each)]
    found = zip(large, engine.map(cut, large, "Indexing") if large else [], strict=True)
    pieces = {shard.id: own for shard, own in found if len(own) > 1}
    tasks = []
    for is_cut, run in itertools.groupby(inputs, lambda each: each.id in pieces):
        if is_cut:
            tasks += [TaskInput([each], piece, str(n)) for each in run for n, piece in enumerate(pieces[each.id])]
        else:
            tasks += batched(run)
    return tasks


def read_ahead(read: Callable[[Input], R], inputs: Sequence[Input], storage: Storage) -> Iterator[R]:
    """`read` of each input, in order. Remote ones are fetched several at a time, within bounded memory."""
    if not _any_remote((file.url for each in inputs for file in each.files), storage):
        yield from map(read, inputs)
        return
    for batch in batches(inputs, _AHEAD_BYTES, whole_archives=False):
        yield from map_ahead(read, batch.inputs, STORE_THREADS, ahead=4 * STORE_THREADS)


def read_whole(file: FileInfo, storage: Storage, max_bytes: int) -> bytes:
    """A listed file's content. A DataError if it is too large, or a link to nothing."""
    name = urls.basename(file.url)
    if file.size > max_bytes:
        raise DataError(
            f"it holds {file.size:,} bytes, over the limit of {max_bytes:,}. If that is right, raise max_member_bytes.",
            member=name,
        )
    if file.size == 0 and file.mtime is None and file.url.startswith("/"):
        raise DataError("it is a link to a file that isn't there. Mend or remove the link.", member=name)
    if file.size >= 0:
        return storage.read(file.url)
    with storage.open(file.url) as stream:
        data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise DataError(f"it holds over {max_bytes:,} bytes. If that is right, raise max_member_bytes.", member=name)
    return data


def read_plain(file: FileInfo, storage: Storage, max_bytes: int) -> bytes:
    """`read_whole`, inflated if the name ends in `.gz` or the like."""
    name, content = urls.basename(file.url), read_whole(file, storage, max_bytes)
    try:
        return content if plain_extension(name.lower()) == name.lower() else inflate(content, "", max_bytes)
    except DataError as error:
        raise error.at(member=name) from None


def resolve(cell: str, folder: str) -> str:
    """The URL of a path in a table or a manifest, which may have been written on Windows."""
    path = cell.strip().replace("\0", "\\0")
    return urls.normalize(path if "://" in path else path.replace("\\", "/"), folder)


def look_up(names: Collection[str], storage: Storage) -> dict[str, FileInfo]:
    """The files that exist among these, also if their accents are stored in the other Unicode form."""
    found = _look_up_exactly(names, storage)
    respelt = {other: url for url in names if url not in found and not url.isascii() for other in _spellings(url)}
    return {respelt[url]: file for url, file in _look_up_exactly(respelt, storage).items()} | found


def _spellings(url: str) -> set[str]:
    """With the accents in its last few parts composed, and decomposed. The folders above may be spelt either way."""
    starts = [place for place, letter in enumerate(url) if letter == "/"][-4:]
    return {url[:at] + unicodedata.normalize(form, url[at:]) for at in starts for form in ("NFC", "NFD")} - {url}


def _look_up_exactly(names: Collection[str], storage: Storage) -> dict[str, FileInfo]:
    """A remote folder that holds many of the files is listed once instead."""

    def stat(url: str) -> list[FileInfo]:
        try:
            return [storage.stat(url)]
        except NotFoundError:
            return []

    by_folder = defaultdict(list)
    for url in names:
        by_folder["" if url.startswith("/") or urls.is_http(url) else urls.parent(url)].append(url)
    listed = {folder for folder, held in by_folder.items() if folder and len(held) >= _LISTING_PAYS_FROM}
    singles = [url for folder, held in by_folder.items() if folder not in listed for url in held]
    answers = (each_url(storage.children, list(listed), storage), each_url(stat, singles, storage))
    return {
        file.url: file
        for answer in answers
        for files in answer
        for file in files
        if not file.is_dir and file.url in names
    }


def each_url(call: Callable[[str], T], names: Sequence[str], storage: Storage) -> Iterator[T]:
    """`call` of each URL, in order; several at a time if they are remote."""
    return map_ahead(call, names, STORE_THREADS, ahead=1024) if _any_remote(names, storage) else map(call, names)


def _any_remote(names: Iterable[str], storage: Storage) -> bool:
    return any(not url.startswith("/") and storage.backend(url).remote for url in names)
