"""Finding the inputs that a dataset holds under other names.

An input has moved if the job's `moved` option or a link to a folder says so, or if its content is that of exactly one
missing source. Wherever else it may have moved, the job stops and asks.
"""

import contextlib
import os
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from unischema.dataset.ledger.records import HIDDEN, SourceRecord, state_checksum
from unischema.errors import ConflictError, NotFoundError, UnischemaError
from unischema.sources.inputs import Input
from unischema.storage import FileInfo, urls
from unischema.threads import STORE_THREADS, map_in_threads
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.contents import Pieces, file_record
from unischema.write.plan.matching import lookalikes, same_content

_FEW_LOOKUPS = 10_000
"""Up to so many remote URLs are looked at before any file is read, which often spares the reading."""
_REPEATED_USE = re.compile(r" \(use \d+\)\Z")
_Pairs = list[tuple[Input, SourceRecord]]


@dataclass(frozen=True, slots=True)
class Pair:
    """An input, and the record that is or may be its own."""

    input: Input
    record: SourceRecord
    vouched: bool = False
    """The job says that the input has moved, which settles what a record without checksums can't."""


def file_of(source_id: str) -> str:
    return _REPEATED_USE.sub("", source_id)


def with_folders(url: str) -> Iterator[str]:
    """A URL, and then those of the folders above it."""
    while url:
        yield url
        url = url.rpartition("/")[0]


def is_below(url: str, prefix: str) -> bool:
    return url == prefix or url.startswith(prefix.removesuffix("/") + "/")


class MoveFinder:
    def __init__(self, baseline: Baseline, new: Iterable[Input], gone: Iterable[str]) -> None:
        """`new` are the inputs that the ledger lacks, and `gone` the names in it that no input has."""
        self._baseline = baseline
        self._new, self._gone = {each.id: each for each in new}, set(gone)
        self._without_queries = {
            name[: found.start()]: name for name in self._new if (found := urls.QUERY_HASH.search(name))
        }
        self._moves: dict[str, Pair] = {}
        self._known_places: dict[str, Hashable] = {}

    def find(self, rewritten: Mapping[str, Pair]) -> list[Pair]:
        """Pair moved inputs with records, one to one. `rewritten` are recorded inputs whose main file differs."""
        option = self._baseline.source.moves(lambda start: any(name.startswith(start) for name in self._gone))
        given = {urls.identity(old): new and urls.identity(new) for old, new in option.items()}
        for each, record in self._renamed((old, new) for old, new in given.items() if new):
            self._add(Pair(each, record, vouched=True))
        for each, record in self._renamed(_linked_folders(self._gone, self._new)):
            self._add(Pair(each, record))
        for old in (old for old, new in given.items() if not new):
            self._gone = {name for name in self._gone if not is_below(name, old)}

        suspects = [each for each in (*self._new.values(), *(p.input for p in rewritten.values())) if each.files]
        overwritten = {pair.record.id: name for name, pair in rewritten.items()}
        records = lookalikes(self._baseline, suspects, lambda r: r.id in self._gone or r.id in overwritten)
        by_content = self._by_content(suspects, records, overwritten)
        # A file that changed in place keeps its own record, unless that record's content has moved elsewhere.
        vacated = {overwritten.get(record.id) for _, record in by_content}
        by_content = [(each, record) for each, record in by_content if each.id not in rewritten or each.id in vacated]
        self._baseline.contents.load(Pieces(e.files[0]) for e, r in by_content if e.files[0].size != r.files[0].size)
        for each, record in by_content:
            self._add(Pair(each, self._as_compressed(each, record)))
        self._settle_the_rest(by_content, records)
        return list(self._moves.values())

    def _add(self, pair: Pair) -> None:
        self._moves[pair.input.id] = pair
        self._new.pop(pair.input.id, None)
        self._gone.discard(pair.record.id)

    def _renamed(self, folders: Iterable[tuple[str, str]]) -> _Pairs:
        """The new inputs whose names follow from gone ones, if each old folder is replaced by its new one."""
        earlier = defaultdict(list)
        for old, new in sorted(folders):
            earlier[new.removesuffix("/")].append(old.removesuffix("/"))
        found: dict[str, Input] = {}
        for name, each in self._new.items() if earlier else ():
            names = (old + name[len(new) :] for new in with_folders(name) for old in earlier.get(new, ()))
            if old_name := next((old for old in names if old in self._gone and old not in found), None):
                found[old_name] = each
        return [(found[name], records[-1]) for name, records in self._baseline.records_of(found).items()]

    def _by_content(self, inputs: list[Input], records: list[SourceRecord], overwritten: Mapping[str, str]) -> _Pairs:
        """Pair by content. `overwritten` maps each record whose URL now holds another file to that file's input."""
        if records and (len(records) <= _FEW_LOOKUPS or all(record.id.startswith("/") for record in records)):
            with contextlib.suppress(ConflictError):  # a store that can't be reached matters only if a content matches
                places = self._places(record for record in records if record.id not in overwritten)
                listed = {None, *(_place_of(each.files[0]) for each in inputs)}
                records = [record for record in records if places.get(record.id) in listed]
        groups = same_content(inputs, records, self._baseline.contents)
        places = self._places(record for _, held in groups for record in held if record.id not in overwritten)
        pairs: _Pairs = []
        paired_inputs, paired_records = set[str](), set[str]()
        for alike, held in groups:
            unmoved = {each.id for each in alike} & {overwritten.get(record.id) for record in held}
            # A recorded input is missing if its old URL leads nowhere, or to the same file as one of the new URLs.
            here = {None, *(_place_of(each.files[0]) for each in alike)}
            missing = [r for r in held if overwritten.get(r.id) not in unmoved and places.get(r.id) in here]
            waiting = [each for each in alike if each.id not in unmoved and each.id not in paired_inputs]
            for each, record in self._pair_up(waiting, [r for r in missing if r.id not in paired_records]):
                pairs.append((each, record))
                paired_inputs.add(each.id)
                paired_records.add(record.id)
        return pairs

    def _pair_up(self, inputs: list[Input], records: list[SourceRecord]) -> _Pairs:
        """Among files of one content, those with the same name, class and label row are the same input."""
        namesakes: dict[Hashable, deque[SourceRecord]] = defaultdict(deque)
        for record in records:
            namesakes[record.files[0].name, record.folder_class or "", record.state].append(record)
        pairs, unpaired = [], []
        for each in inputs:
            key = urls.basename(each.files[0].url), state_checksum(each.folder_class.name), state_checksum(each.state)
            if namesakes[key]:
                pairs.append((each, namesakes[key].popleft()))
            else:
                unpaired.append(each)
        left = sorted((record for held in namesakes.values() for record in held), key=self._is_at_stake, reverse=True)
        if len(left) > 1 and self._is_at_stake(left[1]) and (new := [e.id for e in unpaired if e.id in self._new]):
            raise self._question(left[0].id, new[0], f"{left[1].id} had the same content")
        return pairs + list(zip(unpaired, left, strict=False))

    def _is_at_stake(self, record: SourceRecord) -> bool:
        """Whether a wrong pairing with this record would go unnoticed. A hidden name has no rows left to affect."""
        return record.id in self._gone and record.rows > 0 and not record.id.startswith(HIDDEN)

    def _as_compressed(self, each: Input, record: SourceRecord) -> SourceRecord:
        """A shard that was compressed, as by `gzip a.tar`, is unchanged. Its record gets the new file's checksum."""
        contents, file = self._baseline.contents, each.files[0]
        if file.size == record.files[0].size:
            return record
        now = file_record(file)._replace(checksums=list(contents.checksums(Pieces(file))), head=contents.head(file))
        return record._replace(files=[now, *record.files[1:]])

    def _settle_the_rest(self, moves: _Pairs, lookalike_records: Sequence[SourceRecord]) -> None:
        """Stop if a new input may be a moved one, although the checksums don't confirm that."""
        doubts = []
        for each, record in self._renamed({folders_of(old.id, now.id) for now, old in moves if old.rows}):
            if record.rows and record.files:
                doubts.append((record, each.id, "its content differs, while that of the files beside it doesn't"))
            elif self._places([record])[record.id] is None:  # no file to compare, or no rows to duplicate
                self._add(Pair(each, record))
        namesakes = {(urls.basename(e.files[0].url), e.files[0].size): e.id for e in self._new.values() if e.files}
        for record in (r for r in lookalike_records if r.rows and r.id in self._gone and not r.files[0].checksums):
            if name := namesakes.get((record.files[0].name, record.files[0].size)):
                doubts.append((record, name, "its record has no checksum to compare"))
        queried = {old: name for old, name in self._without_queries.items() if old in self._gone and name in self._new}
        for old, (*_, record) in self._baseline.records_of(queried).items():
            if record.options is None:
                doubts.append((record, queried[old], "an earlier release recorded it without its query"))
        places = self._places(record for record, _, _ in doubts)
        for record, name, why in doubts:
            if places[record.id] is None:
                raise self._question(record.id, name, why)

    def _places(self, records: Iterable[SourceRecord]) -> dict[str, Hashable]:
        """Where the URLs of these records and of earlier ones lead, with None for those that are missing."""

        def place(name: str) -> Hashable:
            url = file_of(name)
            # A query isn't stored, so a URL that needs one can't be looked at.
            if name.startswith(HIDDEN) or urls.QUERY_HASH.search(url) or url in self._without_queries:
                return None
            try:
                return _place_of(self._baseline.storage.stat(url))
            except NotFoundError:
                return None
            except UnischemaError as error:
                raise self._question(name, None, f"its old place can't be checked ({error})") from None

        names = [record.id for record in records if record.id not in self._known_places]
        threads = 1 if all(name.startswith(("/", HIDDEN)) for name in names) else STORE_THREADS
        self._known_places.update(zip(names, map_in_threads(place, names, threads), strict=True))
        return self._known_places

    def _question(self, old: str, new: str | None, why: str) -> ConflictError:
        before, after = folders_of(old, new) if new else (urls.parent(old), "NEW_FOLDER")
        return ConflictError(
            f"{self._baseline.folder} holds {old}, which may have moved{f' to {new}' if new else ''}, but {why}. If it "
            f"has, add `moved: {{{before!r}: {after!r}}}` to the source; if not, `moved: {{{before!r}: null}}`."
        )


def _place_of(file: FileInfo) -> Hashable:
    """Equal for two URLs that lead to the same file: through links and mounts, or another name of its HDFS."""
    if not file.url.startswith("/"):
        return (file.url.split("/", 3)[-1], file.size, file.mtime) if urls.scheme(file.url) == "hdfs" else file.url
    try:
        status = os.stat(file.url)
    except OSError:  # a member of an archive
        return os.path.realpath(file.url)
    return status.st_dev, status.st_ino


def _linked_folders(gone: Iterable[str], new: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs of an old and a new local folder that are the same folder once symbolic links are resolved."""
    before, after = ({urls.parent(name) for name in names if name.startswith("/")} for names in (gone, new))
    by_real = {os.path.realpath(folder): folder for folder in after}
    return [(old, now) for old in before if by_real and (now := by_real.get(os.path.realpath(old), old)) != old]


def folders_of(old: str, new: str) -> tuple[str, str]:
    """Two URLs without their common trailing parts: the folders between which a file has moved."""
    before, after = old.split("/"), new.split("/")
    while min(len(before), len(after)) > 1 and before[-1] == after[-1] and "" not in (before[-2], after[-2]):
        before.pop(), after.pop()
    return "/".join(before), "/".join(after)
