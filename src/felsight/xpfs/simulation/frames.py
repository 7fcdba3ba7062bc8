"""Simulated XPFS runs, with their true photon maps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from felsight.core.arrays import Array, FloatArray, IntArray
from felsight.core.devices import CPU, check_device
from felsight.core.errors import InputError
from felsight.core.findings import Quantities, Quantity
from felsight.core.settings import Settings
from felsight.xpfs.physics import speckle
from felsight.xpfs.physics.charge import check_maps
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.simulation.clouds import charge_frames

if TYPE_CHECKING:
    from felsight.xpfs.simulation.device_frames import DeviceStages

_LARGEST_GRID = 1 << 26
_EXPOSURE_SLICES = 64


class Light(Settings):
    """The speckle that falls on the detector."""

    # Mean photons a cell, drawn evenly from this range for each frame.
    kbar: tuple[Annotated[float, Field(ge=0, le=100)], Annotated[float, Field(ge=0, le=100)]] = (0.1, 0.1)
    # Without a size every cell is its own speckle, as in the paper, and β = 1 / modes.
    speckle_px: Annotated[float, Field(gt=0)] | None = None
    modes: Annotated[float, Field(ge=1, le=1e8)] = 2.0
    # Relative standard deviation of the pulse energy.
    jitter: Annotated[float, Field(ge=0, le=2)] = 0.0
    # Intensity at the last column over that at the first.
    slope: Annotated[float, Field(gt=0)] = 1.0

    @model_validator(mode="after")
    def _whole_modes_for_a_field(self) -> Self:
        if self.speckle_px and (self.modes % 1 or self.modes > 100):
            raise ValueError("speckle of a chosen size needs a whole number of modes, up to 100")
        if self.kbar[0] > self.kbar[1]:
            raise ValueError("give the lower kbar first")
        return self

    def beta(self, cell_px: int) -> float:
        """Of one pulse, as cells of this size see it."""
        if not self.speckle_px:
            return 1 / self.modes
        size = self.speckle_px / cell_px
        return float(
            speckle.cell_correlation(size, np.zeros(1, int), speckle.oversampling(size))[0] ** 2 / self.modes
        )


class Motion(Settings):
    """A sample that relaxes as f(t) = exp(−(t/τ)^stretch), seen by pairs of pulses or by long exposures."""

    tau: Annotated[float, Field(gt=0)]
    stretch: Annotated[float, Field(gt=0, le=2)] = 1.0
    delays: tuple[Annotated[float, Field(ge=0)], ...] = ()
    exposures: tuple[Annotated[float, Field(gt=0)], ...] = ()
    split: Annotated[float, Field(gt=0, lt=1)] = 0.5
    split_jitter: Annotated[float, Field(ge=0, le=0.25)] = 0.1
    overlap: Annotated[float, Field(gt=0, le=1)] = 1.0

    @model_validator(mode="after")
    def _one_kind_of_scan(self) -> Self:
        if bool(self.delays) == bool(self.exposures):
            raise ValueError("give either delays or exposures")
        return self

    def scan(self, rng: np.random.Generator, shots: IntArray) -> tuple[dict[str, FloatArray], FloatArray]:
        """Each shot's values, and the weights of the independent patterns that its light adds up to.

        Those are the eigenvalues of the field's covariance over the shot. A delay scan steps through its
        delays and then takes a shot with each branch alone.
        """
        if self.exposures:
            times = (
                np.abs(np.arange(_EXPOSURE_SLICES) - np.arange(_EXPOSURE_SLICES)[:, None]) / _EXPOSURE_SLICES
            )
            covariance = np.exp(-((np.multiply.outer(self.exposures, times) / self.tau) ** self.stretch))
            step = shots % len(self.exposures)
            return {"exposure": np.take(self.exposures, step)}, np.linalg.eigvalsh(covariance)[
                step
            ] / _EXPOSURE_SLICES
        step = shots % (len(self.delays) + 2)
        delay = np.take((0, 0, *self.delays), step).astype(float)
        split = np.where(
            step < 2, step, rng.normal(self.split, self.split_jitter, len(shots)).clip(0.05, 0.95)
        )
        shared = np.sqrt(split * (1 - split) * self.overlap) * np.exp(-((delay / self.tau) ** self.stretch))
        covariance = np.array([[split, shared], [shared, 1 - split]]).T
        return {"delay": delay, "split": split}, np.linalg.eigvalsh(covariance)


class Flaws(Settings):
    hot_pixels: Annotated[int, Field(ge=0, le=100_000)] = 0
    # Mean number of tracks a frame.
    cosmic_rays: Annotated[float, Field(ge=0, le=100)] = 0.0


@dataclass(frozen=True)
class Frames:
    adu: Array
    photons: IntArray
    values: dict[str, FloatArray]

    def quantities(self) -> Quantities:
        maps = {"frames": Quantity(self.adu, "Simulated frames", "ADU", (None, None))}
        maps["photons"] = Quantity(self.photons, "True photons a cell", "photons", (None, None))
        return maps | {name: Quantity(values, name) for name, values in self.values.items()}


@dataclass(frozen=True)
class _Stages:
    """The costly stages of a simulation. `DeviceStages` has the same."""

    rng: np.random.Generator

    def modes(self, count: int, shape: tuple[int, int], size: float) -> FloatArray:
        return speckle.mode_intensities(self.rng, count, shape, size)

    def gamma(self, modes: float, shape: tuple[int, ...]) -> FloatArray:
        return self.rng.standard_gamma(modes, shape)

    def photons(self, means: FloatArray) -> IntArray:
        return self.rng.poisson(means)

    def charge(self, photons: IntArray, pitch_px: float, detector: Detector) -> FloatArray:
        return charge_frames(self.rng, photons, pitch_px, detector)


def _stages(rng: np.random.Generator, device: str) -> "_Stages | DeviceStages":
    check_device(device)
    if device == CPU:
        return _Stages(rng)
    from felsight.xpfs.simulation.device_frames import DeviceStages

    return DeviceStages(rng, device)


def _intensity(
    stages: "_Stages | DeviceStages", light: Light, weights: FloatArray, grid: tuple[int, int], size: float
) -> FloatArray:
    """Speckle of mean 1, from independent patterns with these weights (frame, pattern)."""
    intensity = np.zeros((len(weights), *grid), np.float32)
    # Patterns too faint to add any contrast are kept as even light.
    faint = (weights < 2e-3).all(axis=0)
    for weight in weights.T[~faint, :, None, None].clip(0) / light.modes:
        if not light.speckle_px:
            intensity += weight * stages.gamma(light.modes, intensity.shape)
        for _ in range(int(light.modes) if light.speckle_px else 0):
            intensity += weight * stages.modes(len(weights), grid, size)
    return intensity + weights[:, faint].sum(axis=1).clip(0)[:, None, None]


def _add_tracks(rng: np.random.Generator, charge: FloatArray, rate: float) -> None:
    """Straight tracks that leave 5 to 30 photons' charge in each pixel that they cross."""
    for frame in np.repeat(np.arange(len(charge)), rng.poisson(rate, len(charge))):
        angle, along = rng.uniform(0, 2 * np.pi), np.arange(rng.integers(2, 15))
        path = rng.uniform(0, charge.shape[1:])[:, None] + np.outer([np.sin(angle), np.cos(angle)], along)
        path = path[:, ((path >= 0) & (path < np.array(charge.shape[1:])[:, None])).all(axis=0)]
        charge[(frame, *path.astype(int))] += rng.uniform(5, 30, path.shape[1])


def simulate_batches(
    detector: Detector,
    frames: int,
    shape: tuple[int, int],
    light: Light,
    cell_px: int | None = None,
    motion: Motion | None = None,
    flaws: Flaws = Flaws(),  # noqa: B008 (frozen)
    seed: int = 0,
    device: str = CPU,
) -> Iterator[Frames]:
    cell_px = cell_px or detector.bin
    if not detector.cloud_sigmas_px:
        raise InputError("The detector has no cloud_sigmas_px, so its photons cannot be simulated.")
    if shape[0] % cell_px or shape[1] % cell_px or min(shape) < 1:
        raise InputError(f"Frames of {shape[0]} × {shape[1]} pixels do not divide into cells of {cell_px}.")
    check_maps(detector, (1, *shape))
    size = (light.speckle_px or cell_px) / cell_px
    if not speckle.SMALLEST_CELLS <= size <= 100:
        raise InputError(
            f"The speckle is {size:.2g} cells across; the simulator takes {speckle.SMALLEST_CELLS} to 100."
        )
    over = speckle.oversampling(size) if light.speckle_px else 1
    grid = shape[0] // cell_px * over, shape[1] // cell_px * over
    if (points := max(grid[0] * grid[1], shape[0] * shape[1])) > _LARGEST_GRID:
        raise InputError(f"These frames need a grid of {points:,} points; the limit is {_LARGEST_GRID:,}.")
    rng = np.random.default_rng(seed)
    stages = _stages(rng, device)
    hot, heat = rng.integers(0, shape, (flaws.hot_pixels, 2)).T, rng.uniform(1, 8, flaws.hot_pixels)
    profile = np.linspace(1, light.slope, grid[1]) / (over**2 * (1 + light.slope) / 2)
    for start in range(0, frames, step := max(1, (1 << 20) // points)):
        shots = np.arange(start, min(frames, start + step))
        values, weights = motion.scan(rng, shots) if motion else ({}, np.ones((len(shots), 1)))
        kbar = rng.uniform(*light.kbar, len(shots))
        if light.jitter:
            kbar *= rng.gamma(light.jitter**-2, light.jitter**2, len(shots))
        photons = stages.photons(
            _intensity(stages, light, weights, grid, size * over) * profile * kbar[:, None, None]
        )
        charge = stages.charge(photons, cell_px / over, detector)
        charge[:, *hot] += heat * rng.random((len(shots), len(heat)), np.float32)
        _add_tracks(rng, charge, flaws.cosmic_rays)
        adu = charge * np.float32(detector.adu_per_photon) + np.float32(detector.pedestal_adu)
        if detector.maps:
            adu = (
                (adu - detector.pedestal_adu) * detector.maps.gain[0]
                + detector.pedestal_adu
                + detector.maps.pedestal_adu[0]
            )
        yield Frames(adu, speckle.binned(photons, over).astype(np.int32), values | {"kbar": kbar})


def joined_frames(batches: Iterator[Frames]) -> Frames:
    parts = list(batches)
    values = {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values}
    return Frames(
        np.concatenate([part.adu for part in parts]), np.concatenate([part.photons for part in parts]), values
    )
