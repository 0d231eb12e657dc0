"""A Keras callback that keeps a reader's position with the model's weights."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unischema.adapters.tensorflow.columns import tf
from unischema.errors import DataError, NotFoundError, UsageError
from unischema.options import check_count
from unischema.read.stream import Stream
from unischema.storage import Storage, urls
from unischema.text import parse_json

_RECORD = "checkpoint.json"


class ReaderCheckpoint(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Saves weights, optimizer and reader after each Keras epoch, and restores them when `fit` begins.

    Give `fit` this callback, `steps_per_epoch`, and `initial_epoch=checkpoint.initial_epoch`.

    Args:
        reader: An endless reader. It is moved to the saved position at once.
        folder: Where the checkpoint is kept: a path or URL.
        items_per_step: How many of the reader's items one training step takes.
        storage_options: Settings of the store.

    Raises:
        UsageError: The reader has an end, or the saved state doesn't fit it.
        DataError: The folder holds a `checkpoint.json` that something else wrote.

    Example:
        >>> from unischema import make_reader
        >>> from unischema.adapters.tensorflow import ReaderCheckpoint
        >>> with make_reader("digits", batch_size=4, num_epochs=None) as reader:
        ...     ReaderCheckpoint(reader, "checkpoints").initial_epoch
        0
    """

    def __init__(
        self,
        reader: Stream,
        folder: urls.UrlLike,
        *,
        items_per_step: int = 1,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_count(items_per_step, "items_per_step")
        if reader.num_epochs is not None:
            raise UsageError(
                f"ReaderCheckpoint needs an endless reader, and this one has num_epochs={reader.num_epochs}. "
                "Open it with num_epochs=None, and give fit steps_per_epoch."
            )
        self._reader = reader
        self._folder = urls.normalize(folder)
        self._storage = Storage(storage_options)
        self._items_per_step = items_per_step
        self._steps_before = self._steps = 0
        self._epochs_done, self._state = self._read_record()
        reader.load_state_dict(self._state)

    @property
    def initial_epoch(self) -> int:
        """The epochs that are done: pass it to `fit`."""
        return self._epochs_done

    def on_train_begin(self, logs: Any = None) -> None:
        self._reader.load_state_dict(self._state)
        self._steps_before = 0
        if self._epochs_done:
            self._load_weights()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch != self._epochs_done:
            raise UsageError(
                f"fit starts at epoch {epoch}, but {urls.redact(self._folder)} has {self._epochs_done} epochs "
                "done. Pass initial_epoch=checkpoint.initial_epoch, or use another folder to start afresh."
            )
        self._steps = 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Keras 3 always runs all of `steps_per_execution`, but up to 3.10 it reports only the first of those steps.
        # Keras 2 stops at the epoch's end, and reports the last step that it ran.
        if hasattr(tf.keras, "version"):
            self._steps = batch + self.model.steps_per_execution

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps = max(self._steps, batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # tf.data reads ahead, so count the training steps to learn how many items the model has seen.
        self._steps_before += self._steps
        state = self._reader.state_dict(items_consumed=self._steps_before * self._items_per_step)
        self._save(epoch + 1, state)
        self._epochs_done, self._state = epoch + 1, state

    def _weights_url(self, epochs: int) -> str:
        return urls.join(self._folder, f"epoch-{epochs:05d}.weights.h5")

    def _read_record(self) -> tuple[int, Any]:
        url = urls.join(self._folder, _RECORD)
        try:
            record = parse_json(self._storage.read(url), urls.redact(url))
        except NotFoundError:
            return 0, self._reader.state_dict()
        if not (isinstance(record, dict) and type(record.get("epochs")) is int and "reader" in record):
            raise DataError("ReaderCheckpoint didn't write this. Use another folder.", source=urls.redact(url))
        return record["epochs"], record["reader"]

    def _save(self, epochs: int, state: Any) -> None:
        """Write the weights, then the record that names them, so that a kill never leaves a mismatched checkpoint."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.weights.h5")
            # Every rank saves, as reading a distributed variable may need them all. Only rank 0 uploads.
            self.model.save_weights(str(path))
            if self._reader.cur_shard:
                return
            with path.open("rb") as source, self._storage.create(self._weights_url(epochs)) as target:
                shutil.copyfileobj(source, target)
        record = json.dumps({"epochs": epochs, "reader": state})
        self._storage.write(urls.join(self._folder, _RECORD), record.encode())
        self._storage.delete(self._weights_url(epochs - 1))

    def _load_weights(self) -> None:
        if not self.model.built:
            raise UsageError(
                "Weights can be restored only into a built model. Start it with keras.Input, or call it on a "
                "batch before fit."
            )
        # An optimizer makes its variables at its first step, too late to load them.
        with self.model.distribute_strategy.scope():
            optimizer = self.model.optimizer
            if hasattr(optimizer, "build") and not getattr(optimizer, "built", False):
                optimizer.build(self.model.trainable_variables)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.weights.h5")
            with self._storage.open(self._weights_url(self._epochs_done)) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
            self.model.load_weights(str(path))
