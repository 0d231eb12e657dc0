"""S3 and the stores that speak its protocol.

s3fs supplies the client and the meaning of `storage_options`. Requests go through its `call_s3`, because its
file layer caches listings, takes `*` in a name for a glob, and overwrites on an exclusive create of no bytes.
"""

import contextlib
import copy
import functools
import inspect
import os
import threading
from collections.abc import Mapping
from datetime import datetime
from typing import Any, cast

from fsspec.asyn import sync

from unischema.errors import UsageError
from unischema.options import check_choice, check_keys, require
from unischema.storage import urls
from unischema.storage.backends import hadoop
from unischema.storage.backends.base import FileInfo
from unischema.storage.backends.objects import WRITER_TAG, Download, ObjectStore, Page, PartUpload, checked_range
from unischema.storage.retries import NoCredentialsError, RefusedError, Retries, error_for_status
from unischema.storage.settings import HADOOP_S3, options_for

LARGEST_COPY = 5 << 30
COPY_PART_BYTES = 1 << 30

_CREDENTIALS = {"key", "secret", "token", "anon", "profile", "username", "password", "session"}
_RETRYABLE = {
    *("RequestTimeout", "SlowDown", "Throttling", "InternalError", "IncompleteBody", "BadDigest"),
    *("XAmzContentSHA256Mismatch", "OperationAborted"),
    "ConditionalRequestConflict",  # another writer's request is in flight, and may yet fail
}
"""Errors that are worth a retry, whatever their HTTP status."""


class S3Backend(ObjectStore):
    def __init__(self, url: str, options: Mapping[str, Any], retries: Retries) -> None:
        super().__init__(url, retries)
        self._s3fs = require("s3fs", "s3", f"Opening {urls.redact(url)}")
        self._bucket = url.split("/")[2]
        if not self._bucket or "@" in self._bucket or ":" in self._bucket:
            raise UsageError(
                "An S3 URL is s3://BUCKET/KEY. Give keys and the endpoint in storage_options, not in the URL."
            )
        self._options = _client_options(self._bucket, options, retries.silence_seconds)
        known = [*inspect.signature(self._s3fs.S3FileSystem.__init__).parameters.keys() - {"self", "kwargs"}]
        known += ["profile", "use_listings_cache", "skip_instance_cache"]
        check_keys(self._options, sorted(known), "storage_options for s3")
        self._reconnecting = threading.Lock()
        copy.copy(retries).run(self._connect)  # a copy, so the store isn't yet marked as known to exist
        self._is_amazon = self._endpoint.endswith(".amazonaws.com")
        self.lists_key_ranges = not self._bucket.endswith("--x-s3")  # S3 Express lists in no order
        self.lists_in_order = self._is_amazon and self.lists_key_ranges

    def _connect(self) -> None:
        """Make a client, which looks for credentials."""
        from botocore.exceptions import ConfigNotFound, ConfigParseError, PartialCredentialsError, ProfileNotFound

        chosen: dict[str, Any] = self._options | {"use_listings_cache": False, "skip_instance_cache": True}
        try:
            chosen["session"] = chosen.get("session") or _new_session(chosen.pop("profile", None))
            client = self._s3fs.S3FileSystem(**chosen)
            client.retries = 1
            self._endpoint: str = client.connect().meta.endpoint_url
        except (ConfigNotFound, ConfigParseError, PartialCredentialsError, ProfileNotFound, ValueError) as error:
            raise RefusedError(str(error)) from None
        self._fs = client

    def head(self, key: str) -> tuple[FileInfo, str | None]:
        reply = self.call("head_object", Key=key)
        tags = {name.lower(): value for name, value in reply.get("Metadata", {}).items()}
        return self._info(key, reply["ContentLength"], reply), tags.get(WRITER_TAG)

    def get(self, key: str, start: int, end: int | None) -> Download:
        """Fetch a range. Content-Encoding is ignored, as AWS's own tools ignore it: a listing doesn't show it."""
        span = {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}
        try:
            reply = self.call("get_object", Key=key, **span)
        except OSError as error:
            if _error_code(error) != "InvalidRange":
                raise
            return Download(b"", 0)
        data, size = checked_range(reply["Body"], reply.get("ContentRange"), start, end)
        return Download(data, size, self._info(key, size, reply))

    def list_page(self, prefix: str, recursive: bool, token: str | None, most: int, after: str) -> Page:
        query = ({} if recursive else {"Delimiter": "/"}) | ({"ContinuationToken": token} if token else {})
        query |= {"StartAfter": after} if after and not token else {}
        page = self.call("list_objects_v2", Prefix=prefix, MaxKeys=most, **query)
        entries = [self.listed(folder["Prefix"]) for folder in page.get("CommonPrefixes", ())]
        entries += [self._info(entry["Key"], entry["Size"], entry) for entry in page.get("Contents", ())]
        return entries, page["NextContinuationToken"] if page.get("IsTruncated") else None

    def put(self, key: str, data: bytes, writer: str | None = None) -> None:
        only_new = {"IfNoneMatch": "*", "Metadata": self.metadata(writer)} if writer else {}
        self.call("put_object", Key=key, Body=data, **only_new)

    def metadata(self, writer: str) -> dict[str, str]:
        return {**self._options["s3_additional_kwargs"].get("Metadata", {}), WRITER_TAG: writer}

    def begin_upload(self, key: str) -> "_MultipartUpload":
        return _MultipartUpload(self, key)

    def remove(self, key: str) -> None:
        self.call("delete_object", Key=key)

    def copy(self, source: str, target: str, size: int) -> None:
        origin, run = {"Bucket": self._bucket, "Key": source}, self.retries.run
        if size <= LARGEST_COPY:
            run(lambda: self.call("copy_object", Key=target, CopySource=origin), size, times_out=True)
            return
        upload = run(lambda: self.begin_upload(target))
        try:
            for number, start in enumerate(range(0, size, COPY_PART_BYTES), 1):
                span = f"bytes={start}-{min(start + COPY_PART_BYTES, size) - 1}"
                part = functools.partial(
                    upload.add, number, "upload_part_copy", CopySource=origin, CopySourceRange=span
                )
                run(part, COPY_PART_BYTES, times_out=True)
            run(lambda: upload.finish(size), times_out=True)
        except BaseException:
            self.abort(upload)
            raise

    def has_exclusive_create(self, folder: str) -> bool:
        return self._is_amazon or super().has_exclusive_create(folder)

    def call(self, operation: str, **parameters: Any) -> dict[str, Any]:
        """One attempt at a request about this bucket. A body that comes back is read whole."""
        from botocore import exceptions

        client = self._fs
        try:
            reply: dict[str, Any] = client.call_s3(operation, Bucket=self._bucket, **parameters)
            if "Body" in reply:
                reply["Body"] = sync(client.loop, _read_body, reply["Body"])
            return reply
        except exceptions.NoCredentialsError:
            with self._reconnecting:
                if self._fs is client:  # a client looks for credentials only once
                    self._connect()
            raise NoCredentialsError(
                f"No credentials were found for s3://{self._bucket}. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or give key and secret (or anon: true) in storage_options."
            ) from None
        except exceptions.ParamValidationError as error:
            raise UsageError(f"s3://{self._bucket}: {' '.join(str(error).split())}") from None
        except OSError as error:
            if not isinstance(error.__cause__, exceptions.ClientError):
                raise
            raise self._fault(error, error.__cause__.response) from error.__cause__

    def _fault(self, error: OSError, reply: Mapping[str, Any]) -> Exception:
        code, status = _error_code(error), reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        text = f"{self._endpoint} answered {code}: {reply.get('Error', {}).get('Message') or error}"
        if code == "NoSuchBucket":
            return UsageError(
                f"There is no bucket {self._bucket!r} at {self._endpoint}. "
                "Create it, or check its name and the endpoint."
            )
        if code in _RETRYABLE:
            return OSError(text)
        if status == 412:
            return FileExistsError(text)
        if code == "NoSuchUpload":
            return RefusedError(text)
        return PermissionError(text) if isinstance(error, PermissionError) else error_for_status(status, text)

    def _info(self, key: str, size: int, reply: Mapping[str, Any]) -> FileInfo:
        # Whole seconds, since a listing may be more exact than a HEAD.
        mtime = reply["LastModified"].timestamp() // 1 if "LastModified" in reply else None
        return self.listed(key, size, mtime, reply.get("ETag"))


class _MultipartUpload(PartUpload):
    def __init__(self, store: S3Backend, key: str) -> None:
        self._store = store
        self._key = key
        self._writer = os.urandom(8).hex()
        upload_id = store.call("create_multipart_upload", Key=key, Metadata=store.metadata(self._writer))["UploadId"]
        self._call = functools.partial(store.call, Key=key, UploadId=upload_id)
        self._etags: dict[int, str] = {}

    def send(self, number: int, offset: int, data: bytes) -> None:
        self.add(number, "upload_part", Body=data)

    def add(self, number: int, operation: str, **content: Any) -> None:
        reply = self._call(operation, PartNumber=number, **content)
        self._etags[number] = reply.get("CopyPartResult", reply)["ETag"]

    def finish(self, size: int) -> None:
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in self._etags.items()]
        try:
            self._call("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except RefusedError:
            # An earlier attempt, whose reply was lost, may have completed the upload.
            with contextlib.suppress(FileNotFoundError):
                if self._store.head(self._key)[1] == self._writer:
                    return
            raise

    def abort(self) -> None:
        self._call("abort_multipart_upload")


async def _read_body(body: Any) -> bytes:
    with contextlib.closing(body):
        return cast(bytes, await body.read())


def _client_options(bucket: str, options: Mapping[str, Any], silence_seconds: float) -> dict[str, Any]:
    """The arguments of `S3FileSystem`: the user's options, over Hadoop's settings for this bucket."""
    given = options_for("s3", options)
    by_bucket = options.get(HADOOP_S3) or hadoop.s3_options({}).get(HADOOP_S3, {})
    inherited = dict(by_bucket.get(bucket, by_bucket.get("", {})))
    client = given.get("client_kwargs") or {}
    if given.keys() & _CREDENTIALS or "aws_access_key_id" in client:  # never mix two sources' credentials
        inherited = {name: value for name, value in inherited.items() if name not in _CREDENTIALS}
    if "endpoint_url" in client:
        inherited.pop("endpoint_url", None)
    chosen = inherited | given
    for name in ("client_kwargs", "config_kwargs", "s3_additional_kwargs"):
        chosen[name] = {**inherited.get(name, {}), **(given.get(name) or {})}
    if method := chosen["s3_additional_kwargs"].get("ServerSideEncryption"):
        check_choice(method, ("AES256", "aws:kms", "aws:kms:dsse"), "The encryption method for S3")
    if chosen.get("requester_pays"):  # before 2026.9, s3fs adds it only in its own file layer
        chosen["s3_additional_kwargs"].setdefault("RequestPayer", "requester")
    defaults = {"max_pool_connections": 64, "connect_timeout": silence_seconds, "read_timeout": silence_seconds}
    if "AWS_MAX_ATTEMPTS" not in os.environ:
        chosen["config_kwargs"].setdefault("retries", {"mode": "standard", "total_max_attempts": 1})
    chosen["config_kwargs"] = defaults | chosen["config_kwargs"]
    return chosen


def _new_session(profile: str | None) -> Any:
    """A session with two of botocore's components made faster. Their names are undocumented, so a test pins them."""
    from aiobotocore.session import AioSession

    session = AioSession(profile=profile)
    session.register_component("data_loader", _service_models())
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    return session


@functools.cache
def _service_models() -> Any:
    """botocore's model loader, shared because every task makes a client and parsing S3's model is most of that work."""
    from botocore.loaders import create_loader

    return create_loader(os.environ.get("AWS_DATA_PATH"))


def _parse_time(text: Any) -> datetime:
    """Tries ISO 8601 first, because botocore's general parser would take most of a listing's time."""
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        from botocore.utils import parse_timestamp

        return cast(datetime, parse_timestamp(text))


def _error_code(error: BaseException) -> str:
    """S3's code for an error. s3fs raises an OSError whose cause is botocore's error."""
    reply = getattr(error.__cause__, "response", None) or {}
    return str(reply.get("Error", {}).get("Code", ""))
