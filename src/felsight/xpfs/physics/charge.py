"""From a detector's own numbers to charge in photons."""

import math
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.core.errors import InputError
from felsight.core.pixels import MISSING, top_mark
from felsight.xpfs.physics.detector import Detector, Readout
from felsight.xpfs.physics.patches import MARGIN_PX

# Frames are worked on this many pixels at a time, which stay in the processor's second cache.
_PASS_PIXELS = 1 << 18
# No detector holds this many photons in a pixel, and far more would overflow the sums.
_MOST_PHOTONS = 1e6
# Noise does not reach this many standard deviations below zero, and the networks have seen nothing lower.
_DEEPEST_NOISE = 4.5
# A common level is the mean of the pixels within this many standard deviations of it.
_LEVEL_REACH = 2.5
# Fewer pixels than this would add more noise than their common level takes away.
_FEWEST_SHARING = 16
# The lower quartile lies about this many standard deviations under the level, when a few pixels are lit.
_QUARTILE_DEPTH = 0.6


class Drift(NamedTuple):
    """How far each frame is from the detector's calibration."""

    # Relative to `adu_per_photon`.
    gain: FloatArray
    # Where empty pixels lie in the levelled frame.
    pedestal_adu: FloatArray

    @classmethod
    def none(cls, frames: int) -> "Drift":
        return cls(np.ones(frames), np.zeros(frames))

    def of_frames(self, frames: slice | Array) -> "Drift":
        return Drift(self.gain[frames], self.pedestal_adu[frames])


def as_panels(frames: Array) -> Array:
    """(frame, panel, row, column), whether or not the detector has several panels."""
    return frames.reshape(len(frames), math.prod(frames.shape[1:-2]), *frames.shape[-2:])


def passes(frames: Array, pixels: int = _PASS_PIXELS) -> list[slice]:
    """The frames, a few at a time."""
    step = max(1, pixels // math.prod(frames.shape[1:]))
    return [slice(start, start + step) for start in range(0, len(frames), step)]


def blank_frames(frames: Array) -> BoolArray:
    """Those that hold only zeros."""
    blank = np.array(~frames[:, 0, 0].any(axis=1))
    blank[blank] = [not frames[number].any() for number in np.flatnonzero(blank)]
    return blank


@compiled
def _offset(values: FloatArray, noise: float) -> float:
    """The level of the pixels that hold no photon, or 0 if too few of them are there to tell."""
    usable = values[np.isfinite(values)]
    if len(usable) < _FEWEST_SHARING:
        return 0.0
    level = np.partition(usable, len(usable) // 4)[len(usable) // 4] + _QUARTILE_DEPTH * noise
    for _ in range(4):
        total, count = 0.0, 0
        for value in usable:
            if abs(value - level) < _LEVEL_REACH * noise:
                total += value
                count += 1
        if count < len(usable) // 4:
            return 0.0
        level = total / count
    return level


@compiled
def _level(image: FloatArray, bank: tuple[int, int], piece: tuple[int, int], noise: float) -> None:
    for top in range(0, image.shape[0], bank[0]):
        for left in range(0, image.shape[1], bank[1]):
            pixels = image[top : top + bank[0], left : left + bank[1]]
            for y in range(0, pixels.shape[0], piece[0]):
                for x in range(0, pixels.shape[1], piece[1]):
                    shared = pixels[y : y + piece[0], x : x + piece[1]]
                    shared -= np.float32(_offset(shared.flatten(), noise))


def remove_common_mode(images: FloatArray, readout: Readout, noise: float) -> None:
    """In place, on pedestal-free images (..., row, column) with NaN for unusable pixels."""
    bank = readout.bank_px or images.shape[-2:]
    pieces = {"banks": bank, "rows": (1, bank[1]), "columns": (bank[0], 1)}
    for image in images.reshape(-1, *images.shape[-2:]):
        for name in (name for name in pieces if name in readout.common_mode):
            _level(image, bank, pieces[name], noise)


def levelled(frames: Array, detector: Detector, good: BoolArray) -> FloatArray:
    """Frames in ADU after the per-pixel and common-mode corrections, with NaN for unusable pixels."""
    adu = frames.astype(np.float32) - np.float32(detector.pedestal_adu)
    adu[(frames >= saturation(frames, detector)) | (frames == MISSING) | ~np.isfinite(adu) | ~good] = np.nan
    if detector.maps:
        adu -= detector.maps.pedestal_adu
    remove_common_mode(adu, detector, detector.noise_adu)
    adu -= np.float32(detector.common_mode_bias_adu)
    if detector.maps:
        adu /= detector.maps.gain
    return adu


def saturation(frames: Array, detector: Detector) -> float:
    return min(top_mark(frames.dtype), np.inf if detector.saturation_adu is None else detector.saturation_adu)


def check_maps(detector: Detector, shape: tuple[int, ...]) -> None:
    if detector.maps and detector.maps.good.shape != shape:
        raise InputError(
            f"The detector's pixel maps are {detector.maps.good.shape}, but the frames are {shape} (panel, "
            "row, column). Calibrate on frames of this shape."
        )


class _Conversion(NamedTuple):
    """charge = ((value − pedestal − pixel_pedestal) × pixel_scale − frame_pedestal) × frame_scale.

    The maps are (row of any panel, column). One that would change nothing is a single row, which stays in
    the nearest cache.
    """

    pedestal: np.float32
    pixel_pedestal: FloatArray
    pixel_scale: FloatArray
    frame_pedestal: FloatArray
    frame_scale: FloatArray
    lowest_charge: np.float32
    # A value from here up is no measurement.
    top: np.float32


@compiled
def _convert(images: Array, good: BoolArray, how: _Conversion, charge: FloatArray) -> BoolArray:
    """Fill the padded `charge`. Gives the rows, (image, row), in which a good pixel has no measurement."""
    panels, rows, columns = good.shape
    pedestal, pedestals, scales, frame_pedestal, frame_scale, lowest, top = how
    has_lost = np.zeros((len(images), rows), np.bool_)
    for image in range(len(images)):
        frame, panel = divmod(image, panels)
        offset, scale = frame_pedestal[frame], frame_scale[frame]
        charge[image, :MARGIN_PX], charge[image, MARGIN_PX + rows :] = 0, 0
        for y in range(rows):
            pedestal_row = min(panel * rows + y, len(pedestals) - 1)
            scale_row = min(panel * rows + y, len(scales) - 1)
            lost = np.int32(0)
            # No branch here, so that it runs on several pixels at once.
            for x in range(columns):
                value, usable = np.float32(images[image, y, x]), good[panel, y, x]
                known = (value < top) & (value > np.float32(MISSING))
                adu = (value - pedestal - pedestals[pedestal_row, x]) * scales[scale_row, x]
                photons = max((adu - offset) * scale, lowest)
                charge[image, MARGIN_PX + y, MARGIN_PX + x] = photons if known & usable else np.float32(0)
                lost = np.int32(lost | np.int32(usable & ~known))
            has_lost[image, y] = lost
            for x in range(MARGIN_PX):
                charge[image, MARGIN_PX + y, x] = 0
            for x in range(MARGIN_PX + columns, charge.shape[2]):
                charge[image, MARGIN_PX + y, x] = 0
    return has_lost


def _lost_pixels(images: Array, good: BoolArray, top: np.float32, has_lost: BoolArray) -> IntArray:
    if not has_lost.any():
        return np.zeros((3, 0), int)
    image, row = np.nonzero(has_lost)
    values = images[image, row].astype(np.float32)
    known = (values < top) & (values > MISSING)
    line, column = np.divmod(np.flatnonzero(good[image % len(good), row] & ~known), images.shape[2])
    return np.array([image[line], row[line], column])


def padded_charge(
    frames: Array, detector: Detector, good: BoolArray, cell_px: int, drift: Drift | None = None
) -> tuple[FloatArray, IntArray]:
    """Each panel of each frame as a padded image in photons; and (image, row, column) of its lost pixels."""
    drift = drift or Drift.none(len(frames))
    rows, columns = good.shape[1:]
    pedestal, top, maps = detector.pedestal_adu, saturation(frames, detector), detector.maps
    if detector.common_mode:
        frames, pedestal, top, maps = levelled(frames, detector, good), 0.0, np.inf, None
    elif maps:
        pedestal += detector.common_mode_bias_adu
    pixel_pedestal = maps.pedestal_adu if maps else np.zeros(columns)
    pixel_scale = maps.inverse_gain if maps else np.ones(columns)
    how = _Conversion(
        np.float32(pedestal),
        np.ascontiguousarray(pixel_pedestal, np.float32).reshape(-1, columns),
        np.ascontiguousarray(pixel_scale, np.float32).reshape(-1, columns),
        drift.pedestal_adu.astype(np.float32),
        (1 / (detector.adu_per_photon * drift.gain)).astype(np.float32),
        np.float32(0 if detector.clipped else -_DEEPEST_NOISE * detector.noise_photons),
        np.float32(min(top, pedestal + _MOST_PHOTONS * detector.adu_per_photon)),
    )
    sides = (side + -side % cell_px + 2 * MARGIN_PX for side in (rows, columns))
    images = frames.reshape(-1, rows, columns)
    charge = np.empty((len(images), *sides), np.float32)
    has_lost = _convert(read_only(images), read_only(good), how, charge)
    return charge, _lost_pixels(images, good, how.top, has_lost)


def read_only(array: Array) -> Array:
    """A contiguous view that cannot be written. Mapped files are so, and one compiled loop serves all."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
