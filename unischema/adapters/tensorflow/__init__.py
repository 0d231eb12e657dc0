"""Feeding TensorFlow and Keras from a reader."""

from unischema.adapters.tensorflow.checkpoint import ReaderCheckpoint
from unischema.adapters.tensorflow.dataset import make_dataset
from unischema.adapters.tensorflow.tensor import make_tensor

__all__ = ["ReaderCheckpoint", "make_dataset", "make_tensor"]
