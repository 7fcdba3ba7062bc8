"""Find the single electrons that a shot shows: whole steps, lone pulses and the faintest ones.

Failed tubes hold 0.
"""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.compiling import compiled

# Counted electrons are told by the pixels with fewer than this many, which all hold whole numbers of them.
_FEW_ELECTRONS, _WHOLE_TOLERANCE = 20, 1e-3
# A pulse stands alone if it is this many times the two bins on each side of it together.
_ALONE = 8


@compiled
def whole_steps(images: FloatArray, failed: BoolArray) -> FloatArray:
    """Return the value of which each shot's faint pixels are whole multiples, or else 0."""
    steps = np.zeros(len(images))
    for shot in range(len(images)):
        pixels, smallest = images[shot].ravel(), np.float32(np.inf)
        for value in pixels:
            smallest = value if value != 0 and value < smallest else smallest
            if smallest < 0:
                break
        if not 0 < smallest < np.inf:
            continue
        few = empty = fractions = 0
        for at in range(len(pixels)):
            multiple = pixels[at] / smallest
            is_few = multiple < np.float32(_FEW_ELECTRONS)
            fractions += is_few & (abs(multiple - np.rint(multiple)) > np.float32(_WHOLE_TOLERANCE))
            empty += multiple == 0
            few += is_few & (multiple > 0)
        if few > 1 and empty > images.shape[1] * np.count_nonzero(failed[shot]) and not fractions:
            steps[shot] = smallest
    return steps


def are_multiples(images: FloatArray, step: float) -> BoolArray:
    """Say whether each shot holds only whole numbers of a step, as far as single precision can tell."""
    multiples = images / np.float32(step)
    return np.asarray(
        np.isclose(multiples, np.abs(np.rint(multiples)), 1e-6, _WHOLE_TOLERANCE).all(axis=(1, 2))
    )


@compiled
def _keep_least(values: FloatArray, least: FloatArray) -> None:
    """Put into `least`, which is in rising order, those values that are below its last."""
    highest = least[-1]
    for value in values:
        if value < highest:
            at = len(least) - 1
            while at and value < least[at - 1]:
                least[at], at = least[at - 1], at - 1
            least[at] = value
            highest = least[-1]


@compiled
def lone_pulses(images: FloatArray, count: int) -> FloatArray:
    """Return each shot's `count` largest lone pulses in falling order, and 0 where there are fewer."""
    shots, bins, tubes = images.shape
    found, negated = np.zeros((shots, count), np.float32), np.empty((bins - 4) * tubes, np.float32)
    for shot in range(shots):
        pixels = images[shot].ravel()
        for at in range(len(negated)):
            own, beside = pixels[np.uint64(at + 2 * tubes)], np.float32(0)
            for step in (0, 1, 3, 4):
                beside += max(pixels[np.uint64(at + step * tubes)], np.float32(0))
            negated[at] = -own if own > np.float32(_ALONE) * beside else np.float32(0)
        _keep_least(negated, found[shot])
    return np.abs(found)


@compiled
def faintest_pulses(images: FloatArray, empty_below: FloatArray, count: int) -> FloatArray:
    """Return each shot's `count` least values above `empty_below`, rising, and infinity if it has fewer."""
    found, filled = np.full((len(images), count), np.inf, np.float32), np.empty(images[0].size, np.float32)
    for shot in range(len(images)):
        pixels, least = images[shot].ravel(), np.float32(empty_below[shot])
        for at in range(len(filled)):
            filled[at] = pixels[at] if pixels[at] > least else np.float32(np.inf)
        _keep_least(filled, found[shot])
    return found
