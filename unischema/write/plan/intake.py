"""What an append takes in, and which rows it takes out: those of inputs that changed or went missing."""

import fnmatch
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from unischema.dataset.ledger.records import HIDDEN, SourceRecord
from unischema.dataset.marks import DELETED_SOURCES, EDITED, Marks
from unischema.dataset.metadata.provenance import UNKNOWN_SOURCE
from unischema.errors import ConflictError, NotFoundError, UsageError
from unischema.sources import files
from unischema.sources.base import Source
from unischema.sources.ignored import Ignored
from unischema.sources.inputs import Input
from unischema.storage import urls
from unischema.storage.patterns import expand_braces, is_pattern
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.identity import Comparison, compare, renewed
from unischema.write.plan.moves import file_of, is_below, with_folders

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"\d+")
_CLOCK_SLACK_SECONDS = 2
_MISSING = "missing"
"""The state of an edited input whose file vanished, with its rows. If the file returns, it counts as changed."""


@dataclass
class Intake:
    inputs: Sequence[Input] = ()
    removed: set[int] = field(default_factory=set)
    """The source numbers whose rows leave."""
    records: list[SourceRecord] = field(default_factory=list)
    """Records to add to the ledger, before those of the `inputs`."""
    marks: Marks = field(default_factory=Marks)
    moved: int = 0
    purged: set[str] = field(default_factory=set)
    """The inputs whose names stay hidden, unless they now give rows."""
    ignored: list[Ignored] = field(default_factory=list)
    known: Collection[str] = ()
    """Those of the inputs that have a record already."""

    @property
    def is_empty(self) -> bool:
        return not (self.inputs or self.removed or self.moved)


def intake_for(baseline: Baseline, inputs: Sequence[Input], last_commit: datetime) -> Intake:
    """Compare the inputs with the ledger, and apply the source's `on_changed` and `on_missing`."""
    found = compare(baseline, inputs)
    names = [pair.input.id for pair in found.changed]
    changed = found.changed
    if changed and not replaces(baseline, names, found.options.get(names[0], ()), changed[0].record.id):
        changed = []
    if baseline.source.on_missing is None and found.gone:
        _check_none_replaced(baseline, inputs, found)
    missing = _missing(baseline, inputs, found.gone) if baseline.source.on_missing == "delete" else set()
    edited, deleted = baseline.marks.of_kind(EDITED).sources, baseline.marks.of_kind(DELETED_SOURCES).sources
    intake = Intake(moved=len(found.moved), purged=found.purged)
    intake.records = [SourceRecord.release(pair.record.id) for pair in found.moved]
    for name, records in baseline.records_of(missing | {pair.record.id for pair in changed}).items():
        numbers = {record.number for record in records if record.rows}
        if name in missing and (not numbers or numbers & deleted or records[-1].state == _MISSING):
            continue
        check_removable(baseline, name, numbers, set() if name in missing else edited)
        intake.removed |= numbers
        keeps_name = name in missing and numbers & edited
        intake.records.append(records[-1]._replace(state=_MISSING) if keeps_name else SourceRecord.release(name))
    emptied = [pair.input.id for pair in changed if pair.input.files and not pair.input.files[0].size]
    lost = [record.id for record in intake.records if record.id in missing]
    _check_mounted([*emptied, *lost], last_commit.timestamp() - _CLOCK_SLACK_SECONDS)
    intake.records += [renewed(pair) for pair in (*found.moved, *found.touched)]
    intake.known = found.retried | {pair.input.id for pair in changed}
    taken = {*intake.known, *(each.id for each in found.new)}
    intake.inputs = [each for each in inputs if each.id in taken]
    if found.deleted:
        intake.ignored.append(Ignored(len(found.deleted), "sources that were deleted"))
    return intake


def replaces(baseline: Baseline, changed: Sequence[str], options: Sequence[str] = (), was: str = "") -> bool:
    """Whether the changed inputs' rows are to be replaced. Otherwise the inputs are skipped, or stop the job.

    `options` are the job's options that differ for the first of those inputs, and `was` is its name in the dataset.
    """
    if options and baseline.options.obstacle and baseline.source.on_changed != "skip":
        raise ConflictError(
            f"It can't be told whether this job would give the rows that {baseline.folder} has from {changed[0]}: "
            f"its code uses {baseline.options.obstacle}, which can't be compared between runs. Set `transform_version` "
            "in the source, and change it whenever the code's results change. For the inputs that were taken "
            "without it, also set `on_changed: replace` or `on_changed: skip`."
        )
    if not changed or baseline.source.on_changed.startswith("replace"):
        return True
    more = f" (and {len(changed) - 1:,} more)" if len(changed) > 1 else ""
    what = f"{changed[0]}{more} changed since {baseline.folder} took it in"
    if was and was != changed[0] and not was.startswith(HIDDEN):
        what += f" as {was}"
    if options:
        what = f"The job has changed {' and '.join(options)} since {baseline.folder} took in {changed[0]}{more}"
        if "`transform`" in options:
            what += " (global values and files that a transform opens count, unless `transform_version` is set)"
    if baseline.source.on_changed == "error":
        harm = "so those rows may be out of date" if options else "and appending would double its rows"
        raise ConflictError(
            f"{what}, {harm}. Set `on_changed: replace` to swap its rows for the new ones, or "
            "`on_changed: skip` to keep the old."
        )
    log.warning("%s; skipped.", what)
    return False


def check_removable(baseline: Baseline, name: str, numbers: Collection[int], edited: Collection[int]) -> None:
    if UNKNOWN_SOURCE in numbers:
        raise ConflictError(
            f"The rows of {name} can't be found in {baseline.folder}: they were first written in format 1, which "
            "didn't record where rows came from. Overwrite the dataset once, or set `on_changed: skip`."
        )
    if baseline.source.on_changed != "replace_edited" and any(number in edited for number in numbers):
        raise ConflictError(
            f"{name} changed, but its rows in {baseline.folder} have been edited, and replacing them would undo "
            "that. Set `on_changed: skip` to keep them, or `on_changed: replace_edited` to lose the edits."
        )


def _missing(baseline: Baseline, inputs: Sequence[Input], gone: set[str]) -> set[str]:
    """The recorded inputs under the job's URL whose files are gone. A file that the job merely ignores isn't gone."""
    if not inputs:
        raise UsageError(
            "The source lists nothing, so `on_missing: delete` would delete all its rows. Check its `url` and "
            "its mount. To delete them, use `unischema delete --source`."
        )
    patterns = url_patterns(baseline.source)
    for each in [each for each in inputs if each.files] or inputs:
        if not _is_under(each.id, patterns):
            raise UsageError(
                f"`on_missing: delete` mirrors the files under the source's `url`, but {each.id} isn't one of "
                "those. Remove the option, and use `unischema delete --source`."
            )
    return _vanished(baseline, gone)


def _vanished(baseline: Baseline, gone: Collection[str]) -> set[str]:
    patterns = url_patterns(baseline.source)
    under = {name for name in gone if _is_under(name, patterns)}
    present = files.look_up({file_of(name) for name in under}, baseline.storage)
    return {name for name in under if file_of(name) not in present}


def _check_none_replaced(baseline: Baseline, inputs: Sequence[Input], found: Comparison) -> None:
    """Stop if new files or folders appear where others have vanished, as they may hold the same rows again."""
    new = {each.id for each in found.new if each.files} - found.retried
    if not new:
        return
    stayed: dict[str, set[str]] = defaultdict(set)
    for each in (each for each in inputs if each.files and each.id not in new):
        folder, _, name = each.id.rpartition("/")
        while name and name not in stayed[folder]:
            stayed[folder].add(name)
            folder, _, name = folder.rpartition("/")
    arrivals = _by_branch(new, stayed)
    nearby = [name for name in found.gone if _branch(name, stayed)[0] in arrivals]
    deleted, held = baseline.marks.of_kind(DELETED_SOURCES).sources, baseline.records_of(_vanished(baseline, nearby))
    lost = [name for name, (*_, r) in held.items() if r.rows and r.number not in deleted and r.state != _MISSING]
    are_photos = all(each.is_shard is False for each in found.new)
    for folder, before in _by_branch(lost, stayed).items():
        after, others = arrivals[folder], stayed.get(folder)
        if others and are_photos:  # photos come and go, but `a.jpg` may be `a.png` converted
            stems = [{_stem(*each): each for each in entries.items()} for entries in (before, after)]
            before, after = (dict(each[stem] for stem in stems[0].keys() & stems[1].keys()) for each in stems)
        elif others and _keeps_the_latest(before, others, after):
            continue
        if before:
            replaced = next((name for name in before if name in after), None)
            raise ConflictError(
                f"{before[replaced or min(before)]} is gone, and {after[replaced or min(after)]} is new in its "
                f"place, so it may hold the same rows again. Set `on_missing: delete` to take the rows of files "
                f"that are gone out of {baseline.folder}, or `on_missing: keep` if the new files only add to them."
            )


def url_patterns(source: Source) -> list[str]:
    given = getattr(source, "url", None) or ()
    patterns = [os.fspath(url) for url in ([given] if isinstance(given, str | os.PathLike) else given)]
    return [urls.identity(each) for pattern in patterns for each in {pattern, *expand_braces(pattern)}]


def _branch(url: str, stayed: Collection[str]) -> tuple[str, str]:
    """The nearest folder above a file that is among those that `stayed`, and its entry that leads to the file."""
    entries = (path.rpartition("/")[::2] for path in with_folders(url))
    return next((folder, name) for folder, name in entries if folder in stayed or not folder)


def _by_branch(names: Iterable[str], stayed: Collection[str]) -> dict[str, dict[str, str]]:
    """Group files by the folder and entry that `_branch` gives, and keep the first file of each group."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for url in sorted(names):
        folder, name = _branch(url, stayed)
        found[folder].setdefault(name, url)
    return found


def _stem(entry: str, url: str) -> str:
    """A file's name without its extension, or a folder's whole name."""
    return os.path.splitext(entry)[0] if url.endswith(f"/{entry}") else entry


def _keeps_the_latest(gone: Collection[str], stayed: Collection[str], new: Collection[str]) -> bool:
    """Whether this is a rolling window: the oldest names went and newer came, overall or in each numbered series."""
    kinds = {name: kind for kind, names in enumerate((gone, stayed, new)) for name in names}
    everything, series = [], defaultdict(list)
    for name in sorted(kinds, key=lambda name: _NUMBER.sub(lambda digits: digits[0].zfill(20), name)):
        everything.append(kinds[name])
        series[_NUMBER.sub("", name)].append(kinds[name])
    is_rolling = all(each == sorted(each) and (1 in each or 0 not in each) for each in series.values())
    return not any(name in new for name in gone) and (is_rolling or everything == sorted(everything))


def _check_mounted(names: Collection[str], since: float) -> None:
    """Stop if files seem gone only because of a broken link or an empty mount point.

    An empty folder is accepted only if it lost a single file and was modified after `since`, the last commit's time.
    """
    paths = Counter(path for name in names if name.startswith("/") for path in (Path(name), *Path(name).parents))
    for path, lost in sorted(paths.items()):
        is_empty = path.is_dir() and not any(path.iterdir())
        if path.is_symlink() and (is_empty or not path.exists()):
            raise NotFoundError(
                f"{path} is a link to {path.readlink()}, which is missing or empty, so its rows were left alone. Mount "
                "its disk; or remove the link, and `on_missing: delete` will take those rows out."
            )
        if is_empty and (lost > 1 or path.stat().st_mtime < since):
            raise NotFoundError(
                f"{path} is empty, as it would be if a disk weren't mounted there, so its rows were left alone. Mount "
                "its disk; or remove the empty folder, and `on_missing: delete` will take those rows out."
            )


def _is_under(name: str, patterns: Sequence[str]) -> bool:
    """Whether one of the patterns matches a URL, or a folder above it."""
    return any(
        is_below(name, each) or (is_pattern(each) and _matches(name.split("/"), each.split("/"))) for each in patterns
    )


def _matches(names: list[str], parts: list[str]) -> bool:
    if not parts or not names:
        return not parts
    if parts[0] == "**":
        return _matches(names, parts[1:]) or _matches(names[1:], parts)
    return (names[0] == parts[0] or fnmatch.fnmatchcase(names[0], parts[0])) and _matches(names[1:], parts[1:])
