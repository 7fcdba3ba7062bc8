"""Restoring counted electrons on any ring: all that goes on round the network.

Each function gives (shot, 2, energy, detector): the image, and the half-width of its 90% interval.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.restoration import views
from felsight.streaking.restoration.features import view_planes
from felsight.streaking.restoration.knots import peak_knots

Network = Callable[[FloatArray], FloatArray]
# The network's errors are those of pooled bins, which hide finer detail. This brings the intervals of the
# shot's own bins to 90% in bright pixels, as measured on simulated pulses.
_POOLED_WIDENING = 1.15


def _restored_views(network: Network, images: FloatArray, failed: BoolArray) -> FloatArray:
    """Of images with no more than 60 bins."""
    planes, scales = view_planes(images, failed)
    output = network(planes)[:, :, views.own_bins(images.shape[1])]
    output *= scales[:, None, None, None]
    return output


def _restored_whole(network: Network, images: FloatArray, failed: BoolArray) -> FloatArray:
    shots, bins, _ = images.shape
    if bins <= views.VIEW_BINS:
        return _restored_views(network, images, failed)
    cuts = views.Cuts.of(images, failed)
    return cuts.joined(_restored_views(network, cuts.views(images), failed[cuts.shots]), shots, bins)


def _restored_pooled(network: Network, images: FloatArray, failed: BoolArray, length: int) -> FloatArray:
    bins = images.shape[1]
    pooled = _restored_whole(network, views.pooling(bins, length) @ images, failed)
    restored, half_width = (views.unpooled(pooled[:, plane], bins) for plane in range(2))
    return np.stack([restored, np.float32(_POOLED_WIDENING) * half_width], axis=1)


def _restored(network: Network, images: FloatArray, failed: BoolArray, length: int) -> FloatArray:
    if length == images.shape[1]:
        return _restored_whole(network, images, failed)
    # With one bin fewer, the pooled bins' edges fall between the first ones, and catch what those blur.
    first, second = (_restored_pooled(network, images, failed, some) for some in (length, length - 1))
    return (first + second) / 2


@dataclass(frozen=True)
class AnyRing:
    angles_rad: FloatArray
    # The network for this ring, given the knot that its emission peaks on.
    network_for: Callable[[int], Network]

    def __call__(self, images: FloatArray, failed: BoolArray) -> FloatArray:
        """Every choice is made from the shot itself, so its answer does not depend on its batch."""
        knots, lengths = peak_knots(images, failed, self.angles_rad), views.pooled_lengths(images, failed)
        choices = set(zip(knots.tolist(), lengths.tolist(), strict=True))
        output = np.empty((len(images), 2, *images.shape[1:]), np.float32)
        for knot, length in choices:
            alike = (knots == knot) & (lengths == length)
            if alike.all() and length == images.shape[1]:
                return _restored(self.network_for(knot), images, failed, length)
            output[alike] = _restored(self.network_for(knot), images[alike], failed[alike], length)
        # Pooling's rounding would make a faint pattern of a shot with one value throughout.
        if images.shape[1] > views.VIEW_BINS:
            output[((images == images[:, :1]) | failed[:, None]).all(axis=(1, 2))] = 0
        return output
