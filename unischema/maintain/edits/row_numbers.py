"""Selecting rows by their row numbers in one version, and finding those rows in the latest version."""

from collections.abc import Sequence

import numpy as np

from unischema.dataset.folder import DatasetFolder, original_path
from unischema.dataset.metadata.manifest import Manifest
from unischema.errors import ConflictError, DataError, UsageError
from unischema.maintain.edits.key_files import KeyedRows, key_field
from unischema.maintain.edits.matching import ByPlace
from unischema.schema import UnischemaField
from unischema.write import operations
from unischema.write.finish import versions_since

ROW = "__row__"
_READERS_NAME = "row_number"


class NumberedRows:
    def __init__(self, folder: DatasetFolder, listed: KeyedRows, version: int | str | None) -> None:
        if version is None:
            raise UsageError(
                f"A row's number holds only within one version. With the key {ROW}, give the `version` that the "
                "numbers were read from, such as `reader.version`."
            )
        self._folder, self._version = folder, folder.resolve(version)
        self.column = next((name for name in (ROW, _READERS_NAME) if listed.batches and name in listed.columns), "")
        if not self.column:
            raise DataError(f"it has no column {ROW} or {_READERS_NAME}. Add one.", source=listed.name)
        self.keys = listed.keys(UnischemaField(ROW, "int64"), self.column, None)
        self._numbers = np.unique(np.array(list(map(int, self.keys)), np.int64))
        if wrong := [number for number in self._numbers[[0, -1]].tolist() if not 0 <= number < self._version.rows]:
            raise DataError(
                f"version {self._version.version} has no row {wrong[0]}: it has {self._version.rows:,} rows, numbered "
                "from 0. Check the `version`.",
                source=listed.name,
            )

    def selector(self, latest: Manifest, compared: Sequence[str] = ()) -> ByPlace:
        """Find the rows in `latest`. Edits keep a part's row order, so positions hold while its row count does."""
        was_restored = any(v.operation == operations.Restore.name for v in versions_since(self._folder, self._version))
        sizes = {original_path(part.path): sum(part.rows) for part in latest.parts}
        places, start = {}, 0
        for part in self._version.parts:
            size, name = sum(part.rows), original_path(part.path)
            own = self._numbers[np.searchsorted(self._numbers, start) : np.searchsorted(self._numbers, start + size)]
            if len(own) and (was_restored or sizes.get(name) != size):
                raise ConflictError(
                    f"Row {own[0]} of version {self._version.version} may have another number now, because rows of "
                    f"{self._folder} have been deleted, replaced or compacted since. Nothing was changed. Use a field "
                    "as the key, or number the rows of the latest version."
                )
            places[name], start = (start, own - start), start + size
        return ByPlace(places, compared)


def check_key(folder: DatasetFolder, key: str | None, version: int | str | None) -> None:
    if key != ROW and version is not None:
        raise UsageError(
            f"`version` says where row numbers are from, so it applies only to the key {ROW}. Leave it out."
        )
    if key is not None and key != ROW:
        key_field(folder.resolve().schema, key)
