"""A tar's samples, in any compression: regrouped from a file, or as they come from a stream."""

import contextlib
import io
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, cast

from unischema.errors import DataError
from unischema.storage import urls
from unischema.storage.compression import decompressed
from unischema.storage.store import Storage
from unischema.tar.headers import Kind, Member, Scanner
from unischema.tar.index import TarIndex
from unischema.tar.indexing import IndexBuilder, build_index
from unischema.tar.keyset import KeySet
from unischema.tar.links import LINKS
from unischema.tar.names import clean_name, plain_key, split_name
from unischema.tar.samples import DUPLICATE, StrayMembers, TarOptions, TarSample, refusal, too_large_sample
from unischema.tar.spool import Spool

Samples = Generator[TarSample, None, None]

SPOOL_BYTES = 1 << 30
"""A larger file is read twice rather than copied to disk, if its members are in order."""

_REGROUP = "Ask for regrouping (--regroup, or regroup=True), which goes through a temporary file"


def index_file(storage: Storage, url: str, options: TarOptions) -> TarIndex | None:
    """The index of a tar that can be read in ranges. None if it is compressed, or its store can't seek."""
    if _is_pipe(url):
        return None
    with storage.open(url) as file:
        if not file.seekable():
            return None
        content, compression = decompressed(file, urls.redact(url))
        with content:
            return None if compression else build_index(content, urls.redact(url), options)


def read_file(storage: Storage, url: str, options: TarOptions, ignored: StrayMembers | None = None) -> Samples:
    """Every sample of any tar, whole. A cut or damaged file raises before the first sample."""
    with storage.open(url) as file:
        reopen = None if _is_pipe(url) else lambda: storage.open(url)
        yield from regrouped_samples(file, urls.redact(url), options, ignored, reopen=reopen)


def regrouped_samples(
    file: BinaryIO,
    source: str,
    options: TarOptions,
    ignored: StrayMembers | None = None,
    *,
    reopen: Callable[[], AbstractContextManager[BinaryIO]] | None = None,
    salvage: bool = False,
) -> Samples:
    """Index the whole file, then read its samples. What can't seek is copied to a temporary file.

    With `salvage`, damage is raised only after the samples that lie whole before it.
    """
    builder = IndexBuilder(source, options)
    with contextlib.ExitStack() as stack:
        content = _content(file, source, stack)
        spool, start = None, 0
        if _seekable(content):
            start = content.tell()
        else:
            spool = stack.enter_context(
                Spool(content, source, options.max_spool_bytes, SPOOL_BYTES if reopen else None)
            )
            content = cast(BinaryIO, stack.enter_context(io.BufferedReader(spool, 1 << 18)))
        damage = None
        try:
            builder.scan(content, spool.leave_out if spool else None)
        except DataError as error:
            if not salvage:
                raise
            damage = error
        index = builder.finish()
        del builder
        if damage:  # drop samples that may be incomplete: the last one, or all if members are scattered
            index = index.part(0, max(len(index) - 1, 0) if index.in_order else 0)
        if ignored is not None:
            ignored.count += index.ignored.count
            ignored.examples = ignored.examples or index.ignored.examples

        if spool is None:
            content.seek(start)
        elif spool.overflowed and reopen:
            content = _content(stack.enter_context(reopen()), source, stack)
            if not index.in_order:
                spool = stack.enter_context(spool.again(content))
                content, index = spool.copy(), spool.moved(index)
        else:
            content, index = spool.copy(), spool.moved(index)
        yield from index.read(content, options)
        if damage:
            raise damage


def streamed_samples(file: BinaryIO, source: str, options: TarOptions, ignored: StrayMembers | None = None) -> Samples:
    """Samples as they arrive, with no temporary file. A key whose members aren't adjacent is an error."""
    with contextlib.ExitStack() as stack:
        scanner = Scanner(_content(file, source, stack), source)
        sample: TarSample | None = None
        archive, seen, extensions, size = 0, KeySet(), set[str](), 0
        for member, key, extension in _sample_members(scanner, options, ignored or StrayMembers()):
            if (
                sample is None
                or plain_key(key) != plain_key(sample.key)
                or member.archive != archive
                or member.starts_sample
            ):
                if member.archive != archive:
                    archive, seen = member.archive, KeySet()
                if not seen.add(plain_key(key)) and not member.starts_sample:
                    raise DataError(
                        f"the members of key {key!r} are not adjacent, so a stream would split its sample. "
                        f"{_REGROUP}, or pack the archive with `tar --sort=name`.",
                        source=source,
                        member=member.name,
                    )
                if sample is not None:
                    yield sample
                sample, extensions, size = TarSample(key, {}), set(), 0
            if sample.fault:
                continue
            lowered = extension.lower()
            is_wanted = options.wanted is None or options.wanted(lowered)
            size += member.size * is_wanted
            if reason := DUPLICATE if lowered in extensions else _stream_refusal(member, size, options):
                sample = TarSample(key, {}, DataError(reason, source=source, member=member.name))
            else:
                extensions.add(lowered)
                sample.entries[extension if options.keep_case else lowered] = (
                    scanner.content(member) if is_wanted else b""
                )
        if sample is not None:
            yield sample


def _sample_members(scanner: Scanner, options: TarOptions, ignored: StrayMembers) -> Iterator[tuple[Member, str, str]]:
    for member in scanner:
        if member.kind is Kind.FOLDER:
            continue
        member.name = clean_name(member.name)
        if member.kind is not Kind.DEVICE and (parts := split_name(member.name, options.key_split)):
            yield member, parts[0], parts[1]
        else:
            ignored.add(member.name)


def _stream_refusal(member: Member, sample_bytes: int, options: TarOptions) -> str | None:
    if member.kind in LINKS:
        return f"it is a link to {member.link!r}, which a stream can't follow. {_REGROUP}."
    limit = options.sample_limit
    return refusal(member, options) or (too_large_sample(sample_bytes, limit) if sample_bytes > limit else None)


def _content(file: BinaryIO, source: str, stack: contextlib.ExitStack) -> BinaryIO:
    content, _ = decompressed(file, source)
    return content if content is file else stack.enter_context(content)


def _seekable(stream: BinaryIO) -> bool:
    return bool(getattr(stream, "seekable", bool)())


def _is_pipe(url: str) -> bool:
    return urls.scheme(url) == "file" and os.path.exists(url) and not os.path.isfile(url) and not os.path.isdir(url)
