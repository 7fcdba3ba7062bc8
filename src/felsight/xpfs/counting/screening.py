"""Expected photons in each lit cell: from a table where the network's answer is foregone, else from itself.

The table's two keys are a cell's charge, and the charge that lies on both sides of its edges.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from felsight.core.arrays import Array, FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.learning.model import Model
from felsight.xpfs.counting.cell_network import CellNetwork
from felsight.xpfs.counting.rounding import DOUBTFUL, keeps_totals
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.patches import MARGIN_PX, empty_below, lit_cells, padded, span
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.variety import varied_photons

# Steps a photon, and the number of steps, of each key. The last step holds the rest, and is never settled.
STEPS, SHAPE = (20, 20), (128, 32)
# The table is filled from this many simulated frames, of this side in cells.
_FRAMES, _SIDE = 320, 60
# A place in the table is settled if the network gives another answer for under this share of its cells.
_DISSENT, _PAIR_WEIGHT = 0.005, 20


@compiled
def _keys(
    charge: FloatArray, cells: IntArray, cell: tuple[int, ...]
) -> tuple[IntArray, FloatArray, IntArray]:
    """For each cell: where its patch begins in the flat frames, its charge, and its place in the table."""
    cell_px = len(cell)
    pixels, width = charge.reshape(-1), np.uint64(charge.shape[2])
    corners = np.empty(len(cells), np.int64)
    own = np.empty(len(cells), np.float32)
    places = np.empty(len(cells), np.int32)
    size, one, zero = np.uint64(cell_px), np.uint64(1), np.float32(0)
    for n in range(len(cells)):
        top = cells[n, 0] * charge.shape[1] + cells[n, 1] * cell_px
        corners[n] = top * charge.shape[2] + cells[n, 2] * cell_px
        first, total, shared = np.uint64(corners[n] + MARGIN_PX * (charge.shape[2] + 1)), zero, zero
        for step in range(size):
            left, upper = first + step * width, first + step
            right, lower = left + size - one, upper + (size - one) * width
            for x in range(size):
                total += pixels[left + x]
            shared += min(pixels[left], pixels[left - one]) + min(pixels[right], pixels[right + one])
            shared += min(pixels[upper], pixels[upper - width]) + min(pixels[lower], pixels[lower + width])
        row = np.int32(min(max(total * np.float32(STEPS[0]), zero), np.float32(SHAPE[0] - 1)))
        column = np.int32(min(max(shared * np.float32(STEPS[1]), zero), np.float32(SHAPE[1] - 1)))
        own[n], places[n] = total, row * SHAPE[1] + column
    return corners, own, places


@compiled
def _looked_up(table: FloatArray, places: IntArray) -> tuple[FloatArray, IntArray]:
    """Each cell's entry, and the cells whose entry is NaN."""
    entries, asked, count = np.empty(len(places), np.float32), np.empty(len(places) + 1, np.int64), 0
    for cell in range(len(places)):
        entries[cell] = table[np.uint32(places[cell])]
        asked[count] = cell
        count += 1 if np.isnan(entries[cell]) else 0
    return entries, asked[:count]


@dataclass(frozen=True)
class Screen:
    network: CellNetwork
    # The charge that a cell must pass to be looked at.
    threshold: float
    # Expected photons, or NaN where the network must be asked.
    table: FloatArray

    def __call__(
        self, charge: FloatArray, corrections: FloatArray | None = None
    ) -> tuple[IntArray, FloatArray]:
        """The lit cells of padded images, as (image, row, column), and their expected photons.

        `corrections` holds the network's answer for every cell, if a device has worked them out.
        """
        cells = lit_cells(charge, self.network.cell_px, self.threshold)
        corners, own, places = _keys(charge, cells, span(self.network.cell_px))
        expected, asked = _looked_up(self.table, places)
        if corrections is None:
            expected[asked] = self.network.expected(charge, corners.take(asked), own.take(asked))
        else:
            expected[asked] = own[asked] + corrections[tuple(cells[asked].T)]
        return cells, expected


@lru_cache(maxsize=32)
def screen_for(model: Model, detector: Detector, cell_px: int) -> Screen:
    """The table is the network's own answers on simulated frames of this detector."""
    network = CellNetwork(model, detector, cell_px)
    rng, threshold = np.random.default_rng(0), empty_below(detector, cell_px)
    kbars = np.geomspace(0.02, 2, _FRAMES) * min(1, cell_px**2 / 9)
    samples = []
    for kbar in kbars:
        charge = padded(charge_frames(rng, varied_photons(rng, kbar, _SIDE), cell_px, detector), cell_px)
        corners, own, places = _keys(charge, lit_cells(charge, cell_px, threshold), span(cell_px))
        samples.append((places, network.expected(charge, corners, own).clip(0)))
    places, expected = map(np.concatenate, zip(*samples, strict=True))

    def totals(values: FloatArray | None = None) -> Array:
        return np.bincount(places, values, np.prod(SHAPE))

    means = totals(expected) / totals().clip(1)
    strays = np.rint(expected) != np.rint(means)[places]
    if keeps_totals(detector, cell_px):
        strays |= np.abs(expected - np.rint(expected)) > DOUBTFUL
    # Contrast rests on the few cells with two photons or more, so these count for more.
    weights = np.where(expected > 1.5, _PAIR_WEIGHT, 1.0)
    # Half a stray is added, so that a place with few cells is not settled by luck.
    settled = (totals(strays * weights) + 0.5 < _DISSENT * totals()).reshape(SHAPE)
    settled[-1] = settled[:, -1] = False
    return Screen(network, threshold, np.where(settled.ravel(), means, np.nan).astype(np.float32))
