"""From expected photons a cell to whole ones."""

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.physics.detector import Detector

# A cell whose expected number lies this far from a whole one may be rounded the other way.
DOUBTFUL = 0.15
_NEEDED = 0.7
_WIDE_CLOUD_CELLS, _LOUD_PHOTONS = 0.14, 0.06


def keeps_totals(detector: Detector, cell_px: int) -> bool:
    """With narrow clouds and little noise, a photon's cell is seldom in doubt among three or more.

    Plain rounding then gets more cells right.
    """
    return detector.mean_cloud_px > _WIDE_CLOUD_CELLS * cell_px or detector.noise_photons > _LOUD_PHOTONS


@compiled
def nearest_photons(expected: FloatArray, cells: IntArray, photons: IntArray) -> None:
    for n in range(len(cells)):
        image, row, column = np.uint32(cells[n, 0]), np.uint32(cells[n, 1]), np.uint32(cells[n, 2])
        photons[image, row, column] = np.int32(max(expected[n], np.float32(0)) + np.float32(0.5))


@compiled
def whole_photons(expected: FloatArray, cells: IntArray, photons: IntArray) -> None:
    """Fill `photons` (image, row, column) at the lit `cells`, keeping the number of photons nearby.

    Plain rounding loses a photon whose charge is shared evenly by three or four cells. So wherever the
    remainders of 3 × 3 cells add up to most of a photon, the largest one is rounded the other way.
    """
    left = np.zeros((len(photons), photons.shape[1] + 2, photons.shape[2] + 2), np.float32)
    doubtful, count = np.empty(len(cells) + 1, np.int32), 0
    for n in range(len(cells)):
        image, row, column = np.uint32(cells[n, 0]), np.uint32(cells[n, 1]), np.uint32(cells[n, 2])
        value = max(expected[n], np.float32(0))
        whole = np.int32(value + np.float32(0.5))
        photons[image, row, column] = whole
        left[image, row + 1, column + 1] = value - whole
        doubtful[count] = n
        count += int(abs(value - whole) > DOUBTFUL)
    for least in (0.42, 0.33, 0.24, DOUBTFUL):
        for n in doubtful[:count]:
            image, row, column = cells[n, 0], cells[n, 1], cells[n, 2]
            own = left[image, row + 1, column + 1]
            if not least < abs(own) <= 0.5:
                continue
            near, sign = np.float32(0), 1 if own > 0 else -1
            for y in range(3):
                for x in range(3):
                    near += left[image, row + y, column + x]
            if sign * near > _NEEDED:
                photons[image, row, column] += sign
                left[image, row + 1, column + 1] -= sign
