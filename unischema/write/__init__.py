"""Jobs: from a source to committed datasets."""

from unischema.write.api import materialize

__all__ = ["materialize"]
