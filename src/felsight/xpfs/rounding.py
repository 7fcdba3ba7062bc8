"""From expected photons a cell to whole ones."""

import numpy as np

from felsight.core.arrays import FloatArray, IntArray, compiled

_NEEDED = 0.7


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
        count += int(abs(value - whole) > 0.15)
    for least in (0.42, 0.33, 0.24, 0.15):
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
