"""Each tube's time-to-energy law and transmission, from a photoline scanned in photon energy."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.errors import InputError
from felsight.streaking.physics.forward import emission
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.tube import Tube

_FEWEST_ENERGIES = 5
# A peak this many samples from the law is a misidentified line, however well the others fit.
_SURE_OUTLIER_SAMPLES = 4.0


@dataclass(frozen=True)
class Scan:
    """One row a peak. Values that were not recorded are NaN."""

    tube: IntArray
    energy_ev: FloatArray
    peak_sample: FloatArray
    # The photoline's area, an isotropic line's height, and the pulse energy.
    area: FloatArray
    auger: FloatArray
    monitor: FloatArray


@dataclass(frozen=True)
class RingCalibration:
    instrument: Instrument
    scan: Scan
    residual_ev: FloatArray
    used: BoolArray

    @property
    def rms_ev(self) -> float:
        return float(np.sqrt(np.mean(self.residual_ev[self.used] ** 2)))


def _law_at(t0: float, samples: FloatArray, energies: FloatArray) -> Tube:
    c, e0 = np.polyfit((samples - t0) ** -2.0, energies, 1)
    return Tube.model_construct(c=float(c), e0=float(e0), t0=float(t0))


def _fit_law(samples: FloatArray, energies: FloatArray) -> Tube:
    """Least squares in energy. The law is linear once t0 is chosen."""

    def residuals(log_flight: FloatArray) -> FloatArray:
        return _law_at(samples.min() - np.exp(log_flight[0]), samples, energies).energy_ev(samples) - energies

    starts = np.log(np.ptp(samples)) + np.linspace(-3, 5, 17)[:, None]
    best = least_squares(residuals, min(starts, key=lambda start: (residuals(start) ** 2).sum()))
    return _law_at(samples.min() - np.exp(best.x[0]), samples, energies)


def _robust_law(samples: FloatArray, energies: FloatArray, name: str) -> tuple[Tube, BoolArray]:
    """Least median of squares over exact laws through three peaks, then least squares on those that agree."""
    rng, count = np.random.default_rng(0), len(samples)
    threes = np.argsort(rng.random((200, count)), axis=1)[:, :3]
    t, e = samples[threes], energies[threes]
    t0 = t.min(axis=1)[:, None] - np.ptp(samples) * np.geomspace(0.02, 200, 600)
    with np.errstate(all="ignore"):
        x = (t[:, None] - t0[..., None]) ** -2.0
        c = (e[:, None, 1] - e[:, None, 0]) / (x[..., 1] - x[..., 0])
        e0 = e[:, None, 0] - c * x[..., 0]
        at = (
            np.arange(len(t)),
            np.nan_to_num(np.abs(e0 + c * x[..., 2] - e[:, None, 2]), nan=np.inf).argmin(axis=1),
        )
        misses = np.abs(t0[at][:, None] + np.sqrt(c[at][:, None] / (energies - e0[at][:, None])) - samples)
    misses = np.where((c[at] > 0)[:, None] & np.isfinite(misses), misses, np.inf)
    typical = np.sort(misses, axis=1)[:, (count + 3) // 2]
    used = misses[typical.argmin()] < max(_SURE_OUTLIER_SAMPLES, 6 * typical.min())
    if typical.min() > 0.03 * np.ptp(samples) or len(np.unique(energies[used])) < _FEWEST_ENERGIES:
        raise InputError(
            f"The peaks of {name} follow no time-of-flight law. Check that they are all one photoline."
        )
    law = _fit_law(samples[used], energies[used])
    used |= np.abs(law.sample(energies) - samples) < _SURE_OUTLIER_SAMPLES
    return _fit_law(samples[used], energies[used]), used


def _transmissions(
    scan: Scan, used: BoolArray, instrument: Instrument, tubes: IntArray
) -> list[dict[str, tuple[float, ...]]]:
    """Each tube's signal over the pulse energy and over the share that the gas sends its way, smoothed."""
    pulse_energy = scan.monitor if np.isfinite(scan.monitor).any() else 1
    signal = scan.area / pulse_energy
    used = used & (signal > 0)
    pattern = emission(instrument.angles_rad, np.radians(instrument.polarisation_deg), instrument.beta2)
    grid = np.linspace(scan.energy_ev.min(), scan.energy_ev.max(), 9)
    curves = np.full((len(tubes), len(grid)), np.nan)
    for at, tube in enumerate(tubes):
        rows = used & (scan.tube == tube)
        if len(np.unique(scan.energy_ev[rows])) < 3:
            continue
        basis = np.vander((scan.energy_ev[rows] - grid[4]) / np.ptp(grid), 3)
        logs = np.log(signal[rows])
        weights = least_squares(
            lambda w, b=basis, y=logs: b @ w - y, [0, 0, np.median(logs)], loss="cauchy", f_scale=0.1
        ).x
        curves[at] = np.exp(np.polyval(weights, (grid - grid[4]) / np.ptp(grid)))
        if (isotropic := rows & (scan.auger > 0)).any():
            # An Auger line reaches every tube alike, so it sets the level even at the photoline's nodes.
            curves[at] *= np.median((scan.auger / pulse_energy)[isotropic]) / curves[at].mean()
        else:
            curves[at] /= pattern[at] if pattern[at] > 0.1 * pattern.max() else np.nan
    if np.isnan(curves).all():
        return [{} for _ in tubes]
    curves = np.where(np.isnan(curves), np.nanmedian(curves, axis=0), curves) / np.nanmedian(curves)
    return [
        {"transmission_ev": tuple(grid.round(3)), "transmission": tuple(curve.round(5))} for curve in curves
    ]


def calibrate(scan: Scan, instrument: Instrument) -> RingCalibration:
    """The instrument with its tubes filled in. The scan's tube numbers, in order, are its detectors."""
    tubes = np.unique(scan.tube)
    if len(tubes) != len(instrument.angles_deg):
        raise InputError(
            f"The scan has {len(tubes)} tubes ({', '.join(map(str, tubes))}), but the instrument has "
            f"{len(instrument.angles_deg)}. Give every tube, or describe your ring with --instrument."
        )
    laws, used, residual = [], np.zeros(len(scan.tube), bool), np.full(len(scan.tube), np.nan)
    for tube in tubes:
        rows = np.flatnonzero((scan.tube == tube) & np.isfinite(scan.energy_ev) & (scan.peak_sample > 0))
        if (
            min(len(np.unique(values[rows])) for values in (scan.energy_ev, scan.peak_sample))
            < _FEWEST_ENERGIES
        ):
            raise InputError(
                f"Tube {tube} has peaks at fewer than {_FEWEST_ENERGIES} energies, "
                "too few to fit and check a law."
            )
        rows = rows[np.lexsort((scan.peak_sample[rows], scan.energy_ev[rows]))]
        law, used[rows] = _robust_law(scan.peak_sample[rows], scan.energy_ev[rows], f"tube {tube}")
        residual[rows] = law.energy_ev(scan.peak_sample[rows]) - scan.energy_ev[rows]
        laws.append(law)
    known = np.isfinite(scan.energy_ev)
    curves = _transmissions(
        Scan(*(column[known] for column in vars(scan).values())), used[known], instrument, tubes
    )
    fitted = tuple(
        Tube(c=law.c, e0=law.e0, t0=law.t0, **curve) for law, curve in zip(laws, curves, strict=True)
    )
    window = (
        {}
        if "energy_start_ev" in instrument.model_fields_set
        else {"energy_start_ev": float(np.ceil(np.nanmin(scan.energy_ev)))}
    )
    return RingCalibration(instrument.model_copy(update={"tubes": fitted, **window}), scan, residual, used)
