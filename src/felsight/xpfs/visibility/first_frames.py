"""Settle from the first frames which cells are used, their rough shares, and how far apart to pair them."""

import math

import numpy as np
from scipy.ndimage import maximum_filter

from felsight.core.arrays import FloatArray
from felsight.core.events import Events
from felsight.xpfs.physics.brightest import most_photons
from felsight.xpfs.physics.outliers import local_mean
from felsight.xpfs.visibility.cuts import UsableCells
from felsight.xpfs.visibility.lags import Lags, lagged
from felsight.xpfs.visibility.moments import frame_moments
from felsight.xpfs.visibility.regions import Regions

# Three photons in the neighbourhood of `local_mean` steady a share where the first frames hold few.
_STEADYING_PHOTONS = 3 / 400
_LONGEST_REACH = 10
# Pairs further apart than this many widths of the counted speckle tell next to nothing.
_REACH_IN_SIZES = 1.3
# The speckle's size is taken from the first frames if their contrast has this many standard errors.
_SIGNIFICANT = 5.0
# Neighbouring cells that correlate less than this add nothing to what single cells show.
_UNRELATED = 0.1
# The trial on the first frames stops after about this many steps of the pair count.
_MOST_STEPS = 4e6
# Where the first frames show no speckle: wide lags for sparse light, for which they cost little.
_SPARSE_KBAR, _SPARSE_LAGS, _DENSE_LAGS = 0.1, Lags(4, (2.5, 2.5)), Lags(2, (1.5, 1.5))


def capped_image(events: Events, regions: Regions) -> FloatArray:
    """Return the frames' sum, capped so that one cosmic ray does not pass for a hot pixel."""
    kbar = regions.totals(events.image()).sum() / max(len(events), 1) / regions.cells.sum()
    capped = events.count.clip(0, most_photons(3 * float(kbar)))
    return np.bincount(events.cell, capped, regions.index.size).astype(float).reshape(regions.index.shape)


def rough_cells(image: FloatArray, regions: Regions, spreads: bool) -> UsableCells:
    """Return the cells with their rough shares. `spreads` says whether charge reaches a cell's neighbours."""
    used = regions.index >= 0
    rough = (local_mean(image, regions.index) + _STEADYING_PHOTONS) * regions.sensitivity * used
    shares = rough / np.maximum(regions.totals(rough), 1e-30)[regions.index]
    even = 1 / regions.cells.clip(1)[regions.index]
    bounds = np.maximum(maximum_filter(shares, (1, 5, 5)), even)
    return UsableCells(regions.index, shares, bounds, len(regions.labels), int(spreads))


def _half_width(excess: FloatArray) -> float:
    """Return the lag at which a profile that starts at 1 has fallen to a half."""
    under = np.flatnonzero(excess < 0.5)
    if not len(under):
        return float(len(excess))
    after = under[0]
    return float(after - (0.5 - excess[after]) / (excess[after - 1] - excess[after]))


def choose_lags(events: Events, cells: UsableCells) -> Lags:
    """Return lags that reach as far as the speckle of these frames does."""
    density = len(events.cell) / max(len(events), 1) / cells.region.size
    unknown = _SPARSE_LAGS if density < _SPARSE_KBAR else _DENSE_LAGS
    for reach in (2, _LONGEST_REACH):
        steps = events.starts[1:] * (reach + 1) * (1 + 2 * reach * density)
        some = events[: max(int(np.searchsorted(steps, _MOST_STEPS)), 1)]
        moments = frame_moments(some, cells, Lags(reach))
        pairs = moments.lag_pairs.sum(axis=0).reshape(reach + 1, -1)
        all_pairs = moments.all_pairs.sum(axis=0)
        offsets = [[(lag, 0) for lag in range(reach + 1)], [(0, lag) for lag in range(reach + 1)]]
        expected = np.array(
            [
                [all_pairs @ lagged(cells.share, cells.region, cells.regions, *at) for at in axis]
                for axis in offsets
            ]
        )
        expected[:, 1:] *= 2
        # (down or across, lag)
        excess = np.where(expected > 0, np.array([pairs[:, 0], pairs[0]]) / expected.clip(1e-30) - 1, 0)
        beta, error = excess[0, 0], math.sqrt(2 / max(expected[0, 0], 1e-30))
        if beta < _SIGNIFICANT * error:
            return unknown
        if excess[:, 1].max() + error < _UNRELATED * beta:
            return Lags(1)
    down, across = (2 * _half_width(along / beta) for along in excess)
    return Lags(min(math.ceil(_REACH_IN_SIZES * max(down, across, 1)), _LONGEST_REACH), (down, across))
