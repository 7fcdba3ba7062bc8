"""What a run's first shots show of its ring, that no one shot can."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.restoration.electron_bound import largest_by_yields
from felsight.streaking.restoration.features import without_failed
from felsight.streaking.restoration.gains import Gains, measured_gains
from felsight.streaking.restoration.roughness import largest_by_roughness
from felsight.streaking.restoration.shot_noise import UNBOUNDED, ElectronBound, shot_noise

# A shot takes part if it has this share of the charge of the shot at that quantile.
_LIT_SHARE, _BRIGHT_QUANTILE = 0.15, 0.9
# A tube takes part if it is healthy in this share of the shots.
_STEADY_SHARE = 0.9
# Fewer tubes than this fit any pattern, and fewer shots than this do not show their own scatter.
_FEWEST_TUBES, _FEWEST_SHOTS_FOR_GAINS = 5, 16


class RunCalibration(NamedTuple):
    bound: ElectronBound = UNBOUNDED
    # None where the tubes are alike, as far as anything shows.
    gains: Gains | None = None


UNCALIBRATED = RunCalibration()


def _combined(given: FloatArray | None, found: Gains | None, steady: BoolArray) -> Gains | None:
    """For every tube. One that took no part is as uncertain as the gains differ."""
    if given is None and found is None:
        return None
    values, errors = np.ones(len(steady)) if given is None else given.copy(), np.zeros(len(steady))
    if found:
        values[steady] *= found.values
        errors[:] = np.hypot(found.values.std(), found.errors.mean())
        errors[steady] = found.errors
    return Gains(values, errors)


def calibrate_run(
    images: FloatArray, failed: BoolArray, angles_rad: FloatArray, given_gains: tuple[float, ...] | None
) -> RunCalibration:
    """`given_gains` are the instrument file's. The shots correct them only where they clearly differ."""
    given = np.divide(given_gains, np.mean(given_gains)) if given_gains else None
    images = without_failed(images, failed)
    totals = images.sum(axis=(1, 2))
    lit = totals > _LIT_SHARE * np.quantile(np.r_[0, totals], _BRIGHT_QUANTILE).clip(0)
    steady = (~failed[lit]).sum(axis=0) >= _STEADY_SHARE * lit.sum()
    used = lit & ~failed[:, steady].any(axis=1) & (images[..., steady].sum(axis=(1, 2)) > 0)
    if steady.sum() < _FEWEST_TUBES or not used.any():
        return RunCalibration(gains=_combined(given, None, steady))
    shots, angles_rad = images[used][..., steady], angles_rad[steady]
    noise = shot_noise(images[used], failed[used])
    largest = largest_by_yields(shots.sum(axis=1, dtype=float), angles_rad)
    if noise.electronic.all():
        in_sigmas = np.ascontiguousarray(shots / noise.electronic[:, None, None], np.float32)
        largest = min(largest, largest_by_roughness(in_sigmas) * float(np.median(noise.electronic)))
    levelled = shots if given is None else shots / given[steady]
    found = measured_gains(levelled, angles_rad) if len(shots) >= _FEWEST_SHOTS_FOR_GAINS else None
    return RunCalibration(ElectronBound.of(largest, noise), _combined(given, found, steady))
