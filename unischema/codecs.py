"""How a field's values are stored in its Parquet column."""

from unischema.schema.image_codec import CompressedImageCodec
from unischema.schema.list_codec import ListCodec
from unischema.schema.ndarray_codec import CompressedNdarrayCodec, NdarrayCodec
from unischema.schema.scalar_codec import ScalarCodec

__all__ = ["CompressedImageCodec", "CompressedNdarrayCodec", "ListCodec", "NdarrayCodec", "ScalarCodec"]
