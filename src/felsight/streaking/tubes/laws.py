"""Fit a tube's law E = e0 + c / (t − t0)² to peaks of which some are not the photoline's."""

from typing import NamedTuple

import numpy as np
import scipy

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.physics.tube import Tube

# Three fix a law, and the others check it.
FEWEST_ENERGIES = 5
# A peak is a misidentified line if it lies this many samples from the law, and this many times the usual
# miss.
_OUTLIER_SAMPLES, _OUTLIER_MISSES = 4.0, 6.0
# Peaks follow no law if they usually miss the best one by this share of their range.
_LAWLESS_SHARE = 0.03
_TRIED_THREES = 200
# The fastest peak's flight times that are tried, in units of the peaks' range.
_TRIED_FLIGHTS = np.geomspace(0.02, 200, 600)


class FittedTubeLaw(NamedTuple):
    tube: Tube
    # The peaks that it was fitted to.
    used: BoolArray


def _law_at(t0: float, samples: FloatArray, energies: FloatArray) -> Tube:
    c, e0 = np.polyfit((samples - t0) ** -2.0, energies, 1)
    return Tube.model_construct(c=float(c), e0=float(e0), t0=float(t0))


def _least_squares_law(samples: FloatArray, energies: FloatArray) -> Tube:
    """Fit the law by least squares in energy. It is linear once t0 is chosen."""

    def residuals(log_flight: FloatArray) -> FloatArray:
        return _law_at(samples.min() - np.exp(log_flight[0]), samples, energies).energy_ev(samples) - energies

    starts = np.log(np.ptp(samples) * _TRIED_FLIGHTS[::30, None])
    best_start = min(starts, key=lambda start: (residuals(start) ** 2).sum())
    best = scipy.optimize.least_squares(residuals, best_start)
    return _law_at(samples.min() - np.exp(best.x[0]), samples, energies)


def _misses_of_exact_laws(samples: FloatArray, energies: FloatArray) -> FloatArray:
    """Return by how many samples each peak misses laws through three random peaks, as (law, peak)."""
    threes = np.argsort(np.random.default_rng(0).random((_TRIED_THREES, len(samples))), axis=1)[:, :3]
    times, (first, second, third) = samples[threes], energies[threes].T[..., None]
    t0 = times.min(axis=1, keepdims=True) - np.ptp(samples) * _TRIED_FLIGHTS
    with np.errstate(all="ignore"):
        # Two peaks give c and e0 for each t0, and the third chooses among them.
        x = (times.T[..., None] - t0) ** -2.0
        c = (second - first) / (x[1] - x[0])
        e0 = first - c * x[0]
        best = np.nan_to_num(np.abs(e0 + c * x[2] - third), nan=np.inf).argmin(axis=1)[:, None]
        c, e0, t0 = (np.take_along_axis(values, best, axis=1) for values in (c, e0, t0))
        misses = np.abs(t0 + np.sqrt(c / (energies - e0)) - samples)
    return np.where((c > 0) & np.isfinite(misses), misses, np.inf)


def has_enough(samples: FloatArray, energies: FloatArray) -> bool:
    return min(len(np.unique(samples)), len(np.unique(energies))) >= FEWEST_ENERGIES


def fit_law(samples: FloatArray, energies: FloatArray) -> FittedTubeLaw | None:
    """Fit by least median of squares, then by least squares on the peaks that agree, unless few do."""
    if not has_enough(samples, energies):
        return None
    # Sorted, so that the order of a table's rows cannot matter.
    order = np.lexsort((samples, energies))
    misses = _misses_of_exact_laws(samples[order], energies[order])[:, np.argsort(order)]
    usual = np.sort(misses, axis=1)[:, (len(samples) + 3) // 2]
    used = misses[usual.argmin()] < max(_OUTLIER_SAMPLES, _OUTLIER_MISSES * usual.min())
    if usual.min() > _LAWLESS_SHARE * np.ptp(samples) or not has_enough(samples[used], energies[used]):
        return None
    first_law = _least_squares_law(samples[used], energies[used])
    used |= np.abs(first_law.sample(energies) - samples) < _OUTLIER_SAMPLES
    law = _least_squares_law(samples[used], energies[used])
    return FittedTubeLaw(law, used) if law.c > 0 else None
