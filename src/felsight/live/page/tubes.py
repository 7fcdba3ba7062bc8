"""Tube health on the page: now, and over the last minutes. It is unknown until it has been judged."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.batch import Batch
from felsight.live.flow import SHORTEST_GAP_SECONDS
from felsight.live.page.board import NO_SIGNAL
from felsight.live.page.panels import Item, Note, Reading, Scale, time_scale
from felsight.streaking.tubes import health
from felsight.streaking.tubes.intake import ShotIntake

HEALTHY, NOT_KNOWN = "healthy", "unknown"
JUDGED, NOT_CHECKED = "judged", "not checked"
_SHOWN_SECONDS = 300


class Verdict(NamedTuple):
    """On one block of shots."""

    # One of `health.STATES`.
    ring: str
    # For each tube: healthy, unknown, or the cause of its failure.
    tubes: tuple[str, ...]

    @property
    def failed(self) -> dict[str, list[int]]:
        """The tubes' numbers, by cause."""
        found: dict[str, list[int]] = {}
        for number, state in enumerate(self.tubes, 1):
            if state not in (HEALTHY, NOT_KNOWN):
                found.setdefault(state, []).append(number)
        return found


def judge(intake: ShotIntake, block: Batch) -> tuple[Verdict, FloatArray]:
    """As of the block's last shot with signal; and each tube's yield, as a share of the brightest's."""
    found = intake.shots(block).health
    rings = [health.STATES[code] for code in found.states]
    # Single shots often have no signal, which says nothing about the ring.
    lit = [row for row, ring in enumerate(rings) if ring != "no signal"]
    row = lit[-1] if lit else -1
    sound = HEALTHY if rings[row] == JUDGED else NOT_KNOWN
    tubes = tuple(sound if code == health.HEALTHY else health.CAUSES[code] for code in found.causes[row])
    yields = found.yields.sum(axis=0).clip(0)
    return Verdict(rings[row], tubes), yields / (yields.max() or 1)


class _Stretch(NamedTuple):
    start: float
    end: float
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Ring(Item):
    type: str = "ring"
    angles_deg: tuple[float, ...]
    yields: FloatArray
    states: tuple[str, ...]


class Bar(NamedTuple):
    tube: int
    start: float
    end: float
    state: str


@dataclass(frozen=True, kw_only=True)
class Timeline(Item):
    type: str = "timeline"
    x: Scale
    y: Scale
    bars: list[Bar]


def _listed(numbers: list[int]) -> str:
    """As in "1–9, 12"."""
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


@dataclass
class TubeHistory:
    angles_deg: tuple[float, ...]
    _stretches: deque[_Stretch] = field(default_factory=deque)
    _yields: FloatArray = field(default_factory=lambda: np.empty(0))

    def add(self, verdict: Verdict, yields: FloatArray, start: float, end: float) -> None:
        """Not every block is looked at, so a verdict reaches back to the one before, unless over a gap."""
        stretches = self._stretches
        self._yields = yields
        follows_on = bool(stretches) and start - stretches[-1].end < SHORTEST_GAP_SECONDS
        if follows_on and stretches[-1].verdict == verdict:
            stretches[-1] = stretches[-1]._replace(end=end)
        else:
            stretches.append(_Stretch(stretches[-1].end if follows_on else start, end, verdict))
        while stretches[0].end < end - _SHOWN_SECONDS:
            stretches.popleft()

    def reading(self, hindrance: str) -> Reading:
        unknown = Reading(id="tubes", title="Tubes", value="Not judged yet", tone="unknown")
        if not self._stretches:
            if not hindrance:
                return unknown
            return replace(unknown, value="No signal" if hindrance == NO_SIGNAL else "Cannot tell")
        _, at, verdict = self._stretches[-1]
        count = sum(map(len, verdict.failed.values()))
        causes = "; ".join(f"{_listed(numbers)} {cause}" for cause, numbers in verdict.failed.items())
        reading = replace(unknown, caption=causes, at=at)
        if verdict.ring == JUDGED:
            if count:
                return replace(reading, value=f"{count} failed", tone="bad")
            return replace(reading, value="All healthy", tone="good")
        if verdict.ring == NOT_CHECKED:
            return replace(reading, value="Not checked", caption=causes or "--no-find-failed was given")
        return replace(
            reading, value="No signal" if verdict.ring == "no signal" else "Cannot tell", tone="bad"
        )

    def ring(self) -> Item:
        title = "Tube yields"
        if not self._stretches:
            return Note(id="ring", title=title, text="Not judged yet.")
        _, at, verdict = self._stretches[-1]
        return Ring(
            id="ring",
            title=title,
            caption="Share of the brightest.  ✕ failed,  ? unknown",
            at=at,
            angles_deg=self.angles_deg,
            yields=self._yields,
            states=verdict.tubes,
        )

    def timeline(self, now: float) -> Item:
        title, stretches = "Tube states over time", self._stretches.copy()
        if not stretches:
            return Note(id="timeline", title=title, text="Not judged yet.")
        scale, _ = time_scale(float(np.clip(now - stretches[0].start, 10, _SHOWN_SECONDS)))
        bars: list[Bar] = []
        for tube in range(1, len(self.angles_deg) + 1):
            for start, end, verdict in stretches:
                bar = Bar(tube, start - now, end - now, verdict.tubes[tube - 1])
                if bars and (bars[-1].tube, bars[-1].end, bars[-1].state) == (tube, bar.start, bar.state):
                    bar = bar._replace(start=bars.pop().start)
                bars.append(bar)
        return Timeline(
            id="timeline",
            title=title,
            caption="Line: healthy.  Bar: failed.  Dots: unknown",
            at=stretches[-1].end,
            x=scale,
            y=Scale("Tube number", len(self.angles_deg) + 0.5, 0.5, is_whole=True),
            bars=bars,
        )
