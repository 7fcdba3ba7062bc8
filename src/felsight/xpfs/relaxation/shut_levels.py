"""Find what a diode reads while its branch is shut, from the two diodes' readings alone.

Among the shots that lit the other diode, those with this branch shut make a narrow peak at the bottom.
"""

from typing import NamedTuple

import numpy as np
import scipy

from felsight.core.arrays import BoolArray, FloatArray

# A diode's range lies between these quantiles. No glitch moves the first, nor a strong pulse the second.
_RANGE = (0.003, 0.9)
# Shut shots are sought among those in which the other diode has risen by these shares of its range. The
# brighter the shot, the further a shut branch lies from an open one; but the fewer shots there are.
_LIT_SHARES = (0.3, 0.6, 0.85)
# The peak is tried with these standard deviations, as shares of the range, and this many above the bottom.
_PEAK_WIDTHS, _PEAK_PLACES = np.geomspace(0.003, 0.06, 14), np.linspace(0, 3.5, 15)
# In standard deviations from its centre: the peak, and a band half as wide just above it.
_PEAK, _BAND = (-1.5, 1.5), (2.2, 3.7)
# The peak must be this many times as high as the band, and higher by this many standard errors.
_PEAK_CONTRAST, _PEAK_SIGMAS = 3.0, 3.6
# A branch counts as shut up to this many standard deviations of its diode's noise.
_SHUT_SIGMAS = 3.5
# More light than this share of its range in step with the other diode is no leak, but an uneven split.
_MOST_LEAK = 0.05
# Where a stream has shown no shut shots yet, a reading under this share of the usual one is taken for one.
_NEAR_ZERO = 0.05
# A reading is a glitch if it lies this many times the spread of nearly all readings below or above them.
_NEARLY_ALL, _GLITCH_BELOW, _GLITCH_ABOVE = (0.005, 0.995), 0.5, 3.0


class Shut(NamedTuple):
    # Up to this reading the branch is shut.
    threshold: float = -np.inf
    # The mean and standard deviation of those readings.
    offset: float = np.nan
    noise: float = 0.0


class Diode(NamedTuple):
    """A Diode's readings are first multiplied by `polarity`, so that they rise with the light."""

    polarity: float
    shut: Shut
    # Readings outside these are glitches.
    lowest: float = -np.inf
    highest: float = np.inf


def _shut_at(offset: float, noise: float, top: float) -> Shut:
    return Shut(offset + _SHUT_SIGMAS * max(noise, _PEAK_WIDTHS[0] * (top - offset)), offset, noise)


def _noise_under(readings: FloatArray, offset: float, depth: float) -> float:
    """Return the noise from the readings just under the offset, since light only raises a reading."""
    under = readings[(readings <= offset) & (readings >= offset - depth)] - offset
    return float(np.sqrt(np.mean(under**2))) if under.size else 0.0


def _lowest_peak(readings: FloatArray, top: float) -> Shut | None:
    ordered = np.sort(readings)
    bottom = np.quantile(ordered, _RANGE[0], method="higher")
    widths = (top - bottom) * _PEAK_WIDTHS[:, None]
    # The steps of a digitiser are no peaks, unless they are too coarse to be its steps.
    step = np.diff(np.unique(ordered)).min(initial=np.inf)
    if step < widths.max():
        widths = widths.clip(step / 2)
    centres = bottom + widths * _PEAK_PLACES
    peak, band = (
        np.searchsorted(ordered, centres + high * widths) - np.searchsorted(ordered, centres + low * widths)
        for low, high in (_PEAK, _BAND)
    )
    excess = (peak - 2 * band) / np.sqrt(np.abs(peak + 4 * band) + 1)
    sigmas = np.where(peak > _PEAK_CONTRAST * 2 * band, excess, 0)
    if top <= bottom or sigmas.max() < _PEAK_SIGMAS:
        return None
    best = np.unravel_index(sigmas.argmax(), sigmas.shape)
    centre, width = centres[best], widths[best[0], 0]
    # A wide trial may have won with a narrow peak in it.
    for _ in range(8):
        centre = np.median(ordered[np.abs(ordered - centre) <= _BAND[0] * width])
        noise = _noise_under(ordered, centre, 5 * widths.max())
        width = max(noise, widths.min())
    return _shut_at(centre, noise, top) if noise < 1.5 * widths.max() else None


def _follows(readings: FloatArray, others: FloatArray, top: float) -> bool:
    """Tell whether a peak's readings clearly rise with the other diode's, as a shut branch's do not."""
    if np.ptp(others) == 0 or np.ptp(readings) == 0:
        return False
    line = scipy.stats.linregress(others, readings)
    return bool((line.slope - 3 * line.stderr) * others.mean() > _MOST_LEAK * (top - readings.mean()))


def _shut_level(readings: FloatArray, others: FloatArray) -> Shut:
    top = float(np.quantile(readings, _RANGE[1]))
    other_bottom, other_top = np.quantile(others, _RANGE)
    light = others - other_bottom
    for share in _LIT_SHARES:
        lit = light >= share * (other_top - other_bottom)
        found = _lowest_peak(readings[lit], top)
        if found:
            shut = lit & (np.abs(readings - found.offset) <= found.threshold - found.offset)
            return Shut() if _follows(readings[shut], light[shut], top) else found
    return Shut()


def _plausible(rising: FloatArray) -> tuple[FloatArray, FloatArray]:
    low = np.quantile(rising, _NEARLY_ALL[0], axis=0, method="higher")
    high = np.quantile(rising, _NEARLY_ALL[1], axis=0, method="lower")
    return low - _GLITCH_BELOW * (high - low), high + _GLITCH_ABOVE * (high - low)


def glitches(rising: FloatArray, diodes: tuple[Diode, Diode]) -> BoolArray:
    """Return the shots with a glitch, from readings (shot, 2) that are multiplied by their polarity."""
    lowest, highest = np.transpose([(diode.lowest, diode.highest) for diode in diodes])
    return ((rising < lowest) | (rising > highest)).any(axis=1)


def find_diodes(
    readings: FloatArray, offsets: tuple[float, ...] = (), more_to_come: bool = False
) -> tuple[Diode, Diode]:
    """Describe the two diodes from their readings (shot, 2), and any `offsets` that the user knows."""
    polarity = np.where(np.quantile(readings, [0.01, 0.99], axis=0).mean(axis=0) < (offsets or 0), -1.0, 1.0)
    rising = readings * polarity
    # A stream's first shots do not show how large its readings will be.
    lowest, highest = np.array([[-np.inf] * 2, [np.inf] * 2]) if more_to_come else _plausible(rising)
    diodes = []
    for own, other in ((0, 1), (1, 0)):
        if offsets:
            offset = polarity[own] * offsets[own]
            top = float(np.quantile(rising[:, own], _RANGE[1]))
            shut = _shut_at(offset, _noise_under(rising[:, own], offset, (top - offset) / 2), top)
        else:
            shut = _shut_level(rising[:, own], rising[:, other])
        if more_to_come and np.isnan(shut.offset):
            shut = Shut(_NEAR_ZERO * float(np.quantile(rising, _RANGE[1])))
        # Shut shots may be too few to count among nearly all.
        least = np.fmin(lowest[own], 2 * shut.offset - shut.threshold)
        diodes.append(Diode(polarity[own], shut, least, highest[own]))
    return diodes[0], diodes[1]
