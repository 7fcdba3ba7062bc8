"""Compute a coherent pulse's image, with the fringes between electrons born at different times.

In the strong-field approximation, with the pulse's envelope ℰ and the dipole d, a tube's amplitude is

    b(p) = ∫ dt ℰ(t) d(t) exp(i S / ħ),   S = ∫ dt (|p − a|²/2 − E₀) = (p²/2 − E₀) t − p ∫a∥ dt + ∫|a|²/2 dt.

It holds the photoline alone, along each tube's axis.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import fft, ifft, next_fast_len

from felsight.core.arrays import Array, ComplexArray, FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.kinematics import HBAR_EV_FS, momentum, streaked_electron
from felsight.streaking.simulation.images import Streaking, empty_cells, measured_image, push_at
from felsight.streaking.simulation.xray_pulses import Wave

_PLANCK_EV_FS = 2 * np.pi * HBAR_EV_FS
# A tube's spectrum is followed this many rms bandwidths past the least and the most streaked energy.
_REACH = 4.5
# Below this share of the line's kinetic energy, no electron is followed.
_SLOWEST_SHARE = 0.01
# A line above the window's centre is kicked by up to this many times the stated kick.
_LARGEST_KICK_SHARE = 1.3


class _Path(NamedTuple):
    """This holds, by time, the pulse's field, the laser's push a as x + iy, and ∫a dt and ∫|a|²/2 dt.

    Times and integrals count from the middle of the pulse, which keeps the phases small.
    """

    times_fs: FloatArray
    field: ComplexArray
    pushes: ComplexArray
    drifts: ComplexArray
    ponderomotive: FloatArray


def _finely_sampled(wave: Wave, kick_ev: float, instrument: Instrument) -> tuple[FloatArray, ComplexArray]:
    """Return times and field, in steps so short that no alias of the streaked line falls on the line."""
    step_fs, length = wave.times_fs[1] - wave.times_fs[0], next_fast_len(len(wave.field))
    # A circular field sweeps two kicks at most.
    swept_kicks = min(2.0, 2 * np.pi * float(np.ptp(wave.times_fs)) / instrument.period_fs)
    width_ev = _LARGEST_KICK_SHARE * kick_ev * swept_kicks + 2 * _REACH * wave.sigma_ev
    finer = max(length, next_fast_len(int(length * step_fs * width_ev / _PLANCK_EV_FS)))
    spectrum = np.insert(fft(wave.field, length), np.full(finer - length, length // 2), 0)
    return wave.times_fs[0] + step_fs * length / finer * np.arange(finer), ifft(spectrum)


@compiled
def _pushes(times_fs: FloatArray, laser: Streaking) -> ComplexArray:
    pushes = np.empty(len(times_fs), np.complex128)
    for at in range(len(times_fs)):
        pushes[at] = push_at(laser, times_fs[at])
    return pushes


def _path(times_fs: FloatArray, field: ComplexArray, laser: Streaking) -> _Path:
    pushes, middle = _pushes(times_fs, laser), len(times_fs) // 2
    between = (pushes[1:] + pushes[:-1]) / 2

    def integral(values: Array) -> Array:
        running = np.concatenate([[0], np.cumsum(values * np.diff(times_fs))])
        return running - running[middle]

    ponderomotive = integral(np.abs(between) ** 2 / 2)
    return _Path(times_fs - times_fs[middle], field, pushes, integral(between), ponderomotive)


@compiled
def _emitted(
    path: _Path, turn: complex, axis: complex, kinetic_ev: float, beta2: float
) -> tuple[ComplexArray, float, float]:
    """Return ℰ(t) d(t) for one tube, and the least and the most energy that its electrons get."""
    amplitudes, lowest, highest = path.field.copy(), np.inf, 0.0
    for at in range(len(amplitudes)):
        seen = path.pushes[at] * turn
        shift, yielded = streaked_electron(kinetic_ev, seen.real, seen.imag, axis.real, axis.imag, beta2)
        final_ev = max(kinetic_ev + shift, _SLOWEST_SHARE * kinetic_ev)
        # The sum over energies brings back the factor p / r of the classical yield, and r / p = 1 − a∥ / p.
        amplitudes[at] *= np.sqrt(yielded * max(1 - seen.real / momentum(final_ev), 0))
        lowest, highest = min(lowest, final_ev), max(highest, final_ev)
    return amplitudes, lowest, highest


@compiled
def _terms(
    path: _Path, amplitudes: ComplexArray, turn: complex, kinetic_ev: float, first: float, step: float
) -> FloatArray:
    """Return the rows that `_powers` takes, from the momentum `first` on."""
    terms = np.empty((6, len(amplitudes)), np.float32)
    for at in range(len(amplitudes)):
        time, drift = path.times_fs[at], (path.drifts[at] * turn).real
        action = (first**2 / 2 - kinetic_ev) * time - first * drift + path.ponderomotive[at]
        term = amplitudes[at] * np.exp(1j * action / HBAR_EV_FS)
        to_next = step * ((first + step / 2) * time - drift) / HBAR_EV_FS
        bend = step**2 * time / HBAR_EV_FS
        terms[0, at], terms[1, at] = term.real, term.imag
        terms[2, at], terms[3, at] = np.cos(to_next), np.sin(to_next)
        terms[4, at], terms[5, at] = np.cos(bend), np.sin(bend)
    return terms


@compiled
def _powers(terms: FloatArray, momenta: int) -> FloatArray:
    """Return |Σ over time|² at momenta in equal steps, along which each term's phase is a parabola.

    `terms` holds, by time, the real and imaginary parts of the first term, its turn to the next momentum, and
    the turn of that turn. It is used up.
    """
    powers = np.empty(momenta)
    real, imaginary, turn_real, turn_imaginary = terms[0], terms[1], terms[2], terms[3]
    bend_real, bend_imaginary = terms[4], terms[5]
    for index in range(momenta):
        total_real = total_imaginary = np.float32(0)
        for at in range(len(real)):
            x, y, cos, sin = real[at], imaginary[at], turn_real[at], turn_imaginary[at]
            total_real, total_imaginary = total_real + x, total_imaginary + y
            real[at], imaginary[at] = x * cos - y * sin, x * sin + y * cos
            turn_real[at] = cos * bend_real[at] - sin * bend_imaginary[at]
            turn_imaginary[at] = cos * bend_imaginary[at] + sin * bend_real[at]
        powers[index] = total_real**2 + total_imaginary**2
    return powers


@compiled
def _spread(cells: FloatArray, middle: float, width: float, density: float) -> None:
    """Add a band of electrons that is no wider than a cell."""
    cell = int(np.floor(middle - width / 2 + 0.5))
    if 0 <= cell < len(cells) - 1:
        beyond = max(middle + width / 2 - (cell + 0.5), 0)
        cells[cell] += density * (width - beyond)
        cells[cell + 1] += density * beyond


@compiled
def _gather(
    cells: FloatArray,
    angles_rad: FloatArray,
    path: _Path,
    kinetic_ev: float,
    reach_ev: float,
    beta2: float,
    laser: Streaking,
) -> None:
    """Fill `cells` (tube, cell)."""
    finest_fringe_ev = _PLANCK_EV_FS / (len(path.field) * (path.times_fs[1] - path.times_fs[0]))
    for tube in range(len(cells)):
        turn, axis = np.exp(-1j * angles_rad[tube]), np.exp(1j * (angles_rad[tube] - laser.polarisation_rad))
        amplitudes, lowest_ev, highest_ev = _emitted(path, turn, axis, kinetic_ev, beta2)
        first = momentum(max(lowest_ev - reach_ev, _SLOWEST_SHARE * kinetic_ev))
        last = momentum(highest_ev + reach_ev)
        # A step in momentum spans dE = p dp.
        step = min(laser.cell_ev, finest_fringe_ev) / last
        powers = _powers(
            _terms(path, amplitudes, turn, kinetic_ev, first, step), int((last - first) / step) + 1
        )
        for index in range(len(powers)):
            final = first + index * step
            middle = (final**2 / 2 - laser.first_cell_ev) / laser.cell_ev
            _spread(cells[tube], middle, final * step / laser.cell_ev, powers[index])


def coherent_image(wave: Wave, kick_ev: float, instrument: Instrument) -> FloatArray:
    """Return the image as `images.expected_image` does, but with interference."""
    laser, cells = Streaking.of(instrument, kick_ev), empty_cells(instrument)
    path = _path(*_finely_sampled(wave, kick_ev, instrument), laser)
    kinetic_ev, reach_ev = instrument.kinetic_ev(wave.energy_ev), _REACH * wave.sigma_ev
    _gather(cells, instrument.angles_rad, path, kinetic_ev, reach_ev, float(instrument.beta2), laser)
    return measured_image(cells, instrument)
