"""`make_data_loader`, which loads PyTorch only when it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from unischema.adapters.torch.loader import ReaderLoader
    from unischema.read.stream import Stream


def make_data_loader(
    reader: Stream,
    batch_size: int | None = None,
    collate_fn: Callable[[list[dict[Any, Any]]], Any] | None = None,
    *,
    variable_shapes: Literal["list", "padded"] = "list",
    null_fill: Any = None,
    pad_value: Any = None,
    pad_to: Any = None,
    truncate: bool = False,
) -> ReaderLoader:
    """An iterable of dictionaries of tensors, with `len`, `set_epoch`, `state_dict` and `load_state_dict`.

    Each loop over it yields the reader's next `num_epochs` epochs from their start, even if the loop before it was
    left early. An endless reader goes on where it was left.

    Args:
        reader: A reader, or a mix of readers.
        batch_size: Regroups the reader's rows. By default the batches are the reader's, or single rows.
        collate_fn: Makes a batch from a list of rows, which are dictionaries of NumPy values.
        variable_shapes: What a batch of a field with None in its shape becomes: a "list", or one "padded" tensor.
        null_fill: What stands for a null: a dict by field, or one value for every field that can hold it.
        pad_value: What "padded" pads with: a value, or a dict by field. By default zero, or empty text.
        pad_to: The size that "padded" gives the axes that vary: a number, or a dict by field. By default the batch's.
        truncate: Cut off the end of a row that is longer than `pad_to`. By default such a row is an error.

    Raises:
        UsageError: An argument is invalid; or, when a loop starts in a distributed run, the reader isn't sharded.

    Example:
        >>> from unischema import make_data_loader, make_reader
        >>> with make_data_loader(make_reader("digits", batch_size=3, shuffle=False)) as loader:
        ...     len(loader), next(iter(loader))["idx"]
        (7, tensor([0, 1, 2]))
    """
    from unischema.adapters.arrays import TensorOptions
    from unischema.adapters.torch.loader import ReaderLoader
    from unischema.adapters.torch.tensors import Converter

    converter = Converter(
        reader, TensorOptions(variable_shapes, null_fill, pad_value, pad_to, truncate), regroups_rows=True
    )
    return ReaderLoader(reader, batch_size, converter, collate_fn)
