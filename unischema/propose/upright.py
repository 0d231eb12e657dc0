"""Whether annotations were drawn before or after their photos' EXIF rotation. That is decided once for a dataset."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unischema.propose.boxes import as_boxes, lie_inside
from unischema.propose.proposal import Field, Proposal
from unischema.propose.sampling import Sampled
from unischema.propose.values import both_sizes, header_of
from unischema.schema.codecs.ndarray import read_npy
from unischema.schema.images import geometry
from unischema.schema.images.exif import unknown_orientation
from unischema.schema.images.geometry import Size
from unischema.schema.images.raster import Header
from unischema.sources.layouts.base import ImageLayout


def settle_upright(
    proposal: Proposal, sampled: Sampled, values: Mapping[str, Sequence[Any]], heads: Sequence[Header | None]
) -> None:
    """Set `upright` from the sampled photos that have a rotation. `values` are by field; `heads` are by sample."""
    kind = proposal.source["type"]
    if kind == "yolo":  # YOLO's tools all apply the EXIF rotation
        return
    turned = {
        row: (both_sizes(head), own)
        for row, head in enumerate(heads)
        if head and head.orientation != 1 and (own := _annotations(proposal, values, row))
    }
    evidence = _evidence(turned, sampled, are_fractions=str(proposal.source.get("box")).startswith("rel_"))
    if len(evidence) == 1:
        ((upright, place),) = evidence.items()
        proposal.source["upright"] = upright
        way = "as viewers show them" if upright else "as they are stored"
        proposal.notes.append(f"Photos with an EXIF rotation were annotated {way}, as {place} shows.")
    elif evidence:
        proposal.undecided.append(
            f"{evidence[True]} was annotated after its EXIF rotation, but {evidence[False]} before. Annotate all "
            "photos in one way; or, if only the declared sizes are wrong, set `upright` in the source to true or false."
        )
    elif kind == "tfrecord":  # TensorFlow ignores the rotation, as a run does by default
        return
    elif turned:
        proposal.undecided.append(str(unknown_orientation().at(source=sampled.places[min(turned)])))
    # Annotated layouts never assume an orientation, so only the other sources need `unknown`.
    elif not (isinstance(sampled.source, ImageLayout) and sampled.source.followers):
        proposal.source["upright"] = "unknown"


_Annotations = list[tuple[Field, Any]]


def _annotations(proposal: Proposal, values: Mapping[str, Sequence[Any]], row: int) -> _Annotations:
    """The annotations of a sample that have to be rotated with its photo."""
    found = []
    for name, field in proposal.fields.items():
        value = values[name][row]
        moves = "follows" in field.rule and not field.rule.get("per_object") and value is not None
        if moves and (mask_size(value) if field.is_mask else len(value)):
            found.append((field, value))
    return found


def _evidence(
    turned: Mapping[int, tuple[tuple[Size, Size], _Annotations]], sampled: Sampled, are_fractions: bool
) -> dict[bool, str]:
    """One example photo for each value of `upright` that has evidence. Relative boxes give no evidence."""
    drawn: dict[bool, str] = {}
    declared: dict[bool, str] = {}
    sizes_mislead = False
    for row, (sizes, own) in turned.items():
        if sizes[0] == sizes[1]:
            continue
        shown = {_lies_upright(value, field, sizes) for field, value in own if not are_fractions}
        drawn |= {upright: sampled.places[row] for upright in shown if upright is not None}
        if (size := _declared_size(sampled.samples[row])) in sizes:
            declared[size == sizes[1]] = sampled.places[row]
            sizes_mislead |= (size != sizes[1]) in shown  # some tools show a photo upright, but write its stored size
    return drawn if sizes_mislead else declared | drawn


def _lies_upright(value: Any, field: Field, sizes: tuple[Size, Size]) -> bool | None:
    """Whether an annotation fits only the photo as it is shown, or only as it is stored. None if it doesn't tell."""
    if field.is_mask or field.rule.get("instances"):
        fits = [mask_size(value if field.is_mask else value[0]) == size for size in sizes]
    elif field.rule.get("box") in geometry.BOX_FORMATS and (boxes := as_boxes([value])):
        fits = [bool(lie_inside(boxes[0], field.rule["box"], size).all()) for size in sizes]
    else:
        return None
    return fits[1] if fits[0] != fits[1] else None


def mask_size(mask: Any) -> Size | None:
    """A mask's height and width. None for a file with its own EXIF rotation, as its orientation is then known."""
    if head := header_of(mask):
        return (head.height, head.width) if head.orientation == 1 else None
    with contextlib.suppress(ValueError):  # such as lists of differing lengths
        shape = np.shape(read_npy(mask) if isinstance(mask, bytes) else mask)
        return (shape[0], shape[1]) if len(shape) > 1 else None
    return None


def _declared_size(sample: dict[str, Any]) -> Size | None:
    sides = [sample.get(side, sample.get(f"image/{side}")) for side in ("height", "width")]
    numbers = [int(side) for side in sides if isinstance(side, int | np.integer)]
    return (numbers[0], numbers[1]) if len(numbers) == 2 else None
