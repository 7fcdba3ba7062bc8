"""The range of instruments and of noise that a model for real data is trained and scored on."""

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.streaking.physics.forward import emission, streak_pattern
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.simulation.physical import (
    Noise,
    log_uniform,
    random_pulse,
    record,
    streaked,
    tube_gains,
)

# How far an uneven ring's emission peak may lie from the angle that its model was trained for.
POLARISATION_TOLERANCE_DEG = 15.0


def _often(rng: np.random.Generator, probability: float, usual: float, otherwise: float) -> float:
    return usual if rng.random() < probability else otherwise


def varied_image(rng: np.random.Generator, ring: Instrument) -> FloatArray:
    """A noiseless image on this ring's tubes and bins, under any laser and any target gas."""
    angles, bins = ring.angles_rad, ring.energy_bins
    if ring.is_even:
        off_tube = _often(rng, 0.5, 0, rng.uniform(-np.pi, np.pi) / len(angles))
        peak = angles[rng.integers(len(angles))] + off_tube
    else:
        peak = np.radians(ring.polarisation_deg + POLARISATION_TOLERANCE_DEG * rng.triangular(-1.3, 0, 1.3))
    beta2 = _often(rng, 0.6, ring.beta2, rng.triangular(-1, 2, 2))
    ellipticity = _often(rng, 0.4, 1, _often(rng, 0.1, ring.ellipticity, rng.triangular(0.5, 1, 1)))
    field = "paper" if rng.random() < 0.4 else "projection"
    pattern = streak_pattern(angles, ellipticity, rng.uniform(0, np.pi), field)
    kick = bins * rng.random() * _often(rng, 0.9, 0.5, 0.9)
    # An electron of energy E also gains κ²/4E · cos 2(α − φ), which the paper's model leaves out.
    curvature = _often(rng, 0.4, 0, 0.05 * rng.random()) * kick**2 / bins
    shifts = kick * pattern + curvature * (2 * pattern**2 - 1)
    return streaked(random_pulse(rng, bins, kick, 25.0), shifts, emission(angles, peak, beta2))


def varied_noise(rng: np.random.Generator, pixels: int) -> Noise:
    fewest, most = ((50.0, 2e5), (200.0, 5e3), (2e4, 2e5))[rng.choice(3, p=(0.55, 0.25, 0.2))]
    electrons = log_uniform(rng.random(), fewest, most)
    loudest = max(0.7, 0.4 * electrons / pixels)
    return Noise.model_construct(
        electrons=electrons,
        pulse_height_spread=_often(rng, 0.5, 0, rng.uniform(0, 0.7)),
        background=_often(rng, 0.5, 0, log_uniform(rng.random(), 0.005, 0.4)),
        electronic=_often(rng, 0.5, 0, log_uniform(rng.random(), 0.02, loudest)),
        spike_probability=_often(rng, 0.7, 0, log_uniform(rng.random(), 1e-3, 3e-2)),
        gain_spread=_often(rng, 0.4, 0, rng.uniform(0, 0.2)),
    )


def varied_shots(rng: np.random.Generator, shots: int, ring: Instrument) -> tuple[FloatArray, ...]:
    """Noisy and clean images in electrons, and each shot's noise variance.

    One in 30 has noise but no beam.
    """
    noisy, clean = np.empty((2, shots, *ring.shape), np.float32)
    variances = np.empty(shots, np.float32)
    for shot in range(shots):
        image, noise = varied_image(rng, ring), varied_noise(rng, noisy[0].size)
        if rng.random() < 1 / 30:
            image[:] = 0
            noise = noise.model_copy(update={"electronic": _often(rng, 0.2, noise.electronic, 0.3)})
        noisy[shot] = record(rng, image, noise, tube_gains(rng, image.shape[1], noise.gain_spread))
        # What is left of a baseline after its removal.
        noisy[shot] += noise.electronic * _often(rng, 0.6, 0, 0.3) * rng.standard_normal(image.shape[1])
        clean[shot] = noise.electrons * image
        variances[shot] = (
            noise.electrons / image.size * (1 + noise.pulse_height_spread**2) + noise.electronic**2
        )
        # Some of the tubes' gains can never be told from the emission pattern.
        variances[shot] += 0.3 * noise.gain_spread**2 * (clean[shot] ** 2).mean()
    return noisy, clean, variances
