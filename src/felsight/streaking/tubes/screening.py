"""Find values that no electrons gave: marks for missing data, full scale, and hot pixels.

Each shot is screened alone, before any of its values can count toward a verdict on its block.
"""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.pixels import MISSING
from felsight.streaking.tubes import health

_LARGEST_16_BIT = 65535
# Sums of squares of anything larger would overflow single precision.
_LARGEST_VALUE = 1e15
# A short pulse makes the sharpest tube's peak up to about 10 times a usual one's. This far above it, none
# does.
_HOT = 30.0
# More masked pixels than this in one tube are not filled in. The tube is left out of that shot.
_MOST_FILLED = 2


def full_scale_values(dtype: np.dtype) -> tuple[int, ...]:
    """Return the ends of this number type, and of the 16-bit ones from which it may have been converted."""
    if dtype.kind == "f":
        return -32768, 32767, _LARGEST_16_BIT
    limits = np.iinfo(dtype)
    ends = {limits.min, limits.max, min(limits.max, _LARGEST_16_BIT)}
    return tuple(sorted(ends - {0}))


def wholly_at_full_scale(data: Array) -> BoolArray:
    flat = data.reshape(len(data), np.prod(data.shape[1:]))
    found = np.isin(flat[:, 0], full_scale_values(data.dtype))
    found[found] = (flat[found] == flat[found, :1]).all(axis=1)
    return found


def _usual_peaks(sizes: FloatArray) -> FloatArray:
    """Return for each shot the peak that a quarter of its tubes exceed."""
    peaks = np.sort(sizes.max(axis=1), axis=1)
    return peaks[:, -1 - peaks.shape[1] // 4]


def without_wild_traces(traces: FloatArray) -> FloatArray:
    """Return levelled traces (shot, tube, sample), with those at zero that lack data or hold a hot sample."""
    traces = np.nan_to_num(traces)
    peaks = np.abs(traces).max(axis=2)
    usual = _usual_peaks(peaks[:, None])[:, None]
    traces[(peaks > _HOT * usual) & (usual > 0)] = 0
    return traces


def _filled(images: FloatArray, masked: BoolArray) -> FloatArray:
    """Fill each masked pixel from the nearest others in its tube."""
    filled, bins = images.copy(), np.arange(images.shape[1])
    for shot, tube in zip(*np.nonzero(masked.any(axis=1)), strict=True):
        good = ~masked[shot, :, tube]
        filled[shot, :, tube] = np.interp(bins, bins[good], images[shot, good, tube])
    return filled


@dataclass(frozen=True)
class Screened:
    images: FloatArray
    # Why a tube is left out of a shot, and how many of its pixels were filled in: both (shot, detector).
    causes: IntArray
    masked: IntArray


@dataclass(frozen=True)
class PixelScreen:
    # Of the run's first shots. It stands in for a blank shot's own.
    usual_peak: float

    @classmethod
    def prepare(cls, images: FloatArray) -> "PixelScreen":
        sizes = np.abs(images)
        sizes = np.where((sizes < _LARGEST_VALUE) & (images != MISSING), sizes, 0)
        if not sizes.any():
            return cls(0.0)
        lit = sizes[sizes.any(axis=(1, 2))]
        # Sparse shots leave most tubes empty, and then one electron sets the scale.
        return cls(float(np.median(_usual_peaks(lit)) or np.median(sizes[sizes > 0])))

    def __call__(self, images: FloatArray, full_scale: tuple[int, ...]) -> Screened:
        """Screen the images. `full_scale` holds the values at which a pixel has saturated."""
        causes, counts = np.zeros((2, len(images), images.shape[2]), np.uint8)
        bound = min(_HOT * self.usual_peak, abs(MISSING), *map(abs, full_scale))
        largest = np.maximum(images.max(axis=(1, 2)), -images.min(axis=(1, 2)))
        suspect = ~(largest < bound)
        if not suspect.any():
            return Screened(images, causes, counts)
        images = images.copy()
        images[suspect], causes[suspect], counts[suspect] = self._look_closely(images[suspect], full_scale)
        return Screened(images, causes, counts)

    def _look_closely(
        self, images: FloatArray, full_scale: tuple[int, ...]
    ) -> tuple[FloatArray, IntArray, IntArray]:
        lacking = (~(np.abs(images) < _LARGEST_VALUE) | (images == MISSING)).any(axis=1)
        images = np.where(lacking[:, None], 0, images)
        sizes = np.abs(images)
        peaks = np.maximum(_usual_peaks(sizes), self.usual_peak)[:, None, None]
        # Where usual peaks pass one of these values, it is not the end of the range.
        saturated = np.isin(images, full_scale) & (peaks <= sizes)
        masked = saturated | ((sizes > _HOT * peaks) & (peaks > 0))
        too_many = masked.sum(axis=1) > _MOST_FILLED
        masked &= ~too_many[:, None]
        causes = np.select(
            [lacking, too_many & saturated.any(axis=1), too_many],
            [health.NO_DATA, health.CLIPPED, health.HIGH],
        )
        return _filled(images, masked), causes, masked.sum(axis=1)
