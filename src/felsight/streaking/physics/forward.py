"""This is the paper's forward model, in which the streak is a shift in proportion to the kick."""

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.physics.kinematics import streak_vector

PHASE_STEPS = 80
# The paper's grid holds both 0 and 2π.
PHASES_RAD = np.linspace(0, 2 * np.pi, PHASE_STEPS)
# The paper's rounding of 2.3548.
PAPER_FWHM_PER_SIGMA = 2.35


def streak_pattern(instrument: Instrument, phases_rad: FloatArray = PHASES_RAD) -> FloatArray:
    """Return the first-order shift p₀ a∥ for a unit kick, as (phase, detector)."""
    ellipse = float(instrument.ellipticity), np.radians(instrument.tilt_deg), instrument.field == "paper"
    vectors = [streak_vector(phase, *ellipse) for phase in phases_rad.tolist()]
    return np.outer(vectors, np.exp(-1j * instrument.angles_rad)).real.copy()


@compiled
def add_streaks(spectra: FloatArray, shifts: FloatArray, tubes: FloatArray) -> None:
    """Add each phase's spectrum (phase, energy), moved by `shifts` bins, to `tubes` (detector, energy).

    The line is a Gaussian one bin wide at half height; four taps hold all but 2e-5 of it.
    """
    bins = spectra.shape[1]
    sharpness = PAPER_FWHM_PER_SIGMA**2 / 2
    decay = np.exp(-sharpness)
    padded = np.zeros(bins + 6, np.float32)
    for phase in range(len(spectra)):
        if spectra[phase].sum() == 0:
            continue
        padded[3:-3] = spectra[phase]
        for tube in range(len(tubes)):
            whole = int(np.floor(shifts[phase, tube]))
            first, last = max(0, whole - 1), min(bins, bins + whole + 2)
            if first >= last:
                continue
            part = shifts[phase, tube] - whole
            centre, ratio = np.exp(-sharpness * part * part), np.exp(2 * sharpness * part)
            below, at = np.float32(centre / ratio * decay), np.float32(centre)
            above = np.float32(centre * ratio * decay)
            beyond = np.float32(centre * ratio**2 * decay**4)
            source, target = padded[first - whole + 1 :], tubes[tube, first:last]
            for e in range(last - first):
                target[e] += (
                    beyond * source[e] + above * source[e + 1] + at * source[e + 2] + below * source[e + 3]
                )


def detector_image(spectrogram: FloatArray, kick_ev: float, instrument: Instrument = PAPER) -> FloatArray:
    """Return the paper's image of a spectrogram S: D[e, α] = A(α) Σ S[k, φ] g(e − k − κ · pattern(φ, α)).

    Parameters
    ----------
    spectrogram : ndarray
        The pulse's intensity S, (energy, phase), on the instrument's energy bins and over one laser period.
    kick_ev : float
        The kick κ, in eV.
    instrument : Instrument, optional
        The ring and its laser. By default it is the paper's.

    Returns
    -------
    ndarray
        The image without noise, (energy, detector), in the units of S.

    Examples
    --------
    >>> streaking.detector_image(streaking.simulate(1).spectrogram[0], kick_ev=15).shape
    """
    tubes = np.zeros(instrument.shape[::-1], np.float32)
    spectra = np.ascontiguousarray(spectrogram.T, np.float32)
    add_streaks(spectra, streak_pattern(instrument) * kick_ev / instrument.energy_step_ev, tubes)
    return tubes.T * instrument.emission


def time_pattern(instrument: Instrument) -> FloatArray:
    """Return the shift for a unit kick, as (time step, detector). At time 0 the streak points to 0°."""
    phases = instrument.angular_frequency_per_fs * instrument.period_fs * np.arange(PHASE_STEPS) / PHASE_STEPS
    return streak_pattern(instrument, phases)
