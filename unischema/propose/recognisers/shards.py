"""Recognising TFRecord shards, and Hugging Face's Parquet and Arrow shards."""

import posixpath
import re

from unischema.errors import DataError, UsageError
from unischema.propose.proposal import Proposal
from unischema.propose.splits import pattern_for, split_names, split_of
from unischema.propose.survey import Survey
from unischema.sources.ignored import is_hidden
from unischema.sources.labelling.image_files import path_below
from unischema.sources.layouts.huggingface import HuggingFaceSource, read_footer
from unischema.sources.layouts.tfrecord import TfrecordSource
from unischema.storage import urls
from unischema.storage.patterns import is_unfinished

_NUMBERING = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|(?<=-)[0-9a-f]{16}(?=\.)|\d+-of-\d+|(?<![\d])\d+(?=[-_.][^/]*$|$)")
_COUNTER = re.compile(r"(?<=-)[0-9a-f]{16}(?=\.)|\d+-of-\d+")
_ONE_OF_MANY = re.compile(r"(.+?)(\.tfrecords?)?-\d{5}-of-\d{5}")


def shards(survey: Survey) -> Proposal | None:
    """Shards whose paths differ only in their numbers are one split."""
    if (source := _source_of_shards(survey)) is None:
        return None
    kind, can_list = source.type_name, survey.folders or (len(survey.files) > 1 and not urls.is_http(survey.url))
    walked = [path_below(file.url, survey.url) for file in (survey.walk(survey.url) if can_list else ())]
    # Combine both listings: the survey enters archives but skips some folders, and a walk covers every folder but no
    # archive.
    among = list(dict.fromkeys([*walked, *survey.files])) if can_list else []
    visible = (path for path in among if not is_hidden(path) and not is_unfinished(path))
    paths = list(filter(source.shard_name.search, visible if survey.folders else survey.files))
    groups: dict[str, list[str]] = {}
    for path in paths:
        folder, file = posixpath.split(path)
        groups.setdefault(posixpath.join(folder, _numbering(file).sub("*", file)), []).append(path)
    patterns = [pattern_for(held, among if len(held) > 1 else ()) for held in groups.values()]
    are_counted = all(map(_ONE_OF_MANY.search, paths))
    if not any(map(split_of, paths)) and (len(groups) == 1 or not are_counted):
        every = [each for pattern in patterns for each in ([pattern] if isinstance(pattern, str) else pattern)]
        return Proposal({"type": kind, "url": survey.url, "shards": every[0] if len(every) == 1 else every})
    labels = [_without_number(held[0]) for held in groups.values()]
    own = [posixpath.basename(label) for label in labels]
    is_named = are_counted and len(set(own)) == len(own) and all(map(str.isidentifier, own))
    is_named = is_named and (kind == "huggingface" or all(".tfrecord-" in path for path in paths))
    splits = zip(own if is_named else split_names(labels), patterns, strict=True)
    return Proposal.of_splits(kind, survey.url, {name: {"shards": pattern} for name, pattern in splits})


def _source_of_shards(survey: Survey) -> type[TfrecordSource | HuggingFaceSource] | None:
    """The first file that is a shard decides."""
    for path, file in survey.files.items():
        if other := re.search(r"\.(array_record|parquet|riegeli)-\d{5}-of-\d{5}$", path):
            raise UsageError(
                f"{urls.redact(file.url)} is TensorFlow Datasets' format {other[1]}, which isn't read. "
                "Prepare the dataset with `file_format='tfrecord'`, or read it with a PythonSource."
            )
        if TfrecordSource.shard_name.search(path):
            return TfrecordSource
        if HuggingFaceSource.shard_name.search(path) and not path.endswith("metadata.parquet"):
            try:
                return None if read_footer(survey.storage, file.url).features is None else HuggingFaceSource
            except DataError:
                if survey.storage.read(file.url, 0, 64).startswith(b"version https://git-lfs"):
                    raise
                return None
    return None


def _numbering(file: str) -> re.Pattern[str]:
    """Before a shard's counter, as in `test2015-00000-of-00002`, a number is part of the split's name."""
    return _COUNTER if _ONE_OF_MANY.match(file) else _NUMBERING


def _without_number(path: str) -> str:
    """TensorFlow Datasets puts the dataset's name before the split's, and that is dropped too."""
    folder, file = posixpath.split(path)
    if match := _ONE_OF_MANY.match(file):
        if match[1] == "data" and file.endswith(".arrow"):  # as `save_to_disk` names them in every split
            return folder
        return posixpath.join(folder, match[1].rpartition("-")[2] if match[2] else match[1])
    return posixpath.join(folder, _NUMBERING.sub("", file))
