"""Looking after a dataset, and editing it. Only the edits use Spark, and they can do without."""

from unischema.maintain.adopting import adopt
from unischema.maintain.cleaning import repair, vacuum
from unischema.maintain.edits.columns import add_column, drop_column
from unischema.maintain.edits.deleting import delete
from unischema.maintain.edits.restoring import restore
from unischema.maintain.edits.splitting import split
from unischema.maintain.edits.updating import update
from unischema.maintain.finding.comparing import diff
from unischema.maintain.finding.equal_cells import duplicates
from unischema.maintain.verifying import verify
from unischema.maintain.versions import history, tag, untag

__all__ = [
    "add_column",
    "adopt",
    "delete",
    "diff",
    "drop_column",
    "duplicates",
    "history",
    "repair",
    "restore",
    "split",
    "tag",
    "untag",
    "update",
    "vacuum",
    "verify",
]
