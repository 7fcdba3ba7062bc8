"""Serving a recorded run as a stream, to rehearse with."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import zmq

from felsight.core.analysis import batch_shots
from felsight.core.batch import Source
from felsight.io.messages import karabo_message, lclstream_message
from felsight.io.streams import Address

_MESSAGES_A_SECOND = 30


def replay(
    source: Source,
    url: str,
    rate_hz: float,
    loop: bool = False,
    stop: threading.Event | None = None,
    listening: Callable[[str], None] = lambda url: None,
) -> int:
    """Send the shots at this rate from when a client first takes one. Returns how many were sent."""
    address, stop = Address.parse(url), stop or threading.Event()
    karabo = address.scheme == "karabo"
    size = int(max(1, min(rate_hz / _MESSAGES_A_SECOND, batch_shots(source.shape))))
    sent, due = 0, 0.0
    with zmq.Context() as context, context.socket(zmq.REP if karabo else zmq.PUSH) as socket:
        socket.sndhwm, socket.linger = 16, 2000
        address.attach(socket, bind=True)
        listening(socket.getsockopt_string(zmq.LAST_ENDPOINT).replace("tcp", address.scheme, 1))
        for start in (at for _ in (count() if loop else [0]) for at in range(0, source.shots, size)):
            batch = source.read(start, min(start + size, source.shots))
            message = karabo_message(batch) if karabo else [lclstream_message(batch)]
            stop.wait(max(0, due - time.monotonic()))
            while not stop.is_set() and not socket.poll(100, zmq.POLLIN if karabo else zmq.POLLOUT):
                due = 0.0
            if stop.is_set():
                socket.linger = 0
                break
            # After a pause the shots go on at the set rate, and not in a burst.
            due = max(due, time.monotonic() - 1) if due else time.monotonic()
            if len(batch):
                if karabo:
                    socket.recv()
                # The client may have left since the poll.
                with suppress(zmq.Again):
                    socket.send_multipart(message, zmq.NOBLOCK, copy=False)
            sent, due = sent + len(batch), due + size / rate_hz
    return sent
