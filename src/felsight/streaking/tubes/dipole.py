"""The dipole pattern that most of a ring's tubes follow, whatever the others do."""

from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.streaking.physics.orientation import dipole_basis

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
_HINT_WEIGHT = 0.002
# Three tubes fix a pattern well if their determinant is this large, out of 2.6 at best.
_LEAST_DETERMINANT, _MOST_THREES = 0.3, 200


class Dipole(NamedTuple):
    # Of `dipole_basis`, in the units of the yields.
    weights: FloatArray
    follows: BoolArray


@lru_cache(maxsize=64)
def _through_three(angles_rad: tuple[float, ...], usable: tuple[int, ...]) -> tuple[IntArray, FloatArray]:
    """Sets of three tubes that fix a dipole pattern, and the matrices from their yields to every tube's."""
    basis = dipole_basis(np.array(angles_rad))
    threes = np.array(list(combinations(usable, 3)), int).reshape(-1, 3)
    threes = threes[np.abs(np.linalg.det(basis[threes])) > _LEAST_DETERMINANT]
    threes = np.random.default_rng(0).permutation(threes)[:_MOST_THREES]
    return threes, basis @ np.linalg.inv(basis[threes])


def _misses(yields: FloatArray, fits: FloatArray) -> FloatArray:
    floor = _MISS_FLOOR * np.abs(fits).max(axis=-1, keepdims=True) + 1e-9
    misses = np.abs(np.log((np.maximum(yields, 0) + floor) / (np.maximum(fits, 0) + floor)))
    return misses + _NEGATIVE_MISS * np.maximum(-fits - floor, 0)


def robust_dipole(
    yields: FloatArray, usable: BoolArray, dark: BoolArray, angles_rad: FloatArray, hint: FloatArray
) -> Dipole:
    """The pattern through three tubes that the rest miss least, refitted to those that follow it.

    `dark` tubes hold no signal at all. `hint` is the pattern that the instrument file gives, peaking at 1.
    """
    scale = max(np.abs(yields[usable]).max(initial=0), 1e-300)
    basis, yields = dipole_basis(angles_rad), yields / scale
    threes, to_all = _through_three(tuple(angles_rad.tolist()), tuple(np.flatnonzero(usable).tolist()))
    fits = (to_all @ yields[threes][..., None])[~dark[threes].all(axis=1), :, 0]
    fits = np.vstack([fits, hint])
    misses = _misses(yields, fits)
    costs = np.minimum(misses, _FURTHEST_FOLLOWER) ** 2 @ (usable * np.where(dark, _DARK_WEIGHT, 1))
    fit = fits[(costs + _HINT_WEIGHT * np.abs(fits - hint).sum(axis=1)).argmin()]
    for _ in range(2):
        follows = usable & (_misses(yields, fit) < _FURTHEST_FOLLOWER)
        errors = np.abs(fit[follows]) + _ERROR_FLOOR * np.abs(fit).max() + 1e-9
        weights = np.linalg.lstsq(basis[follows] / errors[:, None], yields[follows] / errors)[0]
        fit = basis @ weights
    return Dipole(weights * scale, follows)
