"""Add the noise of a real ring: counted electrons, their pulse heights, and what electronics add."""

from typing import Annotated

import numpy as np
from pydantic import Field

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled
from felsight.core.settings import Settings


class Noise(Settings):
    """Noise stands between the streaked spectrum and the recorded one. Amplitudes are in electrons."""

    electrons: Annotated[float, Field(ge=0, le=1e7)] = 1000
    pulse_height_spread: Annotated[float, Field(ge=0, le=1)] = 0.0
    # Unstreaked electrons, as a fraction of the signal.
    background: Annotated[float, Field(ge=0, le=10)] = 0.0
    electronic: Annotated[float, Field(ge=0)] = 0.0
    spike_probability: Annotated[float, Field(ge=0, le=1)] = 0.0
    gain_spread: Annotated[float, Field(ge=0, le=1)] = 0.0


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
                # From half to three times the shot's brightest pixel.
                charge += tallest * (0.5 + 2.5 * rng.random())
            recorded[e, tube] = gains[tube] * charge
            if electronic:
                recorded[e, tube] += electronic * rng.standard_normal()
    return recorded


def record(rng: np.random.Generator, image: FloatArray, noise: Noise, gains: FloatArray) -> FloatArray:
    """Return a noisy shot of an image that sums to 1. Without noise it is `noise.electrons` × image."""
    # Background falls toward higher energies, by up to e² over the window.
    falling = np.exp(-rng.random() * np.linspace(0, 2, len(image)))[:, None]
    expected = noise.electrons * (image + noise.background * falling / (falling.mean() * image.size))
    return _record(rng, expected, gains, noise.pulse_height_spread, noise.electronic, noise.spike_probability)
