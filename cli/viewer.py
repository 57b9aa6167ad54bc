"""Hands one trace to the Perfetto UI: a page on loopback shows the UI in a frame, and posts the trace to it."""

from __future__ import annotations

import contextlib
import html
import http.server
import os
import secrets
import shutil
import socketserver
from importlib import resources
from string import Template
from typing import Any
from urllib.parse import urlsplit

from trace_tools.util.errors import InputError

HOST = "127.0.0.1"


class TraceServer(socketserver.ThreadingTCPServer):
    """Listens from the start, so that a port in use shows before the trace is written."""

    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows this would let two servers share a port

    def __init__(self, trace: str, ui: str, port: int) -> None:
        self.trace = trace
        self.secret = secrets.token_urlsafe(24)
        self.nonce = secrets.token_urlsafe(16)
        self.page = b""
        self._viewer = _viewer(ui)
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            raise InputError(f"port {port}", f"cannot be used ({error.strerror})", "Pass another --port") from None
        self.port: int = self.server_address[1]
        self.url = f"http://{HOST}:{self.port}/{self.secret}/"

    def describe(self, title: str, note: str) -> None:
        """Makes the page. A note stays in view above the trace."""
        page = Template(resources.files(__package__).joinpath("viewer.html").read_text(encoding="utf-8"))
        values = {"title": title, "note": note, "ui": self._viewer, "nonce": self.nonce}
        self.page = page.substitute({key: html.escape(value) for key, value in values.items()}).encode(errors="replace")


def _viewer(ui: str) -> str:
    try:
        parts = urlsplit(ui)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError("--ui", f"{ui!r} is no http or https address", "Write it as https://ui.perfetto.dev")
    return parts._replace(path=parts.path or "/", fragment=parts.fragment or "!/viewer").geturl()


class _Handler(http.server.BaseHTTPRequestHandler):
    server: TraceServer

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        secret, _, name = self.path.removeprefix("/").partition("/")
        # A tunnel may change the port. Any other name is a foreign site's, made to resolve to this machine.
        is_local = self.headers.get("Host", "").partition(":")[0] in (HOST, "localhost")
        if not (is_local and secrets.compare_digest(secret.encode(), self.server.secret.encode())):
            self.send_error(404)
        elif name == "trace":
            with open(self.server.trace, "rb") as file:
                self._begin("application/octet-stream", os.fstat(file.fileno()).st_size)
                shutil.copyfileobj(file, self.wfile)
        elif name == "" and self.path.endswith("/"):
            self._begin("text/html; charset=utf-8", len(self.server.page))
            self.wfile.write(self.server.page)
        else:
            self.send_error(404)

    def _begin(self, content_type: str, size: int) -> None:
        nonce = f"'nonce-{self.server.nonce}'"
        policy = (
            f"default-src 'none'; script-src {nonce}; style-src {nonce}; connect-src 'self'; frame-src http: https:"
        )
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(size))
        self.send_header("Content-Security-Policy", policy)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Referrer-Policy", "no-referrer")  # the address is the secret
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass
