"""Find how a detector's values were rounded and clipped. The spectrum's model needs both undone."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from felsight.core.arrays import FloatArray
from felsight.core.errors import InputError, NoSignal

# Values are rounded if each occurs this often on average, and each of the lowest few at least this often.
_REPEATS, _LOWEST_LEVELS, _REPEATS_OF_LOWEST = 20, 30, 3
# They are clipped if the lowest holds this share of them, and twice as many as the next.
_CLIPPED_SHARE = 0.01
# In levelled frames the pile must be larger, and lie at zero to within this share of their spread.
_PILED_SHARE, _AT_ZERO = 0.02, 1e-3
# A hole above the floor is a threshold if it is this many steps wide, and this many times the span of the
# lowest fiftieth of the values above it.
_HOLE_STEPS, _HOLE_SPANS = 2.5, 3
# Rounding adds to the half of empty pixels that clipping takes, up to this share.
_MOST_CLIPPED = 0.9
_SAMPLE_VALUES = 1_000_000


@dataclass(frozen=True)
class Quantisation:
    # Zero where the values are not rounded.
    step: float
    origin: float
    floor: float | None

    @classmethod
    def of(cls, values: FloatArray) -> "Quantisation":
        """Find the rounding and the clipping from sorted values."""
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) < 2:
            raise NoSignal("These frames are blank, so there is nothing to calibrate from.")
        repeats = (
            len(values) > _REPEATS * len(levels) and counts[1:_LOWEST_LEVELS].mean() > _REPEATS_OF_LOWEST
        )
        step = float(np.median(np.diff(levels[:_LOWEST_LEVELS]))) if repeats else 0.0
        if counts[0] < _CLIPPED_SHARE * len(values) or counts[0] < 2 * counts[1]:
            return cls(step, float(levels[0]), None)
        above = values[counts[0] :]
        if above[0] - levels[0] > max(_HOLE_STEPS * step, _HOLE_SPANS * (above[len(above) // 50] - above[0])):
            raise InputError(
                f"These frames have nothing between {levels[0]:g} and {above[0]:g}: "
                "a threshold has removed the charge that clouds share with their neighbours. "
                "Use the frames from before the threshold."
            )
        return cls(step, float(levels[0]), float(levels[0]))

    def dithered(self, adu: FloatArray) -> FloatArray:
        return adu + np.float32(self.step) * _dither(adu.shape) if self.step else adu

    def undone(self, adu: FloatArray, noise: float) -> FloatArray:
        """Return the values dithered, with the clipped ones drawn again from the lower side of the noise."""
        smooth = self.dithered(adu).copy()
        if self.floor is not None:
            clipped = adu <= self.floor
            share = min(0.5 + self.step / noise / np.sqrt(8 * np.pi), _MOST_CLIPPED)
            quantiles = share * (1 - np.random.default_rng(1).random(clipped.sum()))
            smooth[clipped] = self.floor + noise * ndtri(quantiles)
        return smooth

    def applied(self, adu: FloatArray) -> FloatArray:
        if self.step:
            origin, step = np.float32(self.origin), np.float32(self.step)
            adu = np.round((adu - origin) / step) * step + origin
        return self.dithered(adu if self.floor is None else np.maximum(adu, np.float32(self.floor)))


@lru_cache(maxsize=1)
def _dither(shape: tuple[int, ...]) -> FloatArray:
    return np.random.default_rng(0).random(shape, np.float32) - np.float32(0.5)


def is_clipped(adu: FloatArray) -> bool:
    """Tell whether levelled frames pile up at their lowest value."""
    values = adu[np.isfinite(adu)][:_SAMPLE_VALUES]
    if not len(values):
        return False
    return bool((values == values.min()).mean() > _PILED_SHARE and values.min() > -_AT_ZERO * values.std())
