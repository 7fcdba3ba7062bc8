"""Refusing shots that are not of the kind that an analysis was made for."""

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.errors import InputError, NoSignal
from felsight.streaking.tubes.intake import FEWEST_ELECTRONS, Shots, too_sparse
from felsight.streaking.tubes.signal import has_signal


def _follows_paper(values: FloatArray) -> bool:
    return bool(
        values.min() >= 0 and values.max() <= 1 and (values > 0.7).mean() > 0.06 and values.mean() > 0.12
    )


def check_protocol(shots: Shots) -> None:
    """Without the protocol's saturated pixels, the paper's models answer with a blank picture."""
    lit = has_signal(shots.images, shots.failed)
    pixels = [image[:, ~failed] for image, failed in zip(shots.images[lit], shots.failed[lit], strict=True)]
    shares = [(values > values.min() + 0.7 * np.ptp(values)).mean() for values in pixels]
    if shares and np.median(shares) < 0.04:
        raise InputError(
            "These shots lack the saturated pixels of the paper's noise protocol, "
            "which is all that this model knows. Use --model default."
        )


def _few_electrons(image: FloatArray) -> float:
    """Their number, where most pixels are empty and the rest so alike that each holds about one."""
    filled = image[image != 0]
    if len(filled) > 0.05 * image.size or filled.min() < 0 or filled.std() > 0.6 * filled.mean():
        return np.inf
    return float(filled.sum() / np.median(filled))


def check_counts(shots: Shots) -> None:
    """Refuse shots that are not counted electrons on a baseline of zero, or that hold too few."""
    pixels = [image[:, ~failed].ravel() for image, failed in zip(shots.images, shots.failed, strict=True)]
    lit = has_signal(shots.images, shots.failed)
    if not (
        pixels := [
            values
            for values, signal in zip(pixels, lit, strict=True)
            if np.ptp(values) and (signal or not lit.any())
        ]
    ):
        return
    if np.median([_follows_paper(values) for values in pixels]):
        raise InputError(
            "These shots are scaled from 0 to 1 with saturated pixels, "
            "as in the paper's protocol. Use --model paper."
        )
    floor, spread, mean = np.median(
        [(np.quantile(values, 0.25), values.std(), values.mean()) for values in pixels], axis=0
    )
    if floor > 0.6 * mean > 0.3 * spread or mean < -0.25 * spread:
        raise (InputError if lit.any() else NoSignal)(
            f"The shots lie on a baseline near {floor:.3g}, or point downward. "
            "Give electron signal as positive values on a baseline of zero, or give the raw traces."
        )
    electrons = [_few_electrons(image) for image in shots.images if image.any()]
    if len(electrons) >= 8 and np.quantile(electrons, 0.95, method="lower") < FEWEST_ELECTRONS:
        raise too_sparse(float(np.median(electrons)))
