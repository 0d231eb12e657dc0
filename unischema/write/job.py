"""A job's options, each checked when it is made."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from unischema.errors import SchemaError, UsageError, short_repr
from unischema.options import check_choice, check_count
from unischema.schema import Unischema
from unischema.schema.codecs.custom import CustomCodec
from unischema.sources.base import Source
from unischema.sources.neutral import is_ours
from unischema.storage import Storage, urls
from unischema.write.operations import BY_MODE, Operation

DEFAULT_ROW_GROUP_MB = 4
IMAGE_ROW_GROUP_MB = 2
"""Images make for few rows a group, and a shuffle mixes sorted data only as well as it has groups to draw on."""
LARGEST_ROW_GROUP = 1 << 30
"""With `max_row_bytes`, this keeps a row group within Arrow's 32-bit offsets."""
LARGEST_ROW = 1_000_000_000


@dataclass(frozen=True)
class Output:
    url: str
    mode: str = "create"
    row_group_mb: float | None = None
    row_group_rows: int | None = None
    shuffle_seed: int | None = None
    max_row_bytes: int = 1 << 28
    single_writer: bool = False
    discard_edits: bool = False
    forget_purges: bool = False
    merge_schema: bool = False

    def __post_init__(self) -> None:
        check_choice(self.mode, tuple(BY_MODE), "mode")
        for name, mode in (("discard_edits", "overwrite"), ("forget_purges", "overwrite"), ("merge_schema", "append")):
            if not isinstance(value := getattr(self, name), bool):
                raise UsageError(f"{name} must be true or false, not {value!r}.")
            if value and self.mode != mode:
                raise UsageError(f"{name} applies only to an {mode}. Set the mode to {mode}, or leave it out.")
        if urls.is_http(self.url):
            raise UsageError("A web server can't be the output. Use a local path, or an s3, hdfs, gs or abfs URL.")
        if self.row_group_mb is not None and self.row_group_rows is not None:
            raise UsageError("Give row_group_mb or row_group_rows, not both.")
        size = self.row_group_mb
        if size is not None and not (isinstance(size, int | float) and 0 < size <= LARGEST_ROW_GROUP >> 20):
            raise UsageError(f"row_group_mb must be above 0 and at most {LARGEST_ROW_GROUP >> 20}, not {size!r}.")
        for name, minimum in (("row_group_rows", 1), ("shuffle_seed", 0), ("max_row_bytes", 1)):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name, minimum)
                object.__setattr__(self, name, int(getattr(self, name)))
        if self.max_row_bytes > LARGEST_ROW:
            raise UsageError(f"max_row_bytes can be at most {LARGEST_ROW:,}, not {self.max_row_bytes:,}.")

    @property
    def operation(self) -> Operation:
        return BY_MODE[self.mode]

    def row_group_bytes(self, schema: Unischema) -> int:
        if self.row_group_rows:
            return LARGEST_ROW_GROUP
        has_images = any(field.stored_codec.file_format for field in schema.fields.values())
        # Reading costs time for each column chunk, so a wide table needs larger groups.
        default = max(IMAGE_ROW_GROUP_MB if has_images else DEFAULT_ROW_GROUP_MB, min(len(schema.fields) / 16, 16))
        return math.ceil((self.row_group_mb or default) * 2**20)


@dataclass(frozen=True)
class RejectBudget:
    count: int = 0
    percent: Fraction | None = None

    @classmethod
    def parse(cls, given: object) -> RejectBudget:
        match = re.fullmatch(r"(\d+)|(\d*\.?\d+) ?%", str(given).strip())
        if not match or (match[2] and Fraction(match[2]) > 100):
            raise UsageError(f'max_rejects must be a count, such as 10, or a share, such as "0.1%"; not {given!r}.')
        return cls(int(match[1])) if match[1] else cls(percent=Fraction(match[2]))

    def allowed(self, found: int) -> int:
        return self.count if self.percent is None else math.floor(self.percent * found / 100)


@dataclass(frozen=True)
class Job:
    source: Source
    schema: Unischema | None
    """None takes the source's own schema."""
    output: Output
    max_rejects: RejectBudget = RejectBudget()
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    class_files: Sequence[str] = ()
    """The files of classes that `prepared` has read."""

    def __post_init__(self) -> None:
        if not isinstance(self.source, Source):
            raise UsageError(
                f"The source must be an object of a class in unischema.sources, not {short_repr(self.source)}."
            )
        if "fields" not in vars(self.source):
            raise UsageError(f"{type(self.source).__name__}.__init__ must call super().__init__(). Add that.")
        if self.schema is not None:
            check_writable(self.schema)

    def prepared(self, storage: Storage) -> Job:
        """This job, ready to run: with its files of classes read."""
        source, class_files = self.source.with_classes_read(storage)
        return replace(self, source=source, class_files=class_files)

    @property
    def runs_user_code(self) -> bool:
        codecs = (each.stored_codec for each in self.schema.fields.values()) if self.schema else ()
        is_foreign = (isinstance(codec, CustomCodec) or not is_ours(type(codec)) for codec in codecs)
        has_function = self.source.transform or self.source.type_name == "python"
        return bool(has_function or not is_ours(type(self.source)) or any(is_foreign))

    @property
    def places(self) -> list[str]:
        """The output's URL, then the source's."""
        places = [self.output.url]
        for option in self.source.url_options:
            value = getattr(self.source, option, None) or ()
            places += [value] if isinstance(value, str) else value
        return places


def check_writable(schema: Unischema) -> None:
    if not schema.fields:
        raise SchemaError(f"Schema {schema.name!r} has no fields. Declare at least one.")
    seen: dict[str, str] = {}
    for name in schema.fields:
        if seen.setdefault(name.lower(), name) != name:
            raise SchemaError(
                f"The fields {seen[name.lower()]!r} and {name!r} differ only in case, so Spark and DuckDB "
                "couldn't tell them apart. Rename one."
            )
