"""The recognisers, in the order in which `init` tries them: those with the strongest evidence come first.

A recogniser takes the survey. It returns a proposal with a source section and notes, or None to decline, and raises an
error if it knows the input but no job would read that input correctly.
"""

from collections.abc import Callable

from unischema.propose.proposal import Proposal
from unischema.propose.recognisers import annotated, box_tables, classes, files, lists, paired, shards, speech
from unischema.propose.survey import Survey

RECOGNISERS: tuple[Callable[[Survey], Proposal | None], ...] = (
    classes.imagenet_validation,
    annotated.refuse_empty_descriptions,
    annotated.yolo_config,
    annotated.coco,
    classes.cifar_batches,
    shards.shards,
    speech.transcripts,
    annotated.image_folder,
    annotated.voc_devkit,
    classes.evident_classes,
    annotated.voc_files,
    annotated.yolo_files,
    box_tables.box_tables,
    paired.masks,
    paired.label_files,
    classes.listed_classes,
    lists.refuse_unread_splits,
    files.by_kind,  # which never declines
)
