"""`handlers`: commands that read URLs, by scheme. `handlers["gs"] = "gsutil cat '{}'"` is one."""

from unischema.storage.commands import handlers

__all__ = ["handlers"]
