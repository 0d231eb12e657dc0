"""Which fields are masks and boxes, and how they lie on their image. These rules are the same for every format."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from unischema.propose.boxes import USUAL_FORMATS, Boxes, as_boxes, fitting_formats
from unischema.propose.mask_colors import decoded, settle_colors
from unischema.propose.proposal import Field, Proposal
from unischema.propose.sampling import Sampled
from unischema.propose.survey import Survey, is_named_for_masks
from unischema.propose.upright import mask_size, settle_upright
from unischema.propose.values import both_sizes, header_of, upright_size
from unischema.schema.dtypes import NUMBERS
from unischema.schema.images import geometry, masks
from unischema.schema.images.raster import Header

_NAMED_FOR_BOXES = re.compile("box|(?<![a-z])(rects?|rois?|bounds)(?![a-z])", re.IGNORECASE)
_OF_OBJECTS = re.compile("label|categor|class|area|crowd", re.IGNORECASE)
_OF_KEYPOINTS = re.compile("keypoint|landmark", re.IGNORECASE)
_OF_POINTS = re.compile("keypoint|landmark|polygon|segmentation", re.IGNORECASE)
_FEW_COLORS = 64


def link_followers(proposal: Proposal, sampled: Sampled, survey: Survey) -> str | None:
    """Give masks, boxes and their labels the rules that make them follow an image. Returns that image's field."""
    fields = proposal.fields
    values = {name: sampled.values(*field.entries(name)) for name, field in fields.items()}
    if (image := _leader(fields)) is None:
        return None
    heads = list(map(header_of, values[image]))
    for name, field in fields.items():
        if name != image and "follows" not in field.rule and _is_mask(name, field, values[name], values[image]):
            field.rule, field.note = {"from": field.entries(name)[0]} | field.rule | {"follows": image}, ""
            field.declared["shape"][:2] = fields[image].declared["shape"][:2]
            field.declared |= {} if field.declared.get("codec") in ("jpeg", "png") else {"codec": "ndarray"}
        elif "follows" not in field.rule and _are_instance_masks(values[name], heads):
            field.rule |= {"follows": image, "instances": True}
            field.declared |= {"dtype": "uint8", "shape": [None, None, None], "codec": "ndarray_compressed"}
        elif "follows" not in field.rule and (points := _keypoint_format(name, field, values[name])):
            field.rule |= {"follows": image, "keypoints": points}
            field.declared["shape"][-1] = len(points)
    _settle_mask_files(values, proposal, survey)
    for name, field in fields.items():
        if _NAMED_FOR_BOXES.search(name) and "follows" not in field.rule and (boxes := as_boxes(values[name])):
            _link_boxes(name, image, boxes, heads, proposal)
    for name in [name for name, field in fields.items() if "box" in field.rule and field.rank == 2]:
        _link_values_of_objects(name, image, values, proposal)
    if not any("follows" in field.rule for field in fields.values()):
        return None
    settle_upright(proposal, sampled, values, heads)
    return image


def _settle_mask_files(values: dict[str, list[Any]], proposal: Proposal, survey: Survey) -> None:
    """Declare the masks that come as image files: as ids in one channel, or else in their colours."""
    fields = {
        name: each for name, each in proposal.fields.items() if each.is_mask and each.declared["codec"] != "ndarray"
    }
    heads = {name: list(filter(None, map(header_of, values[name]))) for name in fields}
    colored = [name for name in fields if any(each.channels > 1 or each.palette for each in heads[name])] or list(
        fields
    )
    are_ids = settle_colors([each for name in colored for each in values[name]], proposal, survey)
    if len(colored) < len(fields) and proposal.source.get("mask_colors", "grey") not in ("grey", "voc"):
        del proposal.source["mask_colors"]  # the option would also apply to grey masks, such as depth maps
        are_ids = False
    for name, field in fields.items():
        shape = [*field.declared["shape"][:2], *([3] if name in colored and not are_ids else [])]
        dtype = "uint16" if any(each.dtype != "uint8" for each in heads[name]) else "uint8"
        field.declared |= {"dtype": dtype, "shape": shape, "codec": "png"}


def _leader(fields: dict[str, Field]) -> str | None:
    """The image that others may follow: the one that a rule names, or else the likeliest photo."""
    named = [field.rule["follows"] for field in fields.values() if "follows" in field.rule]
    images = [name for name, field in fields.items() if field.declared.get("codec") in ("jpeg", "png")]

    def unlike_a_photo(name: str) -> tuple[bool, ...]:
        return (
            name != "image",
            is_named_for_masks(name),
            fields[name].rank == 2,
            fields[name].declared["codec"] == "png",
        )

    return next(iter(named), None) or min(images, key=unlike_a_photo, default=None)


def _is_mask(name: str, field: Field, values: Sequence[Any], images: Sequence[Any]) -> bool:
    """Whether a field is named for masks; or is as large as its image, and has one channel or few colours."""
    pairs = [
        (value, head) for value, head in zip(values, map(header_of, images), strict=True) if head and value is not None
    ]
    if not pairs or field.rank not in (2, 3) or field.declared["dtype"] not in NUMBERS:
        return False
    if field.declared.get("codec") not in ("jpeg", "png"):
        return all(mask_size(value) in both_sizes(head) and min(head.height, head.width) > 4 for value, head in pairs)
    if is_named_for_masks(name):
        return True
    own = [(mask, head) for value, head in pairs if (mask := header_of(value))]
    if not own or not all(mask.format != "jpeg" and upright_size(mask) in both_sizes(head) for mask, head in own):
        return False
    if all(mask.palette or mask.channels == 1 for mask, _ in own):
        return True
    in_mask, in_image = (
        max((len(masks.colors_in(masks.color_and_alpha(raster)[0])) for raster in decoded(each[:8])), default=0)
        for each in (values, images)
    )
    return in_mask <= _FEW_COLORS and in_image > 2 * in_mask


def _are_instance_masks(values: Sequence[Any], heads: Sequence[Header | None]) -> bool:
    """Whether these are lists of files, each of one channel and as large as its image."""
    lists = [(value, head) for value, head in zip(values, heads, strict=True) if head and isinstance(value, list)]
    found = [(header_of(each), head) for value, head in lists for each in value[:4]]
    return bool(found) and all(
        mask
        and mask.format != "jpeg"
        and (mask.channels == 1 or mask.palette)
        and upright_size(mask) in both_sizes(head)
        for mask, head in found
    )


def _keypoint_format(name: str, field: Field, values: Sequence[Any]) -> str | None:
    """For a field that is named for keypoints, and holds them in pixels as (N, K, 2) or (N, K, 3)."""
    is_array = field.rank == 3 and field.declared.get("codec") != "list" and field.declared["dtype"].startswith("float")
    if not is_array or not _OF_KEYPOINTS.search(name):
        return None
    points = [np.asarray(each) for each in values if each is not None and np.size(each)]
    widths = {each.shape[-1] for each in points} if all(each.ndim == 3 for each in points) else set()
    are_pixels = any(each[..., :2].max() > 1.5 for each in points)
    return {2: "xy", 3: "xyv"}.get(widths.pop()) if are_pixels and len(widths) == 1 else None


def _link_boxes(name: str, image: str, boxes: list[Boxes], heads: list[Header | None], proposal: Proposal) -> None:
    field, formats = proposal.fields[name], fitting_formats(boxes, heads, USUAL_FORMATS)
    is_one_box = field.rank == 1 and all(
        len(each) == 1 for each in boxes if len(each) or not field.declared.get("nullable")
    )
    if field.rank != 2 and not is_one_box and proposal.source["type"] != "tfrecord":  # tfrecord reshapes flat lists
        proposal.notes.append(
            f"If {name!r} holds boxes, shape them as (N, 4) in a `transform`, so that they can follow."
        )
        return
    field.declared["shape"] = [4] if is_one_box else [None, 4]
    field.declared |= {} if field.declared["dtype"].startswith("float") else {"dtype": "float32"}
    if field.declared.get("codec") == "list":
        del field.declared["codec"]
    field.rule |= {"follows": image, "box": formats[0] if len(formats) == 1 else geometry.UNKNOWN_BOXES}
    if len(formats) == 1:
        proposal.notes.append(f"Check `box` for {name!r}: only as {formats[0]} do its boxes lie within their images.")
    else:
        proposal.notes.append(
            f"Set `box` for {name!r}: {' and '.join(formats) + ' fit alike' if formats else 'no usual format fits'}. "
            "While it is unknown, the boxes are stored as they are, and their images can't be resized or turned."
        )


def _link_values_of_objects(boxes: str, image: str, values: dict[str, list[Any]], proposal: Proposal) -> None:
    """Lists that have a value for each box are dropped with the boxes that a crop cuts off."""

    def lengths(name: str) -> list[int]:
        return [len(each) if isinstance(each, list | np.ndarray) else int(each is not None) for each in values[name]]

    counts = list(map(len, as_boxes(values[boxes]) or ()))
    group = boxes.rpartition("/")[0] or ("image/object" if proposal.source["type"] == "tfrecord" else None)
    for name, field in proposal.fields.items():
        if "follows" in field.rule or not field.rank or field.declared["shape"][0] is not None:
            continue
        if field.declared.get("codec") != "list" and (name.startswith(f"{group}/") or _OF_OBJECTS.search(name)):
            field.rule |= {"follows": image, "per_object": True} if lengths(name) == counts else {}
        if _OF_POINTS.search(name) and field.declared["dtype"] not in ("str", "bytes"):
            proposal.notes.append(
                f"If {name!r} holds points, they don't move with the image until you set `keypoints`."
            )
