"""Where live shots come from: karabo://, lclstream://, or an HDF5 file that is still growing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import zmq

from felsight.core.batch import Batch
from felsight.core.errors import InputError, needs_extra
from felsight.io.growing import GrowingFile
from felsight.io.messages import LARGEST_MESSAGE_BYTES, Request, karabo_batch, lclstream_batch

WAIT_SECONDS = 0.1


class BadMessage(Exception):
    """One message could not be read. The next may be fine."""


class Stream(Protocol):
    @property
    def can_wait(self) -> bool:
        """Whether the shots now being read would keep if the reader paused."""

    def receive(self) -> Batch | None:
        """The next shots, numbered from 0, or None if none came within a moment."""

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


class SocketStream:
    """The Karabo bridge answers a request with one train; LCLStreamer pushes."""

    can_wait = False

    def __init__(self, address: Address, request: Request, bind: bool) -> None:
        if bind and address.scheme == "karabo":
            raise InputError("--bind is for lclstream://. The Karabo bridge always listens.")
        self._address, self._request, self._bind = address, request, bind
        self._context = zmq.Context()
        self._open()

    def _open(self) -> None:
        self._socket = self._context.socket(zmq.REQ if self._address.scheme == "karabo" else zmq.PULL)
        self._socket.setsockopt(zmq.MAXMSGSIZE, LARGEST_MESSAGE_BYTES)
        self._socket.setsockopt(zmq.TCP_KEEPALIVE, 1)
        self._socket.setsockopt(zmq.TCP_KEEPALIVE_IDLE, 10)
        self._socket.rcvhwm = 16
        self._breaks = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._address.attach(self._socket, self._bind)
        self._asked = False

    def receive(self) -> Batch | None:
        karabo = self._address.scheme == "karabo"
        # After a time-out the request still stands, so it is not sent again.
        if karabo and not self._asked:
            self._socket.send(b"next")
            self._asked = True
        if not self._socket.poll(int(1000 * WAIT_SECONDS)):
            # A request dies with its sender, and ZeroMQ gives up on a peer that sent an oversized message.
            if self._breaks.poll(0) and not self._bind and not self._socket.poll(0):
                self._socket.disable_monitor()
                self._breaks.close(0)
                self._socket.close(0)
                self._open()
            return None
        frames, self._asked = self._socket.recv_multipart(copy=False), False
        try:
            return (
                karabo_batch(frames, self._request)
                if karabo
                else lclstream_batch([frames[-1].buffer], self._request)
            )
        except Exception as error:  # whatever a decoder makes of arbitrary bytes
            raise BadMessage(
                str(error) if isinstance(error, InputError) else f"A message could not be read: {error}."
            ) from None

    def close(self) -> None:
        self._context.destroy(0)


def open_stream(url: str, request: Request, bind: bool = False, seen: int = 0) -> Stream:
    """`seen` is how many shots an interrupted run had. A file is read on from there."""
    if "://" in url and not url.startswith("file://"):
        return SocketStream(Address.parse(url), request, bind)
    return GrowingFile(Path(url.removeprefix("file://")), request, WAIT_SECONDS, seen)
