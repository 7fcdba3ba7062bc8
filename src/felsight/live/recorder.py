"""Keeping a live run's results on disk, a couple of seconds behind."""

import time
from typing import Any

import numpy as np

from felsight.core.analysis import process
from felsight.core.atomic import whole_or_nothing
from felsight.core.batch import Batch, joined
from felsight.io.parts import Parts
from felsight.live.running import Piece, RunningAnalysis

_SECONDS, _BYTES = 2.0, 1 << 26


class Recorder:
    """Beside the parts it keeps the first shots, from which a resumed run prepares the same analysis."""

    def __init__(self, parts: Parts, origin: dict[str, Any]) -> None:
        self.parts, self._origin = parts, origin
        self._first = parts.folder / "first.npz"
        self._pieces: list[Piece] = []
        self._number, self._bytes, self._written, self._begun = 0, 0, time.monotonic(), False
        self._unsaved = False

    def settings(self, running: RunningAnalysis) -> dict[str, Any]:
        return self._origin | (running.analysis.settings if running.analysis else {})

    def resume(self, running: RunningAnalysis) -> tuple[int, tuple[int, ...] | None]:
        """Restore an interrupted run. Returns how many shots it had received, and their shape."""
        if not self._first.exists():
            return 0, None
        with np.load(self._first) as stored:
            named = {
                group: {key[len(group) :]: stored[key] for key in stored if key.startswith(group)}
                for group in ("value ", "context ")
            }
            first = Batch(stored["data"], stored["index"], str(stored["kind"]), *named.values())  # type: ignore[arg-type]
        if not self.parts.files:
            self.add(running.feed(first))
            return int(first.index[-1]) + 1, first.data.shape[1:]
        running.first, running.analysis = first, running.plan.prepare(first)
        self.parts.begin(self.settings(running), resume=True)
        running.sums, self._number, self._begun = self.parts.sums(), len(self.parts.files), True
        return sum(
            int(count) for name, count in running.sums.items() if name == "shots" or name[0] == "skipped"
        ), first.data.shape[1:]

    def add(self, pieces: list[Piece]) -> None:
        self._pieces += pieces
        self._unsaved = True
        self._bytes += sum(quantity.data.nbytes for _, per_shot in pieces for quantity in per_shot.values())
        self._bytes += sum(np.asarray(value).nbytes for sums, _ in pieces for value in sums.values())

    def _save_first(self, running: RunningAnalysis, first: Batch) -> None:
        if running.analysis or not self.parts.folder.exists():
            self.parts.begin(self.settings(running))
        named = {f"value {key}": v for key, v in first.values.items()} | {
            f"context {key}": v for key, v in first.context.items()
        }
        with whole_or_nothing(self._first) as scratch, scratch.open("wb") as file:
            np.savez(file, data=first.data, index=first.index, kind=first.kind, allow_pickle=False, **named)

    def flush(self, running: RunningAnalysis, now: bool = False) -> None:
        if not self._unsaved or not (
            now or self._bytes > _BYTES or time.monotonic() - self._written > _SECONDS
        ):
            return
        self._written, self._unsaved = time.monotonic(), False
        if running.analysis is None or running.first is None:
            if running.waiting:
                shots = joined(running.waiting)
                self._save_first(running, shots[-running.plan.lead_shots(shots.data.shape[1:]) :])
            return
        if not self._begun:
            self._save_first(running, running.first)
            self._begun = True
        if self._pieces:
            self.parts.write(self._number, self._pieces)
            self._number, self._pieces, self._bytes = self._number + 1, [], 0
        if running.waiting:
            # An unfinished block stands in as the next part, until the real one replaces it.
            self.parts.write(self._number, [process(running.analysis, joined(running.waiting))])
