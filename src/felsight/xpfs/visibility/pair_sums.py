"""The sufficient statistics for contrast, kept apart by group of shots and by the frames' k̄."""

from dataclasses import dataclass

import numpy as np

from felsight.core.analysis import Sums
from felsight.core.arrays import FloatArray, IntArray
from felsight.core.errors import InputError
from felsight.xpfs.visibility import estimate
from felsight.xpfs.visibility.moments import LOST, LOST_SQUARED, NEXT, SAME, TOTAL

MOST_GROUPS = 500
_BINS_AN_OCTAVE = 3


def pair_sums(
    name: str,
    moments: FloatArray,
    squared_shares: FloatArray,
    levels: IntArray,
    groups: FloatArray,
    splits: FloatArray,
) -> Sums:
    """Sum frames' `moments` (frame, region, kind) under the keys (name, group, level)."""
    totals = moments[..., TOTAL]
    # Cells cut from a frame change its Σp².
    squares_left = (1 - moments[..., LOST_SQUARED] / squared_shares).clip(0)
    pairs = totals * (totals - 1) * squares_left / np.maximum(1 - moments[..., LOST], 1e-3) ** 2
    vector = np.stack([moments[..., SAME], moments[..., NEXT], pairs], axis=-1)
    rows = np.empty((*totals.shape, estimate.WIDTH))
    rows[..., estimate.FRAMES], rows[..., estimate.PHOTONS], rows[..., estimate.VECTOR] = 1, totals, vector
    rows[..., estimate.OUTER] = (vector[..., :, None] * vector[..., None, :]).reshape(*totals.shape, 9)
    rows[..., estimate.SPLIT] = pairs[..., None] * splits[:, None, None] ** [1, 2]
    keys, key_of = np.unique(np.transpose([groups + 0.0, levels]), axis=0, return_inverse=True)
    check_groups(len(np.unique(groups)))
    return {
        (name, group, int(level)): rows[key_of == at].sum(axis=0)
        for at, (group, level) in enumerate(keys.tolist())
    }


def check_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(
            f"The shots fall into more than {MOST_GROUPS} groups. Round their values with --group-step."
        )


def level_bins(kbars: FloatArray) -> IntArray:
    return np.rint(_BINS_AN_OCTAVE * np.log2(np.maximum(kbars, 1e-9))).astype(np.int64)


@dataclass(frozen=True)
class Binned:
    groups: FloatArray
    # (group, level, region, WIDTH)
    sums: FloatArray

    @classmethod
    def of(cls, sums: Sums, name: str) -> "Binned":
        keys = [key for key in sums if key[0] == name]
        places = np.array([key[1:] for key in keys], float)
        (groups, group_of), (levels, level_of) = (
            np.unique(column, return_inverse=True) for column in places.T
        )
        check_groups(len(groups))
        table = np.zeros((len(groups), len(levels), *sums[keys[0]].shape))
        table[group_of, level_of] = [sums[key] for key in keys]
        return cls(groups, table)
