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
    """The C functions. They release the GIL, and take C-ordered arrays. Images are uint8, with channels last.

    They report failure for damaged or unusual input, and may have written to `out` by then.
    """

    has_zstd: bool

    def jpeg_header(self, file: bytes | memoryview, /) -> tuple[int, int, int, bytes, bytes] | None:
        """Height, width, channels and the EXIF and XMP blocks, which may be empty."""

    def jpeg_sizes(self, files: list[memoryview], /) -> list[tuple[int, int] | None]:
        """Each file's height and width."""

    def check_jpegs(self, files: Sequence[bytes | memoryview], /) -> list[bytes | None]:
        """Validate each JPEG, and return its seek points: empty for a small file, and None for one with any flaw."""

    def decode_jpegs(
        self,
        files: Sequence[bytes | memoryview],
        out: NDArray[Any],
        placements: NDArray[Any] = ...,
        seek_points: Sequence[bytes | memoryview] = ...,
        /,
    ) -> bytes:
        """Decode each file into its row of `out`. Returns one byte for each file: 1 if it was decoded.

        With `placements`, which holds `Placement.numbers` for each as float64, a file is cropped, scaled and mirrored
        on the way. The row's margins are left as they are. Seek points that aren't the file's own are ignored.
        """

    def place_pixels(self, image: NDArray[Any], placement: NDArray[Any], out: NDArray[Any], /) -> bool:
        """Crop, scale and mirror as `decode_jpegs` does, for a decoded image of one or three channels."""

    def draw_crops(
        self,
        seeds: NDArray[Any],
        scale: tuple[float, float],
        ratio: tuple[float, float],
        flip: bool,
        placements: NDArray[Any],
        /,
    ) -> None:
        """Fill in a random crop window and flip for each placement that has a size, from its uint64 seed."""

    def unfilter_png(self, rows: bytes, out: NDArray[Any], /) -> bool:
        """Undo PNG's row filters into `out`. Returns False if a row has an invalid filter type."""

    def read_chunks(self, chunks: list[tuple[memoryview, bool, bytes | None, NDArray[Any]]], /) -> bytes:
        """Read Parquet column chunks, given as (chunk, is zstd, each value's prefix, out). Returns 1 for each one read.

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
    """Load the kernels when this package runs from a zip, as on Spark's executors. Python can't import them from it."""
    import importlib.resources
    import importlib.util

    packed = importlib.resources.files(__package__) / "kernels.abi3.so"
    if not packed.is_file():
        return None
    with importlib.resources.as_file(packed) as path:
        spec = importlib.util.spec_from_file_location(_MODULE, path)
        return cast(Kernels, importlib.util.module_from_spec(spec)) if spec else None
