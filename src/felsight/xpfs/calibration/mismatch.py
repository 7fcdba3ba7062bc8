"""Refusing frames that do not come from the detector that was named. A gain 15% out can move β by 0.4."""

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter

from felsight.core.arrays import FloatArray
from felsight.core.errors import InputError
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.variety import independent_photons

_MOST_PIXELS = 600_000
# Photons in a window above which peaks merge, and depend more on the speckle than on the gain.
_CROWDED = 1.0
_GAIN_TOLERANCE = 0.08


def _peaks(charge: FloatArray, side: int, empty: float, noise: float) -> FloatArray:
    """The charge round each local maximum that stands clear of the noise."""
    sums = side**2 * uniform_filter(np.nan_to_num(charge), (1, side, side), mode="constant") - empty
    return sums[(sums == maximum_filter(sums, (1, side + 2, side + 2))) & (sums > max(0.3, 4 * side * noise))]


def _plainly_wrong(values: FloatArray, noise: float) -> str:
    low, lower, high = np.quantile(values, (0.002, 0.16, 0.9999))
    if low > 0.5 and (lower - low < 0.25 * low or low > 10):
        return f"even their emptiest pixels hold {low:.3g} photons' charge, so a pedestal is missing"
    if lower < -2 * noise - 0.05:
        return f"a sixth of their pixels lie below {lower:.2g} photons, so the pedestal or the noise is wrong"
    if high - low < noise / 2:
        return f"their values span only {high - low:.2g} of a photon, so the units must differ"
    return ""


def _unlike_simulation(charge: FloatArray, values: FloatArray, detector: Detector) -> str:
    """Sparse frames are compared with simulated ones of the same rate."""
    noise, side = detector.noise_photons, 3 if detector.mean_cloud_px < 0.55 else 5
    clipping = side**2 * detector.empty_photons
    lowest = float(np.quantile(values, 0.1))
    shift = lowest + 1.28 * noise * (not detector.clipped)
    if detector.clipped and values.min() > 0.01:
        return f"they are clipped {values.min() * detector.adu_per_photon:.3g} ADU above its pedestal"
    if detector.clipped and 0.42 < (empty := (values <= 0).mean()) < 0.55:
        # As many pixels lie within half the noise above zero as 0.38 of those clipped.
        seen = 2 * float(np.quantile(values, 1.383 * empty))
        if seen > 1.6 * noise + 0.01:
            return f"their noise is {seen * detector.adu_per_photon:.3g} ADU, not {detector.noise_adu:.3g}"
    # The rate that a typical photon finds round it, which uneven light and jitter raise above the mean.
    tiles = (uniform_filter(np.nan_to_num(charge), (1, 24, 24)) - clipping / side**2 - shift).clip(0)
    rate = float((tiles**2).sum() / max(tiles.sum(), 1e-9))
    peaks = _peaks(charge, side, clipping + side**2 * shift, noise)
    # If the gain is larger than stated, the frames are sparser than their charge suggests.
    rate /= float(np.clip(np.quantile(peaks, 0.05) / 0.8, 1, 4)) if len(peaks) > 300 and rate < 0.1 else 1
    if rate * (side + 2) ** 2 > _CROWDED:
        return ""
    rng = np.random.default_rng(0)
    twin = charge_frames(
        rng, independent_photons(rng, np.array([max(rate, 0.003)]), np.ones(1), 500), 1, detector
    )
    expected = float(np.quantile(twin, 0.1))
    if abs(lowest - expected) > 0.4 * noise + 0.012:
        return (
            f"their empty pixels lie {(lowest - expected) * detector.adu_per_photon:+.3g} ADU from where its "
            "pedestal and noise put them"
        )
    if len(peaks) < 300 or side * noise > 0.22:
        return ""
    ratio = np.quantile(peaks, 0.25) / np.quantile(
        _peaks(twin, side, clipping + side**2 * (shift - lowest + expected), noise), 0.25
    )
    if abs(np.log(ratio)) > _GAIN_TOLERANCE + 0.1 * rate * (side + 2) ** 2:
        return (
            f"a photon leaves about {ratio * detector.adu_per_photon:.3g} ADU in them, "
            f"not {detector.adu_per_photon:.4g}"
        )
    return ""


def check_frames(adu: FloatArray, detector: Detector) -> None:
    """Of levelled images with NaN for unusable pixels. Blank ones say nothing either way."""
    varied = np.nanmax(adu, axis=(1, 2), initial=-np.inf) > np.nanmin(adu, axis=(1, 2), initial=np.inf)
    charge = adu[varied][: max(1, _MOST_PIXELS // adu[0].size)] / np.float32(detector.adu_per_photon)
    values = charge[np.isfinite(charge)]
    # Without noise these are no detector's frames, but a user's own trial.
    if len(values) < 1000 or (values == 0).mean() > 0.9:
        return
    found = _plainly_wrong(values, detector.noise_photons)
    if found := found or (_unlike_simulation(charge, values, detector) if detector.cloud_sigmas_px else ""):
        raise InputError(
            f"These frames do not fit the detector: {found}. Run `felsight xpfs calibrate` on them."
        )
