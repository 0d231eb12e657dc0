"""`IOTensor`: the constructors, and what everything they open has in common."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

import numpy as np

from unischema.errors import UsageError
from unischema.iotensor.backends import untraced
from unischema.iotensor.opening import Options, open_tensor
from unischema.tar.samples import MAX_MEMBER_BYTES
from unischema.text import MAX_DEPTH

if TYPE_CHECKING:
    from unischema.iotensor.graph import GraphConstructors


def _open(kind: str, target: Any, options: Options, **settings: Any) -> "IOTensor":
    return cast(IOTensor, open_tensor(kind, target, options, **settings))


class IOTensor(Sequence[Any]):
    """A file that is indexed like a tensor, and read only where it is indexed. Make one with `from_*`.

    A `filename` is a path, a URL, a `FileRef` or its string. Every constructor also takes `backend`
    ("tensorflow" or "numpy"), `storage_options`, `null_fill`, `name`, and `spec` (see `graph`).
    """

    name: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UsageError("Make an IOTensor with one of its constructors, such as IOTensor.from_audio(path).")

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *columns: Any) -> "IOTensor":
        """One column, or a table of several."""
        raise NotImplementedError

    @property
    def columns(self) -> list[str | int]:
        raise NotImplementedError

    @property
    def shape(self) -> Any:
        """For a table, a tuple by column; `t.shape("column")` picks one. So too `dtype` and `spec`."""
        raise NotImplementedError

    @property
    def dtype(self) -> Any:
        raise NotImplementedError

    @property
    def spec(self) -> Any:
        raise NotImplementedError

    @property
    def metadata(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def isnull(self, column: Any = None) -> "IOTensor":
        """A column that says which rows are null."""
        raise NotImplementedError

    def window(self, size: int) -> "IOTensor":
        """Every run of `size` consecutive rows."""
        raise NotImplementedError

    def to_dataset(self) -> Any:
        """A `tf.data.Dataset` of the rows, read a block at a time."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    @property
    def keys(self) -> list[str | int]:
        return self.columns

    @property
    def rate(self) -> Any:
        """Samples, or frames, a second."""
        if "rate" not in self.metadata:
            raise AttributeError(f"{self.name} has no rate: only a column of audio or video does.")
        return self.metadata["rate"]

    @untraced
    def to_tensor(self) -> Any:
        return self[:]

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        wanted = range(len(self))[start:stop]
        for position, row in zip(range(wanted.stop), self, strict=False):
            if position >= wanted.start and _equal(row, value):
                return position
        raise ValueError(f"{value!r} is not in {self.name}.")

    def count(self, value: Any) -> int:
        return sum(_equal(row, value) for row in self)

    def __contains__(self, value: object) -> bool:
        return any(_equal(row, value) for row in self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise UsageError(f"{self.name} is open, so it can't be pickled. Send its URL or FileRef, and open it there.")

    @staticmethod
    @untraced
    def graph(dtype: Any) -> "GraphConstructors":
        """The constructors for `tf.function` and `Dataset.map`, which take the file's name as a tensor.

        `dtype` is a dtype or a `tf.TensorSpec`; for a table, a dict of them by column.
        """
        from unischema.iotensor.graph import GraphConstructors

        return GraphConstructors(dtype)

    @staticmethod
    @untraced
    def from_tensor(tensor: Any, **options: Unpack[Options]) -> "IOTensor":
        """A tensor, an array or a list; a dict or tuple of them is a table."""
        return _open("tensor", tensor, options)

    @staticmethod
    @untraced
    def from_arrow(table: Any, **options: Unpack[Options]) -> "IOTensor":
        """An Arrow table or record batch, whose memory is shared."""
        return _open("arrow", table, options)

    @staticmethod
    @untraced
    def from_parquet(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        return _open("parquet", filename, options)

    @staticmethod
    @untraced
    def from_feather(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """Feather 1 or 2, or an Arrow IPC stream."""
        return _open("feather", filename, options)

    @staticmethod
    @untraced
    def from_csv(
        filename: Any,
        *,
        delimiter: str | None = None,
        encoding: str | None = None,
        header_line: int | None = None,
        decimal: str | None = None,
        dtypes: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> "IOTensor":
        """CSV or TSV with a header. Whatever isn't given is found from the content."""
        return _open(
            "csv",
            filename,
            options,
            delimiter=delimiter,
            encoding=encoding,
            header_line=header_line,
            decimal=decimal,
            dtypes=dtypes,
        )

    @staticmethod
    @untraced
    def from_json(
        filename: Any,
        mode: str | None = None,
        *,
        field: str | None = None,
        encoding: str | None = None,
        max_depth: int = MAX_DEPTH,
        **options: Unpack[Options],
    ) -> "IOTensor":
        """JSON Lines (`mode="ndjson"`), an array of objects ("records"), or an object of "columns"."""
        return _open("json", filename, options, mode=mode, field=field, encoding=encoding, max_depth=max_depth)

    @staticmethod
    @untraced
    def from_avro(filename: Any, schema: Any = None, **options: Unpack[Options]) -> "IOTensor":
        """An Avro container. `schema` (JSON text or a dict) is an optional reader's schema."""
        return _open("avro", filename, options, schema=schema)

    @staticmethod
    @untraced
    def from_hdf5(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """One column a dataset, named by its path."""
        return _open("hdf5", filename, options)

    @staticmethod
    @untraced
    def from_lmdb(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """The keys in order. `t[key]` is a value, and `t("value")` all of them."""
        return _open("lmdb", filename, options)

    @staticmethod
    @untraced
    def from_tiff(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """The pages. `t(n)` is page n, of which a slice decodes only the strips or tiles that it touches."""
        return _open("tiff", filename, options)

    @staticmethod
    @untraced
    def from_audio(filename: Any, *, dtype: Any = None, **options: Unpack[Options]) -> "IOTensor":
        """WAV, FLAC, Vorbis or MP3 as [samples, channels], in the file's type or scaled to `dtype`."""
        return _open("audio", filename, options, dtype=dtype)

    @staticmethod
    @untraced
    def from_ffmpeg(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """One column a stream: `v:0` (RGB frames), `a:0` (samples), `s:0` (subtitles), and so on."""
        return _open("ffmpeg", filename, options)

    @staticmethod
    @untraced
    def from_kafka(
        topic: str,
        partition: int = 0,
        servers: str | Sequence[str] | None = None,
        configuration: Mapping[str, Any] | Sequence[str] | None = None,
        *,
        start_offset: int | None = None,
        timeout: float = 10.0,
        **options: Unpack[Options],
    ) -> "IOTensor":
        """The values of the messages that a partition holds now, the oldest first."""
        return _open(
            "kafka",
            topic,
            options,
            partition=partition,
            servers=servers,
            configuration=configuration,
            start_offset=start_offset,
            timeout=timeout,
        )

    @staticmethod
    @untraced
    def from_dataset(url: Any, version: int | str | None = None, **options: Unpack[Options]) -> "IOTensor":
        """Any dataset that `open_dataset` opens, with its fields decoded."""
        return _open("dataset", url, options, version=version)

    @staticmethod
    @untraced
    def from_idx(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """An IDX file, as MNIST's are."""
        return _open("idx", filename, options)

    @staticmethod
    @untraced
    def from_tar(
        urls: Any,
        *,
        key_split: str = "first",
        max_member_bytes: int = MAX_MEMBER_BYTES,
        **options: Unpack[Options],
    ) -> "IOTensor":
        """The samples of one or more tar shards: `__key__`, and a column of bytes for each extension."""
        return _open("tar", urls, options, key_split=key_split, max_member_bytes=max_member_bytes)


def _equal(row: Any, value: Any) -> bool:
    if isinstance(row, tuple):
        return isinstance(value, tuple) and len(row) == len(value) and all(map(_equal, row, value))
    row, value = (item.numpy() if hasattr(item, "numpy") else item for item in (row, value))
    if isinstance(row, str | bytes) and isinstance(value, str | bytes):
        return (row.encode() if isinstance(row, str) else row) == (value.encode() if isinstance(value, str) else value)
    return bool(np.array_equal(row, value))
