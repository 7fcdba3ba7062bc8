"""Receiving shots on a thread of their own, into a bounded queue."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.io.streams import BadMessage, Stream

DROPPED = "dropped because the analysis fell behind"
_QUEUE_BYTES = 1 << 30
# This many unreadable messages before any good one mean that the command is wrong, not the sender.
_HOPELESS = 20


@dataclass
class Arrival:
    batch: Batch
    at: float


@dataclass
class Intake:
    """`shape_up` turns a message's shots into those to analyse, still numbered from 0."""

    stream: Stream
    shape_up: Callable[[Batch], Batch]
    most_queued: int
    max_shots: int | None = None
    received: int = 0
    shape: tuple[int, ...] | None = None
    dropped: int = 0
    bad_messages: int = 0
    problem: str = ""
    last_arrival: float = field(default_factory=time.monotonic)
    error: Exception | None = None
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self._queue: deque[Arrival] = deque()
        self._queued = 0
        self._skipped: Counter[str] = Counter()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._receive, daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def finished(self) -> bool:
        return not self._thread.is_alive() and not self._queue and not self._skipped

    def take(self, most: int) -> tuple[list[Arrival], Counter[str]]:
        """The oldest arrivals up to about `most` shots, and the count of those lost since the last call."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue, 0.1)
            arrivals: list[Arrival] = []
            while self._queue and most > 0:
                arrivals.append(self._queue.popleft())
                most, self._queued = most - len(arrivals[-1].batch), self._queued - len(arrivals[-1].batch)
            skipped, self._skipped = self._skipped, Counter()
            return arrivals, skipped

    def _receive(self) -> None:
        try:
            while not self.stop.is_set() and (self.max_shots is None or self.received < self.max_shots):
                try:
                    if (message := self.stream.receive()) is not None:
                        self._accept(message)
                except BadMessage as error:
                    self.bad_messages, self.problem = self.bad_messages + 1, str(error)
                    if self.bad_messages >= _HOPELESS and not self.received:
                        raise InputError(self.problem) from None
        except Exception as error:  # handed to the main thread, which first saves what it has
            self.error = error
        finally:
            self.stream.close()

    def _accept(self, message: Batch) -> None:
        batch = self.shape_up(message)
        shape = batch.data.shape[1:]
        self.shape = self.shape or shape
        count = len(batch) + batch.skipped.total()
        if self.max_shots is not None and count > self.max_shots - self.received:
            count = self.max_shots - self.received
            kept = batch[batch.index < count]
            batch = replace(kept, skipped=Counter(list(batch.skipped.elements())[: count - len(kept)]))
        if shape != self.shape:
            self.problem = (
                f"Shots of {shape} are arriving, and this analysis began with {self.shape}. "
                "Restart it to take them."
            )
            batch = batch.without(batch.index >= 0, "with a changed shape")
        elif count:
            self.problem = ""
        batch = replace(batch, index=batch.index + self.received)
        self.received, self.last_arrival = self.received + count, time.monotonic()
        room = max(len(batch), min(self.most_queued, _QUEUE_BYTES // max(message.data[:1].nbytes, 1)))
        while self.stream.can_wait and self._queued + len(batch) > room and not self.stop.is_set():
            time.sleep(0.005)
        with self._changed:
            self._skipped += batch.skipped
            self._queue.extend(
                [Arrival(replace(batch, skipped=Counter()), self.last_arrival)] * bool(len(batch))
            )
            self._queued += len(batch)
            while self._queued > room:
                lost = len(self._queue.popleft().batch)
                self._queued, self.dropped = self._queued - lost, self.dropped + lost
                self._skipped[DROPPED] += lost
            self._changed.notify()
