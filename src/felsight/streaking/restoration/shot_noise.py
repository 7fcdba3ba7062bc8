"""What one shot says about its own noise, in whatever units it has."""

import math
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled

# A value this many times the electronic noise holds an electron.
_ELECTRON_SIGMAS = 4
# However bright a shot is, the edges of its lines leave at least one lone electron for so many tubes.
_TUBES_A_LONE_ELECTRON = 4
# The smaller of such pulses have about this share of their mean height.
_SMALL_PULSE_SHARE = 0.6
# They crowd together: in the logarithm, the next few span less than this share of their gap above the noise.
_CROWDED = 0.3
# Scaled so that white noise keeps its variance.
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1], np.float32) / math.sqrt(70)
# The faintest pixels with signal are this share of them, and no fewer than this. So few give an electron's
# size only roughly, and it may be this many times larger.
_FAINT_SHARE, _FEWEST_FAINT, _FAINT_MARGIN = 0.3, 12, 1.3
_MEDIAN_OF_CHI_SQUARED, _MEDIAN_OF_HALF_NORMAL = 0.455, 0.674
# Noise that was clipped at zero leaves less than this share of the zeros between two others.
_MOST_ENCLOSED = 0.5
# Counted electrons are told by the pixels with fewer than this many, which all hold whole numbers of them.
_FEW_ELECTRONS, _WHOLE_TOLERANCE = 20, 1e-3
# A pulse stands alone if it is this many times the two bins on each side of it together.
_ALONE = 8
# Whole numbers whose lone pulses are larger than this are a digitiser's steps, and not electrons.
_MOST_ALONE = 3
# Lone pulses of this many times the electron that the roughness shows are narrow lines, such as sidebands.
_MOST_LONE_OVER_ROUGHNESS = 3


class ShotNoise(NamedTuple):
    """By shot. A pixel's variance is electronic² + electron × its mean."""

    electronic: FloatArray
    # The size of one electron: the least that it can be, and what it hardly exceeds.
    least_electron: FloatArray
    electron: FloatArray
    # Whether they were counted, so that their size is exact.
    is_counted: BoolArray

    @property
    def counted_electron(self) -> FloatArray:
        return np.where(self.is_counted, self.electron, 0)

    def picked(self, shots: Array) -> "ShotNoise":
        return ShotNoise._make(values[shots] for values in self)

    def pooled(self, bins_in_one: float) -> "ShotNoise":
        return self._replace(electronic=self.electronic * math.sqrt(bins_in_one))

    def least_variance(self, means: FloatArray) -> FloatArray:
        return self.electronic**2 + self.least_electron * np.maximum(means, 0)

    def variance(self, means: FloatArray) -> FloatArray:
        """At the most, for each shot's mean pixel."""
        return self.electronic**2 + self.electron * np.maximum(means, 0)


@compiled
def _fill_steps(images: FloatArray, failed: BoolArray, steps: FloatArray) -> None:
    """Fill `steps` with the value of which each shot's faint pixels are whole multiples, or else 0."""
    shots, bins, tubes = images.shape
    for shot in range(shots):
        smallest = np.inf
        for e in range(bins):
            for tube in range(tubes):
                value = np.inf if failed[shot, tube] or images[shot, e, tube] == 0 else images[shot, e, tube]
                smallest = value if value < smallest else smallest
        few = empty = fractions = 0
        for e in range(bins if 0 < smallest < np.inf else 0):
            for tube in range(tubes):
                multiple = images[shot, e, tube] / smallest
                if multiple < _FEW_ELECTRONS and not failed[shot, tube]:
                    fractions += abs(multiple - np.rint(multiple)) > _WHOLE_TOLERANCE
                    empty += multiple == 0
                    few += multiple > 0
        steps[shot] = smallest if few > 1 and empty and not fractions else 0


def _whole_steps(images: FloatArray, failed: BoolArray) -> FloatArray:
    steps = np.empty(len(images))
    _fill_steps(np.ascontiguousarray(images), np.ascontiguousarray(failed), steps)
    return steps


def _by_shot_in_order(values: FloatArray) -> FloatArray:
    return np.sort(values.reshape(len(values), math.prod(values.shape[1:])), axis=1)


def _at_ranks(ordered: FloatArray, ranks: IntArray) -> FloatArray:
    """One of each shot's ordered values, or 0 where it is infinite."""
    values = ordered[np.arange(len(ordered)), ranks]
    return np.where(np.isinf(values), 0, values)


def _medians(values: FloatArray, chosen: BoolArray) -> FloatArray:
    """Of each shot's chosen values, or 0 if it has none."""
    return _at_ranks(
        _by_shot_in_order(np.where(chosen, values, np.inf)), np.count_nonzero(chosen, axis=(1, 2)) // 2
    )


def _neighbours(images: FloatArray) -> list[FloatArray]:
    """For each bin but the two at each end: the values from two bins below it to two above."""
    return [images[:, first : images.shape[1] - 4 + first] for first in range(5)]


def _lone_pulses(images: FloatArray, rank: int) -> FloatArray:
    """The pulse of this rank from the largest, among those that stand alone. 0 if there are fewer."""
    *below, own, above, further = _neighbours(np.maximum(images, 0))
    return _by_shot_in_order(np.where(own > _ALONE * (sum(below) + above + further), own, 0))[:, -rank]


@compiled
def _fill_scatter(
    images: FloatArray, empty_below: FloatArray, levels: FloatArray, sizes: FloatArray
) -> IntArray:
    """Each pixel's level, and the electron that its scatter shows; both infinite if it is empty.

    It gives each shot's number of the others.
    """
    filled, tubes = np.zeros(len(images), np.int64), images.shape[2]
    for shot in range(len(images)):
        pixels, own_levels, own_sizes = images[shot].ravel(), levels[shot].ravel(), sizes[shot].ravel()
        count, least = 0, np.float32(empty_below[shot])
        for at in range(len(own_levels)):
            rough = level = np.float32(0)
            for step in range(len(_FOURTH_DIFFERENCE)):
                term = _FOURTH_DIFFERENCE[step] * pixels[np.uint64(at + step * tubes)]
                rough += term
                level += _FOURTH_DIFFERENCE[step] * term
            size = rough * rough / (level * np.float32(_MEDIAN_OF_CHI_SQUARED))
            own_levels[at] = level if level > least else np.float32(np.inf)
            own_sizes[at] = size if level > least else np.float32(np.inf)
            count += int(level > least)
        filled[shot] = count
    return filled


def _electrons_by_roughness(images: FloatArray, electronic: FloatArray) -> FloatArray:
    """From the scatter between neighbouring bins. Fringes add to it, and least so in the faintest pixels."""
    levels, sizes = np.empty((2, *_neighbours(images)[0].shape), np.float32)
    filled = _fill_scatter(np.ascontiguousarray(images), _ELECTRON_SIGMAS * electronic, levels, sizes)
    ordered_levels = _by_shot_in_order(levels)
    last_faint = np.minimum((_FAINT_SHARE * filled).astype(int).clip(_FEWEST_FAINT), filled - 1)
    is_faint = levels <= _at_ranks(ordered_levels, last_faint)[:, None, None]
    faint_level = _at_ranks(ordered_levels, (last_faint + 1) // 2)
    by_faint = _medians(sizes, is_faint) - electronic**2 / np.where(faint_level > 0, faint_level, 1)
    return np.minimum(_at_ranks(_by_shot_in_order(sizes), filled // 2), _FAINT_MARGIN * by_faint.clip(0))


def _shares_trusted(small: FloatArray, larger: FloatArray, empty_below: FloatArray) -> FloatArray:
    """1 if the faintest pulses are lone electrons, and 0 if they are just the first to clear the noise."""
    gap = np.divide(small, empty_below, out=np.full_like(small, np.inf), where=empty_below > 0)
    return np.where(larger < small * gap**_CROWDED, np.minimum(gap - 1, 1), 0)


def _clipped_noise(images: FloatArray, failed: BoolArray) -> FloatArray:
    """The electronic noise of shots whose zeros are scattered, as clipping leaves them, and else 0."""
    zero = (images == 0) & ~failed[:, None]
    own, before, after = zero[:, 1:-1], zero[:, :-2], zero[:, 2:]
    enclosed = np.count_nonzero(own & before & after, axis=(1, 2))
    noise = np.zeros(len(images))
    is_clipped = (enclosed < _MOST_ENCLOSED * np.count_nonzero(own, axis=(1, 2))) & (
        images.min(axis=(1, 2)) >= 0
    )
    beside_zero = (~own & (before | after))[is_clipped]
    noise[is_clipped] = _medians(images[is_clipped, 1:-1], beside_zero) / _MEDIAN_OF_HALF_NORMAL
    return noise


def _analogue_noise(
    images: FloatArray, clipped_noise: FloatArray, lone: int, pulses: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """`ShotNoise`'s first three fields, from the faintest and the lone `pulses`. Failed tubes hold 0."""
    negative = np.minimum(images, 0)
    squares, count = np.einsum("set,set->s", negative, negative), np.count_nonzero(negative, axis=(1, 2))
    electronic = np.sqrt(squares / count.clip(1)) + clipped_noise
    empty_below = (_ELECTRON_SIGMAS * electronic).astype(np.float32)
    filled = _by_shot_in_order(np.where(images > empty_below[:, None, None], images, np.inf))
    has_pulses = np.isfinite(filled[:, 2 * lone - 1])
    small, larger = (np.where(has_pulses, filled[:, rank - 1], 1 + empty_below) for rank in (lone, 2 * lone))
    by_roughness = np.where(has_pulses, _electrons_by_roughness(images, electronic), 0)
    least = np.minimum(small * _shares_trusted(small, larger, empty_below), by_roughness)
    by_faintest = np.minimum(small / _SMALL_PULSE_SHARE, by_roughness)
    by_lone = np.where(pulses < _MOST_LONE_OVER_ROUGHNESS * by_roughness, pulses - empty_below, 0)
    return electronic, least, np.maximum(by_faintest, by_lone)


def shot_noise(images: FloatArray, failed: BoolArray) -> ShotNoise:
    healthy, lone = np.where(failed[:, None], 0, images), images.shape[2] // _TUBES_A_LONE_ELECTRON
    steps, pulses = _whole_steps(images, failed), _lone_pulses(healthy, lone)
    clipped_noise = _clipped_noise(healthy, failed)
    is_counted = (steps > 0) & (clipped_noise == 0) & (pulses <= (_MOST_ALONE + 0.5) * steps)
    noise = ShotNoise(np.zeros(len(images)), steps.copy(), steps, is_counted)
    if is_counted.all():
        return noise
    analogue = ~is_counted
    electronic, least, electron = _analogue_noise(
        healthy[analogue], clipped_noise[analogue], lone, pulses[analogue]
    )
    noise.electronic[analogue], noise.least_electron[analogue] = electronic, least
    noise.electron[analogue] = electron
    return noise
