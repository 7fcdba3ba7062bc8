"""Shots as a real ring records them: spiky pulses, counted electrons, and what electronics add."""

from typing import Annotated

import numpy as np
from pydantic import Field

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled
from felsight.core.settings import Settings
from felsight.streaking.physics.forward import PHASE_STEPS, add_streaks
from felsight.streaking.simulation.xray_pulses import log_uniform

# The widest envelope of a simulated run, as a standard deviation in phase steps.
LONGEST_STEPS = 12.0


class Noise(Settings):
    """What stands between the streaked spectrum and the recorded one. Amplitudes are in electrons."""

    electrons: Annotated[float, Field(ge=0, le=1e7)] = 1000
    pulse_height_spread: Annotated[float, Field(ge=0, le=1)] = 0.0
    # Unstreaked electrons, as a fraction of the signal.
    background: Annotated[float, Field(ge=0, le=10)] = 0.0
    electronic: Annotated[float, Field(ge=0)] = 0.0
    spike_probability: Annotated[float, Field(ge=0, le=1)] = 0.0
    gain_spread: Annotated[float, Field(ge=0, le=1)] = 0.0


@compiled
def random_pulse(rng: np.random.Generator, bins: int, kick_bins: float, longest: float) -> FloatArray:
    """A spectrogram (phase, energy): up to 16 spikes under a chirped envelope, at times in two colours.

    `longest` bounds the envelope's standard deviation, in phase steps.
    """
    spectra = np.zeros((PHASE_STEPS, bins), np.float32)
    scale = max(1.0, bins / 60)
    for _ in range(2 if rng.random() < 0.15 else 1):
        room = max(bins / 2 - kick_bins - 4, 3.0) if rng.random() < 0.8 else bins / 3
        centre = bins / 2 + room * (rng.random() - rng.random())
        arrival = PHASE_STEPS * rng.random()
        duration = longest * log_uniform(rng.random(), 0.06, 1.0)
        bandwidth = 4 * scale * rng.random() ** 2
        chirp = 3 * scale * rng.standard_normal() * rng.random() ** 2
        spike_time = log_uniform(rng.random(), 0.4, 5.0)
        spike_energy = log_uniform(rng.random(), 0.4, 4.0 * scale)
        for _ in range(int(log_uniform(rng.random(), 1.0, 17.0))):
            delay, height = rng.standard_normal(), rng.standard_exponential()
            when = arrival + duration * delay
            where = centre + chirp * delay + bandwidth * rng.standard_normal()
            sigma_time = max(0.4, spike_time * log_uniform(rng.random(), 0.7, 1.4))
            sigma_energy = max(0.4, spike_energy * log_uniform(rng.random(), 0.7, 1.4))
            where = min(max(where, 0.0), bins - 1.0)
            line = np.exp(-0.5 * np.minimum(((np.arange(bins) - where) / sigma_energy) ** 2, 60.0))
            for step in range(int(when - 4 * sigma_time), int(when + 4 * sigma_time) + 2):
                weight = height * np.exp(-0.5 * ((step - when) / sigma_time) ** 2)
                row = spectra[step % PHASE_STEPS]
                for e in range(bins):
                    row[e] += weight * line[e]
    return spectra / spectra.sum()


def streaked(spectra: FloatArray, shifts: FloatArray, weights: FloatArray) -> FloatArray:
    """The image (energy, detector) of a spectrogram (phase, energy), scaled to sum to 1."""
    tubes = np.zeros((len(weights), spectra.shape[1]), np.float32)
    add_streaks(spectra, shifts, tubes)
    image = tubes.T * weights
    return image / max(image.sum(), 1e-30)


def tube_gains(rng: np.random.Generator, tubes: int, spread: float) -> FloatArray:
    gains = np.exp(spread * rng.standard_normal(tubes))
    return gains / gains.mean()


@compiled
def _record(
    rng: np.random.Generator,
    expected: FloatArray,
    gains: FloatArray,
    height_spread: float,
    electronic: float,
    spike_probability: float,
) -> FloatArray:
    recorded = np.empty(expected.shape, np.float32)
    tallest = max(expected.max(), 1.0)
    for e in range(expected.shape[0]):
        for tube in range(expected.shape[1]):
            charge = float(rng.poisson(expected[e, tube]))
            if charge > 0 and height_spread > 0:
                charge = rng.standard_gamma(charge / height_spread**2) * height_spread**2
            if spike_probability > 0 and rng.random() < spike_probability:
                charge += tallest * (0.5 + 2.5 * rng.random())
            recorded[e, tube] = gains[tube] * charge + (
                electronic * rng.standard_normal() if electronic else 0
            )
    return recorded


def record(rng: np.random.Generator, image: FloatArray, noise: Noise, gains: FloatArray) -> FloatArray:
    """One noisy shot from an image that sums to 1. Its clean counterpart is `noise.electrons` × image."""
    falling = np.exp(-rng.random() * np.linspace(0, 2, len(image)))[:, None]
    expected = noise.electrons * (image + noise.background * falling / (falling.mean() * image.size))
    return _record(rng, expected, gains, noise.pulse_height_spread, noise.electronic, noise.spike_probability)
