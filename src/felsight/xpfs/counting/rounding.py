"""Round each cell's expected photons to whole ones."""

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.physics.detector import Detector

# Remainders are held in these parts of a photon, so that a frame of them is quick to clear.
_PARTS = 127
# The remainders of 3 × 3 cells must add up to this much of a photon before one is rounded the other way.
_NEEDED = 0.7
# Cells are tried from the most ambiguous: in each round, those whose remainder is larger than this.
_ROUNDS = (0.42, 0.33, 0.24, 0.15)
# Past this cloud width in cells, or this noise in photons, keeping totals gets more cells right.
_WIDE_CLOUD_CELLS, _LOUD_PHOTONS = 0.14, 0.06


def keeps_totals(detector: Detector, cell_px: int) -> bool:
    """Tell whether to keep local totals, which pays where wide clouds or noise share a photon widely.

    With narrow clouds and little noise, plain rounding gets more cells right.
    """
    return detector.mean_cloud_px > _WIDE_CLOUD_CELLS * cell_px or detector.noise_photons > _LOUD_PHOTONS


@compiled
def nearest_photons(expected: FloatArray) -> IntArray:
    photons = np.empty(len(expected), np.int32)
    for cell in range(len(expected)):
        photons[cell] = np.int32(max(expected[cell], np.float32(0)) + np.float32(0.5))
    return photons


@compiled
def _keep_totals(expected: FloatArray, photons: IntArray, places: IntArray, width: int) -> None:
    """Round cells the other way, in place. `places` are their rising flat indices in rows of `width`."""
    left = np.zeros(places[-1] + 2 * width + 3, np.int8)
    ambiguous, count = np.empty(len(places) + 1, np.uint32), np.uint64(0)
    # A cell's remainder lies a row and a column past its place, where its 3 × 3 square then begins.
    for cell in range(len(places)):
        remainder = max(expected[cell], np.float32(0)) - np.float32(photons[cell])
        left[np.uint64(places[cell] + width + 1)] = np.int32(np.rint(remainder * np.float32(_PARTS)))
        ambiguous[count] = cell
        count += np.uint64(abs(remainder) > _ROUNDS[-1])
    for least in _ROUNDS:
        # Each round takes its cells out of the list first, which spares it a branch for each of the others.
        due, taken, kept = np.empty(count + np.uint64(1), np.uint32), np.uint64(0), np.uint64(0)
        for cell in ambiguous[:count]:
            is_due = abs(left[np.uint64(places[cell] + width + 1)]) > least * _PARTS
            due[taken] = ambiguous[kept] = cell
            taken, kept = taken + np.uint64(is_due), kept + np.uint64(not is_due)
        count = kept
        for cell in due[:taken]:
            corner, near = places[cell], 0
            sign = 1 if left[np.uint64(corner + width + 1)] > 0 else -1
            for y in range(3):
                for x in range(3):
                    near += left[np.uint64(corner + y * width + x)]
            if sign * near > _NEEDED * _PARTS:
                photons[cell] += sign
                left[corner + width + 1] -= sign * _PARTS


@compiled
def _flat_places(cells: IntArray, rows: int, columns: int) -> IntArray:
    """Return the flat indices of cells given as (image, row, column), in images of this size."""
    places = np.empty(len(cells), np.int64)
    for n in range(len(cells)):
        places[n] = (cells[n, 0] * rows + cells[n, 1]) * columns + cells[n, 2]
    return places


def rounded(expected: FloatArray, cells: IntArray, rows: int, columns: int, keep_totals: bool) -> IntArray:
    """Return the whole photons of the lit `cells` (image, row, column).

    Plain rounding loses a photon whose charge is shared evenly by three or four cells. So with `keep_totals`,
    wherever the remainders of 3 × 3 cells add up to most of a photon, the largest is rounded the other way.
    """
    photons = nearest_photons(expected)
    if keep_totals and len(cells):
        # A spare row and column keep the cells on opposite edges from being neighbours.
        _keep_totals(expected, photons, _flat_places(cells, rows + 1, columns + 1), columns + 1)
    return photons


@compiled
def occupied(photons: IntArray, cells: IntArray, rows: int, columns: int) -> tuple[IntArray, IntArray]:
    """Return the flat places of the `cells` that hold any photons, and their photons."""
    places, counts, held = _flat_places(cells, rows, columns), photons.copy(), 0
    for cell in range(len(cells)):
        places[held], counts[held] = places[cell], photons[cell]
        held += 1 if photons[cell] > 0 else 0
    return places[:held], counts[:held]
