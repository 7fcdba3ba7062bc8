"""Find per-pixel pedestal and noise, and common mode: from darks, or from mostly empty frames."""

from collections.abc import Callable
from functools import partial

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray
from felsight.core.errors import InputError
from felsight.core.pixels import marked
from felsight.xpfs.physics.common_mode import remove_common_mode
from felsight.xpfs.physics.detector import CommonMode, Detector, PixelMaps, Readout

# With fewer frames, a pixel's pedestal would add over 3% to its noise. More than the most gain nothing.
_FEWEST_FRAMES, _MOST_FRAMES = 16, 256
# The noise is measured on this many pixels, and common mode on a few frames more.
_SAMPLE_PIXELS, _MORE_FOR_COMMON_MODE = 1_000_000, 7
# One value in this many may be wild, and is left out of the noise.
_WILD_ONE_IN = 2000
# In noise widths: the values that count towards a pixel's pedestal, and towards the width of the empty peak.
_EMPTY_WITHIN, _CORE_WITHIN = 2.5, 3.5
# A common mode is removed if that leaves less than this share of the noise.
_WORTH_REMOVING = 0.97
# Noise puts 2.3% of empty pixels two widths up, and as many down. With more than the first share up, photons
# are common; with less than the second down, the values are clipped.
_MOST_ABOVE, _LEAST_BELOW = 0.15, 0.01
# Turns the median step between neighbouring pedestals into their standard deviation.
_SIGMA_PER_STEP = 1.05
# A pattern of pedestals is kept if it passes this share of the noise, and this many errors of a pedestal.
_LEAST_PATTERN, _PATTERN_ERRORS = 0.25, 2.2
# A pixel with this many times the typical noise makes false photons.
_TOO_NOISY = 2.0
# No power of two, which would put a pixel's frames all in one set of the cache.
_PIXELS_AT_A_TIME = 1000


def _lower_width(values: FloatArray) -> float:
    """Return the standard deviation about zero from the negative values, which photons do not reach."""
    negative = np.sort(values[values < 0])
    if not len(negative):
        return 0.0
    return float(np.sqrt(np.mean(np.square(negative[values.size // _WILD_ONE_IN :]))))


def _by_pixel(work: Callable[..., FloatArray], frames: FloatArray, *maps: FloatArray) -> FloatArray:
    """Return the map that `work` makes of (frame, pixel) and the maps, in pieces that fit the cache."""
    flat = [frames.reshape(len(frames), -1), *(values.ravel() for values in maps)]
    starts = range(0, frames[0].size, _PIXELS_AT_A_TIME)
    pieces = [work(*(values[..., at : at + _PIXELS_AT_A_TIME] for values in flat)) for at in starts]
    return np.concatenate(pieces).reshape(frames.shape[1:])


def _median(adu: FloatArray) -> FloatArray:
    """Return each pixel's median over the frames in which it has a measurement, since NaN sorts last."""
    middles = (np.isfinite(adu).sum(axis=0, keepdims=True) - 1).clip(0) // 2
    return np.nan_to_num(np.take_along_axis(np.sort(adu, axis=0), middles, axis=0)[0])


def _empty_mean(adu: FloatArray, start: FloatArray, width: float) -> FloatArray:
    """Return each pixel's mean over the frames in which it holds no photon."""
    for _ in range(3):
        near = np.abs(adu - start) < _EMPTY_WITHIN * width
        counts = near.sum(axis=0, dtype=np.int16)
        start = np.where(counts > 0, np.where(near, adu, 0).sum(axis=0) / np.maximum(counts, 1), start)
    return start


def _core_width(values: FloatArray, noise: float) -> float:
    return float(values[np.abs(values) < _CORE_WITHIN * noise].std())


def _common_modes(residual: FloatArray, bank: tuple[int, int] | None, noise: float) -> tuple[CommonMode, ...]:
    """Return the kinds of common mode whose removal lowers the noise."""
    found: tuple[CommonMode, ...] = ()
    for name in ("banks", "rows", "columns"):
        trial = residual.copy()
        remove_common_mode(trial, Readout(common_mode=(name,), bank_px=bank), noise)
        # Removing a level from n pixels takes 1/n of their variance even when they share nothing.
        rows, columns = bank or residual.shape[-2:]
        shared_by = {"banks": rows * columns, "rows": columns, "columns": rows}[name]
        if _core_width(trial, noise) < (_WORTH_REMOVING - 1 / shared_by) * _core_width(residual, noise):
            found, residual, noise = (*found, name), trial, _lower_width(trial)
    return found


def _pixel_spread(residual: FloatArray) -> FloatArray:
    """Return each pixel's standard deviation, less its few largest values, which may be cosmic rays."""
    squares = np.sort(np.fmax(residual**2, 0), axis=0)
    return np.sqrt(squares[: len(squares) - 1 - len(squares) // 100].mean(axis=0))


def _mostly_empty(residual: FloatArray, noise: float) -> bool:
    """Tell whether photons are rare. Where common, they would pass for a pedestal or a common mode."""
    residual = residual[np.isfinite(residual)]
    return bool((residual > 2 * noise).mean() < _MOST_ABOVE and (residual < -2 * noise).mean() > _LEAST_BELOW)


def _shows_pattern(pedestal: FloatArray, good: BoolArray, noise: float, frames: int, is_empty: bool) -> bool:
    """Tell whether pedestals found without darks differ by more than the frames' own noise explains."""
    steps = np.abs(np.diff(pedestal, axis=-1))[good[..., 1:] & good[..., :-1]]
    roughness = _SIGMA_PER_STEP * np.median(steps) if len(steps) else 0
    if roughness <= noise * np.hypot(_LEAST_PATTERN, _PATTERN_ERRORS / np.sqrt(frames)):
        return False
    if not is_empty and roughness > noise:
        raise InputError(
            "Each pixel has its own pedestal, and the frames are too full to find it. Add --dark."
        )
    return is_empty


def _maps(
    pedestal: FloatArray, spread: FloatArray, good: BoolArray, gain_map: FloatArray | None
) -> PixelMaps:
    gain = np.ones(good.shape) if gain_map is None else gain_map.reshape(good.shape)
    good = good & (gain > 0) & (spread <= _TOO_NOISY * np.median(spread[good]))
    gain = np.where(good, gain / np.median(gain[good]), 1)
    return PixelMaps(pedestal.astype(np.float32), spread, gain.astype(np.float32), good)


def pixel_constants(
    frames: Array, darks: Array | None, readout: Readout | None, good: BoolArray, gain_map: FloatArray | None
) -> Detector:
    """Return a detector with its maps and common mode, whose gain and clouds are yet to be found.

    Without darks, the frames serve if they are many and sparse, and only a pattern clearly there is kept.
    """
    has_darks, readout = darks is not None, readout or Readout()
    source = (frames if darks is None else darks)[:_MOST_FRAMES]
    has_enough = len(source) >= _FEWEST_FRAMES
    if has_darks and not has_enough:
        raise InputError(
            f"{len(source)} darks would add noise to every pixel. Give at least {_FEWEST_FRAMES}, or none."
        )
    adu = source.astype(np.float32, order="C")
    for image, frame in zip(adu, source, strict=True):
        image[marked(frame, counted=False) | ~good] = np.nan
    pedestal = _by_pixel(_median, adu)
    if not has_enough:
        pedestal = np.full_like(pedestal, np.median(pedestal[good]))
    some = max(1, _SAMPLE_PIXELS // good.size)
    noise = _lower_width(adu[:some] - pedestal)
    is_empty = noise > 0 and (has_darks or _mostly_empty(adu[:some] - pedestal, noise))
    if has_darks and not is_empty:
        raise InputError("The darks are constant or clipped, so they tell nothing. Leave them out.")
    if has_enough and is_empty:
        pedestal = _by_pixel(partial(_empty_mean, width=noise), adu, pedestal)
    adu -= pedestal
    if is_empty and "common_mode" not in readout.model_fields_set:
        modes = _common_modes(adu[: some + _MORE_FOR_COMMON_MODE], readout.bank_px, noise)
        readout = readout.model_copy(update={"common_mode": modes})
    if readout.common_mode:
        remove_common_mode(adu, readout, noise)
        noise = _lower_width(adu[:some])
        if has_enough:
            pedestal = pedestal + _by_pixel(partial(_empty_mean, width=noise), adu, np.zeros_like(pedestal))
    has_pattern = has_darks or (has_enough and _shows_pattern(pedestal, good, noise, len(adu), is_empty))
    level = float(np.median(pedestal[good])) if is_empty else 0.0
    maps = None
    if has_darks:
        spread = _by_pixel(_pixel_spread, adu)
        maps = _maps(pedestal - level, spread, good & (spread > 0), gain_map)
    elif has_pattern or gain_map is not None:
        offsets = pedestal - level if has_pattern else np.zeros(good.shape)
        maps = _maps(offsets, np.full(good.shape, noise, np.float32), good, gain_map)
    return Detector(adu_per_photon=1, noise_adu=noise, pedestal_adu=level, maps=maps, **readout.model_dump())
