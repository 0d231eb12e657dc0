"""Any file, indexed like a tensor."""

from unischema.iotensor.tensor import IOTensor

__all__ = ["IOTensor"]
