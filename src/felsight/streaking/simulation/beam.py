"""Draw the pulses of a simulated run, and find the truth that is stored about each."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from felsight.core.arrays import FloatArray
from felsight.core.settings import Settings
from felsight.options.streaking_simulation import PulseKind
from felsight.streaking.physics.forward import PHASE_STEPS
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.pulse_shape import full_width, mean_and_rms
from felsight.streaking.simulation.xray_pulses import (
    Pulse,
    classical_pulse,
    gaussian_pulse,
    log_between,
    sase_wave,
    shortest_window_fs,
    spiky_pulse,
)

_Time = Annotated[float, Field(ge=0.01, le=1000)]

# Of a FWHM whose range is not given, as shares of the laser's period.
_USUAL_FWHM = {
    "spiky": (0.02, 0.35),
    "sase": (0.03, 0.28),
    "gaussian": (0.015, 0.15),
    "double": (0.015, 0.03),
}
_USUAL_DELAY = (0.06, 0.22)
_USUAL_SASE_BANDWIDTH_BINS = 4.0


class Beam(Settings):
    """A Beam draws the FWHM evenly in its logarithm, the delay evenly, and arrival times at random."""

    pulse: PulseKind = "spiky"
    # Of each Gaussian, or of the envelope over the spikes.
    fwhm_fs: tuple[_Time, _Time] | None = None
    delay_fs: tuple[_Time, _Time] | None = None
    # A FWHM. Without it, Gaussians are at their transform limit.
    bandwidth_ev: Annotated[float, Field(ge=0.05, le=1000)] | None = None
    # The standard deviation of the photon energy from shot to shot.
    jitter_ev: Annotated[float, Field(ge=0)] = 0.0

    def draw(self, rng: np.random.Generator, instrument: Instrument, kick_ev: float) -> Pulse:
        period = instrument.period_fs
        shortest, longest = self.fwhm_fs or period * np.array(_USUAL_FWHM[self.pulse])
        fwhm, arrival = log_between(rng.random(), shortest, longest), period * rng.random()
        if self.pulse == "spiky":
            return spiky_pulse(rng, instrument, arrival, kick_ev, fwhm)
        energy = instrument.centre_ev + self.jitter_ev * rng.standard_normal()
        if self.pulse == "sase":
            bandwidth = self.bandwidth_ev or _USUAL_SASE_BANDWIDTH_BINS * instrument.energy_step_ev
            wave = sase_wave(rng, instrument, arrival, energy, fwhm, bandwidth)
            return classical_pulse(wave, instrument, shortest_window_fs(bandwidth))
        least, most = self.delay_fs or period * np.array(_USUAL_DELAY)
        delay = rng.uniform(least, most) if self.pulse == "double" else None
        return gaussian_pulse(instrument, arrival, energy, fwhm, self.bandwidth_ev or 0.0, delay)


class PulseTruth(NamedTuple):
    """This is the truth about one pulse, or about many along a first axis of shots."""

    duration_fs: FloatArray
    rms_duration_fs: FloatArray
    arrival_fs: FloatArray
    delay_fs: FloatArray
    central_energy_ev: FloatArray
    # (energy, time), on the axes of `pulses`.
    spectrogram: FloatArray


def truth_of(pulse: Pulse, instrument: Instrument) -> PulseTruth:
    profile = pulse.density.sum(axis=1)
    arrival, rms = mean_and_rms(pulse.times_fs, profile)
    energy, _ = mean_and_rms(pulse.energies_ev, pulse.density.sum(axis=0))
    fwhm = full_width(profile) * (pulse.times_fs[1] - pulse.times_fs[0])
    steps = np.rint(pulse.times_fs / instrument.period_fs * PHASE_STEPS).astype(int) % PHASE_STEPS
    bins = np.rint((pulse.energies_ev - instrument.energy_start_ev) / instrument.energy_step_ev).astype(int)
    inside = (bins >= 0) & (bins < instrument.energy_bins)
    places = bins[inside] * PHASE_STEPS + steps[:, None]
    gridded = np.bincount(
        places.ravel(), pulse.density[:, inside].ravel(), instrument.energy_bins * PHASE_STEPS
    )
    numbers = np.array([fwhm, rms, arrival % instrument.period_fs, pulse.delay_fs, energy])
    return PulseTruth._make([*numbers, gridded.reshape(-1, PHASE_STEPS).astype(np.float32)])
