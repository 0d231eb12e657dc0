"""Every error that unischema raises. A class's `exit_code` is what a command exits with."""

__all__ = [
    "CommitUnknownError",
    "ConflictError",
    "CorruptDatasetError",
    "DataError",
    "MissingDependencyError",
    "NotFoundError",
    "SchemaError",
    "StorageError",
    "UnischemaError",
    "UsageError",
    "WorkerError",
]


class UnischemaError(Exception):
    """The base of all our errors."""

    exit_code = 1


class UsageError(UnischemaError, ValueError):
    """A wrong call or job file."""

    exit_code = 2


class SchemaError(UsageError):
    """A schema that is invalid, or that doesn't suit its use."""


class NotFoundError(UsageError, FileNotFoundError):
    """A file, dataset or version that isn't there."""


class MissingDependencyError(UsageError, ImportError):
    """A library or program that this call needs isn't installed."""


class DataError(UnischemaError, ValueError):
    """Bad input. Retrying won't help."""

    exit_code = 3

    def __init__(
        self, reason: str, *, source: str | None = None, member: str | None = None, field: str | None = None
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.source = source
        self.member = member
        self.field = field

    def at(self, *, source: str | None = None, member: str | None = None, field: str | None = None) -> "DataError":
        """Add the places that the code which raised this didn't know."""
        self.source = self.source or source
        self.member = self.member or member
        self.field = self.field or field
        return self

    def __str__(self) -> str:
        places = (
            self.source,
            self.member and f"member {self.member!r}",
            self.field and f"field {self.field!r}",
        )
        where = ", ".join(place for place in places if place)
        return f"{where}: {self.reason}" if where else self.reason


class CorruptDatasetError(DataError):
    """A dataset whose files disagree with its manifest."""


class StorageError(UnischemaError):
    """A storage fault, worth a retry.

    Not an OSError: decoders catch those, and would report a lost connection as a bad image.
    """

    exit_code = 4


class CommitUnknownError(StorageError):
    """The commit may or may not have happened. Running the job again finds out, and is safe."""


class WorkerError(UnischemaError):
    """A worker process or executor died, or user code failed in one."""

    exit_code = 4


class ConflictError(UnischemaError):
    """The output holds something that this job may not replace, or another writer won."""

    exit_code = 5
