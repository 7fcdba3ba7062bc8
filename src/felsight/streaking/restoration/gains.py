"""Find the tubes' gains, from how a run's mean yields depart from a smooth pattern round the ring.

Physics makes only smooth patterns, so the steps from tube to tube show how much the gains differ. The part of
them that looks like an emission pattern or a streak's swing cannot be told, and makes their errors.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.physics.orientation import dipole_basis, harmonics
from felsight.streaking.tubes.readings import Streak, fit_streak, read_tubes

# The standard deviations of the gains that are tried, and the log-likelihood by which one must beat none.
_SPREADS, _CONVINCING = np.geomspace(0.015, 0.5, 24), 7.0
# Shares of a tube's yield and of the mean yield, by which it may depart from any pattern with equal gains.
_OWN_DEPARTURE, _RING_DEPARTURE = 0.005, 0.003
# The streak swings the yields by kick over kinetic energy, which is taken to be an energy window or more. The
# mean streak then gives the first and third harmonics, and its square gives the fourth by about this factor.
_SECOND_ORDER = 0.25
# Each of those harmonics may have this size besides, as a share of the mean yield.
_LEAST_HARMONIC = 0.01
# The emission pattern's weights are free: this is their size, over the mean yield.
_FREE = 10.0
# A line that is this far from the energy window's centre, in its phase, may lie outside.
_WINDOW_EDGE = 0.9 * np.pi
# So many bins at each end show a baseline, or a line that the energy window cuts.
_END_BINS = 2
# A weaker tube has failed, and dividing by its gain would only raise its noise.
_LEAST_GAIN = 0.3
# The pattern and the gains are found from each other so many times.
_ROUNDS = 3
# Later shots have other gains if their yields have a lower p-value than this, given a drift of this share.
_LEAST_P_VALUE, _HARMLESS_DRIFT = 1e-4, 0.01


class Gains(NamedTuple):
    """Gains holds each tube's gain, relative to the ring's mean, and its relative standard error."""

    values: FloatArray
    errors: FloatArray


class YieldPattern(NamedTuple):
    """This holds the tubes' mean yields over some shots, as shares of their mean `level`."""

    shares: FloatArray
    level: float
    shots: int
    # Covariances of the shares: from shot to shot, and of what changes in them with equal gains.
    scatter: FloatArray
    smooth: FloatArray

    def holds_for(self, yields: FloatArray, healthy: BoolArray) -> bool:
        """Say whether later yields (shot, detector) show the same gains in the `healthy` tubes."""
        shares, later = self.shares[healthy], yields[:, healthy].mean(axis=0)
        if later.sum() <= 0 or shares.sum() <= 0:
            return True
        level = later.sum() / shares.sum()
        sampling = self.scatter * (1 / self.shots + max(self.level / level, 1) / len(yields))
        drift = np.diag((_HARMLESS_DRIFT * self.shares) ** 2 + _RING_DEPARTURE**2)
        change, covariance = (
            later / level - shares,
            (sampling + drift + self.smooth)[np.ix_(healthy, healthy)],
        )
        return bool(change @ np.linalg.solve(covariance, change) < chdtri(len(shares), _LEAST_P_VALUE))


def _yield_errors_from_edges(images: FloatArray, outside: FloatArray) -> FloatArray:
    """Return how much yield a baseline may have added to each tube, or the energy window cut off."""
    ends = np.median([images[:, :_END_BINS].mean(axis=1), images[:, -_END_BINS:].mean(axis=1)], axis=1)
    unusual = np.abs(ends - np.median(ends, axis=1, keepdims=True)).max(axis=0)
    return np.hypot(images.shape[1] * unusual, outside)


def _smooth_covariance(angles_rad: FloatArray, mean_kick: float, mean_square_kick: float) -> FloatArray:
    """Return the covariance of the patterns that equal gains allow. Kicks are in energy windows."""
    swing, second = np.hypot(_LEAST_HARMONIC, [mean_kick, _SECOND_ORDER * mean_square_kick])
    sizes = np.repeat([_FREE, swing, _FREE, swing, second], 2)[1:]
    basis = harmonics(angles_rad, len(sizes)) * sizes[:, None]
    return basis.T @ basis


def _log_likelihood(values: FloatArray, covariance: FloatArray) -> float:
    return -(values @ np.linalg.solve(covariance, values) + np.linalg.slogdet(covariance)[1]) / 2


def _likeliest(shares: FloatArray, pattern: FloatArray, otherwise: FloatArray) -> Gains | None:
    """Return the gains in shares = pattern × gain + what has the covariance `otherwise`, if any show."""
    by_gains = np.diag(pattern**2)
    scores = np.array([_log_likelihood(shares, otherwise + spread**2 * by_gains) for spread in _SPREADS])
    if scores.max() < _log_likelihood(shares, otherwise) + _CONVINCING:
        return None
    variance = np.average(_SPREADS**2, weights=np.exp(scores - scores.max()))
    reading = variance * pattern[:, None] * np.linalg.inv(otherwise + variance * by_gains)
    return Gains(
        (1 + reading @ shares).clip(_LEAST_GAIN), np.sqrt(variance * (1 - pattern * np.diag(reading)))
    )


def _yield_pattern(yields: FloatArray, streak: Streak, angles_rad: FloatArray) -> YieldPattern:
    level, levels = yields.mean(), yields.mean(axis=1)
    shares = yields.mean(axis=0) / level
    scatter = np.cov((yields - np.outer(levels, shares)) / level, rowvar=False)
    # In energy windows: each shot's streak, along and across the first tube.
    kicks = np.array([streak.along[:, 0], streak.across[:, 0]]) / (2 * np.pi)
    mean_kick = np.hypot(*(kicks @ levels / levels.sum()))
    mean_square = np.average((kicks**2).sum(axis=0), weights=levels)
    smooth = _smooth_covariance(angles_rad, mean_kick, mean_square)
    return YieldPattern(shares, level, len(yields), scatter, smooth)


def measured_gains(images: FloatArray, angles_rad: FloatArray) -> tuple[Gains | None, YieldPattern]:
    """Return the gains, or None if they are alike, and the yields of healthy tubes in shots with signal."""
    unit = images.sum(axis=1).mean(dtype=float)
    images = images / unit
    readings = read_tubes(images)
    streak = fit_streak(readings.line, np.ones(readings.line.shape, bool), angles_rad)
    seen = _yield_pattern(readings.yields * unit, streak, angles_rad)
    outside = (np.abs(streak.predicted) > _WINDOW_EDGE).mean(axis=0)
    variances = (
        _yield_errors_from_edges(images, outside) ** 2
        + (_OWN_DEPARTURE * seen.shares) ** 2
        + _RING_DEPARTURE**2
    )
    otherwise, dipole = seen.smooth + seen.scatter / seen.shots + np.diag(variances), dipole_basis(angles_rad)
    pattern, gains = dipole @ np.linalg.lstsq(dipole, seen.shares)[0], None
    for _ in range(_ROUNDS):
        gains = _likeliest(seen.shares, np.abs(pattern), otherwise)
        if gains is None:
            break
        pattern = seen.shares / gains.values
    return gains, seen
