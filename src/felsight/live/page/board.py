"""Gather all that the page says at one moment: the state, the totals, what has happened, and the view."""

import secrets
import threading
import time
from collections import Counter, deque
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any, NamedTuple

from felsight.core.analysis import Totals, describe_skipped
from felsight.core.arrays import FloatArray
from felsight.core.batch import Skips
from felsight.core.findings import jsonable
from felsight.live.feeder import Feeder, Piece
from felsight.live.flow import Flow
from felsight.live.page.panels import UNKNOWN, DisplayedValue, Item, NewestShots, Outlook, Tone, View
from felsight.live.page.state import Ending, Facts, Skip, State, lasting, state_of
from felsight.live.receiver import DROPPED, Receiver

NO_SIGNAL = "No signal."
# The delay is a median over this many pieces.
_DELAY_PIECES = 8
_MOST_NOTICES = 3


class _Notice(NamedTuple):
    at: float
    text: str


@dataclass
class _ShotCounts:
    """These count from the start or the last reset. The receiver's run on, so theirs then are kept."""

    reset_at: float | None = None
    analysed: int = 0
    skipped: Skips = field(default_factory=Counter)
    received_before: int = 0
    dropped_before: int = 0
    bad_messages_before: int = 0

    def add(self, totals: Totals) -> None:
        self.analysed += totals.shots
        self.skipped += _skips(totals)


def _skips(totals: Totals) -> Skips:
    """Return the skipped shots less the dropped ones, which have a count of their own."""
    skipped = totals.skipped.copy()
    del skipped[DROPPED]
    return skipped


def _clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(time.time() - time.monotonic() + moment))


def _dated(item: Item, state: State, now: float) -> dict[str, Any]:
    """Return an item's fields with the time of its newest shot, and its age if that makes it old."""
    if item.at is None:
        return asdict(item) | {"clock": None, "age": None}
    age = f"{lasting(now - item.at)} old" if item.at <= state.current_from else None
    return asdict(item) | {"clock": _clock(item.at), "age": age}


class Board:
    """A board is told of each piece by the loop. Any thread may ask for a snapshot, or reset the totals."""

    def __init__(self, feeder: Feeder, receiver: Receiver, view: View, url: str) -> None:
        self._feeder, self._receiver, self.view, self._url = feeder, receiver, view, url
        # This tells a browser that the run behind the address is another one.
        self._run = secrets.token_hex(8)
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._totals = _ShotCounts(dropped_before=-feeder.totals.skipped[DROPPED])
        self._totals.add(feeder.totals)
        self._analysed = Flow()
        self._last_skip: Skip | None = None
        self._delays: deque[float] = deque(maxlen=_DELAY_PIECES)
        self.ending: Ending | None = None
        # A fault of the page's own work, which leaves the analysis unharmed.
        self.fault = ""

    def take(self, piece: Piece, arrived: FloatArray) -> None:
        now, analysed = time.monotonic(), piece.totals.shots
        with self._lock:
            self._totals.add(piece.totals)
            if analysed:
                self._analysed.add(analysed, arrived[-1])
                self._delays.append(now - arrived[len(arrived) // 2])
            for reason, _ in _skips(piece.totals).most_common(1):
                self._last_skip = Skip(arrived[-1] if len(arrived) else now, reason.text)
            if self._feeder.analysis and len(piece.shots):
                self.view.take(NewestShots(self._feeder.analysis, piece, arrived))

    def reset(self) -> None:
        """Start the totals again. Shots that have come but are not yet analysed count towards them."""
        receiver = self._receiver
        with self._lock:
            if self.ending:
                return
            totals = self._totals
            dropped = receiver.dropped - totals.dropped_before
            settled = totals.received_before + totals.analysed + totals.skipped.total() + dropped
            self._totals = _ShotCounts(
                reset_at=time.monotonic(),
                received_before=settled,
                dropped_before=receiver.dropped,
                bad_messages_before=receiver.bad_messages,
            )
            self.view.reset()

    def snapshot(self, chosen: int = 0) -> dict[str, Any]:
        """Return what the page shows now. `chosen` is the table's row that this browser has picked."""
        with self._lock:
            facts = self._facts()
            state = state_of(facts)
            skipped, reset_at = self._totals.skipped, self._totals.reset_at
            said = {
                "run": self._run,
                "title": f"felsight · {self.view.title}",
                "state": {"name": state.name, "detail": state.detail, "progress": state.progress},
                "is_final": bool(facts.ending and facts.ending.is_final),
                "is_fault": bool(facts.ending and facts.ending.is_fault),
                "clock": _clock(facts.now),
                "since": f"Since the reset at {_clock(reset_at)}" if reset_at else "Since the start",
                "counters": [asdict(counter) for counter in self._counters(facts, state)],
                "skipped": f"Skipped: {describe_skipped(skipped)}." if skipped else "",
                "problem": self._receiver.problem or self.fault,
                "notices": self._notices(),
            }
        last = facts.last_analysed
        analysed_hz = self._analysed.rate_hz(last) if last and state.name != "no data" else None
        display = self.view.display(Outlook(facts.now, analysed_hz, facts.hindrance, chosen))
        said["readings"] = [_dated(reading, state, facts.now) for reading in display.readings]
        said["panels"] = [_dated(panel, state, facts.now) for panel in display.panels]
        return jsonable(said)

    def _facts(self) -> Facts:
        feeder, receiver, now = self._feeder.copy(), self._receiver, time.monotonic()
        search, analysis = feeder.search, feeder.analysis
        hindrance = ""
        if analysis is None and search.tried:
            hindrance = str(search.refusal or NO_SIGNAL)
        return Facts(
            now=now,
            url=self._url,
            last_arrival=receiver.flow.last,
            patience_s=receiver.flow.patience,
            rate_hz=receiver.flow.rate_hz(now),
            is_prepared=analysis is not None,
            collected=0 if analysis else feeder.untried,
            wanted=search.plan.first_shots_wanted(receiver.shape) if receiver.shape else 0,
            hindrance=hindrance,
            block=analysis.block if analysis else 1,
            oldest_queued=receiver.oldest_queued,
            last_drop=receiver.last_drop,
            last_analysed=self._analysed.last,
            last_skip=self._last_skip,
            ending=self.ending,
        )

    def _counters(self, facts: Facts, state: State) -> list[DisplayedValue]:
        totals, receiver = self._totals, self._receiver
        rate, delay = UNKNOWN, UNKNOWN
        if facts.rate_hz is not None and not facts.ending:
            rate = f"{facts.rate_hz:,.0f} Hz" if facts.rate_hz >= 9.5 else f"{facts.rate_hz:.2g} Hz"
        if self._delays and state.name in ("running", "falling behind"):
            delay = f"{median(self._delays):.1f} s"
        counters = [
            DisplayedValue(id="rate", title="Rate", value=rate),
            DisplayedValue(id="delay", title="Delay", value=delay),
        ]
        shots = {"received": receiver.received - totals.received_before, "analysed": totals.analysed}
        losses = {
            "skipped": totals.skipped.total(),
            "dropped": receiver.dropped - totals.dropped_before,
            "unreadable": receiver.bad_messages - totals.bad_messages_before,
        }
        for name, count in (shots | losses).items():
            tone: Tone = "bad" if losses.get(name) else "plain"
            counters.append(DisplayedValue(id=name, title=name.title(), value=f"{count:,}", tone=tone))
        return counters

    def _notices(self) -> list[str]:
        """Return the last few events of the run, the newest first."""
        notices = [_Notice(self._started, "This run began.")]
        if self._totals.reset_at:
            notices.append(_Notice(self._totals.reset_at, "The totals were reset."))
        for gap in self._receiver.flow.gaps.copy():
            notices.append(
                _Notice(gap.end, f"Data came again after a gap of {lasting(gap.end - gap.start)}.")
            )
        return [f"{_clock(at)} {text}" for at, text in sorted(notices, reverse=True)[:_MOST_NOTICES]]
