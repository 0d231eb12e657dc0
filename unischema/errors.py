"""Every error that unischema raises. A class's `exit_code` is what a command exits with."""

import re
import reprlib
from typing import NamedTuple, Self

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


_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_WORD = 400
_LONG_WORD = re.compile(rf"\S{{{_LONGEST_WORD},}}")
_LONGEST_LINE = 1500
_LONGEST_VALUE = 200


def printable(text: str) -> str:
    """Escape the control characters that a terminal would act on, as in `\\x1b`. Line ends and tabs stay."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def as_message(text: str) -> str:
    """Escape control characters, and cut the middle out of any huge word or line."""
    text = _LONG_WORD.sub(lambda word: _shortened(word[0], _LONGEST_WORD), text)
    return printable("\n".join(_shortened(line, _LONGEST_LINE) for line in text.split("\n")))


def short_repr(value: object) -> str:
    """A user's value for a message: its repr if that is one short line, and otherwise an abbreviation."""
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE and "\n" not in text else " ".join(reprlib.repr(value).split())


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[-(most // 2 - 2) :]}"


class Guess(NamedTuple):
    """What is ambiguous about an input, and the source options for the likelier interpretation, if any."""

    doubt: str
    options: dict[str, object]


class UnischemaError(Exception):
    """The base of all our errors."""

    exit_code = 1
    guess: Guess | None = None
    """What `init` may write into a job in order to get past this error. A run never guesses."""

    def with_guess(self, doubt: str, **options: object) -> Self:
        self.guess = Guess(doubt, options)
        return self

    def __str__(self) -> str:
        return as_message(super().__str__())


class UsageError(UnischemaError, ValueError):
    """A wrong call or job file."""

    exit_code = 2


class SchemaError(UsageError):
    """A schema that is invalid, or that doesn't suit its use."""


class NotFoundError(UsageError, FileNotFoundError):
    """A file, dataset or version that isn't there."""


class MissingDependencyError(UsageError, ImportError):
    """A library or program that this call needs isn't installed."""


class StoppedError(UsageError, RuntimeError):
    """A reader was read after `stop`. Programs written for Petastorm catch that as a RuntimeError."""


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
        return as_message(f"{where}: {self.reason}" if where else self.reason)


class CorruptDatasetError(DataError):
    """A dataset whose files disagree with its manifest."""


class StorageError(UnischemaError):
    """A storage fault, worth a retry.

    Not an OSError: decoders catch those, and would report a lost connection as a bad image.
    """

    exit_code = 4


class AccessDeniedError(StorageError):
    """A store refused a request for lack of permission."""


class DeadlineError(StorageError):
    """A request to a store was retried until its time was up."""


class CommitUnknownError(StorageError):
    """The commit may or may not have happened. Running the job again finds out, and is safe."""


class WorkerError(UnischemaError):
    """A worker process or executor died, or user code failed in one."""

    exit_code = 4


class ConflictError(UnischemaError):
    """The output holds something that this job may not replace, or another writer won."""

    exit_code = 5
