"""Which backend serves which URL scheme."""

from collections.abc import Mapping
from typing import Any

from unischema.errors import UsageError
from unischema.storage import urls
from unischema.storage.backend import Backend
from unischema.storage.local import LocalBackend


def backend_for(url: str, options: Mapping[str, Any]) -> Backend:
    scheme = urls.scheme(url)
    if scheme == "file":
        return LocalBackend()
    raise UsageError(f"{urls.redact(url)}: unknown URL scheme {scheme!r}.")
