"""export: a dataset to WebDataset shards or TFRecord files."""

import contextlib
import gzip
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import yaml
from numpy.typing import NDArray

from unischema.dataset.table import Table
from unischema.engines.base import Engine
from unischema.errors import DataError, UsageError
from unischema.options import check_choice
from unischema.read.select.picking import rows_meeting, stored_columns
from unischema.sources.layouts.tfrecord_file import framed, serialized_example
from unischema.storage import urls
from unischema.tar import places
from unischema.tar.names import split_name
from unischema.tar.packing import compression_for
from unischema.tar.samples import TarSample
from unischema.tartools.examples import FieldFeatures
from unischema.tartools.inputs import Reading, note
from unischema.tartools.members import FieldMembers
from unischema.tartools.outputs import write_samples
from unischema.tartools.split import Shard, Sharding, settle_older_shards, split

_ALL_NULL = {"__null__": b""}  # the placeholder member of a row whose fields are all null


_LARGE_BYTES = 1 << 30
_TFRECORD_NAME = re.compile(r"\.tfrec(?:ords?)?(?![a-z])", re.IGNORECASE)

Rows = range | NDArray[np.int64]


def is_tfrecord_name(output: str) -> bool:
    """Whether the name is a TFRecord file's, even with a further ending such as `-00000-of-00004` or `.gz`."""
    return _TFRECORD_NAME.search(output.rpartition("/")[2]) is not None and not output.endswith(
        (".tar", ".tgz", ".tar.gz")
    )


class Export:
    """Exports a table's rows in order, one sample each. `names` overrides the member names of some fields."""

    def __init__(
        self,
        table: Table,
        fields: Sequence[str] | None = None,
        names: Mapping[str, str] | None = None,
        key_field: str | None = None,
        where: str | None = None,
    ) -> None:
        known, names = table.schema.fields, names or {}
        chosen = list(dict.fromkeys(fields or known))
        for name in chosen:
            check_choice(name, known, "--fields")
        for name in names:
            check_choice(name, chosen, "--name")
        if key_field is not None:
            check_choice(key_field, known, "--key")
            if known[key_field].shape or not known[key_field].type_name.startswith(("str", "int", "uint")):
                raise UsageError(f"--key must name a field of one text or whole number, not {key_field!r}.")
        if table.unreadable and not fields:
            raise UsageError(
                f"{table} has unreadable columns: {dict(table.unreadable)}. Name the others with --fields."
            )
        self._table = table
        self._key_field = key_field
        self._renames = bool(names)
        self._chosen = None if where is None else rows_meeting(table, where)
        self._fields = [FieldMembers.of(known[name], names.get(name), table.extensions.get(name)) for name in chosen]
        shared = Counter(each.name for each in self._fields)  # two fields may have been read from one member
        self._fields = [
            each if shared[each.name] == 1 else FieldMembers.of(each.field, names.get(each.field.name), "")
            for each in self._fields
        ]
        used = Counter(name for field in self._fields for name in (field.name, field.exact_name) if name)
        for name, count in used.items():
            if count > 1:
                raise UsageError(f"Two fields would be written as KEY.{name}. Rename one with --name FIELD=NAME.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_chosen": None}  # each task is given its own rows

    @property
    def rows(self) -> Rows:
        return range(self._table.num_rows) if self._chosen is None else self._chosen

    def write(self, output: str, limits: Mapping[str, int], older_shards: str, engine: Engine) -> list[Shard]:
        """Write shards named by a prefix or a `{shard}` pattern, or one file if `output` is `-` or a file's name.

        `limits` are keywords of `Sharding`. A large export is split by stored sizes, and a task writes each shard.
        """
        reading, is_tfrecord = Reading(storage=self._table.storage), is_tfrecord_name(output)
        is_one_file = (
            is_tfrecord or output.endswith(".tar") or compression_for(output) or not places.is_plain_url(output)
        )
        if is_tfrecord and (self._key_field or self._renames or not places.is_plain_url(output)):
            raise UsageError(
                "TFRecord files are written to a path or URL, and have no keys or members to name. Remove those."
            )
        if not len(self.rows):
            raise UsageError(f"No row of {self._table} meets the condition, so nothing was exported.")
        if "{" not in output and is_one_file:
            if limits or older_shards != "stop":
                raise UsageError(f"{urls.redact(output)} is one archive. For several, put {{shard:06d}} in its name.")
            shards = [self._write_file((output, self.rows))]
        else:
            sharding = Sharding(output, older_shards=older_shards, **cast(dict[str, Any], limits))
            is_large = self._table.group_bytes.sum() > _LARGE_BYTES and places.is_plain_url(sharding.name(0))
            if not (is_tfrecord or is_large):
                return split(self._samples(self.rows), sharding, reading)
            work = [(sharding.name(number), rows) for number, rows in enumerate(self._planned_shards(sharding))]
            shards = engine.map(self._write_file, [(urls.normalize(name), rows) for name, rows in work], "Exporting")
            shards = [replace(shard, name=urls.redact(name)) for shard, (name, _) in zip(shards, work, strict=True)]
            if older_shards != "keep":
                settle_older_shards(len(shards), sharding, reading)
        if is_tfrecord:
            self._write_feature_spec(output)
        return shards

    def _planned_shards(self, sharding: Sharding) -> Iterator[Rows]:
        table, rows, start = self._table, self.rows, 0
        # For each row group: how many of the exported rows, and of their bytes, come before it.
        before = table.group_starts if self._chosen is None else self._chosen.searchsorted(table.group_starts)
        sizes = np.diff(before) * (table.group_bytes / np.maximum(table.group_rows, 1))
        bytes_before = np.concatenate([[0], np.cumsum(sizes)])
        while start < len(rows):
            full_at = np.interp(np.interp(start, before, bytes_before) + sharding.max_bytes, bytes_before, before)
            stop = min(max(math.ceil(full_at), start + 1), start + sharding.max_samples)
            yield rows[start:stop]
            start = stop

    def _write_file(self, work: tuple[str, Rows]) -> Shard:
        (name, rows), storage = work, self._table.storage
        if not is_tfrecord_name(name):
            write_samples(self._samples(rows), name, Reading(storage=storage))
            return Shard(urls.redact(name), len(rows))
        features = {each.field.name: FieldFeatures(each.field) for each in self._fields}
        with storage.create(urls.normalize(name)) as file, contextlib.ExitStack() as closing:
            stream: Any = closing.enter_context(gzip.GzipFile("", "wb", 6, file, 0)) if name.endswith(".gz") else file
            for group, _, cells in stored_columns(self._table, list(features), rows):
                with self._table.naming(group):
                    encoded = zip(*(each.encode(cells[field]) for field, each in features.items()), strict=True)
                    examples = (serialized_example({k: v for own in row for k, v in own.items()}) for row in encoded)
                    stream.write(b"".join(map(framed, examples)))
        return Shard(urls.redact(name), len(rows))

    def _write_feature_spec(self, output: str) -> None:
        """Write the feature spec beside the files: `train.features.json` for `train-{shard:03d}.tfrecord`."""
        folder, name = urls.normalize(output).rsplit("/", 1)
        stem = _TFRECORD_NAME.split(name.partition("{")[0])[0].rstrip("-_.")
        spec = {name: each for own in self._fields for name, each in FieldFeatures(own.field).spec().items()}
        classes = {field: names for field, names in self._table.classes.items() if field in spec}
        content = json.dumps({"features": spec, "classes": classes, "rows": len(self.rows)}, indent=2)
        self._table.storage.write(f"{folder}/{f'{stem}.' if stem else ''}features.json", content.encode())

    def write_job_file(self, name: str, shards: Sequence[Shard]) -> None:
        url = urls.normalize(name)
        schema = self._table.schema.to_json()
        declared = {field.pop("name"): field for field in schema["fields"]}
        job = {
            "source": {
                "type": "tar",
                "url": [_seen_from(url, shard.name) for shard in shards],
                "fields": {field.field.name: self._rule(field) for field in self._fields},
                # A crop may have left empty boxes, and those rows must not be rejected when they are read back.
                **({"check_boxes": False} if any(link.box for link in self._table.follows.values()) else {}),
            },
            "schema": schema | {"fields": {each.field.name: declared[each.field.name] for each in self._fields}},
            "output": {"url": "from-shards"},
        }
        with places.open_output(name, self._table.storage) as stream:
            stream.write(yaml.safe_dump(job, sort_keys=False, allow_unicode=True).encode())

    def _samples(self, chosen: Rows) -> Iterator[TarSample]:
        table = self._table
        wanted = [field.field.name for field in self._fields] + ([self._key_field] if self._key_field else [])
        for group, rows, cells in stored_columns(table, list(dict.fromkeys(wanted)), chosen):
            with table.naming(group):
                encoded = [field.encode(cells[field.field.name]) for field in self._fields]
                for key, *members in zip(self._keys(rows, cells), *encoded, strict=True):
                    entries = {name: data for field in members for name, data in field.items()}
                    yield TarSample(key, entries or _ALL_NULL, source=table.url)

    def _keys(self, rows: NDArray[np.int64], cells: Mapping[str, Any]) -> Iterable[str]:
        if self._key_field is None:
            return [f"{row:09d}" for row in rows.tolist()]
        keys = self._table.schema.fields[self._key_field].decode_column(cells[self._key_field]).tolist()
        if None in keys:
            raise DataError("it holds nulls, so it can't give keys. Leave --key out.", field=self._key_field)
        return (_checked_key(str(key), self._key_field) for key in keys)

    def _rule(self, members: FieldMembers) -> dict[str, Any]:
        name = members.field.name
        rule: dict[str, Any] = {"from": members.origins}
        link = self._table.follows.get(name)
        if link and any(other.field.name == link.image for other in self._fields):
            rule |= {"follows": link.image} | {
                key: list(value) if key == "mirrored" else value for key, value in link.options.items()
            }
        elif members.is_image:
            rule["exif"] = "ignore"  # as the reader does: any rotation was applied when it was stored
        classes = self._table.classes.get(name, {})
        if classes and any(label != str(number) for number, label in classes.items()):
            if any(label.isdigit() for label in classes.values()):
                note(f"the job file leaves out the classes of {name}: their names could be taken for ids")
            else:
                rule["classes"] = [classes[number] for number in sorted(classes)]
        return rule


def _checked_key(key: str, field: str) -> str:
    """Validate a key here, because the packer's error advises renaming it, which a dataset's user can't do."""
    if "\0" in key or split_name(f"{key}.bin") != (key, "bin"):
        raise DataError(
            f"{key!r} would not be read back as a key: its last part can't be empty or hold a dot, and it can't hold "
            "a NUL or a system folder. Give --key another field, or leave it out to number the rows.",
            field=field,
        )
    if key.startswith("/") or ".." in re.split(r"[/\\]", key):
        raise DataError(
            f"the key {key!r} would be unpacked outside the folder. Give --key another field, or leave it out.",
            field=field,
        )
    return key


def _seen_from(job_url: str, shard: str) -> str:
    url = urls.normalize(shard)
    both_local = urls.scheme(url) == urls.scheme(job_url) == "file"
    return os.path.relpath(url, urls.parent(job_url)) if both_local else url
