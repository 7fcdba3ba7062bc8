"""Find the FWHM of profiles that the data allow.

The FWHM jumps when a side spike crosses half height, so its interval comes from draws. These vary the fit
within its errors, and add the spikes that the pulse's bandwidth allows but the ring cannot resolve.
"""

import math
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled
from felsight.core.lanes import WIDTH, load, store
from felsight.streaking.physics.pulse_shape import full_width
from felsight.streaking.retrieval.fit.growth import GAUSSIAN_COST
from felsight.streaking.retrieval.fit.mixture import EACH, MOST_GAUSSIANS, SHARED
from felsight.streaking.retrieval.fit.profiles import TimeProfile, add_scaled

_DRAWS, _FREQUENCIES = 60, 12
# Ripples that are worth this much log-likelihood are found by the fit half of the time.
_FOUND_GAIN = 3 * GAUSSIAN_COST
# Every shot gets the same random numbers, so that its answer does not hang on its place in the run.
NORMALS = np.random.default_rng(0).standard_normal(
    (_DRAWS // 2, 2 * _FREQUENCIES + SHARED + EACH * MOST_GAUSSIANS)
)


class Unresolved(NamedTuple):
    """This decides the structure that a pulse may hide. Frequencies are in units of the laser's."""

    # Of the pulse's spectrum at one moment, beyond what its length alone explains.
    frequency_variance: float
    # The variance in time by which the ring blurs it.
    blur: float
    electrons: float
    rms_duration: float


@compiled
def _hidden_modes(profile: TimeProfile, hidden: Unresolved) -> FloatArray:
    """Return ripples, relative to the profile, that a chaotic pulse has and the fit would not have found.

    Such a pulse's intensity has a variance of 1, spread over frequency as exp(−Ω² / 4σ²).
    """
    modes = np.zeros((2 * _FREQUENCIES, profile.grid.points), np.float32)
    sigma = math.sqrt(2 * hidden.frequency_variance + 1e-9)
    spacing = min(2.5 * sigma, math.pi / profile.grid.step) / _FREQUENCIES
    for number in range(_FREQUENCIES):
        frequency = (number + 0.5) * spacing
        density = math.sqrt(2 / math.pi) / sigma * math.exp(-0.5 * (frequency / sigma) ** 2)
        # What the likelihood would gain by following the ripples in one resolved band of frequencies.
        power = min(density / hidden.rms_duration, 1.0)
        gain = hidden.electrons * power * math.exp(-frequency * frequency * hidden.blur) / 2
        wave = complex(math.sqrt(density * spacing / (1 + (gain / _FOUND_GAIN) ** 2)))
        turn = complex(math.cos(frequency * profile.grid.step), math.sin(frequency * profile.grid.step))
        for at in range(profile.grid.points):
            modes[2 * number, at], modes[2 * number + 1, at] = wave.real, wave.imag
            wave *= turn
    return modes


@compiled
def drawn_widths(
    profile: TimeProfile, hidden: Unresolved, widening: float, normals: FloatArray
) -> FloatArray:
    """Return the FWHM of each draw, in radians. Draws come in opposite pairs."""
    ripples, points = _hidden_modes(profile, hidden), profile.grid.points
    widths, drawn = np.empty(2 * len(normals)), np.empty(points, np.float32)
    for draw in range(len(normals)):
        ripple, error = np.zeros((1, points), np.float32), np.zeros((1, points), np.float32)
        for mode in range(len(ripples)):
            add_scaled(ripple, 0, normals[draw, mode] / 2, ripples, mode)
        for mode in range(SHARED, len(profile.modes)):
            add_scaled(error, 0, widening * normals[draw, len(ripples) + mode], profile.modes, mode)
        for side in range(2):
            sign = 2 * side - 1
            for at in range(0, points, WIDTH):
                # Rippling the field, not the intensity, keeps it positive and makes the peaks tall.
                field = 1 + sign * load(ripple, at)
                store(drawn, at, (load(profile.values, at) + sign * load(error, at)) * field * field)
            widths[2 * draw + side] = full_width(drawn) * profile.grid.step
    return widths
