"""`TarWriter`: dicts to a shard."""

import contextlib
import os
import reprlib
import warnings
from collections.abc import Mapping
from types import TracebackType
from typing import Any, BinaryIO, Self

from unischema.errors import DataError, UsageError
from unischema.options import check_choice
from unischema.storage import urls
from unischema.storage.store import Storage
from unischema.tar import places
from unischema.tar.packing import COMPRESSIONS, Ownership, Packer, compression_for


class TarWriter:
    """Writes each sample as members `KEY.FIELD`, in the order of their names. Equal samples give equal bytes.

    A file appears only at `close`, and not at all if a `with` block ends in an error.

    Args:
        target: A path or URL, `-`, `pipe:COMMAND`, or a binary stream, which is left open.
        keep_meta: Whether to write the fields that start with `_`.
        user: The owner's name in each header.
        group: The group's name in each header.
        mode: Each member's permission bits.
        compress: True (gzip), False, or one of "gzip", "bzip2", "xz", "zstd" and "lz4". By default the name's
            ending decides.
        storage_options: Credentials and endpoints for the store.

    Raises:
        UsageError: An argument is invalid.
        StorageError: The store failed.

    Example:
        >>> import tarfile
        >>> from unischema.tar import TarWriter
        >>> with TarWriter("shard.tar.gz") as writer:
        ...     writer.write({"__key__": "cat", "txt": "asleep", "cls": "0"})
        7
        >>> with tarfile.open("shard.tar.gz") as archive:
        ...     archive.getnames()
        ['cat.cls', 'cat.txt']
    """

    _packer: Packer | None = None

    def __init__(
        self,
        target: urls.UrlLike | BinaryIO,
        keep_meta: bool = False,
        user: str = "bigdata",
        group: str = "bigdata",
        mode: int = 0o444,
        compress: bool | str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        ownership = Ownership(user, group, mode)
        if isinstance(compress, str):
            check_choice(compress, COMPRESSIONS, "compress")
        compression = compress if isinstance(compress, str) else "gzip" if compress else None
        self._keep_meta = keep_meta
        self._output = contextlib.ExitStack()
        if isinstance(target, str | os.PathLike):
            name = os.fspath(target)
            if compress is None and places.is_plain_url(name):
                compression = compression_for(name)
            stream = self._output.enter_context(places.open_output(name, Storage(storage_options)))
        elif hasattr(target, "write"):
            stream = target
        else:
            raise UsageError(f"TarWriter takes a path, a URL or a binary stream, not {reprlib.repr(target)}.")
        self._packer = Packer(stream, compression, ownership)

    def write(self, sample: Mapping[str, Any]) -> int:
        """Write one sample, and return the size of its values in bytes.

        Args:
            sample: `__key__`, and bytes (or text, written as UTF-8) by field.

        Raises:
            DataError: The key or a value can't be written. The archive stays usable.
            UsageError: The writer is closed.
        """
        if self._packer is None:
            raise UsageError("This TarWriter is closed. Open another.")
        key = sample.get("__key__")
        if isinstance(key, bytes):
            key = key.decode("utf-8", "surrogateescape")
        if not isinstance(key, str):
            raise DataError(f"a sample needs a '__key__' that is text, not {reprlib.repr(key)}. Give it one.")
        entries = {
            field: _as_bytes(value, key, field)
            for field, value in sample.items()
            if field != "__key__" and (self._keep_meta or not field.startswith("_"))
        }
        try:
            self._packer.add(key, entries)
        except DataError:
            raise
        except BaseException as error:  # part of the archive is lost, so it must never be completed
            self.__exit__(type(error), error, error.__traceback__)
            raise
        return sum(map(len, entries.values()))

    def close(self) -> None:
        """Complete the archive. A second call does nothing."""
        packer, self._packer = self._packer, None
        with self._output:
            if packer is not None:
                packer.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        else:
            self._packer = None
            self._output.__exit__(kind, error, trace)

    def __del__(self) -> None:
        if self._packer is not None:
            warnings.warn("A TarWriter was never closed, so its archive was not completed.", stacklevel=1)


def _as_bytes(value: object, key: str, field: str) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    raise DataError(
        f"its value is {type(value).__name__}, not bytes or text. Encode it first.", member=f"{key}.{field}"
    )
