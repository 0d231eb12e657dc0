"""Trying a proposed job on its samples, for the budget of rejects that it needs."""

import math
from typing import Any

import numpy as np

from unischema.errors import DataError
from unischema.mapping.mapper import Mapper
from unischema.mapping.options import MappingOptions
from unischema.mapping.samples import Sample
from unischema.propose.proposal import Proposal
from unischema.propose.sampling import Sampled, spread
from unischema.propose.values import header_of
from unischema.schema.unischema import as_schema

_PIXELS_TRIED = 200_000_000


def allow_rejects(proposal: Proposal, sampled: Sampled, image: str | None) -> None:
    """Set a budget that lets the job pass with the bad samples that were seen. If most are bad, ask the user instead.

    `image` is the field that masks and boxes follow, if there are any.
    """
    tried, failed = _try_followers(proposal, sampled, image) if image and not proposal.undecided else (1, [])
    unfit = {name: each.unfit for name, each in proposal.fields.items() if each.unfit}
    listed, read = sampled.listed_problems, len(sampled.samples) + len(sampled.problems)
    proposal.samples = len(sampled.samples)
    proposal.rejects = [str(problem) for problem in (*listed, *sampled.problems, *failed)[:3]]
    proposal.rejects += [f"{count} of the files for {name!r} don't fit its codec." for name, count in unfit.items()]
    unread = len(sampled.problems) / read
    if image and unread + (1 - unread) * len(failed) / tried > 0.5:
        proposal.rejects = []
        first = (*sampled.problems, *failed)[0]
        proposal.undecided.append(f"Most samples don't fit this job, so it probably misreads them. The first: {first}")
        return
    seen = unread + sum(unfit.values()) / read + len(failed) / tried
    # Twice the share that was seen, as the samples are only some of all.
    share = 2 * seen + len(listed) / sum(len(listing.inputs) for listing in sampled.listings)
    proposal.max_rejects = f"{min(math.ceil(100 * share), 100)}%" if seen else len(listed)


def _try_followers(proposal: Proposal, sampled: Sampled, image: str) -> tuple[int, list[DataError]]:
    """Map the masks and boxes of some samples as a run would. Returns how many were tried, and their rejects."""
    fields = {
        name: each for name, each in proposal.fields.items() if name == image or each.is_mask or "box" in each.rule
    }
    source = proposal.make_source()
    # Sampled annotations keep the orientation that they were drawn in, except that relative boxes were converted to
    # pixels of the upright image.
    are_upright = source.type_name == "yolo" or str(proposal.source.get("box")).startswith("rel_")
    options = MappingOptions(
        fields={name: each.rule for name, each in fields.items()},
        upright=are_upright or source.upright,
        mask_colors=source.mask_colors,
        decimal=source.decimal,
    )
    mapper = Mapper(options, as_schema({"fields": {name: each.declared for name, each in fields.items()}}))
    heads = filter(None, map(header_of, sampled.values(*fields[image].entries(image))))
    most = _PIXELS_TRIED // max((head.height * head.width for head in heads), default=1)
    chosen = spread(list(zip(sampled.places, sampled.samples, strict=True)), max(most, 8))

    def shaped(entries: dict[str, Any]) -> dict[str, Any]:
        """A TFRecord's boxes are a flat list until a field takes them."""
        boxes = (
            entry
            for name, each in fields.items()
            if "box" in each.rule and each.rank == 2
            for entry in each.entries(name)
        )
        flat = {entry: value for entry in boxes if isinstance(value := entries.get(entry), np.ndarray)}
        return entries | {entry: value.reshape(-1, 4) for entry, value in flat.items() if value.size % 4 == 0}

    batches = mapper.map(Sample(place, "", 0, shaped(entries)) for place, entries in chosen)
    return len(chosen), [error for rows in batches for error in rows.errors.values() if error.field != image]
