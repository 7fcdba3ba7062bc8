"""Model X-ray pulses, as the times and energies at which they free electrons."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from felsight.core.arrays import ComplexArray, FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.kinematics import FWHM_PER_SIGMA, HBAR_EV_FS

# Over one slice of time, a kick of 20 bins moves the line by less than a bin. For more, `images` cuts finer.
SLICES_PER_PERIOD = 160
NODES_PER_BIN = 2
# A Gaussian is followed this far, in standard deviations.
_REACH = 4.0
_MOST_SPIKES = 16
_TWO_COLOUR_SHARE = 0.15


class Pulse(NamedTuple):
    """A Pulse's `density` (time, energy) sums to 1. Times are even; energies are on the window's scale."""

    times_fs: FloatArray
    energies_ev: FloatArray
    density: FloatArray
    # Between the two halves of a double pulse.
    delay_fs: float = np.nan


class Wave(NamedTuple):
    """A Wave is a pulse's complex envelope ℰ, at evenly rising times, round a carrier of `energy_ev`."""

    times_fs: FloatArray
    field: ComplexArray
    energy_ev: float
    # The rms width of its average spectrum.
    sigma_ev: float


@compiled
def log_between(share: float, low: float, high: float) -> float:
    return low * (high / low) ** share


def _grid(reach: float, step: float) -> FloatArray:
    count = int(np.ceil(reach / step))
    return step * np.arange(-count, count + 1.0)


def energy_grid(sigma_ev: float, instrument: Instrument) -> FloatArray:
    reach = min(_REACH * sigma_ev, instrument.window_ev)
    return _grid(reach, min(sigma_ev, instrument.energy_step_ev / NODES_PER_BIN))


def gaussian_pulse(
    instrument: Instrument,
    arrival_fs: float,
    energy_ev: float,
    fwhm_fs: float,
    bandwidth_ev: float = 0.0,
    delay_fs: float | None = None,
) -> Pulse:
    """Return one Gaussian, or two `delay_fs` apart. The bandwidth is at least the transform limit."""
    sigma_fs, half_delay = fwhm_fs / FWHM_PER_SIGMA, (delay_fs or 0) / 2
    sigma_ev = max(bandwidth_ev / FWHM_PER_SIGMA, HBAR_EV_FS / (2 * sigma_fs))
    times = _grid(_REACH * sigma_fs + half_delay, min(sigma_fs / 3, instrument.period_fs / SLICES_PER_PERIOD))
    energies = energy_grid(sigma_ev, instrument)
    profile = sum(np.exp(-0.5 * ((times - centre) / sigma_fs) ** 2) for centre in (-half_delay, half_delay))
    density = np.outer(profile, np.exp(-0.5 * (energies / sigma_ev) ** 2))
    return Pulse(arrival_fs + times, energy_ev + energies, density / density.sum(), delay_fs or np.nan)


@compiled
def _filtered_noise(rng: np.random.Generator, samples: int, coherence_steps: float) -> ComplexArray:
    reach = int(2 * _REACH * coherence_steps)
    smoothing = np.exp(-((np.arange(-reach, reach + 1) / coherence_steps) ** 2) / 4)
    field = np.zeros(samples, np.complex128)
    for source in range(-reach, samples + reach):
        amplitude = complex(rng.standard_normal(), rng.standard_normal())
        for at in range(max(0, source - reach), min(samples, source + reach + 1)):
            field[at] += amplitude * smoothing[at - source + reach]
    return field


def sase_wave(
    rng: np.random.Generator,
    instrument: Instrument,
    arrival_fs: float,
    energy_ev: float,
    fwhm_fs: float,
    bandwidth_ev: float,
) -> Wave:
    """Return filtered noise under a Gaussian envelope; the two widths are those of the average pulse."""
    sigma_fs, coherence_fs = fwhm_fs / FWHM_PER_SIGMA, HBAR_EV_FS * FWHM_PER_SIGMA / (2 * bandwidth_ev)
    spike_fs = (coherence_fs**-2 + sigma_fs**-2) ** -0.5
    step_fs = min(0.7 * spike_fs, instrument.period_fs / SLICES_PER_PERIOD)
    times = _grid((_REACH - 0.5) * sigma_fs, step_fs)
    field = _filtered_noise(rng, len(times), coherence_fs / step_fs) * np.exp(-((times / sigma_fs) ** 2) / 4)
    return Wave(arrival_fs + times, field, energy_ev, HBAR_EV_FS / (2 * spike_fs))


def _windowed_spectra(wave: Wave, detunings_ev: FloatArray, window_fs: float) -> FloatArray:
    """Return the field's power spectrum in a Gaussian window round each time, as (time, energy)."""
    step = wave.times_fs[1] - wave.times_fs[0]
    reach = min(int(np.sqrt(2) * _REACH * window_fs / step), len(wave.field))
    lags = step * np.arange(-reach, reach + 1)[:, None]
    tones = np.exp(-((lags / window_fs) ** 2) / 4 + 1j * lags * detunings_ev / HBAR_EV_FS)
    nearby = np.ascontiguousarray(sliding_window_view(np.pad(wave.field, reach), len(lags)))
    spectra = nearby @ tones
    return spectra.real**2 + spectra.imag**2


def classical_pulse(wave: Wave, instrument: Instrument, window_fs: float) -> Pulse:
    """Return electrons that are born as |ℰ(t)|², each with the spectrum of the field round its birth.

    `window_fs` is the rms length of what "round" takes in. A longer one keeps finer spectral spikes.
    """
    detunings = energy_grid(1.1 * wave.sigma_ev, instrument)
    spectra = _windowed_spectra(wave, detunings, window_fs)
    density = spectra * (np.abs(wave.field) ** 2 / spectra.sum(axis=1))[:, None]
    return Pulse(wave.times_fs, wave.energy_ev + detunings, density / density.sum())


def shortest_window_fs(bandwidth_ev: float) -> float:
    """Return √2 coherence times, which show a SASE pulse's spikes in time and few of those in energy."""
    return HBAR_EV_FS * FWHM_PER_SIGMA / (np.sqrt(2) * bandwidth_ev)


@compiled
def _add_spikes(rng: np.random.Generator, density: FloatArray, centre: float, envelope: float) -> None:
    """Add spikes under one chirped envelope to the middle of `density`. All is in slices and nodes."""
    slices, nodes = density.shape
    # Bandwidths grow with a window of more than 60 bins.
    unit = max(NODES_PER_BIN, nodes / 60)
    bandwidth = 4 * unit * rng.random() ** 2
    chirp = 3 * unit * rng.standard_normal() * rng.random() ** 2
    usual_slices = log_between(rng.random(), 0.8, 10.0)
    usual_nodes = log_between(rng.random(), 0.8, 4 * unit)
    for _ in range(int(log_between(rng.random(), 1.0, _MOST_SPIKES + 1.0))):
        delay, height = rng.standard_normal(), rng.standard_exponential()
        when = min(max(slices / 2 + envelope * delay, 0.0), slices - 1.0)
        where = min(max(centre + chirp * delay + bandwidth * rng.standard_normal(), 0.0), nodes - 1.0)
        sigma_time = max(0.8, usual_slices * log_between(rng.random(), 0.7, 1.4))
        sigma_energy = max(0.8, usual_nodes * log_between(rng.random(), 0.7, 1.4))
        first = max(0, int(where - _REACH * sigma_energy))
        line = np.empty(min(nodes, int(where + _REACH * sigma_energy) + 2) - first)
        for node in range(len(line)):
            line[node] = np.exp(-0.5 * ((first + node - where) / sigma_energy) ** 2)
        for at in range(
            max(0, int(when - _REACH * sigma_time)), min(slices, int(when + _REACH * sigma_time) + 2)
        ):
            weight = height * np.exp(-0.5 * ((at - when) / sigma_time) ** 2)
            for node in range(len(line)):
                density[at, first + node] += weight * line[node]


def spiky_pulse(
    rng: np.random.Generator, instrument: Instrument, arrival_fs: float, kick_ev: float, fwhm_fs: float
) -> Pulse:
    """Return up to 16 Gaussian spikes under a chirped envelope, at times in two colours.

    It lies anywhere in the window, but mostly where a streak of `kick_ev` stays inside.
    """
    step_fs, step_ev = instrument.period_fs / SLICES_PER_PERIOD, instrument.energy_step_ev / NODES_PER_BIN
    nodes = NODES_PER_BIN * instrument.energy_bins
    density = np.zeros((2 * SLICES_PER_PERIOD, nodes))
    for _ in range(2 if rng.random() < _TWO_COLOUR_SHARE else 1):
        room = max(nodes / 2 - kick_ev / step_ev - 8, 6.0) if rng.random() < 0.8 else nodes / 3
        centre = nodes / 2 + room * (rng.random() - rng.random())
        _add_spikes(rng, density, centre, fwhm_fs / FWHM_PER_SIGMA / step_fs)
    times = arrival_fs + step_fs * (np.arange(len(density)) - SLICES_PER_PERIOD)
    energies = instrument.centre_ev + step_ev * (np.arange(nodes) - (nodes - 1) / 2)
    lit = np.flatnonzero(density.any(axis=1))
    span = slice(max(lit[0] - 1, 0), lit[-1] + 2)
    return Pulse(times[span], energies, density[span] / density.sum())
