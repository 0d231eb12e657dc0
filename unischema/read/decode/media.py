"""The step that decodes clips of sound and video, and scales a video's frames to the reader's `image_size`."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unischema.dataset.media_cells import media_in
from unischema.dataset.table import Table
from unischema.errors import DataError, UsageError
from unischema.options import check_keys
from unischema.read.decode import batches
from unischema.read.decode.cells import Column, Rows, SideIndexOf, as_loose
from unischema.read.decode.clip import Clip
from unischema.read.decode.image_size import Method, as_method, as_size, placement
from unischema.read.decode.layout import OutputLayout
from unischema.read.decode.step import Step, StepInput
from unischema.schema import Unischema, UnischemaField, columns
from unischema.schema.codecs import video
from unischema.schema.codecs.audio import AudioCodec
from unischema.schema.codecs.media import Facts, MediaCodec
from unischema.schema.codecs.video import VideoCodec
from unischema.schema.images import resample
from unischema.schema.media.files import Cell
from unischema.schema.ragged import Batch
from unischema.threads import STORE_THREADS, map_in_threads

_LONG_FILE_BYTES = 2 << 20
"""Where files are this large on average, a clip fetches only the blocks of its file that the decoder asks for."""


@dataclass(frozen=True)
class _Cut:
    stored: UnischemaField
    clip: Clip | None
    method: Method | None

    @property
    def field(self) -> UnischemaField:
        """The field as the reader yields it."""
        codec, shape = self.stored.stored_codec, self.stored.shape
        if isinstance(codec, AudioCodec):
            shape = (self.clip.sample_count(codec.sample_rate) if self.clip else None, *shape[1:])
        else:
            size = as_size(self.method.size) if self.method else shape[1:3]
            shape = (self.clip.frame_count if self.clip else None, *size, 3)
        return UnischemaField(self.stored.name, self.stored.numpy_dtype, shape, nullable=self.stored.nullable)


class DecodeClips(Step):
    def __init__(self, given: StepInput) -> None:
        table, options = given.table, given.options
        self._cuts = _cuts(given)
        self.decodes = {cut.stored.name for cut in self._cuts}
        lengths = {f"{cut.stored.name}_length": cut.stored.name for cut in self._cuts if cut.clip}
        if taken := lengths.keys() & given.schema.fields.keys():
            raise UsageError(
                f"`clip` adds the field {min(taken)!r}, which is read already. Leave that out of schema_fields."
            )
        fields = given.schema.fields | {cut.stored.name: cut.field for cut in self._cuts}
        fields |= {name: UnischemaField(name, "int64") for name in lengths}
        self.layout, self.made_from = OutputLayout(Unischema(given.schema.name, fields.values())), lengths
        are_long = table.group_bytes.sum() >= _LONG_FILE_BYTES * table.num_rows and not options.is_cached
        indexed = {name for name in self.decodes if table.indexed_columns.get(name) == 0 and name in table.side_indexed}
        self._fetched_here = indexed & set(lengths.values()) if are_long else set()
        self._table: Table | None = table if self._fetched_here else None
        names = sorted(self.decodes - self._fetched_here)
        side_indexes = [SideIndexOf(name, at_any_cost=True) for name in names if name in table.side_indexed]
        self.encoded = list[Column]([*names, *side_indexes])
        starts = (cut.clip.start == "random" for cut in self._cuts if cut.clip)
        self.is_random = any(starts) or any(cut.method and cut.method.is_random for cut in self._cuts)

    def __call__(self, rows: Rows, seeds: NDArray[np.uint64], batch_size: int | None) -> dict[str, Batch]:
        decoded: dict[str, Batch] = {}
        for cut in self._cuts:
            try:
                decoded |= self._decode(cut, rows, seeds.tolist() or [0] * len(rows.row_ids))
            except DataError as error:
                raise error.at(field=cut.stored.name) from None
        return decoded

    def _decode(self, cut: _Cut, rows: Rows, seeds: list[int]) -> dict[str, Batch]:
        field, files = cut.field, self._files(cut.stored, rows)
        batch, nulls = batches.empty_batch(field, len(files)), np.array([each is None for each in files])
        if nulls.any() and not field.nullable:
            raise DataError("it holds nulls, but isn't nullable. Declare it nullable.")

        def fill(row: int) -> int:
            if (file := files[row]) is None:
                batch[row] = 0 if field.is_fixed_shape else None
                return 0
            is_sound = isinstance(cut.stored.stored_codec, AudioCodec)
            batch[row], length = (_sound if is_sound else _video)(cut, *file, seeds[row])
            return length

        waits = self._table is not None and self._table.is_remote
        lengths = np.array(map_in_threads(fill, range(len(files)), STORE_THREADS if waits else 1), np.int64)
        values = columns.masked(batch, nulls) if field.nullable else batch
        return {field.name: values, f"{field.name}_length": lengths} if cut.clip else {field.name: values}

    def _files(self, field: UnischemaField, rows: Rows) -> list[tuple[Cell, Facts] | None]:
        if self._table and field.name in self._fetched_here:
            return [media_in(self._table, field.name, np.array([row]))[0] for row in rows.row_ids.tolist()]
        codec: Any = field.stored_codec
        cells, stored = as_loose(rows.encoded[field.name]), rows.side_indexes(field.name)
        indexes = map(codec.checked_side_index, cells.views, stored) if stored else [b""] * len(cells)
        each = zip(cells.views, indexes, cells.nulls.tolist(), strict=True)
        return [None if is_null else (Cell.of(cell), codec.facts(cell, index)) for cell, index, is_null in each]


def _sound(cut: _Cut, cell: Cell, facts: Facts, seed: int) -> tuple[NDArray[Any], int]:
    codec: Any = cut.stored.stored_codec
    assert cut.clip
    count, length = cut.clip.sample_count(codec.sample_rate) or 0, codec.length(facts)
    start = cut.clip.first_of(length - count + 1, seed)
    samples = codec.samples(cut.stored, cell, facts, start, min(start + count, length))
    padding = [(0, count - len(samples))] + [(0, 0)] * (samples.ndim - 1)
    return np.pad(samples, padding) if len(samples) < count else samples, len(samples)


def _video(cut: _Cut, cell: Cell, facts: Facts, seed: int) -> tuple[NDArray[Any], int]:
    times, size = video.frame_times(facts), video.upright_size(facts)
    positions = (
        cut.clip.frame_positions(times, Fraction(*facts["time_base"]), seed) if cut.clip else range(len(times) - 1)
    )
    place = placement(cut.method, as_size(cut.method.size), size, seed) if cut.method else None
    frames = video.blank_frames((cut.clip and cut.clip.frame_count) or len(positions), place.canvas if place else size)
    for number, pixels in enumerate(VideoCodec().frames(cell, facts, positions)):
        if place and cut.method:
            resample.place_into(
                frames[number], np.ascontiguousarray(pixels), place, smooth=cut.method.smooth, reduction=1
            )
        else:
            frames[number] = pixels
    return frames, len(positions)


def _cuts(given: StepInput) -> list[_Cut]:
    stored, clip, image_size = given.table.schema.fields, given.options.clip, given.options.image_size
    media = {name: each for name, each in stored.items() if isinstance(each.stored_codec, MediaCodec)}
    if isinstance(clip, Mapping):
        check_keys(clip, media, "`clip` names the fields of sound and video")
    clips = clip if isinstance(clip, Mapping) else dict.fromkeys(media if clip is not None else (), clip)
    if wrong := [each for each in (clips.values() or [clip or Clip(1)]) if not isinstance(each, Clip)]:
        raise UsageError(
            f"`clip` takes a Clip, such as Clip(seconds=2), or a dict of those by field; not {wrong[0]!r}."
        )
    cuts = []
    for name, field in media.items():
        own, size = clips.get(name), image_size.get(name) if isinstance(image_size, Mapping) else image_size
        if isinstance(codec := field.stored_codec, AudioCodec):
            if own and not own.sample_count(codec.sample_rate) and isinstance(clip, Mapping):
                raise UsageError(f"{name!r} is sound, which has no frames. Give its Clip `seconds`.")
            own, size = own if own and own.sample_count(codec.sample_rate) else None, None
        if name in given.undecoded and (own or size is not None):
            cuts.append(_Cut(field, own, None if size is None else as_method(size)))
    if clip is not None and not any(cut.clip for cut in cuts):
        raise UsageError("`clip` is set, but none of the fields being read is sound or video that it applies to.")
    return cuts
