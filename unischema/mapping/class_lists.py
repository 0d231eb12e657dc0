"""The forms of `classes`: a list of names, a mapping from what the data says to names, or a file of either."""

import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from unischema.errors import DataError, NotFoundError, UsageError
from unischema.storage import Storage, urls
from unischema.storage.streams import open_plain
from unischema.text import TextTable, decode, parse_json, parse_yaml, read_table
from unischema.text.decoding import composed
from unischema.text.numbers import is_digits, is_number

_LARGEST_FILE = 64 << 20
_NAME_COLUMNS = ("name", "class_name", "label_name", "display_name", "class", "label", "category")
_KEY_COLUMNS = ("id", "class_id", "label_id", "category_id", "index", "idx", "number", "label", "class", "code")
_SYNSET = re.compile(r"(n\d{8})(?:[\s,;:].*)?")
_NUMBERED = re.compile(r'"?(\d+)"?(?:\s*[:,;|=\t]\s*|\s+)(\S.*)')
_HEADER = re.compile(r'"?[a-z_ ]*(id|index|idx|label|class|number)"?\s*[,;|\t ]\s*"?[a-z_ ]+"?', re.IGNORECASE)


def with_each(options: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A source's options, with `change` applied to its own `classes` and to those in its `fields`."""

    def changed(holder: Any) -> Any:
        has_classes = isinstance(holder, Mapping) and holder.get("classes") is not None
        return {**holder, "classes": change(holder["classes"])} if has_classes else holder

    result = dict(changed(options))
    if isinstance(result.get("fields"), Mapping):
        result["fields"] = {name: changed(rule) for name, rule in result["fields"].items()}
    return result


def is_file(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def located(given: Any, folder: str | None) -> Any:
    return urls.normalize(given, folder) if is_file(given) else given


def in_order(given: Any) -> Any:
    """A mapping as a list of pairs, for a fingerprint, because the mapping's order decides the class ids."""
    return [[str(key), name] for key, name in given.items()] if isinstance(given, Mapping) else given


def loaded(given: Any, storage: Storage, encoding: str | None) -> Any:
    """The list or mapping that a file holds. Anything else stays as it is."""
    if not is_file(given):
        return given
    url = urls.normalize(given)
    name = urls.redact(url)
    try:
        with open_plain(storage, url) as stream:
            content = stream.read(_LARGEST_FILE + 1)
    except NotFoundError:
        raise NotFoundError(
            f"`classes` names the file {name}, which isn't there. Check the path, or list the names: [cat, dog]."
        ) from None
    if len(content) > _LARGEST_FILE:
        raise UsageError(f"{name} is over {_LARGEST_FILE >> 20} MiB, too large for a file of classes. Check the path.")
    text = decode(content, name, encoding=encoding)
    if re.search(r"\.ya?ml(\.\w+)?$", name, re.IGNORECASE):
        classes = _from_document(parse_yaml(text, name))
    elif re.search(r"\.json(\.\w+)?$", name, re.IGNORECASE):
        classes = _from_document(parse_json(text, name))
    elif re.search(r"\.[ct]sv(\.\w+)?$", name, re.IGNORECASE):
        classes = _from_table(text, name)
    else:
        classes = _from_lines(text, name)
    names_and_aliases(classes, name)
    return classes


def _from_document(document: Any) -> Any:
    if isinstance(document, Mapping):
        # Ultralytics' data.yaml, and a model's config.json on Hugging Face.
        inner = next((document[key] for key in ("names", "id2label") if key in document), None)
        document = inner if isinstance(inner, list | Mapping) else document
    if isinstance(document, Mapping):
        # Keras' imagenet_class_index.json gives each id a synset and a word.
        document = {key: name[0] if isinstance(name, list) and name else name for key, name in document.items()}
        if {str(key) for key in document} == set(map(str, range(len(document)))):
            return dict(sorted(document.items(), key=lambda item: int(item[0])))  # JSON may sort "10" before "2"
    return document


def _from_table(text: str, name: str) -> list[str] | dict[str, str]:
    """A table with a column of names, and perhaps one of what the data calls them. Two columns need no header."""

    def read(columns: list[str] | None = None) -> TextTable:
        return read_table(io.BytesIO(text.encode()), name, likely=(*_KEY_COLUMNS, *_NAME_COLUMNS), columns=columns)

    table = read()
    names = next((place for column in _NAME_COLUMNS if (place := table.find(column)) is not None), None)
    keys = next((at for column in _KEY_COLUMNS if (at := table.find(column)) not in (None, names)), None)
    if names is None:
        if len(table.header) > 2:
            raise DataError("no column holds the classes' names. Call that one `name`.", source=name)
        keys, names = (0, 1) if len(table.header) == 2 else (None, 0)
        if table.find("id") is None:
            table = read(table.header)
    rows = [[composed(cell.strip()) for cell in row.cells] for row in table]
    if not all(row[names] for row in rows):
        raise DataError(f"a row has no name in the column {table.header[names]!r}. Fill it in.", source=name)
    if keys is None:
        return [row[names] for row in rows]
    mapping = {re.sub(r"^(\d+)\.0$", r"\1", row[keys]): row[names] for row in rows}
    if len(mapping) < len(rows):
        raise DataError(f"two rows have the same {table.header[keys]!r}. Keep one.", source=name)
    return mapping


def _from_lines(text: str, name: str) -> list[str] | dict[str, str]:
    lines = [composed(line.strip()) for line in re.split(r"[\r\n]+", text) if line.strip(" \t,;\xa0")]
    if any("\0" in line for line in lines) or (lines and lines[0].lower().startswith(("<!doctype", "<html"))):
        raise DataError("it isn't a list of classes. Write one name on each line.", source=name)
    if lines and all(synsets := list(map(_SYNSET.fullmatch, lines))):
        # The words after a synset can't be its name: ImageNet has two classes called "crane".
        return [found[1] for found in synsets if found]
    body = lines[1:] if len(lines) > 1 and _HEADER.fullmatch(lines[0]) else lines
    numbered = {found[1]: _unquoted(found[2]) for found in map(_NUMBERED.fullmatch, body) if found}
    is_mapping = len(body) == len(numbered) == len(set(numbered.values()))
    return numbered if is_mapping else list(map(_unquoted, lines))


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def names_and_aliases(given: Any, where: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """The class names in the order of their ids, and a dict from each label in the data to its class name."""
    aliases: dict[str, str] = {}
    listed = list(given.values()) if isinstance(given, Mapping) else given
    if not isinstance(listed, list | tuple) or not listed or not all(type(name) in (str, int) for name in listed):
        raise UsageError(
            f"{where} must list names in the order of their ids, as in [cat, dog]; map what the data says to names, "
            "as in {1: person, 18: dog}; or name a file with one name on each line."
        )
    names = tuple(map(str, listed))
    if isinstance(given, Mapping) and all(type(name) is int for name in listed):  # as torchvision's class_to_idx
        if sorted(listed) != list(range(len(listed))):
            raise UsageError(f"{where} maps to numbers, which must then be the ids from 0, each once. Map to names.")
        names = tuple(str(name) for name in sorted(given, key=given.__getitem__))
    elif isinstance(given, Mapping):
        aliases = dict(zip(map(str, given), names, strict=True))
        # Several spellings may be one class. Two numbers with one name, as ImageNet's cranes, are two classes.
        names = names if any(map(is_digits, aliases)) else tuple(dict.fromkeys(names))
    ((commonest, count),) = Counter(names).most_common(1)
    if count > 1:
        raise UsageError(f"{where} lists {commonest!r} {count} times. Give each class one name.")
    return names, aliases


def alike_classes(names: Iterable[str], settled: Collection[str] = ()) -> str | None:
    """What to tell the user if two names differ only in case, spacing or punctuation, and one isn't `settled`."""
    spellings: dict[str, str] = {}
    for name in names:
        plain = "".join(
            each for each in unicodedata.normalize("NFKC", name) if unicodedata.category(each)[0] not in "PZC"
        )
        # Datasets of handwriting have the classes `a` and `A`, and 1.5 isn't 15.
        is_exact = len(name) == 1 or not plain or is_number(name)
        other = spellings.setdefault(name if is_exact else plain.casefold(), name)
        if other != name and not (other in settled and name in settled):
            return (
                f"The classes {other!r} and {name!r} differ only in case, spacing or punctuation. If they are one "
                f"class, map all names to the right ones, as in `classes: {{{other!r}: {name!r}, {name!r}: {name!r}, "
                "...}`. If they are two, list all names in `classes`."
            )
    return None
