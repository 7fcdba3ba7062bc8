"""Pixels and cells that no speckle could make so bright or so dark, and pixels that measure nothing."""

import numpy as np
from scipy import stats
from scipy.ndimage import maximum_filter

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.core.pixels import marked
from felsight.xpfs.physics.charge import levelled
from felsight.xpfs.physics.detector import Detector

_REACH, _FEWEST_FRAMES = 10, 32
# How many healthy pixels of a whole detector may be taken for outliers, on average.
_FALSE_ALARMS = 0.003


@compiled
def _add_nearby(sums: FloatArray, counts: FloatArray, index: IntArray) -> None:
    """In place, along rows: each value becomes the sum over its region within reach."""
    running = np.zeros((2, index.shape[1] + 1))
    for y, line in enumerate(index):
        for x in range(len(line)):
            running[0, x + 1], running[1, x + 1] = running[0, x] + sums[y, x], running[1, x] + counts[y, x]
        start = stop = 0
        for x, region in enumerate(line):
            if region < 0:
                continue
            if x >= stop:
                start = stop = x
                while stop < len(line) and (line[stop] == region or line[stop] < 0):
                    stop += 1
            low, high = max(start, x - _REACH), min(stop, x + _REACH + 1)
            sums[y, x] = running[0, high] - running[0, low]
            counts[y, x] = running[1, high] - running[1, low]


@compiled
def local_mean(image: FloatArray, index: IntArray) -> FloatArray:
    """The mean of the places nearby that share each one's region, itself aside. Region -1 is unused.

    Rows and columns are scanned in turn, so a region's edge ends the neighbourhood.
    """
    sums, counts = np.where(index >= 0, image, 0.0), np.where(index >= 0, 1.0, 0.0)
    for panel in range(len(image)):
        _add_nearby(sums[panel], counts[panel], index[panel])
        _add_nearby(sums[panel].T, counts[panel].T, index[panel].T)
    return np.maximum((sums - np.where(index >= 0, image, 0.0)) / np.maximum(counts - 1, 1), 0)


def outliers(total: FloatArray, index: IntArray, noise: float = 0.0) -> tuple[BoolArray, BoolArray]:
    """Hot and dead places in a sum of frames in photons, (panel, row, column), by region.

    The sum holds whatever speckle stood still, so the limits are those of a negative binomial with the
    contrast that the sum itself shows.
    """
    good = index >= 0
    chance = _FALSE_ALARMS / max(good.sum(), 1)
    hot = dead = np.zeros_like(good)
    beta, mean = 1.0, total
    for _ in range(4):
        # A suspect takes its neighbours' mean, so that it has one of its own to be judged against again.
        mean = local_mean(np.where(hot | dead, mean, total), index)
        mean = np.maximum(mean, 0.02)
        grid = np.geomspace(0.02, 1.01 * mean.max(), 64)
        law = stats.nbinom(1 / beta, 1 / (1 + beta * grid))
        hot = good & (total > np.interp(mean, grid, law.isf(chance)) + 1 + 6 * noise)
        dead = good & (total < np.minimum(np.interp(mean, grid, law.ppf(chance)) - 1 - 6 * noise, 0.3 * mean))
        if not (used := good & ~hot & ~dead).any():
            break
        weight = np.minimum(mean[used], np.quantile(mean[used], 0.9)) ** 2
        excess = ((total - mean) ** 2 - mean - noise**2)[used] / mean[used] ** 2
        # Twice the contrast seen, since a few speckles show less than the ensemble that they come from.
        beta = float(np.clip(2 * np.average(excess, weights=weight) + 0.02, 0.02, 2))
    return hot, dead


def unmarked_pixels(frames: Array, counted: bool) -> BoolArray:
    """Those that hold a measurement in most of the frames."""
    marks = np.zeros(frames.shape[1:], np.int32)
    for frame in (some := frames[:64]):
        marks += marked(frame, counted)
    return 2 * marks < len(some)


def usable_pixels(frames: Array, detector: Detector, good: BoolArray, known_gain: bool = True) -> BoolArray:
    """`good`, less the pixels that are marked, that never change, or that alone are always bright."""
    good = good & unmarked_pixels(frames, counted=False) & (detector.maps.good if detector.maps else True)
    if len(frames) < _FEWEST_FRAMES // 2:
        return good
    still = frames.min(axis=0) == frames.max(axis=0)
    # Without noise, or in a short run clipped at zero, a healthy pixel may stay still too.
    if len(frames) >= _FEWEST_FRAMES * 2 or not detector.clipped:
        good = good & ~still if detector.noise_adu > 0 and not still.all() else good
    if not known_gain:
        return good
    total = np.zeros(good.shape)
    for start in range(0, len(frames), step := max(1, (1 << 20) // good.size)):
        # Capped, so that one cosmic ray does not condemn a pixel.
        total += (
            np.nan_to_num(levelled(frames[start : start + step], detector, good) / detector.adu_per_photon)
            .clip(-1, 4)
            .sum(axis=0)
        )
    hot, _ = outliers(
        total, index := good.astype(np.int32) - 1, detector.noise_photons * np.sqrt(len(frames))
    )
    ring = np.array([[[1, 1, 1], [1, 0, 1], [1, 1, 1]]], bool)
    excess = (total - local_mean(np.where(hot, 0, total), index)) * good
    # A Bragg spot is as bright, but its clouds light its neighbours too.
    return good & ~(
        hot
        & (
            maximum_filter(excess, footprint=ring, mode="constant")
            < 0.05 * excess + 3 * total.std(where=good & ~hot)
        )
    )
