"""The size of the network's correction to a shot, beside the shot's noise and the predicted error."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.restoration.shot_noise import ShotNoise


@compiled
def _sums(images: FloatArray, failed: BoolArray, restored: FloatArray, errors: FloatArray) -> FloatArray:
    """(5, shot), over healthy tubes: the image; the squares of it, of the errors and of the change; and the
    change times that in the next bin. Failed tubes hold 0 in `images`.
    """
    shots, bins, tubes = images.shape
    sums, healthy, changes = np.empty((5, shots)), np.empty(bins * tubes), np.empty(bins * tubes)
    for shot in range(shots):
        for tube in range(tubes):
            healthy[tube::tubes] = not failed[shot, tube]
        pixels, answers, widths = images[shot].ravel(), restored[shot].ravel(), errors[shot].ravel()
        level = measured = predicted = change = with_neighbour = 0.0
        for at in range(len(pixels)):
            value = np.float64(pixels[at])
            changes[at] = healthy[at] * (answers[at] - value)
            level += value
            measured += value**2
            predicted += (healthy[at] * widths[at]) ** 2
            change += changes[at] ** 2
        for at in range(len(pixels) - tubes):
            with_neighbour += changes[at] * changes[np.uint64(at + tubes)]
        for row, total in enumerate((level, measured, predicted, change, with_neighbour)):
            sums[row, shot] = total
    return sums


class Correction(NamedTuple):
    """By shot, mean squares over the healthy tubes."""

    change: FloatArray
    # That of the change's steps from bin to bin, over twice its own: 1 for noise or spikes, and 0 if smooth.
    roughness: FloatArray
    predicted: FloatArray
    measured: FloatArray
    # The noise's variance: the least that it can be, and what it hardly exceeds.
    least_noise: FloatArray
    noise: FloatArray

    def picked(self, shots: Array) -> "Correction":
        return Correction._make(values[shots] for values in self)

    @classmethod
    def of(
        cls, images: FloatArray, failed: BoolArray, noise: ShotNoise, restored: FloatArray, errors: FloatArray
    ) -> "Correction":
        sums = _sums(images, np.ascontiguousarray(failed), restored, errors)
        level, measured, predicted, change, with_neighbour = sums / (images.shape[1] * (~failed).sum(axis=1))
        roughness = quotient(change - with_neighbour, change)
        return cls(change, roughness, predicted, measured, noise.least_variance(level), noise.variance(level))


def quotient(above: FloatArray, below: FloatArray) -> FloatArray:
    """A blank shot has neither noise nor error."""
    return np.divide(above, below, out=np.where(above > 0, np.inf, 0.0), where=below > 0)
