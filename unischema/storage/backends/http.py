"""Read-only files over HTTP and HTTPS."""

import base64
import email.utils
import io
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from http.client import HTTPResponse, InvalidURL
from typing import Any, BinaryIO, cast
from urllib.parse import quote, unquote, urlsplit

from unischema._version import __version__
from unischema.errors import UsageError
from unischema.options import check_keys
from unischema.storage import urls
from unischema.storage.backends.base import Backend, FileInfo, check_unchanged
from unischema.storage.compression import ContentDecoder, is_gzip_encoding
from unischema.storage.raw import read_slice
from unischema.storage.retries import Retries, error_for_status

_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-(\d+)|\*)/(\d+|\*)")
_PARTIAL, _PAST_THE_END = 206, 416


class HttpBackend(Backend):
    def __init__(self, url: str, options: Mapping[str, Any], retries: Retries) -> None:
        self._retries = retries
        check_keys(options, ("headers", "http_timeout"), "storage_options for http")
        self._headers = dict(options.get("headers") or {})
        self._timeout = float(options.get("http_timeout", 2 * retries.silence_seconds))
        # Loading the certificates is slow, so it is done once and not for each request.
        context = ssl.create_default_context() if urls.scheme(url) == "https" else None
        self._opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context), _SafeRedirects)

    def stat(self, url: str) -> FileInfo:
        return self._retries.run(lambda: self._stat(url), times_out=True)

    def _stat(self, url: str) -> FileInfo:
        # Not HEAD: a presigned URL is signed for GET alone.
        with self._get(url, "0-0") as response:
            return _info(url, response)

    def read(self, url: str, start: int, end: int | None) -> bytes:
        return self._retried_read(url, start, end)[0]

    def read_unchanged(self, info: FileInfo, start: int, end: int) -> bytes:
        data, now = self._retried_read(info.url, start, end)
        check_unchanged(info, now)
        return data

    def open(self, url: str) -> BinaryIO | None:
        return self._retries.run(lambda: self._open(url), times_out=True)

    def _retried_read(self, url: str, start: int, end: int | None) -> tuple[bytes, FileInfo]:
        return self._retries.run(lambda: self._read(url, start, end), (end or start) - start, times_out=True)

    def _open(self, url: str) -> BinaryIO | None:
        response = self._get(url, "0-0")
        if response.status in (_PARTIAL, _PAST_THE_END):
            response.close()
            if _info(url, response).size >= 0:
                return None
            response = self._get(url, None)
        return cast(BinaryIO, _content(url, response))

    def _read(self, url: str, start: int, end: int | None) -> tuple[bytes, FileInfo]:
        whole = start == 0 and end is None
        with self._get(url, None if whole else f"{start}-{'' if end is None else end - 1}") as response:
            info = _info(url, response)
            if response.status not in (_PARTIAL, _PAST_THE_END):
                return read_slice(_content(url, response), start, end), info
            # The ranges of an encoded file count its compressed bytes, so it has to be read from its start.
            if _is_encoded(url, response) or (response.status == _PAST_THE_END and self._stat(url).size < 0):
                with self._get(url, None) as everything:
                    return read_slice(_content(url, everything), start, end), _info(url, everything)
            if response.status == _PAST_THE_END:
                return b"", info
            span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            data = response.read()
        if not span or span[1] is None or (int(span[1]), int(span[2]) + 1) != (start, start + len(data)):
            raise OSError(f"the server sent {len(data):,} bytes that aren't the range asked for")
        reached = start + len(data)
        if reached < info.size and (end is None or reached < end):  # some servers cap the size of a range
            data += self.read_unchanged(info, reached, info.size if end is None else end)
        return data if end is None else data[: end - start], info

    def _get(self, url: str, span: str | None) -> HTTPResponse:
        headers = {"User-Agent": f"unischema/{__version__}", **self._headers}
        if span:
            headers["Range"] = f"bytes={span}"
        try:
            parts = urlsplit(url)
            login, _, host = parts.netloc.rpartition("@")
            if login:
                headers["Authorization"] = "Basic " + base64.b64encode(unquote(login).encode()).decode()
            address = quote(parts._replace(netloc=host, fragment="").geturl(), safe="%/:=&?~+!$,;'@()*[]")
            request = urllib.request.Request(address, headers=headers)
            return cast(HTTPResponse, self._opener.open(request, timeout=self._timeout))
        except urllib.error.HTTPError as error:
            if error.code == _PAST_THE_END:
                return cast(HTTPResponse, error)
            error.close()
            raise error_for_status(error.code, f"HTTP {error.code} {error.reason}") from None
        except InvalidURL:
            raise UsageError(f"{urls.redact(url)} is not a valid URL. Check its host and port.") from None


class _SafeRedirects(urllib.request.HTTPRedirectHandler):
    """Follows redirects, but doesn't send the user's headers to another server."""

    def redirect_request(self, req: Any, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Any:
        request = super().redirect_request(req, fp, code, msg, headers, newurl)
        if request and urlsplit(newurl)[:2] != urlsplit(req.full_url)[:2]:
            request.headers = {name: value for name, value in req.headers.items() if name in ("Range", "User-agent")}
        return request


class _CheckedBody(io.RawIOBase):
    """A response body that raises if it ends early. `http.client` doesn't check that in reads of a given size."""

    def __init__(self, response: HTTPResponse) -> None:
        self._response = response

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._response.readinto(buffer)
        if not count and len(buffer) and self._response.length:
            raise ConnectionError(f"the response was cut short by {self._response.length:,} bytes")
        return count

    def close(self) -> None:
        super().close()
        self._response.close()


def _is_encoded(url: str, response: HTTPResponse) -> bool:
    """Whether to undo gzip. Not for a .gz file: some servers label those as encoded, but the user wants the gzip."""
    is_gz_file = urls.basename(url).lower().endswith((".gz", ".tgz"))
    return is_gzip_encoding(response.headers.get("Content-Encoding")) and not is_gz_file


def _content(url: str, response: HTTPResponse) -> io.RawIOBase:
    return ContentDecoder(_CheckedBody(response)) if _is_encoded(url, response) else _CheckedBody(response)


def _info(url: str, response: HTTPResponse) -> FileInfo:
    headers = response.headers
    if response.status in (_PARTIAL, _PAST_THE_END):
        span = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        size = span[3] if span else ""
    else:
        size = headers.get("Content-Length", "")
    modified = email.utils.parsedate_tz(headers.get("Last-Modified"))
    return FileInfo(
        url,
        int(size) if size.isdecimal() and not _is_encoded(url, response) else -1,
        float(email.utils.mktime_tz(modified)) if modified else None,
        headers.get("ETag", "").removeprefix("W/").strip('"') or None,
    )
