"""Find the dipole pattern that most of a ring's tubes follow, whatever the others do."""

from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.streaking.physics.orientation import dipole_basis, fit_terms

# Midway, in the logarithm, between a healthy tube and one with three times or a third of its gain.
_FURTHEST_FOLLOWER = 0.55
# Shares of the peak. Yields are compared on top of the first, so that nodes do not miss by large factors.
# The second is added to each tube's error, which is otherwise in proportion to its yield.
_MISS_FLOOR, _ERROR_FLOOR = 0.03, 0.2
# A tube without any signal is more likely dead than a lit one is to be off, so it counts this much against a
# pattern.
_DARK_WEIGHT = 0.2
# No pattern is negative. A dip below zero counts as this many times its depth.
_NEGATIVE_MISS = 5.0
# Decides between patterns that the tubes support equally, as when two opposite ones of eight are dead.
_NOMINAL_WEIGHT = 0.002
# Three tubes fix a pattern well if their determinant is this large, out of 2.6 at best.
_LEAST_DETERMINANT, _MOST_THREES = 0.3, 200
# These sizes of the weights keep the fit defined where fewer than three tubes follow.
_SIZES = np.full(3, 1e6)


class Dipole(NamedTuple):
    # Of `dipole_basis`, in the units of the yields.
    weights: FloatArray
    follows: BoolArray


@lru_cache(maxsize=64)
def _through_three(angles_rad: tuple[float, ...], usable: tuple[int, ...]) -> tuple[IntArray, FloatArray]:
    """Return sets of three tubes that fix a dipole, and the matrices from their yields to its weights."""
    basis = dipole_basis(np.array(angles_rad))
    threes = np.array(list(combinations(usable, 3)), int).reshape(-1, 3)
    threes = threes[np.abs(np.linalg.det(basis[threes])) > _LEAST_DETERMINANT]
    threes = np.random.default_rng(0).permutation(threes)[:_MOST_THREES]
    return threes, np.linalg.inv(basis[threes])


@compiled
def _floor(fit: FloatArray) -> float:
    peak = 0.0
    for value in fit:
        peak = max(peak, abs(value))
    return _MISS_FLOOR * peak + 1e-9


@compiled
def _miss(measured: float, fitted: float, floor: float) -> float:
    miss = abs(np.log((max(measured, 0.0) + floor) / (max(fitted, 0.0) + floor)))
    return miss + _NEGATIVE_MISS * max(-fitted - floor, 0.0)


@compiled
def _least_missed(yields: FloatArray, fits: FloatArray, votes: FloatArray, nominal: FloatArray) -> int:
    best, least = 0, np.inf
    for row, fit in enumerate(fits):
        cost, floor = 0.0, _floor(fit)
        for tube in range(len(fit)):
            cost += votes[tube] * min(_miss(yields[tube], fit[tube], floor), _FURTHEST_FOLLOWER) ** 2
            cost += _NOMINAL_WEIGHT * abs(fit[tube] - nominal[tube])
            if cost >= least:
                break
        if cost < least:
            best, least = row, cost
    return best


@compiled
def _follower_weights(yields: FloatArray, fit: FloatArray, votes: FloatArray) -> FloatArray:
    """Return inverse variances for least squares, and 0 for a tube that does not follow the fit."""
    weights, floor = np.zeros(len(fit)), _floor(fit)
    for tube in range(len(fit)):
        if votes[tube] > 0 and _miss(yields[tube], fit[tube], floor) < _FURTHEST_FOLLOWER:
            weights[tube] = 1 / (abs(fit[tube]) / floor + _ERROR_FLOOR / _MISS_FLOOR) ** 2
    return weights


def robust_dipole(
    yields: FloatArray, usable: BoolArray, dark: BoolArray, angles_rad: FloatArray, nominal: FloatArray
) -> Dipole:
    """Return the pattern through three tubes that the rest miss least, refitted to those that follow it.

    `dark` tubes hold no signal at all. `nominal` is the instrument file's pattern, peaking at 1.
    """
    scale = max(np.abs(yields[usable]).max(initial=0), 1e-300)
    basis, yields = dipole_basis(angles_rad), yields / scale
    threes, to_weights = _through_three(tuple(angles_rad.tolist()), tuple(np.flatnonzero(usable).tolist()))
    tried = np.einsum("sij,sj->si", to_weights, yields[threes])[~dark[threes].all(axis=1)]
    fits, votes = np.vstack([nominal, tried @ basis.T]), np.select([~usable, dark], [0.0, _DARK_WEIGHT], 1.0)
    fit = fits[_least_missed(yields, fits, votes, nominal)]
    for _ in range(2):
        followers = _follower_weights(yields, fit, votes)
        weights = fit_terms(yields, followers, basis.T, _SIZES)
        fit = basis @ weights
    return Dipole(weights * scale, followers > 0)
