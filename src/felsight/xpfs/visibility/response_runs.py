"""Simulated light through a real counter, tallied in groups and cached on disk."""

import hashlib
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.cache import cached_array
from felsight.core.devices import CPU
from felsight.xpfs.counting.counter import Counter
from felsight.xpfs.physics import speckle
from felsight.xpfs.physics.patches import padded
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.visibility.moments import frame_moments

GROUPS, SIDE = 16, 84
_EDGE, _REUSE = 2, 8
# Lone photons stand this many cells apart.
LONE_PITCH = 5
CELLS = GROUPS * (SIDE - 2 * _EDGE) ** 2


@dataclass(frozen=True)
class Source:
    """One kind of light at one k̄. "correlated" has `modes` modes of speckle that is `size` cells across."""

    kind: Literal["poisson", "independent", "correlated", "lone"]
    kbar: float
    modes: int = 1
    size: float = 1.0

    @property
    def over(self) -> int:
        return speckle.oversampling(self.size) if self.kind == "correlated" else 1

    def intensity(self, rng: np.random.Generator) -> FloatArray:
        grid = (SIDE * self.over,) * 2
        if self.kind == "correlated":
            return speckle.mode_intensities(rng, self.modes, grid, self.size * self.over).mean(axis=0)
        return rng.gamma(self.modes, 1 / self.modes, grid) if self.kind == "independent" else np.ones(grid)

    def photons(self, rng: np.random.Generator, frames: int) -> IntArray:
        if self.kind == "lone":
            photons = np.zeros((frames, SIDE, SIDE), np.int64)
            photons[:, 4:-_EDGE:LONE_PITCH, 4:-_EDGE:LONE_PITCH] = 1
            return photons
        # Reusing a pattern is harmless, because each tally is compared with its own true maps.
        rates = self.intensity(rng).ravel() * (self.kbar / self.over**2)
        if self.kbar > 0.25 * self.over**2:
            return rng.poisson(rates, (frames, len(rates))).reshape(frames, SIDE * self.over, -1)
        totals = rng.poisson(rates.sum(), frames)
        places = np.searchsorted(np.cumsum(rates)[:-1], rates.sum() * rng.random(totals.sum()))
        places += np.repeat(np.arange(frames) * len(rates), totals)
        return np.bincount(places, minlength=frames * len(rates)).reshape(frames, SIDE * self.over, -1)


def _means(photons: IntArray) -> FloatArray:
    """Mean k, k(k − 1) and kk' over the inner cells, with the cut that real frames get."""
    index = np.pad(
        np.zeros((1, *[SIDE - 2 * _EDGE] * 2), np.int32), [(0, 0), *[(_EDGE, _EDGE)] * 2], constant_values=-1
    )
    inner = SIDE - 2 * _EDGE
    shares = np.full((2, *index.shape), inner**-2.0)
    maps = photons.astype(np.int32)[:, None]
    moments = frame_moments(
        maps, index, shares, 0, np.zeros((1, 2), np.int64), np.zeros((2, *index.shape), np.int64)
    )
    return moments[:, 0, :3].mean(axis=0) / [inner**2, inner**2, 2 * inner * (inner - 1)]


def _simulate(counter: Counter, source: Source, first: int, frames: int) -> FloatArray:
    tallies = np.zeros((GROUPS, 2, 3))
    seed = int.from_bytes(hashlib.sha256(repr(astuple(source)).encode()).digest()[:8])
    for group in range(GROUPS):
        rng, each = np.random.default_rng([seed, first, group]), min(frames, _REUSE)
        for _ in range(frames // each):
            photons = source.photons(rng, each)
            charge = charge_frames(rng, photons, counter.cell_px / source.over, counter.detector)
            counted = counter.from_charge(padded(charge, counter.cell_px))
            tallies[group] += (
                np.array([_means(counted), _means(speckle.binned(photons, source.over))]) * each / frames
            )
    return tallies


def tally(counter: Counter, source: Source, frames: int) -> FloatArray:
    """(group, counted or true, mean k or k(k − 1) or kk'), from `frames` frames a group, a power of two."""
    # The CPU counts these small frames as a GPU would, and its tallies serve both.
    detector, counter = counter.detector, replace(counter, device=CPU)
    physics = (
        detector.noise_photons,
        detector.cloud_sigmas_px,
        detector.cloud_weights,
        detector.gain_spread,
        detector.clipped,
    )
    question = physics, counter.cell_px, counter.model and counter.model.sha256, astuple(source), frames
    return cached_array(__name__, question, partial(_doubled, counter, source, frames))


def _doubled(counter: Counter, source: Source, frames: int) -> FloatArray:
    # The first half is the tally of half the size, so that a closer look builds on an earlier one.
    half = frames // 2 if frames > _REUSE else 0
    tallies = _simulate(counter, source, half, frames - half)
    return (tallies + tally(counter, source, half)) / 2 if half else tallies
