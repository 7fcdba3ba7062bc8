"""What one shot says about its own noise, in whatever units it has."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.compiling import compiled

# A value this many times the electronic noise holds an electron.
_ELECTRON_SIGMAS = 4
# However bright a shot is, the edges of its lines leave at least one lone electron for so many tubes.
_TUBES_A_LONE_ELECTRON = 4
# The smaller of such pulses have about this share of their mean height.
_SMALL_PULSE_SHARE = 0.6
# They crowd together: in the logarithm, the next few span less than this share of their gap above the noise.
_CROWDED = 0.3
_FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])
_MEDIAN_OF_CHI_SQUARED = 0.455
# Counted electrons are told by the pixels with fewer than this many, which all hold whole numbers of them.
_FEW_ELECTRONS, _WHOLE_TOLERANCE = 20, 1e-3


class ShotNoise(NamedTuple):
    """A pixel's variance is electronic² + electron × its mean."""

    electronic: float
    # The size of one electron: the least that it can be, and the likeliest.
    least_electron: float
    electron: float


@compiled
def counted_electron(image: FloatArray, failed: BoolArray) -> float:
    """The size of one electron, if they were counted and so are all alike. Otherwise 0."""
    smallest = np.inf
    for line in image:
        for tube, value in enumerate(line):
            if value != 0 and not failed[tube]:
                smallest = min(smallest, value)
    if not 0 < smallest < np.inf:
        return 0.0
    few, has_empty_pixel = 0, False
    for line in image:
        for tube, value in enumerate(line):
            if value < _FEW_ELECTRONS * smallest and not failed[tube]:
                electrons = value / smallest
                if abs(electrons - np.rint(electrons)) > _WHOLE_TOLERANCE:
                    return 0.0
                has_empty_pixel = has_empty_pixel or value == 0
                few += 1 if value > 0 else 0
    return smallest if few > 1 and has_empty_pixel else 0.0


def _electron_by_roughness(spectra: FloatArray, empty_below: float) -> float:
    """From the scatter between neighbouring bins. A sharp line makes this too large."""
    windows = sliding_window_view(spectra, len(_FOURTH_DIFFERENCE), axis=0)
    squares = _FOURTH_DIFFERENCE**2
    rough, level = windows @ _FOURTH_DIFFERENCE, windows @ squares
    filled = level > empty_below * squares.sum()
    if not filled.any():
        return 0.0
    return float(np.median(rough[filled] ** 2 / level[filled])) / _MEDIAN_OF_CHI_SQUARED


def _share_trusted(small: float, larger: float, empty_below: float) -> float:
    """1 if the faintest pulses are lone electrons, and 0 if they are just the first to clear the noise."""
    if empty_below == 0:
        return 1
    gap = small / empty_below
    return min(gap - 1, 1) if larger / small < gap**_CROWDED else 0


def analogue_noise(spectra: FloatArray) -> ShotNoise:
    """Of healthy tubes (energy, tube), from their faintest pulses."""
    negative = spectra[spectra < 0]
    electronic = float(np.sqrt((negative**2).mean())) if negative.size else 0.0
    empty_below, lone = _ELECTRON_SIGMAS * electronic, spectra.shape[1] // _TUBES_A_LONE_ELECTRON
    filled = np.sort(spectra[spectra > empty_below])
    if len(filled) < 2 * lone:
        return ShotNoise(electronic, 0, 0)
    small, larger = float(filled[lone - 1]), float(filled[2 * lone - 1])
    by_roughness = _electron_by_roughness(spectra, empty_below)
    least = min(small * _share_trusted(small, larger, empty_below), by_roughness)
    return ShotNoise(electronic, least, electron=min(small / _SMALL_PULSE_SHARE, by_roughness))


def shot_noise(image: FloatArray, failed: BoolArray) -> ShotNoise:
    electron = counted_electron(np.ascontiguousarray(image), np.ascontiguousarray(failed))
    return ShotNoise(0, electron, electron) if electron else analogue_noise(image[:, ~failed].astype(float))
