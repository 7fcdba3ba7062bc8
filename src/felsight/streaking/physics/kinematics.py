"""The streaking laser pushes an electron, p₀ → p₀ + a(t). Nothing here is expanded in a but `yield_swing`.

The electron's mass is 1, so E = p²/2, with E in any unit. The push a is minus the laser's vector
potential at the electron's birth. The kick κ = p₀ |a| is the first-order shift in energy along a.
"""

import math
from typing import Any

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
HBAR_EV_FS = 0.6582119569
# An electron whose sideways push is nearly its whole momentum barely reaches the tube. This floor on r² / p₀²
# keeps its yield finite.
_LEAST_FORWARD_SHARE = 0.01


@compiled
def momentum(kinetic: float) -> float:
    """Return p = √(2E)."""
    return math.sqrt(2 * kinetic)


@compiled
def streak_vector(phase_rad: float, ellipticity: float, tilt_rad: float, paper_field: bool) -> complex:
    """Return the push a at the laser's phase φ as x + iy, with a major semi-axis of 1.

    A real field traces e^{iθ} (cos(φ − θ) + iε sin(φ − θ)). The paper's points along φ, and is as long as
    the ellipse's squared radius.
    """
    major, minor = math.cos(phase_rad - tilt_rad), math.sin(phase_rad - tilt_rad)
    turn = complex(math.cos(tilt_rad), math.sin(tilt_rad))
    if paper_field:
        return turn * complex(major, minor) * ellipticity**2 / ((ellipticity * major) ** 2 + minor**2)
    return turn * complex(major, ellipticity * minor)


@compiled
def streaked_electron(
    kinetic: float, along: Any, across: Any, cos_tube: Any, sin_tube: Any, beta2: float
) -> tuple[Any, Any]:
    """Return the shift in energy E − E₀ and the yield at a tube, or at several at once.

    The electrons are born with E₀ = `kinetic`. `along` and `across` are a∥ and a⊥ in the tube's frame, and
    the tube's angle α counts from the polarisation:

        r = √(p₀² − a⊥²),   p = a∥ + r,   E = p²/2,   yield = A(α + arg(r − i a⊥)) p² / (p₀ r)
        A(α) = [1 + (β₂/4)(1 + 3 cos 2α)] / 3 = (1 − β₂/2) / 3 + (β₂/2) cos²α
    """
    initial_squared = 2 * kinetic
    forward_squared = np.maximum(initial_squared - across * across, _LEAST_FORWARD_SHARE * initial_squared)
    forward = np.sqrt(forward_squared)
    final = np.maximum(along + forward, 0.0)
    along_polarisation = forward * cos_tube + across * sin_tube
    emission = (1 - beta2 / 2) / 3 + beta2 / (2 * initial_squared) * along_polarisation * along_polarisation
    # This is (p² − p₀²) / 2, written so that nothing large cancels.
    shift = 0.5 * (along * (along + 2 * forward) - across * across)
    return shift, np.maximum(emission, 0.0) * final * final / np.sqrt(initial_squared * forward_squared)


def yield_swing(along: FloatArray, across: FloatArray, emission: FloatArray, slope: FloatArray) -> FloatArray:
    """Return the yield's change to first order, (2 a∥ A − a⊥ A′) / p₀, for a push in units of p₀."""
    return 2 * along * emission - across * slope
