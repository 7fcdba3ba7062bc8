import json
import threading
import urllib.request

import numpy as np
import pytest
import zmq

from felsight import streaking


@pytest.fixture(scope="session")
def shots():
    noisy = streaking.simulate(300).noisy
    noisy[150:, :, 4] = 0
    return noisy


@pytest.fixture
def pusher():
    """Makes PUSH sockets on loopback, as LCLStreamer has: (socket, url)."""
    context, sockets = zmq.Context(), []

    def make(port="*"):
        sockets.append(context.socket(zmq.PUSH))
        sockets[-1].sndtimeo = 60_000
        sockets[-1].bind(f"tcp://127.0.0.1:{port}")
        return sockets[-1], sockets[-1].last_endpoint.decode().replace("tcp", "lclstream")

    yield make
    context.destroy(0)


@pytest.fixture
def message():
    from felsight.core.batch import Batch
    from felsight.io.messages import lclstream_message

    return lambda data: lclstream_message(Batch(data, np.arange(len(data)), "frames"))


@pytest.fixture
def background():
    threads = []

    def start(work):
        threads.append(threading.Thread(target=work, daemon=True))
        threads[-1].start()

    yield start
    for thread in threads:
        thread.join(30)


@pytest.fixture
def with_page(felsight):
    def start(*command):
        """The running command, its page's address, and what reads the page's state."""
        process = felsight.start(*command, "--port 0")
        address = process.stderr.readline().split()[-1]
        assert address.startswith("http://127.0.0.1:")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return process, address, lambda: json.load(opener.open(address + "state"))

    return start
