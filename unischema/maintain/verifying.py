"""Checking a dataset against its manifests."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from unischema.dataset.checksums import RunningChecksum
from unischema.dataset.folder import COMMON_METADATA, MANIFESTS, ROW_INDEXES, SUCCESS, DatasetFolder
from unischema.dataset.ledger.reading import Ledger
from unischema.dataset.metadata.blocks import Block
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part
from unischema.dataset.version_table import VersionTable
from unischema.errors import CorruptDatasetError, DataError, NotFoundError
from unischema.maintain.inventory import Inventory, Role, open_folder
from unischema.maintain.versions import read_tags
from unischema.schema import UnischemaField
from unischema.schema.codecs.media import MediaCodec
from unischema.schema.columns import binary_cells
from unischema.schema.media.files import Cell
from unischema.storage import FileInfo, urls
from unischema.threads import map_in_threads

_CHUNK_BYTES = 8 << 20
_DECODED_ROWS = 256
_THREADS = 8
_RESTORE = "Restore it from a copy, or overwrite the dataset."
_REPAIR = "Unless a job is writing now, run `unischema repair`."


@dataclass(frozen=True)
class Problem:
    kind: str
    """manifest, index, missing, size, checksum, rows, cell, stray or unpublished."""
    file: str
    """Relative to the dataset's folder."""
    message: str


@dataclass(frozen=True)
class Verified:
    url: str
    version: int
    deep: bool
    parts: int
    rows: int
    bytes: int
    problems: list[Problem]
    notes: list[str]
    """What is harmless but worth knowing."""

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(
    url: urls.UrlLike,
    *,
    version: int | str | None = None,
    deep: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Verified:
    """Read every byte of a version, and report all that is wrong.

    Args:
        url: The dataset's folder.
        version: A number or a tag. By default the latest.
        deep: Also decode every cell.
        storage_options: Endpoint and credentials of its store.

    Raises:
        NotFoundError: There is no such dataset or version.
        CorruptDatasetError: The version's own manifest can't be read. Other damage is reported, not raised.

    Example:
        >>> from unischema import maintain
        >>> report = maintain.verify("digits", deep=True)
        >>> report.ok, report.rows
        (True, 20)
    """
    folder = open_folder(url, storage_options)
    manifest = folder.resolve(version)
    problems, notes = _check_folder(folder, manifest)
    problems += _check_index_files(folder, manifest)
    table = VersionTable(folder, manifest) if deep and not any(p.kind == "index" for p in problems) else None

    def check(number: int) -> list[Problem]:
        found = _check_part(folder, manifest.parts[number])
        for file in manifest.parts[number].column_files.values():
            found += [replace(each, file=f"{ROW_INDEXES}/{file.path}") for each in _check_part(folder, file)]
        if not found:
            found = _check_row_index(folder, manifest.parts[number])
        return found or (list(_check_cells(table, number)) if table else [])

    threads = min(os.cpu_count() or 1, _THREADS) if deep else _THREADS
    for found in map_in_threads(check, range(len(manifest.parts)), threads):
        problems += found
    return Verified(
        str(folder),
        manifest.version,
        deep,
        len(manifest.parts),
        manifest.rows,
        manifest.size,
        problems,
        notes,
    )


def folder_problems(inventory: Inventory, latest: Manifest, files: Sequence[FileInfo]) -> list[Problem]:
    """The problems that would make Spark, pandas, DuckDB or Petastorm see something other than the latest version."""
    folder, problems = inventory.folder, []
    sizes = {file.url: file.size for file in files}
    for file in files:
        path, role = urls.relative(file.url, folder.url), inventory.role(file)
        if role is Role.FOREIGN and _is_taken_for_data(path, latest):
            stray = "no manifest names this file, but other readers take it for data. Move it elsewhere."
            problems.append(Problem("stray", path, stray))
        elif role is Role.PART and not path.startswith(ROW_INDEXES):
            part = inventory.parts[file.url]
            if part.last != latest.version and path == part.path:
                problems.append(Problem("unpublished", path, f"this part of an older version is visible. {_REPAIR}"))
            elif part.last == latest.version and sizes.get(folder.path(part.path), -math.inf) < file.size:
                problems.append(Problem("unpublished", part.path, f"this part is not in its place. {_REPAIR}"))
    if latest.layout != "adopted":
        markers: dict[str, Callable[[bytes], object]] = {
            SUCCESS: lambda content: int(content) == latest.version,
            COMMON_METADATA: lambda content: pq.read_schema(pa.BufferReader(content)).names,
        }
        for name, is_right in markers.items():
            if not _holds(folder, name, is_right):
                problems.append(Problem("unpublished", name, f"it is missing, damaged or out of date. {_REPAIR}"))
    return problems


def _is_taken_for_data(path: str, latest: Manifest) -> bool:
    hidden = any(name.startswith(("_", ".")) for name in path.split("/")) or path.endswith("_$folder$")
    return not hidden or (path.endswith(".parquet") and latest.layout != "adopted")


def _holds(folder: DatasetFolder, name: str, is_right: Callable[[bytes], object]) -> bool:
    try:
        return bool(is_right(folder.storage.read(folder.path(name))))
    except (NotFoundError, ValueError, OSError, pa.ArrowException):
        return False


def _check_folder(folder: DatasetFolder, manifest: Manifest) -> tuple[list[Problem], list[str]]:
    if urls.is_http(folder.url):
        return [], ["A web server lists no folders, so stray files and other versions weren't checked."]
    files = list(folder.storage.walk(folder.url))
    problems: list[Problem] = []
    latest = folder.versions()[-1]
    inventory = Inventory(folder, _sound_manifests(folder, latest, manifest.dataset_id, problems))
    try:
        for name, version in read_tags(folder).items():
            if not 1 <= version <= latest:
                wrong = f"this tag names version {version}, which doesn't exist. Move it, or delete it."
                problems.append(Problem("manifest", urls.relative(folder.tag_url(name), folder.url), wrong))
    except DataError as error:
        problems.append(_problem("manifest", folder, error))
    if manifest.version == latest:
        found = folder_problems(inventory, manifest, files)
        if folder.versions()[-1] == latest:
            leftovers = [file.size for file in files if inventory.role(file) is Role.LEFTOVER]
            note = (
                f"{len(leftovers):,} files ({sum(leftovers):,} bytes) are from running or past jobs. "
                "`unischema vacuum` deletes them when they are 7 days old."
            )
            return problems + found, [note] if leftovers else []
    return problems, [f"Version {manifest.version} is not the latest, so stray files weren't looked for."]


def _sound_manifests(
    folder: DatasetFolder, latest: int, dataset_id: str, problems: list[Problem]
) -> Iterator[Manifest]:
    for version in range(1, latest + 1):
        path = urls.relative(folder.manifest_url(version), folder.url)
        try:
            manifest = folder.read_manifest(version)
            folder.read_part_lists(manifest.parts.lists)
        except NotFoundError:
            problems.append(Problem("manifest", path, "this manifest is missing. Restore it from a copy."))
        except DataError as error:
            problem = _problem(
                "manifest" if error.source == urls.redact(folder.manifest_url(version)) else "index", folder, error
            )
            if problem not in problems:  # versions share their lists
                problems.append(problem)
        else:
            if manifest.dataset_id == dataset_id:
                yield manifest
            else:
                wrong = f"it is version {manifest.version} of dataset {manifest.dataset_id}. Restore it from a copy."
                problems.append(Problem("manifest", path, wrong))


def _check_index_files(folder: DatasetFolder, manifest: Manifest) -> list[Problem]:
    by_file: dict[str, list[Block]] = {}
    blocks = [*manifest.blocks, *(block for part in manifest.parts for block in part.blocks)]
    with contextlib.suppress(DataError):  # the check of the ledger's directory reports it
        blocks += [
            block for piece in Ledger.of(folder, manifest).pieces for block in (piece.block, piece.keys) if block
        ]
    for block in blocks:
        by_file.setdefault(block.file, []).append(block)

    def check(name: str) -> Problem | None:
        try:
            folder.read_blocks(by_file[name])
        except DataError as error:
            return Problem("index", f"{MANIFESTS}/{name}", error.reason)
        return None

    return [problem for problem in map_in_threads(check, by_file) if problem]


def _check_part(folder: DatasetFolder, part: Part) -> list[Problem]:
    kind = "missing"

    def check(url: str) -> tuple[str, str] | None:
        nonlocal kind
        size = folder.storage.stat(url).size
        if size not in (part.size, -1):
            kind = "size"  # raise rather than return, so that `at_part` tries the part's other locations
            raise CorruptDatasetError(f"it has {size:,} bytes, but the manifest says {part.size:,}. {_RESTORE}")
        running = RunningChecksum()
        with folder.storage.open(url) as file:
            while chunk := file.read(min(_CHUNK_BYTES, part.size)):
                running.update(chunk)
        if str(running) != part.checksum:
            return "checksum", f"its checksum is {running}, but the manifest says {part.checksum}."
        footer = pq.read_metadata(pa.BufferReader(folder.storage.read(url, part.size - part.footer_size)))
        rows = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        if rows != part.rows:
            return "rows", (
                f"its {len(rows)} row groups, of {sum(rows):,} rows, "
                f"aren't the manifest's {len(part.rows)}, of {sum(part.rows):,}."
            )
        return None

    try:
        found = folder.at_part(part, check)
    except DataError as error:
        return [Problem(kind, part.path, error.reason)]
    return [Problem(found[0], part.path, f"{found[1]} {_RESTORE}")] if found else []


def _check_row_index(folder: DatasetFolder, part: Part) -> list[Problem]:
    try:
        side_blocks = [block for each in part.side_indexes for block in (each.points, each.bounds)]
        folder.read_blocks([*folder.index_pages(part), *side_blocks])
    except DataError as error:
        return [_problem("index", folder, error)]
    return []


def _check_cells(table: VersionTable, number: int) -> Iterator[Problem]:
    """The first bad cell of each field in each row group."""
    part, first_row = table.manifest.parts[number], 0
    for group, rows in enumerate(part.rows):
        try:
            columns = table.read_group(number, group, list(table.schema.fields)) if rows else {}
        except DataError as error:
            columns = {}
            yield Problem("cell", part.path, f"row group {group}: {error.reason}")
        for name, column in columns.items():
            if bad := _first_bad_cell(table.schema.fields[name], column):
                yield Problem("cell", part.path, f"row {first_row + bad[0]}, field {name!r}: {bad[1]}")
        first_row += rows


def _first_bad_cell(field: UnischemaField, column: pa.Array, step: int = _DECODED_ROWS) -> tuple[int, str] | None:
    for start in range(0, len(column), step):
        cells = column.slice(start, step)
        try:
            if cells.null_count and not field.nullable:
                raise DataError(f"it is null, but the field isn't nullable. {_RESTORE}")
            if isinstance(codec := field.stored_codec, MediaCodec):  # decoded whole, it might not fit in memory
                for cell in filter(None, binary_cells(cells)):
                    codec.check_facts(field, codec.examine(Cell.of(cell)))
            else:
                field.decode_column(cells)
        except DataError as error:
            row, reason = (step > 1 and _first_bad_cell(field, cells, 1)) or (0, error.reason)
            return start + row, reason
    return None


def _problem(kind: str, folder: DatasetFolder, error: DataError) -> Problem:
    return Problem(kind, urls.relative(error.source or "", str(folder)), error.reason)
