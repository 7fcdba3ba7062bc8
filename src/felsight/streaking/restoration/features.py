"""What the networks see: planes (shot, plane, energy, detector) that do not depend on the input's units.

Plane 0 is the image itself, which a network scales and shifts pixel by pixel to give its answer. Trained
weights depend on every number here.
"""

import math

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.restoration.shot_noise import ShotNoise
from felsight.streaking.restoration.views import VIEW_BINS, own_bins, padded

PLANES = 4

# The histogram of a min-max scaled image has this many steps.
_LEVELS = 256
# A tenth of the paper's pixels are saturated, so the top 5% are the upper half of a Gaussian about the
# ceiling, whose mean lies 0.8 σ above it.
_TOP_SHARE, _HALF_GAUSSIAN_MEAN = 0.05, 0.8
# Most images are nearly half empty, so their lowest tenth ends about 0.75 σ under the floor.
_BOTTOM_SHARE, _SIGMAS_UNDER_FLOOR = 0.1, 0.75
# Noise alone must not be stretched to a full scale.
_LEAST_SPAN = 0.25
# A pixel is trusted not to be saturated from this far under the ceiling: so many σ, and a margin. Its trust
# then rises to 1 over two σ, which are widened a little for an image without noise.
_SATURATED_SIGMAS, _SATURATED_MARGIN, _LEAST_SIGMA = 1.5, 0.01, 0.005
# The last plane falls from 1 to −0.5 as the noise rises to this share of the span. A failed tube holds −2.
_LOUDEST_NOISE, _NOISE_SLOPE, _FAILED_MARK = 0.15, 10, -2
# Brings a bright pixel of the paper's images to about 1.
_BRIGHT_GAIN = 4

# A counted pixel is empty, more or less, under this share of its image's root mean square.
_EMPTY_BELOW = 1 / 16
# The noise of a shot with so few electrons that its root mean square is a quarter of one.
_LOUDEST_COUNTING = 2
# Variances are told between these shares of the image's mean square, by their logarithm. The lower one is
# that of about a hundred million electrons.
_TOLD_VARIANCES, _DECADES_A_UNIT = (1e-5, 10.0), 5
# The inverse of a smaller number would overflow single precision.
_TINY = 1e-35


@compiled
def min_max_of_healthy(images: FloatArray, failed: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Images from 0 to 1 with failed detectors at 0, and the span of each, which is 0 for a blank one."""
    scaled, spans = np.empty_like(images), np.empty(len(images), np.float32)
    lows, highs = np.empty(images.shape[2], np.float32), np.empty(images.shape[2], np.float32)
    for shot, image in enumerate(images):
        lows[:], highs[:] = image[0], image[0]
        for line in image:
            for tube in range(len(line)):
                lows[tube], highs[tube] = min(lows[tube], line[tube]), max(highs[tube], line[tube])
        healthy = ~failed[shot]
        low = lows[healthy].min()
        spans[shot] = highs[healthy].max() - low
        span = max(spans[shot], np.float32(_TINY))
        for e in range(len(image)):
            for tube in range(image.shape[1]):
                scaled[shot, e, tube] = (image[e, tube] - low) / span if healthy[tube] else np.float32(0)
    return scaled, spans


@compiled
def _floor_and_ceiling(image: FloatArray, healthy: FloatArray) -> tuple[float, float, float]:
    """Where no signal and saturation lie in a min-max scaled image, and the noise about them."""
    histogram = np.zeros(_LEVELS + 1, np.float32)
    for e in range(image.shape[0]):
        for tube in range(image.shape[1]):
            histogram[np.uint32(image[e, tube] * _LEVELS)] += healthy[tube]
    pixels = histogram.sum()
    level, seen, moment = _LEVELS + 1, 0.0, 0.0
    while seen < _TOP_SHARE * pixels and level > 0:
        level -= 1
        seen += histogram[level]
        moment += histogram[level] * level
    sigma = ((moment / max(seen, 1.0) - level) / _HALF_GAUSSIAN_MEAN + 0.5) / _LEVELS
    ceiling = (level + 0.5) / _LEVELS
    level, seen = -1, 0.0
    while seen < _BOTTOM_SHARE * pixels:
        level += 1
        seen += histogram[level]
    return level / _LEVELS + _SIGMAS_UNDER_FLOOR * sigma, ceiling, sigma


@compiled
def paper_planes(images: FloatArray, failed: BoolArray) -> FloatArray:
    """For min-max scaled images: the levelled image, the same without saturated pixels, trust, and noise."""
    shots, bins, tubes = images.shape
    planes = np.empty((shots, PLANES, bins, tubes), np.float32)
    for shot in range(shots):
        # As numbers, these let the loop below run on vectors.
        healthy = (~failed[shot]).astype(np.float32)
        floor, ceiling, sigma = _floor_and_ceiling(images[shot], healthy)
        span = max(ceiling - floor, _LEAST_SPAN)
        zero, gain = np.float32(floor), np.float32(1 / span)
        edge = np.float32(ceiling - _SATURATED_SIGMAS * sigma - _SATURATED_MARGIN)
        slope = np.float32(1 / (2 * (sigma + _LEAST_SIGMA)))
        noise = np.float32(1 - _NOISE_SLOPE * min(sigma / span, _LOUDEST_NOISE))
        for e in range(bins):
            for tube in range(tubes):
                value = images[shot, e, tube]
                levelled = (value - zero) * gain * healthy[tube]
                trust = min(max((edge - value) * slope, np.float32(0)), np.float32(1)) * healthy[tube]
                planes[shot, 0, e, tube] = levelled
                planes[shot, 1, e, tube] = _BRIGHT_GAIN * levelled * trust
                planes[shot, 2, e, tube] = healthy[tube] - trust
                planes[shot, 3, e, tube] = noise if healthy[tube] else np.float32(_FAILED_MARK)
    return planes


def are_flat(images: FloatArray, failed: BoolArray) -> BoolArray:
    """Whether each healthy tube holds one value throughout, which is no signal whatever that value is."""
    changes = np.einsum("set->st", (images != images[:, :1]).astype(np.float32))
    return np.asarray(((changes == 0) | failed).all(axis=1))


@compiled
def _fill_count_planes(
    images: FloatArray, healthy: FloatArray, gains: FloatArray, planes: FloatArray
) -> None:
    shots, bins, tubes = images.shape
    for shot in range(shots):
        for e in range(bins):
            for tube in range(tubes):
                value = images[shot, e, tube] * healthy[shot, tube] * gains[shot]
                planes[shot, 0, e, tube] = value
                planes[shot, 1, e, tube] = math.copysign(math.sqrt(abs(value)), value)
                planes[shot, 2, e, tube] = min(abs(value) * np.float32(1 / _EMPTY_BELOW), np.float32(1))
                planes[shot, 3, e, tube] = np.float32(1) - healthy[shot, tube]


def count_planes(images: FloatArray, failed: BoolArray) -> tuple[FloatArray, FloatArray]:
    """For images in any unit: the scaled image, its root, its empty pixels and the failures; and the scale.

    The scale is the root mean square over healthy detectors, and zero for a blank shot.
    """
    healthy = (~failed).astype(np.float32)
    planes = np.empty((len(images), PLANES, *images.shape[1:]), np.float32)
    powers = (np.einsum("set,set->st", images, images, dtype=float) * healthy).sum(axis=1)
    scales = np.sqrt(powers / (images.shape[1] * healthy.sum(axis=1))).astype(np.float32)
    scales[are_flat(images, failed)] = 0
    gains = np.divide(1, scales, out=np.zeros_like(scales), where=scales > _TINY)
    _fill_count_planes(np.ascontiguousarray(images), healthy, gains, planes)
    return planes, scales


def _noise_readings(noise: ShotNoise, scales: FloatArray) -> FloatArray:
    """(shot, 3): the noise of counted electrons, and the most and the least variance of a bright pixel."""
    units = np.maximum(scales, _TINY).astype(float)
    counting = np.sqrt(noise.counted_electron / units).clip(max=_LOUDEST_COUNTING)
    variances = np.array([noise.variance(units), noise.least_variance(units)]) / units**2
    decades = np.log10(variances.clip(*_TOLD_VARIANCES) / _TOLD_VARIANCES[0])
    return np.column_stack([counting, *(decades / _DECADES_A_UNIT)])


def view_planes(images: FloatArray, failed: BoolArray, noise: ShotNoise) -> tuple[FloatArray, FloatArray]:
    """`count_planes` of images with up to 60 bins. The bins that pad them are marked as failed.

    In a healthy tube, the last plane's bins take turns to hold three readings of the shot's noise, below
    zero. With them the network can tell fringes from noise, or know that it cannot.
    """
    planes, scales = count_planes(padded(images), failed)
    readings = _noise_readings(noise, scales).astype(np.float32)
    told = np.tile(readings, VIEW_BINS // readings.shape[1])
    planes[:, -1] = np.where(failed[:, None], np.float32(1), -told[:, :, None])
    if images.shape[1] < VIEW_BINS:
        own = own_bins(images.shape[1])
        planes[:, -1, : own.start] = planes[:, -1, own.stop :] = 1
        scales[are_flat(images, failed)] = 0
    return planes, scales
