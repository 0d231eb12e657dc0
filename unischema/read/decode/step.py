"""The interface of the steps that turn fetched rows into a reader's columns. `decoder.py` lists them in order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.table import Table
from unischema.read.decode.cells import Column, Rows
from unischema.read.decode.layout import OutputLayout
from unischema.read.options import DecodeOptions
from unischema.schema import Unischema, UnischemaField
from unischema.schema.ragged import Batch


@dataclass(frozen=True)
class StepInput:
    """What a step is built from."""

    table: Table
    options: DecodeOptions
    schema: Unischema
    """The fields as the step before yields them."""
    undecoded: Collection[str]
    """The fields that are still stored cells, because no earlier step decodes them."""
    encoded: Collection[Column] = ()
    """What the earlier steps need in `Rows.encoded`. A field among those can't also be `Step.dense`."""


class Step(ABC):
    """Thread-safe and picklable. A step goes to worker processes, so it must not keep the table."""

    layout: OutputLayout
    """The fields after this step."""
    decodes: Collection[str] = ()
    """The fields that this step takes over from `StepInput.undecoded`."""
    encoded: Sequence[Column] = ()
    """The stored cells and side indexes that this step needs in `Rows.encoded`."""
    dense: Sequence[UnischemaField] = ()
    """The fields that this step needs in `Rows.decoded`, decoded as soon as they are fetched."""
    made_from: Mapping[str, str] = {}
    """By each field that this step adds, the stored field that it is made from."""
    is_random = False
    """Whether this step uses the seeds."""
    is_slow = True
    """Whether this step takes time for each row, so that it is worth small chunks and worker processes."""

    @abstractmethod
    def __call__(self, rows: Rows, seeds: NDArray[np.uint64], batch_size: int | None) -> dict[str, Batch]:
        """The columns that this step adds to `rows.decoded`, or replaces there.

        `seeds` has one for each row if any step `is_random`. `batch_size` is None in a reader of single rows. After
        a DataError, the step is called with one row at a time, to find the row at fault.
        """
