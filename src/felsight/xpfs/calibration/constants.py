"""A detector's constants, from the user's own frames."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from felsight.core.arrays import Array, BoolArray, FloatArray
from felsight.core.errors import InputError, NoSignal
from felsight.xpfs.calibration.darks import pixel_constants
from felsight.xpfs.calibration.spectrum_fit import empty_level, fit_spectrum
from felsight.xpfs.calibration.twin import Match, Twin, match, recounted
from felsight.xpfs.physics.charge import as_panels, levelled
from felsight.xpfs.physics.detector import Detector, Readout
from felsight.xpfs.physics.outliers import usable_pixels
from felsight.xpfs.physics.speckle import binned

_MOST_PIXELS, _TILE_PX, _ENOUGH_LIT = 6_000_000, 32, 15_000
_LARGEST_GAIN_ERROR = 0.05


@dataclass(frozen=True)
class Calibration:
    detector: Detector
    fit: Match


@dataclass(frozen=True)
class _Digitiser:
    """How the values were rounded and clipped. The spectrum's model knows of neither, so both are undone."""

    step: float
    origin: float
    floor: float | None

    @classmethod
    def of(cls, values: FloatArray) -> "_Digitiser":
        """From sorted values."""
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) < 2:
            raise NoSignal("These frames are blank, so there is nothing to calibrate from.")
        step = float(np.median(np.diff(levels[:30]))) if len(levels) < len(values) / 20 else 0.0
        step *= bool(counts[1:30].mean() > 3)
        if counts[0] < 0.01 * len(values) or counts[0] < 2 * counts[1]:
            return cls(step, float(levels[0]), None)
        if (
            step == 1
            and levels[0] == 0
            and levels[1] == 1
            and len(levels[levels < 12])
            and counts[2:12].sum() < 1.5 * counts[1]
        ):
            raise InputError(
                "These frames look like photon counts already. Analyse them with --method counts."
            )
        above = values[counts[0] :]
        if above[0] - levels[0] > max(2.5 * step, 3 * (above[len(above) // 50] - above[0])):
            raise InputError(
                f"These frames have nothing between {levels[0]:g} and {above[0]:g}: "
                "a threshold has removed the charge that clouds share with their neighbours. "
                "Use the frames from before the threshold."
            )
        return cls(step, float(levels[0]), float(levels[0]))

    def dithered(self, adu: FloatArray) -> FloatArray:
        return adu + np.float32(self.step) * _dither(adu.shape) if self.step else adu

    def undone(self, adu: FloatArray, noise: float) -> FloatArray:
        smooth = self.dithered(adu).copy()
        if self.floor is not None:
            clipped = adu <= self.floor
            kept = min(0.5 + self.step / noise / np.sqrt(8 * np.pi), 0.9)
            smooth[clipped] = self.floor + noise * ndtri(
                kept * (1 - np.random.default_rng(1).random(clipped.sum()))
            )
        return smooth

    def applied(self, adu: FloatArray) -> FloatArray:
        if self.step:
            adu = np.round((adu - np.float32(self.origin)) / np.float32(self.step)) * np.float32(
                self.step
            ) + np.float32(self.origin)
        return self.dithered(adu if self.floor is None else np.maximum(adu, np.float32(self.floor)))


@lru_cache(maxsize=1)
def _dither(shape: tuple[int, ...]) -> FloatArray:
    return np.random.default_rng(0).random(shape, np.float32) - np.float32(0.5)


def is_clipped(adu: FloatArray) -> bool:
    """Whether levelled frames pile up at their lowest value."""
    values = adu[np.isfinite(adu)][:1_000_000]
    return (
        bool(len(values))
        and bool((values == values.min()).mean() > 0.02)
        and bool(values.min() > -1e-3 * values.std())
    )


def _sparser_part(adu: FloatArray, level: float, noise: float) -> FloatArray:
    """With the crowded tiles masked, if the others hold photons enough: piled-up clouds tell little."""
    lit, pixels = (
        binned(flags.astype(np.int32), _TILE_PX) for flags in (adu > level + 4 * noise, np.isfinite(adu))
    )
    crowding = lit / np.maximum(pixels, 1)
    order = np.argsort(crowding, axis=None)
    enough = min(int(np.searchsorted(np.cumsum(lit.flat[order]), _ENOUGH_LIT)), len(order) - 1)
    crowded = crowding > max(4 * crowding.flat[order[enough]], 0.1)
    return np.where(
        crowded.repeat(_TILE_PX, 1).repeat(_TILE_PX, 2)[:, : adu.shape[1], : adu.shape[2]], np.nan, adu
    )


def fit_response(adu: FloatArray, gain: float | None = None) -> tuple[dict[str, Any], Match]:
    """Detector values from levelled images: roughly by the spectrum's formula, then exactly by a twin."""
    values = np.sort(adu[np.isfinite(adu)][:: 1 + adu.size // 1_000_000])
    digitiser = _Digitiser.of(values)
    if digitiser.floor is None:
        level, noise = empty_level(np.sort(digitiser.undone(values, 0.0)))
    else:
        clipped = int(np.searchsorted(values, np.float32(digitiser.floor), side="right"))
        level = digitiser.floor
        noise = (
            float(values[min(int(1.55 * clipped), (clipped + len(values)) // 2)] - level + digitiser.step / 2)
            / 0.755
        )
    adu = _sparser_part(adu, level, noise)
    fit = fit_spectrum(digitiser.undone(adu, noise), level, noise, gain)
    rounding = digitiser.step**2 / 12
    start = replace(
        fit.response,
        noise=np.sqrt(max(fit.response.noise**2 - 2 * rounding, rounding / 4)),
        pedestal=fit.response.pedestal if digitiser.floor is None else digitiser.floor,
        cloud_shares=(shares := fit.response.cloud_shares * (fit.response.cloud_shares > 0.03))
        / shares.sum(),
    )
    dithered = digitiser.dithered(adu)
    spectra = [replace(spectrum, counts=recounted(spectrum, dithered)) for spectrum in fit.spectra]
    found = match(Twin(start, spectra, digitiser.applied), gain is not None, digitiser.floor is not None)
    if found.gain_error > _LARGEST_GAIN_ERROR:
        raise InputError(
            f"The photon spectrum fixes the gain only to {found.gain_error:.0%}. "
            "Calibrate on more frames or on sparser ones, "
            "or write adu_per_photon and noise_adu in a detector file."
        )
    response, used = found.response, start.cloud_shares > 0
    constants = {
        "adu_per_photon": float(f"{response.gain:.5g}"),
        "gain_error": round(found.gain_error, 4),
        "noise_adu": float(f"{np.sqrt(response.noise**2 + rounding):.4g}"),
        "pedestal_adu": float(f"{response.pedestal:.7g}"),
        "cloud_sigmas_px": tuple(found.cloud_sigmas_px[used].round(3).tolist()),
        "cloud_weights": tuple(start.cloud_shares[used].round(3).tolist()),
        "gain_spread": round(float(response.gain_spread), 3),
        "clipped": digitiser.floor is not None,
    }
    return constants, found


def calibrate(
    frames: Array,
    darks: Array | None = None,
    readout: Readout | None = None,
    good_pixels: BoolArray | None = None,
    gain_map: FloatArray | None = None,
    adu_per_photon: float | None = None,
) -> Calibration:
    """Find a detector's constants from frames (frame, [panel,] row, column) with sparse photons."""
    frames = as_panels(frames[None] if frames.ndim == 2 else frames)
    if darks is not None:
        darks = as_panels(darks[None] if darks.ndim == 2 else darks)
        if darks.shape[1:] != frames.shape[1:]:
            raise InputError(f"The darks are {darks.shape[1:]}, but the frames are {frames.shape[1:]}.")
    good = np.ones(frames.shape[1:], bool) if good_pixels is None else good_pixels.reshape(frames.shape[1:])
    rough = pixel_constants(frames, darks, readout, good, gain_map)
    good = usable_pixels(frames, rough, good, known_gain=False)
    if not good.any():
        raise NoSignal("These frames are blank or wholly masked, so there is nothing to calibrate from.")
    picked = np.unique(np.linspace(0, len(frames) - 1, max(1, _MOST_PIXELS // good.size)).astype(int))
    adu = levelled(frames[picked], rough, good).reshape(-1, *good.shape[1:])
    values, fit = fit_response(adu, adu_per_photon)
    if rough.common_mode:
        values["common_mode_bias_adu"] = values.pop("pedestal_adu")
    else:
        values["pedestal_adu"] += rough.pedestal_adu
    return Calibration(rough.model_copy(update=values), fit)
