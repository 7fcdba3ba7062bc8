"""Each frame's photon pairs by region, without the cells that no speckle could have made."""

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.physics.brightest import MOST, NEVER_CUT, most_photons

# By frame and region: Σk, Σk(k−1), Σkk' over neighbours, Σp and Σp² of the cut cells, and their number.
TOTAL, SAME, NEXT, LOST, LOST_SQUARED, CUT = range(6)


@compiled
def _drop_blob(
    photons: IntArray,
    y: int,
    x: int,
    least: int,
    reach: int,
    shares: FloatArray,
    used: IntArray,
    out: FloatArray,
) -> bool:
    """Drop a cell of one panel, the cells of `least` photons or more that join it, and all within `reach`."""
    blob, changed = [(y, x)], False
    while blob:
        y, x = blob.pop()
        for i in range(max(y - 1, 0), min(y + 2, photons.shape[0])):
            for j in range(max(x - 1, 0), min(x + 2, photons.shape[1])):
                joins = photons[i, j] >= least
                if used[i, j] >= 0 and (joins or reach or (i == y and j == x)):
                    sums = out[used[i, j]]
                    sums[LOST] += shares[i, j]
                    sums[LOST_SQUARED] += shares[i, j] ** 2
                    sums[CUT] += 1
                    used[i, j], changed = -1, True
                    if joins:
                        blob.append((i, j))
    return changed


@compiled
def _cut(
    photons: IntArray, shares: FloatArray, levels: FloatArray, reach: int, used: IntArray, out: FloatArray
) -> bool:
    """Drop unknown and impossible cells from `used`, and the rest of a track with them. True if any went."""
    changed = False
    for panel in range(len(photons)):
        for y in range(photons.shape[1]):
            for x in range(photons.shape[2]):
                count, region = photons[panel, y, x], used[panel, y, x]
                if 0 <= count <= NEVER_CUT or (region < 0 and count >= 0):
                    continue
                most = most_photons(levels[region] * shares[1, panel, y, x]) if count > 0 else MOST[-1]
                if not 0 <= count <= most:
                    changed |= _drop_blob(
                        photons[panel], y, x, max(2, most // 3), reach, shares[0, panel], used[panel], out
                    )
    return changed


@compiled
def _pairs(
    photons: IntArray, used: IntArray, out: FloatArray, histogram: IntArray, sign: int, image: IntArray
) -> None:
    rows, columns = photons.shape[1:]
    lit = np.empty(columns + 1, np.uint32)
    for panel in range(len(photons)):
        for y in range(rows):
            line, regions, found = photons[panel, y], used[panel, y], np.uint64(0)
            under = photons[panel, min(y + 1, rows - 1)]
            regions_under = used[panel, min(y + 1, rows - 1)]
            for x in range(columns):
                lit[found] = x
                found += np.uint64(line[x] > 0)
            for x in lit[:found]:
                if regions[x] < 0:
                    continue
                count, region = np.int64(line[x]), np.uint32(regions[x])
                beside = np.int64(line[x + 1]) if x + 1 < columns and regions[x + 1] == region else 0
                beside += np.int64(under[x]) if y + 1 < rows and regions_under[x] == region else 0
                out[region, TOTAL] += sign * count
                out[region, SAME] += sign * count * (count - 1)
                out[region, NEXT] += sign * count * beside
                histogram[region, min(count, histogram.shape[1] - 1)] += sign
                image[0, panel, y, x] += sign * count
                if count > 1:
                    image[1, panel, y, x] += sign * count * (count - 1)


@compiled
def _any_suspect(counts: IntArray) -> bool:
    found = False
    for n in range(len(counts)):
        found |= (counts[n] < 0) | (counts[n] > NEVER_CUT)
    return found


@compiled
def frame_moments(
    photons: IntArray, index: IntArray, shares: FloatArray, reach: int, histogram: IntArray, image: IntArray
) -> FloatArray:
    """Moments (frame, region, kind) of maps (frame, panel, row, column).

    Adds to `histogram`, and to `image`, which holds each cell's photons and its pairs.
    `shares` holds each cell's share of its region's light twice: as estimated, and as a generous bound.
    """
    out = np.zeros((len(photons), len(histogram), 6))
    for frame, maps in enumerate(photons):
        sums = out[frame]
        _pairs(maps, index, sums, histogram, 1, image)
        if not _any_suspect(maps.ravel()):
            continue
        used, before = index.copy(), index
        # A cosmic ray raises the frame's total, and so its own limit: cut again until nothing more goes.
        while _cut(maps, shares, sums[:, TOTAL] / np.maximum(1 - sums[:, LOST], 0.05), reach, used, sums):
            _pairs(maps, before, sums, histogram, -1, image)
            _pairs(maps, used, sums, histogram, 1, image)
            before = used.copy()
    return out
