"""Find each lit cell's expected photons: from a table where the answer is certain, else from the network.

The table has three keys. One is a cell's charge. Across each edge, the dimmer of two pixels probably holds
the other's spill, and those outside and inside the cell add up to the charge that it has given and has taken.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from felsight.core.arrays import Array, FloatArray, IntArray
from felsight.core.cache import cached_array
from felsight.core.compiling import compiled
from felsight.learning.model import Model
from felsight.xpfs.counting.cell_network import CellNetwork
from felsight.xpfs.counting.rounding import keeps_totals, rounded
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.patches import MARGIN_PX, empty_below, lit_cells, padded, span
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.variety import varied_photons

# Steps per photon, and the number of steps, of each key. The last step holds the rest, and is never settled.
STEPS, SHAPE = (20, 10, 10), (128, 16, 16)
# The table is filled from this many simulated frames, of this side in cells.
_FRAMES, _SIDE = 320, 60
# A place in the table is settled if the network gives another answer for under this share of its cells.
_DISSENT, _PAIR_WEIGHT = 0.005, 20
# The faintest cells are taken as empty, as far as they get no more than this share of all the photons.
# Their charge stays well under the quarter of a photon that falls on a corner of four cells.
_FAINT_SHARE, _MOST_FAINT_CHARGE = 1e-4, 0.2


@compiled
def _keys(
    charge: FloatArray, cells: IntArray, cell: tuple[int, ...]
) -> tuple[IntArray, FloatArray, IntArray]:
    """Return where each cell's patch begins in the flat frames, its charge, and its place in the table."""
    cell_px = len(cell)
    pixels, width = charge.reshape(-1), np.uint64(charge.shape[2])
    corners = np.empty(len(cells), np.int64)
    own = np.empty(len(cells), np.float32)
    places = np.empty(len(cells), np.int32)
    size, one, zero = np.uint64(cell_px), np.uint64(1), np.float32(0)
    for n in range(len(cells)):
        top = cells[n, 0] * charge.shape[1] + cells[n, 1] * cell_px
        corners[n] = top * charge.shape[2] + cells[n, 2] * cell_px
        first = np.uint64(corners[n] + MARGIN_PX * (charge.shape[2] + 1))
        total = shared = balance = zero
        for step in range(size):
            left, upper = first + step * width, first + step
            right, lower = left + size - one, upper + (size - one) * width
            for x in range(size):
                total += pixels[left + x]
            for inner, outer in (
                (left, left - one),
                (right, right + one),
                (upper, upper - width),
                (lower, lower + width),
            ):
                # A choice between the two sums would be a branch, which the processor cannot foresee.
                dimmer = min(pixels[inner], pixels[outer])
                shared += dimmer
                balance += dimmer * math.copysign(np.float32(1), pixels[inner] - pixels[outer])
        given, taken = (shared + balance) * np.float32(0.5), (shared - balance) * np.float32(0.5)
        place = np.int32(0)
        for key, steps, length in (
            (total, STEPS[0], SHAPE[0]),
            (given, STEPS[1], SHAPE[1]),
            (taken, STEPS[2], SHAPE[2]),
        ):
            place = place * length + np.int32(min(max(key * np.float32(steps), zero), np.float32(length - 1)))
        own[n], places[n] = total, place
    return corners, own, places


@compiled
def _looked_up(table: FloatArray, places: IntArray) -> tuple[FloatArray, IntArray]:
    """Return each cell's entry, and the cells whose entry is NaN."""
    entries, asked, count = np.empty(len(places), np.float32), np.empty(len(places) + 1, np.int64), 0
    for cell in range(len(places)):
        entries[cell] = table[np.uint32(places[cell])]
        asked[count] = cell
        count += 1 if np.isnan(entries[cell]) else 0
    return entries, asked[:count]


@dataclass(frozen=True)
class ScreenedNetwork:
    network: CellNetwork
    # The charge that a cell must pass to be looked at.
    threshold: float
    # Expected photons, or NaN where the network must be asked.
    table: FloatArray

    def __call__(
        self, charge: FloatArray, corrections: FloatArray | None = None
    ) -> tuple[IntArray, FloatArray]:
        """Return the lit cells of padded images, as (image, row, column), and their expected photons.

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


def _answers(
    network: CellNetwork, detector: Detector, threshold: float
) -> tuple[IntArray, FloatArray, IntArray]:
    """Return each simulated lit cell's place in the table, and its photons, expected and whole."""
    cell_px, rng, samples = network.cell_px, np.random.default_rng(0), []
    kbars = np.geomspace(0.02, 2, _FRAMES) * min(1, cell_px**2 / 9)
    for kbar in kbars:
        charge = padded(charge_frames(rng, varied_photons(rng, kbar, _SIDE), cell_px, detector), cell_px)
        cells = lit_cells(charge, cell_px, threshold)
        corners, own, places = _keys(charge, cells, span(cell_px))
        expected = network.expected(charge, corners, own).clip(0)
        photons = rounded(expected, cells, _SIDE, _SIDE, keeps_totals(detector, cell_px))
        samples.append((places, expected, photons))
    places, expected, photons = map(np.concatenate, zip(*samples, strict=True))
    return places, expected, photons


def _table(network: CellNetwork, detector: Detector, threshold: float) -> FloatArray:
    places, expected, photons = _answers(network, detector, threshold)

    def totals(values: Array | None = None) -> Array:
        return np.bincount(places, values, np.prod(SHAPE))

    means = totals(expected) / totals().clip(1)
    # Contrast rests on the few cells with two photons or more, so these count for more.
    strays = np.where(photons == np.rint(means)[places], 0, np.where(expected > 1.5, _PAIR_WEIGHT, 1.0))
    # Half a stray is added, so that a place with few cells is not settled by luck.
    settled = (totals(strays) + 0.5 < _DISSENT * totals()).reshape(SHAPE)
    settled[-1] = settled[:, -1] = settled[:, :, -1] = False
    table = np.where(settled.ravel(), means, np.nan).astype(np.float32).reshape(SHAPE)
    by_charge = totals(photons).reshape(SHAPE[0], -1).sum(axis=1)
    faint_steps = np.count_nonzero(by_charge.cumsum() <= _FAINT_SHARE * by_charge.sum())
    table[: min(int(faint_steps), round(_MOST_FAINT_CHARGE * STEPS[0]))] = 0
    return table


@lru_cache(maxsize=32)
def screen_for(model: Model, detector: Detector, cell_px: int) -> ScreenedNetwork:
    """Return the network with a table of its own answers on simulated frames of this detector."""
    network, threshold = CellNetwork(model, detector, cell_px), empty_below(detector, cell_px)
    cache_key = model.sha256, cell_px, detector.noise_photons, *detector.response
    table = cached_array(__name__, cache_key, partial(_table, network, detector, threshold))
    empty_steps = int(np.argmax((table != 0).any(axis=(1, 2))))
    if empty_steps:
        threshold = max(threshold, empty_steps / STEPS[0])
    return ScreenedNetwork(network, threshold, table.ravel())
