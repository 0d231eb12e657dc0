"""Listing images as references, and reading them where they are used."""

import io
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from unischema.archives.listing import ZIP_STARTS, zip_names
from unischema.errors import DataError, UsageError
from unischema.iotensor import image_files
from unischema.iotensor.backends import tensorflow, untraced
from unischema.iotensor.column import Array
from unischema.iotensor.source import Resources, find_refs, is_hidden
from unischema.options import check_choice
from unischema.refs.byte_range import cut_short
from unischema.refs.fileref import FileRef, as_ref, as_storage, locate
from unischema.refs.splitting import looks_like_tar
from unischema.storage import Storage, urls
from unischema.storage.compression import decompressed
from unischema.tar.headers import BLOCK, Kind, Scanner, TarCursor
from unischema.tar.names import clean_name

Options = Mapping[str, Any] | None


def image_input(urls: Any, *, storage_options: Options = None) -> list[FileRef]:
    """The images in files, folders, patterns, and tar or zip archives. No pixels are decoded.

    Each reference's metadata has `format`, and `shapes`: one (height, width, channels) a frame.

    Args:
        urls: A path, URL or pattern, or a list of them.
        storage_options: Settings of the store.

    Raises:
        NotFoundError: There is no such file.
        DataError: A file is named like an image, and isn't one.

    Example:
        >>> from unischema import image_input
        >>> from PIL import Image
        >>> Image.new("RGB", (4, 2)).save("wide.png")
        >>> image_input("*.png")[0].metadata["shapes"]
        ((2, 4, 3),)
    """
    return list(_images(urls, as_storage(storage_options)))


@untraced
def image_input_dataset(urls: Any, *, storage_options: Options = None) -> Any:
    """`image_input` as a `tf.data.Dataset` of dicts: `ref`, `url`, `member`, `format` and `shapes`.

    Args:
        urls: A path, URL or pattern, or a list of them.
        storage_options: Settings of the store.

    Raises:
        MissingDependencyError: TensorFlow isn't installed.

    Example:
        >>> from unischema import image_input_dataset
        >>> from PIL import Image
        >>> Image.new("RGB", (4, 2)).save("wide.png")
        >>> [image["shapes"].numpy().tolist() for image in image_input_dataset("*.png")]
        [[[2, 4, 3]]]
    """
    tf, storage = tensorflow(), as_storage(storage_options)

    def records(given: Any = urls) -> Iterator[dict[str, Any]]:
        for ref in _images(given, storage):
            texts = {
                "ref": str(ref),
                "url": ref.url,
                "member": ref.member or "",
                "format": ref.metadata["format"],
            }
            encoded = {key: text.encode(errors="surrogateescape") for key, text in texts.items()}
            yield {**encoded, "shapes": ref.metadata["shapes"]}

    signature = dict.fromkeys(("ref", "url", "member", "format"), tf.TensorSpec((), tf.string))
    signature["shapes"] = tf.TensorSpec((None, 3), tf.int64)
    return tf.data.Dataset.from_generator(
        records, output_signature=signature, args=[urls] if tf.is_tensor(urls) else None
    )


@untraced
def image_resolve(x: Any, *, frame: int | None = None, mode: str | None = None, storage_options: Options = None) -> Any:
    """The pixels that a reference stands for, as [height, width, channels]. Pixels pass through as they are.

    An image of several frames gives them stacked (or listed, if they differ), unless `frame` picks one.
    A list gives a list, a string tensor a uint8 tensor, and a `tf.data.Dataset` a dataset.

    Args:
        x: A reference or its string, pixels, or a list, tensor or dataset of them.
        frame: The frame to take.
        mode: "L", "RGB" or "RGBA", to give every image the same channels.
        storage_options: Settings of the store.

    Raises:
        UsageError: There is no such mode.
        DataError: The file isn't a sound image.

    Example:
        >>> from unischema import image_input, image_resolve
        >>> from PIL import Image
        >>> Image.new("RGB", (4, 2)).save("wide.png")
        >>> image_resolve(image_input("wide.png")[0], mode="L").shape
        (2, 4, 1)
    """
    if mode is not None:
        check_choice(mode, image_files.MODES, "mode")
    return _Resolver(as_storage(storage_options), frame, mode).resolve(x)


def _images(given: Any, storage: Storage) -> Iterator[FileRef]:
    for ref, was_named in find_refs(given, storage):
        with ref.open(storage) as file:
            content, compression = decompressed(file, ref.name)
            head = content.read(BLOCK)
        is_whole = ref.member is None and ref.end is None and not ref.start
        if is_whole and looks_like_tar(head) and any(head):
            yield from _in_tar(ref, storage)
        elif is_whole and head.startswith(ZIP_STARTS) and not compression:
            yield from _in_zip(ref, storage)
        else:
            ref = ref.replace(compression=compression) if is_whole else ref
            with ref.open(storage) as stream:
                yield from _described(ref, stream, was_named)


def _described(ref: FileRef, stream: BinaryIO, was_named: bool = False) -> list[FileRef]:
    """The reference with its image's metadata, or [] for a non-image. Raises if that was named, or looks like one."""
    description = image_files.describe(stream, ref.name)
    if description is None and (
        was_named or (ref.member or urls.basename(ref.url)).lower().endswith(image_files.SUFFIXES)
    ):
        raise image_files.not_an_image(ref.name)
    return [] if description is None else [ref.with_metadata(**description)]


def _in_tar(archive: FileRef, storage: Storage) -> Iterator[FileRef]:
    """The images in a tar. Files are described as the scan reaches them, and links last, as they may point ahead."""
    links = []
    with archive.open(storage) as file:
        content, compression = decompressed(file, archive.name)
        scanner = Scanner(content, archive.name)
        for member in (each for each in scanner if not is_hidden(clean_name(each.name))):
            ref = FileRef(archive.url, clean_name(member.name))
            if member.kind is Kind.FILE:
                ref = ref.replace(compression=compression, start=member.offset, end=member.offset + member.size)
                # The scan reads through a small member anyway. Of a large one, only the header is fetched.
                is_read = compression or member.size < 1 << 18 or not file.seekable()
                with io.BytesIO(scanner.content(member)) if is_read else ref.open(storage) as stream:
                    yield from _described(ref, stream)
            elif member.kind not in (Kind.FOLDER, Kind.DEVICE) and member.name.lower().endswith(image_files.SUFFIXES):
                links.append(ref)
    for ref in (locate(link, storage) for link in dict.fromkeys(links)):
        with ref.open(storage) as stream:
            yield from _described(ref, stream)


def _in_zip(archive: FileRef, storage: Storage) -> Iterator[FileRef]:
    """The images in a zip. `zipfile` reads the archive in order, and inflates only as far as each image's header."""
    try:
        with archive.open(storage) as file, zipfile.ZipFile(file) as members:
            for name, member in zip(zip_names(members.infolist()), members.infolist(), strict=True):
                if not name.endswith("/") and not is_hidden(name):
                    with members.open(member) as stream:
                        yield from _described(archive.replace(member=name), stream)  # type: ignore[arg-type]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(
            f"the zip archive is damaged or encrypted ({error}). Copy it again, or unpack it.", source=archive.name
        ) from None


class _Resolver:
    """Keeps the last archive open, so that reading members in order doesn't decompress it from the start each time."""

    def __init__(self, storage: Storage, frame: int | None, mode: str | None) -> None:
        self._storage = storage
        self._frame = frame
        self._mode = mode
        self._resources = Resources("the archive")
        self._url: str | None = None
        self._archive: Any = None

    def resolve(self, x: Any) -> Any:
        tf = sys.modules.get("tensorflow")
        if isinstance(x, Mapping) and "ref" in x:
            x = x["ref"]
        if tf is not None and isinstance(x, tf.data.Dataset):
            return x.map(
                untraced(lambda *row: self.resolve(row[0]) if len(row) == 1 else (self.resolve(row[0]), *row[1:]))
            )
        if tf is not None and tf.is_tensor(x):
            return self._op(tf, x) if x.dtype == tf.string else x
        if isinstance(x, FileRef | str | bytes | os.PathLike):
            frames = self._frames(as_ref(x), self._frame)
            alike = len({(frame.shape, frame.dtype) for frame in frames}) == 1
            return frames[0] if len(frames) == 1 else np.stack(frames) if alike else frames
        if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype.kind in "OSU"):
            return self._each(list(x))
        if hasattr(x, "__array__") or hasattr(x, "__array_interface__"):
            return x
        raise UsageError(f"image_resolve takes references, their strings, or pixels, not a {type(x).__name__}.")

    def _each(self, items: list[Any]) -> list[Any]:
        items = [as_ref(item) if isinstance(item, str | bytes) else item for item in items]
        places = [(item.url, item.start) if isinstance(item, FileRef) else ("", 0) for item in items]
        for position in sorted(range(len(items)), key=places.__getitem__):
            items[position] = self.resolve(items[position])
        return items

    def _op(self, tf: Any, text: Any) -> Any:
        def run(value: bytes) -> Array:
            ref = as_ref(value)
            pixels, *more = self._frames(ref, self._frame)
            if more:
                raise DataError("it has several frames, and a graph takes one. Pass frame=.", source=ref.name)
            if pixels.dtype != np.uint8:
                raise DataError(
                    f"its samples are {pixels.dtype}, and a graph takes uint8. Filter it out.",
                    source=ref.name,
                )
            return pixels

        if text.shape.rank:
            raise UsageError("image_resolve takes one reference a tensor. Call it before batch().")
        pixels = tf.numpy_function(run, [text], tf.uint8)
        pixels.set_shape((None, None, self._mode and len(self._mode)))
        return pixels

    def _frames(self, ref: FileRef, frame: int | None) -> list[Array]:
        if ref.compression and ref.end is not None:
            with self._resources.lock:
                data = self._from_stream(ref)
        else:
            data = ref.read(self._storage)
        return image_files.decode(io.BytesIO(data), ref.name, frame, self._mode)

    def _from_stream(self, ref: FileRef) -> bytes:
        if ref.url != self._url or self._archive.position > ref.start:
            stack, self._url = self._resources.stack, None
            stack.close()
            whole = FileRef(ref.url, compression=ref.compression)
            self._archive = TarCursor(stack.enter_context(whole.open(self._storage)))
        self._url = None  # a read that fails leaves the position unknown
        if not self._archive.move_to(ref.start) or len(data := self._archive.read(ref.size)) != ref.size:
            raise cut_short(ref.name, ref.end or 0)
        self._url = ref.url
        return bytes(data)
