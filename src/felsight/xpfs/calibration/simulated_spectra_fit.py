"""Tune the simulation's parameters until its spectra match the measured ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from felsight.core.arrays import FloatArray
from felsight.xpfs.calibration.simulated_spectra import (
    PIXELS,
    SimulationParameters,
    SpectrumSimulation,
    forget_random_numbers,
)
from felsight.xpfs.calibration.spectrum import ChargeSpectrum, DetectorResponse


class _Freedom(NamedTuple):
    # The step for a derivative, and the width of the prior as two standard deviations.
    step: float
    prior: float
    lowest: float
    highest: float


_FREEDOM = {
    "log_gain": _Freedom(0.03, 0.5, -0.5, 0.5),
    "log_noise": _Freedom(0.04, 0.3, -0.5, 0.5),
    "pedestal": _Freedom(0.05, 0.5, -2.0, 2.0),
    "log_cloud": _Freedom(0.05, 0.4, -1.0, 1.0),
    "cloud_stretch": _Freedom(0.15, 0.4, -1.0, 1.0),
    "gain_variance": _Freedom(0.30, 0.2, 0.0, 1.44),
    "log_rate": _Freedom(0.05, 0.5, -2.0, 2.0),
    "rate_stretch": _Freedom(0.15, 0.5, -1.0, 1.0),
    "beta": _Freedom(0.15, 1.0, 0.01, 1.0),
    "correlation": _Freedom(0.1, 0.7, 0.001, 0.97),
    "within_pixel": _Freedom(0.3, 1.0, 0.0, 1.0),
    "cloud_skew": _Freedom(0.12, 0.5, -0.8, 0.8),
}
_STEP, _PRIOR, _LOWEST, _HIGHEST = np.transpose([_FREEDOM[name] for name in SimulationParameters._fields])
# Each stage finds new slopes. Its steps use these random numbers, and the later stages average the last.
_STAGES, _FIRST_SEEDS, _LATER_SEEDS = 5, ((0,), (0,)), ((1,), (1,), (1, 2, 3))
# No parameter moves further at once than this many of its steps.
_LONGEST_MOVE = 3
# No bin is trusted more closely than this, and the last of a spectrum, with its cosmic rays, this much less.
_MODEL_TOLERANCE, _OVERFLOW_ERROR_FACTOR = 0.004, 10
# A bin that misses by this many errors or more is spoilt by a real detector's quirks, and loses its say.
_QUIRK_ERRORS = 8
# Overlapping windows and an inexact simulation call for this factor, found on simulated detectors.
_ERROR_FACTOR = 5
# A relative error of the gain that needs no further stage.
_GOOD_ENOUGH = 0.004
# A trial is made long enough to move the spectra by this many errors, up to this many steps.
_TRIAL_ERRORS, _LONGEST_TRIAL = 40, 2.5


@dataclass(frozen=True)
class Match:
    response: DetectorResponse
    cloud_sigmas_px: FloatArray
    # Relative.
    gain_error: float
    spectra: list[ChargeSpectrum]
    fitted: list[FloatArray]


def _counts(simulation: SpectrumSimulation, x: FloatArray, seed: int) -> FloatArray:
    return simulation.counts(SimulationParameters(*x), seed)


def _slopes(simulation: SpectrumSimulation, x: FloatArray, moves: FloatArray, both_ways: bool) -> FloatArray:
    """Return the change of the counts with each parameter, from trials along the rows of `moves`."""
    out_of_bounds = np.abs(x + moves - (x + moves).clip(_LOWEST, _HIGHEST)).sum(axis=1) > 1e-9
    moves = np.where(out_of_bounds[:, None], -moves, moves)
    ahead = (x + moves).clip(_LOWEST, _HIGHEST)
    changes = np.array([_counts(simulation, trial, 0) for trial in ahead])
    if both_ways:
        behind = (x - moves).clip(_LOWEST, _HIGHEST)
        changes -= [_counts(simulation, trial, 0) for trial in behind]
    else:
        behind = x
        changes -= _counts(simulation, x, 0)
    return np.linalg.lstsq(ahead - behind, changes)[0].T


def match(simulation: SpectrumSimulation, hold_gain: bool, hold_pedestal: bool) -> Match:
    """Take gauss-Newton steps, with the slopes from one set of random numbers and the misfit from others."""
    measured = np.concatenate([spectrum.counts for spectrum in simulation.spectra])
    # The simulation's own shot noise adds to that of the frames. Three of its runs are averaged.
    simulation_share = simulation.spectra[0].counts.sum() / PIXELS / 3
    errors = np.sqrt((measured + 3) * (1 + simulation_share) + (_MODEL_TOLERANCE * measured) ** 2)
    ends = np.cumsum([len(spectrum.counts) for spectrum in simulation.spectra])
    errors[ends - 1] *= _OVERFLOW_ERROR_FACTOR
    held = {"log_gain": hold_gain, "pedestal": hold_pedestal}
    free = np.flatnonzero([not held.get(name) for name in SimulationParameters._fields])
    centre = np.array(SimulationParameters())
    x = np.array(SimulationParameters(gain_variance=100 * simulation.start.gain_spread**2))
    moves = np.diag(_STEP)[free]
    for stage in range(_STAGES):
        slopes = _slopes(simulation, x, moves, both_ways=stage > 0)[:, free]
        before = SimulationParameters(*x)
        for seeds in _LATER_SEEDS if stage else _FIRST_SEEDS:
            fitted = np.mean([_counts(simulation, x, seed) for seed in seeds], axis=0)
            weights = 1 / np.hypot(errors, (measured - fitted) / _QUIRK_ERRORS)
            design = np.vstack([slopes * weights[:, None], np.diag(2 / _PRIOR[free])])
            target = np.concatenate([(measured - fitted) * weights, (2 * (centre - x) / _PRIOR)[free]])
            step = scipy.optimize.lsq_linear(
                design, target, ((_LOWEST - x)[free], (_HIGHEST - x)[free]), "bvls"
            ).x
            x[free] += step * min(1, _LONGEST_MOVE / np.abs(step / _STEP[free]).max())
            x = x.clip(_LOWEST, _HIGHEST)
        found, variances = SimulationParameters(*x), np.zeros(len(x))
        variances[free] = np.diag(np.linalg.inv(design.T @ design))
        gain_error = _ERROR_FACTOR * float(np.sqrt(SimulationParameters(*variances).log_gain))
        has_settled = stage > 0 and abs(found.log_gain - before.log_gain) < gain_error / 2
        if gain_error < _GOOD_ENOUGH or has_settled:
            break
        # Along a combination that barely changes the spectra, a short trial would measure only noise.
        _, strengths, directions = np.linalg.svd(design * _STEP[free], full_matrices=False)
        lengths = np.minimum(_TRIAL_ERRORS / strengths, _LONGEST_TRIAL)
        moves = np.zeros_like(moves)
        moves[:, free] = directions * _STEP[free] * lengths[:, None]
    forget_random_numbers()
    by_spectrum = np.split(fitted + slopes @ step, ends[:-1])
    return Match(
        simulation.response(found),
        simulation.cloud_sigmas_px(found),
        gain_error,
        simulation.spectra,
        by_spectrum,
    )
