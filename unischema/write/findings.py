"""What a job that succeeded should still point out: what it passed over, and what looks like a mistake."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unischema.sources.ignored import Ignored, Tally, total
from unischema.write.plan.planning import WritePlan
from unischema.write.result import DatasetResult
from unischema.write.task.receipts import Receipt, class_counts_of

log = logging.getLogger(__name__)

_LABEL_FILES = frozenset(
    f".{extension} files" for extension in ("csv", "tsv", "xlsx", "json", "jsonl", "xml", "txt", "cls", "mat")
)


def ignored_by(plan: WritePlan, receipts: Sequence[Receipt]) -> tuple[Ignored, ...]:
    return tuple(Tally([*plan.ignored, *(each for receipt in receipts for each in receipt.ignored)]))


def with_findings(result: DatasetResult, plan: WritePlan, receipts: Sequence[Receipt]) -> DatasetResult:
    """The result with what was ignored and the warnings, both of which are logged here."""
    ignored = ignored_by(plan, receipts)
    warnings: tuple[str, ...] = ()
    if result.written and plan.operation.takes_sources:
        warnings = (
            *_empty_fields(plan, receipts, result.written),
            *_lone_classes(plan, receipts),
            *_unread(ignored),
        )
    if purged := sum(count for receipt in receipts for count in receipt.purged.values()):
        warnings += (f"Rows that were purged from the dataset, or are copies of those, stayed out: {purged:,}.",)
    for each in ignored:
        log.info("%s: ignored %s", result.url, each)
    for warning in warnings:
        log.warning("%s: %s", result.url, warning)
    return replace(result, ignored=total(ignored), ignored_kinds=ignored, warnings=warnings)


def _empty_fields(plan: WritePlan, receipts: Sequence[Receipt], rows: int) -> Iterator[str]:
    for name in plan.schema.fields:
        if sum(receipt.nulls.get(name, 0) for receipt in receipts) == rows:
            yield f"The field {name!r} is null in all {rows:,} rows. Check which entry it takes, in source.fields."


def _lone_classes(plan: WritePlan, receipts: Sequence[Receipt]) -> Iterator[str]:
    kept = plan.parent.class_counts if plan.parent and plan.operation.keeps_rows else {}
    for name, class_map in plan.classes.items():
        counts = Counter(kept.get(name))
        counts.update(class_counts_of(receipts, name))
        if len(+counts) == 1 and counts.total() > 1:
            (class_id,) = +counts
            shown = class_map.names_by_id.get(class_id, str(class_id))
            yield f"The field {name!r} holds a single class, {shown!r}. Check where the labels come from."


def _unread(ignored: Sequence[Ignored]) -> Iterator[str]:
    for each in ignored:
        if each.kind in _LABEL_FILES:
            yield f"Nothing reads these, which may hold labels: {each}. If they do, name them in `labels` or `fields`."
