"""A source's `fields` section, checked against the schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unischema.dataset.metadata.classes import ClassMap
from unischema.dataset.metadata.manifest import Follows
from unischema.errors import UsageError, short_repr
from unischema.mapping import class_lists
from unischema.mapping.entries import EntryPath, folded
from unischema.mapping.following import check_follower
from unischema.mapping.paths import parse_path
from unischema.mapping.times import EPOCHS
from unischema.options import check_choice, check_count, check_keys
from unischema.schema import Unischema, UnischemaField
from unischema.schema.dtypes import NUMBERS
from unischema.schema.images import geometry
from unischema.schema.images.objects import KEYPOINT_FORMATS

_IMAGE_KEYS = ("fit", "max_side", "exif", "palette", "smooth")
_FOLLOWER_KINDS = ("box", "keypoints", "instances", "per_object")
_FOLLOWER_KEYS = (*_FOLLOWER_KINDS, "mirrored", "pad_value")
_KEYS = ("from", "classes", "follows", "upright", "format", "decimal", *_FOLLOWER_KEYS, *_IMAGE_KEYS)
_CHOICES = {
    "fit": geometry.FITS,
    "box": (*geometry.BOX_FORMATS, geometry.UNKNOWN_BOXES),
    "keypoints": tuple(KEYPOINT_FORMATS),
    "decimal": (".", ","),
    "exif": ("apply", "ignore"),
    "palette": ("indices", "colors"),
}


@dataclass(frozen=True, slots=True)
class Rule:
    """How one field gets its value."""

    field: UnischemaField
    origins: tuple[EntryPath, ...]
    classes: ClassMap | None = None
    fit: str | None = None
    max_side: int | None = None
    exif: str = "apply"
    palette: str | None = None
    smooth: bool | None = None
    follows: str | None = None
    box: str | None = None
    upright: bool | None = None
    """None leaves it to the source's option of that name."""
    format: str | None = None
    decimal: str | None = None
    aliases: Mapping[str, str] | None = None
    """Maps each label in the data to its class name."""
    keypoints: str | None = None
    instances: bool = False
    per_object: bool = False
    mirrored: Sequence[int] = ()
    pad_value: float = 0

    @property
    def link(self) -> Follows | None:
        return Follows(self.follows, **{key: getattr(self, key) for key in _FOLLOWER_KEYS}) if self.follows else None

    @property
    def resizes(self) -> bool:
        return self.fit is not None or self.max_side is not None

    def takes(self, entry: str) -> bool:
        return any(folded(origin.text) == folded(entry) for origin in self.origins)

    def reads(self, entry: str) -> bool:
        """Whether it takes an entry, or a value inside it."""
        return any(folded(entry) in (folded(origin.text), folded(origin.entry)) for origin in self.origins)

    def placement(self, size: geometry.Size) -> geometry.Placement:
        if self.fit:
            height, width = self.field.fixed_shape[:2]
            return geometry.fitted(size, (height, width), self.fit)
        return geometry.shrunk(size, self.max_side) if self.max_side else geometry.unchanged(size)


def can_hold_pixels(field: UnischemaField) -> bool:
    is_grid = len(field.shape) in (2, 3) and field.type_name in NUMBERS and 0 not in field.shape
    return is_grid and field.stored_codec.file_format != "audio"


def _is_integer(field: UnischemaField) -> bool:
    return field.type_name.startswith(("int", "uint"))


def parse_rules(
    section: Any,
    schema: Unischema,
    inherited: Mapping[str, Follows],
    listed_classes: Mapping[str, Any] | None = None,
) -> dict[str, Rule]:
    """A rule for every field, in schema order. `inherited` is by field, `listed_classes` by entry."""
    if not isinstance(section, Mapping):
        raise UsageError(
            f"source.fields must map field names to entries, as in `label: cls`, not {short_repr(section)}."
        )
    check_keys(section, schema.fields, "source.fields names the schema's fields")
    rules = {name: _rule(field, section.get(name, {})) for name, field in schema.fields.items()}
    for entry, names in (listed_classes or {}).items():
        for name, rule in rules.items():
            if rule.classes is None and _is_integer(rule.field) and rule.takes(entry):
                rules[name] = replace(rule, **_classes(names, rule.field, "source"))
    for name, link in inherited.items():
        if name in rules and link.image in rules and rules[name].follows is None and not rules[name].resizes:
            rules[name] = replace(rules[name], follows=link.image, **link.options)
    for rule in rules.values():
        if rule.link:
            _check_follower(rule.field, rule.link, rules)
    return rules


def _rule(field: UnischemaField, given: Any) -> Rule:
    where = f"source.fields.{field.name}"
    options = dict(given) if isinstance(given, Mapping) else {"from": given}
    check_keys(options, _KEYS, where)
    _check_values(options, where)
    _check_combination(options, field, where)
    origins = _origins(options.pop("from"), where) if "from" in options else (EntryPath(field.name, field.name),)
    if "classes" in options:
        options |= _classes(options["classes"], field, where)
    return Rule(field, origins, **options)


def _check_values(options: Mapping[str, Any], where: str) -> None:
    for key, value in options.items():
        if key in _CHOICES:
            check_choice(value, _CHOICES[key], f"{where}.{key}")
        elif key == "max_side":
            check_count(value, f"{where}.max_side")
        elif key in ("smooth", "upright", "instances", "per_object") and not isinstance(value, bool):
            raise UsageError(f"{where}.{key} must be true or false, not {value!r}.")
        elif key == "format" and not (isinstance(value, str) and (value in EPOCHS or "%" in value)):
            raise UsageError(
                f'{where}.format must be a pattern such as "%d.%m.%Y %H:%M", or one of {", ".join(EPOCHS)}; '
                f"not {value!r}."
            )
        elif key == "mirrored" and not (isinstance(value, list | tuple) and all(type(each) is int for each in value)):
            raise UsageError(f"{where}.mirrored must list places of keypoints, as in [0, 2, 1], not {value!r}.")
        elif key == "pad_value" and type(value) not in (int, float):
            raise UsageError(f"{where}.pad_value must be a number, not {value!r}.")
        elif key == "follows" and not (value and isinstance(value, str)):
            raise UsageError(f"{where}.follows must name an image field, not {value!r}.")


def _check_combination(options: Mapping[str, Any], field: UnischemaField, where: str) -> None:
    def refuse(problem: str) -> UsageError:
        return UsageError(f"{where}: {problem}")

    if "format" in options and field.type_name not in ("date", "timestamp"):
        raise refuse("`format` applies only to the dtypes date and timestamp. Remove it.")
    if "decimal" in options and field.type_name not in NUMBERS | {"decimal"}:
        raise refuse("`decimal` applies only to numbers. Remove it.")
    kinds = [key for key in _FOLLOWER_KINDS if options.get(key)]
    if len(kinds) > 1:
        raise refuse(f"`{kinds[0]}` and `{kinds[1]}` declare different things. Remove one.")
    if "mirrored" in options and kinds != ["keypoints"]:
        raise refuse("`mirrored` applies only to `keypoints`. Remove it.")
    if "pad_value" in options and kinds:
        raise refuse("`pad_value` applies only to a mask of the shape (H, W) or (H, W, C). Remove it.")
    for key in (*_FOLLOWER_KEYS, "upright"):
        if key in options and "follows" not in options:
            raise refuse(f"`{key}` needs `follows`, the image field that it belongs to. Add it.")
    for key in (key for key in _IMAGE_KEYS if key in options):
        if not can_hold_pixels(field) or kinds or "classes" in options:
            raise refuse(f"`{key}` applies only to images: numbers of the shape (H, W) or (H, W, C). Remove it.")
        if "follows" in options and key in ("fit", "max_side", "exif"):
            raise refuse(f"it takes `{key}` from {options['follows']!r}, which it follows. Set it there.")
    if "classes" in options and "follows" in options and kinds != ["per_object"]:
        raise refuse("`classes` is for labels, and `follows` for masks and boxes. Remove one, or add `per_object`.")
    if "fit" in options and "max_side" in options:
        raise refuse("`fit` is for a fixed size, and `max_side` for one that varies. Remove one.")
    if "fit" in options and None in field.shape[:2]:
        raise refuse(f"`fit` needs a fixed height and width, not the shape {field.shape}. Use `max_side`.")
    if "max_side" in options and field.shape[:2] != (None, None):
        raise refuse(f"`max_side` needs a height and width that vary, not the shape {field.shape}. Use `fit`.")


def _origins(given: Any, where: str) -> tuple[EntryPath, ...]:
    texts = list(given) if isinstance(given, list | tuple) else [given]
    if not texts or not all(isinstance(text, str) and text for text in texts):
        raise UsageError(
            f'{where} must name an entry (jpg), a path in one ("json:meta.width") or a list of them, not {given!r}.'
        )
    origins = []
    for text in texts:
        entry, colon, rest = text.partition(":")
        path = parse_path(rest.strip()) if colon else None
        if colon and path is None:
            raise UsageError(f"{where}: {rest!r} isn't a path. Paths look like meta.sizes[0] or objects[*].name.")
        origins.append(EntryPath(text, entry, path))
    return tuple(origins)


def _classes(given: Any, field: UnischemaField, where: str) -> dict[str, Any]:
    """A rule's `classes` and `aliases`."""
    if not _is_integer(field):
        raise UsageError(f"{where}: `classes` gives ids, so the field's dtype must be an integer, such as int64.")
    names, aliases = class_lists.names_and_aliases(given, f"{where}.classes")
    if len(names) - 1 > np.iinfo(field.type_name).max:
        raise UsageError(f"{where}: {field.type_name} can't hold {len(names)} class ids. Use a wider dtype.")
    return {"classes": ClassMap(False, names), "aliases": aliases}


def _check_follower(field: UnischemaField, link: Follows, rules: Mapping[str, Rule]) -> None:
    where = f"source.fields.{field.name}"
    check_choice(link.image, (name for name in rules if name != field.name), f"{where}.follows")
    leader = rules[link.image]
    if not can_hold_pixels(leader.field) or leader.follows or leader.classes:
        raise UsageError(f"{where}: it must follow an image that follows nothing, which {link.image!r} isn't.")
    check_follower(field, link, leader.field, leader.resizes, where)
