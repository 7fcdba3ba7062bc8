"""Refuse frames from which neither the detector nor the counter's errors can be known."""

import numpy as np

from felsight.core.arrays import Array, BoolArray
from felsight.core.errors import InputError
from felsight.xpfs.physics.charge import as_panels, saturation
from felsight.xpfs.physics.detector import Detector

_MOST_PIXELS, _FEWEST_LIT = 1 << 19, 100
# Noise and the edges of clouds fill the first noise width above zero, unless a threshold has emptied it.
_GAP_NOISE = 1.2
# Less than this is part of a photon. Frames of whole photons have a gap too, but hold no parts.
_PART_PHOTONS = 0.8


def check_not_thresholded(frames: Array, detector: Detector, good: BoolArray | None = None) -> None:
    """Refuse frames in which small values were replaced by one number before they were stored."""
    frames = as_panels(frames)
    sample = frames[:: 1 + frames.size // _MOST_PIXELS]
    values = (sample if good is None else sample[:, good]).ravel()
    values = values[:: 1 + len(values) // _MOST_PIXELS].astype(np.float32)
    values = values[values < saturation(frames, detector)]
    if not len(values):
        return
    floor = np.median(values)
    above = values[values > floor] - floor
    if (values == floor).mean() < 0.5 or len(above) < _FEWEST_LIT:
        return
    lowest = float(np.quantile(above, 0.01))
    # Whole ADU leave a gap of one.
    is_gap = lowest > _GAP_NOISE * detector.noise_adu and lowest != 1
    if is_gap and detector.noise_adu and lowest < _PART_PHOTONS * detector.adu_per_photon:
        raise InputError(
            f"These frames hold next to nothing between {floor:g} and {floor + lowest:.3g}: a threshold has "
            "removed the charge that clouds share with their neighbours, which biases the contrast. "
            "Use the frames from before the threshold."
        )
