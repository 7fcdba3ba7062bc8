"""Find cosmic rays: thin blobs that the speckle round them could not make, where light does not return."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import pdtrc

from felsight.core.arrays import BoolArray, IntArray
from felsight.core.compiling import compiled
from felsight.core.events import Events
from felsight.xpfs.physics.blobs import events_near, joined_events
from felsight.xpfs.physics.brightest import NEVER_CUT, most_photons

# The light round a blob is that within this many cells.
_REACH = 6
# Less than this could be a few photons by chance; more is a Bragg spot or the direct beam.
_FEWEST_PHOTONS, _MOST_PHOTONS = 8, 2000
# Without this many other lit cells, a frame does not say what its speckle is like.
_FEWEST_LIT = 30
# A track has no more cells than this many for each cell of its length, and these few at its ends.
_TRACK_WIDTH, _TRACK_ENDS = 4, 6
# A blob is kept if other frames light its place with a p-value under these. The first is for another blob at
# its brightest cell. The second is for all else, which is tried on each of its cells.
_P_VALUE_AT_PEAK, _P_VALUE = 0.01, 1e-4
_NO_BLOB = -1


@compiled
def _is_track(cell: IntArray, count: IntArray, columns: int, blob: list[int]) -> bool:
    top, left = divmod(cell[blob[0]], columns)
    photons = length = 0
    for event in blob:
        y, x = divmod(cell[event], columns)
        photons += count[event]
        length = max(length, abs(y - top), abs(x - left))
    return _FEWEST_PHOTONS <= photons <= _MOST_PHOTONS and len(blob) <= _TRACK_WIDTH * length + _TRACK_ENDS


@compiled
def _find_on_panel(
    cell: IntArray, count: IntArray, shape: tuple[int, ...], first: int, peaks: IntArray
) -> None:
    """Fill `peaks` for one panel's events, which begin at the batch's event `first`."""
    rows, columns = shape[1], shape[2]
    taken = np.zeros(len(cell), np.bool_)
    # At full contrast a share f of lit cells means f / (1 − f) photons per cell, blob or no blob.
    anywhere = most_photons(2 * len(cell) / (rows * columns - len(cell) + 1))
    for seed in range(len(cell)):
        if count[seed] <= anywhere or taken[seed]:
            continue
        y, x = divmod(cell[seed] % (rows * columns), columns)
        height = min(y + _REACH + 1, rows) - max(y - _REACH, 0)
        width = min(x + _REACH + 1, columns) - max(x - _REACH, 0)
        lit = len(events_near(cell, shape, cell[seed], _REACH))
        if count[seed] <= most_photons(lit / (height * width - lit + 1)):
            continue
        blob = joined_events(cell, count, shape, seed, max(1, anywhere // 3), taken)
        if _is_track(cell, count, columns, blob):
            peak = seed
            for event in blob:
                peak = event if count[event] > count[peak] else peak
            for event in blob:
                peaks[event] = first + peak


def _blob_peaks(events: Events) -> IntArray:
    """Return, for each event in a blob that looks like a track, its brightest event; else _NO_BLOB."""
    peaks = np.full(len(events.cell), _NO_BLOB)
    bright = np.flatnonzero(events.count > NEVER_CUT)
    frames = np.searchsorted(events.starts, bright, side="right") - 1
    panel_cells = math.prod(events.shape[1:])
    for image in np.unique(frames * events.shape[0] + events.cell[bright] // panel_cells):
        frame, panel = divmod(image, events.shape[0])
        start, stop = events.starts[frame : frame + 2]
        first, last = start + np.searchsorted(events.cell[start:stop], panel_cells * (panel + np.arange(2)))
        if last - first >= _FEWEST_LIT:
            here = slice(first, last)
            _find_on_panel(events.cell[here], events.count[here], events.shape, first, peaks[here])
    return peaks


def _within_one_cell(listed: IntArray, places: IntArray, columns: int) -> IntArray:
    """Count how many of the sorted flat indices `listed` lie in the 3 × 3 cells round each place."""
    middles = places[:, None] + [-columns, 0, columns]
    return (np.searchsorted(listed, middles + 2) - np.searchsorted(listed, middles - 1)).sum(axis=1)


@dataclass(frozen=True)
class LitPlaces:
    """LitPlaces record where some frames held light."""

    shots: IntArray
    # Each blob's brightest cell, as a flat index into the maps of the whole run.
    blobs: IntArray
    # Each cell's photons outside blobs, (panel, row, column).
    photons: IntArray

    @classmethod
    def of(cls, events: Events, shots: IntArray, peaks: IntArray | None = None) -> "LitPlaces":
        peaks = _blob_peaks(events) if peaks is None else peaks
        tops = np.unique(peaks[peaks != _NO_BLOB])
        blobs = shots[events.frame[tops]] * math.prod(events.shape) + events.cell[tops]
        return cls(shots, blobs, events.where(peaks == _NO_BLOB).image())

    def joined(self, other: "LitPlaces") -> "LitPlaces":
        """Join two records. The faint light of shared frames counts twice, which matters little here."""
        shots, blobs = np.union1d(self.shots, other.shots), np.union1d(self.blobs, other.blobs)
        return LitPlaces(shots, blobs, self.photons + other.photons)

    def p_value_of_blobs(self, shots: IntArray, cells: IntArray) -> IntArray:
        """Return the probability that cosmic rays would strike these cells as often as other shots show."""
        size, columns = self.photons.size, self.photons.shape[-1]
        places = np.sort(self.blobs % size)
        own = _within_one_cell(self.blobs, shots * size + cells, columns)
        others = _within_one_cell(places, cells, columns) - own
        expected = 9 * len(np.unique(places)) / size
        return np.where(others > 0, pdtrc(np.maximum(others - 1, 0), expected), 1)

    def p_value_of_light(self, cells: IntArray) -> IntArray:
        """Return the probability that static speckle, as bright as the cells round them, gives so much."""
        panel, y, x = (index[:, None] for index in np.unravel_index(cells, self.photons.shape))
        down, across = np.nonzero(np.pad(np.zeros((2 * _REACH - 1,) * 2), 1, constant_values=1))
        rows = (y + down - _REACH).clip(0, self.photons.shape[1] - 1)
        columns = (x + across - _REACH).clip(0, self.photons.shape[2] - 1)
        # One photon more, since a dark square does not show that the level is nothing.
        level = (self.photons[panel, rows, columns].sum(axis=1) + 1) / len(down)
        return (level / (1 + level)) ** self.photons.ravel()[cells]


def _in_block(events: Events, shots: IntArray, first: LitPlaces) -> BoolArray:
    peaks = _blob_peaks(events)
    members, cosmic = np.flatnonzero(peaks != _NO_BLOB), np.zeros(len(peaks), bool)
    if not len(members):
        return cosmic
    seen = first.joined(LitPlaces.of(events, shots, peaks))
    cells, allowed = events.cell[members], np.where(peaks[members] == members, _P_VALUE_AT_PEAK, _P_VALUE)
    comes_back = seen.p_value_of_blobs(shots[events.frame[members]], cells) < allowed
    comes_back |= seen.p_value_of_light(cells) < _P_VALUE
    cosmic[members] = ~np.isin(peaks[members], peaks[members[comes_back]])
    return cosmic


def cosmic_events(events: Events, shots: IntArray, first: LitPlaces, block: int) -> BoolArray:
    """Return which events are cosmic rays. Each is compared with the first frames and its own block."""
    blocks = shots // block
    found = [
        _in_block(events[blocks == number], shots[blocks == number], first) for number in np.unique(blocks)
    ]
    return np.concatenate(found)
