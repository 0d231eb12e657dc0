"""Choosing the records of a large ledger that can bear on a job's inputs, so that an append doesn't read them all."""

from __future__ import annotations

import bisect
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.ledger.records import HIDDEN, SourceRecord, checksum_key
from unischema.sources.base import Source
from unischema.sources.files import shown
from unischema.sources.inputs import Input, Section
from unischema.storage import urls
from unischema.write.plan.baseline import Baseline
from unischema.write.plan.contents import Pieces
from unischema.write.plan.identity import join_by_name
from unischema.write.plan.intake import url_patterns
from unischema.write.plan.moves import folders_of

MOST_READ_WHOLE = 20_000
"""A ledger with no more records is read whole, which takes less time than reading the new files twice."""


def starts_of(source: Source, sections: Sequence[Section] = ()) -> tuple[str, ...]:
    """Prefixes that cover every name under the job's URL. No prefix begins with another."""
    starts = {shown(top).removesuffix("/") + "/" for each in sections for top in each.tops}
    for pattern in url_patterns(source):
        fixed = re.split(r"[*?\[{]", pattern)[0]
        starts.add(fixed if fixed != pattern else pattern.removesuffix("/") + "/")
    shortest: list[str] = []
    for start in sorted(starts):
        if not (shortest and start.startswith(shortest[-1])):
            shortest.append(start)
    return tuple(shortest)


def moved_folders(source: Source) -> dict[str, str | None]:
    return {urls.identity(old): new and urls.identity(new) for old, new in (source.moved or {}).items()}


def is_worth_narrowing(ledger: Ledger, inputs: Sequence[Input]) -> bool:
    """Shards and the user's own inputs are matched in more ways than by name and content, and are few anyway."""
    return ledger.has_ranges and ledger.size > MOST_READ_WHOLE and all(each.is_shard is False for each in inputs)


def narrowed(baseline: Baseline, inputs: Sequence[Input], gone: Collection[str], starts: Sequence[str]) -> Baseline:
    """Keep the records of the inputs, of the `gone` names and the `starts`, and those that a new input could repeat."""
    ledger, names = baseline.ledger, {each.id for each in inputs}
    unsettled, _, _ = join_by_name(inputs, ledger.named(names), baseline.options, False)
    new = {Pieces(each.files[0]): each.id for each in unsettled if each.files}
    baseline.contents.load(new)
    by_key = {checksum_key(baseline.contents.checksums(file)[0]): name for file, name in new.items()}
    alike: list[SourceRecord] = list(ledger.with_keys(by_key))
    # A file may have changed while its folder moved. Guess its old name from how its neighbours moved.
    moves = {folders_of(record.id, by_key[checksum_key(record.files[0].checksums[0])]) for record in alike}
    ordered = sorted(new.values())
    for old, now in moves:
        moved = ordered[bisect.bisect_left(ordered, f"{now}/") : bisect.bisect_left(ordered, f"{now}0")]
        names.update(old + name[len(now) :] for name in moved)
    names.update(gone, (record.id for record in alike), ledger.unkeyed().ids())
    names.update(urls.QUERY_HASH.sub("", name) for name in new.values())
    return replace(baseline, relevant=list(ledger.named(names, [*starts, *moved_folders(baseline.source), HIDDEN])))
