"""The tubes' gains, from how a run's mean yields depart from a smooth pattern round the ring.

Physics makes only smooth patterns, so the steps from tube to tube show how much the gains differ. The part of
them that looks like an emission pattern or a streak's swing cannot be told, and makes their errors.
"""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.streaking.physics.orientation import dipole_basis, harmonics
from felsight.streaking.tubes.readings import fit_streak, read_tubes

# The standard deviations of the gains that are tried, and the log-likelihood by which one must beat none.
_SPREADS, _CONVINCING = np.geomspace(0.015, 0.5, 24), 7.0
# Shares of a tube's yield and of the mean yield, by which it may depart from any pattern with equal gains.
_OWN_DEPARTURE, _RING_DEPARTURE = 0.005, 0.003
# The streak swings the yields by kick over kinetic energy, which is taken to be a window or more. The mean
# streak then gives the first and third harmonics, and its square gives the fourth by about this factor.
_SECOND_ORDER = 0.25
# Each of those harmonics may have this size besides, as a share of the mean yield.
_LEAST_HARMONIC = 0.01
# The emission pattern's weights are free: this is their size, over the mean yield.
_FREE = 10.0
# A line that is this far from the window's centre, in its phase, may lie outside.
_WINDOW_EDGE = 0.9 * np.pi
# So many bins at each end show a baseline, or a line that the window cuts.
_END_BINS = 2
_LEAST_GAIN = 0.3
_ROUNDS = 3


class Gains(NamedTuple):
    """By tube: the gain, relative to the ring's mean, and its relative standard error."""

    values: FloatArray
    errors: FloatArray


def _doubts_from_window(images: FloatArray, outside: FloatArray) -> FloatArray:
    """By tube, how much of its yield a baseline may have added or the window's ends may have cut off."""
    ends = np.median([images[:, :_END_BINS].mean(axis=1), images[:, -_END_BINS:].mean(axis=1)], axis=1)
    unusual = np.abs(ends - np.median(ends, axis=1, keepdims=True)).max(axis=0)
    return np.hypot(images.shape[1] * unusual, outside)


def _smooth_covariance(angles_rad: FloatArray, mean_kick: float, mean_square_kick: float) -> FloatArray:
    """Of the patterns that equal gains allow. Kicks are in windows."""
    swing, second = np.hypot(_LEAST_HARMONIC, [mean_kick, _SECOND_ORDER * mean_square_kick])
    sizes = np.repeat([_FREE, swing, _FREE, swing, second], 2)[1:]
    basis = harmonics(angles_rad, len(sizes)) * sizes[:, None]
    return basis.T @ basis


def _log_likelihood(values: FloatArray, covariance: FloatArray) -> float:
    return -(values @ np.linalg.solve(covariance, values) + np.linalg.slogdet(covariance)[1]) / 2


def _likeliest(shares: FloatArray, pattern: FloatArray, otherwise: FloatArray) -> Gains | None:
    """For shares = pattern × gain + what has the covariance `otherwise`."""
    by_gains = np.diag(pattern**2)
    scores = np.array([_log_likelihood(shares, otherwise + spread**2 * by_gains) for spread in _SPREADS])
    if scores.max() < _log_likelihood(shares, otherwise) + _CONVINCING:
        return None
    variance = np.average(_SPREADS**2, weights=np.exp(scores - scores.max()))
    reading = variance * pattern[:, None] * np.linalg.inv(otherwise + variance * by_gains)
    return Gains(
        (1 + reading @ shares).clip(_LEAST_GAIN), np.sqrt(variance * (1 - pattern * np.diag(reading)))
    )


def measured_gains(images: FloatArray, angles_rad: FloatArray) -> Gains | None:
    """From shots with signal in healthy tubes, or None if they show no difference."""
    images = images / images.sum(axis=1).mean(dtype=float)
    readings = read_tubes(images)
    levels = readings.yields.mean(axis=1, keepdims=True)
    shares = readings.yields.mean(axis=0)
    streak = fit_streak(readings.line, np.ones(readings.line.shape, bool), angles_rad)
    shifts, weights = np.array([streak.along, streak.across]) / (2 * np.pi), levels[:, 0].clip(0)
    mean_shift = np.hypot(*np.average(shifts, axis=1, weights=weights)).mean()
    smooth = _smooth_covariance(
        angles_rad, mean_shift, np.average((shifts**2).sum(axis=0)[:, 0], weights=weights)
    )

    outside = (np.abs(streak.predicted) > _WINDOW_EDGE).mean(axis=0)
    scatter = np.cov(readings.yields - levels * shares, rowvar=False) / len(images)
    doubts = _doubts_from_window(images, outside) ** 2 + (_OWN_DEPARTURE * shares) ** 2 + _RING_DEPARTURE**2
    otherwise, gains = smooth + scatter + np.diag(doubts), None
    dipole = dipole_basis(angles_rad)
    pattern = np.abs(dipole @ np.linalg.lstsq(dipole, shares)[0])
    for _ in range(_ROUNDS):
        gains = _likeliest(shares, pattern, otherwise)
        if gains is None:
            return None
        pattern = np.abs(shares / gains.values)
    return gains
