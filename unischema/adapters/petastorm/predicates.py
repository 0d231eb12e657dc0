"""Calling predicates as Petastorm does: with a row whose text is NumPy strings, or with a batch as a pandas frame."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from unischema.adapters.petastorm.text import numpy_text
from unischema.dataset.table import Table
from unischema.read.select.predicates import (
    GroupPredicate,
    Mask,
    OfOneField,
    PredicateBase,
    check_predicate,
    for_table,
    in_negate,
    in_reduce,
)
from unischema.schema import Unischema


class AsInPetastorm(GroupPredicate):
    def __init__(self, predicate: PredicateBase, by_columns: bool) -> None:
        check_predicate(predicate)
        self._predicate, self._by_columns = predicate, by_columns

    def get_fields(self) -> set[str]:
        return set(self._predicate.get_fields())

    def for_table(self, table: Table) -> AsInPetastorm:
        return AsInPetastorm(for_table(self._predicate, table), self._by_columns)

    def mask(self, schema: Unischema, stored: Mapping[str, pa.Array], by_row: Callable[[Any], Mask]) -> Mask:
        def ask(predicate: Any) -> Mask:
            if self._by_columns and isinstance(predicate, in_negate | in_reduce):
                return predicate.combine(ask)
            if self._by_columns and (found := _ask_columns(predicate, schema, stored)) is not None:
                return found
            names, fields = list(predicate.get_fields()), schema.fields
            return by_row(lambda row: predicate.do_include({n: numpy_text(row[n], fields[n]) for n in names}))

        return ask(self._predicate)


def _ask_columns(predicate: Any, schema: Unischema, stored: Mapping[str, pa.Array]) -> Mask | None:
    """Call the predicate on whole columns. None if it needs single rows: it raises, or gives no bool for each row."""
    fields = [schema.fields[name] for name in predicate.get_fields()]
    if isinstance(predicate, OfOneField) or not fields or not all(field.stored_codec.is_native for field in fields):
        return None
    if importlib.util.find_spec("pandas") is None:
        warnings.warn("pandas isn't installed, so the predicate gets single rows, not columns.", stacklevel=1)
        return None
    frame = pa.table({field.name: stored[field.name] for field in fields}).to_pandas()
    try:
        answer = predicate.do_include(frame)
        if hasattr(answer, "reindex"):
            answer = answer.reindex(frame.index)
        elif any(field.shape for field in fields):
            return None  # `tokens[0] == 3` would test the first row's elements, and could pass for a mask of rows
        answers = np.asarray(answer)
    except Exception:
        return None
    if answers.shape != (len(frame),):
        return None
    are_bools = answers.dtype == np.bool_ or all(isinstance(each, bool | np.bool_) for each in answers)
    return answers.astype(np.bool_) if are_bools else None
