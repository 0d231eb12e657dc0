"""show: samples as text, and their images in a window or as files."""

import io
import select
import sys
from dataclasses import dataclass
from typing import Any

from unischema.errors import UsageError
from unischema.options import require, suggest
from unischema.tar import places
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, first_of, printable, sample_error

_SHOWN_CHARACTERS = 60


def describe(sample: TarSample) -> str:
    """A sample as text: one line for each field, then an empty line."""
    values = {name: repr(data[:_SHOWN_CHARACTERS])[:_SHOWN_CHARACTERS] for name, data in sample.entries.items()}
    values |= {"__key__": sample.key, "__source__": sample.origin}
    return "".join(f"{printable(name):20}\t{printable(values[name])}\n" for name in sorted(values)) + "\n"


@dataclass(frozen=True, slots=True)
class Display:
    panels: list[list[str]]
    """For each panel, the fields that may fill it."""
    normalize: bool = False
    cmap: str = "gray"
    delay: float = 100_000
    use_keyboard: bool = False
    save_folder: str | None = None


class Viewer:
    def __init__(self, display: Display, reading: Reading) -> None:
        self._display = display
        self._reading = reading
        self._shown = 0
        matplotlib = require("matplotlib", "show", "Showing images")
        if display.cmap not in matplotlib.colormaps:
            raise UsageError(f"There is no colour map {display.cmap!r}. {suggest(display.cmap, matplotlib.colormaps)}")
        if display.save_folder is not None:
            self._figure: Any = require("matplotlib.figure", "show", "Showing images").Figure()
            return
        self._pyplot = require("matplotlib.pyplot", "show", "Showing images")
        self._figure = self._pyplot.figure()
        if self._figure.canvas.required_interactive_framework is None:
            self._pyplot.close(self._figure)
            raise UsageError("There is no display to show images on. Write them to files with --save FOLDER.")
        self._pyplot.show(block=False)

    def show(self, sample: TarSample) -> bool:
        """Draw a sample and wait. False once the user has closed the window."""
        display = self._display
        self._figure.clear()
        self._figure.suptitle(printable(sample.key), parse_math=False)
        lowered = TarSample(sample.key, {name.lower(): data for name, data in sample.entries.items()})
        for position, names in enumerate(display.panels, 1):
            if found := first_of(lowered, names):
                axes = self._figure.add_subplot(1, len(display.panels), position)
                axes.set_title(found[0], parse_math=False)
                pixels = self._pixels(sample, *found)
                fixed_range = {"vmin": 0, "vmax": 255} if pixels.dtype == "uint8" else {}
                axes.imshow(pixels, cmap=display.cmap, **fixed_range)
        self._shown += 1
        if display.save_folder is not None:
            picture = io.BytesIO()
            self._figure.savefig(picture, format="png")
            name = f"{display.save_folder}/{self._shown - 1:06d}.png"
            with places.open_output(name, self._reading.storage) as stream:
                stream.write(picture.getvalue())
            return True
        self._figure.canvas.mpl_connect("close_event", lambda event: self._figure.canvas.stop_event_loop())
        self._figure.waitforbuttonpress(timeout=0.001 if display.use_keyboard else max(display.delay, 0.001))
        return bool(self._pyplot.fignum_exists(self._figure.number))

    def _pixels(self, sample: TarSample, name: str, data: bytes) -> Any:
        import numpy as np
        from PIL import Image

        try:
            with Image.open(io.BytesIO(data)) as image:
                as_it_is = image.mode in ("L", "RGB", "RGBA", "F") or image.mode.startswith("I")
                pixels: Any = np.asarray(image if as_it_is else image.convert("RGB"))
        except Exception as error:  # decoders raise many kinds
            raise sample_error(sample, f"its {name} is no image that can be shown ({error}).") from None
        if not self._display.normalize:
            return pixels
        pixels = pixels.astype(float) - pixels.min()
        return pixels / (pixels.max() or 1)


def wait_for_enter(seconds: float) -> None:
    """Reads the terminal, since standard input may be the archive."""
    sys.stdout.flush()
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            if select.select([terminal], [], [], seconds)[0]:
                terminal.readline()
    except OSError:
        raise UsageError("--use-keyboard needs a terminal. Leave it out.") from None
