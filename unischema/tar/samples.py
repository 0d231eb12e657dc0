"""What reading a tar gives, and the options of reading."""

from collections.abc import Callable
from dataclasses import dataclass, field

from unischema.errors import DataError, UsageError
from unischema.tar.headers import Kind, Member
from unischema.tar.names import KeySplit

MAX_MEMBER_BYTES = 1 << 30
MAX_SAMPLE_BYTES = 1 << 30
MAX_SPOOL_BYTES = 256 << 30
DUPLICATE = "its sample has this extension twice. Remove or rename one of the two members."

_IGNORED_EXAMPLES = 10


@dataclass(frozen=True, slots=True)
class TarOptions:
    key_split: KeySplit = "first"
    max_member_bytes: int = MAX_MEMBER_BYTES
    keep_case: bool = False
    """Whether entries keep the spelling of their extensions."""
    max_sample_bytes: int | None = None
    """The limit on a sample's total size. By default 1 GiB, or `max_member_bytes` if that is more."""
    max_spool_bytes: int = MAX_SPOOL_BYTES
    wanted: Callable[[str], bool] | None = None
    """Which entries to read, by name. The others are left empty."""

    @property
    def sample_limit(self) -> int:
        return self.max_sample_bytes or max(MAX_SAMPLE_BYTES, self.max_member_bytes)

    def __post_init__(self) -> None:
        if self.key_split not in ("first", "last"):
            raise UsageError(f"key_split must be 'first' or 'last', not {self.key_split!r}.")
        if not isinstance(self.max_member_bytes, int) or self.max_member_bytes < 1:
            raise UsageError(f"max_member_bytes must be a positive integer, not {self.max_member_bytes!r}.")


@dataclass(slots=True)
class TarSample:
    key: str
    entries: dict[str, bytes]
    """Contents by lower-case extension. Empty if there is a fault."""
    fault: DataError | None = None
    """Why this one sample can't be used. The rest of the archive is sound."""
    source: str = ""
    """The shard as the user named it, where the caller has filled it in."""

    @property
    def origin(self) -> str:
        """Its `__source__`: the shard that it first came from, if a member says so."""
        stored = self.entries.get("__source__")
        return self.source if stored is None else stored.decode("utf-8", "surrogateescape")


@dataclass(slots=True)
class StrayMembers:
    """The files that belong to no sample. Folders aren't counted."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, name: str) -> None:
        self.count += 1
        if len(self.examples) < _IGNORED_EXAMPLES:
            self.examples.append(name)


def too_large_sample(size: int, limit: int) -> str:
    return (
        f"the files of its sample hold {size:,} bytes, over the limit of {limit:,}. If that is right, raise "
        "max_sample_bytes, which by default follows max_member_bytes above 1 GiB."
    )


def refusal(member: Member, options: TarOptions) -> str | None:
    """The reason why a member can't be read, or None. Links are checked elsewhere."""
    if member.kind is Kind.SPARSE:
        return "it is stored as a sparse file. Pack the archive again without --sparse."
    if member.size > options.max_member_bytes:
        return (
            f"it holds {member.size:,} bytes, over the limit of {options.max_member_bytes:,}. "
            "If that is right, raise max_member_bytes."
        )
    return None
