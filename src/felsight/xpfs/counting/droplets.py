"""Count photons by greedy-guess droplets, the field's standard and the baseline for the networks."""

import heapq
from functools import lru_cache
from itertools import product

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.patches import MARGIN_PX, padded
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.variety import independent_photons

# The settings that are tried: pixel thresholds in noise widths, but no lower than this charge, and roundings.
_THRESHOLD_WIDTHS, _LEAST_THRESHOLD = (1, 1.5, 2, 2.5, 3, 4), 0.005
_ROUNDINGS = (0.4, 0.5, 0.6, 0.7, 0.8)


@compiled
def _place(pixel: int, dy: float, dx: float, width: int, cell_px: int, photons: IntArray, count: int) -> None:
    row = int(pixel // width - MARGIN_PX + 0.5 + dy) // cell_px
    column = int(pixel % width - MARGIN_PX + 0.5 + dx) // cell_px
    photons[min(max(row, 0), photons.shape[0] - 1), min(max(column, 0), photons.shape[1] - 1)] += count


@compiled
def _split(
    members: IntArray, left: FloatArray, count: int, width: int, cell_px: int, photons: IntArray
) -> None:
    """Place each pixel's whole photons, then one at a time at the largest remainder. `left` is used up."""
    for pixel in members:
        whole = min(int(left[pixel]), count)
        if whole:
            _place(pixel, 0.0, 0.0, width, cell_px, photons, whole)
            left[pixel] -= whole
            count -= whole
    # A heap, so that a huge droplet takes n log n and not n².
    largest = [(-np.float64(left[pixel]), pixel) for pixel in members]
    heapq.heapify(largest)
    while count > 0 and len(largest):
        listed, pixel = heapq.heappop(largest)
        if -listed != left[pixel]:
            heapq.heappush(largest, (-np.float64(left[pixel]), pixel))
            continue
        beside = pixel + 1
        for other in (pixel - 1, pixel - width, pixel + width):
            beside = other if left[other] > left[beside] else beside
        taken = min(max(1 - left[pixel], 0.0), left[beside])
        shift = taken / max(taken + left[pixel], 1e-9)
        down, right = beside // width - pixel // width, beside % width - pixel % width
        _place(pixel, shift * down, shift * right, width, cell_px, photons, 1)
        left[pixel], left[beside] = 0, left[beside] - taken
        count -= 1


@compiled
def count_droplets(
    charge: FloatArray, cell_px: int, threshold: float, rounding: float, photons: IntArray
) -> None:
    """Add the photons of padded images to `photons`. A droplet holds int(charge + rounding) of them."""
    width = charge.shape[2]
    members = np.empty(charge[0].size, np.int64)
    left = np.zeros(charge[0].size, np.float32)
    for image in range(len(charge)):
        pixels = charge[image].ravel()
        waiting = pixels > threshold
        for seed in range(len(pixels)):
            if not waiting[seed]:
                continue
            members[0], waiting[seed] = seed, False
            size, visited, total = 1, 0, 0.0
            while visited < size:
                pixel = members[visited]
                total, visited = total + pixels[pixel], visited + 1
                for other in (pixel - 1, pixel + 1, pixel - width, pixel + width):
                    if waiting[other]:
                        members[size], waiting[other] = other, False
                        size += 1
            count = int(total + rounding)
            if count == 1:
                dy = dx = 0.0
                for pixel in members[:size]:
                    dy += pixels[pixel] * (pixel // width - seed // width)
                    dx += pixels[pixel] * (pixel % width - seed % width)
                _place(seed, dy / total, dx / total, width, cell_px, photons[image], 1)
            elif count > 1:
                for pixel in members[:size]:
                    left[pixel] = pixels[pixel]
                _split(members[:size], left, count, width, cell_px, photons[image])
                for pixel in members[:size]:
                    left[pixel] = 0


@lru_cache(maxsize=8)
def tuned_thresholds(detector: Detector, cell_px: int) -> tuple[float, float]:
    """Return the pixel threshold in photons, and the rounding, that best count this detector's simulation."""
    rng = np.random.default_rng(0)
    kbars = np.geomspace(0.03, 1.0, 24) * min(1, cell_px**2 / 4)
    truth = independent_photons(rng, kbars, np.full(len(kbars), 0.3), 48)
    charge = padded(charge_frames(rng, truth, cell_px, detector), cell_px)

    def wrong(setting: tuple[float, float]) -> float:
        photons = np.zeros(truth.shape, np.int32)
        count_droplets(charge, cell_px, *setting, photons)
        return float(((photons - truth) ** 2).mean(axis=(1, 2)) @ (1 / kbars))

    thresholds = np.maximum(np.multiply(_THRESHOLD_WIDTHS, detector.noise_photons), _LEAST_THRESHOLD)
    return min(product(thresholds.tolist(), _ROUNDINGS), key=wrong)
