"""`handlers`: shell commands that read URLs, by scheme. For example, `handlers["gs"] = "gsutil cat '{}'"`."""

from unischema.storage.backends.commands import handlers

__all__ = ["handlers"]
