"""The value that `init` builds: a job, with what it was proposed from."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from unischema.errors import UnischemaError
from unischema.propose.splits import in_order
from unischema.sources.base import listings_of
from unischema.sources.inputs import NO_JOB, JobState, Listing
from unischema.sources.registry import source_from_mapping
from unischema.sources.splits import SplitSource
from unischema.storage import Storage

T = TypeVar("T")
Options = dict[str, Any]


@dataclass
class Field:
    """A field's declaration in the schema, and its rule in the source's `fields`."""

    declared: Options
    rule: Options = field(default_factory=dict)
    note: str = ""
    unfit: int = 0
    """How many of the sampled values it would reject."""

    def entries(self, name: str) -> list[str]:
        """The entries that it takes, if it is called `name`."""
        origin = self.rule.get("from", name)
        return origin if isinstance(origin, list) else [origin]

    @property
    def rank(self) -> int:
        return len(self.declared.get("shape", ()))

    @property
    def is_mask(self) -> bool:
        return "follows" in self.rule and self.rule.keys().isdisjoint(("box", "keypoints", "instances", "per_object"))


@dataclass
class Proposal:
    """A recogniser gives `source` and `notes`, and `propose` adds the rest."""

    source: Options
    """The job's `source` section, without `fields`."""
    notes: list[str] = field(default_factory=list)
    """What to check, and what else can be asked for."""
    undecided: list[str] = field(default_factory=list)
    """What the user has to settle before the job runs, because a wrong guess would store wrong values."""
    left_out: list[str] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    """The URLs of the files whose content was copied into the job, such as a list of classes."""
    listings: Sequence[Listing] = ()
    """The source's inputs, once `discover` has listed them."""
    place: str = ""
    """The URL that the dataset is named after."""
    schema_name: str = ""
    fields: dict[str, Field] = field(default_factory=dict)
    shuffles: bool = False
    samples: int = 0
    rejects: list[str] = field(default_factory=list)
    """The reasons why some samples can't be written."""
    max_rejects: int | str = 0

    @classmethod
    def of_splits(
        cls, kind: str, url: str, splits: Mapping[str | None, Options], notes: Sequence[str] = ()
    ) -> "Proposal":
        """For a layout, from each split's paths below `url`. The paths that all splits share are given once."""
        paths = {name: {key: "." if path == "" else path for key, path in own.items()} for name, own in splits.items()}
        first, *others = paths.values()
        shared = {key: path for key, path in first.items() if all(each.get(key, "") == path for each in others)}
        source = {"type": kind, "url": url, **shared}
        if None not in paths:
            names = in_order(map(str, paths))
            own = {name: {key: path for key, path in paths[name].items() if key not in shared} for name in names}
            source["splits"] = own if any(own.values()) else names
        return cls(source, list(notes))

    @property
    def has_label_table(self) -> bool:
        splits = self.source.get("splits")
        sections = [self.source, *(splits.values() if isinstance(splits, dict) else ())]
        return any(isinstance(each, dict) and each.keys() & {"labels", "listed"} for each in sections)

    def make_source(self, **changes: Any) -> SplitSource:
        source = source_from_mapping(self.source | changes)
        assert isinstance(source, SplitSource)
        return source

    def discover(self, storage: Storage, job: JobState = NO_JOB) -> Sequence[Listing]:
        """List the source's inputs. Where a run would stop at an ambiguity, set the options for the likelier case."""

        def attempt() -> list[Listing]:
            source = self.make_source()
            return listings_of(source, source.view(storage), job)

        self.listings = with_guesses(attempt, self.source, self.notes)
        return self.listings

    def drop_splits(self, names: Collection[str | None]) -> None:
        splits = self.source["splits"]
        kept = [name for name in splits if name not in names]
        self.source["splits"] = {name: splits[name] for name in kept} if isinstance(splits, dict) else kept


def with_guesses(attempt: Callable[[], T], options: Options, notes: list[str]) -> T:
    """Retry `attempt`, each time adding the options that its error suggests to `options`, with a note."""
    while True:
        try:
            return attempt()
        except UnischemaError as error:
            if not error.guess or error.guess.options.items() <= options.items():
                raise
            options |= error.guess.options
            notes.append(f"Check `{'` and `'.join(error.guess.options)}`: {error.guess.doubt}.")
