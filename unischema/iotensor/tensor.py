"""`IOTensor`: a constructor for each format."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

from unischema.errors import UsageError
from unischema.iotensor.backends import untraced
from unischema.iotensor.graph import GraphConstructors, GraphTensor
from unischema.iotensor.opening import Options, open_view
from unischema.iotensor.views import View
from unischema.options import check_keys
from unischema.tar.samples import MAX_MEMBER_BYTES
from unischema.text import MAX_DEPTH


def _open(kind: str, target: Any, options: Options, **settings: Any) -> "IOTensor":
    check_keys(options, Options.__annotations__, f"IOTensor.from_{kind}")
    if options.get("spec") is not None:
        return cast(IOTensor, GraphTensor.opening(kind, target, options, settings))
    return open_view(IOTensor, kind, target, options, settings)


class IOTensor(View):
    """A file that is indexed like a tensor, and read only where it is indexed. Make one with `from_*`.

    A `filename` is a path, a URL, a `FileRef` or its string. Every constructor takes these `options`:

    - `backend`: "tensorflow" (the default) or "numpy".
    - `storage_options`: credentials and endpoints for the store.
    - `null_fill`: the value that stands for a null, or a dict of them by column.
    - `name`: what `repr` and the ops of a graph call it.
    - `spec`: the same as `IOTensor.graph(spec)`.

    Raises:
        UsageError: An option is unknown or invalid, or the class itself is called.
        NotFoundError: There is no such file.
        MissingDependencyError: The format's library, or TensorFlow, isn't installed.
        DataError: The file is damaged. This may show only when the damaged part is indexed.

    Example:
        >>> from pathlib import Path
        >>> from unischema import IOTensor
        >>> _ = Path("trips.csv").write_text("km,fare\\n2,5.5\\n7,14.0\\n3,6.5\\n")
        >>> with IOTensor.from_csv("trips.csv", backend="numpy") as trips:
        ...     trips.columns, len(trips), trips("fare")[-2:].tolist()
        (['km', 'fare'], 3, [14.0, 6.5])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UsageError("Make an IOTensor with one of its constructors, such as IOTensor.from_audio(path).")

    @staticmethod
    @untraced
    def graph(dtype: Any) -> GraphConstructors:
        """The constructors for `tf.function` and `Dataset.map`, which take the file's name as a tensor.

        Args:
            dtype: A dtype or a `tf.TensorSpec`; for a table, a dict of them by column.

        Raises:
            UsageError: `dtype` is None.
        """
        return GraphConstructors(IOTensor, dtype)

    @staticmethod
    @untraced
    def from_tensor(tensor: Any, **options: Unpack[Options]) -> "IOTensor":
        """Values that are already in memory.

        Args:
            tensor: A tensor, an array or a list. A dict or tuple of them is a table.
            **options: See `IOTensor`.

        Raises:
            UsageError: It has no rows to index.
        """
        return _open("tensor", tensor, options)

    @staticmethod
    @untraced
    def from_arrow(table: Any, **options: Unpack[Options]) -> "IOTensor":
        """A table that shares Arrow's memory.

        Args:
            table: An Arrow table or record batch.
            **options: See `IOTensor`.

        Raises:
            UsageError: It is neither.
        """
        return _open("arrow", table, options)

    @staticmethod
    @untraced
    def from_parquet(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """A Parquet file, as a table.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
        return _open("parquet", filename, options)

    @staticmethod
    @untraced
    def from_feather(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """Feather 1 or 2, or an Arrow IPC stream.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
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
        """CSV or TSV with a header. Whatever isn't given is found from the content.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            delimiter: The character between cells.
            encoding: The text's encoding, if it is none of UTF-8, UTF-16 and UTF-32.
            header_line: The header's line, counted from 1.
            decimal: The decimal mark, "." or ",".
            dtypes: Types by column name.
            **options: See `IOTensor`.

        Raises:
            DataError: A line doesn't fit the table, or the file has two readings that an argument must settle.
        """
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
        """JSON, as a table. A missing key is a null.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            mode: "ndjson" (JSON Lines), "records" (an array of objects) or "columns" (an object of columns).
                The content tells the first two apart.
            field: The key of the top object that holds the rows.
            encoding: The text's encoding, if it is none of UTF-8, UTF-16 and UTF-32.
            max_depth: Deeper nesting is an error.
            **options: See `IOTensor`.

        Raises:
            DataError: It isn't JSON, an object repeats a key, or a column mixes types.
        """
        return _open("json", filename, options, mode=mode, field=field, encoding=encoding, max_depth=max_depth)

    @staticmethod
    @untraced
    def from_avro(filename: Any, schema: Any = None, **options: Unpack[Options]) -> "IOTensor":
        """An Avro container, as a table.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            schema: A reader's schema, as JSON text or a dict.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
        return _open("avro", filename, options, schema=schema)

    @staticmethod
    @untraced
    def from_hdf5(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """An HDF5 file, with one column for each HDF5 dataset, named by its path.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
        return _open("hdf5", filename, options)

    @staticmethod
    @untraced
    def from_lmdb(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """The keys in order. `t[key]` is a value, and `t("value")` all of them.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
        return _open("lmdb", filename, options)

    @staticmethod
    @untraced
    def from_tiff(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """The pages. `t(n)` is page n, of which a slice decodes only the strips or tiles that it touches.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
        return _open("tiff", filename, options)

    @staticmethod
    @untraced
    def from_audio(filename: Any, *, dtype: Any = None, **options: Unpack[Options]) -> "IOTensor":
        """WAV, FLAC, Vorbis or MP3 as [samples, channels].

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            dtype: The type to scale the samples to. By default they keep the file's.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
        return _open("audio", filename, options, dtype=dtype)

    @staticmethod
    @untraced
    def from_ffmpeg(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """One column for each stream: `v:0` (RGB frames), `a:0` (samples), `s:0` (subtitles), and so on.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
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
        """The values of the messages that a partition holds now, the oldest first.

        Args:
            topic: The topic's name.
            partition: The partition's number.
            servers: Brokers as "host:port". The default is localhost:9092.
            configuration: Settings for librdkafka: a dict, or a list of "name=value".
            start_offset: Older messages are skipped unread.
            timeout: How many seconds to wait for a broker.
            **options: See `IOTensor`.

        Raises:
            StorageError: The broker was silent for `timeout` seconds.
        """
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
        """Any dataset that `open_dataset` opens, with its fields decoded.

        Args:
            url: The dataset's path or URL.
            version: A version's number or tag. The default is the latest.
            **options: See `IOTensor`.

        Raises:
            NotFoundError: There is no such dataset or version.
        """
        return _open("dataset", url, options, version=version)

    @staticmethod
    @untraced
    def from_idx(filename: Any, **options: Unpack[Options]) -> "IOTensor":
        """An IDX file, as MNIST's are.

        Args:
            filename: A path, a URL, a `FileRef` or its string.
            **options: See `IOTensor`.

        Raises:
            DataError: The file is damaged, or in another format.
        """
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
        """The samples of one or more tar shards: `__key__`, and a column of bytes for each extension.

        Args:
            urls: Paths, URLs, patterns or `FileRef`s; one, or a list.
            key_split: Whether a member's key ends at the "first" or the "last" dot of its file name.
            max_member_bytes: A larger member is an error.
            **options: See `IOTensor`.

        Raises:
            DataError: A shard is damaged or cut short.
        """
        return _open("tar", urls, options, key_split=key_split, max_member_bytes=max_member_bytes)
