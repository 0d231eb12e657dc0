"""Recognising what is in no published layout by the kind of its files: tars, images, IDX, Parquet, tables or lines."""

import contextlib
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from unischema.archives.members import MemberUrl
from unischema.archives.storage import opens_found
from unischema.errors import DataError, NotFoundError, UsageError
from unischema.propose.dialect import MOST_TABLES, first_lines, shared_options
from unischema.propose.proposal import Options, Proposal
from unischema.propose.recognisers import archives, images, lists
from unischema.propose.recognisers.file_tables import file_columns
from unischema.propose.recognisers.label_tables import TABLE_NAME, with_labels
from unischema.propose.splits import in_order, split_files, split_of
from unischema.propose.survey import Survey, is_dataset
from unischema.schema.media.files import SOUND_EXTENSIONS, VIDEO_EXTENSIONS
from unischema.sources.ignored import is_hidden
from unischema.sources.labelling.file_column import IMAGE_NAME
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS
from unischema.sources.labelling.matcher import extension_of
from unischema.sources.tar import TAR_NAME, starts_like_tar
from unischema.storage import FileInfo, urls
from unischema.storage.patterns import fixed_start, is_unfinished
from unischema.storage.streams import open_plain
from unischema.text import read_json_lines

_LOOKED_AT = 20_000
_OPENED = 64
_BESIDE_TABLES = ("images", "audio", "video", "table", "json")
_COMPRESSED = r"(\.(gz|bz2|xz|zst|lz4|bin))?$"
_KINDS = {
    "tar": TAR_NAME,
    "mnist": re.compile(r"(images|labels)[-_.]idx\d*([-_.][a-z0-9]+?)?" + _COMPRESSED, re.IGNORECASE),
    "dataset": re.compile(r"\.(parquet|parq|pq|carbondata)$", re.IGNORECASE),
    "images": re.compile(rf"\.({'|'.join(sorted(IMAGE_EXTENSIONS))})$", re.IGNORECASE),
    "audio": re.compile(rf"\.({'|'.join(SOUND_EXTENSIONS)})$", re.IGNORECASE),
    "video": re.compile(rf"\.({'|'.join(VIDEO_EXTENSIONS)})$", re.IGNORECASE),
    "table": TABLE_NAME,
    "json": re.compile(r"\.(manifest|jsonl|ndjson)" + _COMPRESSED, re.IGNORECASE),
    "orc": re.compile(r"\.orc$", re.IGNORECASE),
}


def by_kind(whole: Survey) -> Proposal:
    survey = whole.seen_through(*archives.place_in(whole))
    folder = survey.given[0].url if len(survey.given) == 1 and survey.given[0].is_dir else None
    proposal = Proposal({"type": "dataset", "url": survey.place})
    proposal.source |= {"archives": True} if opens_found(survey.storage) else {}
    seen = survey.children(folder) if folder else []
    if is_dataset(seen):
        return proposal
    if splits := _datasets_among(seen, survey):
        return Proposal(proposal.source | {"splits": splits})
    visible = _visible(survey)
    if not (found := _indexes_among(seen, survey)):
        seen = list(itertools.islice(visible, _LOOKED_AT))
        found = _main_kind(seen, survey)
        if found[0] != "images":
            seen += (rest := list(visible))  # list all files, as a split may be named only by the last ones
            found[1].extend(file for file in rest if _kind_by_name(file) == found[0])
    kind, held = found
    of_files = _tables_of_files(whole, survey, seen or held) if kind in _BESIDE_TABLES else None
    if of_files:
        kind, (held, options) = "table", of_files
    if kind in ("audio", "video"):  # the `images` source takes any kind of file from class folders
        extensions = sorted({extension_of(file.url) for file in held})
        kind, survey = "images", dataclasses.replace(survey, extensions=extensions)
        proposal.source["extensions"] = extensions
    proposal.source["type"] = kind
    if of_files:
        _describe(proposal, survey, held, seen, folder)
        proposal.source |= options
    elif kind == "images":
        proposal = images.arranged(proposal, survey, folder is not None)
    elif kind == "mnist":
        _find_mnist(proposal, survey, held)
    elif labelled := kind == "table" and len(held) == 1 and _as_label_table(proposal, survey, held[0].url):
        proposal = labelled
    else:
        _describe(proposal, survey, held, seen, folder)
    lists.refuse_unread_lists(whole, proposal)
    proposal.place = survey.place
    return proposal


def _describe(
    proposal: Proposal, survey: Survey, held: list[FileInfo], seen: list[FileInfo], folder: str | None
) -> None:
    """Add the options for the shards, tables or JSON Lines `held`, which lie among the files `seen`."""
    source, kind = proposal.source, proposal.source["type"]
    takes_folders = kind in ("tar", "dataset")
    if folder and not takes_folders:
        source["url"] = held[0].url if len(held) == 1 else [file.url for file in held]
    line = _manifest_line(held[0], survey) if kind == "json" else None
    is_csv = kind == "table" and not _KINDS["json"].search(held[0].url)
    if is_csv:
        source |= shared_options([survey.dialect(file.url) for file in held[:MOST_TABLES]], proposal.notes)
    elif line:
        source["type"] = "dataset" if _KINDS["dataset"].search(line["source"]) else "annotations"
    elif kind in ("json", "orc"):
        source |= {"type": "spark", "format": kind}
        if inside := next((file for file in held if isinstance(file.url, MemberUrl)), None):
            raise UsageError(f"{urls.redact(inside.url)} needs Spark to read it, which opens no archives. Unpack it.")
    start = folder or fixed_start(survey.place, survey.storage)[:-1] or "/"
    paths, among = ([urls.relative(urls.redact(f.url), urls.redact(start)) for f in each] for each in (held, seen))
    among = [] if urls.is_http(start) else among  # a web server has no folders or patterns
    if "usage" not in (line or ()) and (splits := split_files(paths, among, takes_folders, proposal.notes)):
        source |= {"url": start, "splits": splits}
    elif is_csv and len(held) == 1:
        source |= survey.dialect(held[0].url).splits(proposal.notes)


def _tables_of_files(whole: Survey, survey: Survey, seen: list[FileInfo]) -> tuple[list[FileInfo], Options] | None:
    """The tables that name files, except label tables with one image a row, and the options that read them."""
    tables = [file for file in (*seen, *whole.files.values()) if _kind_by_name(file) in ("table", "json")]
    tables = [file for file in dict.fromkeys(tables) if "submission" not in urls.basename(file.url).lower()]
    if not tables or (_kind_by_name(tables[0]) == "json" and _is_manifest(tables[0], survey)):
        return None
    tables.sort(key=lambda file: split_of(urls.basename(file.url)) != "train")
    found = {
        file: options
        for file in tables[: 2 * MOST_TABLES]
        if (options := file_columns(whole, file.url, survey.dialect))
    }
    if not found:
        return None
    first = next(iter(found.values()))
    return [file for file in found if found[file] == first] + tables[2 * MOST_TABLES :], first


def _is_manifest(file: FileInfo, survey: Survey) -> bool:
    with contextlib.suppress(DataError):
        return _manifest_line(file, survey) is not None
    return False


def _datasets_among(top: list[FileInfo], survey: Survey) -> dict[str, str]:
    """The folders, if they are all datasets: one job's splits."""
    folders = {urls.basename(entry.url): entry.url for entry in top if entry.is_dir}
    names = [name for name in folders if not name.startswith((".", "_"))]
    are_datasets = all("=" not in name and is_dataset(survey.children(folders[name])) for name in names)
    return {name: name for name in in_order(names) if are_datasets}


def _visible(survey: Survey) -> Iterator[FileInfo]:
    for entry in survey.given:
        if entry.is_dir:
            yield from (file for file in survey.walk(entry.url) if not is_hidden(urls.relative(file.url, entry.url)))
        else:
            yield entry


def _kind_by_name(file: FileInfo) -> str | None:
    name = urls.basename(file.url)
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(name)), None)


def _kind_by_content(file: FileInfo, survey: Survey) -> str | None:
    if is_unfinished(urls.basename(file.url)):
        return None
    if starts_like_tar(survey.storage, file.url):
        return "tar"
    with open_plain(survey.storage, file.url) as stream:
        head = stream.read(512)
    if IMAGE_NAME.search(head.partition(b"\n")[0].decode(errors="replace")) and file.url.endswith((".txt", ".lst")):
        return "table"
    starts = {b"PAR1": "dataset", b"ORC": "orc", b'{"': "json"}
    return next((kind for start, kind in starts.items() if head.startswith(start)), None)


def _main_kind(seen: list[FileInfo], survey: Survey) -> tuple[str, list[FileInfo]]:
    """The kind that most of the bytes are of, and its files. Tables only describe the files beside them."""
    kinds = list(map(_kind_by_name, seen))
    if not any(kinds):
        kinds = [_kind_by_content(file, survey) for file in seen[:_OPENED]]
    weights: Counter[str] = Counter()
    for file, kind in zip(seen, kinds, strict=False):
        if kind:
            weights[kind] += max(file.size, 1)
    if not weights:
        raise NotFoundError(
            f"{urls.redact(survey.place)} holds nothing that a source reads: no tars, images, sound, video, IDX files, "
            "Parquet, ORC, CSV, TSV or JSON Lines. Check the path. For other files, write a table that names them, "
            "or use a PythonSource; docs/sources.md describes each type."
        )
    best = max(weights, key=lambda kind: (kind not in ("table", "json"), weights[kind]))
    return best, [file for file, kind in zip(seen, kinds, strict=False) if kind == best]


def _indexes_among(top: list[FileInfo], survey: Survey) -> tuple[str, list[FileInfo]] | None:
    """The manifests or plans that lie at the top of a folder and list its files, and their kind."""
    for kind in ("json", "table"):
        indexes = []
        for file in top:
            if not file.is_dir and _KINDS[kind].search(name := urls.basename(file.url)) and not name.startswith("."):
                with contextlib.suppress(DataError):
                    if _is_plan(file.url, survey) if kind == "table" else _manifest_line(file, survey):
                        indexes.append(file)
        if indexes:
            return kind, indexes
    return None


def _is_plan(url: str, survey: Survey) -> bool:
    has_mark = any("@" in line for line in first_lines(url, survey.storage))
    return has_mark and any(column.startswith("@") for column in survey.dialect(url).header)


def _manifest_line(file: FileInfo, survey: Survey) -> dict[str, Any] | None:
    """A manifest's first line. In other JSON Lines, the key `source` tells where a text came from."""
    with open_plain(survey.storage, file.url) as stream:
        line = next(read_json_lines(stream, urls.redact(file.url)), (0, None))[1]
    if not isinstance(line, dict) or not isinstance(line.get("source"), str):
        return None
    is_manifest = ".manifest" in file.url.lower() or {"usage", "annotation"} & line.keys()
    return line if is_manifest or _KINDS["images"].search(line["source"]) else None


def _as_label_table(proposal: Proposal, survey: Survey, url: str) -> Proposal | None:
    """The images beside a table, if it names them."""
    names_images = any(IMAGE_NAME.search(re.sub('[,;|"]', " ", line)) for line in first_lines(url, survey.storage))
    source = proposal.source | {"type": "images", "url": urls.parent(url), "labels": url}
    return with_labels(source, survey, []) if names_images and not _is_plan(url, survey) else None


def _find_mnist(proposal: Proposal, survey: Survey, held: list[FileInfo]) -> None:
    is_one_file = len(survey.given) == 1 and not survey.given[0].is_dir
    if is_one_file:  # the matching images or labels file is in the same folder
        proposal.source["url"] = urls.parent(survey.place)
    names = (urls.basename(file.url) for file in held)
    prefixes = [re.sub(r"(?i)[-_.]?[a-z0-9]+[-_.](images|labels).*", "", name) for name in names]
    if len(set(prefixes)) > 1 or (prefixes[0] and is_one_file):
        proposal.source["prefix"] = prefixes[0]
