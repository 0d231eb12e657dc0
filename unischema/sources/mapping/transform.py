"""The user's own step between a source and `fields`."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

from unischema.errors import DataError, StorageError, UsageError
from unischema.options import import_object
from unischema.sources.base import Sample


class Transform:
    def __init__(self, given: str | Callable[[dict[str, Any]], Any]) -> None:
        self._function = import_object(given, "source.transform") if isinstance(given, str) else given
        if not callable(self._function):
            raise UsageError(f"source.transform must be a function, or 'package.module:function', not {given!r}.")
        self._name = given if isinstance(given, str) else getattr(given, "__qualname__", repr(given))

    def __call__(self, sample: Sample) -> Mapping[str, Any] | None:
        try:
            entries = self._function(dict(sample.entries))
        except (DataError, StorageError):
            raise
        except (Exception, SystemExit) as error:
            theirs = error.__traceback__.tb_next if error.__traceback__ else None
            shown = "".join(traceback.format_exception(type(error), error, theirs))
            raise UsageError(
                f"{self._where(sample)} failed. Correct it, or have it raise unischema.errors.DataError "
                f"to reject such a sample.\n{shown.rstrip()}"
            ) from None
        if entries is None or (isinstance(entries, Mapping) and all(isinstance(name, str) for name in entries)):
            return entries
        raise UsageError(
            f"{self._where(sample)} returned a {type(entries).__name__}. "
            "It must return a dict of entries by name, or None to drop the sample."
        )

    def _where(self, sample: Sample) -> str:
        return f"{sample.source}, member {sample.member!r}: the transform {self._name}"
