"""Recognising LibriSpeech's layout: in each chapter's folder, a `.trans.txt` file with a line for each recording."""

from unischema.propose.proposal import Proposal
from unischema.propose.splits import in_order
from unischema.propose.survey import Survey

_TRANSCRIPTS = "**/*.trans.txt"


def transcripts(survey: Survey) -> Proposal | None:
    if not (paths := survey.named(r".+\.trans\.txt")) or not survey.folders:
        return None
    source = {"file_column": "id", "columns": ["id", "text"]}
    # A path is SUBSET/SPEAKER/CHAPTER/FILE, and each subset, such as dev-clean, is a split.
    subsets = {path.split("/")[-4]: path.rsplit("/", 3)[0] for path in paths if path.count("/") >= 3}
    if len(subsets) < 2:
        return Proposal({"type": "table", "url": survey.url_of(_TRANSCRIPTS)} | source)
    splits = {name: f"{subsets[name]}/{_TRANSCRIPTS}" for name in in_order(subsets)}
    return Proposal({"type": "table", "url": survey.url, "splits": splits} | source)
