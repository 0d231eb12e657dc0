"""Finding the data files of an input that has no manifest of ours."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

from unischema.dataset.folder import COMMON_METADATA, MANIFESTS
from unischema.errors import DataError, NotFoundError, UsageError
from unischema.formats.parquet_table import MAGIC
from unischema.storage import Storage, urls
from unischema.storage.backends.base import FileInfo
from unischema.storage.patterns import is_unfinished
from unischema.storage.streams import open_plain
from unischema.text import read_json_lines
from unischema.threads import map_in_threads

CARBON_SUFFIX = ".carbondata"
_NEVER_DATA = (
    *(
        ".crc",
        "_$folder$",
        ".manifest",
        ".carbonindex",
        ".carbonindexmerge",
        ".md",
        ".txt",
        ".json",
        ".jsonl",
    ),
    *(".csv", ".tsv", ".yaml", ".yml", ".xml", ".jpg", ".jpeg", ".png", ".tar", ".npy", ".wav"),
)
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "Spark Structured Streaming"}
_LISTED_TYPES = ("parquet", "carbon", "carbondata")


def files_in_folder(storage: Storage, folder: str) -> list[FileInfo]:
    """The Parquet and CarbonData files at any depth, sorted by path."""
    visible, datasets = [], set()
    for file in storage.walk(folder):
        *above, name = urls.relative(file.url, folder).split("/")
        kinds = [kind for log, kind in _TABLE_LOGS.items() if log in above]
        if kinds or (above[-1:] == ["metadata"] and name.endswith(".metadata.json")):
            raise UsageError(
                f"{urls.redact(folder)} is a table of {kinds[0] if kinds else 'Iceberg'}'s, whose files "
                "may hold deleted or uncommitted rows. Write a dataset from it with the `spark` source."
            )
        if MANIFESTS in above[1:]:
            datasets.add("/".join(above[: above.index(MANIFESTS, 1)]))
        elif not any(_is_hidden(part) and not (part[0] == "_" and "=" in part) for part in above):
            if name == COMMON_METADATA and above and "=" not in above[-1]:
                datasets.add("/".join(above))
            elif not _is_hidden(name) and not name.lower().endswith(_NEVER_DATA) and not is_unfinished(name):
                visible.append(file)
    if datasets:  # reading several datasets, such as train and test, as one is surely a mistake
        choices = " or ".join(urls.redact(urls.join(folder, path)) for path in sorted(datasets)[:10])
        raise NotFoundError(f"{urls.redact(folder)} isn't a dataset, but holds some. Did you mean {choices}?")
    return sorted((file for file in visible if _is_data(storage, file)), key=lambda file: file.url)


def files_in_list(storage: Storage, url: str, usage: str | None) -> list[FileInfo]:
    """The data files that a JSON Lines `.manifest` names. Relative paths start at its folder."""
    name = urls.redact(url)
    sources: list[str] = []
    usages, other_types = set(), set()
    with open_plain(storage, url) as stream:
        for line, entry in read_json_lines(stream, name):
            if not isinstance(entry, dict) or not isinstance(entry.get("source"), str) or not entry["source"]:
                raise DataError(
                    f'line {line} names no file. Write each line as {{"source": "part-0.parquet"}}.',
                    source=name,
                )
            source = entry["source"].strip()
            kind = _word(entry.get("source-type") or entry.get("source_type")).lower()
            if kind and kind not in _LISTED_TYPES and _has_data_name(source):
                raise DataError(
                    f"line {line} names a data file, but its source-type is {kind!r}. Use parquet or carbon.",
                    source=name,
                )
            if kind not in _LISTED_TYPES and (kind or source.lower().endswith(_NEVER_DATA)):
                other_types.add(kind or source.rpartition(".")[2])
                continue
            its_usage = _word(entry.get("usage")).upper()
            usages.add(its_usage or "none")
            if usage is None or its_usage == _word(usage).upper():
                sources.append(urls.normalize(source, urls.parent(url)))
    if usages and not sources:
        raise UsageError(f"{name} lists no file with usage {usage!r}. It has: {', '.join(sorted(usages))}.")
    if not sources:
        others = f", only {', '.join(sorted(other_types)[:5])}" if other_types else ""
        raise DataError(
            f"it lists no Parquet or CarbonData file{others}. To read a list of images and labels, "
            "first write a dataset from it with the `annotations` source.",
            source=name,
        )
    return named_files(storage, sources)


def named_files(storage: Storage, names: Iterable[str]) -> list[FileInfo]:
    """Files in the order given. A folder stands for the data files in it."""
    files = []
    for entry in map_in_threads(storage.stat, names):
        found = files_in_folder(storage, entry.url) if entry.is_dir else [entry]
        if not found:
            raise NotFoundError(f"There is no data file in {urls.redact(entry.url)}. Check the path.")
        files += found
    return files


def _word(given: object) -> str:
    return unicodedata.normalize("NFKC", str(given or "")).strip()


def _has_data_name(url: str) -> bool:
    name = urls.basename(url).lower()
    return ".parq" in name or name.endswith((".pq", CARBON_SUFFIX))


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _is_data(storage: Storage, file: FileInfo) -> bool:
    if _has_data_name(file.url):
        return True
    # Hive's files have no extension.
    return file.size != 0 and storage.read(file.url, 0, len(MAGIC)) == MAGIC
