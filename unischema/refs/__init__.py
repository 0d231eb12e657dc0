"""References to files and to parts of files."""

from unischema.refs.fileref import FileRef

__all__ = ["FileRef"]
