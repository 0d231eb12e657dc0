"""Feeding PyTorch from a reader."""

from unischema.adapters.torch.dataset import ReaderDataset
from unischema.adapters.torch.loader import make_data_loader
from unischema.adapters.torch.tensors import decimal_friendly_collate

__all__ = ["ReaderDataset", "decimal_friendly_collate", "make_data_loader"]
