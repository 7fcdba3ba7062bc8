from dataclasses import dataclass

import numpy as np
import pytest
from scipy.signal import fftconvolve

from felsight.streaking import Instrument
from felsight.streaking.physics.tube import Tube

# Hits are placed on a grid this much finer than the samples.
FINE = 8


@dataclass(frozen=True)
class Electronics:
    """Sixteen tubes and their digitiser. An electron has an area of `charge`, and points downward."""

    tail: float = 0.0
    ringing: float = 0.0
    echo: float = 0.0
    pattern: float = 0.0
    prompt: float = 0.0
    noise: float = 2.0
    charge: float = 60.0
    sigma: float = 1.1
    samples: int = 640
    c = 5e6 + 4e4 * np.arange(16)
    t0 = 40.0 + 0.7 * np.arange(16)
    e0 = 250.0

    @property
    def instrument(self):
        tubes = [Tube(c=c, e0=self.e0, t0=t0) for c, t0 in zip(self.c, self.t0, strict=True)]
        return Instrument(energy_start_ev=280, ellipticity=1, rotation="increasing", tubes=tubes)

    @property
    def baseline_pattern(self):
        pattern = self.pattern * np.random.default_rng(7).standard_normal((16, 16))
        return pattern - pattern.mean(axis=1, keepdims=True)

    @property
    def response(self):
        """From 10 samples before the hit. Its area is 1."""
        t = np.arange(-10 * FINE, 60 * FINE) / FINE
        after = self.tail / 8 * np.exp(-t / 8) + self.ringing * np.exp(-t / 10) * np.sin(t / 1.2)
        taps = (t == 0) + self.echo * (t == 21) + (t > 0) * after / FINE
        shape = np.convolve(taps, np.exp(-0.5 * (t[: 20 * FINE + 1] / self.sigma) ** 2))[10 * FINE :][
            : len(t)
        ]
        return FINE * shape / shape.sum()

    def from_electrons(self, shots, shot, tube, energy_ev):
        rng, hits = np.random.default_rng(0), np.zeros((shots, 16, self.samples * FINE), np.float32)
        time = self.t0[tube] + np.sqrt(self.c[tube] / (energy_ev - self.e0))
        np.add.at(hits, (shot, tube, np.rint(time * FINE).astype(int)), rng.gamma(9, 1 / 9, len(shot)))
        hits[:, np.arange(16), np.rint(self.t0 * FINE).astype(int)] += self.prompt * rng.uniform(
            0.5, 1.5, (shots, 1)
        )
        signal = fftconvolve(hits, self.response[None, None].astype(np.float32), axes=2)
        signal = signal[..., 10 * FINE :: FINE][..., : self.samples]
        noise = self.noise * rng.standard_normal(signal.shape, np.float32)
        pattern = np.tile(self.baseline_pattern, self.samples // 16)
        return np.rint(300 + pattern + noise - self.charge * signal).astype(np.int16)

    def from_images(self, images):
        shot, energy, tube = np.repeat(np.nonzero(images), images[images > 0].astype(int), axis=1)
        within_bin = np.random.default_rng(0).uniform(-0.5, 0.5, len(shot))
        return self.from_electrons(len(images), shot, tube, 280 + energy + within_bin)


@pytest.fixture(scope="session")
def electronics():
    return Electronics
