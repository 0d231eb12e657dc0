"""Whether each input is new to a dataset, the same as before, moved, or changed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unischema.dataset.ledger.records import HIDDEN, FileRecord, SourceRecord, hashed_name, state_checksum
from unischema.dataset.marks import DELETED_SOURCES
from unischema.sources.dataset import in_format_2
from unischema.sources.inputs import Input
from unischema.storage import FileInfo, urls
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.contents import ContentHashes, Pieces, file_record, is_stable, stamp_of
from unischema.write.plan.moves import MoveFinder, Pair
from unischema.write.plan.row_options import RowOptions


@dataclass
class Comparison:
    new: list[Input] = field(default_factory=list)
    changed: list[Pair] = field(default_factory=list)
    moved: list[Pair] = field(default_factory=list)
    touched: list[Pair] = field(default_factory=list)
    """The same content, with another time or ETag."""
    deleted: list[Input] = field(default_factory=list)
    """The inputs whose rows were deleted with `delete --source`, and so stay out."""
    gone: set[str] = field(default_factory=set)
    """The names in the ledger that match no input."""
    purged: set[str] = field(default_factory=set)
    """The inputs that differ from a record whose name a purge has hidden."""
    options: dict[str, list[str]] = field(default_factory=dict)
    """By input: the options that differ from those it was taken with, if nothing else does."""
    retried: set[str] = field(default_factory=set)
    """Those of the `new` inputs that have a record but no rows, so that a repaired reject is taken."""


def record_of(each: Input, number: int, rows: int, options: Mapping[str, str] | None) -> SourceRecord:
    """An input's record, as yet with no checksums."""
    files, folder_class = list(map(file_record, each.files)), state_checksum(each.folder_class.name)
    return SourceRecord(each.id, state_checksum(each.state), rows, files, number, folder_class, False, options)


def stored_identity(each: Input) -> list[Any]:
    """All that decides an input's rows, as far as a listing shows it."""
    return [each.id, each.state, [(file.size, file.etag or (file.mtime, stamp_of(file))) for file in each.files]]


def renewed(pair: Pair) -> SourceRecord:
    """The record of an unchanged input, with its present name and times."""
    record = record_of(pair.input, pair.record.number, pair.record.rows, pair.record.options)
    both = zip(record.files, pair.record.files, strict=True)
    files = [now._replace(checksums=old.checksums, head=old.head) for now, old in both]
    record = record._replace(files=files)
    return record.hidden() if pair.record.id.startswith(HIDDEN) else record


def join_by_name(
    inputs: Sequence[Input], records: Iterable[SourceRecord], options: RowOptions, has_hidden_names: bool
) -> tuple[list[Input], dict[str, Pair], set[str]]:
    """Returns the inputs that may be new or changed, their records if any, and the names that no input has.

    This reads no file and treats each name alone, so it may be given any range of the inputs and of the ledger.
    """
    by_name = {each.id: each for each in inputs}
    by_name |= {hashed_name(each.id): each for each in inputs} if has_hidden_names else {}
    same: set[str] = set()
    differing: dict[str, Pair] = {}
    gone: set[str] = set()
    for record in records:
        if (current := by_name.get(record.id)) is None:
            (gone.discard if record.released else gone.add)(record.id)
            continue
        same.discard(current.id)
        differing.pop(current.id, None)
        if not record.released:
            pair = Pair(current if record.options is not None else in_format_2(current), record)
            is_untouched = _may_be_same(pair) and not any(map(_is_touched, pair.input.files, record.files))
            if is_untouched and not _other_options(pair, options):
                same.add(current.id)
            else:
                differing[current.id] = Pair(current, record)
    return [each for each in inputs if each.id not in same], differing, gone


def compare(baseline: Baseline, inputs: Sequence[Input]) -> Comparison:
    """Classify the inputs against the ledger. After the join by name, only new or differing inputs cost work."""
    unsettled, pairs, gone = join_by_name(inputs, baseline.records(), baseline.options, bool(baseline.marks.of_purges))
    gone = {name for name in gone if not baseline.is_listed(name)}
    alike = _with_same_content(pairs.values(), baseline.contents)
    differing = {name: pair for name, pair in pairs.items() if name not in alike}
    new = [
        each for each in unsettled if each.id not in pairs or (each.id in differing and not pairs[each.id].record.rows)
    ]
    rewritten = {name: pair for name, pair in differing.items() if pair.record.rows and _has_other_main_file(pair)}
    moves = MoveFinder(baseline, new, gone).find(rewritten) if (new or rewritten) and (gone or rewritten) else []
    alike |= _with_same_content(moves, baseline.contents)
    vacated = {pair.record.id for pair in moves}
    found = Comparison(gone=gone - vacated)
    found.purged = {pair.input.id for pair in (*pairs.values(), *moves) if pair.record.id.startswith(HIDDEN)}
    # A name whose file has moved away is free for a new input.
    pairs = {name: pair for name, pair in pairs.items() if pair.record.id not in vacated}
    pairs |= {pair.input.id: pair for pair in moves}
    deleted = baseline.marks.of_kind(DELETED_SOURCES)
    numbers, names = deleted.sources, deleted.hashes
    for each in unsettled:
        pair = pairs.get(each.id)
        if pair and each.id in alike:
            if not (options := _other_options(pair, baseline.options)):
                (found.moved if pair.record.id in vacated else found.touched).append(pair)
                continue
            found.options[each.id] = options
        if (names and hashed_name(each.id) in names) or (pair and pair.record.rows and pair.record.number in numbers):
            found.deleted.append(each)
        elif pair and pair.record.rows:
            found.changed.append(pair)
        else:
            found.new.append(each)
            found.retried |= {each.id} if pair else set()
    return found


def _other_options(pair: Pair, options: RowOptions) -> list[str]:
    """The options that differ from the record's. None do for a fully purged input, which has no rows to correct."""
    return [] if pair.record.id.startswith(HIDDEN) else options.differences(pair.record.options)


def _with_same_content(pairs: Collection[Pair], contents: ContentHashes) -> set[str]:
    """The inputs that give the same rows as their records. A file is read where its time or ETag differs."""
    doubts = [(pair, _touched_files(pair)) for pair in pairs if _may_be_same(pair)]
    contents.load(Pieces(f, len(known.checksums)) for _, files in doubts for f, known in files if known.checksums)

    def is_same(pair: Pair, file: FileInfo, known: FileRecord) -> bool:
        if not known.checksums:
            return pair.vouched
        return contents.checksums(Pieces(file, len(known.checksums))) == tuple(known.checksums)

    return {pair.input.id for pair, files in doubts if all(is_same(pair, *each) for each in files)}


def _may_be_same(pair: Pair) -> bool:
    """Whether an input fits its record in all but its files' times."""
    current, record = pair.input, pair.record
    if state_checksum(current.state) != record.state or len(current.files) != len(record.files):
        return False
    # Under the same name a file has another class if `url` or `class_level` has changed.
    class_counts = record.id != current.id or (record.options is not None and current.folder_class.is_stored)
    # A purged file counts as unchanged under any class. Otherwise moving it to another folder would bring it back.
    if class_counts and not record.id.startswith(HIDDEN) and not _has_class(record, current.folder_class.name):
        return False
    for file, known in zip(current.files, record.files, strict=True):
        if file.size != known.size and not (file.size < 0 and is_stable(file)):
            return False
        if record.id == current.id and urls.basename(file.url) != known.name:
            return False
    return True


def _has_class(record: SourceRecord, name: str) -> bool:
    if record.folder_class is None:  # format 1 recorded none
        return not name or name in record.id.split("/")[:-1]
    return state_checksum(name) == record.folder_class


def _has_other_main_file(pair: Pair) -> bool:
    return any(
        _is_touched(f, k) or f.size != k.size for f, k in zip(pair.input.files[:1], pair.record.files, strict=False)
    )


def _touched_files(pair: Pair) -> list[tuple[FileInfo, FileRecord]]:
    files = zip(pair.input.files, pair.record.files, strict=True)
    return [(file, known) for file, known in files if _is_touched(file, known)]


def _is_touched(file: FileInfo, known: FileRecord) -> bool:
    if file.etag or known.etag:
        return file.etag != known.etag
    return file.mtime != known.mtime or known.stamp not in (None, stamp_of(file))
