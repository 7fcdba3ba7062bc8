"""Show the tubes' health, now and over the last minutes. It is unknown until it has been judged."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.batch import Batch
from felsight.live.page.board import NO_SIGNAL
from felsight.live.page.panels import DisplayedValue, Item, Note, Scale, time_scale
from felsight.streaking.tubes import health
from felsight.streaking.tubes.preprocessing import Preprocessor

HEALTHY, NOT_KNOWN = "healthy", "unknown"
_SHOWN_SECONDS = 300


class BlockHealth(NamedTuple):
    """This is the verdict on one block of shots."""

    # A place in `health.STATES`.
    ring: int
    # For each tube: healthy, unknown, or the cause of its failure.
    tubes: tuple[str, ...]

    @property
    def failed(self) -> dict[str, list[int]]:
        """Return the failed tubes' numbers, by cause."""
        found: dict[str, list[int]] = {}
        for number, state in enumerate(self.tubes, 1):
            if state not in (HEALTHY, NOT_KNOWN):
                found.setdefault(state, []).append(number)
        return found


def judge(preprocessor: Preprocessor, block: Batch) -> tuple[BlockHealth, FloatArray]:
    """Return the health in the block's last shot with signal, and each tube's yield over the brightest's."""
    found = preprocessor.shots(block).health
    # Single shots often have no signal, which says nothing about the ring.
    lit = np.flatnonzero(found.states != health.NO_SIGNAL)
    row = lit[-1] if len(lit) else -1
    ring, causes = int(found.states[row]), found.causes[row]
    # A tube at a node of the emission may well see nothing, but then it could as well be dead.
    is_sound = found.yields.any(axis=0) & (ring == health.JUDGED)
    tubes = np.where(
        causes != health.HEALTHY, np.array(health.CAUSES)[causes], np.where(is_sound, HEALTHY, NOT_KNOWN)
    )
    yields = found.yields.sum(axis=0).clip(0)
    return BlockHealth(ring, tuple(tubes.tolist())), yields / (yields.max() or 1)


class _Stretch(NamedTuple):
    start: float
    end: float
    verdict: BlockHealth


@dataclass(frozen=True, kw_only=True)
class Ring(Item):
    type: str = "ring"
    angles_deg: tuple[float, ...]
    yields: FloatArray
    states: tuple[str, ...]


@dataclass(frozen=True)
class Bar:
    tube: int
    start: float
    end: float
    state: str


@dataclass(frozen=True, kw_only=True)
class TimelinePanel(Item):
    type: str = "timeline"
    x: Scale
    y: Scale
    bars: list[Bar]


def _listed(numbers: list[int]) -> str:
    """Return tube numbers as in "1–9, 12"."""
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


@dataclass
class TubeHistory:
    angles_deg: tuple[float, ...]
    _stretches: deque[_Stretch] = field(default_factory=deque)
    _yields: FloatArray = field(default_factory=lambda: np.empty(0))

    def add(
        self, verdict: BlockHealth, yields: FloatArray, arrived: FloatArray, flowing_since: float
    ) -> None:
        """Note a verdict. Not every block is judged, so it reaches back to the last, unless over a gap."""
        stretches, end = self._stretches, arrived[-1]
        self._yields = yields
        follows_on = bool(stretches) and stretches[-1].end >= flowing_since
        if follows_on and stretches[-1].verdict == verdict:
            stretches[-1] = stretches[-1]._replace(end=end)
        else:
            start = stretches[-1].end if follows_on else max(arrived[0], flowing_since)
            stretches.append(_Stretch(start, end, verdict))
        while stretches[0].end < end - _SHOWN_SECONDS:
            stretches.popleft()

    def reading(self, hindrance: str) -> DisplayedValue:
        unknown = DisplayedValue(id="tubes", title="Tubes", value="Not judged yet", tone="unknown")
        if not self._stretches:
            if not hindrance:
                return unknown
            return replace(unknown, value="No signal" if hindrance == NO_SIGNAL else "Cannot tell")
        _, at, verdict = self._stretches[-1]
        count = sum(map(len, verdict.failed.values()))
        causes = [f"{_listed(numbers)} {cause}" for cause, numbers in verdict.failed.items()]
        reading = replace(unknown, caption="; ".join(causes), at=at)
        if verdict.ring == health.NOT_CHECKED:
            return replace(
                reading, value="Not checked", caption=reading.caption or "--no-find-failed was given"
            )
        if verdict.ring == health.NO_SIGNAL:
            return replace(reading, value="No signal", tone="bad")
        if verdict.ring != health.JUDGED:
            return replace(reading, value="Cannot tell", tone="bad")
        silent = [number for number, state in enumerate(verdict.tubes, 1) if state == NOT_KNOWN]
        if silent:
            reading = replace(reading, caption="; ".join([*causes, f"cannot tell {_listed(silent)}"]))
        if not count:
            return replace(reading, value="None failed" if silent else "All healthy", tone="good")
        failed = f"{count} to {count + len(silent)}" if silent else str(count)
        return replace(reading, value=f"{failed} failed", tone="bad")

    def ring(self) -> Item:
        title = "Tube yields"
        if not self._stretches:
            return Note(id="ring", title=title, text="Not judged yet.")
        _, at, verdict = self._stretches[-1]
        return Ring(
            id="ring",
            title=title,
            caption="Of the brightest.  ✕ failed,  ? unknown",
            at=at,
            angles_deg=self.angles_deg,
            yields=self._yields,
            states=verdict.tubes,
        )

    def timeline(self, now: float) -> Item:
        title, stretches = "Tube states over time", self._stretches.copy()
        if not stretches:
            return Note(id="timeline", title=title, text="Not judged yet.")
        scale, _ = time_scale(now - stretches[0].start, _SHOWN_SECONDS)
        bars: list[Bar] = []
        for tube in range(1, len(self.angles_deg) + 1):
            for start, end, verdict in stretches:
                bar = Bar(tube, start - now, end - now, verdict.tubes[tube - 1])
                if bars and (bars[-1].tube, bars[-1].end, bars[-1].state) == (tube, bar.start, bar.state):
                    bar = replace(bar, start=bars.pop().start)
                bars.append(bar)
        return TimelinePanel(
            id="timeline",
            title=title,
            caption="Line: healthy.  Bar: failed.  Dots: unknown",
            at=stretches[-1].end,
            x=scale,
            y=Scale("Tube number", len(self.angles_deg) + 0.5, 0.5, is_whole=True),
            bars=bars,
        )
