"""From the content of a file to a value. Nothing is ever unpickled."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from unischema.errors import DataError
from unischema.mapping.options import MappingOptions
from unischema.schema.codecs.ndarray import read_npy
from unischema.text import parse_json, parse_yaml
from unischema.text.decoding import decode_either

_NPY, _ZIP = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")


def too_large(size: int, limit: int) -> DataError:
    return DataError(f"it holds {size:,} bytes, more than {limit:,}. If that is right, raise max_member_bytes.")


def _never_unpickled() -> DataError:
    return DataError("it is a pickle, which is never loaded. Save it as .npy or JSON, or load it in a `transform`.")


def is_array_file(data: bytes) -> bool:
    return data.startswith((_NPY, *_ZIP))


def array(data: bytes, limits: MappingOptions) -> NDArray[Any]:
    """The array of a `.npy` file, or the only one of an `.npz` file."""
    if data.startswith(_NPY):
        return read_npy(data)
    arrays = _Npz(data, limits.max_member_bytes)
    if len(arrays) != 1:
        raise DataError(f'it holds the arrays {list(arrays)}. Choose one with a path, as in "npz:name".')
    return next(iter(arrays.values()))


def text(data: bytes, encoding: str | None = None) -> str:
    """A file's text, without a byte order mark or trailing line ends, and with LF for every other line end."""
    if _PICKLE.match(data):
        raise _never_unpickled()
    content = decode_either(data, encoding)
    if "\r" in content:
        content = content.replace("\r\n", "\n").replace("\r", "\n")
    return content.rstrip("\n")


def has_extension(name: str, *extensions: str) -> bool:
    return name.rpartition(".")[2] in extensions


def document(value: Any, name: str, limits: MappingOptions) -> Any:
    """A file's parsed content, in which a path such as `meta.width` can be looked up."""
    if isinstance(value, bytes):
        if value.startswith(_NPY):
            return read_npy(value)
        if value.startswith(_ZIP):
            return _Npz(value, limits.max_member_bytes)
        if _PICKLE.match(value):
            raise _never_unpickled()
        value = decode_either(value, limits.encoding)
    elif not isinstance(value, str):
        return value
    elif not value.strip():
        return None
    parse = parse_yaml if has_extension(name, "yaml", "yml") else parse_json
    return parse(value, max_depth=limits.max_depth)


class _Npz(Mapping[str, NDArray[Any]]):
    """Inflates only the arrays that are asked for."""

    def __init__(self, data: bytes, max_bytes: int) -> None:
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(data))
        except Exception as error:
            raise _damaged(error) from None
        members = self._archive.infolist()
        if any(member.filename.endswith(".pkl") for member in members):
            raise _never_unpickled()
        self._members = {member.filename.removesuffix(".npy"): member for member in members}
        self._max_bytes = max_bytes

    def __getitem__(self, name: str) -> NDArray[Any]:
        member = self._members[name]
        if member.file_size > self._max_bytes:
            raise too_large(member.file_size, self._max_bytes)
        try:
            with self._archive.open(member) as stream:
                # Without a size, zipfile inflates everything before it looks at what was declared.
                content = stream.read(member.file_size + 1)
        except MemoryError:
            raise
        except Exception as error:
            raise _damaged(error) from None
        return read_npy(content)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _damaged(error: Exception) -> DataError:
    return DataError(f"it is an .npz file that is cut short or damaged ({error}). Write it again.")
