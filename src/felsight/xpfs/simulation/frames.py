"""Simulate XPFS runs, with their true photon maps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import Array, FloatArray, IntArray
from felsight.core.errors import InputError
from felsight.core.findings import Quantities, Quantity
from felsight.xpfs.physics import speckle
from felsight.xpfs.physics.charge import check_maps
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.settings import Flaws, Light, Motion

# The grid points of one frame at most, and of one batch.
_LARGEST_GRID, _BATCH_POINTS = 1 << 26, 1 << 20
_LARGEST_SPECKLE_CELLS = 100
# A pattern with less weight than this adds no contrast that could be measured, and is kept as even light.
_FAINT = 2e-3
# In photons: a hot pixel's most, and what a track leaves in each pixel. Then a track's length in pixels.
_HEAT, _TRACK_CHARGE, _TRACK_PX = (1, 8), (5, 30), (2, 15)


@dataclass(frozen=True)
class SimulatedFrames:
    adu: Array
    photons: IntArray
    values: dict[str, FloatArray]

    def quantities(self) -> Quantities:
        maps = {"frames": Quantity(self.adu, "Simulated frames", "ADU", (None, None))}
        maps["photons"] = Quantity(self.photons, "True photons per cell", "photons", (None, None))
        return maps | {name: Quantity(values, name) for name, values in self.values.items()}


def _intensity(
    rng: np.random.Generator, light: Light, weights: FloatArray, grid: tuple[int, int], size: float
) -> FloatArray:
    """Draw speckle of mean 1, from independent patterns with these weights (frame, pattern)."""
    intensity = np.zeros((len(weights), *grid), np.float32)
    faint = (weights < _FAINT).all(axis=0)
    for weight in weights.T[~faint, :, None, None].clip(0) / light.modes:
        if light.speckle_px:
            for _ in range(int(light.modes)):
                intensity += weight * speckle.mode_intensities(rng, len(weights), grid, size)
        else:
            intensity += weight * rng.standard_gamma(light.modes, intensity.shape)
    return intensity + weights[:, faint].sum(axis=1).clip(0)[:, None, None]


def _add_tracks(rng: np.random.Generator, charge: FloatArray, rate: float) -> None:
    """Add straight cosmic-ray tracks, `rate` per frame on average."""
    for frame in np.repeat(np.arange(len(charge)), rng.poisson(rate, len(charge))):
        angle, along = rng.uniform(0, 2 * np.pi), np.arange(rng.integers(*_TRACK_PX))
        path = rng.uniform(0, charge.shape[1:])[:, None] + np.outer([np.sin(angle), np.cos(angle)], along)
        path = path[:, ((path >= 0) & (path < np.array(charge.shape[1:])[:, None])).all(axis=0)]
        charge[(frame, *path.astype(int))] += rng.uniform(*_TRACK_CHARGE, path.shape[1])


def _read_out(charge: FloatArray, detector: Detector) -> FloatArray:
    adu = charge * np.float32(detector.adu_per_photon)
    if detector.maps:
        adu = adu * detector.maps.gain[0] + detector.maps.pedestal_adu[0]
    return adu + np.float32(detector.pedestal_adu)


def simulate_batches(
    detector: Detector,
    frames: int,
    shape: tuple[int, int],
    light: Light,
    cell_px: int | None = None,
    motion: Motion | None = None,
    flaws: Flaws = Flaws(),  # noqa: B008 (frozen)
    seed: int = 0,
) -> Iterator[SimulatedFrames]:
    cell_px = cell_px or detector.bin
    if shape[0] % cell_px or shape[1] % cell_px or min(shape) < 1:
        raise InputError(f"Frames of {shape[0]} × {shape[1]} pixels do not divide into cells of {cell_px}.")
    check_maps(detector, (1, *shape))
    size = (light.speckle_px or cell_px) / cell_px
    if not speckle.SMALLEST_CELLS <= size <= _LARGEST_SPECKLE_CELLS:
        raise InputError(
            f"The speckle is {size:.2g} cells across; "
            f"the simulator takes {speckle.SMALLEST_CELLS} to {_LARGEST_SPECKLE_CELLS}."
        )
    over = speckle.oversampling(size) if light.speckle_px else 1
    grid = shape[0] // cell_px * over, shape[1] // cell_px * over
    points = max(grid[0] * grid[1], shape[0] * shape[1])
    if points > _LARGEST_GRID:
        raise InputError(f"These frames need a grid of {points:,} points; the limit is {_LARGEST_GRID:,}.")
    rng = np.random.default_rng(seed)
    hot, heat = rng.integers(0, shape, (flaws.hot_pixels, 2)).T, rng.uniform(*_HEAT, flaws.hot_pixels)
    profile = np.linspace(1, light.slope, grid[1]) / (over**2 * (1 + light.slope) / 2)
    step = max(1, _BATCH_POINTS // points)
    for start in range(0, frames, step):
        shots = np.arange(start, min(frames, start + step))
        values, weights = motion.scan(rng, shots) if motion else ({}, np.ones((len(shots), 1)))
        kbar = rng.uniform(*light.kbar, len(shots))
        if light.jitter:
            kbar *= rng.gamma(light.jitter**-2, light.jitter**2, len(shots))
        intensity = _intensity(rng, light, weights, grid, size * over)
        photons = rng.poisson(intensity * profile * kbar[:, None, None])
        charge = charge_frames(rng, photons, cell_px / over, detector)
        charge[:, *hot] += heat * rng.random((len(shots), len(heat)), np.float32)
        _add_tracks(rng, charge, flaws.cosmic_rays)
        true = speckle.binned(photons, over).astype(np.int32)
        yield SimulatedFrames(_read_out(charge, detector), true, values | {"kbar": kbar})
