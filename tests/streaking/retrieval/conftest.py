"""Shots made electron by electron, with none of the package's forward model."""

from dataclasses import dataclass

import numpy as np
import pytest

PERIOD_FS = 35.358


@dataclass(frozen=True)
class Experiment:
    """Electrons leave in any direction, gain the laser's push, and count where they then point at a tube."""

    kinetic_ev: float = 100.0
    kicks_ev: tuple = (12, 20)
    electrons: int = 3000
    ellipticity: float = 1.0
    tilt_deg: float = 0.0
    sense: int = 1
    angles_deg: tuple = tuple(22.5 * tube for tube in range(16))
    acceptance_deg: float = 4.0
    bins: int = 60
    step_ev: float = 1.0
    gains: object = 1.0
    offsets_ev: object = 0.0
    # Shares of all electrons, at 16 eV below and 18 eV above the photoline.
    satellite: float = 0.0
    auger: float = 0.0

    def keys(self, **more):
        return {
            "rotation": "increasing" if self.sense > 0 else "decreasing",
            "angles_deg": self.angles_deg,
            "acceptance_deg": self.acceptance_deg,
            "energy_start_ev": self.kinetic_ev - self.step_ev * (self.bins - 1) / 2,
            "energy_step_ev": self.step_ev,
            "energy_bins": self.bins,
        } | more

    def _image(self, rng, times, kick):
        count, angles = len(times), np.radians(self.angles_deg)
        energy, kind = rng.normal(self.kinetic_ev, 1.2, count), rng.random(count)
        auger = kind < self.auger
        energy[kind > 1 - self.satellite] -= 16
        energy[auger] = rng.normal(self.kinetic_ev + 18, 0.4, auger.sum())
        times = times + np.where(auger, rng.exponential(2.4, count), 0)
        # Only directions near the plane are followed. There, a push spreads them out by p / p₀.
        direction = rng.uniform(0, 2 * np.pi, count)
        emission = np.where(auger, 1 / 3, np.sin(direction) ** 2)
        tilt = np.radians(self.tilt_deg)
        phase = self.sense * 2 * np.pi * times / PERIOD_FS - tilt
        push = np.exp(1j * tilt) * (np.cos(phase) + 1j * self.ellipticity * np.sin(phase))
        final = np.sqrt(energy) * np.exp(1j * direction) + push * kick / (2 * np.sqrt(self.kinetic_ev))
        tube = np.argmax((final[:, None] * np.exp(-1j * angles)).real, axis=1)
        inside = np.abs(np.angle(final * np.exp(-1j * angles[tube]))) < np.radians(self.acceptance_deg)
        gains, offsets = (
            np.broadcast_to(values, len(angles))[tube] for values in (self.gains, self.offsets_ev)
        )
        kept = inside & (1.6 * rng.random(count) < gains * emission * np.abs(final) / np.sqrt(energy))
        measured = np.abs(final) ** 2 + offsets + rng.normal(0, 0.4, count)
        edges = self.kinetic_ev + self.step_ev * (np.arange(self.bins + 1) - self.bins / 2)
        return np.histogram2d(measured[kept], tube[kept], (edges, np.arange(len(angles) + 1)))[0]

    def shots(self, count, times_fs, seed=0):
        """Images, kicks and arrival times. `times_fs(rng, n)` draws times of birth about the arrival."""
        rng = np.random.default_rng(seed)
        kicks, arrivals = rng.uniform(*self.kicks_ev, count), rng.uniform(0, PERIOD_FS, count)
        born = int(self.electrons * 3.2 * 180 / (len(self.angles_deg) * self.acceptance_deg))
        images = [
            self._image(rng, arrival + times_fs(rng, born), kick)
            for kick, arrival in zip(kicks, arrivals, strict=True)
        ]
        return np.array(images), kicks, arrivals


@pytest.fixture(scope="session")
def experiment():
    return Experiment
