"""Google Cloud Storage.

gcsfs supplies the client and the meaning of `storage_options`. Requests go through its `call`, because its file layer
caches listings, lists a folder in one go, and takes a missing bucket for an empty one.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from unischema.errors import UsageError
from unischema.options import require
from unischema.storage import urls
from unischema.storage.backends.base import FileInfo
from unischema.storage.backends.objects import WRITER_TAG, Download, ObjectStore, Page, PartUpload, checked_range
from unischema.storage.compression import is_gzip_encoding
from unischema.storage.retries import NoCredentialsError, RefusedError, Retries, error_for_status

FIRST_READ_BYTES = 16 << 20
_OBJECT = "b/{}/o/{}"
_PAST_THE_END = 416


class GcsBackend(ObjectStore):
    lists_in_order = lists_key_ranges = True

    def __init__(self, url: str, options: Mapping[str, Any], retries: Retries) -> None:
        super().__init__(url, retries)
        self._gcsfs = require("gcsfs.core", "gcs", f"Opening {urls.redact(url)}")
        import aiohttp

        self._bucket = url.split("/")[2]
        silence = aiohttp.ClientTimeout(sock_connect=retries.silence_seconds, sock_read=retries.silence_seconds)
        # aiohttp would try to decompress each range of a gzipped object on its own.
        session = {**(options.get("session_kwargs") or {}), "auto_decompress": False}
        session["headers"] = {**(session.get("headers") or {}), "Accept-Encoding": "identity"}
        self._options = {"requests_timeout": silence, **options, "session_kwargs": session, "skip_instance_cache": True}
        self._reconnecting = threading.Lock()
        self._fs = retries.once(lambda: self._gcsfs.GCSFileSystem(**self._options))

    def call(self, method: str, path: str, *names: str, **parameters: Any) -> Any:
        """One request, with `names` escaped into the path's braces. Gives the reply's headers and body."""
        with self._client() as client:
            return client.call(method, path, *names, **parameters)

    @contextlib.contextmanager
    def _client(self) -> Iterator[Any]:
        """The client for one request. If it has no credentials and is refused, a new client looks for them again."""
        client = self._fs
        try:
            with _as_os_errors():
                yield client
        except PermissionError:
            if self._options.get("token") is not None or client.credentials.credentials is not None:
                raise
            with self._reconnecting:
                if self._fs is client:
                    self._fs = self._gcsfs.GCSFileSystem(**_for_any_project(self._options))
            raise NoCredentialsError(
                f"No credentials were found for {self.root}, and it refuses anonymous requests. Set "
                "GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`, or give token in "
                "storage_options."
            ) from None

    def head(self, key: str) -> tuple[FileInfo, str | None]:
        found = self.call("GET", _OBJECT, self._bucket, key, json_out=True)
        return self._info(found), (found.get("metadata") or {}).get(WRITER_TAG)

    def get(self, key: str, start: int, end: int | None) -> Download:
        # Without Accept-Encoding, the store would decompress a gzipped object and ignore the range.
        asked = {"Range": f"bytes={start}-{'' if end is None else end - 1}", "Accept-Encoding": "gzip"}
        try:
            path = self._service_url("download") + _OBJECT
            headers, body = self.call("GET", path, self._bucket, key, alt="media", headers=asked)
        except RefusedError as error:
            if getattr(error.__cause__, "code", None) != _PAST_THE_END:
                raise
            return Download(b"", 0)
        data, size = checked_range(body, headers.get("Content-Range"), start, end)
        return Download(data, size, None, is_gzip_encoding(headers.get("Content-Encoding")))

    def _read(self, url: str, start: int, end: int | None) -> Download:
        """Read with a known size. gcsfs retries timeouts itself, so we need our size-based deadline to stop it."""
        key = self.key(url)
        if end is not None:
            return self.retries.run(lambda: self.get(key, start, end), end - start)
        first = self.retries.run(lambda: self.get(key, start, start + FIRST_READ_BYTES))
        if first.is_encoded or start + len(first.data) >= first.size:
            return first
        info = self.stat(url)  # read it all again in one request, so as not to mix two versions
        return self._read_unchanged(info, start, max(info.size, first.size))

    def list_page(self, prefix: str, recursive: bool, token: str | None, most: int, after: str) -> Page:
        query = {"prefix": prefix, "delimiter": None if recursive else "/", "pageToken": token, "maxResults": most}
        try:
            page = self.call("GET", "b/{}/o", self._bucket, json_out=True, startOffset=after or None, **query)
        except FileNotFoundError:
            raise self._no_bucket() from None
        entries = [*map(self.listed, page.get("prefixes") or ()), *map(self._info, page.get("items") or ())]
        return entries, page.get("nextPageToken")

    def put(self, key: str, data: bytes, writer: str | None = None) -> None:
        only_new = {"mode": "create", "metadata": {WRITER_TAG: writer}} if writer else {}
        try:
            with self._client() as client:
                client.pipe_file(f"{self._bucket}/{key}", data, **only_new)
        except FileNotFoundError:
            raise self._no_bucket() from None

    def begin_upload(self, key: str) -> PartUpload:
        path = self._service_url("upload") + "b/{}/o"
        try:
            headers, _ = self.call("POST", path, self._bucket, uploadType="resumable", json={"name": key})
        except FileNotFoundError:
            raise self._no_bucket() from None
        return _ResumableUpload(self, headers["Location"])

    def remove(self, key: str) -> None:
        self.call("DELETE", _OBJECT, self._bucket, key)

    def copy(self, source: str, target: str, size: int) -> None:
        path, names = f"{_OBJECT}/rewriteTo/{_OBJECT}", (self._bucket, source, self._bucket, target)
        reply: dict[str, Any] = {}
        while not reply.get("done"):
            reply = self.retries.run(
                functools.partial(
                    self.call, "POST", path, *names, json={}, json_out=True, rewriteToken=reply.get("rewriteToken")
                )
            )

    def _service_url(self, service: str) -> str:
        return f"{self._fs.base.removesuffix('storage/v1/')}{service}/storage/v1/"

    def _info(self, found: Mapping[str, Any]) -> FileInfo:
        mtime = datetime.fromisoformat(found["updated"]).timestamp() if "updated" in found else None
        size = -1 if is_gzip_encoding(found.get("contentEncoding")) else int(found.get("size", 0))
        return self.listed(found["name"], size, mtime, found.get("etag"))

    def _no_bucket(self) -> UsageError:
        return UsageError(f"There is no bucket {self._bucket!r} at {self._fs.base}. Create it, or check its name.")


class _ResumableUpload(PartUpload):
    """Holds one part back: the last part must state the total size, and the others be multiples of 256 KiB."""

    def __init__(self, store: GcsBackend, location: str) -> None:
        self._store = store
        self._location = location
        self._held: tuple[int, bytes] | None = None

    def send(self, number: int, offset: int, data: bytes) -> None:
        if self._held and self._held[0] != offset:
            self._send_held("*")
        self._held = offset, data

    def finish(self, size: int) -> None:
        self._send_held(str(size))

    def _send_held(self, total: str) -> None:
        assert self._held is not None
        offset, data = self._held
        last = offset + len(data) - 1
        span = {"Content-Range": f"bytes {offset}-{last}/{total}", "Content-Type": "application/octet-stream"}
        headers, body = self._store.call("PUT", self._location, headers=span, data=data)
        # The store may keep less than it was sent. It skips the bytes that it has when they come again.
        is_stored = headers.get("Range", "").endswith(f"-{last}") if total == "*" else b'"name"' in body
        if not is_stored:
            raise OSError("the store kept only some of a part")

    def abort(self) -> None:
        self._store.call("DELETE", self._location)


def _for_any_project(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options without `project`, as gcsfs ignores a login of another project. It is kept only for requester pays."""
    chosen = {**options, "project": ""}
    if options.get("requester_pays") is True and options.get("project"):
        chosen["requester_pays"] = options["project"]
    return chosen


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    from gcsfs.retry import HttpError

    try:
        yield
    except HttpError as error:
        raise error_for_status(int(error.code or 500), str(error)) from error
    except ValueError as error:
        raise RefusedError(str(error)) from None
    except OSError as error:
        if str(error).startswith("Forbidden"):
            raise PermissionError(" ".join(str(error).split())) from None
        raise
