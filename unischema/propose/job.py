"""The one place where a proposal is made."""

import posixpath

from unischema.errors import DataError, UsageError
from unischema.propose.accounting import Unused, left_out
from unischema.propose.classes import settle_classes
from unischema.propose.fields import declared_fields, propose_fields
from unischema.propose.followers import link_followers
from unischema.propose.plain_photos import doubts
from unischema.propose.proposal import Proposal
from unischema.propose.recognisers import RECOGNISERS
from unischema.propose.sampling import Sampled
from unischema.propose.splits import in_order, split_names, split_of
from unischema.propose.survey import Survey
from unischema.propose.trial import allow_rejects
from unischema.sources.inputs import JobState
from unischema.sources.labelling.image_files import path_below
from unischema.sources.layouts.base import ImageLayout, PublishedSource
from unischema.storage import Storage, urls


def propose(url: urls.UrlLike, storage: Storage) -> Proposal:
    """A job for what lies at a URL. Every proposal ends here, beside its survey, so checks on all of them go here."""
    survey = Survey.of(urls.normalize(url), storage)
    proposal = next(found for recognise in RECOGNISERS if (found := recognise(survey)))
    proposal.notes += dict.fromkeys(survey.notes)
    proposal.place = proposal.place or survey.place
    source = proposal.make_source()
    view = source.view(survey.storage)
    schema, sampled = source.default_schema(view), None
    if schema is None or isinstance(
        source, PublishedSource
    ):  # MNIST and Parquet tell all that a job needs without samples
        sampled = _sample(proposal, survey)
        proposal.fields = {} if schema else propose_fields(sampled, proposal)
        image = link_followers(proposal, sampled, survey)
        settle_classes(proposal, sampled, survey)
        allow_rejects(proposal, sampled, image)
        proposal.shuffles = source.type_name in ("images", "classification") and sampled.has_classes("label")
    else:
        proposal.discover(survey.storage, JobState(schema))
    if schema:
        proposal.fields = declared_fields([each.default_schema(view) or schema for _, each in source.by_split()])
        proposal.schema_name = schema.name
    unused = Unused.of(proposal, survey)
    proposal.left_out = left_out(proposal, unused, sampled)
    proposal.undecided += doubts(proposal, survey, unused)
    if "split" in proposal.fields and "splits" not in proposal.source:
        proposal.notes.append("All rows go into one dataset. If the field `split` divides them, read with a filter.")
    return proposal


def _sample(proposal: Proposal, survey: Survey) -> Sampled:
    """Sample the source, after setting the options that can be found only from its inputs or its samples."""
    if not proposal.listings:
        proposal.discover(survey.storage)
    while _divide_by_folders(proposal, survey.storage) or _drop_unannotated_tests(proposal):
        proposal.discover(survey.storage)
    sampled = Sampled.of(proposal, survey.storage)
    if proposal.source["type"] == "tar" and sampled.has_dots_in_keys():
        proposal.source["key_split"] = "last"
        sampled = Sampled.of(proposal, survey.storage)
    if not sampled.samples:
        empty = DataError("it holds no samples. Check the path.", source=urls.redact(survey.place))
        raise next(iter((*sampled.problems, *sampled.listed_problems)), empty)
    return sampled


def _divide_by_folders(proposal: Proposal, storage: Storage) -> bool:
    """Add `splits` if one file describes the images of several, such as `train/a.jpg` and `val/b.jpg`."""
    if "splits" in proposal.source or not isinstance(source := proposal.make_source(), ImageLayout):
        return False
    top, inputs = source.open_root(storage).url, proposal.listings[0].inputs
    folders = {posixpath.dirname(path_below(each.files[0].url, top)) for each in inputs if each.files}
    common = posixpath.commonpath(list(folders or [""]))
    names = in_order({folder.removeprefix(common).lstrip("/").partition("/")[0] for folder in folders})
    if len(set(map(split_of, names)) - {None}) < 2:
        return False
    if "" in names:
        raise UsageError(
            f"{urls.redact(urls.join(top, common))} has images both in the folders of splits and beside them, and "
            "`init` can't tell the split of those. Move them into a folder."
        )
    paths = ({"within": posixpath.join(common, name)} for name in names)
    proposal.source["splits"] = dict(zip(split_names(names), paths, strict=True))
    return True


def _drop_unannotated_tests(proposal: Proposal) -> bool:
    """Leave out a layout's test sets, such as VOC 2012's, that would mostly be rejects."""
    names = [
        listing.name
        for listing in proposal.listings[1:]
        if split_of(listing.name or "") in ("test", "testing")
        and 2 * sum(bool(each.problem) for each in listing.inputs) > len(listing.inputs)
    ]
    if not names or not isinstance(proposal.make_source(), PublishedSource):
        return False
    proposal.notes += [f"The split {name!r} is left out: most of it lacks images or annotations." for name in names]
    proposal.drop_splits(names)
    return True
