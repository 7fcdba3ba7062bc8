"""A photon-counting detector's numbers, taken as they are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from felsight.core.arrays import Array, BoolArray, IntArray
from felsight.core.compiling import compiled
from felsight.core.errors import InputError
from felsight.core.events import UNKNOWN, Events
from felsight.core.pixels import marked
from felsight.xpfs.physics.charge import Drift, passes


@compiled
def _in_cells(
    places: IntArray, counts: IntArray, rows: int, columns: int, cell_px: int
) -> tuple[IntArray, IntArray]:
    """Add up pixels, given by rising flat indices into images of this size. One UNKNOWN spoils its cell."""
    cell_rows, cell_columns = -(-rows // cell_px), -(-columns // cell_px)
    cell_of = np.arange(cell_px * columns) % columns // cell_px
    cells, photons = np.empty(len(places) + 1, np.int64), np.empty(len(places) + 1, np.int32)
    strip = np.zeros(cell_columns, np.int32)
    read = written = 0
    while read < len(places):
        image, row = divmod(places[read] // columns, rows)
        top = row - row % cell_px
        first, end = (image * rows + top) * columns, (image * rows + min(top + cell_px, rows)) * columns
        while read < len(places) and places[read] < end:
            cell = cell_of[places[read] - first]
            spoilt = strip[cell] == UNKNOWN or counts[read] == UNKNOWN
            strip[cell] = UNKNOWN if spoilt else strip[cell] + counts[read]
            read += 1
        for cell in range(cell_columns):
            cells[written] = (image * cell_rows + top // cell_px) * cell_columns + cell
            photons[written] = strip[cell]
            written += 1 if strip[cell] else 0
        strip[:] = 0
    return cells[:written], photons[:written]


@dataclass(frozen=True)
class Tally:
    cell_px: int
    # A pixel with this count or more has no measurement.
    saturation: float | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {"bin": self.cell_px, "saturation": self.saturation}

    def _counts(self, frames: Array, places: IntArray) -> IntArray:
        values = frames.reshape(-1)[places]
        if frames.itemsize > 1:
            lost = marked(values, counted=True)
        elif values.min(initial=0) < 0 or values.max(initial=0) == np.iinfo(values.dtype).max:
            # In bytes, it is a value's surroundings that tell whether it is a mark.
            lost = marked(frames, counted=True).reshape(-1)[places]
        else:
            lost = np.zeros(len(values), bool)
        if self.saturation is not None:
            lost |= values >= self.saturation
        values[lost] = 0
        has_fractions = values.dtype.kind == "f" and (values != np.floor(values)).any()
        if values.min(initial=0) < 0 or has_fractions or values.max(initial=0) >= 2**31 / self.cell_px**2:
            raise InputError(
                "--method counts takes whole, positive numbers of photons, "
                "and these frames hold other values. Leave out --method to count photons from charge."
            )
        counts = values.astype(np.int32)
        counts[lost] = UNKNOWN
        return counts

    def _events(self, frames: Array, good: BoolArray) -> Events:
        lit = frames != 0
        lit &= good
        places: IntArray = np.flatnonzero(lit)
        counts = self._counts(frames, places)
        rows, columns = frames.shape[2:]
        if self.cell_px > 1:
            places, counts = _in_cells(places, counts, rows, columns, self.cell_px)
        shape = *frames.shape[:2], -(-rows // self.cell_px), -(-columns // self.cell_px)
        return Events.from_places(shape, places, counts)

    def events(self, frames: Array, good: BoolArray, drift: Drift | None = None) -> Events:
        """The photons of frames (frame, panel, row, column). Counts have no gain, and so no `drift`."""
        return Events.joined([self._events(frames[some], good) for some in passes(frames)])
