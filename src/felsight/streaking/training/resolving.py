"""Measure what a ring can resolve: the errors of durations, and how well their intervals cover."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.retrieval.baseline import read_by_pacman
from felsight.streaking.retrieval.fitter import PulseFitter
from felsight.streaking.retrieval.reading import PulseReading
from felsight.streaking.simulation.beam import Beam
from felsight.streaking.simulation.physical import Noise
from felsight.streaking.simulation.shots import joined_shots, simulate_batches

_SASE = Beam(pulse="sase")
# Of the laser's period: 0.3 fs at 10.6 µm, which few rings resolve.
_SHORT_PULSE = 0.0085


class DurationScores(NamedTuple):
    """These score SASE pulses. An error is the median over all shots; coverage is of the trusted ones."""

    trusted: float
    kick_error_ev: float
    # Relative.
    rms_duration_error: float
    rms_duration_coverage: float
    duration_coverage: float
    # The median upper limit on the FWHM of a very short pulse.
    upper_limit_fs: float
    # The fit's and PACMAN's, on the first shots alone.
    same_shots_error: float
    pacman_error: float


def _median(values: Sequence[float] | FloatArray) -> float:
    return float(np.median(values)) if len(values) else np.nan


def _relative_errors(readings: list[PulseReading], true: FloatArray) -> FloatArray:
    return np.abs(np.array([reading.rms_duration.value for reading in readings]) / true[: len(readings)] - 1)


def _coverage(readings: list[PulseReading], name: str, true: FloatArray) -> float:
    intervals = [
        (getattr(one, name), value) for one, value in zip(readings, true, strict=True) if not one.flags
    ]
    held = [interval.low <= value <= interval.high for interval, value in intervals]
    return float(np.mean(held)) if held else np.nan


def scores(
    ring: Instrument, electrons: float, kick_ev: float, shots: int, pacman_shots: int, seed: int
) -> DurationScores:
    """Score a ring whose calibration is known, with counted electrons and no background."""
    fitter = PulseFitter(ring, max(ring.usual_largest_kick_ev, 1.1 * kick_ev))
    healthy = np.zeros(ring.shape[1], bool)
    short = Beam(pulse="gaussian", fwhm_fs=(max(_SHORT_PULSE * ring.period_fs, 0.01),) * 2)
    noise, kicks = Noise(electrons=electrons), (kick_ev, kick_ev)
    run, short_run = (
        joined_shots(simulate_batches(count, noise, ring, kicks, seed=seed, beam=beam, pulse_seed=seed))
        for count, beam in ((shots, _SASE), (1 + shots // 4, short))
    )
    assert run.truth
    readings = [fitter.read(image, healthy) for image in run.noisy]
    baseline = [read_by_pacman(fitter, image, healthy) for image in run.noisy[:pacman_shots]]
    errors = _relative_errors(readings, run.truth.rms_duration_fs)
    return DurationScores(
        trusted=float(np.mean([not reading.flags for reading in readings])),
        kick_error_ev=_median([abs(reading.kick.value - kick_ev) for reading in readings]),
        rms_duration_error=_median(errors),
        rms_duration_coverage=_coverage(readings, "rms_duration", run.truth.rms_duration_fs),
        duration_coverage=_coverage(readings, "duration", run.truth.duration_fs),
        upper_limit_fs=_median([fitter.read(image, healthy).duration.high for image in short_run.noisy]),
        same_shots_error=_median(errors[:pacman_shots]),
        pacman_error=_median(_relative_errors(baseline, run.truth.rms_duration_fs)),
    )
