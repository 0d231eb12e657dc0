"""Keys in small, open-addressed arrays, where `set` and `dict` take over 100 bytes a key."""

from array import array

_FIRST_SLOTS = 1024


class KeySet:
    """Remembers keys by their 64-bit hashes."""

    def __init__(self) -> None:
        self._slots = array("q", [0]) * _FIRST_SLOTS
        self._count = 0

    def add(self, key: str) -> bool:
        """Add a key, and say whether it is new."""
        if not self._insert(hash(key) or 1):
            return False
        self._count += 1
        if self._count * 3 > len(self._slots) * 2:
            held, self._slots = self._slots, array("q", [0]) * (2 * len(self._slots))
            for digest in filter(None, held):
                self._insert(digest)
        return True

    def _insert(self, digest: int) -> bool:
        slots = self._slots
        mask = len(slots) - 1
        place = digest & mask
        while held := slots[place]:
            if held == digest:
                return False
            place = (place + 1) & mask
        slots[place] = digest
        return True


class KeyList:
    """Keys, numbered from 0 as they are appended. `find` gives the latest number of a key."""

    def __init__(self) -> None:
        self.spelt = bytearray()
        self.starts = array("q", [0])
        """Key `i` is `spelt[starts[i]:starts[i + 1]]`."""
        self.forget()

    def __len__(self) -> int:
        return len(self.starts) - 1

    def forget(self) -> None:
        """Empty the hash table: earlier keys keep their numbers, but `find` no longer finds them."""
        self._slots = array("i", [0]) * _FIRST_SLOTS  # each slot holds a key's number plus one; 0 is empty
        self._first = self._hashed = len(self)
        self._greatest = b""

    def find(self, key: bytes) -> int | None:
        if key > self._greatest:  # so keys that come in order are never hashed
            return None
        if (len(self) - self._first) * 2 > len(self._slots):
            self._slots, self._hashed = array("i", [0]) * (4 << (len(self) - self._first).bit_length()), self._first
        for number in range(self._hashed, len(self)):
            self._slots[self._place(self[number])] = number + 1
        self._hashed = len(self)
        held = self._slots[self._place(key)]
        return held - 1 if held else None

    def append(self, key: bytes) -> int:
        self.spelt += key
        self.starts.append(len(self.spelt))
        self._greatest = max(self._greatest, key)
        return len(self.starts) - 2

    def __getitem__(self, number: int) -> bytes:
        return bytes(self.spelt[self.starts[number] : self.starts[number + 1]])

    def _place(self, key: bytes) -> int:
        slots, starts = self._slots, self.starts
        mask = len(slots) - 1
        place = hash(key) & mask
        while (held := slots[place]) and self.spelt[starts[held - 1] : starts[held]] != key:
            place = (place + 1) & mask
        return place
