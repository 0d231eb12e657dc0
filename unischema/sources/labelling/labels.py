"""Class labels that come as text."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from unischema.archives.members import ARCHIVE_NAME
from unischema.errors import DataError
from unischema.mapping import class_lists
from unischema.mapping.label_lists import are_lists, split_cells, sure_list
from unischema.mapping.rules import Rule, parse_rules
from unischema.options import check_count
from unischema.sources.inputs import JobState
from unischema.sources.labelling.table_options import distinct_names
from unischema.sources.splits import SplitSource
from unischema.storage.patterns import MAX_BRACE_NAMES
from unischema.text.decoding import composed
from unischema.text.numbers import is_number
from unischema.text.table_layout import MISSING_WORDS

CLASS_ENTRIES = ("label", "labels", "class_name")


def label_entries(cell: str) -> dict[str, Any]:
    return dict.fromkeys(("label", "class_name"), composed(cell.strip()) or None)


def classes_among(labels: Collection[str]) -> dict[str, Collection[str]]:
    """A listing's `class_names`. Labels such as -1 or 2.5 are values, which a class map would renumber."""
    are_values = all(map(is_number, labels)) and not all(label.isdigit() for label in labels)
    return {"label": labels} if labels and not are_values else {}


@dataclass(frozen=True, kw_only=True)
class LabelledSource(SplitSource):
    """A source whose `label` entry holds class names, and which reads files of text."""

    archive_names = ARCHIVE_NAME
    class_entries: ClassVar[tuple[str, ...]] = ("label",)
    """The entries that hold class names, which `classes` is for."""

    classes: Sequence[str] | Mapping[Any, Any] | str | os.PathLike[str] | None = None
    max_brace_names: int = MAX_BRACE_NAMES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_brace_names, "max_brace_names")
        if isinstance(self.classes, Mapping):
            class_lists.names_and_aliases(self.classes, "classes")
        elif self.classes is not None and not class_lists.is_file(self.classes):
            object.__setattr__(self, "classes", distinct_names(self.classes, "classes"))

    def listed_classes(self) -> Mapping[str, Any]:
        return dict.fromkeys(self.class_entries, self.classes) if self.classes else {}

    def label_rules(self, job: JobState) -> list[Rule] | None:
        """The rules of the fields that take a sample's class. None if there is no schema, as any field then may."""
        if job.schema is None:
            return None
        rules = parse_rules(self.fields, job.schema, {}, self.listed_classes()).values()
        return [rule for rule in rules if any(map(rule.takes, CLASS_ENTRIES))]

    def classes_found(self, labels: Collection[str], where: str, job: JobState) -> dict[str, Collection[str]]:
        """A listing's `class_names`. Raises if numeric labels would be given ids that differ from their numbers."""
        rules = self.label_rules(job)
        of_ids = [rule for rule in rules or () if "int" in rule.field.type_name and not rule.classes]
        if any(rule.field.shape and rule.takes("label") for rule in of_ids):
            labels = {name for names in split_cells(labels).values() for name in names}
        elif of_ids and self.class_entries == ("label",):
            _check_one_class_each(labels, where)
        if not self.classes and (of_ids or (rules is None and not are_lists(labels))):
            _check_numbers_stay(labels, where)
        return classes_among(labels)


def is_like_box(label: str) -> bool:
    """Whether a label holds the four numbers of a box, as a line of YOLO's or KITTI's does."""
    return sum(is_number(word, ".") for word in label.replace(",", " ").split()) >= 4


def _check_one_class_each(labels: Collection[str], where: str) -> None:
    if odd := sure_list(labels) or min(filter(is_like_box, labels), default=None):
        raise DataError(
            f"the label {odd[:80]!r} seems to be several labels or a box, and not one class. For several labels, give "
            "the field the shape [null]. For boxes, use the source type `boxes` or `yolo`, or a `transform`. If each "
            "label is one class, list them in `classes`.",
            source=where,
        )


def _check_numbers_stay(labels: Collection[str], where: str) -> None:
    numbers = {label for label in labels if is_number(label)}
    others = sorted(set(labels) - numbers)
    if not numbers or not others or all(name == str(at) for at, name in enumerate(sorted(labels)) if name in numbers):
        return
    are_missing = all(label.casefold() in MISSING_WORDS for label in others)
    are_ids = all(len(label) < 10 and label.isdigit() and int(label) <= 4 * len(numbers) for label in numbers)
    if are_missing or (are_ids and len(numbers) >= 2 * len(others)):
        error = DataError(
            f"the labels are numbers, but for {', '.join(map(repr, others[:3]))}; as class names, the numbers would "
            f"get other ids. If that means no label, empty those cells or set `null_values: [{others[0]}]`, and make "
            "the field nullable. If they are all names, list them in `classes`.",
            source=where,
        )
        counted = list(map(str, range(len(numbers))))
        likelier = {"classes": [*counted, *others]} if numbers == set(counted) else {}
        raise error.with_guess("it is listed so that the labels which are numbers stay their own ids", **likelier)
