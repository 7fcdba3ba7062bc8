"""Refuse shots that are not of the kind that an analysis was made for."""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.errors import InputError, NoSignal
from felsight.streaking.tubes.preprocessing import FEWEST_ELECTRONS, Shots, too_sparse
from felsight.streaking.tubes.signal import has_signal

# The paper's protocol sets a tenth of the pixels to the image's top. Noise leaves them above this share of
# it.
_NEAR_TOP = 0.7
# Shots follow the protocol if this share of their pixels is near the top and their mean is this high,
# and they do not if the share is under the third number.
_SURELY_SATURATED, _PROTOCOL_MEAN, _HARDLY_SATURATED = 0.06, 0.12, 0.04
# Pixels hold single electrons if under this share is filled, and those scatter by less than the second.
_SPARSE_SHARE, _SINGLE_SCATTER = 0.05, 0.6
# A run is too sparse if this quantile of at least so many shots is.
_BRIGHT_QUANTILE, _FEWEST_SHOTS = 0.95, 8
# Shots lie on a baseline if their lower quartile is above this share of their mean, and that is above the
# second share of their scatter. They point downward if their mean is below zero by the third share of it.
_BASELINE_SHARE, _RAISED_MEAN, _SUNKEN_MEAN = 0.6, 0.5, 0.25


def _healthy_pixels(shots: Shots, chosen: BoolArray) -> list[FloatArray]:
    return [
        image[:, ~failed].ravel()
        for image, failed in zip(shots.images[chosen], shots.failed[chosen], strict=True)
    ]


def _follows_paper(values: FloatArray) -> bool:
    is_scaled = values.min() >= 0 and values.max() <= 1
    has_saturated = (values > _NEAR_TOP).mean() > _SURELY_SATURATED
    return bool(is_scaled and has_saturated and values.mean() > _PROTOCOL_MEAN)


def check_protocol(shots: Shots) -> None:
    """Refuse shots without the protocol's saturated pixels, for which the paper's models give a blank."""
    pixels = _healthy_pixels(shots, has_signal(shots.images, shots.failed))
    shares = [(values > values.min() + _NEAR_TOP * np.ptp(values)).mean() for values in pixels]
    if shares and np.median(shares) < _HARDLY_SATURATED:
        raise InputError(
            "These shots lack the saturated pixels of the paper's noise protocol, "
            "which is all that this model knows. Use --model default."
        )


def _few_electrons(image: FloatArray) -> float:
    """Count the electrons where most pixels are empty, and the rest so alike that each holds about one."""
    filled = image[image != 0]
    is_sparse = len(filled) <= _SPARSE_SHARE * image.size and filled.min() >= 0
    if not is_sparse or filled.std() > _SINGLE_SCATTER * filled.mean():
        return np.inf
    return float(filled.sum() / np.median(filled))


def check_counts(shots: Shots) -> None:
    """Refuse shots that are not counted electrons on a baseline of zero, or that hold too few."""
    lit = has_signal(shots.images, shots.failed)
    pixels = [values for values in _healthy_pixels(shots, lit if lit.any() else ~lit) if np.ptp(values)]
    if not pixels:
        return
    if np.median([_follows_paper(values) for values in pixels]):
        raise InputError(
            "These shots are scaled from 0 to 1 with saturated pixels, "
            "as in the paper's protocol. Use --model paper."
        )
    floor, spread, mean = np.median(
        [(np.quantile(values, 0.25), values.std(), values.mean()) for values in pixels], axis=0
    )
    is_raised = floor > _BASELINE_SHARE * mean and mean > _RAISED_MEAN * spread
    if is_raised or mean < -_SUNKEN_MEAN * spread:
        raise (InputError if lit.any() else NoSignal)(
            f"The shots lie on a baseline near {floor:.3g}, or point downward. "
            "Give electron signal as positive values on a baseline of zero, or give the raw traces."
        )
    electrons = [_few_electrons(image) for image in shots.images if image.any()]
    if len(electrons) < _FEWEST_SHOTS:
        return
    if np.quantile(electrons, _BRIGHT_QUANTILE, method="lower") < FEWEST_ELECTRONS:
        raise too_sparse(float(np.median(electrons)))
