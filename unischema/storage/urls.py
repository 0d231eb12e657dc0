"""Normalising, joining and splitting URLs.

A normalised URL is an absolute local path, or `scheme://host/path`. Paths are never percent-encoded, except
under http(s), so names holding `%`, `#` or `?` stay as they are.
"""

import hashlib
import os
import posixpath
import re
import reprlib
from urllib.parse import quote, unquote

from unischema.errors import UsageError

UrlLike = str | os.PathLike[str]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
AZURE_SCHEMES = ("abfs", "abfss", "az", "wasb", "wasbs")
# Hadoop leaves out the host with its slashes, and pathlib turns two slashes into one.
_WITHOUT_HOST = re.compile(r"([a-z][a-z0-9+.-]+):(?=/(?!/))|(hdfs|viewfs|dbfs|s3[an]?|gs|abfss?|wasbs?):(?!//)", re.I)
_ALIASES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}
_PASSWORD = re.compile(r"(?<=://)([^/@:\s]*):[^/@\s]*@")
_HTTP_QUERY = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*")
_CREDENTIAL = re.compile(
    r"x-(amz|goog|oss|ms)-|(awsaccesskeyid|googleaccessid|key-pair-id|policy|hmac|jwt|exp|(\w+[-_])?(api|access)[-_]?key"
    r"|s[eiprstv]|s(ig|ip|pr|rt|dd|es)|sk(oid|tid|[estv]))=|[^=]*(signature|token|secret|password|credential|expir)"
    r"|(auth|authorization|authkey)=",
    re.IGNORECASE,
)
"""The query parameters that sign a URL or authenticate it, and so vary for one file."""
QUERY_HASH = re.compile(r" \(query [0-9a-f]{16}\)\Z")


def scheme(url: str) -> str:
    match = _SCHEME.match(url)
    return match[1].lower() if match else "file"


def is_http(url: str) -> bool:
    return url[:1] != "/" and url[:8].lower().startswith(("http://", "https://"))


def normalize(url: UrlLike, base: str | None = None) -> str:
    """One spelling for each place. A relative path starts at the folder `base`, or at the working folder."""
    text = os.fspath(url) if isinstance(url, str | os.PathLike) else None
    if not text or "\0" in text:
        raise UsageError(f"Expected a path or URL, not {reprlib.repr(url)}.")
    if text[:6].lower() == "file:/":
        path = re.sub(r"^file:(//(localhost(?=/))?)?", "", text, flags=re.IGNORECASE)
        # Path.as_uri() percent-encodes, while Spark users write file:// before a plain path.
        return os.path.abspath(path if os.path.lexists(path) else unquote(path))
    if match := _WITHOUT_HOST.match(text):
        text = _with_default_host((match[1] or match[2]).lower(), text[match.end() :])
    match = _SCHEME.match(text)
    if not match:
        path = os.path.expanduser(text)
        if base is None or os.path.isabs(path):
            return os.path.abspath(path)
        return normalize(join(base, path))
    name, rest = match[1].lower(), text[match.end() :]
    if name in ("http", "https"):
        return f"{name}://{rest}"
    host, _, path = rest.partition("/")
    return f"{_ALIASES.get(name, name)}://{host}{posixpath.normpath('/' + path.lstrip('/')).rstrip('/')}"


def _with_default_host(name: str, path: str) -> str:
    if name in ("hdfs", "viewfs") and path.startswith("/"):
        return f"{name}://{path}"
    path = path.lstrip("/")
    if name == "dbfs":
        mount = f"/{path}" if path.startswith("Volumes/") else f"/dbfs/{path}"
        raise UsageError(f"Only Spark's JVM can reach dbfs:/{path}. Name its mount, {mount}, or the store behind it.")
    meant = redact(f"{name}://{'/' * (name in ('hdfs', 'viewfs'))}{path}")
    raise UsageError(
        f"A URL has two slashes after `{name}:`. Write {meant}, as a str and not a Path; or put ./ before a local name."
    )


def join(url: str, *names: str) -> str:
    path = "/".join(names)
    if is_http(url):
        address, mark, query = url.partition("?")
        return f"{address.rstrip('/')}/{quote(path)}{mark}{query}"
    return f"{url.removesuffix('/')}/{path}"


def basename(url: str) -> str:
    if is_http(url):
        return unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2])
    return url.rpartition("/")[2]


def parent(url: str) -> str:
    if is_http(url):
        address, mark, query = url.partition("?")
        return f"{address.rstrip('/').rpartition('/')[0]}{mark}{query}"
    return url.rpartition("/")[0] or "/"


def relative(url: str, folder: str) -> str:
    """The path of `url` below `folder`, which must hold it."""
    return url.removeprefix(folder.removesuffix("/") + "/")


def identity(url: str) -> str:
    """The URL as the ledger records it. A query that names the file is stored as a hash, so no secret is stored."""
    query = url.partition("?")[2].partition("#")[0] if is_http(url) else ""
    naming = "&".join(sorted(each for each in query.split("&") if each and not _CREDENTIAL.match(each)))
    return redact(url) + (naming and f" (query {hashlib.sha256(naming.encode()).hexdigest()[:16]})")


def redact(text: str) -> str:
    """Remove passwords and signed queries from the URLs in a text, before it is shown or stored."""
    return _HTTP_QUERY.sub(r"\1", _PASSWORD.sub(r"\1@", text))
