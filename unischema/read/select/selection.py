"""Which rows a reader yields. It is worked out before reading, so that `len`, shards and resume are exact."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from unischema.dataset.table import Table
from unischema.errors import DataError, UsageError, WorkerError, short_repr
from unischema.options import suggest
from unischema.read.decode import batches
from unischema.read.decode.ngram import NGram
from unischema.read.options import SelectOptions
from unischema.read.select.filters import Filter, as_filter
from unischema.read.select.predicates import GroupPredicate, Mask, check_predicate, check_split_has_rows, for_table
from unischema.schema import columns
from unischema.threads import map_ahead

_BOOKKEEPING_BYTES = 32
_PREDICATE_ROWS = 256


class Selection:
    """Counts each row group's selected units: rows, or for an NGram, runs of `span` kept rows.

    Keeps a bitmap for partly selected row groups.
    """

    def __init__(self, table: Table, options: SelectOptions, ngram: NGram | None, threads: int) -> None:
        self.span = ngram.length if ngram else 1
        self._kept: dict[int, NDArray[np.uint8]] = {}
        self._starts: dict[int, NDArray[np.uint8]] = {}
        kept_rows = np.where(_chosen_groups(table, options.group_selector), table.group_rows, 0)
        self.counts = kept_rows.copy()
        scanner = _Scanner(table, options, ngram)
        for group in scanner.ruled_out:
            kept_rows[group] = self.counts[group] = 0
        digest = xxhash.xxh3_64(b"%d" % self.span)
        groups = scanner.to_scan(kept_rows)
        with closing(map_ahead(scanner.scan, groups, threads, ahead=8 * threads)) as scans:
            for group, (kept, starts) in zip(groups, scans, strict=True):
                kept_rows[group] = np.count_nonzero(kept)
                self.counts[group] = kept_rows[group] if starts is None else np.count_nonzero(starts)
                if 0 < kept_rows[group] < len(kept):
                    digest.update(self._kept.setdefault(group, np.packbits(kept)).tobytes())
                if starts is not None:
                    digest.update(self._starts.setdefault(group, np.packbits(starts)).tobytes())
        if options.filters is None and options.group_selector is None and ngram is None:
            check_split_has_rows(options.predicate, table, int(self.counts.sum()))
        digest.update(self.counts.astype("<i8").tobytes())
        self.fingerprint = digest.hexdigest()
        self.weights = kept_rows * _row_weights(table)

    def row_numbers(self, table: Table, most: int | None = None) -> NDArray[np.int64]:
        """The numbers of all the selected rows, or of the first `most`."""
        found = [np.zeros(0, np.int64)]
        is_needed = np.cumsum(self.counts) - self.counts < (np.inf if most is None else most)
        for group in np.flatnonzero((self.counts > 0) & is_needed).tolist():
            rows, _ = self.rows_for(group, None)
            found.append(table.rows_of(group)[slice(None) if rows is None else rows])
        return np.concatenate(found)[:most]

    def rows_for(
        self, group: int, members: NDArray[np.int64] | None
    ) -> tuple[NDArray[np.int64] | None, NDArray[np.int64] | None]:
        """The rows to fetch for some of a group's units (None for all), and where each NGram run starts in them."""
        kept = np.flatnonzero(np.unpackbits(self._kept[group])) if group in self._kept else None
        firsts = None
        if group in self._starts:
            starts = np.flatnonzero(np.unpackbits(self._starts[group]))
            starts = starts if members is None else starts[members]
            members = np.unique(starts[:, None] + np.arange(self.span))
            firsts = np.searchsorted(members, starts)
        return members if kept is None else kept if members is None else kept[members], firsts


def _row_weights(table: Table) -> NDArray[np.int64]:
    """The bytes that holding a row of each group takes.

    Windows, and so the order, depend on this. It counts every field, so that `schema_fields` can't change the order.
    """
    unpacked = sum(batches.row_bytes(field) for field in table.schema.fields.values() if field.stored_codec.is_dense)
    stored = -(-table.group_bytes // np.maximum(table.group_rows, 1))
    return np.maximum(stored, unpacked) + _BOOKKEEPING_BYTES


def _chosen_groups(table: Table, selector: Any) -> Mask:
    chosen = np.full(len(table.group_rows), selector is None)
    if selector is not None:
        if not hasattr(selector, "select_row_groups"):
            raise UsageError(
                f"{short_repr(selector)} isn't a row group selector. Use filters, which skip row groups too."
            )
        groups = list(selector.select_row_groups(table))
        if not all(0 <= group < len(chosen) for group in groups):
            raise UsageError(f"The selector names a row group that {table} lacks: it has {len(chosen)}.")
        chosen[groups] = True
    return chosen


class _Scanner:
    def __init__(self, table: Table, options: SelectOptions, ngram: NGram | None) -> None:
        self._table, self._predicate, self._ngram = table, options.predicate, ngram
        self._predicate_names: list[str] = []
        if self._predicate is not None:
            if not isinstance(self._predicate, GroupPredicate):
                check_predicate(self._predicate)
            self._predicate_names = sorted(self._predicate.get_fields())
            for name in self._predicate_names:
                if name not in table.schema.fields:
                    raise UsageError(f"predicate: there is no field {name!r}. {suggest(name, table.schema.fields)}")
            self._predicate = for_table(self._predicate, table)
        self._timestamp = ngram.timestamp_in(table.schema) if ngram else None
        self._filter: Filter | None = None
        self.ruled_out: list[int] = []
        self._unsettled: set[int] = set()
        if options.filters is not None:
            self._filter = as_filter(options.filters, table.schema, table.classes)
            groups = zip(table.statistics(self._filter.names), table.group_rows.tolist(), strict=True)
            for group, (statistics, rows) in enumerate(groups):
                verdict = self._filter.settle(statistics, rows) if rows else False
                if verdict is None:
                    self._unsettled.add(group)
                elif not verdict:
                    self.ruled_out.append(group)

    def to_scan(self, rows: NDArray[np.int64]) -> list[int]:
        if self._predicate is not None or self._ngram:
            return list(np.flatnonzero(rows).tolist())
        return sorted(group for group in self._unsettled if rows[group])

    def scan(self, group: int) -> tuple[Mask, Mask | None]:
        """Which rows are kept, and for an NGram, at which of those a run starts."""
        row_filter = self._filter if group in self._unsettled else None
        names = [*(row_filter.names if row_filter else ()), *self._predicate_names]
        names += [self._timestamp.name] if self._timestamp else []
        with self._table.naming(group):
            stored = self._table.read(group, list(dict.fromkeys(names)))
            kept = row_filter.mask(stored) if row_filter else np.ones(self._table.group_rows[group], np.bool_)
            if self._predicate is not None:
                kept[kept] = self._ask_predicate(group, stored, np.flatnonzero(kept))
            return kept, self._run_starts(stored, kept)

    def _ask_predicate(self, group: int, stored: Mapping[str, pa.Array], rows: NDArray[np.int64]) -> Mask:
        def by_row(include: Callable[[Mapping[str, Any]], Any]) -> Mask:
            return self._ask_by_row(include, group, stored, rows)

        if not isinstance(self._predicate, GroupPredicate):
            return by_row(self._predicate.do_include)
        taken = columns.from_numpy(rows)
        cells = {name: stored[name].take(taken) for name in self._predicate_names}
        return self._predicate.mask(self._table.schema, cells, by_row)

    def _ask_by_row(
        self, include: Callable[..., Any], group: int, stored: Mapping[str, pa.Array], rows: NDArray[np.int64]
    ) -> Mask:
        fields = [self._table.schema.fields[name] for name in self._predicate_names]
        # Images are decoded a few at a time.
        step = _PREDICATE_ROWS if any(field.shape for field in fields) else max(len(rows), 1)
        answers = []
        for some in np.split(rows, range(step, len(rows), step)):
            taken = columns.from_numpy(some)
            values = {f.name: batches.as_rows(f.decode_column(stored[f.name].take(taken))) for f in fields}
            try:
                answers += [
                    bool(include({name: column[row] for name, column in values.items()})) for row in range(len(some))
                ]
            except Exception as error:
                raise WorkerError(
                    f"{self._table.describe(group)}: the predicate raised {type(error).__name__}: {error}"
                ) from error
        return np.array(answers, np.bool_)

    def _run_starts(self, stored: Mapping[str, pa.Array], kept: Mask) -> Mask | None:
        if self._ngram is None or self._timestamp is None:
            return None
        name = self._timestamp.name
        timestamps = self._timestamp.decode_column(stored[name])[kept]
        if batches.null_rows(timestamps).any():
            raise DataError("an NGram's timestamps can't be null. Leave those rows out with filters.", field=name)
        try:
            return self._ngram.starts(np.asarray(timestamps))
        except DataError as error:
            raise error.at(field=name) from None
