"""What the live page shows of each instrument, as panels that its script draws."""

import base64
import time
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from felsight.core.analysis import Analysis, Sums, finish
from felsight.core.arrays import Array
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.streaking.restoration.analysis import Restoration
from felsight.streaking.restoration.restorer import Restorer
from felsight.streaking.retrieval.analysis import FLAGS, PulseAnalysis, tube_shares
from felsight.streaking.tubes import health
from felsight.xpfs.counting.counter import Counter
from felsight.xpfs.physics.charge import levelled
from felsight.xpfs.physics.speckle import binned
from felsight.xpfs.visibility.analysis import Contrast

Panel = dict[str, Any]
_HISTORY, _SIDE_PX, _MOST_CURVES = 600, 96, 6


def _image(
    title: str,
    values: Array,
    x: str,
    y: str,
    corner: tuple[float, float],
    step: tuple[float, float],
    up: bool,
) -> Panel:
    top = float(np.nanmax(values, initial=0)) or 1.0
    levels = (np.nan_to_num(values / top).clip(0, 1) * 255).astype(np.uint8)
    ranges = [
        [start - size / 2, start + size * (count - 0.5)]
        for start, size, count in zip(corner, step, values.shape[::-1], strict=True)
    ]
    pixels = base64.b64encode(levels[:: -1 if up else 1].tobytes()).decode()
    return {
        "type": "image",
        "title": title,
        "x": x,
        "y": y,
        "xRange": ranges[0],
        "yRange": ranges[1][:: 1 if up else -1],
        "shape": values.shape,
        "pixels": pixels,
        "top": top,
    }


def _plot(title: str, x: str, y: str, *series: dict[str, Any], **more: Any) -> Panel:
    return {"type": "plot", "title": title, "x": x, "y": y, "series": series, **more}


class View:
    """Keeps the history that plots against time need.

    `slow` may take seconds, and is called when there is time.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.history: dict[str, deque[tuple[float, ...]]] = {}

    def note(self, name: str, *values: float) -> None:
        self.history.setdefault(name, deque(maxlen=_HISTORY)).append((time.monotonic(), *values))

    def series(self, name: str, **more: Any) -> dict[str, Any]:
        rows = np.array(self.history.get(name, deque()).copy() or np.zeros((0, 2)))
        return {
            "x": rows[:, 0] - time.monotonic(),
            "y": rows[:, 1],
            "error": rows[:, 2] if rows.shape[1] > 2 else None,
            **more,
        }

    def panels(self, analysis: Any, recent: Batch, fresh: bool) -> list[Panel]:
        raise NotImplementedError

    def slow(self, analysis: Analysis, sums: Sums) -> None:
        """Bring up to date whatever needs the whole run."""


class StreakingView(View):
    """Kick and duration come from a few shots at each update. They need the laser, so an instrument file."""

    def __init__(self, restorer: Restorer, knows_laser: bool) -> None:
        super().__init__()
        self._restorer, self._knows_laser = restorer, knows_laser

    def panels(self, analysis: Restoration | PulseAnalysis, recent: Batch, fresh: bool) -> list[Panel]:
        # Numbered from 0, the shots are judged as one block.
        shots = analysis.ring.shots(replace(recent, index=np.arange(len(recent))))
        instrument = analysis.ring.instrument
        if not len(shots.images):
            raise InputError(f"The newest shots were skipped: {next(iter(shots.batch.skipped))}.")
        if fresh and self._knows_laser:
            # Neither number depends on the laser's sense of rotation.
            pulses = PulseAnalysis(analysis.ring, "likelihood", instrument.usual_largest_kick_ev)
            shares = tube_shares(shots.images, shots.failed)
            for image, failed in zip(shots.images[-3:], shots.failed[-3:], strict=True):
                fit = pulses.one_shot(image, ~failed, shares)[1]
                if "blank" not in fit:
                    self.note("kick", fit["kick"])
                if not any(fit.get(flag) for flag in FLAGS):
                    self.note("duration", fit["duration"])
        energy = instrument.energy_axis
        restored = self._restorer(shots.images[-1:], shots.failed[-1:])[0][0]
        axes = (
            "Detector",
            f"Energy ({energy.units})",
            (1, energy.values[0]),
            (1, energy.values[1] - energy.values[0]),
            True,
        )
        yields, causes = shots.images.sum(axis=(0, 1)).clip(0), shots.causes[-1]
        tubes = [
            {"angle": angle, "share": share, "fault": health.CAUSES[cause] if cause else None}
            for angle, share, cause in zip(
                instrument.angles_deg, yields / (yields.max() or 1), causes, strict=True
            )
        ]
        note = None if self._knows_laser else "Give --instrument to see this"
        return [
            _image(f"Shot {recent.index[shots.batch.index[-1]]:,}, raw", shots.images[-1], *axes),
            _image("Restored", restored, *axes),
            {"type": "ring", "title": "Tube health and yield", "tubes": tubes},
            _plot("Kick", "Seconds", "eV", self.series("kick"), fromZero=True, note=note),
            _plot(
                "Duration (FWHM), unflagged shots",
                "Seconds",
                "fs",
                self.series("duration"),
                fromZero=True,
                note=note,
            ),
        ]


class XpfsView(View):
    _result: Any = None

    def reset(self) -> None:
        super().reset()
        self._result, self._note = None, "Waiting for photon pairs"

    def slow(self, analysis: Analysis, sums: Sums) -> None:
        try:
            self._result = found = finish(analysis, sums).quantities["beta"]
        except InputError as error:
            self._result, self._note = None, str(error)
            return
        assert found.errors is not None
        for region in np.flatnonzero(np.isfinite(found.data))[:_MOST_CURVES]:
            self.note(f"beta {region}", found.data[region], found.errors[region])

    def panels(self, analysis: Contrast, recent: Batch, fresh: bool) -> list[Panel]:
        counting, shots = analysis.counting, recent[-max(1, (1 << 18) // recent.data[0].size) :]
        counter, cell_px = counting.counter, counting.counter.cell_px
        frames = shots.data.reshape(-1, *counting.good.shape)
        photons = counting.count(shots.data).clip(0)
        detector = counter.detector if isinstance(counter, Counter) else None
        charge = (
            levelled(frames, detector, counting.good) / detector.adu_per_photon
            if detector
            else frames * counting.good
        )
        if fresh:
            self.note("kbar", photons[:, analysis.regions.index >= 0].mean())
        cells = _SIDE_PX // cell_px
        top, left = (max(0, (side - cells) // 2) for side in photons.shape[2:])
        window = charge[
            -1, 0, top * cell_px : (top + cells) * cell_px, left * cell_px : (left + cells) * cell_px
        ]
        sums = binned(charge, max(cell_px, 2) if detector else 1)
        counts, edges = np.histogram(sums[np.isfinite(sums)], np.arange(-0.5, 4.6, 0.05 if detector else 1))
        corner, beta = np.array([left, top]) * cell_px, self._result
        regions = beta.axes[-1] if beta else None
        by_region = (
            {"x": regions.values, "y": beta.data, "error": beta.errors} if regions else {"x": [], "y": []}
        )
        curves = [
            self.series(name, label=f"{regions.name} {regions.values[int(name[5:])]:g}")
            for name in self.history.copy()
            if regions and name.startswith("beta")
        ]
        note = None if beta else self._note
        headline = (
            f": {beta.data[0]:.3f} ± {beta.errors[0]:.3f}" if beta and len(beta.data) == 1 else " by region"
        )
        return [
            _image(f"Frame {shots.index[-1]:,}", window, "Column", "Row", tuple(corner), (1, 1), False),
            _image(
                "Photons a cell",
                photons[-1, 0, top : top + cells, left : left + cells],
                "Column",
                "Row",
                tuple(corner + (cell_px - 1) / 2),
                (cell_px, cell_px),
                False,
            ),
            _plot(
                "Photon spectrum",
                "Summed charge (photons)",
                "Count",
                {"x": (edges[1:] + edges[:-1]) / 2, "y": counts},
                log=True,
            ),
            _plot(
                f"β{headline}",
                regions.name if regions else "",
                "β",
                by_region,
                fromZero=True,
                note=note,
                large=True,
            ),
            _plot("β as frames add up", "Seconds", "β", *curves, note=note),
            _plot("Mean photons a cell", "Seconds", "k̄", self.series("kbar"), fromZero=True),
        ]
