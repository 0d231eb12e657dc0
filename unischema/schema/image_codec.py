"""Images as ordinary PNG or JPEG files in binary cells."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unischema.errors import SchemaError
from unischema.schema.codec import Codec
from unischema.schema.values import cast_array, with_shape

if TYPE_CHECKING:
    from unischema.schema.field import UnischemaField


@dataclass(frozen=True)
class CompressedImageCodec(Codec):
    image_codec: str = "png"
    quality: int = 80

    def check(self, field: UnischemaField) -> None:
        if len(field.shape) not in (2, 3):
            raise SchemaError(f"An image has the shape (H, W) or (H, W, C), not {field.shape}.")

    def to_json(self) -> dict[str, Any]:
        return {
            "codec": self.image_codec,
            **({"quality": self.quality} if self.image_codec == "jpeg" else {}),
        }

    def encode(self, field: UnischemaField, value: Any) -> bytes:
        from PIL import Image

        cell = io.BytesIO()
        pixels = with_shape(cast_array(value, field.type_name), field.shape)
        Image.fromarray(pixels).save(cell, self.image_codec, quality=self.quality)
        return cell.getvalue()

    def decode(self, field: UnischemaField, cell: Any) -> NDArray[Any]:
        from PIL import Image

        return np.array(Image.open(io.BytesIO(cell)))
