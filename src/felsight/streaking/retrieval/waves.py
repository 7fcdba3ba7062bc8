"""Project points of a spectrogram onto the ring as partial waves, and take the transpose of that.

Images here are (detector, margin + energy + margin), so that a shifted spectrum needs no bounds check.
"""

import numpy as np

from felsight.core.arrays import FloatArray, Index, IntArray
from felsight.core.compiling import compiled


@compiled
def padded_length(bins: int) -> int:
    """Return a length past `bins` that the processor's vector loops divide without a slow remainder."""
    return (bins // 32 + 1) * 32


@compiled
def wave_taps(pattern: FloatArray, kick_bins: float, margin: int) -> tuple[IntArray, FloatArray]:
    """Return, by phase and tube, the spectrum's first bin in the image and the share a bin later."""
    shifts = margin + kick_bins * pattern
    starts = np.floor(shifts)
    return starts.astype(np.uint32), (shifts - starts).astype(np.float32)


@compiled
def project(
    spectra: FloatArray, phases: IntArray, starts: IntArray, late: FloatArray, image: FloatArray
) -> None:
    """Overwrite `image` with the streaks of these phases.

    Each row of `spectra` begins and ends with a zero.
    """
    image[:] = 0
    for phase in phases:
        for tube in range(len(image)):
            at, share = np.uint64(starts[phase, tube]), late[phase, tube]
            for e in range(np.uint64(spectra.shape[1] - 1)):
                image[tube, at + e] += (
                    spectra[phase, e + np.uint64(1)] * (np.float32(1) - share) + spectra[phase, e] * share
                )


@compiled
def overlap(image: FloatArray, phase: Index, starts: IntArray, late: FloatArray, out: FloatArray) -> None:
    """Overwrite `out` with the overlap of `image` and the partial wave of each energy at this phase."""
    out[:] = 0
    for tube in range(len(image)):
        at, share = np.uint64(starts[phase, tube]), late[phase, tube]
        for e in range(np.uint64(len(out))):
            out[e] += (
                image[tube, at + e] * (np.float32(1) - share) + image[tube, at + e + np.uint64(1)] * share
            )
