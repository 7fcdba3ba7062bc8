"""Find each tube's transmission: its signal over the pulse energy and over its share of the emission."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.orientation import dipole_basis, dipole_peak_rad
from felsight.streaking.tubes.dipole import robust_dipole
from felsight.streaking.tubes.scan import PhotolineScan

# The logarithm of a tube's signal is a parabola in energy, which is stored at this many points.
_TERMS, _POINTS = 3, 9
# Areas that miss it by much more than this, in the logarithm, count for little.
_AREA_SCATTER = 0.1
# Rows this close in energy belong to one step of the scan.
_SAME_ENERGY_EV = 0.5
# Under this share of the emission's peak, a small error of the angle would be a large one of the
# transmission.
_NEAR_NODE = 0.1
# The instrument's emission is taken as wrong if the levels miss it by this much more than they miss their
# own.
_WRONG_EMISSION = 0.25


class Transmissions(NamedTuple):
    energies_ev: FloatArray
    # (tube, energy), about 1.
    curves: FloatArray
    # Where the scan's emission peaks, if the instrument's polarisation and β₂ do not describe it.
    other_peak_deg: float | None


def _parabola(positions: FloatArray, logs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a robust parabola's coefficients, the highest first, and their variances."""
    basis = np.vander(positions, _TERMS)
    fit = scipy.optimize.least_squares(
        lambda terms: basis @ terms - logs, [0, 0, np.median(logs)], loss="cauchy", f_scale=_AREA_SCATTER
    )
    return fit.x, 2 * fit.cost / max(len(logs) - _TERMS, 1) * np.diag(np.linalg.pinv(basis.T @ basis))


def _shapes_and_levels(scan: PhotolineScan, tubes: int, grid: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each tube's photoline curve with a mean of 1, and its level, which is NaN for too few areas."""

    def position(energies_ev: FloatArray) -> FloatArray:
        return (energies_ev - grid.mean()) / np.ptp(grid)

    terms, variances = np.full((2, tubes, _TERMS), np.nan)
    rows = [(scan.tube == tube) & (scan.area > 0) for tube in range(tubes)]
    known = np.array([len(np.unique(scan.energy_ev[own])) >= _TERMS for own in rows])
    levels = np.full(tubes, np.nan)
    if not known.any():
        return np.ones((tubes, len(grid))), levels
    for tube in np.flatnonzero(known):
        own = scan[rows[tube]]
        terms[tube], variances[tube] = _parabola(position(own.energy_ev), np.log(own.area))
    # A tube's slope and bend are kept as far as they stand out from their errors. The rest is the ring's.
    common = np.nanmedian(terms, axis=0)
    spread = np.maximum(np.nanvar(terms, axis=0) - np.nanmedian(variances, axis=0), 0)
    kept = common + np.nan_to_num((terms - common) * spread / (spread + variances + 1e-300))
    shapes = np.exp(kept @ np.vander(position(grid), _TERMS).T)
    shapes /= shapes.mean(axis=1, keepdims=True)
    for tube in np.flatnonzero(known):
        own = scan[rows[tube]]
        levels[tube] = _robust_mean(own.area / np.interp(own.energy_ev, grid, shapes[tube]))
    return shapes, levels


def _robust_mean(values: FloatArray) -> float:
    """Return the mean of the values within a factor of 2 of the median."""
    return float(values[np.abs(np.log2(values / np.quantile(values, 0.5, method="lower"))) < 1].mean())


def _auger_levels(scan: PhotolineScan, tubes: int) -> FloatArray:
    """Return each tube's share of a line that reaches all alike.

    Its strength may change from one energy to the next.
    """
    seen = scan[scan.auger > 0]
    levels = np.full(tubes, np.nan)
    if not len(seen.tube):
        return levels
    present, owners = np.unique(seen.tube, return_inverse=True)
    _, steps = np.unique(np.rint(seen.energy_ev / _SAME_ENERGY_EV), return_inverse=True)
    # The logarithm of each height is its tube's level plus its energy's strength.
    terms = np.hstack([np.eye(len(present))[owners], np.eye(steps.max() + 1)[steps]])
    logs = np.log(seen.auger)
    start = np.linalg.lstsq(terms, logs)[0]
    fit = scipy.optimize.least_squares(
        lambda x: terms @ x - logs, start, lambda _: terms.copy(), loss="cauchy", f_scale=_AREA_SCATTER
    )
    levels[present] = np.exp(fit.x[: len(present)] - fit.x[: len(present)].mean())
    return levels


def _emission_pattern(levels: FloatArray, instrument: Instrument) -> tuple[FloatArray, float | None]:
    """Return the instrument's pattern, or else another that the photoline clearly follows, and its peak."""
    angles, known = instrument.angles_rad, np.isfinite(levels)
    given = instrument.emission / instrument.emission.max()
    if known.sum() < 2 * _TERMS:
        return given, None
    weights = robust_dipole(np.nan_to_num(levels), known, ~known, angles, given).weights
    own = np.maximum(dipole_basis(angles) @ weights, 0)
    own /= own.max()

    def misfit(pattern: FloatArray) -> float:
        measured, expected = np.maximum([levels / np.nanmax(levels), pattern], _NEAR_NODE / 2)[:, known]
        return float(np.std(np.log(measured / expected)))

    if misfit(given) ** 2 < misfit(own) ** 2 + _WRONG_EMISSION**2:
        return given, None
    return own, float(np.degrees(dipole_peak_rad(weights)) % 180)


def _on_one_scale(auger: FloatArray, photoline: FloatArray) -> FloatArray:
    """Return the Auger line's level where a tube has one, else the photoline's, joined by tubes with both."""
    both: BoolArray = np.isfinite(auger) & np.isfinite(photoline)
    if both.any():
        return np.where(np.isfinite(auger), auger / np.median((auger / photoline)[both]), photoline)
    auger, photoline = (
        values / np.nanmedian(values) if np.isfinite(values).any() else values
        for values in (auger, photoline)
    )
    return np.where(np.isfinite(auger), auger, photoline)


def fit_transmissions(scan: PhotolineScan, instrument: Instrument) -> Transmissions | None:
    """Fit the transmissions to a scan whose tubes are numbered from 0.

    None if it has no areas. A tube without any gets the median.
    """
    tubes = len(instrument.angles_deg)
    pulse_energy = np.where(scan.monitor > 0, scan.monitor, np.nan) if (scan.monitor > 0).any() else 1
    scan = replace(scan, area=scan.area / pulse_energy, auger=scan.auger / pulse_energy)
    grid = np.linspace(scan.energy_ev.min(), scan.energy_ev.max(), _POINTS)
    shapes, levels = _shapes_and_levels(scan, tubes, grid)
    auger = _auger_levels(scan, tubes)
    pattern, other_peak_deg = _emission_pattern(levels, instrument)
    levels = _on_one_scale(auger, levels / np.where(pattern > _NEAR_NODE, pattern, np.nan))
    if np.isnan(levels).all():
        return None
    curves = shapes * np.nan_to_num(levels / np.nanmedian(levels), nan=1)[:, None]
    return Transmissions(grid, curves, None if np.isfinite(auger).all() else other_peak_deg)
