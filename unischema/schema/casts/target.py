"""What a column of scalars is cast to."""

import reprlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unischema.schema.casts.results import Cast, CastFunction, refusal


class CastTarget(NamedTuple):
    type_name: str
    """The field's dtype."""
    column_name: str
    """The type of the column that stores it, for messages."""
    kind: pa.DataType
    """That type in Arrow."""

    @property
    def refuse(self) -> CastFunction:
        """The cast for values that are of another kind than the field's."""
        return refusal(self.kind, lambda value: misfit_reason(value, self.type_name))


def misfit_reason(value: Any, type_name: str) -> str:
    shown = reprlib.repr(value.item() if isinstance(value, np.number | np.bool_) else value)
    shown = str(value) if isinstance(value, np.datetime64) else shown
    return f"{shown} doesn't fit the type {type_name}. Correct the value, or change the field's dtype."


def misfits(values: NDArray[Any], wrong: NDArray[np.bool_] | None, type_name: str) -> dict[int, str]:
    """The errors of a `Cast`, for the values that are marked as wrong."""
    rows = () if wrong is None else np.flatnonzero(wrong).tolist()
    return {row: misfit_reason(values[row], type_name) for row in rows}


def with_errors(cast: Cast, earlier: dict[int, str]) -> Cast:
    """A cast's result, with the errors of the step before it."""
    return Cast(cast.values, cast.errors | earlier)
