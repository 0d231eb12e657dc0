"""How a field's values are stored in its Parquet column."""

from unischema.schema.codecs.audio import AudioCodec
from unischema.schema.codecs.base import Codec
from unischema.schema.codecs.image import CompressedImageCodec
from unischema.schema.codecs.indexed import IndexedCodec
from unischema.schema.codecs.lists import ListCodec
from unischema.schema.codecs.ndarray import CompressedNdarrayCodec, NdarrayCodec
from unischema.schema.codecs.scalar import ScalarCodec
from unischema.schema.codecs.video import VideoCodec

__all__ = [
    "AudioCodec",
    "Codec",
    "CompressedImageCodec",
    "CompressedNdarrayCodec",
    "IndexedCodec",
    "ListCodec",
    "NdarrayCodec",
    "ScalarCodec",
    "VideoCodec",
]
