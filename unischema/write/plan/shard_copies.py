"""Finding the shards whose content a dataset holds already, however either copy is named or compressed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from unischema.dataset.ledger.records import SourceRecord, state_checksum
from unischema.sources.inputs import Input
from unischema.storage import urls
from unischema.write.plan.contents import ContentHashes, Pieces
from unischema.write.plan.matching import plain_name, same_content


class Twin(NamedTuple):
    """What an input is a copy of."""

    id: str
    is_certain: bool = True


def copied_shards(
    inputs: Sequence[Input], records: Sequence[SourceRecord], unchanged: Mapping[str, Input], contents: ContentHashes
) -> dict[str, Twin]:
    """The inputs that repeat one of the records or an earlier input. Only the main files are compared."""
    found: dict[str, Twin] = {}
    for alike, held in same_content(inputs, records, contents):
        by_state = {record.state: Twin(record.id) for record in held}
        found |= {each.id: by_state[state] for each in alike if (state := state_checksum(each.state)) in by_state}
    # A record's checksums are of its file as it is stored. What a compressed one holds is known only by reading it.
    compressed = {record.id for record in records if plain_name(record.files[0].name) != record.files[0].name}
    readable = [unchanged[name] for name in sorted(compressed & unchanged.keys())]
    whole = _whole_checksums([*readable, *(each for each in inputs if each.id not in found)], contents)
    first = {(each.state, whole.get(each.id)): each.id for each in readable}
    unknown = (r for r in records if (r.id not in unchanged if r.id in compressed else not r.files[0].checksums))
    namesakes = {(record.state, plain_name(record.files[0].name)): record for record in unknown}
    for each in [each for each in inputs if each.id not in found]:
        name, head = urls.basename(each.files[0].url), contents.head(each.files[0])
        record = namesakes.get((state_checksum(each.state), plain_name(name)))
        if each.id in whole and (earlier := first.setdefault((each.state, whole[each.id]), each.id)) != each.id:
            found[each.id] = Twin(earlier)
        elif record and record.files[0].name != name and record.files[0].head in (None, head):
            found[each.id] = Twin(record.id, is_certain=False)
    return found


def continued_shards(
    inputs: Sequence[Input], records: Iterable[SourceRecord], contents: ContentHashes
) -> Iterator[tuple[str, str]]:
    """Each text file that starts with the whole of a recorded file or of another input, and that other's name."""
    known = [(record.id, record.state, record.files[0].head, record.files[0].checksums) for record in records]
    # A file can extend a long file only if both have the same head, so only such files are read whole.
    whole = _whole_checksums(inputs, contents, (head for _, _, head, _ in known))
    known += [(e.id, state_checksum(e.state), contents.head(e.files[0]), list(whole.get(e.id, ()))) for e in inputs]
    # The head of a short file is the checksum of all of it.
    names = {(state, each): name for name, state, head, checksums in known for each in (head, *checksums) if each}
    for each in inputs if len(known) > 1 else ():
        state = state_checksum(each.state)
        for start in contents.line_checksums(each.files[0], to_the_end=each.id in whole):
            if names.get((state, start), each.id) != each.id:
                yield each.id, names[state, start]


def _whole_checksums(
    inputs: Sequence[Input], contents: ContentHashes, other_heads: Iterable[str | None] = ()
) -> dict[str, tuple[str, ...]]:
    """The checksum of the decompressed content of each input that begins as another file does."""
    contents.load_heads(each.files[0] for each in inputs)
    heads = Counter(filter(None, [*other_heads, *(contents.head(each.files[0]) for each in inputs)]))
    wanted = {each.id: Pieces(each.files[0], 1, 0) for each in inputs if heads[contents.head(each.files[0]) or ""] > 1}
    contents.load(wanted.values())
    return {name: contents.checksums(pieces) for name, pieces in wanted.items()}
