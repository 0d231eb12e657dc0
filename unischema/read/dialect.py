"""How an adapter makes a reader behave like that of another library."""

from unischema.dataset.table import Table
from unischema.read.decode.decoder import Decoder
from unischema.read.decode.layout import OutputLayout
from unischema.read.decode.transform import TransformSpec
from unischema.read.order.schedule import Schedule
from unischema.read.select.selection import Selection
from unischema.schema import Unischema


class Dialect:
    """`make_reader` calls these methods once each, in this order. Their defaults give unischema's own behaviour."""

    acts_as_petastorm = False
    """If so, only `reset` starts a finished reader again, and the reader needs no shard in a distributed run."""

    def stored_schema(self, table: Table) -> Unischema:
        """The table's fields, in the order and with the shapes and codecs by which to read them."""
        return table.schema

    def check_schedule(self, table: Table, schedule: Schedule) -> None:
        """Warn or raise if the selected rows don't suit the other library."""

    def final_transform(
        self, table: Table, decoder: Decoder, selection: Selection, batch_size: int | None
    ) -> TransformSpec | None:
        """A transform to run in place of the one that `make_reader` was given, or None to keep that."""
        return None

    def item_layout(self, layout: OutputLayout) -> OutputLayout:
        """The layout that makes the reader's items from its decoded columns."""
        return layout
