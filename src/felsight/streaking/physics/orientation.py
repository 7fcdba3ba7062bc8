"""Where the emission peaks. Turning an even ring to put the peak on one tube lets one network serve all."""

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled


def harmonics(angles_rad: FloatArray, count: int) -> FloatArray:
    """(count, detector): 1, cos α, sin α, cos 2α, sin 2α and so on."""
    rows = np.arange(1, count + 1)[:, None]
    is_sine = (rows % 2 == 1) & (rows > 1)
    return np.cos(rows // 2 * angles_rad - is_sine * np.pi / 2)


def fit_harmonics(
    values: FloatArray, weights: FloatArray, angles_rad: FloatArray, sizes: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The likeliest sum of harmonics for values of these inverse variances, and its terms.

    `sizes` says how large each term usually is.
    """
    basis = harmonics(angles_rad, len(sizes))
    weighted = weights[:, None] * basis
    found = np.linalg.solve(weighted @ basis.T + np.diag(sizes**-2.0), weighted @ values[..., None])
    return (basis.T @ found)[..., 0], found[..., 0]


def dipole_basis(angles_rad: FloatArray) -> FloatArray:
    """Every dipole emission pattern is a sum of these columns: 1, cos 2α and sin 2α."""
    return np.array([np.ones(len(angles_rad)), np.cos(2 * angles_rad), np.sin(2 * angles_rad)]).T


def fit_dipole(yields: FloatArray, healthy: BoolArray, angles_rad: FloatArray) -> FloatArray:
    """Least-squares weights of `dipole_basis` for each row of yields (shot, detector)."""
    basis = dipole_basis(angles_rad)
    used = healthy[:, None, :] * basis.T
    normal = used @ basis + 1e-6 * np.eye(3)
    return np.linalg.solve(normal, used @ yields[..., None])[..., 0]


def turns_to_standard(images: FloatArray, failed: BoolArray) -> IntArray:
    """By how many tubes to turn each shot of an even ring so that its emission peaks a quarter way round."""
    tubes = images.shape[2]
    weights = fit_dipole(images.sum(axis=1), ~failed, 2 * np.pi * np.arange(tubes) / tubes)
    peak = np.arctan2(weights[:, 2], weights[:, 1]) / 2 % np.pi
    return np.rint((np.pi / 2 - peak) * tubes / (2 * np.pi)).astype(np.int64)


@compiled
def _turned(values: Array, turns: IntArray) -> Array:
    turned = np.empty_like(values)
    tubes = values.shape[2]
    for shot in range(len(values)):
        origins = ((np.arange(tubes) - turns[shot]) % tubes).astype(np.uint64)
        for row in range(values.shape[1]):
            for tube in range(tubes):
                turned[shot, row, tube] = values[shot, row, origins[tube]]
    return turned


def turn(values: Array, turns: IntArray) -> Array:
    """Roll each shot along its last axis, the detectors."""
    return _turned(values.reshape(len(values), -1, values.shape[-1]), turns).reshape(values.shape)
