"""Bound an electron's size by how the tubes' yields scatter from shot to shot.

A shot alone shows its noise by its roughness, to which narrow lines and fringes add. They add nothing to a
yield's scatter. Whatever else does, such as a line that leaves the energy window, only loosens the bound.
"""

import numpy as np
from scipy.special import chdtri

from felsight.core.arrays import FloatArray
from felsight.streaking.physics.kinematics import yield_swing
from felsight.streaking.physics.orientation import dipole_basis, dipole_slope

# With fewer shots than this, their mean says too little of the tubes' gains, and a dipole stands in for it.
_FEWEST_FOR_A_MEAN = 4
# The share of a tube's yields that its mean leaves out at each end.
_TRIMMED_SHARE = 0.1
# A tube under this share of the brightest lies near a node, where a few electrons are far from Gaussian.
_DIM = 0.1
# The bound lies this many standard errors above the estimate, and this factor more for noise that
# neighbouring bins share with opposite signs. The median of χ² scatters this much more than its mean does.
_SIGMAS, _MARGIN, _MEDIAN_OVER_MEAN = 2.5, 1.05, 1.3
# Yields that scatter by less than this share were made equal afterwards, and say nothing of the noise.
_ROUNDING = 1e-6


def largest_by_yields(yields: FloatArray, angles_rad: FloatArray) -> float:
    """Return the bound from healthy yields (shot, detector) with signal, or infinity if they show none."""
    dipole, shots = dipole_basis(angles_rad), len(yields)
    totals = yields.sum(axis=1)
    # A few odd shots would move a plain mean, and so seem to add to every other shot's scatter.
    by_shot, trimmed = np.sort(yields / totals[:, None], axis=0), int(_TRIMMED_SHARE * shots)
    shares = by_shot[trimmed : shots - trimmed].mean(axis=0)
    weights = np.linalg.lstsq(dipole, shares)[0]
    # A fitted dipole takes two degrees of freedom from each shot, and a mean takes one shot's worth in all.
    if shots < _FEWEST_FOR_A_MEAN:
        shares, kept, lost = dipole @ weights, 1.0, 2
    else:
        kept, lost = 1 - 1 / shots, 0
    bright = shares > _DIM * shares.max()
    # Each shot is free in its level, and in its streak along x and along y.
    cosines, sines, slope = np.cos(angles_rad), np.sin(angles_rad), dipole_slope(dipole, weights)
    by_x, by_y = yield_swing(cosines, -sines, shares, slope), yield_swing(sines, cosines, shares, slope)
    swings = np.c_[shares, by_x, by_y][bright]
    freedom = len(swings) - swings.shape[1] - lost
    if freedom < 1:
        return np.inf
    roots = np.sqrt(shares[bright])
    basis, whitened = swings / roots[:, None], (yields[:, bright] / roots).T
    squares = ((whitened - basis @ np.linalg.lstsq(basis, whitened)[0]) ** 2).sum(axis=0)
    if np.median(squares / totals**2) < _ROUNDING**2:
        return np.inf
    estimate = np.median(squares / totals) / (kept * chdtri(freedom, 0.5))
    return float(_MARGIN * estimate * np.exp(_SIGMAS * _MEDIAN_OVER_MEAN * np.sqrt(2 / (shots * freedom))))
