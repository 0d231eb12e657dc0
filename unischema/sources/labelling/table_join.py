"""Joining a label table with more images than the driver can hold, in three sets of tasks.

The images and the table's rows are each divided into buckets by the start of their file names. Each bucket is then
matched as a small table would be, and its results are stored by the images' sections.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from unischema.sources.ignored import Ignored
from unischema.sources.labelling.claims import Claims
from unischema.sources.labelling.label_table import LabelRow, LabelTable, SomeRows
from unischema.sources.labelling.matcher import Matcher, spelling
from unischema.sources.labelling.root import Root
from unischema.sources.labelling.table_options import TableOptions
from unischema.sources.scratch import Scratch, StoredList, Workspace

K = TypeVar("K")

_SECTIONS_IN_BUCKET = 4
_ROWS_AT_ONCE = 1 << 16
_SAMPLED_IMAGES = 20_000

ImagePaths = Callable[[], Mapping[str, str]]
"""Runs in a task. It gives one section's images: by URL, each one's path in its top folder."""


@dataclass
class JoinedTable:
    """What the driver learns. `claims` has the rows that name no image, but none of the images."""

    table: SomeRows
    scratch: Scratch
    claims: Claims
    by_section: Mapping[int, list[StoredList]] = field(default_factory=dict)
    labels: set[tuple[int, str, str]] = field(default_factory=set)
    """Each label that an image takes, with the number of the image's group of sections and its row's split."""

    def claims_in_section(self, number: int) -> Callable[[], Claims]:
        """A picklable function that a task calls to load the claims of one section's images."""
        return functools.partial(_claims_in, self.table, self.scratch, self.by_section.get(number, []))


def _claims_in(table: SomeRows, scratch: Scratch, stored: Sequence[StoredList]) -> Claims:
    return Claims.restored(table, scratch.read(stored))


def join_in_tasks(
    root: Root,
    url: str,
    options: TableOptions,
    sections: Sequence[tuple[int, ImagePaths]],
    workspace: Workspace,
    may_lack_labels: bool,
) -> JoinedTable:
    """`sections` come with the numbers of their groups. A group is the sections of one split."""
    engine, buckets = workspace.engine, -(-len(sections) // _SECTIONS_IN_BUCKET)
    head = "\n".join(root.first_lines(url, options.header_line or 1)) if not url.lower().endswith(".parquet") else ""
    join = _Join(workspace.scratch, buckets, spelling(head.replace("://", "/")), _SAMPLED_IMAGES // len(sections) + 1)
    spilled = engine.map(join.spill_images, list(enumerate(sections)), "Matching labels")
    sample = {image: path for _, some in spilled for image, path in some.items()}
    read = functools.partial(join.spill_rows, root.for_tasks(), options, sample, may_lack_labels)
    ((table, rows, skipped),) = engine.map(read, [url], "Reading labels")
    root.mark_read(url)
    root.ignored_rows(url).add(*skipped)
    images = _gathered(stored for stored, _ in spilled)
    work = [(images.get(bucket, []), rows.get(bucket, [])) for bucket in range(buckets)]
    results = engine.map(functools.partial(join.match, table), work, "Matching labels")
    joined = JoinedTable(
        table, workspace.scratch, Claims.restored(table, ()), _gathered(stored for stored, _, _ in results)
    )
    for _, claims, labels in results:
        joined.claims.add_spare_rows(claims)
        joined.labels |= labels
    return joined


@dataclass(frozen=True)
class _Join:
    scratch: Scratch
    buckets: int
    head: str
    """The table's first lines."""
    sampled: int

    def spill_images(self, work: tuple[int, tuple[int, ImagePaths]]) -> tuple[dict[int, StoredList], dict[str, str]]:
        """Also returns a sample of the images, by which the table's form and its column of files are recognised."""
        section, (group, image_paths) = work
        paths, by_bucket = image_paths(), defaultdict(list)
        sample = dict(itertools.islice(paths.items(), 0, None, len(paths) // self.sampled + 1))
        for url, path in paths.items():
            by_bucket[self._bucket_of(start := _name_start(path))].append((url, path, section, group))
            if start in self.head:
                sample[url] = path
        return self.scratch.write(by_bucket), sample

    def spill_rows(
        self, root: Root, options: TableOptions, sample: dict[str, str], may_lack_labels: bool, url: str
    ) -> tuple[SomeRows, dict[int, list[StoredList]], list[Ignored]]:
        root.storage = root.options.view(root.storage)
        table = LabelTable(root, url, options, Matcher(sample), may_lack_labels=may_lack_labels)
        table.check_has_rows()
        rows, spills = iter(table), []
        while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            by_bucket = defaultdict(list)
            for row in some:
                by_bucket[self._bucket_of(_name_start(row.file))].append(tuple(row))
            spills.append(self.scratch.write(by_bucket))
        return SomeRows(table.url, table.name, table.columns), _gathered(spills), list(root.unused(()))

    def match(
        self, table: SomeRows, work: tuple[list[StoredList], list[StoredList]]
    ) -> tuple[dict[int, StoredList], Claims, set[tuple[int, str, str]]]:
        images, rows = map(self.scratch.read, work)
        matcher = Matcher({url: path for url, path, _, _ in images})
        claims = Claims(table.with_rows(map(LabelRow._make, rows)), matcher)
        by_section, labels = defaultdict(list), set()
        for url, _, section, group in images:
            if url in claims.rows:
                row, problem = claims.table[claims.rows[url]], claims.problem(url)
                by_section[section].append((url, tuple(row), problem))
                if not problem:
                    labels.add((group, row.split, row.label))
        spare = Claims.restored(table, ())
        spare.add_spare_rows(claims)
        return self.scratch.write(by_section), spare, labels

    def _bucket_of(self, start: str) -> int:
        return zlib.crc32(start.encode(errors="surrogatepass")) % self.buckets


def _name_start(path: str) -> str:
    """A file's name up to its first dot. Every name that can mean a file has the same start as that file's."""
    return spelling(path).rpartition("/")[2].partition(".")[0]


def _gathered(spills: Iterable[Mapping[K, StoredList]]) -> dict[K, list[StoredList]]:
    gathered = defaultdict(list)
    for spill in spills:
        for name, stored in spill.items():
            gathered[name].append(stored)
    return dict(gathered)
