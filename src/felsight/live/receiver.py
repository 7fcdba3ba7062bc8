"""Receive shots on a thread of their own, into a bounded queue."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from felsight.core.batch import Batch, SkipReason, Skips
from felsight.core.errors import InputError
from felsight.io.streams.opening import BadMessage, Stream
from felsight.live.feeder import accounted
from felsight.live.flow import Flow

DROPPED = SkipReason("dropped because the analysis fell behind")
_QUEUE_BYTES = 1 << 30
# This many unreadable messages before any good one mean that the command is wrong, not the sender.
_HOPELESS = 20
_WAIT_SECONDS = 0.1


class Arrival(NamedTuple):
    batch: Batch
    at: float


class Taken(NamedTuple):
    # The shots that were lost from the head of the queue, by reason. They came before the arrivals.
    lost: Skips
    arrivals: list[Arrival]


def _head(batch: Batch, count: int) -> Batch:
    """Return the first `count` places of a batch that is numbered from 0."""
    if accounted(batch) <= count:
        return batch
    kept = batch[batch.index < count]
    return replace(kept, skipped=Counter(islice(batch.skipped.elements(), count - len(kept))))


@dataclass
class Receiver:
    """A receiver queues a stream's shots. `select` picks those to analyse, still numbered from 0."""

    stream: Stream
    select: Callable[[Batch], Batch]
    most_queued: int
    max_shots: int | None = None
    # What an interrupted run had reached.
    received: int = 0
    shape: tuple[int, ...] | None = None
    bad_messages: int = 0

    dropped: int = field(default=0, init=False)
    last_drop: float | None = field(default=None, init=False)
    # What was wrong with the newest message.
    problem: str = field(default="", init=False)
    # What ended the receiving, if not `stop` or `max_shots`.
    error: Exception | None = field(default=None, init=False)
    flow: Flow = field(default_factory=Flow, init=False)
    stop: threading.Event = field(default_factory=threading.Event, init=False)

    def __post_init__(self) -> None:
        self._queue: deque[Arrival] = deque()
        self._queued = 0
        self._lost: Skips = Counter()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._receive, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Stop receiving, and wait until the stream is free for another client."""
        self.stop.set()
        self._thread.join()

    @property
    def finished(self) -> bool:
        return not self._thread.is_alive() and not self._queue

    @property
    def oldest_queued(self) -> float | None:
        """Return when the shots arrived that have waited longest."""
        with self._changed:
            return self._queue[0].at if self._queue else None

    def take(self, most: int) -> Taken:
        """Return the oldest arrivals, up to about `most` shots. It waits a moment for some."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue, _WAIT_SECONDS)
            taken, self._lost = Taken(self._lost, []), Counter()
            queued_before = self._queued
            while self._queue and queued_before - self._queued < most:
                taken.arrivals.append(self._pop())
            self._changed.notify_all()
            return taken

    def _pop(self) -> Arrival:
        arrival = self._queue.popleft()
        self._queued -= len(arrival.batch)
        return arrival

    def _receive(self) -> None:
        try:
            while not self.stop.is_set() and (self.max_shots is None or self.received < self.max_shots):
                self._receive_one()
        except Exception as error:  # handed to the main thread, which first saves what it has
            self.error = error
        finally:
            self.stream.close()

    def _receive_one(self) -> None:
        try:
            message = self.stream.receive()
        except BadMessage as error:
            self.bad_messages += 1
            self.problem = str(error)
            if self.bad_messages >= _HOPELESS and not self.received:
                raise InputError(self.problem) from None
            return
        if message is None or not accounted(message):
            return
        arrival = Arrival(self._to_analyse(message), time.monotonic())
        self.received += accounted(arrival.batch)
        self.flow.add(accounted(arrival.batch), arrival.at)
        self._enqueue(arrival)

    def _to_analyse(self, message: Batch) -> Batch:
        """Return the shots to analyse, each with its place in the run."""
        if self.max_shots is None:
            batch = self.select(message)
        else:
            # Before selecting, so that skips keep their reasons; and after, as a trace may hold many.
            wanted = self.max_shots - self.received
            batch = _head(self.select(_head(message, wanted)), wanted)
        shape = batch.data.shape[1:]
        if self.shape is None and len(batch):
            self.shape = shape
        self.problem = ""
        if len(batch) and shape != self.shape:
            self.problem = (
                f"Shots of {shape} are arriving, and this analysis began with {self.shape}. "
                "Restart it to take them."
            )
            batch = batch.without(np.ones(len(batch), bool), "with a changed shape")
        return replace(batch, index=batch.index + self.received)

    def _enqueue(self, arrival: Arrival) -> None:
        shots = len(arrival.batch)
        fitting = _QUEUE_BYTES // max(arrival.batch.data[:1].nbytes, 1)
        room = max(shots, min(self.most_queued, fitting))
        with self._changed:
            while self.stream.can_wait and self._queued + shots > room and not self.stop.is_set():
                self._changed.wait(_WAIT_SECONDS)
            self._queue.append(arrival)
            self._queued += shots
            while self._queued > room and not self.stream.can_wait:
                oldest = self._pop().batch
                self._lost += oldest.skipped + Counter({DROPPED: len(oldest)})
                self.dropped += len(oldest)
                self.last_drop = arrival.at
            self._changed.notify_all()
