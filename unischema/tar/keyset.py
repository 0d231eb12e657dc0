"""A set of keys for streams of any length."""

from array import array


class KeySet:
    """Holds 64-bit hashes in an open-addressed table: about 20 bytes a key, where a `set` takes over 100."""

    def __init__(self) -> None:
        self._slots = array("q", [0]) * 1024
        self._count = 0

    def add(self, key: str) -> bool:
        """Add a key, and say whether it is new."""
        if not _insert(self._slots, hash(key) or 1):
            return False
        self._count += 1
        if self._count * 3 > len(self._slots) * 2:
            larger = array("q", [0]) * (2 * len(self._slots))
            for digest in filter(None, self._slots):
                _insert(larger, digest)
            self._slots = larger
        return True


def _insert(slots: "array[int]", digest: int) -> bool:
    mask = len(slots) - 1
    place = digest & mask
    while held := slots[place]:
        if held == digest:
            return False
        place = (place + 1) & mask
    slots[place] = digest
    return True
