"""The format's one checksum, written as `algorithm:hex`."""

from typing import Any

import xxhash

ALGORITHM = "xxh3_64"


def checksum(data: Any) -> str:
    return f"{ALGORITHM}:{xxhash.xxh3_64_hexdigest(data)}"


class RunningChecksum:
    def __init__(self) -> None:
        self._hash = xxhash.xxh3_64()

    def update(self, data: Any) -> None:
        self._hash.update(data)

    def __str__(self) -> str:
        return f"{ALGORITHM}:{self._hash.hexdigest()}"
