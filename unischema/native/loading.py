"""Finding the compiled kernels, and what they offer."""

import contextlib
import functools
import importlib
import os
from collections.abc import Sequence
from typing import Any, Protocol, cast

from numpy.typing import NDArray

OFF_SWITCH = "UNISCHEMA_NO_KERNELS"
_MODULE = "unischema.native.kernels"


class Kernels(Protocol):
    """They work without the GIL, on C-ordered arrays. Images are bytes, with the channels on the last axis.

    They decline whatever is damaged or unusual, and may have written to `out` when they do.
    """

    has_zstd: bool

    def jpeg_header(self, file: bytes | memoryview, /) -> tuple[int, int, int, bytes, bytes] | None:
        """Height, width, channels and the EXIF and XMP blocks, which may be empty."""

    def jpeg_sizes(self, files: list[memoryview], /) -> list[tuple[int, int] | None]:
        """Each file's height and width."""

    def check_jpegs(self, files: Sequence[bytes | memoryview], /) -> list[bytes | None]:
        """For each of a list of files that is flawless, its seek points, which are empty for a small one."""

    def decode_jpegs(
        self,
        files: Sequence[bytes | memoryview],
        out: NDArray[Any],
        placements: NDArray[Any] = ...,
        seek_points: Sequence[bytes | memoryview] = ...,
        /,
    ) -> bytes:
        """For each of a list of files, 1 if it was decoded into its row.

        With `placements`, which holds `Placement.numbers` for each as float64, a file is cropped, scaled and mirrored
        on the way. The row's margins are left as they are. Seek points that aren't the file's own are ignored.
        """

    def place_pixels(self, image: NDArray[Any], placement: NDArray[Any], out: NDArray[Any], /) -> bool:
        """The same for an image that is already decoded, of one or three channels."""

    def draw_crops(
        self,
        seeds: NDArray[Any],
        scale: tuple[float, float],
        ratio: tuple[float, float],
        flip: bool,
        placements: NDArray[Any],
        /,
    ) -> None:
        """Set the window and the mirroring of each placement that has a size, from its seed of uint64."""

    def unfilter_png(self, rows: bytes, out: NDArray[Any], /) -> bool:
        """False if a row names a filter that doesn't exist."""

    def read_chunks(self, chunks: list[tuple[memoryview, bool, bytes | None, NDArray[Any]]], /) -> bytes:
        """For each (Parquet column chunk, whether it is in zstd, each value's prefix, out), 1 if it was read.

        With a prefix of None, `out` gets where each binary cell starts and ends in the chunk, as int64.
        """

    def take_rows(self, sources: list[NDArray[Any]], rows: NDArray[Any], outs: list[NDArray[Any]], /) -> None:
        """`out[:] = source[rows]` for each pair. The arrays may hold no objects, and `rows` is of int64."""


def kernels() -> Kernels | None:
    found = _kernels_or_reason()
    return None if isinstance(found, str) else found


def shortfall() -> str | None:
    """Why the kernels aren't all in use, if they aren't."""
    found = _kernels_or_reason()
    if isinstance(found, str):
        return found
    return None if found.has_zstd else "for Parquet they need the system's libzstd; install zstd"


@functools.cache
def _kernels_or_reason() -> Kernels | str:
    if os.environ.get(OFF_SWITCH, "") not in ("", "0"):
        return f"{OFF_SWITCH} is set"
    try:
        with contextlib.suppress(ModuleNotFoundError):
            return cast(Kernels, importlib.import_module(_MODULE))
        return _from_archive() or "they weren't built; on x86-64, install a C compiler and then unischema again"
    except (ImportError, OSError) as error:
        return str(error)


def _from_archive() -> Kernels | None:
    """Spark's executors run this package from a zip, out of which Python loads no compiled module."""
    import importlib.resources
    import importlib.util

    packed = importlib.resources.files(__package__) / "kernels.abi3.so"
    if not packed.is_file():
        return None
    with importlib.resources.as_file(packed) as path:
        spec = importlib.util.spec_from_file_location(_MODULE, path)
        return cast(Kernels, importlib.util.module_from_spec(spec)) if spec else None
