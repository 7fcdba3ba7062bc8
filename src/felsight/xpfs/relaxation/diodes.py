"""Find the first pulse's share from two raw diodes, one on each branch.

A shot's scattered photons are k̄ = g₁ (d₁ − o₁) + g₂ (d₂ − o₂). The offsets o are what a diode reads while
its branch is shut, and the gains g follow from regressing k̄ on the readings. Both are known only after the
run, so it sums the outer products of (1, d₁, d₂, k̄), from which any moment of the share follows.
"""

from dataclasses import dataclass, replace

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.errors import InputError
from felsight.xpfs.relaxation.shut_levels import Diode

# Places in the summed vector.
ONE, READINGS, KBAR = 0, slice(1, 3), 3
# With a larger relative error, the ratio of the gains would bias the shares.
_LOOSE_GAIN = 0.15


@dataclass(frozen=True)
class DiodeScale:
    """Each pulse's photons per cell are gain × (reading − offset), give or take gain × noise."""

    gains: FloatArray
    offsets: FloatArray
    noise: FloatArray
    # The relative error of the ratio of the gains.
    ratio_error: float = 0.0
    # The error in dividing the offsets between the two, in photons per cell.
    division_error: float = 0.0

    def moved(self) -> list["DiodeScale"]:
        """Return this scale as it would be if off by each of its errors."""
        gains = self.gains * [1 + self.ratio_error, 1]
        offsets = self.offsets + self.division_error * np.array([1, -1]) / self.gains
        return [replace(self, gains=gains), replace(self, offsets=offsets)]

    def shares(self, outer: FloatArray) -> FloatArray:
        """Return `Points.shares` from summed outer products: ΣI₁², ΣI₂² and 2ΣI₁I₂ over their sum."""
        to_pulses = np.zeros((2, 4))
        to_pulses[:, ONE], to_pulses[:, READINGS] = -self.gains * self.offsets, np.diag(self.gains)
        products = to_pulses @ outer @ to_pulses.T
        products -= outer[..., ONE, ONE, None, None] * np.diag((self.gains * self.noise) ** 2)
        terms = np.stack([products[..., 0, 0], products[..., 1, 1], 2 * products[..., 0, 1]], axis=-1)
        return terms / terms.sum(axis=-1, keepdims=True).clip(1e-300)


# For readings that are each pulse's photons already.
EXACT = DiodeScale(np.ones(2), np.zeros(2), np.zeros(2))


def _regressed(moments: FloatArray, noise: FloatArray, shots: float) -> tuple[FloatArray, FloatArray]:
    """Return gains and their covariance, from the mean products of (d₁, d₂, k̄) about a point on the plane.

    A diode's own noise would flatten the slope, so its variance is taken out.
    """
    inverse = np.linalg.pinv(moments[:2, :2] - np.diag(noise**2), hermitian=True)
    gains = inverse @ moments[:2, 2]
    residual = np.append(-gains, 1)
    scatter = max(residual @ moments @ residual, 0)
    return gains, scatter * inverse @ moments[:2, :2] @ inverse / max(shots - 3, 1)


def _unseen_offsets(
    mean: FloatArray, covariance: FloatArray, gains: FloatArray, offsets: FloatArray, shots: float
) -> tuple[FloatArray, float]:
    """Return the offsets with those filled in that no shut shots show, and `DiodeScale.division_error`.

    The regression gives g₁o₁ + g₂o₂. If neither is known, the share is taken not to depend on the pulse
    energy, so that each pulse's line against the sum of both goes through zero.
    """
    unseen, pulses = np.isnan(offsets), covariance[:2, :2] * np.outer(gains, gains)
    unassigned = mean[2] - np.nansum(gains * (mean[:2] - offsets))
    if not unseen.all():
        return np.where(unseen, mean[:2] - unassigned / gains, offsets), 0.0
    slopes = pulses.sum(axis=1) / pulses.sum()
    scatter = max(pulses[0, 0] - slopes[0] ** 2 * pulses.sum(), 0)
    # Bright shots scatter most and have most leverage, which about doubles a plain regression's variance.
    return mean[:2] - unassigned * slopes / gains, mean[2] * np.sqrt(2 * scatter / pulses.sum() / shots)


def calibrate_diodes(outer: FloatArray, diodes: tuple[Diode, Diode]) -> DiodeScale:
    """Return the diodes' gains and offsets, from the outer products of the whole run."""
    shots = outer[ONE, ONE]
    mean = outer[ONE, 1:] / shots
    covariance = outer[1:, 1:] / shots - np.outer(mean, mean)
    offsets, noise = np.transpose([(diode.shut.offset, diode.shut.noise) for diode in diodes])
    # With both offsets, the plane must pass through no photons for no pulse. That fixes it even where the
    # pulse energy is steady.
    above = mean - np.append(offsets, 0) if np.isfinite(offsets).all() else np.zeros(3)
    moments = covariance + np.outer(above, above)
    gains, gain_covariance = _regressed(moments, noise, shots)
    if not (gains > 0).all():
        raise InputError("the frames' photons do not rise with each of them")
    slopes = np.array([1, -1]) / gains
    ratio_error = float(np.sqrt(max(slopes @ gain_covariance @ slopes, 0)))
    in_step = moments[0, 1] ** 2 >= (1 - 1e-6) * moments[0, 0] * moments[1, 1]
    if in_step or not ratio_error < _LOOSE_GAIN:
        raise InputError("they vary too little against each other to show their relative gain")
    offsets, division_error = _unseen_offsets(mean, covariance, gains, offsets, shots)
    return DiodeScale(gains, offsets, noise, ratio_error, division_error)
