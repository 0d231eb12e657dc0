"""Listing what a proposed job leaves out, so that each folder, kind of file, column and key is either used or named."""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from unischema.archives.members import is_clutter, stem
from unischema.mapping.entry_names import named_entries
from unischema.propose.fields import repeated_entries
from unischema.propose.proposal import Proposal
from unischema.propose.sampling import Sampled
from unischema.propose.survey import Survey, is_dataset, visible_files
from unischema.sources.ignored import HIDDEN_FILES, Ignored, Tally, kind_of
from unischema.sources.labelling.image_files import path_below
from unischema.storage import FileInfo, urls

_FILES_NAMED = 10
_FOLDERS_NAMED = 200


@dataclass
class Unused:
    """What the survey saw and the job doesn't read."""

    top: str
    folders: list[str] = field(default_factory=list)
    """The URLs of the outermost folders of which nothing is read."""
    loose: list[FileInfo] = field(default_factory=list)
    """The files outside those folders."""
    files: list[FileInfo] = field(default_factory=list)
    """All files, as far as their folders were listed."""

    @classmethod
    def of(cls, proposal: Proposal, survey: Survey) -> "Unused":
        place = _without_archives if proposal.source.get("archives") else str
        used: set[str] = set()
        for url in map(place, _urls_read(proposal, survey)):
            while url not in used and "/" in url:
                used.add(url)
                url = url.rpartition("/")[0]
        listed = {url: entries for url, entries in survey.listed.items() if not is_dataset(entries)}
        entries = [each for held in listed.values() for each in held if not is_clutter(urls.basename(each.url))]
        entries += [] if survey.folders else survey.given
        unused = cls(min((survey.url, *listed), key=len))
        for each in {each.url: each for each in entries if place(each.url) not in used}.values():
            parent = urls.parent(each.url)
            if "/." in f"/{path_below(parent, unused.top)}" and parent != unused.top:
                continue
            unused.files += [] if each.is_dir else [each]
            if place(parent) in used or parent not in listed or parent == unused.top:
                unused.folders += [each.url] if each.is_dir else []
                unused.loose += [] if each.is_dir else [each]
        return unused

    def path(self, url: str) -> str:
        return path_below(url, self.top)


def _urls_read(proposal: Proposal, survey: Survey) -> Iterator[str]:
    yield from proposal.read
    for listing in proposal.listings:
        yield from listing.read
        yield from (file.url for each in listing.inputs for file in each.files)
        # A reject is reported as a reject, not as unused.
        yield from (each.id for each in listing.inputs if each.problem)
    for _, source in proposal.make_source().by_split():
        given = getattr(source, "url", None) or ()
        yield from [given] if isinstance(given, str) else given
        if source.type_name == "spark":  # a Spark source's inputs are partitions, not files
            yield from (file.url for file in visible_files(given, survey.storage))


def _without_archives(url: str) -> str:
    """With `archives: true`, `train.zip/train/a.jpg` is called `train/a.jpg`."""
    return "/".join(part for part, _ in itertools.groupby(map(stem, url.split("/"))))


def left_out(proposal: Proposal, unused: Unused, sampled: Sampled | None) -> list[str]:
    """A line for the folders, one for each kind of file, and one for the columns and keys."""
    lines = []
    if folders := sorted(map(unused.path, unused.folders), key=_shallow_first):
        lines.append(f"folders: {_joined((f'{each}/' for each in folders), _FOLDERS_NAMED)}")
    by_kind = defaultdict(list)
    for path in sorted((unused.path(file.url) for file in unused.loose), key=_shallow_first):
        by_kind[kind_of(path)].append(path)
    lines += [f"{kind}: {_joined(paths, _FILES_NAMED)}" for kind, paths in by_kind.items()]
    # The survey enters only some folders and no shards, so add the other kinds of file that the source ignored.
    told = {HIDDEN_FILES, "folders that are no split", *(kind_of(unused.path(file.url)) for file in unused.files)}
    ignored: list[Ignored] = [each for listing in proposal.listings for each in listing.ignored]
    lines += [str(each) for each in Tally([*ignored, *(sampled.ignored if sampled else ())]) if each.kind not in told]
    keys = [key for listing in proposal.listings for key in sorted(listing.unread)]
    if sampled:
        taken = named_entries({name: each.rule for name, each in proposal.fields.items()})
        repeated = repeated_entries(sampled, taken)
        keys += [entry for entry in sampled.all_entries if entry not in taken and entry not in repeated]
    return lines + ([f"columns and keys: {', '.join(dict.fromkeys(keys))}"] if keys else [])


def _shallow_first(path: str) -> tuple[int, str]:
    return path.count("/"), posixpath.normpath(path)


def _joined(names: Iterable[str], most: int) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
