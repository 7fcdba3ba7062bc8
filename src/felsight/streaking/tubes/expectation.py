"""Find what each tube of a block of shots should read, going by the rest of the ring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.physics.kinematics import yield_swing
from felsight.streaking.physics.orientation import dipole_basis, dipole_slope
from felsight.streaking.tubes.dipole import Dipole, robust_dipole
from felsight.streaking.tubes.readings import Readings, Streak

# A tube whose sum over the block is under this many standard errors holds no signal.
_DARK_SIGMAS = 3.0
# a / p₀ = κ / (2 E₀) for a unit of `Streak`, which is a kick of the window over 2π, were E₀ only 0.6 windows.
_LARGEST_SWING = 1 / (4 * np.pi * 0.6)
# Shares of the peak: the least error of any tube's yield, for weighing the swing's fit.
_ERROR_FLOOR = 0.2
# How far the lines' fitted pattern may lie above a healthy tube, as a share of its peak.
_LINE_MARGIN = 0.025
_TINY = 1e-300


@dataclass(frozen=True)
class Expectation:
    """These are the expected yields. All but `pattern` and `follows` broadcast to (shot, detector)."""

    # Peaking at 1; the same as each shot's streak bends it; and the yield of a tube at that peak.
    pattern: FloatArray
    shares: FloatArray
    level: FloatArray
    follows: BoolArray
    # A yield's variance is `charge` times its mean, plus `noise`.
    charge: float
    noise: float

    def variance(self, yields: FloatArray) -> FloatArray:
        return self.charge * yields + self.noise + _TINY


@dataclass(frozen=True)
class JudgedBlock:
    """A JudgedBlock holds shots that are judged together."""

    readings: Readings
    streak: Streak
    # The readings that speak of their tube, and those among them that may speak for the ring.
    informative: BoolArray
    trusted: BoolArray
    angles_rad: FloatArray
    nominal: FloatArray

    @cached_property
    def _basis(self) -> FloatArray:
        return dipole_basis(self.angles_rad)

    @cached_property
    def weights(self) -> FloatArray:
        """Return each trusted reading's weight. No shot counts for more than a typical one."""
        totals = np.where(self.trusted, np.abs(self.readings.yields), 0).sum(axis=1, keepdims=True)
        lit = np.sort(totals[totals > 0])
        typical = lit[len(lit) // 2] if len(lit) else 1.0
        return self.trusted / np.maximum(totals, typical)

    def _dipole(self, values: FloatArray, weights: FloatArray) -> Dipole:
        """Fit the pattern. Tubes are trusted in different shots, so each is compared within its own."""
        weighted = weights * values
        sums = weighted.sum(axis=0)
        means = sums / np.maximum(self.trusted.sum(axis=0), 1)
        levels = weighted.sum(axis=1) / np.maximum(self.trusted @ means, _TINY)
        exposures = levels @ self.trusted
        shares = np.divide(sums, exposures, out=np.zeros_like(sums), where=exposures > 0)
        dark = sums <= _DARK_SIGMAS * np.sqrt((weights**2 * self.readings.noise).sum(axis=0))
        usable = self.trusted.any(axis=0) | (dark & self.informative.any(axis=0))
        return robust_dipole(shares, usable, dark, self.angles_rad, self.nominal)

    def _level(self, values: FloatArray, shares: FloatArray, follows: BoolArray) -> FloatArray:
        peers = self.trusted & follows
        total, expected = ((peers * part).sum(axis=1, keepdims=True) for part in (values, shares))
        return np.divide(np.maximum(total, 0), expected, out=np.zeros_like(total), where=expected > 0)

    def _pattern(self, dipole: Dipole) -> tuple[FloatArray, FloatArray]:
        """Return the pattern A, peaking at 1, and its derivative A′ by the angle."""
        constant, cosine, sine = dipole.weights
        basis, peak = self._basis, max(constant + np.hypot(cosine, sine), _TINY)
        return np.maximum(basis @ dipole.weights, 0) / peak, dipole_slope(basis, dipole.weights) / peak

    def _swing(self, dipole: Dipole, weights: FloatArray) -> FloatArray:
        """Return the streak's first-order change of each yield, as a share of the peak.

        The kinetic energy may not be known, so its size is fitted.
        """
        pattern, slope = self._pattern(dipole)
        level = self._level(self.readings.yields, pattern, dipole.follows)
        shape = yield_swing(self.streak.along, self.streak.across, pattern, slope)
        scales = weights * dipole.follows / (pattern + _ERROR_FLOOR)
        change, residual = scales * level * shape, scales * (self.readings.yields - level * pattern)
        return shape * np.clip((change * residual).sum() / max((change**2).sum(), _TINY), 0, _LARGEST_SWING)

    def expected_yields(self) -> Expectation:
        yields, weights = self.readings.yields, self.weights
        dipole = self._dipole(yields, weights)
        swing = self._swing(dipole, weights)
        # Where the laser is locked to the X-rays, the swing does not average out, and may have misled that
        # fit.
        if (self.trusted.any(axis=0) & ~dipole.follows).any():
            level = self._level(yields, self._pattern(dipole)[0] + swing, dipole.follows)
            dipole = self._dipole(yields - level * swing, weights)
            swing = self._swing(dipole, weights)
        pattern = self._pattern(dipole)[0]
        shares = np.maximum(pattern + swing, 0)
        level = self._level(yields, shares, dipole.follows)
        charge, noise = _scatter(yields, level * shares, weights * dipole.follows)
        return Expectation(pattern, shares, level, dipole.follows, charge, noise)

    def expected_lines(self, lines: FloatArray, yields: Expectation) -> FloatArray:
        """Return the least that a healthy tube shows where the streak puts its line.

        That has a pattern of its own, which is free of background.
        """
        dipole = self._dipole(lines, self.weights)
        pattern = self._pattern(dipole)[0]
        swung_away = np.minimum(yields.shares - yields.pattern, 0)
        least_shares = np.maximum(pattern + swung_away - _LINE_MARGIN, 0)
        return self._level(lines, pattern, dipole.follows) * least_shares


def _scatter(yields: FloatArray, expected: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Return the slope and offset of the yields' variance against their mean, over the tubes."""
    totals = weights.sum(axis=0)
    used = totals > 0
    if not used.any():
        return 0.0, 0.0
    means = (weights * expected).sum(axis=0)[used] / totals[used]
    # From the mean deviation, which a few spikes do not dominate.
    variances = np.pi / 2 * ((weights * np.abs(yields - expected)).sum(axis=0)[used] / totals[used]) ** 2
    # The brightest tubes scatter most by what leaves the window, which says nothing of the dim ones.
    order = np.argsort(means)
    dimmer, dimmest = order[: 1 + len(order) * 2 // 3], order[: 1 + len(order) // 4]
    charge = variances[dimmer].sum() / means[dimmer].sum() if means[dimmer].any() else 0.0
    return charge, max(variances[dimmest].mean() - charge * means[dimmest].mean(), 0)
