"""From a member's name to its sample's key and its extension."""

import re
import unicodedata
from typing import Literal

KeySplit = Literal["first", "last"]

_JUNK_FOLDER = re.compile(
    r"^__[^/]*__/|(^|/)(__MACOSX|@eaDir|\.AppleDouble|\.git|\.svn|\.ipynb_checkpoints|\.Trashes)/"
)
_JUNK_FILE = re.compile(
    r"(?i:(eh)?thumbs\.db|desktop\.ini|readme\.(md|txt|rst|html|pdf))|LICEN[CS]E\.(md|txt)",
)
_JUNK_INITIALS = "eEtTdDrRL"


def clean_name(name: str) -> str:
    """A member's name without leading `/` and `./`, or doubled slashes."""
    if "/" in name and (name.startswith(("./", "/")) or "//" in name or "/./" in name or name.endswith("/")):
        return "/".join([part for part in name.split("/") if part and part != "."])
    return name


def plain_key(key: str) -> str:
    """The key in NFC, for comparison. macOS stores accents as separate combining characters."""
    return unicodedata.normalize("NFC", key)


def split_name(name: str, key_split: KeySplit = "first") -> tuple[str, str] | None:
    """A clean name's key and its extension as spelt, or None for a file that belongs to no sample."""
    start = name.rfind("/") + 1
    dot = name.find(".", start)
    if dot <= start or (name[start] in _JUNK_INITIALS and _JUNK_FILE.fullmatch(name, start)):
        return None
    if start and ("__" in name or "@" in name or name.find(".", 0, start) >= 0) and _JUNK_FOLDER.search(name):
        return None
    if key_split == "last":
        dot = name.rfind(".")
    extension = name[dot + 1 :]
    return (name[:dot], extension) if extension else None
