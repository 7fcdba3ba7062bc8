"""Per-pixel pedestal and noise, and common mode: from darks, or from frames that are mostly empty."""

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray
from felsight.core.errors import InputError
from felsight.core.pixels import marked
from felsight.xpfs.physics.charge import remove_common_mode
from felsight.xpfs.physics.detector import CommonMode, Detector, PixelMaps, Readout

_FEWEST_FRAMES, _MOST_FRAMES = 16, 256
# A pixel with this many times the typical noise makes false photons.
_TOO_NOISY = 2.0


def _lower_width(values: FloatArray) -> float:
    """The standard deviation of values about zero, from their negative side, which photons do not reach."""
    return float(
        np.sqrt(np.mean(np.square(np.sort(values[values < 0])[values.size // 2000 :])))
        if (values < 0).any()
        else 0
    )


def _empty_mean(adu: FloatArray, start: FloatArray, width: float) -> FloatArray:
    """Each pixel's mean over the frames in which it holds no photon."""
    for _ in range(3):
        near = np.abs(adu - start) < 2.5 * width
        start = np.where(
            near.any(axis=0), np.sum(adu, axis=0, where=near) / np.maximum(near.sum(axis=0), 1), start
        )
    return start.astype(np.float32)


def _core_width(values: FloatArray, noise: float) -> float:
    return float(values[np.abs(values) < 3.5 * noise].std())


def _common_modes(residual: FloatArray, bank: tuple[int, int] | None, noise: float) -> tuple[CommonMode, ...]:
    """The kinds of common mode whose removal lowers the noise by more than 3%."""
    found: tuple[CommonMode, ...] = ()
    for name in ("banks", "rows", "columns"):
        trial = residual.copy()
        remove_common_mode(trial, Readout(common_mode=(name,), bank_px=bank), noise)
        # Removing a level from n pixels takes 1/n of their variance even when they share nothing.
        rows, columns = bank or residual.shape[-2:]
        shared_by = {"banks": rows * columns, "rows": columns, "columns": rows}[name]
        if _core_width(trial, noise) < (0.97 - 1 / shared_by) * _core_width(residual, noise):
            found, residual, noise = (*found, name), trial, _lower_width(trial)
    return found


def _pixel_spread(residual: FloatArray) -> FloatArray:
    """Each pixel's standard deviation, less its few largest values, which may be cosmic rays."""
    squares = np.sort(np.nan_to_num(residual) ** 2, axis=0)
    return np.sqrt(squares[: len(squares) - 1 - len(squares) // 100].mean(axis=0))


def pixel_constants(
    frames: Array, darks: Array | None, readout: Readout | None, good: BoolArray, gain_map: FloatArray | None
) -> Detector:
    """A detector with its maps and common mode, whose gain and clouds are yet to be found.

    Without darks, the frames serve if they are many and sparse, and only a pattern clearly there is kept.
    """
    if darks is not None and len(darks) < _FEWEST_FRAMES:
        raise InputError(
            f"{len(darks)} darks would add noise to every pixel. Give at least {_FEWEST_FRAMES}, or none."
        )
    source = (frames if darks is None else darks)[:_MOST_FRAMES]
    adu = np.where(marked(source, counted=False) | ~good, np.nan, source).astype(np.float32)
    middle = np.nan_to_num(np.sort(adu, axis=0)[(len(adu) - 1) // 2])
    pattern = len(adu) >= _FEWEST_FRAMES
    if not pattern:
        middle = np.full_like(middle, np.median(middle[good]))
    some = max(1, 1_000_000 // good.size)
    noise = _lower_width(adu[:some] - middle)
    residual = (adu[:some] - middle)[np.isfinite(adu[:some])]
    # Where photons are common, what they add could not be told from a pedestal or a common mode.
    empty = noise > 0 and (
        darks is not None or ((residual > 2 * noise).mean() < 0.15 and (residual < -2 * noise).mean() > 0.01)
    )
    pedestal = _empty_mean(adu, middle, noise) if pattern and empty else middle
    bank = readout.bank_px if readout else None
    modes = readout.common_mode if readout and "common_mode" in readout.model_fields_set else None
    if modes is None:
        modes = _common_modes(adu[: some + 7] - pedestal, bank, noise) if empty else ()
    readout = (readout or Readout()).model_copy(update={"common_mode": modes})
    adu -= pedestal
    if modes:
        remove_common_mode(adu, readout, noise)
        noise = _lower_width(adu[:some])
        pedestal = pedestal + _empty_mean(adu, np.zeros_like(pedestal), noise) * pattern
    steps = np.abs(np.diff(pedestal, axis=-1))[good[..., 1:] & good[..., :-1]]
    roughness = 1.05 * np.median(steps) if len(steps) else 0
    pattern = darks is not None or (pattern and roughness > noise * np.hypot(0.25, 2.2 / np.sqrt(len(adu))))
    if pattern and not empty:
        if darks is not None or roughness > noise:
            raise InputError(
                "The darks are constant or clipped, so they tell nothing. Leave them out."
                if darks is not None
                else "Each pixel has its own pedestal, and the frames are too full to find it. Add --dark."
            )
        pattern = False
    level = float(np.median(pedestal[good])) if empty else 0.0
    spread = _pixel_spread(adu) if darks is not None else np.full(good.shape, noise, np.float32)
    gain = (
        np.ones(good.shape, np.float32)
        if gain_map is None
        else gain_map.reshape(good.shape).astype(np.float32)
    )
    good = (
        good
        & (gain > 0)
        & (spread <= _TOO_NOISY * np.median(spread[good]))
        & ((spread > 0) | (darks is None))
    )
    gain = np.where(good, gain / np.median(gain[good]), 1).astype(np.float32)
    maps = PixelMaps(((pedestal - level) * pattern).astype(np.float32), spread, gain, good)
    kept = maps if pattern or gain_map is not None else None
    return Detector(adu_per_photon=1, noise_adu=noise, pedestal_adu=level, maps=kept, **readout.model_dump())
