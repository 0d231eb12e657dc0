"""Fields, schemas and codecs."""

from unischema.schema.field import UnischemaField
from unischema.schema.unischema import Unischema

__all__ = ["Unischema", "UnischemaField"]
