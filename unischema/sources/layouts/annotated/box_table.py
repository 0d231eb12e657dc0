"""A table with a row for each box, as Roboflow, Kaggle and Open Images export them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from unischema.errors import DataError, UsageError
from unischema.options import check_choice, suggest
from unischema.schema.images import geometry
from unischema.sources.inputs import Input, Listing
from unischema.sources.labelling.annotating import Inputs, Origin
from unischema.sources.labelling.label_table import Columns, LabelRow, LabelTable
from unischema.sources.labelling.pipeline import FileContext, TabularSource
from unischema.sources.labelling.root import Root
from unischema.sources.layouts.base import ImageLayout, path_option
from unischema.sources.layouts.frames import declared_size, finite_numbers
from unischema.storage import FileInfo
from unischema.text.decoding import composed
from unischema.text.tables import fold

_BETWEEN_NUMBERS = str.maketrans("[](),;", "      ")
_SIZE_COLUMNS = (("height", "width"), ("image_height", "image_width"), ("img_height", "img_width"))


class _ColumnRoles(NamedTuple):
    """A table's columns by what they hold, spelt as in its header."""

    box: list[str]
    size: list[str]
    """The image's height and width, if the table has them."""
    others: list[str]


@dataclass(frozen=True)
class BoxesSource(TabularSource, ImageLayout):
    """The images that a table names, each with the boxes of all its rows. A row with empty box cells has no box.

    Args:
        url: The dataset's folder or archive. The other paths start there.
        splits: Their names; or, for each, its own `images` and `annotations`.
        images: The folder or archive of images.
        annotations: The table, which may be in any form of a label table.
        box_columns: The four columns of a box's numbers, or the one column that lists them.
        box: What those numbers are: "xyxy", "xywh", "cxcywh" or "yxyx" in pixels, or one of these after "rel_".
        check_sizes: Reject an image whose size isn't the one in the columns `width` and `height`.
        within: A folder: only the images below it are taken. It divides a file that describes several splits.
        **options: Those of every `Source`, and those of `TableSource` that describe a table.

    Raises:
        UsageError: An option is invalid.

    Example:
        >>> from unischema.sources import BoxesSource
        >>> wheat = BoxesSource("wheat", images="train", annotations="train.csv", box_columns=["bbox"], box="xywh")
    """

    type_name: ClassVar[str] = "boxes"
    followers = ("boxes", "labels")
    class_entries = ("labels",)

    images: str = path_option(".")
    annotations: str | None = path_option()
    box_columns: Sequence[str] = field(default=(), kw_only=True)
    box: str | None = field(default=None, kw_only=True)
    check_sizes: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.box, geometry.BOX_FORMATS, "box")
        if not isinstance(self.box_columns, list | tuple) or len(self.box_columns) not in (1, 4):
            raise UsageError("`box_columns` must list four columns, as in [xmin, ymin, xmax, ymax], or one: [bbox].")

    def list_split(self, root: Root, name: str | None) -> Listing:
        if self.annotations is None:
            raise UsageError("A boxes source needs `annotations`, the path of its table. Add it.")
        images = root.tree(self.images, "images")
        table = LabelTable(root, root.file(self.annotations, "annotations").url, self, images.matcher)
        roles = self._roles(table.columns)
        inputs = Inputs(root, name, roles)
        by_name: defaultdict[str, list[LabelRow]] = defaultdict(list)
        for row in table:
            if inputs.takes(row.split, f"line {row.line}"):
                by_name[row.file].append(row)
        by_image: defaultdict[FileInfo, list[LabelRow]] = defaultdict(list)
        for file, rows in by_name.items():
            if image := inputs.locate(images, file, f"line {rows[0].line} of {table.name}"):
                by_image[image] += rows
        for image, rows in by_image.items():
            inputs.add([image], images.url, "\n".join(row.state for row in rows), columns=table.columns)
            inputs.labels.update(row.label for row in rows if _box_cells(table.columns.row(row.state), roles.box))
        return inputs.listing(table.name)

    def _roles(self, columns: Columns) -> _ColumnRoles:
        spelt = {fold(name): name for name in columns.header}
        for name in map(str, self.box_columns):
            if fold(name) not in spelt:
                raise DataError(f"it has no column {name!r}. {suggest(name, columns.header)}", source=columns.table)
        box = [spelt[fold(str(name))] for name in self.box_columns]
        others = {fold(name): name for name in columns.header if name not in (*box, columns.file)}
        sides = next((pair for pair in _SIZE_COLUMNS if others.keys() >= set(pair)), ())
        size = [others.pop(side) for side in sides]
        return _ColumnRoles(box, size, [name for name in others.values() if name != columns.label])

    def annotations_of(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        origin = each.detail_as(Origin)
        columns, roles = origin.columns, origin.declared
        assert columns and isinstance(roles, _ColumnRoles)
        rows = list(map(columns.row, each.state.split("\n")))
        size = declared_size([rows[0].get(side) or None for side in roles.size] or [None])
        objects = [row for row in rows if _box_cells(row, roles.box)]
        cells = (_box_cells(row, roles.box).replace(self.decimal or ".", ".") for row in objects)
        numbers = np.reshape([finite_numbers(_words(cell), 4, "a box") for cell in cells], (-1, 4))
        frame = self.frame("boxes", contents[0], size, self.check_sizes, bool(objects) and context.wants("boxes"))
        entries: dict[str, Any] = {name: [row.get(name) for row in objects] for name in roles.others}
        if columns.label is not None:
            labels = (row.get(columns.label) for row in objects)
            entries["labels"] = [composed(label.strip()) if isinstance(label, str) else label for label in labels]
        entries["boxes"] = frame.boxes(np.stack(geometry.box_edges(numbers, str(self.box), frame.size), axis=-1))
        return entries | dict(zip(("height", "width"), size or (), strict=False))


def _box_cells(row: dict[str, Any], columns: Sequence[str]) -> str:
    """A row's box as text. Empty if it has none."""
    text = " ".join(str(row[name]) for name in columns if row.get(name) is not None)
    return text if _words(text) else ""


def _words(text: str) -> list[str]:
    return text.translate(_BETWEEN_NUMBERS).split()
