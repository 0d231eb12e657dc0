"""mix: a weighted random interleaving of several sources, as a YAML file describes it."""

import contextlib
import io
import math
import random
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any

from unischema.errors import DataError, UsageError
from unischema.options import check_count, check_keys
from unischema.storage import urls
from unischema.tar import places
from unischema.tar.reader import Samples
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, note, sample_error
from unischema.tartools.shuffling import buffered_shuffle, random_stream
from unischema.text.yaml_text import parse_yaml

Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class MixSource:
    shards: list[str]
    weight: float = 1
    probability: float = 1
    nstreams: int = 1
    nrepeats: int = 1
    shuffle: int = 0
    allow_missing: bool = False
    convert: Pairs = ()
    rename: Pairs = ()


@dataclass(frozen=True, slots=True)
class Mix:
    sources: list[MixSource]
    shuffle: int = 0


def load_mix(name: str, reading: Reading) -> Mix:
    where = places.label(name)
    with places.open_input(name, reading.storage) as stream:
        try:
            document = parse_yaml(stream.read(), where)
        except DataError as error:
            raise UsageError(str(error)) from None
    if not isinstance(document, Mapping):
        raise UsageError(f"{where} must be a mapping with a list under `sources`.")
    check_keys(document, ("sources", "shuffle"), where)
    if not isinstance(document.get("sources"), list) or not document["sources"]:
        raise UsageError(f"{where}: `sources` must list at least one source, each with its `shards`.")
    check_count(document.get("shuffle", 0), f"{where}: shuffle", minimum=0)
    sources = [_source(given, f"{where}: source {number}") for number, given in enumerate(document["sources"], 1)]
    if not any(source.weight for source in sources):
        raise UsageError(f"{where}: every weight is 0. Give one source a weight.")
    return Mix(sources, document.get("shuffle", 0))


def mixed(mix: Mix, seed: int, drain: bool, reading: Reading) -> Samples:
    """Yield the mixed samples. Ends when a drawn source has run out or, with `drain`, when all have."""
    with contextlib.closing(_drawn(mix, seed, drain, reading)) as samples:
        yield from buffered_shuffle(samples, mix.shuffle, random_stream(seed, "output"))


def _drawn(mix: Mix, seed: int, drain: bool, reading: Reading) -> Samples:
    rng = random_stream(seed, "draws")
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(contextlib.closing(_passes(source, random_stream(seed, "source", number), reading)))
            for number, source in enumerate(mix.sources)
        ]
        weights = [source.weight for source in mix.sources]
        while any(weights):
            (number,) = rng.choices(range(len(streams)), weights)
            source, sample = mix.sources[number], next(streams[number], None)
            if sample is None:
                weights[number] = 0
                if not drain and any(weights):
                    note(f"stopped, as source {number + 1} has run out; --drain goes on with the others")
                    return
            elif rng.random() < source.probability:
                try:
                    yield _renamed(_converted(sample, source.convert), source.rename)
                except DataError as error:
                    reading.fail(error)


def _passes(source: MixSource, rng: random.Random, reading: Reading) -> Samples:
    shards = reading.shards(source.shards)
    converted = {new for _, new in source.convert}
    unseen = {old for old, _ in source.convert} | {old for old, _ in source.rename if old not in converted}
    for _ in range(source.nrepeats):
        if source.shuffle:
            rng.shuffle(shards)
        readers = (reading.samples(name, source.allow_missing) for name in shards)
        with contextlib.closing(_interleaved(readers, min(source.nstreams, len(shards)), rng)) as samples:
            for sample in buffered_shuffle(samples, source.shuffle, rng):
                unseen.difference_update(sample.entries)
                yield sample
    for name in sorted(unseen):
        note(f"no sample of {urls.redact(source.shards[0])} has a field {name!r} to convert or rename")


def _interleaved(readers: Iterator[Samples], width: int, rng: random.Random) -> Samples:
    active = list(islice(readers, width))
    try:
        while active:
            place = rng.randrange(len(active))
            if (sample := next(active[place], None)) is None:
                active[place : place + 1] = islice(readers, 1)
            else:
                yield sample
    finally:
        for reader in active:
            reader.close()


def _converted(sample: TarSample, conversions: Pairs) -> TarSample:
    for old, new in conversions:
        if old not in sample.entries:
            continue
        if new != old and new in sample.entries:
            raise sample_error(sample, f"converting {old!r} would replace its {new!r}. Convert to another name.")
        try:
            sample.entries[new] = _encoded_as(sample.entries.pop(old), _image_format(new) or "")
        except Exception as error:  # decoders raise many kinds
            raise sample_error(sample, f"its {old!r} can't be converted to {new!r} ({error}).") from None
    return sample


def _encoded_as(data: bytes, image_format: str) -> bytes:
    from PIL import Image, ImageOps

    with Image.open(io.BytesIO(data)) as original:
        original.load()
        if original.format == image_format:
            return data
        image = ImageOps.exif_transpose(original) or original  # the new file won't carry the rotation
        if image.mode.startswith(("I", "F")) and image_format not in ("PNG", "TIFF", "PPM"):
            raise ValueError(f"{image_format} can't hold more than 8 bits a channel")
        if image_format in ("JPEG", "PPM", "BMP") and image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        elif image.mode in ("CMYK", "YCbCr") or (image.mode == "P" and image_format in ("JPEG", "PPM")):
            image = image.convert("RGB")
        encoded = io.BytesIO()
        image.save(encoded, image_format, quality=95)
    return encoded.getvalue()


def _image_format(field: str) -> str | None:
    from PIL import Image

    image_format = Image.registered_extensions().get("." + field.rpartition(".")[2])
    return image_format if image_format in Image.SAVE else None


def _renamed(sample: TarSample, renames: Pairs) -> TarSample:
    """Apply all the renames at once, so that two fields can swap names."""
    if not renames:
        return sample
    targets, entries = dict(renames), dict[str, bytes]()
    for old, data in sample.entries.items():
        new = targets.get(old, old)
        if new in entries:
            raise sample_error(sample, f"renaming gives it two fields {new!r}. Rename or delete the other too.")
        if new:
            entries[new] = data
    return TarSample(sample.key, entries, source=sample.source)


def _source(given: Any, where: str) -> MixSource:
    if not isinstance(given, Mapping):
        raise UsageError(f"{where} must be a mapping with `shards`, not {reprlib.repr(given)}.")
    check_keys(given, [field.name for field in fields(MixSource)], where)
    values = dict(given)
    shards = values["shards"] = [given["shards"]] if isinstance(given.get("shards"), str) else given.get("shards")
    if not shards or not isinstance(shards, list) or not all(isinstance(name, str) for name in shards):
        raise UsageError(f"{where}: `shards` must be a URL or pattern, in quotes, or a list of them.")
    for name in ("convert", "rename"):
        values[name] = tuple(_pairs(given.get(name) or [], f"{where}: {name}"))
    if isinstance(spelt := given.get("allow_missing"), str):
        values["allow_missing"] = {"yes": True, "on": True, "no": False, "off": False}.get(spelt.lower(), spelt)
    source = MixSource(**values)
    for name, highest in (("weight", math.inf), ("probability", 1)):
        value = getattr(source, name)
        if type(value) not in (int, float) or not 0 <= value <= highest or math.isinf(value):
            wanted = "from 0 to 1" if highest == 1 else "of at least 0"
            raise UsageError(f"{where}: {name} must be a number {wanted}, not {value!r}.")
    for name, lowest in (("nstreams", 1), ("nrepeats", 1), ("shuffle", 0)):
        check_count(getattr(source, name), f"{where}: {name}", lowest)
    if not isinstance(source.allow_missing, bool):
        raise UsageError(f"{where}: allow_missing must be true or false, not {source.allow_missing!r}.")
    for _, target in source.convert:
        if not _image_format(target):
            raise UsageError(f"{where}: can't convert to {target!r}. End it in an image type, such as png or jpg.")
    return source


def _pairs(given: Any, where: str) -> Iterable[tuple[str, str]]:
    """From a list of `{from: OLD, to: NEW}`, or a mapping from OLD to NEW."""
    for item in given if isinstance(given, list) else [given]:
        if not isinstance(item, Mapping):
            raise UsageError(f"{where} must list entries such as {{from: jpeg, to: jpg}}, not {reprlib.repr(item)}.")
        if "from" in item and set(item) != {"from", "to"}:
            raise UsageError(f"{where}: {dict(item)} must have just the keys `from` and `to`.")
        for old, new in [(item["from"], item["to"])] if "from" in item else item.items():
            if not isinstance(old, str) or not isinstance(new, str):
                raise UsageError(f'{where}: {old!r} and {new!r} must be field names, or "" to delete one.')
            yield old.lower(), new.lower()
