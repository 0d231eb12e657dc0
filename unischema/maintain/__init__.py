"""Looking after a dataset, with no Spark."""

from unischema.maintain.adopting import adopt
from unischema.maintain.cleaning import repair, vacuum
from unischema.maintain.verifying import verify
from unischema.maintain.versions import history, tag, untag

__all__ = ["adopt", "history", "repair", "tag", "untag", "vacuum", "verify"]
