"""Send shots as a facility does, at a set rate."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import zmq

from felsight.core.analysis import batch_shots
from felsight.core.batch import Batch
from felsight.io.streams.messages import karabo_message, lclstream_message
from felsight.io.streams.opening import Address

_MESSAGES_PER_SECOND = 30
# A sender that is late makes up this much at most, so that a pause is not followed by a burst.
_CATCH_UP_SECONDS = 1.0
_POLL_MS, _LINGER_MS, _QUEUED_MESSAGES = 100, 2000, 16


def message_shots(shape: tuple[int, ...], rate_hz: float) -> int:
    return int(max(1, min(rate_hz / _MESSAGES_PER_SECOND, batch_shots(shape))))


@dataclass
class Sender:
    _socket: Any
    _scheme: str
    sent: int = 0
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def url(self) -> str:
        """Return the address, with the port that was chosen if 0 was asked for."""
        return str(self._socket.getsockopt_string(zmq.LAST_ENDPOINT)).replace("tcp", self._scheme, 1)

    def send(self, batches: Iterable[Batch], rate_hz: float) -> None:
        """Send a message for each batch. The clock runs only while a client takes them."""
        due = None
        for batch in batches:
            message = karabo_message(batch) if self._scheme == "karabo" else [lclstream_message(batch)]
            self.stop.wait(0 if due is None else max(0, due - time.monotonic()))
            while not self.stop.is_set() and not self._hand_over(message):
                due = None
            if self.stop.is_set():
                self._socket.linger = 0
                return
            self.sent += len(batch)
            now = time.monotonic()
            due = (now if due is None else max(due, now - _CATCH_UP_SECONDS)) + len(batch) / rate_hz

    def _hand_over(self, message: list[Any]) -> bool:
        """Offer a message, and tell whether a client took it within a moment."""
        is_asked = self._scheme == "karabo"
        if not self._socket.poll(_POLL_MS, zmq.POLLIN if is_asked else zmq.POLLOUT):
            return False
        if is_asked:
            self._socket.recv()
        try:
            self._socket.send_multipart(message, zmq.NOBLOCK, copy=False)
        except zmq.Again:  # the client has left since the poll
            return False
        return True


@contextmanager
def listening(url: str) -> Iterator[Sender]:
    address = Address.parse(url)
    with (
        zmq.Context() as context,
        context.socket(zmq.REP if address.scheme == "karabo" else zmq.PUSH) as socket,
    ):
        socket.sndhwm, socket.linger = _QUEUED_MESSAGES, _LINGER_MS
        address.attach(socket, bind=True)
        yield Sender(socket, address.scheme)
