"""Find an electron's size from the scatter from bin to bin. Fringes and narrow lines add to it."""

import math
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled

# Scaled so that white noise keeps its variance.
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1], np.float32) / math.sqrt(70)
# The faintest pixels with signal are this share of them, and no fewer than this. So few give an electron's
# size only roughly, and it may be this many times larger.
_FAINT_SHARE, _FEWEST_FAINT, _FAINT_MARGIN = 0.3, 12, 1.3
_MEDIAN_OF_CHI_SQUARED = 0.455
# A run's pixels are taken in groups of so many with like levels, from this many times the electronic noise
# up.
_GROUP_PIXELS, _LOWEST_SIGMAS = 600, 3
# A group of pixels with fewer electrons than this has picked out the small pulses.
_FEWEST_ELECTRONS = 3
# A group's mean square may be low by this factor: three standard errors, for pixels that overlap.
_GROUP_MARGIN = 1.35


class _Scatter(NamedTuple):
    """This holds each shot's pixels that are not empty, in no order and padded with infinity."""

    levels: FloatArray
    # The squared fourth difference over the level.
    sizes: FloatArray
    counts: IntArray


@compiled
def _fill_scatter(
    images: FloatArray, empty_below: FloatArray, levels: FloatArray, sizes: FloatArray
) -> IntArray:
    counts, tubes = np.zeros(len(images), np.int64), images.shape[2]
    own_levels, own_sizes = np.empty(levels.shape[1], np.float32), np.empty(levels.shape[1], np.float32)
    for shot in range(len(images)):
        pixels, count, least = images[shot].ravel(), 0, np.float32(empty_below[shot])
        for at in range(len(own_levels)):
            rough = level = np.float32(0)
            for step in range(len(_FOURTH_DIFFERENCE)):
                term = _FOURTH_DIFFERENCE[step] * pixels[np.uint64(at + step * tubes)]
                rough += term
                level += _FOURTH_DIFFERENCE[step] * term
            own_levels[at], own_sizes[at] = level, rough * rough / level
        for at in range(len(own_levels)):
            # An empty pixel is written too, and then overwritten, which is quicker than a branch.
            levels[shot, np.uint64(count)], sizes[shot, np.uint64(count)] = own_levels[at], own_sizes[at]
            count += int(own_levels[at] > least)
        counts[shot] = count
        levels[shot, count:] = sizes[shot, count:] = np.inf
    return counts


def _scatter(images: FloatArray, empty_below: FloatArray) -> _Scatter:
    shots, bins, tubes = images.shape
    room = np.empty((2, shots, (bins - len(_FOURTH_DIFFERENCE) + 1) * tubes), np.float32)
    counts = _fill_scatter(images, empty_below, room[0], room[1])
    width = max(counts.max(), 1)
    levels, sizes = room[..., :width]
    return _Scatter(levels, sizes, counts)


def _at_ranks(ordered: FloatArray, ranks: IntArray) -> FloatArray:
    """Return one of each shot's ordered values, or 0 where it is infinite."""
    values = ordered[np.arange(len(ordered)), ranks]
    return np.where(np.isinf(values), 0, values)


def medians(values: FloatArray, chosen: BoolArray) -> FloatArray:
    """Return the median of each shot's chosen values, or 0 if it has none. Both are (shot, value)."""
    return _at_ranks(np.sort(np.where(chosen, values, np.inf)), np.count_nonzero(chosen, axis=1) // 2)


def electrons_by_roughness(images: FloatArray, electronic: FloatArray, empty_below: FloatArray) -> FloatArray:
    """Return an electron's size in each shot. Fringes add least in the faintest pixels."""
    levels, sizes, counts = _scatter(images, empty_below)
    ordered_levels = np.sort(levels)
    last_faint = np.minimum((_FAINT_SHARE * counts).astype(int).clip(_FEWEST_FAINT), counts - 1)
    is_faint = levels <= _at_ranks(ordered_levels, last_faint)[:, None]
    faint_level = _at_ranks(ordered_levels, (last_faint + 1) // 2)
    from_electronics = electronic**2 / np.where(faint_level > 0, faint_level, 1)
    by_faint = medians(sizes, is_faint) / _MEDIAN_OF_CHI_SQUARED - from_electronics
    by_all = _at_ranks(np.sort(sizes), counts // 2) / _MEDIAN_OF_CHI_SQUARED
    return np.minimum(by_all, _FAINT_MARGIN * by_faint.clip(0))


def largest_by_roughness(images: FloatArray) -> float:
    """Return a run's bound on that size in units of its electronic noise, or infinity if it shows none.

    So many pixels show the scatter just above that noise, where the lines' own shape adds little.
    """
    levels, sizes, _ = _scatter(images, np.full(len(images), float(_LOWEST_SIGMAS)))
    order = np.argsort(levels, axis=None)[: np.isfinite(levels).sum() // _GROUP_PIXELS * _GROUP_PIXELS]
    levels, sizes = (values.ravel()[order].reshape(-1, _GROUP_PIXELS) for values in (levels, sizes))
    largest = _GROUP_MARGIN * sizes.mean(axis=1) - (1 / levels).mean(axis=1)
    is_informative = (largest > 0) & (levels[:, 0] > _FEWEST_ELECTRONS * largest / _GROUP_MARGIN)
    return float(largest[is_informative].min(initial=np.inf))
