"""Fitting a job's rows to earlier edits: deleted keys and purged rows stay out, and added fields are null."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.dataset.marks import key_hash, key_texts
from unischema.schema import columns
from unischema.write.plan.admission import Admission
from unischema.write.task.encode import EncodedRows


def admit(
    admission: Admission, rows: Iterable[EncodedRows], barred: Counter[str], purged: Counter[str]
) -> Iterator[EncodedRows]:
    """Drop deleted and purged rows. `barred` counts all dropped rows by input, and `purged` only the purged ones."""
    arrow_schema, purged_inputs = admission.schema.as_arrow_schema(), admission.purges.purged_inputs
    for each in rows:
        batch = each.batch
        if admission.unfilled:
            arrays = [
                pa.nulls(len(batch), c.type) if c.name in admission.unfilled else batch[c.name] for c in arrow_schema
            ]
            batch = pa.RecordBatch.from_arrays(arrays, schema=arrow_schema)
            for name, rule in admission.splits.items():
                arrays[arrow_schema.get_field_index(name)] = rule.assign(batch)
                batch = pa.RecordBatch.from_arrays(arrays, schema=arrow_schema)
        is_purged = _has_keys(batch, admission.purges.keys)
        if admission.purges.content:
            is_purged[list(admission.purges.content.in_columns(batch))] = True
        if (finder := admission.purges.same_source_content) and not purged_inputs.isdisjoint(each.sources):
            rows_found = finder.in_columns(batch)
            is_purged[[row for row in rows_found if each.sources[row % len(each.sources)] in purged_inputs]] = True
        is_deleted = is_purged | _has_keys(batch, admission.deleted_keys)
        if not is_deleted.any():
            yield EncodedRows(batch, each.sources, each.positions, each.source_numbers)
            continue
        kept = np.flatnonzero(~is_deleted)
        for counter, chosen in ((barred, is_deleted), (purged, is_purged)):
            counter.update(each.sources[row if len(each.sources) > 1 else 0] for row in np.flatnonzero(chosen).tolist())
        sources = each.sources if len(each.sources) == 1 else [each.sources[row] for row in kept]
        if len(kept):
            taken = batch.take(columns.from_numpy(kept))
            yield EncodedRows(taken, sources, each.positions[kept], each.source_numbers[kept])


def _has_keys(batch: pa.RecordBatch, keys: Mapping[str, set[str]]) -> NDArray[np.bool_]:
    found = np.zeros(len(batch), np.bool_)
    for name, hashes in keys.items():
        found |= [text is not None and key_hash(text) in hashes for text in key_texts(batch[name])]
    return found
