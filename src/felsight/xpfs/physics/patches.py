"""Cut out what the photon network sees: the pixels round each cell with enough charge to matter."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.core.flags import places_above, room_for_places
from felsight.xpfs.physics.detector import Detector

MARGIN_PX = 2
CONDITIONS = 5
# A cell is empty under this share of what a photon in its corner leaves: for each pixel of its side, at most.
_CORNER_SHARE_PER_PIXEL, _MOST_CORNER_SHARE = 0.25, 0.7
# Noise takes up to this many standard deviations from a typical photon.
_NOISE_TAKES = 2.5


def conditions(detector: Detector) -> FloatArray:
    """Return the network's inputs that describe the detector, each near the range -1 to 1."""
    values = (
        8 * detector.noise_photons - 0.7,
        3 * detector.mean_cloud_px - 1.2,
        6 * detector.cloud_spread_px - 0.5,
        10 * detector.gain_spread - 0.3,
        bool(detector.clipped) - 0.5,
    )
    return np.array(values, np.float32)


def empty_below(detector: Detector, cell_px: int) -> float:
    """Return the summed charge, in photons, below which a cell is empty without asking the network.

    It lies well under what a photon in the cell's very corner leaves there, and under what a typical one
    leaves once noise has taken its share.
    """
    reach = cell_px / detector.mean_cloud_px
    corner = (ndtr(reach) - 0.5) ** 2
    typical = (2 * ndtr(reach) - 1 - np.sqrt(2 / np.pi) / reach * (1 - np.exp(-(reach**2) / 2))) ** 2
    noise = detector.noise_photons
    clipping_adds = cell_px**2 * detector.empty_photons
    under_corner = min(_CORNER_SHARE_PER_PIXEL * cell_px, _MOST_CORNER_SHARE) * corner
    return float(clipping_adds + min(under_corner, typical - _NOISE_TAKES * cell_px * noise))


def padded(charge: FloatArray, cell_px: int) -> FloatArray:
    """Return frames with zeros round them, to whole cells plus the margin."""
    edges = [(MARGIN_PX, MARGIN_PX + -side % cell_px) for side in charge.shape[1:]]
    return np.pad(charge, [(0, 0), *edges])


def span(cell_px: int) -> tuple[int, ...]:
    """Return a tuple as long as a cell's side. Numba compiles for each length, and so unrolls the loops."""
    return (0,) * cell_px


class _Scratch(NamedTuple):
    """This holds one row of cells: its pixels summed down, its cells' totals, and the cells that are lit."""

    strip: FloatArray
    totals: FloatArray
    lit: IntArray


@compiled
def _find_lit(
    charge: FloatArray, cell: tuple[int, ...], threshold: float, scratch: _Scratch, found: IntArray
) -> int:
    strip, totals, lit = scratch
    rows, columns, count = (charge.shape[1] - 2 * MARGIN_PX) // len(cell), len(totals), np.uint64(0)
    for frame in range(len(charge)):
        for row in range(rows):
            top = MARGIN_PX + row * len(cell)
            if len(cell) == 1:
                totals = charge[frame, top, MARGIN_PX : MARGIN_PX + columns]
            else:
                for x in range(len(strip)):
                    total = np.float32(0)
                    for y in range(len(cell)):
                        total += charge[frame, np.uint64(top + y), MARGIN_PX + x]
                    strip[x] = total
                for column in range(columns):
                    total = np.float32(0)
                    for x in range(len(cell)):
                        total += strip[column * len(cell) + x]
                    totals[column] = total
            for at in range(places_above(totals, threshold, lit)):
                found[count, 0], found[count, 1], found[count, 2] = frame, row, lit[at]
                count += np.uint64(1)
    return int(count)


def lit_cells(charge: FloatArray, cell_px: int, threshold: float) -> IntArray:
    """Return (frame, cell row, cell column) of each cell of padded frames with over this much charge."""
    rows, columns = ((side - 2 * MARGIN_PX) // cell_px for side in charge.shape[1:])
    strip, totals = np.empty(columns * cell_px, np.float32), np.empty(columns, np.float32)
    scratch = _Scratch(strip, totals, room_for_places(columns))
    found = np.empty((len(charge) * rows * columns, 3), np.int32)
    return found[: _find_lit(charge, span(cell_px), threshold, scratch, found)]


@compiled
def gather(charge: FloatArray, cells: IntArray, cell_px: int, detector_inputs: FloatArray) -> FloatArray:
    """Return one row per cell: its patch of the padded frames, then the values in `detector_inputs`."""
    side, width = cell_px + 2 * MARGIN_PX, charge.shape[2]
    pixels = charge.reshape(-1)
    offsets = np.array([y * width + x for y in range(side) for x in range(side)], np.uint64)
    patches = np.empty((len(cells), side * side + len(detector_inputs)), np.float32)
    for n in range(len(cells)):
        top = cells[n, 0] * charge.shape[1] + cells[n, 1] * cell_px
        corner = np.uint64(top * width + cells[n, 2] * cell_px)
        for k in range(side * side):
            patches[n, k] = pixels[corner + offsets[k]]
        for k in range(len(detector_inputs)):
            patches[n, side * side + k] = detector_inputs[k]
    return patches
