"""Write a small, made-up folder of files for the guides in docs/guides, laid out as real data would be."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"blue": (40, 80, 220), "green": (40, 180, 70), "red": (220, 50, 40)}
VOWELS = {"ah": (730, 1090), "ee": (270, 2290), "oo": (300, 870)}
"""Each vowel's two formants, in Hz: the frequencies that the mouth amplifies."""


def noise(rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(rng.integers(90, 160, (*rng.integers(64, 128, 2), 3), np.uint8))


def new_file(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def photos(folder: Path, rng: np.random.Generator) -> None:
    """200 JPEGs of mixed sizes, in class folders of unequal size. The class is the colour of a disc."""
    for name, count in (("blue", 120), ("green", 60), ("red", 20)):
        for number in range(count):
            image = noise(rng)
            x, y = image.width // 2, image.height // 2
            ImageDraw.Draw(image).ellipse((x - 25, y - 25, x + 25, y + 25), COLOURS[name])
            image.save(new_file(folder / name / f"{number}.jpg"))


def shapes(folder: Path, rng: np.random.Generator) -> None:
    """40 JPEGs of one to three squares, with boxes and masks in Pascal VOC's layout."""
    for number in range(40):
        image, objects = noise(rng), ""
        mask = Image.new("P", image.size)
        mask.putpalette([0, 0, 0, *np.concatenate(list(COLOURS.values())).tolist()])
        for column in range(1 + number % 3):
            label, x, y = int(rng.integers(3)), 2 + 20 * column, int(rng.integers(image.height - 18))
            name = list(COLOURS)[label]
            ImageDraw.Draw(image).rectangle((x, y, x + 17, y + 17), COLOURS[name])
            ImageDraw.Draw(mask).rectangle((x, y, x + 17, y + 17), label + 1)
            corners = f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + 18}</xmax><ymax>{y + 18}</ymax>"
            objects += f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>"
        size = f"<size><width>{image.width}</width><height>{image.height}</height></size>"
        image.save(new_file(folder / "JPEGImages" / f"{number}.jpg"))
        mask.save(new_file(folder / "SegmentationClass" / f"{number}.png"))
        new_file(folder / "Annotations" / f"{number}.xml").write_text(f"<annotation>{size}{objects}</annotation>")


def vowels(folder: Path, rng: np.random.Generator) -> None:
    """300 FLAC files of synthetic vowels, from 0.5 to 3 seconds long, in class folders below train and test."""
    import soundfile

    for split, count in (("train", 80), ("test", 20)):
        for name, formants in VOWELS.items():
            for number in range(count):
                times = np.arange(rng.integers(8_000, 48_000), dtype=np.float32) / 16_000
                harmonics = np.float32(rng.uniform(100, 200)) * np.arange(1, 25, dtype=np.float32)
                gains = sum(np.exp(-(((harmonics - formant) / 120) ** 2)) for formant in formants)
                voice = gains @ np.sin(2 * np.pi * harmonics[:, None] * times) / gains.sum()
                sound = 0.5 * voice + rng.normal(0, 0.01, len(times))
                soundfile.write(new_file(folder / split / name / f"{number}.flac"), sound, 16_000)


def videos(folder: Path, rng: np.random.Generator) -> None:
    """8 MP4 files of 3 seconds, in class folders. The class is the direction in which the picture moves."""
    import av

    for name, step in (("left", -1), ("right", 1)):
        for number in range(4):
            pixels = np.asarray(noise(rng).resize((96, 64)))
            with av.open(new_file(folder / name / f"{number}.mp4"), "w") as container:
                stream = container.add_stream("libx264", 25, width=96, height=64)
                for frame in range(75):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels, step * frame, 1), "rgb24")))
                container.mux(stream.encode(None))


def main() -> None:
    kinds = {write.__name__: write for write in (photos, shapes, vowels, videos)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds, help="what to write")
    parser.add_argument("folder", type=Path, help="where to write it")
    arguments = parser.parse_args()
    if any(arguments.folder.glob("*")):
        parser.error(f"{arguments.folder} already holds files. Name another folder, or remove this one.")
    kinds[arguments.kind](arguments.folder, np.random.default_rng(0))


if __name__ == "__main__":
    main()
