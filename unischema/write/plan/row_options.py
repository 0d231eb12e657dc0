"""The options that decide an input's rows, as the ledger records them with each input."""

import dataclasses
from collections.abc import Collection, Mapping

from unischema.dataset.marks import ADDED_FIELD, Marks
from unischema.dataset.metadata.manifest import Manifest
from unischema.mapping.class_lists import names_and_aliases
from unischema.mapping.rules import Rule, parse_rules
from unischema.schema import Unischema
from unischema.sources.inputs import Listing
from unischema.sources.neutral import LIMITS
from unischema.write.job import Job
from unischema.write.plan.fingerprint import Fingerprint, digest

ROWS = "__rows__"
_SHOWN_AS = {"__code__": "the source's code", "__state__": "the source's attributes", ROWS: "the DataFrame's rows"}

Classes = list[tuple[str, str]]
"""In the order of their ids: what the data calls each class, and its name."""


class RowOptions:
    """One job's options for one dataset. Each field's rule and class list count separately, as in `fields.label`."""

    def __init__(
        self,
        job: Job,
        schema: Unischema,
        fingerprint: Fingerprint,
        listing: Listing,
        parent: Manifest | None,
        marks: Marks,
        rows_checksum: str | None,
    ) -> None:
        source, self.obstacle = job.source, fingerprint.obstacle
        self._fields, self._added = set(schema.fields), marks.of_kind(ADDED_FIELD).subjects
        self._limits = {name: str(getattr(source, name)) for name in LIMITS}
        self._limits["max_row_bytes"] = str(job.output.max_row_bytes)
        separate = {*LIMITS, "fields", *(["classes"] if source.listed_classes() else [])}
        self._hashes = {name: each for name, each in fingerprint.options.items() if name not in separate}
        self._hashes |= {name: digest(value)[:16] for name, value in listing.settings.items()}
        self._hashes |= {ROWS: rows_checksum} if rows_checksum else {}
        self._lists = {f"names.{entry}": _pairs(each.names) for entry, each in listing.class_maps.items()}
        rules = parse_rules(source.fields, schema, {}, source.listed_classes())
        for name, rule in rules.items():
            # Only a field that an edit added needs its default rule recorded: earlier inputs don't have the field.
            if (settings := _settings_of(rule)) or name in self._added:
                self._hashes[f"fields.{name}"] = digest(settings)[:16]
            if rule.classes:
                self._lists[f"classes.{name}"] = _pairs(rule.classes.names, rule.aliases)
        for listed in source.listed_classes().values() if not any(rule.classes for rule in rules.values()) else ():
            self._lists["classes"] = _pairs(*names_and_aliases(listed, "classes"))
        self._found = {f"classes.{name}": _pairs(c.names) for name, c in (parent.classes if parent else {}).items()}
        self._recorded = self._hashes | {name: _counted(each) for name, each in self._lists.items()}
        self._verdicts: dict[tuple[tuple[str, str], ...], list[str]] = {}

    def recorded(self, rejected_in: Collection[str | None] = ()) -> Mapping[str, str]:
        """The option hashes to record with an input. `rejected_in` are the fields that rejected its samples.

        None in `rejected_in` stands for no field. Other limits or more classes would give such an input more rows.
        """
        if not rejected_in:
            return self._recorded
        whole = {
            name: f"={self._recorded[name]}" for field in rejected_in if (name := f"classes.{field}") in self._lists
        }
        return self._recorded | self._limits | whole

    def differences(self, recorded: Mapping[str, str] | None) -> list[str]:
        """The options, as messages name them, for which an input with this record would now give other rows."""
        if recorded is None or recorded == self._recorded:  # earlier releases recorded none
            return []
        key = tuple(recorded.items())
        if key not in self._verdicts:
            names = sorted(name for name in {*recorded, *self._recorded} if self._differs(name, recorded.get(name)))
            self._verdicts[key] = [_SHOWN_AS.get(name, f"`{name}`") for name in names]
        return self._verdicts[key]

    def _differs(self, name: str, recorded: str | None) -> bool:
        kind, _, field = name.partition(".")
        is_of_field = kind in ("fields", "classes") and field
        if is_of_field and (field not in self._fields or (field in self._added and recorded is None)):
            return False  # an edit has dropped the field, or added it after the input was taken
        if name in self._limits:
            return recorded != self._limits[name]
        if kind not in ("classes", "names") or name in self._hashes:
            return recorded != self._hashes.get(name)
        # A list may grow at its end. Where a job lists no classes, the dataset's own stand in.
        found = self._found.get(name, [])
        ours, theirs = self._lists.get(name, found), recorded or _counted(found)
        if theirs.startswith("="):
            return theirs[1:] != _counted(ours)
        return theirs != _counted(ours[: int(theirs.partition(":")[0]) or None])


def _settings_of(rule: Rule) -> dict[str, object]:
    """What a rule says beyond the defaults, without its classes."""
    options = (each for each in dataclasses.fields(rule) if each.name not in ("field", "origins", "classes", "aliases"))
    settings = {each.name: getattr(rule, each.name) for each in options if getattr(rule, each.name) != each.default}
    origins = [origin.text for origin in rule.origins]
    return settings if origins == [rule.field.name] else settings | {"from": origins}


def _pairs(names: Collection[str], aliases: Mapping[str, str] | None = None) -> Classes:
    return list(aliases.items()) if aliases else [(name, name) for name in names]


def _counted(classes: Classes) -> str:
    return f"{len(classes)}:{digest(classes)[:16]}"
