"""The first pulse's share from two raw diodes, one on each branch.

A shot's scattered photons are k̄ = g₁ (d₁ − o₁) + g₂ (d₂ − o₂). The offsets o are what a diode reads while its
branch is shut, and the gains g follow from regressing k̄ on the readings. Both are known only after the run,
so it sums the outer products of (1, d₁, d₂, k̄), from which any moment of the share follows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from felsight.core.arrays import FloatArray
from felsight.core.errors import InputError

# Places in the summed vector.
ONE, READINGS, KBAR = 0, slice(1, 3), 3
# Shut shots are sought among those in which the other diode has risen by these shares of its range. The
# brighter the shot, the further a shut branch lies from an open one; but the fewer shots there are.
_LIT_SHARES = (0.3, 0.6, 0.85)
# They make a peak at the lowest readings. These standard deviations are tried, as shares of the range.
_PEAK_WIDTHS = np.geomspace(0.003, 0.06, 14)
# It must be this many times as high as the readings just above it, and by this many standard errors.
_PEAK_CONTRAST, _PEAK_SIGMAS = 3.0, 3.6
# A branch counts as shut up to this many standard deviations of its diode's noise.
_SHUT_SIGMAS = 3.5
# Where no shut shots have been seen yet, a reading under this share of the usual one is taken for one.
_NEAR_ZERO = 0.05
# With a larger relative error, the ratio of the gains would bias the shares.
_LOOSE_GAIN = 0.15
# More light than this share of its range in step with the other diode is no leak, but an uneven split.
_MOST_LEAK = 0.05


class Diode(NamedTuple):
    """What its readings alone show. They are multiplied by `polarity` before anything else."""

    polarity: float
    # Below this reading its branch is shut.
    threshold: float = -np.inf
    # Mean and standard deviation while it is.
    offset: float = np.nan
    noise: float = 0.0


def _lowest_peak(readings: FloatArray, top: float) -> tuple[float, ...]:
    """The upper edge, centre and spread of a narrow peak with nothing under it, or nothing without one."""
    ordered = np.sort(readings)
    span = top - ordered[0]
    # The steps of a digitiser are no peaks, unless they are too coarse to be its steps.
    step = np.diff(np.unique(ordered)).min(initial=np.inf)
    widths = (span * _PEAK_WIDTHS).clip(step / 2 if step < span * _PEAK_WIDTHS[-1] else 0)[:, None]
    centres = ordered[0] + widths * np.linspace(0, 3.5, 15)

    def between(low: float, high: float) -> FloatArray:
        return np.searchsorted(ordered, centres + high * widths) - np.searchsorted(
            ordered, centres + low * widths
        )

    peak, above = between(-1.5, 1.5), between(2.2, 3.7)
    # The band above is half as wide as the peak.
    excess = (peak - 2 * above) / np.sqrt(peak + 4 * above + 1)
    sigmas = np.where(peak > _PEAK_CONTRAST * 2 * above, excess, 0)
    if span <= 0 or sigmas.max() < _PEAK_SIGMAS:
        return ()
    best = np.unravel_index(sigmas.argmax(), sigmas.shape)
    centre, width = centres[best], widths[best[0], 0]
    # A wide trial may have won with a narrow peak in it. Open shots lie above, so its lower side counts.
    for _ in range(8):
        near = ordered[np.abs(ordered - centre) <= 2.5 * width]
        centre = np.median(near)
        spread = np.sqrt(np.mean((ordered[ordered <= centre] - centre) ** 2))
        width = max(spread, widths[0, 0])
    return (centre + _SHUT_SIGMAS * width, centre, spread) if spread < 1.5 * widths.max() else ()


def _follows(readings: FloatArray, others: FloatArray, top: float) -> bool:
    """Whether a cluster's readings clearly rise with the other diode's, as those of a shut branch do not."""
    if np.ptp(others) == 0 or np.ptp(readings) == 0:
        return False
    line = stats.linregress(others, readings)
    return bool((line.slope - 3 * line.stderr) * others.mean() > _MOST_LEAK * (top - readings.mean()))


def _shut_level(readings: FloatArray, others: FloatArray) -> tuple[float, ...]:
    """As `_lowest_peak`, among the shots that lit the other diode."""
    top = np.quantile(readings, 0.9)
    for share in _LIT_SHARES:
        lit = others >= others.min() + share * (np.quantile(others, 0.9) - others.min())
        peak = _lowest_peak(readings[lit], top)
        if peak:
            shut = lit & (readings <= peak[0])
            return () if _follows(readings[shut], others[shut], top) else peak
    return ()


def _about_offset(readings: FloatArray, offset: float) -> tuple[float, ...]:
    """As `_lowest_peak`, where the user knows the offset. Only noise takes a reading under it."""
    under = readings[readings <= offset] - offset
    noise = np.sqrt(np.mean(under**2)) if under.size else 0.0
    return (
        offset + _SHUT_SIGMAS * max(noise, _PEAK_WIDTHS[0] * (np.quantile(readings, 0.9) - offset)),
        offset,
        noise,
    )


def find_diodes(
    readings: FloatArray, offsets: tuple[float, ...] = (), more_to_come: bool = False
) -> tuple[Diode, Diode]:
    """From readings (shot, 2). A shut branch shows as a tight cluster of low ones."""
    middles = np.quantile(readings, [0.01, 0.99], axis=0).mean(axis=0)
    polarity = np.where(middles < (offsets or 0), -1.0, 1.0)
    rising = (readings * polarity).T
    diodes = []
    for own, other in ((0, 1), (1, 0)):
        if offsets:
            shut = _about_offset(rising[own], polarity[own] * offsets[own])
        else:
            shut = _shut_level(rising[own], rising[other])
        if more_to_come and not shut:
            shut = (_NEAR_ZERO * np.quantile(rising, 0.9),)
        diodes.append(Diode(polarity[own], *shut))
    return diodes[0], diodes[1]


@dataclass(frozen=True)
class Calibration:
    """Each pulse's photons a cell are gain × (reading − offset), give or take gain × noise."""

    gains: FloatArray
    offsets: FloatArray
    noise: FloatArray
    # The relative error of the ratio of the gains.
    ratio_error: float = 0.0
    # The error in dividing the offsets between the two, in photons a cell.
    division_error: float = 0.0

    def moved(self) -> list["Calibration"]:
        """Itself, off by each of its errors."""
        gains = self.gains * [1 + self.ratio_error, 1]
        offsets = self.offsets + self.division_error * np.array([1, -1]) / self.gains
        return [replace(self, gains=gains), replace(self, offsets=offsets)]

    def shares(self, outer: FloatArray) -> FloatArray:
        """`Points.shares` from summed outer products: ΣI₁², ΣI₂² and 2ΣI₁I₂ over their sum."""
        to_pulses = np.zeros((2, 4))
        to_pulses[:, ONE], to_pulses[:, READINGS] = -self.gains * self.offsets, np.diag(self.gains)
        products = to_pulses @ outer @ to_pulses.T
        products -= outer[..., ONE, ONE, None, None] * np.diag((self.gains * self.noise) ** 2)
        terms = np.stack([products[..., 0, 0], products[..., 1, 1], 2 * products[..., 0, 1]], axis=-1)
        return terms / terms.sum(axis=-1, keepdims=True).clip(1e-300)


# For readings that are each pulse's photons already.
EXACT = Calibration(np.ones(2), np.zeros(2), np.zeros(2))


def _regressed(moments: FloatArray, noise: FloatArray, shots: float) -> tuple[FloatArray, FloatArray]:
    """Gains and their covariance, from the mean products of (d₁, d₂, k̄) about some point on the plane.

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
    """The offsets with those filled in that no shut shots show, and `Calibration.division_error`.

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


def calibrate_diodes(outer: FloatArray, diodes: tuple[Diode, Diode]) -> Calibration:
    """From the outer products of the whole run."""
    shots = outer[ONE, ONE]
    mean = outer[ONE, 1:] / shots
    covariance = outer[1:, 1:] / shots - np.outer(mean, mean)
    offsets, noise = np.transpose([(diode.offset, diode.noise) for diode in diodes])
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
    return Calibration(gains, offsets, noise, ratio_error, division_error)
