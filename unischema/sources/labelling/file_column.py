"""Which column of a label table names the files, when the job doesn't say."""

import re
from collections.abc import Iterable, Sequence

from unischema.errors import DataError
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS
from unischema.text import TextTable
from unischema.text.decoding import composed

IMAGE_ENDING = rf"(?<=[^\s.])\.(?:{'|'.join(sorted(IMAGE_EXTENSIONS))})"
IMAGE_NAME = re.compile(rf"{IMAGE_ENDING}(?![^\s])", re.IGNORECASE)
_FILE_WORDS = (
    *("path", "file", "filename", "file_name", "filepath", "file_path", "image_path", "image_file"),
    *("image", "image_name", "img", "__key__"),
)
FILE_COLUMNS = (*_FILE_WORDS, "key", "image_id", "id", "name", "source")
_ROW_NUMBERS = re.compile(r"column_1|unnamed: ?0|index|idx|row|no\.?|#", re.IGNORECASE)


def choose_file_column(
    table: TextTable, first: Sequence[str], rows: Iterable[Sequence[str]], label: int | None, urls: Iterable[str]
) -> int:
    """The column that names the images at `urls`. If another fits them as well, in other rows, it is an error."""
    others = [place for place in range(len(table.header)) if place != label] or [0]
    holding = [place for place in others if _is_image_name(first[place])]
    candidates = holding or others
    named = (place for name in FILE_COLUMNS if (place := table.find(name)) is not None)
    chosen = next((place for place in named if place in candidates), candidates[0])
    words = [place for name in _FILE_WORDS if (place := table.find(name)) in candidates]
    if len(candidates) == 1 or words == [chosen]:
        return chosen

    stems = {_stem(url) for url in urls}
    fitted: dict[int, set[str]] = {place: set() for place in candidates}
    differing = set()
    for cells in rows:
        spelt = {place: _stem(cells[place]) for place in candidates}
        for place, stem in spelt.items():
            if stem in stems:
                fitted[place].add(stem)
            if stem != spelt[chosen]:
                differing.add(place)
    rivals = [place for place in sorted(differing) if len(fitted[place]) >= max(len(fitted[chosen]), 1)]
    if not _is_row_number(table, chosen):
        rivals = [place for place in rivals if not (_is_row_number(table, place) and chosen in _named(table))]
    if not rivals:
        return chosen
    best = max(rivals, key=lambda place: (len(fitted[place]), not _is_row_number(table, place)))
    is_alone = all(len(fitted[place]) < len(fitted[best]) for place in (chosen, *rivals) if place != best)
    if is_alone and (not fitted[chosen] or _is_row_number(table, chosen)):
        return best
    doubt = (
        f"the columns {table.header[chosen]!r} and {table.header[best]!r} both fit the files' names, and would give "
        "them different rows"
    )
    error = DataError(f"{doubt}. Set `file_column` to the one that names the files.", source=table.name)
    likelier = [table.header[place] for place in (chosen, best) if not _is_row_number(table, place)]
    raise error.with_guess(doubt, **({"file_column": likelier[0]} if len(likelier) == 1 else {}))


def _named(table: TextTable) -> list[int | None]:
    return [table.find(name) for name in FILE_COLUMNS]


def _is_row_number(table: TextTable, place: int) -> bool:
    return _ROW_NUMBERS.fullmatch(table.header[place]) is not None


def _is_image_name(cell: str) -> bool:
    stem, _, extension = cell.strip().lower().rpartition(".")
    return bool(stem) and extension in IMAGE_EXTENSIONS


def _stem(cell: str) -> str:
    name = composed(cell.strip()[-1000:]).replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if _is_image_name(name) else name
