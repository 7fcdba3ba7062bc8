"""What a time profile says of a pulse. Profiles span one laser period, and wrap round."""

import numpy as np
from scipy.ndimage import binary_dilation, gaussian_filter1d, label
from scipy.signal import find_peaks

from felsight.core.arrays import FloatArray

# A spike rises at least this share of the tallest one above the dips beside it.
_PROMINENCE, _FLOOR = 0.15, 0.03


def centred(profile: FloatArray) -> FloatArray:
    """Rolled so that the pulse's circular mean lies in the middle."""
    turn = np.angle(profile**2 @ np.exp(2j * np.pi * np.arange(len(profile)) / len(profile)))
    return np.roll(profile, len(profile) // 2 - round(float(turn) * len(profile) / (2 * np.pi)))


def above_floor(profile: FloatArray) -> FloatArray:
    """Centred, and without the faint floor that background leaves, which would dominate any moment."""
    smooth = gaussian_filter1d(profile := centred(profile), 1.0, mode="wrap")
    islands, count = label(smooth > max(_FLOOR * smooth.max(), 2.5 * float(np.quantile(smooth, 0.25))))
    if not count or np.quantile(smooth, 0.25) > 0.15 * smooth.max():
        return profile
    energies = np.bincount(islands, profile)
    return profile * binary_dilation((islands > 0) & (energies[islands] > _PROMINENCE * energies[1:].max()))


def full_width(profile: FloatArray) -> float:
    """Steps between the first and the last crossing of half the maximum."""
    above = np.pad(centred(profile), 1) - profile.max() / 2
    first, last = np.flatnonzero(above > 0)[[0, -1]]
    return float(
        last
        - first
        + above[first] / (above[first] - above[first - 1])
        + above[last] / (above[last] - above[last + 1])
    )


def standard_deviation(weights: FloatArray) -> float:
    """In steps."""
    return float(np.sqrt(np.cov(np.arange(len(weights)), aweights=weights, ddof=0)))


def spike_count(profile: FloatArray) -> int:
    from_lowest = np.roll(profile, -profile.argmin())
    return len(find_peaks(np.append(from_lowest, profile.min()), prominence=_PROMINENCE * profile.max())[0])


def share_of_period(profile: FloatArray) -> float:
    """The shortest stretch that holds 90% of the pulse."""
    running = np.cumsum(np.tile(profile, 2))
    ends = np.searchsorted(running, running[: len(profile)] + 0.9 * profile.sum())
    return float((ends - np.arange(len(profile))).min() / len(profile))


def misfit(measured: FloatArray, model: FloatArray) -> float:
    """Residuals' variance over four bins against that from bin to bin. Noise alone gives about 1."""
    residual = (measured - model) / np.sqrt(model + 0.1 * model.mean())
    broad = residual[:, 3:] + residual[:, 2:-1] + residual[:, 1:-2] + residual[:, :-3]
    return float((broad**2).mean() / 4 / max((np.diff(residual) ** 2).mean() / 2, 1e-30))
