"""What the streaking laser does to an electron: p → p + a(t), with no expansion in a.

Momenta are in units where E = p², so a kick κ = 2 p₀ |a| is the first-order shift in energy.
"""

import math
from typing import Any

import numpy as np

from felsight.core.compiling import compiled

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
HBAR_EV_FS = 0.6582119569
# An electron whose sideways push is nearly its whole momentum barely reaches the tube. This floor on r² / p₀²
# keeps its yield finite.
_LEAST_FORWARD_SHARE = 0.01


@compiled
def streak_vector(phase_rad: float, ellipticity: float, tilt_rad: float, paper_field: bool) -> complex:
    """a as x + iy, with a major semi-axis of 1.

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
    """The shift in energy and the yield at a tube, or at several at once, of electrons born with `kinetic`.

    `along` and `across` are a's parts in the tube's frame, and the tube's angle α counts from the
    polarisation. With r = √(p₀² − a⊥²) and p = a∥ + r, the energy is p² and the yield is
    A(α + arg(r − i a⊥)) p² / (p₀ r).
    """
    forward_squared = np.maximum(kinetic - across * across, _LEAST_FORWARD_SHARE * kinetic)
    forward = np.sqrt(forward_squared)
    final = np.maximum(along + forward, 0.0)
    projection = forward * cos_tube + across * sin_tube
    emission = (1 - beta2 / 2) / 3 + beta2 / (2 * kinetic) * projection * projection
    # p² − p₀², written so that nothing large cancels.
    shift = along * (along + 2 * forward) - across * across
    return shift, np.maximum(emission, 0.0) * final * final / np.sqrt(kinetic * forward_squared)
