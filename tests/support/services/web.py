"""A web server over a folder, with the shortcomings of real ones to choose from."""

import hashlib
import http.server
import re
import ssl
import threading
from pathlib import Path
from urllib.parse import unquote

from tests.support.services.process import run


class WebServer(http.server.ThreadingHTTPServer):
    """`with WebServer(folder) as web:`, then fetch `web.url + "/name"`. Set its attributes at any time."""

    ranges = True
    largest_range = None
    framing = "length"  # or "chunked", or "close"
    keep_alive = False  # or "falsely", to hang up without saying so
    cut_after = None  # hang up after this many bytes of a body
    authorization = None  # the header that a request must carry

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = Path(folder)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.redirects = {}  # path: URL
        self.failures = []  # statuses for the next requests
        self.requests = []  # (path, headers)

    def use_tls(self):
        """Call it before serving. Returns the path of the certificate, which is self-signed."""
        key, certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        run(
            *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = self.url.replace("http", "https")
        return certificate

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up when they have read enough."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        web = self.server
        web.requests.append((self.path, self.headers))
        file = web.folder / unquote(self.path.partition("?")[0]).lstrip("/")
        if web.failures:
            self.reply(web.failures.pop(0))
        elif self.path in web.redirects:
            self.reply(302, {"Location": web.redirects[self.path]})
        elif web.authorization not in (None, self.headers["Authorization"]):
            self.reply(401)
        elif file.is_file():
            self.send_file(file.read_bytes())
        else:
            self.reply(404)

    def send_file(self, data):
        headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not (span and self.server.ranges):
            self.reply(200, headers, data)
        elif (start := int(span[1])) >= len(data):
            self.reply(416, {"Content-Range": f"bytes */{len(data)}"})
        else:
            body = data[start : int(span[2] or len(data)) + 1][: self.server.largest_range]
            self.reply(206, headers | {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{len(data)}"}, body)

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {
            **(headers or {}),
            "Connection": "keep-alive" if self.server.keep_alive else "close",
        }.items():
            self.send_header(name, value)
        if self.server.framing == "length":
            self.send_header("Content-Length", len(body))
        elif self.server.framing == "chunked":
            self.send_header("Transfer-Encoding", "chunked")
            body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        self.end_headers()
        self.wfile.write(body[: self.server.cut_after])
        self.close_connection = self.server.keep_alive is not True or self.server.cut_after is not None

    def log_message(self, *_):
        pass
