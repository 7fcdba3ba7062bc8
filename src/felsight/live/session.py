"""The live loop: from a stream, through an analysis, to a result file."""

import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from felsight.core.analysis import Sums, batch_shots, finish, merge
from felsight.core.batch import Batch, joined
from felsight.core.errors import InputError
from felsight.core.findings import Findings
from felsight.live.intake import Intake
from felsight.live.recorder import Recorder
from felsight.live.running import RunningAnalysis

_DELAY_EDGES = np.geomspace(1e-4, 1e4, 801)


@dataclass
class Session:
    """Other threads may read its fields, which are replaced and never changed in place."""

    running: RunningAnalysis
    intake: Intake
    recorder: Recorder | None = None
    # The sums since the page's last reset, and the newest shots.
    shown: Sums = field(default_factory=dict)
    latest: Batch | None = None
    reset: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        # (last shot, shots, arrival time) of each message that is not yet analysed
        self._open: deque[tuple[int, int, float]] = deque()
        self._delays = np.zeros(len(_DELAY_EDGES) + 1)
        self._recent: deque[tuple[float, int, float]] = deque(maxlen=2048)
        self._lately: list[Batch] = []

    def _feed(self, batch: Batch, last: bool = False) -> None:
        running = self.running
        pieces = running.feed(batch, last)
        if self.reset.is_set():
            self.reset.clear()
            self.shown = {}
        for sums, _ in pieces:
            self.shown = merge(self.shown, sums)
        if self.recorder:
            self.recorder.add(pieces)
        now, held = time.monotonic(), running.waiting[0].index[0] if running.waiting else np.inf
        while self._open and self._open[0][0] < held:
            _, shots, arrived = self._open.popleft()
            self._delays[np.searchsorted(_DELAY_EDGES, now - arrived)] += shots
            self._recent.append((now, shots, now - arrived))

    def _step(self) -> None:
        arrivals, skipped = self.intake.take(batch_shots(self.intake.shape or ()))
        if arrivals:
            self._open.extend(
                (int(arrival.batch.index[-1]), len(arrival.batch), arrival.at) for arrival in arrivals
            )
            self.latest = joined([arrival.batch for arrival in arrivals])
            block = self.running.analysis.block if self.running.analysis else 1
            self._lately = [b for b in self._lately if b.index[-1] + 2 * block > self.latest.index[-1]] + [
                self.latest
            ]
            self._feed(self.latest)
        elif self.reset.is_set():
            self._feed(_nothing())
        if skipped:
            self._feed(replace(_nothing(), skipped=skipped))
        if self.recorder:
            self.recorder.flush(self.running)

    def last_block(self) -> Batch:
        """The newest block's worth of shots."""
        assert self.running.analysis
        return joined(self._lately)[-self.running.analysis.block :]

    def status(self) -> dict[str, Any]:
        now, intake = time.monotonic(), self.intake
        recent = [entry for entry in self._recent.copy() if now - entry[0] < 5]
        span = now - recent[0][0] if recent else 0
        return {
            "received": intake.received,
            "rate_hz": sum(shots for at, shots, _ in recent if at > recent[0][0])
            / max(recent[-1][0] - recent[0][0], span - 1, 0.1)
            if recent
            else 0,
            "delay_s": float(np.median([delay for _, _, delay in recent])) if recent else None,
            "dropped": intake.dropped,
            "bad_messages": intake.bad_messages,
            "silent_s": now - intake.last_arrival,
            "problem": intake.problem or self.running.hindrance * (self.running.analysis is None),
        }

    def run(self) -> Findings:
        """Until the stream's limit, Ctrl-C or SIGTERM. What has been received is then analysed to the end."""
        with _stopped_by_signals(self.intake.stop):
            self.intake.start()
            failure: InputError | None = None
            try:
                while not self.intake.finished:
                    self._step()
                self._feed(_nothing(), last=True)
            except InputError as error:
                failure, self.running.waiting = error, []
            finally:
                self.intake.stop.set()
            return self._finish(failure or self.intake.error)

    def _finish(self, failure: Exception | None) -> Findings:
        running, intake = self.running, self.intake
        if running.analysis is None or not running.sums.get("shots"):
            raise failure or InputError(intake.problem or "No shots arrived that could be analysed.")
        if self.recorder:
            self.recorder.flush(running, now=True)
        result = finish(running.analysis, running.sums)
        median, slow = np.append(_DELAY_EDGES, np.inf)[
            np.searchsorted(np.cumsum(self._delays), self._delays.sum() * np.array([0.5, 0.99]))
        ]
        summary: dict[str, Any] = {
            "received": intake.received,
            "dropped": intake.dropped,
            "bad_messages": intake.bad_messages,
        }
        summary |= {
            "median_delay_s": median,
            "delay_99_s": slow,
            "stopped_by": str(failure) if failure else None,
        }
        line = (
            f"{intake.dropped:,} shots dropped, {intake.bad_messages:,} unreadable messages; "
            f"delay {median:.2g} s, and {slow:.2g} s at the 99th percentile."
        )
        return Findings(result.quantities, result.summary | summary, [*result.lines, line])


def _nothing() -> Batch:
    return Batch(np.empty(0), np.empty(0, int), "frames")


@contextmanager
def _stopped_by_signals(stop: threading.Event) -> Iterator[None]:
    """The first signal ends the run in good order, and a second has its usual effect."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def end(*_: object) -> None:
        stop.set()
        restore()

    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    finally:
        restore()
