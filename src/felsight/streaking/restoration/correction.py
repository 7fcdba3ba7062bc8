"""The size of the network's correction to a shot, beside the shot's noise and the predicted error."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.restoration.shot_noise import ShotNoise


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

    @classmethod
    def of(
        cls, images: FloatArray, failed: BoolArray, noise: ShotNoise, restored: FloatArray, errors: FloatArray
    ) -> "Correction":
        pixels, change = images.shape[1] * (~failed).sum(axis=1), restored - images

        def mean(by_tube: FloatArray) -> FloatArray:
            return np.where(failed, 0, by_tube).sum(axis=1, dtype=float) / pixels

        def mean_product(first: FloatArray, second: FloatArray) -> FloatArray:
            return mean(np.einsum("set,set->st", first, second, dtype=float))

        level = mean(np.einsum("set->st", images)).clip(0)
        squares = mean_product(change, change)
        return cls(
            change=squares,
            roughness=quotient(squares - mean_product(change[:, 1:], change[:, :-1]), squares),
            predicted=mean_product(errors, errors),
            measured=mean_product(images, images),
            least_noise=noise.least_variance(level),
            noise=noise.variance(level),
        )


def quotient(above: FloatArray, below: FloatArray) -> FloatArray:
    """A blank shot has neither noise nor error."""
    return np.divide(above, below, out=np.where(above > 0, np.inf, 0.0), where=below > 0)
