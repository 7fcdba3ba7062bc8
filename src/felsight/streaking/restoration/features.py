"""What the networks see: planes (shot, plane, energy, detector) that do not depend on the input's units.

Plane 0 is the image itself, which a network scales and shifts pixel by pixel to give its answer.
"""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.compiling import compiled

PLANES = 4
# The size of a bright pixel in plane 0, by kind of noise.
TYPICAL = {"paper": 0.25, "physical": 1.0}
LEVELS = 256


@compiled
def _floor_and_ceiling(image: FloatArray, healthy: FloatArray) -> tuple[float, float, float]:
    """Where no signal and saturation lie in a min-max scaled image, and the noise about them.

    A tenth of the pixels are saturated, so the top 5% are the upper half of a Gaussian about the ceiling.
    """
    histogram = np.zeros(LEVELS + 1, np.float32)
    for e in range(image.shape[0]):
        for tube in range(image.shape[1]):
            histogram[np.uint32(image[e, tube] * LEVELS)] += healthy[tube]
    pixels = histogram.sum()
    level, seen, moment = LEVELS + 1, 0.0, 0.0
    while seen < 0.05 * pixels and level > 0:
        level -= 1
        seen += histogram[level]
        moment += histogram[level] * level
    sigma = ((moment / max(seen, 1.0) - level) / 0.8 + 0.5) / LEVELS
    ceiling = (level + 0.5) / LEVELS
    level, seen = -1, 0.0
    while seen < 0.1 * pixels:
        level += 1
        seen += histogram[level]
    return level / LEVELS + 0.75 * sigma, ceiling, sigma


@compiled
def paper_planes(images: FloatArray, failed: BoolArray) -> FloatArray:
    """For min-max scaled images: the levelled image, the same without saturated pixels, trust, and noise."""
    shots, bins, tubes = images.shape
    planes = np.empty((shots, PLANES, bins, tubes), np.float32)
    for shot in range(shots):
        healthy = (~failed[shot]).astype(np.float32)
        floor, ceiling, sigma = _floor_and_ceiling(images[shot], healthy)
        span = max(ceiling - floor, 0.25)
        zero, gain = np.float32(floor), np.float32(1 / span)
        edge, slope = np.float32(ceiling - 1.5 * sigma - 0.01), np.float32(0.5 / (sigma + 0.005))
        noise = np.float32(1 - 10 * min(sigma / span, 0.15))
        for e in range(bins):
            for tube in range(tubes):
                value = images[shot, e, tube]
                levelled = (value - zero) * gain * healthy[tube]
                trust = min(max((edge - value) * slope, np.float32(0)), np.float32(1)) * healthy[tube]
                planes[shot, 0, e, tube] = levelled
                planes[shot, 1, e, tube] = 4 * levelled * trust
                planes[shot, 2, e, tube] = healthy[tube] - trust
                planes[shot, 3, e, tube] = noise * healthy[tube] - 2 * (1 - healthy[tube])
    return planes


@compiled
def count_planes(images: FloatArray, failed: BoolArray) -> tuple[FloatArray, FloatArray]:
    """For images in any unit: the scaled image, its root, its empty pixels and the failures; and the scale.

    The scale is the root mean square over healthy detectors, and zero for a blank shot.
    """
    shots, bins, tubes = images.shape
    planes = np.empty((shots, PLANES, bins, tubes), np.float32)
    scales = np.empty(shots, np.float32)
    for shot in range(shots):
        healthy = (~failed[shot]).astype(np.float32)
        power = 0.0
        for e in range(bins):
            for tube in range(tubes):
                power += np.float64(images[shot, e, tube] * healthy[tube]) ** 2
        scales[shot] = np.sqrt(power / (bins * healthy.sum()))
        gain = np.float32(1 / scales[shot] if scales[shot] > 1e-35 else 0)
        for e in range(bins):
            for tube in range(tubes):
                value = images[shot, e, tube] * healthy[tube] * gain
                planes[shot, 0, e, tube] = value
                planes[shot, 1, e, tube] = np.copysign(np.sqrt(abs(value)), value)
                planes[shot, 2, e, tube] = min(abs(value) * np.float32(16), np.float32(1))
                planes[shot, 3, e, tube] = 1 - healthy[tube]
    return planes, scales
