"""Azure Blob Storage, and Data Lake Storage through the same endpoint.

adlfs supplies the client and the meaning of `storage_options`. Requests go through its `service_client`, because its
file layer caches listings, parses `?` and `#` in names, and doesn't wait for a copy.
"""

import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from fsspec.asyn import sync

from unischema.errors import UsageError
from unischema.options import require
from unischema.storage import urls
from unischema.storage.backends.base import FileInfo
from unischema.storage.backends.objects import WRITER_TAG, Download, ObjectStore, Page, PartUpload
from unischema.storage.compression import is_gzip_encoding
from unischema.storage.retries import NoCredentialsError, RefusedError, Retries, error_for_status

T = TypeVar("T")

_NAME_AN_ACCOUNT = ("account_name", "connection_string")
_AUTHORITY = re.compile(
    r"(?P<container>[\w$-]+)(@(?P<account>\w+)(\.(?P<zone>z\d+))?\.(dfs|blob)\.(?P<domain>[\w.-]+))?"
)


class AzureBackend(ObjectStore):
    def __init__(self, url: str, options: Mapping[str, Any], retries: Retries) -> None:
        super().__init__(url, retries)
        adlfs = require("adlfs", "azure", f"Opening {urls.redact(url)}")
        if not (named := _AUTHORITY.fullmatch(url.split("/")[2])):
            raise UsageError(
                "An Azure URL is abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH, or az://CONTAINER/PATH with the "
                "account in storage_options."
            )
        account, chosen = named["account"], {**options, "skip_instance_cache": True}
        if account:
            host = ".".join(filter(None, (account, named["zone"], "blob", named["domain"])))
            chosen = {"account_name": account, "account_host": host} | chosen
        elif not any(chosen.get(key) or os.environ.get(f"AZURE_STORAGE_{key.upper()}") for key in _NAME_AN_ACCOUNT):
            raise UsageError(
                f"{self.root} names no account. Write abfss://{named['container']}@ACCOUNT.dfs.core.windows.net, or "
                "give account_name or connection_string in storage_options."
            )
        if "AZURE_STORAGE_ANON" not in os.environ and chosen.get("anon") is None:
            chosen["anon"] = False  # before 2026, adlfs tried no login unless it was told so
        self._fs = adlfs.AzureBlobFileSystem(**chosen)
        service = self._fs.service_client
        if account and service.account_name != account:
            raise UsageError(
                f"{self.root} is in the account {account!r}, but the account_name or connection string is that of "
                f"{service.account_name!r}. Give that account's credentials, or correct the URL."
            )
        self._container = service.get_container_client(named["container"])
        self._each_request = {
            "retry_total": 0,
            **{name: options.get(name) or retries.silence_seconds for name in ("connection_timeout", "read_timeout")},
            **({"timeout": options["timeout"]} if options.get("timeout") else {}),
        }

    def call(self, key: str, operation: str, *arguments: Any, **parameters: Any) -> Any:
        """One attempt at a method of a blob's client."""
        method = getattr(self._container.get_blob_client(key), operation)
        return self._wait(lambda: method(*arguments, **parameters, **self._each_request))

    def _wait(self, request: Callable[[], Awaitable[T]]) -> T:
        from azure.core.exceptions import ClientAuthenticationError, HttpResponseError

        try:
            result: T = sync(self._fs.loop, request)
        except HttpResponseError as error:
            code = getattr(error, "error_code", None)
            code, text = getattr(code, "value", code), str(error.message).partition("\n")[0]
            if isinstance(error, ClientAuthenticationError) and not error.status_code:
                raise NoCredentialsError(
                    f"No credentials were found for {self.root}. Give account_key, sas_token or connection_string "
                    "(or anon: true) in storage_options, or sign in as Azure's SDK expects."
                ) from None
            if code == "ContainerNotFound":
                raise UsageError(f"There is no container at {self.root}. Create it, or check its name.") from None
            if code in ("BlobAlreadyExists", "PathAlreadyExists"):
                raise FileExistsError(text) from None
            is_cut_short = not error.status_code or error.status_code < 400
            if is_cut_short or code == "PendingCopyOperation":
                raise OSError(text) from None
            raise error_for_status(error.status_code or 500, f"{code}: {text}") from error
        return result

    def head(self, key: str) -> tuple[FileInfo, str | None]:
        found = self.call(key, "get_blob_properties")
        return self._info(key, found), (found.metadata or {}).get(WRITER_TAG)

    def get(self, key: str, start: int, end: int | None) -> Download:
        async def download() -> tuple[bytes, Any]:
            length = None if end is None else end - start
            blob = self._container.get_blob_client(key)
            stream = await blob.download_blob(start, length, decompress=False, **self._each_request)
            return await stream.readall(), stream.properties

        try:
            data, found = self._wait(download)
        except RefusedError as error:
            status = getattr(error.__cause__, "status_code", None)
            if status == 412:
                raise OSError("it was replaced during the download") from None
            if status != 416:
                raise
            return Download(b"", 0)
        # `found.size` is the size of the range, so the blob's size is taken from Content-Range.
        info = self.listed(key, -1, found.last_modified.timestamp(), found.etag)
        size = int(found.content_range.rpartition("/")[2])
        return Download(data, size, info, is_gzip_encoding(found.content_settings.content_encoding))

    def list_page(self, prefix: str, recursive: bool, token: str | None, most: int, after: str) -> Page:
        async def fetch() -> Page:
            listing = self._container.list_blobs if recursive else self._container.walk_blobs
            pages = listing(prefix or None, ["metadata"], results_per_page=most, **self._each_request).by_page(token)
            found = [each async for each in await anext(pages)]
            entries = [self._info(e.name, e) if hasattr(e, "etag") else self.listed(e.name) for e in found]
            return entries, pages.continuation_token

        return self._wait(fetch)

    def put(self, key: str, data: bytes, writer: str | None = None) -> None:
        try:
            self.call(key, "upload_blob", data, overwrite=not writer, metadata={WRITER_TAG: writer} if writer else None)
        except RefusedError as error:
            if writer and getattr(error.__cause__, "status_code", None) == 412:
                raise FileExistsError(key) from None
            raise

    def begin_upload(self, key: str) -> PartUpload:
        return _BlockUpload(self, key)

    def remove(self, key: str) -> None:
        self.call(key, "delete_blob")

    def copy(self, source: str, target: str, size: int) -> None:
        self.retries.run(lambda: self._advance_copy(source, target, size))

    def _advance_copy(self, source: str, target: str, size: int) -> None:
        """Return if the target is a complete copy. Otherwise start one if none is running, and ask for a retry.

        Copy Blob empties its target first, and fails if the source is deleted meanwhile. Another publisher may delete
        the source once it has seen a complete copy. So every copy is conditional, and never replaces a complete one.
        """
        from azure.core import MatchConditions

        condition: dict[str, Any] = {"match_condition": MatchConditions.IfMissing}
        state = "the copy is still running"
        with contextlib.suppress(FileNotFoundError):
            found = self.call(target, "get_blob_properties")
            if found.copy.status == "pending":
                raise OSError(f"the copy is still at {found.copy.progress} bytes")
            if found.copy.status in ("failed", "aborted"):
                state = f"the last copy has {found.copy.status}: {found.copy.status_description}"
            elif self._info(target, found).size == size and self._may_equal(source, found.content_settings.content_md5):
                return
            condition = {"match_condition": MatchConditions.IfNotModified, "etag": found.etag}
        try:
            started = self.call(target, "start_copy_from_url", self._container.get_blob_client(source).url, **condition)
        except (FileExistsError, RefusedError) as error:
            if isinstance(error, RefusedError) and getattr(error.__cause__, "status_code", None) != 412:
                raise
            raise OSError("another writer began the same copy") from None
        if started["copy_status"] != "success":
            raise OSError(state)

    def _may_equal(self, key: str, md5: bytes | None) -> bool:
        """Whether the blob's MD5 matches, or either is unknown. A blob that was uploaded in blocks has no MD5."""
        return not md5 or self.call(key, "get_blob_properties").content_settings.content_md5 in (None, md5)

    def remove_empty_folder(self, url: str) -> None:
        """Only an account with a hierarchical namespace has folders, and it refuses to delete one that is in use."""
        with contextlib.suppress(OSError):
            key = self.key(url)
            if key and self.retries.run(lambda: self.head(key))[0].is_dir and not self.children(url):
                self.delete(url)

    def _info(self, key: str, found: Any) -> FileInfo:
        tags = {name.lower(): value for name, value in (found.metadata or {}).items()}
        if "true" in (tags.get("hdi_isfolder"), tags.get("is_directory")):
            return self.listed(key.removesuffix("/") + "/")
        size = -1 if is_gzip_encoding(found.content_settings.content_encoding) else found.size
        return self.listed(key, size, found.last_modified.timestamp(), found.etag)


class _BlockUpload(PartUpload):
    def __init__(self, store: AzureBackend, key: str) -> None:
        self._store = store
        self._key = key
        self._writer = os.urandom(8).hex()
        self._blocks: dict[int, str] = {}

    def send(self, number: int, offset: int, data: bytes) -> None:
        self._blocks[number] = f"{self._writer}{number:06d}"
        self._store.call(self._key, "stage_block", self._blocks[number], data)

    def finish(self, size: int) -> None:
        self._store.call(self._key, "commit_block_list", list(self._blocks.values()))

    def abort(self) -> None:
        """Do nothing: Azure has no abort request, and drops uncommitted blocks after a week."""
