"""From a detector's own numbers to charge in photons."""

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.batch import MISSING
from felsight.core.compiling import compiled
from felsight.core.errors import InputError
from felsight.core.pixels import top_mark
from felsight.xpfs.physics.detector import Detector, Readout
from felsight.xpfs.physics.patches import MARGIN_PX

# No detector holds this many photons in a pixel, and far more would overflow the sums.
_MOST_PHOTONS = 1e6


def as_panels(frames: Array) -> Array:
    """(frame, panel, row, column), whether or not the detector has several panels."""
    return frames.reshape(len(frames), -1, *frames.shape[-2:])


@compiled
def _offset(values: FloatArray, noise: float) -> float:
    """The level of the pixels that hold no photon, or 0 if too few of them are there to tell."""
    usable = values[np.isfinite(values)]
    if len(usable) < 16:
        return 0.0
    level = np.partition(usable, len(usable) // 4)[len(usable) // 4] + 0.6 * noise
    for _ in range(4):
        total, count = 0.0, 0
        for value in usable:
            near = abs(value - level) < 2.5 * noise
            total, count = total + value * near, count + near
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


@compiled
def _scale(
    adu: Array, pedestal: float, per_adu: float, floor: float, top: float, good: BoolArray, charge: FloatArray
) -> IntArray:
    """Fill the padded `charge`, and return the flat index of each good pixel that has no measurement."""
    rows, columns = adu.shape[1:]
    zero = np.float32(pedestal)
    gain = np.float32(per_adu)
    lowest = np.float32(floor)
    highest = np.float32(top)
    lost = [np.int64(0)][:0]
    for image in range(len(adu)):
        charge[image, :MARGIN_PX], charge[image, MARGIN_PX + rows :] = 0, 0
        charge[image, :, :MARGIN_PX], charge[image, :, MARGIN_PX + columns :] = 0, 0
        for y in range(rows):
            line = adu[image, y]
            usable = good[image % len(good), y]
            target = charge[image, MARGIN_PX + y, MARGIN_PX:]
            unknown = np.int32(0)
            for x in range(columns):
                value = np.float32(line[x])
                known = (value < highest) & (value > np.float32(MISSING))
                target[x] = max((value - zero) * gain, lowest) if known & usable[x] else np.float32(0)
                unknown += np.int32(usable[x] & ~known)
            for x in range(columns if unknown else 0):
                if usable[x] and not np.float32(MISSING) < np.float32(line[x]) < highest:
                    lost.append((image * rows + y) * columns + x)
    return np.array(lost)


def padded_charge(
    frames: Array, detector: Detector, good: BoolArray, cell_px: int
) -> tuple[FloatArray, IntArray]:
    """Each panel of each frame as a padded image in photons; and (image, row, column) of its lost pixels."""
    pedestal, top = detector.pedestal_adu, saturation(frames, detector)
    if detector.maps or detector.common_mode:
        frames, pedestal, top = levelled(frames, detector, good), 0.0, np.inf
    images = frames.reshape(-1, *frames.shape[-2:])
    charge = np.empty(
        (len(images), *(side + -side % cell_px + 2 * MARGIN_PX for side in images.shape[1:])), np.float32
    )
    floor = 0.0 if detector.clipped else -4.5 * detector.noise_photons
    top = min(top, pedestal + _MOST_PHOTONS * detector.adu_per_photon)
    lost = _scale(images, float(pedestal), 1 / detector.adu_per_photon, floor, float(top), good, charge)
    return charge, np.array(np.unravel_index(lost, images.shape))
