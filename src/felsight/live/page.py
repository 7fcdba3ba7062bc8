"""The live page's server. Browsers ask for the newest state, so one that stalls holds up nothing."""

import ipaddress
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from felsight.core.errors import InputError
from felsight.core.findings import jsonable
from felsight.live.session import Session
from felsight.live.views import Panel, View

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_UPDATE_SECONDS = 0.5
# The page's own work may take this share of one core.
_DUTY = 0.2


class Page:
    def __init__(self, session: Session, view: View, title: str) -> None:
        self._session, self._view, self._title = session, view, title
        self._panels: list[Panel] = []
        self._problem = ""
        self._newest = self._counted = -1
        self.closed = threading.Event()

    def state(self) -> bytes:
        status = self._session.status()
        status["problem"] = status["problem"] or self._problem
        shots = int(self._session.shown.get("shots", 0))
        return json.dumps(
            jsonable({"title": self._title, "shots": shots, "panels": self._panels} | status)
        ).encode()

    def reset(self) -> None:
        self._session.reset.set()
        self._view.reset()

    def _draw(self) -> None:
        analysis, latest = self._session.running.analysis, self._session.latest
        if analysis is None or latest is None:
            return
        # Tube health needs a block's worth of shots.
        recent = self._session.last_block() if analysis.block > 1 else latest
        fresh, self._newest = recent.index[-1] > self._newest, recent.index[-1]
        try:
            self._panels, self._problem = self._view.panels(analysis, recent, fresh), ""
        except InputError as error:
            self._problem = str(error)

    def _total(self) -> None:
        analysis, sums = self._session.running.analysis, self._session.shown
        if analysis and sums.get("shots", 0) not in (0, self._counted) and not self._session.reset.is_set():
            self._counted = int(sums["shots"])
            self._view.slow(analysis, sums)

    def _repeat(self, job: Any) -> None:
        pause = 0.0
        while not self.closed.wait(pause):
            started = time.thread_time()
            job()
            pause = max(_UPDATE_SECONDS, min((time.thread_time() - started) / _DUTY, 10))

    def workers(self) -> list[threading.Thread]:
        return [
            threading.Thread(target=self._repeat, args=(job,), daemon=True)
            for job in (self._draw, self._total)
        ]


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _handler(page: Page, private: bool) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def _send(self, status: int, body: bytes = b"", kind: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header(
                "Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"
            )
            self.end_headers()
            self.wfile.write(body)

        def _foreign(self) -> bool:
            """Whether another site, open in the same browser, is behind this request."""
            host = self.headers.get("Host", "")
            renamed = private and not _is_loopback(urlsplit(f"//{host}").hostname)
            return renamed or urlsplit(self.headers.get("Origin", f"//{host}")).netloc != host

        def do_GET(self) -> None:
            path = urlsplit(self.path).path
            if self._foreign():
                self._send(403)
            elif path == "/state":
                self._send(200, page.state(), "application/json")
            elif path in _FILES:
                self._send(
                    200, (Path(__file__).parent / "static" / _FILES[path][0]).read_bytes(), _FILES[path][1]
                )
            else:
                self._send(404)

        def do_POST(self) -> None:
            if allowed := not self._foreign() and self.path == "/reset":
                page.reset()
            self._send(200 if allowed else 403)

        def log_message(self, format: str, *args: Any) -> None:
            """Requests are not worth a line each."""

    return Handler


class _Server(ThreadingHTTPServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that goes away in mid-answer is no fault."""


@contextmanager
def serving(page: Page, host: str, port: int) -> Iterator[str]:
    """Yield the page's address while it is served."""
    try:
        server = _Server((host, port), _handler(page, _is_loopback(host)))
    except OSError as error:
        raise InputError(
            f"Cannot serve the page on {host}:{port}: {error.strerror}. Choose another --port."
        ) from None
    workers = page.workers()
    for thread in (threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True), *workers):
        thread.start()
    try:
        yield f"http://{host}:{server.server_port}/"
    finally:
        page.closed.set()
        server.shutdown()
        server.server_close()
        for thread in workers:
            thread.join()
