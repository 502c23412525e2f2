"""The viewer's HTTP server. It only reads, and answers only to the names of this machine."""

import errno
import ipaddress
import os
import socket
import socketserver
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

from runner.common.errors import InputError, MachineError
from runner.viewer.comparison_page import comparison_page
from runner.viewer.conversation_page import conversation_page
from runner.viewer.folder import Folder, NotFound
from runner.viewer.index_page import index_page
from runner.viewer.job_page import job_page
from runner.viewer.jobs import Jobs, is_plain_job, is_trial, job_above, job_of
from runner.viewer.render import STATIC, Query, render, url
from runner.viewer.task_page import Reviewer, task_page
from runner.viewer.trial_page import trial_page

USUAL_PORTS = range(8080, 8100)
HTML = "text/html; charset=utf-8"
TEXT = "text/plain; charset=utf-8"
ASSETS = {"/style.css": "text/css", "/viewer.js": "text/javascript", "/icon.svg": "image/svg+xml"}
# Not SVG, which can hold a script.
PICTURES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif"}
PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
FILE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; sandbox"


class Viewer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, root: Path, review: Reviewer, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.host = host
        self.local = ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback
        named = root.resolve()
        # A trial is shown within its job, so that its page can lead there.
        self.folder = folder = Folder(job_of(named) or named)
        self.trial = folder.name(named) if folder.root != named or is_trial(named) else None
        jobs = Jobs(folder)
        self.pages: dict[str, Callable[[Query], str]] = {
            "/": lambda query: index_page(folder, query),
            "/job": lambda query: job_page(folder, jobs, query),
            "/compare": lambda query: comparison_page(folder, jobs, query),
            "/trial": lambda query: trial_page(folder, query),
            "/task": lambda query: task_page(folder, jobs, review, query),
            "/test": lambda query: conversation_page(folder, query),
        }

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.server_address[1]}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):
            super().handle_error(request, client_address)


def open_viewer(root: Path, review: Reviewer, host: str, port: int | None) -> Viewer:
    """Listen on `port`, else on the first usual one that is free."""
    for candidate in USUAL_PORTS if port is None else [port]:
        try:
            return Viewer(root, review, host, candidate)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(
                    f"Cannot listen on {host}: {error.strerror}. Check --host and --port."
                ) from None
    taken = f"Port {port} is" if port else f"Ports {USUAL_PORTS[0]} to {USUAL_PORTS[-1]} are"
    raise MachineError(f"{taken} in use. Choose another with --port, or --port 0 for any.")


def host_allowed(header: str, bound: str, local: bool) -> bool:
    """Whether to answer a request with this Host header.

    A web page can point its own name at this machine and then read the replies, so names are checked.
    It cannot do that with an address. The port is not checked, since a tunnel may change it.
    """
    try:
        name = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return False
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback or not local
    return name in ("localhost", bound.lower()) or (not local and name == socket.gethostname().lower())


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        if not host_allowed(self.headers.get("Host", ""), self.server.host, self.server.local):
            refusal = "This viewer does not answer to that host name. Use the address that it printed."
            self._reply(HTTPStatus.FORBIDDEN, TEXT, refusal.encode())
            return
        route, _, parameters = self.path.partition("?")
        try:
            self._route(route, Query(parse_qs(parameters, errors="surrogateescape")))
        except InputError as error:
            status = HTTPStatus.NOT_FOUND if isinstance(error, NotFound) else HTTPStatus.UNPROCESSABLE_ENTITY
            self._reply(status, HTML, render("error.html", message=error).encode())

    def _route(self, route: str, query: Query) -> None:
        if route == "/" and self.server.trial:
            self._headers(HTTPStatus.FOUND, TEXT, 0, {"Location": url("/trial", at=self.server.trial)})
        elif route == "/" and is_plain_job(self.server.folder.root):
            self._headers(HTTPStatus.FOUND, TEXT, 0, {"Location": url("/job", at=".")})
        elif route in self.server.pages:
            self._reply(HTTPStatus.OK, HTML, self.server.pages[route](query).encode())
        elif route in ASSETS:
            self._reply(HTTPStatus.OK, ASSETS[route], (STATIC / route[1:]).read_bytes())
        elif route == "/file":
            self._send_file(query.one("at"))
        else:
            raise NotFound("There is no such page.")

    def _send_file(self, name: str) -> None:
        folder = self.server.folder
        path = folder.locate(name)
        job_above(folder, path)
        with folder.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            binary = b"\0" in os.pread(file.fileno(), 4096, 0)
            kind = PICTURES.get(path.suffix.lower(), "application/octet-stream" if binary else TEXT)
            extra = {
                "Content-Security-Policy": FILE_POLICY,
                "Content-Disposition": f"inline; filename*=UTF-8''{quote(os.fsencode(path.name))}",
            }
            self._headers(HTTPStatus.OK, kind, size, extra)
            if size:
                self.connection.sendfile(file, 0, size)

    def _reply(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self._headers(status, kind, len(body), {})
        self.wfile.write(body)

    def _headers(self, status: HTTPStatus, kind: str, size: int, extra: dict[str, str]) -> None:
        self.send_response(status)
        headers = {
            "Content-Type": kind,
            "Content-Length": str(size),
            "Content-Security-Policy": PAGE_POLICY,
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-cache",
        }
        for name, value in (headers | extra).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since a page that follows a job would fill the terminal."""
