"""Cosmic rays in photon maps: small blobs that no speckle at the level round them could have made."""

import numpy as np

from felsight.core.arrays import BoolArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.physics.brightest import most_photons

_REACH = 6
# Less than this could be a few photons by chance; more is a Bragg spot or the direct beam.
_FEWEST_PHOTONS, _MOST_PHOTONS = 8, 2000
# Without this many other lit cells, a frame does not say what its speckle is like.
_FEWEST_LIT = 30


@compiled
def _remove_blob(image: IntArray, usual: BoolArray, y: int, x: int, least: int) -> int:
    """Empty the joined cells of `least` photons or more, if they are as faint and thin as a track."""
    cells, total, visited = [(y, x, image[y, x])], image[y, x], 0
    image[y, x] = 0
    while visited < len(cells) and total <= _MOST_PHOTONS:
        y, x, _ = cells[visited]
        visited += 1
        for i in range(max(y - 1, 0), min(y + 2, image.shape[0])):
            for j in range(max(x - 1, 0), min(x + 2, image.shape[1])):
                if image[i, j] >= least:
                    cells.append((i, j, image[i, j]))
                    total, image[i, j] = total + image[i, j], 0
    steady, length = False, 0
    for y, x, _ in cells:
        steady = steady or usual[y, x]
        length = max(length, abs(y - cells[0][0]), abs(x - cells[0][1]))
    if _FEWEST_PHOTONS <= total <= _MOST_PHOTONS and not steady and len(cells) <= 4 * length + 6:
        return total
    for y, x, count in cells:
        image[y, x] = count
    return 0


@compiled
def remove_cosmic_rays(photons: IntArray, usual: BoolArray) -> IntArray:
    """Empty such blobs in maps (frame, panel, row, column), and return the photons that each frame lost.

    `usual` marks the cells that are often lit, so that a steady bright spot stays.
    """
    removed = np.zeros(len(photons), np.int64)
    for frame in range(len(photons)):
        for panel in range(photons.shape[1]):
            image = photons[frame, panel]
            lit = np.count_nonzero(image)
            if image.max() <= 4 or lit < _FEWEST_LIT:
                continue
            # At full contrast a share f of lit cells means f / (1 − f) photons a cell, blob or no blob.
            anywhere = most_photons(2 * lit / (image.size - lit + 1))
            for place in np.flatnonzero(image > anywhere):
                y, x = divmod(place, image.shape[1])
                near = image[max(y - _REACH, 0) : y + _REACH + 1, max(x - _REACH, 0) : x + _REACH + 1]
                around = np.count_nonzero(near)
                most = max(anywhere, most_photons(around / (near.size - around + 1)))
                if image[y, x] <= most:
                    continue
                removed[frame] += _remove_blob(image, usual[panel], y, x, max(1, anywhere // 3))
    return removed
