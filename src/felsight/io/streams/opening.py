"""Open a source of live shots: karabo://, lclstream://, or an HDF5 file that is still growing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import zmq
from zmq.utils.monitor import recv_monitor_message

from felsight.core.batch import Batch
from felsight.core.errors import InputError, needs_extra
from felsight.io.streams.growing import GrowingFile, first_rows_digest
from felsight.io.streams.karabo import KaraboReader
from felsight.io.streams.messages import LARGEST_MESSAGE_BYTES, LclstreamReader, StreamRequest

# How long `receive` waits before it lets its caller look up.
WAIT_SECONDS = 0.1
# After this long a silence, TCP asks whether the sender's machine is still there.
_KEEPALIVE_SECONDS = 10
# How many messages ZeroMQ may hold for us. The live loop has its own queue, which counts what it drops.
_MESSAGES_AHEAD = 16


class BadMessage(Exception):
    """One message could not be read. The next may be fine."""


class Stream(Protocol):
    @property
    def can_wait(self) -> bool:
        """Tell whether the shots that are being read would keep if the reader paused."""

    @property
    def notes(self) -> list[str]:
        """Return the summary's notes on what the input has said of itself, such as which mask is used."""

    @property
    def files(self) -> tuple[Path, ...]:
        """Return the files that it reads, which no output may replace."""

    def receive(self) -> Batch | None:
        """Return the next shots, numbered from 0, or None if none came within a moment."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Address:
    scheme: str
    endpoint: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            parts = urlsplit(url)
            known = parts.scheme in ("karabo", "lclstream") and parts.hostname and parts.port is not None
        except ValueError:
            known = False
        if not known:
            raise InputError(f"{url} is not karabo://HOST:PORT, lclstream://HOST:PORT or an HDF5 file.")
        if parts.scheme == "karabo":
            needs_extra("euxfel", "karabo_bridge")
        return cls(parts.scheme, f"tcp://{parts.hostname}:{parts.port or '*'}")

    def attach(self, socket: Any, bind: bool) -> None:
        try:
            (socket.bind if bind else socket.connect)(self.endpoint.replace("//localhost:", "//127.0.0.1:"))
        except zmq.ZMQError as error:
            socket.close(0)
            raise InputError(
                f"Cannot {'listen on' if bind else 'connect to'} {self.endpoint}: {error.strerror}."
            ) from None


class _Connection:
    """A _Connection holds a socket, and what its monitor has reported."""

    def __init__(self, context: zmq.Context, kind: int, address: Address, bind: bool) -> None:
        self.socket = context.socket(kind)
        self.socket.setsockopt(zmq.MAXMSGSIZE, LARGEST_MESSAGE_BYTES)
        self.socket.setsockopt(zmq.TCP_KEEPALIVE, 1)
        self.socket.setsockopt(zmq.TCP_KEEPALIVE_IDLE, _KEEPALIVE_SECONDS)
        self.socket.rcvhwm = _MESSAGES_AHEAD
        if kind == zmq.SUB:
            self.socket.subscribe(b"")
        self.events = self.socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self.accepted = self.broken = self._asked = False
        address.attach(self.socket, bind)

    def read_events(self) -> None:
        while self.events.poll(0):
            if recv_monitor_message(self.events)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.accepted = True
            elif self.accepted:
                self.broken = True

    def receive(self, wait_ms: int) -> list[Any] | None:
        # After a time-out the request still stands, so it is not sent again.
        if self.socket.type == zmq.REQ and not self._asked:
            self.socket.send(b"next")
            self._asked = True
        if not self.socket.poll(wait_ms):
            return None
        self._asked = False
        return self.socket.recv_multipart(copy=False)

    def close(self) -> None:
        self.socket.disable_monitor()
        self.events.close(0)
        self.socket.close(0)


class SocketStream:
    """LCLStreamer pushes. A Karabo bridge replies, publishes or pushes, and takes only a matching socket."""

    can_wait = False
    files: tuple[Path, ...] = ()

    def __init__(self, address: Address, request: StreamRequest, bind: bool) -> None:
        karabo = address.scheme == "karabo"
        if bind and karabo:
            raise InputError("--bind is for lclstream://. The Karabo bridge always listens.")
        self._address, self._bind = address, bind
        self._kinds = (zmq.REQ, zmq.SUB, zmq.PULL) if karabo else (zmq.PULL,)
        self._decode: Callable[[list[Any]], tuple[Batch, list[str]]] = (
            KaraboReader(request) if karabo else LclstreamReader(request)
        )
        self.notes: list[str] = []
        self._context = zmq.Context()
        self._open()

    def _open(self) -> None:
        self._connections = [
            _Connection(self._context, kind, self._address, self._bind) for kind in self._kinds
        ]

    def _accepted_connection(self) -> _Connection | None:
        """Return the connection that the server accepts within a moment, and close the others."""
        if len(self._connections) > 1:
            zmq.select([each.events for each in self._connections], [], [], WAIT_SECONDS)
            for each in self._connections:
                each.read_events()
            accepted = next((each for each in self._connections if each.accepted), None)
            if accepted is None:
                return None
            for each in self._connections:
                if each is not accepted:
                    each.close()
            self._connections = [accepted]
        return self._connections[0]

    def _message(self) -> list[Any] | None:
        connection = self._accepted_connection()
        if connection is None:
            return None
        frames = connection.receive(int(1000 * WAIT_SECONDS))
        connection.read_events()
        # A request dies with its sender, and ZeroMQ gives up on a peer that sent an oversized message.
        if frames is None and connection.broken and not self._bind and not connection.socket.poll(0):
            connection.close()
            self._open()
        return frames

    def receive(self) -> Batch | None:
        frames = self._message()
        if frames is None:
            return None
        try:
            batch, notes = self._decode(frames)
        except InputError as error:
            raise BadMessage(str(error)) from None
        except Exception as error:  # whatever a decoder makes of arbitrary bytes
            raise BadMessage(f"A message could not be read: {error}.") from None
        self.notes = notes or self.notes
        return batch

    def close(self) -> None:
        self._context.destroy(0)


def _followed_file(url: str) -> Path | None:
    return Path(url.removeprefix("file://")) if "://" not in url or url.startswith("file://") else None


def open_stream(url: str, request: StreamRequest, bind: bool = False, seen: int = 0) -> Stream:
    """Open a stream. `seen` is how many shots an interrupted run had; a file is read on from there."""
    path = _followed_file(url)
    if path is None:
        return SocketStream(Address.parse(url), request, bind)
    return GrowingFile(path, request, WAIT_SECONDS, seen)


def fingerprint(url: str, request: StreamRequest, shots: int) -> str | None:
    """Return a digest of an input's first `shots`, by which a resumed run knows that they are the same.

    It is None for a file that no longer has that many, and "" for a socket, whose past shots are gone.
    """
    path = _followed_file(url)
    return "" if path is None or not shots else first_rows_digest(path, request, shots)
