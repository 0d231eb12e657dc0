"""Ranged reads from S3, sent from the calling thread.

A request through the client takes about 3 ms of Python, which is as long as decoding 20 photos. So once one has
succeeded, those of the next minute copy its address, headers and signer. On any failure the client takes over again:
it knows how to retry, follow a redirect, renew credentials and explain an error.
"""

import contextlib
import os
import time
import weakref
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import botocore
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

COPY_SECONDS = 60
"""Well within the ten minutes that the client leaves its credentials when it renews them."""

_PARTIAL = 206
_OWN_HEADERS = ("range", "x-amz-checksum-mode", "amz-sdk-invocation-id", "amz-sdk-request")


class _Example(NamedTuple):
    url: str
    """The bucket's."""
    headers: dict[str, Any]
    signer: Any
    made: float


class RangeReader:
    def __init__(self, filesystem: Any) -> None:
        client = filesystem.connect()
        config, verify = client.meta.config, filesystem.client_kwargs.get("verify")
        if verify is None:
            verify = filesystem.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", True)
        self._session = URLLib3Session(
            verify,
            get_environ_proxies(client.meta.endpoint_url) if config.proxies is None else config.proxies,
            (config.connect_timeout, config.read_timeout),
            config.max_pool_connections,
            client_cert=config.client_cert,
            proxies_config=config.proxies_config,
        )
        weakref.finalize(self, self._session.close)
        self._example: _Example | None = None
        self._failed_at = -float("inf")
        # A connection that the user has set up in code can't be copied.
        if not filesystem.config_kwargs.keys() & {"connector_args", "http_session_cls"}:
            client.meta.events.register("before-parameter-build.s3.GetObject", _note_key)
            client.meta.events.register_last("before-sign.s3.GetObject", _note_example)
            client.meta.events.register("after-call.s3.GetObject", self._learn)

    def _learn(self, http_response: Any, context: dict[str, Any], **_: Any) -> None:
        if http_response.status_code < 300 and time.monotonic() - self._failed_at >= COPY_SECONDS:
            self._example = context.get("unischema_example")

    def read(self, key: str, start: int, end: int) -> dict[str, Any] | None:
        """The reply, in the client's terms. None if the client has to be asked."""
        example = self._example
        if example is None or time.monotonic() - example.made >= COPY_SECONDS:
            return None
        with contextlib.suppress(Exception):
            if reply := self._get(example, key, start, end):
                return reply
        self._example, self._failed_at = None, time.monotonic()
        return None

    def _get(self, example: _Example, key: str, start: int, end: int) -> dict[str, Any] | None:
        headers = example.headers | {"Range": f"bytes={start}-{end - 1}"}
        request = AWSRequest("GET", example.url + _path(key), headers, stream_output=True)
        if example.signer:
            example.signer.add_auth(request)
        response = self._session.send(request.prepare())
        with contextlib.closing(response.raw) as stream:  # a connection that is read to its end stays open
            if response.status_code != _PARTIAL:
                return None
            body, span = stream.read(), response.headers["Content-Range"]
        size = int(span.rpartition("/")[2])
        stop = min(end, size)
        if span != f"bytes {start}-{stop - 1}/{size}" or len(body) != stop - start:
            return None
        reply = {"Body": body, "ContentRange": span, "ETag": response.headers.get("ETag", "")}
        modified = response.headers.get("Last-Modified")
        return reply | ({"LastModified": parsedate_to_datetime(modified)} if modified else {})


def _note_key(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    context["unischema_key"] = params["Key"]


async def _note_example(request: Any, signature_version: Any, request_signer: Any, **given: Any) -> None:
    context, signer = request.context, None
    path, signing = _path(context["unischema_key"]), context.get("signing", {})
    context["unischema_example"] = None
    if signature_version == "s3v4":
        service, region = signing.get("signing_name") or given["signing_name"], signing.get("region")
        signer = await request_signer.get_auth_instance(service, region or given["region_name"], signature_version)
    if (signer or signature_version is botocore.UNSIGNED) and request.url.endswith(path):
        headers = {name: value for name, value in request.headers.items() if name.lower() not in _OWN_HEADERS}
        context["unischema_example"] = _Example(request.url.removesuffix(path), headers, signer, time.monotonic())


def _path(key: str) -> str:
    return "/" + quote(key, safe="/~")
