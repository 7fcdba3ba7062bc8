"""Find traces that ran into the end of the digitiser's range, and so lost charge."""

import numpy as np
from scipy.ndimage import minimum_filter1d

from felsight.core.arrays import Array, BoolArray
from felsight.streaking.tubes.screening import full_scale_values

# Pulses grow rarer with their height, so the largest value is no commoner than the next one, unless it is a
# rail. A rail must be hit this often, and this many times as often as the next value.
_FEWEST_AT_RAIL, _PILE_UP = 6, 3
# Within one trace, noise of a few digitiser steps may pile up by chance, but not in this many samples in a
# row.
_FLAT_TOP_SAMPLES = 5


def _at_rail(heights: Array, axis: int | None) -> BoolArray:
    """Return the samples that pile up at the largest value along `axis`."""
    top = heights.max(axis=axis, keepdims=True)
    at_top = heights == top
    count = at_top.sum(axis=axis, keepdims=True)
    if (count < _FEWEST_AT_RAIL).all():
        return np.zeros_like(at_top)
    next_value = np.where(at_top, -np.inf, heights).max(axis=axis, keepdims=True)
    count_of_next = (heights == next_value).sum(axis=axis, keepdims=True)
    is_baseline = at_top.mean(axis=axis, keepdims=True) > 0.5
    return at_top & (count >= _FEWEST_AT_RAIL) & (count > _PILE_UP * count_of_next) & ~is_baseline


def _flat_topped(heights: Array) -> BoolArray:
    """Say which traces have a flat top. That finds a rail which moved when a baseline was taken off."""
    at_rail = _at_rail(heights, axis=1)
    if not at_rail.any():
        return np.zeros(len(heights), bool)
    return minimum_filter1d(at_rail, _FLAT_TOP_SAMPLES, mode="constant").any(axis=1)


def clipped(traces: Array, polarity: int) -> BoolArray:
    """Return which of one tube's traces (shot, sample) clip.

    Most digitisers have fewer bits than the number type that stores them, so the rail is found from the
    shots.
    """
    rails = list(full_scale_values(traces.dtype))
    if traces.dtype.kind == "u" and polarity < 0:
        rails.append(0)
    heights = np.fmax(polarity * traces.astype(float), -np.inf)
    at_full_scale = np.logical_or.reduce([traces == rail for rail in rails])
    return (at_full_scale | _at_rail(heights, axis=None)).any(axis=1) | _flat_topped(heights)
