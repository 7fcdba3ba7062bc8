"""Take a photon-counting detector's numbers as they are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from felsight.core.arrays import Array, BoolArray, IntArray, read_only
from felsight.core.compiling import compiled
from felsight.core.errors import InputError
from felsight.core.events import UNKNOWN, Events
from felsight.core.flags import trailing_zeros
from felsight.core.pixels import marked
from felsight.xpfs.physics.charge import Drift, passes

# Whole numbers with under this share of lit pixels are searched a word at a time, in passes of this length.
_SPARSE_SHARE, _SPARSE_PASS_PIXELS = 0.08, 1 << 21
_WORD_BYTES = 8


@compiled
def _nonzero_places(words: IntArray, value_bits: int, good: BoolArray) -> IntArray:
    """Return the flat indices of the good pixels with any bit set. An empty word takes one comparison.

    `words` holds the frames' bytes, in little-endian words of 64 bits, and `good` one frame's pixels.
    """
    per_word, one_value = 64 // value_bits, np.uint64(2**64 - 1) >> np.uint64(64 - value_bits)
    shift = np.int64(np.log2(value_bits) + 0.5)
    places, found, frame_start = np.empty(len(words) * per_word + 1, np.int64), np.uint64(0), 0
    for number in range(len(words)):
        word = words[number]
        while word:
            within = np.int64(trailing_zeros(word)) >> shift
            word &= ~(one_value << np.uint64(within * value_bits))
            place = number * per_word + within
            while place - frame_start >= len(good):
                frame_start += len(good)
            places[found] = place
            found += np.uint64(good[np.uint64(place - frame_start)])
    return places[:found]


def _lit_places(frames: Array, good: BoolArray) -> IntArray:
    return np.flatnonzero((frames != 0) & good)


def _few_lit_places(frames: Array, good: BoolArray) -> IntArray:
    data = np.ascontiguousarray(frames).reshape(-1).view(np.uint8)
    if len(data) % _WORD_BYTES or data.ctypes.data % _WORD_BYTES:
        data = np.pad(data, (0, -len(data) % _WORD_BYTES))
    return _nonzero_places(read_only(data.view(np.uint64)), 8 * frames.itemsize, read_only(good.ravel()))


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
class DirectCounter:
    cell_px: int
    # A pixel with this count or more has no measurement.
    saturation: float | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {"bin": self.cell_px, "saturation": self.saturation}

    def _counts(self, frames: Array, places: IntArray) -> IntArray:
        values = frames.take(places)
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

    def _events(self, frames: Array, places: IntArray) -> Events:
        counts = self._counts(frames, places)
        rows, columns = frames.shape[2:]
        if self.cell_px > 1:
            places, counts = _in_cells(places, counts, rows, columns, self.cell_px)
        shape = *frames.shape[:2], -(-rows // self.cell_px), -(-columns // self.cell_px)
        return Events.from_places(shape, places, counts)

    def events(self, frames: Array, good: BoolArray, drift: Drift | None = None) -> Events:
        """Return the photons of frames (frame, panel, row, column). Counts have no gain, and no `drift`."""
        if frames.dtype.kind != "f" and np.count_nonzero(frames[0]) < _SPARSE_SHARE * good.size:
            search, parts = _few_lit_places, passes(frames, _SPARSE_PASS_PIXELS)
        else:
            search, parts = _lit_places, passes(frames)
        return Events.joined([self._events(frames[part], search(frames[part], good)) for part in parts])
