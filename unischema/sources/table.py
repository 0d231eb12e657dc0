"""A CSV or TSV plan: a row is a sample, and a column named `@name` holds the paths of files."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from unischema.errors import UsageError
from unischema.sources import files
from unischema.sources.base import Urls
from unischema.sources.inputs import Input, Item, Listing
from unischema.sources.labelling.annotating import Inputs, Origin
from unischema.sources.labelling.label_table import Columns, LabelTable, is_json_lines
from unischema.sources.labelling.pipeline import FileContext, TabularSource
from unischema.sources.labelling.root import Root
from unischema.sources.whole_table import add_whole_table, opened_table, pieces_of, read_whole_table
from unischema.storage import FileInfo, Storage, urls


@dataclass(frozen=True)
class TableSource(TabularSource):
    """The rows of tables. Paths in `@name` columns start at `root`, or at the table's folder.

    Args:
        url: A table, a pattern, or a list of those.
        root: Where relative paths start.
        splits: By split, its files, as paths or patterns that start at the folder `url`.
        classes: The class names in the order of their ids, a mapping to them, or a file of either.
        file_column: A column that names an image for each row, whose content is the entry `image`.
        file_columns: By entry, a column of paths. The entry holds the file's content, and the column keeps its path.
            Where several columns make the path, give a template, such as "{id}_{start:0>6}.mp4".
        label_column: The column of classes.
        split_column: The column that tells each row's split. `splits` then gives its values.
        delimiter: One character, or "tab" or "space".
        header_line: The header's line, from 1.
        quoting: "double", "backslash" or "none": how a quote is written inside a cell.
        columns: The columns' names, for a table without a header.
        null_values: Cells that are read as empty, such as ["NA"].
        skip_rows: Rows whose first filled cell is one of these, such as ["Total"], are ignored.
        max_brace_names: The most names that a brace pattern may stand for.
        **options: Those of every `Source`.

    Raises:
        UsageError: An option is wrong.
        DataError: When the job runs: a table is malformed, or has two readings.

    Example:
        >>> import pathlib
        >>> from unischema import materialize, open_dataset
        >>> from unischema.sources import TableSource
        >>> _ = pathlib.Path("prices.csv").write_text("name;price\\ntea;1,5\\n")
        >>> schema = {"fields": {"name": "str", "price": "float64"}}
        >>> _ = materialize(TableSource("prices.csv", decimal=","), schema, "prices", engine="local", workers=1)
        >>> float(open_dataset("prices")[0].price)
        1.5
    """

    type_name: ClassVar[str] = "table"
    url_options: ClassVar[tuple[str, ...]] = ("url", "root")
    cuts_shards_from = 48 << 20

    url: Urls
    root: str | os.PathLike[str] | None = field(default=None, kw_only=True)
    file_columns: Mapping[str, str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = {} if self.file_columns is None else self.file_columns
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in (*given, *given.values())):
            raise UsageError(f"file_columns must map entries to columns, as in {{audio: path}}, not {given!r}.")

    def list_split(self, root: Root, name: str | None) -> Listing:
        inputs = Inputs(root, name)
        for shown, file in files.identified(
            files.named_files(self.url, root.storage, self.max_brace_names, inputs.ignored)
        ):
            if self._names_files(root, shown, file, inputs):
                table = LabelTable(root, file.url, self, marks_files=True, file_columns=self.file_columns)
                self._check_root(shown, bool(table.columns.file_entries))
                folder = urls.normalize(self.root) if self.root else urls.parent(file.url)
                inputs.add_rows(table, table, folder, functools.partial(_named_in, table.columns))
        return inputs.listing(self.url)

    def _names_files(self, root: Root, shown: str, file: FileInfo, inputs: Inputs) -> bool:
        """Whether a table names files. If it doesn't, the whole table is added to `inputs` as one input."""
        if self.file_column or self.file_columns or is_json_lines(shown, root.first_lines(file.url)):
            return True
        with opened_table(self, root.storage, file.url, root.entries) as table:
            if any(column.startswith("@") for column in table.header):
                return True
            self._check_root(shown, False)
            add_whole_table(self, table, shown, file, inputs)
        return False

    def _check_root(self, table: str, names_files: bool) -> None:
        if self.root and not names_files:
            raise UsageError(
                f"`root` is where the paths of `@name` columns start, but {table} has no such column. "
                "Put @ before the name of each column of paths, set `file_column`, or remove `root`."
            )

    def cut_shard(self, storage: Storage, shard: Input) -> Sequence[object]:
        return pieces_of(self, storage, shard)

    def read_shard(self, shard: Input, context: FileContext) -> Iterable[Item]:
        return read_whole_table(self, shard, context)

    def entries(self, each: Input, contents: list[bytes], context: FileContext) -> dict[str, Any]:
        origin = each.detail_as(Origin)
        assert origin.columns
        row, held = origin.columns.row(each.state), iter(contents)
        own: dict[str, Any] = {"__key__": f"{origin.number:09d}", "__source__": origin.columns.table}
        for column, entry in origin.columns.file_entries:
            row[entry] = next(held) if origin.columns.file_named(row, column).strip() else None
        return own | origin.columns.entries(row, context.taken)


def _named_in(columns: Columns, row: dict[str, Any]) -> list[str]:
    return [name for column, _ in columns.file_entries if (name := columns.file_named(row, column)).strip()]
