"""X-ray pulses, as the times and energies at which they free electrons."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.kinematics import FWHM_PER_SIGMA, HBAR_EV_FS

# Over one slice of time, a kick of 20 bins moves the line by less than a bin.
SLICES_A_PERIOD = 160
NODES_A_BIN = 2
# A Gaussian is followed this far, in standard deviations.
_REACH = 4.0
_MOST_SPIKES = 16
_TWO_COLOUR_SHARE = 0.15


class Pulse(NamedTuple):
    """`density` (time, energy) sums to 1. Times rise in equal steps; energies are on the window's scale."""

    times_fs: FloatArray
    energies_ev: FloatArray
    density: FloatArray
    # Between the two halves of a double pulse.
    delay_fs: float = np.nan


@compiled
def log_uniform(uniform: float, low: float, high: float) -> float:
    return low * (high / low) ** uniform


def _grid(reach: float, step: float) -> FloatArray:
    count = int(np.ceil(reach / step))
    return step * np.arange(-count, count + 1.0)


def energy_grid(sigma_ev: float, instrument: Instrument) -> FloatArray:
    reach = min(_REACH * sigma_ev, instrument.window_ev)
    return _grid(reach, min(sigma_ev, instrument.energy_step_ev / NODES_A_BIN))


def gaussian_pulse(
    instrument: Instrument,
    arrival_fs: float,
    energy_ev: float,
    fwhm_fs: float,
    bandwidth_ev: float = 0.0,
    delay_fs: float | None = None,
) -> Pulse:
    """One Gaussian, or two equal ones `delay_fs` apart. The bandwidth is at least the transform limit."""
    sigma_fs, half_delay = fwhm_fs / FWHM_PER_SIGMA, (delay_fs or 0) / 2
    sigma_ev = max(bandwidth_ev / FWHM_PER_SIGMA, HBAR_EV_FS / (2 * sigma_fs))
    times = _grid(_REACH * sigma_fs + half_delay, min(sigma_fs / 3, instrument.period_fs / SLICES_A_PERIOD))
    energies = energy_grid(sigma_ev, instrument)
    profile = sum(np.exp(-0.5 * ((times - centre) / sigma_fs) ** 2) for centre in (-half_delay, half_delay))
    density = np.outer(profile, np.exp(-0.5 * (energies / sigma_ev) ** 2))
    return Pulse(arrival_fs + times, energy_ev + energies, density / density.sum(), delay_fs or np.nan)


@compiled
def _sase_density(
    rng: np.random.Generator, times: FloatArray, energies: FloatArray, sigma_fs: float, coherence_fs: float
) -> FloatArray:
    step = times[1] - times[0]
    reach = int(2 * _REACH * coherence_fs / step)
    lags = step * np.arange(-reach, reach + 1)
    smoothing = np.exp(-((lags / coherence_fs) ** 2) / 4)
    field = np.zeros(len(times), np.complex128)
    for source in range(-reach, len(times) + reach):
        amplitude = complex(rng.standard_normal(), rng.standard_normal())
        for at in range(max(0, source - reach), min(len(times), source + reach + 1)):
            field[at] += amplitude * smoothing[at - source + reach]
    for at in range(len(times)):
        field[at] *= np.exp(-((times[at] / sigma_fs) ** 2) / 4)
    waves = np.empty((len(lags), len(energies)), np.complex128)
    for lag in range(len(lags)):
        for node in range(len(energies)):
            waves[lag, node] = np.sqrt(smoothing[lag]) * np.exp(1j * lags[lag] * energies[node] / HBAR_EV_FS)
    density = np.empty((len(times), len(energies)))
    for at in range(len(times)):
        spectrum = np.zeros(len(energies), np.complex128)
        for source in range(max(0, at - reach), min(len(times), at + reach + 1)):
            for node in range(len(energies)):
                spectrum[node] += field[source] * waves[source - at + reach, node]
        power = spectrum.real**2 + spectrum.imag**2
        scale = abs(field[at]) ** 2 / power.sum()
        for node in range(len(energies)):
            density[at, node] = scale * power[node]
    return density


def sase_pulse(
    rng: np.random.Generator,
    instrument: Instrument,
    arrival_fs: float,
    energy_ev: float,
    fwhm_fs: float,
    bandwidth_ev: float,
) -> Pulse:
    """Filtered noise under a Gaussian envelope; the two widths are those of the average pulse.

    Electrons are born as |E(t)|², each with the spectrum of the field in a short window round its birth.
    """
    sigma_fs, sigma_ev = fwhm_fs / FWHM_PER_SIGMA, bandwidth_ev / FWHM_PER_SIGMA
    coherence_fs = HBAR_EV_FS / (2 * sigma_ev)
    spike_fs = (coherence_fs**-2 + sigma_fs**-2) ** -0.5
    times = _grid((_REACH - 0.5) * sigma_fs, min(0.7 * spike_fs, instrument.period_fs / SLICES_A_PERIOD))
    energies = energy_grid(1.1 * HBAR_EV_FS / (2 * spike_fs), instrument)
    density = _sase_density(rng, times, energies, sigma_fs, coherence_fs)
    return Pulse(arrival_fs + times, energy_ev + energies, density / density.sum())


@compiled
def _add_spikes(rng: np.random.Generator, density: FloatArray, centre: float, envelope: float) -> None:
    """Spikes under one chirped envelope, in the middle of `density`. All is in slices and nodes."""
    slices, nodes = density.shape
    # Bandwidths grow with a window of more than 60 bins.
    unit = max(NODES_A_BIN, nodes / 60)
    bandwidth = 4 * unit * rng.random() ** 2
    chirp = 3 * unit * rng.standard_normal() * rng.random() ** 2
    usual_slices = log_uniform(rng.random(), 0.8, 10.0)
    usual_nodes = log_uniform(rng.random(), 0.8, 4 * unit)
    for _ in range(int(log_uniform(rng.random(), 1.0, _MOST_SPIKES + 1.0))):
        delay, height = rng.standard_normal(), rng.standard_exponential()
        when = min(max(slices / 2 + envelope * delay, 0.0), slices - 1.0)
        where = min(max(centre + chirp * delay + bandwidth * rng.standard_normal(), 0.0), nodes - 1.0)
        sigma_time = max(0.8, usual_slices * log_uniform(rng.random(), 0.7, 1.4))
        sigma_energy = max(0.8, usual_nodes * log_uniform(rng.random(), 0.7, 1.4))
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
    """A wide variety: up to 16 Gaussian spikes under a chirped envelope, at times in two colours.

    It lies anywhere in the window, but mostly where a streak of `kick_ev` stays inside.
    """
    step_fs, step_ev = instrument.period_fs / SLICES_A_PERIOD, instrument.energy_step_ev / NODES_A_BIN
    nodes = NODES_A_BIN * instrument.energy_bins
    density = np.zeros((2 * SLICES_A_PERIOD, nodes))
    for _ in range(2 if rng.random() < _TWO_COLOUR_SHARE else 1):
        room = max(nodes / 2 - kick_ev / step_ev - 8, 6.0) if rng.random() < 0.8 else nodes / 3
        centre = nodes / 2 + room * (rng.random() - rng.random())
        _add_spikes(rng, density, centre, fwhm_fs / FWHM_PER_SIGMA / step_fs)
    times = arrival_fs + step_fs * (np.arange(len(density)) - SLICES_A_PERIOD)
    energies = instrument.centre_ev + step_ev * (np.arange(nodes) - (nodes - 1) / 2)
    lit = np.flatnonzero(density.any(axis=1))
    span = slice(max(lit[0] - 1, 0), lit[-1] + 2)
    return Pulse(times[span], energies, density[span] / density.sum())
